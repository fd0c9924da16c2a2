//! Whole operators are found in each exporter's spelling, and they, types and names survive storing.

use jdeploy_graph::export::{self, Format};
use jdeploy_graph::import::{Options, Source};
use jdeploy_graph::{DType, Graph, Op, Tensor, npy, reference, rewrite};
use report::Kind;
use testkit::cases::{self, FP32, Loaded, Set};

fn case(name: &str) -> Option<Loaded> {
    Some(cases::list(Set::Operators)?.iter().find(|case| case.name == name).unwrap().load().unwrap())
}

fn stored(graph: &Graph) -> Graph {
    let file = Source::parse(export::write(graph, Format::STORED).bytes).unwrap();
    file.import(&Options::default()).unwrap().graph
}

fn operators(graph: &Graph) -> Vec<Op> {
    graph.nodes().iter().map(|node| node.op.clone()).collect()
}

#[test]
fn each_spelling_becomes_one_operator_and_is_stored_as_that() {
    let Some(Loaded { graph, .. }) = case("spellings") else { return };
    for port in graph.outputs() {
        let part = graph.with_outputs(&[&port.name]).unwrap();
        let names: Vec<String> = operators(&part).iter().map(Op::name).collect();
        assert_eq!(names, [port.name.split('_').next().unwrap()], "{}", port.name);
        assert_eq!(operators(&stored(&part)), operators(&part), "{}", port.name);
    }
}

#[test]
fn a_transformer_block_keeps_its_layers_until_a_backend_lacks_them() {
    let Some(Loaded { graph, inputs, expected }) = case("transformer_block") else { return };
    let census = |graph: &Graph| {
        let count = |name| operators(graph).iter().filter(|op| op.name() == name).count();
        ["Linear", "Norm", "Gelu", "Attention"].map(count)
    };
    assert_eq!(census(&graph), [8, 4, 1, 1]);
    assert_eq!(census(&stored(&graph)), [8, 4, 1, 1]);
    assert_eq!(census(&rewrite::for_tensorrt(&graph, (10, 3), true).unwrap().0), [8, 4, 1, 1]);
    assert_eq!(census(&rewrite::for_tensorrt(&graph, (8, 2), true).unwrap().0), [0, 0, 1, 1]);

    let parts = rewrite::decompose(&graph, |_, _| true).unwrap();
    assert_eq!(census(&parts), [0; 4]);
    let actual = reference::run(&parts, &inputs).unwrap();
    assert_eq!(cases::compare(graph.outputs(), &actual, &expected, FP32), Ok(()));
}

#[test]
fn a_name_means_the_same_tensor_after_every_rewrite() {
    let Some(all) = cases::list(Set::Operators) else { return };
    let (mut named, mut kept) = (0, 0);
    for case in all {
        let Loaded { graph, inputs, .. } = case.load().unwrap();
        let source = Source::open(&case.model()).unwrap().translate(&Options::default()).unwrap().graph;
        let copy = stored(&graph);
        let names: Vec<&str> = copy.named_values().map(|(name, _)| name).collect();
        let names: Vec<&str> =
            names.into_iter().filter(|name| source.with_outputs(&[name]).is_ok()).collect();
        named += graph.named_values().count();
        kept += names.len();
        let [before, after] = [&source, &copy].map(|graph| graph.with_outputs(&names).unwrap());
        assert_eq!(before.outputs(), after.outputs(), "{}", case.name);
        let [expected, actual] = [&before, &after].map(|graph| reference::run(graph, &inputs).unwrap());
        assert_eq!(cases::compare(before.outputs(), &actual, &expected, FP32), Ok(()), "{}", case.name);
    }
    assert!(kept * 100 >= named * 98, "{kept} of {named} names are stored");
}

#[test]
fn a_tap_has_its_type_and_takes_only_what_it_needs() {
    let Some(Loaded { graph, .. }) = case("top_k") else { return };
    let tapped = stored(&graph).with_outputs(&["TopK0.1", "TopK0.0"]).unwrap();
    assert_eq!(operators(&tapped), [Op::TopK { axis: 1, k: 300 }]);
    let types: Vec<DType> = tapped.output_values().iter().map(|&id| tapped.dtype(id)).collect();
    assert_eq!(types, [DType::Int, DType::Float]);
    let error = graph.with_outputs(&["absent"]).unwrap_err();
    assert!(error.kind == Kind::Input && error.message.contains("`absent`"), "{error}");
}

#[test]
fn a_graph_of_the_first_format_imports_with_none_of_its_made_up_names() {
    let fixtures = testkit::checkout("tests/data/fixtures/format-1");
    let import =
        |path: &str| Source::open(&fixtures.join(path)).unwrap().import(&Options::default()).unwrap().graph;
    let (old, source) = (import("store/models/colours/1/graph.onnx"), import("colours.onnx"));
    assert!(old.named_values().all(|(name, _)| name == old.outputs()[0].name));
    let expected = npy::read(&fixtures.join("store/models/colours/1/expected-0.npy")).unwrap();
    assert_eq!(old.outputs()[0].shape, expected.shape);

    let port = &old.inputs()[0];
    let inputs = [Tensor::new(&*port.shape, (0..port.elements()).map(|i| (i as f32).sin()).collect())];
    assert_eq!(reference::run(&old, &inputs).unwrap(), reference::run(&source, &inputs).unwrap());
}
