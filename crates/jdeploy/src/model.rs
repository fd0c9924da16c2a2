//! The host's part of a push: from what the user names to a release with its expected outputs.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use engine::Network;
use graph::import::Refusal;
use graph::{Port, npy};
use pipeline::{PipelineInterface, PipelineModel, PipelineSpec, StageSpec};
use release::{Draft, Folders, Request};
use report::{Kind, Note, Progress, Result, bytes, error};
use tasks::grounds::Grounds;
use tasks::{Input, Model, Sample, Translated};
use vision::card::Download;
use vision::catalog::Supplier;
use vision::checkpoint::Checkpoint;
use vision::{Picture, Settings, Spec, Topic};

use crate::export;
use crate::int8::release::Int8Flags;

/// What goes into a release, besides the model.
#[derive(Args, Default)]
pub struct ReleaseFlags {
    /// The model's name on the board [default: the file's name]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub request: Request,
    #[command(flatten)]
    pub int8: Int8Flags,
    /// Check the board's answers on this picture, in place of the built-in one; may be repeated
    #[arg(long, value_name = "IMG")]
    pub check_image: Vec<PathBuf>,
    /// Check a raw model on this tensor, which also fixes open shapes; repeat it for each input, in order
    #[arg(long, value_name = "X.npy", conflicts_with = "check_image")]
    pub check_input: Vec<PathBuf>,
    #[command(flatten)]
    pub folders: Folders,
    /// Give a model with operators that we lack to TensorRT as it is, with no check of its answers
    #[arg(long)]
    pub allow_unchecked: bool,
    #[command(flatten)]
    pub card: Settings,
    /// Whether the release is only compared with a board's, so that all remarks on the model are details.
    #[arg(skip)]
    pub is_only_compared: bool,
}

/// Downloads what cards name, and exports checkpoints.
struct HostSupplier<'a> {
    /// The pictures that an export is proved on.
    check_images: &'a [PathBuf],
    progress: &'a Progress,
}

impl Supplier for HostSupplier<'_> {
    fn download(&self, download: &Download) -> Result<Vec<u8>> {
        fetch(download, self.progress)
    }

    fn export(&self, checkpoint: &Checkpoint, settings: &Settings) -> Result<PathBuf> {
        export::export(checkpoint, settings, self.check_images, self.progress)
    }
}

/// Finds a model or a pipeline. Checkpoints are exported, and proved on `check_images` or the built-in picture.
pub fn find(
    model: &Path,
    flags: &Settings,
    check_images: &[PathBuf],
    progress: &Progress,
) -> Result<PipelineSpec> {
    let spec = PipelineSpec::find(model, flags, &HostSupplier { check_images, progress })?;
    export::prove(&spec, check_images, progress)?;
    Ok(spec)
}

/// The network of `spec`, with the shapes that its settings give.
pub fn translate(spec: &mut Spec) -> Result<Translated> {
    let options = spec.options();
    Ok(tasks::translate(spec, &options)?)
}

fn fetch(download: &Download, progress: &Progress) -> Result<Vec<u8>> {
    use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
    let Download { file, url, licence, .. } = download;
    progress.announce(format!(
        "downloading {file}{}",
        licence.as_ref().map_or(String::new(), |licence| format!(" ({licence})"))
    ));
    let tls =
        TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let [soon, late] = [20, 3600].map(|seconds| Some(Duration::from_secs(seconds)));
    let config = ureq::Agent::config_builder().tls_config(tls).timeout_resolve(soon).timeout_connect(soon);
    let agent =
        config.timeout_recv_response(soon.map(|soon| 3 * soon)).timeout_global(late).build().new_agent();
    let read = || -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let (mut body, mut content) =
            (agent.get(url).call()?.into_body().into_reader().take(2 << 30), Vec::new());
        while (&mut body).take(1 << 18).read_to_end(&mut content)? > 0 {
            progress.update(format!("downloading {file}: {}", bytes(content.len() as u64)));
        }
        Ok(content)
    };
    read().map_err(|cause| {
        error!(Unavailable, "cannot download {url}: {cause}")
            .hint(format!("save it as `{file}` in a folder, and name that folder in `JDEPLOY_MODELS`"))
    })
}

/// What was understood of a stage's model and on which grounds, with the remarks that reading it gave.
fn description(stage: &StageSpec, Model { interface, notes, .. }: &Model, is_pipeline: bool) -> Vec<Note> {
    let with_origins =
        |what: String, topics: &[Topic]| format!("{what} ({})", stage.model.origins_of(topics));
    let summary = interface.summary();
    let lines = match &interface.recipe {
        None => vec![with_origins(summary, &Topic::ANSWERS)],
        Some(recipe) if is_pipeline => {
            vec![with_origins(
                format!("{summary}; {}", recipe.input),
                &[&Topic::ANSWERS[..], &Topic::PICTURES].concat(),
            )]
        }
        Some(recipe) => {
            vec![
                with_origins(summary, &Topic::ANSWERS),
                with_origins(recipe.input.to_string(), &Topic::PICTURES),
            ]
        }
    };
    let keys = stage.model.origin_lines().map(Note::detail);
    lines.into_iter().map(Note::new).chain(notes.iter().cloned()).chain(keys).collect()
}

/// A model or a pipeline that has been read for a release, and has not run yet.
pub struct Reading {
    pub model: PipelineModel,
    /// The inputs for the check that the user or a calibration gave.
    samples: Vec<Sample>,
    /// The graph that a single model was quantised from.
    float: Option<graph::Graph>,
    pub request: Request,
}

impl Reading {
    /// Runs it on the check's inputs, for a release of this `name`. `model` is what the user named.
    pub fn draft(&self, name: &str, model: &Path, progress: &Progress) -> Result<Draft> {
        let mut samples = self.samples.clone();
        if samples.is_empty() {
            samples.push(self.model.interface.example(|| vision::catalog::check_picture(model)));
        }
        progress.update("computing the expected output");
        let source = model.file_name().unwrap_or_default().to_string_lossy();
        Draft::new(name, &source, &self.model, self.float.as_ref(), samples)
    }
}

impl ReleaseFlags {
    /// Finds `model`, under the name that it will have on a board.
    pub fn find(&self, model: &Path, progress: &Progress) -> Result<PipelineSpec> {
        let mut spec = self.find_unnamed(model, progress)?;
        let name = self.name.clone().unwrap_or_else(|| spec.name.trim_start_matches(['.', '-']).to_owned());
        release::manifest::check_name(&name)?;
        spec.rename(&name);
        Ok(spec)
    }

    /// Finds `model`, under the name of its file.
    pub fn find_unnamed(&self, model: &Path, progress: &Progress) -> Result<PipelineSpec> {
        self.name.as_deref().map_or(Ok(()), release::manifest::check_name)?;
        self.int8.admit(&self.request)?;
        progress.update("reading the model");
        let spec = find(model, &self.card, &self.check_image, progress)?;
        let for_one_model = [
            (
                self.int8.calibrates(),
                "calibrate",
                "quantise a stage's model with `jdeploy quantize`, and give that stage `precision = \"int8\"`",
            ),
            (self.allow_unchecked, "allow-unchecked", "leave it out: every stage of a pipeline is checked"),
            (!self.check_input.is_empty(), "check-input", "use `--check-image`"),
        ];
        if let Some((_, flag, hint)) =
            for_one_model.into_iter().find(|(is_given, ..)| *is_given && spec.is_pipeline())
        {
            return Err(error!(Usage, "`--{flag}` is for one model, and this is a pipeline").hint(hint));
        }
        Ok(spec)
    }

    /// Reads a single model with no trial, to find its errors before any board is touched.
    /// The inner error is one that other settings, such as the live release's, may mend.
    pub fn preflight(&self, mut spec: Spec) -> Result<Result<()>> {
        let samples = self.samples()?;
        spec.stated()?;
        match self.translate(&mut spec, &samples) {
            Ok(translated) => Ok(Model::new(&spec, translated, None).map(drop)),
            Err(Refusal::Operators(error)) => Err(error),
            Err(Refusal::Other(error)) => Ok(Err(error)),
        }
    }

    /// Reads each stage of `spec`, and hands it to `describe`. `say` gets the notes on INT8.
    pub fn read(
        &self,
        spec: &mut PipelineSpec,
        grounds: Grounds,
        progress: &Progress,
        say: &dyn Fn(&str),
        mut describe: impl FnMut(&StageSpec, &Model),
    ) -> Result<Reading> {
        let mut samples = self.samples()?;
        progress.update("trying the model out");
        let name = spec.name.clone();
        let is_pipeline = spec.is_pipeline();
        // Labelled pictures are about one stage, and could mislead the others.
        let grounds = Grounds {
            gives_tensors: !self.check_input.is_empty(),
            labelled: grounds.labelled.filter(|_| !is_pipeline),
            ..grounds
        };
        let mut request = self.request.clone();
        let mut float = None;
        let model = spec.read(|_, stage: &mut StageSpec| {
            let mut read = grounds.read(&mut stage.model, |spec| {
                let translated = self.translate(spec, &samples)?;
                translated
                    .network
                    .graph()
                    .map_or(Ok(()), |graph| self.judge_memory(graph))
                    .map(|()| translated)
            })?;
            describe(stage, &read);
            let prefix = stage.labelled("");
            let say = |note: &str| say(&format!("{prefix}{note}"));
            if is_pipeline {
                let mut stage_request = request.or(stage.keys.backend, stage.keys.precision);
                self.int8.prepare(&mut read, &mut stage_request, &mut samples, progress, &say)?;
                stage.keys.precision = stage.keys.precision.filter(|_| stage_request.precision.is_some());
            } else {
                // The samples are checked first, since calibration takes long and uses them.
                self.admit_samples(&samples, &PipelineInterface::of_model(&name, read.interface.clone()))?;
                float = self.int8.prepare(&mut read, &mut request, &mut samples, progress, &say)?;
            }
            Ok(read)
        })?;
        self.admit_samples(&samples, &model.interface)?;
        Ok(Reading { model, samples, float, request })
    }

    /// The release of `spec`, which was found as `model`, and the model as it was read.
    pub fn draft(
        &self,
        model: &Path,
        mut spec: PipelineSpec,
        grounds: Grounds,
        progress: &Progress,
    ) -> Result<(Draft, PipelineModel)> {
        let name = spec.name.clone();
        let is_pipeline = spec.is_pipeline();
        let show = |text: &str, is_detail: bool| match is_detail || self.is_only_compared {
            true => progress.detail(format!("{name}: {text}")),
            false => progress.note(format!("{name}: {text}")),
        };
        let say = |text: &str| show(text, false);
        let describe = |stage: &StageSpec, model: &Model| {
            for note in description(stage, model, is_pipeline) {
                show(&stage.labelled(&note.text), note.is_detail);
            }
        };
        let reading = self.read(&mut spec, grounds, progress, &say, describe)?;
        let takes_pictures = reading.model.interface.first().recipe.is_some();
        if reading.samples.is_empty() && !takes_pictures {
            say("it is checked on random tensors; `--check-input X.npy` gives it real ones");
        }
        let mut draft = reading.draft(&name, model, progress)?;
        for (stage, why) in
            spec.stages.iter().zip(&draft.degeneracy).filter_map(|(stage, why)| Some((stage, (*why)?)))
        {
            let flag = if takes_pictures { "--check-image" } else { "--check-input" };
            say(&stage.labelled(&format!(
                "the model gives {why} on the check's input, so the check judges the scores behind that \
                 answer; `{flag}` gives it inputs like your own"
            )));
        }
        spec.single().map_or(Ok(()), |model| draft.record(&model.stated()?))?;
        draft.ask(reading.request, self.folders.clone());
        Ok((draft, reading.model))
    }

    /// Fails unless a pipeline of this `interface` can be checked on `samples`.
    fn admit_samples(&self, samples: &[Sample], interface: &PipelineInterface) -> Result<()> {
        let first = interface.first();
        for (index, sample) in samples.iter().enumerate() {
            match sample {
                Sample::Picture(_) if first.recipe.is_none() => {
                    return Err(error!(Usage, "the model takes tensors, and no picture")
                        .hint("use `--check-input X.npy`"));
                }
                Sample::Tensors(_) if !first.task.takes_tensors => {
                    return Err(error!(Usage, "a model for `{}` is checked on pictures", first.task)
                        .hint("use `--check-image`"));
                }
                Sample::Tensors(tensors) => Port::check_all(&first.inputs, tensors)?,
                Sample::Picture(picture) => {
                    let named = |error: report::Error| {
                        self.check_image
                            .get(index)
                            .into_iter()
                            .fold(error, |error, path| error.within(format!("`{}`", path.display())))
                    };
                    interface.admit_input(Input::Frame(picture.frame())).map_err(named)?;
                }
            }
        }
        Ok(())
    }

    /// The network of `spec`, translated or, where that is allowed, as it is. `samples` fix its dynamic shapes.
    fn translate(&self, spec: &mut Spec, samples: &[Sample]) -> Result<Translated, Refusal> {
        let mut options = spec.options();
        if let Some(Sample::Tensors(tensors)) = samples.first() {
            options.shapes = Some(tensors.iter().map(|tensor| tensor.shape.clone()).collect());
        }
        match tasks::translate(spec, &options) {
            Err(Refusal::Operators(refusal) | Refusal::Other(refusal))
                if refusal.kind == Kind::Unsupported && self.allow_unchecked =>
            {
                let inputs = spec.source.input_ports(&options)?.0;
                let outputs = spec.source.declared_outputs(&options)?;
                let note =
                    format!("it goes to TensorRT as it is, and its answers are not checked, since {refusal}");
                let network =
                    Network::Foreign { onnx: spec.source.self_contained(&inputs)?, inputs, outputs };
                Ok(Translated { network, notes: vec![Note::new(note)], questions: Vec::new() })
            }
            Err(Refusal::Operators(mut refusal)) => {
                if let Some(hint) = &mut refusal.hint {
                    *hint += "\nhint: if the board's TensorRT has these operators, `--allow-unchecked` deploys the model without a check";
                }
                Err(Refusal::Operators(refusal))
            }
            other => other,
        }
    }

    /// Refuses a large model that is sure to exceed `--memory-limit`, before the host runs it.
    /// Any other model is left to the board, which measures its memory.
    fn judge_memory(&self, graph: &graph::Graph) -> Result<()> {
        const SMALL: u64 = 256 << 20;
        let footprint = engine::Cpu::footprint(graph);
        let Some(limit) = self.request.memory_limit.filter(|_| footprint > SMALL) else { return Ok(()) };
        // On a GPU, fp16 halves the figure, and fusing layers may halve it again.
        let least =
            if self.request.backend == Some(engine::Backend::Cpu) { footprint } else { footprint / 4 };
        limit.admit(least, u64::MAX)
    }

    /// The inputs for the check that the user gave.
    fn samples(&self) -> Result<Vec<Sample>> {
        if !self.check_input.is_empty() {
            let tensors = self.check_input.iter().map(|path| npy::read(path)).collect::<Result<_>>()?;
            return Ok(vec![Sample::Tensors(tensors)]);
        }
        self.check_image.iter().map(|path| Ok(Sample::Picture(Picture::open(path, true)?.0))).collect()
    }
}
