//! The files that answers are written to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use report::Result;
use serde_json::Value;

use crate::truth::Known;
use crate::{Answer, Decoder};

/// A kind of file that a task writes. Where its texts hold `{}`, there is one file for each of the
/// network's outputs, with the output's number in that place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileKind {
    /// The file's command-line flag, which is also the last part of its HTTP route.
    pub name: &'static str,
    /// Where the file's path goes in the answer's JSON: object keys and array indices, with `/` between them.
    pub key: &'static str,
    /// The suffix that is added to the picture's name.
    pub ending: &'static str,
    /// Its media type.
    pub media_type: &'static str,
    /// What the file holds, as words that follow "write" in the help.
    pub about: &'static str,
}

/// The picture with the answer drawn on it.
pub const OVERLAY: FileKind = FileKind {
    name: "overlay",
    key: "overlay",
    ending: ".overlay.png",
    media_type: "image/png",
    about: "the overlay",
};

impl FileKind {
    /// Whether there is a file of this kind for each of the network's outputs.
    pub fn is_numbered(&self) -> bool {
        self.name.contains("{}")
    }
}

/// One of the files that a model's answer is written to.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    /// Its kind.
    pub kind: FileKind,
    /// The index of its kind among the task's kinds of file or, for a numbered kind, the output's number.
    pub index: usize,
    /// In a pipeline's answer, the name of the stage (one model of the pipeline) that the file belongs to.
    pub stage: Option<Arc<str>>,
}

impl File {
    /// `text` with the file's index in place of `{}`.
    fn filled(&self, text: &str) -> String {
        text.replace("{}", &self.index.to_string())
    }

    /// The last part of the file's HTTP route.
    pub fn name(&self) -> String {
        self.filled(self.kind.name)
    }

    /// The suffix that is added to the picture's name.
    pub fn ending(&self) -> String {
        let stage = self.stage.as_ref().map_or(String::new(), |stage| format!(".{stage}"));
        stage + &self.filled(self.kind.ending)
    }

    /// Puts `place`, which says where this file is, into an answer's JSON.
    pub fn record(&self, answer: &mut Value, place: Value) {
        let answer = match &self.stage {
            Some(stage) => &mut answer["stages"][&**stage],
            None => answer,
        };
        let key_path = self.filled(self.kind.key);
        let slot = key_path.split('/').fold(answer, |part, key| match key.parse::<usize>() {
            Ok(position) => &mut part[position],
            Err(_) => &mut part[key],
        });
        *slot = place;
    }
}

/// A format, such as COCO's results, in which a flag asks for all answers of a run to be written.
#[derive(Clone, Copy)]
pub struct ReportKind {
    /// Its flag.
    pub name: &'static str,
    /// What stands for its path in the help.
    pub value_name: &'static str,
    /// The flag's line of help.
    pub help: &'static str,
    /// Starts a report of this kind.
    pub start: StartReport,
}

/// Starts a report, given the decoder, the report's path, the pictures, and the path of `--truth` if there is one.
pub type StartReport = fn(&dyn Decoder, &Path, &[Known], Option<&Path>) -> Result<Box<dyn Report>>;

/// Collects the answers of one run. Several threads add to it, in any order.
pub trait Report: Send + Sync {
    /// The paths of the files that `finish` will return.
    fn paths(&self) -> Vec<PathBuf>;

    /// Takes the answer for picture `index`.
    fn add(&self, index: usize, answer: &dyn Answer);

    /// The path and the content of each file of the report. The caller writes them.
    fn finish(&self) -> Result<Vec<(PathBuf, Vec<u8>)>>;
}
