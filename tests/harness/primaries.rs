//! Tiny models that name a picture's primary colour, for the tests of `jrun` alone.

use std::process::Command;
use std::sync::LazyLock;

use graph::export::{self, Format};
use graph::{Builder, Element, Port, Reduction, ValueId};
use pipeline::PipelineSpec;
use release::manifest::Content;
use release::{Draft, Runner};
use serde_json::Value;
use tasks::{Model, Sample};
use vision::{Picture, Settings, catalog};

use crate::{Host, binary, build_folder};

/// The models' labels.
pub const COLORS: [&str; 3] = ["red", "green", "blue"];

/// A picture of one primary colour: class `channel` to the models of [`Host::with_primaries`].
pub fn plain(channel: usize, width: usize, height: usize) -> Picture {
    let pixel = [0, 1, 2].map(|own| if own == channel { 230 } else { 20 });
    Picture::new(width, height, pixel.repeat(width * height)).unwrap()
}

fn means(builder: &mut Builder, scores: ValueId) -> ValueId {
    let means = builder.reduce(Reduction::Mean, scores, &[2, 3]).unwrap();
    builder.reshape(means, [1, 3]).unwrap()
}

/// The commonest or likeliest class of an answer.
pub fn best(answer: &Value) -> &Value {
    &answer.get("top").unwrap_or(&answer["classes"])[0]
}

impl Host {
    /// A fresh one that also has `segment.onnx` and `classify.onnx`.
    /// They give the brightest channel, of each pixel and of the picture.
    pub fn with_primaries() -> Self {
        let host = Self::new();
        host.write_model("segment", 32, |_, scores| scores);
        host.write_model("classify", 32, means);
        let path = format!("{}:{}", host.path("bin").display(), std::env::var("PATH").unwrap());
        // With a registry in each empty home, GStreamer would scan all its plugins again in each test.
        host.with("PATH", path).with("GST_REGISTRY", build_folder("tmp").join("gstreamer-registry"))
    }

    /// Writes `NAME.onnx` and its card. `then` maps each pixel's scores.
    fn write_model(&self, name: &str, side: usize, then: impl FnOnce(&mut Builder, ValueId) -> ValueId) {
        let mut builder = Builder::default();
        let x = builder.input(Port {
            name: "x".into(),
            shape: vec![1, 3, side, side],
            element: Element::Float32,
        });
        let scores = builder.with_number(graph::Binary::Mul, x, 8.0).unwrap();
        let y = then(&mut builder, scores);
        builder.output("y", Element::Float32, y);
        self.write(&format!("{name}.onnx"), export::write(&builder.finish(), Format::STORED).bytes);
        self.label(name, COLORS);
    }

    /// Writes a classifier like `classify.onnx`, but too slow for four cameras.
    pub fn write_slow_classifier(&self, name: &str) {
        self.write_model(name, 1600, means);
    }

    /// Writes the card of the model for `task`, with these labels.
    pub fn label(&self, task: &str, labels: [&str; 3]) {
        self.write(
            &format!("{task}.toml"),
            format!("format = 1\nmodel = \"{task}.onnx\"\npreset = \"unit\"\nscores = \"logits\"\nlabels = {labels:?}\n"),
        );
    }

    /// `jrun TASK` on the CPU, with JSON lines, and the model for that task.
    pub fn task(&self, task: &str, words: &str) -> Command {
        self.jrun_command(&format!("{task} --json --backend cpu --model {task}.onnx {words}"))
    }

    /// Installs the model for `task`, with these labels, as the next release of `colors`.
    pub fn deploy(&self, task: &str, labels: [&str; 3]) {
        self.deploy_on(None, task, labels);
    }

    /// The same on `gpu`, or else on the CPU.
    pub fn deploy_on(&self, gpu: Option<&testkit::emulator::Emulator>, task: &str, labels: [&str; 3]) {
        static RUNNER: LazyLock<Runner> = LazyLock::new(|| {
            let bytes = std::fs::read(binary("jrun")).unwrap();
            Runner { arch: std::env::consts::ARCH.into(), content: Content::of(&bytes), bytes: bytes.into() }
        });
        self.label(task, labels);
        let mut spec =
            PipelineSpec::find(&self.path(&format!("{task}.onnx")), &Settings::default(), &catalog::offline)
                .unwrap();
        let mut draft = Draft::new(
            "colors",
            task,
            &spec.read(|_, stage| Model::read(stage.model.clone())).unwrap(),
            None,
            vec![Sample::Picture(plain(1, 8, 8))],
        )
        .unwrap()
        .with(&RUNNER);
        draft.manifest.request.backend = gpu.is_none().then_some(engine::Backend::Cpu);
        std::io::copy(&mut draft.bundle().0, &mut std::fs::File::create(self.path("bundle.tar")).unwrap())
            .unwrap();
        let mut install = self.jrun_command("install bundle.tar --replace");
        gpu.iter().for_each(|gpu| _ = gpu.apply(&mut install));
        testkit::run(&mut install);
    }
}
