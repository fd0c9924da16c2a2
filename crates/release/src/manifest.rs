//! The list of what a release holds, and the record of how it was proved on a board.

use std::collections::BTreeMap;

use engine::{Backend, Precision};
use graph::Port;
use pipeline::check::CaseInput;
use report::{Context, Result, ensure, error};
use serde::{Deserialize, Serialize};
use tasks::check::Agreement;

use crate::{Folders, Request};

/// The format of the manifests that are written. Format 2 added tasks, checks on tensors and INT8, and format 3 stages.
pub const FORMAT: u32 = 3;

/// The manifest's own file name.
pub const MANIFEST: &str = "manifest.json";
/// The runner's file name.
pub const RUNNER: &str = "jrun";
/// The file name of the card, or of a pipeline's file.
pub const CARD: &str = "card.toml";

/// The file name of what was stated for the model. Releases before version 0.3 have none.
pub const STATED: &str = "stated.toml";

/// The names of the files of one of the check's samples, by its number.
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
}

/// The names of the files of one stage, by its number.
#[derive(Clone, Copy, Debug)]
pub struct StageFiles(pub usize);

impl StageFiles {
    /// The first stage's files have plain names, as those of the releases before stages have.
    fn named(self, name: &str) -> String {
        if self.0 == 0 { name.to_owned() } else { format!("stage-{}.{name}", self.0) }
    }

    /// Its network.
    pub fn graph(self) -> String {
        self.named("graph.onnx")
    }

    /// What the host got in the case number `case`, for the network's output number `output`.
    pub fn expected(self, case: usize, output: usize) -> String {
        match output {
            0 => self.named(&format!("expected-{case}.npy")),
            _ => self.named(&format!("expected-{case}-{output}.npy")),
        }
    }

    /// The scores behind the answer in that `case`, if they are needed.
    pub fn scores(self, case: usize) -> String {
        self.named(&format!("scores-{case}.npy"))
    }

    /// Its verdict, which the board writes.
    pub fn verdict(self) -> String {
        self.named("verdict.json")
    }
}

/// One stage of a release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageRecord {
    /// Its name.
    pub name: String,
    /// The name of its task.
    pub task: String,
    /// The backend that its table names.
    pub backend: Option<Backend>,
    /// The precision that its table names.
    pub precision: Option<Precision>,
    /// The batch sizes above 1 that a GPU prepares.
    pub batches: Vec<usize>,
    /// What it is checked on.
    pub cases: Vec<CaseInput>,
    /// The size of its network, unless that is unchecked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
}

/// The bytes of a network in fp32, for one picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    /// The bytes of its weights.
    pub weights: u64,
    /// The most that its activations take at one time.
    pub activations: u64,
}

impl Footprint {
    /// The footprint of `graph`.
    pub fn of(graph: &graph::Graph) -> Self {
        Self { weights: 4 * graph.parameters() as u64, activations: 4 * graph.peak_activations() as u64 }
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
    /// The number of the check's samples.
    pub checks: usize,
    /// The stages as the manifest stores them. Read them through [`Self::stages`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) stages: Vec<StageRecord>,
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

    /// Its stages. A release before format 3 has one, which is checked on the whole of each sample.
    pub fn stages(&self) -> Vec<StageRecord> {
        if !self.stages.is_empty() {
            return self.stages.clone();
        }
        let cases = (0..self.checks).map(CaseInput::whole).collect();
        vec![StageRecord {
            name: self.name.clone(),
            task: self.task.clone(),
            backend: None,
            precision: None,
            batches: Vec::new(),
            cases,
            footprint: None,
        }]
    }

    /// Whether its card is a pipeline file.
    pub fn is_pipeline(&self) -> bool {
        self.task == tasks::stages::TASK.name
    }

    /// The picture of the sample number `index`, if it has one.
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
        ensure!(manifest.checks <= manifest.files.len(), Input, "the manifest lacks the files of its checks");
        let sample = |files: CheckFiles| {
            let input = Some(files.input(0)).filter(|name| manifest.files.contains_key(name));
            input.or(manifest.check_picture(files.0)).unwrap_or_else(|| files.picture())
        };
        let mut needed = vec![RUNNER.to_owned(), CARD.to_owned()];
        needed.extend((0..manifest.checks).map(CheckFiles).map(sample));
        for (stage, files) in manifest.stages().iter().zip((0..).map(StageFiles)) {
            let is_sound = |case: &CaseInput| {
                case.sample < manifest.checks && case.region.is_none_or(|region| region.is_sound())
            };
            ensure!(
                !stage.cases.is_empty() && stage.cases.iter().all(is_sound),
                Input,
                "the manifest's checks of `{}` are damaged",
                stage.name
            );
            needed.push(files.graph());
            if manifest.unchecked.is_none() {
                needed.extend((0..stage.cases.len()).map(|case| files.expected(case, 0)));
            }
        }
        for name in needed {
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

    /// The hash of each stage's network, which names its engines and plans.
    pub fn graph_hashes(&self) -> Vec<&str> {
        (0..self.stages.len().max(1)).map(|stage| &*self.files[&StageFiles(stage).graph()].sha256).collect()
    }

    /// A short hash of the whole release: the same on every board that got the same push.
    pub fn id(&self) -> String {
        report::sha256(&self.to_bytes())[..12].to_owned()
    }
}

/// The backend that was proved for a stage on this board.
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
    /// The engine or plan of each batch size above 1 that has passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Batch>,
}

/// A stage's engine or plan for one batch size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The batch size.
    pub size: usize,
    /// Its file in the cache.
    pub artefact: String,
    /// Identifies the contents that the file had when it was checked.
    pub fingerprint: String,
}

impl Verdict {
    /// Its engine or plan for each batch size, from 1 on. The CPU's has no file.
    pub fn networks(&self) -> Vec<Batch> {
        let single =
            Batch { size: 1, artefact: self.artefact.clone(), fingerprint: self.fingerprint.clone() };
        [single].into_iter().chain(self.batches.iter().cloned()).collect()
    }

    /// Those of [`Self::networks`] that are files of the cache.
    pub fn artefacts(&self) -> impl Iterator<Item = Batch> + use<> {
        self.networks().into_iter().filter(|batch| !batch.artefact.is_empty())
    }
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

/// The files that a board lacks, each with the number of its bytes that have arrived already.
pub type Wanted = BTreeMap<String, u64>;

/// Why a backend is not used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PassedOver {
    /// The backend.
    pub backend: Backend,
    /// The reason.
    pub reason: String,
    /// What would make it usable.
    pub fix: Option<String>,
}
