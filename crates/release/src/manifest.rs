//! The list of what a release holds, and the record of how it was proved on a board.

use std::collections::BTreeMap;

use engine::{Backend, Precision};
use graph::Port;
use report::{Context, Result, ensure, error};
use serde::{Deserialize, Serialize};
use tasks::check::Agreement;

use crate::choice::PassedOver;
use crate::{Folders, Request};

/// The newest format of a manifest. Format 2 adds tasks, checks on tensors, and INT8. A release that needs
/// none of those is written as format 1, which every runner reads.
pub const FORMAT: u32 = 2;

/// The manifest's own file name.
pub const MANIFEST: &str = "manifest.json";
/// The runner's file name.
pub const RUNNER: &str = "jrun";
/// The network's file name.
pub const GRAPH: &str = "graph.onnx";
/// The card's file name.
pub const CARD: &str = "card.toml";

/// The file name of what was stated for the model. Releases before version 0.3 have none.
pub const STATED: &str = "stated.toml";

/// The names of the files of one check, by its number.
#[derive(Clone, Copy, Debug)]
pub struct CheckFiles(pub usize);

impl CheckFiles {
    /// Its picture, if it has one.
    pub fn picture(self) -> String {
        format!("check-{}.png", self.0)
    }

    /// Its picture, if that has 16 bits or floats.
    pub fn deep_picture(self) -> String {
        format!("check-{}.tiff", self.0)
    }

    /// Otherwise, the tensor for the network's input number `input`.
    pub fn input(self, input: usize) -> String {
        format!("input-{}-{input}.npy", self.0)
    }

    /// What the host got for the network's output number `output`.
    pub fn expected(self, output: usize) -> String {
        match output {
            0 => format!("expected-{}.npy", self.0),
            _ => format!("expected-{}-{output}.npy", self.0),
        }
    }

    /// The scores behind the answer, if they are needed.
    pub fn scores(self) -> String {
        format!("scores-{}.npy", self.0)
    }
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
        Self { sha256: report::sha256(bytes), size: bytes.len() as u64 }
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
    /// The name of the model's task.
    pub task: String,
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
    /// The number of checks.
    pub checks: usize,
    /// Set if we could not translate the model.
    pub unchecked: Option<Unchecked>,
    /// Whether the host found nothing in any check's picture, as a user would have asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finds_nothing: bool,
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
    /// What tells whether a server that was started for another release can stay for this one.
    pub fn runner_id(&self) -> String {
        let Folders { cudnn_dir, tensorrt_dir } = &self.folders;
        let parts = [Some(&self.files[RUNNER].sha256), cudnn_dir.as_ref(), tensorrt_dir.as_ref()];
        report::sha256(parts.map(|part| part.map_or("", String::as_str)).join("\n").as_bytes())[..12]
            .to_owned()
    }

    /// The picture of check number `index`, if it has one.
    pub fn check_picture(&self, index: usize) -> Option<String> {
        [CheckFiles(index).picture(), CheckFiles(index).deep_picture()]
            .into_iter()
            .find(|name| self.files.contains_key(name))
    }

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
        let checks = (0..manifest.checks).map(CheckFiles).flat_map(|files| {
            let input = Some(files.input(0)).filter(|name| manifest.files.contains_key(name));
            let expected = manifest.unchecked.is_none().then(|| files.expected(0));
            [input.or(manifest.check_picture(files.0)).unwrap_or_else(|| files.picture())]
                .into_iter()
                .chain(expected)
        });
        for name in [RUNNER, GRAPH, CARD].map(String::from).into_iter().chain(checks) {
            ensure!(manifest.files.contains_key(&name), Input, "the manifest lacks `{name}`");
        }
        Ok(manifest)
    }

    /// The names that `name` gives for 0, 1 and so on, for as long as the release has such a file.
    pub fn series(&self, name: impl Fn(usize) -> String) -> Vec<String> {
        (0..).map(name).take_while(|name| self.files.contains_key(name)).collect()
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
        report::sha256(&self.to_bytes())[..12].to_owned()
    }
}

/// The backend that was proved for a model on this board.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// The backend.
    pub backend: Backend,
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
    /// How each check came out.
    pub checks: Vec<Agreement>,
    /// What could not be used, and why.
    pub passed_over: Vec<PassedOver>,
    /// Each backend that had a turn, if there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compared: Vec<Candidate>,
}

/// How one backend did, where several were compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// The backend.
    pub backend: Backend,
    /// Its version, for TensorRT. Our own kernels come with the release.
    pub version: Option<String>,
    /// The precision that passed the check, if one did.
    pub precision: Option<Precision>,
    /// The milliseconds of one run of the network then.
    pub network_ms: Option<f32>,
}
