//! What was written against an earlier release, or stored by one, keeps working. Their real programs take part.
//!
//! No promise runs the other way: an earlier program need not read what today's has stored.

mod interfaces;
mod programs;
pub mod stored;

use jdeploy_tests::{Host, models};
use serde_json::Value;

/// Version 0.1, which classifies and segments.
pub const FIRST: &str = "6fad5ef";
/// Version 0.2, which has six tasks, seals, fleet files and the local protocol.
pub const SECOND: &str = "fd83390";

/// `host` with the programs of `commit`, or a loud skip.
pub fn released(host: &Host, commit: &str) -> Option<Host> {
    Some(host.using(testkit::tool(&format!("released-{commit}"), "released")?))
}

/// A tiny model that [`SECOND`] can deploy.
struct Model {
    name: &'static str,
    /// The file and the flags of its push.
    source: &'static str,
    /// The command of its task, with the flags that leave the working folder clean.
    command: &'static str,
}

/// One model for each task. [`with_each_task`] writes their files.
const MODELS: [Model; 6] = [
    Model { name: "m", source: "v1.onnx", command: "segment --no-mask --no-overlay" },
    Model { name: "c", source: "dot.onnx --task classify", command: "classify" },
    Model { name: "d", source: "squares.onnx", command: "detect --no-overlay" },
    Model { name: "far", source: "far.onnx", command: "depth --no-map --no-overlay" },
    Model { name: "e", source: "dot.onnx --task embed", command: "embed" },
    Model { name: "raw", source: "v2.onnx --task raw", command: "infer --out-dir answer" },
];

impl Model {
    fn push(&self, host: &Host, flags: &str) {
        host.jdeploy(&format!("push {} local --name {} {flags}", self.source, self.name)).ok();
    }

    /// The answer of the host's `jrun` for `square.png`. `flags` name the model.
    fn answer_with(&self, host: &Host, flags: &str) -> Value {
        drop(std::fs::remove_dir_all(host.path("answer")));
        host.jrun(&format!("{} square.png --json {flags}", self.command)).ok().lacks("again").json()
    }

    /// The answer of the live release.
    fn answer(&self, host: &Host) -> Value {
        self.answer_with(host, &format!("--model {}", self.name))
    }
}

/// `host` with the files of [`MODELS`], and `square.png`, in which the detector finds a red square.
fn with_each_task(host: Host) -> Host {
    host.write("dot.onnx", models::colours(3, 1));
    host.write("dot.toml", "preset = 'unit'\nscores = 'logits'\nlayout = 'nchw'\n");
    models::write(&host.path(""), "far", &models::depth());
    for (fixture, name) in [("frame-order/m.onnx", "squares.onnx"), ("weak-track/still/00.png", "square.png")]
    {
        std::fs::copy(testkit::checkout("tests/data/fixtures/reports").join(fixture), host.path(name))
            .unwrap();
    }
    host
}

/// Fails unless `now` has each value of `then`, but for rounding. An object may have gained keys.
#[track_caller]
pub fn assert_same(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(keys), Value::Object(own)) => {
            for (key, value) in keys {
                let own = own.get(key).unwrap_or_else(|| panic!("{place} lost `{key}`: {now}"));
                assert_same(value, own, &format!("{place}.{key}"));
            }
        }
        (Value::Array(items), Value::Array(own)) => {
            assert_eq!(items.len(), own.len(), "{place}: {then}, now {now}");
            items.iter().zip(own).for_each(|(item, own)| assert_same(item, own, place));
        }
        _ => {
            let numbers = then.as_f64().zip(now.as_f64()).filter(|_| then.is_f64() || now.is_f64());
            let is_close =
                numbers.is_some_and(|(then, now)| (then - now).abs() <= 2e-3 * then.abs().max(1.0));
            assert!(then == now || is_close, "{place}: {then}, now {now}");
        }
    }
}
