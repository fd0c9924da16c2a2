//! Keeps a model's service on its live release, and goes back where a change leaves it unhealthy.

mod health;
mod unit;

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use board::protocol::Event;
use board::serve_flags::ServeFlags;
use release::service::{Service, State, settings_id};
use release::store::{Locked, Release, Store};
use report::{Error, Result, error};

use super::systemd;
use crate::cli::certificate::Identity;
use health::Health;
use unit::Unit;

/// How long a service gets to become healthy, unless `--timeout` says.
const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(200);

/// The health of the unit's own process. Another program may have taken its port.
fn health(unit: &Unit) -> Option<Health> {
    let flags = ServeFlags::of_service(&unit.flags()?).ok()?;
    let process = unit.process().ok().filter(|process| process.is_running)?;
    let health = health::ask(flags.listen, unit.uses_tls(), unit.token_file(&flags).as_deref())?;
    health.pid.is_none_or(|pid| pid == process.pid).then_some(health)
}

/// The URL of a server that listens at `listen`, for the machine that asks.
fn url(listen: SocketAddr, uses_tls: bool) -> String {
    let reached = std::env::var("SSH_CONNECTION")
        .ok()
        .and_then(|words| words.split(' ').nth(2)?.parse::<IpAddr>().ok());
    let address = Some(listen.ip()).filter(|own| !own.is_unspecified()).or(reached);
    let by_name = || format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), listen.port());
    let place = address.map_or_else(by_name, |address| SocketAddr::new(address, listen.port()).to_string());
    format!("http{}://{place}", if uses_tls { "s" } else { "" })
}

/// Brings each service's unit up to this runner, which starts them all.
pub fn migrate(store: &Store) -> Result<()> {
    store.names().iter().try_for_each(|name| Unit::new(store, name).migrate())
}

/// The service of the model `name`, if it has one.
pub fn describe(store: &Store, name: &str) -> Option<Service> {
    let unit = Unit::new(store, name);
    let words = unit.flags()?;
    let (flags, health) = (ServeFlags::of_service(&words).ok()?, health(&unit));
    let state = match health {
        Some(_) => State::Running,
        None if unit.process().is_ok_and(|process| process.is_running) => State::Starting,
        None if unit.is_enabled() => State::Failed,
        None => State::Stopped,
    };
    let Health { release, release_error, sources, .. } = health.unwrap_or_default();
    let pin = unit.uses_tls().then(|| {
        let key = flags.private_key.as_ref().map(|path| unit.locate(path));
        Identity::pin(store, key.as_deref()).unwrap_or_default()
    });
    Some(Service {
        url: flags.is_open().then(|| url(flags.listen, pin.is_some())),
        pin,
        state,
        settings: settings_id(&words),
        listen: flags.listen.to_string(),
        token_file: unit.token_file(&flags).map(|file| file.display().to_string()),
        release,
        release_error,
        sources,
        needs: systemd::lingering_needs(),
        unit: unit.name,
    })
}

/// Stops the service of the model `name`, and with `forget` deletes its unit.
pub fn stop(store: &Store, name: &str, forget: bool) -> Result<()> {
    let unit = Unit::new(store, name);
    match unit.flags() {
        Some(_) if forget => unit.delete(),
        Some(_) => unit.stop(),
        None => Ok(()),
    }
}

/// The flags that the service of the model `name` last had.
pub fn last_flags(store: &Store, name: &str) -> Vec<String> {
    Unit::new(store, name).flags().unwrap_or_default()
}

/// Whether `release` answers each source that gives frames. A camera that is down is no fault of a release,
/// but with `new_flags`, a source that can never work is a fault of those.
fn judge(health: &Health, release: &Release, new_flags: bool) -> Result<bool> {
    if let Some(wrong) = health.sources.iter().find(|source| new_flags && source.is_wrong) {
        let reason = wrong.error.clone().unwrap_or_default();
        return Err(
            error!(Failed, "a source can never work: {reason}").hint("check its pipeline, address and login")
        );
    }
    let number = Some(release.number);
    if let Some(reason) = health.release_error.as_ref().filter(|_| health.refused_release == number) {
        return Err(error!(Failed, "it cannot take up the release: {reason}"));
    }
    let mut failed = health.sources.iter().filter(|source| source.model_failed && source.release == number);
    if let Some((source, reason)) = failed.find_map(|source| Some((&source.source, source.error.as_ref()?))) {
        return Err(error!(Failed, "the model fails on the frames of `{source}`: {reason}"));
    }
    let mut sources = health.sources.iter();
    Ok(health.release == number
        && sources.all(|source| !source.model_failed && (source.release == number || source.error.is_some())))
}

/// Why a service is started again.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// Only if it has another runner than its release.
    IfNeeded,
    /// To try new flags.
    Trying,
    /// To go back to its earlier flags.
    GoingBack,
}

/// One change to a model's service.
pub struct Change<'a> {
    pub store: &'a Locked,
    pub name: &'a str,
    pub timeout: Option<Duration>,
    pub say: &'a dyn Fn(Event),
}

impl Change<'_> {
    /// Has the service answer with the live release: with `flags`, or else as it is, if it is enabled.
    /// If that fails, the service gets its earlier flags back, and if it was running before the release
    /// `went_live`, the model gets its earlier release back.
    pub fn make(&self, flags: Option<&[String]>, went_live: bool) -> Result<Option<Service>> {
        let unit = Unit::new(self.store, self.name);
        let (earlier, was_enabled) = (unit.flags(), unit.is_enabled());
        if flags.is_none() && !(earlier.is_some() && was_enabled) {
            return Ok(None);
        }
        if let (None, Err(error)) = (flags, unit.process()) {
            (self.say)(Event::Note(format!("warning: the model's service does not run: {}", error.render())));
            return Ok(describe(self.store, self.name));
        }
        let was_running = health(&unit).is_some();
        let new_flags =
            flags.filter(|&flags| earlier.as_deref() != Some(flags) || !was_enabled || unit.shows_a_secret());
        if flags.is_some() {
            systemd::try_to_linger();
        }
        let used_tls = unit.uses_tls();
        new_flags
            .map_or(Ok(()), |flags| unit.write(flags, unit.chooses_tls(&ServeFlags::of_service(flags)?)?))?;
        let with_new_flags = |start| if new_flags.is_some() { start } else { Start::IfNeeded };
        let Err(error) = self.settle(&unit, with_new_flags(Start::Trying)) else {
            return Ok(describe(self.store, self.name));
        };

        let mut message = format!("the service of `{}` is not healthy: {}", self.name, error.message);
        if new_flags.is_some() {
            match &earlier {
                Some(earlier) => unit
                    .write(earlier, used_tls)
                    .and_then(|()| if was_enabled { Ok(()) } else { unit.stop() }),
                None => unit.delete(),
            }?;
        }
        let back = (went_live && was_running).then(|| self.store.rollback(self.name).ok()).flatten();
        let live = self.store.live_number(self.name)?;
        message += &format!("\nrelease {live} is live{}", if back.is_some() { " again" } else { "" });
        if was_running && was_enabled {
            message += match self.settle(&unit, with_new_flags(Start::GoingBack)) {
                Ok(()) => ", and the service is healthy as it was before",
                Err(_) => ", but the service is not healthy with that either",
            };
        }
        Err(Error { message, ..error }.or_hint("`jdeploy logs` shows the service's log"))
    }

    /// Restarts the service if it must be, and waits until it is healthy.
    fn settle(&self, unit: &Unit, why: Start) -> Result<()> {
        let release = self.store.current(self.name)?;
        if why != Start::IfNeeded
            || health(unit).and_then(|health| health.runner) != Some(release.manifest.runner_id())
        {
            (self.say)(Event::Step("starting the service".into()));
            unit.restart()?;
        }
        (self.say)(Event::Update("waiting until the service is healthy".into()));
        let (start, limit) = (Instant::now(), self.timeout.unwrap_or(PATIENCE));
        while start.elapsed() < limit {
            std::thread::sleep(POLL);
            if !unit.process()?.is_running {
                let words: String = unit.last_words().lines().map(|line| format!("\n  {line}")).collect();
                return Err(error!(Failed, "its process has ended{words}"));
            }
            if health(unit).map_or(Ok(false), |health| judge(&health, &release, why == Start::Trying))? {
                return Ok(());
            }
        }
        Err(error!(Failed, "it did not answer within {} s", limit.as_secs_f64())
            .hint("if the board is only slow, raise `--timeout`"))
    }
}
