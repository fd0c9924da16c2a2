//! Assembles a kernel's source: generated constants, tensor types and epilogue, then the `.cu` files that use them.

use graph::Window;
use nvidia::cudnn::Problem;
use nvidia::driver::Arguments;

use super::Target;
use super::epilogue::Rounded;
use super::ir::Step;
use super::view::{Place, View, power_of_two_factor};
use super::weights::Packing;
use crate::kernel::{Kernel, Text};

/// The threads of a block of `map.cu`.
const MAP_THREADS: usize = 128;

/// What one of a call's pointers points to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    /// A buffer, and an offset into it in bytes.
    At(Place, usize),
    /// The weights or bias of the step with that position in the chain, in some order.
    Packed(usize, Packing),
    /// A buffer that only this call uses, initialised with these bytes.
    Own(Vec<u8>),
    /// This many bytes of scratch memory.
    Scratch(usize),
}

impl From<&View> for Operand {
    fn from(view: &View) -> Self {
        Self::At(view.place, view.offset * view.element_size())
    }
}

/// What an action runs: a kernel of ours, or a cuDNN convolution.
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

/// Whether a kernel's pointer arguments suffice for each tensor of `chain`, and for each step's weights or table.
pub(super) fn has_pointers_for(chain: &[&Step]) -> bool {
    chain.iter().map(|step| step.views().count() + 1 + step.inlined.len()).sum::<usize>()
        <= Arguments::default().len()
}

/// The CUDA type of `view`, when its address is the pointer argument number `slot`.
fn tensor_type(slot: usize, view: &View) -> String {
    let strides: String =
        (0..graph::MAX_RANK).map(|axis| format!(", {}", view.strides.get(axis).unwrap_or(&0))).collect();
    format!("Tensor<{slot}, {}, {}{strides}>", view.element_size(), view.alignment())
}

/// A kernel being written for a step, or for each step of a chain in turn.
pub(super) struct Writer<'a> {
    pub text: Text,
    pub step: &'a Step,
    /// The position of `step` in its chain.
    position: usize,
    /// The results of the steps that were declared as inlined, in order.
    inlined: Vec<Place>,
    operands: Vec<Operand>,
}

impl<'a> Writer<'a> {
    fn empty(step: &'a Step) -> Self {
        Self { text: Text::default(), step, position: 0, inlined: Vec::new(), operands: Vec::new() }
    }

    /// Begins a kernel for `step`, by declaring its tensors (`X`, `Y`, `Extra0`.., `Copy0`.., `Out`) and its epilogue.
    pub fn new(step: &'a Step) -> Self {
        Self::with_inlined(step, |_| {
            unreachable!("only element-wise steps and reductions have inlined steps")
        })
    }

    /// Begins a kernel as [`Self::new`] does, but first writes a C++ namespace for each inlined step.
    /// `describe` ends each namespace with the template `Result`, which computes that step's elements.
    pub fn with_inlined(step: &'a Step, describe: impl Fn(&mut Self)) -> Self {
        let mut writer = Self::empty(step);
        for (index, source) in step.inlined.iter().enumerate() {
            writer.step = source;
            writer.text.line(format!("namespace inlined{index} {{\nnamespace self = inlined{index};"));
            writer.text.line(format!("typedef {} Out;", tensor_type(0, &source.out)));
            writer.declare_operands();
            describe(&mut writer);
            writer.text.line("}");
            writer.inlined.push(source.out.place);
        }
        writer.step = step;
        writer.declare_step();
        writer
    }

    /// Starts a kernel with the first step of a chain. Each step's declarations get a C++ namespace of their own.
    pub fn for_chain(namespace: &str, step: &'a Step) -> Self {
        let mut writer = Self::empty(step);
        writer.text.line(include_str!("../../kernels/shared_pixels.cu"));
        writer.text.line(format!("namespace {namespace} {{"));
        writer.declare_step();
        writer
    }

    /// Closes the current step's namespace, and declares the chain's next `step` in a new one.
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

    /// Declares the current step's result, its inputs and its epilogue.
    fn declare_step(&mut self) {
        self.tensor("Out", &self.step.out, (&self.step.out).into());
        self.declare_operands();
    }

    /// Declares the step's inputs and its epilogue, which refers to `Out`.
    fn declare_operands(&mut self) {
        let step = self.step;
        for (name, view) in ["X", "Y"].iter().zip(&step.inputs) {
            self.tensor(name, view, view.into());
        }
        for (index, view) in step.epilogue.extras.iter().enumerate() {
            self.tensor(&format!("Extra{index}"), view, view.into());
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

    /// Declares the CUDA type `name` for `view`, and gives it the next pointer argument.
    /// The result of an inlined step needs no pointer.
    pub fn tensor(&mut self, name: &str, view: &View, operand: Operand) {
        let tensor = tensor_type(self.operands.len(), view);
        if let Some(index) = self.inlined.iter().position(|&place| place == view.place) {
            self.text.line(format!("typedef inlined{index}::Result<{tensor}, {}> {name};", view.offset));
            return;
        }
        self.text.line(format!("typedef {tensor} {name};"));
        self.operands.push(operand);
    }

    /// Declares the accumulators' type `Accumulator`, and the `Bias` that they start from. INT8 accumulators start from 0.
    pub fn bias(&mut self, bias: Option<&View>) {
        if let Some(bias) = bias {
            self.tensor("Bias", bias, bias.into());
            self.text.line("typedef float Accumulator;");
        } else {
            self.text.line("typedef Zeros Bias;\ntypedef int Accumulator;");
        }
    }

    /// Adds a pointer argument with no tensor type, and declares the constant `name` as its index.
    pub fn pointer(&mut self, name: &str, operand: Operand) {
        self.text.ints(&[(name, self.operands.len())]);
        self.operands.push(operand);
    }

    /// Declares the sizes of the input and the result, and the constants of `window`.
    pub fn window(&mut self, window: &Window) {
        let x = &self.step.inputs[0].shape;
        let y = &self.step.out.shape;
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
        // A window of up to 5x5 is unrolled whole, and a larger one by at most 8 taps at a time.
        self.text.ints(&[("UNROLLED_TAPS", if taps <= 25 { taps } else { window.kernel[1].min(8) })]);
    }

    /// Writes the CUDA function `name(index)`, which turns a linear index into coordinates along `axes`, fastest first.
    /// `vector` is an axis, and the elements that one index covers along it.
    /// Returns the number of indices.
    pub fn locator(&mut self, name: &str, shape: &[usize], axes: &[usize], vector: (usize, usize)) -> usize {
        let mut body = String::new();
        let mut count = 1;
        for &axis in axes.iter().filter(|&&axis| shape[axis] > 1) {
            let width = if axis == vector.0 { vector.1 } else { 1 };
            body += &format!(" at.i[{axis}] = index / {count} % {} * {width};", shape[axis] / width);
            count *= shape[axis] / width;
        }
        self.text
            .line(format!("inline Coord {name}(unsigned index) {{ Coord at = {{}};{body} return at; }}"));
        count
    }

    /// Appends `code`, and returns the kernel's launch: `blocks` blocks of `threads` threads and `shared` bytes each.
    pub fn finish(mut self, code: &str, blocks: [usize; 3], threads: usize, shared: usize) -> Action {
        Action {
            work: Work::Kernel(self.text.line(code).kernel(blocks, threads, shared)),
            operands: self.operands,
        }
    }

    /// Finishes an element-wise kernel: `map.cu`, which calls the CUDA function whose source is `produce`.
    /// Each thread computes up to `max_width` results along `axis`.
    /// `vectorised` says that `produce` computes all of them in one call.
    pub fn map(
        self,
        produce: &str,
        axis: usize,
        max_width: usize,
        vectorised: bool,
        target: &Target,
    ) -> Action {
        let out = &self.step.out;
        let mut width = power_of_two_factor(out.shape.get(axis).copied().unwrap_or(1), max_width);
        // A small tensor gains more from many threads than from wide ones.
        while width > 2 && out.elements() / width < 2 * MAP_THREADS * target.multiprocessors {
            width /= 2;
        }
        self.map_by(produce, axis, width, vectorised)
    }

    /// Finishes the kernel as [`Self::map`] does, with exactly `width` results for each thread.
    pub fn map_by(mut self, produce: &str, axis: usize, width: usize, vectorised: bool) -> Action {
        let out = &self.step.out;
        let items = self.locator("locate", &out.shape, &out.axes_by_speed(), (axis, width));
        self.text
            .ints(&[("ITEMS", items), ("AXIS", axis), ("V", width), ("VECTORISED", vectorised.into())])
            .line(produce);
        self.finish(include_str!("../../kernels/map.cu"), [items.div_ceil(MAP_THREADS), 1, 1], MAP_THREADS, 0)
    }

    /// Finishes the kernel with `code`, in which `team_size` threads together compute each of `items` results.
    /// `threads` is the size of a block.
    pub fn in_teams(mut self, code: &str, items: usize, team_size: usize, threads: usize) -> Action {
        self.text
            .ints(&[("ITEMS", items), ("TEAM_SIZE", team_size)])
            .line(include_str!("../../kernels/team.cu"));
        self.finish(code, [items.div_ceil(threads / team_size), 1, 1], threads, 0)
    }
}
