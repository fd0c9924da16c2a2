//! `jrun segment` and `jrun classify`.

use std::path::{Path, PathBuf};

use clap::Args;
use report::{Result, ensure, error, note, say};
use serde_json::{Value, json};
use vision::{Mask, Picture, Ranked, Task};

use super::ModelFlags;
use crate::answer::{Finding, Stamp, merged};
use crate::batch;
use crate::batch::inputs::{self, Input, MASK, OVERLAY, has_ending};
use crate::batch::truth::{self, Answers, Hits, Overlap};
use crate::output::{self, Guard, suffixed};
use crate::stream::source::{Capture, Pixels, Source};
use crate::stream::{Job, feed};

/// What to read.
#[derive(Args)]
struct Inputs {
    /// Pictures and folders of them; or one video, /dev/videoN, csi://N, rtsp://..., gst:PIPELINE, or - for raw frames
    #[arg(required = true)]
    input: Vec<PathBuf>,
    /// Look in subfolders too
    #[arg(long, short)]
    recursive: bool,
    /// Take pictures as they are stored, without the turn that their EXIF data asks for
    #[arg(long)]
    no_rotate: bool,
    #[command(flatten)]
    capture: Capture,
    /// The pixels of raw frames on stdin
    #[arg(long, default_value = "rgb", help_heading = "Video and cameras")]
    pixels: Pixels,
    /// Drop the frames on stdin that come while the model is busy, as a camera's are
    #[arg(long, help_heading = "Video and cameras")]
    live: bool,
    /// Stop after so many frames
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = "Video and cameras")]
    max_frames: Option<usize>,
}

impl Inputs {
    /// The picture files, and whether every folder gave some.
    fn files(&self) -> Result<(Vec<Input>, bool)> {
        let (files, mut problems) = inputs::expand(&self.input, self.recursive);
        let (complete, fatal) = (problems.is_empty(), problems.pop_if(|_| files.is_empty()));
        problems.iter().for_each(|problem| note(problem.render()));
        fatal.map_or(Ok((files, complete)), Err)
    }

    /// The stream, if that is what the input is.
    fn source(&self) -> Result<Option<Source>> {
        let sources: Vec<_> = self.input.iter().map(|input| Source::parse(input)).collect::<Result<_>>()?;
        let source = sources.into_iter().flatten().next();
        if let Some(source) = &source {
            ensure!(
                self.input.len() == 1,
                Usage,
                "`{}` is a stream, so it must be the only input",
                source.name()
            );
        }
        ensure!(
            !self.live || source.as_ref().is_some_and(|source| !matches!(source, Source::File(_))),
            Usage,
            "`--live` is for frames on stdin"
        );
        ensure!(
            self.max_frames.is_none() || source.is_some(),
            Usage,
            "`--max-frames` is for videos and cameras"
        );
        Ok(source)
    }

    fn job<'a>(&self, source: &'a Source, flags: &ModelFlags, json: bool) -> Job<'a> {
        let options = feed::Options {
            capture: self.capture.clone(),
            pixels: self.pixels,
            live: self.live || source.is_live(),
            upright: !self.no_rotate,
            timeout: flags.timeout,
        };
        Job { source, options, most_frames: self.max_frames, top: 1, overlay: None, json }
    }

    fn is_one_file(&self) -> bool {
        matches!(&self.input[..], [only] if !only.is_dir())
    }
}

#[derive(Args)]
pub struct Segment {
    #[command(flatten)]
    inputs: Inputs,
    /// Write the mask of one picture here, as a PNG of class IDs
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Write the overlay of one input here
    #[arg(long, value_name = "FILE")]
    overlay: Option<PathBuf>,
    /// Where NAME.mask.png and NAME.overlay.png go [default: here, unless a file is named]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Write no mask
    #[arg(long, conflicts_with = "mask")]
    no_mask: bool,
    /// Write no overlay
    #[arg(long, conflicts_with = "overlay")]
    no_overlay: bool,
    /// Report mean IoU against the masks in this folder: NAME.truth.png, NAME.mask.png or NAME.png
    #[arg(long, value_name = "DIR")]
    truth: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Segment {
    pub fn run(self, json: bool) -> Result<bool> {
        if (self.mask.is_some() || self.overlay.is_some()) && !self.inputs.is_one_file() {
            return Err(error!(Usage, "`--mask` and `--overlay` name the outputs of one input")
                .hint("for several, use `--out-dir`"));
        }
        match self.inputs.source()? {
            Some(source) => self.stream(&source, json),
            None => self.check_outputs().and_then(|()| self.pictures(json)),
        }
    }

    fn stream(&self, source: &Source, json: bool) -> Result<bool> {
        ensure!(
            self.mask.is_none() && self.truth.is_none(),
            Usage,
            "`--mask` and `--truth` are for pictures, not for streams"
        );
        // A camera has no end, so it is recorded only on request.
        let usual = match source {
            Source::File(path) => self.folder().map(|folder| {
                folder.join(path.with_extension("overlay.mp4").file_name().unwrap_or_default())
            }),
            _ => self.out_dir.as_ref().map(|folder| folder.join("stream.overlay.mp4")),
        };
        let overlay = self.overlay.clone().or(usual.filter(|_| !self.no_overlay));
        overlay.iter().try_for_each(|path| Guard::new(&self.inputs.input).check(path))?;
        let job = Job { overlay: overlay.as_deref(), ..self.inputs.job(source, &self.flags, json) };
        job.check()?;
        job.run(&mut self.flags.open(Some(Task::Segment))?)
    }

    fn check_outputs(&self) -> Result<()> {
        let fits = |path: &Option<PathBuf>, endings| {
            path.as_ref().is_none_or(|path| path.extension().is_none() || has_ending(path, endings))
        };
        ensure!(fits(&self.mask, &["png"]), Usage, "a mask is a PNG, so `--mask` must end in .png");
        ensure!(
            fits(&self.overlay, &["png", "jpg", "jpeg"]),
            Usage,
            "a picture's `--overlay` must end in .png or .jpg"
        );
        let [mask, overlay] =
            [&self.mask, &self.overlay].map(|path| std::path::absolute(path.as_ref()?).ok());
        ensure!(mask.is_none() || mask != overlay, Usage, "`--mask` and `--overlay` name the same file");
        if let Some(folder) = &self.truth {
            ensure!(
                folder.is_dir(),
                Input,
                "`--truth` takes a folder of masks, and `{}` is none",
                folder.display()
            );
        }
        Ok(())
    }

    /// The folder for the outputs that are not named, if they are wanted.
    fn folder(&self) -> Option<&Path> {
        self.out_dir.as_deref().or((self.mask.is_none() && self.overlay.is_none()).then_some(Path::new("")))
    }

    fn pictures(&self, json: bool) -> Result<bool> {
        let (files, complete) = self.inputs.files()?;
        let truths: Vec<Option<PathBuf>> = match &self.truth {
            Some(folder) => {
                let names = inputs::output_names(&files, |_| true);
                files.iter().zip(names).map(|(file, name)| truth::find_mask(folder, file, &name)).collect()
            }
            None => Vec::new(),
        };
        let guard = Guard::new(files.iter().map(|file| &file.path).chain(truths.iter().flatten()));
        let named = || self.mask.iter().chain(&self.overlay);
        named().try_for_each(|path| guard.check(path))?;
        let is_free = |folder: &Path, name: &Path| {
            let is_named =
                |path: &Option<PathBuf>, ending| path.as_ref() == Some(&suffixed(&folder.join(name), ending));
            inputs::spares(&guard, folder, name)
                && !is_named(&self.mask, OVERLAY)
                && !is_named(&self.overlay, MASK)
        };
        let names =
            inputs::output_names(&files, |name| self.folder().is_none_or(|folder| is_free(folder, name)));

        let mut session = self.flags.open(Some(Task::Segment))?;
        if let Some(folder) = &self.out_dir {
            fs_err::create_dir_all(folder)?;
        }
        let (stamp, recipe) = (Stamp::of(&session), session.recipe()?.clone());
        let infer = |picture: Picture| {
            let mut mask = Mask::default();
            session.segment(&picture, &mut mask).map(|()| (picture, mask))
        };
        let finish = |index: usize, (picture, mask): (Picture, Mask)| {
            let measure = |truth: &Option<PathBuf>| {
                let missing = || {
                    error!(Input, "`--truth` has no mask for it")
                        .hint("call its mask NAME.png, NAME.truth.png or NAME.mask.png")
                };
                Overlap::measure(&mask, truth.as_ref().ok_or_else(missing)?, recipe.labels.len())
            };
            let overlap = truths.get(index).map(measure).transpose()?;
            let place = |named: &Option<PathBuf>, unwanted: bool, ending| {
                let folder = self.folder().filter(|_| !unwanted);
                named.clone().or_else(|| Some(suffixed(&folder?.join(&names[index]), ending)))
            };
            let paths =
                [place(&self.mask, self.no_mask, MASK), place(&self.overlay, self.no_overlay, OVERLAY)];
            let shares = mask.shares(&recipe);
            if let Some(path) = &paths[0] {
                output::write(path, &mask.png(&recipe)?)?;
            }
            if let Some(path) = &paths[1] {
                let overlay = vision::overlay(picture, &mask, &recipe, &shares);
                output::write(
                    path,
                    &if has_ending(path, &["jpg", "jpeg"]) { overlay.jpeg()? } else { overlay.png()? },
                )?;
            }
            Ok((Finding::Shares(mask.size(), shares), paths, overlap))
        };
        let mut total = Overlap::new(recipe.labels.len());
        let show =
            |index: usize, (finding, paths, overlap): (Finding, [Option<PathBuf>; 2], Option<Overlap>)| {
                overlap.iter().for_each(|overlap| total.add(overlap));
                let [mask, overlay] = paths.map(|path| path.map(|path| path.to_string_lossy().into_owned()));
                let input = files[index].path.to_string_lossy();
                if json {
                    let written = json!({"mask": mask, "overlay": overlay});
                    return say(stamp
                        .between(json!({"input": input}), merged([finding.json(), written]))
                        .to_string());
                }
                let written = mask.into_iter().chain(overlay).collect::<Vec<_>>().join(", ");
                say(format!(
                    "{input}{}{written}\n{}",
                    if written.is_empty() { "" } else { " -> " },
                    finding.table()
                ))
            };
        let ok = batch::run(&files, !self.inputs.no_rotate, infer, finish, show)?;
        if self.truth.is_some() {
            show_scores(&stamp, total.summary(&recipe.labels)?, json)?;
        }
        Ok(ok && complete)
    }
}

#[derive(Args)]
pub struct Classify {
    #[command(flatten)]
    inputs: Inputs,
    /// How many classes to give
    #[arg(long, value_name = "K", default_value = "5", value_parser = at_least_one)]
    top: usize,
    /// Report top-1 and top-5 against this file's lines: a picture's name, then its class's ID or label
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Classify {
    pub fn run(self, json: bool) -> Result<bool> {
        if let Some(source) = &self.inputs.source()? {
            ensure!(self.truth.is_none(), Usage, "`--truth` is for pictures, not for streams");
            let job = Job { top: self.top, ..self.inputs.job(source, &self.flags, json) };
            job.check()?;
            return job.run(&mut self.flags.open(Some(Task::Classify))?);
        }
        let (files, complete) = self.inputs.files()?;
        let mut session = self.flags.open(Some(Task::Classify))?;
        let answers =
            self.truth.as_ref().map(|path| Answers::read(path, &session.recipe()?.labels)).transpose()?;
        let (stamp, mut hits) = (Stamp::of(&session), Hits::default());
        let infer = |picture: Picture| session.classify(&picture, self.top.max(5));
        let finish = |index: usize, top| {
            Ok((top, answers.as_ref().map(|answers| answers.of(&files[index])).transpose()?))
        };
        let show = |index: usize, (mut top, truth): (Vec<Ranked>, Option<usize>)| {
            truth.into_iter().for_each(|truth| hits.add(&top, truth));
            top.truncate(self.top);
            let (input, finding) = (files[index].path.to_string_lossy(), Finding::Top(top));
            if !json {
                return say(format!("{input}\n{}", finding.table()));
            }
            let truth = truth.map_or(Value::Null, |truth| json!({"truth": truth}));
            say(stamp.between(json!({"input": input}), merged([finding.json(), truth])).to_string())
        };
        let ok = batch::run(&files, !self.inputs.no_rotate, infer, finish, show)?;
        if answers.is_some() {
            show_scores(&stamp, hits.summary()?, json)?;
        }
        Ok(ok && complete)
    }
}

fn show_scores(stamp: &Stamp, (scores, text): (Value, String), json: bool) -> Result<()> {
    say(if json { stamp.between(Value::Null, scores).to_string() } else { text })
}

/// Reads a count from the command line.
pub fn at_least_one(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|count| *count > 0).ok_or("write a whole number above 0")
}
