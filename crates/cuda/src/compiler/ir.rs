//! The compiler's intermediate form: a network as steps that read and write strided views of buffers.

use std::sync::Arc;

use graph::{Op, Window};

use super::epilogue::Epilogue;
use super::view::View;

/// Some memory that steps read or write.
pub(super) enum Memory {
    /// An input or output, as dense fp32. It keeps its content between runs.
    Port(usize),
    /// Bytes that are needed from their first step to their last only.
    Temporary(usize),
    Constant(Arc<Vec<f32>>),
}

/// A convolution, less its bias, which is the first operator of its epilogue.
#[derive(Clone)]
pub(super) struct Conv {
    pub window: Window,
    pub groups: usize,
    /// `[filter, channel, row, column]`.
    pub weights: Arc<Vec<f32>>,
    pub bias: Arc<Vec<f32>>,
}

/// What a step computes before its epilogue.
#[derive(Clone)]
pub(super) enum Head {
    Copy,
    Conv(Conv),
    /// A gather along an axis whose positions are known, and all inside it.
    Lookup(usize, Vec<i32>),
    /// With `narrow`, its operands may be rounded to fp16.
    MatMul {
        narrow: bool,
    },
    /// Any other operator that is neither a view nor pointwise.
    Other(Op),
}

/// One kernel's worth of work.
#[derive(Clone)]
pub(super) struct Step {
    pub name: String,
    pub head: Head,
    pub inputs: Vec<View>,
    pub epilogue: Epilogue,
    pub out: View,
    /// Steps of one wave depend on earlier waves only.
    pub wave: usize,
}

impl Step {
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(self.epilogue.views()).chain([&self.out])
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.inputs.iter_mut().chain(self.epilogue.views_mut()).chain([&mut self.out])
    }
}

/// A whole network.
#[derive(Default)]
pub(super) struct Schedule {
    /// In order of their waves.
    pub steps: Vec<Step>,
    /// By `Place::Buffer`. The inputs come first, then the outputs.
    pub memory: Vec<Memory>,
}
