//! Selects a backend: tries each one in a child process, and takes the fastest of those that pass the check.

use std::path::Path;
use std::time::{Duration, Instant};

use board::choice::{self, Choice};
use board::protocol::{Event, Phase};
use engine::{Backend, Precision};
use release::Request;
use release::manifest::PassedOver;
use release::manifest::{Candidate, Verdict};
use report::{Context, Kind, Result, error};

use super::child::{Failure, Launcher};
use super::order::TrialOrder;

/// The selection of a backend for one stage.
pub struct BackendSelection<'a> {
    pub launcher: &'a Launcher,
    pub model: &'a Path,
    pub order: TrialOrder,
    pub choice: Choice,
    pub request: &'a Request,
    pub say: &'a dyn Fn(Event),
}

fn network_ms(verdict: &Verdict) -> Option<f32> {
    verdict.compared.first()?.network_ms
}

impl BackendSelection<'_> {
    /// The verdict of the fastest backend that passes.
    pub fn run(&self) -> Result<Verdict> {
        let mut passed_over = self.choice.passed_over.clone();
        let mut compared = Vec::new();
        let mut best = None;
        for backend in self.choice.backends() {
            let verdict = self.try_backend(backend, best.is_some(), &mut passed_over)?;
            compared.push(Candidate {
                backend,
                version: self.version(backend),
                precision: verdict.as_ref().map(|verdict| verdict.precision),
                network_ms: verdict.as_ref().and_then(network_ms),
            });
            // A runner of version 0.1 reports no times. The later backend, TensorRT, then wins, as it did in 0.1.
            let loses = |verdict: &Verdict| {
                let times = network_ms(verdict).zip(best.as_ref().and_then(network_ms));
                times.is_some_and(|(new_ms, best_ms)| new_ms >= best_ms)
            };
            best = verdict.filter(|verdict| !loses(verdict)).or(best);
        }
        let best = best.ok_or_else(|| choice::nothing_works(&passed_over, self.request, false))?;
        Ok(Verdict { passed_over, compared: if compared.len() > 1 { compared } else { Vec::new() }, ..best })
    }

    /// Selects as [`Self::run`] does, but reuses the `earlier` verdict if it can.
    /// That needs the same backends and versions, and the earlier engine must pass the check again.
    #[cfg(feature = "cli")]
    pub fn run_after(&self, earlier: Option<&Verdict>) -> Result<Verdict> {
        let now = || self.choice.backends().into_iter().map(|backend| (backend, self.version(backend)));
        let is_alike = |old: &&Verdict| {
            old.compared.iter().map(|candidate| (candidate.backend, candidate.version.clone())).eq(now())
        };
        let Some(earlier) = earlier.filter(is_alike) else { return self.run() };
        let wait =
            self.request.tensorrt_wait.filter(|&wait| wait > 0 && earlier.backend == Backend::Tensorrt);
        let Ok(again) = self.attempt(&self.launcher_within(wait), earlier.backend, earlier.precision, false)
        else {
            return self.run();
        };
        if again.networks() == earlier.networks() {
            let Verdict { passed_over, compared, .. } = earlier.clone();
            if compared.iter().any(|candidate| candidate.precision.is_none()) {
                let note = "a backend that gave no answer before is not tried again, unless `--tensorrt-wait` changes";
                (self.say)(Event::Note(note.into()));
            }
            return Ok(Verdict { passed_over, compared, ..again });
        }
        // The engine was made anew, for another CUDA perhaps, so the earlier times say nothing.
        let best = self.run()?;
        let made = if best.fingerprint == again.fingerprint { &again } else { &best };
        Ok(Verdict { built: made.built, prepare_s: made.prepare_s, ..best })
    }

    fn version(&self, backend: Backend) -> Option<String> {
        if backend == Backend::Tensorrt { self.choice.tensorrt.clone() } else { None }
    }

    /// A launcher whose children must end within so many seconds from now.
    fn launcher_within(&self, wait: Option<u32>) -> Launcher {
        let deadline = wait.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        Launcher { deadline: deadline.or(self.launcher.deadline), ..self.launcher.clone() }
    }

    /// Tries the precisions of `backend` in order, and gives the first verdict that passes.
    /// If another backend has passed already (`has_fallback`), `--tensorrt-wait` limits the time.
    /// Each failure is added to `passed_over`.
    fn try_backend(
        &self,
        backend: Backend,
        has_fallback: bool,
        passed_over: &mut Vec<PassedOver>,
    ) -> Result<Option<Verdict>> {
        let wait = if has_fallback { self.request.tensorrt_wait } else { None };
        let launcher = self.launcher_within(wait);
        if wait == Some(0) {
            passed_over.push(PassedOver { backend, reason: "`--tensorrt-wait` is 0".into(), fix: None });
            return Ok(None);
        } else if has_fallback {
            (self.say)(Event::Detail("our kernels have passed, and TensorRT is compared with them".into()));
        }
        let timed = self.choice.backends().len() > 1;
        let mut earlier = None;
        for attempt @ &(_, precision) in self.choice.attempts.iter().filter(|(tried, _)| *tried == backend) {
            let Failure { mut error, stalled } = match self.attempt(&launcher, backend, precision, timed) {
                Ok(verdict) => return Ok(Some(verdict)),
                Err(failure) if failure.error.kind == Kind::Usage && !has_fallback => {
                    return Err(failure.error);
                }
                Err(failure) => failure,
            };
            if let Some(seconds) = wait
                && stalled
                && launcher.deadline <= Some(Instant::now())
            {
                error = error!(Failed, "it was not ready within the {seconds} s of `--tensorrt-wait`");
            }
            if has_fallback || Some(attempt) != self.choice.attempts.last() {
                (self.say)(Event::Note(format!("not {backend} {precision}: {error}")));
            }
            // A failure that both precisions share is given once.
            let reason = if earlier.as_ref() == Some(&error) {
                passed_over.pop();
                error.message.clone()
            } else {
                format!("in {precision}, {error}")
            };
            passed_over.push(PassedOver { backend, reason, fix: error.hint.clone() });
            if stalled {
                break;
            }
            earlier = Some(error);
        }
        Ok(None)
    }

    /// Runs one trial in a child process. With `timed`, the verdict includes the network's time.
    fn attempt(
        &self,
        launcher: &Launcher,
        backend: Backend,
        precision: Precision,
        timed: bool,
    ) -> Result<Verdict, Failure> {
        (self.say)(Event::Step(format!("preparing {backend} {precision}")));
        let order = TrialOrder {
            backend,
            precision,
            timed,
            without_cudnn: self.choice.without_cudnn,
            ..self.order.clone()
        };
        let text = serde_json::to_string(&order).context(Kind::Input, "cannot pass the flags on")?;
        let arguments = ["trial".as_ref(), "--".as_ref(), text.as_ref(), self.model.as_ref()];
        // A runner of version 0.1 names no phase.
        launcher.run(&arguments, "reading the model", Phase::Unknown, self.say)
    }
}
