//! A client's picture, which the model reads where it lies in the shared memory.

use std::sync::Arc;

use nvidia::SharedMemory;
use report::Result;
use tasks::Input;
use vision::{Frame, Picture};

use super::connection::Connection;
use super::request::{Layout, Predict, check_pixels};
use crate::cli::worker::InputOwner;

pub enum Pixels {
    /// One frame in the first `size` bytes of the shared memory, or a stereo pair in their two halves.
    Shared {
        memory: Arc<SharedMemory>,
        size: usize,
        layout: Layout,
        is_pair: bool,
    },
    Decoded(Picture),
}

impl Pixels {
    /// Waits until the client has written the picture of `request`, and decodes it if it is a file.
    /// Only this client's thread waits, so a client that stalls holds up no other.
    pub fn receive(connection: &Connection, request: &Predict) -> Result<Self> {
        let &Predict { layout, size, written, is_pair, .. } = request;
        let memory = connection.input(size)?;
        if let Some(written) = written {
            connection.await_rest(written)?;
        }
        if let Some(layout) = layout {
            return Ok(Self::Shared { memory, size, layout, is_pair });
        }
        // Copy the file, since the client could change the shared bytes while they are decoded.
        let file = memory[..size].to_vec();
        if let Some(size) = Picture::declared_size(&file) {
            check_pixels(size.width, size.height)?;
        }
        Ok(Self::Decoded(
            Picture::decode(&file, true).map_err(|error| error.within("cannot read the picture"))?.0,
        ))
    }
}

impl InputOwner for Pixels {
    fn input(&self) -> Result<Input<'_>> {
        match self {
            Self::Decoded(picture) => Ok(Input::Frame(picture.frame())),
            Self::Shared { memory, size, layout, is_pair } => {
                let frame =
                    |bytes| Frame::new(layout.format, layout.width, layout.height, bytes, layout.stride);
                let (left, right) = memory[..*size].split_at(size / 2);
                Ok(if *is_pair {
                    Input::Pair([frame(left)?, frame(right)?])
                } else {
                    Input::Frame(frame(&memory[..*size])?)
                })
            }
        }
    }
}
