//! Quantised layers in INT8.

use engine::Precision::Int8;
use graph::reference;
use jdeploy_cuda::Convolutions::{All, Own};
use tasks::check::relative_error;
use testkit::emulator::ORIN;
use testkit::int8::{QUANTISED_LAYERS, network};
use testkit::rounds;

use crate::{Opener, fire, ledger, noise, on};

#[test]
fn quantised_layers_read_int8_and_give_the_results_of_the_file() {
    on(ORIN, || {
        // The tuner checks each method that it times.
        let (graph, opener) = (network(), Opener::new(Int8, [Own, All][rounds(0, 1)]));
        let (mut engine, inputs) = (opener.open(&graph).unwrap().0, [noise(&graph.inputs()[0].shape, 1.0)]);
        let expected = reference::run(&graph, &inputs).unwrap();
        for (actual, expected) in engine.infer(inputs.to_vec()).unwrap().iter().zip(expected) {
            let error = relative_error(&actual.data, &expected.data);
            assert!(error < 0.02, "{error}");
        }
        let layers = engine.layers().unwrap();
        let in_int8: Vec<_> = layers.iter().filter(|layer| layer.work.method.ends_with("int8")).collect();
        // The layer `odd` has 10 channels, which are no multiple of 4, and `stem` has a picture's few.
        assert_eq!(in_int8.len(), QUANTISED_LAYERS - 2, "{layers:#?}");
        assert!(
            in_int8
                .iter()
                .any(|layer| ["mma", "patch"].iter().any(|name| layer.work.method.starts_with(name))),
            "{layers:#?}"
        );
        // Each rounding is in an epilogue, but for that of a result which is an output too.
        assert_eq!(
            layers.iter().filter(|layer| layer.work.method == "element-wise").count(),
            1,
            "{layers:#?}"
        );
        assert!(!ledger().contains_key("cudnn"));

        let error = opener.open(&fire(8, 16, 6)).err().unwrap();
        assert!(error.message.contains("no layer of the model is quantised"), "{error}");
    });
}
