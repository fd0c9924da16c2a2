//! Weights that stay in the model's file until something reads them.

use std::fs;
use std::path::{Path, PathBuf};

use jdeploy_graph::export::{self, Format};
use jdeploy_graph::import::{Options, Source};
use jdeploy_graph::{Constant, Element, Graph, bounds, proto};
use prost::Message;
use report::{Kind, Result};

const SIDE: usize = 200;

fn tensor(name: &str, shape: &[usize], element: impl Fn(usize) -> f32) -> proto::Tensor {
    let elements: Vec<f32> = (0..shape.iter().product()).map(element).collect();
    proto::Tensor::new(name, Element::Float32, shape, Element::Float32.encode(&elements))
}

/// A product with weights, a scale that import folds into those, and a product with whole numbers.
fn model(change: impl FnOnce(&mut proto::Tensor)) -> Vec<u8> {
    let mut initializer = vec![
        tensor("weights", &[SIDE, SIDE], |at| (at as f32 + 1.0).sin()),
        tensor("scales", &[SIDE], |at| 0.5 + at as f32),
        tensor("table", &[SIDE, SIDE], |at| (at % 3) as f32),
    ];
    change(&mut initializer[0]);
    let nodes = [("MatMul", "x", "weights", "a"), ("Mul", "a", "scales", "b"), ("MatMul", "b", "table", "y")];
    let node = nodes.map(|(operator, first, second, output)| proto::Node {
        op_type: operator.into(),
        input: vec![first.into(), second.into()],
        output: vec![output.into()],
        ..Default::default()
    });
    let [input, output] =
        ["x", "y"].map(|name| vec![proto::ValueInfo::new(name, Element::Float32, &[1, SIDE])]);
    let graph = Some(proto::Graph { node: node.into(), initializer, input, output, ..Default::default() });
    let opset_import = vec![proto::OperatorSet { domain: None, version: 18 }];
    proto::Model { ir_version: 8, graph, opset_import, ..Default::default() }.encode_to_vec()
}

fn write(folder: &Path, bytes: &[u8]) -> PathBuf {
    let path = folder.join("model.onnx");
    fs::write(&path, bytes).unwrap();
    path
}

fn import(path: &Path, defers_weights: bool) -> Result<Graph> {
    Ok(Source::open(path)?.import(&Options { defers_weights, ..Options::default() })?.graph)
}

fn weights(graph: &Graph) -> Vec<&Constant> {
    graph.nodes().iter().map(|node| graph.constant(node.inputs[1]).unwrap()).collect()
}

#[test]
fn deferring_changes_nothing_of_the_stored_graph() {
    let folder = tempfile::tempdir().unwrap();
    let path = write(folder.path(), &model(|_| ()));
    let whole = Source::parse(model(|_| ())).unwrap().import(&Options::default()).unwrap().graph;
    for defers in [false, true] {
        let graph = import(&path, defers).unwrap();
        assert_eq!(
            weights(&graph).iter().map(|each| each.is_deferred()).collect::<Vec<_>>(),
            [defers, false]
        );
        assert_eq!(bounds::of(&graph).last(), bounds::of(&whole).last());
        assert!(export::write(&graph, Format::STORED).bytes == export::write(&whole, Format::STORED).bytes);
    }
    let alone = |source: Source| source.self_contained(whole.inputs()).unwrap();
    assert!(alone(Source::open(&path).unwrap()) == alone(Source::parse(model(|_| ())).unwrap()));
}

#[test]
fn the_weights_are_those_of_the_file_that_was_opened() {
    let folder = tempfile::tempdir().unwrap();
    let path = write(folder.path(), &model(|_| ()));
    let [eager, deferred] = [false, true].map(|defers| import(&path, defers).unwrap());
    fs::remove_file(&path).unwrap();
    write(folder.path(), b"another file");
    assert!(weights(&deferred)[0][..] == weights(&eager)[0][..]);
}

#[test]
fn a_damaged_file_is_refused_before_any_weight_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let beyond_the_end = |tensor: &mut proto::Tensor| {
        let length = tensor.raw_data.take().unwrap().len() as u64;
        tensor.left_in_file = Some(proto::Span { offset: 1 << 40, length });
    };
    let cases = [
        (model(|_| ())[..100_000].to_vec(), "cut short"),
        (model(|tensor| tensor.dims[0] += 1), "but it holds 160000"),
        (model(beyond_the_end), "its place in the file is damaged"),
    ];
    for (bytes, reason) in cases {
        for defers in [false, true] {
            let error = import(&write(folder.path(), &bytes), defers).unwrap_err();
            assert!(error.kind == Kind::Input && error.message.contains(reason), "{error}");
        }
    }
}
