//! One GPU with its streams. Whatever is made on it keeps it alive.

use std::cell::{Cell, RefCell};
use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{CUcontext, CUevent, CUevent_flags, CUstream, CUstream_flags};
use report::Result;

use super::{Attribute, Device, Driver, call};

/// A GPU, opened for one model. Work is queued on its main stream, in order.
#[derive(Clone)]
pub struct Gpu(pub(super) Rc<Inner>);

pub(super) struct Inner {
    driver: &'static Driver,
    context: CUcontext,
    device: Device,
    /// The main stream, and then the side streams that have been created so far.
    streams: RefCell<Vec<CUstream>>,
    /// The stream that work goes to.
    current: Cell<CUstream>,
    /// Whether the GPU can read the process's ordinary memory, as a Thor can.
    pub reads_pageable: bool,
    /// The most bytes that may be allocated, if there is a limit.
    pub limit: Option<u64>,
    /// The bytes that count against the limit now.
    pub allocated: Cell<u64>,
}

/// A CUDA event, destroyed on drop.
struct Event<'a>(CUevent, &'a Gpu);

impl Gpu {
    /// Opens GPU `ordinal`. No more than `limit` bytes will be allocated through it.
    pub fn open(ordinal: usize, limit: Option<u64>) -> Result<Self> {
        let driver = Driver::get()?;
        let device = driver.device(ordinal)?;
        let handle = driver.handle(ordinal)?;
        let mut context = null_mut();
        // The primary context is shared with NVIDIA's libraries and with other models, so it is
        // never released: the last release would reset the device under them.
        // SAFETY: `context` is a live pointer, and `handle` came from the driver.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&raw mut context, handle)) }?;
        let streams = RefCell::default();
        let current = Cell::new(null_mut());
        let reads_pageable =
            driver.attribute(handle, Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0;
        let gpu = Self(Rc::new(Inner {
            driver,
            context,
            device,
            streams,
            current,
            reads_pageable,
            limit,
            allocated: Cell::new(0),
        }));
        gpu.0.current.set(gpu.stream_at(0)?);
        Ok(gpu)
    }

    /// The GPU's name and limits.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The driver, with this GPU's context made current. A failure to do so shows in the next call.
    pub(crate) fn driver(&self) -> &'static Driver {
        self.0.bind()
    }

    /// The address of the CUDA context, which identifies it.
    pub(crate) fn context(&self) -> usize {
        self.0.context.addr()
    }

    /// The stream that work is queued on now.
    pub(crate) fn stream(&self) -> CUstream {
        self.0.current.get()
    }

    /// The stream with this `index`, which is created if need be. Index 0 is the main stream.
    fn stream_at(&self, index: usize) -> Result<CUstream> {
        let mut streams = self.0.streams.borrow_mut();
        while streams.len() <= index {
            let mut stream = null_mut();
            // SAFETY: `stream` is a live pointer.
            unsafe {
                call!(
                    self.driver(),
                    cuStreamCreate(&raw mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)
                )
            }?;
            streams.push(stream);
        }
        Ok(streams[index])
    }

    /// Waits for all queued work. A fault in a kernel is reported here.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { call!(self.driver(), cuStreamSynchronize(self.stream())) }
    }

    /// Creates an event, and records it on `stream`.
    fn record(&self, stream: CUstream, flags: CUevent_flags) -> Result<Event<'_>> {
        let mut event = null_mut();
        // SAFETY: `event` is a live pointer.
        unsafe { call!(self.driver(), cuEventCreate(&raw mut event, flags as u32)) }?;
        let event = Event(event, self);
        // SAFETY: the event was just made, and the stream is one of ours.
        unsafe { call!(self.driver(), cuEventRecord(event.0, stream)) }?;
        Ok(event)
    }

    /// The milliseconds that the GPU takes for what `work` queues.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<f32> {
        let start = self.record(self.stream(), CUevent_flags::CU_EVENT_DEFAULT)?;
        work()?;
        let end = self.record(self.stream(), CUevent_flags::CU_EVENT_DEFAULT)?;
        let mut ms = 0.0;
        self.wait()?;
        // SAFETY: both events are alive and have completed.
        unsafe { call!(self.driver(), cuEventElapsedTime(&raw mut ms, start.0, end.0)) }?;
        Ok(ms)
    }

    /// Runs what `work` queues on a second stream, and waits for that stream only.
    pub fn meanwhile(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let main = self.0.current.replace(self.stream_at(1)?);
        let done = work().and(self.wait());
        self.0.current.set(main);
        done
    }

    /// Queues `work(0)` to `work(count - 1)` so that they may run at the same time. All start
    /// after the work queued before, and end before the work queued next. Only `work(0)` runs on
    /// the main stream, so only it may call cuDNN or TensorRT.
    pub fn side_by_side(&self, count: usize, mut work: impl FnMut(usize) -> Result<()>) -> Result<()> {
        let main = self.stream();
        // Makes the stream `then` wait for the work that is queued on `first` so far.
        let order = |first: CUstream, then: CUstream| {
            let event = self.record(first, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
            // SAFETY: both are alive; the driver keeps what it needs of an event that is then destroyed.
            unsafe { call!(self.driver(), cuStreamWaitEvent(then, event.0, 0)) }
        };
        let side_streams = (1..count).map(|index| self.stream_at(index)).collect::<Result<Vec<_>>>()?;
        side_streams.iter().try_for_each(|&side| order(main, side))?;
        let queued = [main].iter().chain(&side_streams).enumerate().try_for_each(|(index, &stream)| {
            self.0.current.set(stream);
            work(index)
        });
        self.0.current.set(main);
        queued.and(side_streams.iter().try_for_each(|&side| order(side, main)))
    }
}

impl Inner {
    /// Makes the context current on this thread, and gives the driver.
    fn bind(&self) -> &'static Driver {
        // SAFETY: the context is retained for good.
        unsafe { (self.driver.api.cuCtxSetCurrent)(self.context) };
        self.driver
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        for &stream in self.streams.borrow().iter() {
            // SAFETY: nothing that could use the stream is left.
            unsafe { (self.bind().api.cuStreamDestroy_v2)(stream) };
        }
    }
}

impl Drop for Event<'_> {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is destroyed once.
        unsafe { (self.1.driver().api.cuEventDestroy_v2)(self.0) };
    }
}
