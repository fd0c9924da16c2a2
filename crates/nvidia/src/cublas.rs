//! cuBLAS. We never compute with it, but cuDNN 8 and older TensorRT need it to load.

use std::ffi::c_int;
use std::path::PathBuf;

use report::{Result, ensure};

use crate::Version;
use crate::library::{Library, file_of, functions, toolkit_candidates};

functions! {
    struct Api {
        fn cublasGetProperty(c_int, *mut c_int) -> c_int;
    }
}

/// Loads cuBLAS, and gives its version and file.
pub fn find() -> Result<(Version, PathBuf)> {
    let sonames = ["13", "12", "11", "10", "10.0"].map(|major| format!("libcublas.so.{major}"));
    let api = Api::load(Library::open("cuBLAS", toolkit_candidates(&sonames))?)?;
    let mut parts = [0; 3];
    for (property, part) in (0..).zip(&mut parts) {
        // SAFETY: properties 0 to 2 are the version's parts, and `part` is a live integer.
        let status = unsafe { (api.cublasGetProperty)(property, part) };
        ensure!(status == 0, Failed, "cublasGetProperty failed with status {status}");
    }
    Ok((Version(parts[0] as u32, parts[1] as u32, parts[2] as u32), file_of(api.cublasGetProperty as _)))
}
