//! `jrun serve`: a loaded model behind HTTP.
//!
//! One thread tends all connections. A few more decode and encode pictures, and each loaded
//! release and each live source has one of its own.

mod access;
mod answers;
mod clients;
mod connection;
mod events;
mod live;
mod metrics;
mod reload;
mod reply;
mod request;
mod routes;
mod video;
mod watchdog;

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use board::serve_flags::{Limits, ServeFlags};
use clap::Args;
use hyper_util::server::graceful::GracefulShutdown;
use media::source::Source;
use media::stream::feed::FeedOptions;
use release::store::{Release, Store};
use report::interrupt;
use report::{Result, error, note, say};
use rules::Rules;
use rules::delivery::Delivery;
use serde_json::json;
use tasks::TrackNumbers;
use tasks::parameters::Parameters;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::cli::batch::parallel;
use crate::cli::certificate::Identity;
use crate::cli::commands::{HANDED_OVER, ModelFlags};
use crate::cli::counting;
use crate::cli::live_model::LiveModel;
use crate::cli::local::Claim;
use crate::cli::worker::Worker;
use crate::open::OpenOptions;
use crate::open::child::library_environment;
use access::Access;
use clients::{Client, Clients};
use connection::Connection;
use events::Events;
use live::Live;
use metrics::Metrics;

pub use reload::load_test;

const TICK: Duration = Duration::from_millis(100);
/// How long running requests get when the server stops.
const GRACE: Duration = Duration::from_secs(10);
/// How long a stopping server waits for an output that accepts no events.
const LAST_DELIVERY: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    serve: ServeFlags,
    #[command(flatten)]
    flags: ModelFlags,
    /// A JSON list of more sources. A service has those with secrets there, and so off its command line
    #[arg(long, hide = true)]
    sources_from: Option<PathBuf>,
}

/// What all requests share.
struct App {
    live_model: Arc<LiveModel>,
    /// The runner's ID in the release that the server was started for.
    runner: Option<String>,
    sources: Vec<Live>,
    /// The answers of all sources.
    events: Events,
    /// Where the events of the rules go, if there are rules.
    delivery: Option<Delivery>,
    /// For the live sources, and for each request that does not say otherwise.
    parameters: Parameters,
    /// Shared by all sources, and kept across releases.
    track_numbers: TrackNumbers,
    access: Access,
    limits: Limits,
    queue: Arc<Semaphore>,
    clients: Clients,
    metrics: Metrics,
}

/// Fails unless the model of `worker` can do what the server was started for.
fn admit(worker: &Worker, has_sources: bool, parameters: &Parameters, rules: Option<&Rules>) -> Result<()> {
    if let Some(rules) = rules {
        counting::admit(rules, &worker.interface, worker.interface.default_view())?;
    }
    if has_sources {
        worker.interface.first().pictures()?;
    }
    worker.interface.admit(worker.interface.default_view(), parameters)
}

/// Takes the local socket of `release`, unless flags make this server's answers differ from the release's.
fn claim(store: &Store, release: &Release, options: &OpenOptions) -> Option<Claim> {
    let is_as_pushed = options.card == Default::default() && options.request == Default::default();
    if !is_as_pushed {
        return None;
    }
    Claim::new(store, &release.manifest.name)
        .map_err(|error| note(format!("warning: Python and C programs cannot share this model: {error}")))
        .ok()
}

impl Serve {
    /// A runner before 0.3 knows neither rules nor TLS, and takes sources only on its command line.
    /// If its release needs any of those, this program restarts itself to serve that release in the runner's place.
    fn stand_in_for_an_early_runner(&self, store: &Store) -> Result<()> {
        let is_about_tls = self.serve.tls.is_some() || self.serve.uses_tls()?;
        if self.sources_from.is_none() && self.serve.rules.is_none() && !is_about_tls {
            return Ok(());
        }
        let name = self.flags.model.as_ref().map(|name| name.to_string_lossy().into_owned());
        let name = name.or_else(|| store.only(None, "--model").ok()).unwrap_or_default();
        let is_early = |release: &Release| {
            ["0.1.", "0.2."].iter().any(|version| release.manifest.runner.starts_with(version))
        };
        if let Some(release) = store.current(&name).ok().filter(is_early)
            && std::env::var_os(HANDED_OVER).is_none()
        {
            let mut command = std::process::Command::new(std::env::current_exe()?);
            command.arg0("jrun").args(std::env::args_os().skip(1)).env(HANDED_OVER, &release.folder);
            return Err(command.envs(library_environment(&release.manifest.folders)).exec().into());
        }
        Ok(())
    }

    /// Adds the sources of `--sources-from`.
    fn read_sources(&mut self) -> Result<()> {
        let Some(path) = &self.sources_from else { return Ok(()) };
        // The parser's own message could quote a secret.
        let listed: Vec<PathBuf> = serde_json::from_slice(&fs_err::read(path)?).map_err(|_| {
            error!(Input, "`{}` is no list of sources", path.display())
                .hint("give the service its `--source` flags again")
        })?;
        self.serve.source.extend(listed);
        Ok(())
    }

    /// Runs the command, and gives whether it succeeded.
    pub fn run(mut self, json: bool) -> Result<bool> {
        let store = Store::locate()?;
        self.stand_in_for_an_early_runner(&store)?;
        self.read_sources()?;
        let sources = self.serve.sources()?;
        let options = self.flags.options.clone();
        let rules = self.serve.rules(&sources)?;
        let uses_tls = self.serve.uses_tls()?;
        let ServeFlags {
            listen, token_file, certificate, private_key, mut parameters, limits, capture, ..
        } = self.serve;
        if rules.is_some() {
            parameters = counting::with_tracks(parameters);
        }
        sources.iter().filter(|source| !source.is_live()).try_for_each(media::stream::tools::check_access)?;
        capture.check_for(&sources)?;
        let access = Access::read(listen, token_file.as_deref())?;
        let origin = self.flags.origin(&store, None)?;
        let tls =
            uses_tls.then(|| Identity::find(&store, certificate.zip(private_key))?.acceptor()).transpose()?;
        let listener = TcpListener::bind(listen).map_err(|cause| {
            error!(Unavailable, "cannot listen on {listen}: {cause}")
                .hint("name another port or address with `--listen`")
        })?;
        let release = origin.release().cloned();
        let flags = self.flags;
        let worker_store = store.clone();
        let worker = Worker::start(move || flags.load(&worker_store, &origin))?;
        admit(&worker, !sources.is_empty(), &parameters, rules.as_ref())?;
        // A model that fails on one picture may answer others, and each request is told why it fails.
        drop(watchdog::warm_up_and_watch(&worker, options.timeout));
        interrupt::catch()?;
        let claim = release.as_ref().and_then(|release| claim(&store, release, &options));

        let url = format!("http{}://{}", if uses_tls { "s" } else { "" }, listener.local_addr()?);
        let stamp = &worker.stamp;
        let name = stamp.json()["model"].as_str().unwrap_or_default();
        let delivery = rules.map(|rules| counting::deliver(rules, name)).transpose()?;
        let names: Vec<String> = sources.iter().map(Source::name).collect();
        let watcher = |number| {
            delivery.as_ref().map(|delivery| delivery.persistent_watcher(number, &names)).transpose()
        };
        let watchers = (0..names.len()).map(watcher).collect::<Result<Vec<_>>>()?;
        say(if json {
            stamp.between(json!({"url": url}), json!({})).to_string()
        } else {
            format!("serving `{name}` at {url}")
        })?;
        let feed = FeedOptions { capture, live: true, timeout: options.timeout, ..FeedOptions::default() };
        let app = Arc::new(App {
            live_model: LiveModel::new(worker),
            runner: release.as_ref().map(|release| release.manifest.runner_id()),
            metrics: Metrics::new(sources.len()),
            sources: sources
                .into_iter()
                .enumerate()
                .map(|(index, source)| Live::new(index, source, feed.clone()))
                .collect(),
            events: Events::default(),
            delivery,
            parameters,
            track_numbers: TrackNumbers::default(),
            access,
            limits,
            queue: Arc::new(Semaphore::new(limits.queue)),
            clients: Clients::default(),
        });
        app.live_model.share_cameras(
            names.into_iter().zip(app.sources.iter().map(|live| live.latest.clone())).collect(),
        );
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(parallel::count() + 1)
            .build()?;
        let outcome = std::thread::scope(|scope| {
            let switch_to = |release: &Release| reload::switch_to(&app, &store, release, &options);
            let app = &app;
            let store = &store;
            scope.spawn(move || {
                release.map(|release| app.live_model.follow(store, release, interrupt::asked, switch_to))
            });
            scope.spawn(|| claim.map(|claim| claim.keep(&app.live_model)));
            for (live, watcher) in app.sources.iter().zip(watchers) {
                scope.spawn(move || live.run(app, watcher));
            }
            let outcome = runtime.block_on(accept(app, listener, tls));
            interrupt::ask();
            outcome
        });
        runtime.shutdown_timeout(GRACE);
        let last = app.live_model.worker();
        if let Some(delivery) = Arc::into_inner(app).and_then(|app| app.delivery) {
            // What is left is sent after the next start.
            delivery
                .finish(LAST_DELIVERY, || false)
                .unwrap_or_else(|error| note(format!("warning: {error}")));
        }
        if let Some(worker) = Arc::into_inner(last) {
            worker.stop();
        }
        outcome.map(|()| true)
    }
}

/// Serves connections until a signal comes or the model gives up.
async fn accept(app: &Arc<App>, listener: TcpListener, tls: Option<TlsAcceptor>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let open = GracefulShutdown::new();
    let router = routes::router(app);
    while !interrupt::asked() && app.live_model.worker().check().is_ok() {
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
        let client = Arc::new(Client::new());
        let connection = Connection {
            app: app.clone(),
            router: router.clone(),
            client: client.clone(),
            watcher: open.watcher(),
        };
        app.clients.add(client, tokio::spawn(connection.serve(stream, tls.clone())).abort_handle());
        // A flood of connections must not keep those that are open from their turn.
        tokio::task::yield_now().await;
    }
    drop(listener);
    let _ = timeout(GRACE, open.shutdown()).await;
    app.live_model.worker().check()
}
