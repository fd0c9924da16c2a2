//! `jrun serve`: a loaded model behind HTTP.
//!
//! One thread tends all connections. A few more decode and encode pictures, and each loaded
//! release has one of its own.

mod access;
mod clients;
mod live;
mod metrics;
mod pictures;
mod reply;
mod routes;
mod worker;

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Args;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use release::store::Store;
use report::{Result, error, say};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::batch::pipeline::lanes;
use crate::commands::ModelFlags;
use crate::commands::pictures::at_least_one;
use crate::stream::feed;
use crate::stream::source::{Capture, Pixels, Source};
use crate::{interrupt, locked};
use access::Access;
use clients::{Client, Clients};
use live::Live;
use metrics::Metrics;
use worker::Worker;

const TICK: Duration = Duration::from_millis(100);
/// How long running requests get when the server stops.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Serve {
    /// Where to listen. Any address but a loopback one needs a token
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// A file with the token that requests must bear [default: the variable JRUN_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A live source for the page and /live: /dev/videoN, csi://N, rtsp://... or gst:PIPELINE
    #[arg(long)]
    source: Option<PathBuf>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    flags: ModelFlags,
    #[command(flatten)]
    capture: Capture,
}

#[derive(Args, Clone, Copy)]
struct Limits {
    /// The largest file to take
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    max_body: usize,
    /// The most pixels that a picture may have
    #[arg(long, value_name = "N", default_value = "25000000", value_parser = at_least_one)]
    max_pixels: usize,
    /// How many pictures may wait or be worked on; more get status 503
    #[arg(long, value_name = "N", default_value = "32", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=200))]
    queue: usize,
    /// Close a connection that takes longer to send a request or to take a response
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = report::parse_seconds)]
    client_timeout: Duration,
}

fn size(text: &str) -> Result<usize, &'static str> {
    report::parse_bytes(text).map(|size| size as usize).ok_or("write a size, such as 32MiB")
}

/// What all requests share.
struct App {
    worker: Mutex<Arc<Worker>>,
    /// Why the live release is not the one that answers.
    release_error: Mutex<Option<String>>,
    live: Option<Live>,
    access: Access,
    limits: Limits,
    queue: Arc<Semaphore>,
    clients: Clients,
    metrics: Metrics,
}

impl App {
    fn worker(&self) -> Arc<Worker> {
        locked(&self.worker).clone()
    }
}

impl Serve {
    pub fn run(self, json: bool) -> Result<bool> {
        let (access, live) = (Access::read(self.listen, self.token_file.as_deref())?, self.live()?);
        let store = Store::locate()?;
        let origin = self.flags.origin(&store, None)?;
        let listener = TcpListener::bind(self.listen).map_err(|cause| {
            error!(Unavailable, "cannot listen on {}: {cause}", self.listen)
                .hint("name another port or address with `--listen`")
        })?;
        let (release, options) = (origin.release().cloned(), self.flags.options(None));
        let (flags, own_store) = (self.flags, store.clone());
        let worker = Worker::start(move || flags.load(&own_store, &origin, None))?;
        interrupt::catch()?;

        let (url, stamp) = (format!("http://{}", listener.local_addr()?), &worker.model.0);
        let name = stamp.json()["model"].as_str().unwrap_or_default();
        say(if json {
            stamp.between(json!({"url": url}), json!({})).to_string()
        } else {
            format!("serving `{name}` at {url}")
        })?;
        let app = Arc::new(App {
            worker: Mutex::new(Arc::new(worker)),
            release_error: Mutex::default(),
            live,
            access,
            limits: self.limits,
            queue: Arc::new(Semaphore::new(self.limits.queue)),
            clients: Clients::default(),
            metrics: Metrics::default(),
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(lanes() + 1)
            .build()?;
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| release.map(|release| worker::follow(&app, &store, release, &options)));
            scope.spawn(|| app.live.as_ref().map(|live| live.run(&app)));
            let outcome = runtime.block_on(accept(&app, listener));
            interrupt::ask();
            outcome
        });
        runtime.shutdown_timeout(GRACE);
        let last = app.worker();
        drop(app);
        Arc::into_inner(last).into_iter().for_each(Worker::stop);
        outcome.map(|()| true)
    }

    fn live(&self) -> Result<Option<Live>> {
        let Some(input) = &self.source else { return Ok(None) };
        let source = Source::parse(input)?.filter(Source::is_live).ok_or_else(|| {
            error!(Usage, "`{}` is no live source", input.display())
                .hint("use /dev/videoN, csi://N, rtsp://... or gst:PIPELINE")
        })?;
        let (capture, timeout) = (self.capture.clone(), self.flags.timeout);
        Ok(Some(Live::new(
            source,
            feed::Options { capture, pixels: Pixels::Rgb, live: true, upright: true, timeout },
        )))
    }
}

/// Serves connections until a signal comes or the model gives up.
async fn accept(app: &Arc<App>, listener: TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, open) = (tokio::net::TcpListener::from_std(listener)?, GracefulShutdown::new());
    while !interrupt::asked() && app.worker().check().is_ok() {
        app.clients.sweep(app.limits.client_timeout);
        let stream = match timeout(TICK, listener.accept()).await {
            Ok(Ok((stream, _))) => stream,
            // Descriptors have run out, or the client has left already.
            Ok(Err(_)) => {
                sleep(TICK).await;
                continue;
            }
            Err(_) => continue,
        };
        // Without this, answers only come a little later.
        let _ = stream.set_nodelay(true);
        let (shared, client) = (app.clone(), Arc::new(Client::new()));
        let own = client.clone();
        let service = hyper::service::service_fn(move |request| {
            let response = routes::respond(shared.clone(), own.clone(), request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .half_close(true)
            .max_buf_size(1 << 16)
            .serve_connection(TokioIo::new(stream), service);
        app.clients.add(client, tokio::spawn(open.watch(connection)).abort_handle());
        // A flood of connections must not keep those that are open from their turn.
        tokio::task::yield_now().await;
    }
    drop(listener);
    let _ = timeout(GRACE, open.shutdown()).await;
    app.worker().check()
}
