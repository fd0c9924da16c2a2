//! A folder to work in, small models whose answers are known, and running processes.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use graph::export::{self, Format};
use graph::{Builder, Element, Port, Reduction, ValueId};
use pipeline::PipelineSpec;
use release::manifest::Content;
use release::store::Store;
use release::{Draft, Runner};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tasks::{Model, Sample};
use tempfile::TempDir;
use vision::{Picture, Settings, catalog};

const JRUN: &str = env!("CARGO_BIN_EXE_jrun");
pub const COLORS: [&str; 3] = ["red", "green", "blue"];

/// A picture of one primary colour: class `channel` to the models of [`Place`].
pub fn plain(channel: usize, width: usize, height: usize) -> Picture {
    let pixel = [0, 1, 2].map(|own| if own == channel { 230 } else { 20 });
    Picture::new(width, height, pixel.repeat(width * height)).unwrap()
}

fn means(builder: &mut Builder, scores: ValueId) -> ValueId {
    let means = builder.reduce(Reduction::Mean, scores, &[2, 3]).unwrap();
    builder.reshape(means, [1, 3]).unwrap()
}

/// A working folder with a store of its own. Its models `segment.onnx` and `classify.onnx` give
/// the brightest channel, of each pixel and of the picture.
pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        let place = Self(TempDir::new().unwrap());
        place.write_model("segment", 32, |_, scores| scores);
        place.write_model("classify", 32, means);
        place
    }

    /// Writes `NAME.onnx` and its card. `then` maps each pixel's scores.
    fn write_model(&self, name: &str, side: usize, then: impl FnOnce(&mut Builder, ValueId) -> ValueId) {
        let mut builder = Builder::default();
        let x = builder.input(Port {
            name: "x".into(),
            shape: vec![1, 3, side, side],
            element: Element::Float32,
        });
        let scores = builder.with_number(graph::Binary::Mul, x, 8.0).unwrap();
        let y = then(&mut builder, scores);
        builder.output("y", Element::Float32, y);
        self.write(format!("{name}.onnx"), export::write(&builder.finish(), Format::STORED).bytes);
        self.label(name, COLORS);
    }

    /// Writes a classifier like `classify.onnx`, but too slow for four cameras.
    pub fn write_slow_classifier(&self, name: &str) {
        self.write_model(name, 1600, means);
    }

    pub fn label(&self, task: &str, labels: [&str; 3]) {
        self.write(
            format!("{task}.toml"),
            format!("format = 1\nmodel = \"{task}.onnx\"\npreset = \"unit\"\nscores = \"logits\"\nlabels = {labels:?}\n"),
        );
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs_err::read(self.path(name)).unwrap()
    }

    /// The names in one of its folders, hidden ones too.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    /// Puts a shell script in the place of the program `name`.
    pub fn stand_in(&self, name: &str, script: &str) {
        let name = format!("bin/{name}");
        self.write(&name, format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// `jrun` with the space-separated `words`.
    pub fn jrun(&self, words: &str) -> Command {
        let mut command = Command::new(JRUN);
        command.args(words.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PATH", format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()));
        command.env("JRUN_HOME", self.path("store")).env_remove("JRUN_TOKEN");
        command
    }

    /// `jrun TASK` on the CPU, with JSON lines, and the model for that task.
    pub fn task(&self, task: &str, words: &str) -> Command {
        self.jrun(&format!("{task} --json --backend cpu --model {task}.onnx {words}"))
    }

    pub fn store(&self) -> Store {
        Store::at(self.path("store"))
    }

    /// Installs the model for `task`, with these labels, as the next release of `colors`.
    pub fn deploy(&self, task: &str, labels: [&str; 3]) {
        self.deploy_on(None, task, labels);
    }

    /// The same on `gpu`, or else on the CPU.
    pub fn deploy_on(&self, gpu: Option<&testkit::emulator::Emulator>, task: &str, labels: [&str; 3]) {
        static RUNNER: LazyLock<Runner> = LazyLock::new(|| {
            let bytes = std::fs::read(JRUN).unwrap();
            Runner { arch: std::env::consts::ARCH.into(), content: Content::of(&bytes), bytes: bytes.into() }
        });
        self.label(task, labels);
        let mut spec =
            PipelineSpec::find(&self.path(format!("{task}.onnx")), &Settings::default(), &catalog::offline)
                .unwrap();
        let mut draft = Draft::new(
            "colors",
            task,
            &spec.read(|_, stage| Model::read(stage.model.clone())).unwrap(),
            None,
            vec![Sample::Picture(plain(1, 8, 8))],
        )
        .unwrap()
        .with(&RUNNER);
        draft.manifest.request.backend = gpu.is_none().then_some(engine::Backend::Cpu);
        std::io::copy(&mut draft.bundle().0, &mut std::fs::File::create(self.path("bundle.tar")).unwrap())
            .unwrap();
        let mut install = self.jrun("install bundle.tar --replace");
        gpu.iter().for_each(|gpu| _ = gpu.apply(&mut install));
        testkit::run(&mut install);
    }
}

/// Runs `command`, which must exit with `status`, and gives its JSON lines and its stderr.
#[track_caller]
pub fn finish(command: &mut Command, status: i32) -> (Vec<Value>, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{stdout}\n{stderr}");
    (stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), stderr)
}

/// Runs `command`, which must exit with `status` and say `text`.
#[track_caller]
pub fn refused(command: &mut Command, status: i32, text: &str) -> Vec<Value> {
    let (lines, stderr) = finish(command, status);
    assert!(stderr.contains(text), "no `{text}` in: {stderr}");
    lines
}

/// The commonest or likeliest class of an answer.
pub fn best(answer: &Value) -> &Value {
    &answer.get("top").unwrap_or(&answer["classes"])[0]
}

/// Waits until `found` gives something. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A process in a group of its own, as a shell's job is. Dropping it kills the group.
pub struct Running {
    pub child: Child,
    pub lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub fn json(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().expect("it has ended").unwrap()).unwrap()
    }

    /// Does what Ctrl-C does, and gives the number of further lines and the exit status.
    pub fn interrupt(&mut self) -> (usize, Option<i32>) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
        (self.lines.by_ref().count(), self.child.wait().unwrap().code())
    }

    /// Its peak resident memory so far.
    pub fn peak_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap()
            / 1024.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// `command` behind the words of `wrapper`, in the same folder and environment.
pub fn behind(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer.current_dir(command.get_current_dir().unwrap());
    outer
}
