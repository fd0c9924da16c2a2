//! The check, against engines with a planted fault.

use engine::{Cpu, Engine, Precision};
use graph::export::{self, Format};
use graph::{Binary, Builder, Element, Graph, Op, Tensor, Unary, ValueId, Window};
use jdeploy_pipeline::Pipeline;
use jdeploy_pipeline::check::{Checks, Reference};
use report::Result;
use tasks::Model;
use tasks::check::{Agreement, Tolerance};
use vision::Picture;

use testkit::folder::{Folder, port, refused};

/// Changes the outputs of a graph.
type Fault = fn(&mut [Tensor]);

struct Faulty(Cpu, Fault);

impl Engine for Faulty {
    fn set_inputs(&mut self, inputs: Vec<Tensor>) -> Result<()> {
        self.0.set_inputs(inputs)
    }

    fn run(&mut self) -> Result<()> {
        self.0.run()
    }

    fn outputs(&mut self, count: usize) -> Result<Vec<Tensor>> {
        let mut outputs = self.0.outputs(usize::MAX)?;
        self.1(&mut outputs);
        outputs.truncate(count);
        Ok(outputs)
    }
}

/// Checks `model` in fp16's wide limits. `fault` spoils its engine, and `inner` the one for the scores behind.
fn check(model: &Model, fault: Fault, inner: Fault) -> Result<Agreement> {
    let graph = model.network.graph().unwrap();
    let engine = Box::new(Faulty(Cpu::new(graph)?, fault));
    let mut pipeline = Pipeline::of_model(model.interface.clone(), engine, Precision::Fp16)?;
    let interface = pipeline.interface().clone();
    let mut checks = Checks::new(&interface, vec![interface.example(Picture::built_in)], Reference::Cpu);
    checks.add_stage(Some(graph))?;
    checks.add_scores(0, graph)?;
    let prepare = |graph: Graph| Ok(Box::new(Faulty(Cpu::new(&graph)?, inner)) as Box<dyn Engine>);
    let limits = Tolerance::new(Precision::Fp16, false);
    Ok(checks.of(0).run(&mut pipeline.stages()[0], graph, limits, &prepare)?.remove(0))
}

const SOUND: Fault = |_| ();

/// Scores of three classes, among which the background leads by far on every picture.
fn background(b: &mut Builder, x: ValueId) -> Result<ValueId> {
    let weights = b.tensor(Tensor::new([3, 3, 1, 1], vec![0.0, 0.0, 0.0, 1.0, -1.0, 0.5, -1.0, 0.5, 1.0]));
    let bias = b.tensor(Tensor::new([3], vec![40.0, 0.0, 0.0]));
    b.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[x, weights, bias])
}

/// Shifts the last class's scores by far too little to change the mask or the norm of all three.
const SHIFTED: Fault = |outputs| outputs[0].data[2 * 48..].iter_mut().for_each(|score| *score += 0.5);

#[test]
fn wrong_scores_behind_a_mask_of_all_background_are_stopped() {
    let logits = Folder::with(&[1, 3, 6, 8], background).load("preset = 'unit'").unwrap();
    let sound = check(&logits, SOUND, SOUND).unwrap();
    assert_eq!(
        (sound.degeneracy.as_deref(), sound.mask, sound.scores),
        (Some("one class everywhere"), Some(1.0), Some(0.0))
    );
    refused(
        check(&logits, SHIFTED, SOUND),
        "100.00% of mask pixels equal; one class everywhere, so each channel's",
    );

    for last in [Op::Softmax { axis: 1 }, Op::ArgMax { axis: 1 }] {
        let folder =
            Folder::with(&[1, 3, 6, 8], |b, x| background(b, x).and_then(|scores| b.push(last, &[scores])));
        let model = folder.load("preset = 'unit'").unwrap();
        assert_eq!(check(&model, SOUND, SOUND).unwrap().scores, Some(0.0));
        refused(check(&model, SOUND, SHIFTED), "each channel's scores: within 5.0e-1");
    }
}

#[test]
fn a_constant_output_is_judged_by_what_lies_behind_it() {
    let dead = |b: &mut Builder, x| {
        let scores = background(b, x)?;
        let low = b.with_number(Binary::Sub, scores, 100.0)?;
        let mean = b.reduce(graph::Reduction::Mean, low, &[1])?;
        b.unary(Unary::Relu, mean)
    };
    let model = Folder::with(&[1, 3, 6, 8], dead).load("preset = 'unit'").unwrap();
    assert_eq!(check(&model, SOUND, SOUND).unwrap().degeneracy.as_deref(), Some("a constant output"));
    refused(check(&model, SOUND, |outputs| outputs[0].data.fill(-1.0)), "a constant output, so");
}

#[test]
fn a_picture_that_exercises_the_model_needs_no_scores() {
    let model = Folder::with(&[1, 3, 6, 8], |_, x| Ok(x)).load("mean = [147, 111, 87]\nstd = 1").unwrap();
    let agreement = check(&model, SOUND, SOUND).unwrap();
    assert_eq!((agreement.degeneracy, agreement.scores), (None, None));
}

#[test]
fn a_wrong_value_in_a_second_output_is_stopped() {
    for (input, flags) in [(&[1, 3, 96, 128][..], "task = 'segment'\npreset = 'unit'"), (&[4, 5], "")] {
        let mut b = Builder::default();
        let x = b.input(port("x", input));
        let (twice, position) =
            (b.with_number(Binary::Mul, x, 2.0).unwrap(), b.push(Op::ArgMax { axis: 1 }, &[x]).unwrap());
        b.output("first", Element::Float32, x);
        b.output("second", Element::Float32, twice);
        b.output("third", Element::Int64, position);
        let folder = Folder::shaped(&[1], &[1]);
        folder.write("m.onnx", export::write(&b.finish(), Format::STORED).bytes);
        let model = folder.load(flags).unwrap();
        assert!(
            check(&model, SOUND, SOUND)
                .unwrap()
                .to_string()
                .contains("`second` identical, 100.00% of `third` equal")
        );
        refused(check(&model, |outputs| outputs[1].data[3] += 1.5, SOUND), "its answer differs");
        refused(check(&model, |outputs| outputs[1].data[3] = f32::NAN, SOUND), "NaN");
        refused(
            check(&model, |outputs| outputs[2].data.iter_mut().step_by(50).for_each(|at| *at += 1.0), SOUND),
            "its answer differs",
        );
    }
}
