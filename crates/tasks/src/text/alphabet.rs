//! A reader's alphabet, and the output that is as wide as that.

use graph::import::{Imported, Options};
use graph::{Builder, Element, Port, rewrite};
use report::{Error, Note, Result, count, ensure, error};
use vision::card::Blank;
use vision::{Settings, Spec, labels, metadata};

use crate::Roles;
use crate::task::Adopted;

/// The lines of the alphabet that `settings` name.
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

/// The character of each of the `classes` but the blank, if the alphabet's `entries` fit that number.
pub fn characters(entries: &[String], classes: usize, blank: Blank) -> Option<Vec<String>> {
    Some(match (classes.checked_sub(entries.len())?, blank) {
        (0, Blank::First) => entries[1..].to_vec(),
        (0, Blank::Last) => entries[..entries.len() - 1].to_vec(),
        (1, _) => entries.to_vec(),
        // PaddleOCR adds a space to its lists.
        (2, Blank::First) if !entries.iter().any(|entry| entry == " ") => [entries, &[" ".into()]].concat(),
        _ => return None,
    })
}

/// The error for `outputs` of which none is as wide as the alphabet.
pub fn misfit(entries: &[String], outputs: &[Port]) -> Error {
    let shapes: Vec<String> =
        outputs.iter().map(|port| format!("`{}` {:?}", port.name, port.shape)).collect();
    error!(Input, "the alphabet has {}, and no output has a class for each: {}", count(entries.len(), "line"), shapes.join(", "))
        .hint("give the alphabet that the model was trained with, one character a line, with or without a line for the blank")
}

/// The task's [`Adopt`](crate::task::Adopt): keeps the output that fits the alphabet, as 1 x steps x classes.
pub fn adopt(spec: &Spec, _: &Options, ordinary: &dyn Fn() -> Option<Imported>) -> Result<Option<Adopted>> {
    let Some(Imported { mut graph, mut notes }) = spec.settings.alphabet.as_ref().and_then(|_| ordinary())
    else {
        return Ok(None);
    };
    let entries = read(&spec.settings)?;
    let states = graph.take_outputs(Roles::of(&spec.settings).states);
    let fits =
        |classes: usize| characters(&entries, classes, spec.settings.blank.unwrap_or(Blank::First)).is_some();
    let table = |(index, port): (usize, &Port)| match port
        .shape
        .iter()
        .copied()
        .filter(|&len| len > 1)
        .collect::<Vec<_>>()[..]
    {
        [first, second] if fits(first) || fits(second) => Some((index, [1, first, second])),
        _ => None,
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

    // A model that leaves its width open was trained on lines of their own proportions.
    let lengths = spec.source.input_lengths(&graph.inputs()[0].name)?;
    let is_open = matches!(lengths[..], [_, Some(1 | 3), _, None] | [_, _, None, Some(1 | 3)]);
    let settings = if is_open { metadata::line_of_text() } else { Settings::default() };
    let imported = Imported { graph: rewrite::simplify(&b.finish())?, notes };
    Ok(Some(Adopted { imported, settings, questions: Vec::new() }))
}
