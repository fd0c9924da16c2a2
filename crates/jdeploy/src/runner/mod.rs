//! Gets a `jrun` for a board: the one named, one that came with jdeploy, or a cross-compiled one.

mod cross;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use release::Runner;
use release::manifest::Content;
use report::{Progress, Result, error};
use targets::System;

pub use cross::toolchain;

/// The processors that there is a runner for, each with its number in an ELF header.
const ARCHES: [(&str, u8); 2] = [("aarch64", 183), ("x86_64", 62)];

/// Reads `--target`: a processor, or a Rust target that starts with one.
pub fn parse_target(text: &str) -> Result<String, String> {
    let text = text.replace("arm64", "aarch64").replace("x86-64", "x86_64").replace("amd64", "x86_64");
    let arch = ARCHES.iter().find(|(arch, _)| text == *arch || text == format!("{arch}-unknown-linux-gnu"));
    arch.map(|(arch, _)| (*arch).to_owned()).ok_or_else(|| "use aarch64 or x86_64".into())
}

/// The runner for `arch` that needs no building, if there is one.
/// `local` says that the board is this machine, for which the `jrun` beside this program comes first.
pub fn prebuilt(arch: &str, local: bool) -> Option<PathBuf> {
    let folder = std::env::current_exe().ok()?.canonicalize().ok()?.parent()?.to_owned();
    let beside_us = local.then(|| folder.join("jrun"));
    beside_us
        .into_iter()
        .chain([folder.join(format!("../lib/jdeploy/jrun-{arch}"))])
        .chain(cross::cached(arch).ok())
        .find(|path| path.is_file())
}

/// The path of a runner for `arch`, built if need be. `local` says that the board is this machine.
pub fn path(arch: &str, local: bool, progress: &Progress) -> Result<PathBuf> {
    prebuilt(arch, local).map_or_else(|| cross::build(arch, progress), Ok)
}

/// The runners of one command. Each is found once, however many boards wait for it.
pub struct Runners {
    named: Option<Runner>,
    found: Mutex<HashMap<(String, bool), Result<Runner>>>,
}

/// The runner at `path`. It is held once, however many entries of a fleet file use it.
fn read(path: &Path) -> Result<Runner> {
    static READ: Mutex<BTreeMap<PathBuf, Result<Runner>>> = Mutex::new(BTreeMap::new());
    let mut read = report::locked(&READ);
    read.entry(path.to_owned()).or_insert_with(|| load(path)).clone()
}

fn load(path: &Path) -> Result<Runner> {
    let bytes = fs_err::read(path)?;
    let arch = ARCHES
        .iter()
        .find(|(_, code)| bytes.starts_with(b"\x7fELF") && bytes.get(18..20) == Some(&[*code, 0]));
    let (arch, _) = arch.ok_or_else(|| {
        error!(Input, "`{}` is no Linux program for aarch64 or x86-64", path.display())
            .hint("`jdeploy build` makes a runner")
    })?;
    Ok(Runner { arch: (*arch).to_owned(), content: Content::of(&bytes), bytes: bytes.into() })
}

impl Runners {
    /// With `named`, that runner is the only one.
    pub fn new(named: Option<&Path>) -> Result<Self> {
        Ok(Self { named: named.map(read).transpose()?, found: Mutex::default() })
    }

    /// The runner for `arch`. `local` says that the board is this machine.
    pub fn get(&self, arch: &str, local: bool, progress: &Progress) -> Result<Runner> {
        let runner = self.named.clone().map(Ok).unwrap_or_else(|| {
            let mut found = report::locked(&self.found);
            found
                .entry((arch.to_owned(), local))
                .or_insert_with(|| read(&path(arch, local, progress)?))
                .clone()
        })?;
        if runner.arch != arch {
            return Err(error!(Input, "the runner is for {}, but the board is {arch}", runner.arch)
                .hint(format!("`jdeploy build --target {arch}` makes one")));
        }
        Ok(runner)
    }

    /// The runner for a probed board. `local` says that the board is this machine.
    pub fn for_board(&self, system: &System, local: bool, progress: &Progress) -> Result<Runner> {
        if system.os != "Linux" || !ARCHES.iter().any(|(arch, _)| *arch == system.arch) {
            return Err(error!(Unsupported, "the board runs {} on {}", system.os, system.arch)
                .hint("the runner needs Linux on aarch64 or x86-64"));
        }
        self.get(&system.arch, local, progress)
    }
}
