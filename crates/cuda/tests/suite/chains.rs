//! Depthwise layers and the chains that run as one kernel, in random shapes.

use engine::Precision::{self, Fp16, Fp32};
use fastrand::Rng;
use graph::{Binary, Builder, Element, Graph, Op, Pooling, Port, Reduction, Resize, Unary, ValueId, Window};
use jdeploy_cuda::Convolutions::{All, Own};
use report::Kind;
use testkit::emulator::{Model, NANO, ORIN, XAVIER};
use testkit::rounds;

use crate::{Opener, noise, on, pick, stages};

/// A network being made of random layers.
struct Maker {
    b: Builder,
    random: Rng,
}

impl Maker {
    /// Also gives a computed tensor of so many channels, which may be some of a wider one's.
    fn new(seed: usize, channels: &[usize]) -> (Self, ValueId) {
        let mut random = Rng::with_seed(seed as u64);
        let channels = channels[random.usize(..channels.len())];
        let shape = vec![pick(&mut random, [1, 1, 2]), channels, random.usize(5..30), random.usize(5..30)];
        let margin = pick(&mut random, [0, 8]);
        let mut b = Builder::default();
        let whole = vec![shape[0], channels + margin, shape[2], shape[3]];
        let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: whole });
        let x = b.unary(Unary::Neg, x).unwrap();
        // With a second reader, the negation is part of no chain.
        let peak = b.reduce(Reduction::Max, x, &[1, 2, 3]).unwrap();
        b.output("peak", Element::Float32, peak);
        let x = b.push(Op::Slice { starts: vec![0, margin, 0, 0], steps: vec![1; 4], shape }, &[x]).unwrap();
        (Self { b, random }, x)
    }

    fn conv(&mut self, x: ValueId, filters: usize, groups: usize, window: Window) -> ValueId {
        let [depth, height, width] = [self.b.shape(x)[1] / groups, window.kernel[0], window.kernel[1]];
        let scale = 1.0 / ((depth * height * width) as f32).sqrt();
        let weights = self.b.tensor(noise(&[filters, depth, height, width], scale));
        let bias = self.b.tensor(noise(&[filters], 1.0));
        self.b.push(Op::Conv { window, groups }, &[x, weights, bias]).unwrap()
    }

    fn activate(&mut self, x: ValueId) -> ValueId {
        let functions =
            [Unary::Relu, Unary::Sigmoid, Unary::Gelu { tanh: false }, Unary::Gelu { tanh: true }];
        let function = pick(&mut self.random, functions);
        let y = self.b.unary(function, x).unwrap();
        if function == Unary::Sigmoid { self.b.binary(Binary::Mul, x, y).unwrap() } else { y }
    }

    /// A window that fits any input, with padding that may be uneven.
    fn window(&mut self, kernel: [usize; 2], may_dilate: bool) -> Window {
        let step = pick(&mut self.random, [1, 1, 2, 3]);
        let is_dilated = may_dilate && self.random.bool();
        let [strides, dilations] = if is_dilated { [[1; 2], [step; 2]] } else { [[step; 2], [1; 2]] };
        let after = kernel.map(|taps| taps / 2 * dilations[0]);
        let before = after.map(|even| even - self.random.usize(..2).min(even));
        Window { kernel, strides, dilations, before, after }
    }

    fn dense(&mut self, x: ValueId, filters: usize) -> ValueId {
        let kernel = pick(&mut self.random, [[1, 1], [1, 1], [3, 3]]);
        let window = if self.random.bool() { self.window(kernel, false) } else { Window::dense([1, 1]) };
        let y = self.conv(x, filters, 1, window);
        self.activate(y)
    }

    /// It may add a constant that is as large as its result.
    fn depthwise(&mut self, x: ValueId) -> ValueId {
        let channels = self.b.shape(x)[1];
        let kernel = pick(&mut self.random, [[3, 3], [3, 3], [5, 5], [7, 7], [1, 5], [4, 2]]);
        let window = self.window(kernel, true);
        let mut y = self.conv(x, channels, channels, window);
        if self.random.bool() {
            let side = self.b.tensor(noise(self.b.shape(y), 1.0));
            y = self.b.binary(Binary::Add, y, side).unwrap();
        }
        self.activate(y)
    }

    fn finish(mut self, y: ValueId) -> Graph {
        self.b.output("y", Element::Float32, y);
        self.b.finish()
    }
}

fn depthwise(seed: usize) -> Graph {
    let (mut maker, x) = Maker::new(seed, &[6, 8, 20, 72, 96, 128]);
    let y = maker.depthwise(x);
    maker.finish(y)
}

fn expansion(seed: usize) -> Graph {
    let (mut maker, x) = Maker::new(seed, &[4, 8, 16, 24, 40, 112]);
    let channels = pick(&mut maker.random, [16, 40, 72, 96, 200]);
    let wide = maker.dense(x, channels);
    let y = maker.depthwise(wide);
    maker.finish(y)
}

/// A scale and a shift, which differ from image to image or not, in front of a layer.
fn prologue(seed: usize) -> Graph {
    let (mut maker, mut x) = Maker::new(seed, &[4, 12, 24, 64, 104, 288]);
    let [images, channels] = [0, 1].map(|axis| maker.b.shape(x)[axis]);
    for function in [Binary::Mul, Binary::Add] {
        let shape = [pick(&mut maker.random, [1, images]), channels, 1, 1];
        let side = maker.b.tensor(noise(&shape, 1.0));
        x = maker.b.binary(function, x, side).unwrap();
    }
    let x = maker.activate(x);
    let filters = pick(&mut maker.random, [10, 24, 64, 136]);
    let y = maker.dense(x, filters);
    maker.finish(y)
}

fn gate(seed: usize) -> Graph {
    let (mut maker, x) = Maker::new(seed, &[8, 24, 72, 240, 672]);
    let mut y = maker.b.reduce(Reduction::Mean, x, &[2, 3]).unwrap();
    for filters in
        [pick(&mut maker.random, [4, 10, 48, 168, 300]), pick(&mut maker.random, [8, 72, 100, 672])]
    {
        y = maker.conv(y, filters, 1, Window::dense([1, 1]));
        y = maker.activate(y);
    }
    maker.finish(y)
}

/// A 1x1 convolution, which may add a constant that is as large as its result.
fn project(maker: &mut Maker, x: ValueId) -> ValueId {
    let filters = pick(&mut maker.random, [3, 16, 24, 58, 96, 328]);
    let y = maker.conv(x, filters, 1, Window::dense([1, 1]));
    if maker.random.bool() {
        return maker.activate(y);
    }
    let side = maker.b.tensor(noise(maker.b.shape(y), 1.0));
    maker.b.binary(Binary::Add, y, side).unwrap()
}

/// A 1x1 convolution with an activation.
fn expand(maker: &mut Maker, x: ValueId) -> ValueId {
    let channels = pick(&mut maker.random, [16, 58, 72, 96, 200]);
    let wide = maker.conv(x, channels, 1, Window::dense([1, 1]));
    maker.activate(wide)
}

fn separable(seed: usize) -> Graph {
    let (mut maker, x) = Maker::new(seed, &[6, 8, 20, 72, 96, 208]);
    let x = maker.depthwise(x);
    let y = project(&mut maker, x);
    maker.finish(y)
}

fn inverted_residual(seed: usize) -> Graph {
    let (mut maker, x) = Maker::new(seed, &[4, 16, 24, 58, 112]);
    let x = expand(&mut maker, x);
    let x = maker.depthwise(x);
    let y = project(&mut maker, x);
    maker.finish(y)
}

fn bottleneck(seed: usize) -> Graph {
    let (mut maker, x) = Maker::new(seed, &[4, 16, 24, 64, 128]);
    let window = maker.window([3, 3], true);
    let channels = pick(&mut maker.random, [16, 20, 64, 72, 128]);
    let x = maker.conv(x, channels, 1, window);
    let x = maker.activate(x);
    let y = project(&mut maker, x);
    maker.finish(y)
}

/// One or two 1x1 convolutions after each kind of step that their kernel can compute.
fn computed_rows(seed: usize) -> Graph {
    let (mut maker, x) = Maker::new(seed, &[8, 24, 96, 208, 400]);
    let shape = maker.b.shape(x).to_vec();
    let source = match seed % 4 {
        0 => Op::Norm { axes: vec![1], centre: seed.is_multiple_of(8), epsilon: 1e-5 },
        1 => Op::Resize { size: [2 * shape[2], 2 * shape[3]], mode: Resize::Repeat },
        2 => Op::Pool { window: Window::dense([2, 2]), pooling: Pooling::Max },
        _ => Op::Pad { before: vec![0, 0, 1, 2], after: vec![0, 0, 3, 0], value: 0.5 },
    };
    let x = maker.b.push(source, &[x]).unwrap();
    let scales = maker.b.tensor(noise(&[shape[0], shape[1], 1, 1], 1.0));
    let mut x = maker.b.binary(Binary::Mul, x, scales).unwrap();
    if maker.random.bool() {
        x = expand(&mut maker, x);
    }
    let y = project(&mut maker, x);
    maker.finish(y)
}

/// A network's first layer, which reads a picture's three planes.
fn stem(seed: usize) -> Graph {
    let mut maker = Maker { b: Builder::default(), random: Rng::with_seed(seed as u64) };
    let shape = vec![1 + seed % 2, 3, maker.random.usize(9..70), maker.random.usize(3..18) * 4 + seed % 4];
    let x = maker.b.input(Port { name: "x".into(), element: Element::Float32, shape });
    let taps = pick(&mut maker.random, [3, 4, 7]);
    let window = Window { strides: [2, 2], ..maker.window([taps; 2], false) };
    let filters = pick(&mut maker.random, [16, 24, 64]);
    let y = maker.conv(x, filters, 1, window);
    maker.finish(y)
}

/// The tuner checks each method that it times, and `check` the one that it takes.
/// On the emulator every kernel takes about as long, so a chain's method always wins.
fn check(model: Model, precision: Precision, graph: fn(usize) -> Graph, method: &str) {
    on(model, || {
        let mut methods = String::new();
        for seed in 0..rounds(4, 100) {
            println!("seed {seed}");
            let opener = Opener::new(precision, if seed % 10 == 9 { All } else { Own });
            methods += &opener.check(&graph(seed)).0;
        }
        assert!(methods.contains(method), "{methods}");
    });
}

#[test]
fn depthwise_tiles_are_right_with_channels_last() {
    check(XAVIER, Fp16, depthwise, "depthwise ");
}

#[test]
fn depthwise_tiles_are_right_with_channels_first() {
    check(NANO, Fp32, depthwise, "depthwise ");
}

#[test]
fn expansions_are_right() {
    check(ORIN, Fp16, expansion, "expansion ");
}

#[test]
fn prologues_are_right() {
    check(ORIN, Fp16, prologue, "prologue ");
}

#[test]
fn separable_convolutions_are_right() {
    check(ORIN, Fp16, separable, "separable ");
}

#[test]
fn inverted_residuals_are_right() {
    check(ORIN, Fp16, inverted_residual, "inverted residual ");
}

#[test]
fn bottlenecks_are_right() {
    check(ORIN, Fp16, bottleneck, "bottleneck ");
}

#[test]
fn layers_of_computed_rows_are_right() {
    check(ORIN, Fp16, computed_rows, "rows computed ");
}

/// Sixteen blocks share 42 columns of filters, three each, so the last two blocks have none.
#[test]
fn a_block_past_the_last_filter_stores_nothing() {
    on(ORIN, || {
        let mut maker = Maker { b: Builder::default(), random: Rng::with_seed(0) };
        let x =
            maker.b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![8, 168, 1, 1] });
        let x = maker.activate(x);
        let y = maker.conv(x, 672, 1, Window::dense([1, 1]));
        let opener = Opener::new(Fp16, All);
        opener.check(&maker.finish(y));
        assert!(opener.noted("rows computed 8 in 16, warps 8x2 of 16x16x"), "{}", opener.notes.take());
    });
}

#[test]
fn stems_that_pad_their_picture_are_right() {
    check(ORIN, Fp16, stem, "padding ");
}

#[test]
fn gates_are_right() {
    check(ORIN, Fp16, gate, "gate in one kernel");
}

#[test]
fn a_later_start_runs_the_chain_that_was_chosen() {
    let bare = Model { nvrtc: false, ..ORIN };
    stages(&[("first", ORIN, &[]), ("second", bare, &[])], |stage| {
        let opener = Opener { build: stage == "first", ..Opener::new(Fp16, Own) };
        if stage == "second" {
            assert_eq!(opener.open(&prologue(0)).err().unwrap().kind, Kind::Stale);
        }
        assert!(opener.check(&expansion(0)).0.contains("expansion "));
    });
}

#[test]
fn a_wrong_kernel_for_a_chain_is_told_and_passed_over() {
    let plant = ("EMULATOR_MISCOMPILE", "dense::apply_epilogue_fp16(values, extras)=>to_halves(values)");
    stages(&[("", ORIN, &[plant])], |_| {
        let opener = Opener::new(Fp16, Own);
        let (mut engine, _) = opener.open_despite_wrong_kernels(&expansion(0)).unwrap();
        let layers = engine.layers().unwrap();
        assert!(layers.iter().all(|layer| !layer.work.method.contains("expansion")), "{layers:?}");
        assert!(opener.noted("the kernel `expansion "));
    });
}
