//! Virtual calls on TensorRT's C++ objects. The Itanium ABI lays vtables out alike on x86-64 and aarch64.

use std::ffi::c_void;

use super::slots::{self, NONE, Slot};

/// A pointer to a C++ object.
pub(super) type Raw = *mut c_void;

/// A TensorRT major version, as its index in [`slots::MAJORS`] and so its column in each [`Slot`].
#[derive(Clone, Copy)]
pub(super) struct Column(pub usize);

impl Column {
    pub fn major(self) -> u32 {
        slots::MAJORS[self.0]
    }

    /// Whether `slot` has an entry for this version, so that we can call its method.
    pub fn has(self, slot: Slot) -> bool {
        slot[self.0] != NONE
    }
}

/// The `this` pointer of a virtual call, with the TensorRT version that decides its vtable's layout.
#[derive(Clone, Copy)]
pub(super) struct Receiver(pub Raw, pub Column);

impl Receiver {
    /// The function in `slot`.
    ///
    /// # Safety
    /// The receiver must be alive, and `slot` one of its class.
    pub unsafe fn method(self, slot: Slot) -> *const c_void {
        assert!(self.1.has(slot), "TensorRT {} lacks this method", self.1.major());
        // SAFETY: a C++ object starts with its vtable's address, and the caller vouches for the slot.
        unsafe { *(*self.0.cast::<*const *const c_void>()).add(slot[self.1.0]) }
    }
}

/// Calls the method in a slot, with the given C types. It must be used inside `unsafe`.
macro_rules! invoke {
    ($receiver:expr, $slot:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let receiver: $crate::tensorrt::object::Receiver = $receiver;
        let address = receiver.method($crate::tensorrt::slots::$slot);
        let method = std::mem::transmute::<*const std::ffi::c_void, unsafe extern "C" fn(Raw $(, $type)*) -> $result>(address);
        method(receiver.0 $(, $argument)*)
    }};
}
pub(super) use invoke;

/// An object that we own.
pub(super) struct Object {
    pub raw: Raw,
    column: Column,
    /// The slot of the object's `destroy` method. A version without that method calls the deleting destructor.
    destroy: Slot,
}

impl Object {
    /// Takes ownership of `raw`, unless it is null.
    ///
    /// # Safety
    /// `raw` must be null or a new object whose class has the slot `destroy`.
    pub unsafe fn own(raw: Raw, column: Column, destroy: Slot) -> Option<Self> {
        (!raw.is_null()).then(|| Self { raw, column, destroy })
    }

    /// The object itself as `this`. It takes the parser's calls, and in TensorRT 7 those of every class.
    pub fn outer(&self) -> Receiver {
        Receiver(self.raw, self.column)
    }

    /// The `this` for a `libnvinfer` class. From TensorRT 8 on, that is the pimpl pointer after the vtable pointer.
    pub fn inner(&self) -> Receiver {
        if self.column.major() >= 8 {
            // SAFETY: the object is alive, and from 8 on each core class has that second word.
            Receiver(unsafe { *self.raw.cast::<Raw>().add(1) }, self.column)
        } else {
            self.outer()
        }
    }

    /// Copies the bytes of an `IHostMemory`.
    ///
    /// # Safety
    /// The object must be of that class.
    pub unsafe fn bytes(&self) -> Vec<u8> {
        // SAFETY: the caller's promise; the object owns `size` bytes at `data`.
        unsafe {
            let data = invoke!(self.inner(), MEMORY_DATA() -> *const u8);
            let size = invoke!(self.inner(), MEMORY_SIZE() -> usize);
            if data.is_null() { Vec::new() } else { std::slice::from_raw_parts(data, size).to_vec() }
        }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        const DELETING_DESTRUCTOR: Slot = [1; 4];
        let slot = if self.column.has(self.destroy) { self.destroy } else { DELETING_DESTRUCTOR };
        // SAFETY: we own the object, and either function takes only `this`.
        unsafe {
            std::mem::transmute::<*const c_void, unsafe extern "C" fn(Raw)>(self.outer().method(slot))(
                self.raw,
            )
        }
    }
}
