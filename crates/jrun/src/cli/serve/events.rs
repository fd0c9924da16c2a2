//! The answers of the live sources, as server-sent events.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use report::{interrupt, locked};
use serde_json::Value;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{Receiver, Sender};
use tokio::time::timeout;

use super::clients::Client;
use super::reply::Response;

/// How many events a subscriber may be behind before it misses some. No source waits for one.
const BACKLOG: usize = 128;

/// How many of the rules' events are kept for the page.
const RECENT: usize = 50;

pub struct Events {
    /// Broadcasts (source index, event).
    sender: Sender<(usize, Event)>,
    /// The rules' latest events, the newest first.
    pub recent: Mutex<VecDeque<Value>>,
}

impl Default for Events {
    fn default() -> Self {
        Self { sender: Sender::new(BACKLOG), recent: Mutex::default() }
    }
}

impl Events {
    /// Sends an event of this `kind`. Its `data` is made only if someone listens.
    pub fn send(&self, source: usize, kind: &str, data: impl FnOnce() -> Value) {
        if self.sender.receiver_count() > 0 {
            drop(self.sender.send((source, Event::default().event(kind).data(data().to_string()))));
        }
    }

    /// Sends and keeps an `event` of the rules.
    pub fn add(&self, source: usize, event: &Value) {
        self.send(source, "event", || event.clone());
        let mut recent = locked(&self.recent);
        recent.truncate(RECENT - 1);
        recent.push_front(event.clone());
    }

    /// The events from now on: of the source `only`, or else of all.
    pub fn stream(&self, only: Option<usize>, client: Arc<Client>) -> Response {
        let step = move |(mut receiver, client): (Receiver<_>, Arc<Client>)| async move {
            client.our_turn();
            let event = next(&mut receiver, only).await?;
            // The next event is asked for once this one is sent, so a subscriber that stalls is timed out.
            client.their_turn();
            Some((Ok::<_, Infallible>(event), (receiver, client)))
        };
        Sse::new(futures_util::stream::unfold((self.sender.subscribe(), client), step))
            .keep_alive(KeepAlive::new())
            .into_response()
    }
}

/// Waits for the next event, of the source `only` if that is given. `None` once the events or the server end.
async fn next(receiver: &mut Receiver<(usize, Event)>, only: Option<usize>) -> Option<Event> {
    while !interrupt::asked() {
        match timeout(Duration::from_millis(250), receiver.recv()).await {
            Ok(Ok((source, event))) if only.is_none_or(|only| only == source) => return Some(event),
            Ok(Err(RecvError::Lagged(count))) => {
                return Some(Event::default().event("missed").data(count.to_string()));
            }
            Ok(Err(RecvError::Closed)) => break,
            _ => {}
        }
    }
    None
}
