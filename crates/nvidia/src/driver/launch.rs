//! Loading kernels, launching them, and replaying a recorded sequence of launches.

use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUgraphExec, CUmodule, CUstreamCaptureMode};
use report::{Context, Kind, Result, error};

use super::{Address, Gpu, call};

/// The one parameter that each of our kernels takes: an array of GPU addresses.
pub type Arguments = [Address; 16];

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// Blocks along x, y and z.
    pub blocks: [u32; 3],
    /// Threads in each block.
    pub threads: u32,
    /// Dynamic shared memory for each block, in bytes.
    pub shared: u32,
}

/// Compiled code on a GPU.
pub struct Module {
    gpu: Gpu,
    handle: CUmodule,
}

/// One kernel of a module.
#[derive(Clone)]
pub struct Function {
    module: Rc<Module>,
    handle: CUfunction,
    grid: Grid,
}

/// A CUDA graph, ready to launch.
pub struct CudaGraph {
    gpu: Gpu,
    handle: CUgraphExec,
}

impl Gpu {
    /// Loads what NVRTC made: machine code, or PTX with its final NUL.
    pub fn load(&self, image: &[u8]) -> Result<Rc<Module>> {
        // The driver reads an ELF header in place, so it must be aligned.
        let mut aligned = vec![0_u64; image.len() / 8 + 1];
        let mut handle = null_mut();
        // SAFETY: `aligned` holds more than `image.len()` bytes, so a NUL follows the copy.
        unsafe {
            aligned.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(image.as_ptr(), image.len());
            call!(self.driver(), cuModuleLoadData(&raw mut handle, aligned.as_ptr().cast()))?;
        }
        Ok(Rc::new(Module { gpu: self.clone(), handle }))
    }

    /// Records what `work` queues, without running it. The error is `Unsupported` where the
    /// driver has no graphs, and the stream is usable again after any failure.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
        let driver = self.driver();
        let graphs = driver
            .graphs
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "this driver cannot capture CUDA graphs"))?;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as c_int;
        // SAFETY: the stream lives as long as `self`.
        unsafe { call!(driver, graphs, cuStreamBeginCapture_v2(self.stream(), mode)) }?;
        let queued = work();
        let mut graph = null_mut();
        let mut handle = null_mut();
        // SAFETY: the out-pointers are live, and `graph` is destroyed once, if it was made.
        unsafe {
            let ended = call!(driver, graphs, cuStreamEndCapture(self.stream(), &raw mut graph));
            let made = queued.and(ended).and_then(|()| {
                call!(driver, graphs, cuGraphInstantiate(&raw mut handle, graph, null_mut(), null_mut(), 0))
            });
            if !graph.is_null() {
                (graphs.cuGraphDestroy)(graph);
            }
            made.map(|()| CudaGraph { gpu: self.clone(), handle })
        }
    }
}

impl Module {
    /// The kernel `name`, to be launched as `grid`.
    pub fn function(self: &Rc<Self>, name: &str, grid: Grid) -> Result<Function> {
        let name = CString::new(name).context(Kind::Failed, "a kernel's name")?;
        let mut handle = null_mut();
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as c_int;
        // SAFETY: the module is alive, and `name` is a C string.
        unsafe {
            call!(self.gpu.driver(), cuModuleGetFunction(&raw mut handle, self.handle, name.as_ptr()))?;
            // A kernel must opt in to more than 48 KiB of dynamic shared memory.
            if grid.shared > 48 << 10 {
                call!(self.gpu.driver(), cuFuncSetAttribute(handle, attribute, grid.shared as c_int))?;
            }
        }
        Ok(Function { module: self.clone(), handle, grid })
    }
}

impl Function {
    /// Queues the kernel.
    pub fn launch(&self, arguments: &Arguments) -> Result<()> {
        let gpu = &self.module.gpu;
        let Grid { blocks: [x, y, z], threads, shared } = self.grid;
        let mut parameters = [std::ptr::from_ref(arguments).cast_mut().cast()];
        // SAFETY: the kernel takes one `Arguments` by value, which the driver only copies.
        unsafe {
            call!(
                gpu.driver(),
                cuLaunchKernel(
                    self.handle,
                    x,
                    y,
                    z,
                    threads,
                    1,
                    1,
                    shared,
                    gpu.stream(),
                    parameters.as_mut_ptr(),
                    null_mut()
                )
            )
        }
    }
}

impl CudaGraph {
    /// Queues the recorded work.
    pub fn launch(&self) -> Result<()> {
        let driver = self.gpu.driver();
        let graphs = driver.graphs.as_ref().expect("a replay was captured with these");
        // SAFETY: the graph and the stream are alive.
        unsafe { call!(driver, graphs, cuGraphLaunch(self.handle, self.gpu.stream())) }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // A failed wait means a dead context, in which no kernel runs any more.
        drop(self.gpu.wait());
        // SAFETY: no `Function` of the module is left, and none is running.
        unsafe { (self.gpu.driver().api.cuModuleUnload)(self.handle) };
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        if let Some(graphs) = &self.gpu.driver().graphs {
            // SAFETY: the graph is ours; the driver lets a running launch finish.
            unsafe { (graphs.cuGraphExecDestroy)(self.handle) };
        }
    }
}
