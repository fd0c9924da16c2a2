//! Integers stay exact in fp16, bad indices read nothing, and no test for NaN hides an overflow.

use engine::Precision::{self, Fp16, Fp32};
use graph::Binary::{Mul, Sub};
use graph::{Builder, DType, Element, Graph, Op, Port, Tensor, Unary, ValueId, Window, reference};
use jdeploy_cuda::Convolutions::Own;
use report::Result;
use testkit::emulator::{NANO, ORIN};

use crate::{Opener, noise, on};

fn graph(inputs: &[Tensor], body: impl Fn(&mut Builder, &[ValueId]) -> Result<Vec<ValueId>>) -> Graph {
    let mut b = Builder::default();
    let port = |(index, x): (usize, &Tensor)| Port {
        name: format!("x{index}"),
        element: Element::Float32,
        shape: x.shape.clone(),
    };
    let inputs: Vec<ValueId> = inputs.iter().enumerate().map(|entry| b.input(port(entry))).collect();
    for (index, y) in body(&mut b, &inputs).unwrap().into_iter().enumerate() {
        b.output(&format!("y{index}"), Element::Float32, y);
    }
    b.finish()
}

/// Requires the reference's very numbers, and gives them.
fn assert_exact(graph: &Graph, inputs: &[Tensor], precision: Precision) -> Vec<Tensor> {
    let actual = Opener::new(precision, Own).infer(graph, inputs).unwrap();
    let expected = reference::run(graph, inputs).unwrap();
    assert_eq!(testkit::cases::compare(graph.outputs(), &actual, &expected, 0.0), Ok(()));
    actual
}

#[test]
fn a_large_position_is_exact_among_floats_in_fp16() {
    on(NANO, || {
        let mut scores = noise(&[1, 8400], 1.0);
        (scores.data[8399], scores.data[4099]) = (3.0, 2.0);
        let inputs = [scores];
        let tail = graph(&inputs, |b, x| {
            let results = b.push_all(Op::TopK { axis: 1, k: 2 }, x)?;
            let joined = b.push(Op::Concat { axis: 1 }, &results)?;
            Ok(vec![b.gather(joined, 1, [3, 0, 2])?])
        });
        assert_eq!(assert_exact(&tail, &inputs, Fp16)[0].data, [4099.0, 3.0, 8399.0]);

        let inputs = [noise(&[8400], 1.0), Tensor::new([2], vec![8399.5, 2049.25])];
        let from_floats = graph(&inputs, |b, x| {
            let positions = b.unary(Unary::Floor, x[1])?;
            let positions = b.gather(positions, 0, [1, 0])?;
            Ok(vec![b.push(Op::Gather { axis: 0 }, &[x[0], positions])?])
        });
        assert_exact(&from_floats, &inputs, Fp16);
    });
}

#[test]
fn top_k_takes_the_first_of_equals_and_passes_nan_on() {
    on(ORIN, || {
        for (shape, axis, k) in [
            ([3, 3000], 1, 700),
            ([2, 9000], 1, 300),
            ([2, 1500], 1, 1100),
            ([70, 9], 1, 9),
            ([33, 5], 0, 1),
            ([4, 1], 1, 1),
        ] {
            // Rounding leaves few levels, and zeros of both signs.
            let mut x = noise(&shape, 2.0).map(|x| x.round());
            x.data[..3].copy_from_slice(&[f32::NEG_INFINITY, f32::INFINITY, -0.0]);
            *x.data.last_mut().unwrap() = f32::NAN;
            let inputs = [x];
            assert_exact(&graph(&inputs, |b, x| b.push_all(Op::TopK { axis, k }, x)), &inputs, Fp32);
        }
    });
}

/// The emulator faults on any read outside an allocation.
#[test]
fn bad_indices_and_points_read_nothing() {
    on(ORIN, || {
        let bad = vec![3.0, -4.0, 4.0, -5.0, 1e9, -3e38, f32::INFINITY, f32::NAN];
        let inputs = [Tensor::new([4], vec![1.0, 2.0, 3.0, 4.0]), Tensor::new([8], bad)];
        let picks = graph(&inputs, |b, x| {
            let indices = b.cast(x[1], DType::Int);
            let sampled = [b.reshape(x[0], [1, 1, 2, 2])?, b.reshape(x[1], [1, 1, 4, 2])?];
            Ok(vec![
                b.push(Op::Gather { axis: 0 }, &[x[0], indices])?,
                b.push(Op::GatherElements { axis: 0 }, &[x[0], indices])?,
                b.push(Op::GridSample { align_corners: true }, &sampled)?,
            ])
        });
        let picked = &assert_exact(&picks, &inputs, Fp16)[0].data;
        assert!(picked[..2] == [4.0, 1.0] && picked[2..].iter().all(|x| x.is_nan()), "{picked:?}");
    });
}

#[test]
fn an_overflow_shows_though_the_graph_hides_nan() {
    on(ORIN, || {
        let inputs = [Tensor::new([1, 2, 1, 1], vec![300.0, 1.0])];
        let hiding = graph(&inputs, |b, x| {
            let large = b.with_number(Mul, x[0], 1000.0)?;
            let layer = [
                large,
                b.tensor(Tensor::new([1, 2, 1, 1], vec![0.5; 2])),
                b.tensor(Tensor::new([1], vec![0.0])),
            ];
            let sum = b.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &layer)?;
            let y = b.binary(Sub, sum, sum)?;
            let choice = [b.unary(Unary::IsNaN, y)?, b.scalar(0.0), y];
            Ok(vec![b.pointwise(Op::Select, &choice)?])
        });
        assert_eq!(assert_exact(&hiding, &inputs, Fp32)[0].data, [0.0]);
        assert!(Opener::new(Fp16, Own).infer(&hiding, &inputs).unwrap()[0].data[0].is_nan());
    });
}

#[test]
fn a_norm_and_its_gain_are_one_kernel() {
    on(ORIN, || {
        let layer = graph(&[noise(&[2, 7, 96], 1.0)], |b, x| {
            let normal = b.push(Op::Norm { axes: vec![2], centre: true, epsilon: 1e-5 }, x)?;
            let gain = b.tensor(noise(&[96], 1.0));
            Ok(vec![b.binary(Mul, normal, gain)?])
        });
        assert_eq!(Opener::new(Fp16, Own).check(&layer).0, "Norm\n");
    });
}
