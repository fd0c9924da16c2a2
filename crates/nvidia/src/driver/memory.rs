//! Memory on the GPU, and memory that it shares with the CPU.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;

use cudarc::driver::sys::CU_MEMHOSTALLOC_DEVICEMAP;
use report::{Kind, Result, bytes, error};

use super::{Address, Gpu, call};

/// Device memory, freed on drop.
pub struct Buffer {
    gpu: Gpu,
    address: Address,
    len: usize,
}

/// Pinned host memory that kernels address directly.
pub struct Mapped {
    gpu: Gpu,
    host: *mut c_void,
    address: Address,
    len: usize,
}

impl Gpu {
    /// The bytes that the driver reports free. On a Jetson this leaves out reclaimable cache.
    pub fn free_memory(&self) -> Result<u64> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: both are live integers.
        unsafe { call!(self.driver(), cuMemGetInfo_v2(&raw mut free, &raw mut total)) }?;
        Ok(free as u64)
    }

    /// The bytes that the memory limit still allows, if there is one.
    pub fn headroom(&self) -> Option<u64> {
        self.0.limit.map(|limit| limit.saturating_sub(self.0.allocated.get()))
    }

    /// The bytes held through this handle.
    pub fn allocated(&self) -> u64 {
        self.0.allocated.get()
    }

    /// Fails if `size` more bytes for `what` would pass the memory limit.
    pub fn admit(&self, size: u64, what: &str) -> Result<()> {
        if let Some(limit) = self.0.limit
            && let Some(left) = self.headroom()
            && size > left
        {
            return Err(error!(
                OutOfMemory,
                "{} is needed for {what}, but {} of the {} limit is free",
                bytes(size),
                bytes(left),
                bytes(limit)
            )
            .hint("raise `--memory-limit`, or use fp16 or a smaller input"));
        }
        Ok(())
    }

    /// Counts `size` bytes for `what` against the memory limit.
    pub fn charge(&self, size: u64, what: &str) -> Result<()> {
        self.admit(size, what).map(|()| self.0.allocated.set(self.allocated() + size))
    }

    /// Undoes [`Self::charge`] for `len` bytes.
    fn refund(&self, len: usize) {
        self.0.allocated.set(self.allocated() - len as u64);
    }

    /// Counts `len` bytes against the limit and runs `allocate`. If that fails, it takes the bytes off the count again.
    /// An out-of-memory error is given the sizes and a hint.
    fn allocate_with(&self, len: usize, what: &str, allocate: impl FnOnce() -> Result<()>) -> Result<()> {
        self.charge(len as u64, what)?;
        allocate().map_err(|error| {
            self.refund(len);
            if error.kind != Kind::OutOfMemory {
                return error;
            }
            let free = self.free_memory().map_or("an unknown amount".into(), bytes);
            error
                .within(format!("{} is needed for {what}, but the GPU has {free} free", bytes(len as u64)))
                .hint("stop other GPU programs or the desktop, or use fp16 or a smaller input")
        })
    }

    /// Allocates `len` bytes for `what`, aligned to 256.
    pub fn allocate(&self, len: usize, what: &str) -> Result<Buffer> {
        let len = len.max(1);
        let mut address = 0;
        // SAFETY: `address` is a live integer.
        self.allocate_with(len, what, || unsafe {
            call!(self.driver(), cuMemAlloc_v2(&raw mut address, len))
        })?;
        Ok(Buffer { gpu: self.clone(), address, len })
    }

    /// Allocates GPU memory for `what`, and queues a copy of `data` to it.
    pub fn store(&self, data: &[u8], what: &str) -> Result<Buffer> {
        let buffer = self.allocate(data.len(), what)?;
        self.upload(buffer.address, data)?;
        Ok(buffer)
    }

    /// Allocates `len` zeroed bytes of pinned host memory for `what`, which kernels can address too.
    pub fn map(&self, len: usize, what: &str) -> Result<Mapped> {
        let len = len.max(1);
        let mut host = null_mut();
        // SAFETY: `host` is a live pointer.
        self.allocate_with(len, what, || unsafe {
            call!(self.driver(), cuMemHostAlloc(&raw mut host, len, CU_MEMHOSTALLOC_DEVICEMAP))
        })?;
        let mut mapped = Mapped { gpu: self.clone(), host, address: 0, len };
        // SAFETY: `host` is `len` bytes, just allocated for mapping.
        unsafe {
            host.cast::<u8>().write_bytes(0, len);
            call!(self.driver(), cuMemHostGetDevicePointer_v2(&raw mut mapped.address, host, 0))?;
        }
        Ok(mapped)
    }

    /// Queues a copy of `data` to the GPU.
    pub fn upload(&self, to: Address, data: &[u8]) -> Result<()> {
        // SAFETY: `data` is pageable. Where the GPU cannot read such memory, the driver has taken
        // its own copy when the call returns. Where it can, `data` stays borrowed until the wait below.
        let queued = unsafe {
            call!(self.driver(), cuMemcpyHtoDAsync_v2(to, data.as_ptr().cast(), data.len(), self.stream()))
        };
        if self.0.reads_pageable { queued.and(self.wait()) } else { queued }
    }

    /// Waits for queued work, then fills `data` from the GPU.
    pub fn download(&self, from: Address, data: &mut [u8]) -> Result<()> {
        // SAFETY: `data` is writable for its length, and stays borrowed until the wait below.
        let queued = unsafe {
            call!(
                self.driver(),
                cuMemcpyDtoHAsync_v2(data.as_mut_ptr().cast(), from, data.len(), self.stream())
            )
        };
        queued.and(self.wait())
    }

    /// Queues a copy of `len` bytes from one place on the GPU to another.
    pub fn copy(&self, from: Address, to: Address, len: usize) -> Result<()> {
        // SAFETY: only device memory is touched.
        unsafe { call!(self.driver(), cuMemcpyDtoDAsync_v2(to, from, len, self.stream())) }
    }

    /// Queues setting `len` bytes to `byte`.
    pub fn fill(&self, at: Address, byte: u8, len: usize) -> Result<()> {
        // SAFETY: only device memory is touched.
        unsafe { call!(self.driver(), cuMemsetD8Async(at, byte, len, self.stream())) }
    }
}

impl Buffer {
    /// The buffer's GPU address.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }
}

impl Mapped {
    /// The address by which kernels reach this memory.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Waits for queued work, then lends the bytes to `work`, which must queue nothing.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        self.gpu.wait()?;
        // SAFETY: the memory is ours and initialised, and the GPU has finished with it.
        Ok(work(unsafe { std::slice::from_raw_parts_mut(self.host.cast(), self.len) }))
    }

    /// The host pointer and the device address at which `part` starts, in this memory and in `buffer`.
    fn starts(&self, buffer: &Buffer, part: &Range<usize>) -> (*mut c_void, Address) {
        assert!(part.start <= part.end && part.end <= self.len.min(buffer.len), "a copy past the end");
        (self.host.wrapping_byte_add(part.start), buffer.address + part.start as Address)
    }

    /// Waits for queued work, then uploads `data` to `to`, staged through this pinned memory at the same `offset`.
    ///
    /// The data goes in pieces, so that `copy` stages one piece while the GPU fetches the previous one.
    pub fn push(
        &mut self,
        data: &[u8],
        to: &Buffer,
        offset: usize,
        copy: fn(&[u8], &mut [u8]),
    ) -> Result<()> {
        const LEAST_PIECE: usize = 1 << 20;
        const MOST_PIECES: usize = 4;
        let length = data.len().div_ceil((data.len() / LEAST_PIECE).clamp(1, MOST_PIECES)).max(1);
        self.gpu.wait()?;
        for (piece, start) in data.chunks(length).zip((offset..).step_by(length)) {
            let (here, to) = self.starts(to, &(start..start + piece.len()));
            // SAFETY: the range was checked, and only copies of other pieces have been queued since the wait.
            copy(piece, unsafe { std::slice::from_raw_parts_mut(here.cast(), piece.len()) });
            // SAFETY: the host touches or frees this piece only after the next wait.
            unsafe {
                call!(self.gpu.driver(), cuMemcpyHtoDAsync_v2(to, here, piece.len(), self.gpu.stream()))
            }?;
        }
        Ok(())
    }

    /// Queues a download of `part` of `from` into the same range of this pinned memory.
    pub fn pull(&self, from: &Buffer, part: Range<usize>) -> Result<()> {
        let (to, from) = self.starts(from, &part);
        // SAFETY: the range was checked, and the host touches or frees it only after a wait.
        unsafe { call!(self.gpu.driver(), cuMemcpyDtoHAsync_v2(to, from, part.len(), self.gpu.stream())) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for work that still uses it.
        unsafe { (self.gpu.driver().api.cuMemFree_v2)(self.address) };
        self.gpu.refund(self.len);
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // A failed wait means a dead context, in which no kernel runs any more.
        drop(self.gpu.wait());
        // SAFETY: the memory is ours, and no kernel uses it.
        unsafe { (self.gpu.driver().api.cuMemFreeHost)(self.host) };
        self.gpu.refund(self.len);
    }
}
