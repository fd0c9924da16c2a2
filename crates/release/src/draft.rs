//! A release in the host's memory, and its form as a tar.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use graph::import::{Options, Source};
use graph::{Element, Graph, Port, Tensor, npy};
use pipeline::PipelineModel;
use pipeline::check::{Case, Checks, Reference};
use report::Result;
use tasks::Sample;
use vision::{Card, Stated};

use crate::manifest::{
    self, CARD, CheckFiles, Content, FORMAT, Footprint, MANIFEST, Manifest, RUNNER, STATED, StageFiles,
    StageRecord, Unchecked,
};
use crate::succession::Outline;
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
    /// For each stage, why its checks would let a wrong answer pass, if none of their inputs exercises the model.
    pub degeneracy: Vec<Option<&'static str>>,
    files: BTreeMap<String, Arc<[u8]>>,
}

impl Draft {
    /// A release of `model` that is checked on `samples`, against the CPU's outputs in fp32: those of `float`,
    /// if a single model was quantised from that. A model that we could not translate has no such outputs.
    pub fn new(
        name: &str,
        source: &str,
        model: &PipelineModel,
        float: Option<&Graph>,
        samples: Vec<Sample>,
    ) -> Result<Self> {
        manifest::check_name(name)?;
        let PipelineModel { networks, interface, .. } = model;
        let first = interface.first();
        let ports = || Unchecked { inputs: first.inputs.clone(), outputs: first.outputs.clone() };
        let manifest = Manifest {
            format: FORMAT,
            name: name.to_owned(),
            task: interface.task().name.to_owned(),
            source: source.to_owned(),
            runner: env!("CARGO_PKG_VERSION").to_owned(),
            arch: String::new(),
            request: Request::default(),
            folders: Folders::default(),
            checks: 0,
            stages: Vec::new(),
            unchecked: networks[0].graph().is_none().then(ports),
            finds_nothing: false,
            files: BTreeMap::new(),
        };
        let mut draft = Self { manifest, degeneracy: Vec::new(), files: BTreeMap::new() };
        let stages = interface.stages.iter().enumerate();
        let card = match interface.single() {
            Some(model) => Card::text(&StageFiles(0).graph(), &model.settings())?,
            None => pipeline::file::text(
                stages.map(|(index, stage)| (&stage.keys, StageFiles(index).graph(), stage.model.settings())),
            )?,
        };
        draft.add(CARD, card.into_bytes());
        let mut checks = Checks::new(interface, samples, Reference::Cpu);
        for index in 0..networks.len() {
            draft
                .add_stage(model, index, float, &mut checks)
                .map_err(|error| interface.in_stage(index, error))?;
        }
        draft.manifest.finds_nothing =
            draft.manifest.unchecked.is_none() && checks.of(0).finds_nothing(first)?;
        draft.manifest.checks = checks.samples.len();
        for (index, sample) in checks.samples.iter().enumerate() {
            draft.add_sample(CheckFiles(index), sample, &first.inputs)?;
        }
        Ok(draft)
    }

    /// Adds the network of the stage `index`, and its cases, which it works out in `checks`.
    fn add_stage(
        &mut self,
        model: &PipelineModel,
        index: usize,
        float: Option<&Graph>,
        checks: &mut Checks,
    ) -> Result<()> {
        let network = &model.networks[index];
        let stage = &model.interface.stages[index];
        let files = StageFiles(index);
        self.add(&files.graph(), network.stored());
        checks.add_stage(float.or(network.graph()))?;
        let degeneracy = network.graph().map_or(Ok(None), |_| checks.of(index).degeneracy(&stage.model))?;
        if degeneracy.is_some() {
            // The board finds the scores in the graph that it reads, so the host looks in the same one.
            let stored =
                Source::parse(self.files[&files.graph()].to_vec())?.import(&Options::default())?.graph;
            checks.add_scores(index, &stored)?;
        }
        self.degeneracy.push(degeneracy);
        let cases = &checks.stages[index];
        let floats = |tensor: &Tensor| npy::encode(tensor, Element::Float32);
        for (case, Case { outputs, scores, .. }) in cases.iter().enumerate() {
            outputs
                .iter()
                .enumerate()
                .for_each(|(output, tensor)| self.add(&files.expected(case, output), floats(tensor)));
            scores.iter().for_each(|scores| self.add(&files.scores(case), floats(scores)));
        }
        self.manifest.stages.push(StageRecord {
            name: stage.name.to_string(),
            task: stage.model.task.name.to_owned(),
            backend: stage.keys.backend,
            precision: stage.keys.precision,
            batches: stage.batch_sizes(),
            cases: cases.iter().map(|case| case.input).collect(),
            footprint: network.graph().map(Footprint::of),
        });
        Ok(())
    }

    fn add_sample(&mut self, files: CheckFiles, sample: &Sample, inputs: &[Port]) -> Result<()> {
        match sample {
            // As PNG, since JPEG decoders differ between processors by a level or two.
            Sample::Picture(picture) => match picture.deep_tiff() {
                Some(tiff) => self.add(&files.deep_picture(), tiff?),
                None => self.add(&files.picture(), picture.png()?),
            },
            Sample::Tensors(tensors) => {
                for (index, (tensor, port)) in tensors.iter().zip(inputs).enumerate() {
                    // A narrower type could change what the host computed from.
                    let element = if port.element.is_float() { Element::Float32 } else { port.element };
                    self.add(&files.input(index), npy::encode(tensor, element));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, bytes: Vec<u8>) {
        self.manifest.files.insert(name.to_owned(), Content::of(&bytes));
        self.files.insert(name.to_owned(), bytes.into());
    }

    /// Records what was stated for the model, for the next push of its name.
    pub fn record(&mut self, stated: &Stated) -> Result<()> {
        stated.text().map(|text| self.add(STATED, text.into_bytes()))
    }

    /// What it does, as far as programs rely on that.
    pub fn outline(&self) -> Result<Outline> {
        Outline::new(&self.manifest, &self.files[CARD])
    }

    /// Says what is asked of the board.
    pub fn ask(&mut self, request: Request, folders: Folders) {
        (self.manifest.request, self.manifest.folders) = (request, folders);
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

    /// The name and the bytes of each file but the manifest.
    pub fn files(&self) -> impl Iterator<Item = (&String, &[u8])> {
        self.files.iter().map(|(name, bytes)| (name, &**bytes))
    }

    /// The whole release as a tar, and its size.
    pub fn bundle(&self) -> (impl Read + Send, u64) {
        self.tar(&self.files.keys().map(|name| (name.clone(), 0)).collect(), Vec::new())
    }

    /// A tar of the manifest and of each `wanted` file from the given offset on, and its size.
    /// A file that resumes is named `NAME@OFFSET`. The `seeds` are files for the board's cache.
    pub fn tar(
        &self,
        wanted: &BTreeMap<String, u64>,
        seeds: Vec<(String, Arc<[u8]>)>,
    ) -> (impl Read + Send + use<>, u64) {
        let files = wanted.iter().filter_map(|(name, &offset)| {
            let entry = if offset == 0 { name.clone() } else { format!("{name}@{offset}") };
            Some((entry, self.files.get(name).filter(|bytes| offset <= bytes.len() as u64)?.clone(), offset))
        });
        let seeds = seeds.into_iter().map(|(name, bytes)| (format!("cache/{name}"), bytes, 0));
        let manifest = (MANIFEST.to_owned(), self.manifest.to_bytes().into(), 0);
        let (stream, size) = tar_entries([manifest].into_iter().chain(files).chain(seeds));
        (stream.chain(std::io::repeat(0).take(1024)), size + 1024)
    }
}

/// The entries of a tar with no end, and their size. Each has a name, bytes, and the offset that those start from.
pub fn tar_entries(entries: impl Iterator<Item = (String, Arc<[u8]>, u64)>) -> (Box<dyn Read + Send>, u64) {
    let (mut stream, mut total): (Box<dyn Read + Send>, u64) = (Box::new(std::io::empty()), 0);
    for (name, bytes, offset) in entries {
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
    (stream, total)
}
