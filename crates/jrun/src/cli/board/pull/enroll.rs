//! Enrols this board: keeps its enrolment, installs this runner, and sets the timer that pulls.

use board::protocol::{Enrolled, Event};
use outputs::Address;
use release::enrolment::{Enrolment, USUAL_INTERVAL};
use release::store::Store;
use report::Result;

use super::record::Record;
use crate::cli::board::systemd::{self, systemctl, units_folder, write_private};
use crate::cli::board::{install, service};

/// The name of the timer's units. It cannot clash with a model's unit, since those start with `jrun-`.
const UNIT: &str = "jrun_pull";

/// Writes the units that run `jrun pull` at intervals of `every` seconds.
/// The timer is enabled by a link made here, which also works where systemd is not running, as in an image.
fn write_timer(store: &Store, every: u64) -> Result<()> {
    let command = systemd::command_line(store, &["pull".into(), "--timer".into()]);
    let service =
        format!(include_str!("pull.service"), environment = systemd::environment(store), command = command);
    let folder = units_folder();
    let timer = format!("{UNIT}.timer");
    write_private(&folder.join(format!("{UNIT}.service")), &service)?;
    write_private(
        &folder.join(&timer),
        &format!(include_str!("pull.timer"), every = every, jitter = (every / 5).max(1)),
    )?;
    let link = folder.join("timers.target.wants").join(&timer);
    fs_err::create_dir_all(link.with_file_name(""))?;
    drop(std::fs::remove_file(&link));
    Ok(fs_err::os::unix::fs::symlink(format!("../{timer}"), link)?)
}

/// Enrols the board with the enrolment that has this `text`.
pub fn enroll(store: &Store, text: &str, say: &dyn Fn(Event) -> bool) -> Result<Enrolled> {
    let enrolment = Enrolment::parse(text)?;
    // Check only the form of each address, since a secret that it names may be stored later.
    for url in enrolment.report.iter().chain([&enrolment.url]).filter(|url| !url.starts_with('/')) {
        Address::parse(url, |name| Ok(name.to_owned()))?;
    }
    enrolment
        .certificates
        .iter()
        .try_for_each(|pem| outputs::tls::certificates(pem.as_bytes(), "`certificates`").map(drop))?;
    let program = std::env::current_exe()?;
    let locked = install::lock(store, say)?;
    // The user may go on to overwrite the file that was started, so the store gets a copy.
    let copy = locked.scratch()?;
    fs_err::copy(program, &copy).and_then(|_| fs_err::File::open(&copy)?.sync_all())?;
    locked.publish_runner(&copy, &report::sha256_of_file(&copy)?)?;
    // Asking for the scratch path again deletes the copy.
    locked.scratch()?;
    service::migrate(store)?;
    drop(locked);
    Record::create(store, &enrolment)?;

    let every = enrolment.every.unwrap_or(USUAL_INTERVAL);
    let has_systemd = systemd::systemd("systemctl", &["--version"]).is_ok();
    let no_timer = if has_systemd {
        systemd::try_to_linger();
        write_timer(store, every)?;
        let started =
            systemctl(&["daemon-reload"]).and_then(|_| systemctl(&["restart", &format!("{UNIT}.timer")]));
        started
            .err()
            .map(|_| "the user's systemd is not running, so the timer starts only once it does".to_owned())
    } else {
        Some("the board has no systemd, so have cron or your own program run the command below".to_owned())
    };
    Ok(Enrolled {
        board: enrolment.board(),
        every,
        no_timer,
        needs: if has_systemd { systemd::lingering_needs() } else { None },
        command: format!("{} pull", store.command()),
    })
}
