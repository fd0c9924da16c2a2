//! `jrun agent`: carries out one order from `jdeploy`.

use std::io::{BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use board::protocol::{Envelope, Event, Order, STAGE};
use release::inventory::Deployed;
use release::manifest::RUNNER;
use release::store::{Hashes, Store};
use report::{Context, Kind, Result, error};

use super::install::{self, Installer};
use super::{full, self_test, service};
use crate::open::child::Launcher;
use crate::open::model::Origin;
use crate::open::order::TrialOrder;
use crate::open::survey;
use crate::watch;

/// How long a read of stdin may take. An SSH link that dies silently would otherwise hold the store's lock for hours.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// Stdin, with each read as a step that can time out.
struct Upload;

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        watch::during("waiting for the upload", || std::io::stdin().read(buffer))
    }
}

/// Reads one order from stdin, carries it out, and replies on stdout. Gives whether the reply was sent.
pub fn serve() -> bool {
    watch::arm(READ_TIMEOUT);
    std::thread::spawn(|| {
        while Event::Heartbeat.send() {
            std::thread::sleep(Duration::from_secs(5));
        }
    });
    let reply = match read() {
        Ok(order) => carry_out(order),
        Err(error) => Event::Done(Err(error)),
    };
    let is_delivered = reply.send();
    if !is_delivered {
        delete_upload_folder();
    }
    is_delivered
}

/// Deletes the temporary folder that this runner was uploaded to, which a host that is gone cannot do.
fn delete_upload_folder() {
    let program = std::env::current_exe().unwrap_or_default();
    let is_upload_folder =
        |folder: &&Path| folder.file_name().is_some_and(|name| name.as_bytes().starts_with(STAGE.as_bytes()));
    if let Some(folder) = program.parent().filter(is_upload_folder) {
        // If this fails, a later push deletes the folder.
        drop(std::fs::remove_dir_all(folder));
    }
}

/// Reads the order, which is one line of JSON on stdin. Most orders must come from a `jdeploy` of this version.
fn read() -> Result<Order> {
    let mut line = String::new();
    watch::during("waiting for an order", || std::io::stdin().lock().read_line(&mut line))?;
    let Envelope { version, order } =
        serde_json::from_str(&line).context(Kind::Input, "the order is damaged")?;
    let runner_version = env!("CARGO_PKG_VERSION");
    match serde_json::from_value(order) {
        // The host sends these orders to whichever runner a board has, so they are taken from any version.
        Ok(
            order @ (Order::Status | Order::Rollback { .. } | Order::Switch { .. } | Order::Remove { .. }),
        ) => Ok(order),
        Ok(order) if version == runner_version => Ok(order),
        _ => Err(error!(Input, "this runner ({runner_version}) does not match this jdeploy ({version})")
            .hint("use the runner that came with this jdeploy")),
    }
}

/// A temporary store for a self-test, next to this runner, since /tmp may be mounted `noexec`.
/// It is never put among the blobs, where a push would delete it.
fn scratch_store(store: &Store, program: &Path) -> Result<(Store, tempfile::TempDir)> {
    let beside = program.parent().expect("a program is in a folder");
    self_test::scratch_store(if beside.ends_with("blobs") { store.root() } else { beside })
}

/// Carries out `order`, and gives the final event, which holds its result.
fn carry_out(order: Order) -> Event {
    let (store, program) = match Store::locate().and_then(|store| Ok((store, std::env::current_exe()?))) {
        Ok(found) => found,
        Err(error) => return Event::Done(Err(error)),
    };
    let say = &|event: Event| event.send();
    let seconds = |timeout: Option<f64>| timeout.map(Duration::from_secs_f64);
    match order {
        Order::Survey { folders, timeout } => {
            Event::done(Ok(survey::all(&Launcher::new(program, folders, store, seconds(timeout)), 0)))
        }
        Order::Offer(manifest) => Event::done(install::wanted(&store, &manifest)),
        Order::Install { libraries, timeout, service, precedents, terms, provenance } => Event::done(
            Installer {
                store,
                libraries: Some(*libraries),
                timeout: seconds(timeout),
                service,
                precedents,
                terms,
                signed: None,
                provenance: *provenance,
                say,
            }
            .install(Upload),
        ),
        Order::SelfTest { libraries, timeout } => Event::done((|| {
            let (store, _folder) = scratch_store(&store, &program)?;
            let locked = install::lock(&store, say)?;
            let release = locked.stage(&locked.receive(Upload, &program, &[], |_| Ok(()))?)?;
            let launcher = Launcher::new(
                release.path(RUNNER),
                release.manifest.folders.clone(),
                store,
                seconds(timeout),
            );
            let order = TrialOrder::usual(true, None);
            let origin = Origin::Release(Box::new(release));
            self_test::run(&launcher, &survey::system()?, &libraries, &origin, &order, &|event| {
                _ = event.send()
            })
        })()),
        Order::FullTest { folders, libraries, timeout, budget } => Event::done((|| {
            let (store, _folder) = scratch_store(&store, &program)?;
            let launcher = Launcher::new(program, folders, store, seconds(timeout));
            let test = full::Test {
                system: &survey::system()?,
                libraries: &libraries,
                device: 0,
                say: &|event| _ = event.send(),
            };
            Ok(test.run(launcher, Duration::from_secs_f64(budget)))
        })()),
        Order::Inventory => Event::done(Ok(install::inventory(&store))),
        Order::Status => {
            let hashes = &mut Hashes::default();
            Event::done(Ok(store
                .names()
                .iter()
                .map(|name| describe(&store, name, hashes))
                .collect::<Vec<_>>()))
        }
        Order::Rollback { name } => Event::done(go_back(&store, name, None, say)),
        Order::Switch { name, release } => Event::done(go_back(&store, Some(name), Some(release), say)),
        Order::Remove { name } => Event::done(install::remove(&store, &name, say)),
        Order::Enroll(text) => Event::done(super::pull::enroll::enroll(&store, &text, say)),
        Order::StartService { name, flags, keeps, timeout } => {
            Event::done(change(&store, name, seconds(timeout), say, |change| {
                let last = service::last_flags(&store, change.name);
                let flags = flags.map_or_else(
                    || Ok(last.clone()),
                    |given| board::serve_flags::ServeFlags::merge(keeps, &last, &given),
                )?;
                change.make(Some(&flags), false).map(drop)
            }))
        }
        Order::StopService { name, forget } => {
            Event::done(change(&store, name, None, say, |change| service::stop(&store, change.name, forget)))
        }
    }
}

/// The status of the deployed model `name`, with that of its service.
pub fn describe(store: &Store, name: &str, hashes: &mut Hashes) -> Deployed {
    Deployed { service: service::describe(store, name), ..store.describe(name, hashes) }
}

/// Makes the release number `to` live, or else the one before the live one. The model's service follows.
pub fn go_back(
    store: &Store,
    name: Option<String>,
    to: Option<u64>,
    say: &dyn Fn(Event) -> bool,
) -> Result<Deployed> {
    change(store, name, None, say, |change| {
        match to {
            Some(number) => change.store.switch_to(change.name, number)?,
            None => drop(change.store.rollback(change.name)?),
        }
        change.make(None, false).map(drop)
    })
}

/// Does `work` on the model `name`, or on the only model, with the store locked. Gives the model's status afterwards.
fn change(
    store: &Store,
    name: Option<String>,
    timeout: Option<Duration>,
    say: &dyn Fn(Event) -> bool,
    work: impl FnOnce(service::Change) -> Result<()>,
) -> Result<Deployed> {
    let name = name.map_or_else(|| store.only(None, "--name"), Ok)?;
    store.live_number(&name)?;
    let locked = install::lock(store, say)?;
    work(service::Change { store: &locked, name: &name, timeout, say: &|event| _ = say(event) })?;
    Ok(describe(store, &name, &mut Hashes::default()))
}
