//! What a push does about INT8 on the host: it quantises a float model, or says what a quantised one allows.

use std::path::PathBuf;

use clap::Args;
use engine::{Cpu, Network, Precision};
use graph::export::weighted_layers;
use graph::{Graph, int8};
use pipeline::check::{Checks, Reference};
use release::Request;
use report::{Progress, Result, count, ensure, error};
use tasks::check::Tolerance;
use tasks::{Interface, Model, Sample};

use super::{judge, parse_share, pictures, quantise};

#[derive(Args, Default)]
pub struct Int8Flags {
    /// With `--precision int8`: quantise the model on this folder of pictures, as `jdeploy quantize` does
    #[arg(long, value_name = "DIR")]
    calibrate: Option<PathBuf>,
    /// With `--calibrate`: the share of the answers that may change, such as 0.05 [default: the task's]
    #[arg(long, value_name = "SHARE", value_parser = parse_share, requires = "calibrate")]
    tolerance: Option<f64>,
}

impl Int8Flags {
    pub fn calibrates(&self) -> bool {
        self.calibrate.is_some()
    }

    /// Fails if `--calibrate` is given while `request` does not ask for INT8.
    pub fn admit(&self, request: &Request) -> Result<()> {
        if self.calibrate.is_some() && request.precision != Some(Precision::Int8) {
            return Err(error!(Usage, "`--calibrate` is for INT8 only").hint("add `--precision int8`"));
        }
        Ok(())
    }

    /// Quantises `model` if `--calibrate` is given, and otherwise adjusts `request` to the model.
    /// Returns the float graph if it was quantised here.
    /// If `samples` is empty, quantising adds a picture for the board's check. `say` gets the notes for the user.
    pub fn prepare(
        &self,
        model: &mut Model,
        request: &mut Request,
        samples: &mut Vec<Sample>,
        progress: &Progress,
        say: &dyn Fn(&str),
    ) -> Result<Option<Graph>> {
        let Some(graph) = model.network.graph() else {
            let is_asked = request.precision == Some(Precision::Int8);
            ensure!(!is_asked, Unsupported, "an unchecked model cannot run in INT8; leave `--precision` out");
            return Ok(None);
        };
        let Some(folder) = &self.calibrate else {
            return admit_uncalibrated(graph, request, say).map(|()| None);
        };
        let quantised = quantise(graph, &model.interface, folder, self.tolerance, progress)?;
        quantised.summary().lines().for_each(say);
        if samples.is_empty() {
            say(&format!("it is checked on `{}`, against the float model", quantised.steadiest.display()));
            samples.push(Sample::Picture(pictures::open(&quantised.steadiest)?));
        }
        let float = graph.clone();
        let int8 = judge::import(quantised.onnx)?;
        check_on_cpu(&float, &int8, &model.interface, samples)?;
        model.network = Network::Graph(int8);
        Ok(Some(float))
    }
}

/// Reports how much of `graph` can run in INT8. If it is quantised but no layer can, INT8 is dropped from `request`.
fn admit_uncalibrated(graph: &Graph, request: &mut Request, say: &dyn Fn(&str)) -> Result<()> {
    let layers = if graph.is_quantised() { int8::layers(graph)? } else { 0 };
    match (request.precision, layers) {
        (Some(Precision::Int8), 0) if graph.is_quantised() => {
            say(
                "warning: it runs in floats, since INT8 needs 8-bit steps that are symmetric around 0 and no layer \
                 has those; `--calibrate` on its float source gives a model that runs in INT8",
            );
            request.precision = None;
        }
        (Some(Precision::Int8), 0) => {
            return Err(error!(Usage, "the model is not quantised")
                .hint("add `--calibrate DIR`, with a folder of pictures like those that it will see"));
        }
        (Some(Precision::Int8), _) => {
            say(&format!("INT8 has {layers} of {}", count(weighted_layers(graph).count(), "layer")));
        }
        (None, 1..) => say("it is quantised, but runs in floats unless you give `--precision int8`"),
        _ => {}
    }
    Ok(())
}

/// Runs the board's check of `int8` against `float` on the host's CPU.
/// A loss from quantising then fails here, and is not blamed on a board.
fn check_on_cpu(float: &Graph, int8: &Graph, interface: &Interface, samples: &[Sample]) -> Result<()> {
    let mut pipeline = judge::pipeline(int8, interface)?;
    let whole = pipeline.interface().clone();
    let mut checks = Checks::new(&whole, samples.to_vec(), Reference::Cpu);
    checks.add_stage(Some(float))?;
    let limits = Tolerance::new(Precision::Int8, true);
    let checked =
        checks.of(0).run(&mut pipeline.stages()[0], int8, limits, &|graph| Ok(Box::new(Cpu::new(&graph)?)));
    checked.map(drop).map_err(|error| {
        error!(Failed, "the quantised model fails the check against the float one, even on the CPU: {error}")
            .hint("calibrate on pictures like the one that it is checked on, or lower `--tolerance`")
    })
}
