//! The flags that say where a task's command writes, and the writing.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use report::{Result, ensure, error, has_ending};
use serde_json::Value;
use tasks::files::{File, FileKind, OVERLAY};
use tasks::written::{OVERWRITE_HELP, Replacing};
use tasks::{Prediction, Task};
use vision::Picture;

use crate::cli::output::{self, Guard, suffixed};

/// What the flags say of one kind of file.
struct FileChoice {
    kind: FileKind,
    /// The path that was given for it.
    named: Option<PathBuf>,
    unwanted: bool,
}

pub struct OutputFlags {
    choices: Vec<FileChoice>,
    has_caption: bool,
    pub out_dir: Option<PathBuf>,
    pub overwrite: bool,
    pub replacing: Replacing,
}

/// The kinds of file that have flags of their own.
fn flagged(task: Task) -> impl Iterator<Item = FileKind> {
    task.file_kinds().filter(|kind| !kind.is_numbered())
}

impl OutputFlags {
    /// Adds `--KIND FILE` and `--no-KIND` for each kind of file that `task` writes, `--out-dir` and `--overwrite`.
    pub fn add_to(command: Command, task: Task) -> Command {
        let path = |name: &'static str| Arg::new(name).long(name).value_parser(value_parser!(PathBuf));
        let each = flagged(task).flat_map(|FileKind { name, about, .. }| {
            let no = format!("no-{name}");
            let none = Arg::new(&no).long(no).action(ArgAction::SetTrue).conflicts_with(name);
            [
                path(name).value_name("FILE").help(format!("For one input, write {about} here")),
                none.help(format!("Write no {name}")),
            ]
        });
        let names: Vec<String> =
            task.file_kinds().map(|kind| format!("NAME{}", kind.ending.replace("{}", "N"))).collect();
        let help = format!("The folder for {} [default: here, unless a file is named]", names.join(" and "));
        let out_dir = path("out-dir").value_name("DIR").help(help);
        let overwrite =
            Arg::new("overwrite").long("overwrite").action(ArgAction::SetTrue).help(OVERWRITE_HELP);
        if task.has_caption {
            let help = "For one input, write the picture or video with its caption here";
            let out_dir =
                out_dir.help("Write each picture with its caption into this folder, as NAME.overlay.png");
            return command.args([path(OVERLAY.name).value_name("FILE").help(help), out_dir, overwrite]);
        }
        if names.is_empty() { command } else { command.args(each).args([out_dir, overwrite]) }
    }

    pub fn read(matches: &ArgMatches, task: Task) -> Self {
        let path = |name: &str| matches.try_get_one::<PathBuf>(name).ok().flatten().cloned();
        let choice = |kind: FileKind| FileChoice {
            kind,
            named: path(kind.name),
            unwanted: matches.get_flag(&format!("no-{}", kind.name)),
        };
        let overwrite = matches!(matches.try_get_one("overwrite"), Ok(Some(true)));
        let out_dir = path("out-dir");
        let mut choices: Vec<FileChoice> = flagged(task).map(choice).collect();
        if task.has_caption {
            choices.push(FileChoice {
                kind: OVERLAY,
                named: path(OVERLAY.name),
                unwanted: out_dir.is_none(),
            });
        }
        Self {
            choices,
            has_caption: task.has_caption,
            out_dir,
            overwrite,
            replacing: Replacing::new(overwrite),
        }
    }

    /// The files that were given by name, and their kinds.
    pub fn named(&self) -> impl Iterator<Item = (FileKind, &PathBuf)> {
        self.choices.iter().filter_map(|choice| Some((choice.kind, choice.named.as_ref()?)))
    }

    /// Whether the task's overlay is a caption, and the flags ask for it.
    pub fn wants_caption(&self) -> bool {
        self.has_caption && (self.out_dir.is_some() || self.named().next().is_some())
    }

    /// `files`, and the overlay if it is a caption that is asked for.
    pub fn with_caption(&self, mut files: Vec<File>) -> Vec<File> {
        if self.wants_caption() && files.iter().all(|file| file.kind != OVERLAY) {
            files.push(File { kind: OVERLAY, index: 0, stage: None });
        }
        files
    }

    /// The folder for the files that are not named, if they are wanted.
    pub fn folder(&self) -> Option<&Path> {
        self.out_dir.as_deref().or(self.named().next().is_none().then_some(Path::new("")))
    }

    /// Where the file of `kind` goes: to the path that was given for it, or else to `usual`.
    pub fn place(&self, kind: FileKind, usual: Option<PathBuf>) -> Option<PathBuf> {
        match self.choices.iter().find(|choice| choice.kind == kind) {
            Some(choice) => choice.named.clone().or(usual.filter(|_| !choice.unwanted)),
            None => usual,
        }
    }

    /// Where `file` goes for the input whose outputs are called `name`. An empty one adds nothing to the ending.
    pub fn path(&self, file: &File, name: &Path) -> Option<PathBuf> {
        let usual = self.folder().map(|folder| match name == "" {
            true => folder.join(file.ending().trim_start_matches('.')),
            false => suffixed(&folder.join(name), &file.ending()),
        });
        self.place(file.kind, usual)
    }

    /// Whether `files` under `name` would leave alone all that `guard` keeps, and the named files.
    pub fn is_free(&self, files: &[File], name: &Path, guard: &Guard) -> bool {
        let Some(folder) = self.folder() else { return true };
        files.iter().all(|file| {
            let path = suffixed(&folder.join(name), &file.ending());
            !guard.keeps(&path) && self.named().all(|(kind, named)| kind == file.kind || *named != path)
        })
    }

    /// Fails if any of `files` under `name` would replace what `guard` keeps, or another file of the user's.
    pub fn check_free(&self, files: &[File], name: &Path, guard: &Guard) -> Result<()> {
        let mut paths = files.iter().filter_map(|file| self.path(file, name));
        paths.try_for_each(|path| guard.check(&path).and_then(|()| self.replacing.check(&path)))
    }

    /// Fails if a named file has the wrong ending for a picture's answer, or is named twice.
    pub fn check_names(&self) -> Result<()> {
        let mut seen = Vec::new();
        for (kind, path) in self.named() {
            let own = kind.ending.rsplit('.').next().unwrap_or_default();
            let endings = if kind == OVERLAY { &[own, "jpg", "jpeg"][..] } else { &[own] };
            if path.extension().is_some() && !has_ending(path, endings) {
                return Err(error!(
                    Usage,
                    "a picture's `--{}` must end in .{}",
                    kind.name,
                    endings.join(" or .")
                ));
            }
            let path = std::path::absolute(path).ok();
            let twin = seen.iter().find(|(_, other)| *other == path).map(|(name, _)| *name);
            ensure!(
                twin.is_none(),
                Usage,
                "`--{}` and `--{}` name the same file",
                twin.unwrap_or_default(),
                kind.name
            );
            seen.push((kind.name, path));
        }
        Ok(())
    }

    /// Writes those of `files` that are wanted, records in `answer` where each went, and gives those paths.
    pub fn write(
        &self,
        files: &[File],
        name: &Path,
        prediction: &Prediction,
        mut picture: Option<Picture>,
        answer: &mut Value,
    ) -> Result<Vec<String>> {
        let mut written = Vec::new();
        for file in files {
            let path = self.path(file, name);
            if let Some(path) = &path {
                let bytes = match picture
                    .take_if(|_| file.kind == OVERLAY)
                    .map(|picture| prediction.overlay(picture))
                {
                    Some(overlay) if has_ending(path, &["jpg", "jpeg"]) => overlay.jpeg(),
                    Some(overlay) => overlay.png(),
                    None => prediction.file(file, None),
                };
                output::write(path, &bytes?)?;
            }
            let path = path.map(|path| path.to_string_lossy().into_owned());
            file.record(answer, path.clone().into());
            written.extend(path);
        }
        Ok(written)
    }
}
