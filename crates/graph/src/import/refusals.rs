//! One short error for all the nodes that cannot be translated.

use std::collections::{HashMap, HashSet};
use std::fmt;

use report::{Error, Result, error};

use super::{is_standard, label};
use crate::proto;

/// Why a model was not imported.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The model is sound, but has operators, or uses of them, that we lack. Another runtime may have them.
    Operators(Error),
    /// Anything else, such as a damaged file or a dynamic shape.
    Other(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (Refusal::Operators(error) | Refusal::Other(error)) = refusal;
        error
    }
}

/// A node that could not be translated.
pub(super) struct Failure<'a> {
    pub node: &'a proto::Node,
    /// The inputs that it needs; for an `If`, the results of the branch that it takes.
    pub inputs: &'a [String],
    /// The error, or `None` if the node failed only because one of its inputs did.
    pub fault: Option<Error>,
}

/// Fails with the errors of the nodes that `outputs` depend on. Those in a branch that is not taken do not count.
/// `failed` is in the order of computation.
pub(super) fn check(failed: Vec<Failure>, outputs: &[&str]) -> Result<(), Refusal> {
    let mut needed: HashSet<&str> = outputs.iter().copied().collect();
    let mut faults = Vec::new();
    for Failure { node, inputs, fault } in failed.into_iter().rev() {
        if node.output.iter().any(|name| needed.contains(name.as_str())) {
            needed.extend(inputs.iter().map(String::as_str).filter(|name| !name.is_empty()));
            faults.extend(fault.map(|fault| (node, fault)));
        }
    }
    let mut refusals = Refusals::default();
    faults.into_iter().rev().for_each(|(node, fault)| refusals.add(node, fault));
    refusals.into_result()
}

/// The most operators whose failure a refusal explains in full.
const MOST_CAUSES: usize = 3;
/// The most further operators that a refusal lists by name only.
const MOST_OTHERS: usize = 5;
/// The most characters that a refusal shows of a name from the file.
const MOST_LETTERS: usize = 60;

/// An operator that cannot be translated, with the first node where it fails and the reason.
struct Cause {
    operator: String,
    node: String,
    reason: Error,
    /// How many more nodes of that operator fail.
    more: usize,
}

/// The nodes that cannot be translated, grouped by operator, in the order of computation.
#[derive(Default)]
struct Refusals {
    causes: Vec<Cause>,
    /// Each operator's index in `causes`.
    places: HashMap<String, usize>,
}

/// `name`, cut to [`MOST_LETTERS`] characters and an ellipsis if it is longer.
fn shortened(name: &str) -> String {
    name.char_indices().nth(MOST_LETTERS).map_or(name.to_owned(), |(end, _)| format!("{}…", &name[..end]))
}

impl Refusals {
    /// Records that `node` failed for `reason`.
    /// Each operator keeps its first failure, except that a malformed node replaces one that is only unsupported.
    fn add(&mut self, node: &proto::Node, reason: Error) {
        let operator = if is_standard(&node.domain) {
            shortened(&node.op_type)
        } else {
            shortened(&format!("{}.{}", node.domain, node.op_type))
        };
        let place = *self.places.entry(operator.clone()).or_insert(self.causes.len());
        let new = Cause { operator, node: shortened(label(node)), reason, more: 0 };
        match self.causes.get_mut(place) {
            Some(cause) if new.is_malformed() && !cause.is_malformed() => {
                *cause = Cause { more: cause.more + 1, ..new }
            }
            Some(cause) => cause.more += 1,
            None => self.causes.push(new),
        }
    }

    /// One error for all recorded failures, or `Ok` if there are none.
    fn into_result(mut self) -> Result<(), Refusal> {
        // No other runtime could run a malformed node, so those are named first.
        self.causes.sort_by_key(|cause| !cause.is_malformed());
        let Some(first) = self.causes.first() else { return Ok(()) };
        let (shown, others) = self.causes.split_at(self.causes.len().min(MOST_CAUSES));
        let mut lines: String = shown.iter().map(|cause| format!("\n  {cause}")).collect();
        if !others.is_empty() {
            let names: Vec<&str> = others.iter().take(MOST_OTHERS).map(|cause| &*cause.operator).collect();
            let end = if others.len() > MOST_OTHERS { " and others" } else { "" };
            lines += &format!("\n  nor can {}{end}", names.join(", "));
        }
        if first.is_malformed() {
            return Err(error!(Input, "the model cannot run:{lines}")
                .hint("check `--size` if you gave it, and the file with `onnx.checker`")
                .into());
        }
        let hint = first.reason.hint.as_deref().unwrap_or_else(|| self.suggested_fix());
        Err(Refusal::Operators(error!(Unsupported, "the model cannot run:{lines}").hint(hint)))
    }

    /// A hint for the user, chosen by the kind of model that the failed operators suggest.
    fn suggested_fix(&self) -> &'static str {
        let has = |parts: &[&str]| {
            self.causes.iter().any(|cause| parts.iter().any(|part| cause.operator.contains(part)))
        };
        if has(&["RoiAlign"]) {
            "this is a detector of two stages, such as Faster R-CNN: train one of one stage, such as RetinaNet, FCOS or a YOLO"
        } else if has(&["NonMaxSuppression", "NMS"]) {
            "this is an object detector: export it without its box suppression and get the raw tensors with `jrun infer`"
        } else if has(&["com.microsoft", "com.ms."]) {
            "ONNX Runtime has optimised this file for itself: use the file from before that, and quantise it in the QDQ format if at all"
        } else {
            "export the model without these operators, or stop before them with `--output NAME`"
        }
    }
}

impl Cause {
    /// Whether the node is malformed, and not only unsupported.
    fn is_malformed(&self) -> bool {
        self.reason.kind != report::Kind::Unsupported
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at `{}`", self.operator, self.node)?;
        if self.more > 0 {
            write!(f, " and {}", report::count(self.more, "more node"))?;
        }
        write!(f, ": {}", self.reason.message)
    }
}
