//! `jdeploy run` and `jdeploy bench`: `jrun` on a board, from the host.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use report::{Context, Kind, Progress, Result, error, shell_word};
use serde_json::{Value, json};
use vision::card::Size;
use vision::{Picture, Task};

use super::manage::{Boards, deployed};
use crate::Common;
use crate::board::{self, Board, NO_RUNNER};
use crate::fleet::{self, Answer};

/// `jrun` says nothing on stdout while it works, but reports a long rebuild on stderr.
const PATIENCE: Duration = Duration::from_secs(600);

/// Runs a script that uses `$jrun`, and gives its output.
fn with_jrun(board: &mut Board, step: &str, script: &str, input: &[u8]) -> Result<Vec<u8>> {
    board.progress.step(step);
    let mut output = Vec::new();
    let exit = board.stream(
        step,
        &(board::installed() + script),
        input,
        input.len() as u64,
        &mut output,
        PATIENCE,
    )?;
    match exit.status {
        0 => exit.stderr.lines().for_each(|line| board.progress.note(line)),
        NO_RUNNER => return Err(board::no_runner()),
        _ => return Err(board::failed(step, &exit)),
    }
    Ok(output)
}

fn json_lines(output: &[u8]) -> Vec<Value> {
    output
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
        .filter(Value::is_object)
        .collect()
}

#[derive(Args)]
pub struct Run {
    board: String,
    #[arg(required = true, value_name = "IMG")]
    pictures: Vec<PathBuf>,
    /// The deployed model [default: the only one]
    #[arg(long, visible_alias = "name")]
    model: Option<String>,
    /// Where masks and overlays go
    #[arg(long, value_name = "DIR", default_value = ".")]
    out_dir: PathBuf,
    /// How many classes a classifier gives
    #[arg(long, value_name = "K", default_value = "5", value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
}

impl Run {
    pub fn run(&self, common: &Common) -> Result<bool> {
        // Pictures travel under their numbers, so their names never meet a shell.
        let mut tar = tar::Builder::new(Vec::new());
        for (index, path) in self.pictures.iter().enumerate() {
            Picture::open(path, true)?;
            let (bytes, mut header) = (fs_err::read(path)?, tar::Header::new_ustar());
            header.set_size(bytes.len() as u64);
            header.set_mode(0o644);
            tar.append_data(&mut header, format!("{index}.in"), &bytes[..])?;
        }
        let tar = tar.into_inner()?;
        fleet::run(std::slice::from_ref(&self.board), common, |name, progress| {
            self.on_board(name, &tar, common, progress)
        })
    }

    fn on_board(&self, name: &str, tar: &[u8], common: &Common, progress: &Progress) -> Result<Answer> {
        let mut board = Board::connect(name, common, progress)?;
        let models = deployed(&mut board)?;
        let names = models.iter().map(|model| model.name.as_str()).collect::<Vec<_>>().join(", ");
        let model = match (&self.model, &models[..]) {
            (_, []) => {
                return Err(error!(Input, "no model is deployed").hint("deploy one with `jdeploy push`"));
            }
            (None, [only]) => only,
            (None, _) => {
                return Err(
                    error!(Input, "several models are deployed: {names}").hint("name one with `--model`")
                );
            }
            (Some(name), _) => models.iter().find(|model| model.name == *name).ok_or_else(|| {
                error!(Input, "no model `{name}` is deployed").hint(format!("there are: {names}"))
            })?,
        };
        let task =
            model.releases.iter().find(|kept| Some(kept.release) == model.current).and_then(|kept| kept.task);
        let command = if task == Some(Task::Classify) {
            format!("classify --top {}", self.top)
        } else {
            "segment --out-dir out".into()
        };
        let script = format!(
            "folder=$(mktemp -d) || exit\ntrap 'rm -rf \"$folder\"' EXIT; trap 'exit 1' HUP PIPE TERM\n\
             case $jrun in /*) ;; *) jrun=$PWD/$jrun JRUN_HOME=$PWD/$JRUN_HOME ;; esac\n\
             cd \"$folder\" && mkdir out && tar xmf - && \"$jrun\" {command} --json --model {} *.in >out/results && tar cf - out",
            shell_word(&model.name)
        );
        let output = with_jrun(
            &mut board,
            &format!("running {}", report::count(self.pictures.len(), "picture")),
            &script,
            tar,
        )?;
        let mut files = HashMap::new();
        for entry in tar::Archive::new(&output[..]).entries()? {
            let (mut entry, mut bytes) = (entry?, Vec::new());
            entry.read_to_end(&mut bytes)?;
            files.insert(String::from_utf8_lossy(&entry.path_bytes()).into_owned(), bytes);
        }
        self.bring_home(&files)
    }

    /// Writes the board's files under the pictures' own names.
    fn bring_home(&self, files: &HashMap<String, Vec<u8>>) -> Result<Answer> {
        let answers = json_lines(files.get("out/results").map_or(&[], Vec::as_slice));
        let (mut results, mut text, mut taken) = (Vec::new(), String::new(), HashSet::new());
        for (index, picture) in self.pictures.iter().enumerate() {
            let answer = answers.iter().find(|answer| answer["input"] == format!("{index}.in"));
            let mut result = answer
                .ok_or_else(|| error!(Failed, "the board gave no answer for `{}`", picture.display()))?
                .clone();
            result["input"] = picture.to_string_lossy().into();
            text += &format!("\n{}", picture.display());
            let stem = picture.file_stem().unwrap_or_default().to_string_lossy();
            let stems = [stem.to_string()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
            let stem = stems
                .into_iter()
                .find(|stem| taken.insert(stem.to_lowercase()))
                .expect("there is no end to numbers");
            for kind in ["mask", "overlay"] {
                if let Some(bytes) = result[kind].as_str().and_then(|name| files.get(name)) {
                    let path = self.out_dir.join(format!("{stem}.{kind}.png"));
                    fs_err::create_dir_all(&self.out_dir).and_then(|()| fs_err::write(&path, bytes))?;
                    text += &format!("\n  {kind}: {}", path.display());
                    result[kind] = path.to_string_lossy().into();
                }
            }
            for class in result["classes"].as_array().or(result["top"].as_array()).into_iter().flatten() {
                let share = class["share"]
                    .as_f64()
                    .or(class["probability"].as_f64())
                    .map_or(String::new(), |share| format!("{:.1}%", 100.0 * share));
                text += &format!(
                    "\n  {share:>6}  {} {}",
                    class["id"],
                    class["label"].as_str().unwrap_or_default()
                );
            }
            results.push(result);
        }
        let word = |key: &str| results[0][key].as_str().unwrap_or_default().to_owned();
        Ok(Answer {
            text: format!("`{}` on {} {}{text}", word("model"), word("backend"), word("precision")),
            json: json!({"results": results}),
        })
    }
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    on: Boards,
    /// The deployed model [default: the only one]
    #[arg(long, visible_alias = "name")]
    model: Option<String>,
    /// The size of the test frame
    #[arg(long, default_value = "1280x720", value_name = "WxH")]
    frame: Size,
    /// Time this backend, not the deployed one
    #[arg(long)]
    backend: Option<backend::Kind>,
    /// Time this precision, not the deployed one
    #[arg(long)]
    precision: Option<backend::Precision>,
    /// Also time each layer (cuDNN backend)
    #[arg(long)]
    layers: bool,
    /// Time every usable backend, the CPU included
    #[arg(long, conflicts_with = "backend")]
    all_backends: bool,
}

impl Bench {
    pub fn run(&self, common: &Common) -> Result<bool> {
        let mut words = vec![format!("--frame={}", self.frame)];
        words.extend(self.model.iter().map(|model| format!("--model={model}")));
        words.extend(self.backend.map(|backend| format!("--backend={backend}")));
        words.extend(self.precision.map(|precision| format!("--precision={precision}")));
        let switches =
            [(self.layers, "--layers"), (self.all_backends, "--all-backends"), (common.json, "--json")];
        words.extend(switches.iter().filter(|(set, _)| *set).map(|(_, word)| (*word).to_owned()));
        let script = format!(
            "\"$jrun\" bench {}",
            words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
        );
        fleet::run(&self.on.boards, common, |name, progress| {
            let output = with_jrun(&mut Board::connect(name, common, progress)?, "timing", &script, &[])?;
            let text = format!(
                "\n{}",
                str::from_utf8(&output).context(Kind::Failed, "the board's answer")?.trim_end()
            );
            Ok(Answer { json: json!({"results": json_lines(&output)}), text })
        })
    }
}
