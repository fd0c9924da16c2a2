//! `jdeploy inspect`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use board::choice::drives_tensorrt;
use board::series;
use clap::Args;
use engine::{Network, Precision};
use graph::export::{self, Format};
use graph::{Graph, Port, rewrite};
use pipeline::{PipelineModel, PipelineSpec, StageInterface, StageSpec};
use release::manifest::Footprint;
use report::{Kind, Progress, Result, bytes, error, say, table};
use report::{Note, large_number, shows_details, word};
use serde_json::{Value, json};
use targets::JetPack;
use tasks::grounds::{Grounds, Question, Subject};
use tasks::{Interface, Model, Recipe};
use vision::{Card, Origin, Settings, Spec, Topic};

use crate::Common;
use crate::memory::{self, Processor};
use crate::model::{Reading, ReleaseFlags};

#[derive(Args)]
pub struct Inspect {
    /// An ONNX file, a checkpoint (.pt), a model's folder, hf:OWNER/NAME, a card or pipeline (.toml), or a built-in name such as `sample`
    model: PathBuf,
    /// Show this JetPack only, and write its graph with `--emit`
    #[arg(long, value_name = "VERSION", value_parser = parse_jetpack)]
    jetpack: Option<&'static JetPack>,
    /// Write the graph that this JetPack's TensorRT would get [default JetPack: the newest]
    #[arg(long, value_name = "OUT.onnx")]
    emit: Option<PathBuf>,
    /// Write a card to start from
    #[arg(long, value_name = "OUT.toml")]
    write_card: Option<PathBuf>,
    #[command(flatten)]
    release: ReleaseFlags,
}

fn parse_jetpack(text: &str) -> Result<&'static JetPack, String> {
    let known =
        || targets::jetpacks().iter().map(|jetpack| jetpack.version.as_str()).collect::<Vec<_>>().join(", ");
    targets::jetpack(text).ok_or_else(|| format!("the known ones are {}", known()))
}

fn counts(operators: &BTreeMap<String, usize>) -> String {
    operators.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", ")
}

/// What there is to say of a model or a pipeline.
struct Description {
    json: Value,
    text: String,
}

/// What `stage` runs on, in words.
fn source(StageInterface { keys, .. }: &StageInterface) -> String {
    let Some(from) = &keys.from else { return "on the whole frame".into() };
    let classes = keys.classes.as_ref().map_or("detection".into(), |classes| classes.join(" or "));
    format!("on each {classes} of `{from}`, cropped by {}", word(keys.crop.unwrap_or_default()))
}

/// What the model needs on the CPU and on each generation of boards,
/// with our kernels in the precision that is asked for.
fn memory_needs(Reading { model, request, .. }: &Reading) -> Description {
    let stages = memory::Stage::all(model);
    let need_on = |sm: Option<u32>| {
        let processors = model.interface.stages.iter().map(|stage| {
            let precision = request.precision.or(stage.keys.precision).unwrap_or(Precision::Fp16);
            match sm {
                Some(sm) if sm < 80 && precision == Precision::Int8 => None,
                Some(sm) => Some(Processor::Gpu(sm, precision)),
                None => Some(Processor::Cpu),
            }
        });
        memory::need(stages.iter().zip(processors.collect::<Option<Vec<_>>>()?)).ok()
    };
    let places = [
        ("nano", "a Nano", Some(53)),
        ("xavier", "a Xavier", Some(72)),
        ("orin", "an Orin", Some(87)),
        ("cpu", "the CPU", None),
    ];
    let mut json = json!({});
    let mut parts = Vec::new();
    for (key, place, sm) in places {
        let needed = need_on(sm);
        json[key] = json!(needed);
        parts.extend(needed.map(|needed| format!("{} on {place}", bytes(needed))));
    }
    Description { json, text: format!("It needs about {}. CUDA takes more for itself.", parts.join(", ")) }
}

impl Inspect {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let progress = Progress::new("");
        let mut spec = self.release.find_unnamed(&self.model, &progress)?;
        if spec.is_pipeline() && (self.emit.is_some() || self.write_card.is_some()) {
            return Err(error!(
                Usage,
                "`--emit` and `--write-card` are for one model, and this is a pipeline"
            )
            .hint("name a stage's model"));
        }
        let grounds = Grounds { leaves_open: true, ..Grounds::default() };
        let mut notes = Vec::new();
        let keep_notes = |_: &StageSpec, model: &Model| notes.push(model.notes.clone());
        let reading =
            self.release.read(&mut spec, grounds, &progress, &|note| progress.note(note), keep_notes)?;
        let model = &reading.model;
        if model.networks[0].graph().is_none() {
            let text = notes.concat().iter().map(Note::to_string).collect::<Vec<_>>().join("\n");
            let json = json!({"ok": true, "model": spec.name, "unchecked": true, "notes": notes.concat()});
            return say(if common.json { json.to_string() } else { text }).map(|()| true);
        }
        // With a question open, the model would run on a guess.
        if model.interface.stages.iter().all(|stage| stage.model.open.is_empty()) {
            match reading.draft("inspected", &self.model, &progress) {
                // The host's lack of memory is no fault of the model, which a larger host could push.
                Err(error) if error.kind == Kind::OutOfMemory => {
                    notes[0].push(Note::new(format!("it was not run: {error}")))
                }
                other => drop(other?),
            }
        }
        let needs = memory_needs(&reading);
        drop(progress);
        let Description { mut json, text } = match spec.single() {
            Some(single) => self.of_model(single, model, notes.concat())?,
            None => self.of_pipeline(&spec, model, notes),
        };
        json["needed_bytes"] = needs.json;
        say(if common.json { json.to_string() } else { format!("{text}\n\n{}", needs.text) }).map(|()| true)
    }

    fn of_pipeline(&self, spec: &PipelineSpec, read: &PipelineModel, notes: Vec<Vec<Note>>) -> Description {
        let mut json = json!({"ok": true, "model": spec.name, "task": read.interface.task()});
        let mut texts = Vec::new();
        for (index, (stage, notes)) in read.interface.stages.iter().zip(notes).enumerate() {
            let mut description =
                self.describe(&spec.stages[index].model, &read.networks[index], &stage.model, notes);
            description.json["stage"] = json!(stage.keys);
            description.json["batches"] = json!(stage.batch_sizes());
            json["stages"][&*stage.name] = description.json;
            texts.push(format!("stage `{}`, {}\n{}", stage.name, source(stage), description.text));
        }
        Description { json, text: texts.join("\n\n") }
    }

    fn of_model(&self, spec: &Spec, read: &PipelineModel, mut notes: Vec<Note>) -> Result<Description> {
        let network = &read.networks[0];
        let interface = read.interface.first();
        let graph = network.graph().expect("a model that was translated has a graph");
        if let Some(path) = &self.emit {
            spec.protect(path)?;
            notes.push(Note::new(self.emit(graph, path)?));
        }
        if let Some(path) = &self.write_card {
            self.write_card(path, spec, interface)?;
            notes.push(Note::new(format!("wrote the card {}", path.display())));
        }
        Ok(self.describe(spec, network, interface, notes))
    }

    fn describe(
        &self,
        spec: &Spec,
        network: &Network,
        interface: &Interface,
        notes: Vec<Note>,
    ) -> Description {
        let graph = network.graph().expect("a model that was translated has a graph");
        let open = &interface.open;
        let is_open = |subject| interface.is_open(subject);
        let mark = |subject| if is_open(subject) { " (not known)" } else { "" };
        let recipe = interface.recipe.as_ref();
        let mut normalised = BTreeMap::new();
        graph.nodes().iter().for_each(|node| *normalised.entry(node.op.name()).or_default() += 1);
        let jetpacks = self.jetpack.map_or(targets::jetpacks(), std::slice::from_ref);
        let suits_tensorrt = |jetpack: &JetPack| {
            let version = series(&jetpack.tensorrt);
            drives_tensorrt(version) && rewrite::for_tensorrt(graph, version, false).is_ok()
        };
        let backend = |jetpack: &JetPack| if suits_tensorrt(jetpack) { "tensorrt" } else { "cudnn" };
        let Footprint { weights, activations } = Footprint::of(graph);
        let row = |j: &JetPack| json!({"jetpack": j.version, "cudnn": j.cudnn, "tensorrt": j.tensorrt, "backend": backend(j)});
        let known = |part: fn(&Recipe) -> Value| recipe.map(part);
        let json = json!({
            "ok": true, "model": spec.name, "opset": spec.source.opset(), "inputs": graph.inputs(), "outputs": graph.outputs(),
            "head": spec.settings.head, "task": interface.task, "task_guessed": is_open(Subject::Task),
            "classes": recipe.map(|recipe| recipe.labels.len()).filter(|&classes| classes > 0),
            "preprocessing": known(|recipe| json!(recipe.input)), "guessed": recipe.map(|_| is_open(Subject::Pixels)), "questions": open,
            "output": known(|recipe| json!(recipe.output)), "operators": spec.source.operators(), "normalised_operators": normalised,
            "parameters": graph.parameters(), "weight_bytes": weights, "activation_bytes": activations,
            "multiply_adds": graph.multiply_adds(), "jetpacks": jetpacks.iter().map(row).collect::<Vec<_>>(), "notes": notes,
            "origins": spec.origins().iter().flat_map(|(origin, keys)| keys.iter().map(move |key| (key, origin))).collect::<BTreeMap<_, _>>(),
        });

        let mut rows = vec![
            [
                "model",
                &format!("{} (opset {}, from {})", spec.name, spec.source.opset(), spec.source.producer()),
            ]
            .map(String::from),
        ];
        for (role, ports) in [("input", graph.inputs()), ("output", graph.outputs())] {
            rows.extend(
                ports.iter().map(|Port { name, element, shape }| {
                    [role.into(), format!("{name}: {element} {shape:?}")]
                }),
            );
        }
        let layouts = recipe.map_or(String::new(), |Recipe { input, output, labels, .. }| {
            let scores = if labels.is_empty() { String::new() } else { format!(" {}", word(output.scores)) };
            format!("; {} in, {}{scores} out", word(input.layout), word(output.layout))
        });
        rows.push([
            "task".into(),
            format!("{}{}{layouts}{}", interface.summary(), mark(Subject::Task), mark(Subject::Scores)),
        ]);
        if let Some(Recipe { input, .. }) = recipe {
            rows.push(["preprocessing".into(), format!("{input}{}", mark(Subject::Pixels))]);
        }
        if !is_open(Subject::Task) {
            rows.push(["settings".into(), spec.origins_of(&Topic::ANSWERS)]);
        }
        if recipe.is_some() {
            rows.push(["settings".into(), spec.origins_of(&Topic::PICTURES)]);
        }
        if shows_details() {
            rows.extend(spec.origin_lines().map(|line| ["keys".into(), line]));
        }
        rows.push(["operators".into(), counts(&spec.source.operators())]);
        if shows_details() {
            rows.push(["normalised".into(), counts(&normalised)]);
        }
        rows.push([
            "memory".into(),
            format!(
                "{} of weights, {} of activations in fp32; half in fp16",
                bytes(weights),
                bytes(activations)
            ),
        ]);
        rows.push([
            "arithmetic".into(),
            format!("{} multiply-adds", large_number(graph.multiply_adds() as f64)),
        ]);
        rows.extend(notes.into_iter().map(|note| ["note".into(), note.text]));
        let mut matrix = vec![["JetPack", "cuDNN", "TensorRT", "backend"].map(String::from).to_vec()];
        for same in jetpacks.chunk_by(|a, b| a.cudnn == b.cudnn && a.tensorrt == b.tensorrt) {
            let first = &same[0];
            let last = &same[same.len() - 1].version;
            let versions = if same.len() > 1 { format!("{} to {last}", first.version) } else { last.clone() };
            let backends = if suits_tensorrt(first) { "the faster of cudnn and tensorrt" } else { "cudnn" };
            matrix.push(vec![versions, first.cudnn.clone(), first.tensorrt.clone(), backends.into()]);
        }
        let ask = |question: &Question| {
            format!("\n\nA push will ask, since {}:\n{}", question.doubt, question.lines())
        };
        let questions: String = open.iter().map(ask).collect();
        let rows: Vec<_> = rows.into_iter().map(Vec::from).collect();
        Description { json, text: format!("{}\n\n{}{questions}", table(&rows), table(&matrix)) }
    }

    fn emit(&self, graph: &Graph, path: &Path) -> Result<String> {
        let JetPack { version, tensorrt, .. } =
            self.jetpack.or(targets::jetpacks().last()).expect("the table is not empty");
        let (major, minor) = series(tensorrt);
        if !drives_tensorrt((major, minor)) {
            return Err(error!(
                Unsupported,
                "JetPack {version} has TensorRT {tensorrt}, which gets no graph from us"
            )
            .hint("there the model runs on the cuDNN backend"));
        }
        let (lowered, opset) = rewrite::for_tensorrt(graph, (major, minor), false)?;
        fs_err::write(path, export::write(&lowered, Format { opset, ..Format::FLOAT }).bytes)?;
        Ok(format!("wrote {} for TensorRT {tensorrt}, at opset {opset}", path.display()))
    }

    fn write_card(&self, path: &Path, spec: &Spec, interface: &Interface) -> Result<()> {
        if path.exists() {
            return Err(error!(Input, "`{}` exists already", path.display())
                .hint("give another file name, or remove it first"));
        }
        if spec.export.is_some() {
            return Err(error!(Usage, "a checkpoint's library gives its settings, so it needs no card")
                .hint("for choices of your own, write a card whose `model` is the checkpoint"));
        }
        let file = spec.source.path().ok_or_else(|| {
            error!(Input, "`{}` is built in, and has no file for a card to name", spec.name)
        })?;
        let (file, card) = (std::path::absolute(file)?, std::path::absolute(path)?);
        let relative = card.parent().and_then(|folder| file.strip_prefix(folder).ok()).unwrap_or(&file);
        let all = Settings {
            output: spec.settings.output.clone(),
            // The interface has no constant inputs left, and has split a pair in two. So `inputs` comes from the spec.
            inputs: spec.settings.inputs.clone(),
            ..interface.settings()
        };
        // Whatever a card holds counts as stated, so it gets no setting that depends on an open question.
        let stated = spec.said_by(Origin::Flags).over(spec.said_by(Origin::Card));
        let is_ungrounded = |key: &str| {
            let rests_on = |subject| match subject {
                Subject::Head => true,
                Subject::Task => ["task", "scores", "labels", "colors", "output_layout"].contains(&key),
                Subject::Decoding => ["blank", "points", "point_units"].contains(&key),
                Subject::Scores => key == "scores",
                Subject::Pixels => ["mean", "std", "channels"].contains(&key),
            };
            interface.open.iter().any(|question| rests_on(question.subject))
        };
        let settings = all
            .without(is_ungrounded)
            .over(stated.without(|key| !is_ungrounded(key) || ["labels", "colors"].contains(&key)));
        let mut text = Card::text(&relative.to_string_lossy(), &settings)?;
        for Question { doubt, choices, .. } in &interface.open {
            text += &format!("\n# Take the `#` from one choice, since {doubt}.\n");
            for choice in choices {
                text += &format!("\n## {}\n", choice.about);
                text.extend(Card::lines(&choice.settings)?.lines().map(|line| format!("# {line}\n")));
            }
        }
        Ok(fs_err::write(path, text)?)
    }
}
