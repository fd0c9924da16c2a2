//! A picture that stages read. It is converted and uploaded once, however many stages and crops use it.

use std::cell::OnceCell;

use engine::device::Buffer;
use report::Result;
use vision::{Frame, Picture};

use crate::surface::{Surface, Surfaces};

/// One picture of a request.
pub(crate) struct Source<'a> {
    pub frame: Frame<'a>,
    /// The frame converted to RGB on the host, once that has been needed.
    converted: OnceCell<Picture>,
    /// The frame's bytes on the GPU, in the frame's own format.
    surface: OnceCell<Surface>,
    /// The frame's RGB pixels on the GPU.
    pixels: OnceCell<Buffer>,
}

impl<'a> Source<'a> {
    /// The source for `frame`, which may be on the GPU already as `surface`.
    pub fn new(frame: Frame<'a>, surface: Option<Surface>) -> Self {
        let surface = surface.map_or_else(OnceCell::new, OnceCell::from);
        Self { frame, converted: OnceCell::new(), surface, pixels: OnceCell::new() }
    }

    /// The frame, in a format with 8-bit red, green and blue.
    pub fn in_rgb(&self) -> Frame<'_> {
        match self.frame.format().offsets() {
            Some(_) => self.frame,
            None => self.converted.get_or_init(|| self.frame.to_rgb()).frame(),
        }
    }

    /// The frame as it goes to a GPU, which takes any format with 8-bit channels.
    pub fn in_8_bits(&self) -> Frame<'_> {
        if self.frame.format().is_deep() { self.in_rgb() } else { self.frame }
    }

    /// The pixels of [`Self::in_8_bits`] on the GPU, in their [`Layout`](crate::surface::Layout).
    pub fn on_device(&self, surfaces: &Surfaces) -> Result<&Buffer> {
        if let Some(pixels) = self.pixels.get() {
            return Ok(pixels);
        }
        let frame = self.in_8_bits();
        let surface = match self.surface.get() {
            Some(surface) => surface,
            None => {
                let uploaded = surfaces.upload(&frame)?;
                self.surface.get_or_init(|| uploaded)
            }
        };
        let pixels = surfaces.in_rgb(&frame, surface)?;
        Ok(self.pixels.get_or_init(|| pixels))
    }
}
