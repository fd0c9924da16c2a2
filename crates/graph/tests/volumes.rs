//! A cost volume that is written by slices costs no constants, and no copy of the whole for each slice.

use jdeploy_graph::Op;
use jdeploy_graph::import::{Options, Source};
use testkit::cases::{self, Set};

#[test]
fn both_exporters_cost_volumes_become_one_concatenation() {
    let Some(all) = cases::list(Set::Operators) else { return };
    let case = all.iter().find(|case| case.name == "cost_volumes").unwrap();
    let source = Source::open(&case.model()).unwrap();
    for output in ["traced", "exported"] {
        // Writing out the coordinates of the three slices would take several times as much.
        let options = Options { output: Some(output.into()), budget: 10_000, ..Options::default() };
        let graph = source.import(&options).unwrap().graph;
        assert_eq!(graph.parameters(), 0, "{output}");
        let whole = graph.outputs()[0].elements();
        let large =
            graph.nodes().iter().filter(|node| graph.shape(node.output()).iter().product::<usize>() >= whole);
        assert_eq!(large.map(|node| &node.op).collect::<Vec<_>>(), [&Op::Concat { axis: 2 }], "{output}");
    }
}
