//! Finds a detector's family, and has it rewrite the graph.
//!
//! A family is a group of detector architectures whose outputs are decoded in the same way.
//! A tail is a model's own thresholding and NMS. It is cut off, since we pick the detections ourselves.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use graph::import::{Imported, Options, Tail};
use graph::{Builder, Graph, Op, ValueId};
use report::{Error, Note, Result, error};
use vision::card::Suppress;
use vision::{Settings, Spec, labels, metadata};

use super::export::Export;
use super::families::{self, FAMILIES, Family, Suppression};
use super::filter::MOST;
use super::network::{self, Network};
use super::outputs::{Head, SCORES};
use super::text_lines;
use crate::Roles;
use crate::evidence::{after_layers, or_raw, picture_size};
use crate::grounds::{Choice, Question, Subject};
use crate::task::Adopted;

/// A family that fits an export, the head that it decoded, and the builder that holds that head's nodes.
type Reading = (&'static Family, Head, Builder);

/// Recognises a detector, and rewrites the end of its graph to give the outputs that all detectors share.
/// Returns `None` if the model is no detector, or has been rewritten already.
/// `ordinary` gives the model's translation with nothing changed.
pub fn adopt(
    spec: &Spec,
    options: &Options,
    ordinary: &dyn Fn() -> Option<Imported>,
) -> Result<Option<Adopted>> {
    let named = spec.settings.head.as_deref().map(families::named).transpose()?;
    // A deployed model's graph has been rewritten already, and so has that of a file from `jdeploy quantize`.
    if spec.source.output_names().first() == Some(&SCORES) {
        return if named.is_some() { Ok(None) } else { Err(lacks_its_card()) };
    }
    if named.is_some_and(|family| family.name == super::families::dbnet::FAMILY.name) {
        return ordinary().map(text_lines::adopt).transpose();
    }
    let Some(Network { mut graph, mut notes, tail, had_size_input }) =
        network::read(spec, options, ordinary)?
    else {
        return Ok(None);
    };
    let roles = Roles::of(&spec.settings);
    let Some(size) = picture_size(roles.own_inputs(graph.inputs()), spec.settings.layout) else {
        return Ok(None);
    };
    let states = graph.take_outputs(roles.states);
    let export = Export {
        graph: &graph,
        size,
        tail: tail.as_ref(),
        had_size_input,
        metadata: spec.source.metadata(),
        rf_detr: metadata::rf_detr(&spec.source),
        labels: spec.settings.labels.as_ref().map(labels::count).transpose()?,
        producer: spec.source.producer().to_lowercase(),
        is_named: named.is_some(),
        bounds: OnceCell::new(),
    };
    let readings = readings(&export, named)?;
    let mut questions = Vec::from_iter(which_family(&readings));
    let Some((family, head, builder)) = readings.into_iter().next() else {
        return no_family(&export, named, options).map_or(Ok(None), Err);
    };
    if named.is_none() && questions.is_empty() {
        let by =
            if (family.has_signature)(&export) { "what the file says of itself" } else { "its structure" };
        notes.push(Note::detail(format!("it is a detector of the family `{}`, by {by}", family.name)));
    }
    if tail.is_some() {
        notes.push(Note::detail(
            "its tail is cut off where boxes and scores meet, and jrun picks the detections",
        ));
    }
    let (unread, read): (Vec<usize>, Vec<usize>) = (0..graph.outputs().len())
        .partition(|&index| is_unread(&builder, &head, graph.output_values()[index]));
    questions.extend(which_head(&graph, &read, &unread));
    let source_names = spec.source.output_names();
    let unread =
        unread.iter().map(|&index| &*graph.outputs()[index].name).filter(|name| source_names.contains(name));
    notes.extend(
        unread.map(|name| {
            Note::new(format!("its output `{name}` is not read; `--task raw` gives every output"))
        }),
    );

    let of_tail = tail.as_ref().map(|tail| rules_of(tail, family)).unwrap_or_default();
    let settings = head.settings.clone().over(Settings { head: Some(family.name.into()), ..of_tail });
    Ok(Some(Adopted {
        imported: Imported { graph: head.finish(builder, &states)?, notes },
        settings,
        questions,
    }))
}

/// Decodes `export` with each family that fits it, or only with the `named` one.
/// If the file's metadata or names identify some of those families, the others are dropped.
fn readings(export: &Export, named: Option<&'static Family>) -> Result<Vec<Reading>> {
    let mut fits = Vec::new();
    for &family in FAMILIES.iter().filter(|family| named.is_none_or(|named| named.name == family.name)) {
        let mut builder = Builder::extending(export.graph);
        fits.extend((family.read)(export, &mut builder)?.map(|head| (family, head, builder)));
    }
    if fits.iter().any(|(family, ..)| (family.has_signature)(export)) {
        fits.retain(|(family, ..)| (family.has_signature)(export));
    }
    Ok(fits)
}

/// Asks the user which family the detector is of, if its graph fits several.
fn which_family(readings: &[Reading]) -> Option<Question> {
    let choice = |(family, ..): &Reading| {
        Choice::new(Settings { head: Some(family.name.into()), ..Settings::default() }, family.about)
    };
    (readings.len() > 1).then(|| Question {
        subject: Subject::Head,
        doubt: "the detector fits more than one family, and each reads it differently".into(),
        choices: readings.iter().map(choice).collect(),
    })
}

/// Asks the user which output to read, if an unused output has the shape of a used one and so may be a second head.
/// `read` and `unread` are the indices of the outputs that the family uses, and of the others.
fn which_head(graph: &Graph, read: &[usize], unread: &[usize]) -> Option<Question> {
    let ports = graph.outputs();
    let is_same_shape =
        |a: usize, b: usize| ports[a].shape == ports[b].shape && matches!(ports[a].shape[..], [1, _, _]);
    let head = *read.iter().find(|&&head| unread.iter().any(|&other| is_same_shape(head, other)))?;
    // The last head is offered first, since YOLOv9 lists its auxiliary training head before the main one.
    let alike = (0..ports.len()).rev().filter(|&other| is_same_shape(head, other));
    let choice = |index: usize| {
        let output = Settings { output: Some(ports[index].name.clone()), ..Settings::default() };
        Choice::new(output, format!("output {} of {}", index + 1, ports.len()))
    };
    Some(Question {
        subject: Subject::Head,
        doubt: "the detector has more than one head; where one only helps the training, the main one is usually the last".into(),
        choices: alike.map(choice).collect(),
    })
}

/// Whether the graph's `output` is unused: `head` reads none of the last layers that `output` is computed from.
fn is_unread(graph: &Graph, head: &Head, output: ValueId) -> bool {
    let last_layers = |values: &[ValueId]| -> BTreeSet<ValueId> {
        let inputs = after_layers(graph, values).into_iter().flat_map(|node| &node.inputs);
        let is_layer = |id: &ValueId| {
            graph.producer(*id).is_some_and(|node| matches!(node.op, Op::Conv { .. } | Op::Linear))
        };
        inputs.chain(values).copied().filter(is_layer).collect()
    };
    last_layers(&[output]).is_disjoint(&last_layers(&head.values()))
}

/// The threshold, the limits and the NMS of a model's `tail`, as settings.
/// The kind of NMS is left out if both the tail and the `family` suppress within each class.
fn rules_of(tail: &Tail, family: &Family) -> Settings {
    // Going through text turns 0.45_f32 into 0.45, where a cast would give 0.449999988.
    let shortest = |number: f32| number.to_string().parse().ok();
    let usable = |limit: &usize| (1..=MOST).contains(limit);
    let mut rules = Settings {
        threshold: tail.threshold.and_then(shortest),
        max_detections: tail.most.filter(usable),
        ..Settings::default()
    };
    if let Some(nms) = tail.suppression {
        let is_usual = !nms.across_classes && family.rules.suppression == Suppression::ByClass;
        let suppress = if nms.across_classes { Suppress::AcrossClasses } else { Suppress::ByClass };
        rules.suppress = (!is_usual).then_some(suppress);
        rules.iou = nms.iou.and_then(shortest);
        rules.every_class = Some(nms.every_class);
        rules.max_per_class = nms.most_per_class.filter(usable);
    }
    rules
}

/// The error for an export that fits no family, if it is surely a detector. With `None`, other tasks may take it.
fn no_family(export: &Export, named: Option<&Family>, options: &Options) -> Option<Error> {
    let shapes: Vec<String> = export.outputs().take(12).map(|(_, shape)| format!("{shape:?}")).collect();
    let shapes = shapes.join(", ");
    let declared =
        export.ultralytics("task").filter(|task| ["detect", "segment", "pose", "obb"].contains(task));
    match (named, export.tail, declared) {
        (Some(family), ..) => Some(
            error!(Input, "outputs of shape {shapes} are not those of {}", family.about)
                .hint("leave `--head` out, or take the tensors as they are with `--task raw`"),
        ),
        (None, Some(tail), _) if tail.suppression.is_some() => {
            let names: Vec<&str> = tail.reads.iter().take(6).map(String::as_str).collect();
            Some(error!(Unsupported, "the model is an object detector of no family that we know").hint(format!(
                "export it without its NMS and deploy that with `--task raw`; or with `--task raw --output NAME`, stop at one of: {}",
                names.join(", ")
            )))
        }
        (None, _, Some(task)) if options.output.is_none() => Some(or_raw(error!(
            Unsupported,
            "the model is Ultralytics' detector for `{task}`, but its heads are not decoded into boxes and \
             scores: its outputs have shape {shapes}. Export it again with Ultralytics' own `format=onnx`"
        ))),
        _ => None,
    }
}

/// The error for a rewritten detector without its card, which is the TOML file that names its family.
fn lacks_its_card() -> Error {
    error!(Input, "the model has the outputs that `jdeploy quantize` writes, and its card is missing")
        .hint("put the `.toml` file that was written with it beside it, under the same name")
}
