//! Answers one client's requests.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use graph::{Element, Port, npy};
use pipeline::{StageInterface, Stream};
use report::{Error, Result, error, locked};
use rules::delivery::Observation;
use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, recv};
use serde_json::{Value, json};
use tasks::{Array, Input, Interface, Moment, Prediction, Recipe};
use vision::Picture;
use vision::card::Size;

use super::connection::Connection;
use super::memory::Memory;
use super::pixels::Pixels;
use super::reader::SourceReader;
use super::reply::{Contents, lean_json};
use super::request::{Next, Predict, Progress, Request};
use crate::cli::live_model::LiveModel;
use crate::cli::stamp::merged;
use crate::cli::worker::{InputOwner, Question, Worker};

const LONGEST_REQUEST: usize = 1 << 14;

/// What is kept from one request to the next.
struct Client {
    connection: Connection,
    /// The last answer, whose memory the next one uses.
    spare: Option<Prediction>,
    connected: Instant,
    /// The number of frames so far.
    frames: u64,
    /// The tracks and the recurrent state of the frames that the client has sent.
    stream: Arc<Mutex<Stream>>,
    /// The source of its last `next`, until that has ended.
    reader: Option<SourceReader>,
    /// The pixels of that source's last frame, whose memory the next one uses.
    pixels: Vec<u8>,
}

/// Answers requests until the client leaves.
pub fn serve(socket: &Arc<OwnedFd>, live_model: &LiveModel) {
    let connection = Connection::new(socket.clone());
    let mut client = Client {
        connection,
        spare: None,
        connected: Instant::now(),
        frames: 0,
        stream: Arc::default(),
        reader: None,
        pixels: Vec::new(),
    };
    let mut message = vec![0; LONGEST_REQUEST];
    while let Ok((read @ 1.., length)) = retry_on_intr(|| recv(socket, &mut message[..], RecvFlags::TRUNC)) {
        // A progress message for a frame whose request has been refused already.
        if Progress::parse(&message[..read]).is_some() {
            continue;
        }
        let request = if length > read {
            Err(error!(Input, "the request is too long"))
        } else {
            Request::parse(&message[..read])
        };
        let reply = request.and_then(|(request, memory)| {
            client.connection.chosen = memory;
            client.answer(request, live_model)
        });
        // With no reply, the connection closes, and the client sends its request to the next runner.
        let Some(reply) = reply.transpose() else { return };
        if client.connection.send(&reply.unwrap_or_else(|error| refusal(&error))).is_err() {
            return;
        }
    }
}

/// The reply that reports `error` to a client.
pub fn refusal(error: &Error) -> String {
    let message: String = error.message.chars().take(8000).collect();
    let hint: String = error.hint.iter().map(|hint| format!("\nhint: {hint}")).collect();
    format!("error {}\n{message}{hint}", report::word(error.kind))
}

fn describe(model: &Interface) -> Value {
    let (labels, colors) = match &model.recipe {
        Some(recipe) => (json!(recipe.labels), json!(recipe.colors)),
        None => (json!([]), json!([])),
    };
    json!({"labels": labels, "colors": colors, "inputs": model.inputs, "outputs": model.outputs})
}

/// The JSON for `describe`: the model's fields, which for a pipeline are its first stage's, and then each stage's.
fn description(worker: &Worker) -> Value {
    let interface = &worker.interface;
    let mut json = merged([
        describe(interface.first()),
        json!({"draws": interface.task().can_draw(), "pid": std::process::id()}),
    ]);
    if interface.is_pipeline {
        for StageInterface { name, keys, model, .. } in &interface.stages {
            json["stages"][&**name] =
                merged([json!({"task": model.task, "from": keys.from}), describe(model)]);
        }
    }
    json
}

fn overlay(drawn: &Picture) -> Array<'_> {
    Array::new("overlay", Element::Uint8, &[drawn.size().height, drawn.size().width, 3], drawn.pixels())
}

impl Client {
    /// Gives the reply; `None` if the connection closed while it waited for a source's frame.
    fn answer(&mut self, request: Request, live_model: &LiveModel) -> Result<Option<String>> {
        let worker = live_model.worker();
        let stale = locked(&live_model.refused).as_ref().map(|refused| {
            json!({"warning": format!("an earlier release answers, since the live one does not load: {}", refused.reason)})
        });
        let reply = match request {
            Request::Next(request) => return self.next(live_model, &request, stale),
            Request::Describe => {
                self.connection.publish(&worker, description(&worker), Vec::new(), Contents::default())
            }
            Request::Reserve(size) => {
                *self.connection.memory() = Memory::new(size)?;
                Ok("ok".to_owned())
            }
            Request::Reset => {
                locked(&self.stream).reset();
                Ok("ok".to_owned())
            }
            Request::Infer(size) => self.infer(&worker, size, stale),
            Request::Predict(request) => self.predict(&worker, request, stale),
        };
        reply.map(Some)
    }

    fn next(
        &mut self,
        live_model: &LiveModel,
        request: &Next,
        warning: Option<Value>,
    ) -> Result<Option<String>> {
        let reader = self.reader.take().filter(|reader| reader.wanted == request.source);
        let mut reader = reader.map_or_else(|| SourceReader::open(&request.source, live_model), Ok)?;
        let next = reader.next(request.from, &|| self.connection.is_closed())?;
        let worker = live_model.worker();
        let Some((frame, answered)) = next else {
            if self.connection.is_closed() {
                return Ok(None);
            }
            let ended = json!({"ended": true});
            return self.connection.publish(&worker, ended, Vec::new(), Contents::default()).map(Some);
        };
        // The service's own answer serves, unless the client asks for another.
        let answered = if request.parameters == Default::default() { answered } else { None };
        let prediction = match &answered {
            Some(answered) => answered.prediction.clone(),
            None => {
                let interface = &worker.interface;
                interface.admit(interface.default_view(), &request.parameters)?;
                interface.first().pictures()?;
                interface.admit_input(Input::Frame(frame.pixels.frame()))?;
                let question = Question {
                    stream: Some((
                        reader.stream.clone(),
                        Moment { number: frame.number, time: frame.moment },
                    )),
                    ..Question::new(request.parameters.clone(), interface.default_view())
                };
                worker.ask(frame.pixels.clone(), question)?.1
            }
        };
        if let Some(fault) = prediction.fault() {
            return Err(fault.clone());
        }
        self.reader = Some(reader);

        let Size { width, height } = frame.pixels.size();
        self.pixels.resize(3 * width * height, 0);
        frame.pixels.frame().write_rgb(&mut self.pixels, request.is_bgr);
        let drawn = (request.overlay && worker.interface.task().can_draw())
            .then(|| prediction.overlay(frame.pixels.to_rgb()));
        let mut contents = Contents::default();
        let mut arrays = contents.add_stages(&prediction);
        arrays.extend(drawn.iter().map(overlay));
        arrays.extend([
            Array::new("frame", Element::Uint8, &[height, width, 3], &self.pixels),
            Array::integers(
                "place",
                [frame.number, frame.dropped, (1e6 * frame.time()).round() as u64]
                    .into_iter()
                    .map(u64::cast_signed),
            ),
        ]);
        let place = json!({"frame": frame.number, "dropped": frame.dropped, "time": frame.time()});
        let counted =
            answered.as_ref().and_then(|answered| answered.observation.as_ref()).map(Observation::json);
        let json = merged([place, lean_json(&prediction)].into_iter().chain(counted).chain(warning));
        self.connection.publish(&worker, json, arrays, contents).map(Some)
    }

    fn infer(&mut self, worker: &Worker, size: usize, warning: Option<Value>) -> Result<String> {
        let copy = self.connection.input(size)?[..size].to_vec();
        let tensors = npy::decode_all(&copy)?;
        let model = worker.interface.first();
        worker.interface.admit_input(Input::Tensors(&tensors))?;
        Port::check_all(&model.inputs, &tensors)?;
        let is_finite = Input::Tensors(&tensors).is_finite();
        let outputs = worker.infer(tensors)?;
        if is_finite && outputs.iter().any(|output| worker.precision.shows_numerical_failure(output)) {
            return Err(Recipe::not_finite());
        }
        let arrays = Array::outputs(&model.outputs, &outputs);
        self.connection.publish(worker, merged(warning), arrays, Contents::default())
    }

    fn predict(&mut self, worker: &Worker, request: Predict, warning: Option<Value>) -> Result<String> {
        let interface = &worker.interface;
        interface.admit(interface.default_view(), &request.parameters)?;
        interface.first().pictures()?;
        let pixels = Pixels::receive(&self.connection, &request)?;
        interface.admit_input(pixels.input()?)?;
        let moment = Moment { number: self.frames, time: self.connected.elapsed() };
        self.frames += 1;
        let question = Question {
            stream: Some((self.stream.clone(), moment)),
            spare: self.spare.take(),
            ..Question::new(request.parameters, interface.default_view())
        };
        let (pixels, prediction) = worker.ask(pixels, question)?;
        if let Some(fault) = prediction.fault() {
            return Err(fault.clone());
        }
        let drawn = match pixels.input()? {
            Input::Frame(frame) | Input::Pair([frame, _])
                if request.overlay && interface.task().can_draw() =>
            {
                Some(prediction.overlay(frame.to_rgb()))
            }
            _ => None,
        };
        // Release the picture first, since the answer is written to the same shared memory.
        drop(pixels);
        let mut contents = Contents::default();
        let mut arrays = contents.add_stages(&prediction);
        arrays.extend(drawn.iter().map(overlay));
        let json = merged([lean_json(&prediction)].into_iter().chain(warning));
        let reply = self.connection.publish(worker, json, arrays, contents);
        self.spare = Some(prediction);
        reply
    }
}
