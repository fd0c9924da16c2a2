//! An answer's floats, which can be made where a client will read them.

use std::fmt;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// Memory that is lent to an answer. Another process may change it at any time.
pub trait Loan: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// All of it, from an address that suits floats.
    fn bytes(&self) -> &[u8];
    /// The same, to write to.
    fn bytes_mut(&mut self) -> &mut [u8];
}

enum Memory {
    Own(Vec<f32>),
    /// So many bytes at a loan's start.
    Lent(Box<dyn Loan>, usize),
}

/// Floats in their own memory, or in lent memory for as long as they fit there.
pub struct Floats(Memory);

impl Floats {
    /// Gives up the numbers, and puts the next ones at the start of `loan`.
    pub fn move_to(&mut self, loan: Box<dyn Loan>) {
        self.0 = Memory::Lent(loan, 0);
    }

    /// Makes them `count` numbers of any value.
    pub(crate) fn reset(&mut self, count: usize) -> &mut [f32] {
        let size = count * size_of::<f32>();
        if matches!(&self.0, Memory::Lent(loan, _) if loan.bytes().len() < size) {
            *self = Self::default();
        }
        match &mut self.0 {
            Memory::Own(numbers) => {
                numbers.resize(count, 0.0);
                numbers
            }
            Memory::Lent(loan, used) => {
                *used = size;
                bytemuck::cast_slice_mut(&mut loan.bytes_mut()[..size])
            }
        }
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &self.0 {
            Memory::Own(numbers) => numbers,
            Memory::Lent(loan, used) => bytemuck::cast_slice(&loan.bytes()[..*used]),
        }
    }
}

impl Default for Floats {
    fn default() -> Self {
        Self(Memory::Own(Vec::new()))
    }
}

impl Clone for Floats {
    fn clone(&self) -> Self {
        Self(Memory::Own(self.to_vec()))
    }
}

impl fmt::Debug for Floats {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self[..].fmt(formatter)
    }
}
