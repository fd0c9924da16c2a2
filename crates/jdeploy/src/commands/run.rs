//! `jdeploy run`: a task's command on a board, with the host's files.

mod results;
mod video;

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use clap::Args;
use media::source::Source;
use release::inventory::Deployed;
use report::{Progress, Result, count, error};
use tasks::files::{FileKind, OVERLAY};
use tasks::folder;
use tasks::parameters::{Parameter, Parameters};
use tasks::truth::dataset::Dataset;
use tasks::written::OVERWRITE_HELP;
use tasks::{Task, truth};
use vision::Picture;

use super::manage::{deployed, pick};
use crate::Common;
use crate::connection::Board;
use crate::fleet::{self, Answer};
use crate::remote_jrun::{Upload, command_line};
use crate::validation::mirrored;
use results::{ANSWERS, Results, Sent};

#[derive(Args)]
pub struct Run {
    /// The board: a name that `ssh` takes, user@host:port, or `local` for this machine
    board: String,
    /// Pictures and folders of them; or one video; or for a raw model, a .npy file for each of its inputs
    #[arg(required = true, value_name = "INPUT")]
    input: Vec<PathBuf>,
    /// Look in subfolders too
    #[arg(long, short)]
    recursive: bool,
    /// The deployed model [default: the only one]
    #[arg(long, visible_alias = "name")]
    model: Option<String>,
    /// The folder for the overlays and the answers' other files
    #[arg(long, value_name = "DIR", default_value = ".")]
    out_dir: PathBuf,
    #[arg(long, help = OVERWRITE_HELP)]
    overwrite: bool,
    /// Score the answers against this file or folder, as the task's `jrun` command does
    #[arg(long, value_name = "PATH")]
    truth: Option<PathBuf>,
    /// Run a detector on overlapping tiles of each large picture too, to find small objects
    #[arg(long)]
    tiles: bool,
    #[command(flatten)]
    parameters: Parameters,
}

fn is_tensor(path: &Path) -> bool {
    report::has_ending(path, &["npy"])
}

/// Where `path` goes within the folder `root` on the board.
/// All its folders are kept, since a truth may name them, and may have files that lie above it.
fn on_the_board(root: &str, path: &Path) -> String {
    let place = mirrored(path);
    let names = place.iter().map(|name| name.to_string_lossy().replace('\n', " "));
    std::iter::once(root.to_owned()).chain(names).collect::<Vec<_>>().join("/")
}

/// Adds the file or the folder at `truth`, and the files of its dataset that lie outside it.
fn add_truth(upload: &mut Upload<File>, truth: &Path, pictures: &[&Path]) -> Result<()> {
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
fn add_tree(upload: &mut Upload<File>, path: &Path, name: &Path) -> Result<()> {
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

impl Run {
    fn has_tensors(&self) -> bool {
        self.input.iter().all(|path| is_tensor(path))
    }

    /// The video, if that is what the input is.
    fn video(&self) -> Result<Option<&Path>> {
        for path in &self.input {
            match Source::parse(path)? {
                None => {}
                Some(Source::File(_)) if self.input.len() == 1 => return Ok(Some(path)),
                Some(Source::File(_)) => {
                    return Err(error!(
                        Usage,
                        "`{}` is a video, so it must be the only input",
                        path.display()
                    ));
                }
                Some(other) => {
                    return Err(error!(Usage, "`{}` is no file that could be sent to a board", other.name())
                        .hint("to run a board's camera, use `jdeploy service start BOARD --source CAMERA`"));
                }
            }
        }
        Ok(None)
    }

    /// The deployed model to run, and the task whose command runs it.
    fn choose(&self, board: &mut Board) -> Result<(Deployed, Task)> {
        let models = deployed(board)?;
        let model = pick(&models, self.model.as_deref(), "--model")?;
        let task = model.live().and_then(|kept| kept.task.as_deref()).ok_or_else(|| {
            error!(Failed, "the live release of `{}` is damaged", model.name).hint("push the model again")
        })?;
        let mut task = Task::named(task).map_err(|error| error.hint("upgrade jdeploy"))?;
        // A pipeline is scored by its first stage.
        if let Some(first) =
            model.live().and_then(|kept| kept.stages.first()).filter(|_| self.truth.is_some())
        {
            task = Task::named(&first.task)?;
        }
        Ok((model.clone(), task))
    }

    /// Whether the board is to draw a classifier's caption. A run that scores a data set needs none.
    fn draws_caption(&self, model: &Deployed, task: Task) -> bool {
        // Captions and provenance both came with version 0.3, whose `jrun` the board may not have yet.
        let board_can = model.live().is_some_and(|kept| kept.provenance.is_some());
        task.has_caption && board_can && self.truth.is_none()
    }

    /// The arguments of `jrun` that are the same for pictures and for a video.
    fn words(&self, model: &Deployed, task: Task) -> Vec<String> {
        let mut words = vec![task.command.to_owned(), "--json".into(), format!("--model={}", model.name)];
        let given = |parameter: &Parameter| Some(parameter.word(self.parameters.given(parameter)?));
        words.extend(task.parameters.iter().filter_map(given));
        words.extend(self.tiles.then(|| "--tiles".to_owned()));
        words
    }

    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        if let Some(video) = self.video()? {
            return self.run_video(video, common);
        }
        let mut upload = Upload::to(tempfile::tempfile()?);
        let mut inputs = Vec::new();
        let mut arguments = String::new();
        for (index, argument) in self.input.iter().enumerate() {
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
        mut tar: &File,
        common: &Common,
        progress: &Progress,
    ) -> Result<Answer> {
        let mut board = Board::connect(name, common, progress)?;
        let (model, task) = self.choose(&mut board)?;
        if self.has_tensors() && !task.takes_tensors {
            return Err(error!(Input, "`{}` is a model for `{task}`, which takes pictures", model.name));
        }
        let caption = self.draws_caption(&model, task).then_some(OVERLAY);
        let kinds: Vec<FileKind> = task.file_kinds().chain(caption).collect();
        let writes_files = !kinds.is_empty();
        if let Some(path) =
            self.truth.as_ref().filter(|path| writes_files && truth::is_same_folder(path, &self.out_dir))
        {
            return Err(truth::own_output(path));
        }
        let mut words = self.words(&model, task);
        words.extend(writes_files.then(|| "--out-dir=out/files".to_owned()));
        words.extend(self.truth.iter().map(|path| format!("--truth={}", on_the_board("truth", path))));
        words.push(if self.has_tensors() { "--input" } else { "--recursive" }.into());
        // The user's file names come from a file, and so never meet the shell's parser.
        let script = format!(
            "set --; while IFS= read -r path; do set -- \"$@\" \"$path\"; done <arguments\n\
             \"$jrun\" {} \"$@\" >{ANSWERS}",
            command_line(&words)
        );
        let step =
            format!("running {}", count(inputs.len(), if self.has_tensors() { "tensor" } else { "picture" }));
        let answered = if self.has_tensors() { &inputs[..1] } else { inputs };
        let mut results = Results::new(task, answered, inputs, &self.out_dir, self.overwrite, common.json);
        results.check_free(&kinds)?;
        tar.rewind()?;
        board.through_scratch(&step, &script, tar, tar.metadata()?.len(), |name, content| {
            results.receive(name, content)
        })?;
        results.finish()
    }
}
