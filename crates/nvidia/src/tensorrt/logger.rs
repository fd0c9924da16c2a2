//! Our `ILogger`: a C++ object made by hand, which keeps TensorRT's errors for our own messages.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Mutex, OnceLock};

use report::{Error, Kind, locked};

use super::object::Raw;
use crate::library::text;

/// The errors that TensorRT has logged since the last [`take`].
static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// TensorRT's `InterfaceInfo`: the name and the version of an interface that we implement.
#[repr(C)]
struct InterfaceInfo {
    kind: *const c_char,
    major: i32,
    minor: i32,
}

/// `ILogger::log`, which TensorRT calls with each message. Severities 0 and 1 are errors, and only those are kept.
unsafe extern "C" fn log(_: Raw, severity: c_int, message: *const c_char) {
    // Warnings, such as the one about INT64 weights, say nothing that a user can act on.
    if severity <= 1 {
        let mut errors = locked(&ERRORS);
        // Keep the first four errors and the last four.
        if errors.len() == 8 {
            errors.remove(4);
        }
        // SAFETY: TensorRT passes a C string.
        errors.push(unsafe { text(message) });
    }
}

/// The logger's destructor. It does nothing, since the logger is never freed.
extern "C" fn destructor(_: Raw) {}

/// `getAPILanguage` of TensorRT 11's logger, where 0 is C++.
extern "C" fn language(_: Raw) -> c_int {
    0
}

/// `getInterfaceInfo` of TensorRT 11's logger.
extern "C" fn interface(_: Raw) -> InterfaceInfo {
    InterfaceInfo { kind: c"ILogger".as_ptr(), major: 1, minor: 0 }
}

/// The logger for TensorRT `major`. TensorRT keeps the first one it gets, so it is never freed.
pub(super) fn get(major: u32) -> Raw {
    static LOGGERS: [OnceLock<usize>; 2] = [OnceLock::new(), OnceLock::new()];
    let make = || {
        let log = log as *const c_void;
        let destructor = destructor as *const c_void;
        let methods = match major {
            ..11 => vec![log, destructor, destructor],
            _ => vec![language as *const c_void, interface as *const c_void, destructor, destructor, log],
        };
        // A vtable's methods follow its offset to the top and its type information.
        let table = [vec![std::ptr::null(); 2], methods].concat().leak();
        Box::into_raw(Box::new(table[2..].as_ptr())).expose_provenance()
    };
    std::ptr::with_exposed_provenance_mut(*LOGGERS[usize::from(major >= 11)].get_or_init(make))
}

/// Takes the errors logged so far.
pub(super) fn take() -> Vec<String> {
    std::mem::take(&mut locked(&ERRORS))
}

/// An error for a failed `call`, with what TensorRT logged.
pub(super) fn failure(call: &str) -> Error {
    let logged: String = take().iter().map(|line| format!("\n  {}", line.trim())).collect();
    let is_out_of_memory = ["out of memory", "outofmemory", "insufficient memory"]
        .iter()
        .any(|sign| logged.to_lowercase().contains(sign));
    let colon = if logged.is_empty() { "" } else { ":" };
    Error::new(
        if is_out_of_memory { Kind::OutOfMemory } else { Kind::Failed },
        format!("TensorRT's {call} failed{colon}{logged}"),
    )
}
