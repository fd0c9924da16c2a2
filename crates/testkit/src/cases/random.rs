//! Small random graphs, for property tests of rewrites and backends. No operator in them is
//! discontinuous, so results can be compared with a tolerance.

use fastrand::Rng;
use graph::{
    Binary, Builder, Coordinates, Element, Graph, Op, Pooling, Port, Reduction, Resize, Tensor, Unary,
    ValueId, Window, reference,
};
use report::Result;

/// Fails the test unless `backend` agrees with the reference interpreter on the graph of each seed.
pub fn check(
    seeds: std::ops::Range<usize>,
    tolerance: f32,
    mut backend: impl FnMut(&Graph, &[Tensor]) -> Result<Vec<Tensor>>,
) {
    // A sum whose terms cancel has a rounding error that is large relative to its tiny result.
    // Adding 10 to all outputs, and dividing the tolerance by 10, makes the tolerance nearly absolute for such results.
    let lifted = |outputs: Vec<Tensor>| outputs.iter().map(|y| y.map(|x| x + 10.0)).collect::<Vec<_>>();
    for seed in seeds {
        let (graph, input) = graph(seed);
        let inputs = [input];
        let expected = lifted(reference::run(&graph, &inputs).unwrap());
        let actual = backend(&graph, &inputs).map(lifted).map_err(|error| error.message);
        let verdict =
            actual.and_then(|actual| super::compare(graph.outputs(), &actual, &expected, tolerance / 10.0));
        if let Err(fault) = verdict {
            let line = |node: &graph::Node| {
                format!(
                    "\n  {:?} = {:?} of {:?}: {:?}",
                    node.outputs,
                    node.op,
                    node.inputs,
                    graph.shape(node.output())
                )
            };
            panic!("seed {seed}: {fault}{}", graph.nodes().iter().map(line).collect::<String>());
        }
    }
}

/// Grows a random graph, in which transposes, reshapes and per-channel constants are common.
struct Grower {
    rng: Rng,
    b: Builder,
    /// The input and the results so far, which new nodes may read.
    values: Vec<ValueId>,
}

impl Grower {
    /// One of `choices`, at random.
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// A tensor of random numbers from -1 to 1.
    fn noise(&mut self, shape: &[usize]) -> Tensor {
        Tensor::new(shape, (0..shape.iter().product()).map(|_| self.rng.f32() * 2.0 - 1.0).collect())
    }

    /// Adds a random constant whose magnitudes lie from 0.5 to 1.5, so that it is safe to divide by.
    fn constant(&mut self, shape: &[usize]) -> ValueId {
        let away_from_zero = self.noise(shape).map(|x| x + 0.5 * x.signum());
        self.b.tensor(away_from_zero)
    }

    /// An earlier value or a new constant that broadcasts with `shape`.
    fn partner(&mut self, shape: &[usize]) -> ValueId {
        let fits = |id: &ValueId| {
            let other = self.b.shape(*id);
            other.len() == shape.len() && other.iter().zip(shape).all(|(&a, &b)| a == b || a == 1 || b == 1)
        };
        let earlier: Vec<ValueId> = self.values.iter().copied().filter(fits).collect();
        if self.rng.bool() { self.pick(&earlier) } else { self.thin_constant(shape) }
    }

    /// A constant that varies along one axis of `shape`, most often the channels.
    fn thin_constant(&mut self, shape: &[usize]) -> ValueId {
        let along = self.pick(&[0, 1, 1, 1, 2, 3]);
        let thin: Vec<usize> =
            (0..shape.len()).map(|axis| if axis == along { shape[axis] } else { 1 }).collect();
        self.constant(&thin)
    }

    /// A random window of up to 3x3, with random strides and padding.
    fn window(&mut self) -> Window {
        let kernel = [self.rng.usize(1..4), self.rng.usize(1..4)];
        let [before, after] = [(); 2].map(|()| kernel.map(|len| self.rng.usize(..len)));
        Window {
            before,
            after,
            strides: [self.rng.usize(1..3), self.pick(&[1, 1, 2, 3])],
            ..Window::dense(kernel)
        }
    }

    /// A random transpose, reshape, pad, slice or expansion for a tensor of `shape`.
    fn movement(&mut self, shape: &[usize]) -> Op {
        let rank = shape.len();
        match self.rng.u8(..8) {
            0 | 1 if rank == 4 => Op::Transpose { perm: self.pick(&[[0, 2, 3, 1], [0, 3, 1, 2]]).into() },
            0..=2 => {
                let mut perm: Vec<usize> = (0..rank).collect();
                self.rng.shuffle(&mut perm);
                Op::Transpose { perm }
            }
            3 | 4 => {
                let mut shape: Vec<usize> = shape.iter().copied().filter(|&len| len != 1).collect();
                if self.rng.u8(..4) == 0 {
                    shape.reverse();
                }
                for _ in shape.len()..self.pick(&[2, 3, 4, 4, 4, 5]) {
                    shape.insert(self.rng.usize(..=shape.len()), 1);
                }
                Op::Reshape { shape }
            }
            5 => {
                let first = self.pick(&[0, 2, 2]);
                let mut pads =
                    || (0..rank).map(|i| if i < first { 0 } else { self.rng.usize(..2) }).collect();
                Op::Pad { before: pads(), after: pads(), value: self.pick(&[0.0, 0.0, 0.5]) }
            }
            6 => {
                let starts: Vec<usize> = shape.iter().map(|&len| self.rng.usize(..len.min(2))).collect();
                let steps: Vec<usize> = shape.iter().map(|_| self.pick(&[1, 1, 2])).collect();
                let shape = (0..rank).map(|i| (shape[i] - starts[i]).div_ceil(steps[i])).collect();
                Op::Slice { starts, steps, shape }
            }
            _ => Op::Expand { shape: shape.iter().map(|&len| len.max(self.rng.usize(1..3))).collect() },
        }
    }

    /// Adds a random node that reads `x`, and returns its result. An error means that the shapes did not fit.
    fn node(&mut self, x: ValueId) -> Result<ValueId> {
        let shape = self.b.shape(x).to_vec();
        let axis = self.rng.usize(..shape.len());
        let (op, mut inputs) = match self.rng.u8(..28) {
            0..=3 if shape.len() == 4 => {
                let window = self.window();
                let groups = self.pick(&[1, shape[1]]);
                let window = Window { dilations: [self.pick(&[1, 1, 2]), self.pick(&[1, 1, 3])], ..window };
                let channels = groups * self.rng.usize(1..4);
                let weights = self.noise(&[channels, shape[1] / groups, window.kernel[0], window.kernel[1]]);
                let weights = self.b.tensor(weights.map(|weight| weight / 2.0));
                (Op::Conv { window, groups }, vec![x, weights, self.constant(&[channels])])
            }
            4 => (
                Op::Pool { window: self.window(), pooling: self.pick(&[Pooling::Max, Pooling::Mean]) },
                vec![x],
            ),
            5 => {
                let all = [Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric];
                let size = [self.rng.usize(2..7), self.rng.usize(2..7)];
                (Op::Resize { size, mode: Resize::Linear(self.pick(&all)) }, vec![x])
            }
            6 => (Op::Unary(self.pick(&[Unary::Relu, Unary::Sigmoid, Unary::Tanh, Unary::Neg])), vec![x]),
            7..=9 => {
                let function = self.pick(&[Binary::Add, Binary::Sub, Binary::Mul, Binary::Max]);
                (Op::Binary(function), vec![x, self.partner(&shape)])
            }
            10 => (Op::Binary(Binary::Div), vec![x, self.thin_constant(&shape)]),
            11 => {
                let axes = (0..shape.len()).filter(|&other| other == axis || self.rng.u8(..4) == 0).collect();
                (Op::Reduce { axes, reduction: self.pick(&[Reduction::Mean, Reduction::Max]) }, vec![x])
            }
            12 => (Op::Softmax { axis }, vec![x]),
            13 => (Op::Concat { axis }, vec![x, self.partner(&shape)]),
            14 => {
                let signs = self.thin_constant(&shape);
                (Op::Select, vec![self.b.with_number(Binary::Greater, signs, 0.0)?, x, self.partner(&shape)])
            }
            15 if shape.len() > 1 => {
                let mut other = vec![1; shape.len()];
                other[shape.len() - 2..].fill(shape[shape.len() - 1]);
                (Op::MatMul, vec![x, self.constant(&other)])
            }
            16 if shape.len() == 4 => {
                let size = [shape[2] * self.rng.usize(1..3), shape[3] * self.rng.usize(1..4)];
                (Op::Resize { size, mode: Resize::Repeat }, vec![x])
            }
            17 => {
                let positions: Vec<usize> = (0..3).map(|_| self.rng.usize(..shape[axis])).collect();
                return self.b.gather(x, axis, positions);
            }
            18 if shape.len() > 1 => {
                let channels = self.rng.usize(1..5);
                let weights = self.noise(&[channels, shape[shape.len() - 1]]).map(|weight| weight / 2.0);
                (Op::Linear, vec![x, self.b.tensor(weights), self.constant(&[channels])])
            }
            // The epsilon is large, because a small one would magnify the rounding errors of nearly equal elements.
            19 => {
                let axes = (0..shape.len()).filter(|&other| other == axis || self.rng.u8(..4) == 0).collect();
                match self.rng.u8(..3) {
                    0 => (Op::Length { axes, mean: self.rng.bool(), epsilon: 0.5 }, vec![x]),
                    _ => (Op::Norm { axes, centre: self.rng.bool(), epsilon: 0.5 }, vec![x]),
                }
            }
            20 if shape.len() > 1 => (Op::Attention { scale: self.pick(&[0.25, 1.0]) }, vec![x, x, x]),
            21 => (Op::Unary(Unary::Gelu { tanh: self.rng.bool() }), vec![x]),
            _ => (self.movement(&shape), vec![x]),
        };
        if op != Op::Binary(Binary::Div) && inputs.len() == 2 && self.rng.bool() {
            inputs.reverse();
        }
        self.b.push(op, &inputs)
    }
}

/// The random graph that `seed` gives, and an input for it.
pub fn graph(seed: usize) -> (Graph, Tensor) {
    let mut g = Grower { rng: Rng::with_seed(seed as u64), b: Builder::default(), values: Vec::new() };
    let shape = vec![g.rng.usize(1..3), g.rng.usize(1..5), g.rng.usize(1..6), g.rng.usize(1..6)];
    let input = g.noise(&shape);
    g.values.push(g.b.input(Port { name: "x".into(), element: Element::Float32, shape }));
    for _ in 0..16 {
        let back = g.pick(&[0, 0, 0, 1, 3]).min(g.values.len() - 1);
        let grown = g.node(g.values[g.values.len() - 1 - back]);
        g.values.extend(grown.ok().filter(|&y| g.b.shape(y).iter().product::<usize>() < 2000));
    }
    let last = g.values[g.values.len() - 1];
    let any = g.rng.usize(..g.values.len());
    g.b.output("last", Element::Float32, last);
    g.b.output("any", Element::Float32, g.values[any]);
    (g.b.finish(), input)
}
