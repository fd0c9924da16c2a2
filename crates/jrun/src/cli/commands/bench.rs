//! `jrun bench`: how long a model takes here, and where the time goes.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Args;
use engine::{Backend, LayerTiming, Precision, Timing, Work, timed};
use release::store::Store;
use release::{Request, choice};
use report::{Context, Result, note, say, table};
use serde::{Deserialize, Serialize};
use tasks::Sample;
use tasks::files::OVERLAY;
use tasks::parameters::Parameters;
use vision::Picture;
use vision::card::Size;

use super::ModelFlags;
use crate::open::child::Launcher;
use crate::open::survey;
use crate::watch;

#[derive(Args)]
pub struct Bench {
    /// The size of the test frame
    #[arg(long, default_value = "1280x720", value_name = "WxH")]
    frame: Size,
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
struct Spread {
    p50: f64,
    p99: f64,
}

impl Spread {
    fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let at = |share: f64| times[((share * times.len() as f64).ceil() as usize).max(1) - 1];
        Self { p50: at(0.5), p99: at(0.99) }
    }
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
    network_ms: Spread,
    /// From decoded pixels, or from tensors, to the task's answer.
    frame_ms: Spread,
    /// The same for each frame of a video, where the next one's upload overlaps the network.
    stream_ms: Option<Spread>,
    /// Up to the first answer.
    peak_rss_mib: f64,
    frame: Size,
    /// Medians, each stage waited for on its own.
    stages: Vec<Timing>,
    layers: Vec<LayerTiming>,
    power_mode: Option<String>,
    gpu_clock_mhz: Option<u64>,
    temperature_c: Option<f64>,
}

impl Bench {
    pub fn run(mut self, json: bool) -> Result<bool> {
        self.flags.options.is_only_timed = true;
        let tried = if self.all_backends {
            self.usable()?.into_iter().map(on_its_own).collect::<Result<_>>()?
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
        let (system, libraries) = (survey::system()?, survey::all(&launcher, options.device));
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
            let (start, mut results) = (Instant::now(), Vec::new());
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

    fn spread(&self, mut work: impl FnMut() -> Result<()>) -> Result<Spread> {
        let once = || {
            let start = Instant::now();
            work().map(|()| start.elapsed().as_secs_f64() * 1e3)
        };
        self.repeat(once).map(Spread::of)
    }

    fn measure(&self) -> Result<Figures> {
        let store = Store::locate()?;
        let mut session = self.flags.load(&store, &self.flags.origin(&store, None)?)?;
        let opened = crate::cli::START.elapsed() - session.proving;
        let (pipeline, frame, parameters) =
            (&mut session.pipeline, test_frame(self.frame)?, Parameters::default());
        let sample = pipeline.interface().example(|| frame);
        let (on_gpu, first) = (!pipeline.preprocesses_on_the_cpu(), Instant::now());
        let mut prediction =
            watch::during("running the network", || pipeline.predict(sample.input(), &parameters))?;
        let (cold_start_ms, peak_rss_mib) = ((opened + first.elapsed()).as_secs_f64() * 1e3, peak_rss_mib());

        let frame_ms = self.spread(|| pipeline.predict_into(sample.input(), &parameters, &mut prediction))?;
        let mut ahead = None;
        let in_stream = |frame| {
            self.spread(|| {
                pipeline.predict_in_stream(frame, &parameters, &mut ahead, || Some(frame)).map(drop)
            })
        };
        let picture = if let Sample::Picture(picture) = &sample { Some(picture) } else { None };
        let stream_ms = picture.map(Picture::frame).filter(|_| on_gpu).map(in_stream).transpose()?;
        let network_ms = self.spread(|| pipeline.engine().run())?;
        let system = survey::system()?;
        let jpeg = picture.map(Picture::jpeg).transpose()?;
        let file = pipeline.interface().files().into_iter().find(|file| file.kind != OVERLAY);
        let codec = (0..9).map(|_| {
            let mut times = Vec::new();
            jpeg.iter()
                .try_for_each(|jpeg| timed(&mut times, "decode", || Picture::decode(jpeg, true).map(drop)))?;
            file.iter().try_for_each(|&file| {
                timed(&mut times, "encode", || prediction.file(file, None).map(drop))
            })?;
            Ok(times)
        });
        let mut stages = medians(&codec.collect::<Result<Vec<_>>>()?);
        let place = usize::from(jpeg.is_some());
        stages.splice(
            place..place,
            medians(&self.repeat(|| pipeline.stages(sample.input(), &mut prediction))?),
        );
        let layers = if self.layers { pipeline.engine().layers()? } else { Vec::new() };
        if self.layers && layers.is_empty() {
            note(format!("the {} backend cannot time its layers; `--backend cudnn` can", session.backend()));
        }
        Ok(Figures {
            model: session.name().to_owned(),
            backend: session.backend(),
            precision: session.verdict.precision,
            prepare_s: session.verdict.prepare_s,
            cold_start_ms,
            network_ms,
            frame_ms,
            stream_ms,
            peak_rss_mib,
            frame: self.frame,
            stages,
            layers,
            power_mode: system.power_mode,
            gpu_clock_mhz: system.gpu_clock_hz.map(|hz| hz / 1_000_000),
            temperature_c: system.temperature_c,
        })
    }
}

fn medians(runs: &[Vec<Timing>]) -> Vec<Timing> {
    let median = |(index, first): (usize, &Timing)| Timing {
        ms: Spread::of(runs.iter().map(|run| run[index].ms).collect()).p50,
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
fn on_its_own(backend: Backend) -> Result<Option<Figures>> {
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
    let spread = |spread: Spread| format!("{:.3} ms (p99 {:.3})", spread.p50, spread.p99);
    let mut rows = vec![
        row(&all[0].model, &|f| format!("{} {}", f.backend, f.precision)),
        row("prepare", &|f| format!("{:.1} s", f.prepare_s)),
        row("cold start", &|f| format!("{:.0} ms", f.cold_start_ms)),
        row("network", &|f| spread(f.network_ms)),
        row(&format!("{} frame", all[0].frame), &|f| spread(f.frame_ms)),
    ];
    for stage in &all[0].stages {
        let cell = |f: &Figures| {
            f.stages
                .iter()
                .find(|own| own.name == stage.name)
                .map_or("-".into(), |own| format!("{:.3} ms", own.ms))
        };
        rows.push(row(&format!("  {}", stage.name), &cell));
    }
    if all.iter().any(|f| f.stream_ms.is_some()) {
        rows.push(row("frame of a video", &|f| f.stream_ms.map_or("-".into(), spread)));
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
