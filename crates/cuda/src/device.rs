//! The GPU as a [`Device`], which all networks of a pipeline share.

use std::cell::RefCell;

use engine::device::{self, Buffer, Device, KernelSource, Usage};
use nvidia::driver::{Function, Gpu};
use report::Result;

use crate::Transfer;
use crate::kernel::{Compiler, Kernel};
use crate::staging::Staging;

/// An open GPU, with the compiler for a pipeline's kernels and the user's choice of transfer mode.
pub(crate) struct Cuda {
    pub gpu: Gpu,
    pub compiler: RefCell<Compiler>,
    pub transfer: Transfer,
}

/// One of a pipeline's kernels, loaded on the GPU.
struct Compiled(Function);

impl device::Kernel for Compiled {
    fn launch(&self, buffers: &[&Buffer]) -> Result<()> {
        self.0.launch(&std::array::from_fn(|index| buffers.get(index).map_or(0, |buffer| buffer.address())))
    }
}

impl Device for Cuda {
    fn allocate(&self, size: usize, usage: Usage, what: &str) -> Result<Buffer> {
        let transfer = self.transfer.for_usage(usage, self.gpu.device());
        Ok(Buffer::new(Staging::new(&self.gpu, transfer, size, what)?, size))
    }

    fn compile(&self, sources: &[KernelSource]) -> Result<Vec<Box<dyn device::Kernel>>> {
        let kernels: Vec<Kernel> =
            sources.iter().map(|source| Kernel::of(source, self.gpu.device())).collect();
        let mut compiler = self.compiler.borrow_mut();
        compiler.compile(&kernels)?;
        kernels.iter().map(|kernel| Ok(Box::new(Compiled(compiler.function(kernel, true)?)) as _)).collect()
    }

    fn copy(&self, from: &Buffer, to: &Buffer) -> Result<()> {
        assert!(from.size() <= to.size(), "the buffer is too small");
        self.gpu.copy(from.address(), to.address(), from.size())
    }

    fn clear(&self, buffer: &Buffer) -> Result<()> {
        self.gpu.fill(buffer.address(), 0, buffer.size())
    }

    fn write_meanwhile(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        self.gpu.meanwhile(|| buffer.write(bytes))
    }

    fn wait(&self) -> Result<()> {
        self.gpu.wait()
    }
}
