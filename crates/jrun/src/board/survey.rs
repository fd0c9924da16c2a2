//! Really loads each NVIDIA library, each in a child of its own.

use nvidia::cudnn::Cudnn;
use nvidia::driver::Driver;
use nvidia::nvrtc::Nvrtc;
use nvidia::tensorrt::TensorRt;
use release::protocol::Event;
use release::{Folders, Found, Libraries};
use report::{Error, Result, bail};
use targets::Library;

use super::child::{self, Launcher};

/// Loads all libraries, side by side.
pub fn all(launcher: &Launcher, device: usize) -> Libraries {
    // A cold SD card takes tens of seconds to give up cuDNN; a driver that works starts in a few.
    let patience = |step: &str| if step.contains("driver") { 20 } else { 120 };
    let device = &device.to_string();
    std::thread::scope(|scope| {
        let children = Libraries::ALL.map(|(_, id, name)| {
            scope.spawn(move || {
                launcher
                    .run(
                        &["probe".as_ref(), id.as_ref(), device.as_ref()],
                        &format!("loading {name}"),
                        patience,
                        &drop,
                    )
                    .map_err(|error| as_typed(error, &launcher.folders))
            })
        });
        Libraries::new(children.map(|child| child.join().expect("waiting for a child does not panic")))
    })
}

/// A folder that the user gave as a flag reaches the child as a variable. The error names the flag.
fn as_typed(error: Error, folders: &Folders) -> Error {
    let names = [
        (&folders.cudnn_dir, "`NVIDIA_CUDNN`", "`--cudnn-dir`"),
        (&folders.tensorrt_dir, "`NVIDIA_TENSORRT`", "`--tensorrt-dir`"),
    ];
    match names.into_iter().find(|(folder, variable, _)| folder.is_some() && error.message.contains(variable))
    {
        Some((_, variable, flag)) => Error::new(error.kind, error.message.replace(variable, flag))
            .hint(format!("point {flag} at the board's folder that holds the library, or leave it out")),
        None => error,
    }
}

/// The child's side.
pub fn probe(id: &str, device: usize) -> bool {
    child::die_with_parent();
    Event::done(load(id, device)).send()
}

fn load(id: &str, device: usize) -> Result<Found> {
    let Some((library, ..)) = Libraries::ALL.into_iter().find(|(_, own, _)| *own == id) else {
        bail!(Usage, "there is no library `{id}`")
    };
    let short = |version: nvidia::Version| format!("{}.{}", version.0, version.1);
    let (version, file, detail) = match library {
        Library::Driver => {
            let driver = Driver::get()?;
            let gpu = driver.device(device)?;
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
    Ok(Found { version, file: file.display().to_string(), detail })
}
