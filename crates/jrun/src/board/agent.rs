//! `jrun agent`: carries out one order from `jdeploy`.

use std::io::{BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use release::manifest::RUNNER;
use release::protocol::{Envelope, Event, Order, STAGE};
use release::store::Store;
use report::{Context, Kind, Result, error};

use super::child::Launcher;
use super::install::{self, Installer};
use super::survey;
use super::trial::Job;
use crate::watch;

/// A link that dies without a word would otherwise hold the store's lock for hours.
const SILENCE: Duration = Duration::from_secs(60);

/// Stdin, with each read as a step that can time out.
struct Upload;

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        watch::during("waiting for the upload", || std::io::stdin().read(buffer))
    }
}

/// Reads the order, and replies.
pub fn serve() -> bool {
    watch::arm(SILENCE);
    std::thread::spawn(|| {
        while Event::Heartbeat.send() {
            std::thread::sleep(Duration::from_secs(5));
        }
    });
    let heard = read().map_or_else(|error| Event::Done(Err(error)), carry_out).send();
    if !heard {
        leave_the_stage();
    }
    heard
}

/// Deletes the temporary folder that this runner was uploaded to, which a host that is gone cannot do.
fn leave_the_stage() {
    let program = std::env::current_exe().unwrap_or_default();
    let is_stage =
        |folder: &&Path| folder.file_name().is_some_and(|name| name.as_bytes().starts_with(STAGE.as_bytes()));
    if let Some(folder) = program.parent().filter(is_stage) {
        // A later push sweeps up what stays.
        drop(std::fs::remove_dir_all(folder));
    }
}

fn read() -> Result<Order> {
    let mut line = String::new();
    watch::during("waiting for an order", || std::io::stdin().lock().read_line(&mut line))?;
    let Envelope { version, order } =
        serde_json::from_str(&line).context(Kind::Input, "the order is damaged")?;
    let own = env!("CARGO_PKG_VERSION");
    match serde_json::from_value(order) {
        // These go to whichever runner a board has, so every version must take them.
        Ok(order @ (Order::Status | Order::Rollback { .. } | Order::Remove { .. })) => Ok(order),
        Ok(order) if version == own => Ok(order),
        _ => Err(error!(Input, "this runner ({own}) does not match this jdeploy ({version})")
            .hint("use the runner that came with this jdeploy")),
    }
}

fn carry_out(order: Order) -> Event {
    let (store, program) = match Store::locate().and_then(|store| Ok((store, std::env::current_exe()?))) {
        Ok(found) => found,
        Err(error) => return Event::Done(Err(error)),
    };
    let (say, seconds) =
        (&|event: Event| event.send(), |timeout: Option<f64>| timeout.map(Duration::from_secs_f64));
    match order {
        Order::Survey { folders, timeout } => {
            Event::done(Ok(survey::all(&Launcher { program, folders, store, timeout: seconds(timeout) }, 0)))
        }
        Order::Offer(manifest) => Event::done(install::wanted(&store, &manifest)),
        Order::Install { libraries, timeout } => Event::done(
            Installer { store, libraries: Some(*libraries), timeout: seconds(timeout), say }.install(Upload),
        ),
        Order::SelfTest { libraries, timeout } => Event::done((|| {
            // Near this runner, programs are known to start; /tmp may forbid that. A push would
            // sweep up anything among the blobs.
            let beside = program.parent().expect("a program is in a folder");
            let parent = if beside.ends_with("blobs") { store.root() } else { beside };
            let (store, _folder) = install::scratch_store(parent)?;
            let locked = install::lock(&store, say)?;
            let release = locked.stage(&locked.receive(Upload, &program, |_| Ok(()))?)?;
            let launcher = Launcher {
                program: release.path(RUNNER),
                folders: release.manifest.folders.clone(),
                store,
                timeout: seconds(timeout),
            };
            let job = Job::usual(true, None);
            Ok(install::self_test(
                &launcher,
                &super::system()?,
                &libraries,
                &release.folder,
                &job,
                &|event| _ = event.send(),
            ))
        })()),
        Order::Status => Event::done(Ok(store.list())),
        Order::Rollback { name } => {
            Event::done(name.map_or_else(|| store.only(None, "--name"), Ok).and_then(|name| {
                store.live_number(&name)?;
                install::lock(&store, say)?.rollback(&name).map(|_| store.describe(&name))
            }))
        }
        Order::Remove { name } => Event::done(store.live_number(&name).and_then(|_| {
            let locked = install::lock(&store, say)?;
            locked.remove(&name).and_then(|()| install::tidy(&locked, None))
        })),
    }
}
