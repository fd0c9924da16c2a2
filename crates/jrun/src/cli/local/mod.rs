//! A model for Python, C and ROS 2 programs on the board, over a Unix socket and shared memory.
//!
//! `jrun serve` listens on that socket too.
//! With no server, a client runs `jrun listen`, which starts a runner in the background.
//! When a new release goes live, that runner starts the new release's runner, which takes the socket over.

mod client;
mod connection;
mod memory;
mod pixels;
mod reader;
mod reply;
mod request;
pub mod socket;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use board::protocol::{Event, Phase};
use clap::Args;
use release::manifest::RUNNER;
use release::store::{Release, Store};
use report::interrupt;
use report::{Context, Error, Kind, Result, error, note};
use rustix::process::{Pid, Signal, kill_process};

use crate::cli::commands::HANDED_OVER;
use crate::cli::live_model::LiveModel;
use crate::cli::worker::Worker;
use crate::open::OpenOptions;
use crate::open::child::library_environment;
use socket::{Socket, private_file};

/// How long a runner stays with no client, unless `JRUN_IDLE` says.
const IDLE: Duration = Duration::from_secs(30);
/// An answer counts as hung once it takes longer than this, and [`SLOWER`] times as long as the first answer.
const HANG: Duration = Duration::from_secs(10);
const SLOWER: u32 = 20;
/// The file, beside the socket, with the process ID of the last runner that a client started.
const PID: &str = "pid";

#[derive(Args)]
pub struct Listen {
    #[arg(long)]
    model: String,
    /// Be the runner that stays, for the release in this folder
    #[arg(long)]
    stay: Option<PathBuf>,
    /// Take the socket even from a runner that answers
    #[arg(long)]
    replace: bool,
}

/// Starts the runner of `release`, and waits until the model's socket is answered.
/// With `replace`, it takes the socket even from a runner that answers.
fn start(store: &Store, release: &Release, replace: bool) -> Result<()> {
    let name = &release.manifest.name;
    let folder = store.run_folder(&release.manifest.name);
    // Version 0.1 has no `listen`, so this program loads its releases, as the library does.
    let program = match release.manifest.runner.starts_with("0.1.") {
        true => "/proc/self/exe".into(),
        false => release.check(RUNNER).map(|()| release.path(RUNNER))?,
    };
    let log = private_file(&folder, "log")?;
    if log.metadata()?.len() > 1 << 20 {
        log.set_len(0)?;
    }
    let mut command = Command::new(program);
    command
        .args(["listen", &format!("--model={name}"), "--stay"])
        .arg(&release.folder)
        .args(replace.then_some("--replace"));
    command
        .envs(library_environment(&release.manifest.folders))
        .env("JRUN_HOME", store.root())
        .env_remove(HANDED_OVER);
    let started = command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn();
    let mut child = started.context(Kind::Failed, "cannot start the release's runner")?;
    let lines = BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n').map_while(Result::ok);
    let done = lines.filter_map(|line| Event::parse(&line)).find_map(|event| match event {
        Event::Done(done) => Some(done.map(drop)),
        _ => None,
    });
    if done != Some(Ok(())) {
        child.wait()?;
    }
    done.unwrap_or_else(|| {
        Err(error!(Failed, "the runner of `{name}` ended while it loaded the model")
            .hint(format!("see `{}`; `jrun verify` checks the board", folder.join("log").display())))
    })
}

impl Listen {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(self) -> Result<bool> {
        let store = Store::locate()?;
        let Some(release) = &self.stay else {
            return start(&store, &store.current(&self.model)?, false).map(|()| true);
        };
        // Ctrl-C in the first client's terminal must not end the runner of all.
        let _ = rustix::process::setsid();
        let opened = self.open(&store, release);
        // The reply only says whether it worked. `opened` keeps the loaded model.
        Event::done(opened.as_ref().map(drop).map_err(Error::clone)).send();
        if let Some((socket, release, worker)) = opened? {
            stay(&store, socket, release, worker)?;
        }
        Ok(true)
    }

    /// Loads the release and takes the socket, unless another runner got there first.
    fn open(&self, store: &Store, release: &Path) -> Result<Option<(Socket, Release, Worker)>> {
        let folder = store.run_folder(&self.model);
        let turn = private_file(&folder, "starting")?;
        turn.lock()?;
        if !self.replace && socket::answers(&folder) {
            return Ok(None);
        }
        let release = Release::open(release)?;
        let worker = Worker::load(store, &release, &OpenOptions::default())?;
        let start = Instant::now();
        crate::watch::arm(Phase::Preparing.default_timeout());
        worker.warm_up()?;
        crate::watch::arm(HANG.max(SLOWER * start.elapsed()));
        let socket = Socket::take(&folder)?;
        wake_last_runner(&folder);
        fs_err::write(folder.join(PID), std::process::id().to_string())?;
        Ok(Some((socket, release, worker)))
    }
}

/// Lets the runner that had the socket in `folder` go on, in case a signal has stopped it.
/// The runner then sees that the socket is another's, and ends, which frees its model's memory.
fn wake_last_runner(folder: &Path) {
    let recorded = std::fs::read_to_string(folder.join(PID)).unwrap_or_default();
    let Ok(id) = recorded.parse::<u32>() else { return };
    // The ID may have passed to another program.
    let arguments = std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
    let is_runner = arguments.split(|&byte| byte == 0).any(|argument| argument == b"--stay");
    if is_runner && let Some(runner) = Pid::from_raw(id.cast_signed()) {
        let _ = kill_process(runner, Signal::CONT);
    }
}

/// Answers until the runner is idle, is replaced, or its model is removed or gives up.
fn stay(store: &Store, mut socket: Socket, release: Release, worker: Worker) -> Result<()> {
    interrupt::catch()?;
    let idle = std::env::var("JRUN_IDLE")
        .ok()
        .and_then(|seconds| report::parse_seconds(&seconds).ok())
        .unwrap_or(IDLE);
    let live_model = LiveModel::new(worker);
    let name = release.manifest.name.clone();
    note(format!("process {} holds `{name}` release {}", std::process::id(), release.number));
    let follower = live_model.clone();
    let follower_store = store.clone();
    std::thread::spawn(move || {
        let switch_to = |release: &Release| start(&follower_store, release, true).map(|()| interrupt::ask());
        follower.follow(&follower_store, release, interrupt::asked, switch_to);
    });
    let mut used = Instant::now();
    while !interrupt::asked() && socket.is_own() && store.has(&name) && used.elapsed() < idle {
        live_model.worker().check()?;
        if socket.accept(&live_model) || socket.has_clients() {
            used = Instant::now();
        }
    }
    Ok(())
}

/// A server's claim on its model's socket. Of several servers, the first has it.
pub struct Claim {
    folder: PathBuf,
    lock: std::fs::File,
    socket: Option<Socket>,
}

impl Claim {
    /// Takes the socket of the model `name`, unless another server has it.
    pub fn new(store: &Store, name: &str) -> Result<Self> {
        let folder = store.run_folder(name);
        let mut claim = Self { lock: private_file(&folder, "served")?, folder, socket: None };
        claim.renew().map(|()| claim)
    }

    /// Takes the socket, if this server lacks it and no other server holds the lock.
    fn renew(&mut self) -> Result<()> {
        if !self.socket.as_ref().is_some_and(Socket::is_own) && self.lock.try_lock().is_ok() {
            self.socket = Some(Socket::take(&self.folder)?);
            wake_last_runner(&self.folder);
        }
        Ok(())
    }

    /// Answers clients until the server stops.
    pub fn keep(mut self, live_model: &std::sync::Arc<LiveModel>) {
        while !interrupt::asked() {
            match self.renew().ok().and(self.socket.as_mut()) {
                Some(socket) => _ = socket.accept(live_model),
                None => std::thread::sleep(socket::TICK),
            }
        }
    }
}
