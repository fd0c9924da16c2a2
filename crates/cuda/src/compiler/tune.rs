//! Chooses each convolution's method by timing them on this GPU.

use report::{Kind, Result, error};

use super::Target;
use super::calls::{self, Constants, Loader};
use super::ir::{Conv, Head, Memory, Schedule, Step};
use super::method::{self, Method};
use super::trial::Trial;
use super::view::View;
use crate::{Convolutions, Setup, Status};

/// The part of the convolutions' time that cuDNN must save on a GPU with so much `memory`. Loading it costs
/// a Nano about 400 MiB and 4 seconds at every start, which makes this backend heavier than TensorRT.
fn worth_loading(memory: u64) -> f32 {
    if memory <= 4 << 30 { 0.25 } else { 0.1 }
}

/// A saving that is passed up, and at least this large, is told to the user.
const WORTH_TELLING: f32 = 0.05;

/// The most scratch memory that a method may ask for.
const MAX_SCRATCH: u64 = 256 << 20;

/// Convolutions that are alike in all but their weights and addresses.
struct Family<'a> {
    step: &'a Step,
    conv: &'a Conv,
    members: Vec<usize>,
    candidates: Vec<Method>,
    /// The milliseconds of each candidate that worked.
    times: Vec<(Method, f32)>,
}

impl Family<'_> {
    /// The fastest method of cuDNN's, or of ours, or of all.
    fn best(&self, cudnn: Option<bool>) -> Option<(Method, f32)> {
        let eligible = self
            .times
            .iter()
            .filter(|(method, _)| cudnn.is_none_or(|cudnn| cudnn == matches!(method, Method::Cudnn { .. })));
        eligible.copied().min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

fn signature(step: &Step, conv: &Conv) -> String {
    let form = |view: &View| (view.element, view.offset % 16, view.shape.clone(), view.strides.clone());
    format!(
        "{:?}",
        (conv.window, conv.groups, &step.epilogue.ops, step.views().map(form).collect::<Vec<_>>())
    )
}

/// A method for each step that is a convolution. `reserved` bytes of the memory limit are spoken for.
pub(super) fn choose(
    schedule: &Schedule,
    target: &Target,
    loader: &mut Loader,
    reserved: u64,
    setup: &Setup,
) -> Result<Vec<Option<Method>>> {
    let allowed = setup.tuning.convolutions;
    let likeliest = matches!(allowed, Convolutions::Auto | Convolutions::Fastest);
    let mut families: Vec<Family> = Vec::new();
    let mut signatures: Vec<String> = Vec::new();
    let mut actions = Vec::new();
    for (index, step) in schedule.steps.iter().enumerate() {
        let Head::Conv(conv) = &step.head else {
            actions.extend(method::actions(step, None, target));
            continue;
        };
        let signature = signature(step, conv);
        if let Some(known) = signatures.iter().position(|known| *known == signature) {
            families[known].members.push(index);
            continue;
        }
        let mut candidates = method::own(step, conv, target, allowed == Convolutions::All);
        if allowed == Convolutions::Cudnn {
            candidates.truncate(1);
        }
        if loader.cudnn.is_some() && (!likeliest || candidates != [Method::Dot]) {
            candidates.extend(method::cudnn(step, conv, target));
        }
        actions.extend(candidates.iter().flat_map(|&method| method::actions(step, Some(method), target)));
        signatures.push(signature);
        families.push(Family { step, conv, members: vec![index], candidates, times: Vec::new() });
    }
    (setup.status)(Status::Step(&format!("compiling kernels ({})", setup.precision)));
    loader.compiler.compile(calls::kernels(&actions))?;

    (setup.status)(Status::Step(&format!("timing {}", report::count(families.len(), "convolution"))));
    let max_scratch =
        loader.gpu.headroom().map_or(MAX_SCRATCH, |left| left.saturating_sub(reserved) / 2).min(MAX_SCRATCH);
    let (max_scratch, count) = (max_scratch.min(loader.gpu.free_memory()? / 4), families.len());
    for (index, family) in families.iter_mut().enumerate() {
        (setup.status)(Status::Update(&format!("timing convolution {} of {count}", index + 1)));
        let timed = measure(family, &schedule.memory, target, loader, max_scratch, setup);
        timed.map_err(|error| error.within(format!("layer `{}`", family.step.name)))?;
    }

    let total = |cudnn| {
        families
            .iter()
            .map(|family| family.best(cudnn).map_or(f32::MAX, |best| best.1 * family.members.len() as f32))
            .sum::<f32>()
    };
    let saving = 1.0 - total(None) / total(Some(false));
    let wanted = match allowed {
        Convolutions::Cudnn => Some(true),
        Convolutions::Auto if saving < worth_loading(loader.gpu.device().memory) => Some(false),
        _ => None,
    };
    if wanted == Some(false) && saving >= WORTH_TELLING {
        (setup.status)(Status::Note(&format!(
            "cuDNN would save {:.0}% of the convolutions' time, but is left out for a quick start and less \
             memory; jrun's `--convolutions fastest` takes it",
            100.0 * saving
        )));
    }
    let mut methods = vec![None; schedule.steps.len()];
    for family in &families {
        let best = family.best(wanted).or(family.best(None)).map(|(method, _)| method);
        family.members.iter().for_each(|&member| methods[member] = best);
    }
    Ok(methods)
}

fn measure(
    family: &mut Family,
    memory: &[Memory],
    target: &Target,
    loader: &mut Loader,
    max_scratch: u64,
    setup: &Setup,
) -> Result<()> {
    let (gpu, name) = (loader.gpu, &family.step.name);
    let (trial, mut constants) = (Trial::new(gpu, family.step, family.conv, memory)?, Constants::new());
    let mut scratch = gpu.allocate(0, "tuning")?;
    for &method in &family.candidates {
        let is_cudnn = matches!(method, Method::Cudnn { .. });
        let mut attempt = || {
            let mut calls =
                loader.load(&trial.step, method::actions(&trial.step, Some(method), target), false)?;
            if calls.scratch() as u64 > max_scratch {
                return Ok(None);
            }
            if calls.scratch() > scratch.size() {
                scratch = gpu.allocate(0, "tuning")?;
                scratch = gpu.allocate(calls.scratch(), "tuning")?;
            }
            loader.bind(&mut calls, &trial.step, &trial.addresses, scratch.address(), &mut constants)?;
            gpu.fill(scratch.address(), 0xff, calls.scratch())?;
            if trial.passes(gpu, || calls.enqueue())? {
                return calls::time(gpu, !setup.tuning.no_cuda_graph, || calls.enqueue()).map(Some);
            } else if !is_cudnn {
                (setup.status)(Status::WrongKernel(&format!(
                    "layer `{name}`: the kernel `{method}` gave wrong results and is not used"
                )));
            }
            Ok(None)
        };
        match attempt() {
            Ok(time) => family.times.extend(time.map(|ms| (method, ms))),
            // cuDNN refuses many combinations, in several ways. That is harmless if the GPU still works.
            Err(error) if is_cudnn || error.kind == Kind::OutOfMemory && !family.times.is_empty() => {
                gpu.wait().map_err(|_| error.within(method))?
            }
            Err(error) => return Err(error.within(method)),
        }
    }
    if setup.tuning.convolutions == Convolutions::All {
        let times: Vec<String> =
            family.times.iter().map(|(method, ms)| format!("{method}: {:.1}", ms * 1e3)).collect();
        let (x, y, kernel) =
            (&family.step.inputs[0].shape, &family.step.out.shape, family.conv.window.kernel);
        (setup.status)(Status::Note(&format!(
            "`{name}` {x:?} to {y:?} by {kernel:?}, in microseconds: {}",
            times.join("; ")
        )));
    }
    match family.times.is_empty() {
        true if target.half => {
            Err(error!(NotFinite, "no method gives right results in fp16").hint("use `--precision fp32`"))
        }
        true => Err(error!(Failed, "no method gives right results")),
        false => Ok(()),
    }
}
