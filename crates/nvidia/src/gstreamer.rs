//! Plays a GStreamer pipeline in this process, and takes the frames at its `appsink`.
//!
//! The libraries are opened at run time, so the runner starts without them. Their layouts are fixed from 1.0 on.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::ptr::{NonNull, null_mut};
use std::time::Duration;

use report::{Context, Kind, Result, error};

use crate::library::{Library, functions, text};

/// The start of the error message for a pipeline description that does not parse, as in `gst-launch-1.0`.
/// A server that finds this text in a child's output knows that the source can never work.
pub const BAD_PIPELINE: &str = "erroneous pipeline";

/// GLib's `GError`.
#[repr(C)]
struct GlibError {
    domain: u32,
    code: c_int,
    message: *const c_char,
}

/// The first fields of a `GstBuffer`, up to its presentation time.
#[repr(C)]
struct Buffer {
    object_and_pool: [u64; 9],
    pts: u64,
}

/// `GstVideoInfo`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct VideoInfo {
    format_and_flags: [u64; 2],
    /// The width and the height.
    pub size: [c_int; 2],
    bytes_views_and_site: [u64; 2],
    /// GStreamer's numbers for the range, the matrix, the transfer function and the primaries.
    pub colorimetry: [c_uint; 4],
    /// A pixel's width and height, in proportion.
    pub aspect: [c_int; 2],
    /// The frame rate as a fraction: so many frames in so many seconds.
    pub rate: [c_int; 2],
    offsets: [usize; 4],
    strides: [c_int; 4],
    reserved: [u64; 4],
}

/// `GstMapInfo`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct MapInfo {
    memory_and_flags: [u64; 2],
    data: usize,
    size: usize,
    rest: [u64; 9],
}

/// `GstVideoFrame`.
#[derive(Default)]
#[repr(C)]
struct VideoFrame {
    info: VideoInfo,
    flags_buffer_meta_and_id: [u64; 4],
    data: [usize; 4],
    maps: [MapInfo; 4],
    reserved: [u64; 4],
}

/// A pointer to any GStreamer object.
type Object = *mut c_void;

functions! {
    struct Core {
        fn gst_init(*mut c_int, *mut c_void) -> ();
        fn gst_parse_launch_full(*const c_char, *mut c_void, c_uint, *mut *mut GlibError) -> Object;
        fn gst_bin_get_by_name(Object, *const c_char) -> Object;
        fn gst_element_get_bus(Object) -> Object;
        fn gst_element_set_state(Object, c_uint) -> c_uint;
        fn gst_bus_timed_pop_filtered(Object, u64, c_uint) -> Object;
        fn gst_message_get_structure(Object) -> *const c_void;
        fn gst_message_parse_error(Object, *mut *mut GlibError, *mut *mut c_char) -> ();
        fn gst_sample_get_buffer(Object) -> *mut Buffer;
        fn gst_sample_get_caps(Object) -> Object;
        fn gst_caps_get_structure(Object, c_uint) -> Object;
        fn gst_caps_get_features(Object, c_uint) -> Object;
        fn gst_caps_features_contains(Object, *const c_char) -> c_int;
        fn gst_structure_get_name(Object) -> *const c_char;
        fn gst_structure_get_string(Object, *const c_char) -> *const c_char;
        fn gst_mini_object_unref(Object) -> ();
    }
}

functions! {
    struct App {
        fn gst_app_sink_try_pull_sample(Object, u64) -> Object;
        fn gst_app_sink_is_eos(Object) -> c_int;
    }
}

functions! {
    struct Video {
        fn gst_video_info_from_caps(*mut VideoInfo, Object) -> c_int;
        fn gst_video_frame_map(*mut VideoFrame, *const VideoInfo, *mut Buffer, c_uint) -> c_int;
        fn gst_video_frame_unmap(*mut VideoFrame) -> ();
    }
}

/// The functions of GStreamer's three libraries.
struct Functions {
    core: Core,
    app: App,
    video: Video,
}

const PARSE_FATAL_ERRORS: c_uint = 1;
const STATE_NULL: c_uint = 1;
const STATE_PLAYING: c_uint = 4;
const STATE_CHANGE_FAILURE: c_uint = 0;
const MESSAGE_EOS: c_uint = 1;
const MESSAGE_ERROR: c_uint = 2;
const MAP_READ: c_uint = 1;
const NO_TIME: u64 = u64::MAX;

/// The message of `error`.
///
/// # Safety
/// `error` must be null or point to a `GError`.
unsafe fn message_of(error: *const GlibError) -> String {
    // SAFETY: the caller's promise, and a `GError`'s message is a C string.
    unsafe { error.as_ref().map(|error| text(error.message)).unwrap_or_default() }
}

/// A playing pipeline. Dropping it closes its camera, and frees nothing: the process is meant to end afterwards.
pub struct Player {
    gst: &'static Functions,
    pipeline: Object,
    bus: Object,
    sink: Object,
}

impl Player {
    /// Starts the pipeline of this `description`, which has an `appsink` of the name `sink`.
    pub fn start(description: &str, sink: &CStr) -> Result<Self> {
        let description = CString::new(description).context(Kind::Usage, BAD_PIPELINE)?;
        let open = |name: &str| Library::open("GStreamer", [format!("lib{name}-1.0.so.0").into()]);
        let gst: &Functions = Box::leak(Box::new(Functions {
            core: Core::load(open("gstreamer")?)?,
            app: App::load(open("gstapp")?)?,
            video: Video::load(open("gstvideo")?)?,
        }));
        let core = &gst.core;
        let mut error = null_mut();
        // SAFETY: GStreamer takes null for the arguments and the context, and `error` is null or set to a `GError`.
        // A description of several elements makes a pipeline, which is a bin and has a bus.
        let player = unsafe {
            (core.gst_init)(null_mut(), null_mut());
            let pipeline = (core.gst_parse_launch_full)(
                description.as_ptr(),
                null_mut(),
                PARSE_FATAL_ERRORS,
                &raw mut error,
            );
            if pipeline.is_null() {
                return Err(error!(Usage, "{BAD_PIPELINE}: {}", message_of(error)));
            }
            let sink = (core.gst_bin_get_by_name)(pipeline, sink.as_ptr());
            Self { gst, pipeline, bus: (core.gst_element_get_bus)(pipeline), sink }
        };
        // SAFETY: the pipeline lives until the process ends.
        if unsafe { (core.gst_element_set_state)(player.pipeline, STATE_PLAYING) } == STATE_CHANGE_FAILURE {
            let cause = player.end(Duration::from_millis(100)).and_then(Result::err);
            return Err(cause.unwrap_or_else(|| error!(Failed, "the pipeline does not start")));
        }
        Ok(player)
    }

    /// The next sample at the sink, if one comes within `time_limit`.
    pub fn pull(&self, time_limit: Duration) -> Option<Sample> {
        // SAFETY: the function checks that it is given an `appsink`, and gives null or a reference of our own.
        let sample =
            unsafe { (self.gst.app.gst_app_sink_try_pull_sample)(self.sink, time_limit.as_nanos() as u64) };
        Some(Sample { gst: self.gst, sample: NonNull::new(sample)? })
    }

    /// Whether the sink will give no more samples, so that [`Self::pull`] no longer waits.
    pub fn is_drained(&self) -> bool {
        // SAFETY: the function checks that it is given an `appsink`.
        unsafe { (self.gst.app.gst_app_sink_is_eos)(self.sink) != 0 }
    }

    /// Waits up to `time_limit` for the pipeline to end: `Ok` at the end of the stream, or else its error.
    /// `None` if it has not ended by then.
    pub fn end(&self, time_limit: Duration) -> Option<Result<()>> {
        let core = &self.gst.core;
        let mut error = null_mut();
        let mut details = null_mut();
        // SAFETY: the bus is the pipeline's. Of the two kinds of message, only an error has a structure.
        // Parsing it sets a `GError`, and a C string or null.
        unsafe {
            let kinds = MESSAGE_EOS | MESSAGE_ERROR;
            let message = (core.gst_bus_timed_pop_filtered)(self.bus, time_limit.as_nanos() as u64, kinds);
            if (core.gst_message_get_structure)(NonNull::new(message)?.as_ptr()).is_null() {
                return Some(Ok(()));
            }
            (core.gst_message_parse_error)(message, &raw mut error, &raw mut details);
            Some(Err(error!(Failed, "{}\n{}", message_of(error), text(details))))
        }
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        // SAFETY: the pipeline is still alive.
        unsafe { (self.gst.core.gst_element_set_state)(self.pipeline, STATE_NULL) };
    }
}

/// One frame from the sink: a buffer, and the caps that describe its format.
pub struct Sample {
    gst: &'static Functions,
    sample: NonNull<c_void>,
}

// SAFETY: a sample is never changed once it is pulled, and its count of references is atomic.
unsafe impl Send for Sample {}

impl Sample {
    fn caps(&self) -> Object {
        // SAFETY: the sample is alive. GStreamer's functions refuse the null that it gives for no caps.
        unsafe { (self.gst.core.gst_sample_get_caps)(self.sample.as_ptr()) }
    }

    fn buffer(&self) -> *mut Buffer {
        // SAFETY: the sample is alive.
        unsafe { (self.gst.core.gst_sample_get_buffer)(self.sample.as_ptr()) }
    }

    /// The media type of its caps, such as `video/x-raw`.
    pub fn media(&self) -> String {
        let core = &self.gst.core;
        // SAFETY: the sample keeps its caps alive, and the name is null or a C string.
        unsafe { text((core.gst_structure_get_name)((core.gst_caps_get_structure)(self.caps(), 0))) }
    }

    /// The text of the field `name` in its caps; empty if there is none.
    pub fn field(&self, name: &CStr) -> String {
        let core = &self.gst.core;
        // SAFETY: the sample keeps its caps alive, and the field is null or a C string.
        unsafe {
            text((core.gst_structure_get_string)(
                (core.gst_caps_get_structure)(self.caps(), 0),
                name.as_ptr(),
            ))
        }
    }

    /// Whether the frame is in NVMM, the memory of a Jetson's video hardware.
    pub fn is_in_nvmm(&self) -> bool {
        let core = &self.gst.core;
        // SAFETY: the sample keeps its caps alive, and they keep their features.
        unsafe {
            (core.gst_caps_features_contains)(
                (core.gst_caps_get_features)(self.caps(), 0),
                c"memory:NVMM".as_ptr(),
            ) != 0
        }
    }

    /// The video format in the sample's caps, with GStreamer's defaults for the rest.
    /// `None` unless the caps describe video.
    pub fn info(&self) -> Option<VideoInfo> {
        let mut info = VideoInfo::default();
        // SAFETY: `info` has the layout of a `GstVideoInfo`.
        (unsafe { (self.gst.video.gst_video_info_from_caps)(&raw mut info, self.caps()) } != 0)
            .then_some(info)
    }

    /// The frame's presentation time on the pipeline's clock, if it has one.
    pub fn time(&self) -> Option<Duration> {
        // SAFETY: the buffer is null or a `GstBuffer` that the sample keeps alive.
        let pts = unsafe { self.buffer().as_ref() }?.pts;
        (pts != NO_TIME).then(|| Duration::from_nanos(pts))
    }

    /// Maps a raw frame and calls `read` with its planes. `None` if the frame cannot be mapped.
    /// Each plane is its bytes, up to the end of the memory that holds it, and its stride.
    pub fn read<T>(&self, read: impl FnOnce(Vec<(&[u8], usize)>) -> T) -> Option<T> {
        let video = &self.gst.video;
        let info = self.info()?;
        let mut frame = VideoFrame::default();
        // SAFETY: `frame` has the layout of a `GstVideoFrame`, and the function refuses a null buffer.
        if unsafe { (video.gst_video_frame_map)(&raw mut frame, &raw const info, self.buffer(), MAP_READ) }
            == 0
        {
            return None;
        }
        let plane = |(start, stride): (usize, c_int)| {
            let map = frame.maps.iter().find(|map| (map.data..map.data + map.size).contains(&start))?;
            // SAFETY: these bytes lie within one mapping, which lasts until the frame is unmapped below.
            let bytes =
                unsafe { std::slice::from_raw_parts(start as *const u8, map.data + map.size - start) };
            Some((bytes, usize::try_from(stride).ok()?))
        };
        let result = read(frame.data.into_iter().zip(frame.info.strides).map_while(plane).collect());
        // SAFETY: the frame was mapped above, and nothing borrows its planes any more.
        unsafe { (video.gst_video_frame_unmap)(&raw mut frame) };
        Some(result)
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        // SAFETY: this is our own reference.
        unsafe { (self.gst.core.gst_mini_object_unref)(self.sample.as_ptr()) };
    }
}

const _: () = assert!(size_of::<VideoInfo>() == 152 && size_of::<VideoFrame>() == 664);
