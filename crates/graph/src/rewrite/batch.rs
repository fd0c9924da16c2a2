//! Changes a graph's batch size, whatever batch size it was exported with.
//!
//! In a batched graph, each computed value holds the samples one after the other along its first axis.

use std::collections::HashMap;

use report::{Result, error};

use crate::{Builder, Graph, Node, Op, Port, Tensor, ValueId};

/// The shape of `samples` values of `shape`, joined along the first axis.
fn joined(shape: &[usize], samples: usize) -> Vec<usize> {
    match shape {
        [] => vec![samples],
        [first, rest @ ..] => [&[first * samples], rest].concat(),
    }
}

/// Whether each index of the first axis of `node`'s result depends only on that same index of its computed inputs.
/// Such a node keeps the samples of a batch apart.
fn keeps_first_axis(graph: &Graph, node: &Node) -> bool {
    let input = graph.shape(node.inputs[0]);
    let output = graph.shape(node.output());
    let is_aligned =
        |&id: &ValueId| graph.constant(id).is_some() || graph.shape(id).first() == output.first();
    match &node.op {
        _ if output.is_empty() => false,
        Op::Conv { .. } | Op::Pool { .. } | Op::Resize { .. } | Op::GridSample { .. } => true,
        Op::Linear | Op::Unary(_) | Op::Cast { .. } => true,
        Op::Binary(_) | Op::Select => node.inputs.iter().all(is_aligned),
        Op::MatMul | Op::Attention { .. } => output.len() > 2 && node.inputs.iter().all(is_aligned),
        Op::Gather { axis } => *axis != 0 && graph.constant(node.inputs[1]).is_some(),
        Op::Softmax { axis }
        | Op::ArgMax { axis }
        | Op::TopK { axis, .. }
        | Op::Concat { axis }
        | Op::GatherElements { axis } => *axis != 0,
        Op::Length { axes, .. } | Op::Norm { axes, .. } | Op::Reduce { axes, .. } => !axes.contains(&0),
        Op::Slice { steps, .. } => output[0] == input[0] && steps[0] == 1,
        Op::Pad { .. } | Op::Expand { .. } => output[0] == input[0],
        Op::Transpose { perm } => perm[0] == 0,
        Op::Reshape { .. } => false,
    }
}

/// Whether the first axis of input number `index` of `op` corresponds to the first axis of the result.
/// It does not for a layer's weights and bias, or for the indices of a `Gather`.
fn follows_first_axis(op: &Op, index: usize) -> bool {
    index == 0 || !matches!(op, Op::Conv { .. } | Op::Linear | Op::Gather { .. })
}

/// Whether `op` broadcasts an input whose first axis has length 1.
fn broadcasts(op: &Op) -> bool {
    op.is_pointwise() || matches!(op, Op::MatMul | Op::Attention { .. })
}

/// A copy of `op` whose result has this `length` along its first axis.
fn with_first_length(op: &Op, length: usize) -> Op {
    let mut op = op.clone();
    if let Op::Slice { shape, .. } | Op::Expand { shape } | Op::Reshape { shape } = &mut op {
        shape[0] = length;
    }
    op
}

/// A copy of `op` that works on inputs with an extra first axis of length `samples`.
fn with_axis_in_front(op: &Op, samples: usize) -> Op {
    let mut op = op.clone();
    match &mut op {
        Op::Softmax { axis }
        | Op::ArgMax { axis }
        | Op::TopK { axis, .. }
        | Op::Concat { axis }
        | Op::Gather { axis }
        | Op::GatherElements { axis } => *axis += 1,
        Op::Length { axes, .. } | Op::Norm { axes, .. } | Op::Reduce { axes, .. } => {
            axes.iter_mut().for_each(|axis| *axis += 1);
        }
        Op::Slice { starts, steps, shape } => {
            starts.insert(0, 0);
            steps.insert(0, 1);
            shape.insert(0, samples);
        }
        Op::Pad { before, after, .. } => {
            before.insert(0, 0);
            after.insert(0, 0);
        }
        Op::Transpose { perm } => *perm = [0].into_iter().chain(perm.iter().map(|axis| axis + 1)).collect(),
        Op::Expand { shape } => shape.insert(0, samples),
        _ => {}
    }
    op
}

/// A graph that is being copied with other shapes.
struct Copier<'a> {
    graph: &'a Graph,
    builder: Builder,
    /// The copy of each value of `graph` that has been reached.
    values: Vec<Option<ValueId>>,
    /// The constants that have been made for a batch, by their source and their shape.
    /// They are shared because every step of a recurrent layer reads the same weights.
    constants: HashMap<(ValueId, Vec<usize>), ValueId>,
}

impl<'a> Copier<'a> {
    /// Copies the constants of `graph`, and calls `input` to build the value that replaces each of its inputs.
    fn new(graph: &'a Graph, input: impl Fn(&mut Builder, &Port) -> Result<ValueId>) -> Result<Self> {
        let mut builder = Builder::default();
        let mut values = vec![None; graph.values.len()];
        for (port, id) in graph.inputs().iter().zip(graph.input_values()) {
            values[id.0] = Some(input(&mut builder, port)?);
        }
        for (copy, value) in values.iter_mut().zip(&graph.values) {
            if value.constant.is_some() {
                *copy = Some(builder.shared(value.clone()));
            }
        }
        Ok(Self { graph, builder, values, constants: HashMap::new() })
    }

    /// The copy of the value `id`, which must have been copied already.
    fn copy_of(&self, id: ValueId) -> ValueId {
        self.values[id.0].expect("nodes come after what they read")
    }

    /// Calls `node` to copy each node and `output` to get the value of each output, and returns the new graph.
    fn finish(
        mut self,
        node: impl Fn(&mut Self, &Node) -> Result<Vec<ValueId>>,
        output: impl Fn(&mut Self, ValueId) -> Result<ValueId>,
    ) -> Result<Graph> {
        for old in self.graph.nodes() {
            self.builder.set_name(&old.name);
            for (&id, new) in old.outputs.iter().zip(node(&mut self, old)?) {
                let new = self.builder.cast(new, self.graph.dtype(id));
                if let Some(name) = self.graph.name(id) {
                    self.builder.name_value(new, name);
                }
                self.values[id.0] = Some(new);
            }
        }
        for (port, &id) in self.graph.outputs().iter().zip(self.graph.output_values()) {
            let new = output(&mut self, id)?;
            self.builder.output(&port.name, port.element, new);
        }
        Ok(self.builder.finish())
    }

    /// The value `id` of all `samples`, stacked along a new first axis.
    /// A constant is repeated for each sample if `repeats`. Otherwise its new axis has length 1, to be broadcast.
    fn stacked(&mut self, id: ValueId, samples: usize, repeats: bool) -> Result<ValueId> {
        let copy = self.copy_of(id);
        let shape = self.graph.shape(id);
        let whole = [&[samples], shape].concat();
        if self.graph.constant(id).is_none() {
            return self.builder.reshape(copy, whole);
        }
        let times = if repeats { samples } else { 1 };
        self.repeated(id, times, [&[times], shape].concat())
    }

    /// The constant `id`, repeated `times` times and reshaped to `shape`.
    fn repeated(&mut self, id: ValueId, times: usize, shape: Vec<usize>) -> Result<ValueId> {
        let key = (id, shape);
        if let Some(&made) = self.constants.get(&key) {
            return Ok(made);
        }
        let source_shape = self.graph.shape(id);
        let once = self.builder.reshape(self.copy_of(id), [&[1], source_shape].concat())?;
        let all = self.builder.push(Op::Expand { shape: [&[times], source_shape].concat() }, &[once])?;
        let made = self.builder.reshape(all, key.1.clone())?;
        self.constants.insert(key, made);
        Ok(made)
    }

    /// The value `id` of all `samples`, joined along its first axis.
    fn joined(&mut self, id: ValueId, samples: usize) -> Result<ValueId> {
        if self.graph.constant(id).is_none() {
            return Ok(self.copy_of(id));
        }
        self.repeated(id, samples, joined(self.graph.shape(id), samples))
    }

    /// Adds `node` for a batch of `samples`, and returns its results.
    fn batched(&mut self, node: &Node, samples: usize) -> Result<Vec<ValueId>> {
        let graph = self.graph;
        let shape = graph.shape(node.output());
        let result = joined(shape, samples);
        if let Op::Reshape { .. } = node.op {
            return self.builder.push_all(Op::Reshape { shape: result }, &[self.copy_of(node.inputs[0])]);
        }
        let mut inputs = Vec::new();
        // Joining the samples along the first axis would need a copy of a product's constant matrices for each sample.
        // With a separate batch axis in front, those matrices are broadcast instead.
        let is_matrices = |&id: &ValueId| graph.constant(id).is_some() && graph.shape(id)[0] > 1;
        let would_repeat_weights = node.op == Op::MatMul && node.inputs.iter().any(is_matrices);
        if keeps_first_axis(graph, node) && !would_repeat_weights {
            for (index, &id) in node.inputs.iter().enumerate() {
                let is_broadcast = broadcasts(&node.op) && graph.shape(id)[0] == 1;
                let is_shared = is_broadcast || !follows_first_axis(&node.op, index);
                inputs.push(if is_shared { self.copy_of(id) } else { self.joined(id, samples)? });
            }
            return self.builder.push_all(with_first_length(&node.op, result[0]), &inputs);
        }
        let mut op = with_axis_in_front(&node.op, samples);
        for (index, &id) in node.inputs.iter().enumerate() {
            let input = match node.op {
                Op::Gather { .. } if index == 1 && graph.constant(id).is_some() => self.copy_of(id),
                // Each sample has indices of its own.
                Op::Gather { axis } if index == 1 => {
                    op = Op::GatherElements { axis: axis + 1 };
                    let mut along = vec![1; shape.len() + 1];
                    along[0] = samples;
                    along[axis + 1] = shape[axis];
                    let indices = self.builder.reshape(self.copy_of(id), along)?;
                    self.builder.push(Op::Expand { shape: [&[samples], shape].concat() }, &[indices])?
                }
                _ => self.stacked(id, samples, !broadcasts(&node.op))?,
            };
            inputs.push(input);
        }
        let stacked = self.builder.push_all(op, &inputs)?;
        stacked.into_iter().map(|value| self.builder.reshape(value, result.clone())).collect()
    }

    /// Adds `node` for one sample in place of a batch of `samples`, and returns its results.
    /// Fails if `node` mixes the samples, or reads a constant that differs between them.
    fn unbatched(&mut self, node: &Node, samples: usize) -> Result<Vec<ValueId>> {
        let graph = self.graph;
        let mixes = || error!(Unsupported, "`{}` works across the batch", node.name);
        let length = graph.shape(node.output()).first().filter(|length| length.is_multiple_of(samples));
        let keeps_samples_apart = matches!(node.op, Op::Reshape { .. }) || keeps_first_axis(graph, node);
        if !keeps_samples_apart {
            return Err(mixes());
        }
        let length = length.ok_or_else(mixes)? / samples;
        let mut inputs = Vec::new();
        for (index, &id) in node.inputs.iter().enumerate() {
            let shape = graph.shape(id);
            // Only a constant that holds a part for each sample has to be cut.
            let data = match graph.constant(id) {
                Some(data) if follows_first_axis(&node.op, index) && shape[0] > 1 => data,
                _ => {
                    inputs.push(self.copy_of(id));
                    continue;
                }
            };
            let first = &data[..data.len() / samples];
            if data.chunks(first.len()).any(|other| other != first) {
                return Err(mixes());
            }
            let one = Tensor::new([&[length], &shape[1..]].concat(), first.to_vec());
            inputs.push(self.builder.typed(one, graph.dtype(id)));
        }
        self.builder.push_all(with_first_length(&node.op, length), &inputs)
    }
}

/// The graph that does the work of `graph` for a batch of `samples`.
pub fn with_batch(graph: &Graph, samples: usize) -> Result<Graph> {
    let input = |b: &mut Builder, port: &Port| {
        Ok(b.input(Port { shape: joined(&port.shape, samples), ..port.clone() }))
    };
    Copier::new(graph, input)?
        .finish(|copy, node| copy.batched(node, samples), |copy, id| copy.joined(id, samples))
}

/// The graph for one sample, from a `graph` whose ports all hold a batch of `samples`.
/// Also returns whether the new graph still computes the whole batch, as it must if some node mixes the samples.
/// It then repeats the one sample to fill the batch, and keeps the first sample's results.
pub fn without_batch(graph: &Graph, samples: usize) -> Result<(Graph, bool)> {
    let one = |shape: &[usize]| [&[shape[0] / samples], &shape[1..]].concat();
    let input = |b: &mut Builder, port: &Port| Ok(b.input(Port { shape: one(&port.shape), ..port.clone() }));
    let first = |copy: &mut Copier, id: ValueId| {
        let shape = one(graph.shape(id));
        let slice = Op::Slice { starts: vec![0; shape.len()], steps: vec![1; shape.len()], shape };
        copy.builder.push(slice, &[copy.copy_of(id)])
    };
    if let Ok(lean) = Copier::new(graph, input)?.finish(|copy, node| copy.unbatched(node, samples), first) {
        return Ok((lean, false));
    }
    let repeated = |b: &mut Builder, port: &Port| {
        let sample = input(b, port)?;
        b.push(Op::Concat { axis: 0 }, &vec![sample; samples])
    };
    let unchanged = |copy: &mut Copier, node: &Node| {
        let inputs: Vec<ValueId> = node.inputs.iter().map(|&id| copy.copy_of(id)).collect();
        copy.builder.push_all(node.op.clone(), &inputs)
    };
    Ok((Copier::new(graph, repeated)?.finish(unchanged, first)?, true))
}
