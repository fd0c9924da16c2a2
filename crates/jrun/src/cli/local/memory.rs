//! One of a connection's shared memories, and its loan to an answer, which then need not be copied there.

use std::sync::{Arc, Weak};

use nvidia::SharedMemory;
use report::{Result, ensure, error};
use tasks::{Floats, Loan};

use super::request::MOST_MEMORY;

/// A second mapping of the memory. The first holds the frame, which is read before the answer is written.
struct Mapping {
    memory: SharedMemory,
    _address: Arc<usize>,
}

impl Loan for Mapping {
    fn bytes(&self) -> &[u8] {
        &self.memory
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }
}

/// Once it is replaced, nothing writes to it again: a client's answer may still lie there.
#[derive(Default)]
pub struct Memory {
    shared: Option<Arc<SharedMemory>>,
    /// Whether the client has yet to be sent it.
    pub is_new: bool,
    /// Where its loan is mapped, for as long as an answer holds that.
    loan: Weak<usize>,
}

impl Memory {
    pub fn new(size: usize) -> Result<Self> {
        ensure!(
            size <= MOST_MEMORY,
            Input,
            "the answer takes {}, which is over the limit",
            report::bytes(size as u64)
        );
        let shared = SharedMemory::new(size.next_power_of_two().max(1 << 16))?;
        Ok(Self { shared: Some(Arc::new(shared)), is_new: true, loan: Weak::new() })
    }

    /// All of it, which must hold an input of `size` bytes.
    pub fn holding(&self, size: usize) -> Result<&Arc<SharedMemory>> {
        self.shared.as_ref().filter(|shared| size <= shared.len()).ok_or_else(|| {
            error!(Input, "the shared memory has fewer than {size} bytes").hint("call `reserve` first")
        })
    }

    /// Puts each of `parts` at its offset, in new memory if this has fewer than `size` bytes.
    pub fn write(&mut self, size: usize, parts: &[(usize, &[u8])]) -> Result<()> {
        if self.shared.as_mut().and_then(Arc::get_mut).is_none_or(|shared| shared.len() < size) {
            *self = Self::new(size)?;
        }
        for &(offset, bytes) in parts {
            if !self.has_at(offset, bytes.as_ptr().addr()) {
                let shared = self.shared.as_mut().and_then(Arc::get_mut).expect("no job holds it");
                shared[offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(())
    }

    /// Has the next numbers of `floats` made here; or in their own memory, if this cannot be mapped again.
    pub fn lend_to(&mut self, floats: &mut Floats) {
        if self.has_at(0, floats.as_ptr().addr()) {
            return;
        }
        *floats = Floats::default();
        if let Some(Ok(memory)) = self.shared.as_deref().map(SharedMemory::try_clone) {
            let address = Arc::new(memory.as_ptr().addr());
            self.loan = Arc::downgrade(&address);
            floats.move_to(Box::new(Mapping { memory, _address: address }));
        }
    }

    /// Whether `address` is this `offset` of the loan.
    fn has_at(&self, offset: usize, address: usize) -> bool {
        self.loan.upgrade().is_some_and(|start| *start + offset == address)
    }
}
