//! Writes a step's kernel: its constants and tensors, its epilogue, and the `.cu` files that use them.

use graph::{Op, Pooling, Reduction, Resize, Window};
use nvidia::cudnn::Problem;
use nvidia::driver::Arguments;

use super::attention::Blocking;
use super::epilogue::Rounded;
use super::ir::{Head, Step};
use super::view::{Place, View, power_in};
use super::weights::Packing;
use super::{Target, deformable, linear_attention, lines, products, upsampling};
use crate::kernel::{Kernel, Text};

const MAP_THREADS: usize = 128;

/// What one of a call's pointers points to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    /// So many bytes into some memory.
    At(Place, usize),
    /// The weights or bias of the step with that position in the chain, in some order.
    Packed(usize, Packing),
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

/// Whether one kernel has a pointer for each tensor of `chain`, and for each step's weights.
pub(super) fn has_pointers_for(chain: &[&Step]) -> bool {
    chain.iter().map(|step| step.views().count() + 1).sum::<usize>() <= Arguments::default().len()
}

/// A kernel being written for a step, or for each step of a chain in turn.
pub(super) struct Writer<'a> {
    pub text: Text,
    pub step: &'a Step,
    /// The position of `step` in its chain.
    position: usize,
    operands: Vec<Operand>,
}

impl<'a> Writer<'a> {
    /// Starts with the step's tensors: `X`, `Y`, `Side0`.., `Copy0`.. and `Out`, and its epilogue.
    pub fn new(step: &'a Step) -> Self {
        let mut writer = Self { text: Text::default(), step, position: 0, operands: Vec::new() };
        writer.declare_step();
        writer
    }

    /// Starts with the first step of a chain. What is written for each step stands in a namespace of its own.
    pub fn for_chain(namespace: &str, step: &'a Step) -> Self {
        let mut writer = Self { text: Text::default(), step, position: 0, operands: Vec::new() };
        writer.text.line(include_str!("../../kernels/shared_pixels.cu"));
        writer.text.line(format!("namespace {namespace} {{"));
        writer.declare_step();
        writer
    }

    pub fn next_step(&mut self, namespace: &str, step: &'a Step) {
        self.step = step;
        self.position += 1;
        self.text.line(format!("}}\nnamespace {namespace} {{"));
        self.declare_step();
    }

    /// Closes the last step's namespace.
    pub fn end_chain(&mut self) {
        self.text.line("}");
    }

    fn declare_step(&mut self) {
        let step = self.step;
        for (name, view) in ["X", "Y"].iter().zip(&step.inputs).chain([(&"Out", &step.out)]) {
            self.tensor(name, view, view.into());
        }
        for (index, view) in step.epilogue.sides.iter().enumerate() {
            self.tensor(&format!("Side{index}"), view, view.into());
        }
        for (index, Rounded { view, .. }) in step.epilogue.copies.iter().enumerate() {
            self.tensor(&format!("Copy{index}"), view, view.into());
        }
        self.text.line(step.epilogue.code());
    }

    /// The step's weights in the order of `packing`.
    pub fn packed(&self, packing: Packing) -> Operand {
        Operand::Packed(self.position, packing)
    }

    pub fn tensor(&mut self, name: &str, view: &View, operand: Operand) {
        let strides: String =
            (0..graph::MAX_RANK).map(|axis| format!(", {}", view.strides.get(axis).unwrap_or(&0))).collect();
        self.text.line(format!(
            "typedef Tensor<{}, {}, {}{strides}> {name};",
            self.operands.len(),
            view.element_size(),
            view.alignment()
        ));
        self.operands.push(operand);
    }

    /// Declares `Sum` and the `Bias` that sums start from. INT8 sums have none.
    pub fn bias(&mut self, bias: Option<&View>) {
        if let Some(bias) = bias {
            self.tensor("Bias", bias, bias.into());
            self.text.line("typedef float Sum;");
        } else {
            self.text.line("typedef Zeros Bias;\ntypedef int Sum;");
        }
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
        self.text.ints(&[("UNROLLED_TAPS", if taps <= 25 { taps } else { window.kernel[1].min(8) })]);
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

    /// Ends with `produce` under `map.cu`, with up to `max_width` results a thread along `axis`.
    pub fn map(
        self,
        produce: &str,
        axis: usize,
        max_width: usize,
        vectorised: bool,
        target: &Target,
    ) -> Action {
        let out = &self.step.out;
        let mut width = power_in(out.shape.get(axis).copied().unwrap_or(1), max_width);
        // A small tensor gains more from many threads than from wide ones.
        while width > 2 && out.elements() / width < 2 * MAP_THREADS * target.multiprocessors {
            width /= 2;
        }
        self.map_by(produce, axis, width, vectorised)
    }

    /// The same with exactly `width` results a thread.
    fn map_by(mut self, produce: &str, axis: usize, width: usize, vectorised: bool) -> Action {
        let out = &self.step.out;
        let items = self.locator("locate", &out.shape, &out.axes_by_speed(), (axis, width));
        self.text
            .ints(&[("ITEMS", items), ("AXIS", axis), ("V", width), ("VECTORISED", vectorised.into())])
            .line(produce);
        self.finish(include_str!("../../kernels/map.cu"), [items.div_ceil(MAP_THREADS), 1, 1], MAP_THREADS, 0)
    }

    /// Ends with `code`, in which `lanes` threads share each of `items` results.
    pub fn shared(mut self, code: &str, items: usize, lanes: usize, threads: usize) -> Action {
        self.text.ints(&[("ITEMS", items), ("LANES", lanes)]).line(include_str!("../../kernels/lanes.cu"));
        self.finish(code, [items.div_ceil(threads / lanes), 1, 1], threads, 0)
    }
}

/// If the result's long dense `axis` is not the input's, the input's own and the elements to take along it.
/// A thread then reads neighbours at once, while neighbouring threads still write neighbours.
fn turned(step: &Step, axis: usize) -> Option<(usize, usize)> {
    let x = &step.inputs[0];
    let along = x.strides.iter().position(|&stride| stride == 1).filter(|&along| along != axis)?;
    let suits = matches!((&step.head, along), (Head::Copy, _) | (Head::Other(Op::Resize { .. }), 1));
    let length = x.shape[along];
    let width = [8, 4, 7, 6, 5, length].into_iter().find(|&width| length.is_multiple_of(width))?;
    (suits && step.out.shape[axis] >= 64 && width * step.epilogue.sides.len().max(1) <= 32)
        .then_some((along, width))
}

/// Whether `positions` count up in runs of 8 from multiples of 8, so that whole vectors can be gathered.
fn are_aligned_runs(positions: &[i32]) -> bool {
    positions.chunks(8).all(|run| run[0] % 8 == 0 && run.iter().copied().eq(run[0]..run[0] + 8))
}

/// Writes the constants of a step that computes each result on its own. Gives the text of its `produce`,
/// and whether that works on vectors along `axis`.
pub(super) fn producer(writer: &mut Writer, axis: usize) -> (&'static str, bool) {
    let step = writer.step;
    let x = &step.inputs[0];
    let out = &step.out;
    match &step.head {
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
        Head::Lookup(along, positions) => {
            writer.pointer(
                "INDICES",
                Operand::Own(positions.iter().flat_map(|position| position.to_le_bytes()).collect()),
            );
            writer.text.ints(&[("ALONG", *along)]);
            (include_str!("../../kernels/gather.cu"), axis != *along || are_aligned_runs(positions))
        }
        Head::Other(op @ (Op::Gather { axis: along } | Op::GatherElements { axis: along })) => {
            let elements = matches!(op, Op::GatherElements { .. });
            writer.text.ints(&[
                ("ALONG", *along),
                ("LENGTH", x.shape[*along]),
                ("ELEMENTS", elements.into()),
            ]);
            (include_str!("../../kernels/gather_computed.cu"), axis != *along && !elements)
        }
        Head::Other(Op::GridSample { align_corners }) => {
            writer.text.ints(&[("IH", x.shape[2]), ("IW", x.shape[3]), ("CORNERS", (*align_corners).into())]);
            (
                concat!(
                    include_str!("../../kernels/bilinear.cu"),
                    include_str!("../../kernels/grid_sample.cu")
                ),
                axis == 1,
            )
        }
        Head::Deformable { align_corners } => (deformable::describe(writer, *align_corners), axis == 1),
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
        Head::Copy => (include_str!("../../kernels/copy.cu"), true),
        Head::Conv(_) | Head::MatMul { .. } | Head::LinearAttention { .. } | Head::Other(_) => {
            unreachable!("the other steps have kernels of their own, or are views, epilogues or decomposed")
        }
    }
}

/// The kernel for any step but a convolution.
pub(super) fn action(step: &Step, target: &Target) -> Action {
    if let Some(action) = upsampling::action(step, target) {
        return action;
    }
    let mut writer = Writer::new(step);
    match &step.head {
        Head::Other(Op::Reduce { axes, reduction }) => lines::reduce(writer, axes, *reduction, None, target),
        Head::Other(Op::Length { axes, mean, epsilon }) => {
            let reduction = if *mean { Reduction::Mean } else { Reduction::Sum };
            lines::reduce(writer, axes, reduction, Some(*epsilon), target)
        }
        Head::Other(Op::Norm { axes, centre, epsilon }) => {
            lines::norm(writer, axes, *centre, *epsilon, target)
        }
        Head::Other(Op::Softmax { axis }) => lines::softmax(writer, *axis, target),
        Head::Other(Op::TopK { axis, k }) => lines::top_k(writer, *axis, *k, target),
        Head::MatMul { narrow } => products::matmul(step, *narrow, target),
        Head::LinearAttention { epsilon, rectifies } => linear_attention::action(step, *epsilon, *rectifies),
        Head::Other(Op::Attention { .. }) => Blocking::plain(step).action(step, target),
        _ => {
            let axis = step.out.axes_by_speed().first().copied().unwrap_or(0);
            let (produce, vectorised) = producer(&mut writer, axis);
            if let Some((along, width)) = turned(step, axis) {
                return writer.map_by(produce, along, width, true);
            }
            let max_width = if vectorised && step.out.element_size() < 4 { 8 } else { 4 };
            writer.map(produce, axis, max_width, vectorised, target)
        }
    }
}
