//! Answers one client's requests.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use graph::{Element, Port, npy};
use report::{Error, Result, error};
use rustix::io::retry_on_intr;
use rustix::net::{RecvFlags, SendFlags, recv};
use serde_json::{Value, json};
use tasks::parameters::Parameters;
use tasks::{Array, Input, Moment, Prediction, Recipe, Sequence};
use vision::Picture;

use super::connection::Connection;
use super::memory::Memory;
use super::pixels::Pixels;
use super::request::{MEMORIES, Predict, Progress, Request};
use crate::cli::stamp::merged;
use crate::cli::worker::{Held, Worker};
use crate::{Session, locked};

const LONGEST_REQUEST: usize = 1 << 14;

/// What is kept from one request to the next.
struct Client {
    connection: Connection,
    /// For each shared memory, the last answer, whose buffers the next one uses.
    recycled: [Option<Prediction>; MEMORIES],
    connected: Instant,
    /// The number of frames so far.
    frames: u64,
    /// What tracking remembers of them.
    sequence: Sequence,
}

/// Answers requests until the client leaves.
pub fn serve(socket: &Arc<OwnedFd>, held: &Held) {
    let client = Arc::new(Mutex::new(Client {
        connection: Connection::new(socket.clone()),
        recycled: Default::default(),
        connected: Instant::now(),
        frames: 0,
        sequence: Sequence::default(),
    }));
    let mut message = vec![0; LONGEST_REQUEST];
    while let Ok((read @ 1.., length)) = retry_on_intr(|| recv(socket, &mut message[..], RecvFlags::TRUNC)) {
        // Its request was refused before that came.
        if Progress::parse(&message[..read]).is_some() {
            continue;
        }
        let request = if length > read {
            Err(error!(Input, "the request is too long"))
        } else {
            Request::parse(&message[..read])
        };
        let unsent = request
            .and_then(|(request, memory)| {
                locked(&client).connection.chosen = memory;
                answer(&client, request, held)
            })
            .unwrap_or_else(|error| Some(refusal(&error)));
        if unsent.is_some_and(|reply| locked(&client).connection.send(&reply, SendFlags::empty()).is_err()) {
            return;
        }
    }
}

pub fn refusal(error: &Error) -> String {
    let message: String = error.message.chars().take(8000).collect();
    let hint: String = error.hint.iter().map(|hint| format!("\nhint: {hint}")).collect();
    format!("error {}\n{message}{hint}", report::word(error.kind))
}

/// Gives the reply, unless that has been sent.
fn answer(client: &Arc<Mutex<Client>>, request: Request, held: &Held) -> Result<Option<String>> {
    let worker = held.worker();
    let stale = locked(&held.refused).as_ref().map(|refused| {
        format!("an earlier release answers, since the live one does not load: {}", refused.reason)
    });
    let reply = match request {
        Request::Describe => locked(client).connection.publish(&worker, description(&worker), Vec::new()),
        Request::Reserve(size) => {
            *locked(client).connection.memory() = Memory::new(size)?;
            Ok("ok".to_owned())
        }
        Request::Infer(size) => infer(&mut locked(client).connection, &worker, size, stale),
        Request::Predict(request) => return predict(client, &worker, request, stale),
    };
    reply.map(Some)
}

fn description(worker: &Worker) -> Value {
    let interface = &worker.interface;
    let [labels, colors] = [|recipe: &Recipe| json!(recipe.labels), |recipe: &Recipe| json!(recipe.colors)]
        .map(|part| interface.recipe.as_ref().map_or(json!([]), part));
    json!({
        "labels": labels, "colors": colors, "inputs": interface.inputs, "outputs": interface.outputs,
        "draws": interface.task.draws, "pid": std::process::id(),
    })
}

fn infer(connection: &mut Connection, worker: &Worker, size: usize, stale: Option<String>) -> Result<String> {
    let copy = connection.input(size)?[..size].to_vec();
    let tensors = npy::decode_all(&copy)?;
    Port::check_all(&worker.interface.inputs, &tensors)?;
    let is_finite = Input::Tensors(&tensors).is_finite();
    let (outputs, precision) =
        worker.run(|session| Ok((session.infer(tensors)?, session.verdict.precision)))?;
    if is_finite && outputs.iter().any(|output| precision.is_spoilt(output)) {
        return Err(Recipe::not_finite());
    }
    connection.publish(worker, warned(json!({}), stale), Array::outputs(&worker.interface.outputs, &outputs))
}

fn predict(
    client: &Arc<Mutex<Client>>,
    worker: &Arc<Worker>,
    request: Predict,
    stale: Option<String>,
) -> Result<Option<String>> {
    request.parameters.check_for(worker.interface.task)?;
    worker.interface.admit(&request.parameters)?;
    let pixels = Pixels::receive(&locked(client).connection, &request, worker)?;
    let (own, Predict { early, overlay, parameters, .. }) = (pixels.frame()?, request);
    worker.interface.pictures()?.input.admit(&own)?;
    let size = own.size();
    let picture = (overlay && worker.interface.task.draws).then(|| own.to_rgb());
    let (recycled, chosen) = (locked(client).recycle(), parameters.clone());
    let compute = move |session: &mut Session| session.answer_with(pixels.input()?, &chosen, recycled);
    let (draws, client, own_worker) = (picture.is_some(), client.clone(), worker.clone());
    let finish = move |prediction| {
        let mut client = locked(&client);
        let reply = client.publish(&own_worker, prediction, parameters, early, picture, stale)?;
        Ok(client.connection.send(&reply, SendFlags::DONTWAIT).is_err().then_some(reply))
    };
    // The worker has the answer in its cache, and is awake. But no other client should wait for a drawing.
    if draws {
        finish(worker.run_on(size, compute)?)
    } else {
        worker.run_on(size, |session| compute(session).map(finish))?
    }
}

impl Client {
    /// The last answer, made ready to hold the next.
    fn recycle(&mut self) -> Option<Prediction> {
        let mut recycled = self.recycled[self.connection.chosen].take()?;
        if let Some(floats) = recycled.map_memory() {
            self.connection.memory().lend_to(floats);
        }
        Some(recycled)
    }

    /// Puts `prediction` into the shared memory, drawn on `picture` too if there is one, and gives the reply.
    fn publish(
        &mut self,
        worker: &Worker,
        mut prediction: Prediction,
        parameters: Parameters,
        early: bool,
        picture: Option<Picture>,
        warning: Option<String>,
    ) -> Result<String> {
        prediction.fault().cloned().map_or(Ok(()), Err)?;
        let moment = Moment { number: self.frames, time: self.connected.elapsed() };
        self.sequence.follow(moment, &parameters, &mut prediction);
        self.frames += 1;
        let mut arrays = match prediction.map() {
            Some(map) if early && self.connection.send_early(&map)? => Vec::new(),
            map => Vec::from_iter(map),
        };
        let drawn = picture.map(|picture| prediction.overlay(picture));
        arrays.extend(prediction.arrays());
        arrays.extend(drawn.iter().map(|drawn| {
            Array::new(
                "overlay",
                Element::Uint8,
                &[drawn.size().height, drawn.size().width, 3],
                drawn.pixels(),
            )
        }));
        let reply = self.connection.publish(worker, warned(prediction.json(), warning), arrays);
        self.recycled[self.connection.chosen] = Some(prediction);
        reply
    }
}

fn warned(json: Value, warning: Option<String>) -> Value {
    merged([json, warning.map_or(Value::Null, |warning| json!({"warning": warning}))])
}
