//! TensorRT 7, 8, 10 and 11. It has no C interface, so we call its C++ objects through their
//! vtables, with one table of slots for each major version. No headers or compiler are needed.

mod build;
mod engine;
mod logger;
mod object;
mod slots;

use std::ffi::c_int;
use std::path::PathBuf;

use report::{Result, error};

pub use build::{BuildOptions, Built};
pub use engine::{Engine, Port, Type};
pub use slots::MAJORS;

use crate::library::{Library, file_of, functions};
use crate::{Version, folder_from};
use object::{Column, Raw};

functions! {
    struct Api {
        fn getInferLibVersion() -> c_int;
        fn createInferBuilder_INTERNAL(Raw, c_int) -> Raw;
        fn createInferRuntime_INTERNAL(Raw, c_int) -> Raw;
    }
}

functions! {
    struct ParserApi {
        fn createNvOnnxParser_INTERNAL(Raw, Raw, c_int) -> Raw;
    }
}

functions! {
    struct PluginApi {
        fn initLibNvInferPlugins(Raw, *const std::ffi::c_char) -> bool;
    }
}

/// The loaded library.
pub struct TensorRt {
    api: Api,
    /// The version as one number, which TensorRT's factory functions take.
    number: c_int,
}

impl TensorRt {
    /// Opens the TensorRT that `NVIDIA_TENSORRT` names, or else the system's.
    /// A major version that we can call is preferred. Any other is still opened, so that it can be reported.
    pub fn find() -> Result<Self> {
        let folder = folder_from("NVIDIA_TENSORRT", "libnvinfer")?.unwrap_or_default();
        let majors = MAJORS.into_iter().rev().chain((5..20).rev().filter(|major| !MAJORS.contains(major)));
        let api = Api::load(Library::open(
            "TensorRT",
            majors.map(|major| folder.join(format!("libnvinfer.so.{major}"))),
        )?)?;
        // SAFETY: the call takes nothing.
        Ok(Self { number: unsafe { (api.getInferLibVersion)() }, api })
    }

    /// The version, as the library itself reports it.
    pub fn version(&self) -> Version {
        Version::from_number(self.number as u32)
    }

    /// The library's file.
    pub fn file(&self) -> PathBuf {
        file_of(self.api.getInferLibVersion as _)
    }

    /// Loads the ONNX parser, and gives its file.
    pub fn parser_file(&self) -> Result<PathBuf> {
        Ok(file_of(self.parser()?.createNvOnnxParser_INTERNAL as _))
    }

    /// Registers NVIDIA's plugins, which a model that we did not rewrite may need.
    pub fn register_plugins(&self) -> Result<()> {
        let api = PluginApi::load(self.open_companion("libnvinfer_plugin")?)?;
        // SAFETY: the logger lives for good, and the namespace is a C string.
        let done = unsafe { (api.initLibNvInferPlugins)(logger::get(self.column()?.major()), c"".as_ptr()) };
        if done { Ok(()) } else { Err(logger::failure("initLibNvInferPlugins")) }
    }

    /// Opens another of TensorRT's libraries, such as the parser, in the same major version.
    fn open_companion(&self, name: &str) -> Result<Library> {
        Library::open_part(&format!("{name}.so.{}", self.version().0), &self.file())
    }

    /// Opens the ONNX parser's library, and looks up its functions.
    fn parser(&self) -> Result<ParserApi> {
        ParserApi::load(self.open_companion("libnvonnxparser")?)
    }

    /// The column of the vtable slots for this TensorRT version. An unknown version is an error, never a guess.
    fn column(&self) -> Result<Column> {
        let version = self.version();
        let is_new_enough = version >= Version(7, 1, 0);
        let known = MAJORS.iter().position(|&major| major == version.0 && is_new_enough);
        known.map(Column).ok_or_else(|| {
            error!(
                Unsupported,
                "TensorRT {version} is not one that we can drive (7.1 and later 7, 8, 10, 11)"
            )
        })
    }
}
