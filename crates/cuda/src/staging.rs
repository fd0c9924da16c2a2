//! The memory behind a device's buffers, and how bytes are transferred between that memory and the host.

use std::cell::RefCell;
use std::sync::Mutex;

use engine::device::{Memory, Usage};
use nvidia::driver::{Address, Buffer, Device, Gpu, Mapped};
use report::Result;

use crate::Transfer;

/// A buffer's memory, for each transfer mode.
pub(crate) enum Staging {
    /// GPU memory, which the driver copies to and from.
    Copied(Gpu, Buffer),
    /// GPU memory, and pinned host memory that copies pass through.
    Staged(RefCell<Mapped>, Buffer),
    /// Pinned host memory that kernels address directly.
    Mapped(RefCell<Mapped>),
}

impl Transfer {
    /// The transfer mode for a buffer of this `usage` on `device`.
    pub(crate) fn for_usage(self, usage: Usage, device: &Device) -> Self {
        match (usage, self) {
            (Usage::Device, _) => Self::Copy,
            (Usage::Flag, _) => Self::Mapped,
            (Usage::Upload, Self::Auto) if !device.integrated => Self::Staged,
            // A kernel's stores to mapped memory reach the host while it runs. A copy could only start after it.
            (Usage::Download, Self::Auto) if !device.integrated => Self::Mapped,
            // Before Xavier (sm_72) the CPU reads pinned memory uncached, which is ten times slower.
            (_, Self::Auto) if device.sm >= 72 => Self::Mapped,
            (_, named) => named,
        }
    }
}

impl Staging {
    /// Allocates `len` bytes for the mode `transfer`. `what` names the buffer in an error.
    pub fn new(gpu: &Gpu, transfer: Transfer, len: usize, what: &str) -> Result<Self> {
        Ok(match transfer {
            Transfer::Auto | Transfer::Copy => Self::Copied(gpu.clone(), gpu.allocate(len, what)?),
            Transfer::Staged => Self::Staged(gpu.map(len, what)?.into(), gpu.allocate(len, what)?),
            Transfer::Mapped => Self::Mapped(gpu.map(len, what)?.into()),
        })
    }
}

impl Memory for Staging {
    fn address(&self) -> Address {
        match self {
            Self::Copied(_, buffer) | Self::Staged(_, buffer) => buffer.address(),
            Self::Mapped(mapped) => mapped.borrow().address(),
        }
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let part = offset..offset + data.len();
        match self {
            Self::Copied(gpu, buffer) => gpu.upload(buffer.address() + offset as Address, data),
            Self::Staged(pinned, buffer) => pinned.borrow_mut().push(data, buffer, offset, copy),
            Self::Mapped(mapped) => mapped.borrow_mut().with(|to| copy(data, &mut to[part])),
        }
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let part = offset..offset + data.len();
        match self {
            Self::Copied(gpu, buffer) => gpu.download(buffer.address() + offset as Address, data),
            Self::Staged(pinned, buffer) => {
                let mut pinned = pinned.borrow_mut();
                pinned.pull(buffer, part.clone())?;
                pinned.with(|from| copy(&from[part], data))
            }
            Self::Mapped(mapped) => mapped.borrow_mut().with(|from| copy(&from[part], data)),
        }
    }
}

/// Copies between two slices of one length.
///
/// One core takes longer to copy a 720p frame than a small network takes to run, so large copies use worker threads.
/// The calling thread copies too, so it never waits for a worker that starts late.
pub fn copy(from: &[u8], to: &mut [u8]) {
    /// The bytes that a worker could copy in the time that it takes to wake.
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
