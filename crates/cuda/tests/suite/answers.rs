//! Right answers, on each kind of GPU and by each method.

use std::collections::BTreeSet;

use engine::Precision::{self, Fp16, Fp32};
use jdeploy_cuda::Convolutions::{self, All, Cudnn, Own};
use testkit::cases::{self, Set};
use testkit::emulator::{Model, NANO, OLD_NANO, ORIN, XAVIER};
use testkit::rounds;

use crate::{Opener, fire, on};

/// Runs the `sample` of a set, or all of it if that is empty. A soak runs all of our own sets,
/// with and without cuDNN.
fn run(set: Set, sample: &[&str], model: Model, precision: Precision, convolutions: Convolutions) {
    let Some(mut all) = cases::list(set) else { return };
    assert!(sample.iter().all(|name| all.iter().any(|case| case.name == *name)), "{sample:?}");
    let soak = rounds(0, 1) == 1 && set != Set::Conformance;
    all.retain(|case| soak || sample.is_empty() || sample.contains(&case.name.as_str()));
    all.retain(|case| precision == Fp32 || !case.is_exact());
    on(model, || {
        for convolutions in if soak { vec![Own, Cudnn] } else { vec![convolutions] } {
            let opener = Opener::new(precision, convolutions);
            cases::run(&all, opener.tolerance(), |graph, inputs| opener.infer(graph, inputs))
                .assert_all_passed();
        }
    });
}

fn random(first: usize, model: Model, precision: Precision) {
    on(model, || {
        for (start, convolutions) in [(first, Own), (first + 500, Cudnn)] {
            let opener = Opener::new(precision, convolutions);
            let seeds = start..start + rounds(4, 200);
            cases::random::check(seeds, opener.tolerance(), |graph, inputs| opener.infer(graph, inputs));
        }
    });
}

macro_rules! tests {
    ($($name:ident: $body:expr;)+) => {$(
        #[test]
        fn $name() {
            $body
        }
    )+};
}

const TILED: &[&str] = &["convolutions", "fusions", "concats", "tiled_products"];

tests! {
    operators_on_orin_in_fp16: run(Set::Operators, &[], ORIN, Fp16, Own);
    operators_on_orin_in_fp32: run(Set::Operators, &["convolutions", "exact_non_finite", "exact_steps", "fusions", "tiled_products"], ORIN, Fp32, Cudnn);
    operators_on_xavier: run(Set::Operators, &["fusions", "concats"], XAVIER, Fp16, Cudnn);
    operators_on_nano: run(Set::Operators, TILED, NANO, Fp16, Own);
    operators_on_cudnn_7: run(Set::Operators, &["fusions", "concats"], OLD_NANO, Fp16, Cudnn);
    architectures_on_orin_in_fp16: run(Set::Architectures, &["squeezenet1_1"], ORIN, Fp16, Own);
    architectures_on_orin_in_fp32: run(Set::Architectures, &["dynamo_unet"], ORIN, Fp32, Own);
    architectures_on_xavier: run(Set::Architectures, &["dynamo_unet"], XAVIER, Fp16, Own);
    architectures_on_nano: run(Set::Architectures, &["dynamo_unet"], NANO, Fp16, Cudnn);
    a_model_without_inputs: run(Set::Conformance, &["constantofshape_int_zeros"], ORIN, Fp32, Own);
    random_graphs_on_orin_in_fp16: random(0, ORIN, Fp16);
    random_graphs_on_orin_in_fp32: random(1000, ORIN, Fp32);
    random_graphs_on_xavier: random(2000, XAVIER, Fp16);
    random_graphs_on_nano: random(3000, NANO, Fp16);
    every_tiling_is_right_on_orin: every_tiling(ORIN, 18);
    every_tiling_is_right_on_xavier: every_tiling(XAVIER, 9);
}

/// The tuner checks each method that it times, and with `All` it names them in a note.
fn every_tiling(model: Model, count: usize) {
    on(model, || {
        let opener = Opener::new(Fp16, All);
        // No size is a multiple of a tile's.
        opener.check(&fire(120, 136, 9));
        let notes = opener.notes.take();
        let wide = notes.lines().find(|note| note.contains("expand3")).unwrap();
        let tilings: Vec<&str> =
            wide.split("mma ").skip(1).map(|rest| rest.split(':').next().unwrap()).collect();
        let shapes: BTreeSet<&str> =
            tilings.iter().map(|name| name.split(", split").next().unwrap()).collect();
        assert_eq!(shapes.len(), count, "{wide}");
        assert!(tilings.iter().filter(|name| name.contains("split")).count() >= 8, "{wide}");
    });
}

/// Tiles that fit exactly take a path without tests for their edges.
#[test]
fn tilings_that_fit_exactly_are_right() {
    on(ORIN, || {
        let opener = Opener::new(Fp16, All);
        opener.check(&fire(128, 128, 16));
        assert!(opener.noted("mma 256x128x64"));
    });
}

#[test]
fn a_newer_gpu_runs_the_kernels_of_a_nano() {
    on(ORIN, || {
        let mut opener = Opener::new(Fp16, All);
        opener.tuning.plan_for_sm = Some(53);
        opener.check(&fire(10, 40, 7));
        assert!([16, 32, 64].iter().all(|width| opener.noted(&format!("tiled {width} half2"))));
        assert!(!opener.noted("mma"));
    });
}

/// Nothing but the layers themselves passes over memory: no scores, no scaling and no change of layout.
#[test]
fn a_transformer_block_has_at_most_one_kernel_for_each_layer() {
    let Some(all) = cases::list(Set::Operators) else { return };
    on(ORIN, || {
        let block = all.iter().find(|case| case.name == "transformer_block").unwrap().load().unwrap().graph;
        // The projections are one layer, and `rows` is the second norm with its MLP. The one copy converts the picture.
        for (output, count, expected) in
            [(0, 5, &["Norm", "Attention", "rows"][..]), (1, 5, &["copy", "Norm"])]
        {
            let graph = block.ending_at(block.output_values()[output]);
            let layers = Opener::new(Fp16, Own).open(&graph).unwrap().0.layers().unwrap();
            let methods = layers.iter().filter_map(|layer| layer.work.method.split(' ').next());
            let others: Vec<&str> =
                methods.filter(|name| !["mma", "patch", "direct"].contains(name)).collect();
            assert_eq!((layers.len(), &others[..]), (count, expected), "{layers:?}");
        }
    });
}

#[test]
fn node_tests_pass_or_are_refused() {
    let Some(all) = cases::list(Set::Conformance) else { return };
    on(ORIN, || {
        let opener = Opener::new(Fp32, Own);
        let sample = all.iter().filter(|case| !case.is_light()).step_by(rounds(50, 1));
        let tally = cases::run(sample, opener.tolerance(), |graph, inputs| opener.infer(graph, inputs));
        println!("{tally}");
        tally.assert_none_wrong(rounds(10, 975));
    });
}
