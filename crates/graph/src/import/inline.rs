//! Copies the bodies of local functions and the branches of `If` into the main graph.
//!
//! An `If` stays as a node that reads its condition, then one branch's results, then the other's.
//! Exporters write it for choices that depend on shapes, so its condition is a constant when it is translated.

use std::collections::HashMap;

use prost::Message;
use report::{Result, ensure, error};

use super::is_standard;
use crate::proto;

/// How deep functions and branches may nest.
const MAX_DEPTH: usize = 64;

/// The fewest bytes that copying one node takes from the budget.
const NODE_COST: usize = 256;

/// What the names and attribute references stand for in one body, which is a function's or a branch's list of nodes.
#[derive(Default)]
struct Scope<'a> {
    /// Maps a name in the body to the name that it has in the main graph.
    names: HashMap<&'a str, String>,
    /// The attributes that a function was called with, followed by its defaults.
    attributes: Vec<&'a proto::Attribute>,
    /// The scope that a branch lies in.
    outer: Option<&'a Scope<'a>>,
    /// How many functions and branches this body is nested in.
    depth: usize,
}

impl Scope<'_> {
    /// The name in the main graph of the tensor that this body calls `name`.
    fn name(&self, name: &str) -> String {
        let known = self.names.get(name).cloned();
        known.unwrap_or_else(|| self.outer.map_or_else(|| name.to_owned(), |outer| outer.name(name)))
    }

    /// A copy of `attribute`. If it refers to an attribute of the enclosing function, the copy has that one's value.
    /// `None` for a reference to an attribute that the caller left out.
    fn attribute(&self, attribute: &proto::Attribute) -> Option<proto::Attribute> {
        if attribute.ref_attr_name.is_empty() {
            return Some(attribute.clone());
        }
        match self.attributes.iter().find(|given| given.name == attribute.ref_attr_name) {
            Some(&given) => Some(proto::Attribute { name: attribute.name.clone(), ..given.clone() }),
            None => self.outer?.attribute(attribute),
        }
    }
}

/// Copies nodes into the main graph, and expands the functions and branches among them.
struct Inliner<'a> {
    /// The model's local functions, by their domain, name and overload.
    functions: HashMap<[&'a str; 3], &'a proto::Function>,
    graph: &'a mut proto::Graph,
    /// The number of bodies copied so far, which makes the names in each body unique.
    bodies: usize,
    /// The bytes that may still be copied. Functions that call each other twice grow exponentially.
    budget: usize,
}

/// Whether `node` is ONNX's standard `If`.
pub(super) fn is_if(node: &proto::Node) -> bool {
    node.op_type == "If" && is_standard(&node.domain)
}

/// Inlines the calls of `functions` and the branches of each `If` in `graph`.
/// `size` is that of the model's file in bytes, and limits how much the graph may grow.
pub(super) fn flatten(graph: &mut proto::Graph, functions: &[proto::Function], size: usize) -> Result<()> {
    if functions.is_empty() && !graph.node.iter().any(is_if) {
        return Ok(());
    }
    let nodes = std::mem::take(&mut graph.node);
    let functions =
        functions.iter().map(|f| ([&f.domain, &f.name, &f.overload].map(String::as_str), f)).collect();
    Inliner { functions, graph, bodies: 0, budget: (64 << 20) + 4 * size }.copy(&nodes, &Scope::default())
}

impl Inliner<'_> {
    /// Appends `nodes` to the main graph, with their names and attributes resolved in `scope`.
    fn copy(&mut self, nodes: &[proto::Node], scope: &Scope) -> Result<()> {
        ensure!(scope.depth <= MAX_DEPTH, Input, "its functions or branches nest more than {MAX_DEPTH} deep");
        for node in nodes {
            let renamed = |names: &[String]| names.iter().map(|name| scope.name(name)).collect();
            let mut node = proto::Node {
                input: renamed(&node.input),
                output: renamed(&node.output),
                attribute: node.attribute.iter().filter_map(|attribute| scope.attribute(attribute)).collect(),
                ..node.clone()
            };
            self.spend(node.encoded_len())?;
            let key = [&node.domain, &node.op_type, &node.overload].map(String::as_str);
            if let Some(&function) = self.functions.get(&key) {
                self.call(function, &node, scope.depth)?;
                continue;
            }
            if is_if(&node) {
                ensure!(node.input.len() == 1, Input, "an If has {} conditions", node.input.len());
                for name in ["then_branch", "else_branch"] {
                    let results = self.branch(&node, name, scope)?;
                    node.input.extend(results);
                }
            }
            self.graph.node.push(node);
        }
        Ok(())
    }

    /// Takes `bytes` from the budget, but at least [`NODE_COST`]. Fails when the budget runs out.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget.checked_sub(bytes.max(NODE_COST));
        self.budget =
            left.ok_or_else(|| error!(Input, "its functions or branches expand to too many nodes"))?;
        Ok(())
    }

    /// Maps each of the `names` of a body to a new name that no other tensor has.
    fn fresh<'a>(&mut self, names: impl Iterator<Item = &'a String>) -> HashMap<&'a str, String> {
        self.bodies += 1;
        let fresh = |name: &'a String| (name.as_str(), format!("{name} (inner)#{}", self.bodies));
        names.filter(|name| !name.is_empty()).map(fresh).collect()
    }

    /// Copies the body of `function` in place of the node `caller`, which is nested `depth` deep.
    fn call(&mut self, function: &proto::Function, caller: &proto::Node, depth: usize) -> Result<()> {
        self.spend(function.encoded_len())?;
        let mut names = self.fresh(function.node.iter().flat_map(|node| &node.output));
        for (index, name) in function.input.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            names.insert(name, caller.input.get(index).cloned().unwrap_or_default());
        }
        let attributes = caller.attribute.iter().chain(&function.attribute_proto).collect();
        let scope = Scope { names, attributes, outer: None, depth: depth + 1 };
        self.copy(&function.node, &scope)?;
        for (inner, outer) in function.output.iter().zip(&caller.output) {
            let input = vec![scope.name(inner)];
            let output = vec![outer.clone()];
            self.spend(input[0].len())?;
            self.graph.node.push(proto::Node {
                op_type: "Identity".into(),
                input,
                output,
                ..Default::default()
            });
        }
        Ok(())
    }

    /// Copies the branch in the attribute `name` of the `If` `node`, and returns the names of its results.
    fn branch(&mut self, node: &proto::Node, name: &str, outer: &Scope) -> Result<Vec<String>> {
        let bytes = node.attribute.iter().find(|attribute| attribute.name == name).and_then(|a| a.g.clone());
        let body = bytes.and_then(|bytes| proto::Graph::decode(bytes).ok());
        let body = body.filter(|body| body.output.len() == node.output.len());
        let body = body.ok_or_else(|| error!(Input, "the `{name}` of an If is damaged"))?;
        let made = body.node.iter().flat_map(|node| &node.output);
        let names = self.fresh(made.chain(body.initializer.iter().map(|tensor| &tensor.name)));
        let scope = Scope { names, attributes: Vec::new(), outer: Some(outer), depth: outer.depth + 1 };
        for tensor in &body.initializer {
            self.spend(0)?;
            self.graph.initializer.push(proto::Tensor { name: scope.name(&tensor.name), ..tensor.clone() });
        }
        self.copy(&body.node, &scope)?;
        Ok(body.output.iter().map(|info| scope.name(&info.name)).collect())
    }
}
