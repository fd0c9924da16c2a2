//! What each path does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::{Request, StatusCode};
use report::{Result, bytes, ensure, error};
use serde_json::{Value, json};
use tokio::time::timeout;
use vision::Task;

use super::App;
use super::clients::Client;
use super::pictures::{self, Form, Order};
use super::reply::{self, Refusal, Response};
use crate::locked;

/// How long `/live` waits for a new frame.
const LONG_POLL: Duration = Duration::from_secs(5);
/// How many bodies of the largest size may be in memory at once.
const UPLOADS: usize = 4;

#[derive(Clone, Copy)]
enum Route {
    /// A part of the page: its type and its text. These hold no secret and need no token.
    File(&'static str, &'static str),
    Health,
    Metrics,
    Live {
        with_image: bool,
    },
    Picture(Option<Task>, Form),
}

const ROUTES: [(&str, Route); 12] = [
    ("/", Route::File("text/html; charset=utf-8", include_str!("page/index.html"))),
    ("/page.css", Route::File("text/css; charset=utf-8", include_str!("page/page.css"))),
    ("/page.js", Route::File("text/javascript; charset=utf-8", include_str!("page/page.js"))),
    ("/health", Route::Health),
    ("/metrics", Route::Metrics),
    ("/live", Route::Live { with_image: false }),
    ("/live/view", Route::Live { with_image: true }),
    ("/classify", Route::Picture(Some(Task::Classify), Form::Json)),
    ("/segment", Route::Picture(Some(Task::Segment), Form::Json)),
    ("/segment/mask", Route::Picture(Some(Task::Segment), Form::Mask)),
    ("/segment/overlay", Route::Picture(Some(Task::Segment), Form::Overlay)),
    ("/view", Route::Picture(None, Form::View)),
];

/// The response to one request.
pub async fn respond(app: Arc<App>, client: Arc<Client>, mut request: Request<Incoming>) -> Response {
    client.their_turn();
    let found = ROUTES.iter().find(|(path, _)| *path == request.uri().path());
    let outcome = match found {
        Some(&(_, route)) => follow(&app, &client, route, &mut request).await,
        None => {
            let paths = ROUTES.map(|(path, _)| path).join(", ");
            Err(Refusal(
                StatusCode::NOT_FOUND,
                error!(Input, "there is no such path").hint(format!("use one of: {paths}")),
            ))
        }
    };
    client.their_turn();
    if outcome.is_err() && !request.headers().contains_key(EXPECT) {
        // A client that is still sending would see a reset connection, and not the reason.
        let rest = async { while let Some(Ok(_)) = request.body_mut().frame().await {} };
        let _ = timeout(Duration::from_secs(2), rest).await;
    }
    let response = outcome.unwrap_or_else(|refusal| refusal.response());
    app.metrics.count_request(found.map_or("other", |(path, _)| path), response.status().as_u16());
    response
}

async fn follow(
    app: &Arc<App>,
    client: &Client,
    route: Route,
    request: &mut Request<Incoming>,
) -> Result<Response, Refusal> {
    if !matches!(route, Route::File(..)) {
        app.access.check(request.headers())?;
    }
    let allowed = if matches!(route, Route::Picture(..)) { "POST" } else { "GET, HEAD" };
    if !allowed.split(", ").any(|method| method == request.method()) {
        let mut response =
            Refusal(StatusCode::METHOD_NOT_ALLOWED, error!(Input, "this path takes {allowed}")).response();
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
        return Ok(response);
    }
    let query = request.uri().query().unwrap_or_default();
    match route {
        Route::File(kind, text) => Ok(reply::bytes(kind, text)),
        Route::Health => Ok(reply::json(&health(app))),
        Route::Metrics => {
            let text = app
                .metrics
                .text(app.worker().model.0.json(), app.limits.queue - app.queue.available_permits());
            Ok(reply::bytes("text/plain; version=0.0.4; charset=utf-8", text))
        }
        Route::Live { with_image } => {
            let [after] = numbers(query, ["after"])?;
            client.our_turn();
            live(app, after, with_image).await
        }
        Route::Picture(task, form) => {
            let [top, rotate] = numbers(query, ["top", "rotate"])?;
            if top == Some(0) {
                return Err(error!(Input, "`top` must be above 0").into());
            }
            let order = Order { task, form, top: top.unwrap_or(5) as usize, upright: rotate != Some(0) };
            let file = upload(app, client, request).await?;
            client.our_turn();
            let place =
                app.queue.clone().try_acquire_owned().map_err(|_| Refusal::busy("the queue is full"))?;
            let (app, start) = (app.clone(), Instant::now());
            blocking(move || {
                let _place = place;
                pictures::answer(&app, &order, &file).inspect(|_| app.metrics.count_answer(start.elapsed()))
            })
            .await
        }
    }
}

async fn blocking(
    work: impl FnOnce() -> Result<Response, Refusal> + Send + 'static,
) -> Result<Response, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| error!(Failed, "the request failed: {cause}"))?
}

/// The values of the parameters `names`, which are all that `query` may hold.
fn numbers<const N: usize>(query: &str, names: [&str; N]) -> Result<[Option<u64>; N]> {
    let mut values = [None; N];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let known = names.iter().position(|known| *known == name);
        let index = known.ok_or_else(|| {
            error!(Input, "there is no parameter `{name}`").hint(format!("use {}", names.join(" or ")))
        })?;
        values[index] = value.parse().ok();
        ensure!(values[index].is_some(), Input, "`{name}` takes a whole number");
    }
    Ok(values)
}

/// The request's body. It takes memory only as it arrives, and no place in the queue.
async fn upload(app: &App, client: &Client, request: &mut Request<Incoming>) -> Result<Vec<u8>, Refusal> {
    if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        let error = error!(Input, "the body must be the picture itself, not a form")
            .hint("with curl, use `--data-binary @FILE`");
        return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    let (limit, body, mut file) = (app.limits.max_body, request.body_mut(), Vec::new());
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

fn health(app: &App) -> Value {
    let (worker, release_error) = (app.worker(), locked(&app.release_error).clone());
    let ((stamp, recipe), live) = (&*worker.model, app.live.as_ref().map(|live| live.health()));
    let ok = release_error.is_none() && live.as_ref().is_none_or(|live| live["error"].is_null());
    let rest = json!({"task": recipe.output.task(), "release_error": release_error, "live": live});
    stamp.between(json!({"status": if ok { "ok" } else { "degraded" }}), rest)
}

/// The latest live frame, once it is another than `after`.
async fn live(app: &App, after: Option<u64>, with_image: bool) -> Result<Response, Refusal> {
    let none = || {
        Refusal(
            StatusCode::NOT_FOUND,
            error!(Input, "there is no live source").hint("start the server with `--source`"),
        )
    };
    let live = app.live.as_ref().ok_or_else(none)?;
    let mut latest = live.latest.subscribe();
    let fresh = latest.wait_for(|seen| {
        seen.as_ref().is_some_and(|seen| Some(seen.number) != after && locked(&live.error).is_none())
    });
    let seen = timeout(LONG_POLL, fresh).await.ok().and_then(|seen| seen.ok()?.clone());
    let seen =
        seen.ok_or_else(|| Refusal::busy(locked(&live.error).as_deref().unwrap_or("no new frame came")))?;
    blocking(move || Ok(reply::json(&seen.json(with_image)?))).await
}
