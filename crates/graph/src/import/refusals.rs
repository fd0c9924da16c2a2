//! One error for all the nodes that cannot be translated.

use std::collections::BTreeMap;

use report::{Error, Result, error};

use super::{is_standard, label};
use crate::proto;

/// The nodes that cannot be translated, grouped by operator and reason.
#[derive(Default)]
pub(super) struct Refusals {
    nodes: BTreeMap<(String, String), Vec<String>>,
    damaged: bool,
}

impl Refusals {
    pub fn add(&mut self, node: &proto::Node, reason: Error) {
        let operator = if is_standard(&node.domain) {
            node.op_type.clone()
        } else {
            format!("{}.{}", node.domain, node.op_type)
        };
        self.damaged |= reason.kind != report::Kind::Unsupported;
        self.nodes.entry((operator, reason.message)).or_default().push(format!("`{}`", label(node)));
    }

    pub fn into_result(self) -> Result<()> {
        if self.nodes.is_empty() {
            return Ok(());
        }
        let total = report::count(self.nodes.values().map(Vec::len).sum(), "node");
        let line = |((operator, reason), nodes): (&(String, String), &Vec<String>)| {
            format!("\n  {operator} at {}: {reason}", nodes.join(", "))
        };
        let lines: String = self.nodes.iter().map(line).collect();
        if self.damaged {
            return Err(error!(Input, "{total} cannot run:{lines}")
                .hint("check `--size` if you gave it, and the file with `onnx.checker`"));
        }
        let detector = self
            .nodes
            .keys()
            .any(|(operator, _)| operator.contains("NonMaxSuppression") || operator.contains("NMS"));
        Err(error!(Unsupported, "{total} cannot run:{lines}").hint(if detector {
            "this is an object detector: export it without its box suppression and get the raw tensors with `jrun infer`"
        } else {
            "export the model without these operators, or stop before them with `--output NAME`"
        }))
    }
}
