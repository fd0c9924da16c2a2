//! A program that uses what `docs/library.md` gained in release fd83390: frames, and the answer of any task.
//!
//! `scripts/setup` builds this file with that release, and the tests build it with today's crate.
//! Never change it to suit the crate. Its arguments are the names of deployed models.

use std::process::ExitCode;

use jrun::{Frame, Picture, PixelFormat, Prediction, Result, Session};

const SIDE: usize = 32;
/// The bytes that follow each row of a frame.
const PADDING: usize = 8;

/// Two pixels in each packed format, which are red where the format has colour.
const PAIRS: [(PixelFormat, &[u8]); 7] = [
    (PixelFormat::Rgb, &[250, 10, 20, 250, 10, 20]),
    (PixelFormat::Bgr, &[20, 10, 250, 20, 10, 250]),
    (PixelFormat::Rgba, &[250, 10, 20, 0, 250, 10, 20, 0]),
    (PixelFormat::Bgra, &[20, 10, 250, 0, 20, 10, 250, 0]),
    (PixelFormat::Gray, &[90, 90]),
    (PixelFormat::Uyvy, &[90, 81, 240, 81]),
    (PixelFormat::Yuyv, &[81, 90, 81, 240]),
];

/// Prints which task's answer `prediction` holds, and its JSON. The page shows no field of a detection or a map.
fn show(prediction: &Prediction) {
    let answers = serde_json::json!({
        "top": prediction.top().map(|top| top.iter().map(|class| class.id).collect::<Vec<_>>()),
        "mask": prediction.mask().map(|mask| mask.ids().sum::<usize>()),
        "detections": prediction.detections().map(|detections| detections.len()),
        "depth": prediction.depth().is_some(),
        "embedding": prediction.embedding().map(|embedding| embedding.len()),
        "tensors": prediction.tensors().map(|tensors| tensors.len()),
        "json": prediction.json(),
    });
    println!("{answers}");
}

fn ask(name: &str) -> Result<()> {
    let mut session = Session::deployed(name)?;
    println!("{}", serde_json::json!({"task": session.task(), "int8": session.is_int8()}));
    let picture = Picture::new(SIDE, SIDE, [250, 10, 20].repeat(SIDE * SIDE))?;
    let mut prediction = session.predict(picture.frame())?;
    show(&prediction);
    for (format, pair) in PAIRS {
        let row = [pair.repeat(SIDE / 2), vec![0; PADDING]].concat();
        session
            .predict_into(Frame::new(format, SIDE, SIDE, &row.repeat(SIDE), row.len())?, &mut prediction)?;
        show(&prediction);
    }
    let luma = [81; SIDE * SIDE];
    let chroma = [90, 240].repeat(SIDE * SIDE / 4);
    show(&session.predict(Frame::nv12(SIDE, SIDE, &luma, SIDE, &chroma, SIDE)?)?);
    show(&session.predict(Frame::new(
        PixelFormat::Nv12,
        SIDE,
        SIDE,
        &[&luma[..], &chroma].concat(),
        SIDE,
    )?)?);
    let overlay: Picture = prediction.overlay(picture);
    session.predict(overlay.frame()).map(drop)
}

fn main() -> ExitCode {
    let outcome = std::env::args().skip(1).try_for_each(|name| ask(&name));
    outcome.map_or_else(|error| error.exit(), |()| ExitCode::SUCCESS)
}
