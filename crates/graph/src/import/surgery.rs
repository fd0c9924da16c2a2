//! Cuts a model before it is translated: at a detector's [`Tail`], or at any tensors.

use std::collections::{BTreeSet, HashMap, HashSet};

use report::Result;

use super::ports::dims;
use super::tail::{LAYERS, Tail, is_among, starts_a_tail, touches};
use super::{Options, Source};
use crate::proto;

/// A model's tensors and nodes, divided into its tail and what comes before.
struct Parts<'a> {
    /// The tensors in front of the tail that depend on a picture's pixels.
    computed: HashSet<&'a str>,
    /// The tensors that the tail computes.
    in_tail: HashSet<&'a str>,
    /// The tail's nodes.
    nodes: Vec<&'a proto::Node>,
}

impl Source {
    /// Whether the tensor `name` is the result of a batch normalisation, perhaps cast or reshaped since.
    /// Only the file can tell, because import folds the normalisation into the preceding layer.
    pub fn is_batch_normalised(&self, name: &str) -> bool {
        let producer =
            |name: &str| self.graph.node.iter().find(|node| node.output.iter().any(|output| output == name));
        let mut ancestors =
            std::iter::successors(producer(name), |node| producer(node.input.first()?)).take(8);
        let last =
            ancestors.find(|node| !is_among(node, &["Identity", "Cast", "Flatten", "Reshape", "Squeeze"]));
        last.is_some_and(|node| node.op_type == "BatchNormalization")
    }

    /// Divides the model at its tail. `order` holds its nodes in the order of computation.
    fn parts<'a>(&'a self, order: &[&'a proto::Node]) -> Parts<'a> {
        // The tensors that a layer of the network depends on. A selection that gives one of them starts no tail.
        let mut before_layers: HashSet<&str> = HashSet::new();
        for node in order.iter().rev() {
            if is_among(node, &LAYERS) || touches(&node.output, &before_layers) {
                before_layers.extend(node.input.iter().map(String::as_str));
            }
        }
        let pictures = self.inputs().filter(|info| dims(info).is_some_and(|(_, dims)| dims.len() == 4));
        let mut computed: HashSet<&str> = pictures.map(|info| info.name.as_str()).collect();
        let mut in_tail = HashSet::new();
        let mut nodes = Vec::new();
        for &node in order {
            let outputs = node.output.iter().map(String::as_str);
            let is_computed = touches(&node.input, &computed);
            let begins_tail = is_computed && starts_a_tail(node) && !touches(&node.output, &before_layers);
            if begins_tail || touches(&node.input, &in_tail) {
                in_tail.extend(outputs);
                nodes.push(node);
            } else if is_computed && !is_among(node, &["Shape", "Size"]) {
                computed.extend(outputs);
            }
        }
        Parts { computed, in_tail, nodes }
    }

    /// Some tails, such as RetinaNet's, pick candidates first and decode only their boxes. This makes them decode all.
    /// Such a tail gathers the predicted offsets and the constant anchors by the same indices.
    /// Those gathers are removed, which puts the model's box decoding in front of the tail.
    /// The tail then no longer computes valid results, and can only be described and cut off.
    pub fn decode_all_candidates(&mut self) -> Result<()> {
        if !self.graph.node.iter().any(|node| node.op_type == "NonZero") {
            return Ok(());
        }
        let Parts { computed, in_tail, nodes } = self.parts(&self.needed_nodes(&self.output_names())?);
        let mut picks: HashMap<&str, Vec<&proto::Node>> = HashMap::new();
        for node in nodes.into_iter().filter(|node| node.op_type == "Gather") {
            let takes_rows = node.attribute.iter().all(|axis| axis.i.unwrap_or(0) == 0);
            if let [data, indices] = &node.input[..]
                && takes_rows
                && !in_tail.contains(data.as_str())
            {
                picks.entry(indices).or_default().push(node);
            }
        }
        let has_anchors = |gathers: &Vec<&proto::Node>| {
            let constants = gathers.iter().filter(|node| !computed.contains(node.input[0].as_str())).count();
            constants == 1 && gathers.len() == 2
        };
        let picked: HashSet<String> =
            picks.into_values().filter(has_anchors).flatten().flat_map(|node| node.output.clone()).collect();
        for node in &mut self.graph.node {
            if node.output.iter().any(|name| !name.is_empty() && picked.contains(name)) {
                node.op_type = "Identity".into();
                node.input.truncate(1);
                node.attribute.clear();
            }
        }
        Ok(())
    }

    /// The model cut off in front of its tail, and a description of that tail. `None` if the model has no tail.
    /// Its outputs are the tail's inputs, and the outputs that did not depend on the tail.
    /// Inputs that only the tail read are removed.
    pub fn without_tail(&self) -> Result<Option<(Self, Tail)>> {
        if !self.graph.node.iter().any(starts_a_tail) {
            return Ok(None);
        }
        let order = self.needed_nodes(&self.output_names())?;
        let Parts { computed, in_tail, nodes } = self.parts(&order);
        if nodes.is_empty() {
            return Ok(None);
        }
        let read = nodes.iter().flat_map(|node| &node.input).map(String::as_str);
        let reads: BTreeSet<&str> = read.filter(|name| !name.is_empty() && computed.contains(name)).collect();
        let kept =
            self.output_names().into_iter().filter(|name| !in_tail.contains(name) && !reads.contains(name));
        let cut = self.giving(&reads.iter().copied().chain(kept).collect::<Vec<_>>())?;

        let tail = self.describe_tail(&order, &nodes, reads.into_iter().map(str::to_owned).collect())?;
        Ok(Some((cut, tail)))
    }

    /// A copy of the model whose outputs are the tensors `names`, without the inputs that those do not need.
    pub fn giving(&self, names: &[&str]) -> Result<Self> {
        let needed = self.needed_nodes(names)?;
        let read: HashSet<&str> = needed.iter().flat_map(|node| &node.input).map(String::as_str).collect();
        let mut source = self.clone();
        source.graph.input.retain(|info| read.contains(info.name.as_str()));
        source.graph.output =
            names.iter().map(|&name| proto::ValueInfo { name: name.into(), r#type: None }).collect();
        Ok(source)
    }

    /// The value of the tensor `name`, if it is a constant of one element.
    pub(super) fn number(&self, name: &str) -> Option<f32> {
        let graph = self.giving(&[name]).ok()?.translate(&Options::default()).ok()?.graph;
        graph.number(graph.output_values()[0])
    }
}
