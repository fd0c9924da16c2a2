//! The compiler's intermediate form: a network as steps that read and write strided views of buffers.
//!
//! A step is one main operator, its head, and the element-wise operators after it, its epilogue.
//! A chain is a run of steps that one kernel computes, each step giving its result to the next only.

use std::collections::HashMap;

use graph::{Constant, Element, Op, ValueId, Window};

use super::epilogue::Epilogue;
use super::view::{Place, View};

/// Some memory that steps read or write.
pub(super) enum Memory {
    /// The bytes of a model's input or output, as dense fp32. It keeps its content between runs.
    Port(usize),
    /// The bytes of an activation, which lives only from the step that writes it to the last that reads it.
    Temporary(usize),
    /// A constant, and the type in which it is stored.
    Constant(Constant, Element),
}

/// A convolution. Its bias is added by the first operator of the step's epilogue.
#[derive(Clone)]
pub(super) struct Conv {
    pub window: Window,
    pub groups: usize,
    /// `[filter, channel, row, column]`.
    pub weights: Constant,
    pub bias: Constant,
}

/// What a step computes before its epilogue.
#[derive(Clone)]
pub(super) enum Head {
    /// Passes its input on unchanged. An element-wise step is a copy with an epilogue.
    Copy,
    Conv(Conv),
    /// A gather along an axis, with constant indices that are all in range.
    Lookup(usize, Vec<i32>),
    /// A matrix product. With `narrow`, its operands may be rounded to fp16.
    MatMul {
        narrow: bool,
    },
    /// A weighted sum of bilinear samples. Its inputs are each level's picture and grid, and then the weights.
    Deformable {
        align_corners: bool,
    },
    /// An attention without a softmax, of queries, keys and values with a row for each token.
    /// If it `rectifies`, queries and keys pass through a ReLU first.
    LinearAttention {
        epsilon: f32,
        rectifies: bool,
    },
    /// Any other operator that is neither a view nor pointwise.
    Other(Op),
}

/// An operator and the element-wise ones after it. It is one kernel, unless it runs as part of a chain.
#[derive(Clone)]
pub(super) struct Step {
    pub name: String,
    pub head: Head,
    pub inputs: Vec<View>,
    pub epilogue: Epilogue,
    pub out: View,
    /// The step's level in the dependency graph. Steps of one wave depend only on earlier waves, so they may overlap.
    pub wave: usize,
    /// Earlier steps whose results this step computes as it loads them. Each comes before the one that reads it.
    pub inlined: Vec<Step>,
}

impl Step {
    pub fn conv(&self) -> Option<&Conv> {
        if let Head::Conv(conv) = &self.head { Some(conv) } else { None }
    }

    /// The type of a convolution's float weights, and of the results that cuDNN stages for it.
    pub fn float(&self) -> Element {
        if self.inputs[0].element == Element::Float32 { Element::Float32 } else { Element::Float16 }
    }

    /// A short name for what the step computes.
    pub fn operation(&self) -> String {
        match &self.head {
            Head::Conv(_) => "Conv".into(),
            Head::Other(op) => op.name(),
            Head::MatMul { .. } => "MatMul".into(),
            Head::Deformable { .. } => "deformable sampling".into(),
            Head::LinearAttention { .. } => "linear attention".into(),
            Head::Lookup(..) => "Gather".into(),
            Head::Copy if self.epilogue.ops.is_empty() => "copy".into(),
            Head::Copy => "element-wise".into(),
        }
    }

    /// The step's multiply-adds, if it is a convolution, a matrix product or an attention. Otherwise 0.
    pub fn multiply_adds(&self) -> u64 {
        let inputs: Vec<&[usize]> = self.inputs.iter().map(|view| &view.shape[..]).collect();
        match &self.head {
            Head::Conv(conv) => (self.out.elements() / self.out.shape[1]) as u64 * conv.weights.len() as u64,
            Head::MatMul { .. } => Op::MatMul.work(&inputs, &self.out.shape),
            Head::Other(op @ Op::Attention { .. }) => op.work(&inputs, &self.out.shape),
            Head::LinearAttention { .. } => {
                let depth = inputs[0][inputs[0].len() - 1];
                (depth * (self.inputs[2].elements() + self.out.elements())) as u64
            }
            _ => 0,
        }
    }

    /// Splits the bias off a convolution's epilogue, for kernels that initialise their accumulators with it.
    pub fn without_bias(&self) -> (Self, View) {
        let epilogue = self.epilogue.after(1).expect("only the bias is added to a convolution's own result");
        (Self { epilogue, ..self.clone() }, self.epilogue.extras[0].clone())
    }

    /// The step with each INT8 input viewed as fp16, two channels to an element, as the tensor-core kernels load it.
    pub fn with_paired_input(&self) -> Self {
        let pair = |x: &View| if x.element == Element::Int8 { x.paired() } else { x.clone() };
        Self { inputs: self.inputs.iter().map(pair).collect(), ..self.clone() }
    }

    /// Rewrites a strided 1x1 convolution as an unstrided one over a strided view. Any other step stays as it is.
    pub fn without_strides(&self) -> Self {
        let mut step = self.clone();
        if let Head::Conv(Conv { window, .. }) = &mut step.head
            && window.kernel == [1, 1]
            && *window == window.unpadded()
        {
            let out = &self.out.shape;
            let shape = [out[0], self.inputs[0].shape[1], out[2], out[3]];
            let strides = [1, 1, window.strides[0], window.strides[1]];
            step.inputs[0] = self.inputs[0].sliced(&[0; 4], &strides, &shape);
            *window = Window::dense([1, 1]);
        }
        step
    }

    /// Whether the result is stored only as fp16, the type in which a fused kernel passes it to its next step.
    pub fn can_stay_in_shared_memory(&self) -> bool {
        self.out.element == Element::Float16 && self.epilogue.copies.is_empty()
    }

    /// The number of a convolution's extra epilogue inputs that vary by pixel, as a residual does and a bias does not.
    pub fn residuals(&self) -> usize {
        self.epilogue.extras.iter().filter(|extra| extra.strides[2..] != [0, 0]).count()
    }

    /// How many pixels' extra epilogue inputs a lane loads at once, if its warp has `fragments` fragments of 16 pixels.
    /// With more residuals it takes fewer pixels, to save registers.
    pub fn pixels_read_ahead(&self, fragments: usize) -> usize {
        match self.residuals() {
            0 | 1 => 2 * fragments,
            2 => fragments,
            _ => 1,
        }
    }

    /// Whether a small error in the head's result causes only a small error in the stored result.
    pub fn is_smooth(&self) -> bool {
        self.out.element != Element::Int8 && self.epilogue.is_smooth()
    }

    /// Reshapes the pixels of every tensor of a per-pixel step to `[images, rows, columns]`.
    /// `None` if some tensor's strides do not allow that without a copy.
    pub fn with_pixels(&self, [images, rows, columns]: [usize; 3]) -> Option<Self> {
        const CHANNELS_FIRST: [usize; 4] = [1, 0, 2, 3];
        let &[batch, _, height, width] = &self.out.shape[..] else { return None };
        if batch * height * width != images * rows * columns {
            return None;
        }
        let mut step = self.clone();
        for view in step.views_mut() {
            let channels = view.shape[1];
            let by_channel = view.expanded(&[batch, channels, height, width]).transposed(&CHANNELS_FIRST);
            *view = by_channel.reshaped(&[channels, images, rows, columns])?.transposed(&CHANNELS_FIRST);
        }
        Some(step)
    }

    /// The tensors in memory that the step and its inlined steps read or write.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        let steps = self.inlined.iter().chain([self]);
        let views = steps.flat_map(|step| step.inputs.iter().chain(step.epilogue.views()).chain([&step.out]));
        views.filter(|view| self.inlined.iter().all(|source| source.out.place != view.place))
    }

    /// The tensors of a step that has no inlined steps.
    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.inputs.iter_mut().chain(self.epilogue.views_mut()).chain([&mut self.out])
    }
}

/// A whole network, as steps and the buffers that they use.
#[derive(Default)]
pub(super) struct Schedule {
    /// The steps, in order of their waves.
    pub steps: Vec<Step>,
    /// Indexed by `Place::Buffer`. The inputs come first, then the outputs.
    pub memory: Vec<Memory>,
    /// The values that are kept in fp32 because they overflow fp16.
    pub large_values: Vec<ValueId>,
}

impl Schedule {
    /// The positions of the steps that write the buffer behind `view`, ordered by the offset that they write.
    /// `None` unless the buffer is temporary and exactly `readers` other views read it.
    pub fn writers(&self, view: &View, readers: usize) -> Option<Vec<usize>> {
        let Place::Buffer(buffer) = view.place else { return None };
        let steps = &self.steps;
        let mut writers: Vec<usize> =
            (0..steps.len()).filter(|&at| steps[at].out.place == view.place).collect();
        writers.sort_by_key(|&at| steps[at].out.offset);
        let views = steps.iter().flat_map(Step::views).filter(|other| other.place == view.place).count();
        let is_temporary = matches!(self.memory[buffer], Memory::Temporary(_));
        (is_temporary && views == writers.len() + readers).then_some(writers)
    }

    /// The temporary buffers that one step writes and one view reads, each with the position of that step.
    pub fn private_writers(&self) -> HashMap<Place, usize> {
        let mut views = vec![0; self.memory.len()];
        for view in self.steps.iter().flat_map(Step::views) {
            if let Place::Buffer(buffer) = view.place {
                views[buffer] += 1;
            }
        }
        let is_private = |&(place, _): &(Place, usize)| match place {
            Place::Buffer(buffer) => {
                views[buffer] == 2 && matches!(self.memory[buffer], Memory::Temporary(_))
            }
            Place::Staging => false,
        };
        self.steps.iter().map(|step| step.out.place).zip(0..).filter(is_private).collect()
    }

    /// Removes each step whose flag in `is_removed` is set.
    pub fn remove_steps(&mut self, is_removed: Vec<bool>) {
        let mut is_removed = is_removed.into_iter();
        self.steps.retain(|_| is_removed.next() == Some(false));
    }

    /// The steps at `positions`.
    pub fn chain(&self, positions: &[usize]) -> Vec<&Step> {
        positions.iter().map(|&position| &self.steps[position]).collect()
    }
}
