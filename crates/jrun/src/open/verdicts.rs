//! Where the verdict for a stage under some options is kept.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use engine::{Backend, Precision};
use release::Request;
use release::manifest::{Batch, Verdict};
use release::store::Store;

use super::OpenOptions;
use super::model::{Origin, ReadModel};

pub struct Verdicts<'a> {
    store: &'a Store,
    origin: &'a Origin,
    model: &'a ReadModel,
    stage: usize,
    options: &'a OpenOptions,
    /// The flags, over what the release was pushed with, over the stage's table.
    pub request: Request,
    /// The release's own verdict, if the flags leave it standing.
    own: Option<PathBuf>,
}

impl<'a> Verdicts<'a> {
    pub fn new(
        store: &'a Store,
        origin: &'a Origin,
        model: &'a ReadModel,
        stage: usize,
        options: &'a OpenOptions,
    ) -> Self {
        let (flags, release) = (&options.request, origin.release());
        let pushed = release.map(|release| release.manifest.request.clone()).unwrap_or_default();
        let verdict = release.and_then(|release| Verdict::read(&release.verdict_path(stage)));
        let agrees = |verdict: &Verdict| {
            flags.backend.is_none_or(|backend| backend == verdict.backend)
                && flags.precision.is_none_or(|precision| precision == verdict.precision)
        };
        let interface = &model.interface.stages[stage];
        // Flags such as `--tiles` can ask for other batches than the push did.
        let has_its_batches = release
            .and_then(|release| release.manifest.stages().into_iter().nth(stage))
            .is_some_and(|record| interface.batch_sizes().iter().all(|size| record.batches.contains(size)))
            || verdict.as_ref().is_some_and(|verdict| verdict.backend == Backend::Cpu);
        let same_engine = options.device == 0
            && options.tuning.convolutions == Default::default()
            && options.tuning.plan_for_sm.is_none()
            && options.card.output.is_none()
            && has_its_batches
            && flags.memory_limit.is_none_or(|limit| Some(limit) == pushed.memory_limit);
        let stands = same_engine && verdict.as_ref().map_or(*flags == Request::default(), agrees);
        let mut request = Request {
            memory_limit: flags.memory_limit.or(pushed.memory_limit),
            tensorrt_wait: flags.tensorrt_wait.or(pushed.tensorrt_wait),
            ..flags.or(pushed.backend, pushed.precision).or(interface.keys.backend, interface.keys.precision)
        };
        if release.is_none() && options.shapes.is_some() {
            // With nothing to check on, nothing would notice what fp16 costs.
            request.precision = request.precision.or(Some(Precision::Fp32));
        }
        let own = release.filter(|_| stands).map(|release| release.verdict_path(stage));
        Self { store, origin, model, stage, options, request, own }
    }

    /// The verdict that there is already.
    pub fn known(&self) -> Option<Verdict> {
        let no_gpu_needed = self.own.is_none()
            && self.request.backend == Some(Backend::Cpu)
            && !self.request.precision.is_some_and(Precision::is_half);
        if no_gpu_needed { Some(on_the_cpu()) } else { Verdict::read(&self.path()) }
    }

    /// The verdict for the CPU, which needs no trial. It replaces a release's own, which was damaged.
    pub fn take_the_cpu(&self) -> Verdict {
        let verdict = on_the_cpu();
        // A store that cannot be written only keeps its damaged verdict.
        self.own.iter().for_each(|path| drop(verdict.write(path)));
        verdict
    }

    /// Where the verdict is, or goes.
    pub fn path(&self) -> PathBuf {
        self.own.clone().unwrap_or_else(|| {
            let OpenOptions { device, tuning, .. } = self.options;
            let stage = &self.model.interface.stages[self.stage];
            let task = stage.model.task;
            let input = stage.model.recipe.as_ref().map(|recipe| &recipe.input);
            let regions = (stage.takes_regions(), stage.batch_sizes());
            // A verdict names its engine, and another runner may lower the graph differently. Taking one
            // runner for two costs only a check: the engine is found again by its content.
            let runner = self.origin.runner().and_then(|path| Ok(path.metadata()?)).ok();
            let runner = runner.map(|file| (file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
            self.in_cache(&format!(
                "{:?} {device} {tuning:?} {task} {input:?} {regions:?} {runner:?}",
                self.request
            ))
        })
    }

    /// Where the verdict on this program's own plans is, if the runner's plans in `verdict` are no use to it.
    /// `networks` are its own.
    pub fn of_own_plans(&self, verdict: &Verdict, networks: &[Batch]) -> PathBuf {
        let fingerprint: String = networks.iter().map(|batch| &*batch.fingerprint).collect();
        self.in_cache(&format!("{} {} {fingerprint}", self.path().display(), verdict.fingerprint))
    }

    fn in_cache(&self, key: &str) -> PathBuf {
        self.store.cache().join(format!(
            "{:.24}-{:.8}.verdict",
            self.model.hash(self.stage),
            report::sha256(key.as_bytes())
        ))
    }
}

fn on_the_cpu() -> Verdict {
    Verdict {
        backend: Backend::Cpu,
        precision: Precision::Fp32,
        artefact: String::new(),
        fingerprint: String::new(),
        built: false,
        prepare_s: 0.0,
        checks: Vec::new(),
        passed_over: Vec::new(),
        compared: Vec::new(),
        batches: Vec::new(),
    }
}
