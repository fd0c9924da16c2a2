//! `jdeploy quantize`.

use std::path::{Path, PathBuf};

use clap::Args;
use report::{Progress, Result, error, has_ending, say};
use serde_json::json;
use tasks::Model;
use tasks::grounds::Grounds;
use vision::{Card, Settings, Spec};

use crate::int8::{parse_share, quantise};
use crate::{Common, model, output};

#[derive(Args)]
pub struct Quantize {
    /// The float model: an ONNX file, a checkpoint (.pt), a model's folder or a card (.toml)
    model: PathBuf,
    /// A folder of at least 16 pictures like those that the model will see
    #[arg(long, value_name = "DIR")]
    calibrate: PathBuf,
    /// The file to write; its card is written beside it
    #[arg(short = 'o', long = "out", value_name = "OUT.onnx")]
    file: PathBuf,
    /// The share of the answers that may change, such as 0.05 [default: the task's]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    tolerance: Option<f64>,
    #[command(flatten)]
    card: Settings,
}

impl Quantize {
    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let (progress, card) = (Progress::new(""), self.file.with_extension("toml"));
        progress.update("reading the model");
        let mut found = model::find(&self.model, &self.card, &[], &progress)?;
        let spec = found.single().ok_or_else(|| {
            report::error!(Usage, "`quantize` takes one model, and this is a pipeline")
                .hint("quantise each stage's model on its own")
        })?;
        let name = self.admit_files(spec, &card)?;
        let Model { network, interface, notes } = Grounds::default().read(spec, model::translate)?;
        for note in &notes {
            if note.is_detail { progress.detail(&note.text) } else { progress.note(&note.text) }
        }
        interface
            .recipe
            .iter()
            .for_each(|recipe| progress.note(format!("{}; {}", interface.summary(), recipe.input)));
        let graph = network.graph().expect("a model that was read has a graph");
        let quantised = quantise(graph, &interface, &self.calibrate, self.tolerance, &progress)?;
        drop(progress);
        output::write(&card, Card::text(name, &interface.settings())?.as_bytes())?;
        output::write(&self.file, &quantised.onnx[..])?;

        let mut json = json!(quantised);
        (json["ok"], json["file"], json["card"]) =
            (true.into(), self.file.to_string_lossy().into(), card.to_string_lossy().into());
        let text = format!(
            "{}\nwrote {} and {}; keep them together",
            quantised.summary(),
            self.file.display(),
            card.display()
        );
        say(if common.json { json.to_string() } else { text }).map(|()| true)
    }

    /// Fails now if the model and its `card` could not be written, or not without a loss. Gives the file's name.
    fn admit_files(&self, spec: &Spec, card: &Path) -> Result<&str> {
        let name = self.file.file_name().and_then(|name| name.to_str());
        let Some(name) = name.filter(|_| has_ending(&self.file, &["onnx"]) && !self.file.is_dir()) else {
            return Err(error!(Usage, "`{}` is no name for an ONNX file", self.file.display())
                .hint("write, for example, `-o model-int8.onnx`"));
        };
        if !std::path::absolute(&self.file)?.parent().is_some_and(Path::is_dir) {
            return Err(
                error!(Usage, "the folder of `{}` does not exist", self.file.display()).hint("make it first")
            );
        }
        spec.protect(&self.file)?;
        spec.protect(card)?;
        if card.exists() && !Card::open(card).is_ok_and(|old| old.model.as_deref() == Some(Path::new(name))) {
            return Err(error!(
                Usage,
                "the card would replace `{}`, which is no card of `{name}`",
                card.display()
            )
            .hint("give another file name"));
        }
        Ok(name)
    }
}
