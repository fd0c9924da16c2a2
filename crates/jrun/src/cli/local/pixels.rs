//! A client's picture, on its way from the shared memory to the model.

use std::sync::Arc;

use nvidia::SharedMemory;
use report::Result;
use tasks::Input;
use vision::{Frame, Picture, Resizer};

use super::connection::Connection;
use super::request::{Layout, Predict, check_pixels};
use crate::cli::worker::Worker;

pub enum Pixels {
    /// The first `size` bytes of the shared memory, and perhaps the same at the input's size.
    Shared {
        memory: Arc<SharedMemory>,
        size: usize,
        layout: Layout,
        resized: Option<Vec<[u8; 3]>>,
    },
    Decoded(Picture),
}

fn frame(memory: &[u8], Layout { format, width, height, stride }: Layout) -> Result<Frame<'_>> {
    Frame::new(format, width, height, memory, stride)
}

impl Pixels {
    /// Takes the picture of `request`. Where the CPU resizes it, that starts while the client still writes.
    /// It happens on the client's own thread, so one that stalls holds up no other.
    pub fn receive(connection: &Connection, request: &Predict, worker: &Worker) -> Result<Self> {
        let (&Predict { layout, size, written, .. }, input) = (request, &worker.interface.pictures()?.input);
        let (memory, mut resized) = (connection.input(size)?, None);
        match (layout, written) {
            (Some(layout), Some(written))
                if worker.preprocesses_on_the_cpu && layout.format.offsets().is_some() =>
            {
                let mut resizer = Resizer::new(input, frame(&memory[..size], layout)?.size());
                let pixels = resized.insert(Vec::with_capacity(input.size.width * input.size.height));
                let mut advance = |height: usize| {
                    let top = frame(&memory[..size], Layout { height, ..layout });
                    top.map(|top| resizer.advance(&top, |_, row| pixels.extend(row)))
                };
                if written >= layout.stride {
                    advance(layout.height.min(written / layout.stride))?;
                }
                connection.await_rest()?;
                advance(layout.height)?;
            }
            (_, Some(_)) => connection.await_rest()?,
            (_, None) => {}
        }
        match layout {
            Some(layout) => Ok(Self::Shared { memory, size, layout, resized }),
            None => Self::decode(memory[..size].to_vec()),
        }
    }

    fn decode(file: Vec<u8>) -> Result<Self> {
        Picture::declared_size(&file).map_or(Ok(()), |size| check_pixels(size.width, size.height))?;
        Ok(Self::Decoded(
            Picture::decode(&file, true).map_err(|error| error.within("cannot read the picture"))?.0,
        ))
    }

    pub fn frame(&self) -> Result<Frame<'_>> {
        match self {
            Self::Shared { memory, size, layout, .. } => frame(&memory[..*size], *layout),
            Self::Decoded(picture) => Ok(picture.frame()),
        }
    }

    /// What the model is given.
    pub fn input(&self) -> Result<Input<'_>> {
        self.frame().map(|frame| match self {
            Self::Shared { resized: Some(pixels), .. } => Input::Resized(pixels, frame.size()),
            _ => Input::Frame(frame),
        })
    }
}
