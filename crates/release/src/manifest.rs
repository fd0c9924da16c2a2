//! The list of what a release holds, and the record of how it was proved on a board.

use std::collections::BTreeMap;

use backend::check::Agreement;
use backend::{Kind, Precision};
use graph::Port;
use report::{Context, Result, ensure, error};
use serde::{Deserialize, Serialize};
use vision::Task;

use crate::choice::PassedOver;
use crate::{Folders, Request};

/// The version of the manifest, bundle and store formats that this program writes.
pub const FORMAT: u32 = 1;

/// The manifest's own file name.
pub const MANIFEST: &str = "manifest.json";
/// The runner's file name.
pub const RUNNER: &str = "jrun";
/// The network's file name.
pub const GRAPH: &str = "graph.onnx";
/// The card's file name.
pub const CARD: &str = "card.toml";

/// The names of check picture `index` and of the output expected for it.
pub fn check_files(index: usize) -> [String; 2] {
    [format!("check-{index}.png"), format!("expected-{index}.npy")]
}

/// One file's identity.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    /// Its SHA-256, in hexadecimal.
    pub sha256: String,
    /// Its size in bytes.
    pub size: u64,
}

impl Content {
    /// The identity of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self { sha256: vision::sha256(bytes), size: bytes.len() as u64 }
    }
}

/// The ports of a model that went to TensorRT as it was, with no expected output to check against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unchecked {
    /// Its inputs.
    pub inputs: Vec<Port>,
    /// Its outputs.
    pub outputs: Vec<Port>,
}

/// What a release is. It holds no time and nothing of the host, so equal inputs give equal releases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The format's version.
    pub format: u32,
    /// The model's name on the board.
    pub name: String,
    /// What the model does.
    pub task: Task,
    /// The name of the file or card that it came from.
    pub source: String,
    /// The runner's version.
    pub runner: String,
    /// The processor that the runner is for, as `uname -m` says.
    pub arch: String,
    /// What was asked of the backend.
    pub request: Request,
    /// Where the board's libraries are.
    pub folders: Folders,
    /// The number of check pictures.
    pub checks: usize,
    /// Set if we could not translate the model.
    pub unchecked: Option<Unchecked>,
    /// Every file but the manifest, by name.
    pub files: BTreeMap<String, Content>,
}

/// Whether `name` can be one file or folder name, on its own.
fn is_plain(name: &str) -> bool {
    (1..=200).contains(&name.len())
        && !name.starts_with(['.', '-'])
        && !name.contains(|c: char| c == '/' || c == '\\' || c.is_control())
}

/// Checks a model's name.
pub fn check_name(name: &str) -> Result<()> {
    if is_plain(name) {
        return Ok(());
    }
    Err(error!(Usage, "`{name}` cannot name a model")
        .hint("give `--name` a name with no slash that starts with neither `.` nor `-`"))
}

impl Manifest {
    /// Reads a manifest, and refuses one that could reach outside the store.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } =
            serde_json::from_slice(bytes).context(report::Kind::Input, "the manifest is damaged")?;
        if format > FORMAT {
            return Err(error!(
                Unsupported,
                "the release has format {format}, and this jrun reads up to {FORMAT}"
            )
            .hint("use the jrun that came with it"));
        }
        let manifest: Self =
            serde_json::from_slice(bytes).context(report::Kind::Input, "the manifest is damaged")?;
        ensure!(
            is_plain(&manifest.name),
            Input,
            "the manifest names the model `{}`, which is no plain name",
            manifest.name
        );
        for (name, Content { sha256, .. }) in &manifest.files {
            ensure!(
                is_plain(name) && !name.ends_with(".json"),
                Input,
                "the manifest lists `{name}`, which is no plain file of a release"
            );
            ensure!(
                sha256.len() == 64 && sha256.bytes().all(|digit| digit.is_ascii_hexdigit()),
                Input,
                "the manifest's hash of `{name}` is damaged"
            );
        }
        ensure!(manifest.checks > 0, Input, "the manifest lists no check picture");
        let per_check = if manifest.unchecked.is_some() { 1 } else { 2 };
        let checks = (0..manifest.checks).flat_map(|index| check_files(index).into_iter().take(per_check));
        for name in [RUNNER, GRAPH, CARD].map(String::from).into_iter().chain(checks) {
            ensure!(manifest.files.contains_key(&name), Input, "the manifest lacks `{name}`");
        }
        Ok(manifest)
    }

    /// The manifest as a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a manifest is plain data")
    }

    /// The hash of the network, which names its engines and plans.
    pub fn graph_hash(&self) -> &str {
        &self.files[GRAPH].sha256
    }

    /// A short hash of the whole release: the same on every board that got the same push.
    pub fn id(&self) -> String {
        vision::sha256(&self.to_bytes())[..12].to_owned()
    }
}

/// The backend that was proved for a model on this board.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The backend.
    pub backend: Kind,
    /// The precision.
    pub precision: Precision,
    /// The engine's or plan's file in the cache; empty for the CPU.
    pub artefact: String,
    /// Identifies the engine or plan that was checked. Any other is checked before it answers.
    pub fingerprint: String,
    /// Whether that engine or plan was made for this verdict, and not found in the cache.
    pub built: bool,
    /// The seconds that preparing took.
    pub prepare_s: f64,
    /// How each check picture came out.
    pub checks: Vec<Agreement>,
    /// What came before it, and why it was not taken.
    pub passed_over: Vec<PassedOver>,
}
