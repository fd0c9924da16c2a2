//! Running a serialised engine.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use report::{Result, bail, ensure};

use super::object::{Object, Raw, Receiver, invoke};
use super::{TensorRt, logger, slots};
use crate::driver::{Address, Gpu};
use crate::library::text;

/// The element type of an engine's input or output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Type {
    Float32,
    Float16,
    Int8,
    Int32,
    Bool,
    Uint8,
    Int64,
}

/// An input or output, as the engine itself declares it. TensorRT 8 narrows int64 and 10 does not.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Whether it is an input.
    pub is_input: bool,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its element type.
    pub element: Type,
}

/// An engine with its execution context. Fields drop in order, each before what it refers to.
pub struct Engine {
    context: Object,
    _engine: Object,
    _runtime: Object,
    gpu: Gpu,
    ports: Vec<Port>,
    bindings: Vec<Address>,
}

/// TensorRT's `Dims`, which is returned by value. In TensorRT 7, a type tag for each axis follows the 8 lengths.
#[repr(C)]
struct Dims<T, const N: usize> {
    rank: i32,
    lengths: [T; N],
}

impl<T: Copy + Into<i64>, const N: usize> Dims<T, N> {
    /// The lengths of the axes. `None` if the rank is invalid, or a length is dynamic.
    fn shape(&self) -> Option<Vec<usize>> {
        let lengths = self.lengths[..8].get(..usize::try_from(self.rank).ok()?)?;
        lengths.iter().map(|&len| usize::try_from(len.into()).ok()).collect()
    }
}

impl TensorRt {
    /// Loads what [`TensorRt::build`] made, on `gpu`.
    pub fn load(&self, gpu: &Gpu, plan: &[u8]) -> Result<Engine> {
        const STATIC_ALLOCATION: c_int = 0;
        let column = self.column()?;
        let by_name = column.major() >= 10;
        let data = plan.as_ptr();
        let size = plan.len();
        // Makes this GPU's context current.
        gpu.driver();
        // Discard the errors that earlier calls logged.
        logger::take();
        // SAFETY: each call is made on a live object of the slot's class, with the types of NVIDIA's headers.
        unsafe {
            let take_ownership = |raw: Raw, destroy, call: &str| {
                Object::own(raw, column, destroy).ok_or_else(|| logger::failure(call))
            };
            let runtime = (self.api.createInferRuntime_INTERNAL)(logger::get(column.major()), self.number);
            let runtime = take_ownership(runtime, slots::RUNTIME_DESTROY, "createInferRuntime")?;
            let engine = match by_name {
                true => {
                    invoke!(runtime.inner(), RUNTIME_DESERIALIZE(data => *const u8, size => usize) -> Raw)
                }
                false => {
                    invoke!(runtime.inner(), RUNTIME_DESERIALIZE(data => *const u8, size => usize, null_mut() => Raw) -> Raw)
                }
            };
            let engine = take_ownership(engine, slots::ENGINE_DESTROY, "deserializeCudaEngine")?;
            let count = invoke!(engine.inner(), ENGINE_PORT_COUNT() -> c_int);
            let ports = (0..count).map(|index| port(engine.inner(), index)).collect::<Result<_>>()?;
            let context = match by_name {
                true => invoke!(engine.inner(), ENGINE_CREATE_CONTEXT(STATIC_ALLOCATION => c_int) -> Raw),
                false => invoke!(engine.inner(), ENGINE_CREATE_CONTEXT() -> Raw),
            };
            let context = take_ownership(context, slots::CONTEXT_DESTROY, "createExecutionContext")?;
            Ok(Engine {
                context,
                _engine: engine,
                _runtime: runtime,
                gpu: gpu.clone(),
                ports,
                bindings: Vec::new(),
            })
        }
    }
}

/// Describes the engine's input or output number `index`.
///
/// # Safety
/// `engine` must be a live `ICudaEngine` with more than `index` ports.
unsafe fn port(engine: Receiver, index: c_int) -> Result<Port> {
    // SAFETY: the caller's promise; the engine owns the name.
    let (name, is_input, shape, code) = unsafe {
        let name = invoke!(engine, ENGINE_PORT_NAME(index => c_int) -> *const c_char);
        if engine.1.major() >= 10 {
            // 1 is `TensorIOMode::kINPUT`.
            let is_input = invoke!(engine, ENGINE_PORT_MODE(name => *const c_char) -> c_int) == 1;
            let shape = invoke!(engine, ENGINE_PORT_SHAPE(name => *const c_char) -> Dims<i64, 8>).shape();
            (text(name), is_input, shape, invoke!(engine, ENGINE_PORT_TYPE(name => *const c_char) -> c_int))
        } else {
            let is_input = invoke!(engine, ENGINE_PORT_MODE(index => c_int) -> bool);
            let shape = match engine.1.major() {
                7 => invoke!(engine, ENGINE_PORT_SHAPE(index => c_int) -> Dims<i32, 16>).shape(),
                _ => invoke!(engine, ENGINE_PORT_SHAPE(index => c_int) -> Dims<i32, 8>).shape(),
            };
            (text(name), is_input, shape, invoke!(engine, ENGINE_PORT_TYPE(index => c_int) -> c_int))
        }
    };
    let element = match code {
        0 => Type::Float32,
        1 => Type::Float16,
        2 => Type::Int8,
        3 => Type::Int32,
        4 => Type::Bool,
        5 => Type::Uint8,
        8 => Type::Int64,
        _ => bail!(Unsupported, "the engine's `{name}` has TensorRT's element type {code}"),
    };
    let Some(shape) = shape else { bail!(Unsupported, "the engine's `{name}` has no fixed shape") };
    Ok(Port { name, is_input, shape, element })
}

impl Engine {
    /// The inputs and outputs, in the engine's own order.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// Sets the memory of each of [`Self::ports`].
    pub fn bind(&mut self, addresses: Vec<Address>) -> Result<()> {
        ensure!(addresses.len() == self.ports.len(), Failed, "the engine has {} ports", self.ports.len());
        let context = self.context.inner();
        // Up to TensorRT 8, the addresses are passed to each enqueue instead.
        if context.1.has(slots::CONTEXT_SET_ADDRESS) {
            for (port, &address) in self.ports.iter().zip(&addresses) {
                let name = CString::new(port.name.as_str()).expect("the name came from a C string");
                // SAFETY: the context is alive, and only reads the name.
                let is_set = unsafe {
                    invoke!(context, CONTEXT_SET_ADDRESS(name.as_ptr() => *const c_char, address => Address) -> bool)
                };
                if !is_set {
                    return Err(logger::failure("setTensorAddress"));
                }
            }
        }
        self.bindings = addresses;
        Ok(())
    }

    /// Queues one run.
    pub fn enqueue(&self) -> Result<()> {
        ensure!(self.bindings.len() == self.ports.len(), Failed, "the engine has no memory bound");
        let context = self.context.inner();
        let stream = self.gpu.stream().cast();
        // Makes this GPU's context current.
        self.gpu.driver();
        // SAFETY: the context and the stream are alive, and there is a binding for each port.
        let queued = unsafe {
            match context.1.has(slots::CONTEXT_ENQUEUE_V3) {
                true => invoke!(context, CONTEXT_ENQUEUE_V3(stream => *mut c_void) -> bool),
                false => {
                    invoke!(context, CONTEXT_ENQUEUE_V2(self.bindings.as_ptr() => *const Address, stream => *mut c_void, null_mut() => Raw) -> bool)
                }
            }
        };
        if queued { Ok(()) } else { Err(logger::failure("enqueue")) }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // A failed wait means a dead context, in which nothing runs any more.
        drop(self.gpu.wait());
    }
}
