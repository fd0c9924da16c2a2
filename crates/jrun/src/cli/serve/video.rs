//! A source's overlay as Motion JPEG, which a browser or a video recorder opens.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use futures_util::stream::{iter, unfold};
use hyper::body::Bytes;
use hyper::header::CONTENT_TYPE;
use report::interrupt;
use tokio::sync::watch::Receiver;
use tokio::time::timeout;

use super::clients::Client;
use super::reply::Response;
use crate::cli::answered::{AnsweredFrame, Latest};

const BOUNDARY: &str = "frame";

/// Each new frame in `latest`, as fast as `client` takes them. A slow client misses frames, and slows nothing.
pub fn stream(latest: &Latest, client: Arc<Client>) -> Response {
    let mut receiver = latest.subscribe();
    receiver.mark_changed();
    let step = |(mut receiver, client): (Receiver<_>, Arc<Client>)| async move {
        client.our_turn();
        let answered = next(&mut receiver).await?;
        let jpeg = tokio::task::spawn_blocking(move || answered.jpeg()).await.ok()?.ok()?;
        client.their_turn();
        let head = format!("Content-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", jpeg.len());
        // A browser shows a frame only once it has the boundary after it.
        Some((iter([head.into(), jpeg, format!("\r\n--{BOUNDARY}\r\n").into()]), (receiver, client)))
    };
    let parts =
        iter([Bytes::from(format!("--{BOUNDARY}\r\n"))]).chain(unfold((receiver, client), step).flatten());
    let kind = format!("multipart/x-mixed-replace; boundary={BOUNDARY}");
    ([(CONTENT_TYPE, kind)], Body::from_stream(parts.map(Ok::<_, std::convert::Infallible>))).into_response()
}

/// Waits for the next answered frame that is not stale. `None` once the frames or the server end.
async fn next(receiver: &mut Receiver<Option<Arc<AnsweredFrame>>>) -> Option<Arc<AnsweredFrame>> {
    while !interrupt::asked() {
        if let Ok(changed) = timeout(Duration::from_millis(250), receiver.changed()).await {
            changed.ok()?;
            if let Some(answered) =
                receiver.borrow_and_update().clone().filter(|answered| !answered.is_stale())
            {
                return Some(answered);
            }
        }
    }
    None
}
