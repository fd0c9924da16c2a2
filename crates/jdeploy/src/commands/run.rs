//! `jdeploy run`: a task's command on a board, with the host's files.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use clap::Args;
use report::{Progress, Result, count, error, table};
use serde_json::{Value, json};
use tasks::folder::{self, PictureFile};
use tasks::parameters::{Parameter, Parameters};
use tasks::truth::dataset::Dataset;
use tasks::{Row, Task, truth};
use vision::Picture;

use super::manage::{deployed, pick};
use crate::Common;
use crate::board::Board;
use crate::fleet::{self, Answer};
use crate::remote_jrun::{Upload, command_line, json_lines};

#[derive(Args)]
pub struct Run {
    board: String,
    /// Pictures and folders of them; or for a raw model, a .npy file for each of its inputs
    #[arg(required = true, value_name = "IMG")]
    pictures: Vec<PathBuf>,
    /// Look in subfolders too
    #[arg(long, short)]
    recursive: bool,
    /// The deployed model [default: the only one]
    #[arg(long, visible_alias = "name")]
    model: Option<String>,
    /// Where the answers' files go
    #[arg(long, value_name = "DIR", default_value = ".")]
    out_dir: PathBuf,
    /// Score the answers against this file or folder, as the task's `jrun` command does
    #[arg(long, value_name = "PATH")]
    truth: Option<PathBuf>,
    #[command(flatten)]
    parameters: Parameters,
}

/// One input file, and its path on the board.
struct Sent {
    file: PictureFile,
    remote: String,
}

fn is_tensor(path: &Path) -> bool {
    report::has_ending(path, &["npy"])
}

/// Where `path` goes within the folder `root` on the board. It keeps the names of all its folders, since a
/// truth may use them, and may have files that lie above it.
fn on_the_board(root: &str, path: &Path) -> String {
    let mut names = vec![root.to_owned()];
    for part in std::path::absolute(path).unwrap_or_default().components() {
        match part {
            Component::Normal(name) => names.push(name.to_string_lossy().replace('\n', " ")),
            Component::ParentDir if names.len() > 1 => _ = names.pop(),
            _ => {}
        }
    }
    names.join("/")
}

/// Adds the file or the folder at `truth`, and the files of its dataset that lie outside it.
fn add_truth(upload: &mut Upload, truth: &Path, pictures: &[&Path]) -> Result<()> {
    add_tree(upload, truth, Path::new(&on_the_board("truth", truth)))?;
    if !Dataset::has_labels(truth, pictures) {
        return Ok(());
    }
    let dataset = Dataset::find(truth, pictures)?;
    for file in [dataset.files(), dataset.unused_files()?].concat() {
        upload.add(on_the_board("truth", &file), &fs_err::read(&file)?)?;
    }
    Ok(())
}

/// Adds the file or the folder at `path` as `name`.
fn add_tree(upload: &mut Upload, path: &Path, name: &Path) -> Result<()> {
    if !path.is_dir() {
        return upload.add(name, &fs_err::read(path)?);
    }
    for entry in fs_err::read_dir(path)? {
        let entry = entry?;
        // A link to a folder is not followed, so there is no loop to fall into.
        if entry.file_type()?.is_dir() || entry.path().is_file() {
            add_tree(upload, &entry.path(), &name.join(entry.file_name()))?;
        }
    }
    Ok(())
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

impl Run {
    fn has_tensors(&self) -> bool {
        self.pictures.iter().all(|path| is_tensor(path))
    }

    pub fn run(&self, common: &Common) -> Result<bool> {
        let (mut upload, mut inputs, mut arguments) = (Upload::default(), Vec::new(), String::new());
        for (index, argument) in self.pictures.iter().enumerate() {
            let root = format!("in/{index}");
            let (files, mut problems) = folder::expand(std::slice::from_ref(argument), self.recursive);
            problems.pop().map_or(Ok(()), Err)?;
            for file in files {
                match self.has_tensors() {
                    true => graph::npy::read(&file.path).map(drop),
                    false => Picture::open(&file.path, true).map(drop),
                }?;
                let remote = on_the_board(&root, &file.path);
                upload.add(&remote, &fs_err::read(&file.path)?)?;
                inputs.push(Sent { file, remote });
            }
            arguments += &(on_the_board(&root, argument) + "\n");
        }
        upload.add("arguments", arguments.as_bytes())?;
        if let Some(path) = &self.truth {
            let pictures: Vec<&Path> = inputs.iter().map(|input| input.file.path.as_path()).collect();
            add_truth(&mut upload, path, &pictures)?;
        }
        let tar = upload.finish()?;
        fleet::run(std::slice::from_ref(&self.board), common, |name, progress| {
            self.on_board(name, &inputs, &tar, common, progress)
        })
    }

    fn on_board(
        &self,
        name: &str,
        inputs: &[Sent],
        tar: &[u8],
        common: &Common,
        progress: &Progress,
    ) -> Result<Answer> {
        let mut board = Board::connect(name, common, progress)?;
        let models = deployed(&mut board)?;
        let model = pick(&models, self.model.as_deref(), "--model")?;
        let task = model.live().and_then(|kept| kept.task.as_deref()).ok_or_else(|| {
            error!(Failed, "the live release of `{}` is damaged", model.name).hint("push the model again")
        })?;
        let task = Task::named(task).map_err(|error| error.hint("upgrade jdeploy"))?;
        if self.has_tensors() && !task.takes_tensors {
            return Err(error!(Input, "`{}` is a model for `{task}`, which takes pictures", model.name));
        }
        let writes_files = task.file_kinds().next().is_some();
        if let Some(path) =
            self.truth.as_ref().filter(|path| writes_files && truth::is_same_folder(path, &self.out_dir))
        {
            return Err(truth::own_output(path));
        }
        let mut words = vec![task.command.to_owned(), "--json".into(), format!("--model={}", model.name)];
        words.extend(writes_files.then(|| "--out-dir=out/files".to_owned()));
        let given = |parameter: &Parameter| Some(parameter.word(self.parameters.given(parameter)?));
        words.extend(task.parameters.iter().filter_map(given));
        words.extend(self.truth.iter().map(|path| format!("--truth={}", on_the_board("truth", path))));
        words.push(if self.has_tensors() { "--input" } else { "--recursive" }.into());
        // The user's file names come from a file, and so never meet the shell's parser.
        let script = format!(
            "set --; while IFS= read -r path; do set -- \"$@\" \"$path\"; done <arguments\n\
             \"$jrun\" {} \"$@\" >out/results",
            command_line(&words)
        );
        let step =
            format!("running {}", count(inputs.len(), if self.has_tensors() { "tensor" } else { "picture" }));
        self.bring_home(task, inputs, &board.in_scratch(&step, &script, tar)?)
    }

    /// Writes the board's files under the pictures' own names.
    fn bring_home(&self, task: Task, inputs: &[Sent], files: &HashMap<String, Vec<u8>>) -> Result<Answer> {
        let lines = json_lines(files.get("out/results").map_or(&[], Vec::as_slice));
        let answers: HashMap<_, _> = lines.iter().map(|line| (line["input"].as_str(), line)).collect();
        let kept: HashSet<_> =
            inputs.iter().filter_map(|input| input.file.path.canonicalize().ok()).collect();
        let (mut results, mut text, mut taken) = (Vec::new(), String::new(), HashSet::new());
        for Sent { file, remote } in inputs.iter().take(if self.has_tensors() { 1 } else { usize::MAX }) {
            let lost = || error!(Failed, "the board gave no answer for `{}`", file.path.display());
            let mut result = Value::clone(answers.get(&Some(remote)).ok_or_else(lost)?);
            result["input"] = file.path.to_string_lossy().into();
            text += &format!("\n{}", file.path.display());
            let stem = file.relative.with_extension("").to_string_lossy().into_owned();
            let stem = std::iter::once(stem.clone())
                .chain((2..).map(|number| format!("{stem}-{number}")))
                .find(|stem| taken.insert(stem.to_lowercase()))
                .expect("there is no end to numbers");
            let rows = Row::table(&(task.rows)(&result));
            for place in texts(&mut result) {
                let Some(bytes) = files.get(place) else { continue };
                // The board is trusted with an ending only, such as `mask.png`.
                let name = Path::new(place).file_name().unwrap_or_default().to_string_lossy();
                let ending = name.rmatch_indices('.').nth(1).map(|(at, _)| &name[at..]);
                let path =
                    self.out_dir.join(ending.map_or(name.to_string(), |ending| format!("{stem}{ending}")));
                if path.canonicalize().is_ok_and(|path| kept.contains(&path)) {
                    return Err(
                        error!(Usage, "`{}` is an input", path.display()).hint("name another `--out-dir`")
                    );
                }
                path.parent()
                    .map_or(Ok(()), fs_err::create_dir_all)
                    .and_then(|()| fs_err::write(&path, bytes))?;
                text += &format!("\n  -> {}", path.display());
                *place = path.to_string_lossy().into();
            }
            text += &format!("\n{rows}");
            results.push(result);
        }
        let word = |key: &str| results[0][key].as_str().unwrap_or_default().to_owned();
        let mut answer = Answer {
            text: format!("`{}` on {} {}{text}", word("model"), word("backend"), word("precision")),
            json: json!({"results": results}),
        };
        if let Some(&scores) = answers.get(&None) {
            let figures = scores.as_object().into_iter().flatten().filter(|(_, value)| value.is_number());
            let shown = |value: &Value| if value.is_f64() { Row::figure(value) } else { value.to_string() };
            let rows: Vec<_> = figures.map(|(key, value)| vec![format!("  {key}"), shown(value)]).collect();
            answer.text += &format!("\nagainst the truth:\n{}", table(&rows));
            answer.json["scores"] = scores.clone();
        }
        Ok(answer)
    }
}
