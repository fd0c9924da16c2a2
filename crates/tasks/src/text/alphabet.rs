//! Reads a text reader's alphabet, and finds the network's output that has a class for each of its characters.
//!
//! The reader has one class more than characters: CTC's blank, which is the first class or the last.

use graph::import::{Imported, Options};
use graph::{Builder, Element, Port, rewrite};
use report::{Error, Note, Result, count, ensure, error};
use vision::card::Blank;
use vision::{Settings, Spec, labels, metadata};

use crate::Roles;
use crate::task::Adopted;

/// The lines of the alphabet that `settings` name. Fails if they name none, or if it has fewer than two lines.
pub fn read(settings: &Settings) -> Result<Vec<String>> {
    let listing = settings.alphabet.as_ref().ok_or_else(|| {
        error!(Usage, "a text reader needs its alphabet")
            .hint("add `--alphabet FILE`, with one character a line")
    })?;
    let entries = labels::alphabet(listing)?;
    ensure!(
        entries.len() > 1,
        Input,
        "the alphabet has {}; write one character a line",
        count(entries.len(), "line")
    );
    Ok(entries)
}

/// The character of each of the `classes` but the blank. `None` if the alphabet's `entries` do not fit that number.
/// The alphabet may have a line for the blank or not.
pub fn characters(entries: &[String], classes: usize, blank: Blank) -> Option<Vec<String>> {
    Some(match (classes.checked_sub(entries.len())?, blank) {
        (0, Blank::First) => entries[1..].to_vec(),
        (0, Blank::Last) => entries[..entries.len() - 1].to_vec(),
        (1, _) => entries.to_vec(),
        // PaddleOCR's models have a class for the space, which their alphabets do not list.
        (2, Blank::First) if !entries.iter().any(|entry| entry == " ") => [entries, &[" ".into()]].concat(),
        _ => return None,
    })
}

/// The error for a model none of whose `outputs` has a class for each of the alphabet's `entries`.
pub fn misfit(entries: &[String], outputs: &[Port]) -> Error {
    let shapes: Vec<String> =
        outputs.iter().map(|port| format!("`{}` {:?}", port.name, port.shape)).collect();
    error!(Input, "the alphabet has {}, and no output has a class for each: {}", count(entries.len(), "line"), shapes.join(", "))
        .hint("give the alphabet that the model was trained with, one character a line, with or without a line for the blank")
}

/// Rewrites a text reader's graph to give only the output that fits its alphabet, as 1 x steps x classes.
/// Returns `None` if the settings name no alphabet. `ordinary` gives the model's translation with nothing changed.
pub fn adopt(spec: &Spec, _: &Options, ordinary: &dyn Fn() -> Option<Imported>) -> Result<Option<Adopted>> {
    if spec.settings.alphabet.is_none() {
        return Ok(None);
    }
    let Some(Imported { mut graph, mut notes }) = ordinary() else { return Ok(None) };
    let entries = read(&spec.settings)?;
    let states = graph.take_outputs(Roles::of(&spec.settings).states);
    let fits =
        |classes: usize| characters(&entries, classes, spec.settings.blank.unwrap_or(Blank::First)).is_some();
    let table = |(index, port): (usize, &Port)| {
        let lengths: Vec<usize> = port.shape.iter().copied().filter(|&len| len > 1).collect();
        match lengths[..] {
            [first, second] if fits(first) || fits(second) => Some((index, [1, first, second])),
            _ => None,
        }
    };
    let found = graph.outputs().iter().enumerate().find_map(table);
    let (index, shape) = found.ok_or_else(|| misfit(&entries, graph.outputs()))?;
    let mut b = Builder::extending(&graph);
    let mut scores = b.reshape(graph.output_values()[index], shape)?;
    if !fits(shape[2]) {
        scores = b.transpose(scores, [0, 2, 1])?;
    }
    b.output(&graph.outputs()[index].name, Element::Float32, scores);
    states.iter().for_each(|(port, value)| b.output(&port.name, port.element, *value));
    let unread = graph.outputs().iter().enumerate().filter(|(other, _)| *other != index);
    notes.extend(unread.map(|(_, port)| {
        Note::new(format!("its output `{}` is not read; `--output NAME` makes a model of it", port.name))
    }));

    // A model whose input has no fixed width was trained on lines that keep their proportions.
    let lengths = spec.source.input_lengths(&graph.inputs()[0].name)?;
    let is_open = matches!(lengths[..], [_, Some(1 | 3), _, None] | [_, _, None, Some(1 | 3)]);
    let settings = if is_open { metadata::line_of_text() } else { Settings::default() };
    let imported = Imported { graph: rewrite::simplify(&b.finish())?, notes };
    Ok(Some(Adopted { imported, settings, questions: Vec::new() }))
}
