//! A user's machine: an empty home, a working folder, and none of the developer's settings.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use testkit::board::Board;
use testkit::emulator::Emulator;

use crate::{Outcome, binary, models};

/// A machine to type commands on. Its copies share its files.
#[derive(Clone)]
pub struct Host {
    folder: Arc<tempfile::TempDir>,
    variables: Vec<(String, PathBuf)>,
    gpu: Option<Emulator>,
    /// The folder of its `jdeploy` and `jrun`, unless they are the ones just built.
    programs: Option<PathBuf>,
}

/// Makes `name` a symbolic link to `target`, unless it exists.
fn link(target: &Path, name: &Path) {
    if !name.exists() {
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, name).unwrap();
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

impl Host {
    /// A fresh one, with the files of [`models::write_all`] and `photos/` in its working folder.
    pub fn new() -> Self {
        let host = Self {
            folder: Arc::new(tempfile::tempdir().unwrap()),
            variables: Vec::new(),
            gpu: None,
            programs: None,
        };
        ["home", "tmp"].iter().for_each(|name| fs::create_dir(host.path(name)).unwrap());
        std::os::unix::fs::symlink(testkit::checkout("photos"), host.path("photos")).unwrap();
        host.write("ssh_config", "");
        models::write_all(host.folder.path());
        host.with("HOME", host.path("home")).with("TMPDIR", host.path("tmp"))
    }

    /// A fresh one that knows an emulated board as `board`, and has its runner as `jrun-aarch64`.
    pub fn with_board(profile: &str) -> Option<(Self, Board)> {
        let (host, board) = (Self::new(), Board::start(profile)?);
        std::os::unix::fs::symlink(crate::runner()?, host.path("jrun-aarch64")).unwrap();
        host.know("board", &board);
        Some((host, board))
    }

    /// Adds an emulated board to the SSH config, as `name`.
    pub fn know(&self, name: &str, board: &Board) {
        self.configure(
            &fs::read_to_string(board.ssh_config()).unwrap().replace("Host board", &format!("Host {name}")),
        );
    }

    /// Appends to the SSH config.
    pub fn configure(&self, text: &str) {
        self.write("ssh_config", fs::read_to_string(self.path("ssh_config")).unwrap() + text);
    }

    /// The same machine, with one more environment variable.
    #[must_use]
    pub fn with(&self, name: &str, value: impl Into<PathBuf>) -> Self {
        let mut changed = self.clone();
        changed.variables.push((name.to_owned(), value.into()));
        changed
    }

    /// The same machine, with this GPU.
    #[must_use]
    pub fn on(&self, gpu: &Emulator) -> Self {
        Self { gpu: Some(gpu.clone()), ..self.clone() }
    }

    /// The same machine, with the `jdeploy` and `jrun` in `folder`.
    #[must_use]
    pub fn using(&self, folder: impl Into<PathBuf>) -> Self {
        Self { programs: Some(folder.into()), ..self.clone() }
    }

    /// The path of one of its programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.as_ref().map_or_else(|| binary(name), |folder| folder.join(name))
    }

    /// The same machine, with `files` in its folder `models`, which `JDEPLOY_MODELS` names. Skips loudly.
    ///
    /// No other file is there, so a test that forgets to name one fails even where all are at hand.
    pub fn with_models(&self, files: &[&str]) -> Option<Self> {
        // Every file is looked for, so that the skip names all that are missing.
        let sources: Vec<Option<PathBuf>> = files.iter().map(|file| testkit::model(file)).collect();
        // This lies a level down, so that a name such as `../data/page.png` has a place beside it.
        let folder = self.path("third-party/models");
        fs::create_dir_all(&folder).unwrap();
        link(&folder, &self.path("models"));
        for (file, source) in files.iter().zip(sources) {
            link(&source?, &folder.join(file));
        }
        Some(self.with("JDEPLOY_MODELS", folder))
    }

    /// A path in the working folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A path in the store of `local`.
    pub fn store(&self, name: &str) -> PathBuf {
        self.path("home/.local/share/jrun").join(name)
    }

    /// Writes a file in the working folder, and makes the folders that it needs.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Reads a file in the working folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        let path = self.path(name);
        fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// The names in one of its folders, hidden ones too.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        names
    }

    /// Writes a shell script as `bin/NAME`. With `bin` on `PATH`, it stands in for the program `name`.
    pub fn stand_in(&self, name: &str, script: &str) {
        let name = format!("bin/{name}");
        self.write(&name, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Any program, in this machine's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null()).env_clear();
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        if let Some(gpu) = &self.gpu {
            gpu.apply(&mut command);
        }
        command.envs(self.variables.iter().map(|(name, value)| (name, value)));
        command
    }

    /// `jdeploy` with the words of `line`, ready for more. Once there is a [`crate::Peer`], the
    /// runner is this machine's own unless `line` names one.
    pub fn jdeploy_command(&self, line: &str) -> Command {
        let mut command = self.command(self.program("jdeploy"));
        command.arg("--ssh-config").arg(self.path("ssh_config")).args(line.split_whitespace());
        let deploys = ["push", "verify", "compare", "apply"].iter().any(|command| line.starts_with(command));
        if deploys && !line.contains("--runner") && self.path("jrun-own").exists() {
            command.arg("--runner=jrun-own");
        }
        command
    }

    /// Runs `jdeploy` with the words of `line`.
    pub fn jdeploy(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.jdeploy_command(line))
    }

    /// Starts `jdeploy`, with its stderr in the file `log`.
    pub fn start(&self, line: &str, log: &str) -> Child {
        let log = fs::File::create(self.path(log)).unwrap();
        self.jdeploy_command(line).stdout(Stdio::piped()).stderr(log).spawn().unwrap()
    }

    /// `jrun` with the words of `line`, ready for more.
    pub fn jrun_command(&self, line: &str) -> Command {
        let mut command = self.command(self.program("jrun"));
        command.args(line.split_whitespace());
        command
    }

    /// Runs `jrun` with the words of `line`.
    pub fn jrun(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.jrun_command(line))
    }

    /// Runs a shell command.
    pub fn shell(&self, script: &str) -> Outcome {
        Outcome::of(self.command("sh").args(["-c", script]))
    }

    /// The class that the `jrun` which a push linked gives to a red picture.
    #[track_caller]
    pub fn answer(&self, flags: &str) -> u64 {
        self.shell(&format!("~/.local/bin/jrun segment red.png --json {flags}")).class()
    }
}
