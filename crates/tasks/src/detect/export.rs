//! An exported detector's graph, and the questions that each family of detectors asks to tell whether it is theirs.
//!
//! A family is a group of architectures whose outputs are decoded in the same way.
//! A tail is a model's own thresholding and NMS. It has been cut off, since we pick the detections ourselves.
//! A candidate is one box that the network proposes.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use graph::bounds::{self, Bounds};
use graph::import::Tail;
use graph::{Binary, Builder, Graph, Node, Op, Unary, ValueId};
use report::Result;
use vision::card::Size;

use super::table::Table;
use crate::evidence::{after_layers, ancestors, only_moves};

/// The bounds of a probability: from 0 to 1, give or take a quantisation step.
pub const PROBABILITY: Bounds = Bounds::new(-0.02, 1.02);

/// What is known of a model that may be a detector.
pub struct Export<'a> {
    /// The graph. If the model had a tail, the outputs are that tail's inputs.
    pub graph: &'a Graph,
    /// The size of the model's input picture.
    pub size: Size,
    /// What is known of the tail that was cut off, if the model had one.
    pub tail: Option<&'a Tail>,
    /// Whether the model had inputs for the picture's size. They have been replaced by the constant 1.
    pub had_size_input: bool,
    pub metadata: BTreeMap<String, String>,
    /// The metadata that RF-DETR's exporter writes; null for any other file.
    pub rf_detr: serde_json::Value,
    /// How many labels the model's settings list, if they list any.
    pub labels: Option<usize>,
    /// The name of the program that wrote the file, in lower case.
    pub producer: String,
    /// Whether the user has named its family, so that the right shapes are enough.
    pub is_named: bool,
    /// The bounds of each value of the graph, computed on first use.
    pub bounds: OnceCell<Vec<Bounds>>,
}

/// The graph values that hold a detector's boxes, A x 4, and their scores, A x C, for A candidates and C classes.
#[derive(Clone, Copy)]
pub struct Lists {
    pub boxes: ValueId,
    pub scores: ValueId,
    pub classes: usize,
    /// Whether the scores are C x A instead.
    pub is_transposed: bool,
}

impl Lists {
    /// The boxes and the scores as tables.
    pub fn tables(self, b: &mut Builder) -> Result<[Table; 2]> {
        let scores = if self.is_transposed {
            Table::of(b, self.scores)
        } else {
            Table::by_candidate(b, self.scores, self.classes)?
        };
        Ok([Table::by_candidate(b, self.boxes, 4)?, scores])
    }
}

/// Whether the network selects candidates by `TopK`, so that rounding can change the order of its results.
pub fn chooses_queries(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| matches!(node.op, Op::TopK { .. }))
}

impl<'a> Export<'a> {
    /// Each output and its shape.
    pub fn outputs(&self) -> impl Iterator<Item = (ValueId, &[usize])> + Clone {
        self.graph.output_values().iter().map(|&value| (value, self.graph.shape(value)))
    }

    /// The outputs of three axes, each with the lengths of the last two.
    pub fn matrices(&self) -> impl Iterator<Item = (ValueId, [usize; 2])> + Clone {
        self.outputs()
            .filter_map(|(value, shape)| if let [1, a, b] = *shape { Some((value, [a, b])) } else { None })
    }

    /// The output whose name is `name`.
    pub fn named(&self, name: &str) -> Option<ValueId> {
        Some(self.graph.output_values()[self.graph.outputs().iter().position(|port| port.name == name)?])
    }

    /// The entry `key` of the model's metadata. `None` unless Ultralytics' exporter wrote that metadata.
    pub fn ultralytics(&self, key: &str) -> Option<&str> {
        let is_by_ultralytics = self.metadata.get("author").is_some_and(|name| name == "Ultralytics");
        if is_by_ultralytics { self.metadata.get(key).map(String::as_str) } else { None }
    }

    /// Whether the operator of any node satisfies `is`.
    pub fn has(&self, is: impl Fn(&Op) -> bool) -> bool {
        self.graph.nodes().iter().any(|node| is(&node.op))
    }

    /// The bounds of all elements of `value`.
    pub fn bounds(&self, value: ValueId) -> Bounds {
        self.bounds.get_or_init(|| bounds::of(self.graph))[value.0]
    }

    /// Whether the graph keeps all of `value` from 0 to 1.
    pub fn is_probability(&self, value: ValueId) -> bool {
        self.bounds(value).is_within(PROBABILITY)
    }

    /// The nodes between the last layers that have weights and `values`, the latest first.
    pub fn decoding(&self, values: &[ValueId]) -> Vec<&Node> {
        after_layers(self.graph, values)
    }

    /// Whether the graph applies `function` somewhere between its last layers with weights and `value`.
    pub fn decodes_with(&self, value: ValueId, function: Unary) -> bool {
        self.decoding(&[value]).iter().any(|node| node.op == Op::Unary(function))
    }

    /// The nearest node in front of `value` that does more than move or quantise it.
    pub fn source(&self, value: ValueId) -> Option<&Node> {
        let quantised = self.graph.is_quantised();
        let by_number = |node: &Node| node.inputs.iter().any(|&id| self.graph.number(id).is_some());
        let quantises = |node: &Node| match node.op {
            Op::Unary(Unary::Round | Unary::Clip { .. }) => quantised,
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) => quantised && by_number(node),
            _ => false,
        };
        ancestors(self.graph, value).find(|node| !only_moves(self.graph, node) && !quantises(node))
    }

    /// Whether two computed values are multiplied after `table`, as an objectness and a class's score are.
    pub fn multiplies_scores(&self, table: ValueId) -> bool {
        let is_product = |node: &Node| {
            node.op == Op::Binary(Binary::Mul)
                && node.inputs.iter().all(|&id| self.graph.constant(id).is_none())
        };
        let follows =
            |node: &Node| self.decoding(&[node.output()]).iter().any(|earlier| earlier.output() == table);
        self.decoding(self.graph.output_values()).into_iter().any(|node| is_product(node) && follows(node))
    }

    /// The boxes and each box's scores for all classes, if the tail that was cut off read those.
    pub fn boxes_and_scores(&self) -> Option<Lists> {
        let graph = self.graph;
        let reduces = |node: &Node| {
            matches!(node.op, Op::Reduce { .. } | Op::ArgMax { .. } | Op::Binary(Binary::Greater))
        };
        // A value, and the values that it was made from by only moving, reducing or comparing elements.
        let sources = |value: ValueId| {
            let picks =
                ancestors(graph, value).take_while(move |node| only_moves(graph, node) || reduces(node));
            std::iter::once(value).chain(picks.map(|node| node.inputs[0]))
        };
        // Only the inputs of a tail are searched.
        let lists =
            self.outputs().filter(|_| self.tail.is_some()).filter_map(|(value, shape)| match *shape {
                [candidates, 4] | [1, candidates, 4] => Some((value, candidates)),
                _ => None,
            });
        // A tail may offset each box by its class, so that one NMS keeps the classes apart. Such boxes are skipped.
        let is_shifted =
            |boxes| self.decoding(&[boxes]).iter().any(|node| matches!(node.op, Op::ArgMax { .. }));
        lists.filter(|(boxes, _)| !is_shifted(*boxes)).find_map(|(boxes, candidates)| {
            let with_scores = |scores: ValueId| match *graph.shape(scores) {
                [rows, classes] | [1, rows, classes] if rows == candidates => {
                    Some(Lists { boxes, scores, classes, is_transposed: false })
                }
                [1, classes, columns] if columns == candidates => {
                    Some(Lists { boxes, scores, classes, is_transposed: true })
                }
                _ => None,
            };
            // The scores lie in front of some output, but not in front of the boxes.
            let others = self.outputs().flat_map(|(value, _)| {
                sources(value)
                    .take_while(|score_source| sources(boxes).all(|box_source| box_source != *score_source))
            });
            let full_scores = others
                .filter(|&value| self.is_probability(value) && !self.source(value).is_some_and(reduces));
            full_scores.filter_map(with_scores).max_by_key(|lists| lists.classes)
        })
    }

    /// The factors that turn the x and y of the model's boxes into the input's pixels.
    /// They differ from 1 in a model that resizes its input again, as torchvision's detectors do.
    /// The padding that the model adds after its resize does not count.
    pub fn internal_resize_scales(&self) -> Option<[f32; 2]> {
        let first_layer = self.graph.nodes().iter().find(|node| matches!(node.op, Op::Conv { .. }))?;
        let padding =
            ancestors(self.graph, first_layer.inputs[0]).find(|node| matches!(node.op, Op::Pad { .. }));
        let &[.., height, width] = self.graph.shape(padding.unwrap_or(first_layer).inputs[0]) else {
            return None;
        };
        Some([self.size.width as f32 / width as f32, self.size.height as f32 / height as f32])
    }

    /// The output that holds the prototypes of instance masks, and their number.
    /// That is a map with the input's proportions, and more than an eighth of its width.
    pub fn prototypes(&self) -> Option<(ValueId, usize)> {
        self.outputs().find_map(|(value, shape)| match *shape {
            [1, count, height, width]
                if height * self.size.width == width * self.size.height && 8 * width > self.size.width =>
            {
                Some((value, count))
            }
            _ => None,
        })
    }
}
