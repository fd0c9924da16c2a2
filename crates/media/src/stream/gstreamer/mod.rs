//! GStreamer's pipelines, for versions from 1.14 on, with and without NVIDIA's elements.

mod decoder;
mod encoder;

use std::process::Command;
use std::time::Duration;

use super::child::DISPLAY;
pub use decoder::Decoder;
pub use encoder::encoder;

/// How long a trial of one frame may take.
const TRIAL: Duration = Duration::from_secs(20);

/// Whether the GStreamer element `name` is installed.
pub fn has_element(name: &str) -> bool {
    // Up to GStreamer 1.22, `--exists` by default wants GStreamer's own version, and `nvvidconv` has version 1.2.3.
    Command::new("gst-inspect-1.0")
        .args(["--exists", "--atleast-version=1.0", name])
        .env_remove(DISPLAY)
        .output()
        .is_ok_and(|output| output.status.success())
}
