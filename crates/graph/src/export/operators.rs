//! How each operator is written as ONNX nodes.

use super::Ports;
use super::attribute::{float, int, ints, sliding, text};
use super::writer::Writer;
use crate::{Binary, Coordinates, Element, Node, Op, Pooling, Reduction, Resize, Unary, int8};

impl Writer<'_> {
    /// Writes the `roi`, `scales` and `sizes` inputs of a `Resize` from shape `from` to shape `to`,
    /// and returns their names.
    /// Opset 11 wants the unused inputs present, but empty.
    fn resize_operands(&mut self, mode: Resize, from: &[usize], to: &[usize]) -> Vec<String> {
        if self.opset >= 13 {
            return vec![String::new(), String::new(), self.list(to)];
        }
        let mut floats = |values: &[f32]| self.constant(Element::Float32, &[values.len()], values);
        if mode == Resize::Repeat {
            // Given sizes, TensorRT 7.1 aligns the corners, whatever the coordinates' mode says.
            let scales: Vec<f32> = to.iter().zip(from).map(|(to, from)| (to / from) as f32).collect();
            return vec![floats(&[]), floats(&scales)];
        }
        vec![floats(&[]), floats(&[]), self.list(to)]
    }

    /// Writes a Q/DQ pair after `tensor`. The `scales` have the given `shape`, and apply along the tensor's first axis.
    /// Returns the name of `tensor` after quantising and dequantising it.
    fn quantised(&mut self, tensor: &str, shape: &[usize], scales: &[f32]) -> String {
        // A scale must be positive, also in fp16.
        let least = if self.float == Element::Float16 { 2f32.powi(-24) } else { 0.0 };
        let scales: Vec<f32> = scales.iter().map(|scale| scale.max(least)).collect();
        let scale = self.constant(self.float, shape, &scales);
        let zero = self.constant(Element::Int8, shape, &vec![0.0; scales.len()]);
        ["QuantizeLinear", "DequantizeLinear"].into_iter().fold(tensor.to_owned(), |x, operator| {
            let axis = shape.iter().map(|_| int("axis", 0)).collect();
            self.emit(operator, vec![x, scale.clone(), zero.clone()], axis)
        })
    }

    /// Writes `node`, and notes which tensors hold its results.
    pub fn node(&mut self, node: &Node) {
        let graph = self.graph;
        let mut element = self.element(graph.dtype(node.output()));
        if let Op::Cast { .. } = node.op {
            if self.ports == Ports::Source && graph.name(node.output()).is_some() {
                self.convert(node.inputs[0], element);
                self.name_results(node, element);
            }
            return;
        }
        let read = |(index, &id)| match (&node.op, index) {
            (Op::Select, 0) => self.read(id, Element::Bool),
            _ => self.read(id, self.element(graph.dtype(id))),
        };
        let mut inputs: Vec<String> = node.inputs.iter().enumerate().map(read).collect();
        if let Some(scales) = int8::weight_scales(graph, node) {
            inputs[1] = self.quantised(&inputs[1], &[scales.len()], &scales);
        }
        self.spell(node, inputs);
        if node.op.is_test() {
            element = Element::Bool;
        }
        self.name_results(node, element);
    }

    /// Writes the ONNX nodes that compute `node` from the tensors named `inputs`.
    /// The last of them gives the results of `node`, and the name of its output is returned.
    fn spell(&mut self, node: &Node, mut inputs: Vec<String>) -> String {
        let mut operator = node.op.name();
        let shape = self.graph.shape(node.output());
        let element = self.element(self.graph.dtype(node.output()));
        let attributes = match &node.op {
            Op::Conv { window, groups } => {
                [sliding(window), vec![ints("dilations", &window.dilations), int("group", *groups)]].concat()
            }
            Op::Pool { window, pooling: Pooling::Max } => sliding(window),
            Op::Pool { window, .. } => [sliding(window), vec![int("count_include_pad", 1)]].concat(),
            Op::Resize { mode, .. } => {
                inputs.extend(self.resize_operands(*mode, self.graph.shape(node.inputs[0]), shape));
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
            Op::Unary(Unary::Int8 { scale }) => return self.quantised(&inputs[0], &[], &[*scale]),
            Op::Unary(Unary::LeakyRelu { alpha } | Unary::Elu { alpha }) => vec![float("alpha", *alpha)],
            Op::Unary(Unary::HardSigmoid { alpha, beta }) => {
                vec![float("alpha", *alpha), float("beta", *beta)]
            }
            Op::Unary(Unary::IsInf { negative, positive }) => {
                let signs = [("detect_negative", *negative), ("detect_positive", *positive)];
                signs.into_iter().filter(|(_, detects)| !detects).map(|(name, _)| int(name, 0)).collect()
            }
            Op::Binary(function @ (Binary::Max | Binary::Min)) if element == Element::Bool => {
                operator = if *function == Binary::Max { "Or" } else { "And" }.into();
                vec![]
            }
            // Until opset 12 these operators take floats only.
            Op::Binary(function @ (Binary::Max | Binary::Min))
                if element == Element::Int64 && self.opset < 13 =>
            {
                let first_is_greater = self.emit("Greater", inputs.clone(), vec![]);
                if *function == Binary::Min {
                    inputs.reverse();
                }
                inputs.insert(0, first_is_greater);
                operator = "Where".into();
                vec![]
            }
            Op::Binary(Binary::Quotient) => return self.emit("Div", inputs, vec![]),
            Op::Select => return self.emit("Where", inputs, vec![]),
            // With `transB`, Gemm takes the weights in our layout, so neither export nor import has to transpose them.
            Op::Linear if shape.len() == 2 => return self.emit("Gemm", inputs, vec![int("transB", 1)]),
            Op::Linear => {
                let rows = shape[..shape.len() - 1].iter().product();
                let matrix = self.list(&[rows, self.graph.shape(node.inputs[1])[1]]);
                inputs[0] = self.emit("Reshape", vec![inputs[0].clone(), matrix], vec![]);
                inputs = vec![self.emit("Gemm", inputs, vec![int("transB", 1)]), self.list(shape)];
                operator = "Reshape".into();
                vec![]
            }
            Op::Norm { axes, epsilon, .. } => {
                let line = &shape[shape.len() - axes.len()..];
                inputs.push(self.constant(self.float, line, &vec![1.0; line.iter().product()]));
                inputs.push(self.constant(self.float, line, &vec![0.0; line.iter().product()]));
                operator = "LayerNormalization".into();
                vec![int("axis", shape.len() - axes.len()), float("epsilon", *epsilon)]
            }
            Op::GridSample { align_corners } => vec![int("align_corners", (*align_corners).into())],
            Op::TopK { axis, k } => {
                inputs.push(self.list(&[*k]));
                vec![int("axis", *axis)]
            }
            Op::Softmax { axis } if self.opset < 13 && axis + 1 < shape.len() => {
                let mut swap: Vec<usize> = (0..shape.len()).collect();
                swap.swap(*axis, shape.len() - 1);
                let last = self.emit("Transpose", inputs, vec![ints("perm", &swap)]);
                let result = self.emit("Softmax", vec![last], vec![int("axis", shape.len() - 1)]);
                return self.emit("Transpose", vec![result], vec![ints("perm", &swap)]);
            }
            Op::Softmax { axis }
            | Op::Concat { axis }
            | Op::ArgMax { axis }
            | Op::Gather { axis }
            | Op::GatherElements { axis } => vec![int("axis", *axis)],
            Op::Reduce { axes, reduction: Reduction::Mean } if shape.len() == 4 && *axes == [2, 3] => {
                operator = "GlobalAveragePool".into();
                vec![]
            }
            // `axes` is an input, and no longer an attribute, from opset 13 for a sum and from 18 for the others.
            Op::Reduce { axes, reduction }
                if self.opset >= if *reduction == Reduction::Sum { 13 } else { 18 } =>
            {
                inputs.push(self.list(axes));
                vec![]
            }
            Op::Reduce { axes, .. } => vec![ints("axes", axes)],
            Op::Slice { starts, steps, .. } => {
                let axes: Vec<usize> = (0..shape.len()).collect();
                let ends: Vec<usize> =
                    axes.iter().map(|&i| starts[i] + (shape[i] - 1) * steps[i] + 1).collect();
                inputs.extend([starts, &ends, &axes, steps].map(|values| self.list(values)));
                vec![]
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
            Op::Cast { .. } | Op::Length { .. } | Op::Attention { .. } | Op::Unary(Unary::Gelu { .. }) => {
                unreachable!("casts are written where they are read, and the rest were decomposed")
            }
            Op::Unary(_) | Op::Binary(_) | Op::MatMul => vec![],
        };
        self.emit(&operator, inputs, attributes)
    }
}
