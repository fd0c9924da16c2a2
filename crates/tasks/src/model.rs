//! Reads a model: translates its network, recognises its task, and makes its decoder.
//!
//! A `Spec` is the model's file together with its settings, which come from flags, its card (a TOML file) or metadata.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use engine::Network;
use graph::import::{Imported, Options, Refusal};
use graph::{Port, Tensor};
use report::{Note, Result, ensure, error};
use vision::{Frame, Origin, Settings, Spec};

use crate::evidence::{Evidence, or_raw, picture_size, shown_pixels};
use crate::files::File;
use crate::grounds::{Choice, Question, Subject};
use crate::parameters::Parameters;
use crate::task::Adopted;
use crate::truth::{Known, Scorer};
use crate::{Claim, Decoder, Output, Prediction, Query, Recipe, Roles, Spare, Task, classes, roles};

/// The largest batch that can be asked for.
const LARGEST_BATCH: usize = 64;

/// A model that is ready to be run or pushed.
pub struct Model {
    /// Its network.
    pub network: Network,
    /// Its task, its ports, and how to decode its outputs.
    pub interface: Interface,
    /// The choices that were made in reading it.
    pub notes: Vec<Note>,
}

/// A model's network after translation into our graph, which includes any rewrite that its task makes.
pub struct Translated {
    /// The network.
    pub network: Network,
    /// The choices that were made in reading it.
    pub notes: Vec<Note>,
    /// The open questions whose answers would change the network, such as a detector's family.
    pub questions: Vec<Question>,
}

/// Translates the network of `spec` into our graph.
/// Adds to the settings of `spec` what the graph shows, and what is usual for models of its architecture.
pub fn translate(spec: &mut Spec, options: &Options) -> Result<Translated, Refusal> {
    let named = spec.settings.task.as_deref().map(Task::named).transpose()?;
    // The input is taken as a single picture, unless shapes are given or the task runs on raw tensors.
    let one_picture = options.shapes.is_none() && !named.is_some_and(|task| task.takes_tensors);
    let mut options = Options { one_picture, ..options.clone() };
    let mut with_roles = spec.clone();
    roles::apply(&mut with_roles.source, &spec.settings, &mut options)?;
    // A task may translate the model in its own way (`adopt`). The ordinary translation is made at most once.
    let ordinary = OnceCell::new();
    let get = || ordinary.get_or_init(|| with_roles.source.try_import(&options)).as_ref().ok().cloned();
    let mut tasks = Task::all().filter(|task| named.is_none_or(|named| named == *task));
    let adopted = tasks.find_map(|task| Some((task, (task.adopt)(&with_roles, &options, &get).transpose()?)));
    let (Imported { graph, notes }, questions) = match adopted {
        Some((task, adopted)) => {
            let Adopted { imported, settings, questions } = adopted?;
            spec.add(Origin::Usual, Settings { task: Some(task.name.to_owned()), ..settings });
            (imported, questions)
        }
        None => {
            (ordinary.into_inner().unwrap_or_else(|| with_roles.source.try_import(&options))?, Vec::new())
        }
    };
    let roles = Roles::of(&spec.settings);
    roles.admit(graph.inputs(), graph.outputs())?;
    // Origins are ordered by precedence, so this applies unless a stronger source has given the pixel values.
    if spec.origin_of_pixels().is_none_or(|origin| origin > Origin::Graph)
        && picture_size(roles.own_inputs(graph.inputs()), spec.settings.layout).is_some()
        && let Some(shown) = shown_pixels(&graph)
    {
        spec.add(Origin::Graph, shown);
    }
    Ok(Translated { network: Network::Graph(graph), notes, questions })
}

impl Model {
    /// Reads the model of `spec` without running it on photos, so some settings may stay undecided.
    /// See [`Self::new`].
    pub fn read(mut spec: Spec) -> Result<Self> {
        let options = spec.options();
        let translated = translate(&mut spec, &options)?;
        Self::new(&spec, translated, None)
    }

    /// Makes the model from its `translated` network. [`Interface::open`] lists the settings that stay undecided.
    /// `wanted` is the task of the command that the user typed, if that command has one.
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
    /// The model's task, such as classifying or detecting.
    pub task: Task,
    /// A question for each setting that the user has not stated and the graph does not show.
    /// Such a setting has its likeliest value for now.
    /// The question about pixel values is added later, after the model has been tried on the built-in photos.
    pub open: Vec<Question>,
    /// How pictures are preprocessed and the first output is read; `None` if the model takes only tensors.
    pub recipe: Option<Recipe>,
    /// The network's inputs.
    pub inputs: Vec<Port>,
    /// The network's outputs.
    pub outputs: Vec<Port>,
    /// What each input and output is for.
    pub roles: Roles,
    /// The largest batch, if the settings name one.
    pub batch: Option<usize>,
    /// What turns its outputs into answers.
    pub decoder: Arc<dyn Decoder>,
}

/// Chooses the task that `evidence` points to. `wanted` is the task of the command that the user typed.
/// If nothing proves a task, returns the likeliest one, with a question for the user.
fn recognise(evidence: &Evidence, wanted: Option<Task>) -> Result<(Task, Option<Question>)> {
    let mut claims: Vec<(Task, Claim)> = Task::all().map(|task| (task, (task.recognise)(evidence))).collect();
    let could_be = |claim: &Claim| matches!(claim, Claim::Shown(_) | Claim::Likely(_) | Claim::Possible);
    let shown = claims.iter().find(|(_, claim)| matches!(claim, Claim::Shown(_)));
    let asked = claims.iter().find(|(task, claim)| Some(*task) == wanted && could_be(claim));
    // A request for raw tensors always wins. Next comes a task that the model shows, and then the wanted one.
    if let Some((task, _)) = asked.filter(|(task, _)| task.takes_tensors).or(shown).or(asked) {
        return Ok((*task, None));
    }
    claims.retain(|(_, claim)| *claim != Claim::No);
    // The likely tasks come first, then the possible ones, and the refuted ones last.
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
    /// Works out the task and the decoder of `network`, which was translated from `spec`.
    /// `wanted` is the task of the command that the user typed. Remarks for the user are added to `notes`.
    pub fn new(spec: &Spec, network: &Network, wanted: Option<Task>, notes: &mut Vec<Note>) -> Result<Self> {
        let evidence = Evidence::new(spec, network)?;
        let named = spec.settings.task.as_deref().map(Task::named).transpose()?;
        let (task, which_task) =
            named.map_or_else(|| recognise(&evidence, wanted), |task| Ok((task, None)))?;
        let decoder = (task.open)(&evidence)?;
        let recipe = match decoder.recipe() {
            Some(recipe) => Some(recipe.clone()),
            None if task.takes_tensors && !evidence.takes_a_picture() => None,
            None => Some(evidence.recipe(Output::row(network.outputs()[0].elements()))?),
        };
        if let [first, _, ..] = evidence.outputs
            && decoder.outputs() == 1
        {
            notes.push(Note::new(format!(
                "the model has {} outputs and `{}` is used; `--output NAME` keeps just one",
                evidence.outputs.len(),
                first.name
            )));
        }
        let scores = recipe.as_ref().and_then(|recipe| classes::question(&evidence, recipe));
        let interface = Self {
            open: which_task.into_iter().chain(scores).chain((task.doubt)(&evidence)).collect(),
            roles: Roles::of(&spec.settings),
            batch: spec.settings.batch,
            ..Self::of(task, recipe, network, decoder)
        };
        interface.admit_settings(&spec.settings).map(|()| interface)
    }

    /// An interface with no open questions, no batch, and no stereo or state inputs.
    fn of(task: Task, recipe: Option<Recipe>, network: &Network, decoder: Arc<dyn Decoder>) -> Self {
        let inputs = network.inputs().to_vec();
        let outputs = network.outputs().to_vec();
        Self {
            task,
            open: Vec::new(),
            recipe,
            inputs,
            outputs,
            roles: Roles::default(),
            batch: None,
            decoder,
        }
    }

    /// Fails if the batch is out of range, or if one of `settings` would have no effect or cannot work on this model.
    fn admit_settings(&self, settings: &Settings) -> Result<()> {
        let is_usable = self.batch.is_none_or(|batch| (1..=LARGEST_BATCH).contains(&batch));
        ensure!(is_usable, Input, "`batch` must be from 1 to {LARGEST_BATCH}");
        let asked = settings.entries();
        let used = self.decoder.settings().entries();
        let is_unused =
            |key: &&str| asked.get(*key).is_some_and(|value| *value != false) && !used.contains_key(*key);
        if let Some(key) = ["tiles", "tile_size", "points"].into_iter().find(is_unused) {
            return Err(error!(Input, "`{key}` has no effect on this model, whose task is `{}`", self.task)
                .hint("leave it out; tiles are for detectors, and `tile_size` needs `tiles`"));
        }
        if self.decoder.in_parts().is_some() { self.admit_regions("in parts") } else { Ok(()) }
    }

    /// Fails unless the model can run on regions of a frame. `how` completes the error's "cannot run", as "in parts".
    pub fn admit_regions(&self, how: &str) -> Result<()> {
        let is_deep = self.pictures()?.input.deep_pixels == vision::card::DeepPixels::Keep;
        let obstacles = [
            (self.roles.states > 0, "has state"),
            (self.roles.views > 1, "takes a stereo pair"),
            (is_deep, "keeps 16-bit or float pixels"),
        ];
        match obstacles.into_iter().find(|(holds, _)| *holds) {
            Some((_, what)) => {
                Err(error!(Unsupported, "a model that {what} cannot run {how}")
                    .hint("run it on the whole frame"))
            }
            None => Ok(()),
        }
    }

    /// Whether the model's setting for `subject` is undecided: the user has not stated it, and nothing has shown it.
    pub fn is_open(&self, subject: Subject) -> bool {
        let lacks_pixels =
            subject == Subject::Pixels && self.recipe.as_ref().is_some_and(|recipe| recipe.guessed);
        lacks_pixels || self.open.iter().any(|question| question.subject == subject)
    }

    /// The interface of a network that is given tensors, whatever it was made for.
    pub fn for_tensors(network: &Network) -> Self {
        Self::of(
            Task::new(&crate::raw::TASK),
            None,
            network,
            Arc::new(crate::raw::Raw::new(network.outputs())),
        )
    }

    /// The recipe for running the model on pictures. Fails if the model takes only tensors.
    pub fn pictures(&self) -> Result<&Recipe> {
        self.recipe.as_ref().ok_or_else(|| {
            error!(Unsupported, "the model takes tensors, and no picture")
                .hint("give it a .npy file for each input, as in `jrun infer --input X.npy`; a model whose input is a picture takes files once `--preset` gives its pixel values")
        })
    }

    /// The network's inputs for a stream's first `frame`, made on the CPU.
    /// A stereo frame is split into its halves, and any state inputs are zeros.
    pub fn tensors(&self, frame: Frame) -> Result<Vec<Tensor>> {
        let input = &self.pictures()?.input;
        let views = if self.roles.views == 2 { frame.halves()?.to_vec() } else { vec![frame] };
        Ok(with_zeros(&self.inputs, views.iter().map(|view| input.apply(view)).collect()))
    }

    /// The answer in the network's `outputs`, decoded on the CPU.
    pub fn decode(&self, mut outputs: Vec<Tensor>, query: Query, spare: Spare) -> Result<Prediction> {
        outputs.truncate(self.decoder.outputs());
        let is_finite = || !outputs.iter().any(|tensor| tensor.any(|number| !number.is_finite()));
        if !self.task.takes_tensors && !is_finite() {
            return Err(Recipe::not_finite());
        }
        Ok(Prediction::new(self.task, self.decoder.decode(outputs, query, spare)?))
    }

    /// Whether `prediction` holds any class with a certainty of at least one half, and is not empty or uniform.
    pub fn is_sure_of_something(&self, prediction: &Prediction) -> bool {
        let classes: Vec<usize> = (0..self.recipe.as_ref().map_or(0, |recipe| recipe.labels.len())).collect();
        let is_sure =
            self.task.presence.is_some_and(|presence| presence(prediction.answer(), &classes) >= 0.5);
        is_sure && !prediction.holds_nothing()
    }

    /// The task, and a few words on what the model gives.
    pub fn summary(&self) -> String {
        self.decoder.summary().map_or(self.task.to_string(), |what| format!("{}, {what}", self.task))
    }

    /// Settings that give this interface again, with nothing left to work out or to look up.
    pub fn settings(&self) -> Settings {
        let task_settings = Settings {
            task: Some(self.task.name.to_owned()),
            batch: self.batch,
            inputs: self.roles.table(&self.inputs, &self.outputs),
            ..self.decoder.settings()
        };
        task_settings.over(self.recipe.as_ref().map(Recipe::settings).unwrap_or_default())
    }

    /// The files that each answer is written to, with the overlay last.
    pub fn files(&self) -> Vec<File> {
        let files_of_kind = |(place, kind): (usize, crate::files::FileKind)| {
            let indices = if kind.is_numbered() { 0..self.decoder.outputs() } else { place..place + 1 };
            indices.map(move |index| File { kind, index, stage: None })
        };
        self.task.file_kinds().enumerate().flat_map(files_of_kind).collect()
    }

    /// A scorer that compares the answers for `pictures` with the ground truth at `path`.
    pub fn scorer(
        &self,
        path: &Path,
        pictures: &[Known],
        parameters: &Parameters,
    ) -> Result<Box<dyn Scorer>> {
        let truth = self
            .task
            .truth
            .ok_or_else(|| error!(Usage, "the answers of a model for `{}` cannot be scored", self.task))?;
        (truth.scorer)(&*self.decoder, path, pictures, parameters)
    }
}

/// The tensors for `ports`: those in `first`, and zeros for the remaining ports.
pub fn with_zeros(ports: &[Port], mut first: Vec<Tensor>) -> Vec<Tensor> {
    let zeros = |port: &Port| Tensor::new(port.shape.clone(), vec![0.0; port.elements()]);
    first.extend(ports.iter().skip(first.len()).map(zeros));
    first
}
