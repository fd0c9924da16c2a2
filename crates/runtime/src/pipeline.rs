//! Makes a [`Backend`] of a network on the GPU: transfers, CUDA graphs and the picture stages.

use backend::{Backend, Timing, timed};
use graph::{Element, Port, Tensor};
use nvidia::driver::{Address, Gpu, Replay};
use report::{Kind, Result};
use vision::{Mask, Picture, Recipe, Task};

use crate::frames::Frames;
use crate::kernel::Compiler;
use crate::{Setup, Status};

/// A network that reads and writes dense tensors at fixed places on the GPU.
pub(crate) trait Program {
    /// Each input's place and type, in the model's order.
    fn inputs(&self) -> &[(Address, Port)];

    /// Each output's place and type, in the model's order.
    fn outputs(&self) -> &[(Address, Port)];

    /// Queues one run. It allocates nothing, so it can be captured.
    fn enqueue(&self) -> Result<()>;

    /// The time of each layer, if the program can tell.
    fn layers(&self) -> Result<Vec<Timing>> {
        Ok(Vec::new())
    }
}

/// How much of the frame a run covers.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Network,
    PictureToScores,
    PictureToMask,
}

/// Fields drop in order: recordings before what they refer to.
pub(crate) struct Pipeline {
    /// By `Extent`, recorded at first use; `None` where launches are plain.
    replays: Option<[Option<Replay>; 3]>,
    frames: Option<Frames>,
    program: Box<dyn Program>,
    gpu: Gpu,
    bytes: Vec<u8>,
}

impl Pipeline {
    pub fn new(gpu: Gpu, program: Box<dyn Program>, compiler: &mut Compiler, setup: &Setup) -> Result<Self> {
        let note = |text: String| (setup.status)(Status::Note(&text));
        let floats = [program.inputs(), program.outputs()]
            .iter()
            .all(|ports| ports.first().is_some_and(|(_, port)| port.element == Element::Float32));
        let frames = match setup
            .recipe
            .filter(|_| floats)
            .map(|recipe| Frames::new(&gpu, recipe, compiler, setup.tuning.transfer))
        {
            Some(Err(error)) if error.kind == Kind::Unavailable => {
                note(format!("pictures and masks are processed on the CPU, which is slower: {error}"));
                None
            }
            other => other.transpose()?,
        };
        // Libraries allocate on their first run, which a capture forbids.
        (setup.status)(Status::Update("running the network"));
        for (address, port) in program.inputs() {
            gpu.fill(*address, 0, port.elements() * port.element.size())?;
        }
        program.enqueue().and_then(|()| gpu.wait())?;
        let replays = match (!setup.tuning.no_cuda_graph).then(|| gpu.capture(|| program.enqueue())) {
            Some(Ok(replay)) => Some([Some(replay), None, None]),
            Some(Err(error)) => {
                note(format!("kernels are launched one by one, without a CUDA graph: {error}"));
                None
            }
            None => None,
        };
        Ok(Self { replays, frames, program, gpu, bytes: Vec::new() })
    }

    fn launch(&mut self, extent: Extent) -> Result<()> {
        let frames = self.frames.as_ref().filter(|_| extent != Extent::Network);
        let enqueue = || {
            frames.map_or(Ok(()), |frames| frames.preprocess(self.program.inputs()[0].0))?;
            self.program.enqueue()?;
            frames
                .filter(|_| extent == Extent::PictureToMask)
                .map_or(Ok(()), |frames| frames.postprocess(self.program.outputs()[0].0))
        };
        match self.replays.as_mut().map(|replays| &mut replays[extent as usize]) {
            Some(Some(replay)) => replay.launch(),
            Some(empty) => empty.insert(self.gpu.capture(enqueue)?).launch(),
            None => enqueue(),
        }
    }

    /// Sends `picture` to the GPU; `false` if pictures are the CPU's job.
    fn send(&mut self, recipe: &Recipe, picture: &Picture) -> Result<bool> {
        let Some(frames) = &mut self.frames else { return Ok(false) };
        if !frames.fits(picture.size()) {
            self.replays.iter_mut().for_each(|replays| replays[1..].fill_with(|| None));
        }
        frames.send(recipe, picture).map(|()| true)
    }

    fn output(&mut self, index: usize) -> Result<Tensor> {
        let (address, port) = &self.program.outputs()[index];
        self.bytes.resize(port.elements() * port.element.size(), 0);
        self.gpu.download(*address, &mut self.bytes)?;
        Ok(Tensor::new(port.shape.clone(), port.element.floats(&self.bytes)))
    }

    /// Brings the mask back, or makes it on the CPU: where that is its job, or to say what is wrong.
    fn receive(&mut self, recipe: &Recipe, picture: &Picture, mask: &mut Mask) -> Result<()> {
        let frames = self.frames.as_mut();
        if frames.map_or(Ok(false), |frames| frames.receive(mask.reset(recipe, picture.size())))? {
            return Ok(());
        }
        mask.fill(recipe, &self.output(0)?.data, picture.size())
    }
}

impl Backend for Pipeline {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        let (addresses, ports): (Vec<Address>, Vec<Port>) = self.program.inputs().iter().cloned().unzip();
        Port::check_all(&ports, &inputs)?;
        let mut all = addresses.into_iter().zip(ports).zip(inputs);
        all.try_for_each(|((address, port), tensor)| {
            self.gpu.upload(address, &port.element.encode(&tensor.data))
        })
    }

    fn run(&mut self) -> Result<()> {
        self.launch(Extent::Network).and_then(|()| self.gpu.wait())
    }

    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        (0..self.program.outputs().len()).map(|index| self.output(index)).collect()
    }

    fn scores(&mut self, recipe: &Recipe, picture: &Picture) -> Result<Tensor> {
        if self.send(recipe, picture)? {
            self.launch(Extent::PictureToScores)?;
        } else {
            self.set_inputs(vec![recipe.input.tensor(picture)]).and_then(|()| self.run())?;
        }
        self.output(0)
    }

    fn segment(&mut self, recipe: &Recipe, picture: &Picture, mask: &mut Mask) -> Result<()> {
        if self.send(recipe, picture)? {
            self.launch(Extent::PictureToMask)?;
        } else {
            self.set_inputs(vec![recipe.input.tensor(picture)]).and_then(|()| self.run())?;
        }
        self.receive(recipe, picture, mask)
    }

    fn stages(&mut self, recipe: &Recipe, picture: &Picture) -> Result<Vec<Timing>> {
        let (mut times, gpu, mut mask) = (Vec::new(), self.gpu.clone(), Mask::default());
        mask.reset(recipe, picture.size()).fill(1);
        timed(&mut times, "upload", || self.send(recipe, picture).and_then(|_| gpu.wait()))?;
        timed(&mut times, "preprocess", || match &self.frames {
            Some(frames) => frames.preprocess(self.program.inputs()[0].0).and_then(|()| gpu.wait()),
            None => self.set_inputs(vec![recipe.input.tensor(picture)]),
        })?;
        timed(&mut times, "network", || self.run())?;
        timed(&mut times, "postprocess", || {
            if recipe.output.task() == Task::Classify {
                return vision::top(recipe, &self.output(0)?.data, 5).map(drop);
            }
            self.frames.as_ref().map_or(Ok(()), |frames| frames.postprocess(self.program.outputs()[0].0))?;
            self.receive(recipe, picture, &mut mask)
        })?;
        Ok(times)
    }

    fn layers(&mut self) -> Result<Vec<Timing>> {
        self.program.layers()
    }
}
