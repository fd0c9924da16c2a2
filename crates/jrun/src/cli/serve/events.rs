//! The answers of the live sources, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use report::interrupt;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{Receiver, Sender};
use tokio::time::timeout;

use super::clients::Client;
use super::reply::Response;

/// How many events a subscriber may be behind before it misses some. No source waits for one.
const BACKLOG: usize = 128;

/// Each event, after the number of its source.
pub struct Events(Sender<(usize, Event)>);

impl Default for Events {
    fn default() -> Self {
        Self(Sender::new(BACKLOG))
    }
}

impl Events {
    /// Sends an event of this `kind`. Its `data` is made only if someone listens.
    pub fn send(&self, source: usize, kind: &str, data: impl FnOnce() -> serde_json::Value) {
        if self.0.receiver_count() > 0 {
            drop(self.0.send((source, Event::default().event(kind).data(data().to_string()))));
        }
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
        Sse::new(futures_util::stream::unfold((self.0.subscribe(), client), step))
            .keep_alive(KeepAlive::new())
            .into_response()
    }
}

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
