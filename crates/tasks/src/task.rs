//! The definition of a task, which is a kind of model such as a classifier or a detector, and the list of all tasks.

use std::fmt;
use std::sync::{Arc, OnceLock};

use graph::Tensor;
use graph::import::{Imported, Options};
use report::{Result, error};
use serde::{Serialize, Serializer};
use serde_json::Value;
use vision::{Settings, Spec};

use crate::evidence::Evidence;
use crate::files::{FileKind, OVERLAY, ReportKind};
use crate::grounds::Question;
use crate::parameters::Parameter;
use crate::truth::TruthFlag;
use crate::{Answer, BUILT_IN, Decoder, Measure, Row};

/// The name of a pipeline's task.
pub(crate) const PIPELINE: &str = "pipeline";

/// How well a model fits a task. Each text is a reason, worded to follow "since" in a message.
#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    /// The graph or the settings prove that the model is one for this task.
    Shown(String),
    /// Nothing decides, but most models of its shape are for this task.
    Likely(String),
    /// The model could be one for this task, if the user says so.
    Possible,
    /// The model has the shapes for this task, but its graph shows that it is something else.
    Refuted(String),
    /// The model lacks the shapes for this task.
    No,
}

/// A model that a task has adopted: the task has recognised it, and has rewritten its graph into the form it decodes.
pub struct Adopted {
    /// The rewritten graph, and the notes on its translation.
    pub imported: Imported,
    /// The settings that are usual for such a model.
    pub settings: Settings,
    /// The open questions whose answers would change the graph.
    pub questions: Vec<Question>,
}

/// Rewrites a model's graph into the form that a task decodes. Gives `None` if the model is not one to rewrite.
/// The last argument gives the model's ordinary translation, or `None` if that fails.
pub type Adopt = fn(&Spec, &Options, &dyn Fn() -> Option<Imported>) -> Result<Option<Adopted>>;

/// Tells how surely an answer holds any of the classes with the given IDs, from 0 to 1.
pub type Presence = fn(&dyn Answer, &[usize]) -> f32;

/// The description of one task: its names, its capabilities, and the functions that recognise and open its models.
pub struct Definition {
    /// Its name in `--task`, cards and JSON.
    pub name: &'static str,
    /// The name of its `jrun` command, which is also that of its HTTP route.
    pub command: &'static str,
    /// The command's line of help.
    pub about: &'static str,
    /// Translates a model in the task's own way, if the task recognises the model as one that needs this.
    pub adopt: Adopt,
    /// Judges whether a model is one for this task.
    pub recognise: fn(&Evidence) -> Claim,
    /// Makes the decoder for a model, or says why the model does not suit this task.
    pub open: fn(&Evidence) -> Result<Arc<dyn Decoder>>,
    /// The question to ask the user, if the decoder needs a setting that is neither stated nor shown by the graph.
    pub doubt: fn(&Evidence) -> Option<Question>,
    /// The settings that answer the question of `doubt`, if the model's outputs for some photos show them.
    pub trial: fn(&dyn Decoder, &[Vec<Tensor>]) -> Option<Settings>,
    /// Turns an answer's JSON into rows of text, for the terminal and the web page.
    pub rows: fn(&Value) -> Vec<Row>,
    /// The files that an answer is written to.
    pub files: &'static [FileKind],
    /// The formats in which a whole run's answers can be written.
    pub reports: &'static [ReportKind],
    /// Whether an answer is drawn on its picture.
    pub draws: bool,
    /// Whether an answer can be drawn as a caption. Unlike with `draws`, that overlay is written only on request.
    pub has_caption: bool,
    /// What can be chosen for each answer.
    pub parameters: &'static [Parameter],
    /// What `--truth` takes, if answers can be scored.
    pub truth: Option<TruthFlag>,
    /// How a quantised model is compared with its float source, if the task's models can be quantised.
    pub measure: Option<Measure>,
    /// How to find classes in an answer, if the task has classes.
    pub presence: Option<Presence>,
    /// Whether each answer has a [label](crate::Answer::label), on which a tracked object can vote over its frames.
    pub has_label: bool,
    /// Whether the task runs any model, and on tensors as well as pictures.
    /// An output that holds NaN is then still returned, and is marked as not to be trusted.
    pub takes_tensors: bool,
}

impl Definition {
    /// The defaults of a task. A task must override at least its name and its functions.
    pub const PLAIN: Self = Self {
        name: "",
        command: "",
        about: "",
        adopt: |_, _, _| Ok(None),
        recognise: |_| Claim::No,
        open: |_| Err(error!(Unsupported, "the task has no decoder")),
        doubt: |_| None,
        trial: |_, _| None,
        rows: |_| Vec::new(),
        files: &[],
        reports: &[],
        draws: false,
        has_caption: false,
        parameters: &[],
        truth: None,
        measure: None,
        presence: None,
        has_label: false,
        takes_tensors: false,
    };
}

/// The list of all tasks. It is fixed by `install`, or else by its first use.
static TASKS: OnceLock<Vec<&'static Definition>> = OnceLock::new();

/// Adds the tasks `more` to the built-in ones, for the whole process.
///
/// # Panics
/// If the list of tasks has been used already.
pub fn install(more: &[&'static Definition]) {
    assert!(TASKS.set([&BUILT_IN[..], more].concat()).is_ok(), "tasks are installed before any is used");
}

/// A handle to a task's definition, such as that of classifying or detecting. Tasks are equal if their names are.
#[derive(Clone, Copy)]
pub struct Task(&'static Definition);

impl Task {
    /// The task that `definition` describes.
    pub const fn new(definition: &'static Definition) -> Self {
        Self(definition)
    }

    /// Every task, in the order of the list.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        TASKS.get_or_init(|| BUILT_IN.to_vec()).iter().copied().map(Self)
    }

    /// The task of this name.
    pub fn named(name: &str) -> Result<Self> {
        Self::all().find(|task| task.name == name).ok_or_else(|| {
            let names: Vec<&str> = Self::all().map(|task| task.name).collect();
            error!(Usage, "there is no task `{name}`").hint(format!("use one of: {}", names.join(", ")))
        })
    }

    /// The name of the `jrun` command that runs this task.
    pub fn command(self) -> &'static str {
        self.0.command
    }

    /// Whether this is the task of a pipeline of models.
    pub fn is_pipeline(self) -> bool {
        self.name == PIPELINE
    }

    /// The kinds of file that it writes, with the overlay last.
    pub fn file_kinds(self) -> impl Iterator<Item = FileKind> {
        self.files.iter().copied().chain(self.draws.then_some(OVERLAY))
    }

    /// Whether it has an overlay to give when one is asked for.
    pub fn can_draw(self) -> bool {
        self.draws || self.has_caption
    }

    /// Whether it offers the parameter `name`.
    pub fn takes(self, name: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter.name == name)
    }

    /// Fails if the model called `name`, which has this task, cannot serve a request for the task `asked`.
    /// Any model can give raw tensors or answer as a pipeline. A pipeline passes too, since one of its models may fit.
    pub fn expect(self, asked: Self, name: &str) -> Result<()> {
        let may_fit = self == asked || asked.takes_tensors || asked.is_pipeline() || self.is_pipeline();
        if may_fit { Ok(()) } else { Err(self.refusal(asked, name)) }
    }

    /// The error for asking the model called `name`, which has this task, to do the task `asked`.
    pub fn refusal(self, asked: Self, name: &str) -> report::Error {
        error!(Input, "`{name}` is not a model for `{}`: its task is `{self}`", asked.command)
            .hint(format!("use `jrun {}`", self.command))
    }
}

impl std::ops::Deref for Task {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        self.0
    }
}

impl PartialEq for Task {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Task {}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl Parameter {
    /// The parameters of all tasks, each name once.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<Self> = Task::all().flat_map(|task| task.parameters).copied().collect();
        all.sort_by_key(|parameter| parameter.name);
        all.dedup_by_key(|parameter| parameter.name);
        all
    }
}
