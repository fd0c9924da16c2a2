//! NVRTC, which compiles CUDA C on the board with no headers and no `nvcc`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use report::{Context, Kind, Result, bail, error};

use crate::Version;
use crate::library::{Library, file_of, functions, text, toolkit_candidates};

type Program = *mut c_void;

functions! {
    struct Api {
        fn nvrtcVersion(*mut c_int, *mut c_int) -> c_int;
        fn nvrtcGetErrorString(c_int) -> *const c_char;
        fn nvrtcCreateProgram(*mut Program, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char) -> c_int;
        fn nvrtcCompileProgram(Program, c_int, *const *const c_char) -> c_int;
        fn nvrtcGetProgramLogSize(Program, *mut usize) -> c_int;
        fn nvrtcGetProgramLog(Program, *mut u8) -> c_int;
        fn nvrtcGetPTXSize(Program, *mut usize) -> c_int;
        fn nvrtcGetPTX(Program, *mut u8) -> c_int;
        fn nvrtcDestroyProgram(*mut Program) -> c_int;
    }
}

functions! {
    /// Machine code straight from NVRTC, from 11.1 on.
    struct Cubins {
        fn nvrtcGetCUBINSize(Program, *mut usize) -> c_int;
        fn nvrtcGetCUBIN(Program, *mut u8) -> c_int;
    }
}

/// NVRTC's status for an option that it does not know, such as a newer GPU's architecture.
const INVALID_OPTION: c_int = 5;
/// NVRTC's status when it cannot use its library of builtins.
const NO_BUILTINS: c_int = 7;

/// The loaded compiler. It may be used from several threads.
pub struct Nvrtc {
    api: Api,
    cubins: Option<Cubins>,
    version: Version,
}

impl Nvrtc {
    /// Loads the newest NVRTC whose code a driver for CUDA `major` can run.
    pub fn find(major: u32) -> Result<Self> {
        // Each soname's suffix, with the major CUDA version that it needs of the driver.
        let known = [
            (14, "14"),
            (13, "13"),
            (12, "12"),
            (11, "11.2"),
            (11, "11.1"),
            (11, "11.0"),
            (10, "10.2"),
            (10, "10.1"),
            (10, "10.0"),
        ];
        let sonames: Vec<String> = known
            .iter()
            .filter(|(needed_major, _)| *needed_major <= major)
            .map(|(_, name)| format!("libnvrtc.so.{name}"))
            .collect();
        Self::load(Library::open("NVRTC", toolkit_candidates(&sonames))?)
    }

    /// Loads the library at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::load(Library::open("NVRTC", [path.to_owned()])?)
    }

    /// Looks up the functions and the version of an open NVRTC `library`.
    fn load(library: Library) -> Result<Self> {
        let api = Api::load(library)?;
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: both are live integers.
        let status = unsafe { (api.nvrtcVersion)(&raw mut major, &raw mut minor) };
        let nvrtc =
            Self { api, cubins: Cubins::load(library).ok(), version: Version(major as u32, minor as u32, 0) };
        nvrtc.check("nvrtcVersion", status)?;
        // NVRTC opens its builtins by soname, which fails outside the loader's path unless they are open already.
        // NVRTC 10 asks for the bare `.so`, so there only the loader's path helps.
        // If the builtins are missing, the first compilation says so.
        drop(Library::open_part(&format!("libnvrtc-builtins.so.{major}.{minor}"), &nvrtc.file()));
        Ok(nvrtc)
    }

    /// Its version.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The library's file.
    pub fn file(&self) -> PathBuf {
        file_of(self.api.nvrtcVersion as _)
    }

    /// Compiles `source` for a GPU of capability `sm`: to machine code where this NVRTC can,
    /// else to PTX for the nearest older GPU that it knows, which the driver then translates.
    pub fn compile(&self, source: &str, sm: u32) -> Result<Vec<u8>> {
        let machine = self.cubins.as_ref().map(|_| format!("sm_{sm}"));
        let older = [sm, 90, 80, 75, 70, 60, 52]
            .into_iter()
            .filter(|&older| older <= sm)
            .map(|sm| format!("compute_{sm}"));
        for target in machine.into_iter().chain(older) {
            if let Some(image) = self.compile_for(source, &target)? {
                return Ok(image);
            }
        }
        Err(error!(Unsupported, "NVRTC {} cannot compile for a GPU of capability {sm}", self.version)
            .hint("install the CUDA that came with this JetPack"))
    }

    /// Compiles for `sm_NN` (machine code) or `compute_NN` (PTX); `None` if the target is unknown.
    pub fn compile_for(&self, source: &str, target: &str) -> Result<Option<Vec<u8>>> {
        let source = CString::new(source).context(Kind::Failed, "a kernel's source")?;
        let target_option =
            CString::new(format!("--gpu-architecture={target}")).context(Kind::Failed, "a target")?;
        let options =
            [target_option.as_ptr(), c"--std=c++14".as_ptr(), c"-default-device".as_ptr(), c"-w".as_ptr()];
        let api = &self.api;
        let mut program = null_mut();
        // SAFETY: all strings are NUL-terminated and outlive the calls; `program` is destroyed once.
        unsafe {
            let made = (api.nvrtcCreateProgram)(
                &raw mut program,
                source.as_ptr(),
                c"kernels.cu".as_ptr(),
                0,
                null(),
                null(),
            );
            self.check("nvrtcCreateProgram", made)?;
            let status = (api.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr());
            let result = match (status, &self.cubins) {
                (0, Some(cubins)) if target.starts_with("sm_") => {
                    self.fetch(program, cubins.nvrtcGetCUBINSize, cubins.nvrtcGetCUBIN).map(Some)
                }
                (0, _) => self.fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX).map(Some),
                (INVALID_OPTION, _) => Ok(None),
                (status, _) => {
                    self.check("nvrtcCompileProgram", status).map(|()| None).map_err(|mut error| {
                        let log = self
                            .fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)
                            .unwrap_or_default();
                        let log = String::from_utf8_lossy(&log);
                        log.trim_end_matches(['\0', '\n'])
                            .lines()
                            .take(12)
                            .for_each(|line| error.message += &format!("\n  {line}"));
                        if status != NO_BUILTINS {
                            return error;
                        }
                        error.hint(format!(
                            "add the folder of `{}` to `LD_LIBRARY_PATH`, or install all of NVRTC",
                            self.file().display()
                        ))
                    })
                }
            };
            (api.nvrtcDestroyProgram)(&raw mut program);
            result
        }
    }

    /// Reads one of the program's results, such as its PTX or its log, with NVRTC's pair of functions for it.
    ///
    /// # Safety
    /// `program` must be alive, and `get` must write the number of bytes that `size` gives.
    unsafe fn fetch(
        &self,
        program: Program,
        size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
        get: unsafe extern "C" fn(Program, *mut u8) -> c_int,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the caller's promise.
        self.check("reading NVRTC's result", unsafe { size(program, &raw mut len) })?;
        let mut bytes = vec![0; len];
        // SAFETY: the caller's promise; `bytes` has that size.
        self.check("reading NVRTC's result", unsafe { get(program, bytes.as_mut_ptr()) })?;
        Ok(bytes)
    }

    /// Turns the `status` that the NVRTC call `function` returned into a `Result`.
    fn check(&self, function: &str, status: c_int) -> Result<()> {
        if status != 0 {
            // SAFETY: the result is a static C string.
            let name = unsafe { text((self.api.nvrtcGetErrorString)(status)) };
            bail!(Failed, "{function} failed with {name} ({status})");
        }
        Ok(())
    }
}
