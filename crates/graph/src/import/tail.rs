//! A detector's tail, and the rules that it picks by.
//! The tail is the post-processing that some exports include: top-k, score thresholds and non-maximum suppression.

use std::collections::HashSet;

use report::{Result, error};

use super::Source;
use crate::proto::Node;

/// Operators that pick some of many candidates.
const SELECTING: [&str; 2] = ["TopK", "NonZero"];
/// Operators that suppress boxes: the standard one, and TensorRT's plugins.
const SUPPRESSING: [&str; 4] =
    ["NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT"];
/// Operators that are layers of a network. A selection that is followed by one of them is part of the network,
/// and starts no tail. A DETR's choice of queries is an example.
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

/// Describes the post-processing at the end of a detector: the nodes that pick among its candidates,
/// and all later nodes.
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

/// Whether the operator of `node` is one of `operators`.
pub(super) fn is_among(node: &Node, operators: &[&str]) -> bool {
    operators.contains(&node.op_type.as_str())
}

/// Whether `node` picks among candidates or suppresses boxes, as the first node of a [`Tail`] does.
pub(super) fn starts_a_tail(node: &Node) -> bool {
    is_among(node, &SELECTING) || is_among(node, &SUPPRESSING)
}

/// Whether any of the tensor `names` is in `set`. Empty names, which stand for omitted tensors, do not count.
pub(super) fn touches(names: &[String], set: &HashSet<&str>) -> bool {
    names.iter().any(|name| !name.is_empty() && set.contains(name.as_str()))
}

/// The number in the first of a node's attributes that has one of `names`.
fn attribute(node: &Node, names: &[&str]) -> Option<f32> {
    let found = node.attribute.iter().find(|candidate| names.contains(&candidate.name.as_str()))?;
    found.f.or(found.i.map(|whole| whole as f32))
}

/// The names of the results of each `operator` node, and of all tensors that their numbers flow into.
/// The flow is followed only through nodes that `carry` accepts. `order` holds the nodes in the order of computation.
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
    /// Reads the thresholds and limits of the tail that is made of `nodes`, and whose inputs are the tensors `reads`.
    /// `order` holds all nodes of the model, in the order of computation.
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

    /// The value of input number `index` of `node`, if that input is a constant of one element.
    fn operand(&self, node: &Node, index: usize) -> Option<f32> {
        self.number(node.input.get(index)?)
    }

    /// Adds the rules of `node`, which is ONNX's own `NonMaxSuppression`, to `tail`.
    /// Its inputs are: 0 boxes, 1 scores, 2 the most boxes of one class, 3 the IoU threshold and 4 the score threshold.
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

        // A `Slice` that keeps the first rows of the suppression's result limits the number of detections.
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

/// Adds the rules of `node`, which is one of TensorRT's suppression plugins, to `tail`.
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
