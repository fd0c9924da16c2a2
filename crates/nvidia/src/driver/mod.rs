//! The CUDA driver API, as far as CUDA 10.0 has it.

mod gpu;
mod launch;
mod memory;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::sys::{
    CUcontext, CUdevice, CUevent, CUfunction, CUgraph, CUgraphExec, CUmodule, CUstream,
};
use report::{Error, Kind, Result, error};
use serde::{Deserialize, Serialize};

pub use gpu::Gpu;
pub use launch::{Arguments, CudaGraph, Function, Grid, Module};
pub use memory::{Buffer, Mapped};

use crate::Version;
use crate::library::{Library, file_of, functions, text};

/// An address in the GPU's memory.
pub type Address = cudarc::driver::sys::CUdeviceptr;

functions! {
    /// What every driver from CUDA 10.0 on has. `_v2` names are the 64-bit forms.
    pub(crate) struct Api {
        fn cuInit(c_uint) -> c_int;
        fn cuDriverGetVersion(*mut c_int) -> c_int;
        fn cuGetErrorName(c_int, *mut *const c_char) -> c_int;
        fn cuGetErrorString(c_int, *mut *const c_char) -> c_int;
        fn cuDeviceGetCount(*mut c_int) -> c_int;
        fn cuDeviceGet(*mut CUdevice, c_int) -> c_int;
        fn cuDeviceGetName(*mut c_char, c_int, CUdevice) -> c_int;
        fn cuDeviceGetAttribute(*mut c_int, c_int, CUdevice) -> c_int;
        fn cuDeviceTotalMem_v2(*mut usize, CUdevice) -> c_int;
        fn cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice) -> c_int;
        fn cuCtxSetCurrent(CUcontext) -> c_int;
        fn cuStreamCreate(*mut CUstream, c_uint) -> c_int;
        fn cuStreamSynchronize(CUstream) -> c_int;
        fn cuStreamWaitEvent(CUstream, CUevent, c_uint) -> c_int;
        fn cuStreamDestroy_v2(CUstream) -> c_int;
        fn cuEventCreate(*mut CUevent, c_uint) -> c_int;
        fn cuEventRecord(CUevent, CUstream) -> c_int;
        fn cuEventElapsedTime(*mut f32, CUevent, CUevent) -> c_int;
        fn cuEventDestroy_v2(CUevent) -> c_int;
        fn cuMemGetInfo_v2(*mut usize, *mut usize) -> c_int;
        fn cuMemAlloc_v2(*mut Address, usize) -> c_int;
        fn cuMemFree_v2(Address) -> c_int;
        fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint) -> c_int;
        fn cuMemHostGetDevicePointer_v2(*mut Address, *mut c_void, c_uint) -> c_int;
        fn cuMemFreeHost(*mut c_void) -> c_int;
        fn cuMemcpyHtoDAsync_v2(Address, *const c_void, usize, CUstream) -> c_int;
        fn cuMemcpyDtoHAsync_v2(*mut c_void, Address, usize, CUstream) -> c_int;
        fn cuMemcpyDtoDAsync_v2(Address, Address, usize, CUstream) -> c_int;
        fn cuMemsetD8Async(Address, u8, usize, CUstream) -> c_int;
        fn cuModuleLoadData(*mut CUmodule, *const c_void) -> c_int;
        fn cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char) -> c_int;
        fn cuModuleUnload(CUmodule) -> c_int;
        fn cuFuncSetAttribute(CUfunction, c_int, c_int) -> c_int;
        fn cuLaunchKernel(CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void) -> c_int;
    }
}

functions! {
    /// Graph capture, from CUDA 10.1 on. The bare `cuGraphInstantiate` keeps its first prototype.
    pub(crate) struct Graphs {
        fn cuStreamBeginCapture_v2(CUstream, c_int) -> c_int;
        fn cuStreamEndCapture(CUstream, *mut CUgraph) -> c_int;
        fn cuGraphInstantiate(*mut CUgraphExec, CUgraph, *mut c_void, *mut c_char, usize) -> c_int;
        fn cuGraphLaunch(CUgraphExec, CUstream) -> c_int;
        fn cuGraphDestroy(CUgraph) -> c_int;
        fn cuGraphExecDestroy(CUgraphExec) -> c_int;
    }
}

/// Every driver function that we call.
pub fn symbols() -> Vec<&'static str> {
    [Api::SYMBOLS, Graphs::SYMBOLS].concat()
}

/// Calls a driver function in one of the tables, and turns its status into a `Result`.
macro_rules! call {
    ($driver:expr, $table:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($name), ($table.$name)($($argument),*))
    };
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let driver: &$crate::driver::Driver = $driver;
        $crate::driver::call!(driver, driver.api, $name($($argument),*))
    }};
}
pub(crate) use call;

/// What a GPU is and allows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// Its name.
    pub name: String,
    /// Its compute capability as one number: 53 for a Nano.
    pub sm: u32,
    /// Its streaming multiprocessors.
    pub multiprocessors: usize,
    /// Whether it shares the CPU's memory.
    pub integrated: bool,
    /// Its memory, in bytes.
    pub memory: u64,
    /// The most shared memory that a block can ask for, in bytes.
    pub shared_memory: usize,
    /// The most registers that a block can use.
    pub registers: usize,
}

/// The loaded driver.
pub struct Driver {
    pub(crate) api: Api,
    pub(crate) graphs: Option<Graphs>,
}

impl Driver {
    /// Loads the driver library. It is `Unavailable` on a machine that has none.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        let load = || {
            // By soname only: a bare `libcuda.so` may be the toolkit's stub, which cannot run anything.
            let library = Library::open("the CUDA driver", ["libcuda.so.1".into()])?;
            Ok(Self { api: Api::load(library)?, graphs: Graphs::load(library).ok() })
        };
        DRIVER.get_or_init(load).as_ref().map_err(Error::clone)
    }

    /// The library's file.
    pub fn file(&self) -> PathBuf {
        file_of(self.api.cuInit as _)
    }

    /// The newest CUDA that the driver serves.
    pub fn version(&self) -> Result<Version> {
        let mut number = 0;
        // SAFETY: `number` is a live integer.
        unsafe { call!(self, cuDriverGetVersion(&raw mut number)) }?;
        Ok(Version(number as u32 / 1000, number as u32 % 1000 / 10, 0))
    }

    /// Starts the driver and describes its GPU number `ordinal`.
    pub fn device(&self, ordinal: usize) -> Result<Device> {
        let handle = self.handle(ordinal)?;
        let attribute = |attribute| self.attribute(handle, attribute);
        let mut name = [0 as c_char; 257];
        let mut memory = 0;
        // SAFETY: the driver writes at most 256 bytes of `name`, so it stays NUL-terminated.
        let name = unsafe {
            call!(self, cuDeviceTotalMem_v2(&raw mut memory, handle))?;
            call!(self, cuDeviceGetName(name.as_mut_ptr(), 256, handle))?;
            text(name.as_ptr())
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let opt_in = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN).unwrap_or(0);
        Ok(Device {
            name,
            sm: (10 * major + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1),
            integrated: attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            memory: memory as u64,
            shared_memory: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?.max(opt_in),
            registers: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?,
        })
    }

    /// Reads one `attribute` of the GPU `handle`.
    fn attribute(&self, handle: CUdevice, attribute: Attribute) -> Result<usize> {
        let mut value = 0;
        // SAFETY: `value` is a live integer, and the driver checks `handle`.
        unsafe { call!(self, cuDeviceGetAttribute(&raw mut value, attribute as c_int, handle)) }?;
        Ok(value as usize)
    }

    /// Initialises the driver, and gives the handle of GPU `ordinal`.
    pub(crate) fn handle(&self, ordinal: usize) -> Result<CUdevice> {
        let mut count = 0;
        let mut handle = 0;
        // SAFETY: `count` is a live integer.
        unsafe { call!(self, cuInit(0)).and_then(|()| call!(self, cuDeviceGetCount(&raw mut count))) }?;
        if ordinal >= count as usize {
            return Err(error!(Input, "there is no GPU {ordinal}; the driver sees {count}")
                .hint("check `--device` and `CUDA_VISIBLE_DEVICES`"));
        }
        // SAFETY: `handle` is a live integer.
        unsafe { call!(self, cuDeviceGet(&raw mut handle, ordinal as c_int)) }?;
        Ok(handle)
    }

    /// Turns the `status` that the driver call `function` returned into a `Result`.
    pub(crate) fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        let mut meaning = std::ptr::null();
        // SAFETY: each call leaves its pointer null or sets it to a static C string.
        let (name, meaning) = unsafe {
            (self.api.cuGetErrorName)(status, &raw mut name);
            (self.api.cuGetErrorString)(status, &raw mut meaning);
            (text(name), text(meaning))
        };
        let kind = match status {
            // CUDA_ERROR_OUT_OF_MEMORY.
            2 => Kind::OutOfMemory,
            // CUDA_ERROR_STUB_LIBRARY and CUDA_ERROR_NO_DEVICE.
            34 | 100 => Kind::Unavailable,
            _ => Kind::Failed,
        };
        Err(Error::new(kind, format!("{function} failed with {name} ({status}): {meaning}")))
    }
}
