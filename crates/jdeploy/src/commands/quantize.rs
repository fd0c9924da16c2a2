//! `jdeploy quantize`: converts a float model to INT8 on the host.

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
    /// Writes the quantised model and its card. Returns `true`, for exit status 0; every failure is an `Err`.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let progress = Progress::new("");
        let card = self.file.with_extension("toml");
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
        json["ok"] = true.into();
        json["file"] = self.file.to_string_lossy().into();
        json["card"] = card.to_string_lossy().into();
        let text = format!(
            "{}\nwrote {} and {}; keep them together",
            quantised.summary(),
            self.file.display(),
            card.display()
        );
        say(if common.json { json.to_string() } else { text }).map(|()| true)
    }

    /// Checks the output paths before the long calibration, and returns the ONNX file's name.
    /// Fails if the model or its `card` could not be written, or would overwrite a source file or an unrelated card.
    fn admit_files(&self, spec: &Spec, card: &Path) -> Result<&str> {
        let is_onnx_file = has_ending(&self.file, &["onnx"]) && !self.file.is_dir();
        let name = if is_onnx_file { self.file.file_name().and_then(|name| name.to_str()) } else { None };
        let Some(name) = name else {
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
