//! What the server counts, for Prometheus.

use std::time::Duration;

use pipeline::Skip;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};
use report::{Context, Kind, Result};

use crate::cli::worker::Loaded;

/// The upper bounds of the histogram, in seconds.
const BUCKETS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    answers: Histogram,
    reloads: IntCounterVec,
    /// The counts of `[answered, dropped]` frames, over all sources.
    frames: [IntCounter; 2],
    /// The counts of `[answered, dropped]` frames, labelled by source.
    source_frames: [IntCounterVec; 2],
    source_up: IntGaugeVec,
}

/// Adds `metric` to `registry`, and gives it back. Panics if its name is invalid or taken.
fn registered<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    metric
        .and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("its name is valid, and its own")
}

/// Counters for each stage of the `loaded` release: its inputs, its batches, and the detections that it skipped.
fn of_stages(loaded: &Loaded) -> Registry {
    let registry = Registry::new();
    let counters = |name: &str, help: &str, labels: &[&str]| {
        registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
    };
    let inputs =
        counters("jrun_stage_inputs_total", "The frames or crops that a stage has run on.", &["stage"]);
    let batches = counters("jrun_stage_batches_total", "The runs of a stage's network.", &["stage"]);
    let skipped = counters(
        "jrun_stage_skipped_total",
        "The detections that a stage has left out.",
        &["stage", "reason"],
    );
    for (stage, counts) in loaded.interface.stages.iter().zip(&loaded.stage_counts) {
        inputs.with_label_values(&[&*stage.name]).inc_by(counts.inputs());
        batches.with_label_values(&[&*stage.name]).inc_by(counts.batches());
        if stage.keys.from.is_some() {
            for (reason, word) in Skip::ALL {
                skipped.with_label_values(&[&*stage.name, word]).inc_by(counts.skipped(reason));
            }
        }
    }
    registry
}

impl Metrics {
    /// The metrics of a server with this number of live `sources`.
    pub fn new(sources: usize) -> Self {
        let registry = Registry::new();
        let counter = |name: &str, help: &str| registered(&registry, IntCounter::new(name, help));
        let counters = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let seconds = HistogramOpts::new(
            "jrun_answer_seconds",
            "From a picture's last byte, or from a live frame's turn, to its answer.",
        );
        let up = Opts::new("jrun_source_up", "Whether a source's frames are being answered.");
        let metrics = Self {
            requests: counters("jrun_requests_total", "Requests, by route and status.", &["route", "status"]),
            answers: registered(&registry, Histogram::with_opts(seconds.buckets(BUCKETS.into()))),
            reloads: counters("jrun_reloads_total", "Attempts to take up another release.", &["result"]),
            frames: [
                counter("jrun_live_frames_total", "Live frames answered."),
                counter("jrun_live_dropped_frames_total", "Live frames dropped as late."),
            ],
            source_frames: [
                counters("jrun_source_frames_total", "A source's frames that were answered.", &["source"]),
                counters(
                    "jrun_source_dropped_frames_total",
                    "A source's frames that were dropped as late.",
                    &["source"],
                ),
            ],
            source_up: registered(&registry, IntGaugeVec::new(up, &["source"])),
            registry,
        };
        // Create each counter at 0, so that Prometheus sees its first increment.
        ["failed", "loaded"].iter().for_each(|result| metrics.reloads.with_label_values(&[result]).reset());
        (0..sources).for_each(|source| metrics.count_frames(source, 0, 0));
        metrics
    }

    pub fn count_request(&self, route: &str, status: u16) {
        self.requests.with_label_values(&[route, &status.to_string()]).inc();
    }

    /// Counts a picture that was answered `time` after its last byte came.
    pub fn count_answer(&self, time: Duration) {
        self.answers.observe(time.as_secs_f64());
    }

    /// Counts an attempt to switch to another release. `loaded` says whether it succeeded.
    pub fn count_reload(&self, loaded: bool) {
        self.reloads.with_label_values(&[if loaded { "loaded" } else { "failed" }]).inc();
    }

    /// Counts a source's frames.
    pub fn count_frames(&self, source: usize, answered: u64, dropped: u64) {
        let label = [source.to_string()];
        for (kind, count) in [answered, dropped].into_iter().enumerate() {
            self.frames[kind].inc_by(count);
            self.source_frames[kind].with_label_values(&label).inc_by(count);
        }
    }

    /// Records whether the frames of `source` are being answered.
    pub fn set_up(&self, source: usize, is_up: bool) {
        self.source_up.with_label_values(&[source.to_string()]).set(is_up.into());
    }

    /// All metrics in Prometheus's text format. `queued` is the number of requests in the model's queue.
    pub fn text(&self, loaded: &Loaded, queued: usize) -> Result<String> {
        let model = loaded.stamp.json();
        let now = Registry::new();
        let labels = model.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let info =
            labels.fold(Opts::new("jrun_model_info", "The model that answers."), |info, (key, value)| {
                info.const_label(key, value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            });
        let resident = report::memory::figure("/proc/self/status", "VmRSS").unwrap_or(0);
        for (gauge, value) in [
            (info, 1),
            (Opts::new("jrun_queued_requests", "Pictures that wait or are being answered."), queued as i64),
            (Opts::new("process_resident_memory_bytes", "Resident memory."), resident as i64),
        ] {
            registered(&now, IntGauge::with_opts(gauge)).set(value);
        }
        let mut families = [now.gather(), self.registry.gather(), of_stages(loaded).gather()].concat();
        // The library sorts labels by name. Restore the order of `jrun_model_info`'s labels, which scripts may match.
        for info in families[0].mut_metric() {
            let mut labels = info.take_label();
            labels.sort_by_key(|label| model.as_object()?.keys().position(|key| key == label.name()));
            info.set_label(labels);
        }
        TextEncoder::new().encode_to_string(&families).context(Kind::Failed, "cannot write the metrics")
    }
}
