//! The command of each task, such as `jrun segment`. Its flags follow from the task's definition.

mod inputs;
mod outputs;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, Subcommand, value_parser};
use graph::npy;
use media::source::Source;
use pipeline::{PipelineInterface, Request, Stream, View};
use release::store::Store;
use report::{Error, Result, error, say};
use rules::Rules;
use serde_json::{Value, json};
use tasks::files::{File, OVERLAY, ReportKind};
use tasks::folder::{self, PictureFile};
use tasks::parameters::{Parameter, Parameters};
use tasks::truth::{Known, Scorer};
use tasks::{Input, Moment, Prediction, Row, Task, detect};
use vision::{Frame, Picture};

use super::ModelFlags;
use crate::Session;
use crate::cli::batch::names::output_names;
use crate::cli::output::{self, Guard, suffixed};
use crate::cli::stamp::{Stamp, merged};
use crate::cli::stream::StreamRun;
use crate::cli::{batch, counting};
use crate::open::model::Origin;
use inputs::InputFlags;
use outputs::OutputFlags;

/// What follows the name of a stream in that of its recording.
const VIDEO_ENDING: &str = ".overlay.mp4";

pub struct TaskCommand {
    task: Task,
    inputs: InputFlags,
    /// The files of `--input`.
    tensors: Vec<PathBuf>,
    outputs: OutputFlags,
    /// The folder of `--crops`.
    crops: Option<PathBuf>,
    truth: Option<PathBuf>,
    rules: Option<PathBuf>,
    reports: Vec<(ReportKind, PathBuf)>,
    parameters: Parameters,
    flags: ModelFlags,
}

fn command(task: Task) -> Command {
    let path = |id: &'static str| Arg::new(id).value_parser(value_parser!(PathBuf));
    let truth =
        task.truth.map(|flag| path("truth").long("truth").value_name(flag.value_name).help(flag.help));
    let report =
        |kind: &ReportKind| path(kind.name).long(kind.name).value_name(kind.value_name).help(kind.help);
    let mut command =
        OutputFlags::add_to(Command::new(task.command), task).args(task.reports.iter().map(report));
    command = InputFlags::augment_args(command.args(task.parameters.iter().map(Parameter::flag)).args(truth));
    if task.is_pipeline() || task == Task::new(&detect::TASK) {
        let help = "Save each picture that a pipeline's later stages are given into this folder";
        command = command.arg(path("crops").long("crops").value_name("DIR").help(help));
        let help = "Count at the lines and in the zones of this file, and send their events; implies --track";
        command = command.arg(path("rules").long("rules").value_name("FILE.toml").help(help));
    }
    if task.takes_tensors {
        let tensors = path("tensors").long("input").value_name("X.npy").num_args(1..).conflicts_with("input");
        command = command
            .arg(tensors.help("In place of pictures, a .npy file for each of the model's inputs, in order"))
            .mut_arg("input", |input| input.required(false));
    }
    ModelFlags::augment_args(command).about(task.about).long_about(None)
}

impl Subcommand for TaskCommand {
    fn augment_subcommands(parent: Command) -> Command {
        parent.subcommands(Task::all().map(command))
    }

    fn augment_subcommands_for_update(parent: Command) -> Command {
        Self::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        Task::all().any(|task| task.command == name)
    }
}

impl FromArgMatches for TaskCommand {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let found = Task::all().find_map(|task| Some((task, matches.subcommand_matches(task.command)?)));
        let (task, matches) =
            found.ok_or_else(|| clap::Error::new(clap::error::ErrorKind::MissingSubcommand))?;
        let paths =
            |id: &str| matches.try_get_many::<PathBuf>(id).ok().flatten().into_iter().flatten().cloned();
        Ok(Self {
            task,
            inputs: InputFlags::from_arg_matches(matches)?,
            tensors: paths("tensors").collect(),
            outputs: OutputFlags::read(matches, task),
            crops: paths("crops").next(),
            truth: paths("truth").next(),
            rules: paths("rules").next(),
            reports: task.reports.iter().filter_map(|&kind| Some((kind, paths(kind.name).next()?))).collect(),
            parameters: Parameters::from_arg_matches(matches)?,
            flags: ModelFlags::from_arg_matches(matches)?,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|command| *self = command)
    }
}

fn show_scores(scorer: &dyn Scorer, stamp: &Stamp, json: bool) -> Result<()> {
    let (scores, text) = scorer.summary()?;
    say(if json { stamp.between(Value::Null, scores).to_string() } else { text })
}

/// One input's answer, once its files are written.
struct Finished {
    json: Value,
    written: Vec<String>,
}

impl TaskCommand {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(mut self, json: bool) -> Result<bool> {
        self.flags.options.wanted = Some(self.task.name.to_owned());
        self.flags.draws_caption = self.outputs.wants_caption();
        // Tracks are scored as they are shown, and not with the hundreds of weak detections that mAP takes.
        let scores_tracks =
            self.task == Task::new(&detect::TASK) && self.truth.as_deref().is_some_and(detect::is_mot);
        self.parameters.scoring = self.truth.is_some() && !scores_tracks;
        if self.rules.is_some() || scores_tracks {
            self.parameters = counting::with_tracks(self.parameters);
        }
        if self.inputs.input.is_empty() {
            return self.on_tensors(json);
        }
        if let Some((kind, _)) = self.outputs.named().next().filter(|_| !self.inputs.is_one_file()) {
            return Err(error!(Usage, "`--{}` names the output of one input", kind.name)
                .hint("for several, use `--out-dir`"));
        }
        match self.inputs.source()? {
            Some(source) => self.on_stream(&source, json).map(|()| true),
            None if self.rules.is_some() => {
                Err(error!(Usage, "`--rules` is for videos and cameras, since pictures have no times"))
            }
            None => self.on_pictures(json),
        }
    }

    /// Finds the model. See [`ModelFlags::origin`].
    fn origin(&self) -> Result<Origin> {
        self.flags.origin(&Store::locate()?, Some(self.task))
    }

    /// Loads the model, for pictures, and gives the view of this command.
    fn open(&self, origin: &Origin, rules: Option<&Rules>) -> Result<(Session, View)> {
        let session = self.flags.load(&Store::locate()?, origin)?;
        let interface = session.pipeline.interface();
        let view = interface.view(self.task, session.name())?;
        session.recipe()?;
        rules.map_or(Ok(()), |rules| counting::admit(rules, interface, view))?;
        interface.admit(view, &self.parameters)?;
        if self.crops.is_some() && interface.stages.iter().all(|stage| stage.keys.from.is_none()) {
            return Err(
                error!(Usage, "no stage of `{}` runs on crops", session.name()).hint("leave `--crops` out")
            );
        }
        Ok((session, view))
    }

    /// With `--crops`, saves what the later stages were given of `frame`, whose outputs are called `name`.
    fn save_crops(
        &self,
        interface: &PipelineInterface,
        name: &Path,
        frame: Frame,
        prediction: &Prediction,
    ) -> Result<()> {
        let Some(folder) = &self.crops else { return Ok(()) };
        interface.crops(frame, prediction)?.into_iter().try_for_each(|(own, crop)| {
            let path = suffixed(&folder.join(name), &format!(".{own}.png"));
            self.outputs.replacing.check(&path)?;
            output::write(&path, &crop.png()?)
        })
    }

    /// Writes the files of `prediction`. One with a fault is an error, but its files are there to look at.
    fn finish(
        &self,
        files: &[File],
        name: &Path,
        prediction: &Prediction,
        picture: Option<Picture>,
    ) -> Result<Finished> {
        let mut json = prediction.json();
        let written = self.outputs.write(files, name, prediction, picture, &mut json)?;
        match prediction.fault() {
            Some(fault) => {
                Err(Error { message: format!("{fault}; see {}", written.join(", ")), ..fault.clone() })
            }
            None => Ok(Finished { json, written }),
        }
    }

    fn show(&self, stamp: &Stamp, input: &str, finished: Finished, json: bool) -> Result<()> {
        if json {
            return say(stamp.between(json!({"input": input}), finished.json).to_string());
        }
        let arrow = if finished.written.is_empty() { "" } else { " -> " };
        let rows = Row::table(&(self.task.rows)(&finished.json));
        let heading = report::one_line(&format!("{input}{arrow}{}", finished.written.join(", ")));
        say(format!("{heading}\n{rows}"))
    }

    fn on_tensors(mut self, json: bool) -> Result<bool> {
        let store = Store::locate()?;
        let origin = self.flags.origin(&store, Some(self.task))?;
        let tensors = self.tensors.iter().map(|path| npy::read(path)).collect::<Result<Vec<_>>>()?;
        self.flags.options.shapes = Some(tensors.iter().map(|tensor| tensor.shape.clone()).collect());
        let mut session = self.flags.load(&store, &origin)?;
        let view = session.pipeline.interface().default_view();
        let files = session.pipeline.interface().files(view);
        let guard = Guard::new(&self.tensors);
        let name = Path::new("");
        self.outputs.check_free(&files, name, &guard)?;
        let prediction = session.answer(Request::new(Input::Tensors(&tensors), &self.parameters, view))?;
        let first = self.tensors.first().map(|path| path.to_string_lossy()).unwrap_or_default();
        self.show(&Stamp::of(&session), &first, self.finish(&files, name, &prediction, None)?, json)
            .map(|()| true)
    }

    /// Where the recording that is meant for `path` goes. What a camera showed cannot be recorded again, so
    /// its recording takes a new name, unless the user names a file and asks for that to be replaced.
    fn recording(&self, source: &Source, path: &Path) -> Result<PathBuf> {
        let is_named = self.outputs.named().next().is_some();
        let is_placeholder = path.metadata().is_ok_and(|file| file.len() == 0);
        if matches!(source, Source::File(_)) || is_named && (self.outputs.overwrite || is_placeholder) {
            return self.outputs.replacing.check(path).map(|()| path.to_owned());
        }
        let own_ending = format!(".{}", path.extension().unwrap_or_default().display());
        output::claim_new(path, if is_named { &own_ending } else { VIDEO_ENDING })
    }

    fn on_stream(&self, source: &Source, json: bool) -> Result<()> {
        let for_pictures = self.outputs.named().map(|(kind, _)| kind.name).find(|name| *name != OVERLAY.name);
        let report = self.reports.first().map(|(kind, _)| kind.name);
        if let Some(flag) = for_pictures.or(report).or(self
            .truth
            .as_ref()
            .filter(|_| self.parameters.scoring || source.is_live())
            .map(|_| "truth"))
        {
            return Err(error!(Usage, "`--{flag}` is for pictures, not for streams"));
        }
        // A camera has no end, so it is recorded only on request.
        let (folder, stem) = match source {
            Source::File(path) => (self.outputs.folder(), Path::new(path.file_stem().unwrap_or_default())),
            _ => (self.outputs.out_dir.as_deref(), Path::new("stream")),
        };
        let usual = folder.map(|folder| suffixed(&folder.join(stem), VIDEO_ENDING));
        let wanted = self.outputs.place(OVERLAY, usual).filter(|_| self.task.can_draw());
        let inputs = Guard::new(&self.inputs.input);
        wanted.iter().try_for_each(|path| inputs.check(path))?;
        let rules = self.rules.as_deref().map(Rules::read).transpose()?;
        let run = StreamRun {
            source,
            rules: rules.as_ref(),
            options: self.inputs.feed(source, self.flags.options.timeout),
            most_frames: self.inputs.max_frames,
            parameters: &self.parameters,
            overlay: wanted.as_deref(),
            json,
        };
        run.check()?;
        let (mut session, view) = self.open(&self.origin()?, rules.as_ref())?;
        let overlay = wanted.as_deref().map(|path| self.recording(source, path)).transpose()?;
        let run = StreamRun { overlay: overlay.as_deref(), ..run };
        let interface = session.pipeline.interface().clone();
        let files = self.outputs.with_caption(interface.files(view));
        // Where there is no video to keep the answers, `--out-dir` gets each frame's own files.
        let keeps_frames = !self.task.can_draw() && self.outputs.out_dir.is_some();
        let model = interface.model_of(view).unwrap_or(interface.first());
        let scorer = self.truth.as_ref().map(|path| model.scorer(path, &[], &self.parameters)).transpose()?;
        run.run(&mut session, view, &|frame, prediction| {
            let name = suffixed(stem, &format!("-{:06}", frame.number));
            scorer
                .iter()
                .try_for_each(|scorer| scorer.add(frame.number as usize, prediction.answer()).map(drop))?;
            self.save_crops(&interface, &name, frame.pixels.frame(), prediction)?;
            if keeps_frames {
                self.outputs.check_free(&files, &name, &inputs)?;
                return Ok(self.finish(&files, &name, prediction, None)?.json);
            }
            let mut answer = prediction.json();
            let video =
                |kind| overlay.as_ref().filter(|_| kind == OVERLAY).map(|path| path.to_string_lossy());
            files.iter().for_each(|file| file.record(&mut answer, video(file.kind).into()));
            prediction.fault().cloned().map_or(Ok(answer), Err)
        })?;
        scorer.map_or(Ok(()), |scorer| show_scores(&*scorer, &Stamp::of(&session), json))
    }

    fn on_pictures(&self, json: bool) -> Result<bool> {
        self.outputs.check_names()?;
        // A release's runner starts the command afresh, and would repeat the notes about folders.
        let origin = self.origin()?;
        let (mut pictures, complete) = self.inputs.files()?;
        let are_frames = self.parameters != self.parameters.for_one_input();
        if are_frames {
            folder::sort_frames(&mut pictures);
        }
        let (mut session, view) = self.open(&origin, None)?;
        let interface = session.pipeline.interface().clone();
        let stamp = Stamp::of(&session);
        // Only a task's own command has `--truth` and reports.
        let model = interface.model_of(view).unwrap_or(interface.first());
        let known = |(picture, output_name): (&PictureFile, PathBuf)| Known {
            path: picture.path.clone(),
            relative: picture.relative.clone(),
            output_name,
            output_folder: self.outputs.folder().map(Path::to_owned),
        };
        let known: Vec<Known> = pictures.iter().zip(output_names(&pictures, |_| true)).map(known).collect();
        let scorer =
            self.truth.as_ref().map(|path| model.scorer(path, &known, &self.parameters)).transpose()?;
        let report = |(kind, path): &(ReportKind, PathBuf)| {
            (kind.start)(&*model.decoder, path, &known, self.truth.as_deref())
        };
        let reports = self.reports.iter().map(report).collect::<Result<Vec<_>>>()?;
        let truths = scorer.as_ref().map(|scorer| scorer.sources()).unwrap_or_default();
        let guard = Guard::new(pictures.iter().map(|picture| &picture.path).chain(&truths));
        self.outputs.named().try_for_each(|(_, path)| guard.check(path))?;
        for path in reports.iter().flat_map(|report| report.paths()) {
            guard.check(&path)?;
            self.outputs.replacing.check(&path)?;
        }
        let files = self.outputs.with_caption(interface.files(view));
        let mut names = output_names(&pictures, |name| self.outputs.is_free(&files, name, &guard));
        if self.task.takes_tensors && self.inputs.is_one_file() {
            // As with `--input`.
            names[0] = PathBuf::new();
        }
        names.iter().try_for_each(|name| self.outputs.check_free(&files, name, &guard))?;
        self.outputs.out_dir.iter().try_for_each(fs_err::create_dir_all)?;

        let mut stream = are_frames.then(Stream::default);
        let mut numbers = 0..;
        let infer = |picture: Picture| {
            let moment = Moment { number: numbers.next().unwrap_or_default(), time: Duration::ZERO };
            let request = Request::new(Input::Frame(picture.frame()), &self.parameters, view);
            let prediction = session
                .answer(Request { stream: stream.as_mut().map(|stream| (stream, moment)), ..request })?;
            Ok((prediction, picture))
        };
        let finish = |index: usize, (prediction, picture): (Prediction, Picture)| {
            let scored = scorer.as_ref().map(|scorer| scorer.add(index, prediction.answer())).transpose()?;
            reports.iter().for_each(|report| report.add(index, prediction.answer()));
            self.save_crops(&interface, &names[index], picture.frame(), &prediction)?;
            let finished = self.finish(&files, &names[index], &prediction, Some(picture))?;
            Ok(Finished { json: merged([finished.json, scored.unwrap_or_default()]), ..finished })
        };
        let show = |index: usize, finished| {
            self.show(&stamp, &pictures[index].path.to_string_lossy(), finished, json)
        };
        let ok = batch::run(&pictures, !self.inputs.no_rotate, &interface, infer, finish, show)?;
        for report in &reports {
            report.finish()?.iter().try_for_each(|(path, bytes)| output::write(path, bytes))?;
        }
        scorer.map_or(Ok(()), |scorer| show_scores(&*scorer, &stamp, json))?;
        Ok(ok && complete)
    }
}
