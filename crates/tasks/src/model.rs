//! A network together with the way to use it.

use std::cell::OnceCell;
use std::path::Path;

use engine::Network;
use engine::accelerator::KernelSource;
use graph::import::{Imported, Options, Refusal};
use graph::{Port, Tensor};
use report::{Result, error};
use vision::{Origin, Picture, Settings, Spec};

use crate::evidence::{Evidence, or_raw, picture_size, shown_pixels};
use crate::files::{File, Report, ReportKind};
use crate::grounds::{Choice, Question, Subject};
use crate::parameters::Parameters;
use crate::task::Adopted;
use crate::truth::{Known, Scorer};
use crate::{Claim, Decoding, Input, Output, Recipe, Sample, Task, classes};

/// A model that is ready to be run or pushed.
pub struct Model {
    /// Its network.
    pub network: Network,
    /// How to use it.
    pub interface: Interface,
    /// The choices that were made in reading it.
    pub notes: Vec<String>,
}

/// A model's network, as its task reads it.
pub struct Translated {
    /// The network.
    pub network: Network,
    /// The choices that were made in reading it.
    pub notes: Vec<String>,
    /// What would make it another network, and has no ground.
    pub questions: Vec<Question>,
}

/// Translates the network of `spec`, and adds to its settings what the graph shows or its family implies.
pub fn translate(spec: &mut Spec, options: &Options) -> Result<Translated, Refusal> {
    let named = spec.settings.task.as_deref().map(Task::named).transpose()?;
    let ordinary = OnceCell::new();
    let get = || ordinary.get_or_init(|| spec.source.try_import(options)).as_ref().ok().cloned();
    let mut tasks = Task::all().filter(|task| named.is_none_or(|named| named == *task));
    let adopted = tasks.find_map(|task| Some((task, (task.adopt)(spec, options, &get).transpose()?)));
    let (Imported { graph, notes }, questions) = match adopted {
        Some((task, adopted)) => {
            let Adopted { imported, settings, questions } = adopted?;
            spec.add(Origin::Usual, Settings { task: Some(task.name.to_owned()), ..settings });
            (imported, questions)
        }
        None => (ordinary.into_inner().unwrap_or_else(|| spec.source.try_import(options))?, Vec::new()),
    };
    if spec.origin_of_pixels().is_none_or(|origin| origin > Origin::Graph)
        && picture_size(graph.inputs(), spec.settings.layout).is_some()
        && let Some(shown) = shown_pixels(&graph)
    {
        spec.add(Origin::Graph, shown);
    }
    Ok(Translated { network: Network::Graph(graph), notes, questions })
}

impl Model {
    /// Reads the model of `spec` with no trial. See [`Self::new`].
    pub fn read(mut spec: Spec) -> Result<Self> {
        let options = spec.options();
        let translated = translate(&mut spec, &options)?;
        Self::new(&spec, translated, None)
    }

    /// A model whose settings may lack a ground, as [`Interface::open`] then says. `wanted` is the command's task.
    pub fn new(spec: &Spec, translated: Translated, wanted: Option<Task>) -> Result<Self> {
        let Translated { network, mut notes, questions } = translated;
        let mut interface = Interface::new(spec, &network, wanted, &mut notes)?;
        interface.open.splice(0..0, questions);
        Ok(Self { network, interface, notes })
    }
}

/// Everything about a model but its network: its task, its ports, and how to decode its outputs.
#[derive(Clone)]
pub struct Interface {
    /// What it does.
    pub task: Task,
    /// The settings that have no ground, and for which the likeliest values stand in. Only a trial can put
    /// the question of pixel values.
    pub open: Vec<Question>,
    /// How pictures go in; `None` if it takes only tensors.
    pub recipe: Option<Recipe>,
    /// The network's inputs.
    pub inputs: Vec<Port>,
    /// The network's outputs.
    pub outputs: Vec<Port>,
    pub(crate) decoding: Decoding,
}

/// The task that `evidence` points to. If nothing shows one, it is the likeliest, and comes with a question.
fn recognise(evidence: &Evidence, wanted: Option<Task>) -> Result<(Task, Option<Question>)> {
    let mut claims: Vec<(Task, Claim)> = Task::all().map(|task| (task, (task.recognise)(evidence))).collect();
    let could_be = |claim: &Claim| matches!(claim, Claim::Shown(_) | Claim::Likely(_) | Claim::Possible);
    let shown = claims.iter().find(|(_, claim)| matches!(claim, Claim::Shown(_)));
    let asked = claims.iter().find(|(task, claim)| Some(*task) == wanted && could_be(claim));
    if let Some((task, _)) = asked.filter(|(task, _)| task.takes_tensors).or(shown).or(asked) {
        return Ok((*task, None));
    }
    claims.retain(|(_, claim)| *claim != Claim::No);
    claims.sort_by_key(|(_, claim)| (!matches!(claim, Claim::Likely(_)), matches!(claim, Claim::Refuted(_))));
    let doubt = claims.iter().find_map(|(task, claim)| match claim {
        Claim::Likely(why) => Some(format!("nothing shows what the model does: {why}")),
        Claim::Refuted(why) => Some(format!("the model is not one to {} with, since {why}", task.command)),
        _ => None,
    });
    let Some(doubt) = doubt else {
        let unfit = evidence.preprocess().err().or(evidence.first_output().err());
        return Err(unfit.unwrap_or_else(|| or_raw(error!(Unsupported, "the model fits no task"))));
    };
    let choice = |(task, _): &(Task, Claim)| {
        let about = task.about.split([':', ',']).next().unwrap_or_default().to_lowercase();
        Choice::new(Settings { task: Some(task.name.to_owned()), ..Settings::default() }, about)
    };
    let question = Question { subject: Subject::Task, doubt, choices: claims.iter().map(choice).collect() };
    Ok((claims[0].0, Some(question)))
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
        let (task, which_task) =
            named.map_or_else(|| recognise(&evidence, wanted), |task| Ok((task, None)))?;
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
        let scores = recipe.as_ref().and_then(|recipe| classes::question(&evidence, recipe));
        let open = which_task.into_iter().chain(scores).collect();
        Ok(Self { open, ..Self::of(task, recipe, network, decoding) })
    }

    fn of(task: Task, recipe: Option<Recipe>, network: &Network, decoding: Decoding) -> Self {
        let inputs = network.inputs().to_vec();
        let outputs = network.outputs().to_vec();
        Self { task, open: Vec::new(), recipe, inputs, outputs, decoding }
    }

    /// Whether its setting of this kind has no ground.
    pub fn is_open(&self, subject: Subject) -> bool {
        let lacks_pixels =
            subject == Subject::Pixels && self.recipe.as_ref().is_some_and(|recipe| recipe.guessed);
        lacks_pixels || self.open.iter().any(|question| question.subject == subject)
    }

    /// The interface of a network that is given tensors, whatever it was made for.
    pub fn for_tensors(network: &Network) -> Self {
        let decoding = Decoding::by(crate::raw::Tensors::new(network.outputs()));
        Self::of(Task::new(&crate::raw::TASK), None, network, decoding)
    }

    /// Its recipe, or why it has none.
    pub fn pictures(&self) -> Result<&Recipe> {
        self.recipe.as_ref().ok_or_else(|| {
            error!(Unsupported, "the model takes tensors, and no picture")
                .hint("give it a .npy file for each input, as in `jrun infer --input X.npy`; a model whose input is a picture takes files once `--preset` gives its pixel values")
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

    /// Settings that give this interface again, with nothing left to work out or to look up.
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
