//! What happens around every request: its query, its body, and the record of its end.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::MatchedPath;
use axum::response::IntoResponse;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, EXPECT};
use hyper::{HeaderMap, Request, StatusCode};
use report::{Result, bytes, error};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tower::ServiceExt;

use super::App;
use super::clients::Client;
use super::reply::{self, Refusal, Response};

/// How many bodies of the largest size may be in memory at once.
const UPLOADS: usize = 4;
/// The bytes that responses may hold until their clients have read them.
const UNREAD: usize = 256 << 20;
/// A response up to this size is not counted against [`UNREAD`]. Even one for each connection takes little memory.
const SMALL: u64 = 1 << 16;

/// A request's connection and body. The body outlives the route, so that a refused one can be drained.
#[derive(Clone)]
pub struct Caller {
    pub client: Arc<Client>,
    body: Arc<Mutex<Incoming>>,
}

/// A route's path as the manual and the metrics write it, with `N` for a number.
pub fn listed(path: &str) -> String {
    path.replace(['{', '}'], "")
}

/// Routes one request, and then does what every response needs: the memory budget, the metrics and the headers.
pub async fn respond(
    app: Arc<App>,
    router: Router,
    client: Arc<Client>,
    request: Request<Incoming>,
) -> Response {
    client.their_turn();
    let (mut head, body) = request.into_parts();
    let caller = Caller { client, body: Arc::new(Mutex::new(body)) };
    let expects_continue = head.headers.contains_key(EXPECT);
    head.extensions.insert(caller.clone());
    let Ok(response) = router.oneshot(Request::from_parts(head, axum::body::Body::empty())).await;
    caller.client.their_turn();
    let route =
        response.extensions().get::<MatchedPath>().map_or("other".into(), |path| listed(path.as_str()));
    let mut response = within_budget(&app, &caller.client, response).await;
    if !response.status().is_success() && !expects_continue {
        // Drain a refused body, or a client that is still sending would see a reset connection and not the reason.
        let mut body = caller.body.lock().await;
        let _ =
            timeout(Duration::from_secs(2), async { while let Some(Ok(_)) = body.frame().await {} }).await;
    }
    app.metrics.count_request(&route, response.status().as_u16());
    reply::secure(&mut response);
    response
}

/// `response`, or a refusal if there is no room to hold it until `client` has read it.
async fn within_budget(app: &App, client: &Arc<Client>, response: Response) -> Response {
    if response.body().size_hint().exact().is_none_or(|size| size <= SMALL) {
        return response;
    }
    let (head, body) = response.into_parts();
    // A body of known size is in memory already.
    let body = body.collect().await.ok().and_then(|body| app.clients.hold(client, body.to_bytes(), UNREAD));
    match body {
        Some(body) => Response::from_parts(head, body.into()),
        None => Refusal::busy("answers that are not read yet take all the memory that is set aside for them")
            .into_response(),
    }
}

/// The names and values in `query`, which may hold only `names`.
pub fn pairs(query: &str, names: &[&str]) -> Result<Vec<(String, String)>> {
    let known = |(name, value): (String, String)| {
        let unknown =
            error!(Input, "there is no parameter `{name}`").hint(format!("use {}", names.join(" or ")));
        names.contains(&name.as_str()).then_some((name, value)).ok_or(unknown)
    };
    form_urlencoded::parse(query.as_bytes()).into_owned().map(known).collect()
}

/// The last value of `name` in a query's `pairs`, as a whole number; `None` if the name is absent.
pub fn number(pairs: &[(String, String)], name: &str) -> Result<Option<u64>> {
    let value = pairs.iter().rfind(|(key, _)| *key == name).map(|(_, value)| value.parse()).transpose();
    value.map_err(|_| error!(Input, "`{name}` takes a whole number"))
}

/// Reads the request's body, up to `--max-body`. Memory is reserved only as the bytes arrive.
/// The request holds no place in the model's queue meanwhile.
pub async fn upload(
    app: &App,
    Caller { client, body }: &Caller,
    headers: &HeaderMap,
) -> Result<Vec<u8>, Refusal> {
    if headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        let error = error!(Input, "the body must be the picture itself, not a form")
            .hint("with curl, use `--data-binary @FILE`");
        return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    let limit = app.limits.max_body;
    let mut body = body.lock().await;
    let mut file = Vec::new();
    loop {
        if (file.len() as u64).saturating_add(body.size_hint().lower()) > limit as u64 {
            let error = error!(Input, "the body is over the limit of {}", bytes(limit as u64));
            return Err(Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                error.hint("send a smaller file, or raise `--max-body`"),
            ));
        }
        let Some(frame) = body.frame().await else { return Ok(file) };
        let data = frame
            .map_err(|cause| error!(Input, "cannot read the body: {cause}"))?
            .into_data()
            .unwrap_or_default();
        if file.len() + data.len() <= limit
            && !app.clients.reserve(client, data.len(), limit.saturating_mul(UPLOADS))
        {
            return Err(Refusal::busy("other uploads take all the memory that is set aside for them"));
        }
        file.extend_from_slice(&data);
    }
}
