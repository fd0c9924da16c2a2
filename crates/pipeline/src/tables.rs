//! Buffers that grow to what is asked of them, and the tables that kernels read.

use engine::device::{Buffer, Device, Usage};
use report::Result;

/// A buffer that is replaced when it is too small. It never shrinks, so mixed sizes do not allocate again and again.
#[derive(Default)]
pub(crate) struct GrowingBuffer(Option<Buffer>);

impl GrowingBuffer {
    /// The buffer, with at least `size` bytes. A new buffer for `Usage::Device` starts as zeros.
    /// `what` names the buffer in the error if there is no memory for it.
    pub fn at_least(
        &mut self,
        size: usize,
        device: &dyn Device,
        usage: Usage,
        what: &str,
    ) -> Result<&Buffer> {
        /// Sizes are rounded up to this, so that crops of slightly different sizes cause no new allocations.
        const STEP: usize = 4096;
        if let Some(small) = self.0.take_if(|buffer| buffer.size() < size) {
            // Queued kernels may still use the buffer.
            device.wait()?;
            drop(small);
        }
        if self.0.is_none() {
            let buffer = device.allocate(size.max(1).next_multiple_of(STEP), usage, what)?;
            if usage == Usage::Device {
                device.clear(&buffer)?;
            }
            self.0 = Some(buffer);
        }
        Ok(self.get())
    }

    /// The current buffer. Panics unless [`Self::at_least`] has been called.
    pub fn get(&self) -> &Buffer {
        self.0.as_ref().expect("`at_least` comes first")
    }
}

/// An LRU cache of kernel tables on the device. `K` is a table's key, and `V` is host data that goes with it.
pub(crate) struct TableCache<K, V> {
    /// Each table's key, host data and buffer. The most recently used comes last.
    entries: Vec<(K, V, GrowingBuffer)>,
}

impl<K, V> Default for TableCache<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new() }
    }
}

impl<K: PartialEq, V> TableCache<K, V> {
    /// The number of tables that are kept. It is enough for one board's cameras, even if each has its own frame size.
    const KEPT: usize = 8;

    /// The table for `key` and its host data. If they are not cached, `make` gives them, and the table is uploaded.
    pub fn get(
        &mut self,
        key: K,
        device: &dyn Device,
        make: impl FnOnce() -> Result<(Vec<i32>, V)>,
    ) -> Result<(&Buffer, &V)> {
        let entry = match self.entries.iter().position(|(cached, ..)| *cached == key) {
            Some(index) => self.entries.remove(index),
            None => {
                let (table, value) = make()?;
                // The oldest buffer can be reused: the write is queued behind kernels that read its old table.
                let mut buffer = if self.entries.len() < Self::KEPT {
                    GrowingBuffer::default()
                } else {
                    self.entries.remove(0).2
                };
                let target =
                    buffer.at_least(size_of_val(&table[..]), device, Usage::Device, "a kernel's table")?;
                if !table.is_empty() {
                    target.write(bytemuck::cast_slice(&table))?;
                }
                (key, value, buffer)
            }
        };
        self.entries.push(entry);
        let (_, value, buffer) = &self.entries[self.entries.len() - 1];
        Ok((buffer.get(), value))
    }
}
