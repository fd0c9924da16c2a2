//! A detector's network up to where boxes and scores meet, with its extra inputs filled in.

use graph::import::{Imported, Options, Tail};
use graph::{Builder, Element, Graph, Op, ValueId};
use report::Result;
use vision::Spec;

use crate::evidence::after_layers;

/// Inputs that only scale the boxes to the picture. With ones in them, we do that.
const SIZES: [&str; 3] = ["orig_target_sizes", "im_shape", "scale_factor"];
/// Says which pixels of a batch are no padding, which for one picture is all.
const PIXEL_MASK: &str = "pixel_mask";

pub struct Network {
    /// If it had a tail, its outputs are what that read.
    pub graph: Graph,
    pub notes: Vec<String>,
    pub tail: Option<Tail>,
    /// Whether it had an input for the picture's size.
    pub was_told_size: bool,
}

/// The network of `spec`, if it can be translated. `ordinary` gives the translation with nothing changed.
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
    notes.extend(filled.iter().map(|name| format!("its input `{name}` is filled in")));
    let was_told_size = filled.iter().any(|name| SIZES.contains(name));
    if tail.is_none() && picks_best_classes(&graph) {
        // Rows of a box, its best score and that class are a tail that leaves the suppression to its reader.
        let tail = Some(Tail { filters: true, ..Tail::default() });
        return Ok(Some(Network { graph: unjoined(&graph), notes, tail, was_told_size }));
    }
    Ok(Some(Network { graph, notes, tail, was_told_size }))
}

/// Whether the graph ends by picking the best class in a table of candidates, as DeepStream-Yolo's exports do.
fn picks_best_classes(graph: &Graph) -> bool {
    after_layers(graph, graph.output_values())
        .iter()
        .any(|node| matches!(node.op, Op::ArgMax { .. }) && graph.shape(node.output()).len() == 3)
}

/// The graph that gives the parts of each output which is a concatenation, in place of that output.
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
