//! The model that a command works on: a deployed release, or a file.

use std::path::{Path, PathBuf};

use graph::export::{self, Format};
use release::manifest::{CARD, GRAPH};
use release::store::{Release, Store};
use report::{Result, error};
use runtime::Network;
use serde::{Deserialize, Serialize};
use vision::{Recipe, Settings, Spec, Task, catalog};

/// Where a model is.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Release(Box<Release>),
    /// An ONNX file, a card, or a built-in card's name.
    File(PathBuf),
}

impl Origin {
    /// Resolves `--model`: a deployed name before a file or built-in card of that name. Without
    /// one it is the only deployed model, or the only one for `task`.
    pub fn find(store: &Store, model: Option<&Path>, task: Option<Task>) -> Result<Self> {
        let name = match model {
            Some(model) => model.to_string_lossy().into_owned(),
            None => store.only(task, "--model")?,
        };
        match model.filter(|_| store.current_number(&name).is_none()) {
            Some(file) if file.exists() || catalog::CARDS.iter().any(|(built_in, _)| *built_in == name) => {
                Ok(Self::File(file.to_owned()))
            }
            Some(_) => {
                Err(error!(Input, "`{name}` is neither a file nor a deployed model")
                    .hint(store.what_there_is()))
            }
            None => Ok(Self::Release(Box::new(store.current(&name)?))),
        }
    }

    pub fn release(&self) -> Option<&Release> {
        if let Self::Release(release) = self { Some(release) } else { None }
    }
}

/// How to read a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// The card flags.
    pub flags: Settings,
    /// The shapes of raw input tensors. With these, the model needs no recipe.
    pub shapes: Option<Vec<Vec<usize>>>,
}

/// A model in memory.
pub(crate) struct Subject {
    pub name: String,
    pub network: Network,
    /// `None` for raw tensors.
    pub recipe: Option<Recipe>,
    pub notes: Vec<String>,
    /// The hash of a release's graph, which is known without computing it.
    stored: Option<String>,
}

impl Subject {
    pub fn load(origin: &Origin, reading: &Reading) -> Result<Self> {
        let release = origin.release();
        let path = match origin {
            Origin::Release(release) => {
                [GRAPH, CARD].iter().try_for_each(|file| release.check(file)).map(|()| release.path(CARD))?
            }
            Origin::File(path) => path.clone(),
        };
        let spec = Spec::find(&path, &reading.flags, &catalog::offline)?;
        let (network, mut notes) = match release.and_then(|release| release.manifest.unchecked.clone()) {
            Some(ports) => {
                let onnx = fs_err::read(path.with_file_name(GRAPH))?;
                (Network::Foreign { onnx, inputs: ports.inputs, outputs: ports.outputs }, Vec::new())
            }
            None => {
                let imported = spec
                    .source
                    .import(&graph::import::Options { shapes: reading.shapes.clone(), ..spec.options() })?;
                (Network::Graph(imported.graph), imported.notes)
            }
        };
        let graph = if let Network::Graph(graph) = &network { Some(graph) } else { None };
        let recipe = reading
            .shapes
            .is_none()
            .then(|| spec.recipe(graph, network.inputs(), network.outputs(), &mut notes))
            .transpose()?;
        Ok(match release {
            // What there was to say of a release was said when it was pushed.
            Some(release) => {
                let stored = reading.flags.output.is_none().then(|| release.manifest.graph_hash().to_owned());
                Self { name: release.manifest.name.clone(), network, recipe, notes: Vec::new(), stored }
            }
            None => Self { name: spec.name, network, recipe, notes, stored: None },
        })
    }

    /// The SHA-256 of the network as a release stores it.
    pub fn hash(&self) -> String {
        self.stored.clone().unwrap_or_else(|| match &self.network {
            Network::Graph(graph) => vision::sha256(&export::write(graph, Format::STORED).bytes),
            Network::Foreign { onnx, .. } => vision::sha256(onnx),
        })
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.network, Network::Foreign { .. })
    }
}
