//! The model that a command works on: a deployed release, or a file.

use std::cell::OnceCell;
use std::path::PathBuf;

use engine::Network;
use release::manifest::{CARD, GRAPH, RUNNER};
use release::store::Release;
use report::Result;
use serde::{Deserialize, Serialize};
use tasks::grounds::{self, Grounds};
use tasks::{Interface, Model, Task, Translated};
use vision::{Settings, Spec, catalog};

/// Where a model is.
#[derive(Clone, Debug)]
pub enum Origin {
    Release(Box<Release>),
    /// An ONNX file, a card, or a built-in card's name.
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

/// The part of [`OpenOptions`](super::OpenOptions) that says how to read a model, as a trial is told it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    /// The card flags.
    pub flags: Settings,
    /// The shapes of raw input tensors. With these, the model needs no recipe.
    pub shapes: Option<Vec<Vec<usize>>>,
    /// The name of the task that the command is for.
    #[serde(default)]
    pub wanted: Option<String>,
}

/// A model in memory, not yet on any engine.
pub struct ReadModel {
    pub name: String,
    pub network: Network,
    pub interface: Interface,
    pub notes: Vec<String>,
    /// The settings that a trial on the host has shown, which a child that checks the model must be told.
    pub shown: Settings,
    hash: OnceCell<String>,
}

impl ReadModel {
    /// A network that is given tensors.
    #[cfg(feature = "cli")]
    pub fn for_tensors(name: &str, network: Network) -> Self {
        let interface = Interface::for_tensors(&network);
        Self {
            name: name.to_owned(),
            network,
            interface,
            notes: Vec::new(),
            shown: Settings::default(),
            hash: OnceCell::new(),
        }
    }

    /// Reads the model to check or to time it, for which its settings need no ground.
    pub fn read(origin: &Origin, reading: &Reading) -> Result<Self> {
        Self::read_with(origin, reading, false)
    }

    /// The same, and if the model is to give `answers`, each of its settings gets a ground.
    pub fn read_with(origin: &Origin, reading: &Reading, answers: bool) -> Result<Self> {
        let release = origin.release();
        release.map_or(Ok(()), |release| [GRAPH, CARD].iter().try_for_each(|file| release.check(file)))?;
        let path = origin.path(false);
        let mut spec = Spec::find(&path, &reading.flags, &catalog::offline)?;
        let wanted = reading.wanted.as_deref().map(Task::named).transpose()?;
        let for_tensors = reading.shapes.as_ref().and_then(|_| Task::all().find(|task| task.takes_tensors));
        let task = |name: &str| Settings { task: Some(name.to_owned()), ..Settings::default() };
        if let Some(any_model) = wanted.filter(|task| task.takes_tensors).or(for_tensors) {
            spec.add(vision::Origin::Command, task(any_model.name));
        } else if let Some(release) = release.filter(|_| reading.flags.output.is_none()) {
            spec.add(vision::Origin::Card, task(&release.manifest.task));
        }
        // A release takes pictures only if its card, or a flag, says how.
        let takes_no_pictures = release.is_some() && !spec.settings.has_pixel_values();
        let translate = |spec: &mut Spec| match release.and_then(|release| release.manifest.unchecked.clone())
        {
            Some(ports) => {
                let onnx = fs_err::read(path.with_file_name(GRAPH))?;
                let network = Network::Foreign { onnx, inputs: ports.inputs, outputs: ports.outputs };
                Ok(Translated { network, notes: Vec::new(), questions: Vec::new() })
            }
            None => {
                let options = graph::import::Options { shapes: reading.shapes.clone(), ..spec.options() };
                Ok(tasks::translate(spec, &options)?)
            }
        };
        let Model { network, interface, notes } = if reading.shapes.is_some() || takes_no_pictures {
            let Translated { network, notes, .. } = translate(&mut spec)?;
            Model { interface: Interface::for_tensors(&network), network, notes }
        } else if answers && release.is_none() {
            Grounds { wanted, ..Grounds::default() }.read(&mut spec, translate)?
        } else {
            let translated = translate(&mut spec)?;
            Model::new(&spec, translated, wanted)?
        };
        if answers && !interface.open.is_empty() {
            return Err(grounds::refusal(&interface.open));
        }
        let shown = spec.said_by(vision::Origin::Trial);
        let Some(release) = release else {
            return Ok(Self { name: spec.name, network, interface, notes, shown, hash: OnceCell::new() });
        };
        let stored = reading.flags.output.is_none().then(|| release.manifest.graph_hash().to_owned());
        let hash = stored.map_or_else(OnceCell::new, OnceCell::from);
        // What there was to say of a release was said when it was pushed.
        Ok(Self { name: release.manifest.name.clone(), network, interface, notes: Vec::new(), shown, hash })
    }

    /// The SHA-256 of the network as a release stores it.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| report::sha256(&self.network.stored()))
    }
}
