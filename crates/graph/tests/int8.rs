//! The layers of a quantised file are found again, and give the same results in integers.

use jdeploy_graph::export::{self, Format};
use jdeploy_graph::import::{Options, Source};
use jdeploy_graph::{Graph, Op, Tensor, int8, proto, reference, rewrite};
use prost::Message;
use testkit::int8::{QUANTISED_LAYERS, RESIDUALS, network};

fn import(file: Vec<u8>) -> Graph {
    Source::parse(file).unwrap().import(&Options::default()).unwrap().graph
}

fn stored(graph: &Graph) -> Graph {
    import(export::write(graph, Format::STORED).bytes)
}

/// The last bit of a sum can flip a step, and that flips a few more.
fn assert_alike(changed: &Graph, graph: &Graph) {
    let (port, mut random) = (&graph.inputs()[0], fastrand::Rng::with_seed(1));
    let inputs =
        [Tensor::new(&*port.shape, (0..port.elements()).map(|_| 2.0 * random.f32() - 1.0).collect())];
    let [actual, expected] = [changed, graph].map(|graph| reference::run(graph, &inputs).unwrap());
    assert_eq!(testkit::cases::compare(graph.outputs(), &actual, &expected, 0.05), Ok(()));
}

#[test]
fn a_stored_graph_runs_its_quantised_layers_in_integers() {
    let graph = stored(&network());
    let marked = rewrite::decompose(&int8::mark(&graph).unwrap(), |_, node| node.op == Op::Linear).unwrap();
    let whole = int8::in_integers(&marked).unwrap();
    assert_alike(&whole, &graph);
    let layers = export::weighted_layers(&whole);
    let in_integers = layers.filter(|node| node.inputs[..2].iter().all(|&id| whole.fits_int8(id)));
    assert_eq!([in_integers.count(), int8::layers(&graph).unwrap()], [QUANTISED_LAYERS; 2]);
}

#[test]
fn tensorrt_gets_the_same_quantisation_in_each_version() {
    let graph = stored(&network());
    for version in [(8, 0), (8, 5), (10, 3), (11, 4)] {
        let file = export::for_tensorrt(&int8::mark(&graph).unwrap(), version, true).unwrap();
        let model = proto::Model::decode(&file.bytes[..]).unwrap();
        let nodes = model.graph.unwrap().node;
        let is_quantised = |name: &&String| {
            nodes.iter().any(|node| node.op_type == "DequantizeLinear" && node.output[0] == **name)
        };
        let quantised_inputs = |operators: &[&str]| {
            let readers = nodes.iter().filter(|node| operators.contains(&&*node.op_type));
            readers.flat_map(|node| &node.input).filter(is_quantised).count()
        };
        assert_eq!(quantised_inputs(&["Add"]), RESIDUALS, "{version:?}");
        // `shortcut` shares its input with `joined`, and the first residual is an input too.
        let pairs = nodes.iter().filter(|node| node.op_type == "DequantizeLinear").count();
        assert_eq!(pairs, 2 * QUANTISED_LAYERS, "{version:?}");
        let opset = model.opset_import[0].version;
        assert_eq!(opset == 19, version.0 == 11, "Q/DQ of fp16 needs opset 19");
        assert_alike(&import(file.bytes), &graph);
    }
}
