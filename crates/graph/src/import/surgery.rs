//! Cuts a model before it is translated: at a detector's tail, or at any tensors.

use std::collections::{BTreeSet, HashSet};

use report::Result;

use super::ports::dims;
use super::tail::{LAYERS, Tail, is_among, starts_a_tail, touches};
use super::{Options, Source};
use crate::proto;

impl Source {
    /// Whether the tensor `name` comes from a batch normalisation. Translating folds that into the layer before.
    pub fn is_batch_normalised(&self, name: &str) -> bool {
        let maker =
            |name: &str| self.graph.node.iter().find(|node| node.output.iter().any(|own| own == name));
        let mut chain = std::iter::successors(maker(name), |node| maker(node.input.first()?)).take(8);
        let last = chain.find(|node| !is_among(node, &["Identity", "Cast", "Flatten", "Reshape", "Squeeze"]));
        last.is_some_and(|node| node.op_type == "BatchNormalization")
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
    pub fn giving(&self, names: &[&str]) -> Result<Self> {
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
