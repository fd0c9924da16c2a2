//! Which task a model is taken for, and when the user is asked.

use graph::{Binary, Builder, Op, Reduction, Tensor, Unary, ValueId};
use jdeploy_tasks::grounds::{self, Subject};
use report::Result;

use testkit::folder::{Folder, refused};

type Body = fn(&mut Builder, ValueId) -> Result<ValueId>;

/// The task, with a question mark if it has no ground.
fn task(folder: &Folder, flags: &str) -> String {
    let interface = folder.load(flags).unwrap().interface;
    format!("{}{}", interface.task, if interface.is_open(Subject::Task) { "?" } else { "" })
}

/// Fails the test unless what a script is told of the model holds `text`.
#[track_caller]
fn asks(folder: &Folder, flags: &str, text: &str) {
    refused(Err::<(), _>(grounds::refusal(&folder.load(flags).unwrap().interface.open)), text);
}

/// A model whose output is what `body` makes of one channel of any sign.
fn map(body: Body) -> Folder {
    Folder::with(&[1, 3, 4, 6], |b, x| b.reduce(Reduction::Mean, x, &[1]).and_then(|x| body(b, x)))
}

/// A model whose output is what `body` makes of a fully connected layer of `width`.
fn row(width: usize, body: Body) -> Folder {
    Folder::with(&[1, 3, 4, 6], |b, x| {
        let weights =
            b.tensor(Tensor::new([width, 72], (0..72 * width).map(|at| (at % 7) as f32 - 3.0).collect()));
        let bias = b.tensor(Tensor::new([width], vec![0.5; width]));
        let flat = b.reshape(x, [1, 72])?;
        b.push(Op::Linear, &[flat, weights, bias]).and_then(|x| body(b, x))
    })
}

fn scaled_sigmoid(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    b.unary(Unary::Sigmoid, x).and_then(|x| b.with_number(Binary::Mul, x, 80.0))
}

#[test]
fn one_channel_is_depth_only_where_the_graph_shows_it() {
    let rows: [(Body, &str); 6] = [
        (|_, x| Ok(x), "segment?"),
        (|b, x| b.unary(Unary::Sigmoid, x), "segment?"),
        (|b, x| b.unary(Unary::Relu, x), "depth"),
        (|b, x| b.unary(Unary::Exp, x).and_then(|x| b.with_number(Binary::Mul, x, 2.0)), "depth"),
        (|b, x| b.with_number(Binary::Greater, x, 0.0), "segment"),
        (
            |b, x| b.with_number(Binary::Greater, x, 0.0).and_then(|x| b.with_number(Binary::Mul, x, 255.0)),
            "segment?",
        ),
    ];
    for (index, (body, expected)) in rows.into_iter().enumerate() {
        assert_eq!(task(&map(body), ""), expected, "row {index}");
    }
}

#[test]
fn what_is_no_mask_asks_for_its_task() {
    asks(&map(scaled_sigmoid), "", "never negative and is no probability");
    assert_eq!(task(&map(scaled_sigmoid), ""), "depth?");
    asks(&map(|b, x| b.unary(Unary::Relu, x)), "labels = ['road']", "--task depth");
    let heads = map(|b, x| b.unary(Unary::Sigmoid, x).and_then(|p| b.push(Op::Concat { axis: 1 }, &[p, x])));
    asks(&heads, "output_layout = 'nchw'", "heads of different ranges");
    assert_eq!(task(&heads, "task = 'raw'"), "raw");
    let alike = map(|b, x| b.unary(Unary::Neg, x).and_then(|n| b.push(Op::Concat { axis: 1 }, &[n, x])));
    assert_eq!(task(&alike, "output_layout = 'nchw'"), "segment?");
}

#[test]
fn settings_outrank_the_evidence() {
    let relu = map(|b, x| b.unary(Unary::Relu, x));
    // A card that version 0.1 wrote has `scores`.
    assert_eq!([task(&relu, "scores = 'logits'"), task(&relu, "task = 'segment'")], ["segment"; 2]);
    assert_eq!(task(&map(scaled_sigmoid), "task = 'depth'"), "depth");
    assert_eq!(task(&map(|_, x| Ok(x)), "labels = ['road']"), "segment");
    refused(relu.load("task = 'classify'"), "no row of classes");
    refused(relu.load("task = 'embed'"), "no vector");
    refused(relu.load("task = 'dept'"), "classify, segment, detect, depth, embed, text, points, raw");
    refused(row(4, |_, x| Ok(x)).load("task = 'depth'"), "a map of one channel");
}

#[test]
fn a_row_is_an_embedding_only_where_the_graph_shows_it() {
    let unit_length: Body = |b, x| {
        let length = b.push(Op::Length { axes: vec![1], mean: false, epsilon: 0.0 }, &[x])?;
        let guarded = b.unary(Unary::Clip { min: 1e-12, max: f32::MAX }, length)?;
        b.binary(Binary::Div, x, guarded)
    };
    let rows: [(usize, Body, &str); 6] = [
        (128, |_, x| Ok(x), "classify?"),
        (128, |b, x| b.push(Op::Softmax { axis: 1 }, &[x]), "classify"),
        (128, |b, x| b.unary(Unary::Relu, x), "embed"),
        (10, |b, x| b.unary(Unary::Relu, x), "classify?"),
        (10, |b, x| b.push(Op::Norm { axes: vec![1], centre: true, epsilon: 1e-5 }, &[x]), "embed"),
        (10, unit_length, "embed"),
    ];
    for (index, (width, body, expected)) in rows.into_iter().enumerate() {
        assert_eq!(task(&row(width, body), ""), expected, "row {index}");
    }
    assert_eq!(task(&row(2, unit_length), "labels = ['a', 'b']"), "classify");
}

#[test]
fn a_model_that_takes_no_picture_is_raw() {
    let model = Folder::shaped(&[1, 128], &[1, 4]).load("").unwrap();
    assert!(model.interface.task.name == "raw" && model.interface.recipe.is_none() && model.notes.is_empty());
}
