//! The file being written, and the ONNX tensors that hold each value of the graph.
//!
//! A `Cast` changes no number, so it is not written where it stands in the graph.
//! It is written only where a node reads a value in an element type other than the one that the value was computed in.

use std::collections::{HashMap, HashSet};

use super::{Format, Ports, attribute};
use crate::{DType, Element, Graph, Node, ValueId, proto};

/// The most entries of the lookup table that converts integers to floats where there is no `Cast`.
const MAX_TABLE: f64 = 1_048_576.0;

/// Writes one graph as ONNX nodes and constants.
pub(super) struct Writer<'a> {
    pub graph: &'a Graph,
    pub opset: i64,
    pub ports: Ports,
    /// The element type of float tensors between the ports: float16 or float32.
    pub float: Element,
    pub file: proto::Graph,
    /// The prefix of every generated name. No name from the source model starts with it.
    pub prefix: String,
    /// For each ONNX node so far, its operator and the name of the node or output that it was written for.
    pub origins: Vec<String>,
    /// The name of the node or output that is being written.
    origin: String,
    /// The names that are no longer free.
    taken: HashSet<String>,
    /// The element type that each input or result came in.
    made_as: HashMap<ValueId, Element>,
    /// The name of the ONNX tensor that holds a value in an element type, which is given by its ONNX code.
    tensors: HashMap<(ValueId, i32), String>,
}

impl<'a> Writer<'a> {
    /// A writer with an empty file. It picks a prefix for generated names that no name of `graph` starts with.
    pub fn new(graph: &'a Graph, format: Format) -> Self {
        let ports = graph.inputs().iter().chain(graph.outputs()).map(|port| port.name.as_str());
        let mut names: Vec<&str> = ports.collect();
        if format.ports == Ports::Source {
            names.extend(graph.named_values().map(|(name, _)| name));
        }
        let mut prefix = String::from("t");
        while names.iter().any(|name| name.starts_with(&prefix)) {
            prefix.push('_');
        }
        Self {
            graph,
            opset: format.opset,
            ports: format.ports,
            float: if format.half { Element::Float16 } else { Element::Float32 },
            file: proto::Graph { name: "normalised".into(), ..Default::default() },
            prefix,
            origins: Vec::new(),
            origin: String::new(),
            taken: HashSet::new(),
            made_as: HashMap::new(),
            tensors: HashMap::new(),
        }
    }

    /// Writes the inputs, the nodes and the outputs.
    pub fn write_all(&mut self) {
        let graph = self.graph;
        let keeps_types = self.ports == Ports::Source;
        let outside = |element| if keeps_types { element } else { Element::Float32 };
        for (port, &id) in graph.inputs().iter().zip(graph.input_values()) {
            self.file.input.push(proto::ValueInfo::new(&port.name, outside(port.element), &port.shape));
            self.taken.insert(port.name.clone());
            self.define(id, outside(port.element), port.name.clone());
        }
        for node in graph.nodes() {
            self.origin.clone_from(&node.name);
            self.node(node);
        }
        for (port, &id) in graph.outputs().iter().zip(graph.output_values()) {
            let mut name = port.name.clone();
            let is_input = graph.inputs().iter().zip(graph.input_values()).any(|input| input == (port, &id));
            if !(is_input && keeps_types) {
                while !self.taken.insert(name.clone()) {
                    name.push('_');
                }
                self.origin.clone_from(&name);
                // The cast writes directly to the output,
                // so there is no intermediate tensor for a runtime to round to fp16.
                self.convert(graph.before_cast(id), outside(port.element));
                self.last().output = vec![name.clone()];
            }
            self.file.output.push(proto::ValueInfo::new(&name, outside(port.element), &port.shape));
        }
    }

    /// The element type in which the file computes on values of `dtype`.
    /// Runtimes have few operators for booleans, so those are floats except in the stored form.
    pub fn element(&self, dtype: DType) -> Element {
        match dtype {
            DType::Int => Element::Int64,
            DType::Bool if self.ports == Ports::Source => Element::Bool,
            _ => self.float,
        }
    }

    /// Records that the ONNX tensor `name` holds the value `id` in elements of type `element`.
    fn define(&mut self, id: ValueId, element: Element, name: String) {
        self.made_as.entry(id).or_insert(element);
        self.tensors.insert((id, element.onnx()), name);
    }

    /// Makes the last ONNX node's outputs the results of `node`. The first has the element type `first`.
    /// In the stored form they get their names from the source model, unless a port has that name.
    pub fn name_results(&mut self, node: &Node, first: Element) {
        let graph = self.graph;
        let made_up = self.last().output.remove(0);
        for (index, &id) in node.outputs.iter().enumerate() {
            let is_free = |name: &&str| {
                self.ports == Ports::Source
                    && graph.outputs().iter().all(|port| port.name != *name)
                    && self.taken.insert((*name).to_owned())
            };
            let name = match graph.name(id).filter(is_free) {
                Some(name) => name.to_owned(),
                None if index == 0 => made_up.clone(),
                None => format!("{made_up}.{index}"),
            };
            self.last().output.push(name.clone());
            let element = if index == 0 { first } else { self.element(graph.dtype(id)) };
            self.define(graph.before_cast(id), element, name);
        }
    }

    /// The name of the tensor that holds `id` in elements of type `element`.
    /// Writes that tensor if it does not exist yet.
    pub fn read(&mut self, id: ValueId, element: Element) -> String {
        let id = self.graph.before_cast(id);
        if let Some(name) = self.tensors.get(&(id, element.onnx())) {
            return name.clone();
        }
        let name = match self.graph.constant(id) {
            // Old TensorRT has neither boolean constants nor a cast to them.
            _ if element == Element::Bool && self.ports == Ports::Float => {
                let test = vec![self.read(id, self.float), self.scalar(0.5)];
                self.emit("Greater", test, vec![])
            }
            Some(data) => self.constant(element, self.graph.shape(id), &data.peek()),
            None => self.convert(id, element),
        };
        self.tensors.insert((id, element.onnx()), name.clone());
        name
    }

    /// Writes nodes that convert `id` to elements of type `to`, and returns the name of the last node's output.
    /// At least one node is always written, so the caller may rename that output.
    pub fn convert(&mut self, id: ValueId, to: Element) -> String {
        let from = self.made_as.get(&id).copied().unwrap_or(to);
        let x = self.read(id, from);
        let table = self.graph.whole(id).filter(|bounds| bounds.max - bounds.min < MAX_TABLE);
        // TensorRT 7 may not support a cast to float from bool or int32, so a `Where` or a lookup table stands in.
        let lacks_casts = self.opset < 13 && self.ports == Ports::Float;
        match (from, table) {
            _ if from == to => self.emit("Identity", vec![x], vec![]),
            (Element::Bool, _) if lacks_casts => {
                let inputs = vec![x, self.constant(to, &[], &[1.0]), self.constant(to, &[], &[0.0])];
                self.emit("Where", inputs, vec![])
            }
            (Element::Int64, Some(bounds)) if lacks_casts => {
                let numbers: Vec<f32> = (bounds.min as i64..=bounds.max as i64).map(|n| n as f32).collect();
                let table = self.constant(to, &[numbers.len()], &numbers);
                let mut position = x;
                if bounds.min != 0.0 {
                    let first = self.constant(from, &[], &numbers[..1]);
                    position = self.emit("Sub", vec![position, first], vec![]);
                }
                self.emit("Gather", vec![table, position], vec![attribute::int("axis", 0)])
            }
            _ => self.emit("Cast", vec![x], vec![attribute::int("to", to.onnx() as usize)]),
        }
    }

    /// Writes a constant whose raw elements are `bytes`, and returns its generated name.
    fn initializer(&mut self, element: Element, shape: &[usize], bytes: Vec<u8>) -> String {
        let name = format!("{}c{}", self.prefix, self.file.initializer.len());
        self.file.initializer.push(proto::Tensor::new(&name, element, shape, bytes));
        name
    }

    /// Writes `data` as a constant of type `element`, and returns its name.
    pub fn constant(&mut self, element: Element, shape: &[usize], data: &[f32]) -> String {
        self.initializer(element, shape, element.encode(data))
    }

    /// Writes `values` as a constant vector of int64, and returns its name.
    pub fn list(&mut self, values: &[usize]) -> String {
        let bytes = values.iter().flat_map(|&n| (n as i64).to_le_bytes()).collect();
        self.initializer(Element::Int64, &[values.len()], bytes)
    }

    /// Writes a float constant of rank 0, and returns its name.
    pub fn scalar(&mut self, value: f32) -> String {
        self.constant(self.float, &[], &[value])
    }

    /// Writes a node, and gives the name of its result.
    pub fn emit(&mut self, operator: &str, input: Vec<String>, attribute: Vec<proto::Attribute>) -> String {
        let index = self.file.node.len();
        let output = format!("{}{index}", self.prefix);
        self.origins.push(format!("{operator} `{}`", self.origin));
        self.file.node.push(proto::Node {
            input,
            output: vec![output.clone()],
            name: format!("{}#{index}", self.origin),
            op_type: operator.into(),
            attribute,
            ..Default::default()
        });
        output
    }

    /// The ONNX node that was written last.
    fn last(&mut self) -> &mut proto::Node {
        self.file.node.last_mut().expect("a node was just written")
    }
}
