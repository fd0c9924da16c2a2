//! A detector's kernels pick what the CPU picks from the same outputs.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use engine::device::{Binding, Buffer, Device, Memory, Plan};
use engine::{Engine, Precision::Fp32};
use graph::Tensor;
use jdeploy_cuda::{Convolutions, Transfer};
use pipeline::Pipeline;
use report::Result;
use tasks::Input;
use tasks::parameters::{Parameter, Parameters};
use testkit::emulator::{NANO, XAVIER};

use crate::pictures::picture;
use crate::{Opener, on, recipes};

/// A buffer that counts how often the host reads it.
struct Counted(Buffer, Rc<Cell<usize>>);

impl Memory for Counted {
    fn address(&self) -> u64 {
        self.0.address()
    }

    fn write(&self, _: usize, _: &[u8]) -> Result<()> {
        unreachable!("the host writes no output")
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.1.set(self.1.get() + 1);
        self.0.read(offset, bytes)
    }
}

/// A GPU engine whose plan counts how often its outputs are fetched.
struct Watched(Box<dyn Engine>, Vec<Binding>);

impl Watched {
    fn new(engine: Box<dyn Engine>, fetches: &Rc<Cell<usize>>) -> Self {
        let counted = |Binding { port, buffer }: &Binding| Binding {
            port: port.clone(),
            buffer: Buffer::new(Counted(buffer.clone(), fetches.clone()), buffer.size()),
        };
        let outputs = engine.plan().unwrap().outputs().iter().map(counted).collect();
        Self(engine, outputs)
    }
}

impl Engine for Watched {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        self.0.set_inputs(inputs)
    }

    fn run(&mut self) -> Result<()> {
        self.0.run()
    }

    fn outputs(&mut self, count: usize) -> Result<Vec<Tensor>> {
        self.0.outputs(count)
    }

    fn plan(&self) -> Option<&dyn Plan> {
        Some(self)
    }
}

impl Plan for Watched {
    fn device(&self) -> Rc<dyn Device> {
        self.0.plan().unwrap().device()
    }

    fn inputs(&self) -> &[Binding] {
        self.0.plan().unwrap().inputs()
    }

    fn outputs(&self) -> &[Binding] {
        &self.1
    }

    fn enqueue(&self) -> Result<()> {
        self.0.plan().unwrap().enqueue()
    }
}

/// Gives the outputs that it has been handed.
struct Replayed(Rc<RefCell<Vec<Tensor>>>);

impl Engine for Replayed {
    fn set_inputs(&mut self, _: Vec<Tensor>) -> Result<()> {
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        Ok(())
    }

    fn outputs(&mut self, _: usize) -> Result<Vec<Tensor>> {
        Ok(self.0.borrow().clone())
    }
}

fn agree(transfer: Transfer) {
    let mut opener = Opener::new(Fp32, Convolutions::Own);
    opener.tuning.transfer = transfer;
    let mut left_to_the_host = Vec::new();
    for (name, graph, interface) in recipes::detectors() {
        let (fetches, outputs) = (Rc::default(), Rc::default());
        let engines: [Box<dyn Engine>; 2] = [
            Box::new(Watched::new(opener.open(&graph).unwrap().0, &fetches)),
            Box::new(Replayed(Rc::clone(&outputs))),
        ];
        let [mut gpu, mut cpu] =
            engines.map(|engine| Pipeline::of_model(interface.clone(), engine, Fp32).unwrap());
        let mut counts = Vec::new();
        // A picture of one pixel gives every candidate the same scores.
        for (words, size) in [
            ("", (20, 16)),
            ("max-detections=5", (170, 101)),
            ("threshold=0.6 iou=0.3 classes=0", (33, 90)),
            ("threshold=0 iou=1", (21, 17)),
            ("iou=0.9 max-detections=40", (23, 17)),
            ("threshold=1", (21, 17)),
            ("threshold=0 max-detections=3", (1, 1)),
        ] {
            let (mut parameters, picture) = (Parameters::default(), picture(size.0, size.1));
            for (key, value) in words.split_whitespace().filter_map(|word| word.split_once('=')) {
                parameters.set(Parameter::all().iter().find(|own| own.name == key).unwrap(), value).unwrap();
            }
            let input = Input::Frame(picture.frame());
            fetches.set(0);
            let actual = gpu.predict(input, &parameters).unwrap();
            left_to_the_host.extend((fetches.get() > 0).then(|| format!("{name}: {words}")));
            outputs.replace(gpu.engine().unwrap().outputs(usize::MAX).unwrap());
            let expected = cpu.predict(input, &parameters).unwrap();
            assert!(
                actual.json() == expected.json(),
                "{name}, {words}:\n{}\n{}",
                actual.json(),
                expected.json()
            );
            counts.push(actual.detections().unwrap().len());
        }
        assert!(counts[0] > 0 && counts[3] > 32 && counts[5] == 0, "{name}: {counts:?}");
    }
    // Only these have more pairs, or larger masks, than there is room for.
    let crowded = [
        "pairs: threshold=0 iou=1",
        "pairs: threshold=0 max-detections=3",
        "masks: ",
        "masks: threshold=0 iou=1",
        "cropped masks: threshold=0 iou=1",
    ];
    assert_eq!(left_to_the_host, crowded);
}

#[test]
fn with_copied_results() {
    on(NANO, || [Transfer::Copy, Transfer::Staged].into_iter().for_each(agree));
}

#[test]
fn with_mapped_results() {
    on(XAVIER, || agree(Transfer::Mapped));
}
