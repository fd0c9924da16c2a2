//! Memory that is shared with another process. It is here because mapping a file takes `unsafe`.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd};

use memmap2::MmapMut;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};

/// A mapped file with no name, whose size nobody can change. The other process can change its bytes at
/// any time, so they may be read as pixels or depths, and must be copied before they are parsed.
pub struct SharedMemory {
    file: File,
    map: MmapMut,
}

impl SharedMemory {
    /// Creates `size` bytes of shared memory. Its pages take up RAM only once they are written.
    pub fn new(size: usize) -> std::io::Result<Self> {
        let file = File::from(memfd_create("jrun", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(size as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Self::map(file)
    }

    /// Maps the memory that the process `pid` has made, and holds as its `descriptor`.
    pub fn of_process(pid: u32, descriptor: i32) -> std::io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/fd/{descriptor}"))?;
        if !fcntl_get_seals(&file)?.contains(SealFlags::SHRINK) {
            return Err(std::io::Error::other("the shared memory is not sealed"));
        }
        Self::map(file)
    }

    /// Maps the same memory at another address, as the other process does.
    pub fn try_clone(&self) -> std::io::Result<Self> {
        Self::map(self.file.try_clone()?)
    }

    /// Maps the whole of `file`, which must be sealed against shrinking.
    fn map(file: File) -> std::io::Result<Self> {
        // SAFETY: the seals keep every mapped page in the file, so no access can fault. Any value is a
        // valid byte, and no length or offset is taken from these bytes while they are shared; a depth picks
        // a colour only as a `u8`, among 256. Writes through a clone are as those of the other process.
        let map = unsafe { MmapMut::map_mut(&file) }?;
        Ok(Self { file, map })
    }
}

impl AsFd for SharedMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Deref for SharedMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl DerefMut for SharedMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }
}
