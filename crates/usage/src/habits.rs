//! Habits from Ultralytics' `yolo` command. One that means the same here is translated, and any other gets a hint.
//!
//! No error quotes a value, since a source may hold a camera's password.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Command};
use report::{Error, Result, error};

/// An option of Ultralytics', written as `--name VALUE` or `name=VALUE`.
struct Habit {
    /// Its names there, with `-` for `_`.
    names: &'static [&'static str],
    /// Our arguments that mean the same, by their IDs.
    ours: &'static [&'static str],
    /// What to do for a command that has none of those.
    hint: &'static str,
}

const fn habit(names: &'static [&'static str], ours: &'static [&'static str], hint: &'static str) -> Habit {
    Habit { names, ours, hint }
}

const DEVICE_HINT: &str = "the board's GPU is used by default, and `--backend cpu` takes the CPU; \
                           `jrun` picks one of several GPUs with `--device N`";

const HABITS: [Habit; 20] = [
    habit(
        &["conf", "conf-thres"],
        &["threshold"],
        "`jrun detect`, `jdeploy run` and a service take `--threshold`; for a model's default, put `threshold = 0.5` in its card",
    ),
    habit(
        &["iou", "iou-thres"],
        &["iou"],
        "`jrun detect`, `jdeploy run` and a service take `--iou`; for a model's default, put `iou = 0.5` in its card",
    ),
    habit(
        &["max-det"],
        &["max-detections"],
        "`jrun detect`, `jdeploy run` and a service take `--max-detections`",
    ),
    habit(&["classes"], &["classes"], "`jrun detect`, `jdeploy run` and a service take `--classes`"),
    habit(
        &["model", "weights"],
        &["model"],
        "`jdeploy push MODEL BOARD` deploys a model, and a command that works on a deployed one takes `--name`",
    ),
    habit(
        &["source"],
        &["source", "input"],
        "push the model first; then `jdeploy run BOARD FILE` runs a picture or a video, and `jdeploy service start BOARD --source csi://0` a camera",
    ),
    habit(&["device"], &["device"], DEVICE_HINT),
    habit(
        &["imgsz", "img", "img-size"],
        &[],
        "a model's input size is fixed when it is pushed: give the push `--size 640x640`, width first",
    ),
    habit(
        &["half"],
        &[],
        "fp16 is the default where its answers pass the check; `--precision fp16` insists on it",
    ),
    habit(
        &["int8"],
        &[],
        "give the push `--precision int8 --calibrate DIR`, with a folder of your own pictures",
    ),
    habit(
        &["format"],
        &[],
        "there is nothing to export: `jdeploy push best.pt BOARD` builds the engine on the board",
    ),
    habit(
        &["save", "project"],
        &[],
        "`jrun` and `jdeploy run` write an overlay of a picture or a video by default; `--out-dir DIR` says where, and also records a camera",
    ),
    habit(
        &["show", "view-img"],
        &[],
        "no window is opened: open the overlay that a run names, or watch `jrun serve --source SOURCE` in a browser, at http://localhost:8080",
    ),
    habit(&["save-txt"], &[], "`jrun detect --yolo DIR` writes YOLO's label files"),
    habit(
        &["save-json"],
        &[],
        "`jrun detect --coco OUT.json` writes COCO's results, and `--json` prints every answer",
    ),
    habit(
        &["save-crop"],
        &[],
        "`jrun predict --crops DIR` saves the crops that a pipeline's later stages are given",
    ),
    habit(
        &["data"],
        &[],
        "`--truth data.yaml` scores against a data set, and `--labels data.yaml` takes its class names",
    ),
    habit(&["tracker"], &[], "`--track` follows objects, and has no settings file"),
    habit(&["agnostic-nms"], &[], "put `suppress = \"across-classes\"` in the model's card"),
    habit(
        &["task", "mode"],
        &[],
        "the command names the task, as in `jrun detect photo.png`; a model's own is read from its file",
    ),
];

/// Ultralytics' modes and tasks, and what does their work here.
const MODES: [(&[&str], &str); 7] = [
    (
        &["predict", "detect", "segment", "classify"],
        "on a board, run `jrun detect photo.png`; from your own machine, `jdeploy push best.pt BOARD` and then `jdeploy run BOARD photo.png`",
    ),
    (&["pose", "obb"], "`jrun detect` gives keypoints and angles, if the model has them"),
    (
        &["track"],
        "add `--track`, as in `jrun detect door.mp4 --track` or `jdeploy run BOARD door.mp4 --track`",
    ),
    (
        &["val"],
        "add `--truth`, as in `jrun detect images --truth data.yaml` or `jdeploy run BOARD images --truth data.yaml`",
    ),
    (&["export"], "`jdeploy push best.pt BOARD` exports the model, and builds its engine on the board"),
    (&["benchmark"], "use `jrun bench` on a board, or `jdeploy bench BOARD`"),
    (&["train"], "train with your own framework, and deploy the result with `jdeploy push best.pt BOARD`"),
];

fn find_habit(name: &str) -> Option<&'static Habit> {
    let name = name.replace('_', "-");
    HABITS.iter().find(|habit| habit.names.contains(&name.as_str()))
}

/// The flag of `command` that `word` names whole, such as `--name` or `-o`.
fn flag_of<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|argument| {
        let mut longs = argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
        longs.any(|long| word.strip_prefix("--") == Some(long))
            || argument.get_short().is_some_and(|short| word == format!("-{short}"))
    })
}

/// A command line while it is being translated.
struct Translation<'a> {
    /// The command that the words so far have named.
    command: &'a Command,
    words: Vec<OsString>,
    /// Where in `words` the command's own arguments start.
    start: usize,
    /// The values of `source`, which go after all other positional arguments.
    inputs: Vec<OsString>,
}

impl Translation<'_> {
    fn refusal(&self, name: &str, hint: &str) -> Error {
        let command = self.command.get_bin_name().unwrap_or(self.command.get_name());
        error!(Usage, "`{command}` takes no `{name}`").hint(hint)
    }

    /// Whether the next word can only be a command, or a file that is not there. A board may be called `train`.
    fn expects_a_command(&self, is_file: bool) -> bool {
        let takes_files_first =
            self.command.get_positionals().next().is_some_and(|first| first.get_id() == "input");
        self.command.has_subcommands() || takes_files_first && !is_file && self.words.len() == self.start
    }

    /// Adds our form of `habit`, which was written as `name`.
    fn add(&mut self, name: &str, habit: &Habit, value: Option<OsString>) -> Result<()> {
        let argument_named =
            |ours: &&str| self.command.get_arguments().find(|argument| argument.get_id().as_str() == *ours);
        // The flag `--input` names tensors or a picture to time, and so is no source.
        let ours = habit
            .ours
            .iter()
            .filter_map(argument_named)
            .find(|argument| argument.get_long() != Some("input"));
        let Some((ours, value)) = ours.zip(value) else { return Err(self.refusal(name, habit.hint)) };
        match ours.get_long() {
            Some("device") if value.to_string_lossy().parse::<usize>().is_err() => {
                return Err(error!(Usage, "`{name}` takes a GPU's number").hint(DEVICE_HINT));
            }
            Some(long) => {
                let mut word = OsString::from(format!("--{long}="));
                word.push(value);
                self.words.push(word);
            }
            None if ours.get_id() == "model" => self.words.insert(self.start, value),
            None => self.inputs.push(value),
        }
        Ok(())
    }
}

/// The command line `words` of `program`, with Ultralytics' options written as ours.
pub fn translate(mut program: Command, words: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    // Building gives each command the program's global flags.
    program.build();
    let mut rest = words.into_iter();
    let mut line =
        Translation { command: &program, words: Vec::from_iter(rest.next()), start: 1, inputs: Vec::new() };
    while let Some(word) = rest.next() {
        let text = word.to_str().unwrap_or_default();
        if text == "--" || line.command.is_hide_set() || line.command.get_name() == "help" {
            line.words.extend([word].into_iter().chain(rest));
            break;
        }
        let (name, attached) = match text.split_once('=') {
            Some((name, value)) => (name, Some(OsString::from(value))),
            None => (text, None),
        };
        let is_file = Path::new(&word).exists();
        let habit = match name.strip_prefix("--") {
            Some(long) => find_habit(long),
            None if attached.is_some() && !is_file => find_habit(name),
            None => None,
        };
        // Our own `--device` takes fewer values than Ultralytics', and so needs the hint too.
        let our_flag = flag_of(line.command, name).filter(|_| name != "--device");
        if let Some(flag) = our_flag {
            let has_next = attached.is_none()
                && flag.get_action().takes_values()
                && !flag.is_require_equals_set()
                && flag.get_num_args().is_none_or(|count| count.takes_values());
            line.words.push(word);
            if has_next {
                line.words.extend(rest.next());
            }
        } else if let Some(habit) = habit {
            line.add(name, habit, attached.or_else(|| rest.next()))?;
        } else if let Some(below) = line.command.find_subcommand(text) {
            line.command = below;
            line.words.push(word);
            line.start = line.words.len();
        } else if let Some((_, hint)) = MODES.iter().find(|(modes, _)| modes.contains(&text))
            && line.expects_a_command(is_file)
        {
            return Err(line.refusal(text, hint));
        } else {
            line.words.push(word);
        }
    }
    Ok([line.words, line.inputs].concat())
}
