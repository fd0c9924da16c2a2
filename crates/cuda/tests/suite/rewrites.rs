//! Graphs that the compiler computes in other steps than they are written in.

use engine::Precision::{self, Fp16, Fp32};
use graph::Binary::{Add, Mul};
use graph::{Builder, Coordinates, Element, Graph, Op, Pooling, Reduction, Resize, Unary, ValueId, Window};
use jdeploy_cuda::Convolutions::Own;
use testkit::emulator::{Model, NANO, ORIN, XAVIER};

use crate::graphs::{conv, deformable_attention, linear_attention, network, pointwise};
use crate::steps::{on_an_orin, operations};
use crate::{Opener, noise, on};

const LINEAR: Resize = Resize::Linear(Coordinates::HalfPixel);

fn activated(b: &mut Builder, x: ValueId, filters: usize) -> ValueId {
    let y = pointwise(b, x, filters);
    b.unary(Unary::Relu, y).unwrap()
}

fn linear(b: &mut Builder, x: ValueId, filters: usize) -> ValueId {
    let depth = *b.shape(x).last().unwrap();
    let weights = b.tensor(noise(&[filters, depth], 1.0 / (depth as f32).sqrt()));
    let bias = b.tensor(noise(&[filters], 1.0));
    b.push(Op::Linear, &[x, weights, bias]).unwrap()
}

fn multiply_adds(graph: &Graph) -> u64 {
    on_an_orin(graph).iter().map(|step| step.multiply_adds).sum()
}

/// Holds the results of `graphs` to the reference interpreter's.
fn check_on(model: Model, precision: Precision, graphs: &[Graph]) {
    on(model, || {
        for graph in graphs {
            Opener::new(precision, Own).check(graph);
        }
    });
}

/// Holds each graph's steps to the operations beside it, and its results to the reference interpreter's.
fn check(cases: &[(Graph, &str)]) {
    for (graph, expected) in cases {
        assert_eq!(operations(graph), *expected);
    }
    check_on(ORIN, Fp16, &cases.iter().map(|(graph, _)| graph.clone()).collect::<Vec<_>>());
}

#[test]
fn a_pointwise_layer_runs_before_an_upsampling_and_after_a_mean() {
    let upsampled = network(&[2, 16, 5, 7], |b, x| {
        let large = b.push(Op::Resize { size: [12, 15], mode: LINEAR }, &[x]).unwrap();
        activated(b, large, 8)
    });
    let pooled = |padding: usize| {
        network(&[1, 16, 8, 6], |b, x| {
            let y = pointwise(b, x, 8);
            let window = Window { strides: [2, 2], before: [padding; 2], ..Window::dense([2, 2]) };
            b.push(Op::Pool { window, pooling: Pooling::Mean }, &[y]).unwrap()
        })
    };
    check(&[
        (upsampled, "copy Conv Resize"),
        (pooled(0), "AveragePool Conv"),
        (pooled(1), "copy Conv AveragePool"),
    ]);
}

#[test]
fn layers_with_no_activation_between_them_become_one_where_that_is_less_work() {
    let two_layers = |between: usize, is_read_twice: bool| {
        network(&[1, 16, 6, 6], |b, x| {
            let inner = conv(b, x, between, Window { before: [1, 0], ..Window::dense([3, 2]) });
            if is_read_twice {
                b.output("inner", Element::Float32, inner);
            }
            pointwise(b, inner, 24)
        })
    };
    let with_turned_picture = network(&[1, 16, 6, 6], |b, x| {
        let inner = pointwise(b, x, 32);
        let turned = b.transpose(inner, [0, 1, 3, 2]).unwrap();
        pointwise(b, turned, 24)
    });
    check(&[
        (two_layers(32, false), "copy Conv"),
        (two_layers(8, false), "copy Conv Conv"),
        (two_layers(32, true), "copy Conv copy Conv"),
        (with_turned_picture, "copy Conv copy Conv"),
    ]);
}

#[test]
fn a_sum_of_two_layers_is_one_layer() {
    let of_one_input = |dilation: usize| {
        network(&[1, 16, 9, 7], |b, x| {
            let strides = [2, 2];
            let padding = [dilation; 2];
            let window =
                Window { kernel: [3, 3], strides, dilations: padding, before: padding, after: padding };
            let narrow = conv(b, x, 24, Window { strides, ..Window::dense([1, 1]) });
            let wide = conv(b, x, 24, window);
            b.binary(Add, narrow, wide).unwrap()
        })
    };
    let of_two_inputs = network(&[2, 8, 5, 7], |b, x| {
        let first = activated(b, x, 16);
        let second = activated(b, first, 8);
        let left = pointwise(b, first, 32);
        let right = pointwise(b, second, 32);
        b.binary(Add, left, right).unwrap()
    });
    check(&[
        (of_one_input(1), "copy Conv"),
        (of_one_input(2), "copy Conv Conv"),
        (of_two_inputs, "copy Conv Conv Conv"),
    ]);
}

/// SegFormer's head.
#[test]
fn a_layer_of_upsampled_parts_runs_on_each_part_at_its_own_size() {
    let graph = network(&[1, 8, 32, 32], |b, x| {
        let window = Window { strides: [4, 4], ..Window::dense([4, 4]) };
        let small = b.push(Op::Pool { window, pooling: Pooling::Max }, &[x]).unwrap();
        let tokens = b.reshape(small, [1, 8, 64]).unwrap();
        let tokens = b.transpose(tokens, [0, 2, 1]).unwrap();
        let wide = linear(b, tokens, 1200);
        let wide = b.transpose(wide, [0, 2, 1]).unwrap();
        let wide = b.reshape(wide, [1, 1200, 8, 8]).unwrap();
        let large = b.push(Op::Resize { size: [32, 32], mode: LINEAR }, &[wide]).unwrap();
        let parts = b.push(Op::Concat { axis: 1 }, &[x, large]).unwrap();
        activated(b, parts, 128)
    });
    assert_eq!(multiply_adds(&graph), 128 * 8 * (32 * 32 + 8 * 8));
    check_on(ORIN, Fp16, &[graph]);
}

#[test]
fn a_linear_attention_is_one_step_that_cannot_overflow() {
    check(&[
        (linear_attention(16, true, Unary::Relu), "copy Conv linear attention Conv"),
        (linear_attention(32, false, Unary::Relu), "copy Conv linear attention Conv"),
        (linear_attention(8, true, Unary::Abs), "copy Conv element-wise element-wise linear attention Conv"),
    ]);
}

#[test]
fn a_linear_attention_is_right_with_channels_first() {
    check_on(NANO, Fp32, &[linear_attention(64, false, Unary::Relu)]);
}

#[test]
fn a_deformable_attention_samples_all_levels_in_one_step() {
    check(&[(deformable_attention(), "MaxPool deformable sampling")]);
}

#[test]
fn a_channel_shuffle_is_stored_by_the_layers_before_it() {
    let graph = network(&[2, 8, 5, 6], |b, x| {
        let halves = [activated(b, x, 12), pointwise(b, x, 12)];
        let y = b.push(Op::Concat { axis: 1 }, &halves).unwrap();
        let y = b.reshape(y, [2, 2, 12, 5, 6]).unwrap();
        let y = b.transpose(y, [0, 2, 1, 3, 4]).unwrap();
        let y = b.reshape(y, [2, 24, 5, 6]).unwrap();
        pointwise(b, y, 8)
    });
    check(&[(graph, "copy Conv Conv Conv")]);
}

/// As in MobileViT, whose attention is among the pixels that have one place in their patches of 2x2.
#[test]
fn cutting_a_picture_into_patches_and_joining_them_take_a_copy_each() {
    let graph = network(&[2, 8, 6, 10], |b, x| {
        let y = activated(b, x, 16);
        let y = b.reshape(y, [2 * 16 * 3, 2, 5, 2]).unwrap();
        let y = b.transpose(y, [0, 2, 1, 3]).unwrap();
        let y = b.reshape(y, [2, 16, 15, 4]).unwrap();
        let y = b.transpose(y, [0, 3, 2, 1]).unwrap();
        let y = b.push(Op::Softmax { axis: 2 }, &[y]).unwrap();
        let y = b.transpose(y, [0, 3, 2, 1]).unwrap();
        let y = b.reshape(y, [2 * 16 * 3, 5, 2, 2]).unwrap();
        let y = b.transpose(y, [0, 2, 1, 3]).unwrap();
        let y = b.reshape(y, [2, 16, 6, 10]).unwrap();
        conv(b, y, 8, Window::dense([3, 3]))
    });
    check(&[(graph, "copy Conv copy Softmax copy Conv")]);
}

#[test]
fn a_constant_that_is_stored_like_the_result_is_right() {
    let graph = network(&[2, 8, 5, 6], |b, x| {
        let y = activated(b, x, 24);
        let positions = b.tensor(noise(&[1, 24, 5, 6], 1.0));
        let y = b.binary(Add, y, positions).unwrap();
        let columns = b.tensor(noise(&[1, 24, 1, 6], 1.0));
        let y = b.binary(Add, y, columns).unwrap();
        pointwise(b, y, 8)
    });
    check(&[(graph, "copy Conv Conv")]);
}

#[test]
fn the_projections_of_an_attention_are_one_layer() {
    let graph = network(&[1, 20, 24], |b, x| {
        let parts = [16, 16, 32].map(|filters| linear(b, x, filters));
        b.push(Op::Attention { scale: 0.25 }, &parts).unwrap()
    });
    check(&[(graph, "copy Conv Attention")]);
}

/// A thread takes several rows only where the result is large enough to fill the GPU.
#[test]
fn an_upsampling_is_right_in_both_layouts() {
    let modes =
        [Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric].map(Resize::Linear);
    let graphs = modes.map(|mode| {
        network(&[2, 16, 13, 20], |b, x| {
            let large = b.push(Op::Resize { size: [61, 68], mode }, &[x]).unwrap();
            b.output("planes", Element::Float32, large);
            let large = b.push(Op::Resize { size: [61, 68], mode }, &[x]).unwrap();
            let large = b.unary(Unary::Abs, large).unwrap();
            b.reduce(Reduction::Max, large, &[1]).unwrap()
        })
    });
    check_on(ORIN, Fp16, &graphs);
}

/// As PyTorch exports it, with a gain, a bias and a SiLU. The mean is far larger than the deviation.
fn group_norm(shape: [usize; 4], groups: usize) -> Graph {
    network(&[shape[0], 8, shape[2], shape[3]], |b, x| {
        let y = pointwise(b, x, shape[1]);
        let y = b.with_number(Add, y, 6.0).unwrap();
        let y = b.reshape(y, [shape[0], groups, shape[1..].iter().product::<usize>() / groups]).unwrap();
        let y = b.push(Op::Norm { axes: vec![2], centre: true, epsilon: 1e-5 }, &[y]).unwrap();
        let of_groups = b.tensor(noise(&[1, groups, 1], 1.0));
        let y = b.binary(Add, y, of_groups).unwrap();
        let y = b.reshape(y, shape).unwrap();
        let gain = b.tensor(noise(&[1, shape[1], 1, 1], 1.0));
        let y = b.binary(Mul, y, gain).unwrap();
        let gate = b.unary(Unary::Sigmoid, y).unwrap();
        let y = b.binary(Mul, y, gate).unwrap();
        pointwise(b, y, 8)
    })
}

/// The first picture is too small for the norm's two kernels.
#[test]
fn a_group_norm_copies_nothing() {
    let cases = [
        ([1, 16, 5, 6], 4),
        ([2, 24, 19, 21], 1),
        ([2, 48, 19, 21], 3),
        ([1, 24, 27, 29], 12),
        ([2, 24, 33, 35], 24),
    ];
    check(&cases.map(|(shape, groups)| (group_norm(shape, groups), "copy Conv Norm Conv")));
}

#[test]
fn a_norm_of_a_whole_plane_is_right_in_both_layouts() {
    let graphs = [true, false].map(|centre| {
        network(&[1, 6, 50, 60], |b, x| {
            let norm = Op::Norm { axes: vec![2, 3], centre, epsilon: 1e-5 };
            let y = b.push(norm.clone(), &[x]).unwrap();
            let y = pointwise(b, y, 16);
            b.push(norm, &[y]).unwrap()
        })
    });
    check_on(ORIN, Fp16, &graphs);
    check_on(XAVIER, Fp16, &graphs);
}

#[test]
fn narrow_groups_are_merged_into_groups_of_16_channels_or_more() {
    for (groups, depth, filters, merged_depth) in
        [(8, 4, 4, 16), (16, 1, 2, 16), (16, 3, 5, 24), (3, 4, 4, 4)]
    {
        let graph = network(&[1, groups * depth, 7, 6], |b, x| {
            let weights = b.tensor(noise(&[groups * filters, depth, 3, 3], 0.3));
            let bias = b.tensor(noise(&[groups * filters], 1.0));
            b.push(Op::Conv { window: Window::dense([3, 3]), groups }, &[x, weights, bias]).unwrap()
        });
        assert_eq!(multiply_adds(&graph), (5 * 4 * groups * filters * merged_depth * 9) as u64);
        check_on(ORIN, Fp16, &[graph]);
    }
}

#[test]
fn the_layers_before_a_concatenation_apply_the_operators_after_it() {
    let joined = |is_read_twice: bool| {
        network(&[2, 8, 5, 6], |b, x| {
            let first = pointwise(b, x, 8);
            let second = activated(b, if is_read_twice { first } else { x }, 16);
            let y = b.push(Op::Concat { axis: 1 }, &[first, second]).unwrap();
            let gain = b.tensor(noise(&[1, 24, 1, 1], 1.0));
            let y = b.binary(Mul, y, gain).unwrap();
            let y = b.unary(Unary::Relu, y).unwrap();
            pointwise(b, y, 8)
        })
    };
    let head = network(&[2, 8, 5, 6], |b, x| {
        let levels = [1, 3].map(|side| {
            let y = conv(b, x, 16, Window::dense([side; 2]));
            b.reshape(y, [2, 16, (6 - side) * (7 - side)]).unwrap()
        });
        let y = b.push(Op::Concat { axis: 2 }, &levels).unwrap();
        let y = b.unary(Unary::Sigmoid, y).unwrap();
        b.reduce(Reduction::Max, y, &[1]).unwrap()
    });
    check(&[
        (joined(false), "copy Conv Conv Conv"),
        (joined(true), "copy Conv Conv element-wise Conv"),
        (head, "copy Conv Conv ReduceMax"),
    ]);
}

#[test]
fn large_windows_are_right_on_a_picture_and_on_features() {
    let graph = network(&[1, 3, 20, 24], |b, x| {
        let window = Window { before: [4, 4], after: [4, 4], ..Window::dense([9, 9]) };
        let y = conv(b, x, 32, window);
        let y = b.unary(Unary::Relu, y).unwrap();
        conv(b, y, 3, window)
    });
    check(&[(graph, "Pad Conv Conv")]);
}

#[test]
fn a_wide_fully_connected_layer_is_right() {
    check(&[(network(&[1, 264, 1, 1], |b, x| activated(b, x, 1004)), "copy Conv")]);
}

#[test]
fn an_odd_number_of_channels_is_padded_to_whole_vectors() {
    let window = Window { before: [1; 2], after: [1; 2], ..Window::dense([3, 3]) };
    let with_picture = |is_picture_first: bool| {
        network(&[2, 3, 6, 7], |b, picture| {
            let features = activated(b, picture, 16);
            let parts = if is_picture_first { [picture, features] } else { [features, picture] };
            let joined = b.push(Op::Concat { axis: 1 }, &parts).unwrap();
            conv(b, joined, 8, window)
        })
    };
    let alone = network(&[1, 13, 6, 7], |b, x| conv(b, x, 8, window));
    let graphs = [with_picture(false), with_picture(true), alone];
    for (graph, channels) in graphs.iter().zip([24, 24, 16]) {
        let pixels = 42 * graph.inputs()[0].shape[0] as u64;
        assert_eq!(on_an_orin(graph).last().unwrap().multiply_adds, pixels * 8 * 9 * channels);
    }
    check_on(ORIN, Fp16, &graphs);
}
