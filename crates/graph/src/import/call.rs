//! One ONNX node being translated: its inputs, its attributes and the graph to add to.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use report::{Error, Result, bail, ensure, error};

use super::Source;
use super::canvas::Canvas;
use super::grid::Grid;
pub(super) use super::position::position;
use crate::reference::{Operand, rearrange};
use crate::tensor::checked_len;
use crate::{Builder, DType, Element, Op, Tensor, ValueId, proto};

/// Translates one operator, and gives its results in order.
pub(super) type Handler = fn(&mut Call) -> Result<Vec<Item>>;

/// What the name of an ONNX tensor stands for during import.
#[derive(Clone)]
pub(super) enum Item {
    /// An integer constant. Shape arithmetic needs all 64 bits, so these stay out of the graph.
    Integers(Rc<Tensor<i64>>, Element),
    /// A value of the graph, with the type that the file gives it.
    Value(ValueId, Element),
    /// A sum of integers that fp32 may have rounded, with the type that the file gives it.
    /// Rounding keeps the order of numbers, so the sum is exact again once it is clamped, as indices are.
    /// Only a clamp may read it.
    Unclamped(ValueId, Element),
    /// A large constant of 64-bit integers in a compact form.
    /// It is expanded before any handler that does not expect one.
    Grid(Rc<Grid>),
    /// Floats that are written block by block, with the type that the file gives them.
    Canvas(Rc<Canvas>, Element),
    /// The positions of a `MaxPool`'s maxima.
    Peaks(Rc<Peaks>),
    /// One or more tensors.
    Sequence(Rc<[Item]>),
}

impl Item {
    /// An integer constant whose type in the file is `element`.
    pub fn integers(tensor: Tensor<i64>, element: Element) -> Self {
        Self::Integers(Rc::new(tensor), element)
    }

    /// The element type that the file gives this tensor.
    pub fn element(&self) -> Element {
        match self {
            Self::Integers(_, element)
            | Self::Value(_, element)
            | Self::Unclamped(_, element)
            | Self::Canvas(_, element) => *element,
            Self::Grid(_) | Self::Peaks(_) => Element::Int64,
            Self::Sequence(items) => items[0].element(),
        }
    }

    /// The item as a value of the graph, to which it is added if need be. Fails for items that cannot be one.
    pub fn value(&self, builder: &mut Builder) -> Result<ValueId> {
        match self {
            Self::Integers(tensor, element) => {
                builder.spend(tensor.data.len() as u64)?;
                Ok(builder.typed(tensor.map(|&n| n as f32), (*element).into()))
            }
            Self::Value(id, _) => Ok(*id),
            Self::Unclamped(_, element) => Err(inexact(*element)),
            Self::Grid(grid) => Self::integers(grid.written_out(builder)?, Element::Int64).value(builder),
            Self::Canvas(canvas, _) => canvas.value(builder),
            Self::Peaks(_) => bail!(Unsupported, "{ONLY_UNPOOL}"),
            Self::Sequence(_) => bail!(Unsupported, "a sequence stands where a tensor should"),
        }
    }
}

/// Attributes that cannot change the result of inference.
const HARMLESS: [&str; 9] = [
    "momentum",
    "ratio",
    "seed",
    "is_test",
    "consumed_inputs",
    "storage_order",
    "stash_type",
    "saturate",
    "round_mode",
];

/// One ONNX node, as the handler that translates it sees it.
pub(super) struct Call<'a> {
    /// The graph that the translation is added to.
    pub b: &'a mut Builder,
    pub node: &'a proto::Node,
    pub source: &'a Source,
    /// The version of the standard operators that the file uses.
    pub opset: i64,
    /// The node's inputs, with `None` for an optional one that is left out.
    inputs: Vec<Option<Item>>,
    /// The names of the attributes that the handler has read.
    seen: RefCell<HashSet<&'a str>>,
}

impl<'a> Call<'a> {
    /// Runs `handler` on `node`, whose inputs are looked up by name in `items`, and returns the node's results.
    /// `read` holds the names of all tensors that the model goes on to use.
    /// The node is refused if the handler ignored an attribute, or left out a result that is in `read`.
    /// Either could give a wrong answer.
    pub fn run(
        handler: impl FnOnce(&mut Call) -> Result<Vec<Item>>,
        node: &'a proto::Node,
        source: &'a Source,
        items: &HashMap<&str, Item>,
        read: &HashSet<&str>,
        b: &'a mut Builder,
    ) -> Result<Vec<Item>> {
        let find = |name: &String| match items.get(name.as_str()) {
            _ if name.is_empty() => Ok(None),
            Some(item) => Ok(Some(item.clone())),
            None => Err(error!(Input, "nothing computes its input `{name}`")),
        };
        let inputs = node.input.iter().map(find).collect::<Result<_>>()?;
        let mut call = Self { b, node, source, opset: source.opset(), inputs, seen: RefCell::default() };
        let mut results = handler(&mut call)?;
        // A handler may compute in a wider type than the one that the file gives its result.
        for result in &mut results {
            if let Item::Value(id, element) = result {
                *id = call.b.cast(*id, (*element).into());
            }
        }
        for name in node.attribute.iter().map(|attribute| attribute.name.as_str()) {
            let known =
                call.seen.borrow().contains(name) || HARMLESS.contains(&name) || name.starts_with('_');
            ensure!(known, Unsupported, "the attribute `{name}` is not supported");
        }
        for (index, name) in node.output.iter().enumerate().skip(results.len()) {
            ensure!(
                name.is_empty() || !read.contains(name.as_str()),
                Unsupported,
                "output {index} is not supported"
            );
        }
        Ok(results)
    }

    /// Runs `handler` on a copy of this node that has other `inputs`, and whose attributes `change` has edited.
    pub fn again(
        &mut self,
        handler: Handler,
        inputs: &[ValueId],
        change: impl Fn(&mut proto::Attribute),
    ) -> Result<ValueId> {
        let names: Vec<String> = (0..inputs.len()).map(|index| index.to_string()).collect();
        let mut node = proto::Node { input: names.clone(), output: Vec::new(), ..self.node.clone() };
        node.attribute.iter_mut().for_each(change);
        self.seen.borrow_mut().extend(self.node.attribute.iter().map(|attribute| attribute.name.as_str()));
        let element = self.item(0)?.element();
        let items = names.iter().zip(inputs).map(|(name, &id)| (&**name, Item::Value(id, element))).collect();
        Call::run(handler, &node, self.source, &items, &HashSet::new(), self.b)?[0].value(self.b)
    }

    /// Expands the input `index` into a dense integer constant, if it is a [`Grid`].
    pub fn write_out(&mut self, index: usize) -> Result<()> {
        if let Some(Some(Item::Grid(grid))) = self.inputs.get(index) {
            self.inputs[index] = Some(Item::integers(grid.written_out(self.b)?, Element::Int64));
        }
        Ok(())
    }

    /// The node's attribute `name`. Reading it here marks it as handled, which [`Self::run`] checks.
    pub fn attribute(&self, name: &str) -> Option<&'a proto::Attribute> {
        let found = self.node.attribute.iter().find(|attribute| attribute.name == name)?;
        self.seen.borrow_mut().insert(&found.name);
        Some(found)
    }

    /// The integer attribute `name`, or `default` if the node lacks it.
    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.i.unwrap_or(0))
    }

    /// The boolean attribute `name`, or `default` if the node lacks it.
    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.int(name, default.into()) != 0
    }

    /// The float attribute `name`, or `default` if the node lacks it.
    pub fn number(&self, name: &str, default: f32) -> f32 {
        self.attribute(name).map_or(default, |attribute| attribute.f.unwrap_or(0.0))
    }

    /// The string attribute `name`, or `default` if it is absent or empty.
    pub fn text(&self, name: &str, default: &str) -> String {
        let bytes =
            self.attribute(name).and_then(|attribute| attribute.s.as_deref()).filter(|s| !s.is_empty());
        bytes.map_or(default.to_owned(), |bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// The attribute `name` as a list of integers; `None` if it is absent or empty.
    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attribute(name).map(|attribute| attribute.ints.clone()).filter(|ints| !ints.is_empty())
    }

    /// The integer attribute `name`, or `default` if the node lacks it. Fails unless it is at least 1 and under 2^24.
    pub fn positive(&self, name: &str, default: i64) -> Result<usize> {
        let value = self.int(name, default);
        ensure!((1..1 << 24).contains(&value), Input, "`{name}` is {value}");
        Ok(value as usize)
    }

    /// The number of the node's inputs, counting optional ones that are listed with an empty name.
    pub fn arity(&self) -> usize {
        self.inputs.len()
    }

    /// Whether the node has the input `index`, which may be an optional one.
    pub fn has(&self, index: usize) -> bool {
        matches!(self.inputs.get(index), Some(Some(_)))
    }

    /// The input `index`, in whatever form the import holds it.
    pub fn item(&self, index: usize) -> Result<Item> {
        self.inputs.get(index).cloned().flatten().ok_or_else(|| error!(Input, "input {index} is missing"))
    }

    /// All inputs of the node. Fails if it has none, or if any is left out.
    pub fn items(&self) -> Result<Vec<Item>> {
        (0..self.arity().max(1)).map(|index| self.item(index)).collect()
    }

    /// The shape of `item`. A sequence has none, and gets the empty shape.
    pub fn shape_of(&self, item: &Item) -> Vec<usize> {
        match item {
            Item::Integers(tensor, _) => tensor.shape.clone(),
            Item::Value(id, _) | Item::Unclamped(id, _) => self.b.shape(*id).to_vec(),
            Item::Grid(grid) => grid.shape.clone(),
            Item::Canvas(canvas, _) => canvas.shape.clone(),
            Item::Peaks(peaks) => peaks.shape.clone(),
            Item::Sequence(_) => Vec::new(),
        }
    }

    /// The shape of the input `index`.
    pub fn shape(&self, index: usize) -> Result<Vec<usize>> {
        Ok(self.shape_of(&self.item(index)?))
    }

    /// The input `index`, which must be of floats. Integers overflow and divide differently, so they are refused.
    pub fn float(&mut self, index: usize) -> Result<ValueId> {
        let item = self.item(index)?;
        ensure!(item.element().is_float(), Unsupported, "arithmetic on {} is not supported", item.element());
        item.value(self.b)
    }

    /// The input `index`, which must hold integer indices, if it depends on the model's input.
    /// `None` if it is constant.
    pub fn computed_indices(&mut self, index: usize) -> Result<Option<ValueId>> {
        let item = self.item(index)?;
        ensure!(
            DType::from(item.element()) == DType::Int,
            Input,
            "its indices are of type {}",
            item.element()
        );
        match item {
            Item::Integers(..) | Item::Grid(_) => Ok(None),
            _ => Ok(Some(item.value(self.b)?).filter(|&id| self.b.constant(id).is_none())),
        }
    }

    /// The input `index` as a value of the graph, whatever its element type.
    pub fn value(&mut self, index: usize) -> Result<ValueId> {
        self.item(index)?.value(self.b)
    }

    /// The elements of the input `index` as floats. It must be a constant, and `role` names it in the error if not.
    pub fn constant(&mut self, index: usize, role: &str) -> Result<Tensor> {
        let id = self.value(index)?;
        let Some(data) = self.b.constant(id).cloned() else {
            bail!(Unsupported, "its {role} must be constant")
        };
        self.b.spend(data.len() as u64)?;
        Ok(Tensor::new(self.b.shape(id), data.to_vec()))
    }

    /// The first element of the optional constant input `index`, or `None` if that input is absent or empty.
    /// `role` names the input in the error if it is not a constant.
    pub fn scalar(&mut self, index: usize, role: &str) -> Result<Option<f32>> {
        Ok(if self.has(index) { self.constant(index, role)?.data.first().copied() } else { None })
    }

    /// Integers that older opsets give as the attribute `name`, and newer ones as the constant input `index`.
    /// `None` if the node has neither.
    pub fn list(&mut self, index: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.inputs.get(index).cloned().flatten() {
            None => Ok(self.ints(name)),
            Some(Item::Integers(tensor, _)) => {
                self.b.spend(tensor.data.len() as u64)?;
                Ok(Some(tensor.data.clone()))
            }
            Some(_) => Ok(Some(self.constant(index, name)?.data.iter().map(|&x| x as i64).collect())),
        }
    }

    /// As [`Self::list`], but fails if the node has neither the input nor the attribute.
    pub fn required_list(&mut self, index: usize, name: &str) -> Result<Vec<i64>> {
        self.list(index, name)?.ok_or_else(|| error!(Input, "`{name}` is missing"))
    }

    /// The `axis` attribute, for a tensor of `rank` axes.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis(self.int("axis", default), rank)
    }

    /// Applies an operator that only moves elements.
    /// Integer constants stay integer constants, and a canvas stays one if it can.
    pub fn moved(&mut self, op: Op, inputs: &[Item]) -> Result<Item> {
        let element = inputs[0].element();
        if let [Item::Canvas(canvas, _)] = inputs
            && let Some(moved) = canvas.moved(self.b, &op)?
        {
            return Ok(Item::Canvas(Rc::new(moved), element));
        }
        let Some(tensors) = all_integers(inputs) else {
            let ids = inputs.iter().map(|item| item.value(self.b)).collect::<Result<Vec<_>>>()?;
            return Ok(Item::Value(self.b.push(op, &ids)?, element));
        };
        let shape = op.output_shape(&tensors.iter().map(|tensor| tensor.shape).collect::<Vec<_>>())?;
        let len = checked_len(&shape)?;
        self.b.spend(2 * len as u64)?;
        let fill = if let Op::Pad { value, .. } = op { value as i64 } else { 0 };
        let data = if len == 0 { Some(Vec::new()) } else { rearrange(&op, &tensors, &shape, fill) };
        Ok(Item::integers(Tensor::new(shape, data.expect("the operator only moves elements")), element))
    }

    /// `item` under another `shape`.
    pub fn reshaped(&mut self, item: Item, shape: Vec<usize>) -> Result<Item> {
        match item {
            Item::Peaks(peaks) => peaks.reshaped(shape),
            item => self.moved(Op::Reshape { shape }, &[item]),
        }
    }

    /// Wraps `id` as the node's only result, with the first input's element type.
    pub fn done(&self, id: ValueId) -> Result<Vec<Item>> {
        Ok(vec![Item::Value(id, self.item(0)?.element())])
    }
}

/// The items' tensors, if all are integer constants.
pub(super) fn all_integers(items: &[Item]) -> Option<Vec<Operand<'_, i64>>> {
    let operands = items.iter().map(|item| match item {
        Item::Integers(tensor, _) => Some(Operand { shape: &tensor.shape, data: &tensor.data }),
        _ => None,
    });
    operands.collect()
}

/// Checks an axis number against `rank`, and makes it non-negative. A negative one counts from the end.
pub(super) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let signed = rank as i64;
    ensure!((-signed..signed).contains(&axis), Input, "axis {axis} is outside a tensor of {rank} axes");
    Ok(axis.rem_euclid(signed) as usize)
}

/// Converts each axis number of `list` as [`axis`] does. Fails if an axis is named twice.
pub(super) fn axes(list: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(list.len() <= rank, Input, "{} axes are named of a tensor of {rank}", list.len());
    let axes: Vec<usize> = list.iter().map(|&a| axis(a, rank)).collect::<Result<_>>()?;
    ensure!(axes.iter().collect::<HashSet<_>>().len() == axes.len(), Input, "axes {list:?} repeat");
    Ok(axes)
}

/// Converts `list` to a shape. Fails if a length is negative, or if such a tensor would be too large to allocate.
pub(super) fn lengths(list: &[i64]) -> Result<Vec<usize>> {
    ensure!(list.len() <= 32, Unsupported, "a shape has {} axes", list.len());
    ensure!(list.iter().all(|&len| len >= 0), Input, "{list:?} holds a negative length");
    let shape: Vec<usize> = list.iter().map(|&len| len as usize).collect();
    checked_len(&shape)?;
    Ok(shape)
}

/// The message that refuses any other use of [`Peaks`].
pub(super) const ONLY_UNPOOL: &str = "a MaxPool's positions can only be used to unpool";

/// The positions of the maxima of a `MaxPool` whose windows do not overlap.
#[derive(Clone)]
pub(super) struct Peaks {
    /// For each window, the row-major index within the window of its first maximum.
    pub taps: ValueId,
    /// The height and width of the pool's window.
    pub kernel: [usize; 2],
    /// The NCHW shape of the pool's input.
    pub input: [usize; 4],
    /// The shape that the model has given the positions.
    pub shape: Vec<usize>,
    /// What the model has added to the positions. PyTorch subtracts each plane's start, and later adds it back.
    pub offset: Item,
}

impl Peaks {
    /// Whether the model has added anything but zeros to the positions.
    pub fn is_shifted(&self) -> bool {
        !matches!(&self.offset, Item::Integers(offset, _) if offset.data.iter().all(|&n| n == 0))
    }

    /// The positions under another `shape`. Fails if they are shifted.
    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Item> {
        let same = crate::tensor::checked_len(&shape)? == self.shape.iter().product::<usize>();
        ensure!(same, Input, "cannot reshape {:?} to {shape:?}", self.shape);
        ensure!(!self.is_shifted(), Unsupported, "{ONLY_UNPOOL}");
        Ok(Item::Peaks(Rc::new(Self { shape, offset: zero(), ..self.clone() })))
    }

    /// The positions with another `offset`. `shape` is the offset's shape, and must broadcast to that of the positions.
    pub fn with_offset(&self, shape: &[usize], offset: Item) -> Result<Item> {
        let within = shape
            .iter()
            .rev()
            .zip(self.shape.iter().rev())
            .all(|(len, peaks_len)| *len == 1 || len == peaks_len);
        ensure!(within && shape.len() <= self.shape.len(), Unsupported, "{ONLY_UNPOOL}");
        Ok(Item::Peaks(Rc::new(Self { offset, ..self.clone() })))
    }
}

/// The constant 0, as an int64 of rank 0.
pub(super) fn zero() -> Item {
    Item::integers(Tensor::new([], vec![0]), Element::Int64)
}

/// The refusal of integer arithmetic whose results may not be exact.
pub(super) fn inexact(element: Element) -> Error {
    error!(
        Unsupported,
        "arithmetic on {element} is supported only where its results are sure to fit that type and ±2^24"
    )
}
