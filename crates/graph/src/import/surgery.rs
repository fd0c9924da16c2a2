//! Changes to a model before it is translated: inputs made constant, and a detector's tail cut off.

use std::collections::{BTreeSet, HashSet};

use report::Result;

use super::tail::{LAYERS, Tail, is_among, starts_a_tail, touches};
use super::{Options, Source};
use crate::{Element, proto};

fn dims(info: &proto::ValueInfo) -> Option<(i32, &[proto::Dimension])> {
    let tensor = info.r#type.as_ref()?.tensor_type.as_ref()?;
    Some((tensor.elem_type, &tensor.shape.as_ref()?.dim))
}

impl Source {
    /// The names of its outputs.
    pub fn output_names(&self) -> Vec<&str> {
        self.graph.output.iter().map(|info| info.name.as_str()).collect()
    }

    /// The shapes that it declares for its inputs and outputs, with `?` for an open length.
    pub fn signature(&self) -> String {
        let length = |dim: &proto::Dimension| {
            dim.dim_value.filter(|&len| len > 0).map_or("?".into(), |len| len.to_string())
        };
        let port = |info: &proto::ValueInfo| match dims(info) {
            Some((_, dims)) => dims.iter().map(length).collect::<Vec<_>>().join("x"),
            None => "?".to_owned(),
        };
        let inputs: Vec<String> = self.inputs().map(port).collect();
        let outputs: Vec<String> = self.graph.output.iter().map(port).collect();
        format!("{} -> {}", inputs.join(", "), outputs.join(", "))
    }

    /// Whether the tensor `name` comes from a batch normalisation. Translating folds that into the layer before.
    pub fn is_batch_normalised(&self, name: &str) -> bool {
        let maker =
            |name: &str| self.graph.node.iter().find(|node| node.output.iter().any(|own| own == name));
        let mut chain = std::iter::successors(maker(name), |node| maker(node.input.first()?)).take(8);
        let last = chain.find(|node| !is_among(node, &["Identity", "Cast", "Flatten", "Reshape", "Squeeze"]));
        last.is_some_and(|node| node.op_type == "BatchNormalization")
    }

    /// Makes the input `name` a constant of ones, with 1 for each open length. Gives whether there is one.
    pub fn fill_with_ones(&mut self, name: &str) -> Result<bool> {
        let Some((data_type, dims)) = self.inputs().find(|info| info.name == name).and_then(dims) else {
            return Ok(false);
        };
        let dims: Vec<i64> = dims.iter().map(|dim| dim.dim_value.unwrap_or(1).max(1)).collect();
        let len = crate::tensor::checked_len(&dims.iter().map(|&len| len as usize).collect::<Vec<_>>())?;
        report::ensure!(len <= 1 << 24, Unsupported, "the input `{name}` is too large to fill in");
        let raw_data = Some(Element::from_onnx(data_type.into())?.encode(&vec![1.0; len]).into());
        self.graph.initializer.push(proto::Tensor {
            name: name.into(),
            dims,
            data_type,
            raw_data,
            ..Default::default()
        });
        Ok(true)
    }

    /// The model up to its tail, if it has one. It gives what the tail read, and those outputs that the
    /// tail had no part in. Inputs that only the tail read are gone.
    pub fn without_tail(&self) -> Result<Option<(Self, Tail)>> {
        if !self.graph.node.iter().any(starts_a_tail) {
            return Ok(None);
        }
        let order = self.needed_nodes(&self.output_names())?;
        let mut before_layers: HashSet<&str> = HashSet::new();
        for node in order.iter().rev() {
            if is_among(node, &LAYERS) || touches(&node.output, &before_layers) {
                before_layers.extend(node.input.iter().map(String::as_str));
            }
        }
        let pictures = self.inputs().filter(|info| dims(info).is_some_and(|(_, dims)| dims.len() == 4));
        let mut computed: HashSet<&str> = pictures.map(|info| info.name.as_str()).collect();
        let (mut late, mut nodes) = (HashSet::new(), Vec::new());
        for &node in &order {
            let (outputs, is_computed) =
                (node.output.iter().map(String::as_str), touches(&node.input, &computed));
            if touches(&node.input, &late)
                || is_computed && starts_a_tail(node) && !touches(&node.output, &before_layers)
            {
                late.extend(outputs);
                nodes.push(node);
            } else if is_computed && !is_among(node, &["Shape", "Size"]) {
                computed.extend(outputs);
            }
        }
        if nodes.is_empty() {
            return Ok(None);
        }
        let read = nodes.iter().flat_map(|node| &node.input).map(String::as_str);
        let reads: BTreeSet<&str> = read.filter(|name| !name.is_empty() && computed.contains(name)).collect();
        let kept =
            self.output_names().into_iter().filter(|name| !late.contains(name) && !reads.contains(name));
        let cut = self.giving(&reads.iter().copied().chain(kept).collect::<Vec<_>>())?;

        let tail = self.describe_tail(&order, &nodes, reads.into_iter().map(str::to_owned).collect())?;
        Ok(Some((cut, tail)))
    }

    /// The model that gives the tensors `names`, from those inputs that they need.
    fn giving(&self, names: &[&str]) -> Result<Self> {
        let needed = self.needed_nodes(names)?;
        let read: HashSet<&str> = needed.iter().flat_map(|node| &node.input).map(String::as_str).collect();
        let mut source = self.clone();
        source.graph.input.retain(|info| read.contains(info.name.as_str()));
        source.graph.output =
            names.iter().map(|&name| proto::ValueInfo { name: name.into(), r#type: None }).collect();
        Ok(source)
    }

    /// The tensor `name`, if it is a constant of one element.
    pub(super) fn number(&self, name: &str) -> Option<f32> {
        let graph = self.giving(&[name]).ok()?.translate(&Options::default()).ok()?.graph;
        graph.number(graph.output_values()[0])
    }
}
