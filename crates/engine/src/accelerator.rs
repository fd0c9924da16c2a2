//! Kernels that a caller attaches before and after a network on a GPU. All three then replay as one
//! CUDA graph, and only the first kernel's source and the last ones' result cross to and from the GPU.

use report::Result;

/// A kernel in CUDA C, which may use the kernel compiler's prelude. It has `THREADS` threads a block.
#[derive(Clone, Debug)]
pub struct KernelSource {
    /// Its text.
    pub text: &'static str,
    /// The whole numbers that are defined in front of the text.
    pub integers: Vec<(&'static str, usize)>,
    /// The floats that are defined in front of the text.
    pub floats: Vec<(&'static str, f32)>,
    /// How many threads it needs. With `None` it gets enough to fill the GPU, and must stride over its work.
    pub threads: Option<usize>,
}

/// What the attached kernels work with for one shape of source.
#[derive(Clone, Debug, Default)]
pub struct Buffers {
    /// The bytes of the source.
    pub source: usize,
    /// The table that the kernel before the network reads.
    pub before: Vec<i32>,
    /// What the kernels after the network work with.
    pub after: AfterBuffers,
}

/// The memory of the kernels after the network.
#[derive(Clone, Debug, Default)]
pub struct AfterBuffers {
    /// The table that they read.
    pub table: Vec<i32>,
    /// The bytes of their result.
    pub result: usize,
    /// The bytes that they pass among themselves, which start as zeros.
    pub scratch: usize,
}

/// What one launch covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stages {
    /// The kernel before the network.
    Before,
    /// The network.
    Network,
    /// The kernels after the network.
    After,
    /// The first two.
    ThroughNetwork,
    /// All three.
    All,
}

/// An engine's GPU.
pub trait Accelerator {
    /// Compiles the kernels. The error is `Unavailable` where there is no NVRTC, and `Unsupported`
    /// where the tensors that they would touch are not floats.
    ///
    /// The pointers of `before` are the source, its table and the network's first input. Those of
    /// `after`, which run in order, are their table, the result, an `int` to set if the host must decode,
    /// their scratch memory, and the first `outputs` of the network's outputs.
    fn attach(&mut self, before: &KernelSource, after: &[KernelSource], outputs: usize) -> Result<()>;

    /// Makes room for `buffers`, and uploads the tables.
    fn configure(&mut self, buffers: &Buffers) -> Result<()>;

    /// Puts the `part` of the source that starts at `offset` where the first kernel reads it.
    fn send(&mut self, offset: usize, part: &[u8]) -> Result<()>;

    /// Runs the first kernel on the next `source` while the work that is queued goes on, and keeps its result.
    fn send_ahead(&mut self, source: &[u8]) -> Result<()>;

    /// Makes that result the network's input.
    fn take_ahead(&mut self) -> Result<()>;

    /// Queues `stages`.
    fn launch(&mut self, stages: Stages) -> Result<()>;

    /// Waits for all that is queued.
    fn wait(&mut self) -> Result<()>;

    /// Waits, and fills `bytes` from the result, starting at `offset`.
    fn receive(&mut self, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Waits, and gives whether a kernel has left the decoding to the host since this was last asked.
    fn take_fault(&mut self) -> Result<bool>;
}
