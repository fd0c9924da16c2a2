//! What goes on beside a run: uploads, timing, and the check's look at the outputs.

use std::sync::Arc;
use std::time::Instant;

use engine::Timing;
use report::Result;

use crate::surface::Surfaces;

/// The time of each step so far.
struct Laps {
    timings: Vec<Timing>,
    last: Instant,
    /// Whether a step's name starts with its stage's.
    names_stages: bool,
    stage: Arc<str>,
}

/// What all stages of one run share.
pub(crate) struct Observer<'a> {
    /// `None` if no stage runs on a GPU.
    pub surfaces: Option<&'a Surfaces>,
    /// Work for the host, once a GPU is busy.
    pub meanwhile: Option<Box<dyn FnOnce() + 'a>>,
    /// Whether each outcome holds all of the network's outputs.
    pub keeps_outputs: bool,
    laps: Option<Laps>,
}

impl<'a> Observer<'a> {
    pub fn new(surfaces: Option<&'a Surfaces>) -> Self {
        Self { surfaces, meanwhile: None, keeps_outputs: false, laps: None }
    }

    pub fn start_timing(&mut self, names_stages: bool) {
        self.laps = Some(Laps { timings: Vec::new(), last: Instant::now(), names_stages, stage: "".into() });
    }

    pub fn into_timings(self) -> Vec<Timing> {
        self.laps.map(|laps| laps.timings).unwrap_or_default()
    }

    /// Says that the next steps are those of `stage`.
    pub fn enter(&mut self, stage: &Arc<str>) {
        if let Some(laps) = &mut self.laps {
            laps.stage = stage.clone();
        }
    }

    /// If the run is timed, waits for the GPU and counts the time since the last step for `step`.
    pub fn lap(&mut self, step: &str) -> Result<()> {
        let Some(laps) = &mut self.laps else { return Ok(()) };
        self.surfaces.map_or(Ok(()), |surfaces| surfaces.device.wait())?;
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
