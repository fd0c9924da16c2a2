//! What the tests of every crate share: where tools and models are, and when a test may skip.

pub mod board;
pub mod cases;
pub mod emulator;
pub mod folder;
pub mod int8;
pub mod squares;
pub mod tensorrt;
pub mod terminal;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The absolute path of `path`, which is relative to the root of the repository.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate is two folders deep")
        .join(path)
}

/// The path in an environment variable, unless that is unset or empty.
fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folder that `scripts/setup` fills.
pub fn tools() -> PathBuf {
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("JDEPLOY_TOOLS").unwrap_or_else(|| cache.expect("HOME is set").join("jdeploy-dev"))
}

/// Prints that the running test is skipped for lack of `what`, and returns `None`. In CI it fails the test instead.
pub fn skip<T>(what: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none_or(|ci| ci.is_empty()), "CI lacks {what}");
    skip_even_in_ci(what)
}

/// Prints that the running test is skipped for lack of `what`, and returns `None`.
/// It is for things that CI may lack too.
pub fn skip_even_in_ci<T>(what: &str) -> Option<T> {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // The test harness captures `eprintln!`, but not a direct write.
    // The line is written in one call, so that other tests' output cannot break into it.
    std::io::stderr()
        .write_all(format!("SKIPPED {test}: needs {what}\n").as_bytes())
        .expect("stderr is open");
    None
}

/// The file at `path` under [`tools`], which `scripts/setup GROUP` installs. If it is missing, calls [`skip`].
pub fn tool(path: &str, group: &str) -> Option<PathBuf> {
    let path = tools().join(path);
    if path.exists() { Some(path) } else { skip(&format!("`scripts/setup {group}`")) }
}

/// The program `name` on `PATH` or in `/usr/sbin`. If it is missing, calls [`skip`] and names its Debian `package`.
pub fn program(name: &str, package: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
    found.or_else(|| skip(&format!("`{name}` (`apt-get install {package}`)")))
}

/// A command for a Python with NumPy, Pillow, ONNX and ONNX Runtime. If that is not installed, calls [`skip`].
pub fn python() -> Option<Command> {
    tool("python/bin/python", "python").map(Command::new)
}

/// A third party's file, by its path from the folder of models. If it is missing, the test is skipped with `None`.
///
/// It comes from `JDEPLOY_MODELS`, or else from the downloads of `scripts/setup models`.
/// Not every file can be downloaded, so its lack fails CI only where `JDEPLOY_MODELS` is set.
pub fn model(name: &str) -> Option<PathBuf> {
    let named_folder = variable("JDEPLOY_MODELS").map(|folder| checkout("").join(folder));
    let folders = named_folder.iter().cloned().chain([tools().join("downloads/models")]);
    let found = folders.map(|folder| folder.join(name)).find(|path| path.is_file());
    let what = format!("the file `{name}`");
    found.or_else(|| if named_folder.is_some() { skip(&what) } else { skip_even_in_ci(&what) })
}

/// The file names, without `.onnx`, of the detectors that have trained weights and so find real objects.
pub const DETECTORS: [&str; 17] = [
    "yolox_nano_416",
    "yolox_nano_416_qdq",
    "nanodet_m_320",
    "picodet_s_320",
    "deimv2_atto_320",
    "ultraface_rfb_320",
    "yunet_n_320",
    "blazeface_nms_128",
    "yolov5n_640_fp16",
    "yolo11n_320_fp32",
    "yolo11n_320_nms",
    "yolo11n_320_dynq",
    "yolo11n_320_qdq",
    "yolo26n_640_fp32",
    "yolov8n_seg_320_fp32",
    "yolo11n_pose_640_fp32",
    "yolov8_obb_drawn_128",
];

/// How many rounds a long test takes: `sample` normally, and `full` under `scripts/soak`.
pub fn rounds(sample: usize, full: usize) -> usize {
    if std::env::var_os("JDEPLOY_SOAK").is_some() { full } else { sample }
}

/// Runs `command`, and gives its stdout. Fails the test, with all its output, if the command fails.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?} ended with {}\n{stdout}\n{stderr}", output.status);
    stdout
}
