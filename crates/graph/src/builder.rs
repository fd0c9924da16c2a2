//! Builds a graph node by node, checking shapes, settling types and folding constants on the way.

use std::ops::{Deref, Range};

use report::{Result, ensure, error};

use crate::bounds::Bounds;
use crate::reference::{self, Operand};
use crate::tensor::checked_len;
use crate::{
    Binary, Constant, DType, Element, Graph, MAX_RANK, Node, Op, Port, Reduction, Tensor, Unary, Value,
    ValueId,
};

/// A graph under construction. It dereferences to the graph so far.
pub struct Builder {
    graph: Graph,
    /// The name that each new node gets.
    name: String,
    /// The operations that constant folding may still spend. A few bytes of ONNX can ask for terabytes.
    budget: u64,
}

impl Default for Builder {
    fn default() -> Self {
        Self::with_budget(u64::MAX)
    }
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    /// An empty builder whose constant folding may take at most `budget` operations.
    pub(crate) fn with_budget(budget: u64) -> Self {
        Self { graph: Graph::default(), name: String::new(), budget }
    }

    /// A builder that starts from a copy of `graph`'s inputs and nodes, with no outputs.
    pub fn extending(graph: &Graph) -> Self {
        Self {
            graph: Graph { outputs: Vec::new(), output_values: Vec::new(), ..graph.clone() },
            ..Self::default()
        }
    }

    /// Takes `operations` operations from the budget for constant folding.
    pub(crate) fn spend(&mut self, operations: u64) -> Result<()> {
        if operations > self.budget {
            let left = self.budget;
            return Err(error!(
                Unsupported,
                "the model's constants are too large to compute: these take {operations} steps, and {left} are left of the limit"
            )
                .hint("export it with constant folding on, so that the file holds them"));
        }
        self.budget -= operations;
        Ok(())
    }

    /// Sets the name of the nodes that are added from now on.
    pub fn set_name(&mut self, name: &str) {
        name.clone_into(&mut self.name);
    }

    /// Records that `id` is the source model's tensor `name`, unless the value has a name already.
    pub fn name_value(&mut self, id: ValueId, name: &str) {
        self.graph.values[id.0].name.get_or_insert_with(|| name.into());
    }

    /// Adds a value to the graph. `whole` gives its bounds, if it is known to hold whole numbers only.
    fn value(&mut self, shape: Vec<usize>, dtype: DType, whole: Option<Bounds>) -> ValueId {
        let whole = whole.or(Bounds::of_type(dtype));
        self.graph.values.push(Value { shape, dtype, name: None, constant: None, whole });
        ValueId(self.graph.values.len() - 1)
    }

    /// Adds an input.
    pub fn input(&mut self, port: Port) -> ValueId {
        let whole = (!port.element.is_float()).then(|| Bounds::of_element(port.element));
        let id = self.value(port.shape.clone(), port.element.into(), whole);
        self.name_value(id, &port.name);
        self.graph.inputs.push(port);
        self.graph.input_values.push(id);
        id
    }

    /// Makes `id` the next output.
    pub fn output(&mut self, name: &str, element: Element, id: ValueId) {
        let shape = self.shape(id).to_vec();
        self.graph.outputs.push(Port { name: name.to_owned(), element, shape });
        self.graph.output_values.push(id);
    }

    /// Adds a constant of floats.
    pub fn tensor(&mut self, tensor: Tensor) -> ValueId {
        self.typed(tensor, DType::Float)
    }

    /// Adds a constant whose elements are numbers of type `dtype`.
    pub fn typed(&mut self, tensor: Tensor, dtype: DType) -> ValueId {
        let id = self.value(tensor.shape, dtype, Bounds::of_whole(&tensor.data));
        self.graph.values[id.0].constant = Some(tensor.data.into());
        id
    }

    /// Adds a float constant whose elements `make` computes when they are first read.
    /// The elements are not inspected, so the constant is never treated as holding whole numbers.
    pub(crate) fn deferred(
        &mut self,
        shape: Vec<usize>,
        make: impl Fn() -> Vec<f32> + Send + Sync + 'static,
    ) -> ValueId {
        let constant = Constant::deferred(shape.iter().product(), make);
        let id = self.value(shape, DType::Float, None);
        self.graph.values[id.0].constant = Some(constant);
        id
    }

    /// Adds the constant of floats that `make` computes from the elements of the constants `sources`.
    /// If any source is deferred, so is the result: `make` then runs only when the result is first read.
    pub fn derived(
        &mut self,
        shape: Vec<usize>,
        sources: &[ValueId],
        make: impl Fn(&[&[f32]]) -> Vec<f32> + Send + Sync + 'static,
    ) -> ValueId {
        let sources: Vec<Constant> =
            sources.iter().map(|&id| self.constant(id).expect("the sources are constants").clone()).collect();
        let is_deferred = sources.iter().any(Constant::is_deferred);
        let compute = move || {
            let elements: Vec<_> = sources.iter().map(Constant::peek).collect();
            make(&elements.iter().map(|elements| &elements[..]).collect::<Vec<_>>())
        };
        if is_deferred { self.deferred(shape, compute) } else { self.tensor(Tensor::new(shape, compute())) }
    }

    /// Adds a constant that shares its elements with `constant`, so nothing is copied.
    pub(crate) fn shared(&mut self, constant: Value) -> ValueId {
        self.graph.values.push(constant);
        ValueId(self.graph.values.len() - 1)
    }

    /// Adds the constant `id` of another `graph`.
    pub fn copy_constant(&mut self, graph: &Graph, id: ValueId) -> ValueId {
        assert!(graph.constant(id).is_some(), "only a constant can pass between graphs");
        self.shared(graph.values[id.0].clone())
    }

    /// Adds a float of rank 0.
    pub fn scalar(&mut self, value: f32) -> ValueId {
        self.tensor(Tensor::new([], vec![value]))
    }

    /// Adds an integer of rank 0.
    pub fn integer(&mut self, value: usize) -> ValueId {
        self.typed(Tensor::new([], vec![value as f32]), DType::Int)
    }

    /// Adds a node and gives its first result. See [`Self::push_all`].
    pub fn push(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.push_all(op, inputs)?[0])
    }

    /// Adds a node, or computes it now if all its inputs are constants, and gives its results.
    /// Inputs are first cast to the types that the operator takes.
    /// No node is added if the result has no elements, or if the operator would leave its input unchanged.
    pub fn push_all(&mut self, op: Op, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        if let Op::Cast { to } = op {
            return Ok(vec![self.cast(inputs[0], to)]);
        }
        let shape = op.output_shape(&self.shapes(inputs))?;
        let data_type =
            op.data_type(op.data_inputs(inputs).map(|id| self.dtype(id)).max().unwrap_or(DType::Float));
        let dtypes = op.result_types(data_type);
        if checked_len(&shape)? == 0 {
            return Ok(dtypes
                .into_iter()
                .map(|dtype| self.typed(Tensor::new(&*shape, Vec::new()), dtype))
                .collect());
        }
        ensure!(
            inputs.iter().all(|&id| !self.shape(id).contains(&0)),
            Unsupported,
            "an input has no elements"
        );
        let cast = |(index, &id)| self.cast(id, op.fixed_type(index).unwrap_or(data_type));
        let inputs: Vec<ValueId> = inputs.iter().enumerate().map(cast).collect();
        if let Some(same) = self.passed_through(&op, &inputs, &shape) {
            return Ok(vec![same]);
        }
        if inputs.iter().all(|&id| self.constant(id).is_some()) {
            return self.fold(&op, &inputs, shape, dtypes);
        }
        ensure!(shape.len() <= MAX_RANK, Unsupported, "shape {shape:?} has more than {MAX_RANK} axes");
        Ok(self.node(op, inputs, &shape, dtypes))
    }

    /// Appends a node with no checks or folding. Returns its new results: one of `shape` for each of `dtypes`.
    fn node(&mut self, op: Op, inputs: Vec<ValueId>, shape: &[usize], dtypes: Vec<DType>) -> Vec<ValueId> {
        let result =
            |(index, dtype)| self.value(shape.to_vec(), dtype, self.whole_result(&op, &inputs, index));
        let outputs: Vec<ValueId> = dtypes.into_iter().enumerate().map(result).collect();
        self.graph.nodes.push(Node { name: self.name.clone(), op, inputs, outputs: outputs.clone() });
        outputs
    }

    /// Computes `op` on the constants `inputs`, and adds each result as a constant.
    /// A reshape shares its input's elements. A transpose or concatenation of deferred floats stays deferred.
    fn fold(
        &mut self,
        op: &Op,
        inputs: &[ValueId],
        shape: Vec<usize>,
        dtypes: Vec<DType>,
    ) -> Result<Vec<ValueId>> {
        if matches!(op, Op::Reshape { .. }) {
            return Ok(vec![self.shared(Value { shape, name: None, ..self.values[inputs[0].0].clone() })]);
        }
        self.spend(op.work(&self.shapes(inputs), &shape))?;
        if matches!(op, Op::Transpose { .. } | Op::Concat { .. }) && dtypes == [DType::Float] {
            let op = op.clone();
            let shapes: Vec<Vec<usize>> = inputs.iter().map(|&id| self.shape(id).to_vec()).collect();
            return Ok(vec![self.derived(shape.clone(), inputs, move |elements| {
                let operands = shapes.iter().zip(elements).map(|(shape, data)| Operand { shape, data });
                reference::evaluate(&op, &operands.collect::<Vec<_>>(), &shape).remove(0)
            })]);
        }
        let operand = |&id: &ValueId| Operand {
            shape: self.shape(id),
            data: self.constant(id).expect("it is constant"),
        };
        let results = reference::evaluate(op, &inputs.iter().map(operand).collect::<Vec<_>>(), &shape);
        Ok(results
            .into_iter()
            .zip(dtypes)
            .map(|(data, dtype)| self.typed(Tensor::new(&*shape, data), dtype))
            .collect())
    }

    /// The input that `op`, with a result of `shape`, would return unchanged. `None` if `op` has a real effect.
    fn passed_through(&self, op: &Op, inputs: &[ValueId], shape: &[usize]) -> Option<ValueId> {
        // `index` is the input that may pass through. `unchanged` says whether it does, provided that its shape stays.
        let (index, unchanged) = match op {
            Op::Transpose { perm } => (0, perm.is_sorted()),
            Op::Gather { .. } => {
                (0, self.constant(inputs[1])?.iter().enumerate().all(|(i, &at)| at == i as f32))
            }
            Op::Select => (if self.number(inputs[0])? == 0.0 { 2 } else { 1 }, true),
            Op::Pool { window, .. } => (0, *window == crate::Window::dense([1, 1])),
            Op::Reshape { .. }
            | Op::Concat { .. }
            | Op::Slice { .. }
            | Op::Pad { .. }
            | Op::Expand { .. }
            | Op::Resize { .. }
            | Op::Reduce { .. } => (0, true),
            _ => return None,
        };
        let input = inputs[index];
        (unchanged && self.shape(input) == shape).then_some(input)
    }

    /// Casts `x` to the type `to`, which must hold its numbers exactly.
    /// If `x` is itself the result of a cast, the new cast reads that cast's input, so casts never pile up.
    pub fn cast(&mut self, x: ValueId, to: DType) -> ValueId {
        let source = self.before_cast(x);
        if let Some(same) = [x, source].into_iter().find(|&id| self.dtype(id) == to) {
            return same;
        }
        let value = self.values[source.0].clone();
        match value.constant {
            Some(_) => self.shared(Value { dtype: to, name: None, ..value }),
            None => self.node(Op::Cast { to }, vec![source], &value.shape, vec![to])[0],
        }
    }

    /// The elements of `x` at constant `positions` along `axis`.
    pub fn gather(
        &mut self,
        x: ValueId,
        axis: usize,
        positions: impl IntoIterator<Item = usize>,
    ) -> Result<ValueId> {
        let indices: Vec<f32> = positions.into_iter().map(|position| position as f32).collect();
        let indices = self.typed(Tensor::new([indices.len()], indices), DType::Int);
        self.push(Op::Gather { axis }, &[x, indices])
    }

    /// The elements of `x` in `range` along `axis`.
    pub fn slice(&mut self, x: ValueId, axis: usize, range: Range<usize>) -> Result<ValueId> {
        let mut shape = self.shape(x).to_vec();
        let mut starts = vec![0; shape.len()];
        starts[axis] = range.start;
        shape[axis] = range.len();
        self.push(Op::Slice { starts, steps: vec![1; shape.len()], shape }, &[x])
    }

    /// Adds a pointwise operator, first giving its inputs one rank as NumPy does.
    pub fn pointwise(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let rank = inputs.iter().map(|&id| self.shape(id).len()).max().unwrap_or(0);
        let inputs = inputs.iter().map(|&id| self.with_rank(id, rank)).collect::<Result<Vec<_>>>()?;
        self.push(op, &inputs)
    }

    /// Puts axes of length 1 in front until `x` has at least `rank` axes.
    pub fn with_rank(&mut self, x: ValueId, rank: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        self.reshape(x, [vec![1; rank.saturating_sub(shape.len())], shape.to_vec()].concat())
    }

    /// `function(x)`.
    pub fn unary(&mut self, function: Unary, x: ValueId) -> Result<ValueId> {
        self.push(Op::Unary(function), &[x])
    }

    /// `function(a, b)`, broadcasting.
    pub fn binary(&mut self, function: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.pointwise(Op::Binary(function), &[a, b])
    }

    /// `function(x, number)`. If `x` has an integer type and `number` is whole, the operation is done on integers.
    pub fn with_number(&mut self, function: Binary, x: ValueId, number: f32) -> Result<ValueId> {
        let dtype =
            if number.fract() == 0.0 && self.dtype(x) == DType::Int { DType::Int } else { DType::Float };
        let number = self.typed(Tensor::new([], vec![number]), dtype);
        self.binary(function, x, number)
    }

    /// `x` under another shape.
    pub fn reshape(&mut self, x: ValueId, shape: impl Into<Vec<usize>>) -> Result<ValueId> {
        self.push(Op::Reshape { shape: shape.into() }, &[x])
    }

    /// `x` with its axes in the order `perm`.
    pub fn transpose(&mut self, x: ValueId, perm: impl Into<Vec<usize>>) -> Result<ValueId> {
        self.push(Op::Transpose { perm: perm.into() }, &[x])
    }

    /// `x` combined along `axes`.
    pub fn reduce(&mut self, reduction: Reduction, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        self.push(Op::Reduce { axes: axes.to_vec(), reduction }, &[x])
    }

    /// Returns the graph, without the nodes and constants that no output depends on.
    pub fn finish(self) -> Graph {
        self.graph.pruned()
    }
}
