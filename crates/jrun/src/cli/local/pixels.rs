//! A client's picture, on its way from the shared memory to the model.

use std::sync::Arc;

use nvidia::SharedMemory;
use report::Result;
use tasks::parameters::Parameters;
use tasks::{Input, Ticket};
use vision::{Frame, Picture, Preprocess, Resizer};

use super::connection::Connection;
use super::request::{Layout, Predict, check_pixels};
use crate::cli::worker::Worker;
use crate::session::running;

/// A frame goes to a GPU in no more parts than this, however many messages announce it.
const MOST_PARTS: usize = 16;

/// A frame in the first `size` bytes of the shared memory.
#[derive(Clone)]
pub struct SharedFrame {
    memory: Arc<SharedMemory>,
    size: usize,
    layout: Layout,
}

/// What was done with a frame while the client wrote it.
pub enum HeadStart {
    None,
    /// The CPU brought it to the input's size.
    Resized(Vec<[u8; 3]>),
    /// Its top went to the GPU.
    Begun(Ticket),
}

pub enum Pixels {
    Shared(SharedFrame, HeadStart),
    Decoded(Picture),
}

impl SharedFrame {
    fn top(&self, height: usize) -> Result<Frame<'_>> {
        let Layout { format, width, stride, .. } = self.layout;
        Frame::new(format, width, height, &self.memory[..self.size], stride)
    }

    fn whole(&self) -> Result<Frame<'_>> {
        self.top(self.layout.height)
    }

    /// Resizes the rows as they come.
    fn resize(&self, connection: &Connection, written: usize, input: &Preprocess) -> Result<HeadStart> {
        let Layout { height, stride, .. } = self.layout;
        let mut resizer = Resizer::new(input, self.whole()?.size());
        let mut pixels = Vec::with_capacity(input.size.width * input.size.height);
        let mut advance = |rows: usize| match rows.min(height) {
            0 => Ok(()),
            rows => self.top(rows).map(|top| resizer.advance(&top, |_, row| pixels.extend(row))),
        };
        connection.await_rest(written, |written| advance(written / stride))?;
        advance(height).map(|()| HeadStart::Resized(pixels))
    }

    /// Has `worker` upload the bytes as they come.
    fn upload(
        &self,
        connection: &Connection,
        written: usize,
        worker: &Worker,
        parameters: &Parameters,
    ) -> Result<HeadStart> {
        let (ticket, mut queued) = (Ticket::draw(), 0);
        connection.await_rest(written, |written| {
            let written = written.min(self.size);
            if written - queued > self.size / MOST_PARTS {
                let (frame, parameters) = (self.clone(), parameters.clone());
                worker.run_ahead(move |session| {
                    running(|| session.pipeline.begin(frame.whole()?, ticket, written, &parameters))
                });
                queued = written;
            }
            Ok(())
        })?;
        Ok(HeadStart::Begun(ticket))
    }
}

impl Pixels {
    /// Takes the picture of `request`, and starts on it while the client still writes. Only the client's own
    /// thread waits for it, so one that stalls holds up no other.
    pub fn receive(connection: &Connection, request: &Predict, worker: &Worker) -> Result<Self> {
        let (&Predict { layout, size, written, .. }, input) = (request, &worker.interface.pictures()?.input);
        let memory = connection.input(size)?;
        let wait = || written.map_or(Ok(()), |written| connection.await_rest(written, |_| Ok(())));
        let Some(layout) = layout else { return wait().and_then(|()| Self::decode(memory[..size].to_vec())) };
        let frame = SharedFrame { memory, size, layout };
        let start = match written.filter(|_| layout.format.offsets().is_some()) {
            Some(written) if worker.preprocesses_on_the_cpu => frame.resize(connection, written, input)?,
            Some(written) => frame.upload(connection, written, worker, &request.parameters)?,
            None => wait().map(|()| HeadStart::None)?,
        };
        Ok(Self::Shared(frame, start))
    }

    fn decode(file: Vec<u8>) -> Result<Self> {
        Picture::declared_size(&file).map_or(Ok(()), |size| check_pixels(size.width, size.height))?;
        Ok(Self::Decoded(
            Picture::decode(&file, true).map_err(|error| error.within("cannot read the picture"))?.0,
        ))
    }

    pub fn frame(&self) -> Result<Frame<'_>> {
        match self {
            Self::Shared(frame, _) => frame.whole(),
            Self::Decoded(picture) => Ok(picture.frame()),
        }
    }

    /// What the model is given.
    pub fn input(&self) -> Result<Input<'_>> {
        self.frame().map(|frame| match self {
            Self::Shared(_, HeadStart::Resized(pixels)) => Input::Resized(pixels, frame.size()),
            Self::Shared(_, HeadStart::Begun(ticket)) => Input::Begun(frame, *ticket),
            _ => Input::Frame(frame),
        })
    }
}
