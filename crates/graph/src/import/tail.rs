//! A detector's tail: the nodes that pick among its results, and the rules that they pick by.

use std::collections::HashSet;

use report::{Result, error};

use super::Source;
use crate::proto::Node;

/// Operators that pick some of many candidates.
const SELECTING: [&str; 2] = ["TopK", "NonZero"];
/// Operators that suppress boxes: the standard one, and TensorRT's plugins.
const SUPPRESSING: [&str; 4] =
    ["NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT"];
/// A selection that one of these follows is part of the network, as a DETR's choice of queries is.
pub(super) const LAYERS: [&str; 6] = ["Conv", "Gemm", "MatMul", "Softmax", "Relu", "GridSample"];
/// Operators whose result holds only numbers of their first input. The other inputs are indices or shapes.
const MOVING: [&str; 11] = [
    "Gather",
    "GatherND",
    "GatherElements",
    "Slice",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Expand",
    "Tile",
    "Cast",
];

/// The nodes that pick among a network's results, and all that follow them.
#[derive(Clone, Debug, Default)]
pub struct Tail {
    /// Its non-maximum suppression, if it has one.
    pub suppression: Option<TailSuppression>,
    /// Whether the number of its results depends on the data.
    pub filters: bool,
    /// The score that a candidate must pass, if that is a constant.
    pub threshold: Option<f32>,
    /// The most detections that it gives, if that is a constant.
    pub most: Option<usize>,
    /// The tensors that it reads.
    pub reads: Vec<String>,
}

/// How a tail suppresses boxes.
#[derive(Clone, Copy, Debug)]
pub struct TailSuppression {
    /// The IoU above which the weaker box is suppressed, if that is a constant.
    pub iou: Option<f32>,
    /// Whether a box can be suppressed by one of another class.
    pub across_classes: bool,
    /// Whether a candidate takes part once for each class, and not only for its best.
    pub every_class: bool,
    /// The most detections of one class, if that is a constant.
    pub most_per_class: Option<usize>,
}

pub(super) fn is_among(node: &Node, operators: &[&str]) -> bool {
    operators.contains(&node.op_type.as_str())
}

pub(super) fn starts_a_tail(node: &Node) -> bool {
    is_among(node, &SELECTING) || is_among(node, &SUPPRESSING)
}

pub(super) fn touches(names: &[String], set: &HashSet<&str>) -> bool {
    names.iter().any(|name| !name.is_empty() && set.contains(name.as_str()))
}

/// The number in the first of a node's attributes that has one of `names`.
fn attribute(node: &Node, names: &[&str]) -> Option<f32> {
    let found = node.attribute.iter().find(|candidate| names.contains(&candidate.name.as_str()))?;
    found.f.or(found.i.map(|whole| whole as f32))
}

/// The tensors that carry results of `operator`, followed through the nodes in `order` that `carry` accepts.
fn reached<'a>(order: &[&'a Node], operator: &str, carry: impl Fn(&Node) -> bool) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for node in order {
        let data =
            if is_among(node, &MOVING) { node.input.get(..1).unwrap_or_default() } else { &node.input };
        if node.op_type == operator || touches(data, &names) && carry(node) {
            names.extend(node.output.iter().map(String::as_str));
        }
    }
    names
}

impl Source {
    /// The rules of the tail that is made of `nodes`. `order` is the whole model's nodes.
    pub(super) fn describe_tail(&self, order: &[&Node], nodes: &[&Node], reads: Vec<String>) -> Result<Tail> {
        let comparison = order
            .iter()
            .find(|node| node.op_type == "Greater" && node.output.iter().any(|name| reads.contains(name)));
        let mut tail = Tail {
            filters: nodes.iter().any(|node| node.op_type != "TopK" && starts_a_tail(node)),
            threshold: comparison.and_then(|node| self.operand(node, 1)),
            reads,
            ..Tail::default()
        };
        let place = nodes.iter().position(|node| is_among(node, &SUPPRESSING));
        match place.map(|place| nodes[place]) {
            Some(node) if node.op_type == "NonMaxSuppression" => self.read_standard(order, node, &mut tail),
            Some(node) => read_plugin(node, &mut tail)?,
            None => {}
        }
        // A TopK in front of a suppression only thins out its candidates.
        let last_ranking = nodes[place.unwrap_or(0)..].iter().rfind(|node| node.op_type == "TopK");
        let ranked = last_ranking.and_then(|node| self.operand(node, 1).or(attribute(node, &["k"])));
        tail.most = tail.most.into_iter().chain(ranked.map(|k| k as usize)).min();
        Ok(tail)
    }

    /// A node's input number `index`, if that is a constant of one element.
    fn operand(&self, node: &Node, index: usize) -> Option<f32> {
        self.number(node.input.get(index)?)
    }

    /// Adds the rules of ONNX's own NonMaxSuppression to `tail`.
    fn read_standard(&self, order: &[&Node], node: &Node, tail: &mut Tail) {
        let keeps_numbers = |node: &Node| !is_among(node, &LAYERS) && !is_among(node, &["Shape", "Size"]);
        let is_zeroed =
            |node: &Node| node.op_type == "Mul" && (0..2).any(|index| self.operand(node, index) == Some(0.0));
        let reads = |index: usize, names: HashSet<&str>| {
            node.input.get(index).is_some_and(|name| names.contains(&**name))
        };
        let takes_best_class = reads(1, reached(order, "ReduceMax", keeps_numbers));
        // With one score for each box, exporters keep the classes apart by shifting each box by its class ID.
        let shifts_boxes = reads(0, reached(order, "ArgMax", |node| keeps_numbers(node) && !is_zeroed(node)));
        let limit = self.operand(node, 2).map(|limit| limit as usize);

        let kept = reached(order, "NonMaxSuppression", |node| is_among(node, &MOVING));
        let first_rows = |slice: &&&Node| {
            let is_first_axis = slice.input.len() == 3 || self.operand(slice, 3) == Some(0.0);
            is_first_axis && self.operand(slice, 1) == Some(0.0)
        };
        let slices = order.iter().filter(|other| other.op_type == "Slice" && touches(&other.output, &kept));
        let cuts = slices.filter(first_rows).filter_map(|slice| Some(self.operand(slice, 2)? as usize));

        tail.threshold = self.operand(node, 4).or(tail.threshold);
        tail.most = cuts.chain(if takes_best_class { limit } else { None }).min();
        tail.suppression = Some(TailSuppression {
            iou: self.operand(node, 3),
            across_classes: takes_best_class && !shifts_boxes,
            every_class: !takes_best_class,
            most_per_class: if takes_best_class { None } else { limit },
        });
    }
}

/// Adds the rules of one of TensorRT's plugins to `tail`.
fn read_plugin(node: &Node, tail: &mut Tail) -> Result<()> {
    if let Some(class @ 0.0..) = attribute(node, &["background_class", "backgroundLabelId"]) {
        return Err(error!(
            Unsupported,
            "the model's {} leaves class {class} out, which we cannot", node.op_type
        )
        .hint("export it without that plugin, and choose the classes with `--classes`"));
    }
    tail.threshold = attribute(node, &["score_threshold", "scoreThreshold"]).or(tail.threshold);
    tail.most = attribute(node, &["max_output_boxes", "keepTopK"]).map(|limit| limit as usize);
    tail.suppression = Some(TailSuppression {
        iou: attribute(node, &["iou_threshold", "iouThreshold"]),
        across_classes: attribute(node, &["class_agnostic"]) == Some(1.0),
        every_class: true,
        most_per_class: None,
    });
    Ok(())
}
