//! The TensorRT backend: lowers the graph for the version at hand, builds an engine and caches it.

use backend::Precision;
use graph::export::{self, Exported, Format, Ports};
use graph::{EXACT_IN_FP16, Element, Graph, Op, Port};
use nvidia::driver::{Address, Buffer, Gpu};
use nvidia::tensorrt::{Engine, Job, TensorRt, Type};
use report::{Error, Kind, Result, ensure, error};

use crate::cache::{self, Entry};
use crate::pipeline::Program;
use crate::{Artefact, Network, Setup, Status};

struct Loaded {
    engine: Engine,
    inputs: Vec<(Address, Port)>,
    outputs: Vec<(Address, Port)>,
    _memory: Vec<Buffer>,
}

pub(crate) fn open(gpu: &Gpu, setup: &Setup) -> Result<(Box<dyn Program>, Artefact)> {
    if let (Network::Graph(graph), Precision::Fp16) = (setup.network, setup.precision) {
        positions_fit_fp16(graph)?;
    }
    (setup.status)(Status::Update("loading TensorRT"));
    let tensorrt = TensorRt::find()?;
    if matches!(setup.network, Network::Foreign { .. }) {
        tensorrt.register_plugins()?;
    }
    // Older libraries do not tell their build number, so the size of the file stands in for it.
    let file = tensorrt.file().canonicalize().unwrap_or_default();
    let size = file.metadata().map_or(0, |file| file.len());
    let version = ("TensorRT", format!("{} ({size} bytes)", tensorrt.version()));
    let entry = Entry::for_model(setup, gpu, "engine", "", version.clone());
    let timings = Entry::new(setup.cache.join("tensorrt.timings"), &[version, ("GPU", cache::describe(gpu))]);
    let (loaded, artefact) = entry.load_or_build(
        setup,
        "TensorRT engine",
        &mut (),
        |(), plan| load(&tensorrt, gpu, plan, setup),
        |()| build(&tensorrt, gpu, &timings, setup),
    )?;
    Ok((Box::new(loaded), artefact))
}

/// An ArgMax's result travels as a float, which TensorRT may hold in fp16 and so round to a neighbour.
fn positions_fit_fp16(graph: &Graph) -> Result<()> {
    for node in graph.nodes() {
        let Op::ArgMax { axis } = node.op else { continue };
        let count = graph.shape(node.inputs[0])[axis];
        if count > EXACT_IN_FP16 as usize {
            return Err(error!(
                Unsupported,
                "ArgMax `{}` chooses among {count}, and TensorRT's fp16 is exact only up to {EXACT_IN_FP16}",
                node.name
            )
            .hint("use `--precision fp32`, or stop before the ArgMax with `--output`"));
        }
    }
    Ok(())
}

/// A quarter of what the system could give, so that a build does not starve the robot. On a
/// Jetson only `MemAvailable` tells: the driver's own figure leaves out reclaimable cache.
fn workspace(gpu: &Gpu) -> Result<usize> {
    let meminfo = fs_err::read_to_string("/proc/meminfo").unwrap_or_default();
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    let available = match line.and_then(report::parse_bytes).filter(|_| gpu.device().integrated) {
        Some(available) => available,
        None => gpu.free_memory()?,
    };
    let usual = (available / 4).clamp(16 << 20, 2 << 30);
    Ok(gpu.headroom().map_or(usual, |left| usual.min(left / 4)) as usize)
}

fn build(tensorrt: &TensorRt, gpu: &Gpu, timings: &Entry, setup: &Setup) -> Result<Vec<u8>> {
    let (version, half) = (tensorrt.version(), setup.precision == Precision::Fp16);
    let Exported { bytes, origins } = match setup.network {
        Network::Graph(graph) => {
            let (lowered, opset) = graph::rewrite::for_tensorrt(graph, (version.0, version.1), half)?;
            export::write(&lowered, Format { opset, ports: Ports::Float, half: half && version.0 >= 11 })
        }
        Network::Foreign { onnx, .. } => {
            ensure!(
                !half || version.0 < 11,
                Unsupported,
                "TensorRT 11 takes an unchecked model's precision from its file"
            );
            Exported { bytes: onnx.clone(), origins: Vec::new() }
        }
    };
    let known = timings.read().map(|(timings, _)| timings).unwrap_or_default();
    let mut job = Job {
        onnx: &bytes,
        origins: &origins,
        half,
        workspace: workspace(gpu)?,
        libraries: false,
        timings: &known,
    };
    let (precision, workspace) = (setup.precision, report::bytes(job.workspace as u64));
    (setup.status)(Status::Step(&format!(
        "building the TensorRT {version} engine ({precision}, {workspace} workspace); this can take minutes"
    )));
    let built = match tensorrt.build(gpu, &job) {
        Err(first) if first.kind == Kind::Failed && tensorrt.can_drop_libraries() => {
            (setup.status)(Status::Note(&format!("trying again with cuDNN and cuBLAS tactics: {first}")));
            job.libraries = true;
            tensorrt.build(gpu, &job)?
        }
        other => other?,
    };
    if built.timings.len() > known.len() {
        timings.write(&built.timings, false)?;
    }
    Ok(built.engine)
}

fn load(tensorrt: &TensorRt, gpu: &Gpu, plan: &[u8], setup: &Setup) -> Result<Loaded> {
    (setup.status)(Status::Update("loading the engine"));
    let free = gpu.free_memory()?;
    let mut engine = tensorrt.load(gpu, plan).map_err(|error| match error.kind {
        Kind::Failed => Error { kind: Kind::Stale, ..error },
        _ => error,
    })?;
    // TensorRT allocates for itself, so what it took is measured.
    gpu.charge(free.saturating_sub(gpu.free_memory()?).max(plan.len() as u64), "the TensorRT engine")?;

    let mut memory = Vec::new();
    let mut slots = Vec::new();
    for port in engine.ports() {
        let element = match port.element {
            Type::Float32 => Element::Float32,
            Type::Float16 => Element::Float16,
            Type::Int8 => Element::Int8,
            Type::Int32 => Element::Int32,
            Type::Bool => Element::Bool,
            Type::Uint8 => Element::Uint8,
            Type::Int64 => Element::Int64,
        };
        let slot = Port { name: port.name.clone(), element, shape: port.shape.clone() };
        let buffer = gpu.allocate(slot.elements() * element.size(), &format!("`{}`", port.name))?;
        slots.push((port.is_input, buffer.address(), slot));
        memory.push(buffer);
    }
    engine.bind(memory.iter().map(Buffer::address).collect())?;

    // The engine has its own order. Export gives an output that repeats a name trailing underscores.
    let mut find = |wanted: &Port, is_input: bool| {
        let named = |(input, _, slot): &(bool, Address, Port)| {
            *input == is_input
                && slot
                    .name
                    .strip_prefix(&wanted.name)
                    .is_some_and(|rest| rest.bytes().all(|byte| byte == b'_'))
        };
        let at = (0..slots.len()).filter(|&at| named(&slots[at])).min_by_key(|&at| slots[at].2.name.len());
        let (_, address, slot) =
            slots.remove(at.ok_or_else(|| error!(Failed, "the engine lacks `{}`", wanted.name))?);
        ensure!(
            slot.elements() == wanted.elements(),
            Failed,
            "the engine's `{}` has shape {:?}, not {:?}",
            slot.name,
            slot.shape,
            wanted.shape
        );
        Ok((address, Port { element: slot.element, ..wanted.clone() }))
    };
    let inputs = setup.network.inputs().iter().map(|port| find(port, true)).collect::<Result<_>>()?;
    let outputs = setup.network.outputs().iter().map(|port| find(port, false)).collect::<Result<_>>()?;
    Ok(Loaded { engine, inputs, outputs, _memory: memory })
}

impl Program for Loaded {
    fn inputs(&self) -> &[(Address, Port)] {
        &self.inputs
    }

    fn outputs(&self) -> &[(Address, Port)] {
        &self.outputs
    }

    fn enqueue(&self) -> Result<()> {
        self.engine.enqueue()
    }
}
