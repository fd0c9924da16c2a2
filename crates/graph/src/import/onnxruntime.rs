//! Replaces the operators that ONNX Runtime's quantiser and optimiser write by standard ONNX operators.

use crate::Element;
use crate::proto::{Attribute, Graph, Node, Tensor};

/// Replaces each node of ONNX Runtime's that is known and well formed.
/// Any other node stays as it is, so that import later refuses it under its own name.
pub(super) fn spell_out(graph: &mut Graph) {
    for node in std::mem::take(&mut graph.node) {
        let is_onnxruntime_op = node.domain == "com.microsoft" || node.op_type.starts_with("QLinear");
        let mut parts = Parts { original: &node, nodes: Vec::new(), constants: Vec::new() };
        if is_onnxruntime_op && node.output.len() == 1 && parts.spell().is_some() {
            let Parts { mut nodes, constants, .. } = parts;
            nodes.last_mut().into_iter().for_each(|last| last.output.clone_from(&node.output));
            graph.node.extend(nodes);
            graph.initializer.extend(constants);
        } else {
            graph.node.push(node);
        }
    }
}

/// The standard nodes that replace one of ONNX Runtime's. The last gives its result.
struct Parts<'a> {
    original: &'a Node,
    nodes: Vec<Node>,
    constants: Vec<Tensor>,
}

impl Parts<'_> {
    /// The name of the original node's input `index`, or `None` if it is left out.
    fn input(&self, index: usize) -> Option<String> {
        self.original.input.get(index).filter(|name| !name.is_empty()).cloned()
    }

    /// The original node's attribute `name`.
    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.original.attribute.iter().find(|attribute| attribute.name == name)
    }

    /// Whether the original node has the integer attribute `name`, with a value other than 0.
    fn is_set(&self, name: &str) -> bool {
        self.attribute(name).is_some_and(|attribute| attribute.i != Some(0))
    }

    /// A tensor name that is not used yet, for the next node or constant.
    fn name(&self) -> String {
        format!("{}/{}", self.original.output[0], self.nodes.len() + self.constants.len())
    }

    /// Adds a standard node, and returns the name of its result.
    fn add(
        &mut self,
        operator: &str,
        inputs: impl IntoIterator<Item = String>,
        attribute: Vec<Attribute>,
    ) -> String {
        let output = self.name();
        let node = Node::new(operator, &[], &output, attribute);
        self.nodes.push(Node {
            name: self.original.name.clone(),
            input: inputs.into_iter().collect(),
            ..node
        });
        output
    }

    /// Adds `operator` as [`Self::add`] does, with the original node's attributes,
    /// less those that only ONNX Runtime knows.
    fn add_with_attributes(&mut self, operator: &str, inputs: impl IntoIterator<Item = String>) -> String {
        let is_standard = |attribute: &&Attribute| {
            !attribute.name.starts_with("activation")
                && !["channels_last", "opset"].contains(&&*attribute.name)
        };
        self.add(operator, inputs, self.original.attribute.iter().filter(is_standard).cloned().collect())
    }

    /// Adds a float constant of rank 0, and returns its name.
    fn number(&mut self, value: f32) -> String {
        let name = self.name();
        self.constants.push(Tensor {
            name: name.clone(),
            data_type: Element::Float32.onnx(),
            float_data: vec![value],
            ..Tensor::default()
        });
        name
    }

    /// Dequantises input `index` along `axis`, and returns the name of the floats. `None` if an input is missing.
    /// Its scale and its optional zero point are the next two inputs.
    fn dequantised(&mut self, index: usize, axis: i64) -> Option<String> {
        let inputs = [self.input(index)?, self.input(index + 1)?].into_iter().chain(self.input(index + 2));
        Some(self.add("DequantizeLinear", inputs, vec![Attribute::int("axis", axis)]))
    }

    /// Dequantises the bias, which is input `index`, and returns the name of the floats. `None` if there is no bias.
    /// The bias's scale is the data's scale (input 1) times the weights' scale (input 4).
    fn bias(&mut self, index: usize) -> Option<String> {
        let bias = self.input(index)?;
        let scale = self.add("Mul", [self.input(1)?, self.input(4)?], Vec::new());
        let floats = self.add("Cast", [bias], vec![Attribute::int("to", Element::Float32.onnx().into())]);
        Some(self.add("Mul", [floats, scale], Vec::new()))
    }

    /// Quantises `result` with the scale in input `index` and the optional zero point after it.
    /// `None` if there is no scale.
    fn quantise(&mut self, result: String, index: usize) -> Option<String> {
        let inputs = [result, self.input(index)?].into_iter().chain(self.input(index + 1));
        Some(self.add("QuantizeLinear", inputs, Vec::new()))
    }

    /// Applies to `result` the activation that a fused node names in its attributes. `None` if those are malformed.
    fn activate(&mut self, result: String) -> Option<String> {
        let operator = String::from_utf8(self.attribute("activation")?.s.clone()?).ok()?;
        let apart = ["activation_alpha", "activation_beta"].map(|name| self.attribute(name)?.f);
        let numbers = self
            .attribute("activation_params")
            .map_or(apart.into_iter().flatten().collect(), |list| list.floats.clone());
        if operator == "Clip" {
            let [low, high] = [numbers.first()?, numbers.get(1)?].map(|&bound| self.number(bound));
            let raised = self.add("Max", [result, low], Vec::new());
            return Some(self.add("Min", [raised, high], Vec::new()));
        }
        let attributes =
            ["alpha", "beta"].into_iter().zip(numbers).map(|(name, value)| Attribute::float(name, value));
        Some(self.add(&operator, [result], attributes.collect()))
    }

    /// Adds the standard nodes, and returns the name of their result. `None` if the node is unknown or malformed.
    fn spell(&mut self) -> Option<String> {
        let original = self.original;
        if self.is_set("channels_last") {
            return None;
        }
        let plain = original.op_type.trim_start_matches("QLinear").trim_start_matches("Fused");
        // Each quantised operator gives its result in floats, and the index of the input with that result's scale.
        let (result, scale_index) = match &*original.op_type {
            "FusedConv" | "FusedGemm" => {
                let mut result = self.add_with_attributes(plain, original.input.iter().take(3).cloned());
                if let Some(residual) = self.input(3) {
                    result = self.add("Add", [result, residual], Vec::new());
                }
                return if self.attribute("activation").is_some() {
                    self.activate(result)
                } else {
                    Some(result)
                };
            }
            "Gelu" => return Some(self.add("Gelu", [self.input(0)?], Vec::new())),
            "BiasGelu" => {
                let sum = self.add("Add", [self.input(0)?, self.input(1)?], Vec::new());
                return Some(self.add("Gelu", [sum], Vec::new()));
            }
            "QuickGelu" => {
                let alpha = self.number(self.attribute("alpha").and_then(|alpha| alpha.f).unwrap_or(1.702));
                let scaled = self.add("Mul", [self.input(0)?, alpha], Vec::new());
                let gate = self.add("Sigmoid", [scaled], Vec::new());
                return Some(self.add("Mul", [self.input(0)?, gate], Vec::new()));
            }
            "QLinearConv" => {
                let inputs =
                    [self.dequantised(0, 1)?, self.dequantised(3, 0)?].into_iter().chain(self.bias(8));
                (self.add_with_attributes(plain, inputs), 6)
            }
            // With another `alpha`, the bias would be scaled too.
            "QGemm" if self.attribute("alpha").is_none_or(|alpha| alpha.f == Some(1.0)) => {
                let weights = self.dequantised(3, i64::from(!self.is_set("transB")))?;
                let inputs = [self.dequantised(0, 0)?, weights].into_iter().chain(self.bias(6));
                let result = self.add_with_attributes("Gemm", inputs);
                if self.input(7).is_none() {
                    return Some(result);
                }
                (result, 7)
            }
            "QLinearMatMul" | "QLinearAdd" | "QLinearMul" => {
                let inputs = [self.dequantised(0, -2)?, self.dequantised(3, -1)?];
                (self.add_with_attributes(plain, inputs), 6)
            }
            "QLinearGlobalAveragePool"
            | "QLinearAveragePool"
            | "QLinearSigmoid"
            | "QLinearLeakyRelu"
            | "QLinearSoftmax" => {
                let input = self.dequantised(0, 1)?;
                (self.add_with_attributes(plain, [input]), 3)
            }
            "QLinearConcat" => {
                let inputs: Option<Vec<_>> =
                    (2..original.input.len()).step_by(3).map(|index| self.dequantised(index, 1)).collect();
                (self.add_with_attributes(plain, inputs?), 0)
            }
            _ => return None,
        };
        self.quantise(result, scale_index)
    }
}
