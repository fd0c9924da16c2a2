//! Makes an [`Engine`] of a network on the GPU: transfers, CUDA graphs and attached kernels.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use engine::accelerator::{Accelerator, Buffers, KernelSource, Stages};
use engine::{Engine, LayerTiming};
use graph::{Element, Port, Tensor};
use nvidia::driver::{Address, CudaGraph, Gpu};
use report::{Result, ensure};

use crate::attached::Attached;
use crate::kernel::Compiler;
use crate::{Setup, Status, Transfer};

/// A network that reads and writes dense tensors at fixed places on the GPU.
pub(crate) trait Program {
    /// Each input's place and type, in the model's order.
    fn inputs(&self) -> &[(Address, Port)];

    /// Each output's place and type, in the model's order.
    fn outputs(&self) -> &[(Address, Port)];

    /// Queues one run. It allocates nothing, so it can be captured.
    fn enqueue(&self) -> Result<()>;

    /// The time of each layer, if the program can tell.
    fn layers(&self) -> Result<Vec<LayerTiming>> {
        Ok(Vec::new())
    }
}

/// Fields drop in order: CUDA graphs before what they refer to.
pub(crate) struct GpuEngine {
    /// Each is captured at its first use. `None` where kernels are launched one by one.
    graphs: Option<HashMap<Stages, CudaGraph>>,
    attached: Option<Attached>,
    compiler: Compiler,
    program: Box<dyn Program>,
    gpu: Gpu,
    transfer: Transfer,
    bytes: Vec<u8>,
}

impl GpuEngine {
    pub fn new(gpu: Gpu, program: Box<dyn Program>, compiler: Compiler, setup: &Setup) -> Result<Self> {
        // Libraries allocate on their first run, which a capture forbids.
        (setup.status)(Status::Update("running the network"));
        for (address, port) in program.inputs() {
            gpu.fill(*address, 0, port.elements() * port.element.size())?;
        }
        program.enqueue().and_then(|()| gpu.wait())?;
        let graphs = match (!setup.tuning.no_cuda_graph).then(|| gpu.capture(|| program.enqueue())) {
            Some(Ok(graph)) => Some(HashMap::from([(Stages::Network, graph)])),
            Some(Err(error)) => {
                let note = format!("kernels are launched one by one, without a CUDA graph: {error}");
                (setup.status)(Status::Note(&note));
                None
            }
            None => None,
        };
        let transfer = setup.tuning.transfer;
        Ok(Self { graphs, attached: None, compiler, program, gpu, transfer, bytes: Vec::new() })
    }

    fn attached(&mut self) -> &mut Attached {
        self.attached.as_mut().expect("`attach` comes first")
    }

    /// Drops the CUDA graphs that hold the attached kernels and their addresses.
    fn forget_attached_graphs(&mut self) {
        self.graphs.iter_mut().for_each(|graphs| graphs.retain(|stages, _| *stages == Stages::Network));
    }
}

impl Engine for GpuEngine {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        let (addresses, ports): (Vec<Address>, Vec<Port>) = self.program.inputs().iter().cloned().unzip();
        Port::check_all(&ports, &inputs)?;
        let mut all = addresses.into_iter().zip(ports).zip(inputs);
        all.try_for_each(|((address, port), tensor)| {
            self.gpu.upload(address, &port.element.encode(&tensor.data))
        })
    }

    fn run(&mut self) -> Result<()> {
        self.launch(Stages::Network).and_then(|()| self.gpu.wait())
    }

    fn outputs(&mut self, count: usize) -> Result<Vec<Tensor>> {
        let download = |(address, port): &(Address, Port)| {
            self.bytes.resize(port.elements() * port.element.size(), 0);
            self.gpu.download(*address, &mut self.bytes)?;
            Ok(Tensor::new(port.shape.clone(), port.element.floats(&self.bytes)))
        };
        self.program.outputs().iter().take(count).map(download).collect()
    }

    fn layers(&mut self) -> Result<Vec<LayerTiming>> {
        self.program.layers()
    }

    fn latency(&mut self) -> Result<Option<f32>> {
        /// A Jetson raises its clocks only under load, so the first half of this time does not count.
        const BUSY_MS: f32 = 1000.0;
        const MOST_RUNS: usize = 2000;
        let (gpu, mut times, mut total) = (self.gpu.clone(), Vec::new(), 0.0);
        while times.len() < 3 || total < BUSY_MS && times.len() < MOST_RUNS {
            let ms = gpu.time(|| self.launch(Stages::Network))?;
            total += ms;
            times.push(ms);
        }
        let mut warm = times.split_off(times.len() / 2);
        warm.sort_by(f32::total_cmp);
        Ok(Some(warm[warm.len() / 2]))
    }

    fn accelerator(&mut self) -> Option<&mut dyn Accelerator> {
        Some(self)
    }
}

impl Accelerator for GpuEngine {
    fn attach(&mut self, before: &KernelSource, after: &[KernelSource], outputs: usize) -> Result<()> {
        let read = self.program.outputs().iter().take(outputs);
        for (_, Port { name, element, .. }) in self.program.inputs().first().into_iter().chain(read) {
            ensure!(*element == Element::Float32, Unsupported, "the engine's `{name}` is {element}");
        }
        self.forget_attached_graphs();
        self.attached = Some(Attached::new(&self.gpu, before, after, &mut self.compiler, self.transfer)?);
        Ok(())
    }

    fn configure(&mut self, buffers: &Buffers) -> Result<()> {
        if !self.attached().has_room_for(buffers) {
            self.forget_attached_graphs();
        }
        self.attached().configure(buffers)
    }

    fn send(&mut self, offset: usize, part: &[u8]) -> Result<()> {
        self.attached().send(offset, part)
    }

    fn send_ahead(&mut self, source: &[u8]) -> Result<()> {
        let len = 4 * self.program.inputs()[0].1.elements();
        self.attached().send_ahead(source, len)
    }

    fn take_ahead(&mut self) -> Result<()> {
        let input = self.program.inputs()[0].0;
        self.attached().take_ahead(input)
    }

    fn launch(&mut self, stages: Stages) -> Result<()> {
        let attached = || self.attached.as_ref().expect("`attach` comes first");
        let enqueue = || {
            if matches!(stages, Stages::Before | Stages::ThroughNetwork | Stages::All) {
                attached().enqueue_before(self.program.inputs()[0].0)?;
            }
            if matches!(stages, Stages::Network | Stages::ThroughNetwork | Stages::All) {
                self.program.enqueue()?;
            }
            if matches!(stages, Stages::After | Stages::All) {
                attached().enqueue_after(self.program.outputs().iter().map(|(address, _)| *address))?;
            }
            Ok(())
        };
        let is_one_kernel = matches!(stages, Stages::Before | Stages::After);
        match self.graphs.as_mut().filter(|_| !is_one_kernel).map(|graphs| graphs.entry(stages)) {
            Some(Entry::Occupied(graph)) => graph.get().launch(),
            Some(Entry::Vacant(place)) => place.insert(self.gpu.capture(enqueue)?).launch(),
            None => enqueue(),
        }
    }

    fn wait(&mut self) -> Result<()> {
        self.gpu.wait()
    }

    fn receive(&mut self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.attached().receive(offset, bytes)
    }

    fn take_fault(&mut self) -> Result<bool> {
        self.attached().take_fault()
    }
}
