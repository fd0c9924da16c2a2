//! `jrun probe`: a child process that loads one of NVIDIA's libraries, to find out whether it works.

use board::protocol::Event;
use board::{Found, Libraries};
use nvidia::cudnn::Cudnn;
use nvidia::driver::Driver;
use nvidia::nvrtc::Nvrtc;
use nvidia::tensorrt::TensorRt;
use report::{Result, bail};
use targets::Library;

use crate::open::child;

/// Loads the library `id`, and sends the result to the parent. Gives whether the reply was sent.
pub fn work(id: &str, device: usize) -> bool {
    child::die_with_parent();
    Event::done(load(id, device)).send()
}

/// Loads the library `id`, and gives its version and its file. For the driver, it also describes the GPU `device`.
fn load(id: &str, device: usize) -> Result<Found> {
    let Some((library, ..)) = Libraries::ALL.into_iter().find(|(_, known_id, _)| *known_id == id) else {
        bail!(Usage, "there is no library `{id}`")
    };
    let short = |version: nvidia::Version| format!("{}.{}", version.0, version.1);
    let mut sm = None;
    let (version, file, detail) = match library {
        Library::Driver => {
            let driver = Driver::get()?;
            let gpu = driver.device(device)?;
            sm = Some(gpu.sm);
            (
                short(driver.version()?),
                driver.file(),
                format!("{}, sm_{}, {}", gpu.name, gpu.sm, report::bytes(gpu.memory)),
            )
        }
        Library::Nvrtc => {
            let nvrtc =
                Nvrtc::find(Driver::get().and_then(Driver::version).map_or(u32::MAX, |version| version.0))?;
            (short(nvrtc.version()), nvrtc.file(), String::new())
        }
        Library::Cublas => {
            nvidia::cublas::find().map(|(version, file)| (version.to_string(), file, String::new()))?
        }
        Library::Cudnn => {
            let cudnn = Cudnn::find()?;
            let parts = cudnn.open_parts().map_err(|error| error.within(cudnn.file().display()))?;
            let detail = if parts.is_empty() {
                String::new()
            } else {
                format!("its {} sub-libraries load", parts.len())
            };
            (cudnn.version().to_string(), cudnn.file(), detail)
        }
        Library::Tensorrt | Library::Parser => {
            let tensorrt = TensorRt::find()?;
            let file = if library == Library::Parser {
                tensorrt.parser_file().map_err(|error| error.within("TensorRT's ONNX parser"))?
            } else {
                tensorrt.file()
            };
            (tensorrt.version().to_string(), file, String::new())
        }
    };
    Ok(Found { version, file: file.display().to_string(), detail, sm })
}
