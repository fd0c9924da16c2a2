//! Compares our whole answer, from the picture's pixels on, with that of the library which exported the model.

use std::path::{Path, PathBuf};

use engine::{Cpu, Engine};
use graph::{Tensor, npy};
use pipeline::PipelineSpec;
use report::{Context, Error, Kind, Note, Progress, Result, error};
use tasks::{Interface, Model, Query};
use vision::{Origin, Picture, Preprocess, Spec};

use super::comparison::{self, LibraryAnswer, Outcome};
use super::record::Record;

/// The picture in an answer's folder.
pub const PICTURE: &str = "picture.png";

/// The most grey levels by which two inputs may differ on average. Two libraries' filters differ by a third of one.
const MOST_LEVELS: f64 = 1.0;

/// Proves each model of `spec` that was exported from a checkpoint.
pub fn prove(spec: &PipelineSpec, check_images: &[PathBuf], progress: &Progress) -> Result<()> {
    for stage in &spec.stages {
        let Some(export) = &stage.model.export else { continue };
        progress.update("holding the export against its library");
        let hashes = super::proof_pictures(check_images)?.into_keys();
        let answers: Vec<PathBuf> = hashes.map(|hash| super::answer_folder(export, &hash)).collect();
        let trained = stage.model.as_trained();
        let lines = Record::of(export, &answers, &trained.settings)
            .and_then(|record| record.recall_or(|| prove_model(&trained, &answers)))
            .map_err(|error| stage.named_in(error))?;
        for Note { text, is_detail } in lines {
            let line = format!("{}: {}", spec.name, stage.labelled(&text));
            if is_detail { progress.detail(line) } else { progress.note_once(line) }
        }
    }
    Ok(())
}

/// Fails unless the `trained` model gives the library's answer in each of these folders. Says how near each was.
fn prove_model(trained: &Spec, answers: &[PathBuf]) -> Result<Vec<Note>> {
    let Model { network, interface, .. } = Model::read(trained.clone())?;
    let mut cpu = Cpu::new(network.graph().expect("a model that was read has a graph"))?;
    let mut lines = Vec::new();
    for folder in answers {
        let text = fs_err::read(folder.join("answer.json"))?;
        let expected: LibraryAnswer =
            serde_json::from_slice(&text).context(Kind::Input, "cannot read its library's answer")?;
        let (Outcome { agrees, text }, degeneracy) = compare(&interface, &mut cpu, folder, &expected)?;
        if !agrees {
            return Err(differs(trained, &expected.library, &text));
        }
        let mut line = format!("it answers as {} does", expected.library);
        if expected.cropped {
            line += &format!(
                ", for a picture in the proportions of {}; others are stretched, and `--size` sets your camera's",
                interface.pictures()?.input.size
            );
        }
        line.extend(degeneracy.map(|why| {
            format!(
                "; but that answer is {why}, so `--check-image` with a picture of your own would prove more"
            )
        }));
        lines.extend([Note::new(line), Note::detail(text)]);
    }
    Ok(lines)
}

/// Compares the input and then the answer for the picture in `folder`.
/// Also says why our answer proves little, if it does.
fn compare(
    interface: &Interface,
    cpu: &mut Cpu,
    folder: &Path,
    expected: &LibraryAnswer,
) -> Result<(Outcome, Option<&'static str>)> {
    let picture = Picture::open(&folder.join(PICTURE), true)?.0;
    let inputs = interface.tensors(picture.frame())?;
    let levels =
        levels_apart(&interface.pictures()?.input, &inputs[0], &npy::read(&folder.join("input.npy"))?);
    let of_input = format!("the inputs are {levels:.2} grey levels apart");
    if levels.is_nan() || levels > MOST_LEVELS {
        return Ok((Outcome { agrees: false, text: of_input }, None));
    }
    let query = Query { size: picture.size(), parameters: &comparison::parameters() };
    let actual = interface.decode(cpu.infer(inputs)?, query, None)?;
    let Outcome { agrees, text } = expected.compare(&actual, picture.size(), folder)?;
    Ok((Outcome { agrees, text: format!("{of_input}, and {text}") }, actual.answer().degeneracy()))
}

/// The mean distance in grey levels between our input and the library's.
/// If the library adds no bars, its input covers only the top left part of ours.
fn levels_apart(input: &Preprocess, ours: &Tensor, theirs: &Tensor) -> f64 {
    let [_, channels, height, width] = input.shape();
    let [1, depth, rows, columns] = theirs.shape[..] else { return f64::INFINITY };
    if depth != channels || rows > height || columns > width {
        return f64::INFINITY;
    }
    let distance = |(index, row): (usize, &[f32])| {
        let channel = index / rows;
        let our_row = &ours.data[(channel * height + index % rows) * width..];
        input.std[channel] * row.iter().zip(our_row).map(|(a, b)| f64::from(a - b).abs()).sum::<f64>()
    };
    theirs.data.chunks(columns).enumerate().map(distance).sum::<f64>() / theirs.data.len() as f64
}

/// The error for a model whose answer differs from its library's.
fn differs(trained: &Spec, library: &str, how: &str) -> Error {
    let error = error!(Failed, "it does not answer as {library} does: {how}");
    let by_user = [Origin::Flags, Origin::LiveFlags, Origin::Stage, Origin::Card]
        .into_iter()
        .map(|origin| (origin, trained.said_by(origin).as_flags()))
        .find(|(_, flags)| !flags.is_empty());
    match by_user {
        Some((origin, flags)) => {
            error.hint(format!("leave out `{flags}` from {origin}: the checkpoint has its own pixel values"))
        }
        None => error.hint(
            "its library prepares pictures or reads outputs in a way that we do not; export it to ONNX yourself, and state that way in a card",
        ),
    }
}
