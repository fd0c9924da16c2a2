//! A network together with the way to use it.

use std::cell::OnceCell;
use std::path::Path;

use engine::Network;
use engine::accelerator::KernelSource;
use graph::import::{Imported, Options, Refusal};
use graph::{Port, Tensor};
use report::{Result, error};
use vision::{Picture, Settings, Spec};

use crate::evidence::Evidence;
use crate::files::{File, Report, ReportKind};
use crate::parameters::Parameters;
use crate::truth::{Known, Scorer};
use crate::{Claim, Decoding, Input, Output, Recipe, Sample, Task};

/// A model that is ready to be run or pushed.
pub struct Model {
    /// Its network.
    pub network: Network,
    /// How to use it.
    pub interface: Interface,
    /// What the user should know: guesses, warnings and choices made.
    pub notes: Vec<String>,
}

/// Translates the network of `spec`. A task that adopts it does that in its own way, and adds to its settings.
pub fn translate(spec: &mut Spec, options: &Options) -> Result<Imported, Refusal> {
    let named = spec.settings.task.as_deref().map(Task::named).transpose()?;
    let ordinary = OnceCell::new();
    let get = || ordinary.get_or_init(|| spec.source.try_import(options)).as_ref().ok().cloned();
    for task in Task::all().filter(|task| named.is_none_or(|named| named == *task)) {
        if let Some((imported, settings)) = (task.adopt)(spec, options, &get)? {
            let settings = Settings { task: Some(task.name.to_owned()), ..settings };
            spec.fill_in(settings, "what is usual for its family");
            return Ok(imported);
        }
    }
    ordinary.into_inner().unwrap_or_else(|| spec.source.try_import(options))
}

impl Model {
    /// Translates the network of `spec`, and works out its task from that and from its settings.
    pub fn read(mut spec: Spec) -> Result<Self> {
        let options = spec.options();
        let imported = translate(&mut spec, &options)?;
        Self::new(&spec, Network::Graph(imported.graph), imported.notes, None)
    }

    /// The same for a network that has been read already. `wanted` settles what would be a guess.
    pub fn new(spec: &Spec, network: Network, mut notes: Vec<String>, wanted: Option<Task>) -> Result<Self> {
        let interface = Interface::new(spec, &network, wanted, &mut notes)?;
        Ok(Self { network, interface, notes })
    }
}

/// Everything about a model but its network: its task, its ports, and how to decode its outputs.
#[derive(Clone)]
pub struct Interface {
    /// What it does.
    pub task: Task,
    /// Whether nothing showed that, so that the task is a guess.
    pub task_guessed: bool,
    /// How pictures go in; `None` if it takes only tensors.
    pub recipe: Option<Recipe>,
    /// The network's inputs.
    pub inputs: Vec<Port>,
    /// The network's outputs.
    pub outputs: Vec<Port>,
    pub(crate) decoding: Decoding,
}

/// The task that `evidence` points to, and the reason if that is only a guess.
fn recognise(evidence: &Evidence, wanted: Option<Task>) -> Result<(Task, Option<String>)> {
    let claims: Vec<(Task, Claim)> = Task::all().map(|task| (task, (task.recognise)(evidence))).collect();
    let could_be = |claim: &Claim| matches!(claim, Claim::Shown(_) | Claim::Guess(_) | Claim::Possible);
    let shown = claims.iter().find(|(_, claim)| matches!(claim, Claim::Shown(_)));
    let asked = claims.iter().find(|(task, claim)| Some(*task) == wanted && could_be(claim));
    if let Some((task, _)) = asked.filter(|(task, _)| task.takes_tensors).or(shown).or(asked) {
        return Ok((*task, None));
    }
    let flag = |(task, _): &(Task, Claim)| format!("`--task {task}`");
    let possible: Vec<String> =
        claims.iter().filter(|(_, claim)| *claim == Claim::Possible).map(flag).collect();
    for (task, claim) in &claims {
        match claim {
            Claim::Guess(why) => {
                return Ok((*task, Some(format!("since {why}; else use {}", possible.join(" or ")))));
            }
            Claim::Refuted(why) => {
                return Err(error!(
                    Unsupported,
                    "the model is not one to {} with, since {why}", task.command
                )
                .hint(format!(
                    "say what it is with {}; `--task {task}` overrules this",
                    possible.join(" or ")
                )));
            }
            _ => {}
        }
    }
    let unfit = evidence.preprocess().err().or(evidence.first_output().err());
    Err(unfit.unwrap_or_else(|| error!(Unsupported, "the model fits no task").hint(possible.join(" or "))))
}

impl Interface {
    /// Works out how to use `network`, which is that of `spec`.
    pub fn new(
        spec: &Spec,
        network: &Network,
        wanted: Option<Task>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let evidence = Evidence::new(spec, network)?;
        let named = spec.settings.task.as_deref().map(Task::named).transpose()?;
        let (task, guess) = named.map_or_else(|| recognise(&evidence, wanted), |task| Ok((task, None)))?;
        notes.extend(guess.iter().map(|why| format!("the task is a guess: `{task}`, {why}")));
        let decoding = (task.open)(&evidence)?;
        let recipe = match decoding.0.recipe() {
            Some(recipe) => Some(recipe.clone()),
            None if task.takes_tensors && !evidence.takes_a_picture() => None,
            None => {
                let depth = network.outputs()[0].elements();
                Some(evidence.recipe(Output::new(task, vision::card::Layout::Nchw, depth, Output::POINT))?)
            }
        };
        if let [first, _, ..] = network.outputs()
            && decoding.0.outputs() == 1
        {
            notes.push(format!(
                "the model has {} outputs and `{}` is used; `--output NAME` keeps just one",
                network.outputs().len(),
                first.name
            ));
        }
        if let Some(recipe) = &recipe {
            notes.extend(crate::classes::guess(&evidence, recipe).map(str::to_owned));
            notes.extend(evidence.preprocess()?.note.clone());
        }
        Ok(Self::of(task, guess.is_some(), recipe, network, decoding))
    }

    fn of(
        task: Task,
        task_guessed: bool,
        recipe: Option<Recipe>,
        network: &Network,
        decoding: Decoding,
    ) -> Self {
        let (inputs, outputs) = (network.inputs().to_vec(), network.outputs().to_vec());
        Self { task, task_guessed, recipe, inputs, outputs, decoding }
    }

    /// The interface of a network that is given tensors, whatever it was made for.
    pub fn for_tensors(network: &Network) -> Self {
        let decoding = Decoding::by(crate::raw::Tensors::new(network.outputs()));
        Self::of(Task::new(&crate::raw::TASK), false, None, network, decoding)
    }

    /// Its recipe, or why it has none.
    pub fn pictures(&self) -> Result<&Recipe> {
        self.recipe.as_ref().ok_or_else(|| {
            error!(Unsupported, "the model takes tensors, and no picture")
                .hint("give it a .npy file for each input, as in `jrun infer --input X.npy`")
        })
    }

    /// The network's inputs for `input`, made on the CPU.
    pub fn tensors(&self, input: Input) -> Result<Vec<Tensor>> {
        self.tensors_in(input, Vec::new())
    }

    /// The same, with a picture's in the `memory` of an earlier one.
    pub(crate) fn tensors_in(&self, input: Input, memory: Vec<f32>) -> Result<Vec<Tensor>> {
        Ok(match input {
            Input::Frame(frame) | Input::Begun(frame, _) => {
                vec![self.pictures()?.input.apply_in(&frame, memory)]
            }
            Input::Resized(pixels, _) => vec![self.pictures()?.input.apply_to_resized(pixels, memory)],
            Input::Tensors(tensors) => tensors.to_vec(),
        })
    }

    /// An input that it can take: `picture`, or else random tensors.
    pub fn example(&self, picture: impl FnOnce() -> Picture) -> Sample {
        match &self.recipe {
            Some(recipe) => Sample::Picture(recipe.input.in_own_units(picture())),
            None => Sample::random(&self.inputs),
        }
    }

    /// The task, and a few words on what the model gives.
    pub fn summary(&self) -> String {
        self.decoding.0.summary().map_or(self.task.to_string(), |what| format!("{}, {what}", self.task))
    }

    /// Settings that give this interface again, with nothing left to guess or to look up.
    pub fn settings(&self) -> Settings {
        let bare = || Settings { task: Some(self.task.name.to_owned()), ..Settings::default() };
        self.decoding.0.settings().over(self.recipe.as_ref().map_or_else(bare, Recipe::settings))
    }

    /// The files that each answer is written to, with the overlay last.
    pub fn files(&self) -> Vec<File> {
        let each = |(place, kind): (usize, crate::files::FileKind)| {
            let indices = if kind.is_numbered() { 0..self.outputs.len() } else { place..place + 1 };
            indices.map(move |index| File { kind, index })
        };
        self.task.file_kinds().enumerate().flat_map(each).collect()
    }

    /// What scores the answers for `pictures` against the known ones at `path`.
    pub fn scorer(
        &self,
        path: &Path,
        pictures: &[Known],
        parameters: &Parameters,
    ) -> Result<Box<dyn Scorer>> {
        self.decoding.0.scorer(path, pictures, parameters)
    }

    /// What writes the answers for `pictures` to `path`. `truth` is the path of their known answers.
    pub fn report(
        &self,
        kind: ReportKind,
        path: &Path,
        pictures: &[Known],
        truth: Option<&Path>,
    ) -> Result<Box<dyn Report>> {
        self.decoding.0.report(kind, path, pictures, truth)
    }

    /// Fails if `parameters` do not suit this model.
    pub fn admit(&self, parameters: &Parameters) -> Result<()> {
        self.decoding.0.admit(parameters)
    }

    /// The kernels that a GPU runs before and after the network, if the model takes pictures.
    pub fn kernels(&self) -> Option<(KernelSource, Vec<KernelSource>)> {
        Some((crate::preprocess::kernel(&self.recipe.as_ref()?.input), self.decoding.0.kernels()))
    }
}
