//! A graph for a batch gives each sample what the graph for one does.

use jdeploy_graph::rewrite::{with_batch, without_batch};
use jdeploy_graph::{Graph, Tensor, reference};
use report::Result;
use testkit::cases::{self, FP32, Set};

/// The outputs for `inputs` in the middle of a batch of three, whose other samples are those numbers backwards.
fn in_a_batch(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let batched = with_batch(graph, 3)?;
    let among_others = |(own, port): (&Tensor, &jdeploy_graph::Port)| {
        let other: Vec<f32> = own.data.iter().rev().copied().collect();
        Tensor::new(port.shape.clone(), [&other[..], &own.data, &other].concat())
    };
    let outputs =
        reference::run(&batched, &inputs.iter().zip(batched.inputs()).map(among_others).collect::<Vec<_>>())?;
    let middle = |(all, port): (Tensor, &jdeploy_graph::Port)| {
        Tensor::new(port.shape.clone(), all.data[port.elements()..][..port.elements()].to_vec())
    };
    Ok(outputs.into_iter().zip(graph.outputs()).map(middle).collect())
}

#[test]
fn every_operator_runs_in_a_batch() {
    let Some(all) = cases::list(Set::Operators) else { return };
    cases::run(&all, FP32, in_a_batch).assert_all_passed();
}

#[test]
fn a_batch_shares_the_weights_of_a_recurrent_layer() {
    let Some(all) = cases::list(Set::Operators) else { return };
    let case = all.iter().find(|case| case.name == "recurrent_layers").unwrap();
    let graph = case.load().unwrap().graph.with_outputs(&["wide"]).unwrap();
    let [one, many] = [&graph, &with_batch(&graph, 16).unwrap()].map(Graph::parameters);
    assert!(many < 2 * one, "{one} weights have become {many}");
}

#[test]
fn random_graphs_run_in_a_batch() {
    cases::random::check(0..testkit::rounds(2000, 100_000), FP32, in_a_batch);
}

#[test]
fn an_exports_batch_is_taken_out_again() {
    let mut lean = 0;
    cases::random::check(0..testkit::rounds(1000, 50_000), FP32, |graph, inputs| {
        let (single, repeats) = without_batch(&with_batch(graph, 4)?, 4)?;
        lean += usize::from(!repeats);
        let shaped = |(tensor, port): (&Tensor, &jdeploy_graph::Port)| {
            Tensor::new(port.shape.clone(), tensor.data.clone())
        };
        let outputs =
            reference::run(&single, &inputs.iter().zip(single.inputs()).map(shaped).collect::<Vec<_>>())?;
        Ok(outputs.iter().zip(graph.outputs()).map(shaped).collect())
    });
    assert!(lean > 0, "every graph still does the work of its whole batch");
}
