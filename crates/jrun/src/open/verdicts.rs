//! Finds the file of a stage's verdict: the record of which engine has passed the check.
//! A release keeps the verdict of its push. The verdicts for other options, and for model files, are in the cache.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use engine::{Backend, Precision};
use release::Request;
use release::manifest::{Batch, Verdict};
use release::store::Store;

use super::OpenOptions;
use super::model::{Origin, ReadModel};

/// The verdict files of one stage of a model, under one set of options.
pub struct VerdictFiles<'a> {
    store: &'a Store,
    origin: &'a Origin,
    model: &'a ReadModel,
    stage: usize,
    options: &'a OpenOptions,
    /// The effective request. Flags take precedence, then the push's request, then the stage's table.
    pub request: Request,
    /// The path of the release's own verdict, if the flags ask for the same engine as the push did.
    release_verdict: Option<PathBuf>,
}

impl<'a> VerdictFiles<'a> {
    /// Works out the effective request for `stage`, and whether the release's own verdict applies under `options`.
    pub fn new(
        store: &'a Store,
        origin: &'a Origin,
        model: &'a ReadModel,
        stage: usize,
        options: &'a OpenOptions,
    ) -> Self {
        let flags = &options.request;
        let release = origin.release();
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
        let is_applicable = same_engine && verdict.as_ref().map_or(*flags == Request::default(), agrees);
        let mut request = Request {
            memory_limit: flags.memory_limit.or(pushed.memory_limit),
            tensorrt_wait: flags.tensorrt_wait.or(pushed.tensorrt_wait),
            ..flags.or(pushed.backend, pushed.precision).or(interface.keys.backend, interface.keys.precision)
        };
        if release.is_none() && options.shapes.is_some() {
            // A model file that is given raw tensors is not checked, so errors from fp16 would go unnoticed.
            request.precision = request.precision.or(Some(Precision::Fp32));
        }
        let release_verdict =
            if is_applicable { release.map(|release| release.verdict_path(stage)) } else { None };
        Self { store, origin, model, stage, options, request, release_verdict }
    }

    /// The stored verdict; `None` if there is none yet. A request for the CPU in fp32 needs no stored verdict.
    pub fn known(&self) -> Option<Verdict> {
        let no_gpu_needed = self.release_verdict.is_none()
            && self.request.backend == Some(Backend::Cpu)
            && !self.request.precision.is_some_and(Precision::is_half);
        if no_gpu_needed { Some(on_the_cpu()) } else { Verdict::read(&self.path()) }
    }

    /// The verdict for the CPU, which needs no trial. It is also written over the release's damaged verdict, if any.
    pub fn record_cpu_verdict(&self) -> Verdict {
        let verdict = on_the_cpu();
        // A store that cannot be written only keeps its damaged verdict.
        if let Some(path) = &self.release_verdict {
            drop(verdict.write(path));
        }
        verdict
    }

    /// The file that the verdict is read from and written to.
    pub fn path(&self) -> PathBuf {
        self.release_verdict.clone().unwrap_or_else(|| {
            let OpenOptions { device, tuning, .. } = self.options;
            let stage = &self.model.interface.stages[self.stage];
            let task = stage.model.task;
            let input = stage.model.recipe.as_ref().map(|recipe| &recipe.input);
            let regions = (stage.takes_regions(), stage.batch_sizes());
            // Another runner may lower the graph differently, so the key has the runner's inode, size and time.
            // If a copy is mistaken for a new runner, only the check is repeated: engines are cached by content.
            let runner = self.origin.runner().and_then(|path| Ok(path.metadata()?)).ok();
            let runner = runner.map(|file| (file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
            self.in_cache(&format!(
                "{:?} {device} {tuning:?} {task} {input:?} {regions:?} {runner:?}",
                self.request
            ))
        })
    }

    /// The path of the verdict on the plans that this program tuned, because its kernels differ from the runner's.
    /// `verdict` is the runner's verdict, and `networks` are this program's plans.
    pub fn of_own_plans(&self, verdict: &Verdict, networks: &[Batch]) -> PathBuf {
        let fingerprint: String = networks.iter().map(|batch| &*batch.fingerprint).collect();
        self.in_cache(&format!("{} {} {fingerprint}", self.path().display(), verdict.fingerprint))
    }

    /// The verdict file in the cache that is named after the network's hash and `key`.
    fn in_cache(&self, key: &str) -> PathBuf {
        self.store.cache().join(format!(
            "{:.24}-{:.8}.verdict",
            self.model.hash(self.stage),
            report::sha256(key.as_bytes())
        ))
    }
}

/// The verdict for the CPU backend, which has no engine file and no check.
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
