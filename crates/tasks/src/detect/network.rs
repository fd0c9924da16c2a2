//! Translates a detector's network without its tail, and with constants for its extra inputs.
//!
//! The tail is the model's own thresholding and NMS. It is cut off, since we pick the detections ourselves.

use graph::import::{Imported, Options, Tail};
use graph::{Builder, Element, Graph, Op, ValueId};
use report::{Note, Result};
use vision::Spec;

use crate::evidence::after_layers;

/// The names of inputs that only scale the boxes to the picture. They are set to 1, and we scale the boxes.
const SIZES: [&str; 3] = ["orig_target_sizes", "im_shape", "scale_factor"];
/// The input that says which pixels of a batch are not padding. For a single picture it is all ones.
const PIXEL_MASK: &str = "pixel_mask";

/// A translated network that may be a detector's.
pub struct Network {
    /// The graph. If the model had a tail, the outputs are that tail's inputs.
    pub graph: Graph,
    pub notes: Vec<Note>,
    /// What is known of the tail that was cut off, if the model had one.
    pub tail: Option<Tail>,
    /// Whether it had an input for the picture's size.
    pub had_size_input: bool,
}

/// Translates the network of `spec` without its tail. `ordinary` gives the translation with nothing changed.
/// Returns `None` if the model is to be left to the ordinary translation and its errors.
pub fn read(
    spec: &Spec,
    options: &Options,
    ordinary: &dyn Fn() -> Option<Imported>,
) -> Result<Option<Network>> {
    let mut source = spec.source.clone();
    let mut filled = Vec::new();
    for name in SIZES.into_iter().chain([PIXEL_MASK]) {
        if source.input_lengths(name).is_ok() {
            source.fill_input(name, &[1.0])?;
            filled.push(name);
        }
    }
    // If the user has named an output, the graph ends there and no tail is looked for.
    let cut = if options.output.is_none() {
        source.batch_lone_picture();
        source.decode_all_candidates()?;
        source.without_tail()?
    } else {
        None
    };
    let (source, tail) = cut.map_or((source, None), |(source, tail)| (source, Some(tail)));
    let imported = match tail.is_none() && filled.is_empty() {
        true => ordinary(),
        false => match source.import(options) {
            Err(_) if ordinary().is_some() => None,
            other => Some(other?),
        },
    };
    let Some(Imported { graph, mut notes }) = imported else { return Ok(None) };
    notes.extend(filled.iter().map(|name| Note::detail(format!("its input `{name}` is filled in"))));
    let had_size_input = filled.iter().any(|name| SIZES.contains(name));
    if tail.is_none() && picks_best_classes(&graph) {
        // A graph that gives each box with only its best score and class has a tail too, though one without NMS.
        let tail = Some(Tail { filters: true, ..Tail::default() });
        return Ok(Some(Network { graph: unjoined(&graph), notes, tail, had_size_input }));
    }
    Ok(Some(Network { graph, notes, tail, had_size_input }))
}

/// Whether the graph ends by picking the best class in a table of candidates, as DeepStream-Yolo's exports do.
fn picks_best_classes(graph: &Graph) -> bool {
    after_layers(graph, graph.output_values())
        .iter()
        .any(|node| matches!(node.op, Op::ArgMax { .. }) && graph.shape(node.output()).len() == 3)
}

/// A copy of `graph` in which each output that is a concatenation is replaced by that concatenation's inputs.
fn unjoined(graph: &Graph) -> Graph {
    let parts = |&output: &ValueId| match graph.producer(output) {
        Some(node) if matches!(node.op, Op::Concat { .. }) => node.inputs.clone(),
        _ => vec![output],
    };
    let mut b = Builder::extending(graph);
    for (index, value) in graph.output_values().iter().flat_map(parts).enumerate() {
        let name = graph.name(value).map_or_else(|| format!("part {index}"), str::to_owned);
        b.output(&name, Element::Float32, value);
    }
    b.finish()
}
