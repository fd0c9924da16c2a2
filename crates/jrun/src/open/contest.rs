//! Gives each backend its trials, in children, and takes the fastest of those that pass.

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

/// What all trials of one model share.
pub struct Contest<'a> {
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

impl Contest<'_> {
    /// The verdict of the fastest backend that passes.
    pub fn run(&self) -> Result<Verdict> {
        let (mut passed_over, mut compared, mut best) = (self.choice.passed_over.clone(), Vec::new(), None);
        for backend in self.choice.backends() {
            let verdict = self.turn(backend, best.is_some(), &mut passed_over)?;
            compared.push(Candidate {
                backend,
                version: self.version(backend),
                precision: verdict.as_ref().map(|verdict| verdict.precision),
                network_ms: verdict.as_ref().and_then(network_ms),
            });
            // A runner of version 0.1 times nothing, and took TensorRT wherever that passed.
            let loses = |own: &Verdict| {
                network_ms(own).zip(best.as_ref().and_then(network_ms)).is_some_and(|(own, best)| own >= best)
            };
            best = verdict.filter(|own| !loses(own)).or(best);
        }
        let best = best.ok_or_else(|| choice::nothing_works(&passed_over, self.request, false))?;
        Ok(Verdict { passed_over, compared: if compared.len() > 1 { compared } else { Vec::new() }, ..best })
    }

    /// The same, but if `earlier` compared the same backends and its engine passes again, that one.
    #[cfg(feature = "cli")]
    pub fn run_after(&self, earlier: Option<&Verdict>) -> Result<Verdict> {
        let now = || self.choice.backends().into_iter().map(|backend| (backend, self.version(backend)));
        let is_alike =
            |old: &&Verdict| old.compared.iter().map(|own| (own.backend, own.version.clone())).eq(now());
        let Some(earlier) = earlier.filter(is_alike) else { return self.run() };
        let wait =
            self.request.tensorrt_wait.filter(|&wait| wait > 0 && earlier.backend == Backend::Tensorrt);
        let Ok(again) = self.attempt(&self.bounded(wait), earlier.backend, earlier.precision, false) else {
            return self.run();
        };
        if again.networks() == earlier.networks() {
            let Verdict { passed_over, compared, .. } = earlier.clone();
            if compared.iter().any(|own| own.precision.is_none()) {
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
        self.choice.tensorrt.clone().filter(|_| backend == Backend::Tensorrt)
    }

    /// A launcher whose children must end within so many seconds from now.
    fn bounded(&self, wait: Option<u32>) -> Launcher {
        let deadline = wait.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
        Launcher { deadline: deadline.or(self.launcher.deadline), ..self.launcher.clone() }
    }

    /// The first precision in which `backend` passes. With a `rival` that has passed, its time is bounded.
    fn turn(
        &self,
        backend: Backend,
        rival: bool,
        passed_over: &mut Vec<PassedOver>,
    ) -> Result<Option<Verdict>> {
        let wait = self.request.tensorrt_wait.filter(|_| rival);
        let launcher = self.bounded(wait);
        if wait == Some(0) {
            passed_over.push(PassedOver { backend, reason: "`--tensorrt-wait` is 0".into(), fix: None });
            return Ok(None);
        } else if rival && wait.is_none() {
            let note =
                "our kernels have passed; `--tensorrt-wait SECONDS` bounds the wait to compare TensorRT";
            (self.say)(Event::Note(note.into()));
        }
        let (timed, mut earlier) = (self.choice.backends().len() > 1, None);
        for attempt @ &(_, precision) in self.choice.attempts.iter().filter(|(own, _)| *own == backend) {
            let Failure { mut error, stalled } = match self.attempt(&launcher, backend, precision, timed) {
                Ok(verdict) => return Ok(Some(verdict)),
                Err(failure) if failure.error.kind == Kind::Usage && !rival => return Err(failure.error),
                Err(failure) => failure,
            };
            if let Some(seconds) = wait.filter(|_| stalled && launcher.deadline <= Some(Instant::now())) {
                error = error!(Failed, "it was not ready within the {seconds} s of `--tensorrt-wait`");
            }
            if rival || Some(attempt) != self.choice.attempts.last() {
                (self.say)(Event::Note(format!("not {backend} {precision}: {error}")));
            }
            // A failure that both precisions share is given once.
            let twin = passed_over.pop_if(|_| earlier.as_ref() == Some(&error));
            let reason =
                if twin.is_some() { error.message.clone() } else { format!("in {precision}, {error}") };
            passed_over.push(PassedOver { backend, reason, fix: error.hint.clone() });
            if stalled {
                break;
            }
            earlier = Some(error);
        }
        Ok(None)
    }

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
