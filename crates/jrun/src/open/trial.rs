//! Prepares one stage on one backend in one precision, and checks its answers.

use std::cell::RefCell;
use std::path::Path;
use std::time::Instant;

use board::protocol::{Event, Phase};
use cuda::Runtime;
use engine::{Backend, Network, Precision};
use graph::{Graph, Tensor};
use pipeline::Stage;
use pipeline::check::{Case, Check, Checks, Prepare, Reference};
use release::manifest::{Batch, Candidate, Verdict};
use release::store::{Release, Store};
use report::{Kind, Result};
use tasks::Sample;
use tasks::check::{Agreement, Tolerance};

use super::engines::Engines;
use super::model::{Origin, ReadModel};
use super::order::TrialOrder;

/// Runs the trial whose JSON is `order` in this child process, and replies.
#[cfg(feature = "cli")]
pub fn work(order: &str, model: &Path) -> bool {
    super::child::yield_to_others();
    let order = report::Context::context(serde_json::from_str(order), Kind::Usage, "the order is damaged");
    let mut open = None;
    let say = |event: Event| _ = event.send();
    Event::done(order.and_then(|order| attempt(&order, model, &Store::locate()?, &mut open, &say))).send()
}

/// Prepares and checks `order` in this process.
/// The engine is left in `open`, so that the caller can reply before a crash in its teardown could prevent that.
pub fn attempt(
    order: &TrialOrder,
    path: &Path,
    store: &Store,
    open: &mut Option<Stage>,
    say: &dyn Fn(Event),
) -> Result<Verdict> {
    say(Event::Phase(Phase::Preparing));
    let origin = if order.deployed {
        Origin::Release(Box::new(Release::open(path)?))
    } else {
        Origin::File(path.to_owned())
    };
    let model = ReadModel::read(&origin, &order.reading)?;
    let mut attempt_with = |overflowing_samples: &[Vec<Tensor>]| {
        let runtime = &mut Runtime::default();
        prepare_and_check(
            Engines { order, model: &model, store, runtime, overflowing_samples, say },
            &origin,
            open,
        )
    };
    // If fp16 overflows, our kernels get a second try, with the check's inputs to find the layers that need fp32.
    let can_mix = (order.backend, order.precision) == (Backend::Cudnn, Precision::Fp16) && order.is_checked();
    match attempt_with(&[]) {
        Err(error) if error.kind == Kind::NotFinite && can_mix => {
            let (samples, cases) = cases(order, &origin, &model)?;
            let stage = &model.interface.stages[order.stage].model;
            let inputs =
                cases.iter().map(|case| case.input.tensors(&model.interface, stage, &samples, Vec::new()));
            attempt_with(&inputs.collect::<Result<Vec<_>>>()?)
        }
        result => result,
    }
}

fn prepare_and_check(mut engines: Engines, origin: &Origin, open: &mut Option<Stage>) -> Result<Verdict> {
    let Engines { order, model, say, .. } = engines;
    // An earlier attempt's networks give their memory back first.
    *open = None;
    let start = Instant::now();
    let (stage, mut batches, built) = engines.build()?;
    let stage = open.insert(stage);
    let prepare_s = start.elapsed().as_secs_f64();
    let mut checks = Vec::new();
    if order.is_checked() {
        say(Event::Step("checking its answers".into()));
        let engines = RefCell::new(engines);
        let prepare = |inner: Graph| {
            say(Event::Step("checking the scores behind its answers".into()));
            Ok(engines.borrow_mut().engine(&Network::Graph(inner), None)?.0)
        };
        checks = run_checks(order, origin, model, stage, &prepare)?;
    }
    let TrialOrder { backend, precision, .. } = *order;
    let mut compared = Vec::new();
    if order.timed {
        say(Event::Update("timing it".into()));
        // Backends are compared by their time for each picture at the largest batch size.
        let largest = stage.networks().last_mut().expect("a stage has a network");
        let network_ms = largest.engine.latency()?.map(|ms| ms / largest.batch as f32);
        compared.push(Candidate { backend, version: None, precision: Some(precision), network_ms });
    }
    let Batch { artefact, fingerprint, .. } = batches.remove(0);
    Ok(Verdict {
        backend,
        precision,
        artefact,
        fingerprint,
        built,
        prepare_s,
        checks,
        passed_over: Vec::new(),
        compared,
        batches,
    })
}

/// What the stage of `order` is checked on, and what it must give.
fn cases(order: &TrialOrder, origin: &Origin, model: &ReadModel) -> Result<(Vec<Sample>, Vec<Case>)> {
    let pipeline = &model.interface;
    let graph = model.networks[order.stage].graph();
    Ok(match origin {
        Origin::Release(release) => (release.samples()?, release.cases(order.stage)?),
        Origin::File(path) => {
            let reference =
                if order.backend == Backend::Cpu { Reference::Interpreter } else { Reference::Cpu };
            let mut checks = Checks::new(
                pipeline,
                vec![pipeline.example(|| vision::catalog::check_picture(path))],
                reference,
            );
            model.networks[..=order.stage]
                .iter()
                .try_for_each(|network| checks.add_stage(network.graph()))?;
            if let Some(graph) = graph
                && checks.of(order.stage).degeneracy(&pipeline.stages[order.stage].model)?.is_some()
            {
                checks.add_scores(order.stage, graph)?;
            }
            (checks.samples, checks.stages.swap_remove(order.stage))
        }
    })
}

fn run_checks(
    order: &TrialOrder,
    origin: &Origin,
    model: &ReadModel,
    stage: &mut Stage,
    prepare: Prepare,
) -> Result<Vec<Agreement>> {
    let (samples, cases) = cases(order, origin, model)?;
    let check = Check { pipeline: &model.interface, samples: &samples, cases: &cases };
    match model.networks[order.stage].graph() {
        Some(graph) => {
            check.run(stage, graph, Tolerance::new(order.precision, graph.is_quantised()), prepare)
        }
        None => check.run_unchecked(stage).map(|()| Vec::new()),
    }
}
