//! Counters, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::Value;

use crate::locked;

/// The upper bounds of the histogram, in seconds.
const BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

#[derive(Default)]
struct Counts {
    requests: BTreeMap<(&'static str, u16), u64>,
    within: [u64; BUCKETS.len()],
    answers: u64,
    seconds: f64,
    /// Those that failed, and those that did not.
    reloads: [u64; 2],
    frames: u64,
    dropped: u64,
}

#[derive(Default)]
pub struct Metrics(Mutex<Counts>);

impl Metrics {
    pub fn count_request(&self, route: &'static str, status: u16) {
        *locked(&self.0).requests.entry((route, status)).or_default() += 1;
    }

    /// Counts a picture that was answered `time` after its last byte came.
    pub fn count_answer(&self, time: Duration) {
        let (mut counts, seconds) = (locked(&self.0), time.as_secs_f64());
        counts
            .within
            .iter_mut()
            .zip(BUCKETS)
            .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        counts.answers += 1;
        counts.seconds += seconds;
    }

    pub fn count_reload(&self, loaded: bool) {
        locked(&self.0).reloads[usize::from(loaded)] += 1;
    }

    /// Counts a live frame, and those dropped since the last.
    pub fn count_frame(&self, dropped: u64) {
        let mut counts = locked(&self.0);
        counts.frames += 1;
        counts.dropped += dropped;
    }

    /// The page for Prometheus. `model` is an object of the labels that describe the model.
    pub fn text(&self, model: &Value, queued: usize) -> String {
        let (counts, mut text) = (locked(&self.0), String::new());
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<String>| {
            text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
            text.extend(samples.iter().map(|sample| format!("{name}{sample}\n")));
        };
        let label = |(key, value): (&String, &Value)| {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            format!("{key}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
        };
        let labels: Vec<_> = model
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
            .map(label)
            .collect();
        family(
            "jrun_model_info",
            "gauge",
            "The model that answers.",
            vec![format!("{{{}}} 1", labels.join(","))],
        );
        let requests = counts
            .requests
            .iter()
            .map(|((route, status), count)| format!("{{route=\"{route}\",status=\"{status}\"}} {count}"));
        family("jrun_requests_total", "counter", "Requests, by route and status.", requests.collect());
        let buckets = BUCKETS
            .iter()
            .zip(counts.within)
            .map(|(bound, count)| format!("_bucket{{le=\"{bound}\"}} {count}"));
        let totals = [
            format!("_bucket{{le=\"+Inf\"}} {}", counts.answers),
            format!("_sum {}", counts.seconds),
            format!("_count {}", counts.answers),
        ];
        family(
            "jrun_answer_seconds",
            "histogram",
            "From a picture's last byte to its answer.",
            buckets.chain(totals).collect(),
        );
        family(
            "jrun_queued_requests",
            "gauge",
            "Pictures that wait or are being answered.",
            vec![format!(" {queued}")],
        );
        let reloads = ["failed", "loaded"]
            .iter()
            .zip(counts.reloads)
            .map(|(result, count)| format!("{{result=\"{result}\"}} {count}"));
        family("jrun_reloads_total", "counter", "Attempts to take up another release.", reloads.collect());
        family(
            "jrun_live_frames_total",
            "counter",
            "Live frames answered.",
            vec![format!(" {}", counts.frames)],
        );
        family(
            "jrun_live_dropped_frames_total",
            "counter",
            "Live frames dropped as late.",
            vec![format!(" {}", counts.dropped)],
        );
        family(
            "process_resident_memory_bytes",
            "gauge",
            "Resident memory.",
            resident().map(|bytes| format!(" {bytes}")).into_iter().collect(),
        );
        text
    }
}

fn resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(1024 * status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()?)
}
