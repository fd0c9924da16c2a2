//! From a graph to a list of kernels over strided views. Nothing here touches a GPU.
//!
//! Each step gets a wave, its level in the dependency graph. Steps of one wave may run at the same time.

use std::collections::{HashMap, HashSet};

use graph::{Binary, DType, Element, Graph, Node, Op, ValueId, rewrite};

use super::epilogue::{Epilogue, OpInput};
use super::ir::{Conv, Head, Memory, Schedule, Step};
use super::storage::{self, behind_views, is_product, reads_int8};
use super::view::{Place, View};
use super::{Target, constants, copies, fuse, group_norms, inlining, patterns, roundings};

/// A convolution reads a slice of up to this many elements in place, even if it does not start on 16 bytes.
const SMALL_SLICE: usize = 1 << 20;

/// A view, and the first wave that may read it.
#[derive(Clone)]
struct Ready(View, usize);

/// Turns a graph's nodes into steps, and gives each value a place in memory.
struct Planner<'a> {
    graph: &'a Graph,
    target: &'a Target,
    schedule: Schedule,
    /// The view of each value that has been planned so far.
    values: HashMap<ValueId, Ready>,
    /// Where a value should be written: into an output, or into its part of a concatenation.
    destinations: HashMap<ValueId, View>,
    /// The copies already made for convolutions' inputs, keyed by source view and element type.
    conv_inputs: Vec<((View, Element), Ready)>,
    /// The values that are stored in fp32 whatever the precision.
    in_fp32: HashSet<ValueId>,
    /// The values that are stored as INT8.
    in_int8: HashSet<ValueId>,
    /// The INT8 tensor and the scale of each residual that its `Add` dequantises.
    residuals: HashMap<ValueId, (ValueId, f32)>,
    /// The axis of each value that its readers want to have stride 1.
    dense_axes: HashMap<ValueId, usize>,
}

/// The steps of a lowered `graph`. Its `large_values` are stored in fp32, and the convolutions that read or
/// give one are computed in fp32.
pub(super) fn plan(graph: &Graph, target: &Target, large_values: &[ValueId]) -> Schedule {
    let residuals = fuse::residuals(graph);
    let mut in_int8 = storage::int8_inputs(graph, target);
    if target.int8 {
        in_int8.extend(residuals.values().map(|&(int8_values, _)| int8_values));
    }
    let mut planner = Planner {
        graph,
        target,
        schedule: Schedule { large_values: large_values.to_vec(), ..Schedule::default() },
        values: HashMap::new(),
        destinations: HashMap::new(),
        conv_inputs: Vec::new(),
        in_fp32: graph.beyond_fp16().into_iter().chain(large_values.iter().copied()).collect(),
        in_int8,
        residuals,
        dense_axes: storage::dense_axes(graph, target),
    };
    for &id in graph.input_values() {
        let view = planner.port(id);
        planner.values.insert(id, Ready(view, 0));
    }
    let outputs: Vec<(ValueId, View)> =
        graph.output_values().iter().map(|&id| (id, planner.port(id))).collect();
    planner.reserve_destinations(&outputs);
    for group in fuse::groups(graph, &planner.residuals) {
        let nodes: Vec<&Node> = group.iter().map(|&index| &graph.nodes()[index]).collect();
        let ready = if fuse::is_view(&nodes[0].op) { planner.view(nodes[0]) } else { planner.kernel(&nodes) };
        planner.values.insert(fuse::result(nodes[nodes.len() - 1]), ready);
    }
    for ((id, view), port) in outputs.into_iter().zip(graph.outputs()) {
        let value = planner.value(id);
        planner.copy(&port.name, value, view);
    }
    patterns::join(&mut planner.schedule);
    roundings::absorb(&mut planner.schedule);
    copies::merge(&mut planner.schedule);
    constants::lay_out(&mut planner.schedule);
    constants::store_weights_in_fp16(&mut planner.schedule);
    planner.schedule.steps.sort_by_key(|step| step.wave);
    inlining::inline(&mut planner.schedule);
    planner.schedule
}

/// The head for a `Gather` whose indices are constant and all in range.
fn lookup(graph: &Graph, node: &Node) -> Option<Head> {
    let Op::Gather { axis } = node.op else { return None };
    let inside = 0.0..graph.shape(node.inputs[0])[axis] as f32;
    let positions =
        graph.constant(node.inputs[1])?.iter().map(|at| inside.contains(at).then_some(*at as i32));
    Some(Head::Lookup(axis, positions.collect::<Option<_>>()?))
}

fn is_row_major(view: &View) -> bool {
    view.strides.last() == Some(&1)
}

impl Planner<'_> {
    /// Adds a buffer to the schedule, and returns its place.
    fn add(&mut self, memory: Memory) -> Place {
        self.schedule.memory.push(memory);
        Place::Buffer(self.schedule.memory.len() - 1)
    }

    /// Allocates the dense fp32 buffer of the model's input or output `id`.
    fn port(&mut self, id: ValueId) -> View {
        let shape = self.graph.shape(id);
        View::dense(
            self.add(Memory::Port(4 * shape.iter().product::<usize>())),
            Element::Float32,
            shape,
            false,
        )
    }

    /// Adds a buffer for an activation of `shape`, and returns its dense view.
    fn temporary(&mut self, shape: &[usize], element: Element, channels_last: bool) -> View {
        let bytes = shape.iter().product::<usize>() * element.size();
        View::dense(self.add(Memory::Temporary(bytes)), element, shape, channels_last)
    }

    /// The view that `id` is written to, in the layout that its readers prefer.
    fn destination(&mut self, id: ValueId) -> View {
        self.destination_along(id, self.dense_axes.get(&id).copied())
    }

    /// The view that `id` is written to.
    /// If no output or concatenation has reserved one, allocates a temporary whose `dense` axis has stride 1.
    fn destination_along(&mut self, id: ValueId, dense: Option<usize>) -> View {
        if let Some(destination) = self.destinations.get(&id) {
            return destination.clone();
        }
        let element = match (self.in_int8.contains(&id), self.in_fp32.contains(&id)) {
            (true, _) => Element::Int8,
            (_, true) => Element::Float32,
            _ => self.target.float(),
        };
        let shape = self.graph.shape(id);
        let view = self.temporary(shape, element, self.target.channels_last());
        dense.map_or(view.clone(), |axis| view.dense_along(axis))
    }

    /// The view of the result of `concat`, if a later concatenation already has its inputs adjacent, as in a DenseNet.
    fn already_concatenated(&self, concat: &Node, axis: usize) -> Option<View> {
        let whole = self.destinations.get(&concat.inputs[0])?.expanded(self.graph.shape(concat.output()));
        let mut start = 0;
        for id in &concat.inputs {
            let destination = self.destinations.get(id)?;
            if *destination != whole.part(axis, start, &destination.shape) {
                return None;
            }
            start += destination.shape[axis];
        }
        // An axis of length 1 has no stride, so the same value twice would seem to lie side by side.
        (whole.strides[axis] > 0).then_some(whole)
    }

    /// Whether `reshape` merges the axes of a concatenation that interleaves channels.
    fn interleaves(&self, reshape: &Node) -> bool {
        let is_concat = |node: &Node| node.op == Op::Concat { axis: 2 };
        match *self.graph.shape(reshape.inputs[0]) {
            [batch, channels, parts, height, width] => {
                self.graph.producer(reshape.inputs[0]).is_some_and(is_concat)
                    && self.graph.shape(reshape.output()) == [batch, channels * parts, height, width]
            }
            _ => false,
        }
    }

    /// Reserves destinations, working back from the outputs, so that results need no copy to reach their final place.
    fn reserve_destinations(&mut self, outputs: &[(ValueId, View)]) {
        let graph = self.graph;
        let uses = graph.uses();
        for (id, view) in outputs {
            self.destinations.entry(*id).or_insert_with(|| view.clone());
        }
        for node in graph.nodes().iter().rev() {
            let source = node.inputs[0];
            let destination = self.destinations.get(&node.output());
            let is_dense_wanted = self.dense_axes.contains_key(&node.output());
            let writer = graph.producer(behind_views(graph, source));
            let follows_product = writer.is_some_and(|writer| is_product(&writer.op));
            // The destination that the node passes back to its first input, if any.
            let inherited = match &node.op {
                Op::Concat { axis } => {
                    let shared =
                        if destination.is_none() { self.already_concatenated(node, *axis) } else { None };
                    let whole = shared.unwrap_or_else(|| self.destination(node.output()));
                    let mut start = 0;
                    for (index, &id) in node.inputs.iter().enumerate() {
                        for id in
                            storage::rejoined(graph, &node.inputs[index..], *axis).into_iter().chain([id])
                        {
                            self.destinations
                                .entry(id)
                                .or_insert_with(|| whole.part(*axis, start, graph.shape(id)));
                        }
                        start += graph.shape(id)[*axis];
                    }
                    self.destinations.insert(node.output(), whole);
                    None
                }
                // An attention writes its heads side by side, as the layers after it read them.
                Op::Reshape { .. } if destination.is_none() && is_dense_wanted && follows_product => {
                    let whole = self.destination(node.output());
                    whole.reshaped(graph.shape(source))
                }
                // An interleaving concatenation and a group norm take the layout of their reshaped result.
                Op::Reshape { .. }
                    if destination.is_none()
                        && (self.interleaves(node) || group_norms::ends_at(graph, node)) =>
                {
                    let whole = self.destination(node.output());
                    whole.reshaped(graph.shape(source))
                }
                Op::Conv { .. } if follows_product => Some(self.destination(source)),
                Op::Reshape { .. } | Op::Cast { .. } => {
                    destination.and_then(|destination| destination.reshaped(graph.shape(source)))
                }
                Op::Transpose { perm } => {
                    destination.map(|destination| destination.transposed(&rewrite::inverse(perm)))
                }
                _ => None,
            };
            if uses[source.0] == 1
                && let Some(view) = inherited
            {
                self.destinations.insert(source, view);
            }
        }
    }

    /// The view of a value that is already computed. A constant gets its buffer on first use.
    fn value(&mut self, id: ValueId) -> Ready {
        if !self.values.contains_key(&id)
            && let Some(data) = self.graph.constant(id)
        {
            let place = self.add(Memory::Constant(data.clone(), Element::Float32));
            self.values
                .insert(id, Ready(View::dense(place, Element::Float32, self.graph.shape(id), false), 0));
        }
        self.values[&id].clone()
    }

    /// Adds a step that copies `from` to `to`, unless the data is there already.
    fn copy(&mut self, name: &str, Ready(from, wave): Ready, to: View) -> Ready {
        if from == to {
            return Ready(to, wave);
        }
        // Concatenations that share their memory ask for the same copies.
        if let Some(earlier) = self.schedule.steps.iter().find(|step| step.out == to) {
            return Ready(to, earlier.wave + 1);
        }
        let step = Step {
            name: name.to_owned(),
            head: Head::Copy,
            inputs: vec![from],
            epilogue: Epilogue::default(),
            out: to.clone(),
            wave,
            inlined: Vec::new(),
        };
        self.schedule.steps.push(step);
        Ready(to, wave + 1)
    }

    /// Plans a node that only moves data. It becomes a view of its input where possible, and otherwise copies.
    fn view(&mut self, node: &Node) -> Ready {
        let Ready(x, wave) = self.value(node.inputs[0]);
        let shape = self.graph.shape(node.output());
        let view = match &node.op {
            Op::Transpose { perm } => Some(x.transposed(perm)),
            Op::Slice { starts, steps, .. } => Some(x.sliced(starts, steps, shape)),
            Op::Expand { .. } => Some(x.expanded(shape)),
            Op::Concat { axis } => {
                let whole = self.destination(node.output());
                let mut start = 0;
                let mut ready_wave = 0;
                for &id in &node.inputs {
                    let value = self.value(id);
                    let part = whole.part(*axis, start, self.graph.shape(id));
                    ready_wave = ready_wave.max(self.copy(&node.name, value, part).1);
                    start += self.graph.shape(id)[*axis];
                }
                return Ready(whole, ready_wave);
            }
            _ => x.reshaped(shape),
        };
        if let Some(view) = view {
            return Ready(view, wave);
        }
        // The reshape needs a copy. Where possible, it goes straight into the layout that the result's readers want.
        let mut whole = self.destination(node.output());
        if whole.reshaped(&x.shape).is_none() {
            let is_layout_wanted = self.dense_axes.contains_key(&node.output());
            if is_layout_wanted && let Some((from, to)) = copies::in_one_shape(&x, &whole) {
                return Ready(whole, self.copy(&node.name, Ready(from, wave), to).1);
            }
            whole = self.temporary(shape, x.element, false);
        }
        let to = whole.reshaped(&x.shape).expect("a dense tensor takes any shape");
        Ready(whole, self.copy(&node.name, Ready(x, wave), to).1)
    }

    /// The input of `conv`, in the type and layout that it reads.
    /// If the input is stored in another way, this adds a copy, which later convolutions share.
    fn for_conv(&mut self, conv: &Node) -> Ready {
        let id = conv.inputs[0];
        let channels_last = self.target.channels_last();
        let element = if reads_int8(self.graph, conv, self.target) {
            Element::Int8
        } else if [id, conv.output()].iter().any(|id| self.schedule.large_values.contains(id)) {
            Element::Float32
        } else {
            self.target.float()
        };
        let value = self.value(id);
        // On tensor cores our kernels can load channels in pairs, which is faster than copying a misaligned slice.
        let is_small_slice = self.target.has_mma()
            && element == Element::Float16
            && value.0.alignment() > 1
            && value.0.elements() <= SMALL_SLICE
            && View { offset: 0, ..value.0.clone() }.regular(channels_last).is_some();
        if value.0.element == element && (value.0.regular(channels_last).is_some() || is_small_slice) {
            return value;
        }
        let key = (value.0.clone(), element);
        if let Some((_, copy)) = self.conv_inputs.iter().find(|(made_from, _)| *made_from == key) {
            return copy.clone();
        }
        let to = self.temporary(self.graph.shape(id), element, channels_last);
        let copy = self.copy(&conv.name, value, to);
        self.conv_inputs.push((key, copy.clone()));
        copy
    }

    /// The head for a node that is neither a convolution nor pointwise.
    fn head(&self, node: &Node) -> Head {
        if node.op != Op::MatMul {
            return lookup(self.graph, node).unwrap_or_else(|| Head::Other(node.op.clone()));
        }
        let is_exact = |id: &ValueId| self.graph.dtype(*id) != DType::Float || self.in_fp32.contains(id);
        Head::MatMul { narrow: self.target.half && !node.inputs.iter().chain(&node.outputs).any(is_exact) }
    }

    /// Adds the step for a fused group of `nodes`: a head, and the pointwise nodes of its epilogue.
    fn kernel(&mut self, nodes: &[&Node]) -> Ready {
        let graph = self.graph;
        let first = nodes[0];
        let shape = graph.shape(first.output());
        let mut epilogue = Epilogue::default();
        let mut op_inputs = HashMap::new();
        let (head, inputs) = match first.op {
            Op::Conv { window, groups } => {
                let [weights, bias] =
                    [1, 2].map(|at| graph.constant(first.inputs[at]).expect("weights are constant").clone());
                let extra =
                    self.value(first.inputs[2]).0.reshaped(&[1, shape[1], 1, 1]).expect("a bias is dense");
                let extra = epilogue.extra(extra);
                let biased = epilogue.push(Op::Binary(Binary::Add), vec![OpInput::Head, extra]);
                op_inputs.insert(first.output(), biased);
                (Head::Conv(Conv { window, groups, weights, bias }), vec![self.for_conv(first)])
            }
            _ if first.op.is_pointwise() => {
                let main =
                    first.inputs.iter().find(|&&id| graph.shape(id) == shape).unwrap_or(&first.inputs[0]);
                let main = self.residuals.get(main).map_or(*main, |&(int8_values, _)| int8_values);
                op_inputs.insert(main, OpInput::Head);
                let Ready(view, wave) = self.value(main);
                (Head::Copy, vec![Ready(view.expanded(shape), wave)])
            }
            _ => {
                op_inputs.insert(fuse::result(first), OpInput::Head);
                let head = self.head(first);
                let count = if matches!(head, Head::Lookup(..)) { 1 } else { first.inputs.len() };
                (head, first.inputs[..count].iter().map(|&id| self.value(id)).collect())
            }
        };
        let mut wave = inputs.iter().map(|ready| ready.1).max().unwrap_or(0);
        for node in nodes.iter().filter(|node| node.op.is_pointwise()) {
            let mut op_input = |id: &ValueId| {
                let (id, scale) =
                    self.residuals.get(id).map_or((*id, None), |&(id, scale)| (id, Some(scale)));
                let op_input = match (op_inputs.get(&id), graph.number(id)) {
                    (Some(&op_input), _) => op_input,
                    (None, Some(number)) => OpInput::Number(number),
                    (None, None) => {
                        let Ready(view, ready) = self.value(id);
                        wave = wave.max(ready);
                        epilogue.extra(view)
                    }
                };
                scale.map_or(op_input, |scale| {
                    epilogue.push(Op::Binary(Binary::Mul), vec![op_input, OpInput::Number(scale)])
                })
            };
            let operands = node.inputs.iter().map(&mut op_input).collect();
            op_inputs.insert(node.output(), epilogue.push(node.op.clone(), operands));
        }
        let result = fuse::result(nodes[nodes.len() - 1]);
        // The result of an `Op::Length` stays in fp32. Its epilogue may square it into a sum of squares,
        // which can overflow fp16, and dividing by that infinity would give a plausible 0.
        if let Op::Length { .. } = first.op {
            self.in_fp32.insert(result);
        }
        let out = match head {
            Head::Conv(_) => self.destination_along(result, Some(self.target.dense_axis())),
            _ if is_product(&first.op) => self.destination_along(result, Some(shape.len() - 1)),
            // A tensor of four axes need not be a picture. It keeps its input's layout unless a reader wants another.
            _ if is_row_major(&inputs[0].0) && shape.len() == 4 => {
                self.destination_along(result, self.dense_axes.get(&result).copied().or(Some(3)))
            }
            _ => self.destination(result),
        };
        let inputs = inputs.into_iter().map(|ready| ready.0).collect();
        self.schedule.steps.push(Step {
            name: first.name.clone(),
            head,
            inputs,
            epilogue,
            out: out.clone(),
            wave,
            inlined: Vec::new(),
        });
        Ready(out, wave + 1)
    }
}
