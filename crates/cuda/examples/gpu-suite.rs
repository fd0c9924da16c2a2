//! The shared cases and a leak check, for a machine that has a real GPU but no checkout.

use std::num::NonZeroUsize;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use clap::{Args, Parser};
use engine::{Backend, Engine, Network, Precision};
use graph::import::{Options, Source};
use graph::{Graph, Tensor};
use jdeploy_cuda::{Setup, Status, Tuning};
use nvidia::driver::Gpu;
use report::{Result, bytes, error};
use testkit::cases::{self, Tally};

/// What allocators may take in the end without that being a leak.
const MOST_GROWTH: u64 = 8 << 20;
const WARM_UP: usize = 10;

#[derive(Parser)]
enum Command {
    /// Run a folder of cases, and fail if one is wrong
    Cases {
        folder: PathBuf,
        #[command(flatten)]
        extent: Extent,
        #[command(flatten)]
        choice: Choice,
    },
    /// Open, run and drop a model many times, and fail if memory grows
    Cycles {
        model: PathBuf,
        #[arg(long, default_value = "200", value_parser = clap::value_parser!(u32).range(WARM_UP as i64 + 1..))]
        count: u32,
        #[command(flatten)]
        choice: Choice,
    },
}

#[derive(Args)]
struct Extent {
    /// Take only every Nth case
    #[arg(long, value_name = "N", default_value = "1")]
    every: NonZeroUsize,
    /// Leave out the first N cases. With --every, this shares a folder among processes
    #[arg(long, value_name = "N", default_value = "0")]
    skip: usize,
    /// Start no case after so long. Each operator has a turn before any has a second
    #[arg(long, value_name = "N")]
    seconds: Option<u64>,
    /// Also run so many random graphs
    #[arg(long, value_name = "N", default_value = "0")]
    random: usize,
    /// Cases to run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Print each case's result and time as it ends
    #[arg(long)]
    verbose: bool,
}

#[derive(Args)]
struct Choice {
    #[arg(long)]
    backend: Backend,
    #[arg(long, default_value = "fp16")]
    precision: Precision,
    /// The folder for plans and kernels [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    tuning: Tuning,
}

impl Choice {
    /// Opens `graph`. It is an error if one of our kernels was wrong, though the tuner found another.
    fn open(&self, graph: &Graph, scratch: &Path) -> Result<Box<dyn Engine>> {
        let wrong = Mutex::new(Vec::new());
        let (backend, _) = jdeploy_cuda::open(&Setup {
            network: &Network::Graph(graph.clone()),
            hash: &fingerprint(graph),
            without_cudnn: false,
            backend: self.backend,
            precision: self.precision,
            device: 0,
            memory_limit: None,
            tuning: self.tuning.clone(),
            cache: self.cache.as_deref().unwrap_or(scratch).to_owned(),
            build: true,
            checked: None,
            overflowing_samples: &[],
            status: &|status| match status {
                Status::WrongKernel(note) => wrong.lock().unwrap().push(note.to_owned()),
                Status::Note(note) => eprintln!("note: {note}"),
                _ => {}
            },
        })?;
        let wrong = wrong.into_inner().unwrap();
        if wrong.is_empty() { Ok(backend) } else { Err(error!(Failed, "{}", wrong.join("; "))) }
    }
}

/// Covers the weights too, since an engine holds them.
fn fingerprint(graph: &Graph) -> String {
    let mut all =
        format!("{:?}", (graph.inputs(), graph.nodes(), graph.outputs(), graph.output_values())).into_bytes();
    for &id in graph.nodes().iter().flat_map(|node| &node.inputs).chain(graph.output_values()) {
        all.extend(graph.constant(id).into_iter().flat_map(|data| data.iter().flat_map(|x| x.to_le_bytes())));
    }
    report::sha256(&all)
}

fn run_cases(cases: &[cases::Case], extent: &Extent, choice: &Choice, scratch: &Path) -> bool {
    let tolerance = if choice.precision.is_half() { cases::FP16 } else { cases::FP32 };
    let infer = |graph: &Graph, inputs: &[Tensor]| choice.open(graph, scratch)?.infer(inputs.to_vec());
    let (next, total) = (AtomicUsize::new(0), Mutex::new(Tally::default()));
    let (start, count) = (Instant::now(), cases.len() + extent.random);
    let in_time = || extent.seconds.is_none_or(|seconds| start.elapsed().as_secs() < seconds);
    let work = || {
        let queue = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in queue.take_while(|&index| index < count && in_time()) {
            let began = Instant::now();
            let mut tally = cases::run(cases.get(index), tolerance, infer);
            if let Some(seed) = index.checked_sub(cases.len()) {
                match catch_unwind(|| cases::random::check(seed..seed + 1, tolerance, infer)) {
                    Ok(()) => tally.passed.push(format!("seed {seed}")),
                    Err(_) => tally.wrong.push(format!("the random graph of seed {seed}")),
                }
            }
            // Said at once, in case a later case hangs or crashes.
            tally.wrong.iter().for_each(|fault| eprintln!("wrong: {fault}"));
            if extent.verbose {
                let seconds = began.elapsed().as_secs_f32();
                tally.passed.iter().for_each(|name| eprintln!("passed: {name} ({seconds:.1} s)"));
                for (reason, names) in &tally.refused {
                    eprintln!("refused: {}: {reason}", names[0]);
                }
            }
            let mut total = total.lock().unwrap();
            total.passed.extend(tally.passed);
            total.wrong.extend(tally.wrong);
            for (reason, names) in tally.refused {
                total.refused.entry(reason).or_default().extend(names);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..extent.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from) {
            std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, work).unwrap();
        }
    });
    let total = total.into_inner().unwrap();
    println!("{total}");
    let run = total.passed.len() + total.wrong.len() + total.refusals();
    if run < count {
        println!("{} of {count} were not started in time", count - run);
    }
    total.wrong.is_empty() && !total.passed.is_empty()
}

fn resident() -> Result<u64> {
    let status = fs_err::read_to_string("/proc/self/status")?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
    kib.map(|kib: u64| kib << 10).ok_or_else(|| error!(Failed, "the kernel does not report resident memory"))
}

fn cycles(model: &Path, count: usize, choice: &Choice, scratch: &Path) -> Result<bool> {
    let (graph, gpu) = (Source::open(model)?.import(&Options::default())?.graph, Gpu::open(0, None)?);
    let inputs: Vec<Tensor> = graph
        .inputs()
        .iter()
        .map(|port| Tensor::new(port.shape.clone(), vec![0.0; port.elements()]))
        .collect();
    let mut readings = Vec::new();
    for cycle in 1..=count {
        choice.open(&graph, scratch)?.infer(inputs.clone())?;
        if [WARM_UP, count].contains(&cycle) {
            let (host, free) = (resident()?, gpu.free_memory()?);
            println!("after {cycle} cycles: host RSS {} KiB, free GPU memory {} KiB", host >> 10, free >> 10);
            readings.push((host, free));
        }
    }
    let (host, device) =
        (readings[1].0.saturating_sub(readings[0].0), readings[0].1.saturating_sub(readings[1].1));
    println!("growth: {} on the host, {} on the GPU", bytes(host), bytes(device));
    Ok(host.max(device) <= MOST_GROWTH)
}

fn main() -> ExitCode {
    let (command, scratch) = (Command::parse(), tempfile::tempdir().expect("a temporary folder"));
    let passed = match command {
        Command::Cases { folder, extent, choice } => {
            let mut all = cases::spread(cases::in_folder(&folder));
            all.retain(|case| choice.precision == Precision::Fp32 || !case.is_exact());
            let all: Vec<_> = all.into_iter().skip(extent.skip).step_by(extent.every.get()).collect();
            run_cases(&all, &extent, &choice, scratch.path())
        }
        Command::Cycles { model, count, choice } => {
            let result = cycles(&model, count as usize, &choice, scratch.path());
            result.inspect_err(|error| eprintln!("error: {error}")).unwrap_or(false)
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
