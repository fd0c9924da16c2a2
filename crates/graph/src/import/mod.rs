//! Reads an ONNX model into a [`Graph`].

mod activation;
mod call;
mod canvas;
mod class_names;
mod computed;
mod constant;
mod conv;
mod dynamic;
mod einsum;
mod file;
mod grid;
mod grid_nodes;
mod index;
mod inline;
mod math;
mod norm;
mod onnxruntime;
mod outline;
mod pool;
mod ports;
mod position;
mod recurrent;
mod reduce;
mod refusals;
mod resize;
mod sample;
mod select;
mod sequence;
mod shape;
mod stored;
mod surgery;
mod tail;
mod tuples;
mod unpool;
mod volume;
mod window;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use report::{Note, Result, bail, ensure, error};

pub use file::Source;
pub use refusals::Refusal;
pub use tail::{Tail, TailSuppression};

use crate::tensor::checked_len;
use crate::{Builder, Element, Graph, MAX_RANK, Port, export, proto, rewrite};
use call::{Call, Handler, Item};
use refusals::Failure;

/// The choices that a model's file leaves to the importer.
#[derive(Clone, Debug)]
pub struct Options {
    /// The picture size for an input whose height and width are open: width, height.
    pub size: Option<[usize; 2]>,
    /// The number of channels of an NCHW input that leaves it open.
    pub channels: Option<usize>,
    /// The shape of each input, where the actual tensors are at hand.
    pub shapes: Option<Vec<Vec<usize>>>,
    /// Keep this output only, and whatever it needs.
    pub output: Option<String>,
    /// Whether a fixed batch of pictures is cut to one picture.
    pub one_picture: bool,
    /// The operations that constant folding may take, beyond an allowance for the file's size.
    /// Each operation makes at most one element, so this also limits the memory for constants.
    pub budget: u64,
    /// Whether large weights stay in the file until something reads them.
    /// Reading them panics if the file has become unreadable by then.
    pub defers_weights: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            size: None,
            channels: None,
            shapes: None,
            output: None,
            one_picture: false,
            budget: 80_000_000,
            defers_weights: false,
        }
    }
}

/// An imported graph, and notes for the user on how it was imported.
#[derive(Clone, Debug)]
pub struct Imported {
    /// The graph.
    pub graph: Graph,
    /// Choices made on the way, such as pinning a dynamic batch size.
    pub notes: Vec<Note>,
}

/// The function that translates `node`, or `None` if its operator is not supported.
/// A new operator is added to the `find` of one of these modules.
fn handler(node: &proto::Node) -> Option<Handler> {
    let tables = [
        conv::find,
        volume::find,
        einsum::find,
        pool::find,
        resize::find,
        math::find,
        activation::find,
        norm::find,
        recurrent::find,
        reduce::find,
        shape::find,
        sample::find,
        select::find,
        index::find,
        sequence::find,
    ];
    if !is_standard(&node.domain) {
        return None;
    }
    tables.iter().find_map(|find| find(&node.op_type))
}

/// Whether `domain` is that of ONNX's standard operators.
fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Source {
    /// Translates and simplifies the model.
    pub fn import(&self, options: &Options) -> Result<Imported> {
        Ok(self.try_import(options)?)
    }

    /// Imports the model as [`Self::import`] does, for a caller that treats the reasons for a refusal differently.
    pub fn try_import(&self, options: &Options) -> Result<Imported, Refusal> {
        let Imported { graph, mut notes } = self.translate(options)?;
        let graph = rewrite::simplify(&graph)?;
        let batch = if options.one_picture { pictures_in_a_batch(&graph) } else { None };
        let Some(batch) = batch else {
            return Ok(Imported { graph, notes });
        };
        let (graph, runs_all) = rewrite::without_batch(&graph, batch)?;
        notes.push(match runs_all {
            true => Note::new(format!(
                "its fixed batch of {batch} cannot be cut, so each picture costs as much as {batch}"
            )),
            false => Note::detail(format!("its fixed batch of {batch} is cut to 1")),
        });
        Ok(Imported { graph: rewrite::simplify(&graph)?, notes })
    }

    /// Translates the model node by node, and does not simplify it.
    /// It goes on after a node fails, so that one error can name all operators that we cannot run.
    pub fn translate(&self, options: &Options) -> Result<Imported, Refusal> {
        let opset = self.opset();
        if opset < 7 {
            return Err(error!(
                Unsupported,
                "the model uses ONNX opset {opset}, and the oldest supported is 7"
            )
            .hint("export it again, or convert it with `onnx.version_converter`")
            .into());
        }
        let mut builder =
            Builder::with_budget(options.budget.saturating_add(self.stored_bytes().saturating_mul(8)));
        let outputs = self.chosen_outputs(options)?;
        let order = self.needed_nodes(&outputs)?;
        let read: HashSet<&str> = order
            .iter()
            .flat_map(|node| &node.input)
            .map(String::as_str)
            .chain(outputs.iter().copied())
            .collect();

        let mut items: HashMap<&str, Item> = HashMap::new();
        for tensor in self.graph.initializer.iter().filter(|tensor| read.contains(tensor.name.as_str())) {
            let read = if options.defers_weights { constant::defer } else { constant::read };
            items.insert(&tensor.name, read(tensor, self, &mut builder)?);
        }
        let (ports, mut notes) = self.input_ports(options)?;
        notes.extend(self.was_dynamic.then(|| Note::new(dynamic::NOTE)));
        for (info, port) in self.inputs().zip(ports) {
            let element = port.element;
            items.insert(&info.name, Item::Value(builder.input(port), element));
        }

        let made_up = self.made_up_prefix();
        let is_source_name =
            |name: &str| !name.is_empty() && made_up.as_ref().is_none_or(|prefix| !name.starts_with(prefix));
        let mut failed = Vec::new();
        let mut untranslated: HashSet<&str> = HashSet::new();
        for node in order {
            // `branch` is `None` unless the node is an `If`, and `Some(None)` if its condition is not a constant.
            let branch = inline::is_if(node).then(|| taken_branch(node, &items, &builder));
            let inputs = branch.map_or(&node.input[..], |taken| taken.unwrap_or(&node.input[..1]));
            // `Err(None)` means that the node is not at fault itself, but reads the result of a node that failed.
            let result = match (handler(node), branch) {
                (None, None) => Err(Some(error!(Unsupported, "this operator is not supported"))),
                _ if inputs.iter().any(|name| untranslated.contains(name.as_str())) => Err(None),
                (_, Some(None)) => {
                    Err(Some(error!(Unsupported, "its condition must not depend on the input")))
                }
                (_, Some(Some(names))) => {
                    let results: Option<_> =
                        names.iter().map(|name| items.get(name.as_str()).cloned()).collect();
                    results.ok_or_else(|| Some(error!(Input, "nothing computes a result of its branch")))
                }
                (Some(handler), None) => {
                    builder.set_name(label(node));
                    Call::run(
                        |call| grid_nodes::handle(call, handler),
                        node,
                        self,
                        &items,
                        &read,
                        &mut builder,
                    )
                    .map_err(Some)
                }
            };
            let names = node.output.iter().map(String::as_str);
            match result {
                Ok(results) => {
                    for (name, item) in names.zip(results) {
                        if let Item::Value(id, _) = &item
                            && is_source_name(name)
                        {
                            builder.name_value(*id, name);
                        }
                        items.insert(name, item);
                    }
                }
                Err(fault) => {
                    untranslated.extend(names.filter(|name| !name.is_empty()));
                    failed.push(Failure { node, inputs, fault });
                }
            }
        }
        refusals::check(failed, &outputs)?;

        for name in outputs {
            add_output(&mut builder, name, items.get(name))?;
        }
        Ok(Imported { graph: builder.finish(), notes })
    }

    /// If we wrote the file, the prefix of the tensor names that we generated.
    fn made_up_prefix(&self) -> Option<String> {
        (self.producer() == export::PRODUCER)
            .then(|| self.metadata().remove(export::MADE_UP_PREFIX).unwrap_or_default())
    }

    /// The names of the tensors to keep as outputs: the one that `options` names, or else all that the model declares.
    fn chosen_outputs<'a>(&'a self, options: &'a Options) -> Result<Vec<&'a str>> {
        let all: Vec<&str> = self.graph.output.iter().map(|info| info.name.as_str()).collect();
        ensure!(!all.is_empty(), Input, "the model has no outputs");
        let Some(name) = options.output.as_deref() else { return Ok(all) };
        if all.contains(&name)
            || self.graph.node.iter().flat_map(|node| &node.output).any(|made| made == name)
        {
            return Ok(vec![name]);
        }
        Err(error!(Input, "the model has no output `{name}`")
            .hint(format!("its outputs are: {}", all.join(", "))))
    }

    /// The nodes that `outputs` depend on, each after its inputs and otherwise in the file's order.
    fn needed_nodes(&self, outputs: &[&str]) -> Result<Vec<&proto::Node>> {
        let nodes = &self.graph.node;
        let mut producers = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            for name in node.output.iter().filter(|name| !name.is_empty()) {
                ensure!(
                    producers.insert(name.as_str(), index).is_none(),
                    Input,
                    "two nodes compute `{name}`"
                );
            }
        }
        // A topological sort. `waiting` counts, for each needed node, the inputs whose producers are not placed yet.
        let mut waiting: HashMap<usize, usize> = HashMap::new();
        let mut readers: HashMap<usize, Vec<usize>> = HashMap::new();
        let mut pending: Vec<usize> =
            outputs.iter().filter_map(|name| producers.get(name).copied()).collect();
        while let Some(index) = pending.pop() {
            if waiting.contains_key(&index) {
                continue;
            }
            let sources: Vec<usize> =
                nodes[index].input.iter().filter_map(|name| producers.get(name.as_str()).copied()).collect();
            sources.iter().for_each(|&source| readers.entry(source).or_default().push(index));
            waiting.insert(index, sources.len());
            pending.extend(sources);
        }
        let mut ready: BinaryHeap<_> =
            waiting.iter().filter(|(_, n)| **n == 0).map(|(&i, _)| Reverse(i)).collect();
        let mut order = Vec::new();
        while let Some(Reverse(index)) = ready.pop() {
            order.push(&nodes[index]);
            for reader in readers.remove(&index).unwrap_or_default() {
                if *waiting.entry(reader).and_modify(|n| *n -= 1).or_default() == 0 {
                    ready.push(Reverse(reader));
                }
            }
        }
        ensure!(order.len() == waiting.len(), Input, "the model's nodes form a cycle");
        Ok(order)
    }

    /// The inputs with every dynamic length fixed, and a note for each length that had to be chosen.
    pub fn input_ports(&self, options: &Options) -> Result<(Vec<Port>, Vec<Note>)> {
        let mut ports = Vec::new();
        let mut notes = Vec::new();
        for (index, info) in self.inputs().enumerate() {
            let given = options.shapes.as_ref().and_then(|shapes| shapes.get(index));
            let port = fix_port(info, given, options, &mut notes);
            ports.push(port.map_err(|error| error.within(format!("input `{}`", info.name)))?);
        }
        Ok((ports, notes))
    }

    /// The outputs as the file declares them, for a model that we cannot translate.
    pub fn declared_outputs(&self, options: &Options) -> Result<Vec<Port>> {
        let declared = self.graph.output.iter().map(|info| {
            fix_port(info, None, options, &mut Vec::new())
                .map_err(|error| error.within(format!("output `{}`", info.name)))
        });
        declared.collect()
    }
}

/// The batch size of the first input, if it is a batch of several pictures and divides every port's first axis.
fn pictures_in_a_batch(graph: &Graph) -> Option<usize> {
    let (&[batch, 1 | 3, _, _] | &[batch, _, _, 1 | 3]) = &graph.inputs().first()?.shape[..] else {
        return None;
    };
    let has_shares = |port: &Port| port.shape.first().is_some_and(|length| length.is_multiple_of(batch));
    (batch > 1 && graph.inputs().iter().chain(graph.outputs()).all(has_shares)).then_some(batch)
}

/// Makes `item` the graph's output `name`. `item` is `None` if no node computes that name, which is an error.
fn add_output(builder: &mut Builder, name: &str, item: Option<&Item>) -> Result<()> {
    let item = item.ok_or_else(|| error!(Input, "nothing computes the output `{name}`"))?;
    let id = item.value(builder)?;
    ensure!(!builder.shape(id).contains(&0), Unsupported, "the output `{name}` has no elements");
    ensure!(builder.shape(id).len() <= MAX_RANK, Unsupported, "the output `{name}` has too many axes");
    builder.name_value(id, name);
    builder.output(name, item.element(), id);
    Ok(())
}

/// The names of the results of the branch that the `If` `node` takes. `None` if its condition is not a constant.
fn taken_branch<'a>(node: &'a proto::Node, items: &HashMap<&str, Item>, b: &Builder) -> Option<&'a [String]> {
    let holds = match items.get(node.input[0].as_str())? {
        Item::Integers(tensor, _) => *tensor.data.first()? != 0,
        Item::Value(id, _) => *b.constant(*id)?.first()? != 0.0,
        _ => return None,
    };
    let (then, otherwise) = node.input[1..].split_at(node.output.len());
    Some(if holds { then } else { otherwise })
}

/// A node's name for messages, without the `#number` that our own export appends.
/// A node that has no name goes by that of its first output.
fn label(node: &proto::Node) -> &str {
    let name = match node.output.first() {
        Some(output) if node.name.is_empty() => output,
        _ => &node.name,
    };
    name.rsplit_once('#').filter(|(_, number)| number.parse::<usize>().is_ok()).map_or(name, |(name, _)| name)
}

/// The port that `info` declares, with each dynamic length fixed from the shape `given` or from `options`.
/// A length that has to be assumed is recorded in `notes`.
fn fix_port(
    info: &proto::ValueInfo,
    given: Option<&Vec<usize>>,
    options: &Options,
    notes: &mut Vec<Note>,
) -> Result<Port> {
    let Some(tensor) = info.r#type.as_ref().and_then(|kind| kind.tensor_type.as_ref()) else {
        bail!(Unsupported, "only plain tensors are supported");
    };
    let element = Element::from_onnx(tensor.elem_type.into())?;
    let fixed =
        |dim: &proto::Dimension| dim.dim_value.and_then(|len| usize::try_from(len).ok()).filter(|&n| n > 0);
    let mut lengths: Vec<Option<usize>> = match (&tensor.shape, given) {
        (Some(shape), _) => shape.dim.iter().map(fixed).collect(),
        (None, Some(given)) => vec![None; given.len()],
        (None, None) => bail!(Unsupported, "the file gives it no shape; export the model with one"),
    };
    let shown: Vec<String> =
        lengths.iter().map(|len| len.map_or("?".into(), |len| len.to_string())).collect();
    let shown = format!("[{}]", shown.join(", "));
    if let Some(given) = given {
        let fits =
            given.len() == lengths.len() && lengths.iter().zip(given).all(|(a, b)| a.is_none_or(|a| a == *b));
        ensure!(fits, Input, "its shape is {shown}, but the tensor given has shape {given:?}");
        lengths = given.iter().copied().map(Some).collect();
    }
    if let Some(batch @ None) = lengths.first_mut() {
        *batch = Some(1);
        notes.push(Note::detail(format!("`{}` has an open batch size; it is pinned to 1", info.name)));
    }
    if let [_, channels @ None, None, None] = &mut lengths[..] {
        *channels = options.channels.or_else(|| {
            notes.push(Note::new(format!(
                "`{}` leaves its channels open; it is taken to be NCHW, with 3",
                info.name
            )));
            Some(3)
        });
    }
    if let [_, Some(1..=4), height, width] | [_, height, width, Some(1..=4)] = &mut lengths[..]
        && (height.is_none() || width.is_none())
    {
        let Some([w, h]) = options.size else {
            return Err(error!(Input, "its shape {shown} leaves the picture size open")
                .hint("add `--size WIDTHxHEIGHT` with the size that the model was trained at"));
        };
        *height = height.or(Some(h));
        *width = width.or(Some(w));
    }
    let Some(shape) = lengths.into_iter().collect::<Option<Vec<_>>>() else {
        return Err(error!(Unsupported, "its shape {shown} has open lengths that are no picture size")
            .hint("export the model with a fixed shape"));
    };
    ensure!(checked_len(&shape)? > 0, Unsupported, "it has no elements");
    ensure!(shape.len() <= MAX_RANK, Unsupported, "it has more than {MAX_RANK} axes");
    Ok(Port { name: info.name.clone(), element, shape })
}
