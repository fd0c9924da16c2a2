//! Runs a GStreamer pipeline in this process. `gst-launch-1.0` takes one only on its command line, where any
//! user of the machine can read a camera's password.

use std::ffi::{CString, c_char, c_int, c_uint, c_ulong, c_void};
use std::ptr::{null, null_mut};

use report::{Context, Kind, Result, error};

use crate::library::{Library, functions, text};

/// GLib's `GError`.
#[repr(C)]
struct GlibError {
    domain: u32,
    code: c_int,
    message: *const c_char,
}

type Object = *mut c_void;

functions! {
    struct Functions {
        fn gst_init(*mut c_int, *mut c_void) -> ();
        fn gst_parse_launch_full(*const c_char, *mut c_void, c_uint, *mut *mut GlibError) -> Object;
        fn g_signal_connect_data(Object, *const c_char, *const c_void, *mut c_void, *const c_void, c_uint) -> c_ulong;
        fn gst_object_default_deep_notify(Object, Object, *mut c_void, *mut c_void) -> ();
        fn gst_element_get_bus(Object) -> Object;
        fn gst_element_set_state(Object, c_uint) -> c_uint;
        fn gst_bus_timed_pop_filtered(Object, u64, c_uint) -> Object;
        fn gst_message_get_structure(Object) -> *const c_void;
        fn gst_message_parse_error(Object, *mut *mut GlibError, *mut *mut c_char) -> ();
    }
}

const PARSE_FATAL_ERRORS: c_uint = 1;
const STATE_NULL: c_uint = 1;
const STATE_PLAYING: c_uint = 4;
const STATE_CHANGE_FAILURE: c_uint = 0;
const MESSAGE_EOS: c_uint = 1;
const MESSAGE_ERROR: c_uint = 2;
/// How long to wait for a message before `should_stop` is asked again.
const POLL_NANOSECONDS: u64 = 100_000_000;

/// The message of `error`.
///
/// # Safety
/// `error` must be null or point to a `GError`.
unsafe fn message_of(error: *const GlibError) -> String {
    // SAFETY: the caller's promise, and a `GError`'s message is a C string.
    unsafe { error.as_ref().map(|error| text(error.message)).unwrap_or_default() }
}

/// Plays `pipeline` until it ends, fails or `should_stop`, and prints on stdout what `gst-launch-1.0 -v` would.
///
/// Nothing is freed: the process is meant to end afterwards.
pub fn launch(pipeline: &str, should_stop: impl Fn() -> bool) -> Result<()> {
    let description = CString::new(pipeline).context(Kind::Usage, "erroneous pipeline")?;
    let gst = Functions::load(Library::open("GStreamer", ["libgstreamer-1.0.so.0".into()])?)?;
    let mut error = null_mut();
    // SAFETY: GStreamer takes null for the arguments and the context, and `error` is null or set to a `GError`.
    let element = unsafe {
        (gst.gst_init)(null_mut(), null_mut());
        let element =
            (gst.gst_parse_launch_full)(description.as_ptr(), null_mut(), PARSE_FATAL_ERRORS, &raw mut error);
        if element.is_null() {
            return Err(error!(Usage, "erroneous pipeline: {}", message_of(error)));
        }
        element
    };
    // SAFETY: `element` lives until the process ends, and the handler is GStreamer's own for this signal.
    let (bus, change) = unsafe {
        let printer = gst.gst_object_default_deep_notify as *const c_void;
        (gst.g_signal_connect_data)(element, c"deep-notify".as_ptr(), printer, null_mut(), null(), 0);
        ((gst.gst_element_get_bus)(element), (gst.gst_element_set_state)(element, STATE_PLAYING))
    };
    let outcome = loop {
        // SAFETY: `bus` is the pipeline's, and GStreamer refuses a null one.
        let message =
            unsafe { (gst.gst_bus_timed_pop_filtered)(bus, POLL_NANOSECONDS, MESSAGE_EOS | MESSAGE_ERROR) };
        if !message.is_null() {
            // SAFETY: `message` is one of those two kinds.
            break unsafe { outcome_of(&gst, message) };
        }
        if change == STATE_CHANGE_FAILURE {
            break Err(error!(Failed, "the pipeline does not start"));
        }
        if should_stop() {
            break Ok(());
        }
    };
    // SAFETY: `element` is still alive. This closes the camera.
    unsafe { (gst.gst_element_set_state)(element, STATE_NULL) };
    outcome
}

/// What the last `message` of a pipeline says.
///
/// # Safety
/// `message` must be an end of stream or an error.
unsafe fn outcome_of(gst: &Functions, message: Object) -> Result<()> {
    let mut error = null_mut();
    let mut details = null_mut();
    // SAFETY: of the two kinds, only an error has a structure. It sets a `GError`, and a C string or null.
    unsafe {
        if (gst.gst_message_get_structure)(message).is_null() {
            return Ok(());
        }
        (gst.gst_message_parse_error)(message, &raw mut error, &raw mut details);
        Err(error!(Failed, "{}\n{}", message_of(error), text(details)))
    }
}
