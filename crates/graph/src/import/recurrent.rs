//! LSTM, GRU and RNN, unrolled over their steps.
//!
//! One `Linear` multiplies the inputs of all time steps by their weights.
//! Both directions then advance together, step by step, in matrix products that share one constant of weights.
//! The tensors of one step have the shape directions x batch x width.

use report::{Result, bail, ensure, error};

use super::call::{Call, Handler, Item};
use crate::Binary::{Add, Mul, Sub};
use crate::{Builder, DType, Op, Tensor, Unary, ValueId};

/// The most steps of one layer. Each is a few kernels on a GPU.
const MOST_STEPS: usize = 1024;

/// What each time step takes from the budget for constant folding,
/// so that a small file cannot ask for millions of nodes.
const STEP_COST: u64 = 2000;

/// The handler of the ONNX `operator`, if this file translates it.
pub(super) fn find(operator: &str) -> Option<Handler> {
    Some(match operator {
        "LSTM" => lstm,
        "GRU" => gru,
        "RNN" => rnn,
        _ => return None,
    })
}

/// What LSTM, GRU and RNN have in common. The gates' width is `hidden` times the number of gates.
struct Layer {
    /// Whether each direction goes from the last step to the first.
    backwards: Vec<bool>,
    /// Whether the node's tensors have their batch axis first.
    is_batch_first: bool,
    steps: usize,
    batch: usize,
    /// The length of the hidden state.
    hidden: usize,
    /// Each step's input times its weights, plus its bias: directions x steps x batch x gates' width.
    /// A direction's steps are in the order that it takes them.
    projected: ValueId,
    /// The weights of the state: directions x hidden x gates' width.
    weights: ValueId,
    /// The bias of the state's product: directions x 1 x gates' width.
    bias: ValueId,
}

impl Layer {
    /// Reads the node's attributes and weights, and multiplies its input by the input weights.
    /// `gates` is 4 for an LSTM, 3 for a GRU and 1 for an RNN.
    fn read(call: &mut Call, gates: usize) -> Result<Self> {
        let backwards = match call.text("direction", "forward").as_str() {
            "forward" => vec![false],
            "reverse" => vec![true],
            "bidirectional" => vec![false, true],
            other => bail!(Input, "`direction` is `{other}`"),
        };
        let directions = backwards.len();
        let is_batch_first = call.flag("layout", false);
        let x = call.float(0)?;
        let x = if is_batch_first { call.b.transpose(x, [1, 0, 2])? } else { x };
        let &[steps @ 1..=usize::MAX, batch @ 1..=usize::MAX, depth @ 1..=usize::MAX] = call.b.shape(x)
        else {
            bail!(Input, "its input has shape {:?}", call.shape(0)?)
        };
        ensure!(steps <= MOST_STEPS, Unsupported, "it has {steps} steps, and the limit is {MOST_STEPS}");
        call.b.spend(steps as u64 * STEP_COST)?;
        let lengths = call.list(4, "sequence lengths")?.unwrap_or_default();
        let are_whole = lengths.iter().all(|&len| len == steps as i64);
        ensure!(are_whole, Unsupported, "its sequences must all have the input's full length");

        let hidden = call.positive("hidden_size", call.shape(2)?.last().map_or(0, |&len| len as i64))?;
        let width = gates * hidden;
        let input_weights = parameter(call, 1, &[directions, width, depth])?;
        let weights = parameter(call, 2, &[directions, width, hidden])?;
        let biases = match call.has(3) {
            true => parameter(call, 3, &[directions, 2 * width])?,
            false => zeros(call.b, vec![directions, 2 * width])?,
        };

        let b = &mut *call.b;
        let input_weights = b.reshape(input_weights, [directions * width, depth])?;
        let input_bias = b.slice(biases, 1, 0..width)?;
        let input_bias = b.reshape(input_bias, [directions * width])?;
        let rows = b.reshape(x, [1, steps * batch, depth])?;
        let projected = b.push(Op::Linear, &[rows, input_weights, input_bias])?;
        let projected = b.reshape(projected, [steps, batch, directions, width])?;
        let projected = b.transpose(projected, [2, 0, 1, 3])?;
        let projected = reverse_steps(b, projected, &backwards)?;

        let weights = b.transpose(weights, [0, 2, 1])?;
        let bias = b.slice(biases, 1, width..2 * width)?;
        let bias = b.reshape(bias, [directions, 1, width])?;
        Ok(Self { backwards, is_batch_first, steps, batch, hidden, projected, weights, bias })
    }

    /// The initial state, from the node's optional input `index`, or zeros if that is absent.
    fn first_state(&self, call: &mut Call, index: usize) -> Result<ValueId> {
        let shape = vec![self.backwards.len(), self.batch, self.hidden];
        if !call.has(index) {
            return zeros(call.b, shape);
        }
        let state = call.float(index)?;
        let state = self.swap_batch(call.b, state)?;
        ensure!(call.b.shape(state) == shape, Input, "its first state has shape {:?}", call.shape(index)?);
        Ok(state)
    }

    /// Swaps a state's batch and direction axes if the node has its batch first. This converts in both directions.
    fn swap_batch(&self, b: &mut Builder, state: ValueId) -> Result<ValueId> {
        if self.is_batch_first { b.transpose(state, [1, 0, 2]) } else { Ok(state) }
    }

    /// The input's contribution to all gates at `step`: that step's slice of `projected`.
    fn input(&self, b: &mut Builder, step: usize) -> Result<ValueId> {
        let row = b.slice(self.projected, 1, step..step + 1)?;
        b.reshape(row, [self.backwards.len(), self.batch, b.shape(row)[3]])
    }

    /// Slices `count` gates out of `all`, from gate number `first` on.
    fn gates(&self, b: &mut Builder, all: ValueId, first: usize, count: usize) -> Result<ValueId> {
        b.slice(all, 2, first * self.hidden..(first + count) * self.hidden)
    }

    /// The node's results: one tensor with the hidden `states` of all steps, and then each final state in `last`.
    fn results(&self, call: &mut Call, states: &[ValueId], last: &[ValueId]) -> Result<Vec<Item>> {
        let element = call.item(0)?.element();
        let b = &mut *call.b;
        let all = b.push(Op::Concat { axis: 1 }, states)?;
        let all = b.reshape(all, [self.backwards.len(), self.steps, self.batch, self.hidden])?;
        let all = reverse_steps(b, all, &self.backwards)?;
        let mut results =
            vec![b.transpose(all, if self.is_batch_first { [2, 1, 0, 3] } else { [1, 0, 2, 3] })?];
        for &state in last {
            results.push(self.swap_batch(b, state)?);
        }
        Ok(results.into_iter().map(|id| Item::Value(id, element)).collect())
    }
}

/// Input `index`, which must be a constant of `shape`.
fn parameter(call: &mut Call, index: usize, shape: &[usize]) -> Result<ValueId> {
    let id = call.float(index)?;
    ensure!(call.b.constant(id).is_some(), Unsupported, "its weights must be constant");
    let actual = call.b.shape(id);
    ensure!(actual == shape, Input, "input {index} has shape {actual:?}, and not {shape:?}");
    Ok(id)
}

/// A constant of `shape` that holds only zeros.
fn zeros(b: &mut Builder, shape: Vec<usize>) -> Result<ValueId> {
    let zero = b.tensor(Tensor::new(vec![1; shape.len()], vec![0.0]));
    b.push(Op::Expand { shape }, &[zero])
}

/// Reverses the steps of each direction that goes `backwards`. `x` starts with directions x steps.
fn reverse_steps(b: &mut Builder, x: ValueId, backwards: &[bool]) -> Result<ValueId> {
    let steps = b.shape(x)[1];
    let mut parts = Vec::new();
    for (direction, &is_backwards) in backwards.iter().enumerate() {
        let part = b.slice(x, 0, direction..direction + 1)?;
        parts.push(if is_backwards { b.gather(part, 1, (0..steps).rev())? } else { part });
    }
    b.push(Op::Concat { axis: 0 }, &parts)
}

/// The node's `N` activation functions, or `defaults` if it names none. Both directions must have the same ones.
fn activations<const N: usize>(call: &Call, defaults: [Unary; N]) -> Result<[Unary; N]> {
    let numbers = |name| call.attribute(name).map(|list| list.floats.clone()).unwrap_or_default().into_iter();
    let mut alphas = numbers("activation_alpha");
    let mut betas = numbers("activation_beta");
    let names = call.attribute("activations").map(|list| &list.strings[..]).unwrap_or_default();
    let mut functions = Vec::new();
    for name in names {
        functions.push(match String::from_utf8_lossy(name).to_lowercase().as_str() {
            "sigmoid" => Unary::Sigmoid,
            "tanh" => Unary::Tanh,
            "relu" => Unary::Relu,
            "hardsigmoid" => {
                Unary::HardSigmoid { alpha: alphas.next().unwrap_or(0.2), beta: betas.next().unwrap_or(0.5) }
            }
            other => bail!(Unsupported, "the activation `{other}` is not supported"),
        });
    }
    let mut directions = functions.chunks(N);
    let Some(first) = directions.next() else { return Ok(defaults) };
    ensure!(directions.all(|other| other == first), Unsupported, "its directions have different activations");
    first.try_into().map_err(|_| error!(Input, "it needs {N} activations for each direction"))
}

/// `state * weights + bias`.
fn product(b: &mut Builder, state: ValueId, weights: ValueId, bias: ValueId) -> Result<ValueId> {
    let product = b.push(Op::MatMul, &[state, weights])?;
    b.binary(Add, product, bias)
}

/// Translates `LSTM`, whose gates ONNX orders as input, output, forget and candidate.
fn lstm(call: &mut Call) -> Result<Vec<Item>> {
    ensure!(!call.has(7), Unsupported, "peepholes are not supported");
    ensure!(!call.flag("input_forget", false), Unsupported, "coupled gates are not supported");
    let [of_gates, of_candidate, of_cell] = activations(call, [Unary::Sigmoid, Unary::Tanh, Unary::Tanh])?;
    let layer = Layer::read(call, 4)?;
    let mut state = layer.first_state(call, 5)?;
    let mut cell = layer.first_state(call, 6)?;

    let b = &mut *call.b;
    // Both activations are applied to all four gates, and a `Select` picks the right one for each gate.
    // That fuses into the matrix product's kernel.
    let is_gate = (0..4 * layer.hidden).map(|at| f32::from(at < 3 * layer.hidden)).collect();
    let is_gate = b.typed(Tensor::new([1, 1, 4 * layer.hidden], is_gate), DType::Bool);
    let mut states = Vec::new();
    for step in 0..layer.steps {
        let from_input = layer.input(b, step)?;
        let from_state = product(b, state, layer.weights, layer.bias)?;
        let sums = b.binary(Add, from_state, from_input)?;
        let choice = [is_gate, b.unary(of_gates, sums)?, b.unary(of_candidate, sums)?];
        let all = b.push(Op::Select, &choice)?;
        let input = layer.gates(b, all, 0, 1)?;
        let output = layer.gates(b, all, 1, 1)?;
        let forget = layer.gates(b, all, 2, 1)?;
        let candidate = layer.gates(b, all, 3, 1)?;

        let kept = b.binary(Mul, forget, cell)?;
        let added = b.binary(Mul, input, candidate)?;
        cell = b.binary(Add, kept, added)?;
        let shown = b.unary(of_cell, cell)?;
        state = b.binary(Mul, shown, output)?;
        states.push(state);
    }
    layer.results(call, &states, &[state, cell])
}

/// Translates `GRU`, whose gates ONNX orders as update, reset and candidate.
fn gru(call: &mut Call) -> Result<Vec<Item>> {
    let resets_after_product = call.flag("linear_before_reset", false);
    let [of_gates, of_candidate] = activations(call, [Unary::Sigmoid, Unary::Tanh])?;
    let layer = Layer::read(call, 3)?;
    let mut state = layer.first_state(call, 5)?;

    let b = &mut *call.b;
    let gate_weights = layer.gates(b, layer.weights, 0, 2)?;
    let gate_bias = layer.gates(b, layer.bias, 0, 2)?;
    let candidate_weights = layer.gates(b, layer.weights, 2, 1)?;
    let candidate_bias = layer.gates(b, layer.bias, 2, 1)?;
    let mut states = Vec::new();
    for step in 0..layer.steps {
        let from_input = layer.input(b, step)?;
        let gates_from_input = layer.gates(b, from_input, 0, 2)?;
        let gates = product(b, state, gate_weights, gate_bias)?;
        let gates = b.binary(Add, gates, gates_from_input)?;
        let gates = b.unary(of_gates, gates)?;
        let update = layer.gates(b, gates, 0, 1)?;
        let reset = layer.gates(b, gates, 1, 1)?;

        let candidate_from_input = layer.gates(b, from_input, 2, 1)?;
        let candidate = if resets_after_product {
            let from_state = product(b, state, candidate_weights, candidate_bias)?;
            b.binary(Mul, from_state, reset)?
        } else {
            let reset_state = b.binary(Mul, state, reset)?;
            product(b, reset_state, candidate_weights, candidate_bias)?
        };
        let candidate = b.binary(Add, candidate, candidate_from_input)?;
        let candidate = b.unary(of_candidate, candidate)?;
        let distance = b.binary(Sub, state, candidate)?;
        let kept = b.binary(Mul, distance, update)?;
        state = b.binary(Add, candidate, kept)?;
        states.push(state);
    }
    layer.results(call, &states, &[state])
}

/// Translates `RNN`.
fn rnn(call: &mut Call) -> Result<Vec<Item>> {
    let [activation] = activations(call, [Unary::Tanh])?;
    let layer = Layer::read(call, 1)?;
    let mut state = layer.first_state(call, 5)?;

    let b = &mut *call.b;
    let mut states = Vec::new();
    for step in 0..layer.steps {
        let from_input = layer.input(b, step)?;
        let from_state = product(b, state, layer.weights, layer.bias)?;
        let sums = b.binary(Add, from_state, from_input)?;
        state = b.unary(activation, sums)?;
        states.push(state);
    }
    layer.results(call, &states, &[state])
}
