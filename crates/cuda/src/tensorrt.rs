//! The TensorRT backend: lowers the graph for the version at hand, builds an engine and caches it.

use engine::{Network, Precision};
use graph::export::{self, Exported};
use graph::{Element, Port};
use nvidia::Version;
use nvidia::driver::{Address, Buffer, Gpu};
use nvidia::tensorrt::{BuildOptions, Engine, TensorRt, Type};
use report::{Error, Kind, Result, ensure, error};

use crate::cache::{self, Entry, Variant};
use crate::gpu_engine::Program;
use crate::{Artefact, Setup, Status};

/// A TensorRT engine, with the GPU buffers of its inputs and outputs.
struct Loaded {
    engine: Engine,
    inputs: Vec<(Address, Port)>,
    outputs: Vec<(Address, Port)>,
    _memory: Vec<Buffer>,
}

/// Loads the network's cached TensorRT engine, after building one if there is none and the setup allows building.
pub(crate) fn open(gpu: &Gpu, setup: &Setup) -> Result<(Box<dyn Program>, Artefact)> {
    (setup.status)(Status::Update("loading TensorRT"));
    let tensorrt = TensorRt::find()?;
    if matches!(setup.network, Network::Foreign { .. }) {
        let package = format!("libnvinfer-plugin{}", tensorrt.version().0);
        tensorrt.register_plugins().map_err(|error| {
            error.or_hint(format!(
                "an unchecked model needs TensorRT's plugins: run `sudo apt install {package}`"
            ))
        })?;
    }
    // Older libraries do not tell their build number, so the size of the file stands in for it.
    let file = tensorrt.file().canonicalize().unwrap_or_default();
    let size = file.metadata().map_or(0, |file| file.len());
    let version = ("TensorRT", format!("{} ({size} bytes)", tensorrt.version()));
    let variant = Variant::new(setup, gpu, "engine", "", version.clone());
    // An engine is self-contained, so the one that passed the check is used whichever runner built it.
    let (entry, file) = match variant.checked() {
        Some(entry) => (entry, None),
        None => {
            let file = lower(&tensorrt, setup)?;
            (variant.made_from(&file.bytes), Some(file))
        }
    };
    let timings = Entry::new(setup.cache.join("tensorrt.timings"), &[version, ("GPU", cache::describe(gpu))]);
    let (loaded, artefact) = entry.load_or_build(
        setup,
        "TensorRT engine",
        &mut (),
        |(), plan| load(&tensorrt, gpu, plan, setup),
        |()| {
            build(
                &tensorrt,
                gpu,
                &file.expect("a setup that builds names no checked engine"),
                &timings,
                setup,
            )
        },
    )?;
    Ok((Box::new(loaded), artefact))
}

/// The system's available memory, if the GPU is integrated.
/// The driver reports only the system's free memory there, which counts the page cache as taken.
fn shared_memory_available(gpu: &Gpu) -> Option<u64> {
    if gpu.device().integrated { report::memory::figure("/proc/meminfo", "MemAvailable") } else { None }
}

/// The ONNX file that TensorRT is given.
fn lower(tensorrt: &TensorRt, setup: &Setup) -> Result<Exported> {
    let Version(major, minor, _) = tensorrt.version();
    let half = setup.precision.is_half();
    match setup.network {
        Network::Graph(graph) if setup.precision == Precision::Int8 => {
            export::for_tensorrt(&graph::int8::mark(graph)?, (major, minor), half)
        }
        Network::Graph(graph) => export::for_tensorrt(graph, (major, minor), half),
        Network::Foreign { onnx, .. } => {
            ensure!(
                !half || major < 11,
                Unsupported,
                "TensorRT 11 takes an unchecked model's precision from its file"
            );
            Ok(Exported { bytes: onnx.clone(), origins: Vec::new() })
        }
    }
}

/// Builds a serialised engine from the ONNX `file`, and adds the build's layer timings to the cache entry `timings`.
/// A failed build is tried once more, with cuDNN and cuBLAS or with more memory, where that could help.
fn build(tensorrt: &TensorRt, gpu: &Gpu, file: &Exported, timings: &Entry, setup: &Setup) -> Result<Vec<u8>> {
    let version = tensorrt.version();
    let foreign = matches!(setup.network, Network::Foreign { .. });
    // A build takes only a part of the free memory, so that it does not starve the robot's other programs.
    let available = shared_memory_available(gpu).map_or_else(|| gpu.free_memory(), Ok)?;
    let workspace = (available / 4).clamp(16 << 20, 2 << 30);
    let known = timings.read().map(|(timings, _)| timings).unwrap_or_default();
    let mut options = BuildOptions {
        onnx: &file.bytes,
        origins: &file.origins,
        half: setup.precision.is_half(),
        int8: setup.precision == Precision::Int8,
        workspace: gpu.headroom().map_or(workspace, |left| workspace.min(left / 4)) as usize,
        tactic_memory: (available / 4 * 3).max(64 << 20) as usize,
        // Some plugins of TensorRT 8 build without the libraries, and fail only when they run.
        libraries: foreign && version.0 == 8,
        timings: &known,
    };
    let libraries_could_help = !options.libraries
        && (tensorrt.libraries_serve_layers() || foreign && tensorrt.libraries_serve_plugins());
    let precision = setup.precision;
    let workspace = report::bytes(options.workspace as u64);
    (setup.status)(Status::Building(&format!(
        "building the TensorRT {version} engine ({precision}, {workspace} workspace)"
    )));
    let built = match tensorrt.build(gpu, &options) {
        Err(first) if first.kind == Kind::Failed && libraries_could_help => {
            (setup.status)(Status::Note(&format!("trying again with cuDNN and cuBLAS tactics: {first}")));
            options.libraries = true;
            tensorrt.build(gpu, &options)?
        }
        // On a Jetson the tactics' memory pool also counts the builder's own libraries, which take about 1 GiB.
        Err(first) if first.kind == Kind::Failed && version.0 >= 10 && gpu.device().integrated => {
            (setup.status)(Status::Note(&format!("trying again with all available memory: {first}")));
            options.tactic_memory *= 4;
            tensorrt.build(gpu, &options)?
        }
        other => other?,
    };
    if built.timings.len() > known.len() {
        timings.write(&built.timings, false)?;
    }
    Ok(built.engine)
}

/// Deserialises the engine `plan`, counts it against the memory limit, and allocates its inputs and outputs.
/// An engine that TensorRT cannot deserialise gives a `Stale` error, so that it is built again.
fn load(tensorrt: &TensorRt, gpu: &Gpu, plan: &[u8], setup: &Setup) -> Result<Loaded> {
    (setup.status)(Status::Update("loading the engine"));
    let free = gpu.free_memory()?;
    let available = shared_memory_available(gpu);
    let mut engine = tensorrt.load(gpu, plan).map_err(|error| match error.kind {
        Kind::Failed => Error { kind: Kind::Stale, ..error },
        _ => error,
    })?;
    // TensorRT allocates its own memory, so its use is measured as the fall in free memory.
    // On a Jetson, files that were read meanwhile lower the free memory too, but not the available memory.
    let mut taken = free.saturating_sub(gpu.free_memory()?);
    if let Some((before, after)) = available.zip(shared_memory_available(gpu)) {
        taken = taken.min(before.saturating_sub(after));
    }
    gpu.charge(taken.max(plan.len() as u64), "the TensorRT engine")?;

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

    // The engine orders its ports itself. Our exporter appends underscores to an output whose name is taken.
    // So `find` takes the port with the shortest name that is the wanted name and underscores.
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
