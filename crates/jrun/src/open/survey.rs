//! Finds out what this machine is, and which of NVIDIA's libraries really load.

use std::path::Path;
use std::process::{Command, Stdio};

use board::Libraries;
use board::protocol::Phase;
use release::Folders;
use report::{Context, Error, Kind, Result};
use targets::{Library, System};

use super::child::Launcher;

/// The facts that the shell can find about this machine.
pub fn system() -> Result<System> {
    let probe = Command::new("/bin/sh").args(["-c", targets::PROBE]).stdin(Stdio::null()).output();
    Ok(System::parse(&String::from_utf8_lossy(&probe.context(Kind::Failed, "cannot run /bin/sh")?.stdout)))
}

/// Tries to load each of NVIDIA's libraries in a child process of its own, all at once, for the GPU `device`.
pub fn all(launcher: &Launcher, device: usize) -> Libraries {
    let device = &device.to_string();
    let load = |(library, id, name): (Library, &str, &str)| {
        check_folder(library, &launcher.folders)?;
        let phase = if library == Library::Driver { Phase::StartingDriver } else { Phase::LoadingLibrary };
        let arguments = ["probe".as_ref(), id.as_ref(), device.as_ref()];
        launcher.run(&arguments, &format!("loading {name}"), phase, &drop).map_err(Error::from)
    };
    std::thread::scope(|scope| {
        let children = Libraries::ALL.map(|library| scope.spawn(move || load(library)));
        Libraries::new(children.map(|child| child.join().expect("waiting for a child does not panic")))
    })
}

/// Fails if the folder that a flag names lacks `library`.
/// The child gets that folder as an environment variable, so only this process can name the flag in an error.
fn check_folder(library: Library, folders: &Folders) -> Result<()> {
    let (folder, flag, file) = match library {
        Library::Cudnn => (&folders.cudnn_dir, "--cudnn-dir", "libcudnn"),
        Library::Tensorrt | Library::Parser => (&folders.tensorrt_dir, "--tensorrt-dir", "libnvinfer"),
        _ => return Ok(()),
    };
    let found = folder.as_ref().map(|folder| nvidia::folder_in(Path::new(folder), file, flag));
    found.transpose().map(drop)
}
