//! `jrun pull`: brings an enrolled board to what was published.
//!
//! Nothing of a publication is run or installed before its signature and every one of its hashes have held.

pub mod bundle;
pub mod enroll;
mod fetch;
mod handover;
mod place;
mod poll;
mod record;

use std::time::SystemTime;

use clap::Args;
use media::stream::private::look_up;
use outputs::{Address, Receiver, Webhook};
use release::publication::Report;
use release::store::{Hashes, Store};
use report::{Progress, Result, error, note, say};
use serde_json::json;

use fetch::Fetcher;
use place::Place;
use poll::Poll;
use record::Record;

/// After n failed polls in a row, a random number of timer ticks below 2^n is skipped. This is the largest n.
const MOST_DOUBLINGS: u32 = 3;

#[derive(Args)]
pub struct Pull {
    /// Look at this address or folder, such as a USB stick's, in place of the enrolment's
    #[arg(long)]
    url: Option<String>,
    /// Try again what has failed, and undo a rollback
    #[arg(long)]
    retry: bool,
    /// Also show each step, and every figure of the check
    #[arg(long, short)]
    verbose: bool,
    /// This is the timer's look, which a board that gets nowhere sometimes sits out
    #[arg(long, hide = true)]
    timer: bool,
}

/// Tells the enrolment's broker or webhook how the board is.
fn send_report(store: &Store, record: &Record, url: &str) -> Result<()> {
    let hashes = &mut Hashes::default();
    let report = Report {
        board: record.enrolment.board(),
        time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        sequence: record.state.sequence,
        models: store.names().iter().map(|name| super::agent::describe(store, name, hashes)).collect(),
        failure: record.state.failure.clone(),
    };
    let address = Address::parse(url, look_up)?;
    let text = json!(report).to_string();
    let roots = place::roots(&record.enrolment, &address)?;
    let sent = match address.is_mqtt {
        true => outputs::retain(&address, &roots, &report.board, &text),
        false => Webhook::new(&address, None, &roots).send(&text),
    };
    sent.map_err(|cause| {
        outputs::tls::explained(error!(
            Unavailable,
            "`{}`: {}",
            address.origin(),
            address.hidden_in(&cause.message)
        ))
    })
}

impl Pull {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(self, json: bool) -> Result<bool> {
        // The timer's lines go to the journal, which is read only when something is wrong.
        if !self.verbose && !self.timer {
            report::hide_details();
        }
        let store = Store::locate()?;
        let mut record = Record::open(&store)?.ok_or_else(|| {
            error!(Usage, "this board is not enrolled, so it trusts no key")
                .hint("run `jdeploy enroll` on the host, or `jrun enroll FILE.toml` here")
        })?;
        if self.timer && record.state.pauses > 0 {
            record.state.pauses -= 1;
            return record.save().map(|()| true);
        }
        if self.retry {
            record.state.settled = None;
            record.state.failed.clear();
        }
        let progress = Progress::new("");
        let polled = Place::new(self.url.as_ref().unwrap_or(&record.enrolment.url), &record.enrolment)
            .and_then(|place| {
                let fetcher =
                    Fetcher { place: &place, store: &store, folder: record.files(), progress: &progress };
                let polled = Poll { store: &store, record: &mut record, fetcher }.run();
                polled.map_err(|error| error.within(format!("cannot pull from `{}`", place.name())))
            });
        drop(progress);

        let state = &mut record.state;
        state.setbacks = if polled.is_ok() { 0 } else { MOST_DOUBLINGS.min(state.setbacks + 1) };
        state.pauses = fastrand::u32(..1 << state.setbacks);
        let failures: Vec<_> =
            polled.as_ref().err().into_iter().chain(state.failed.values()).cloned().collect();
        state.failure =
            failures.iter().map(|error| error.render()).reduce(|all, next| format!("{all}\n{next}"));
        record.save()?;
        if let Some(Err(error)) =
            record.enrolment.report.as_ref().map(|url| send_report(&store, &record, url))
        {
            note(format!("warning: the board's report was not sent\n{}", error.render()));
        }

        let changes = polled.unwrap_or_default();
        if json {
            let changes: Vec<_> = changes.into_iter().map(|change| change.json).collect();
            say(json!({"ok": failures.is_empty(), "sequence": record.state.sequence, "changes": changes, "errors": failures}).to_string())?;
        } else if changes.is_empty() && failures.is_empty() {
            say("nothing is new")?;
        } else {
            changes.iter().try_for_each(|change| say(&change.text))?;
        }
        failures.iter().for_each(|error| note(error.render()));
        Ok(failures.is_empty())
    }
}
