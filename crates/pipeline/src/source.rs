//! A picture that stages read, and its one copy on the GPU.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use engine::device::{Buffer, Device, Usage};
use report::Result;
use vision::{Frame, Picture};

/// Kernels load whole words and groups of pixels, and so may read this many bytes past a frame's end.
const SLACK: usize = 16;

/// The bytes that kernels may read for `frame`.
fn bytes_read(frame: &Frame) -> usize {
    frame.bytes().len() + SLACK
}

/// Whether kernels can read `frame`: it has 8-bit channels, and offsets into it fit an `int`.
pub(crate) fn suits_kernels(frame: &Frame) -> bool {
    frame.format().offsets().is_some() && i32::try_from(bytes_read(frame).max(frame.stride())).is_ok()
}

/// A frame's pixels on the GPU.
pub struct Surface(Buffer);

/// The buffers that frames are uploaded to. Each serves again once its surface is dropped.
pub(crate) struct Surfaces {
    pub device: Rc<dyn Device>,
    buffers: RefCell<Vec<Buffer>>,
}

impl Surfaces {
    pub fn new(device: Rc<dyn Device>) -> Self {
        Self { device, buffers: RefCell::default() }
    }

    fn buffer_for(&self, frame: &Frame) -> Result<Buffer> {
        let mut buffers = self.buffers.borrow_mut();
        if let Some(free) =
            buffers.iter().find(|buffer| !buffer.is_shared() && buffer.size() >= bytes_read(frame))
        {
            return Ok(free.clone());
        }
        // The new buffer replaces a smaller one, so there are never more than frames in flight.
        if let Some(small) = buffers.iter().position(|buffer| !buffer.is_shared()) {
            buffers.remove(small);
        }
        let buffer = self.device.allocate(bytes_read(frame), Usage::Upload, "the picture")?;
        buffers.push(buffer.clone());
        Ok(buffer)
    }

    /// Uploads `frame` while the queued work goes on.
    pub fn upload_meanwhile(&self, frame: &Frame) -> Result<Surface> {
        let buffer = self.buffer_for(frame)?;
        self.device.write_meanwhile(&buffer, frame.bytes()).map(|()| Surface(buffer))
    }
}

/// One picture of a request. However many stages and crops read it, it is converted and uploaded once.
pub(crate) struct Source<'a> {
    pub frame: Frame<'a>,
    converted: OnceCell<Picture>,
    surface: OnceCell<Surface>,
}

impl<'a> Source<'a> {
    /// The source for `frame`, which may be on the GPU already as `surface`.
    pub fn new(frame: Frame<'a>, surface: Option<Surface>) -> Self {
        Self {
            frame,
            converted: OnceCell::new(),
            surface: surface.map_or_else(OnceCell::new, OnceCell::from),
        }
    }

    /// The frame, in a format with 8-bit channels.
    pub fn in_rgb(&self) -> Frame<'_> {
        match self.frame.format().offsets() {
            Some(_) => self.frame,
            None => self.converted.get_or_init(|| self.frame.to_rgb()).frame(),
        }
    }

    /// The bytes of [`Self::in_rgb`] on the GPU.
    pub fn on_device(&self, surfaces: &Surfaces) -> Result<&Buffer> {
        if let Some(Surface(buffer)) = self.surface.get() {
            return Ok(buffer);
        }
        let frame = self.in_rgb();
        let buffer = surfaces.buffer_for(&frame)?;
        buffer.write(frame.bytes())?;
        Ok(&self.surface.get_or_init(|| Surface(buffer)).0)
    }
}
