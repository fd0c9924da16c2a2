//! What the last operators before a graph's first output show about the meaning of that output.

use std::collections::BTreeSet;

use graph::{Binary, Graph, Node, Op, Reduction, Unary, ValueId, rewrite};
use report::Result;
use vision::card::{Layout, Scores};

/// The kind of the last layer before an output, ignoring operators that only move, shift or scale.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LastLayer {
    /// A division by the vector's length, or a layer normalisation. Either may be followed by a mean.
    Normalisation,
    /// A fully connected layer with a ReLU.
    RectifiedLinear,
    /// Any other.
    #[default]
    Other,
}

/// What the last operators before the first output show.
#[derive(Default)]
pub struct Ending {
    /// What the output's numbers are, if they stand for classes.
    pub scores: Option<Scores>,
    /// Which axis of the output holds the channels, if the operators tell.
    pub layout: Option<Layout>,
    /// How many classes an output of class IDs chooses among.
    pub classes: Option<usize>,
    /// Whether the output can take only a few values: it comes from a comparison, an ArgMax or a choice of constants.
    pub is_discrete: bool,
    /// Whether the output is one computed value divided by another.
    pub is_ratio: bool,
    /// Whether a function that could make probabilities follows the last layer with weights.
    pub(super) is_squashed: bool,
    /// Whether the output is probabilities but for a constant factor or shift.
    pub(super) is_scaled_probability: bool,
    /// Whether the output is a comparison's 0 and 1, times a constant.
    pub(super) is_scaled_decision: bool,
    /// Whether the output comes from an element-wise sigmoid.
    pub is_sigmoid: bool,
    /// The kind of the last layer.
    pub last_layer: LastLayer,
    /// The value that the output is made from by reshapes and transposes. It may concatenate several branches.
    pub(super) joined: Option<ValueId>,
}

/// The inputs of `node` that are not constants.
fn computed<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = ValueId> + 'a {
    node.inputs.iter().copied().filter(|&id| graph.constant(id).is_none())
}

/// The nodes that lead to `value`, the nearest first. The walk follows each node's first input that is no constant.
pub fn ancestors(graph: &Graph, value: ValueId) -> impl Iterator<Item = &Node> {
    std::iter::successors(graph.producer(value), |node| graph.producer(computed(graph, node).next()?))
}

/// The nodes between the last layers that have weights and `values`, the latest first.
pub fn after_layers<'a>(graph: &'a Graph, values: &[ValueId]) -> Vec<&'a Node> {
    let mut pending = BTreeSet::from_iter(values.iter().copied());
    let mut nodes = Vec::new();
    while let Some(value) = pending.pop_last() {
        if let Some(node) =
            graph.producer(value).filter(|node| !matches!(node.op, Op::Conv { .. } | Op::Linear))
        {
            pending.extend(&node.inputs);
            nodes.push(node);
        }
    }
    nodes
}

/// Whether `node` only moves or resamples elements.
pub fn only_moves(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Gather { .. } => graph.constant(node.inputs[1]).is_some(),
        Op::Reshape { .. }
        | Op::Transpose { .. }
        | Op::Slice { .. }
        | Op::Pad { .. }
        | Op::Expand { .. }
        | Op::Resize { .. }
        | Op::GridSample { .. }
        | Op::Cast { .. } => true,
        _ => false,
    }
}

/// Whether `node` shifts or scales by constants.
fn is_affine(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul) => computed(graph, node).count() == 1,
        Op::Binary(Binary::Div) => graph.constant(node.inputs[1]).is_some(),
        _ => false,
    }
}

/// The nearest node in front of `value` that does more than move, shift or scale.
fn last_step(graph: &Graph, value: ValueId) -> Option<&Node> {
    ancestors(graph, value).find(|node| !only_moves(graph, node) && !is_affine(graph, node))
}

/// The kind of layer that `value` comes from.
pub fn last_layer(graph: &Graph, value: ValueId) -> LastLayer {
    let Some(node) = last_step(graph, value) else { return LastLayer::Other };
    // Whether a divisor is a vector's length, perhaps clamped to keep it from being zero.
    let is_length = |divisor| {
        let guards =
            |node: &&Node| matches!(node.op, Op::Unary(Unary::Clip { .. }) | Op::Binary(Binary::Max));
        let mut steps =
            ancestors(graph, divisor).filter(|node| !only_moves(graph, node) && !is_affine(graph, node));
        steps.find(|node| !guards(node)).is_some_and(|node| matches!(node.op, Op::Length { .. }))
    };
    match node.op {
        Op::Norm { .. } => LastLayer::Normalisation,
        Op::Binary(Binary::Div) if is_length(node.inputs[1]) => LastLayer::Normalisation,
        Op::Reduce { reduction: Reduction::Mean, .. }
            if last_layer(graph, node.inputs[0]) == LastLayer::Normalisation =>
        {
            LastLayer::Normalisation
        }
        Op::Unary(Unary::Relu)
            if last_step(graph, node.inputs[0]).is_some_and(|node| node.op == Op::Linear) =>
        {
            LastLayer::RectifiedLinear
        }
        _ => LastLayer::Other,
    }
}

/// Whether the division `node` is a softmax that is written out as `exp(x) / sum(exp(x))`.
fn divides_by_its_sum(graph: &Graph, node: &Node) -> bool {
    let source = |value| ancestors(graph, value).find(|node| !only_moves(graph, node));
    let sum =
        source(node.inputs[1]).filter(|sum| matches!(sum.op, Op::Reduce { reduction: Reduction::Sum, .. }));
    let [terms, summed] =
        [Some(node), sum].map(|node| source(node?.inputs[0]).filter(|node| node.op == Op::Unary(Unary::Exp)));
    terms.zip(summed).is_some_and(|(terms, summed)| terms.inputs == summed.inputs)
}

/// The kind of scores that `node` gives, if its operator tells.
/// For class IDs, also the number of classes that it chooses among.
fn scores(graph: &Graph, node: &Node) -> (Option<Scores>, Option<usize>) {
    match node.op {
        Op::Softmax { .. }
        | Op::Unary(Unary::Sigmoid | Unary::HardSigmoid { .. } | Unary::Clip { min: 0.0, max: 1.0 }) => {
            (Some(Scores::Probabilities), None)
        }
        Op::Binary(Binary::Div) if divides_by_its_sum(graph, node) => (Some(Scores::Probabilities), None),
        Op::ArgMax { axis } => (Some(Scores::Ids), Some(graph.shape(node.inputs[0])[axis])),
        Op::Binary(Binary::Greater | Binary::Equal) => (Some(Scores::Ids), Some(2)),
        _ => (None, None),
    }
}

/// The layout of the first output, if a convolution, a pool or a resize in front of it tells.
fn layout(graph: &Graph) -> Result<Option<Layout>> {
    // The output's layout if the node that the walk has reached gives NCHW. `None` once a reshape has hidden that.
    let mut layout = Some(Layout::Nchw);
    let mut by_resize = None;
    for node in ancestors(graph, graph.output_values()[0]) {
        match &node.op {
            Op::Transpose { perm } if *perm == [0, 2, 3, 1] && layout == Some(Layout::Nchw) => {
                layout = Some(Layout::Nhwc)
            }
            Op::Transpose { .. } | Op::Reshape { .. } => layout = None,
            Op::Conv { .. } | Op::Pool { .. } => return Ok(layout),
            // Once a linear layer is rewritten as a convolution, it shows which axis holds the channels.
            Op::Linear if graph.outputs()[0].shape.len() == 4 => {
                let planar = rewrite::decompose(graph, |_, node| node.op == Op::Linear)?;
                return self::layout(&rewrite::cancel_layouts(&planar)?);
            }
            Op::Resize { .. } | Op::GridSample { .. } => by_resize = by_resize.or(layout),
            _ => {}
        }
    }
    Ok(by_resize)
}

impl Ending {
    /// Examines the operators in front of the first output of `graph`.
    pub fn of(graph: &Graph) -> Result<Self> {
        let output = graph.output_values()[0];
        // Quantising a result and undoing that changes nothing of its meaning.
        let quantised = graph.is_quantised();
        let requantises = |node: &Node| {
            quantised
                && scores(graph, node).0.is_none()
                && matches!(node.op, Op::Unary(Unary::Round | Unary::Clip { .. }) | Op::Binary(_))
        };
        // `last` is the last node that changes the numbers. `step` also looks past constant shifts and scales.
        let last = ancestors(graph, output).find(|node| !only_moves(graph, node) && !requantises(node));
        let (scores, classes) = last.map(|node| scores(graph, node)).unwrap_or_default();
        let step = last_step(graph, output);
        let picks_constants = |node: &Node| node.op == Op::Select && computed(graph, node).count() == 1;
        Ok(Self {
            scores,
            classes,
            layout: layout(graph)?,
            is_discrete: step.is_some_and(|node| {
                self::scores(graph, node).0 == Some(Scores::Ids) || picks_constants(node)
            }),
            is_ratio: step
                .is_some_and(|node| node.op == Op::Binary(Binary::Div) && computed(graph, node).count() == 2),
            is_squashed: after_layers(graph, &[output]).iter().any(|node| {
                self::scores(graph, node).0 == Some(Scores::Probabilities)
                    || matches!(node.op, Op::Unary(Unary::Exp | Unary::Tanh))
            }),
            is_scaled_probability: step
                .is_some_and(|node| self::scores(graph, node).0 == Some(Scores::Probabilities)),
            is_scaled_decision: scores.is_none()
                && step.is_some_and(|node| matches!(node.op, Op::Binary(Binary::Greater | Binary::Equal))),
            is_sigmoid: step.is_some_and(|node| node.op == Op::Unary(Unary::Sigmoid))
                && scores == Some(Scores::Probabilities),
            last_layer: last_layer(graph, output),
            joined: last.map(Node::output),
        })
    }
}

/// The value that feeds the first output's last saturating operators, such as a softmax, an ArgMax or a ReLU.
/// Also returns the axis of its classes, if one of those operators tells. `None` if there is no such operator.
pub fn scores_behind(graph: &Graph) -> Option<(ValueId, Option<usize>)> {
    let mut found = None;
    for node in ancestors(graph, graph.output_values()[0]) {
        let axis = match node.op {
            Op::Softmax { axis } | Op::ArgMax { axis } => Some(axis),
            Op::Unary(_)
            | Op::Select
            | Op::Binary(Binary::Greater | Binary::Equal | Binary::Max | Binary::Min) => None,
            _ if only_moves(graph, node) || is_affine(graph, node) => continue,
            _ => break,
        };
        let source = computed(graph, node).next().filter(|&id| graph.producer(id).is_some());
        found = source.map(|source| (source, axis)).or(found);
    }
    found
}
