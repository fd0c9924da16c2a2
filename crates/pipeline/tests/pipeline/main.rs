//! Pipeline files, stages and the check, on the CPU.

mod checks;
mod crops;
mod files;
mod stages;
mod streams;

use engine::{Cpu, Precision};
use jdeploy_pipeline::{Pipeline, PipelineModel, PipelineSpec, Prepared, Stage};
use report::Result;
use tasks::Model;
use testkit::folder::{Folder, settings};
use vision::catalog;

/// A folder with the models of [`testkit::squares`].
fn with_squares() -> Folder {
    let folder = Folder::shaped(&[1], &[1]);
    testkit::squares::write_all(&folder.path(""));
    folder
}

/// Reads the model or the pipeline file `name` in `folder`, with `flags` written as a card's lines.
fn read(folder: &Folder, name: &str, flags: &str) -> Result<PipelineModel> {
    let mut spec = PipelineSpec::find(&folder.path(name), &settings(flags), &catalog::offline)?;
    spec.read(|_, stage| Model::read(stage.model.clone()))
}

fn on_the_cpu(PipelineModel { networks, interface, .. }: PipelineModel) -> Pipeline {
    let stage = |(own, network): (_, &engine::Network)| {
        let engine = Box::new(Cpu::new(network.graph().unwrap()).unwrap());
        Stage::new(own, vec![Prepared { batch: 1, engine }], Precision::Fp32, &drop).unwrap()
    };
    let stages = interface.stages.iter().cloned().zip(&networks).map(stage).collect();
    Pipeline::new(interface, stages)
}

/// The pipeline of the squares' models that this file's `text` describes.
fn load(text: impl AsRef<[u8]>) -> Result<Pipeline> {
    let folder = with_squares();
    folder.write("p.toml", text);
    read(&folder, "p.toml", "").map(on_the_cpu)
}
