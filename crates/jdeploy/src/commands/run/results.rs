//! The board's answers to `jdeploy run`, and its files, which are written here as they arrive.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use report::{Result, error, table};
use serde_json::{Value, json};
use tasks::files::{FileKind, OVERLAY};
use tasks::folder::PictureFile;
use tasks::written::{self, Replacing};
use tasks::{Row, Task};

use crate::fleet::Answer;
use crate::output;
use crate::remote_jrun::json_lines;

/// The file on the board for the JSON lines of `jrun`. Its name sorts before `out/files`, so it arrives first.
pub const ANSWERS: &str = "out/answers";
/// How the path of any other file on the board starts.
pub const FILES: &str = "out/files/";

/// One input file, and its path on the board.
pub struct Sent {
    pub file: PictureFile,
    pub remote: String,
}

pub struct Results<'a> {
    task: Task,
    /// Each input that gets an answer, and the name of its files less their endings.
    answered: Vec<(&'a Sent, String)>,
    /// The inputs' real paths, which no result may replace.
    inputs: HashSet<PathBuf>,
    out_dir: &'a Path,
    replacing: Replacing,
    /// Maps each file that the board has yet to send to its path on the host.
    destinations: HashMap<String, PathBuf>,
    /// Whether every answer is kept, for `--json`, and not only the first.
    keeps_all: bool,
    results: Vec<Value>,
    scores: Option<Value>,
    text: String,
}

/// Each text in `value`, however deep.
fn texts(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(texts).collect(),
        Value::Object(entries) => entries.values_mut().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

impl<'a> Results<'a> {
    pub fn new(
        task: Task,
        answered: &'a [Sent],
        inputs: &[Sent],
        out_dir: &'a Path,
        overwrite: bool,
        keeps_all: bool,
    ) -> Self {
        let mut taken = HashSet::new();
        let named = |input: &'a Sent| {
            let stem = input.file.relative.with_extension("").to_string_lossy().into_owned();
            let mut stems =
                std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}-{number}")));
            (input, stems.find(|stem| taken.insert(stem.to_lowercase())).expect("there is no end to numbers"))
        };
        Self {
            task,
            answered: answered.iter().map(named).collect(),
            inputs: inputs.iter().filter_map(|input| input.file.path.canonicalize().ok()).collect(),
            out_dir,
            replacing: Replacing::new(overwrite),
            destinations: HashMap::new(),
            keeps_all,
            results: Vec::new(),
            scores: None,
            text: String::new(),
        }
    }

    /// Fails, before the board does any work, if a picture's files of these `kinds` would replace one of the user's.
    pub fn check_free(&self, kinds: &[FileKind]) -> Result<()> {
        for (_, stem) in &self.answered {
            for kind in kinds.iter().filter(|kind| !kind.is_numbered()) {
                self.writable_path(&format!("{stem}{}", kind.ending))?;
            }
        }
        Ok(())
    }

    /// The path for the file `name`, unless writing there would lose something.
    fn writable_path(&self, name: &str) -> Result<PathBuf> {
        let path = self.out_dir.join(name);
        if path.canonicalize().is_ok_and(|path| self.inputs.contains(&path)) {
            return Err(error!(Usage, "`{}` is an input", path.display()).hint("name another `--out-dir`"));
        }
        self.replacing.check(&path).map(|()| path)
    }

    /// Takes the board's file `name`.
    pub fn receive(&mut self, name: &str, content: &mut dyn Read) -> Result<()> {
        if name == ANSWERS {
            let mut bytes = Vec::new();
            content.read_to_end(&mut bytes)?;
            return self.take_answers(&bytes);
        }
        let Some(path) = self.destinations.remove(name) else { return Ok(()) };
        path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
        output::write(&path, content)?;
        written::mark(&path)
    }

    /// Reads the board's JSON `lines`, and replaces the board's paths in them by the host's.
    fn take_answers(&mut self, lines: &[u8]) -> Result<()> {
        // A parsed line takes many times the memory of its text, so each is parsed again when it is needed.
        let parse = |line: &[u8]| json_lines(line).pop();
        let by_input = |line| Some((parse(line)?["input"].as_str().map(str::to_owned), line));
        let mut answers: HashMap<_, _> = lines.split(|&byte| byte == b'\n').filter_map(by_input).collect();
        self.scores = answers.remove(&None).and_then(parse);
        for (Sent { file, remote }, stem) in &self.answered {
            let lost = || error!(Failed, "the board gave no answer for `{}`", file.path.display());
            let mut result = answers.remove(&Some(remote.clone())).and_then(parse).ok_or_else(lost)?;
            self.text += &format!("\n{}", report::one_line(&file.path.to_string_lossy()));
            let rows = Row::table(&(self.task.rows)(&result));
            for place in texts(&mut result).into_iter().filter(|text| text.starts_with(FILES)) {
                // Only the ending of the board's file name is trusted, such as `mask.png`. A stage's file also has the
                // stage's name.
                let name = Path::new(place).file_name().unwrap_or_default().to_string_lossy();
                let is_of_a_stage = self.task.is_pipeline() && !name.ends_with(OVERLAY.ending);
                let ending =
                    name.rmatch_indices('.').nth(1 + usize::from(is_of_a_stage)).map(|(at, _)| &name[at..]);
                let path =
                    self.writable_path(&ending.map_or(name.to_string(), |ending| format!("{stem}{ending}")))?;
                self.text += &format!("\n  -> {}", report::one_line(&path.to_string_lossy()));
                let on_the_board = std::mem::replace(place, path.to_string_lossy().into());
                self.destinations.insert(on_the_board, path);
            }
            self.text += &format!("\n{rows}");
            result["input"] = file.path.to_string_lossy().into();
            if self.keeps_all || self.results.is_empty() {
                self.results.push(result);
            }
        }
        Ok(())
    }

    /// What to say, once all has arrived.
    pub fn finish(self) -> Result<Answer> {
        let (Some(first), None) = (self.results.first(), self.destinations.values().next()) else {
            return Err(error!(Failed, "the board did not send all of its results").hint("try again"));
        };
        let mut answer = Answer { text: heading(first) + &self.text, json: json!({}) };
        answer.json["results"] = self.results.into();
        Ok(with_scores(answer, self.scores))
    }
}

/// The model that gave the board's `result`, and where it ran.
pub fn heading(result: &Value) -> String {
    let word = |key: &str| result[key].as_str().unwrap_or_default();
    format!("`{}` on {} {}", word("model"), word("backend"), word("precision"))
}

/// Adds the `scores` of `--truth` to `answer`.
pub fn with_scores(mut answer: Answer, scores: Option<Value>) -> Answer {
    if let Some(scores) = scores {
        let figures = scores.as_object().into_iter().flatten().filter(|(_, value)| value.is_number());
        let shown = |value: &Value| if value.is_f64() { Row::figure(value) } else { value.to_string() };
        let rows: Vec<_> = figures.map(|(key, value)| vec![format!("  {key}"), shown(value)]).collect();
        answer.text += &format!("\nagainst the truth:\n{}", table(&rows));
        answer.json["scores"] = scores;
    }
    answer
}
