//! A GPU made of stand-in libraries, on which real kernels run. See `tests/fakes/emulator/README.md`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A Jetson's GPU and libraries.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    /// The GPU's name.
    pub name: &'static str,
    /// Its compute capability.
    pub sm: u32,
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
    /// The driver's CUDA version, as `cuDriverGetVersion` gives it.
    pub cuda: u32,
    /// cuDNN's version, as `cudnnGetVersion` gives it; 0 if cuDNN is not installed.
    pub cudnn: u32,
    /// Whether NVRTC is installed.
    pub nvrtc: bool,
}

/// An Orin on JetPack 6.2.
pub const ORIN: Model =
    Model { name: "Orin", sm: 87, multiprocessors: 8, cuda: 12060, cudnn: 90300, nvrtc: true };
/// A Xavier NX on JetPack 5.1.
pub const XAVIER: Model =
    Model { name: "Xavier", sm: 72, multiprocessors: 6, cuda: 11040, cudnn: 8600, ..ORIN };
/// A Nano on JetPack 4.6.1.
pub const NANO: Model =
    Model { name: "NVIDIA Tegra X1", sm: 53, multiprocessors: 1, cuda: 10020, cudnn: 8201, ..ORIN };
/// A Nano on JetPack 4.3, whose driver cannot capture graphs.
pub const OLD_NANO: Model = Model { cuda: 10000, cudnn: 7603, ..NANO };

/// The environment variable in which [`Emulator::rerun`] tells its child which part of the test to run.
const STAGE: &str = "EMULATOR_STAGE";

/// The environment in which a process finds an emulated GPU.
#[derive(Clone, Debug)]
pub struct Emulator {
    folder: PathBuf,
    variables: BTreeMap<String, OsString>,
}

impl Emulator {
    /// An emulated GPU of this `model`. Builds its libraries unless the target folder has them.
    /// Without an x86-64 machine or `g++`, says that the test is skipped and returns `None`.
    pub fn new(model: Model) -> Option<Self> {
        if !cfg!(target_arch = "x86_64") {
            return crate::skip("an x86-64 machine");
        }
        let folder = libraries(&crate::program("g++", "g++")?, model);
        let emulator = Self { folder, variables: BTreeMap::new() }.with("EMULATOR_NAME", model.name);
        let Model { sm, multiprocessors, cuda, cudnn, .. } = model;
        let numbers = [("SM", sm), ("MULTIPROCESSORS", multiprocessors), ("CUDA", cuda), ("CUDNN", cudnn)];
        Some(numbers.into_iter().fold(emulator, |emulator, (name, number)| {
            emulator.with(&format!("EMULATOR_{name}"), number.to_string())
        }))
    }

    /// The folder for `LD_LIBRARY_PATH`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A copy of this emulator that also sets the environment variable `name`.
    #[must_use]
    pub fn with(&self, name: &str, value: impl Into<OsString>) -> Self {
        let mut changed = self.clone();
        changed.variables.insert(name.to_owned(), value.into());
        changed
    }

    /// Makes `command` run on this GPU.
    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_LIBRARY_PATH", &self.folder).env_remove("NVIDIA_CUDNN").envs(&self.variables)
    }

    /// Runs the current test again in a child process on this GPU.
    /// A new process is needed because the dynamic loader reads `LD_LIBRARY_PATH` only at start-up.
    /// `stage` names the part of the test that the child should run, and the child reads it with [`stage`].
    pub fn rerun(&self, stage: &str) {
        let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output =
            crate::run(self.apply(&mut child).args(["--exact", &test, "--nocapture"]).env(STAGE, stage));
        assert!(output.contains(" 1 passed"), "{output}");
    }
}

/// In the child of [`Emulator::rerun`], the name of the part of the test to run. `None` in the parent.
pub fn stage() -> Option<String> {
    std::env::var(STAGE).ok()
}

/// One line of the [`ledger`]: how many GPU objects of one kind a process made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// How many are alive.
    pub live: i64,
    /// How many were ever made.
    pub made: i64,
}

/// Reads the ledger, the file named by `EMULATOR_LEDGER` in which the emulator counts GPU objects by kind.
/// The kinds `allocations`, `modules`, `streams`, `events`, `graphs` and `cudnn` can be made and freed.
/// The kinds `handles`, `launches` and `replays` are only ever made.
pub fn ledger(file: &Path) -> BTreeMap<String, Count> {
    let entry = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        (words[0].to_owned(), Count { live: words[1].parse().unwrap(), made: words[2].parse().unwrap() })
    };
    fs::read_to_string(file).unwrap().lines().map(entry).collect()
}

/// The folder with the stand-in libraries for one [`Model`]. The sources are compiled once, and linked for each model.
fn libraries(compiler: &Path, Model { cuda, cudnn, nvrtc, .. }: Model) -> PathBuf {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let root = crate::checkout("").join(target).join("emulator");
    let sources = crate::checkout("tests/fakes/emulator");
    let kernels = root.join("kernels");
    fs::create_dir_all(&kernels).unwrap();
    let lock = fs::File::create(root.join("lock")).unwrap();
    lock.lock().unwrap();

    let mut files: Vec<PathBuf> = sources.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut hasher = DefaultHasher::new();
    (include_str!("emulator.rs"), compiler, &root).hash(&mut hasher);
    files.iter().for_each(|file| (file, fs::read(file).unwrap()).hash(&mut hasher));
    let objects = once(root.join(format!("{:016x}", hasher.finish())), |folder| {
        let tool_path = PathBuf::from(std::env::var_os("PATH").unwrap_or_default());
        let paths = [
            ("SOURCES", &*sources),
            ("KERNELS", &kernels),
            ("COMPILER", compiler),
            ("TOOL_PATH", &tool_path),
        ];
        let flags = "-c -O2 -std=gnu++17 -Wall -fPIC -mf16c -fopenmp-simd -fno-strict-aliasing -fno-semantic-interposition";
        let mut command = Command::new(compiler);
        command.current_dir(folder).args(flags.split(' '));
        command.args(paths.map(|(name, path)| format!("-D{name}={:?}", path.display().to_string())));
        crate::run(
            command.args(files.iter().filter(|file| file.extension().is_some_and(|end| end == "cpp"))),
        );
    });

    once(objects.join(format!("cuda-{cuda}-cudnn-{cudnn}-nvrtc-{nvrtc}")), |folder| {
        // Links the library `soname` from `parts`. `hidden` lists the symbols that this version must not export.
        let link = |soname: &str, parts: &[&str], hidden: &str| {
            fs::write(folder.join("exports"), format!("{{ global: *; local: switch_stacks; {hidden} }};"))
                .unwrap();
            let mut command = Command::new(compiler);
            command.current_dir(folder).args(["-shared", "-o", soname]);
            command.arg(format!("-Wl,-soname,{soname},--version-script,exports"));
            let part = |part: &&str| if part.ends_with(".o") { objects.join(part) } else { part.into() };
            crate::run(command.args(parts.iter().map(part)).arg("-ldl"));
        };
        let graphs = if cuda < 10010 { "cuStreamBeginCapture_v2;" } else { "" };
        link("libcuda.so.1", &["driver.o", "memory.o", "streams.o", "blocks.o"], graphs);
        if nvrtc {
            let (ending, hidden) = match cuda / 1000 {
                10 => (format!("10.{}", cuda % 1000 / 10), "nvrtcGetCUBIN; nvrtcGetCUBINSize;"),
                11 => ("11.2".into(), ""),
                major => (major.to_string(), ""),
            };
            link(&format!("libnvrtc.so.{ending}"), &["nvrtc.o"], hidden);
        }
        let (major, parts) = match cudnn {
            0 => return,
            1..8000 => (7, ""),
            8000..90000 => (8, "ops_infer cnn_infer"),
            _ => (9, "graph ops cnn heuristic engines_precompiled engines_runtime_compiled"),
        };
        let soname = format!("libcudnn.so.{major}");
        link(&soname, &["cudnn.o", "libcuda.so.1"], "");
        for part in parts.split_whitespace() {
            symlink(&soname, folder.join(format!("libcudnn_{part}.so.{major}"))).unwrap();
        }
    })
}

/// Returns `folder`, after having `fill` write its content if it does not exist yet. The caller must hold the lock.
/// `fill` works in a temporary folder that is then renamed, so a failed build leaves no half-filled `folder`.
fn once(folder: PathBuf, fill: impl FnOnce(&Path)) -> PathBuf {
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        if partial.exists() {
            fs::remove_dir_all(&partial).unwrap();
        }
        fs::create_dir(&partial).unwrap();
        fill(&partial);
        fs::rename(&partial, &folder).unwrap();
    }
    folder
}
