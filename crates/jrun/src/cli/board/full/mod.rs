//! `verify --full`: every operator, precision and transfer mode and the video path, on this board.
//!
//! Each part runs in a child process. The quick backends come first, so that TensorRT's builds get
//! whatever is left of the budget. Those keep one core busy for minutes, so a large board runs several.

mod operators;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use board::Libraries;
use board::choice::{self, Choice};
use board::health::{check, failure};
use board::protocol::{Event, Phase};
use cuda::compiler::Ceilings;
use cuda::{Transfer, Tuning};
use engine::{Backend, Precision};
use media::source::Tool;
use release::Request;
use release::store::Store;
use report::locked;
use report::{Context, Error, Result, count, error, word};
use serde::{Deserialize, Serialize};
use targets::{Check, Status, System};

use crate::open::child::{self, Launcher};
use crate::open::order::TrialOrder;
use crate::open::trial;

/// One part of the test.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Subtest {
    /// The `sample` model, from a picture to its mask.
    Sample(TrialOrder),
    /// One family of operators, against the reference interpreter.
    Operators(TrialOrder, String),
    /// A video that is recorded and read back.
    Video(Tool),
    /// A measurement of the peak arithmetic and memory throughput of the GPU with this number.
    Ceilings(usize),
}

/// A subtest with the ID of its check, or the reason why it does not apply to this board.
struct Part {
    id: String,
    subtest: Result<Subtest, String>,
}

impl Part {
    /// The backend and the model that it runs.
    fn model(&self) -> Option<(Backend, &str)> {
        match self.subtest.as_ref().ok()? {
            Subtest::Sample(order) => Some((order.backend, "sample")),
            Subtest::Operators(order, family) => Some((order.backend, family)),
            Subtest::Video(_) | Subtest::Ceilings(_) => None,
        }
    }
}

/// What the full test works with.
pub struct Test<'a> {
    pub system: &'a System,
    pub libraries: &'a Libraries,
    pub device: usize,
    pub say: &'a dyn Fn(Event),
}

impl Test<'_> {
    /// Runs as much of the test as fits in `budget`, and gives a check for each part.
    pub fn run(&self, launcher: Launcher, budget: Duration) -> Vec<Check> {
        let start = Instant::now();
        let launcher = Launcher { deadline: Some(start + budget), ..launcher };
        let plan = self.plan();
        let launcher = &launcher;
        // The parts of one model run in sequence, so that each can reuse the engines and timings of the one before.
        let models = Mutex::new(plan[1..].chunk_by(|a, b| a.model() == b.model()));
        let (sender, events) = mpsc::channel();
        let outcomes = Mutex::new(HashMap::new());
        let run = |Part { id, subtest }: &Part, say: &dyn Fn(Event)| {
            let outcome = subtest.as_ref().map(|subtest| attempt(launcher, id, subtest, say));
            locked(&outcomes).insert(id.clone(), outcome.map_err(String::clone));
        };
        // The first part measures the GPU, which nothing else may use meanwhile.
        run(&plan[0], self.say);
        std::thread::scope(|scope| {
            for sender in vec![sender; parallel_parts(self.system)] {
                let models = &models;
                let run = &run;
                scope.spawn(move || {
                    for part in std::iter::from_fn(|| locked(models).next()).flatten() {
                        run(part, &|event| _ = sender.send(event));
                    }
                });
            }
            events.into_iter().for_each(self.say);
        });
        let mut checks = Vec::new();
        let mut late = 0;
        for Part { id, .. } in &plan {
            checks.push(match locked(&outcomes).remove(id).expect("every part has had its turn") {
                Err(obstacle) => check(id, Status::Skip, obstacle, None),
                Ok(Some(Ok(detail))) => check(id, Status::Pass, detail, None),
                Ok(Some(Err(error))) => failure(id, error),
                Ok(None) => {
                    late += 1;
                    check(id, Status::Skip, "not done within the budget", None)
                }
            });
        }
        let spent = format!("{:.0} of {} s", start.elapsed().as_secs_f64(), budget.as_secs_f64());
        checks.push(match late {
            0 => check("budget", Status::Pass, format!("everything ran, in {spent}"), None),
            _ => {
                let detail = format!("{} did not run in {spent}", count(late, "part"));
                check("budget", Status::Warn, detail, Some("raise `--budget`".into()))
            }
        });
        checks
    }

    fn plan(&self) -> Vec<Part> {
        let video = |tool: Tool| {
            let absent = || format!("`{}` is not installed", tool.program());
            (
                format!("video-{}", word(tool)),
                media::stream::tools::is_installed(tool).then_some(Subtest::Video(tool)).ok_or_else(absent),
            )
        };
        let choose = |backend| {
            let request = Request { backend: Some(backend), ..Request::default() };
            choice::choose(self.system, self.libraries, &request, false)
        };
        let ceilings = match choose(Backend::Cudnn) {
            Ok(_) => Ok(Subtest::Ceilings(self.device)),
            Err(_) => Err("our kernels cannot run here".into()),
        };
        let mut plan = vec![("ceilings".to_owned(), ceilings), video(Tool::Gstreamer), video(Tool::Ffmpeg)];
        for backend in [Backend::Cpu, Backend::Cudnn, Backend::Tensorrt] {
            let Ok(Choice { attempts, without_cudnn, .. }) = choose(backend) else {
                plan.push((format!("sample-{backend}"), Err("this backend is not usable".into())));
                continue;
            };
            let order = |&(backend, precision): &(Backend, Precision)| TrialOrder {
                backend,
                precision,
                device: self.device,
                without_cudnn,
                ..TrialOrder::usual(false, None)
            };
            let orders: Vec<TrialOrder> = attempts.iter().map(order).collect();
            for order in &orders {
                plan.push((
                    format!("sample-{backend}-{}", order.precision),
                    Ok(Subtest::Sample(order.clone())),
                ));
            }
            let transfers: &[Transfer] = if backend == Backend::Cpu {
                &[]
            } else {
                &[Transfer::Copy, Transfer::Staged, Transfer::Mapped]
            };
            for &transfer in transfers {
                let order =
                    TrialOrder { tuning: Tuning { transfer, ..Tuning::default() }, ..orders[0].clone() };
                plan.push((format!("transfer-{backend}-{}", word(transfer)), Ok(Subtest::Sample(order))));
            }
            let tensorrt =
                if backend == Backend::Tensorrt { self.libraries.tensorrt.as_ref().ok() } else { None };
            for &(name, family) in operators::FAMILIES {
                for order in &orders {
                    let refusal =
                        tensorrt.and_then(|found| operators::refusal(family, found.series(), order));
                    let subtest = Subtest::Operators(order.clone(), name.to_owned());
                    plan.push((
                        format!("{name}-{backend}-{}", order.precision),
                        refusal.map_or(Ok(subtest), Err),
                    ));
                }
            }
        }
        plan.into_iter().map(|(id, subtest)| Part { id, subtest }).collect()
    }
}

/// How many parts may run at once. A build can take 4 GiB, and half of the cores stay free.
fn parallel_parts(system: &System) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let builds_in_memory = system.memory_available.unwrap_or(0) / (4 << 30);
    (cores / 2).min(builds_in_memory as usize).max(1)
}

/// Runs `subtest` in a child process, and gives its result; `None` if the time budget ran out first.
fn attempt(launcher: &Launcher, id: &str, subtest: &Subtest, say: &dyn Fn(Event)) -> Option<Result<String>> {
    let is_out_of_time = || launcher.deadline.is_some_and(|deadline| Instant::now() >= deadline);
    if is_out_of_time() {
        return None;
    }
    say(Event::Step(format!("testing {id}")));
    // The tuner skips a kernel that gives wrong results. A push can go on without it, but this test must fail.
    let wrong = RefCell::new(Vec::new());
    let on_event = |event| match event {
        Event::WrongKernel(what) => wrong.borrow_mut().push(what),
        Event::Step(text) => say(Event::Update(format!("testing {id}: {text}"))),
        _ => {}
    };
    let text = serde_json::to_string(subtest).expect("a subtest is plain data");
    let result = launcher
        .run(&["exercise".as_ref(), text.as_ref()], id, Phase::Preparing, &on_event)
        .map_err(Error::from);
    match (result, wrong.into_inner()) {
        (_, wrong) if !wrong.is_empty() => Some(Err(error!(Failed, "{}", wrong.join("\n")))),
        (Err(_), _) if is_out_of_time() => None,
        (result, _) => Some(result),
    }
}

/// Runs the subtest whose JSON is `subtest` in this child process, and replies.
pub fn work(subtest: &str) -> bool {
    child::yield_to_others();
    let mut open = None;
    let mut run = || match serde_json::from_str(subtest)
        .context(report::Kind::Usage, "the exercise is damaged")?
    {
        Subtest::Sample(order) => {
            let verdict =
                trial::attempt(&order, Path::new("sample"), &Store::locate()?, &mut open, &|event| {
                    _ = event.send()
                })?;
            Ok(verdict.checks.iter().map(ToString::to_string).collect())
        }
        Subtest::Operators(order, family) => operators::check(&order, &family, &mut open),
        Subtest::Video(tool) => media::stream::self_test::round_trip(tool, Store::locate()?.root()),
        Subtest::Ceilings(device) => Ok(Ceilings::measure(device, &Store::locate()?.cache())?.to_string()),
    };
    Event::done(run()).send()
}
