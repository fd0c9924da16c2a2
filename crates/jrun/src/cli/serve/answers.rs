//! From a posted picture, or posted tensors, to the response.

use base64::Engine;
use graph::{Port, npy};
use hyper::StatusCode;
use hyper::header::HeaderValue;
use pipeline::PipelineInterface;
use report::{Result, error};
use serde_json::Value;
use tasks::files::{File, OVERLAY};
use tasks::parameters::Parameters;
use tasks::{Input, Prediction, Sample, Task};
use vision::Picture;

use super::App;
use super::reply::{self, Refusal, Response};
use crate::cli::worker::Question;

/// What a request wants back.
#[derive(Clone, PartialEq)]
pub enum Form {
    Json,
    /// The JSON, with each of the answer's files in it as a data URL.
    JsonWithFiles,
    /// The answer's file of this name.
    File(String),
    /// The JSON, with the legend and the drawn picture that the web page shows.
    View,
}

/// What to do with a request's body.
pub struct Order {
    /// The task that the model must have.
    pub task: Option<Task>,
    pub form: Form,
    pub parameters: Parameters,
    /// Whether a picture is turned as its EXIF data says.
    pub upright: bool,
}

fn data_url(media_type: &str, bytes: &[u8]) -> Value {
    format!("data:{media_type};base64,{}", base64::prelude::BASE64_STANDARD.encode(bytes)).into()
}

/// The input in a request's `body`. With `upright`, a picture is turned as its EXIF data says.
fn decode(app: &App, interface: &PipelineInterface, body: &[u8], upright: bool) -> Result<Sample, Refusal> {
    if interface.task().takes_tensors && (interface.first().recipe.is_none() || npy::is_npy(body)) {
        let tensors = npy::decode_all(body).map_err(|error| {
            error
                .within("cannot read the tensors")
                .or_hint("post one .npy file for each input, one after the other")
        })?;
        Port::check_all(&interface.first().inputs, &tensors)?;
        return Ok(Sample::Tensors(tensors));
    }
    let limit = app.limits.max_pixels;
    if let Some(size) = Picture::declared_size(body).filter(|size| size.width * size.height > limit) {
        let error = error!(Input, "the picture is {size}, and the limit is {limit} pixels");
        return Err(Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            error.hint("scale it down, or raise `--max-pixels`"),
        ));
    }
    let (picture, _) =
        Picture::decode(body, upright).map_err(|error| error.within("cannot read the picture"))?;
    interface.admit_input(Input::Frame(picture.frame()))?;
    Ok(Sample::Picture(picture))
}

/// Decodes `body`, runs the model and encodes the answer. This blocks.
pub fn answer(app: &App, order: &Order, body: &[u8]) -> Result<Response, Refusal> {
    let worker = app.live_model.worker();
    let task = worker.interface.task();
    let asked = order.task.unwrap_or(task);
    let wanted = worker.interface.view_for(asked).ok_or_else(|| {
        error!(Input, "this is not a model for /{}: its task is `{task}`", asked.command)
            .hint(format!("post to /{}", task.command))
    })?;
    let files = worker.interface.files(wanted);
    // The server's own parameters may be meant for other stages than this route's.
    let parameters = order.parameters.only(|name| worker.interface.takes(wanted, name));
    worker.interface.admit(wanted, &parameters)?;
    let sample = decode(app, &worker.interface, body, order.upright)?;
    let failed = |error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error);
    let (sample, prediction) = worker.ask(sample, Question::new(parameters, wanted)).map_err(failed)?;
    if let Some(fault) = prediction.fault() {
        return Err(failed(fault.clone()));
    }
    let mut picture = sample.into_picture();
    let json = |found: Value| reply::json(&worker.stamp.between(Value::Null, found));
    let mut response = match &order.form {
        Form::Json => json(prediction.json()),
        Form::JsonWithFiles => {
            let mut found = prediction.json();
            for file in files {
                let bytes = prediction.file(&file, picture.take_if(|_| file.kind == OVERLAY))?;
                file.record(&mut found, data_url(file.kind.media_type, &bytes));
            }
            json(found)
        }
        Form::File(name) => {
            let caption = asked.has_caption.then_some(File { kind: OVERLAY, index: 0, stage: None });
            let file = files.into_iter().chain(caption).find(|file| file.name() == *name);
            let file = file.ok_or_else(|| {
                Refusal(StatusCode::NOT_FOUND, error!(Input, "the model has no output {name}"))
            })?;
            reply::bytes(file.kind.media_type, prediction.file(&file, picture)?)
        }
        Form::View => {
            let jpeg = picture.map(|picture| prediction.draw(picture, false).finish().jpeg()).transpose()?;
            json(view(&prediction, jpeg.as_deref()))
        }
    };
    if let Some(release) = worker.release {
        response.headers_mut().insert("jrun-release", HeaderValue::from(release));
    }
    Ok(response)
}

/// The answer's JSON for the web page: with its legend, and with the drawn picture `jpeg` as a data URL.
pub fn view(prediction: &Prediction, jpeg: Option<&[u8]>) -> Value {
    let mut found = prediction.view();
    found["image"] = jpeg.map(|jpeg| data_url("image/jpeg", jpeg)).into();
    found
}
