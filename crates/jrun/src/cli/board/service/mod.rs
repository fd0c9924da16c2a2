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
const START_TIMEOUT: Duration = Duration::from_secs(180);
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
    let address = Some(listen.ip()).filter(|ip| !ip.is_unspecified()).or(reached);
    let by_name = || format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), listen.port());
    let place = address.map_or_else(by_name, |address| SocketAddr::new(address, listen.port()).to_string());
    format!("http{}://{place}", if uses_tls { "s" } else { "" })
}

/// Updates the units that older runners wrote, since this runner now starts all services.
pub fn migrate(store: &Store) -> Result<()> {
    store.names().iter().try_for_each(|name| Unit::new(store, name).migrate())
}

/// The service of the model `name`, if it has one.
pub fn describe(store: &Store, name: &str) -> Option<Service> {
    let unit = Unit::new(store, name);
    let words = unit.flags()?;
    let flags = ServeFlags::of_service(&words).ok()?;
    let health = health(&unit);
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

/// Whether the service answers with `release` on every source that gives frames; `false` means "not yet".
/// Fails if the release does not load, or fails on a source's frames. A camera that is down is no failure.
/// With `new_flags`, also fails for a source that can never work.
fn is_healthy(health: &Health, release: &Release, new_flags: bool) -> Result<bool> {
    if new_flags && let Some(wrong) = health.sources.iter().find(|source| source.is_wrong) {
        let reason = wrong.error.clone().unwrap_or_default();
        return Err(
            error!(Failed, "a source can never work: {reason}").hint("check its pipeline, address and login")
        );
    }
    let number = Some(release.number);
    if health.refused_release == number
        && let Some(reason) = &health.release_error
    {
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
    /// The flags are unchanged. It restarts only if it is not running its live release's runner.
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
    /// Makes the service answer with the live release. Without `flags`, only an enabled service is touched.
    /// If the service does not become healthy, it gets its earlier flags back.
    /// If the release just `went_live` and the service ran before, the model is rolled back too.
    pub fn make(&self, flags: Option<&[String]>, went_live: bool) -> Result<Option<Service>> {
        let unit = Unit::new(self.store, self.name);
        let earlier = unit.flags();
        let was_enabled = unit.is_enabled();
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
        if let Some(flags) = new_flags {
            let uses_tls = unit.chooses_tls(&ServeFlags::of_service(flags)?)?;
            unit.write(flags, uses_tls)?;
        }
        let with_new_flags = |start| if new_flags.is_some() { start } else { Start::IfNeeded };
        let Err(error) = self.await_healthy(&unit, with_new_flags(Start::Trying)) else {
            return Ok(describe(self.store, self.name));
        };

        let mut message = format!("the service of `{}` is not healthy: {}", self.name, error.message);
        if new_flags.is_some() {
            match &earlier {
                Some(earlier) => {
                    unit.write(earlier, used_tls)?;
                    if !was_enabled {
                        unit.stop()?;
                    }
                }
                None => unit.delete()?,
            }
        }
        let is_rolled_back = went_live && was_running && self.store.rollback(self.name).is_ok();
        let live = self.store.live_number(self.name)?;
        message += &format!("\nrelease {live} is live{}", if is_rolled_back { " again" } else { "" });
        if was_running && was_enabled {
            message += match self.await_healthy(&unit, with_new_flags(Start::GoingBack)) {
                Ok(()) => ", and the service is healthy as it was before",
                Err(_) => ", but the service is not healthy with that either",
            };
        }
        Err(Error { message, ..error }.or_hint("`jdeploy logs` shows the service's log"))
    }

    /// Restarts the service if it must be, and waits until it is healthy.
    fn await_healthy(&self, unit: &Unit, why: Start) -> Result<()> {
        let release = self.store.current(self.name)?;
        if why != Start::IfNeeded
            || health(unit).and_then(|health| health.runner) != Some(release.manifest.runner_id())
        {
            (self.say)(Event::Step("starting the service".into()));
            unit.restart()?;
        }
        (self.say)(Event::Update("waiting until the service is healthy".into()));
        let start = Instant::now();
        let limit = self.timeout.unwrap_or(START_TIMEOUT);
        while start.elapsed() < limit {
            std::thread::sleep(POLL);
            if !unit.process()?.is_running {
                let words: String = unit.last_log_lines().lines().map(|line| format!("\n  {line}")).collect();
                return Err(error!(Failed, "its process has ended{words}"));
            }
            if let Some(health) = health(unit)
                && is_healthy(&health, &release, why == Start::Trying)?
            {
                return Ok(());
            }
        }
        Err(error!(Failed, "it did not answer within {} s", limit.as_secs_f64())
            .hint("if the board is only slow, raise `--timeout`"))
    }
}
