//! `jrun bench`: how long a model takes here, and where the time goes.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use board::choice;
use clap::Args;
use engine::{Backend, LayerTiming, Precision, Timing, Work, timed};
use pipeline::{Pipeline, Stream};
use release::Request;
use release::store::Store;
use report::{Context, Result, note, say, table};
use serde::{Deserialize, Serialize};
use tasks::files::OVERLAY;
use tasks::parameters::Parameters;
use tasks::{Input, Moment, Sample};
use vision::card::Size;
use vision::{Frame, Picture};

use super::ModelFlags;
use crate::open::child::Launcher;
use crate::open::survey;
use crate::watch;

#[derive(Args)]
pub struct Bench {
    /// The size of the test frame
    #[arg(long, default_value = "1280x720", value_name = "WxH")]
    frame: Size,
    /// Time this picture, in place of the test frame; a pipeline's time depends on what is in it
    #[arg(long, value_name = "PICTURE", conflicts_with = "frame")]
    input: Option<PathBuf>,
    /// How often to run each part [default: 200, or what fits in 3 seconds]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Also time each layer (cuDNN backend)
    #[arg(long)]
    layers: bool,
    /// Time every usable backend, the CPU included, each in a process of its own
    #[arg(long, conflicts_with = "backend")]
    all_backends: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Percentiles {
    p50: f64,
    p99: f64,
}

impl Percentiles {
    fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let at = |share: f64| times[((share * times.len() as f64).ceil() as usize).max(1) - 1];
        Self { p50: at(0.5), p99: at(0.99) }
    }
}

#[derive(Serialize, Deserialize)]
struct NetworkTime {
    stage: String,
    batch: usize,
    ms: f64,
    /// How many frames or crops the stage ran on for the timed frame.
    inputs: u64,
}

/// Times are the wall clock's and include the wait for the GPU.
#[derive(Serialize, Deserialize)]
struct Figures {
    model: String,
    backend: Backend,
    precision: Precision,
    /// Building the engine or tuning the plan, when that was last done.
    prepare_s: f64,
    /// From the process's start to the first answer, less any preparing.
    cold_start_ms: f64,
    /// The time of the network alone. For a pipeline, it is that of the first stage's.
    network_ms: Percentiles,
    /// Each stage's network at each of its batch sizes, if there is more than one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    networks: Vec<NetworkTime>,
    /// From decoded pixels, or from tensors, to the task's answer.
    frame_ms: Percentiles,
    /// The time for each frame of a video, where the next frame's upload overlaps the network.
    stream_ms: Option<Percentiles>,
    /// The peak resident memory up to the first answer.
    peak_rss_mib: f64,
    frame: Size,
    /// The median time of each step, measured with a wait for the GPU after each.
    stages: Vec<Timing>,
    layers: Vec<LayerTiming>,
    power_mode: Option<String>,
    gpu_clock_mhz: Option<u64>,
    temperature_c: Option<f64>,
}

impl Bench {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(mut self, json: bool) -> Result<bool> {
        self.flags.options.is_only_timed = true;
        let tried = if self.all_backends {
            self.usable()?.into_iter().map(measure_in_child).collect::<Result<_>>()?
        } else {
            vec![Some(self.measure()?)]
        };
        let ok = !tried.is_empty() && tried.iter().all(Option::is_some);
        let all: Vec<_> = tried.into_iter().flatten().collect();
        if json {
            all.iter().try_for_each(|figures| say(serde_json::json!(figures).to_string()))?;
        } else if !all.is_empty() {
            say(text(&all))?;
        }
        Ok(ok)
    }

    /// The backends that have what they need here. Each of the others gets a note.
    fn usable(&self) -> Result<Vec<Backend>> {
        let store = Store::locate()?;
        let origin = self.flags.origin(&store, None)?;
        let manifest = origin.release().map(|release| &release.manifest);
        let folders = manifest.map(|manifest| manifest.folders.clone()).unwrap_or_default();
        let options = &self.flags.options;
        let launcher = Launcher::new(std::env::current_exe()?, folders, store, options.timeout);
        let system = survey::system()?;
        let libraries = survey::all(&launcher, options.device);
        let foreign = manifest.is_some_and(|manifest| manifest.unchecked.is_some());
        let usable = |&backend: &Backend| {
            let request = Request { backend: Some(backend), ..options.request.clone() };
            let Err(why) = choice::choose(&system, &libraries, &request, foreign) else { return true };
            note(why.message + &why.hint.map(|fix| format!("\nhint: {fix}")).unwrap_or_default());
            false
        };
        Ok([Backend::Tensorrt, Backend::Cudnn, Backend::Cpu].into_iter().filter(usable).collect())
    }

    /// Repeats `work` after a warm-up, and gives what each run gave.
    fn repeat<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
        let mut series = |most: usize, budget: Duration| -> Result<Vec<T>> {
            let start = Instant::now();
            let mut results = Vec::new();
            while results.len() < most && (results.is_empty() || start.elapsed() < budget) {
                results.push(watch::during("running the network", &mut work)?);
            }
            Ok(results)
        };
        series(20, Duration::from_millis(500))?;
        match self.runs {
            Some(runs) => series(runs as usize, Duration::MAX),
            None => series(200, Duration::from_secs(3)),
        }
    }

    fn percentiles(&self, mut work: impl FnMut() -> Result<()>) -> Result<Percentiles> {
        let once = || {
            let start = Instant::now();
            work().map(|()| start.elapsed().as_secs_f64() * 1e3)
        };
        self.repeat(once).map(Percentiles::of)
    }

    /// The time of each stage's network at each of its batch sizes. `inputs` is each stage's count for one frame.
    fn networks(&self, pipeline: &mut Pipeline, inputs: &[u64]) -> Result<Vec<NetworkTime>> {
        let mut times = Vec::new();
        for (stage, &inputs) in pipeline.stages().iter_mut().zip(inputs) {
            let name = stage.interface().name.to_string();
            for network in stage.networks() {
                let ms = self.percentiles(|| network.engine.run())?.p50;
                times.push(NetworkTime { stage: name.clone(), batch: network.batch, ms, inputs });
            }
        }
        Ok(times)
    }

    /// The time of each frame of a video that shows `frame` throughout.
    fn in_stream(&self, pipeline: &mut Pipeline, frame: Frame) -> Result<Percentiles> {
        let parameters = Parameters::default();
        let view = pipeline.interface().default_view();
        let mut stream = Stream::default();
        let mut uploaded = None;
        self.percentiles(|| {
            let request = pipeline::Request {
                stream: Some((&mut stream, Moment { number: 0, time: Duration::ZERO })),
                surface: uploaded.take(),
                ..pipeline::Request::new(Input::Frame(frame), &parameters, view)
            };
            pipeline.answer_and_upload(request, || Some(frame)).map(|(_, surface)| uploaded = surface)
        })
    }

    fn measure(&self) -> Result<Figures> {
        let store = Store::locate()?;
        let origin = self.flags.origin(&store, None)?;
        let mut session = self.flags.load(&store, &origin)?;
        let opened = crate::cli::START.elapsed() - session.proving;
        let pipeline = &mut session.pipeline;
        let interface = pipeline.interface().clone();
        let sample = match &self.input {
            Some(path) => Sample::Picture(Picture::open(path, true)?.0),
            None => test_frame(self.frame).map(|frame| interface.example(|| frame))?,
        };
        interface.admit_input(sample.input())?;
        let picture = if let Sample::Picture(picture) = &sample { Some(picture) } else { None };
        let parameters = Parameters::default();
        let request = |spare| pipeline::Request {
            spare,
            ..pipeline::Request::new(sample.input(), &parameters, interface.default_view())
        };
        let first = Instant::now();
        let prediction = watch::during("running the network", || pipeline.answer(request(None)))?;
        let cold_start_ms = (opened + first.elapsed()).as_secs_f64() * 1e3;
        let peak_rss_mib = peak_rss_mib();
        let inputs: Vec<u64> = pipeline.counts().iter().map(|counts| counts.inputs()).collect();

        let mut spare = None;
        let frame_ms =
            self.percentiles(|| pipeline.answer(request(spare.take())).map(|answer| spare = Some(answer)))?;
        let stream_ms = match picture {
            Some(picture) if pipeline.preprocesses_on_a_gpu() => {
                Some(self.in_stream(pipeline, picture.frame())?)
            }
            _ => None,
        };
        let network_ms = self.percentiles(|| pipeline.stages()[0].engine().run())?;
        let has_several = pipeline.stages().iter_mut().map(|stage| stage.networks().len()).sum::<usize>() > 1;
        let networks = if has_several { self.networks(pipeline, &inputs)? } else { Vec::new() };
        let system = survey::system()?;
        let jpeg = picture.map(Picture::jpeg).transpose()?;
        let file = interface.files(interface.default_view()).into_iter().find(|file| file.kind != OVERLAY);
        let codec = (0..9).map(|_| {
            let mut times = Vec::new();
            if let Some(jpeg) = &jpeg {
                timed(&mut times, "decode", || Picture::decode(jpeg, true).map(drop))?;
            }
            if let Some(file) = &file {
                timed(&mut times, "encode", || prediction.file(file, None).map(drop))?;
            }
            Ok(times)
        });
        let mut stages = medians(&codec.collect::<Result<Vec<_>>>()?);
        // The pipeline's steps go between "decode", if there is one, and "encode".
        let place = usize::from(jpeg.is_some());
        let profile = || {
            let (answer, times) = pipeline.profile(request(spare.take()))?;
            spare = Some(answer);
            Ok(times)
        };
        stages.splice(place..place, medians(&self.repeat(profile)?));
        let layers = if self.layers { layers(pipeline)? } else { Vec::new() };
        Ok(Figures {
            model: session.name().to_owned(),
            backend: session.verdicts[0].backend,
            precision: session.verdicts[0].precision,
            prepare_s: session.verdicts.iter().map(|verdict| verdict.prepare_s).sum(),
            cold_start_ms,
            network_ms,
            networks,
            frame_ms,
            stream_ms,
            peak_rss_mib,
            frame: match picture {
                Some(picture) if self.input.is_some() => picture.size(),
                _ => self.frame,
            },
            stages,
            layers,
            power_mode: system.power_mode,
            gpu_clock_mhz: system.gpu_clock_hz.map(|hz| hz / 1_000_000),
            temperature_c: system.temperature_c,
        })
    }
}

/// The layers of each stage's network for a batch of 1.
fn layers(pipeline: &mut Pipeline) -> Result<Vec<LayerTiming>> {
    let is_pipeline = pipeline.interface().is_pipeline;
    let mut all = Vec::new();
    for stage in pipeline.stages() {
        let mut of_stage = stage.engine().layers()?;
        let name = &stage.interface().name;
        if of_stage.is_empty() {
            note(format!("the backend of `{name}` cannot time its layers; `--backend cudnn` can"));
        }
        if is_pipeline {
            for layer in &mut of_stage {
                layer.work.name.insert_str(0, &format!("{name}: "));
            }
        }
        all.extend(of_stage);
    }
    Ok(all)
}

fn medians(runs: &[Vec<Timing>]) -> Vec<Timing> {
    let median = |(index, first): (usize, &Timing)| Timing {
        ms: Percentiles::of(runs.iter().map(|run| run[index].ms).collect()).p50,
        ..first.clone()
    };
    runs[0].iter().enumerate().map(median).collect()
}

/// The built-in photo, repeated to fill `size`. Zeros would run faster than real pixels do.
fn test_frame(size: Size) -> Result<Picture> {
    let photo = Picture::built_in();
    let rows = photo.pixels().chunks(3 * photo.size().width).cycle().take(size.height);
    Picture::new(
        size.width,
        size.height,
        rows.flat_map(|row| row.iter().copied().cycle().take(3 * size.width)).collect(),
    )
}

fn peak_rss_mib() -> f64 {
    report::memory::figure("/proc/self/status", "VmHWM").unwrap_or(0) as f64 / f64::from(1 << 20)
}

/// Runs this command again on `backend`. If that fails, it has said why on stderr.
fn measure_in_child(backend: Backend) -> Result<Option<Figures>> {
    let arguments = std::env::args_os().skip(1).filter(|word| word != "--all-backends" && word != "--json");
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).args(["--json", "--backend", &backend.to_string()]).stderr(Stdio::inherit());
    let output = command.output()?;
    if !output.status.success() {
        note(format!("the {backend} backend failed ({})", output.status));
        return Ok(None);
    }
    let text = String::from_utf8_lossy(&output.stdout);
    serde_json::from_str(text.lines().last().unwrap_or_default())
        .context(report::Kind::Failed, "cannot read a backend's figures")
}

fn text(all: &[Figures]) -> String {
    let row = |name: &str, cell: &dyn Fn(&Figures) -> String| {
        [vec![name.to_owned()], all.iter().map(cell).collect()].concat()
    };
    let percentiles =
        |percentiles: Percentiles| format!("{:.3} ms (p99 {:.3})", percentiles.p50, percentiles.p99);
    let mut rows = vec![
        row(&all[0].model, &|f| format!("{} {}", f.backend, f.precision)),
        row("prepare", &|f| format!("{:.1} s", f.prepare_s)),
        row("cold start", &|f| format!("{:.0} ms", f.cold_start_ms)),
        row("network", &|f| percentiles(f.network_ms)),
    ];
    let most_networks = all.iter().map(|f| &f.networks).max_by_key(|networks| networks.len());
    for NetworkTime { stage, batch, inputs, .. } in most_networks.into_iter().flatten() {
        let cell = |f: &Figures| {
            let network =
                f.networks.iter().find(|network| network.stage == *stage && network.batch == *batch);
            network.map_or("-".into(), |network| format!("{:.3} ms", network.ms))
        };
        rows.push(row(&format!("  {stage} ({inputs} in this frame), batch of {batch}"), &cell));
    }
    rows.push(row(&format!("{} frame", all[0].frame), &|f| percentiles(f.frame_ms)));
    for stage in &all[0].stages {
        let cell = |f: &Figures| {
            f.stages
                .iter()
                .find(|timing| timing.name == stage.name)
                .map_or("-".into(), |timing| format!("{:.3} ms", timing.ms))
        };
        rows.push(row(&format!("  {}", stage.name), &cell));
    }
    if all.iter().any(|f| f.stream_ms.is_some()) {
        rows.push(row("frame of a video", &|f| f.stream_ms.map_or("-".into(), percentiles)));
    }
    rows.push(row("peak memory", &|f| format!("{:.0} MiB", f.peak_rss_mib)));
    let known = |value: Option<String>| value.unwrap_or_else(|| "unknown".into());
    rows.push(row("power mode", &|f| known(f.power_mode.clone())));
    rows.push(row("GPU clock", &|f| known(f.gpu_clock_mhz.map(|mhz| format!("{mhz} MHz")))));
    rows.push(row("temperature", &|f| known(f.temperature_c.map(|celsius| format!("{celsius:.0} C")))));
    let layers: Vec<_> = all.iter().flat_map(|figures| layer_rows(&figures.layers)).collect();
    [table(&rows), table(&layers)].join("\n\n").trim_end().to_owned()
}

/// Each layer's time, multiply-adds and bytes, and their totals.
fn layer_rows(layers: &[LayerTiming]) -> Vec<Vec<String>> {
    let row = |LayerTiming { work, ms }: &LayerTiming| {
        vec![
            format!("{:8.1} us", ms * 1e3),
            format!("{:9.2} M multiply-adds", work.multiply_adds as f64 / 1e6),
            format!("{:8.2} MB", work.bytes as f64 / 1e6),
            work.method.clone(),
            work.name.clone(),
        ]
    };
    if layers.is_empty() {
        return Vec::new();
    }
    let work = Work {
        name: report::count(layers.len(), "layer"),
        method: "total".into(),
        multiply_adds: layers.iter().map(|layer| layer.work.multiply_adds).sum(),
        bytes: layers.iter().map(|layer| layer.work.bytes).sum(),
    };
    let total = LayerTiming { work, ms: layers.iter().map(|layer| layer.ms).sum() };
    layers.iter().chain([&total]).map(row).collect()
}
