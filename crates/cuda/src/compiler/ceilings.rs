//! Measures a GPU's peak arithmetic and memory rates, against which a network's time can be judged.

use std::fmt;
use std::path::Path;

use nvidia::driver::{Address, Arguments, Device, Driver, Gpu};
use report::Result;

use super::calls;
use crate::kernel::{Compiler, Kernel, Text};

const THREADS: usize = 256;

/// The independent accumulators of each warp.
const CHAINS: usize = 8;
/// The iterations of each warp's loop.
const ROUNDS: usize = 1024;

/// The bytes that are copied to measure memory: far more than any Jetson's L2 cache holds.
const BEYOND_THE_CACHE: usize = 64 << 20;
/// The bytes that are copied to measure the L2 cache: a quarter of the smallest Jetson's.
const WITHIN_THE_CACHE: usize = 64 << 10;

/// How often the bytes within the cache are copied.
const CACHED_PASSES: usize = 256;

/// A Jetson raises its clocks only under load, and takes about this long to do so.
const WARM_UP_MS: f32 = 1000.0;

/// A GPU's best rates.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// Multiply-adds of fp16 numbers a second, by the instructions that our kernels use.
    pub multiply_adds: f64,
    /// The bytes that a copy reads and writes in a second, through memory.
    pub memory_bytes: f64,
    /// The bytes that a copy reads and writes in a second, within the L2 cache.
    pub cache_bytes: f64,
    /// The seconds that a kernel with no work takes in a CUDA graph.
    pub kernel_seconds: f64,
}

impl fmt::Display for Ceilings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.2} trillion fp16 multiply-adds a second; {:.0} GB/s through memory and {:.0} within the cache; \
             {:.1} µs a kernel",
            self.multiply_adds / 1e12,
            self.memory_bytes / 1e9,
            self.cache_bytes / 1e9,
            self.kernel_seconds * 1e6
        )
    }
}

/// The kernel that measures peak arithmetic, and the multiply-adds of one launch.
fn products(sm: u32, multiprocessors: usize) -> (Kernel, usize) {
    let (instruction, multiply_adds_per_warp) = match sm {
        80.. => ("MMA", 16 * 8 * 16),
        70.. => ("WMMA", 16 * 16 * 16),
        _ => ("HALF2", 32 * 2),
    };
    let blocks = 16 * multiprocessors;
    let mut text = Text::default();
    text.ints(&[("CHAINS", CHAINS), ("ROUNDS", ROUNDS)])
        .line(format!("#define BY_{instruction}"))
        .line(include_str!("../../kernels/ceiling_products.cu"));
    (
        text.kernel([blocks, 1, 1], THREADS, 0),
        blocks * THREADS / 32 * CHAINS * ROUNDS * multiply_adds_per_warp,
    )
}

/// The kernel that copies `bytes` bytes, `passes` times.
fn copy(bytes: usize, passes: usize, blocks: usize) -> Kernel {
    let mut text = Text::default();
    text.ints(&[("WORDS", bytes / 16)]).line(include_str!("../../kernels/ceiling_copy.cu"));
    text.kernel([blocks, passes, 1], THREADS, 0)
}

impl Ceilings {
    /// The measuring kernels: for arithmetic, for memory, for the L2 cache, and one with no work. This needs no GPU.
    pub fn kernels(sm: u32, multiprocessors: usize) -> [Kernel; 4] {
        let blocks = 8 * multiprocessors;
        [
            products(sm, multiprocessors).0,
            copy(BEYOND_THE_CACHE, 1, blocks),
            copy(WITHIN_THE_CACHE, CACHED_PASSES, 4),
            copy(0, 1, 1),
        ]
    }

    /// Measures the GPU with the number `device`. Nothing is stored in the `cache` of kernels.
    pub fn measure(device: usize, cache: &Path) -> Result<Self> {
        let gpu = Gpu::open(device, None)?;
        let mut compiler = Compiler::new(&gpu, Driver::get()?.version()?, cache);
        let memory = gpu.allocate(2 * BEYOND_THE_CACHE, "measuring the GPU")?;
        // Two bytes of 0x3c make an fp16 number close to 1.
        gpu.fill(memory.address(), 0x3c, memory.size())?;
        let mut arguments = Arguments::default();
        arguments[0] = memory.address();
        arguments[1] = memory.address() + BEYOND_THE_CACHE as Address;

        let &Device { sm, multiprocessors, .. } = gpu.device();
        let functions = Self::kernels(sm, multiprocessors).map(|kernel| compiler.function(&kernel, false));
        let functions = functions.into_iter().collect::<Result<Vec<_>>>()?;
        let mut busy_ms = 0.0;
        while busy_ms < WARM_UP_MS {
            busy_ms += gpu.time(|| functions[0].launch(&arguments))?;
        }
        let seconds = |kernel: usize| {
            calls::time(&gpu, true, || functions[kernel].launch(&arguments)).map(|ms| f64::from(ms) / 1e3)
        };
        Ok(Self {
            multiply_adds: products(sm, multiprocessors).1 as f64 / seconds(0)?,
            memory_bytes: (2 * BEYOND_THE_CACHE) as f64 / seconds(1)?,
            cache_bytes: (2 * WITHIN_THE_CACHE * CACHED_PASSES) as f64 / seconds(2)?,
            kernel_seconds: seconds(3)?,
        })
    }
}
