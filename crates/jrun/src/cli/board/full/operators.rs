//! Small graphs that hold every operator, and their check against the reference interpreter.
//!
//! Inputs are numbers that fp16 holds exactly, and a discontinuous operator reads only those, so
//! each graph is fair in both precisions.

use board::protocol::Event;
use cuda::Runtime;
use engine::{Network, Precision};
use graph::{
    Binary, Builder, Coordinates, DType, Element, Graph, Op, Pooling, Port, Reduction, Resize, Tensor, Unary,
    ValueId, Window, reference, rewrite,
};
use pipeline::Stage;
use release::store::Store;
use report::{Result, count, ensure, error};
use tasks::check::relative_error;

use crate::open::engines::Engines;
use crate::open::model::ReadModel;
use crate::open::order::TrialOrder;

type Family = fn(&mut Case) -> Result<()>;

/// Each graph under the name of its checks, the quickest to build first.
pub const FAMILIES: &[(&str, Family)] = &[
    ("movement", movement),
    ("elementwise", elementwise),
    ("reductions", reductions),
    ("windows", windows),
    ("products", products),
    ("norms", norms),
    ("indices", indices),
    ("sampling", sampling),
    ("convolutions", convolutions),
];

/// A graph that is being built, and its inputs.
pub struct Case {
    builder: Builder,
    inputs: Vec<Tensor>,
    random: fastrand::Rng,
    half: bool,
}

impl Case {
    /// An input of odd multiples of 1/256 from -2 to 2. Of any 512 in a row, no two are equal.
    fn input(&mut self, shape: &[usize]) -> ValueId {
        let mut levels: Vec<f32> = (0..512_u16).map(|level| (f32::from(level) - 255.5) / 128.0).collect();
        self.random.shuffle(&mut levels);
        self.inputs
            .push(Tensor::new(shape, levels.into_iter().cycle().take(shape.iter().product()).collect()));
        let name = format!("input{}", self.inputs.len());
        self.builder.input(Port { name, element: Element::Float32, shape: shape.to_vec() })
    }

    /// Random weights, scaled by their fan-in so that a layer's output has the variance of its input.
    fn weights(&mut self, shape: &[usize]) -> ValueId {
        let scale = (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt();
        let data = (0..shape.iter().product()).map(|_| scale * (2.0 * self.random.f32() - 1.0)).collect();
        self.builder.tensor(Tensor::new(shape, data))
    }

    fn convolve(&mut self, x: ValueId, filters: usize, window: Window, groups: usize) -> Result<ValueId> {
        let channels = self.builder.shape(x)[1] / groups;
        let weights = self.weights(&[filters, channels, window.kernel[0], window.kernel[1]]);
        let bias = self.weights(&[filters]);
        self.builder.push(Op::Conv { window, groups }, &[x, weights, bias])
    }

    fn output(&mut self, name: &str, value: ValueId) {
        let name = format!("{name}_{}", self.builder.outputs().len());
        self.builder.output(&name, Element::Float32, value);
    }

    /// Makes an output of `op`, under its name.
    fn apply(&mut self, op: Op, inputs: &[ValueId]) -> Result<()> {
        let name = op.name();
        self.builder.set_name(&name.to_lowercase());
        self.builder.push(op, inputs).map(|value| self.output(&name, value))
    }
}

/// A square window whose padding keeps the size at stride 1.
fn padded(side: usize, stride: usize) -> Window {
    Window { strides: [stride; 2], before: [side / 2; 2], after: [side / 2; 2], ..Window::dense([side; 2]) }
}

fn movement(case: &mut Case) -> Result<()> {
    let [x, y] = [(); 2].map(|()| case.input(&[1, 6, 5, 7]));
    case.apply(Op::Concat { axis: 1 }, &[x, y])?;
    case.apply(
        Op::Slice { starts: vec![0, 1, 0, 2], steps: vec![1, 2, 1, 2], shape: vec![1, 3, 5, 3] },
        &[x],
    )?;
    let picked = case.builder.gather(x, 3, [6, 0, 0, 3])?;
    case.output("Gather", picked);
    case.apply(Op::Pad { before: vec![0, 0, 1, 2], after: vec![0, 0, 2, 0], value: 0.5 }, &[x])?;
    case.apply(Op::Expand { shape: vec![2, 6, 5, 7] }, &[y])?;
    let turned = case.builder.transpose(x, [0, 3, 1, 2])?;
    case.apply(Op::Reshape { shape: vec![14, 15] }, &[turned])
}

fn elementwise(case: &mut Case) -> Result<()> {
    use Binary::*;
    use Unary::*;
    let x = case.input(&[1, 8, 6, 5]);
    let y = case.input(&[1, 8, 1, 5]);
    let positive = case.builder.unary(Abs, x)?;
    let shaped = [
        Clip { min: -0.5, max: 1.0 },
        LeakyRelu { alpha: 0.1 },
        HardSigmoid { alpha: 0.2, beta: 0.5 },
        Elu { alpha: 1.0 },
        Gelu { tanh: false },
        Gelu { tanh: true },
    ];
    for function in
        [Relu, Sigmoid, Tanh, Exp, Neg, Erf, Floor, Ceil, Round, Sin, Cos].into_iter().chain(shaped)
    {
        case.apply(Op::Unary(function), &[x])?;
    }
    [Log, Sqrt].into_iter().try_for_each(|function| case.apply(Op::Unary(function), &[positive]))?;
    for function in [Add, Sub, Mul, Div, Max, Min, Greater] {
        case.apply(Op::Binary(function), &[x, y])?;
    }
    let slopes = case.weights(&[1, 8, 1, 1]);
    let exponent = case.builder.with_number(Mul, y, 0.25)?;
    case.apply(Op::Binary(PRelu), &[x, slopes])?;
    case.apply(Op::Binary(Pow), &[positive, exponent])?;
    case.apply(Op::Binary(Equal), &[x, positive])?;
    let condition = case.builder.binary(Greater, y, x)?;
    case.apply(Op::Select, &[condition, positive, y])?;

    // In fp16, the engine treats an infinity as an overflow, so only NaN is tested there.
    let not_finite = case.input(&[1, 8, 6, 5]);
    let specials = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let specials = if case.half { &specials[..1] } else { &specials };
    case.inputs[2].data[..specials.len()].copy_from_slice(specials);
    let mut replaced = not_finite;
    for (name, test) in [("IsNaN", IsNaN), ("IsInf", IsInf { negative: true, positive: true })] {
        let is_special = case.builder.unary(test, replaced)?;
        replaced = case.builder.push(Op::Select, &[is_special, x, replaced])?;
        case.output(name, replaced);
    }
    Ok(())
}

fn reductions(case: &mut Case) -> Result<()> {
    let x = case.input(&[1, 6, 8, 10]);
    let y = case.input(&[1, 6, 10, 12]);
    for (reduction, axes) in [
        (Reduction::Sum, vec![3]),
        (Reduction::Mean, vec![2, 3]),
        (Reduction::Max, vec![1]),
        (Reduction::Min, vec![2]),
        (Reduction::Prod, vec![1]),
    ] {
        case.apply(Op::Reduce { axes, reduction }, &[x])?;
    }
    [1, 3].into_iter().try_for_each(|axis| case.apply(Op::Softmax { axis }, &[x]))?;
    case.apply(Op::ArgMax { axis: 1 }, &[x])?;
    case.apply(Op::MatMul, &[x, y])
}

fn windows(case: &mut Case) -> Result<()> {
    let x = case.input(&[1, 8, 10, 10]);
    case.apply(Op::Pool { window: padded(3, 2), pooling: Pooling::Max }, &[x])?;
    case.apply(Op::Pool { window: padded(3, 1), pooling: Pooling::Mean }, &[x])?;
    case.apply(Op::Resize { size: [20, 20], mode: Resize::Repeat }, &[x])?;
    for coordinates in [Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric] {
        case.apply(Op::Resize { size: [23, 17], mode: Resize::Linear(coordinates) }, &[x])?;
    }
    Ok(())
}

fn products(case: &mut Case) -> Result<()> {
    let x = case.input(&[1, 4, 10, 16]);
    let [weights, bias] = [&[24, 16][..], &[24]].map(|shape| case.weights(shape));
    case.apply(Op::Linear, &[x, weights, bias])?;
    let [keys, values] = [(); 2].map(|()| case.input(&[1, 4, 12, 16]));
    case.apply(Op::Attention { scale: 0.25 }, &[x, keys, values])
}

fn norms(case: &mut Case) -> Result<()> {
    let x = case.input(&[1, 4, 10, 16]);
    for (axes, centre) in [(vec![3], true), (vec![2, 3], true), (vec![1], false)] {
        case.apply(Op::Norm { axes, centre, epsilon: 1e-5 }, &[x])?;
    }
    case.apply(Op::Length { axes: vec![3], mean: false, epsilon: 0.0 }, &[x])
}

/// A detector's tail. Its positions pass 2048, where fp16 would round them.
fn indices(case: &mut Case) -> Result<()> {
    const ANCHORS: usize = 8400;
    let [scores, boxes] = [1, 4].map(|channels| case.input(&[1, ANCHORS, channels]));
    // TensorRT breaks ties in its own order, so give the top five distinct scores.
    for (rank, anchor) in [8399, 4099, 7, 2049, 6001].into_iter().enumerate() {
        case.inputs[0].data[anchor] = 8.0 - rank as f32;
    }
    let results = case.builder.push_all(Op::TopK { axis: 1, k: 5 }, &[scores])?;
    results.iter().for_each(|&result| case.output("TopK", result));
    case.apply(Op::ArgMax { axis: 1 }, &[scores])?;
    let row = case.builder.with_number(Binary::Quotient, results[1], 80.0)?;
    case.output("Quotient", row);
    case.apply(Op::Cast { to: DType::Float }, &[row])?;
    let vector = case.builder.reshape(results[1], [5])?;
    case.apply(Op::Gather { axis: 1 }, &[boxes, vector])?;
    let each = case.builder.push(Op::Expand { shape: vec![1, 5, 4] }, &[results[1]])?;
    case.apply(Op::GatherElements { axis: 1 }, &[boxes, each])
}

fn sampling(case: &mut Case) -> Result<()> {
    let x = case.input(&[2, 8, 6, 7]);
    let grid = case.input(&[2, 5, 9, 2]);
    let grid = case.builder.with_number(Binary::Mul, grid, 0.625)?;
    [false, true]
        .into_iter()
        .try_for_each(|align_corners| case.apply(Op::GridSample { align_corners }, &[x, grid]))
}

fn convolutions(case: &mut Case) -> Result<()> {
    let picture = case.input(&[1, 3, 24, 24]);
    let stem = case.convolve(picture, 32, padded(3, 2), 1)?;
    let stem = case.builder.unary(Unary::Relu, stem)?;
    let dense = case.convolve(stem, 32, padded(3, 1), 1)?;
    let residual = case.builder.binary(Binary::Add, dense, stem)?;
    case.output("residual", residual);
    let depthwise = case.convolve(residual, 32, padded(3, 1), 32)?;
    let pointwise = case.convolve(depthwise, 24, padded(1, 1), 1)?;
    case.output("separable", pointwise);
    let dilated =
        case.convolve(stem, 16, Window { dilations: [2, 2], after: [1, 0], ..Window::dense([3, 3]) }, 2)?;
    case.output("grouped_and_dilated", dilated);
    let pooled = case.builder.reduce(Reduction::Mean, pointwise, &[2, 3])?;
    let head = case.convolve(pooled, 10, padded(1, 1), 1)?;
    case.output("fully_connected", head);
    Ok(())
}

/// The test graph of a `family` of operators, and its inputs. `half` says that it will run in fp16.
fn build(family: Family, half: bool) -> Result<(Graph, Vec<Tensor>)> {
    let mut case =
        Case { builder: Builder::default(), inputs: Vec::new(), random: fastrand::Rng::with_seed(1), half };
    family(&mut case)?;
    Ok((case.builder.finish(), case.inputs))
}

/// Why TensorRT `version` would not be given this family's graph, which is then no fault of the board.
pub fn refusal(family: Family, version: (u32, u32), order: &TrialOrder) -> Option<String> {
    let half = order.precision == Precision::Fp16;
    let (graph, _) = build(family, half).ok()?;
    rewrite::for_tensorrt(&graph, version, half).err().map(|error| error.message)
}

/// Runs one family's graph as `order` says, and fails unless every output is right. `open` keeps the engine.
pub fn check(order: &TrialOrder, family: &str, open: &mut Option<Stage>) -> Result<String> {
    let found = FAMILIES.iter().find(|(name, _)| *name == family);
    let half = order.precision == Precision::Fp16;
    let (graph, inputs) =
        build(found.ok_or_else(|| error!(Usage, "there is no family `{family}`"))?.1, half)?;
    let is_exact: Vec<bool> =
        graph.output_values().iter().map(|&id| graph.dtype(id) != DType::Float).collect();
    let expected = reference::run(&graph, &inputs)?;
    let model = ReadModel::for_tensors(family, Network::Graph(graph));
    let say = |event: Event| _ = event.send();
    let mut engines = Engines {
        overflowing_samples: &[],
        order,
        model: &model,
        store: &Store::locate()?,
        runtime: &mut Runtime::default(),
        say: &say,
    };
    let actual = open.insert(engines.build()?.0).engine().infer(inputs)?;

    let limit = if half { 1e-2 } else { 1e-4 };
    let errors =
        actual.iter().zip(&expected).map(|(actual, expected)| relative_error(&actual.data, &expected.data));
    let errors: Vec<_> = model.networks[0].outputs().iter().zip(errors).collect();
    let wrong = errors
        .iter()
        .zip(is_exact)
        .filter(|((_, error), is_exact)| error.is_nan() || *error > if *is_exact { 0.0 } else { limit });
    let wrong: Vec<String> =
        wrong.map(|((port, error), _)| format!("`{}` by {error:.1e}", port.name)).collect();
    ensure!(
        wrong.is_empty(),
        Failed,
        "off by more than a relative error of {limit:.0e}, or at all in integers: {}",
        wrong.join(", ")
    );
    let worst = errors.iter().map(|(_, error)| *error).fold(0.0, f64::max);
    Ok(format!("{}, relative error at most {worst:.1e}", count(errors.len(), "output")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tensorrt_7_is_refused_a_family() {
        for &(name, family) in FAMILIES {
            for precision in [Precision::Fp16, Precision::Fp32] {
                let order = TrialOrder { precision, ..TrialOrder::usual(false, None) };
                for version in [(7, 1), (8, 0), (8, 2), (8, 5), (10, 3), (11, 4)] {
                    let refusal = refusal(family, version, &order);
                    assert_eq!(
                        refusal.is_some(),
                        name == "sampling" && version.0 == 7,
                        "{name}: {refusal:?}"
                    );
                }
            }
        }
    }
}
