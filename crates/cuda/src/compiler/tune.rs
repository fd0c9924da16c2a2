//! Chooses each convolution's method, and the chains that run as one kernel, by timing them on this GPU.

use std::collections::{BTreeSet, HashMap};

use report::{Kind, Result};

use super::calls::{self, Loader};
use super::ir::{Head, Schedule, Step};
use super::method::{self, Method};
use super::specimen::Contents;
use super::timer::{Timer, Times};
use super::view::View;
use super::{Target, chains};
use crate::{Convolutions, Setup, Status};

/// The fraction of the convolutions' time that cuDNN must save to be loaded, on a GPU with `memory` bytes.
/// Loading it costs a Nano about 400 MiB and 4 seconds at every start, which makes this backend heavier than TensorRT.
fn worth_loading(memory: u64) -> f32 {
    if memory <= 4 << 30 { 0.25 } else { 0.1 }
}

/// If cuDNN is left out though it would save at least this fraction, the user gets a note.
const WORTH_TELLING: f32 = 0.05;

/// The most scratch memory that a method may ask for.
const MAX_SCRATCH: u64 = 256 << 20;

/// Chains that are alike in all but their weights and addresses. Only the first is timed, and stands for them all.
struct Class {
    /// The positions of each chain's steps.
    members: Vec<Vec<usize>>,
    candidates: Vec<Method>,
}

/// A key that is equal for chains that differ only in their weights and addresses.
fn signature(chain: &[&Step]) -> String {
    let form = |view: &View| (view.element, view.offset % 16, view.shape.clone(), view.strides.clone());
    let describe = |step: &&Step| {
        let head = match &step.head {
            Head::Conv(conv) => format!("{:?} {}", conv.window, conv.groups),
            Head::Other(op) => format!("{op:?}"),
            _ => step.operation(),
        };
        format!("{head} {:?} {:?}\n", step.epilogue.ops, step.views().map(form).collect::<Vec<_>>())
    };
    chain.iter().map(describe).collect()
}

/// Groups `chains` by signature, and drops the groups that have no `candidates`.
fn classes(
    schedule: &Schedule,
    chains: impl IntoIterator<Item = Vec<usize>>,
    candidates: impl Fn(&[&Step]) -> Vec<Method>,
) -> Vec<Class> {
    let mut classes: Vec<Class> = Vec::new();
    let mut by_signature = HashMap::new();
    for positions in chains {
        let chain = schedule.chain(&positions);
        let index = *by_signature.entry(signature(&chain)).or_insert_with(|| {
            classes.push(Class { members: Vec::new(), candidates: candidates(&chain) });
            classes.len() - 1
        });
        classes[index].members.push(positions);
    }
    classes.retain(|class| !class.candidates.is_empty());
    classes
}

/// The methods that the user allows for a step on its own. Only a convolution has any.
fn allowed_methods(step: &Step, target: &Target, allowed: Convolutions, has_cudnn: bool) -> Vec<Method> {
    let Some(conv) = step.conv() else { return Vec::new() };
    let mut candidates = method::native(step, conv, target, allowed == Convolutions::All);
    if allowed == Convolutions::Cudnn {
        candidates.truncate(1);
    }
    let likeliest_only = matches!(allowed, Convolutions::Auto | Convolutions::Fastest);
    if has_cudnn && !(likeliest_only && candidates == [Method::Dot]) {
        candidates.extend(method::cudnn(step, conv, target));
    }
    candidates
}

/// Whether a plan prefers our convolutions or cuDNN's, where a step has both.
#[derive(Clone, Copy)]
enum Preference {
    Native,
    Cudnn,
    Fastest,
}

/// A method for a chain, and the milliseconds that it saves against our fastest methods for its steps.
struct Saving<'a> {
    positions: &'a [usize],
    method: Method,
    ms: f32,
}

/// The savings that gain most together, of which no two share a step.
///
/// Chains that overlap lie along one path of steps. So this is weighted interval scheduling, path by path.
fn best_combination<'s, 'a>(savings: &'s [Saving<'a>], gain: impl Fn(&Saving) -> f32) -> Vec<&'s Saving<'a>> {
    let links = savings.iter().flat_map(|saving| saving.positions.windows(2));
    let previous: HashMap<usize, usize> = links.map(|link| (link[1], link[0])).collect();
    let steps: BTreeSet<usize> = savings.iter().flat_map(|saving| saving.positions).copied().collect();
    // For each step, the best combination along its path up to it, and that combination's gain.
    let mut best: HashMap<usize, (f32, Vec<&Saving>)> = HashMap::new();
    for &step in &steps {
        let before =
            |step: usize| previous.get(&step).map_or((0.0, Vec::new()), |earlier| best[earlier].clone());
        let mut best_here = before(step);
        for saving in savings.iter().filter(|saving| saving.positions.last() == Some(&step)) {
            let (earlier_gain, mut taken) = before(saving.positions[0]);
            if earlier_gain + gain(saving) > best_here.0 {
                taken.push(saving);
                best_here = (earlier_gain + gain(saving), taken);
            }
        }
        best.insert(step, best_here);
    }
    let is_end = |step: &&usize| !previous.values().any(|earlier| earlier == *step);
    steps.iter().filter(is_end).flat_map(|end| best[end].1.clone()).collect()
}

/// The times that tuning measured.
struct Measurements<'a> {
    /// The times of each step's methods.
    times: Vec<Times>,
    savings: Vec<Saving<'a>>,
}

impl Measurements<'_> {
    /// The fastest method of `step` and its time, among those of the preferred kind if there are any.
    /// `None` if no method of the step was timed.
    fn best(&self, step: usize, preference: Preference) -> Option<(Method, f32)> {
        let is_passed_over = |method: Method| match preference {
            Preference::Native => method.is_cudnn(),
            Preference::Cudnn => !method.is_cudnn(),
            Preference::Fastest => false,
        };
        let times = self.times[step].iter().copied();
        times.min_by(|a, b| is_passed_over(a.0).cmp(&is_passed_over(b.0)).then(a.1.total_cmp(&b.1)))
    }

    /// The total milliseconds of `steps`, each with its best method under `preference`.
    fn ms(&self, steps: impl IntoIterator<Item = usize>, preference: Preference) -> f32 {
        steps.into_iter().filter_map(|step| self.best(step, preference)).map(|(_, ms)| ms).sum()
    }

    /// The methods for all steps under `preference`, with a fused chain's method at the index of its last step.
    /// Also returns the milliseconds of all convolutions, less what the fused chains save.
    fn plan(&self, preference: Preference) -> (Vec<Option<Method>>, f32) {
        let steps = 0..self.times.len();
        let mut total = self.ms(steps.clone(), preference);
        let mut methods: Vec<_> = steps.map(|step| self.best(step, preference).map(|best| best.0)).collect();
        // A saving was measured against our own methods, so correct it for the methods that are preferred here.
        let gain = |saving: &Saving| {
            let steps = || saving.positions.iter().copied();
            saving.ms + self.ms(steps(), preference) - self.ms(steps(), Preference::Native)
        };
        for saving in best_combination(&self.savings, gain) {
            for &step in saving.positions {
                methods[step] = None;
            }
            methods[saving.positions[saving.positions.len() - 1]] = Some(saving.method);
            total -= gain(saving);
        }
        (methods, total)
    }
}

/// Times the candidates of each class of `convolutions`, and then those of each class of `fusions`.
fn measure<'a>(
    schedule: &Schedule,
    convolutions: &[Class],
    fusions: &'a [Class],
    timer: &mut Timer,
) -> Result<Measurements<'a>> {
    let status = timer.setup.status;
    let in_layer = |error: report::Error, step: &Step| error.within(format!("layer `{}`", step.name));
    let mut measured = Measurements { times: vec![Times::new(); schedule.steps.len()], savings: Vec::new() };
    status(Status::Step(&format!("timing {}", report::count(convolutions.len(), "convolution"))));
    for (index, class) in convolutions.iter().enumerate() {
        status(Status::Update(&format!("timing convolution {} of {}", index + 1, convolutions.len())));
        let step = &schedule.steps[class.members[0][0]];
        let conv = step.conv().expect("only convolutions have candidates");
        let times =
            timer.convolution(step, conv, &class.candidates).map_err(|error| in_layer(error, step))?;
        class.members.iter().for_each(|member| measured.times[member[0]].clone_from(&times));
    }
    for (index, class) in fusions.iter().enumerate() {
        status(Status::Update(&format!("timing fusion {} of {}", index + 1, fusions.len())));
        let chain = schedule.chain(&class.members[0]);
        let best_native = |&step: &usize| measured.best(step, Preference::Native).map(|best| best.0);
        let unfused: Vec<_> = class.members[0].iter().map(best_native).collect();
        match timer.chain(&chain, &unfused, &class.candidates) {
            Ok(Some((method, ms))) => {
                measured.savings.extend(class.members.iter().map(|positions| Saving {
                    positions,
                    method,
                    ms,
                }));
            }
            // A chain's tensors take more memory than any one step's, and the steps can run on their own.
            Err(error) if error.kind != Kind::OutOfMemory => return Err(in_layer(error, chain[0])),
            _ => {}
        }
    }
    Ok(measured)
}

/// Chooses a method for each step that takes one.
/// `reserved` bytes of the memory limit are kept for the network's weights and activations.
pub(super) fn choose(
    schedule: &Schedule,
    target: &Target,
    loader: &mut Loader,
    reserved: u64,
    setup: &Setup,
) -> Result<Vec<Option<Method>>> {
    let gpu = loader.gpu;
    let allowed = setup.tuning.convolutions;
    let has_cudnn = loader.cudnn.is_some();
    let singles = (0..schedule.steps.len()).map(|step| vec![step]);
    let convolutions =
        classes(schedule, singles, |chain| allowed_methods(chain[0], target, allowed, has_cudnn));
    let fusions = classes(schedule, chains::all(schedule), |chain| match allowed {
        Convolutions::Cudnn => Vec::new(),
        _ => chains::candidates(chain, target, allowed == Convolutions::All),
    });

    let untuned = schedule.steps.iter().filter(|step| step.conv().is_none());
    let mut actions: Vec<_> = untuned.flat_map(|step| method::actions(&[step], None, target)).collect();
    for class in convolutions.iter().chain(&fusions) {
        let chain = schedule.chain(&class.members[0]);
        actions.extend(
            class.candidates.iter().flat_map(|&method| method::actions(&chain, Some(method), target)),
        );
    }
    (setup.status)(Status::Step(&format!("compiling kernels ({})", setup.precision)));
    loader.compiler.compile(calls::kernels(&actions))?;

    // Scratch memory may take half of what the memory limit leaves, and a quarter of the GPU's free memory.
    let within_limit = gpu.headroom().map_or(u64::MAX, |left| left.saturating_sub(reserved) / 2);
    let max_scratch = MAX_SCRATCH.min(within_limit).min(gpu.free_memory()? / 4);
    let mut timer = Timer { loader, target, setup, contents: Contents::new(&schedule.memory), max_scratch };
    let measured = measure(schedule, &convolutions, &fusions, &mut timer)?;

    let (native, native_ms) = measured.plan(Preference::Native);
    let (fastest, fastest_ms) = measured.plan(Preference::Fastest);
    let saving = (native_ms - fastest_ms) / measured.ms(0..schedule.steps.len(), Preference::Native);
    Ok(match allowed {
        Convolutions::Cudnn => measured.plan(Preference::Cudnn).0,
        Convolutions::Auto if saving < worth_loading(gpu.device().memory) => {
            if saving >= WORTH_TELLING {
                (setup.status)(Status::Note(&format!(
                    "cuDNN would save {:.0}% of the convolutions' time, but is left out for a quick start and \
                     less memory; jrun's `--convolutions fastest` takes it",
                    100.0 * saving
                )));
            }
            native
        }
        _ => fastest,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_short_chains_beat_the_long_one_that_overlaps_both() {
        let chains: [(&[usize], f32); 5] =
            [(&[0, 2], 2.0), (&[2, 3, 5], 3.0), (&[3, 5], 2.0), (&[1, 4], 1.0), (&[6], -1.0)];
        let savings = chains.map(|(positions, ms)| Saving { positions, method: Method::Direct, ms });
        let taken = best_combination(&savings, |saving| saving.ms);
        let positions: Vec<_> = taken.iter().map(|saving| saving.positions).collect();
        assert_eq!(positions, [&[1, 4][..], &[0, 2], &[3, 5]]);
    }
}
