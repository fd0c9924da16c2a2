//! Staging buffers: memory that the CPU writes and the GPU reads, or the other way round.

use std::sync::Mutex;

use nvidia::driver::{Address, Buffer, Gpu, Mapped};
use report::Result;

use crate::Transfer;

pub(crate) enum Staging {
    Copied(Gpu, Buffer),
    Staged(Mapped, Buffer),
    Mapped(Mapped),
}

impl Staging {
    pub fn new(gpu: &Gpu, transfer: Transfer, len: usize, what: &str) -> Result<Self> {
        let device = gpu.device();
        Ok(match transfer {
            Transfer::Auto if !device.integrated => return Self::new(gpu, Transfer::Staged, len, what),
            // Before Xavier (sm_72) the CPU reads pinned memory uncached, which is ten times slower.
            Transfer::Auto if device.sm >= 72 => return Self::new(gpu, Transfer::Mapped, len, what),
            Transfer::Auto | Transfer::Copy => Self::Copied(gpu.clone(), gpu.allocate(len, what)?),
            Transfer::Staged => Self::Staged(gpu.map(len, what)?, gpu.allocate(len, what)?),
            Transfer::Mapped => Self::Mapped(gpu.map(len, what)?),
        })
    }

    /// For what kernels only write. Their stores cross to the host while they run, where a copy would follow them.
    pub fn for_result(gpu: &Gpu, transfer: Transfer, len: usize) -> Result<Self> {
        let is_separate = transfer == Transfer::Auto && !gpu.device().integrated;
        Self::new(gpu, if is_separate { Transfer::Mapped } else { transfer }, len, "the answer")
    }

    /// Where kernels find it.
    pub fn address(&self) -> Address {
        match self {
            Self::Copied(_, buffer) | Self::Staged(_, buffer) => buffer.address(),
            Self::Mapped(mapped) => mapped.address(),
        }
    }

    /// Puts `data` in from `offset` on, for the kernels that are queued next.
    pub fn send(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let part = offset..offset + data.len();
        match self {
            Self::Copied(gpu, buffer) => gpu.upload(buffer.address() + offset as Address, data),
            Self::Staged(pinned, buffer) => {
                pinned.with(|to| copy(data, &mut to[part.clone()])).and_then(|()| pinned.push(buffer, part))
            }
            Self::Mapped(mapped) => mapped.with(|to| copy(data, &mut to[part])),
        }
    }

    /// Waits for the queued kernels, and fills `data` from `offset` on.
    pub fn receive(&mut self, offset: usize, data: &mut [u8]) -> Result<()> {
        let part = offset..offset + data.len();
        match self {
            Self::Copied(gpu, buffer) => gpu.download(buffer.address() + offset as Address, data),
            Self::Staged(pinned, buffer) => {
                pinned.pull(buffer, part.clone()).and_then(|()| pinned.with(|from| copy(&from[part], data)))
            }
            Self::Mapped(mapped) => mapped.with(|from| copy(&from[part], data)),
        }
    }
}

/// One core takes longer to copy a 720p frame than a small network takes over it, so large copies get
/// helpers. This thread works too, and takes what they are late for.
fn copy(from: &[u8], to: &mut [u8]) {
    /// The bytes that a helper could copy in the time that it takes to wake.
    const WORTH_A_THREAD: usize = 256 << 10;
    let threads = (from.len() / WORTH_A_THREAD).min(4).min(rayon::current_num_threads());
    let pieces = Mutex::new(from.chunks(64 << 10).zip(to.chunks_mut(64 << 10)));
    let work =
        || std::iter::from_fn(|| pieces.lock().ok()?.next()).for_each(|(from, to)| to.copy_from_slice(from));
    rayon::in_place_scope(|scope| {
        (1..threads).for_each(|_| scope.spawn(|_| work()));
        work();
    });
}
