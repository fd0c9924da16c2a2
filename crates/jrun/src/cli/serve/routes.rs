//! What each path does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Extension, MatchedPath, Path, RawQuery, Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get, post};
use hyper::header::{HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, StatusCode};
use release::service::SourceHealth;
use report::locked;
use report::{Result, error};
use rules::delivery::Delivery;
use serde_json::json;
use tasks::Task;
use tasks::files::OVERLAY;
use tasks::parameters::{Parameter, Parameters};
use tokio::time::timeout;

use super::App;
use super::answers::{self, Form, Order};
use super::live::Live;
use super::reply::{self, Refusal, Response};
use super::request::{Caller, listed, number, pairs, upload};

/// How long `/live` waits for a new frame.
const LONG_POLL: Duration = Duration::from_secs(5);

/// The page's files: path, type and text. These hold no secret and need no token.
const PAGE: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("page/page.js")),
    ("/rules.js", "text/javascript; charset=utf-8", include_str!("page/rules.js")),
];

type Shared = State<Arc<App>>;
/// The number in a path, if it has one.
type Numbered = Option<Path<String>>;

pub fn router(app: &Arc<App>) -> Router {
    let latest =
        |with_image| get(move |app, source, caller, query| live(app, source, caller, query, with_image));
    let answering = |task: Option<Task>, form: Form| {
        post(move |app, output, caller, query, headers| {
            answer(app, output, caller, query, headers, task, form)
        })
    };
    let general: [(&str, MethodRouter<Arc<App>>); 13] = [
        ("/health", get(health)),
        ("/metrics", get(metrics)),
        ("/live", latest(false)),
        ("/live/view", latest(true)),
        ("/live/video", get(video)),
        ("/events", get(events)),
        ("/counts", get(counts)),
        ("/media/{NAME}", get(media)),
        ("/sources/{N}/live", latest(false)),
        ("/sources/{N}/view", latest(true)),
        ("/sources/{N}/video", get(video)),
        ("/sources/{N}/events", get(events)),
        ("/view", answering(None, Form::View)),
    ];
    let mut routes = Vec::from(general.map(|(path, route)| (path.to_owned(), route)));
    for task in Task::all() {
        routes.push((format!("/{}", task.command), answering(Some(task), Form::Json)));
        for kind in task.file_kinds().chain(task.has_caption.then_some(OVERLAY)) {
            let path = format!("/{}/{}", task.command, kind.name.replace("{}", "{N}"));
            routes.push((path, answering(Some(task), Form::File(kind.name.to_owned()))));
        }
    }
    let paths: Vec<String> = routes.iter().map(|(path, _)| listed(path)).collect();
    let unknown = error!(Input, "there is no such path").hint(format!("use one of: /, {}", paths.join(", ")));
    let guarded = routes.into_iter().fold(Router::new(), |router, (path, route)| router.route(&path, route));
    let guarded =
        guarded.method_not_allowed_fallback(wrong_method).route_layer(from_fn_with_state(app.clone(), guard));
    let page = PAGE.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(move || async move { reply::bytes(kind, text) }))
    });
    guarded
        .merge(page.method_not_allowed_fallback(wrong_method))
        .route_layer(from_fn(name_the_route))
        .fallback(|| async { Refusal(StatusCode::NOT_FOUND, unknown) })
        .with_state(app.clone())
}

/// Middleware that refuses a request which fails the access check.
async fn guard(State(app): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    // A video recorder or a browser's address bar can give a password, but no token.
    let takes_password = request.uri().path().ends_with("/video");
    if let Err(refusal) = app.access.check(request.headers(), takes_password) {
        let mut response = refusal.into_response();
        if takes_password && response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"jrun\""));
        }
        return Ok(response);
    }
    Ok(next.run(request).await)
}

/// Leaves the route's path in the response, for the metrics.
async fn name_the_route(path: MatchedPath, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    response.extensions_mut().insert(path);
    response
}

async fn wrong_method(method: Method) -> Refusal {
    let error = error!(Input, "this path does not take {method}")
        .hint("POST a picture to a task's route, and GET the others");
    Refusal(StatusCode::METHOD_NOT_ALLOWED, error)
}

/// Runs `work` on the blocking pool, so that it does not hold up the connections' thread.
async fn blocking(
    work: impl FnOnce() -> Result<Response, Refusal> + Send + 'static,
) -> Result<Response, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| error!(Failed, "the request failed: {cause}"))?
}

async fn answer(
    State(app): Shared,
    output: Numbered,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    task: Option<Task>,
    form: Form,
) -> Result<Response, Refusal> {
    let form = output.map_or(form, |Path(number)| Form::File(number));
    let order = order(task, form, &query.unwrap_or_default(), app.parameters.for_one_input())?;
    let file = upload(&app, &caller, &headers).await?;
    caller.client.our_turn();
    let permit = app.queue.clone().try_acquire_owned().map_err(|_| Refusal::busy("the queue is full"))?;
    let start = Instant::now();
    blocking(move || {
        let _permit = permit;
        answers::answer(&app, &order, &file).inspect(|_| app.metrics.count_answer(start.elapsed()))
    })
    .await
}

/// What `query` asks of a route that answers. It may hold the parameters of any task.
fn order(task: Option<Task>, form: Form, query: &str, mut parameters: Parameters) -> Result<Order> {
    let all: Vec<Parameter> =
        Parameter::all().into_iter().filter(|parameter| !parameter.is_for_streams()).collect();
    let names: Vec<&str> = all.iter().map(|parameter| parameter.name).chain(["rotate", "files"]).collect();
    let pairs = pairs(query, &names)?;
    for (name, value) in &pairs {
        for parameter in all.iter().filter(|parameter| parameter.name == *name) {
            parameters.set(parameter, value)?;
        }
    }
    let with_files = number(&pairs, "files")?.is_some_and(|files| files > 0) && form == Form::Json;
    let form = if with_files { Form::JsonWithFiles } else { form };
    Ok(Order { task, form, parameters, upright: number(&pairs, "rotate")? != Some(0) })
}

async fn health(State(app): Shared) -> Response {
    let worker = app.live_model.worker();
    let refused = locked(&app.live_model.refused).clone();
    let sources: Vec<_> = app.sources.iter().map(Live::health).collect();
    let is_answering = |source: &SourceHealth| source.error.is_none() && source.frame.is_some();
    let ok = refused.is_none() && !worker.counts.is_late.load(Relaxed) && sources.iter().all(is_answering);
    let (refused_release, release_error) = refused.map(|refused| (refused.release, refused.reason)).unzip();
    let rest = json!({
        "task": worker.interface.task(), "release_error": release_error, "refused_release": refused_release,
        "live": sources.first(), "sources": sources, "runner": app.runner, "pid": std::process::id(),
        "outputs": app.delivery.as_ref().map(Delivery::health), "storage_error": app.delivery.as_ref().and_then(Delivery::failure).map(|error| error.message),
    });
    reply::json(&worker.stamp.between(json!({"status": if ok { "ok" } else { "degraded" }}), rest))
}

async fn metrics(State(app): Shared) -> Result<Response, Refusal> {
    app.sources.iter().for_each(|live| app.metrics.set_up(live.index, live.is_up()));
    let text =
        app.metrics.text(&app.live_model.worker(), app.limits.queue - app.queue.available_permits())?;
    Ok(reply::bytes("text/plain; version=0.0.4; charset=utf-8", text))
}

/// The source with the number in the path, or else the first.
fn source<'a>(app: &'a App, number: &Numbered) -> Result<&'a Live, Refusal> {
    let index = number.as_ref().map_or(Some(0), |Path(number)| number.parse::<usize>().ok());
    let found = index.and_then(|index| app.sources.get(index)).ok_or_else(|| match app.sources.len() {
        0 => error!(Input, "there is no live source").hint("start the server with `--source`"),
        count => error!(Input, "there is no such source")
            .hint(format!("they are numbered from 0 to {}", count - 1)),
    });
    found.map_err(|error| Refusal(StatusCode::NOT_FOUND, error))
}

/// A long poll for a source's latest frame. It waits while that frame's number equals the query's `after`.
async fn live(
    State(app): Shared,
    index: Numbered,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
    with_image: bool,
) -> Result<Response, Refusal> {
    let after = number(&pairs(&query.unwrap_or_default(), &["after"])?, "after")?;
    let live = source(&app, &index)?;
    caller.client.our_turn();
    let mut latest = live.latest.subscribe();
    let fresh = latest.wait_for(|answered| {
        answered
            .as_ref()
            .is_some_and(|answered| Some(answered.frame.number) != after && live.is_showing(answered))
    });
    let answered = timeout(LONG_POLL, fresh).await.ok().and_then(|answered| answered.ok()?.clone());
    let answered = answered
        .ok_or_else(|| Refusal::busy(live.health().error.as_deref().unwrap_or("no new frame came")))?;
    blocking(move || {
        let answer = if with_image {
            answers::view(&answered.prediction, Some(&answered.jpeg()?))
        } else {
            answered.prediction.json()
        };
        Ok(reply::json(&answered.json(answer)))
    })
    .await
}

async fn events(
    State(app): Shared,
    index: Numbered,
    Extension(caller): Extension<Caller>,
) -> Result<Response, Refusal> {
    let only = source(&app, &index)?.index;
    Ok(app.events.stream(index.map(|_| only), caller.client))
}

async fn video(
    State(app): Shared,
    index: Numbered,
    Extension(caller): Extension<Caller>,
) -> Result<Response, Refusal> {
    Ok(super::video::stream(&source(&app, &index)?.latest, caller.client))
}

async fn counts(State(app): Shared) -> Response {
    let counts: Vec<_> = app.sources.iter().map(|live| locked(&live.counts).clone()).collect();
    reply::json(&json!({"counts": counts, "events": *locked(&app.events.recent)}))
}

/// An event's snapshot or clip.
async fn media(State(app): Shared, Path(name): Path<String>) -> Result<Response, Refusal> {
    blocking(move || {
        let path = app.delivery.as_ref().and_then(|delivery| delivery.media_path(&name));
        let missing = error!(Input, "there is no such snapshot or clip")
            .hint("a clip is written once its last second has passed, and old files give way to new ones");
        let bytes =
            path.and_then(|path| std::fs::read(path).ok()).ok_or(Refusal(StatusCode::NOT_FOUND, missing))?;
        Ok(reply::bytes(if name.ends_with(".jpg") { "image/jpeg" } else { "video/x-matroska" }, bytes))
    })
    .await
}
