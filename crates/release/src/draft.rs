//! A release in the host's memory, and its form as a tar.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use backend::{Backend, Cpu};
use graph::export::{self, Format};
use graph::{Element, npy};
use report::{Result, error};
use vision::{Card, Model, Picture, Recipe, Spec};

use crate::manifest::{
    self, CARD, Content, FORMAT, GRAPH, MANIFEST, Manifest, RUNNER, Unchecked, check_files,
};
use crate::{Folders, Request};

/// A `jrun` binary.
#[derive(Clone, Debug)]
pub struct Runner {
    /// The processor that it is for.
    pub arch: String,
    /// Its identity.
    pub content: Content,
    /// The file.
    pub bytes: Arc<[u8]>,
}

/// Everything that a release holds. The runner comes last, since it depends on the board.
#[derive(Clone, Debug)]
pub struct Draft {
    /// The manifest.
    pub manifest: Manifest,
    files: BTreeMap<String, Arc<[u8]>>,
}

impl Draft {
    /// A release of `model`, with the CPU's fp32 output for each of `pictures` as the expected one.
    pub fn checked(name: &str, source: &str, model: &Model, pictures: &[Picture]) -> Result<Self> {
        let mut draft = Self::new(
            name,
            source,
            &model.recipe,
            export::write(&model.graph, Format::STORED).bytes,
            pictures,
        )?;
        let mut cpu = Cpu::new(&model.graph)?;
        for (index, picture) in pictures.iter().enumerate() {
            let expected = cpu.scores(&model.recipe, picture)?;
            if !expected.data.iter().all(|score| score.is_finite()) {
                return Err(error!(NotFinite, "the model gives NaN or infinity even in fp32 on the CPU")
                    .hint("check its weights and its preprocessing"));
            }
            if model.recipe.output.scores == vision::card::Scores::Ids {
                expected.data.iter().try_for_each(|&id| model.recipe.class_of(id).map(drop))?;
            }
            draft.add(&check_files(index)[1], npy::encode(&expected, Element::Float32));
        }
        Ok(draft)
    }

    /// A release of a model that we cannot translate, and its recipe.
    pub fn unchecked(
        name: &str,
        source: &str,
        spec: &Spec,
        pictures: &[Picture],
        notes: &mut Vec<String>,
    ) -> Result<(Self, Recipe)> {
        let (inputs, outputs) =
            (spec.source.input_ports(&spec.options())?.0, spec.source.declared_outputs(&spec.options())?);
        let recipe = spec.recipe(None, &inputs, &outputs, notes)?;
        let mut draft = Self::new(name, source, &recipe, spec.source.self_contained(&inputs)?, pictures)?;
        draft.manifest.unchecked = Some(Unchecked { inputs, outputs });
        Ok((draft, recipe))
    }

    fn new(name: &str, source: &str, recipe: &Recipe, graph: Vec<u8>, pictures: &[Picture]) -> Result<Self> {
        manifest::check_name(name)?;
        let manifest = Manifest {
            format: FORMAT,
            name: name.to_owned(),
            task: recipe.output.task(),
            source: source.to_owned(),
            runner: env!("CARGO_PKG_VERSION").to_owned(),
            arch: String::new(),
            request: Request::default(),
            folders: Folders::default(),
            checks: pictures.len(),
            unchecked: None,
            files: BTreeMap::new(),
        };
        let mut draft = Self { manifest, files: BTreeMap::new() };
        draft.add(GRAPH, graph);
        draft.add(CARD, Card::text(GRAPH, &recipe.settings())?.into_bytes());
        for (index, picture) in pictures.iter().enumerate() {
            // As PNG, since JPEG decoders differ between processors by a level or two.
            draft.add(&check_files(index)[0], picture.png()?);
        }
        Ok(draft)
    }

    fn add(&mut self, name: &str, bytes: Vec<u8>) {
        self.manifest.files.insert(name.to_owned(), Content::of(&bytes));
        self.files.insert(name.to_owned(), bytes.into());
    }

    /// The finished release, with `runner`.
    #[must_use]
    pub fn with(&self, runner: &Runner) -> Self {
        let mut whole = self.clone();
        whole.manifest.arch.clone_from(&runner.arch);
        whole.manifest.files.insert(RUNNER.to_owned(), runner.content.clone());
        whole.files.insert(RUNNER.to_owned(), runner.bytes.clone());
        whole
    }

    /// The whole release as a tar, and its size.
    pub fn bundle(&self) -> (impl Read + Send, u64) {
        self.tar(&self.files.keys().map(|name| (name.clone(), 0)).collect(), None)
    }

    /// A tar of the manifest and of each `wanted` file from the given offset on, and its size.
    /// A file that resumes is named `NAME@OFFSET`. A `seed` is a file for the board's cache.
    pub fn tar(
        &self,
        wanted: &BTreeMap<String, u64>,
        seed: Option<(String, Arc<[u8]>)>,
    ) -> (impl Read + Send + use<>, u64) {
        let files = wanted.iter().filter_map(|(name, &offset)| {
            let entry = if offset == 0 { name.clone() } else { format!("{name}@{offset}") };
            Some((entry, self.files.get(name).filter(|bytes| offset <= bytes.len() as u64)?.clone(), offset))
        });
        let seed = seed.map(|(name, bytes)| (format!("cache/{name}"), bytes, 0));
        let (mut stream, mut total): (Box<dyn Read + Send>, u64) = (Box::new(std::io::empty()), 1024);
        for (name, bytes, offset) in
            [(MANIFEST.to_owned(), self.manifest.to_bytes().into(), 0)].into_iter().chain(files).chain(seed)
        {
            // No owner and no time, so that the same release is always the same tar.
            let (mut header, size) = (tar::Header::new_ustar(), bytes.len() as u64 - offset);
            header.set_path(&name).expect("the names are short and plain");
            header.set_mode(if name == RUNNER { 0o755 } else { 0o644 });
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            header.set_size(size);
            header.set_cksum();
            let (mut body, padding) = (std::io::Cursor::new(bytes), size.next_multiple_of(512) - size);
            body.set_position(offset);
            stream = Box::new(
                stream
                    .chain(std::io::Cursor::new(*header.as_bytes()))
                    .chain(body)
                    .chain(std::io::repeat(0).take(padding)),
            );
            total += 512 + size + padding;
        }
        (stream.chain(std::io::repeat(0).take(1024)), total)
    }
}
