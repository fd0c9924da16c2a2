//! The reference interpreter on the shared cases, as imported and as a release stores them.

use jdeploy_graph::export::{self, Format};
use jdeploy_graph::import::{Options, Source};
use jdeploy_graph::{Graph, Tensor, reference, rewrite};
use report::Result;
use testkit::cases::{self, Case, FP32, Set};

/// How many of ONNX's node tests pass. A refusal is no wrong number, but must not spread unseen.
const NODE_TESTS_PASSED: usize = 987;

fn stored(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let copy = Source::parse(export::write(graph, Format::STORED).bytes)?.import(&Options::default())?.graph;
    assert_eq!((copy.inputs(), copy.outputs()), (graph.inputs(), graph.outputs()));
    reference::run(&copy, inputs)
}

#[test]
fn operators_and_architectures_match_onnx_runtime() {
    for set in [Set::Operators, Set::Architectures] {
        let Some(all) = cases::list(set) else { return };
        cases::run(&all, FP32, reference::run).assert_all_passed();
        cases::run(&all, FP32, stored).assert_all_passed();
    }
}

#[test]
fn node_tests_pass_or_are_refused() {
    let Some(mut all) = cases::list(Set::Conformance) else { return };
    all.retain(|case| !case.is_light());
    let tally = cases::run(&all, FP32, reference::run);
    println!("{tally}");
    tally.assert_none_wrong(NODE_TESTS_PASSED);
    cases::run(&all, FP32, stored).assert_none_wrong(tally.passed.len());
}

#[test]
fn node_tests_pass_as_tensorrt_is_given_them() {
    let Some(mut all) = cases::list(Set::Conformance) else { return };
    all.retain(|case| !case.is_light());
    for version in [(8, 0), (10, 3)] {
        let tally = cases::run(&all, FP32, |graph, inputs| {
            reference::run(&rewrite::for_tensorrt(graph, version, false)?.0, inputs)
        });
        tally.assert_none_wrong(NODE_TESTS_PASSED);
    }
}

#[test]
fn light_networks_import_and_the_small_ones_run() {
    let Some(all) = cases::list(Set::Conformance) else { return };
    let affordable = |case: &&Case| {
        let loaded = case.load().unwrap_or_else(|error| panic!("{}: {error}", case.name));
        assert_eq!(loaded.graph.outputs()[0].shape, loaded.expected[0].shape, "{}", case.name);
        loaded.graph.multiply_adds() < testkit::rounds(400_000_000, usize::MAX) as u64
    };
    let light: Vec<_> = all.iter().filter(|case| case.is_light()).collect();
    assert_eq!(light.len(), 9);
    cases::run(light.into_iter().filter(affordable), FP32, reference::run).assert_all_passed();
}
