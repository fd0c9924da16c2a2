//! The compiler's intermediate form: a network as steps that read and write strided views of buffers.

use graph::{Constant, Element, Op, ValueId, Window};

use super::epilogue::Epilogue;
use super::view::{Place, View};

/// Some memory that steps read or write.
pub(super) enum Memory {
    /// An input or output, as dense fp32. It keeps its content between runs.
    Port(usize),
    /// Bytes that are needed from their first step to their last only.
    Temporary(usize),
    Constant(Constant),
}

/// A convolution, less its bias, which is the first operator of its epilogue.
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
    Copy,
    Conv(Conv),
    /// A gather along an axis whose positions are known, and all inside it.
    Lookup(usize, Vec<i32>),
    /// With `narrow`, its operands may be rounded to fp16.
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
    /// Steps of one wave depend on earlier waves only.
    pub wave: usize,
}

impl Step {
    pub fn conv(&self) -> Option<&Conv> {
        if let Head::Conv(conv) = &self.head { Some(conv) } else { None }
    }

    /// The type of a convolution's float weights, and of the results that cuDNN stages for it.
    pub fn float(&self) -> Element {
        if self.inputs[0].element == Element::Float32 { Element::Float32 } else { Element::Float16 }
    }

    /// A short name for what it computes.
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

    /// Its multiply-adds, if it is a convolution, a product or an attention.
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

    /// A convolution without its bias, for a kernel whose sums start from that, and the bias.
    pub fn without_bias(&self) -> (Self, View) {
        let epilogue = self.epilogue.after(1).expect("only the bias is added to a convolution's own result");
        (Self { epilogue, ..self.clone() }, self.epilogue.sides[0].clone())
    }

    /// A convolution as the tensor cores' kernels see it, which move INT8 channels in pairs.
    pub fn with_paired_input(&self) -> Self {
        let pair = |x: &View| if x.element == Element::Int8 { x.paired() } else { x.clone() };
        Self { inputs: self.inputs.iter().map(pair).collect(), ..self.clone() }
    }

    /// A strided 1x1 convolution as a plain one of fewer pixels. Any other step stays as it is.
    pub fn without_strides(&self) -> Self {
        let mut step = self.clone();
        if let Head::Conv(Conv { window, .. }) = &mut step.head
            && window.kernel == [1, 1]
            && *window == window.unpadded()
        {
            let out = &self.out.shape;
            let shape = [out[0], self.inputs[0].shape[1], out[2], out[3]];
            let steps = [1, 1, window.strides[0], window.strides[1]];
            step.inputs[0] = self.inputs[0].sliced(&[0; 4], &steps, &shape);
            *window = Window::dense([1, 1]);
        }
        step
    }

    /// Whether its result is only stored as fp16, which is how a kernel holds it for the next step of a chain.
    pub fn can_stay_in_shared_memory(&self) -> bool {
        self.out.element == Element::Float16 && self.epilogue.copies.is_empty()
    }

    /// A convolution's side tensors that differ from pixel to pixel.
    pub fn residuals(&self) -> usize {
        self.epilogue.sides.iter().filter(|side| side.strides[2..] != [0, 0]).count()
    }

    /// The pixels whose side tensors a lane reads at once, where its warp has so many `fragments` of 16.
    pub fn pixels_read_ahead(&self, fragments: usize) -> usize {
        match self.residuals() {
            0 | 1 => 2 * fragments,
            2 => fragments,
            _ => 1,
        }
    }

    /// Whether a small change in its head's result changes what it stores only a little.
    pub fn is_smooth(&self) -> bool {
        self.out.element != Element::Int8 && self.epilogue.is_smooth()
    }

    /// A step that treats each pixel on its own, with its pixels in another shape: images, rows, columns.
    /// `None` if those of some tensor do not lie evenly enough.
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
    /// The values that it keeps in fp32 because they outgrow fp16.
    pub large_values: Vec<ValueId>,
}

impl Schedule {
    /// The positions of the steps that write the buffer behind `view`, in the order of their parts.
    /// `None` unless that buffer is a temporary one, and so many `readers` are its only other views.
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

    /// The steps at `positions`.
    pub fn chain(&self, positions: &[usize]) -> Vec<&Step> {
        positions.iter().map(|&position| &self.steps[position]).collect()
    }
}
