//! What a task implements for each of its models.

use std::path::Path;

use engine::accelerator::{AfterBuffers, KernelSource};
use graph::Tensor;
use report::{Result, error};
use serde_json::Value;
use vision::card::Size;
use vision::{Picture, Settings};

use crate::check::{Agreement, Tolerance};
use crate::files::{Report, ReportKind};
use crate::parameters::Parameters;
use crate::truth::{Known, Scorer};
use crate::{Array, Floats, Moment, Recipe, TrackNumbers};

/// What an answer is asked for.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The size of the picture; 0x0 if the input was tensors.
    pub size: Size,
    /// What the user chose.
    pub parameters: &'a Parameters,
}

/// A board's answer and the host's, for one input.
pub struct Comparison<'a, Answer: ?Sized> {
    /// The board's answer.
    pub actual: &'a Answer,
    /// The host's.
    pub expected: &'a Answer,
    /// The board's outputs, and the host's.
    pub outputs: [&'a [Tensor]; 2],
    /// What both were asked for.
    pub query: Query<'a>,
    /// How far apart they may be.
    pub limits: Tolerance,
}

/// Changes the answer for the frame at this moment, in the light of the earlier ones.
pub type Follow<Answer> = Box<dyn FnMut(Moment, &mut Answer) + Send>;

/// Fills bytes from a kernel's result, starting at an offset.
pub type Receive<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> Result<()>;

/// Turns one model's outputs into answers, and knows what to do with those.
pub trait Decoder: Send + Sync + 'static {
    /// An answer. One value is filled again and again, so that a stream allocates little.
    type Answer: Default + Send + Sync + 'static;

    /// Fills `answer` from the outputs that are read, which are finite unless the task takes tensors.
    fn decode(&self, outputs: Vec<Tensor>, query: Query, answer: &mut Self::Answer) -> Result<()>;

    /// The answer's keys. The `page` may get more, such as colours.
    fn json(&self, answer: &Self::Answer, page: bool) -> Value;

    /// The answer's array with a number for each pixel, for Python and C.
    fn map<'a>(&self, _answer: &'a Self::Answer) -> Option<Array<'a>> {
        None
    }

    /// The numbers of that array, if they can be made in a client's memory. Classes cannot: they index
    /// tables, and the client could change them.
    fn map_memory<'a>(&self, _answer: &'a mut Self::Answer) -> Option<&'a mut Floats> {
        None
    }

    /// Its other numbers.
    fn arrays<'a>(&self, _answer: &'a Self::Answer) -> Vec<Array<'a>> {
        Vec::new()
    }

    /// How many of the network's outputs it reads, from the first.
    fn outputs(&self) -> usize {
        1
    }

    /// The recipe that it decodes by, if it needs more of one than the preprocessing.
    fn recipe(&self) -> Option<&Recipe> {
        None
    }

    /// A few words on what the model gives, such as "21 classes".
    fn summary(&self) -> Option<String> {
        None
    }

    /// The way to decode on the GPU, if that is worth a kernel.
    fn on_gpu(&self) -> Option<&dyn GpuDecoder<Self::Answer>> {
        None
    }

    /// Its own settings, beyond those of its recipe.
    fn settings(&self) -> Settings {
        Settings::default()
    }

    /// Fails if `parameters` do not suit this model.
    fn admit(&self, _parameters: &Parameters) -> Result<()> {
        Ok(())
    }

    /// What carries answers from frame to frame, if `parameters` ask for that.
    fn follower(&self, _parameters: &Parameters, _numbers: TrackNumbers) -> Option<Follow<Self::Answer>> {
        None
    }

    /// Whether two correct engines give the outputs' elements in the same order. If so, the check
    /// compares the outputs themselves.
    fn keeps_order(&self) -> bool {
        true
    }

    /// The parameters that make the most telling answer of the host's `outputs`.
    fn parameters_for_check(&self, _outputs: &[Tensor]) -> Parameters {
        Parameters::default()
    }

    /// Notes in `agreement` how near a board's answer is to the host's, and says whether that is near enough.
    fn compare(&self, answers: Comparison<Self::Answer>, agreement: &mut Agreement) -> Result<bool>;

    /// Why this answer would agree with that of a wrong engine too, such as "one class everywhere".
    fn blindness(&self, _answer: &Self::Answer) -> Option<&'static str> {
        None
    }

    /// The content of the answer's file with this [`index`](crate::files::File::index).
    fn file(&self, _answer: &Self::Answer, index: usize) -> Result<Vec<u8>> {
        Err(error!(Usage, "the task writes no file {index}"))
    }

    /// `picture` with the answer drawn on it, and with `legend` its key.
    fn draw(&self, _answer: &Self::Answer, picture: Picture, _legend: bool) -> Picture {
        picture
    }

    /// What scores the answers for `pictures`, which are made with `parameters`, against the known ones at `path`.
    fn scorer(&self, _path: &Path, _pictures: &[Known], _parameters: &Parameters) -> Result<Box<dyn Scorer>> {
        Err(error!(Usage, "the task's answers cannot be scored"))
    }

    /// What writes the answers for `pictures` to `path`. `truth` is the path of their known answers.
    fn report(
        &self,
        kind: ReportKind,
        _path: &Path,
        _pictures: &[Known],
        _truth: Option<&Path>,
    ) -> Result<Box<dyn Report>> {
        Err(error!(Usage, "the task writes no `--{}`", kind.name))
    }
}

/// Decodes in kernels after the network, so that only the answer comes back.
pub trait GpuDecoder<Answer> {
    /// The kernels, in order. [`engine::accelerator::Accelerator::attach`] lists their pointers.
    fn kernels(&self) -> Vec<KernelSource>;

    /// Their memory for `query`.
    fn buffers(&self, query: Query) -> Result<AfterBuffers>;

    /// Fills `answer` from their result.
    fn receive(&self, query: Query, result: Receive, answer: &mut Answer) -> Result<()>;
}
