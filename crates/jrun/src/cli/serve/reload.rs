//! The server takes up a new release beside the old one, once a child has shown that it loads.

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
pub fn take_up(app: &App, store: &Store, release: &Release, options: &OpenOptions) -> Result<()> {
    let loaded = rehearse(store, release, options).and_then(|()| load(store, release, options));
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
    app.held.replace(suited?);
    note(format!("now serving `{}` release {}", release.manifest.name, release.number));
    Ok(())
}

fn load(store: &Store, release: &Release, options: &OpenOptions) -> Result<Worker> {
    let worker = Worker::load(store, release, options)?;
    super::watchdog::warm_up_and_watch(&worker, options.timeout).map(|()| worker)
}

/// Does just what [`load`] does in a child of this very program, so that a crash, an abort or a
/// hang in loading costs the server nothing.
fn rehearse(store: &Store, release: &Release, options: &OpenOptions) -> Result<()> {
    // A push may have deleted the file that this process was started from.
    let launcher = Launcher::new("/proc/self/exe".into(), Folders::default(), store.clone(), None);
    let options = serde_json::to_string(options).context(Kind::Input, "cannot pass the flags on")?;
    let arguments = ["rehearse".as_ref(), "--".as_ref(), options.as_ref(), release.folder.as_os_str()];
    Ok(launcher.run(&arguments, "loading the release", Phase::Unknown, &drop)?)
}

/// The child's side of [`rehearse`].
pub fn rehearsal(options: &str, release: &Path) -> bool {
    child::yield_to_others();
    let loaded = || {
        let options: OpenOptions =
            serde_json::from_str(options).context(Kind::Usage, "the flags are damaged")?;
        options.timeout.into_iter().for_each(crate::watch::arm);
        load(&Store::locate()?, &Release::open(release)?, &options)
    };
    Event::done(loaded().as_ref().map(drop).map_err(Error::clone)).send()
}
