//! The steps that common blocks take on an Orin. The operator cases hold their results to ONNX Runtime's.

use engine::Precision::Fp16;
use engine::Work;
use graph::Graph;
use jdeploy_cuda::Convolutions::Own;
use jdeploy_cuda::compiler::{Target, steps};
use nvidia::driver::Device;
use testkit::cases::{self, Set};
use testkit::emulator::ORIN;

use crate::{Opener, fire, on};

pub fn on_an_orin(graph: &Graph) -> Vec<Work> {
    let orin = Device {
        name: "Orin".into(),
        sm: 87,
        multiprocessors: 8,
        integrated: true,
        memory: 8 << 30,
        shared_memory: 163 << 10,
        registers: 65536,
    };
    steps(graph, &Target::new(&orin, Fp16)).unwrap()
}

/// The name of each step's operation.
pub fn operations(graph: &Graph) -> String {
    on_an_orin(graph).into_iter().map(|step| step.method).collect::<Vec<_>>().join(" ")
}

/// Holds the operations behind one output of an operator case to `expected`.
fn check(case: &str, output: &str, expected: &str) {
    let Some(all) = cases::list(Set::Operators) else { return };
    let graph = all.iter().find(|own| own.name == case).unwrap().load().unwrap().graph;
    assert_eq!(operations(&graph.with_outputs(&[output]).unwrap()), expected);
}

/// In these cases, a first copy converts the input.
#[test]
fn a_dense_block_copies_no_piece() {
    check("dense_block", "block", "copy Conv element-wise Conv element-wise Conv element-wise Conv Conv");
}

#[test]
fn an_attention_with_channels_first_is_one_step() {
    check("picture_attentions", "channels_first", "copy Conv Attention Conv");
}

#[test]
fn an_attention_with_a_bias_and_a_mask_is_one_step() {
    check("picture_attentions", "shifted_windows", "element-wise Attention");
}

#[test]
fn shifting_windows_and_shifting_them_back_take_a_step_each() {
    check("moved_tokens", "shifted_windows", "Norm Gather Conv Gather");
}

#[test]
fn rotary_positions_take_one_step() {
    check("moved_tokens", "rotary_8", "Norm Gather");
}

#[test]
fn a_cost_volume_is_summed_without_being_stored() {
    check("matching_costs", "volume", "ReduceSum");
}

#[test]
fn an_element_wise_step_is_inlined_through_a_reshape_and_a_slice() {
    check("matching_costs", "sliced", "element-wise");
    check("matching_costs", "lengths", "Length");
}

#[test]
fn a_recurrent_layer_reads_its_weights_in_fp16() {
    let Some(all) = cases::list(Set::Operators) else { return };
    let graph = all.iter().find(|own| own.name == "recurrent_layers").unwrap().load().unwrap().graph;
    let steps = on_an_orin(&graph.with_outputs(&["wide"]).unwrap());
    let product = steps.iter().rfind(|step| step.method == "MatMul").unwrap();
    // Two directions have 70 by 70 weights each. The states and the bias are far smaller.
    let weights = 2 * 70 * 70;
    assert!((2 * weights..3 * weights).contains(&product.bytes), "{product:?}");
}

#[test]
fn a_layer_tells_its_multiply_adds_and_bytes() {
    on(ORIN, || {
        let opener = Opener::new(Fp16, Own);
        let layers = opener.open(&fire(8, 16, 6)).unwrap().0.layers().unwrap();
        let work = &layers.iter().find(|layer| layer.work.multiply_adds > 36 * 8 * 8).unwrap().work;
        // The input, the result and the weights are fp16, and the bias is fp32.
        let bytes = 2 * (36 * 8 + 36 * 16 + 16 * 8 * 9) + 4 * 16;
        assert_eq!((&work.name[..], work.multiply_adds, work.bytes), ("expand3", 36 * 16 * 8 * 9, bytes));
    });
}
