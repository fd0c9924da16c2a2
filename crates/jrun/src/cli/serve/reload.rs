//! Switches the server to a new release. A child process tests first that it loads, while the old release answers.

use std::path::Path;

use board::protocol::{Event, Phase};
use release::Folders;
use release::store::{Release, Store};
use report::{Context, Error, Kind, Result, note};
use rules::delivery::Delivery;

use super::App;
use crate::cli::worker::Worker;
use crate::open::OpenOptions;
use crate::open::child::{self, Launcher};

/// Makes `release` the one that `app` answers with.
pub fn switch_to(app: &App, store: &Store, release: &Release, options: &OpenOptions) -> Result<()> {
    let loaded = load_in_child(store, release, options).and_then(|()| load(store, release, options));
    let suited = loaded.and_then(|worker| {
        super::admit(
            &worker,
            !app.sources.is_empty(),
            &app.parameters,
            app.delivery.as_ref().map(Delivery::rules),
        )
        .map(|()| worker)
    });
    app.metrics.count_reload(suited.is_ok());
    app.live_model.replace(suited?);
    note(format!("now serving `{}` release {}", release.manifest.name, release.number));
    Ok(())
}

/// Loads `release` on a worker thread, has it answer once, and starts its watchdog.
fn load(store: &Store, release: &Release, options: &OpenOptions) -> Result<Worker> {
    let worker = Worker::load(store, release, options)?;
    super::watchdog::warm_up_and_watch(&worker, options.timeout).map(|()| worker)
}

/// Runs [`load`] in a child of this program, so that a crash, an abort or a hang there cannot harm the server.
fn load_in_child(store: &Store, release: &Release, options: &OpenOptions) -> Result<()> {
    // A push may have deleted the file that this process was started from.
    let launcher = Launcher::new("/proc/self/exe".into(), Folders::default(), store.clone(), None);
    let options = serde_json::to_string(options).context(Kind::Input, "cannot pass the flags on")?;
    let arguments = ["rehearse".as_ref(), "--".as_ref(), options.as_ref(), release.folder.as_os_str()];
    Ok(launcher.run(&arguments, "loading the release", Phase::Unknown, &drop)?)
}

/// Loads `release` in this child process for [`load_in_child`], and replies whether that worked.
/// `options` is the JSON of the server's [`OpenOptions`]. Gives whether the reply was sent.
pub fn load_test(options: &str, release: &Path) -> bool {
    child::yield_to_others();
    let try_load = || {
        let options: OpenOptions =
            serde_json::from_str(options).context(Kind::Usage, "the flags are damaged")?;
        if let Some(timeout) = options.timeout {
            crate::watch::arm(timeout);
        }
        load(&Store::locate()?, &Release::open(release)?, &options)
    };
    // The worker stays alive until the reply is sent, so that a crash in its teardown cannot lose the reply.
    let loaded = try_load();
    Event::done(loaded.as_ref().map(drop).map_err(Error::clone)).send()
}
