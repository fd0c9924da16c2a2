//! Writes a step's kernel: its constants and tensors, its chain, and the `.cu` files that use them.

use graph::{Op, Pooling, Reduction, Resize, Window};
use nvidia::cudnn::Problem;

use super::Target;
use super::schedule::{Head, Step};
use super::view::{Place, View, power_in};
use super::weights::Packing;
use crate::kernel::{Kernel, Text};

/// What one of a call's pointers points to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    /// So many bytes into some memory.
    At(Place, usize),
    /// The step's weights or bias, in some order.
    Packed(Packing),
    /// Memory of the call's own, which starts out as these bytes.
    Own(Vec<u8>),
    /// So many bytes of scratch memory.
    Scratch(usize),
}

impl From<&View> for Operand {
    fn from(view: &View) -> Self {
        Self::At(view.place, view.offset * view.element_size())
    }
}

/// What runs.
pub(super) enum Work {
    Kernel(Kernel),
    /// Its operands are input, weights, bias, residual and output.
    Cudnn(Problem),
}

/// One call on the GPU.
pub(super) struct Action {
    pub work: Work,
    pub operands: Vec<Operand>,
}

/// A kernel being written for a step.
pub(super) struct Writer<'a> {
    pub text: Text,
    pub step: &'a Step,
    operands: Vec<Operand>,
}

impl<'a> Writer<'a> {
    /// Starts with the step's tensors: `X`, `Y`, `Side0`.. and `Out`, and its chain.
    pub fn new(step: &'a Step) -> Self {
        let mut writer = Self { text: Text::default(), step, operands: Vec::new() };
        for (name, view) in ["X", "Y"].iter().zip(&step.inputs).chain([(&"Out", &step.out)]) {
            writer.tensor(name, view, view.into());
        }
        for (index, view) in step.chain.sides.iter().enumerate() {
            writer.tensor(&format!("Side{index}"), view, view.into());
        }
        writer.text.line(step.chain.code());
        writer
    }

    pub fn tensor(&mut self, name: &str, view: &View, operand: Operand) {
        let strides: String =
            (0..graph::MAX_RANK).map(|axis| format!(", {}", view.strides.get(axis).unwrap_or(&0))).collect();
        self.text.line(format!(
            "typedef Tensor<{}, {}, {}{strides}> {name};",
            self.operands.len(),
            view.half,
            view.alignment()
        ));
        self.operands.push(operand);
    }

    /// Adds a plain pointer; the constant `name` is its slot.
    pub fn pointer(&mut self, name: &str, operand: Operand) {
        self.text.ints(&[(name, self.operands.len())]);
        self.operands.push(operand);
    }

    /// The sizes of input and result, and the window between them.
    pub fn window(&mut self, window: &Window) {
        let (x, y) = (&self.step.inputs[0].shape, &self.step.out.shape);
        self.text.ints(&[("BATCH", x[0]), ("IH", x[2]), ("IW", x[3]), ("OH", y[2]), ("OW", y[3])]);
        let pairs = [
            ("KH", "KW", window.kernel),
            ("SH", "SW", window.strides),
            ("DH", "DW", window.dilations),
            ("TOP", "LEFT", window.before),
        ];
        for (down, across, [height, width]) in pairs {
            self.text.ints(&[(down, height), (across, width)]);
        }
        let taps = window.kernel[0] * window.kernel[1];
        self.text.line(format!(
            "#define UNROLL_TAPS _Pragma(\"unroll {}\")",
            if taps <= 25 { taps } else { window.kernel[1].min(8) }
        ));
    }

    /// Writes `name(index)`, which counts through `shape` along `axes`, fastest first, taking
    /// `vector` elements at a time along one axis. Gives the number of positions.
    pub fn locator(&mut self, name: &str, shape: &[usize], axes: &[usize], vector: (usize, usize)) -> usize {
        let (mut body, mut count) = (String::new(), 1);
        for &axis in axes.iter().filter(|&&axis| shape[axis] > 1) {
            let width = if axis == vector.0 { vector.1 } else { 1 };
            body += &format!(" at.i[{axis}] = index / {count} % {} * {width};", shape[axis] / width);
            count *= shape[axis] / width;
        }
        self.text.line(format!("inline At {name}(unsigned index) {{ At at = {{}};{body} return at; }}"));
        count
    }

    pub fn finish(mut self, code: &str, blocks: [usize; 3], threads: usize, shared: usize) -> Action {
        Action {
            work: Work::Kernel(self.text.line(code).kernel(blocks, threads, shared)),
            operands: self.operands,
        }
    }

    /// Ends with `produce` under `map.cu`, with up to `most` results a thread along `axis`.
    pub fn map(
        mut self,
        produce: &str,
        axis: usize,
        most: usize,
        vectorised: bool,
        target: &Target,
    ) -> Action {
        const THREADS: usize = 128;
        let out = &self.step.out;
        let mut width = power_in(out.shape.get(axis).copied().unwrap_or(1), most);
        // A small tensor gains more from many threads than from wide ones.
        while width > 2 && out.elements() / width < 2 * THREADS * target.multiprocessors {
            width /= 2;
        }
        let items = self.locator("locate", &out.shape, &out.axes_by_speed(), (axis, width));
        self.text
            .ints(&[("ITEMS", items), ("AXIS", axis), ("V", width), ("VECTORISED", vectorised.into())])
            .line(produce);
        self.finish(include_str!("../../kernels/map.cu"), [items.div_ceil(THREADS), 1, 1], THREADS, 0)
    }

    /// Ends with `code`, in which `lanes` threads share each of `items` results.
    pub fn shared(mut self, code: &str, items: usize, lanes: usize, threads: usize) -> Action {
        self.text.ints(&[("ITEMS", items), ("LANES", lanes)]).line(include_str!("../../kernels/lanes.cu"));
        self.finish(code, [items.div_ceil(threads / lanes), 1, 1], threads, 0)
    }
}

/// The kernel for any step but a convolution.
pub(super) fn action(step: &Step, target: &Target) -> Action {
    let (mut writer, x, out) = (Writer::new(step), &step.inputs[0], &step.out);
    let axis = out.axes_by_speed().first().copied().unwrap_or(0);
    let (produce, vectorised) = match &step.head {
        Head::Other(Op::Reduce { axes, reduction }) => return reduce(writer, axes, *reduction, target),
        Head::Other(Op::Softmax { axis }) => return softmax(writer, *axis),
        Head::Other(Op::Pad { before, after, value }) => {
            let padded = (0..before.len()).filter(|&i| before[i] + after[i] > 0);
            let tests: String =
                padded.map(|i| format!(" && within(at.i[{i}] -= {}, {})", before[i], x.shape[i])).collect();
            writer
                .text
                .float("FILL", *value)
                .line(format!("inline bool unpad(At& at) {{ return true{tests}; }}"));
            (include_str!("../../kernels/pad.cu"), before[axis] + after[axis] == 0)
        }
        Head::Other(Op::Gather { axis: along, indices }) => {
            writer.pointer(
                "INDICES",
                Operand::Own(indices.iter().flat_map(|&index| (index as i32).to_le_bytes()).collect()),
            );
            writer.text.ints(&[("ALONG", *along)]);
            (include_str!("../../kernels/gather.cu"), axis != *along)
        }
        Head::Other(Op::Pool { window, pooling }) => {
            writer.window(window);
            writer.text.ints(&[("MAXIMUM", (*pooling == Pooling::Max).into())]);
            (include_str!("../../kernels/pool.cu"), axis == 1)
        }
        Head::Other(Op::Resize { mode, .. }) => {
            writer.window(&Window::dense([1, 1]));
            writer.text.ints(&[("REPEAT", (*mode == Resize::Repeat).into())]);
            for (name, along) in [("Y", 2), ("X", 3)] {
                let (scale, shift) = if let Resize::Linear(at) = mode {
                    at.line(x.shape[along], out.shape[along])
                } else {
                    (0.0, 0.0)
                };
                writer
                    .text
                    .float(&format!("SCALE_{name}"), scale as f32)
                    .float(&format!("SHIFT_{name}"), shift as f32);
            }
            (include_str!("../../kernels/resize.cu"), axis == 1)
        }
        Head::Other(Op::ArgMax { axis }) => {
            writer.text.ints(&[("ALONG", *axis), ("LENGTH", x.shape[*axis])]);
            (include_str!("../../kernels/argmax.cu"), false)
        }
        Head::Other(Op::MatMul) => {
            let rank = x.shape.len();
            writer.text.ints(&[("RANK", rank), ("DEPTH", x.shape[rank - 1])]);
            return writer.map(include_str!("../../kernels/matmul.cu"), rank - 1, 4, true, target);
        }
        Head::Copy => (include_str!("../../kernels/copy.cu"), true),
        Head::Conv(_) | Head::Other(_) => {
            unreachable!("convolutions are tuned, and the rest are views or links")
        }
    };
    writer.map(produce, axis, if vectorised && out.half { 8 } else { 4 }, vectorised, target)
}

fn reduce(mut writer: Writer, axes: &[usize], reduction: Reduction, target: &Target) -> Action {
    let (x, out) = (&writer.step.inputs[0], &writer.step.out);
    let (inner, outer): (Vec<usize>, Vec<usize>) =
        x.axes_by_speed().into_iter().partition(|axis| axes.contains(axis));
    let lanes_first = inner.first() == x.axes_by_speed().first();
    let axis = outer.first().copied().unwrap_or(0);
    let width = if lanes_first { 1 } else { power_in(out.shape[axis], 16 / x.element_size()) };
    let items = writer.locator("locate", &out.shape, &outer, (axis, width));
    let length = writer.locator("locate_part", &x.shape, &inner, (0, 1));
    // As many lanes as fill the GPU, while each still has a few terms.
    let threads = if length >= 2048 && target.registers >= 65536 { 512 } else { 256 };
    let lanes = (1024 * target.multiprocessors / items).min(length / 2).clamp(1, threads).next_power_of_two();
    let lanes = if lanes_first { lanes.max((length / 4).clamp(1, 32).next_power_of_two()) } else { lanes };
    let (start, combine) = match reduction {
        Reduction::Sum | Reduction::Mean => (0.0, "a + b"),
        Reduction::Prod => (1.0, "a * b"),
        Reduction::Max => (f32::NEG_INFINITY, "larger(a, b)"),
        Reduction::Min => (f32::INFINITY, "smaller(a, b)"),
    };
    writer.text.ints(&[
        ("AXIS", axis),
        ("V", width),
        ("LENGTH", length),
        ("LANES_FIRST", lanes_first.into()),
    ]);
    writer
        .text
        .float("START", start)
        .float("FACTOR", if reduction == Reduction::Mean { 1.0 / length as f32 } else { 1.0 });
    writer.text.line(format!("inline float combine(float a, float b) {{ return {combine}; }}"));
    writer.shared(include_str!("../../kernels/reduce.cu"), items, lanes, threads)
}

fn softmax(mut writer: Writer, along: usize) -> Action {
    let x = &writer.step.inputs[0];
    let others: Vec<usize> = x.axes_by_speed().into_iter().filter(|&axis| axis != along).collect();
    let items = writer.locator("locate", &x.shape, &others, (0, 1));
    let lanes = if x.strides[along] == 1 || items < 256 {
        (x.shape[along] / 4).clamp(1, 256).next_power_of_two()
    } else {
        1
    };
    writer.text.ints(&[("ALONG", along), ("LENGTH", x.shape[along])]);
    writer.shared(include_str!("../../kernels/softmax.cu"), items, lanes, 256)
}
