//! `jdeploy compare`: finds where a board's numbers differ from the host's, or from the user's own.

use std::path::PathBuf;

use board::protocol::Order;
use board::{Libraries, choice};
use clap::Args;
use engine::{Backend, Cpu, Engine, Network, Precision};
use graph::{Element, Graph, Port, Tensor, npy};
use pipeline::check::{Checks, Reference};
use pipeline::{PipelineInterface, PipelineSpec};
use release::{Folders, Request};
use report::{Progress, Result, count, error, say, table};
use serde::Serialize;
use serde_json::{Value, json};
use targets::System;
use tasks::check::{Tolerance, tensor_error};
use tasks::{Model, Sample, Task};
use vision::{Picture, Settings, Spec};

use crate::connection::Board;
use crate::remote_jrun::{Upload, command_line};
use crate::runner::Runners;
use crate::{Common, model};

#[derive(Args)]
pub struct Compare {
    /// An ONNX file, a checkpoint (.pt), a model's folder, hf:OWNER/NAME, a card or pipeline (.toml), or a built-in name such as `sample`
    model: PathBuf,
    /// The board: a name that `ssh` takes, user@host:port, or `local` for this machine
    board: String,
    /// A picture, or a .npy file for each of the model's inputs, in order
    #[arg(long, required = true, num_args = 1.., value_name = "X.npy|PICTURE")]
    input: Vec<PathBuf>,
    /// Compare with these saved outputs, in the model's order, in place of the host's
    #[arg(long, num_args = 1.., value_name = "Y.npy")]
    expect: Vec<PathBuf>,
    /// Of a pipeline, compare only this stage; `--expect` needs that [default: each in turn]
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Compare every tensor with the host's too, and name the first that differs
    #[arg(long)]
    layers: bool,
    /// The greatest relative error that is no difference [default: that of a push's check]
    #[arg(long, value_name = "ERROR")]
    tolerance: Option<f64>,
    /// Use this `jrun` in place of building one
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    folders: Folders,
    #[command(flatten)]
    card: Settings,
}

/// How far one tensor is from the expected one.
#[derive(Serialize)]
struct Difference {
    name: String,
    /// Infinite, and so `null` in JSON, where just one of the two holds NaN or infinity.
    error: f64,
    ok: bool,
}

fn differences(ports: &[Port], actual: &[Tensor], expected: &[Tensor], tolerance: f64) -> Vec<Difference> {
    let difference = |(port, (actual, expected)): (&Port, (&Tensor, &Tensor))| {
        let error = tensor_error(&actual.data, &expected.data);
        Difference { name: port.name.clone(), error, ok: error <= tolerance }
    };
    ports.iter().zip(actual.iter().zip(expected)).map(difference).collect()
}

fn first_wrong(differences: &[Difference]) -> Option<&str> {
    differences.iter().find(|difference| !difference.ok).map(|difference| difference.name.as_str())
}

/// A table of `differences`, one row for each tensor.
fn listing(differences: &[Difference]) -> String {
    let row = |Difference { name, error, ok }: &Difference| {
        let error = if error.is_finite() { format!("{error:.1e}") } else { "NaN or infinity".into() };
        vec![format!("  {}", if *ok { "same" } else { "DIFFERS" }), error, name.clone()]
    };
    table(&differences.iter().map(row).collect::<Vec<_>>())
}

/// A board that runs graphs on one set of inputs, and keeps nothing of them.
struct BoardRunner<'a, 'b> {
    board: &'a mut Board<'b>,
    inputs: &'a [Tensor],
    folders: &'a Folders,
    backend: Backend,
    precision: Precision,
}

impl BoardRunner<'_, '_> {
    fn run(&mut self, step: &str, graph: &Graph) -> Result<Vec<Tensor>> {
        let mut upload = Upload::default();
        upload.add("model.onnx", &Network::Graph(graph.clone()).stored())?;
        let mut words = vec![
            format!("--backend={}", self.backend),
            format!("--precision={}", self.precision),
            "--input".into(),
        ];
        for (index, (tensor, port)) in self.inputs.iter().zip(graph.inputs()).enumerate() {
            let name = format!("{index}.npy");
            let element = if port.element.is_float() { Element::Float32 } else { port.element };
            upload.add(&name, &npy::encode(tensor, element))?;
            words.push(name);
        }
        let folders =
            [("NVIDIA_CUDNN", &self.folders.cudnn_dir), ("NVIDIA_TENSORRT", &self.folders.tensorrt_dir)];
        let variables: Vec<String> = folders
            .iter()
            .filter_map(|(name, folder)| Some(format!("{name}={}", folder.as_ref()?)))
            .collect();
        // Outputs that hold NaN are an error to `jrun`, which writes them all the same.
        let script = format!(
            "env JRUN_HOME=\"$PWD/store\" {} \"$jrun\" infer --model=model.onnx --out-dir=out {} >/dev/null 2>log ||\n\
             [ -e out/{}.npy ] || {{ cat log >&2; false; }}",
            command_line(&variables),
            command_line(&words),
            graph.outputs().len() - 1
        );
        let files = self.board.in_scratch(step, &script, &upload.finish()?)?;
        let output = |index| npy::decode(files.get(&format!("out/{index}.npy")).map_or(&[], Vec::as_slice));
        (0..graph.outputs().len()).map(output).collect()
    }
}

fn graph_of(network: &Network) -> Graph {
    network.graph().expect("a model that was translated has a graph").clone()
}

fn on_the_host(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Cpu::new(graph)?.infer(inputs.to_vec())
}

/// One network to compare.
struct Subject {
    /// Its stage's name, if it is a pipeline's.
    stage: Option<String>,
    /// The graph that a push would deploy.
    graph: Graph,
    inputs: Vec<Tensor>,
    request: Request,
}

/// What came of one comparison.
struct Finding {
    json: Value,
    text: String,
}

impl Compare {
    /// The model of `spec`, on `tensors`.
    fn on_tensors(&self, spec: &mut Spec, tensors: Vec<Tensor>) -> Result<Subject> {
        // The user's outputs are those of the whole model, and a detector's tail would be cut off.
        if !self.expect.is_empty() {
            let task = Task::all().find(|task| task.takes_tensors).map(|task| task.name.to_owned());
            spec.add(vision::Origin::Command, Settings { task, ..Settings::default() });
        }
        let shapes = Some(tensors.iter().map(|tensor| tensor.shape.clone()).collect());
        let options = graph::import::Options { shapes, ..spec.options() };
        let graph = graph_of(&tasks::translate(spec, &options)?.network);
        Port::check_all(graph.inputs(), &tensors)?;
        Ok(Subject { stage: None, graph, inputs: tensors, request: self.request.clone() })
    }

    /// Each stage of `spec`, on `picture` or on the first crop that the host takes from it.
    fn on_a_picture(
        &self,
        mut spec: PipelineSpec,
        picture: Picture,
        progress: &Progress,
    ) -> Result<Vec<Subject>> {
        let read = spec.read(|_, stage| {
            let translated = model::translate(&mut stage.model)?;
            let model = Model::new(&stage.model, translated, None)?;
            let recipe = model.interface.pictures()?;
            let remark = if recipe.guessed { ", for this comparison only" } else { "" };
            progress.note(stage.labelled(&format!("preprocessing{remark}: {}", recipe.input)));
            Ok(model)
        })?;
        let pipeline = &read.interface;
        let mut checks = Checks::new(pipeline, vec![Sample::Picture(picture)], Reference::Cpu);
        let mut subjects = Vec::new();
        for (index, (stage, network)) in pipeline.stages.iter().zip(&read.networks).enumerate() {
            // Only a stage that others run on needs its outputs here.
            checks.add_stage(network.graph().filter(|_| pipeline.is_source(index)))?;
            subjects.push(Subject {
                stage: pipeline.is_pipeline.then(|| stage.name.to_string()),
                graph: graph_of(network),
                inputs: checks.stages[index][0].input.tensors(
                    pipeline,
                    &stage.model,
                    &checks.samples,
                    Vec::new(),
                )?,
                request: self.request.or(stage.keys.backend, stage.keys.precision),
            });
        }
        Ok(subjects)
    }

    fn read(&self, progress: &Progress) -> Result<Vec<Subject>> {
        let mut spec = model::find(&self.model, &self.card, &[], progress)?;
        let mut subjects = match &self.input[..] {
            [picture] if !report::has_ending(picture, &["npy"]) => {
                self.on_a_picture(spec, Picture::open(picture, true)?.0, progress)?
            }
            files => {
                let tensors = files.iter().map(|path| npy::read(path)).collect::<Result<_>>()?;
                vec![
                    self.on_tensors(spec.single().ok_or_else(PipelineInterface::takes_no_tensors)?, tensors)?,
                ]
            }
        };
        subjects.retain(|subject| self.stage.is_none() || subject.stage == self.stage);
        match (subjects.len(), &self.stage) {
            (0, Some(name)) => {
                Err(error!(Usage, "there is no stage `{name}`").hint("name one of a pipeline file's stages"))
            }
            (2.., _) if !self.expect.is_empty() => {
                Err(error!(Usage, "`--expect` holds the outputs of one stage").hint("name it with `--stage`"))
            }
            _ => Ok(subjects),
        }
    }

    /// The user's own outputs, which must be those of the first of `ports`.
    fn expected(&self, ports: &[Port]) -> Result<Vec<Tensor>> {
        let sides = |shape: &[usize]| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>();
        let read_output = |(index, path): (usize, &PathBuf)| {
            let tensor = npy::read(path)?;
            if ports.get(index).is_some_and(|port| sides(&port.shape) == sides(&tensor.shape)) {
                return Ok(tensor);
            }
            let all: Vec<String> =
                ports.iter().map(|port| format!("`{}` {:?}", port.name, port.shape)).collect();
            Err(error!(
                Input,
                "`{}` has shape {:?}, unlike the model's output {index}",
                path.display(),
                tensor.shape
            )
            .hint(format!("give a file for each of these, in order: {}", all.join(", "))))
        };
        self.expect.iter().enumerate().map(read_output).collect()
    }

    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let progress = Progress::new(&self.board);
        let subjects = self.read(&progress)?;
        let saved = self.expected(subjects[0].graph.outputs())?;
        let mut board = Board::connect(&self.board, common, &progress)?;
        let system = board.probe(None)?;
        board.stage(
            &Runners::new(self.runner.as_deref())?.for_board(&system, board.shell.is_local(), &progress)?,
            false,
        )?;
        let survey = Order::Survey { folders: self.folders.clone(), timeout: None };
        let libraries: Libraries = board.ask("loading NVIDIA's libraries", &survey)?;
        let compare = |subject| self.compare(subject, &saved, &mut board, &system, &libraries);
        let findings = subjects.iter().map(compare).collect::<Result<Vec<_>>>()?;
        drop(board);

        let ok = findings.iter().all(|finding| finding.json["ok"] == true);
        let mut json = json!({"ok": ok});
        let mut texts = Vec::new();
        for (subject, finding) in subjects.iter().zip(findings) {
            *subject.stage.iter().fold(&mut json, |json, name| &mut json["stages"][name]) = finding.json;
            texts.push(
                subject.stage.iter().fold(finding.text, |text, name| format!("stage `{name}`\n{text}")),
            );
        }
        say(if common.json { json.to_string() } else { texts.join("\n\n") }).map(|()| ok)
    }

    /// Compares `subject` on `board` with the host, or with the user's `saved` outputs.
    fn compare(
        &self,
        subject: &Subject,
        saved: &[Tensor],
        board: &mut Board,
        system: &System,
        libraries: &Libraries,
    ) -> Result<Finding> {
        let Subject { graph, inputs, request, .. } = subject;
        let host = on_the_host(graph, inputs)?;
        let choice = choice::choose(system, libraries, request, false)?;
        let (backend, precision) = choice.preferred(request);
        if choice.backends().len() > 1 {
            board.progress.note(format!(
                "this tests {backend} only; if a push took the other backend, name that with `--backend`"
            ));
        }
        let tolerance = self.tolerance.unwrap_or(Tolerance::new(precision, graph.is_quantised()).error);
        let mut runner = BoardRunner { board, inputs, folders: &self.folders, backend, precision };

        let actual = runner.run(&format!("running on {backend} {precision}"), graph)?;
        let from_host = differences(graph.outputs(), &actual, &host, tolerance);
        let board_is_right = first_wrong(&from_host).is_none();
        let outputs = if saved.is_empty() {
            from_host
        } else {
            differences(graph.outputs(), &actual, saved, tolerance)
        };
        let mut layers = Vec::new();
        if self.layers {
            let tapped =
                graph.with_outputs(&graph.named_values().map(|(name, _)| name).collect::<Vec<_>>())?;
            let actual = runner
                .run(&format!("running with {} tapped", count(tapped.outputs().len(), "tensor")), &tapped)?;
            layers = differences(tapped.outputs(), &actual, &on_the_host(&tapped, inputs)?, tolerance);
        }

        let first = first_wrong(&outputs)
            .map(|output| first_wrong(&layers).filter(|_| !board_is_right).unwrap_or(output));
        let is_hidden = self.layers && !board_is_right && first_wrong(&layers).is_none();
        let verdict = match first {
            None => format!("the outputs agree within {tolerance}"),
            Some(name) if board_is_right => format!(
                "`{name}` differs from yours, but the board agrees with the host\n\
                 so the cause lies before the board: in the export, or in the input's preprocessing"
            ),
            Some(name) if is_hidden => format!(
                "`{name}` differs, but no tensor does once all are tapped\n\
                 tapping keeps layers from being fused and so hides the fault; try `--precision fp32` or another `--backend`"
            ),
            Some(name) if self.layers => format!("the first tensor that differs is `{name}`"),
            Some(name) => format!("`{name}` differs; `--layers` finds the tensor where that starts"),
        };
        let error = outputs.iter().map(|output| output.error).fold(0.0, f64::max);
        let json = json!({
            "ok": first.is_none(), "error": error, "first_difference": first, "tolerance": tolerance,
            "backend": backend, "precision": precision, "agrees_with_host": board_is_right,
            "hidden_by_tapping": is_hidden, "outputs": outputs, "layers": layers,
        });
        let layers = if self.layers {
            format!("each tensor, against the host:\n{}\n", listing(&layers))
        } else {
            String::new()
        };
        let whose = if saved.is_empty() { "the host's" } else { "yours" };
        let text = format!(
            "{layers}outputs on {backend} {precision}, against {whose}:\n{}\n{verdict}",
            listing(&outputs)
        );
        Ok(Finding { json, text })
    }
}
