//! A GPU as a pipeline sees it: buffers, kernels, and networks whose ports are buffers.
//! All work goes into one queue, so each kernel and network sees what the earlier ones wrote.

use std::ops::Range;
use std::rc::Rc;

use graph::Port;
use report::{Result, ensure};

/// A kernel in CUDA C, which may use the kernel compiler's prelude. Each block has [`Self::THREADS`] threads.
#[derive(Clone, Debug)]
pub struct KernelSource {
    /// Its text.
    pub text: &'static str,
    /// Integer constants, which are defined before the kernel's text.
    pub integers: Vec<(&'static str, usize)>,
    /// Float constants, which are defined before the kernel's text.
    pub floats: Vec<(&'static str, f32)>,
    /// How many threads it needs. With `None` it gets enough to fill the GPU, and must stride over its work.
    pub threads: Option<usize>,
}

impl KernelSource {
    /// The threads of one block.
    pub const THREADS: usize = 256;
}

/// What a buffer is used for. A device chooses the buffer's kind of memory by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Kernels read and write it, and the host seldom touches it.
    Device,
    /// The host writes it for each frame, and kernels read it.
    Upload,
    /// Kernels write it for each frame, and the host reads it.
    Download,
    /// A few bytes that both kernels and the host read and write.
    Flag,
}

/// One allocation of a device.
pub trait Memory {
    /// The device address of its first byte.
    fn address(&self) -> u64;

    /// Copies `bytes` to `offset`. Work that is queued after this call sees them.
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Waits for the queued work, and then fills `bytes` with this allocation's bytes from `offset` on.
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()>;
}

/// Device memory for a frame, a table, a tensor or an answer. Clones and slices share the allocation.
#[derive(Clone)]
pub struct Buffer {
    memory: Rc<dyn Memory>,
    range: Range<usize>,
}

impl Buffer {
    /// The first `size` bytes of `memory`.
    pub fn new(memory: impl Memory + 'static, size: usize) -> Self {
        Self { memory: Rc::new(memory), range: 0..size }
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// Its device address.
    pub fn address(&self) -> u64 {
        self.memory.address() + self.range.start as u64
    }

    /// Whether another buffer, such as a clone or a part of this one, uses the same allocation.
    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.memory) > 1
    }

    /// Splits the buffer into `parts` slices of equal size, and gives the slice at `index`.
    #[must_use]
    pub fn part(&self, index: usize, parts: usize) -> Self {
        assert!(index < parts, "there is no such part");
        let size = self.size() / parts;
        let start = self.range.start + index * size;
        Self { memory: self.memory.clone(), range: start..start + size }
    }

    /// The part of this buffer from byte `offset` to its end.
    #[must_use]
    pub fn after(&self, offset: usize) -> Self {
        assert!(offset <= self.size(), "there is no such part");
        Self { memory: self.memory.clone(), range: self.range.start + offset..self.range.end }
    }

    /// Copies `bytes` to the start of this buffer. Work that is queued after this call sees them.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.size(), "the buffer is too small");
        self.memory.write(self.range.start, bytes)
    }

    /// Waits for the queued work, and then fills `bytes` with this buffer's bytes from `offset` on.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let fits = offset.checked_add(bytes.len()).is_some_and(|end| end <= self.size());
        ensure!(fits, Failed, "the GPU gave an answer that is larger than its buffer");
        self.memory.read(self.range.start + offset, bytes)
    }
}

/// A compiled kernel.
pub trait Kernel {
    /// Queues the kernel, which finds the addresses of `buffers` in `args.pointer`, in this order.
    fn launch(&self, buffers: &[&Buffer]) -> Result<()>;
}

/// A GPU.
pub trait Device {
    /// Allocates `size` bytes. `what` says what they are for, in the error if that fails.
    fn allocate(&self, size: usize, usage: Usage, what: &str) -> Result<Buffer>;

    /// Compiles `sources`. The error is `Unavailable` where there is no NVRTC.
    fn compile(&self, sources: &[KernelSource]) -> Result<Vec<Box<dyn Kernel>>>;

    /// Queues a copy of all of `from` to the start of `to`.
    fn copy(&self, from: &Buffer, to: &Buffer) -> Result<()>;

    /// Queues setting `buffer` to zeros.
    fn clear(&self, buffer: &Buffer) -> Result<()>;

    /// Writes `bytes` to `buffer` now, while the queued work goes on. That work must not use the buffer.
    fn write_meanwhile(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()>;

    /// Waits for all queued work.
    fn wait(&self) -> Result<()>;
}

/// One port of a network, and the buffer that holds its tensor.
pub struct Binding {
    /// The port, with the type that the buffer's numbers have.
    pub port: Port,
    /// The buffer.
    pub buffer: Buffer,
}

/// A network that is prepared on a device.
pub trait Plan {
    /// The device that the network runs on.
    fn device(&self) -> Rc<dyn Device>;

    /// Its inputs, in the model's order.
    fn inputs(&self) -> &[Binding];

    /// Its outputs, in the model's order.
    fn outputs(&self) -> &[Binding];

    /// Queues one run, which reads the input buffers and writes the output buffers. It does not wait for the run.
    fn enqueue(&self) -> Result<()>;
}
