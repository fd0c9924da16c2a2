//! The traits that turn a model's outputs into answers, on the CPU or the GPU, and that compare two answers.

use std::any::Any;

use engine::device::KernelSource;
use graph::Tensor;
use report::Result;
use vision::card::Size;
use vision::{Region, Settings};

use crate::check::{Agreement, Tolerance};
use crate::parameters::Parameters;
use crate::{Answer, Recipe, Spare};

/// What a decoder needs to know of one input: the picture's size and the user's parameters.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The size of the picture or the crop; 0x0 if the input was tensors.
    pub size: Size,
    /// The parameters that the user chose, such as a threshold.
    pub parameters: &'a Parameters,
}

/// Turns one model's outputs into answers.
pub trait Decoder: Compare + Any + Send + Sync {
    /// Decodes the first [`Self::outputs`] of the network's outputs. They are finite, unless the task takes tensors.
    fn decode(&self, outputs: Vec<Tensor>, query: Query, spare: Spare) -> Result<Box<dyn Answer>>;

    /// How many of the network's outputs the decoder reads, counted from the first.
    fn outputs(&self) -> usize {
        1
    }

    /// The decoder's recipe, if it needs more than the preprocessing, such as labels or the output's layout.
    fn recipe(&self) -> Option<&Recipe> {
        None
    }

    /// A few words on what the model gives, such as "21 classes".
    fn summary(&self) -> Option<String> {
        None
    }

    /// The settings that would give this decoder again, beyond those of its recipe.
    fn settings(&self) -> Settings {
        Settings::default()
    }

    /// Fails if `parameters` do not suit this model.
    fn admit(&self, _parameters: &Parameters) -> Result<()> {
        Ok(())
    }

    /// The GPU decoder, if the task has kernels for decoding.
    fn on_gpu(&self) -> Option<&dyn GpuDecoder> {
        None
    }

    /// How to split a large picture into tiles or windows. `None` if the model always takes the whole picture.
    fn in_parts(&self) -> Option<&dyn InParts> {
        None
    }
}

impl dyn Decoder {
    /// The decoder, if it is a `D`.
    pub fn get<D: Decoder>(&self) -> Option<&D> {
        (self as &dyn Any).downcast_ref()
    }

    /// Downcasts the decoder to `D`, and panics for any other type. A task's code calls this on its own decoder.
    pub fn downcast<D: Decoder>(&self) -> &D {
        self.get().expect("a task is given its own decoder")
    }
}

/// A board's answer and the host's, for one input.
#[derive(Clone, Copy)]
pub struct Comparison<'a> {
    /// The board's answer.
    pub actual: &'a dyn Answer,
    /// The host's answer.
    pub expected: &'a dyn Answer,
    /// The board's outputs, and the host's.
    pub outputs: [&'a [Tensor]; 2],
    /// The picture's size and the parameters, which are the same for both answers.
    pub query: Query<'a>,
    /// How far apart the two answers may be.
    pub limits: Tolerance,
}

/// Compares a board's answer with the host's, in the check that follows a deployment.
pub trait Compare {
    /// Notes in `agreement` how near a board's answer is to the host's, and says whether that is near enough.
    fn compare(&self, answers: Comparison, agreement: &mut Agreement) -> Result<bool>;

    /// Whether the check also compares the raw outputs with the host's, element by element.
    fn compares_outputs(&self) -> bool {
        true
    }

    /// The parameters with which the check decodes, chosen from the host's `outputs` so that the answer is not empty.
    fn parameters_for_check(&self, _outputs: &[Tensor]) -> Parameters {
        Parameters::default()
    }
}

/// Copies a decoding kernel's result from the GPU into a slice, starting at a byte offset.
pub type Receive<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> Result<()>;

/// The memory that a decoder's kernels need for one answer.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The constant table that the kernels read.
    pub table: Vec<i32>,
    /// The bytes of their result.
    pub result: usize,
    /// The bytes of scratch memory that the kernels share. It starts as zeros.
    pub scratch: usize,
}

/// Decodes in kernels after the network, so that only the answer comes back.
pub trait GpuDecoder {
    /// The kernels, in order. Their pointers are the table, the result, an `int` to set if the host must
    /// decode, the scratch memory, and then the outputs that the decoder reads.
    fn kernels(&self) -> Vec<KernelSource>;

    /// The memory that the kernels need for `query`.
    fn needs(&self, query: Query) -> Result<Needs>;

    /// Downloads the kernels' `result`, and makes the answer from it.
    fn receive(&self, query: Query, result: Receive, spare: Spare) -> Result<Box<dyn Answer>>;
}

/// The answer for one part of a picture, in that part's coordinates.
pub struct Part<'a> {
    /// The part's region of the picture; `None` for the whole picture.
    pub region: Option<Region>,
    /// The model's answer for that region.
    pub answer: &'a mut dyn Answer,
}

/// Answers a picture in parts, each of which is one run of the network: a detector's tiles, or a long line's windows.
pub trait InParts {
    /// The parts of a picture of this size. `None` is the whole picture.
    fn split(&self, size: Size) -> Result<Vec<Option<Region>>>;

    /// Merges the answers for the `parts` into the picture's answer.
    fn join(&self, parts: Vec<Part>, query: Query) -> Result<Box<dyn Answer>>;
}
