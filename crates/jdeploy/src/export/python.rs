//! Runs the scripts of `exporter/` in the user's Python.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use report::{Error, Progress, Result, error};
use serde::{Deserialize, Serialize};

/// The name and the text of each of the exporter's files.
pub const SOURCES: [(&str, &str); 7] = [
    ("main.py", include_str!("../../exporter/main.py")),
    ("job.py", include_str!("../../exporter/job.py")),
    ("from_hub.py", include_str!("../../exporter/from_hub.py")),
    ("padded_detr.py", include_str!("../../exporter/padded_detr.py")),
    ("with_timm.py", include_str!("../../exporter/with_timm.py")),
    ("with_transformers.py", include_str!("../../exporter/with_transformers.py")),
    ("with_ultralytics.py", include_str!("../../exporter/with_ultralytics.py")),
];

/// The libraries send no telemetry, and install nothing.
const QUIET: [(&str, &str); 3] =
    [("HF_HUB_DISABLE_TELEMETRY", "1"), ("YOLO_OFFLINE", "true"), ("YOLO_AUTOINSTALL", "false")];

/// While this is true, Ultralytics unpickles only its own classes and PyTorch's.
const SAFE_LOAD: &str = "ULTRALYTICS_SAFE_LOAD";

/// The library that does a job.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    Hub,
    Timm,
    Transformers,
    Ultralytics,
}

/// What the exporter is asked to do. `exporter/job.py` describes the fields.
#[derive(Serialize)]
pub struct Job {
    pub kind: Library,
    pub source: String,
    pub downloads: PathBuf,
    pub export: Option<PathBuf>,
    pub answers: Vec<PathBuf>,
    pub size: Option<[usize; 2]>,
    pub words: Option<Vec<String>>,
}

/// One line of the exporter's stdout.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    Step(String),
    /// The folder that a model was downloaded to.
    Folder(PathBuf),
    Error(Error),
}

/// The cache's folder of exports.
pub fn exports() -> Result<PathBuf> {
    let folder = std::path::absolute(vision::catalog::cache()?.join("exports"))?;
    fs_err::create_dir_all(&folder)?;
    Ok(folder)
}

/// The folder that holds the model `name` of the hub.
pub fn download(name: &str, progress: &Progress) -> Result<PathBuf> {
    let folder = Job::new(Library::Hub, name)?.run(progress)?;
    folder.ok_or_else(|| error!(Failed, "the download named no folder"))
}

impl Job {
    pub fn new(kind: Library, source: &str) -> Result<Self> {
        let downloads = exports()?;
        Ok(Self {
            kind,
            source: source.to_owned(),
            downloads,
            export: None,
            answers: Vec::new(),
            size: None,
            words: None,
        })
    }

    fn command(&self) -> Command {
        let named = std::env::var_os("JDEPLOY_PYTHON").filter(|python| !python.is_empty());
        let mut command =
            Command::new(named.unwrap_or(if cfg!(windows) { "python" } else { "python3" }.into()));
        command.envs(QUIET).stdin(Stdio::null()).stdout(Stdio::piped());
        command.env(SAFE_LOAD, std::env::var_os(SAFE_LOAD).unwrap_or("true".into()));
        if self.kind != Library::Hub {
            // A model's configuration may name a backbone on the hub, and only what the user named is loaded.
            command.env("HF_HUB_OFFLINE", "1");
        }
        command
    }

    /// Does the job, and gives the folder that it has downloaded, if any.
    pub fn run(&self, progress: &Progress) -> Result<Option<PathBuf>> {
        let scripts = tempfile::tempdir()?;
        for (name, text) in SOURCES {
            fs_err::write(scripts.path().join(name), text)?;
        }
        let job = scripts.path().join("job.json");
        fs_err::write(&job, serde_json::to_vec(self).map_err(std::io::Error::from)?)?;
        let log = scripts.path().join("log");

        let mut command = self.command();
        command.arg(scripts.path().join("main.py")).arg(job).stderr(std::fs::File::create(&log)?);
        let mut child = command.spawn().map_err(|cause| self.no_python(&command, &cause))?;
        let mut folder = None;
        let mut refusal = None;
        for line in BufReader::new(child.stdout.take().expect("stdout is piped")).split(b'\n') {
            // A Python may print lines of its own as it starts.
            match serde_json::from_slice(&line?) {
                Ok(Reply::Step(step)) => progress.step(step),
                Ok(Reply::Folder(path)) => folder = Some(path),
                Ok(Reply::Error(error)) => refusal = Some(error),
                Err(_) => {}
            }
        }
        match (child.wait()?, refusal) {
            (_, Some(refusal)) => Err(refusal),
            (status, None) if status.success() => Ok(folder),
            (status, None) => Err(failure(&fs_err::read(log)?, status)?),
        }
    }

    fn no_python(&self, command: &Command, cause: &std::io::Error) -> Error {
        let packages = match self.kind {
            Library::Ultralytics => "ultralytics onnx",
            _ => "torch torchvision transformers timm onnx onnxscript",
        };
        error!(Unavailable, "cannot run `{}`: {cause}", command.get_program().display()).hint(format!(
            "name the Python that you train with in `JDEPLOY_PYTHON`; or install Python, and run:\n  \
             python3 -m venv .venv && . .venv/bin/activate && pip install {packages}"
        ))
    }
}

/// The error for an exporter that has ended with `status` and no refusal. Its `log` is kept.
fn failure(log: &[u8], status: std::process::ExitStatus) -> Result<Error> {
    let text = String::from_utf8_lossy(log);
    // After the last traceback's indented frames comes the exception.
    let traceback = text.rsplit_once("Traceback (most recent call last):").map(|(_, frames)| frames);
    let exception = traceback.and_then(|frames| frames.lines().skip(1).find(|line| !line.starts_with(' ')));
    let cause = exception.map_or(status.to_string(), |line| line.chars().take(300).collect());
    let mut file =
        tempfile::Builder::new().prefix("jdeploy-export-").suffix(".log").disable_cleanup(true).tempfile()?;
    file.write_all(log)?;
    Ok(error!(Failed, "Python failed: {cause}").hint(format!(
        "all that it printed is in `{}`; a model that you export to ONNX yourself can be named in its place",
        file.path().display()
    )))
}
