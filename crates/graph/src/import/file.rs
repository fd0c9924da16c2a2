//! An ONNX file and its side files, and the error for a file that is something else.
//! A side file is what ONNX calls external data: a file beside the model that holds the elements of its tensors.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use prost::Message;
use prost::bytes::Bytes;
use report::{Error, Result, bail, ensure, error};

use super::outline::{ModelFile, Outline};
use crate::proto;

/// The most bytes that a protobuf message may have. Larger models keep their weights in side files.
const LARGEST_FILE: u64 = 2 << 30;

/// A parsed ONNX model, not yet translated.
#[derive(Clone, Debug)]
pub struct Source {
    /// The parsed model without its graph and its functions.
    header: proto::Model,
    pub(super) graph: proto::Graph,
    /// The file that it came from; side files are looked for beside it.
    path: Option<PathBuf>,
    /// The open file, if the elements of large tensors were left in it; see [`Outline`].
    file: Option<Arc<ModelFile>>,
    /// The size of the model's file in bytes, without its side files.
    size: u64,
    /// Whether the file is dynamically quantised, which parsing undoes.
    pub(super) was_dynamic: bool,
}

impl Source {
    /// Parses the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let within = |error: Error| error.within(format!("`{}` is not an ONNX model", path.display()));
        if path.is_dir() {
            return Err(within(error!(Input, "it is a folder").hint("name the `.onnx` file in it")));
        }
        let (source, file) = match Outline::read(path, LARGEST_FILE) {
            Some(Outline { bytes, file, file_size }) => (Self::decode(bytes, file_size), Some(file.into())),
            None => (Self::parse(report::read_file(path, "a model", LARGEST_FILE)?), None),
        };
        Ok(Self { path: Some(path.to_owned()), file, ..source.map_err(within)? })
    }

    /// Parses a model that has no side files.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let size = bytes.len() as u64;
        Self::decode(bytes, size)
    }

    /// Parses a model, or the outline of one, whose file has `size` bytes.
    fn decode(bytes: Vec<u8>, size: u64) -> Result<Self> {
        let bytes = Bytes::from(bytes);
        let mut header = proto::Model::decode(bytes.clone()).map_err(|_| identify_format(&bytes))?;
        let mut graph = header.graph.take().ok_or_else(|| identify_format(&bytes))?;
        super::inline::flatten(&mut graph, &std::mem::take(&mut header.functions), size as usize)?;
        super::onnxruntime::spell_out(&mut graph);
        header.metadata_props.extend(super::class_names::take(&mut graph));
        let was_dynamic = super::dynamic::undo(&mut graph);
        let source = Self { header, graph, path: None, file: None, size, was_dynamic };
        if source.opset() == 0 && source.header.ir_version >= 3 && source.header.opset_import.is_empty() {
            // The opset comes after the graph in the file, so a file that is cut off between the two still parses.
            return Err(identify_format(&bytes));
        }
        Ok(source)
    }

    /// The file that it came from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The version of the standard operators.
    pub fn opset(&self) -> i64 {
        let standard = |set: &&proto::OperatorSet| super::is_standard(set.domain.as_deref().unwrap_or(""));
        self.header.opset_import.iter().filter(standard).map(|set| set.version).max().unwrap_or(0)
    }

    /// The program that wrote the file, as it calls itself.
    pub fn producer(&self) -> &str {
        &self.header.producer_name
    }

    /// The model's metadata entries.
    pub fn metadata(&self) -> BTreeMap<String, String> {
        self.header.metadata_props.iter().map(|entry| (entry.key.clone(), entry.value.clone())).collect()
    }

    /// How often each operator occurs in the file.
    pub fn operators(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        self.graph.node.iter().for_each(|node| *counts.entry(node.op_type.clone()).or_default() += 1);
        counts
    }

    /// The model's inputs, without the weights that old exporters also list as inputs.
    pub(super) fn inputs(&self) -> impl Iterator<Item = &proto::ValueInfo> {
        let weights: BTreeSet<&str> =
            self.graph.initializer.iter().map(|tensor| tensor.name.as_str()).collect();
        self.graph.input.iter().filter(move |info| !weights.contains(info.name.as_str()))
    }

    /// The untranslated model as one ONNX file that needs no side files, with its inputs' shapes fixed to `inputs`.
    pub fn self_contained(&self, inputs: &[crate::Port]) -> Result<Vec<u8>> {
        let mut graph = self.graph.clone();
        // Only plain values and lists of numbers are passed on.
        // `proto` would drop the content of rarer attribute types.
        // The codes are ONNX's UNDEFINED, FLOAT, INT, STRING and TENSOR (0 to 4), and FLOATS and INTS (6 and 7).
        for attribute in graph.node.iter().flat_map(|node| &node.attribute) {
            let name = &attribute.name;
            ensure!(
                matches!(attribute.r#type, 0..=4 | 6 | 7),
                Unsupported,
                "attribute `{name}` cannot be passed on"
            );
        }
        for tensor in graph.initializer.iter_mut().filter(|tensor| tensor.lies_elsewhere()) {
            tensor.raw_data = Some(self.data_elsewhere(tensor, super::stored::stored_size(tensor)?)?.into());
            tensor.data_location = 0;
            tensor.external_data = Vec::new();
            tensor.left_in_file = None;
        }
        for info in &mut graph.input {
            if let Some(port) = inputs.iter().find(|port| port.name == info.name) {
                *info = proto::ValueInfo::new(&port.name, port.element, &port.shape);
            }
        }
        Ok(proto::Model { graph: Some(graph), ..self.header.clone() }.encode_to_vec())
    }

    /// The side files that the model names and may read.
    pub fn side_files(&self) -> Vec<PathBuf> {
        let names: BTreeSet<_> =
            self.graph.initializer.iter().filter_map(|tensor| entry(tensor, "location")).collect();
        names.into_iter().filter_map(|name| self.side_file(name).ok()).collect()
    }

    /// The size of the file and of its side files.
    pub(super) fn stored_bytes(&self) -> u64 {
        let sizes = self.side_files().into_iter().filter_map(|path| path.metadata().ok());
        self.size + sizes.map(|file| file.len()).sum::<u64>()
    }

    /// The model's file and the range in it that holds the elements of `tensor`.
    /// `None` unless an [`Outline`] has left those elements in the file.
    pub(super) fn place_of(&self, tensor: &proto::Tensor) -> Result<Option<(Arc<ModelFile>, proto::Span)>> {
        let Some(span) = tensor.left_in_file else { return Ok(None) };
        if tensor.data_location != 0 {
            return Ok(None);
        }
        let size = super::stored::stored_size(tensor)? as u64;
        ensure!(
            span.length == size,
            Input,
            "shape {:?} takes {size} bytes, but it holds {}",
            tensor.dims,
            span.length
        );
        match &self.file {
            Some(file) if span.offset.saturating_add(span.length) <= self.size => {
                Ok(Some((file.clone(), span)))
            }
            _ => bail!(Input, "its place in the file is damaged"),
        }
    }

    /// Reads the `size` bytes of a tensor whose elements are in a side file, or were left in the model's file.
    pub(super) fn data_elsewhere(&self, tensor: &proto::Tensor, size: usize) -> Result<Vec<u8>> {
        self.place_of(tensor)?.map_or_else(|| self.side_data(tensor, size), |(file, span)| file.read(span))
    }

    /// The `size` bytes that `tensor` keeps in a side file.
    fn side_data(&self, tensor: &proto::Tensor, size: usize) -> Result<Vec<u8>> {
        let name = entry(tensor, "location").unwrap_or_default();
        let number = |key, default| entry(tensor, key).map_or(Ok(default), str::parse::<u64>);
        let (Ok(offset), Ok(length)) = (number("offset", 0), number("length", size as u64)) else {
            bail!(Input, "its place in the side file `{name}` is damaged");
        };
        ensure!(
            length == size as u64,
            Input,
            "it takes {size} bytes, but has {length} in the side file `{name}`"
        );
        let mut file = fs_err::File::open(self.side_file(name)?)?;
        if offset.saturating_add(length) > file.metadata()?.len() {
            return Err(error!(Input, "the side file `{name}` is too short")
                .hint("copy it again from where the model was exported; with Git LFS, run `git lfs pull`"));
        }
        let mut data = vec![0; size];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut data)?;
        Ok(data)
    }

    /// The path of the side file `name`, which must lie within the model's folder.
    /// Otherwise a model could have any file of the host copied to a board.
    fn side_file(&self, name: &str) -> Result<PathBuf> {
        let Some(model) = &self.path else { bail!(Input, "the side file `{name}` is missing") };
        let folder = |file: &Path| std::path::absolute(file).ok()?.parent()?.canonicalize().ok();
        let outside = || {
            error!(Input, "the side file `{name}` lies outside the model's folder")
                .hint("export the model again with its weights inside it or beside it")
        };
        if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let Some(path) = model.with_file_name(name).canonicalize().ok().filter(|path| path.is_file()) else {
            return Err(
                error!(Input, "the side file `{name}` is missing").hint("keep it in the model's folder")
            );
        };
        // Model hubs keep the model and its side file as symbolic links into one other folder.
        let folders = [folder(model), model.canonicalize().ok().and_then(|real| folder(&real))];
        if folders.iter().flatten().any(|folder| path.starts_with(folder)) {
            Ok(path)
        } else {
            Err(outside())
        }
    }
}

/// The value of `key` in the tensor's `external_data`, such as the `location` of its side file.
fn entry<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

/// The error for a file that does not parse as ONNX. It names the format that the first `bytes` suggest.
fn identify_format(bytes: &[u8]) -> Error {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(256)]).to_lowercase();
    let text = start.trim_start_matches(['\u{feff}', ' ', '\n', '\r', '\t']);
    let (what, hint) = match bytes {
        [] => ("it is empty", "download or export it again"),
        _ if text.starts_with("version https://git-lfs") => ("it is a Git LFS pointer", "run `git lfs pull`"),
        _ if text.starts_with('<') => {
            ("it is a web page", "download the raw file, not the page that shows it")
        }
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => (
            "it is a PyTorch checkpoint or another archive",
            "unpack an archive; export a checkpoint with `torch.onnx.export`",
        ),
        [0x1f, 0x8b, ..] => ("it is compressed with gzip", "unpack it first"),
        [0x89, b'H', b'D', b'F', ..] => ("it is a Keras HDF5 file", "convert it with `tf2onnx`"),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            ("it is a TensorFlow Lite model", "convert it with `tf2onnx`")
        }
        [b'p' | b'f', b't', b'r', b't', ..] => {
            ("it is a TensorRT engine", "use the ONNX file that it was built from")
        }
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, ..] => ("it is a picture", "name a model in its place"),
        [0x08, ..] => ("it starts like one, but is cut short or damaged", "download or export it again"),
        _ => ("its content is of no format that we know", "export the model to ONNX"),
    };
    error!(Input, "{what}").hint(hint)
}
