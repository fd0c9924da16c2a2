//! Frames on the GPU. A YUV frame is uploaded unchanged, and a kernel converts it to RGB there.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use engine::device::{Buffer, Device, Kernel, KernelSource, Usage};
use report::Result;
use vision::card::Size;
use vision::colorimetry::YuvToRgb;
use vision::{Frame, PixelFormat};

use crate::tables::TableCache;

/// Kernels load whole words and groups of pixels, and so may read this many bytes past a frame's end.
const SLACK: usize = 16;

/// The memory layout of the RGB pixels that the resize and warp kernels read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Layout {
    pub size: Size,
    /// An interleaved format with 8-bit red, green and blue.
    pub format: PixelFormat,
    /// The bytes from the start of one row to the start of the next.
    pub stride: usize,
}

impl Layout {
    /// The layout of `frame` on the GPU: its own if it is RGB, or the YUV kernel's, whose rows are padded to 4 pixels.
    pub fn of(frame: &Frame) -> Self {
        let size = frame.size();
        match frame.format().components() {
            Some(_) => Self { size, format: PixelFormat::Rgb, stride: 3 * size.width.next_multiple_of(4) },
            None => Self { size, format: frame.format(), stride: frame.stride() },
        }
    }
}

/// Where each plane of `frame` starts in its surface, and then where the last one ends.
fn plane_starts(frame: &Frame) -> [usize; 4] {
    let [first, second, third] = frame.planes().map(|plane| plane.bytes.len());
    [0, first, first + second, first + second + third]
}

/// Whether kernels can read `frame`: it has 8-bit channels, and offsets into it fit an `int`.
pub(crate) fn suits_kernels(frame: &Frame) -> bool {
    let Layout { size, stride, .. } = Layout::of(frame);
    let largest = plane_starts(frame)[3].max(stride.saturating_mul(size.height));
    !frame.format().is_deep() && i32::try_from(largest.saturating_add(SLACK)).is_ok()
}

/// The source of the kernel that converts a YUV frame to RGB.
pub(crate) fn yuv_kernel() -> KernelSource {
    KernelSource {
        text: include_str!("../kernels/yuv.cu"),
        integers: Vec::new(),
        floats: Vec::new(),
        threads: None,
    }
}

/// The 32-bit words of the struct `Header` in `yuv.cu`, which describes `frame`; `None` if the frame is not YUV.
fn yuv_header(frame: &Frame) -> Option<Vec<i32>> {
    let components = frame.format().components()?;
    let YuvToRgb { black, luma, tints } = frame.colorimetry().to_rgb();
    let mut words = vec![frame.size().width as i32, frame.size().height as i32, black, luma];
    words.extend(tints);
    for component in components {
        let offset = plane_starts(frame)[component.plane] + component.offset;
        let numbers = [
            offset,
            frame.planes()[component.plane].stride,
            component.step,
            component.shifts[0],
            component.shifts[1],
        ];
        words.extend(numbers.map(|number| number as i32));
    }
    Some(words)
}

/// A frame's bytes on the GPU.
pub struct Surface(Buffer);

/// A pool of buffers of one usage. A buffer is reused once nothing else refers to it.
struct Pool {
    usage: Usage,
    buffers: RefCell<Vec<Buffer>>,
}

impl Pool {
    /// An unused buffer with room for `size` bytes and the [`SLACK`]. One is allocated if none is large enough.
    fn take(&self, device: &dyn Device, size: usize) -> Result<Buffer> {
        let mut buffers = self.buffers.borrow_mut();
        if let Some(free) = buffers.iter().find(|buffer| !buffer.is_shared() && buffer.size() >= size + SLACK)
        {
            return Ok(free.clone());
        }
        // The new buffer replaces an unused smaller one, so the pool never has more buffers than frames in flight.
        if let Some(small) = buffers.iter().position(|buffer| !buffer.is_shared()) {
            buffers.remove(small);
        }
        let buffer = device.allocate(size + SLACK, self.usage, "the picture")?;
        buffers.push(buffer.clone());
        Ok(buffer)
    }
}

/// Uploads frames to one GPU, and converts YUV to RGB there.
pub(crate) struct Surfaces {
    pub device: Rc<dyn Device>,
    uploads: Pool,
    converted: Pool,
    /// The YUV kernel, which is compiled when the first YUV frame comes.
    kernel: OnceCell<Box<dyn Kernel>>,
    headers: RefCell<TableCache<Vec<i32>, ()>>,
}

impl Surfaces {
    pub fn new(device: Rc<dyn Device>) -> Self {
        Self {
            device,
            uploads: Pool { usage: Usage::Upload, buffers: RefCell::default() },
            converted: Pool { usage: Usage::Device, buffers: RefCell::default() },
            kernel: OnceCell::new(),
            headers: RefCell::default(),
        }
    }

    /// Copies the planes of `frame` one after the other into a pooled buffer, each with the function `write`.
    fn write(&self, frame: &Frame, write: impl Fn(&Buffer, &[u8]) -> Result<()>) -> Result<Surface> {
        let starts = plane_starts(frame);
        let buffer = self.uploads.take(&*self.device, starts[3])?;
        for (plane, start) in
            frame.planes().into_iter().zip(starts).filter(|(plane, _)| !plane.bytes.is_empty())
        {
            write(&buffer.after(start), plane.bytes)?;
        }
        Ok(Surface(buffer))
    }

    /// Uploads `frame`, in order with the work that is queued on the GPU.
    pub fn upload(&self, frame: &Frame) -> Result<Surface> {
        self.write(frame, Buffer::write)
    }

    /// Uploads `frame` while the queued work goes on.
    pub fn upload_meanwhile(&self, frame: &Frame) -> Result<Surface> {
        self.write(frame, |buffer, bytes| self.device.write_meanwhile(buffer, bytes))
    }

    /// The pixels of `frame` in their [`Layout`], from its bytes in `surface`.
    pub fn in_rgb(&self, frame: &Frame, surface: &Surface) -> Result<Buffer> {
        let Some(words) = yuv_header(frame) else { return Ok(surface.0.clone()) };
        let kernel = match self.kernel.get() {
            Some(kernel) => kernel,
            None => {
                let compiled = self.device.compile(&[yuv_kernel()])?.remove(0);
                self.kernel.get_or_init(|| compiled)
            }
        };
        let Layout { size, stride, .. } = Layout::of(frame);
        let pixels = self.converted.take(&*self.device, stride * size.height)?;
        let mut headers = self.headers.borrow_mut();
        let (header, ()) = headers.get(words.clone(), &*self.device, || Ok((words, ())))?;
        kernel.launch(&[header, &surface.0, &pixels]).map(|()| pixels)
    }
}
