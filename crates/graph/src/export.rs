//! Writes a [`Graph`] as ONNX, with static shapes and only long-established operators.

use std::collections::HashSet;

use prost::Message;

use crate::{
    Binary, Coordinates, Element, Graph, Node, Op, Pooling, Reduction, Resize, Unary, ValueId, Window, proto,
};

/// The element types of the written model's inputs and outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ports {
    /// As in the source model.
    Source,
    /// All float32, which is how backends exchange tensors.
    Float,
}

/// How to write a graph.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    /// 11 or 13.
    pub opset: i64,
    /// The types at the boundary.
    pub ports: Ports,
    /// Compute in float16 between the ports, for a runtime that takes its precision from the file.
    pub half: bool,
}

impl Format {
    /// The form in which a release stores its graph.
    pub const STORED: Self = Self { opset: 13, ports: Ports::Source, half: false };
    /// The form for a runtime that takes and gives float32.
    pub const FLOAT: Self = Self { opset: 13, ports: Ports::Float, half: false };
}

/// An ONNX file, and the source node behind each of its nodes.
pub struct Exported {
    /// The file.
    pub bytes: Vec<u8>,
    /// For each node of the file, its operator and the name that it came from.
    pub origins: Vec<String>,
}

/// Writes `graph`. The same graph always gives the same bytes.
pub fn write(graph: &Graph, format: Format) -> Exported {
    let ports = graph.inputs().iter().chain(graph.outputs());
    let mut prefix = String::from("t");
    while ports.clone().any(|port| port.name.starts_with(&prefix)) {
        prefix.push('_');
    }
    let mut writer = Writer {
        graph,
        opset: format.opset,
        float: if format.half { Element::Float16 } else { Element::Float32 },
        file: proto::Graph { name: "normalised".into(), ..Default::default() },
        names: vec![None; graph.values.len()],
        prefix,
        origin: String::new(),
        origins: Vec::new(),
    };
    let outside = |element| if format.ports == Ports::Source { element } else { Element::Float32 };

    let mut taken: HashSet<String> = HashSet::new();
    for (port, id) in graph.inputs().iter().zip(graph.input_values()) {
        writer.file.input.push(proto::ValueInfo::new(&port.name, outside(port.element), &port.shape));
        let name = port.name.clone();
        taken.insert(name.clone());
        writer.names[id.0] =
            Some(if outside(port.element) == writer.float { name } else { writer.cast(name, writer.float) });
    }
    for node in graph.nodes() {
        writer.origin.clone_from(&node.name);
        writer.names[node.output.0] = Some(writer.node(node));
    }
    for (port, &id) in graph.outputs().iter().zip(graph.output_values()) {
        let is_input = graph.inputs().iter().zip(graph.input_values()).any(|input| input == (port, &id));
        if is_input && format.ports == Ports::Source {
            writer.file.output.push(proto::ValueInfo::new(&port.name, port.element, &port.shape));
            continue;
        }
        let mut name = port.name.clone();
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        writer.origin.clone_from(&name);
        let (value, element) = (writer.name(id), outside(port.element));
        if element == writer.float {
            writer.emit("Identity", vec![value], vec![])
        } else {
            writer.cast(value, element)
        };
        writer.file.node.last_mut().expect("a node was just added").output = vec![name.clone()];
        writer.file.output.push(proto::ValueInfo::new(&name, element, &port.shape));
    }
    let model = proto::Model {
        ir_version: if format.opset < 13 { 6 } else { 7 },
        producer_name: "jdeploy".into(),
        graph: Some(writer.file),
        opset_import: vec![proto::OperatorSet { domain: Some(String::new()), version: format.opset }],
        ..Default::default()
    };
    Exported { bytes: model.encode_to_vec(), origins: writer.origins }
}

struct Writer<'a> {
    graph: &'a Graph,
    opset: i64,
    float: Element,
    file: proto::Graph,
    names: Vec<Option<String>>,
    /// Starts the name of every inner value, and of no port.
    prefix: String,
    origin: String,
    origins: Vec<String>,
}

fn attribute(name: &str, kind: i32) -> proto::Attribute {
    proto::Attribute { name: name.into(), r#type: kind, ..Default::default() }
}

fn float(name: &str, value: f32) -> proto::Attribute {
    proto::Attribute { f: Some(value), ..attribute(name, 1) }
}

fn int(name: &str, value: usize) -> proto::Attribute {
    proto::Attribute { i: Some(value as i64), ..attribute(name, 2) }
}

fn text(name: &str, value: &str) -> proto::Attribute {
    proto::Attribute { s: Some(value.into()), ..attribute(name, 3) }
}

fn ints(name: &str, values: &[usize]) -> proto::Attribute {
    proto::Attribute { ints: values.iter().map(|&n| n as i64).collect(), ..attribute(name, 7) }
}

fn sliding(window: &Window) -> Vec<proto::Attribute> {
    let pads = [window.before, window.after].concat();
    vec![ints("kernel_shape", &window.kernel), ints("strides", &window.strides), ints("pads", &pads)]
}

impl Writer<'_> {
    fn initializer(&mut self, element: Element, shape: &[usize], bytes: Vec<u8>) -> String {
        let name = format!("{}c{}", self.prefix, self.file.initializer.len());
        self.file.initializer.push(proto::Tensor {
            name: name.clone(),
            dims: shape.iter().map(|&len| len as i64).collect(),
            data_type: element.onnx(),
            raw_data: Some(bytes.into()),
            ..Default::default()
        });
        name
    }

    fn list(&mut self, values: &[usize]) -> String {
        let bytes = values.iter().flat_map(|&n| (n as i64).to_le_bytes()).collect();
        self.initializer(Element::Int64, &[values.len()], bytes)
    }

    fn scalar(&mut self, value: f32) -> String {
        self.initializer(self.float, &[], self.float.encode(&[value]))
    }

    fn name(&mut self, id: ValueId) -> String {
        if let (None, Some(data)) = (&self.names[id.0], self.graph.constant(id)) {
            self.names[id.0] =
                Some(self.initializer(self.float, self.graph.shape(id), self.float.encode(data)));
        }
        self.names[id.0].clone().expect("nodes come after what they read")
    }

    fn emit(&mut self, operator: &str, input: Vec<String>, attribute: Vec<proto::Attribute>) -> String {
        let index = self.file.node.len();
        let output = format!("{}{index}", self.prefix);
        let name = format!("{}#{index}", self.origin);
        self.origins.push(format!("{operator} `{}`", self.origin));
        let op_type = operator.into();
        self.file.node.push(proto::Node {
            input,
            output: vec![output.clone()],
            name,
            op_type,
            attribute,
            ..Default::default()
        });
        output
    }

    fn cast(&mut self, value: String, to: Element) -> String {
        self.emit("Cast", vec![value], vec![int("to", to.onnx() as usize)])
    }

    fn node(&mut self, node: &Node) -> String {
        let mut inputs: Vec<String> = node.inputs.iter().map(|&id| self.name(id)).collect();
        let mut operator = node.op.name();
        let shape = self.graph.shape(node.output);
        let attributes = match &node.op {
            Op::Conv { window, groups } => {
                [sliding(window), vec![ints("dilations", &window.dilations), int("group", *groups)]].concat()
            }
            Op::Pool { window, pooling: Pooling::Max } => sliding(window),
            Op::Pool { window, .. } => [sliding(window), vec![int("count_include_pad", 1)]].concat(),
            Op::Resize { mode, .. } => {
                // Opset 11 wants the unused region and scales present, but empty.
                let mut unused = || {
                    if self.opset < 13 {
                        self.initializer(Element::Float32, &[0], vec![])
                    } else {
                        String::new()
                    }
                };
                inputs.extend([unused(), unused()]);
                inputs.push(self.list(shape));
                let (mode, coordinates) = match mode {
                    Resize::Repeat => ("nearest", "asymmetric"),
                    Resize::Linear(Coordinates::HalfPixel) => ("linear", "half_pixel"),
                    Resize::Linear(Coordinates::AlignCorners) => ("linear", "align_corners"),
                    Resize::Linear(Coordinates::Asymmetric) => ("linear", "asymmetric"),
                };
                vec![
                    text("mode", mode),
                    text("coordinate_transformation_mode", coordinates),
                    text("nearest_mode", "floor"),
                ]
            }
            Op::Unary(Unary::Clip { min, max }) => {
                inputs.extend([self.scalar(*min), self.scalar(*max)]);
                vec![]
            }
            Op::Unary(Unary::LeakyRelu { alpha } | Unary::Elu { alpha }) => vec![float("alpha", *alpha)],
            Op::Unary(Unary::HardSigmoid { alpha, beta }) => {
                vec![float("alpha", *alpha), float("beta", *beta)]
            }
            Op::Binary(Binary::Greater | Binary::Equal) => {
                let truth = self.emit(&operator, inputs, vec![]);
                return self.cast(truth, self.float);
            }
            Op::Select => {
                // Conditions are 0 or 1, and old TensorRT cannot cast to bool.
                let test = vec![inputs[0].clone(), self.scalar(0.5)];
                (inputs[0], operator) = (self.emit("Greater", test, vec![]), "Where".into());
                vec![]
            }
            Op::Softmax { axis } if self.opset < 13 && axis + 1 < shape.len() => {
                let mut swap: Vec<usize> = (0..shape.len()).collect();
                swap.swap(*axis, shape.len() - 1);
                let last = self.emit("Transpose", inputs, vec![ints("perm", &swap)]);
                let result = self.emit("Softmax", vec![last], vec![int("axis", shape.len() - 1)]);
                return self.emit("Transpose", vec![result], vec![ints("perm", &swap)]);
            }
            Op::Softmax { axis } | Op::Concat { axis } => vec![int("axis", *axis)],
            Op::Reduce { axes, reduction: Reduction::Mean } if shape.len() == 4 && *axes == [2, 3] => {
                operator = "GlobalAveragePool".into();
                vec![]
            }
            Op::Reduce { axes, reduction: Reduction::Sum } if self.opset >= 13 => {
                inputs.push(self.list(axes));
                vec![]
            }
            Op::Reduce { axes, .. } => vec![ints("axes", axes)],
            Op::ArgMax { axis } => {
                let position = self.emit("ArgMax", inputs, vec![int("axis", *axis)]);
                return self.cast(position, self.float);
            }
            Op::Slice { starts, steps, .. } => {
                let axes: Vec<usize> = (0..shape.len()).collect();
                let ends: Vec<usize> =
                    axes.iter().map(|&i| starts[i] + (shape[i] - 1) * steps[i] + 1).collect();
                inputs.extend([starts, &ends, &axes, steps].map(|values| self.list(values)));
                vec![]
            }
            Op::Gather { axis, indices } => {
                inputs.push(self.list(indices));
                vec![int("axis", *axis)]
            }
            Op::Pad { before, after, value } => {
                inputs.push(self.list(&[&before[..], after].concat()));
                inputs.extend((*value != 0.0).then(|| self.scalar(*value)));
                vec![]
            }
            Op::Reshape { .. } | Op::Expand { .. } => {
                inputs.push(self.list(shape));
                vec![]
            }
            Op::Transpose { perm } => vec![ints("perm", perm)],
            Op::Unary(_) | Op::Binary(_) | Op::MatMul => vec![],
        };
        self.emit(&operator, inputs, attributes)
    }
}
