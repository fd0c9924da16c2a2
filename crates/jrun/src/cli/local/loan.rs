//! Lends a connection's memory to its answer, which then need not be copied there.

use std::sync::{Arc, Weak};

use nvidia::SharedMemory;
use tasks::Loan;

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

/// Knows where one memory's loan is mapped, for as long as an answer holds it.
#[derive(Default)]
pub struct Lender(Weak<usize>);

impl Lender {
    /// A loan of `memory`, unless one is out. If it cannot be mapped again, answers are copied.
    pub fn lend(&mut self, memory: &SharedMemory) -> Option<Box<dyn Loan>> {
        if self.0.strong_count() > 0 {
            return None;
        }
        let memory = memory.try_clone().ok()?;
        let address = Arc::new(memory.as_ptr().addr());
        self.0 = Arc::downgrade(&address);
        Some(Box::new(Mapping { memory, _address: address }))
    }

    /// Whether `bytes` lie at this `offset` of the memory already.
    pub fn has_at(&self, offset: usize, bytes: &[u8]) -> bool {
        self.0.upgrade().is_some_and(|start| *start + offset == bytes.as_ptr().addr())
    }
}
