//! One of a connection's shared memories.

use std::sync::Arc;

use nvidia::SharedMemory;
use report::{Result, ensure, error};

use super::reply::Contents;
use super::request::MOST_MEMORY;

/// A memfd that is shared with a client. A replaced one is never written again, since an answer may still be in it.
#[derive(Default)]
pub struct Memory {
    shared: Option<Arc<SharedMemory>>,
    /// Whether the memory's descriptor has yet to be sent to the client.
    pub is_new: bool,
}

impl Memory {
    /// Makes a shared memory of at least `size` bytes, rounded up to a power of two and to 64 KiB.
    pub fn new(size: usize) -> Result<Self> {
        ensure!(
            size <= MOST_MEMORY,
            Input,
            "the answer takes {}, which is over the limit",
            report::bytes(size as u64)
        );
        let shared = SharedMemory::new(size.next_power_of_two().max(1 << 16))?;
        Ok(Self { shared: Some(Arc::new(shared)), is_new: true })
    }

    /// The whole shared memory. Fails if it has fewer than `size` bytes.
    pub fn holding(&self, size: usize) -> Result<&Arc<SharedMemory>> {
        self.shared.as_ref().filter(|shared| size <= shared.len()).ok_or_else(|| {
            error!(Input, "the shared memory has fewer than {size} bytes").hint("call `reserve` first")
        })
    }

    /// Writes `contents`, to new memory if the present one is too small.
    pub fn write(&mut self, contents: &Contents) -> Result<()> {
        let size = contents.size;
        if self.shared.as_mut().and_then(Arc::get_mut).is_none_or(|shared| shared.len() < size) {
            *self = Self::new(size)?;
        }
        let shared = self.shared.as_mut().and_then(Arc::get_mut).expect("no job holds it");
        for (offset, bytes) in &contents.parts {
            cuda::copy(bytes, &mut shared[*offset..][..bytes.len()]);
        }
        Ok(())
    }
}
