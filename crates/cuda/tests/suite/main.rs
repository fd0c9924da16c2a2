//! The cuDNN backend, with its real kernels, on the emulated GPU.

mod answers;
mod chains;
mod convolutions;
mod detections;
mod engines;
mod failures;
#[path = "../graphs/mod.rs"]
mod graphs;
mod indices;
mod int8;
mod overflows;
mod packed;
mod pictures;
mod plans;
mod products;
#[path = "../recipes/mod.rs"]
mod recipes;
mod regions;
mod rewrites;
mod steps;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use engine::{Backend, Engine, Network, Precision};
use graph::{Builder, Element, Graph, Op, Port, Tensor, Unary, Window, reference};
use jdeploy_cuda::{Artefact, Convolutions, Runtime, Setup, Status, Tuning};
use report::Result;
use testkit::cases;
use testkit::emulator::{self, Count, Emulator, Model};

use graphs::noise;

/// A name for the child to act on, its GPU, and extra variables.
type Stage<'a> = (&'a str, Model, &'a [(&'a str, &'a str)]);

/// Runs `body` in a child for each stage, in order.
/// The stages share one cache.
fn stages(stages: &[Stage], body: impl FnOnce(&str)) {
    if let Some(stage) = emulator::stage() {
        return body(&stage);
    }
    let folder = tempfile::tempdir().unwrap();
    for (stage, model, variables) in stages {
        let Some(gpu) = Emulator::new(*model) else { return };
        let gpu =
            gpu.with("SUITE_CACHE", folder.path()).with("EMULATOR_LEDGER", folder.path().join("ledger"));
        variables.iter().fold(gpu, |gpu, (name, value)| gpu.with(name, value)).rerun(stage);
    }
}

fn on(model: Model, body: impl FnOnce()) {
    stages(&[("", model, &[])], |_| body());
}

fn cache() -> PathBuf {
    std::env::var_os("SUITE_CACHE").unwrap().into()
}

fn ledger() -> BTreeMap<String, Count> {
    emulator::ledger(&cache().join("ledger"))
}

/// How to open networks, and the notes that doing so gave.
struct Opener {
    backend: Backend,
    precision: Precision,
    tuning: Tuning,
    without_cudnn: bool,
    memory_limit: Option<u64>,
    build: bool,
    checked: Option<String>,
    overflowing_samples: Vec<Vec<Tensor>>,
    notes: RefCell<String>,
}

impl Opener {
    fn new(precision: Precision, convolutions: Convolutions) -> Self {
        let tuning = Tuning { convolutions, ..Tuning::default() };
        Self {
            backend: Backend::Cudnn,
            precision,
            tuning,
            without_cudnn: false,
            memory_limit: None,
            build: true,
            checked: None,
            overflowing_samples: Vec::new(),
            notes: RefCell::default(),
        }
    }

    fn open(&self, graph: &Graph) -> Result<(Box<dyn Engine>, Artefact)> {
        let opened = self.open_despite_wrong_kernels(graph);
        assert!(!self.noted("gave wrong results"), "{}", self.notes.take());
        opened
    }

    fn open_despite_wrong_kernels(&self, graph: &Graph) -> Result<(Box<dyn Engine>, Artefact)> {
        self.prepare(&mut Runtime::default(), graph)
    }

    fn prepare(&self, runtime: &mut Runtime, graph: &Graph) -> Result<(Box<dyn Engine>, Artefact)> {
        runtime.prepare(&Setup {
            network: &Network::Graph(graph.clone()),
            hash: &report::sha256(format!("{:?} {:?}", graph.inputs(), graph.nodes()).as_bytes()),
            without_cudnn: self.without_cudnn,
            backend: self.backend,
            precision: self.precision,
            device: 0,
            memory_limit: self.memory_limit,
            tuning: self.tuning.clone(),
            cache: cache(),
            build: self.build,
            checked: self.checked.as_deref(),
            overflowing_samples: &self.overflowing_samples,
            status: &|status| {
                if let Status::Note(note) | Status::Remaking(note) | Status::WrongKernel(note) = status {
                    *self.notes.borrow_mut() += &format!("{note}\n");
                }
            },
        })
    }

    fn noted(&self, text: &str) -> bool {
        self.notes.borrow().contains(text)
    }

    fn infer(&self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.open(graph)?.0.infer(inputs.to_vec())
    }

    fn tolerance(&self) -> f32 {
        if self.precision == Precision::Fp16 { cases::FP16 } else { cases::FP32 }
    }

    /// Opens `graph`, holds it to the reference interpreter, and gives each layer's method.
    fn check(&self, graph: &Graph) -> (String, Artefact) {
        let (mut backend, artefact) = self.open(graph).unwrap();
        let inputs = [noise(&graph.inputs()[0].shape, 1.0)];
        let (actual, expected) =
            (backend.infer(inputs.to_vec()).unwrap(), reference::run(graph, &inputs).unwrap());
        cases::compare(graph.outputs(), &actual, &expected, self.tolerance()).unwrap();
        (backend.layers().unwrap().into_iter().map(|layer| layer.work.method + "\n").collect(), artefact)
    }
}

fn pick<T: Copy, const N: usize>(random: &mut fastrand::Rng, among: [T; N]) -> T {
    among[random.usize(..N)]
}

/// Two branches, a 3x3 and a 1x1 convolution with ReLU, joined as in a fire module.
fn fire(depth: usize, filters: usize, side: usize) -> Graph {
    let mut b = Builder::default();
    let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, depth, side, side] });
    let branches = [(3, filters), (1, 8)].map(|(taps, filters)| {
        b.set_name(&format!("expand{taps}"));
        let weights = b.tensor(noise(&[filters, depth, taps, taps], 1.0 / (depth as f32).sqrt()));
        let bias = b.tensor(noise(&[filters], 1.0));
        let window = Window { before: [taps / 2; 2], after: [taps / 2; 2], ..Window::dense([taps; 2]) };
        let y = b.push(Op::Conv { window, groups: 1 }, &[x, weights, bias]).unwrap();
        b.unary(Unary::Relu, y).unwrap()
    });
    let joined = b.push(Op::Concat { axis: 1 }, &branches).unwrap();
    let y = b.unary(Unary::Neg, joined).unwrap();
    b.output("y", Element::Float32, y);
    b.finish()
}
