//! Wraps a network that is loaded on the GPU as an [`Engine`] and a [`Plan`], and replays it as one CUDA graph.

use std::rc::Rc;

use engine::device::{Binding, Buffer, Device, Memory, Plan};
use engine::{Engine, LayerTiming};
use graph::{Port, Tensor};
use nvidia::driver::{Address, CudaGraph, Gpu};
use report::Result;

use crate::device::Cuda;
use crate::{Setup, Status};

/// A network that reads and writes dense tensors at fixed places on the GPU.
pub(crate) trait Program {
    /// Each input's place and type, in the model's order.
    fn inputs(&self) -> &[(Address, Port)];

    /// Each output's place and type, in the model's order.
    fn outputs(&self) -> &[(Address, Port)];

    /// Queues one run. The run allocates nothing, so it can be captured as a CUDA graph.
    fn enqueue(&self) -> Result<()>;

    /// The time of each layer, if the program can tell.
    fn layers(&self) -> Result<Vec<LayerTiming>> {
        Ok(Vec::new())
    }
}

/// The memory of one of a program's inputs or outputs.
struct PortMemory {
    gpu: Gpu,
    address: Address,
    /// Owns the memory.
    _program: Rc<dyn Program>,
}

impl Memory for PortMemory {
    fn address(&self) -> Address {
        self.address
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.gpu.upload(self.address + offset as Address, bytes)
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.gpu.download(self.address + offset as Address, bytes)
    }
}

/// A loaded network, ready to run. Fields drop in order, so the CUDA graph goes before what it refers to.
pub(crate) struct GpuEngine {
    /// `None` where kernels are launched one by one.
    graph: Option<CudaGraph>,
    inputs: Vec<Binding>,
    outputs: Vec<Binding>,
    program: Rc<dyn Program>,
    device: Rc<Cuda>,
    /// Holds an output on its way to the host.
    bytes: Vec<u8>,
}

impl GpuEngine {
    /// Runs `program` once on zeros, and then captures it as a CUDA graph unless the setup forbids that.
    pub fn new(device: Rc<Cuda>, program: Rc<dyn Program>, setup: &Setup) -> Result<Self> {
        let gpu = &device.gpu;
        let bind = |(address, port): &(Address, Port)| {
            let memory = PortMemory { gpu: gpu.clone(), address: *address, _program: program.clone() };
            Binding { port: port.clone(), buffer: Buffer::new(memory, port.elements() * port.element.size()) }
        };
        let inputs: Vec<Binding> = program.inputs().iter().map(bind).collect();
        let outputs = program.outputs().iter().map(bind).collect();

        // Libraries allocate on their first run, which a capture forbids.
        (setup.status)(Status::Update("running the network"));
        inputs.iter().try_for_each(|input| device.clear(&input.buffer))?;
        program.enqueue().and_then(|()| gpu.wait())?;
        let graph = match (!setup.tuning.no_cuda_graph).then(|| gpu.capture(|| program.enqueue())) {
            Some(Ok(graph)) => Some(graph),
            Some(Err(error)) => {
                let note = format!("kernels are launched one by one, without a CUDA graph: {error}");
                (setup.status)(Status::Note(&note));
                None
            }
            None => None,
        };
        Ok(Self { graph, inputs, outputs, program, device, bytes: Vec::new() })
    }
}

impl Engine for GpuEngine {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        let ports: Vec<Port> = self.inputs.iter().map(|input| input.port.clone()).collect();
        Port::check_all(&ports, &inputs)?;
        let mut all = self.inputs.iter().zip(inputs);
        all.try_for_each(|(Binding { port, buffer }, tensor)| {
            buffer.write(&port.element.encode(&tensor.data))
        })
    }

    fn run(&mut self) -> Result<()> {
        self.enqueue().and_then(|()| self.device.wait())
    }

    fn outputs(&mut self, count: usize) -> Result<Vec<Tensor>> {
        let download = |Binding { port, buffer }: &Binding| {
            self.bytes.resize(buffer.size(), 0);
            buffer.read(0, &mut self.bytes)?;
            Ok(Tensor::new(port.shape.clone(), port.element.floats(&self.bytes)))
        };
        self.outputs.iter().take(count).map(download).collect()
    }

    fn layers(&mut self) -> Result<Vec<LayerTiming>> {
        self.program.layers()
    }

    fn latency(&mut self) -> Result<Option<f32>> {
        /// A Jetson raises its clocks only under load, so the first half of this time does not count.
        const BUSY_MS: f32 = 1000.0;
        const MOST_RUNS: usize = 2000;
        let mut times = Vec::new();
        let mut total = 0.0;
        while times.len() < 3 || total < BUSY_MS && times.len() < MOST_RUNS {
            let ms = self.device.gpu.time(|| self.enqueue())?;
            total += ms;
            times.push(ms);
        }
        // Report the median of the later half of the runs.
        let mut warm = times.split_off(times.len() / 2);
        warm.sort_by(f32::total_cmp);
        Ok(Some(warm[warm.len() / 2]))
    }

    fn plan(&self) -> Option<&dyn Plan> {
        Some(self)
    }
}

impl Plan for GpuEngine {
    fn device(&self) -> Rc<dyn Device> {
        self.device.clone()
    }

    fn inputs(&self) -> &[Binding] {
        &self.inputs
    }

    fn outputs(&self) -> &[Binding] {
        &self.outputs
    }

    fn enqueue(&self) -> Result<()> {
        self.graph.as_ref().map_or_else(|| self.program.enqueue(), CudaGraph::launch)
    }
}
