//! The model that a command works on: a deployed release, or a file.

use std::path::{Path, PathBuf};

use engine::Network;
use pipeline::{PipelineInterface, PipelineModel, PipelineSpec, StageSpec};
use release::manifest::{CARD, RUNNER, StageFiles};
use release::store::Release;
use report::{Note, Result};
use serde::{Deserialize, Serialize};
use tasks::grounds::{self, Grounds};
use tasks::{Interface, Model, Task, Translated};
use vision::{Settings, Spec, catalog};

use super::hashes::NetworkHash;

/// Where a model is.
#[derive(Clone, Debug)]
pub enum Origin {
    Release(Box<Release>),
    /// An ONNX file, a card, a pipeline file, or a built-in card's name.
    File(PathBuf),
}

impl Origin {
    pub fn release(&self) -> Option<&Release> {
        if let Self::Release(release) = self { Some(release) } else { None }
    }

    /// The program that prepares and checks the model.
    pub fn runner(&self) -> Result<PathBuf> {
        Ok(self.release().map_or_else(std::env::current_exe, |release| Ok(release.path(RUNNER)))?)
    }

    /// The path that a trial reads the model from: a release's folder if it is to be checked as `deployed`.
    pub fn path(&self, deployed: bool) -> PathBuf {
        match self {
            Self::Release(release) if deployed => release.folder.clone(),
            Self::Release(release) => release.path(CARD),
            Self::File(path) => path.clone(),
        }
    }
}

/// The part of [`OpenOptions`](super::OpenOptions) that says how to read a model.
/// It is also passed to the child process that prepares and checks an engine.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReadOptions {
    /// The card flags.
    pub flags: Settings,
    /// The shapes of raw input tensors. With these, the model needs no recipe.
    pub shapes: Option<Vec<Vec<usize>>>,
    /// The name of the task that the command is for.
    #[serde(default)]
    pub wanted: Option<String>,
    /// For each stage, the settings that a trial on the host has shown.
    #[serde(default)]
    pub shown: Vec<Settings>,
    /// Whether large weights stay in the file until something reads them. Loading a cached engine or plan reads none.
    #[serde(skip)]
    pub defers_weights: bool,
}

/// A model or a pipeline in memory, not yet on any engine.
pub struct ReadModel {
    pub name: String,
    /// Each stage's network.
    pub networks: Vec<Network>,
    pub interface: PipelineInterface,
    pub notes: Vec<Note>,
    /// For each stage, the settings that a trial on the host has shown. A child that checks the model is told them.
    pub shown: Vec<Settings>,
    hashes: Vec<NetworkHash>,
}

impl ReadOptions {
    /// Reads one stage's model from `spec`.
    /// With `answers`, fails unless each setting has a ground: a flag, a card or evidence that decides it.
    fn read(
        &self,
        spec: &mut Spec,
        release: Option<&Release>,
        wanted: Option<Task>,
        answers: bool,
    ) -> Result<Model> {
        // A release takes pictures only if its card, or a flag, says how.
        let takes_no_pictures = release.is_some() && !spec.settings.has_pixel_values();
        let translate = |spec: &mut Spec| match release
            .and_then(|release| Some((release, release.manifest.unchecked.clone()?)))
        {
            Some((release, ports)) => {
                let onnx = fs_err::read(release.path(&StageFiles(0).graph()))?;
                let network = Network::Foreign { onnx, inputs: ports.inputs, outputs: ports.outputs };
                Ok(Translated { network, notes: Vec::new(), questions: Vec::new() })
            }
            None => {
                let options = graph::import::Options {
                    shapes: self.shapes.clone(),
                    defers_weights: self.defers_weights,
                    ..spec.options()
                };
                Ok(tasks::translate(spec, &options)?)
            }
        };
        let model = if self.shapes.is_some() || takes_no_pictures {
            let Translated { network, notes, .. } = translate(spec)?;
            Model { interface: Interface::for_tensors(&network), network, notes }
        } else if answers && release.is_none() {
            Grounds { wanted, ..Grounds::default() }.read(spec, translate)?
        } else {
            let translated = translate(spec)?;
            Model::new(spec, translated, wanted)?
        };
        if answers && !model.interface.open.is_empty() {
            return Err(grounds::refusal(&model.interface.open));
        }
        Ok(model)
    }
}

impl ReadModel {
    /// A network that is given tensors.
    #[cfg(feature = "cli")]
    pub fn for_tensors(name: &str, network: Network) -> Self {
        Self {
            name: name.to_owned(),
            interface: PipelineInterface::of_model(name, Interface::for_tensors(&network)),
            networks: vec![network],
            notes: Vec::new(),
            shown: Vec::new(),
            hashes: vec![NetworkHash::default()],
        }
    }

    /// Reads the model only to check or to time it, so settings that nothing decides are allowed.
    pub fn read(origin: &Origin, reading: &ReadOptions) -> Result<Self> {
        Self::read_with(origin, reading, false)
    }

    /// Reads the model. With `answers`, fails unless a flag, a card or evidence decides each of its settings.
    pub fn read_with(origin: &Origin, reading: &ReadOptions, answers: bool) -> Result<Self> {
        let release = origin.release();
        if let Some(release) = release {
            let graphs = (0..release.manifest.stages().len()).map(|stage| StageFiles(stage).graph());
            graphs.chain([CARD.to_owned()]).try_for_each(|file| release.check(&file))?;
        }
        let mut spec = PipelineSpec::find(&origin.path(false), &reading.flags, &catalog::offline)?;
        if let Some(release) = release {
            spec.rename(&release.manifest.name);
        }
        // A command's task says nothing of a pipeline's stages, and `predict` nothing of any model.
        let wanted = reading
            .wanted
            .as_deref()
            .map(Task::named)
            .transpose()?
            .filter(|task| !task.is_pipeline() && !spec.is_pipeline());
        let task = |name: &str| Settings { task: Some(name.to_owned()), ..Settings::default() };
        match spec.single() {
            Some(model) => {
                let for_tensors =
                    reading.shapes.as_ref().and_then(|_| Task::all().find(|task| task.takes_tensors));
                if let Some(any_model) = wanted.filter(|task| task.takes_tensors).or(for_tensors) {
                    model.add(vision::Origin::Command, task(any_model.name));
                } else if reading.flags.output.is_none()
                    && let Some(release) = release
                {
                    model.add(vision::Origin::Card, task(&release.manifest.task));
                }
            }
            None if reading.shapes.is_some() => return Err(PipelineInterface::takes_no_tensors()),
            None => {}
        }
        let read = |index: usize, stage: &mut StageSpec| {
            if let Some(shown) = reading.shown.get(index) {
                stage.model.add(vision::Origin::Trial, shown.clone());
            }
            reading.read(&mut stage.model, release, wanted, answers)
        };
        let PipelineModel { networks, interface, mut notes } = spec.read(read)?;
        let shown = |(index, stage): (usize, &StageSpec)| {
            let shown = stage.model.said_by(vision::Origin::Trial);
            // Labels would make a child's command line too long, and only a later stage's `classes` need them.
            shown.without(|key| key == "labels" && !interface.is_source(index))
        };
        let shown = spec.stages.iter().enumerate().map(shown).collect();
        let mut hashes = spec.stages.iter().map(|stage| NetworkHash::of_spec(&stage.model)).collect();
        if let Some(release) = release {
            // A release's notes were shown when it was pushed.
            notes.clear();
            if reading.flags.output.is_none() {
                hashes = release.manifest.graph_hashes().into_iter().map(NetworkHash::known).collect();
            }
        }
        Ok(Self { name: spec.name, networks, interface, notes, shown, hashes })
    }

    /// The SHA-256 of the network of `stage`, as a release stores it.
    pub fn hash(&self, stage: usize) -> &str {
        self.hashes[stage].get(&self.networks[stage])
    }

    /// Lets the folder `cache` remember the hashes of large networks.
    pub fn remember_hashes_in(&mut self, cache: &Path) {
        self.hashes.iter_mut().for_each(|hash| hash.remember_in(cache));
    }
}
