//! Finding and opening a shared library, and saying why that failed.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::path::{Path, PathBuf};

use report::{Error, Result, error};
use serde::{Deserialize, Serialize};

/// A library's version: major, minor and patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// Decodes the single number in which cuDNN and TensorRT report their versions.
    /// Both moved the major number up by one digit in a later release: `8201` is 8.2.1, and `90300` is 9.3.0.
    pub fn from_number(number: u32) -> Self {
        let unit = if number >= 90_000 { 10_000 } else { 1000 };
        Self(number / unit, number % unit / 100, number % 100)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// The folder that holds `library` (a name up to `.so`), as the environment `variable` names it or its parent.
/// `None` if the variable is unset or empty. A variable that leads to no such library is an error.
pub fn folder_from(variable: &str, library: &str) -> Result<Option<PathBuf>> {
    let base = std::env::var_os(variable).filter(|value| !value.is_empty());
    base.map(|base| folder_in(Path::new(&base), library, variable)).transpose()
}

/// Whichever of `base`, `base/lib` and `base/lib64` first holds `library`.
/// `setting` is the variable or flag that named `base`, for the error if none does.
pub fn folder_in(base: &Path, library: &str, setting: &str) -> Result<PathBuf> {
    let holds_it = |folder: &PathBuf| {
        let mut files = folder.read_dir().into_iter().flatten().flatten();
        files.any(|file| file.file_name().to_string_lossy().starts_with(&format!("{library}.so")))
    };
    let found = [base.to_owned(), base.join("lib"), base.join("lib64")].into_iter().find(holds_it);
    found.ok_or_else(|| {
        error!(Failed, "`{setting}` is `{}`, which holds no {library}.so", base.display())
            .hint(format!("point `{setting}` at the folder that holds the library, or do not set it"))
    })
}

/// An open library. It is never closed: NVIDIA's leave threads and exit handlers behind.
#[derive(Clone, Copy)]
pub(crate) struct Library(&'static libloading::Library);

impl Library {
    /// Opens the first of `candidates` that loads. Each is a soname or a path. If none exists the
    /// error is `Unavailable`; if one exists but does not load, it is `Failed` and says why.
    pub fn open(what: &str, candidates: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let mut broken = None;
        for candidate in candidates {
            // SAFETY: loading runs the library's initialisers, and NVIDIA's are sound to run.
            match unsafe { libloading::Library::new(candidate.as_os_str()) } {
                Ok(library) => return Ok(Self(Box::leak(Box::new(library)))),
                Err(cause) => broken = broken.or(diagnose(&candidate, &cause)),
            }
        }
        Err(broken.unwrap_or_else(|| error!(Unavailable, "{what} is not installed")))
    }

    /// Opens a library that `beside` needs: from the same folder if it is there, else by soname.
    pub fn open_part(soname: &str, beside: &Path) -> Result<Self> {
        let sibling = Some(beside.with_file_name(soname)).filter(|path| path.exists());
        Self::open(soname, [sibling.unwrap_or_else(|| soname.into())]).map_err(|error| match error.kind {
            report::Kind::Unavailable => error!(Failed, "its part {soname} is missing"),
            _ => error,
        })
    }

    /// The address of the function `name`.
    pub fn symbol(self, name: &str) -> Option<*const c_void> {
        // SAFETY: the symbol is only read as an address here.
        unsafe { self.0.get::<*const c_void>(name.as_bytes()) }.ok().map(|symbol| *symbol)
    }
}

/// Explains the loader's failure to open `candidate`; `None` if that file simply does not exist.
fn diagnose(candidate: &Path, cause: &libloading::Error) -> Option<Error> {
    let text = std::error::Error::source(cause).map_or_else(|| cause.to_string(), ToString::to_string);
    let (file, reason) = text.split_once(": ").unwrap_or(("", &text));
    let name = candidate.display();
    match reason {
        _ if reason.contains("No such file") && Path::new(file) == candidate => None,
        _ if reason.contains("No such file") => Some(error!(Failed, "{name} needs {file}, which is missing")),
        "file too short" => Some(error!(Failed, "{name} does not load: {file} is an empty placeholder")),
        _ => Some(error!(Failed, "{name} does not load: {text}")),
    }
}

/// The file that the code at `address` was loaded from.
pub(crate) fn file_of(address: *const c_void) -> PathBuf {
    unsafe extern "C" {
        /// Fills a `Dl_info`: four pointers, of which the first is the file's name.
        fn dladdr(address: *const c_void, info: *mut [*const c_char; 4]) -> c_int;
    }
    let mut info = [std::ptr::null(); 4];
    // SAFETY: `info` has the layout of `Dl_info`, and its name is null or a C string.
    unsafe {
        dladdr(address, &raw mut info);
        text(info[0]).into()
    }
}

/// Ends the process at once, for when a call into NVIDIA's libraries hangs.
/// A normal exit would run NVIDIA's exit handlers, which wait for that call.
pub fn exit_now(status: u8) -> ! {
    unsafe extern "C" {
        safe fn _exit(status: c_int) -> !;
    }
    _exit(status.into())
}

/// Copies a C string; null gives an empty one.
///
/// # Safety
/// `pointer` must be null or point to a NUL-terminated string.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        String::new()
    } else {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
    }
}

/// Declares a table of C functions. `load` fails if one is missing, and `SYMBOLS` lists them.
macro_rules! functions {
    ($(#[$doc:meta])* $visibility:vis struct $table:ident { $(fn $name:ident($($argument:ty),* $(,)?) -> $result:ty;)+ }) => {
        $(#[$doc])*
        #[allow(non_snake_case, reason = "these are C's names")]
        $visibility struct $table { $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)+ }

        impl $table {
            #[allow(dead_code, reason = "only the tables that every version must have are listed")]
            pub const SYMBOLS: &[&str] = &[$(stringify!($name)),+];

            pub fn load(library: $crate::library::Library) -> report::Result<Self> {
                Ok(Self { $($name: {
                    let name = stringify!($name);
                    let address = library.symbol(name).ok_or_else(|| report::error!(Failed, "the library lacks `{name}`"))?;
                    // SAFETY: the declaration matches NVIDIA's prototype, and the library stays open.
                    unsafe { std::mem::transmute::<*const std::ffi::c_void, unsafe extern "C" fn($($argument),*) -> $result>(address) }
                },)+ })
            }
        }
    };
}
pub(crate) use functions;

/// The paths to try for each of `sonames`: first the bare soname, and then one in each `/usr/local/cuda*/lib64`.
pub(crate) fn toolkit_candidates(sonames: &[String]) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = (Path::new("/usr/local").read_dir().into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("cuda"))
        .map(|entry| entry.path().join("lib64"))
        .collect();
    folders.sort();
    folders.insert(0, PathBuf::new());
    sonames.iter().flat_map(|soname| folders.iter().map(move |folder| folder.join(soname))).collect()
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn both_version_encodings_decode() {
        let decoded =
            [7605, 8201, 8907, 90300, 91200, 100_300, 101_303].map(|n| Version::from_number(n).to_string());
        assert_eq!(decoded, ["7.6.5", "8.2.1", "8.9.7", "9.3.0", "9.12.0", "10.3.0", "10.13.3"]);
    }
}
