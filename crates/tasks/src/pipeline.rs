//! From an input to its answer: preprocessing, the network and decoding, on the GPU where there is one.

use std::any::Any;
use std::sync::Arc;

use engine::accelerator::{Accelerator, Buffers, Stages};
use engine::{Engine, Precision, Timing, timed};
use graph::Tensor;
use report::{Error, Kind, Result, ensure, error};
use vision::card::Size;
use vision::{Frame, PixelFormat};

use crate::decoding::AnyAnswer;
use crate::parameters::Parameters;
use crate::{Input, Interface, Prediction, Query, Recipe, Ticket, preprocess};

/// A frame's size, format and stride.
type Form = (Size, PixelFormat, usize);

fn form(frame: &Frame) -> Form {
    (frame.size(), frame.format(), frame.stride())
}

/// A model that is loaded and answers.
pub struct Pipeline {
    engine: Box<dyn Engine>,
    interface: Interface,
    precision: Precision,
    /// What a GPU launches for a frame; `None` where frames are the CPU's job.
    on_gpu: Option<Stages>,
    /// The frames that the GPU's tables are for, and the parameters.
    configured: Option<(Form, Parameters)>,
    /// The frame whose top the GPU holds, and how many bytes that is.
    begun: Option<(Ticket, usize)>,
}

/// Says that a stream's next frame is on the GPU already.
pub struct Ahead(());

impl Pipeline {
    /// Joins `engine`, which computes in `precision`, with the stages around it. `note` hears if
    /// those cannot run on the engine's GPU.
    pub fn new(
        mut engine: Box<dyn Engine>,
        interface: Interface,
        precision: Precision,
        note: &dyn Fn(String),
    ) -> Result<Self> {
        let mut on_gpu = None;
        if let Some((gpu, (before, after))) = engine.accelerator().zip(interface.kernels()) {
            let most = (!after.is_empty()).then(|| (&after[..], interface.decoding.0.outputs(), Stages::All));
            for (after, outputs, stages) in most.into_iter().chain([(&[][..], 0, Stages::ThroughNetwork)]) {
                match gpu.attach(&before, after, outputs) {
                    Ok(()) => on_gpu = Some(stages),
                    Err(error) if error.kind == Kind::Unsupported => continue,
                    Err(error) if error.kind == Kind::Unavailable => {
                        note(format!(
                            "pictures and answers are processed on the CPU, which is slower: {error}"
                        ));
                    }
                    Err(error) => return Err(error),
                }
                break;
            }
        }
        Ok(Self { engine, interface, precision, on_gpu, configured: None, begun: None })
    }

    /// How the model is used.
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// Whether the CPU preprocesses every frame, which a caller may then do ahead on other threads.
    pub fn preprocesses_on_the_cpu(&self) -> bool {
        self.on_gpu.is_none()
    }

    /// The network alone.
    pub fn engine(&mut self) -> &mut dyn Engine {
        self.engine.as_mut()
    }

    /// The answer for `input`.
    pub fn predict(&mut self, input: Input, parameters: &Parameters) -> Result<Prediction> {
        let mut prediction = Prediction::blank(&self.interface);
        self.predict_into(input, parameters, &mut prediction).map(|()| prediction)
    }

    /// The same into an earlier `prediction`, whose memory is used again if it is of this model.
    pub fn predict_into(
        &mut self,
        input: Input,
        parameters: &Parameters,
        prediction: &mut Prediction,
    ) -> Result<()> {
        if !Arc::ptr_eq(&prediction.decoding.0, &self.interface.decoding.0) {
            *prediction = Prediction::blank(&self.interface);
        }
        prediction.fault = self.answer(input, parameters, &mut *prediction.answer)?;
        Ok(())
    }

    /// The answer for one `frame` of a stream. While a GPU computes it, the frame that `next` gives is
    /// uploaded and preprocessed. `ahead` tells the next call of that, which must be for that very frame.
    pub fn predict_in_stream<'a>(
        &mut self,
        frame: Frame,
        parameters: &Parameters,
        ahead: &mut Option<Ahead>,
        next: impl FnOnce() -> Option<Frame<'a>>,
    ) -> Result<Prediction> {
        let (input, mut prediction) = (Input::Frame(frame), Prediction::blank(&self.interface));
        let stages = match ahead.take() {
            Some(_) => self.resume()?,
            None => self.start(input, parameters)?,
        };
        // The GPU's tables are those of this frame.
        let is_alike = |next: &Frame| form(next) == form(&frame) && next.format().offsets().is_some();
        if let Some(next) = stages.and_then(|_| next()).filter(is_alike) {
            *ahead = match self.gpu().send_ahead(next.bytes()) {
                Err(error) if error.kind == Kind::OutOfMemory => None,
                sent => Some(Ahead(sent?)),
            };
        }
        prediction.fault = self.receive(stages, input, parameters, &mut *prediction.answer)?;
        Ok(prediction)
    }

    /// Uploads the first `len` bytes of a `frame` that is still being written, as far as they are new.
    /// [`Input::Begun`] then costs only the rest, unless another frame comes between.
    pub fn begin(&mut self, frame: Frame, ticket: Ticket, len: usize, parameters: &Parameters) -> Result<()> {
        match self.on_gpu {
            Some(stages) if preprocess::suits(&self.interface.pictures()?.input, &frame) => {
                self.upload(&frame, Some(ticket), len, stages, parameters)
            }
            _ => Ok(()),
        }
    }

    /// Like [`Self::predict`], into an answer of the task's own type.
    pub fn fill<A: Any + Send + Sync>(
        &mut self,
        input: Input,
        parameters: &Parameters,
        answer: &mut A,
    ) -> Result<()> {
        ensure!(self.interface.decoding.0.blank().is::<A>(), Input, "the model gives another kind of answer");
        self.answer(input, parameters, answer).map(drop)
    }

    /// All of the network's outputs for `input`, by the same preprocessing as an answer's.
    pub fn outputs(&mut self, input: Input) -> Result<Vec<Tensor>> {
        match self.send(input, &Parameters::default())? {
            Some(_) => self.gpu().launch(Stages::ThroughNetwork)?,
            None => self.engine.run()?,
        }
        self.engine.outputs(usize::MAX)
    }

    /// Does one answer stage by stage, waiting after each, and gives their times.
    pub fn stages(&mut self, input: Input, prediction: &mut Prediction) -> Result<Vec<Timing>> {
        let (mut times, answer) = (Vec::new(), &mut *prediction.answer);
        let stages = timed(&mut times, "preprocess", || {
            let stages = self.send(input, &Parameters::default())?;
            self.engine.accelerator().map_or(Ok(()), |gpu| gpu.wait()).map(|()| stages)
        })?;
        if stages.is_some() {
            times[0].name = "upload".into();
            let gpu = self.gpu();
            timed(&mut times, "preprocess", || gpu.launch(Stages::Before).and_then(|()| gpu.wait()))?;
        }
        timed(&mut times, "network", || self.engine.run())?;
        timed(&mut times, "postprocess", || {
            if stages == Some(Stages::All) {
                self.gpu().launch(Stages::After)?;
            }
            self.receive(stages, input, &Parameters::default(), answer)
        })?;
        Ok(times)
    }

    fn gpu(&mut self) -> &mut dyn Accelerator {
        self.engine.accelerator().expect("kernels were attached")
    }

    /// Fills `answer`, and gives its fault if it has one.
    fn answer(
        &mut self,
        input: Input,
        parameters: &Parameters,
        answer: &mut AnyAnswer,
    ) -> Result<Option<Error>> {
        let stages = self.start(input, parameters)?;
        self.receive(stages, input, parameters, answer)
    }

    /// Runs the network on `input`, or queues the stages that it gives on the GPU.
    fn start(&mut self, input: Input, parameters: &Parameters) -> Result<Option<Stages>> {
        let stages = self.send(input, parameters)?;
        match stages {
            Some(stages) => self.gpu().launch(stages)?,
            None => self.engine.run()?,
        }
        Ok(stages)
    }

    /// The same for the frame that was sent ahead.
    fn resume(&mut self) -> Result<Option<Stages>> {
        self.gpu().take_ahead()?;
        self.gpu().launch(Stages::Network)?;
        if self.on_gpu == Some(Stages::All) {
            self.gpu().launch(Stages::After)?;
        }
        Ok(self.on_gpu)
    }

    /// Hands `input` to the engine. Gives what the GPU is to launch, if it does the preprocessing.
    fn send(&mut self, input: Input, parameters: &Parameters) -> Result<Option<Stages>> {
        if let (Input::Frame(frame) | Input::Begun(frame, _), Some(stages)) = (input, self.on_gpu)
            && !self.interface.pictures()?.input.keeps(&frame)
        {
            let in_rgb = frame.format().offsets().is_none().then(|| frame.to_rgb());
            let frame = in_rgb.as_ref().map_or(frame, |picture| picture.frame());
            if preprocess::suits(&self.interface.pictures()?.input, &frame) {
                let ticket = if let Input::Begun(_, ticket) = input { Some(ticket) } else { None };
                return self.upload(&frame, ticket, usize::MAX, stages, parameters).map(|()| Some(stages));
            }
        }
        // Freeing so large a block for every frame would let smaller ones break up the heap.
        let memory = self.engine.take_inputs().pop().map_or_else(Vec::new, |last| last.data);
        let inputs = self.interface.tensors_in(input, memory)?;
        self.engine.set_inputs(inputs).map(|()| None)
    }

    /// Sees that the GPU holds `frame` up to byte `end`.
    fn upload(
        &mut self,
        frame: &Frame,
        ticket: Option<Ticket>,
        end: usize,
        stages: Stages,
        parameters: &Parameters,
    ) -> Result<()> {
        let start = self.begun.take().filter(|&(own, _)| Some(own) == ticket).map_or(0, |(_, len)| len);
        let end = end.clamp(start, frame.bytes().len());
        self.configure(frame, stages, parameters)?;
        self.gpu().send(start, &frame.bytes()[start..end])?;
        self.begun = ticket.map(|ticket| (ticket, end));
        Ok(())
    }

    fn configure(&mut self, frame: &Frame, stages: Stages, parameters: &Parameters) -> Result<()> {
        let form = form(frame);
        if self.configured.as_ref().is_some_and(|(own, given)| *own == form && given == parameters) {
            return Ok(());
        }
        let before = preprocess::table(&self.interface.pictures()?.input, frame);
        let mut buffers = Buffers { source: preprocess::source_bytes(frame), before, ..Buffers::default() };
        if stages == Stages::All {
            buffers.after = self.interface.decoding.0.buffers(Query { size: frame.size(), parameters })?;
        }
        self.configured = None;
        self.gpu().configure(&buffers).map(|()| self.configured = Some((form, parameters.clone())))
    }

    /// Brings the answer back, or decodes on the CPU: where that is its job, or to say what is wrong.
    fn receive(
        &mut self,
        stages: Option<Stages>,
        input: Input,
        parameters: &Parameters,
        answer: &mut AnyAnswer,
    ) -> Result<Option<Error>> {
        let (decoder, query) = (self.interface.decoding.0.clone(), Query { size: input.size(), parameters });
        if stages == Some(Stages::All) {
            let gpu = self.gpu();
            let received = decoder.receive(query, &mut |offset, bytes| gpu.receive(offset, bytes), answer);
            if !gpu.take_fault()? {
                return received.map(|()| None);
            }
        }
        let outputs = self.engine.outputs(decoder.outputs())?;
        let fault = self.judge(input, &outputs)?;
        decoder.decode(outputs, query, answer).map(|()| fault)
    }

    /// Fails if `outputs` are not finite. Raw tensors may be, so there it gives a fault for what looks wrong.
    fn judge(&self, input: Input, outputs: &[Tensor]) -> Result<Option<Error>> {
        if !self.interface.task.takes_tensors {
            let finite = outputs.iter().flat_map(|tensor| &tensor.data).all(|x| x.is_finite());
            return if finite { Ok(None) } else { Err(Recipe::not_finite()) };
        }
        let is_spoilt = |output| self.precision.is_spoilt(output);
        let fault = |index: usize| {
            let error = error!(
                NotFinite,
                "the output `{}` holds NaN or infinity", self.interface.outputs[index].name
            );
            error.hint(match self.precision.is_half() {
                true => "this is probably an overflow, so use `--precision fp32`",
                false => "check the input's values and units",
            })
        };
        Ok(outputs.iter().position(is_spoilt).filter(|_| input.is_finite()).map(fault))
    }
}
