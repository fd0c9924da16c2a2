//! Reads the status reports that boards have left at an MQTT broker.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use outputs::{Address, tls};
use release::inventory::Deployed;
use release::provenance::utc;
use release::publication::Report;
use report::{Result, ensure, error};
use serde_json::json;

use crate::fleet::Answer;

/// The variable that fills in a secret which the broker's address names.
const SECRET: &str = "JDEPLOY_SECRET";

/// The last report of each board at the broker at `url`.
pub fn read(url: &str, ca_file: Option<&Path>) -> Result<BTreeMap<String, Report>> {
    let secret = |name: &str| {
        std::env::var(SECRET).map_err(|_| error!(Usage, "set `{SECRET}` to the secret `{name}`"))
    };
    let address = Address::parse(url, secret)?;
    ensure!(
        address.is_mqtt,
        Usage,
        "`--reports` takes a broker's address, since a webhook keeps nothing that can be asked for"
    );
    let roots = if address.uses_tls { tls::roots(ca_file)? } else { Vec::new() };
    let messages = outputs::retained(&address, &roots).map_err(|cause| {
        tls::explained(error!(
            Unavailable,
            "cannot read the reports at `{}`: {}",
            address.origin(),
            address.hidden_in(&cause.message)
        ))
    })?;
    // Other programs may keep messages below the same topic.
    let reports = messages.iter().filter_map(|message| serde_json::from_slice::<Report>(message).ok());
    Ok(reports.map(|report| (report.board.clone(), report)).collect())
}

/// When the board of `report` was last seen, and whether its last poll for a publication failed.
pub fn lines(report: &Report) -> Vec<String> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let seen = match tls::is_set(Duration::from_secs(report.time)) {
        true => format!("last seen {}, {} ago", utc(report.time), age(now.saturating_sub(report.time))),
        false => "last seen at an unknown time, since its clock is not set".into(),
    };
    // A publication's sequence number is the Unix time at which it was signed, and 0 means none.
    let publication =
        (report.sequence > 0).then(|| format!("its publication is that of {}", utc(report.sequence)));
    let failure = report.failure.iter().map(|failure| format!("its last look failed:\n{failure}"));
    [seen].into_iter().chain(publication).chain(failure).collect()
}

/// A duration in its largest whole unit, such as "3 hours".
fn age(seconds: u64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, "second"));
    report::count((seconds / length) as usize, unit)
}

/// What `status` shows of a board that is known only by `report`.
pub fn answer(report: &Report) -> Answer {
    let services = report.models.iter().filter_map(|model| Some(model.service.as_ref()?.text()));
    let all: Vec<String> =
        lines(report).into_iter().chain([Deployed::table(&report.models)]).chain(services).collect();
    Answer {
        text: format!("by its last report\n{}", all.join("\n")).replace('\n', "\n  "),
        json: json!({"reached": false, "models": report.models, "report": report}),
    }
}
