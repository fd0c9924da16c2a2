//! From a posted picture to its response.

use std::io::Cursor;

use base64::Engine;
use hyper::StatusCode;
use hyper::header::HeaderValue;
use report::{Result, error};
use serde_json::{Value, json};
use vision::{Picture, Recipe, Task};

use super::App;
use super::reply::{self, Refusal, Response};
use crate::answer::{Answer, merged};

/// What a request wants back.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Json,
    Mask,
    Overlay,
    /// The JSON, with what the page needs to show it.
    View,
}

/// What to do with a picture.
pub struct Order {
    /// The task that the model must have.
    pub task: Option<Task>,
    pub form: Form,
    pub top: usize,
    pub upright: bool,
}

/// Decodes `file`, runs the model and encodes the answer. This blocks.
pub fn answer(app: &App, order: &Order, file: &[u8]) -> Result<Response, Refusal> {
    let worker = app.worker();
    let (stamp, recipe) = &*worker.model;
    let task = recipe.output.task();
    if let Some(asked) = order.task.filter(|asked| *asked != task) {
        let error = error!(Input, "this is not a model to {} with", asked.command());
        return Err(error.hint(format!("post to /{}", task.command())).into());
    }
    let reader = image::ImageReader::new(Cursor::new(file)).with_guessed_format().ok();
    let size = reader.and_then(|reader| reader.into_dimensions().ok());
    if let Some((width, height)) =
        size.filter(|&(width, height)| width as usize * height as usize > app.limits.max_pixels)
    {
        let error = error!(
            Input,
            "the picture is {width}x{height}, and the limit is {} pixels", app.limits.max_pixels
        );
        return Err(Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            error.hint("scale it down, or raise `--max-pixels`"),
        ));
    }
    let (picture, warning) =
        Picture::decode(file, order.upright).map_err(|error| error.within("cannot read the picture"))?;
    let (picture, answer) =
        worker.ask(picture, order.top).map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let warning = warning.map_or(Value::Null, |warning| json!({"warning": warning}));
    let json = |found: Value| reply::json(&stamp.between(Value::Null, merged([found, warning])));
    let mut response = match (order.form, &answer) {
        (Form::Mask, Answer::Mask(mask)) => reply::bytes("image/png", mask.png(recipe)?),
        (Form::Overlay, _) => {
            reply::bytes("image/png", answer.drawn(picture, recipe, &answer.finding(recipe)).png()?)
        }
        (Form::View, _) => json(view(picture, &answer, recipe)?),
        _ => json(answer.finding(recipe).json()),
    };
    if let Some(release) = stamp.json()["release"].as_u64() {
        response.headers_mut().insert("jrun-release", HeaderValue::from(release));
    }
    Ok(response)
}

/// The answer with each class's colour, and the overlay as a data URL. The page draws the legend.
pub fn view(picture: Picture, answer: &Answer, recipe: &Recipe) -> Result<Value> {
    let mut found = answer.finding(recipe).json();
    let picture = match answer {
        Answer::Mask(mask) => vision::overlay(picture, mask, recipe, &[]),
        Answer::Top(_) => picture,
    };
    for class in found.get_mut("classes").and_then(Value::as_array_mut).into_iter().flatten() {
        class["color"] = json!(class["id"].as_u64().and_then(|id| recipe.colors.get(id as usize)));
    }
    found["image"] =
        format!("data:image/jpeg;base64,{}", base64::prelude::BASE64_STANDARD.encode(picture.jpeg()?)).into();
    Ok(found)
}
