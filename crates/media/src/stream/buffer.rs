//! A frame's pixels as its decoder gave them, in pooled memory that is reused once the frame is dropped.

use std::ops::Deref;
use std::sync::Arc;

use report::Result;
use serde::{Deserialize, Serialize};
use vision::card::Size;
use vision::{Colorimetry, Frame, Picture, PixelFormat};

/// The memory layout of a frame whose planes are contiguous.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub format: PixelFormat,
    pub size: Size,
    pub colorimetry: Colorimetry,
}

impl Layout {
    /// The stride of the first plane. Only NV12 of an odd width is padded, since its planes share one stride.
    fn stride(self) -> usize {
        let width = self.size.width;
        if self.format == PixelFormat::Nv12 { width.next_multiple_of(2) } else { width * self.format.bytes() }
    }

    /// The stride and the rows of each plane.
    pub fn planes(self) -> Vec<[usize; 2]> {
        self.format.planes(self.stride(), self.size.height)
    }

    /// The size of all planes together.
    pub fn bytes(self) -> usize {
        self.planes().iter().map(|[stride, rows]| stride * rows).sum()
    }

    /// Views `bytes` as a frame of this layout. Fails if they are too few.
    fn frame(self, bytes: &[u8]) -> Result<Frame<'_>> {
        let frame = Frame::new(self.format, self.size.width, self.size.height, bytes, self.stride())?;
        Ok(frame.with_colorimetry(self.colorimetry))
    }
}

/// The pixels of one frame. Clones share them.
#[derive(Clone)]
pub struct FrameBuffer {
    memory: Arc<dyn Deref<Target = [u8]> + Send + Sync>,
    layout: Layout,
}

impl FrameBuffer {
    /// Wraps `memory`. Fails if it is too small for a frame of this `layout`.
    pub(crate) fn new(memory: Arc<dyn Deref<Target = [u8]> + Send + Sync>, layout: Layout) -> Result<Self> {
        layout.frame(&memory)?;
        Ok(Self { memory, layout })
    }

    /// A view of the pixels.
    pub fn frame(&self) -> Frame<'_> {
        self.layout.frame(&self.memory).expect("the layout was checked")
    }

    /// The frame's width and height.
    pub fn size(&self) -> Size {
        self.layout.size
    }

    /// A copy in 8-bit RGB.
    pub fn to_rgb(&self) -> Picture {
        self.frame().to_rgb()
    }
}

/// The buffers for one source's frames. A buffer is reused once no frame refers to it.
pub(crate) struct Pool<T>(Vec<Option<Arc<T>>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Pool<T> {
    /// The memory of the slot with this `number`, if it has any yet.
    pub fn slot(&mut self, number: usize) -> &mut Option<Arc<T>> {
        &mut self.0[number]
    }

    /// The number of a slot that no frame refers to. If all are in use, an empty slot is added.
    pub fn free_slot(&mut self) -> usize {
        let is_free =
            |slot: &mut Option<Arc<T>>| slot.as_mut().is_none_or(|memory| Arc::get_mut(memory).is_some());
        self.0.iter_mut().position(is_free).unwrap_or_else(|| {
            self.0.push(None);
            self.0.len() - 1
        })
    }
}
