//! Chooses which whole numbers TensorRT holds as int32.
//! TensorRT cannot be told to keep a float in fp32, so whatever fp16 would round must be an integer.
//! Small numbers that begin as floats stay floats, which saves casts that old versions lack.

use std::collections::HashSet;

use report::{Result, error};

use super::rebuild;
use crate::{Binary, DType, EXACT_IN_FP16, Element, Graph, Node, Op, ValueId};

/// Chooses, for each operator on whole numbers, whether it computes on integers or on floats, and casts its inputs.
/// `half` says whether TensorRT will run the graph in fp16.
pub(super) fn settle(graph: &Graph, half: bool) -> Result<Graph> {
    rebuild(graph, |b, node, inputs| {
        let has_one_type = matches!(node.op, Op::Cast { .. } | Op::Binary(Binary::Quotient));
        let data: Vec<ValueId> = node.op.data_inputs(inputs).collect();
        if has_one_type
            || node.op.data_type(DType::Int) != DType::Int
            || data.iter().any(|&id| b.whole(id).is_none())
        {
            return Ok(None);
        }
        let computed: Vec<ValueId> = data.iter().copied().filter(|&id| b.constant(id).is_none()).collect();
        let floats = computed.iter().filter(|&&id| began_as_float(b, id, half)).count();
        let is_large =
            half && (graph.exceeds_fp16(node.output()) || computed.iter().any(|&id| b.exceeds_fp16(id)));
        let fits_integers =
            |graph: &Graph, id| graph.whole(id).is_some_and(|bounds| bounds.fit(Element::Int32));
        let fits = fits_integers(graph, node.output()) && data.iter().all(|&id| fits_integers(b, id));
        // An operator that only moves or compares floats rounds nothing that was not rounded already.
        let makes_nothing_new = (node.op.only_moves() || node.op.is_test()) && floats == computed.len();
        let to = match b.dtype(data[0]) {
            DType::Int if floats > 0 && (!is_large || makes_nothing_new) => DType::Float,
            DType::Float if is_large && fits && floats < computed.len() => DType::Int,
            _ => return Ok(None),
        };
        let cast = |(index, &id)| if node.op.fixed_type(index).is_none() { b.cast(id, to) } else { id };
        let inputs: Vec<ValueId> = inputs.iter().enumerate().map(cast).collect();
        b.push(node.op.clone(), &inputs).map(Some)
    })
}

/// Whether TensorRT holds `id` as a float or a boolean before any cast.
/// An integer input of the graph counts too, since it arrives as fp32.
/// The exception is an input that is large enough for a build in fp16 (`half`) to round it.
fn began_as_float(graph: &Graph, id: ValueId, half: bool) -> bool {
    let source = graph.before_cast(id);
    graph.dtype(source) != DType::Int
        || graph.producer(source).is_none() && !(half && graph.exceeds_fp16(source))
}

/// The first node that computes on integers which TensorRT must first cast from floats.
pub(super) fn first_cast_from_float(graph: &Graph) -> Option<&Node> {
    let is_cast = |&id: &ValueId| {
        let source = graph.before_cast(id);
        let is_input = graph.input_values().contains(&source);
        graph.dtype(id) == DType::Int && (is_input || graph.dtype(source) == DType::Float)
    };
    graph.nodes().iter().find(|node| !matches!(node.op, Op::Cast { .. }) && node.inputs.iter().any(is_cast))
}

/// Refuses a graph in which fp16 would round an index or another large integer.
pub(super) fn check_fp16(graph: &Graph) -> Result<()> {
    first_cast_to_float(graph).or_else(|| first_index_from_float(graph)).map_or(Ok(()), |node| {
        Err(error!(
            Unsupported,
            "{} `{}` takes integers beyond {EXACT_IN_FP16} as floats, which TensorRT's fp16 would round",
            node.op.name(),
            node.name
        )
        .hint("use `--precision fp32`, or stop before it with `--output`"))
    })
}

/// The first gather along an axis of more than [`EXACT_IN_FP16`] elements whose indices fp16 might have rounded.
/// Such indices are computed from a large float that was cast to an integer.
fn first_index_from_float(graph: &Graph) -> Option<&Node> {
    let mut rounded = HashSet::new();
    graph.nodes().iter().find(|node| {
        let x = node.inputs[0];
        let y = node.output();
        let casts_large_float =
            matches!(node.op, Op::Cast { .. }) && graph.dtype(x) == DType::Float && graph.exceeds_fp16(x);
        if graph.dtype(y) == DType::Int
            && (casts_large_float || node.op.data_inputs(&node.inputs).any(|id| rounded.contains(&id)))
        {
            rounded.insert(y);
        }
        let (Op::Gather { axis } | Op::GatherElements { axis }) = node.op else { return false };
        graph.shape(x)[axis] as f64 > EXACT_IN_FP16 && rounded.contains(&node.inputs[1])
    })
}

/// The first node that reads computed integers as floats, although they are too large to be exact in fp16.
/// An integer input of the graph does not count: if the model casts it to floats it is a measurement,
/// and may be rounded.
fn first_cast_to_float(graph: &Graph) -> Option<&Node> {
    let is_rounded = |&id: &ValueId| {
        let source = graph.before_cast(id);
        let is_computed_integer = graph.dtype(source) == DType::Int && graph.producer(source).is_some();
        let is_bounded = graph.whole(id).is_some_and(|bounds| bounds.fit(Element::Int32));
        graph.dtype(id) == DType::Float && is_computed_integer && is_bounded && graph.exceeds_fp16(id)
    };
    graph.nodes().iter().find(|node| node.inputs.iter().any(is_rounded))
}
