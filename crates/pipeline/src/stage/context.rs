//! The context that all stages of one run share: the frame uploader, the timer, and what the check asks for.

use std::sync::Arc;
use std::time::Instant;

use engine::Timing;
use report::Result;

use crate::surface::Surfaces;

/// The time of each step so far.
struct Laps {
    timings: Vec<Timing>,
    /// When the previous step ended.
    last: Instant,
    /// Whether each step's name is prefixed with the name of its stage.
    names_stages: bool,
    /// The name of the stage that is running.
    stage: Arc<str>,
}

/// What all stages of one run share.
pub(crate) struct RunContext<'a> {
    /// `None` if no stage runs on a GPU.
    pub surfaces: Option<&'a Surfaces>,
    /// Work for the host, which is called once the first batch has been queued on a GPU.
    pub while_gpu_runs: Option<Box<dyn FnOnce() + 'a>>,
    /// Whether each outcome holds all of the network's outputs.
    pub keeps_outputs: bool,
    laps: Option<Laps>,
}

impl<'a> RunContext<'a> {
    pub fn new(surfaces: Option<&'a Surfaces>) -> Self {
        Self { surfaces, while_gpu_runs: None, keeps_outputs: false, laps: None }
    }

    /// Starts timing each step. With `names_stages`, a step's name is prefixed with the name of its stage.
    pub fn start_timing(&mut self, names_stages: bool) {
        self.laps = Some(Laps { timings: Vec::new(), last: Instant::now(), names_stages, stage: "".into() });
    }

    /// The total time of each step; empty if the run was not timed.
    pub fn into_timings(self) -> Vec<Timing> {
        self.laps.map(|laps| laps.timings).unwrap_or_default()
    }

    /// Records that the steps that are timed next belong to `stage`.
    pub fn enter(&mut self, stage: &Arc<str>) {
        if let Some(laps) = &mut self.laps {
            laps.stage = stage.clone();
        }
    }

    /// If the run is timed, waits for the GPU, and adds the time since the last call to the total for `step`.
    pub fn lap(&mut self, step: &str) -> Result<()> {
        let Some(laps) = &mut self.laps else { return Ok(()) };
        if let Some(surfaces) = self.surfaces {
            surfaces.device.wait()?;
        }
        let ms = laps.last.elapsed().as_secs_f64() * 1e3;
        // All stages share the upload.
        let name = if laps.names_stages && step != "upload" {
            format!("{} {step}", laps.stage)
        } else {
            step.to_owned()
        };
        match laps.timings.iter_mut().find(|timing| timing.name == name) {
            Some(timing) => timing.ms += ms,
            None => laps.timings.push(Timing { name, ms }),
        }
        laps.last = Instant::now();
        Ok(())
    }
}
