//! Our kernel compiler, which users know as `--backend cudnn`. It writes a kernel for every step of a
//! graph. Where cuDNN is installed, its convolutions are timed against ours.
//!
//! `lower`, `fuse` and `schedule` turn the graph into the steps of `ir`. `emit` and `method` write each step's
//! calls, and `chains` offers kernels for several steps at once. `tune` chooses among them all, and `program`
//! lays out memory and runs them.
//!
//! A step is one main operator with the element-wise operators after it, which are its epilogue.
//! A method is one way to compute a step or a chain of steps: a kernel in one configuration, or a cuDNN algorithm.
//! A plan records the methods that tuning chose.

mod affine;
mod arena;
mod attention;
mod bottleneck;
mod calls;
mod ceilings;
mod chains;
mod constants;
mod copies;
mod deformable;
mod depthwise;
mod emit;
mod epilogue;
mod expansion;
mod fuse;
mod gate;
mod group_norms;
mod inlining;
mod ir;
mod joined_layers;
mod key;
mod linear_attention;
mod lines;
mod long_norm;
mod lower;
mod method;
mod narrow_groups;
mod odd_channels;
mod overflow;
mod packed;
mod padding;
mod patch;
mod patterns;
mod pointwise;
mod produce;
mod products;
mod program;
mod projections;
mod prologue;
mod ranking;
mod readers;
mod roundings;
mod rows;
mod schedule;
mod separable;
mod shuffles;
mod specimen;
mod storage;
mod tiling;
mod timer;
mod trial;
mod tune;
mod upsampling;
mod view;
mod weights;
mod writer;

use engine::{Precision, Work};
use graph::{Element, Graph, ValueId};
use nvidia::Version;
use nvidia::cudnn::Cudnn;
use nvidia::driver::{Device, Gpu};
use report::{Context, Kind, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::cache::Variant;
use crate::gpu_engine::Program;
use crate::kernel::{Compiler, Kernel};
use crate::{Artefact, Convolutions, Setup, Status};
use calls::Loader;
pub use ceilings::Ceilings;
use ir::{Schedule, Step};
use method::Method;
use packed::PackedWeights;
use program::Loaded;

/// What a plan depends on: the GPU's limits, and the precision.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The compute capability as one number: 87 for an Orin.
    sm: u32,
    multiprocessors: usize,
    /// The most shared memory that a block can have, in bytes.
    shared_memory: usize,
    /// The most registers that a block can use.
    registers: usize,
    /// Whether floats are stored as fp16. That is also so in an INT8 plan.
    half: bool,
    /// Whether quantised layers compute in INT8.
    int8: bool,
}

impl Target {
    /// The target for a network in `precision` on `device`.
    pub fn new(device: &Device, precision: Precision) -> Self {
        let Device { sm, multiprocessors, shared_memory, registers, .. } = *device;
        // Capped at an Orin's limit, so that what is measured on a larger GPU is what an Orin could run.
        let shared_memory = shared_memory.min(163 << 10);
        Self {
            sm,
            multiprocessors,
            shared_memory,
            registers,
            half: precision.is_half(),
            int8: precision == Precision::Int8,
        }
    }

    /// The type in which floats are stored.
    fn float(&self) -> Element {
        if self.half { Element::Float16 } else { Element::Float32 }
    }

    /// The target for one step. In mixed precision, a convolution that reads fp32 is computed in fp32.
    fn for_step(&self, step: &Step) -> Self {
        let reads_fp32 = step.conv().is_some() && step.inputs[0].element == Element::Float32;
        Self { half: self.half && !reads_fp32, ..*self }
    }

    /// The blocks that fit on one multiprocessor.
    /// A block has `threads` threads and `shared` bytes of shared memory, and a thread has `registers` registers.
    fn resident(&self, threads: usize, registers: usize, shared: usize) -> usize {
        // A thread is counted as having at least 80 registers, and the driver reserves 1 KiB for each block.
        let by_registers = self.registers / (registers.clamp(80, 256).next_multiple_of(8) * threads);
        by_registers.min((self.shared_memory + 1024) / (shared + 1024))
    }

    /// Tensor cores want NHWC. Without them, cuDNN's fast kernels are the NCHW ones.
    fn channels_last(&self) -> bool {
        self.has_tensor_cores()
    }

    /// The axis with stride 1 in a convolution's input and result.
    fn dense_axis(&self) -> usize {
        if self.channels_last() { 1 } else { 3 }
    }

    fn has_tensor_cores(&self) -> bool {
        self.half && self.sm >= 70
    }

    /// Whether the tensor cores are an Orin's, with `mma` and asynchronous copies, and not a Xavier's.
    fn has_mma(&self) -> bool {
        self.half && self.sm >= 80
    }
}

/// Every kernel that tuning `graph` for `target` could compile. This needs no GPU.
pub fn kernels(graph: &Graph, target: &Target) -> Result<Vec<Kernel>> {
    let schedule = schedule::plan(&lower::for_kernels(graph, target)?, target, &[]);
    let jobs = key::candidates(&schedule, target, false);
    let actions: Vec<_> = jobs.iter().flat_map(|job| job.actions(target)).collect();
    let mut seen = std::collections::HashSet::new();
    Ok(calls::kernels(&actions).filter(|kernel| seen.insert(*kernel)).cloned().collect())
}

/// The steps of `graph` for `target`, before tuning joins any of them. This needs no GPU.
pub fn steps(graph: &Graph, target: &Target) -> Result<Vec<Work>> {
    let schedule = schedule::plan(&lower::for_kernels(graph, target)?, target, &[]);
    let jobs = chains::jobs(&schedule, &vec![None; schedule.steps.len()]);
    Ok(jobs.iter().map(|job| job.work(target)).collect())
}

/// The bytes of the weights and the arena of `graph` on a GPU of this `sm`, before tuning. This needs no GPU.
pub fn footprint(graph: &Graph, sm: u32, precision: Precision) -> Result<u64> {
    // An Orin Nano's limits. They bear on the choice of kernels far more than on the layout.
    let device = Device {
        name: String::new(),
        sm,
        multiprocessors: 8,
        integrated: true,
        memory: u64::MAX,
        shared_memory: 163 << 10,
        registers: 64 << 10,
    };
    let target = Target::new(&device, precision);
    Ok(program::footprint(&schedule::plan(&lower::for_kernels(graph, &target)?, &target, &[])))
}

/// The result of tuning.
#[derive(Serialize, Deserialize)]
struct Plan {
    /// The values of the lowered graph that outgrow fp16, and are kept in fp32.
    large_values: Vec<usize>,
    /// The hash of the schedule's layout with those values.
    layout: String,
    /// For each step, the kernel and configuration chosen for it, if there is a choice.
    /// The method of several steps that share one kernel is at the index of the last of them.
    methods: Vec<Option<Method>>,
    /// The hash of the kernel launches and cuDNN calls that `methods` produced when they were tuned.
    calls: String,
    /// Whether independent steps run side by side, on several CUDA streams.
    branches: bool,
    /// The cuDNN that was timed, if any method calls it.
    cudnn: Option<Version>,
}

impl Plan {
    fn parse(payload: &[u8]) -> Result<Self> {
        serde_json::from_slice(payload).context(Kind::Stale, "its cached plan is unreadable")
    }

    /// Rebuilds the schedule that the plan was tuned for.
    /// A plan only names methods, so this is `None` if those methods now produce other calls.
    fn schedule(&self, lowered: &Graph, target: &Target) -> Option<Schedule> {
        let large_values: Vec<ValueId> = self.large_values.iter().copied().map(ValueId).collect();
        let schedule = schedule::plan(lowered, target, &large_values);
        let is_same = self.layout == key::layout(&schedule)
            && self.calls == key::chosen(&schedule, &self.methods, target);
        is_same.then_some(schedule)
    }
}

/// Starts cuDNN for `loader`, unless it runs already, and returns its version.
fn start_cudnn(loader: &mut Loader, setup: &Setup) -> Result<Version> {
    if loader.cudnn.is_none() {
        (setup.status)(Status::Update("loading cuDNN"));
        loader.cudnn = Some(Cudnn::find()?.start(loader.gpu)?);
    }
    Ok(loader.cudnn.as_ref().expect("it was just started").version())
}

/// The values of the `lowered` graph that the setup's samples show to need fp32.
fn large_values(lowered: &Graph, setup: &Setup) -> Result<Vec<ValueId>> {
    if setup.overflowing_samples.is_empty() || setup.precision != Precision::Fp16 {
        return Ok(Vec::new());
    }
    (setup.status)(Status::Step("finding the tensors that overflow"));
    let values = overflow::large_values(lowered, setup.overflowing_samples)?;
    if !values.is_empty() {
        let tensors = report::count(values.len(), "tensor");
        (setup.status)(Status::Note(&format!("fp16 overflows, so the plan keeps {tensors} in fp32")));
    }
    Ok(values)
}

/// Loads the cached plan for `graph` on the GPU, after tuning one if there is none and the setup allows building.
pub(crate) fn open(
    graph: &Graph,
    gpu: &Gpu,
    compiler: &mut Compiler,
    setup: &Setup,
) -> Result<(Box<dyn Program>, Artefact)> {
    let mut target = Target::new(gpu.device(), setup.precision);
    if let Some(sm) = setup.tuning.plan_for_sm {
        ensure!(
            (53..=target.sm).contains(&sm),
            Usage,
            "`--plan-for-sm` must be from 53 to this GPU's {}",
            target.sm
        );
        target.sm = sm;
    }
    ensure!(
        !target.int8 || target.has_mma(),
        Unsupported,
        "our INT8 kernels need sm_80, not sm_{}",
        target.sm
    );
    let lowered = lower::for_kernels(graph, &target)?;
    let layout = key::layout(&schedule::plan(&lowered, &target, &[]));
    let settings = format!("{:?} {} {layout}", setup.tuning.convolutions, target.sm);
    let variant = Variant::new(setup, gpu, "plan", &settings, ("CUDA", compiler.driver().to_string()));
    // The plan that passed the check is used as long as its methods still produce the same calls.
    let mut checked = None;
    if let Some(entry) = variant.checked() {
        let schedule = Plan::parse(&entry.read()?.0).ok().and_then(|plan| plan.schedule(&lowered, &target));
        checked = schedule.map(|schedule| (entry, schedule));
    }
    let (entry, schedule) = match checked {
        Some(checked) => checked,
        None => {
            let schedule = schedule::plan(&lowered, &target, &large_values(&lowered, setup)?);
            let source = key::source(&schedule, &target, setup.tuning.convolutions == Convolutions::All);
            (variant.made_from(&source), schedule)
        }
    };
    let load = |loader: &mut Loader, payload: &[u8]| {
        let plan = Plan::parse(payload)?;
        if let Some(cached) = plan.cudnn {
            ensure!(!setup.without_cudnn, Stale, "it calls cuDNN {cached}, which no longer loads");
            let installed = start_cudnn(loader, setup)?;
            ensure!(installed == cached, Stale, "cuDNN changed from {cached} to {installed}");
        }
        (setup.status)(Status::Update("loading the weights"));
        let key = format!("{} {} {} {}", setup.hash, key::small_constants(graph), plan.layout, plan.calls);
        let packed =
            PackedWeights::of_plan(entry.path(), &key, program::weight_bytes(&schedule), setup.build);
        let mut program = Loaded::new(graph, &schedule, &plan.methods, &target, loader, packed)?;
        program.branches = plan.branches;
        Ok(program)
    };
    let mut loader = Loader { gpu, compiler, cudnn: None };
    let (program, artefact) = entry.load_or_build(setup, "tuned plan", &mut loader, load, |loader| {
        tune(graph, &schedule, &target, loader, setup)
    })?;
    Ok((Box::new(program), artefact))
}

/// Times the methods for `schedule`, and returns the serialised [`Plan`].
fn tune(
    graph: &Graph,
    schedule: &Schedule,
    target: &Target,
    loader: &mut Loader,
    setup: &Setup,
) -> Result<Vec<u8>> {
    let gpu = loader.gpu;
    let footprint = program::footprint(schedule);
    gpu.admit(footprint, "the network's weights and activations")?;
    let uses_cudnn = match setup.tuning.convolutions {
        // cuDNN would hold a layer's whole sums in fp16, where they overflow.
        _ if target.int8 => false,
        Convolutions::Own => false,
        Convolutions::Cudnn => true,
        Convolutions::Auto | Convolutions::Fastest | Convolutions::All => !setup.without_cudnn,
    };
    let version = uses_cudnn.then(|| start_cudnn(loader, setup)).transpose()?;
    let methods = tune::choose(schedule, target, loader, footprint, setup)?;

    let mut program = Loaded::new(graph, schedule, &methods, target, loader, PackedWeights::uncached())?;
    // Time the whole network on one stream, and then on several. Several must save 2% to be used.
    let mut times = [0.0; 2];
    for branches in [false, true] {
        program.branches = branches;
        program.enqueue()?;
        times[usize::from(branches)] = calls::time(gpu, !setup.tuning.no_cuda_graph, || program.enqueue())?;
    }
    let calls_cudnn = methods.iter().flatten().any(|method| method.is_cudnn());
    let cudnn = if calls_cudnn { version } else { None };
    let plan = Plan {
        large_values: schedule.large_values.iter().map(|id| id.0).collect(),
        layout: key::layout(schedule),
        calls: key::chosen(schedule, &methods, target),
        methods,
        branches: times[1] < 0.98 * times[0],
        cudnn,
    };
    Ok(serde_json::to_vec(&plan).expect("a plan is plain data"))
}
