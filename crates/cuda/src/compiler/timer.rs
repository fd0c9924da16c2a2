//! Checks and times the methods for one chain of steps on this GPU.

use nvidia::driver::Buffer;
use report::{Kind, Result, error};

use super::Target;
use super::calls::{self, Calls, Constants, Loader};
use super::ir::{Conv, Step};
use super::method::{self, Method};
use super::packed::PackedWeights;
use super::specimen::{Contents, Specimen};
use super::trial::Expected;
use crate::{Convolutions, Setup, Status};

/// The methods that gave right results, each with its milliseconds.
pub(super) type Times = Vec<(Method, f32)>;

/// Checks and times methods on synthetic data.
pub(super) struct Timer<'a, 'gpu> {
    pub loader: &'a mut Loader<'gpu>,
    pub target: &'a Target,
    pub setup: &'a Setup<'a>,
    pub contents: Contents<'a>,
    /// The most scratch memory that a method may ask for.
    pub max_scratch: u64,
}

impl Timer<'_, '_> {
    /// Times the `candidates` for a convolution. It is an error if none gives right results.
    pub fn convolution(&mut self, step: &Step, conv: &Conv, candidates: &[Method]) -> Result<Times> {
        let specimen = Specimen::new(self.loader.gpu, &[step], &self.contents)?;
        let expected = Expected::on_the_host(step, conv, &self.contents, specimen.out());
        let times = self.time_candidates(&specimen, &expected, candidates, false)?;
        self.report_times(&[step], &times, None);
        match times.is_empty() {
            true if self.target.half => {
                Err(error!(NotFinite, "no method gives right results in fp16").hint("use `--precision fp32`"))
            }
            true => Err(error!(Failed, "no method gives right results")),
            false => Ok(times),
        }
    }

    /// The fastest of the `candidates` for a whole chain, and the milliseconds that it saves.
    /// The baseline runs the steps one by one, with the `unfused` methods. The saving may be negative.
    /// `None` if the baseline overflows or needs too much scratch memory, or if no candidate works.
    pub fn chain(
        &mut self,
        chain: &[&Step],
        unfused: &[Option<Method>],
        candidates: &[Method],
    ) -> Result<Option<(Method, f32)>> {
        let specimen = Specimen::new(self.loader.gpu, chain, &self.contents)?;
        let mut steps = Vec::new();
        for (step, &method) in specimen.steps.iter().zip(unfused) {
            let mut constants = Constants::new();
            let Some((calls, scratch)) = self.load(&specimen, &[step], method, &mut constants)? else {
                return Ok(None);
            };
            steps.push((calls, scratch, constants));
        }
        let one_by_one = || steps.iter().try_for_each(|(calls, ..)| calls.enqueue());
        let Some(expected) = Expected::like(&specimen, &specimen.run(self.loader.gpu, one_by_one)?) else {
            return Ok(None);
        };
        let baseline = self.time(one_by_one)?;
        drop(steps);
        let times = self.time_candidates(&specimen, &expected, candidates, true)?;
        self.report_times(chain, &times, Some(baseline));
        Ok(times.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map(|(method, ms)| (method, baseline - ms)))
    }

    /// The milliseconds that `work` takes on the GPU.
    fn time(&self, work: impl Fn() -> Result<()>) -> Result<f32> {
        calls::time(self.loader.gpu, !self.setup.tuning.no_cuda_graph, work)
    }

    /// Loads the calls for some of the specimen's steps, with their scratch memory. `None` if they need too much of it.
    fn load(
        &mut self,
        specimen: &Specimen,
        chain: &[&Step],
        method: Option<Method>,
        constants: &mut Constants,
    ) -> Result<Option<(Calls, Buffer)>> {
        let mut calls = self.loader.load(chain, method::actions(chain, method, self.target), false)?;
        if calls.scratch() as u64 > self.max_scratch {
            return Ok(None);
        }
        let scratch = self.loader.gpu.allocate(calls.scratch(), "tuning")?;
        let packed = &mut PackedWeights::uncached();
        self.loader.bind(&mut calls, chain, &specimen.addresses, scratch.address(), constants, packed)?;
        // Bytes of 0xff are NaN, which shows up a kernel that reads scratch memory before writing it.
        self.loader.gpu.fill(scratch.address(), 0xff, calls.scratch())?;
        Ok(Some((calls, scratch)))
    }

    /// The milliseconds of `method`, if it gives the expected results.
    /// `None` if its results are wrong, or if it needs too much scratch memory.
    fn check_and_time(
        &mut self,
        specimen: &Specimen,
        expected: &Expected,
        method: Method,
        constants: &mut Constants,
    ) -> Result<Option<f32>> {
        let Some((calls, _scratch)) = self.load(specimen, &specimen.chain(), Some(method), constants)? else {
            return Ok(None);
        };
        if expected.holds_for(&specimen.run(self.loader.gpu, || calls.enqueue())?) {
            return self.time(|| calls.enqueue()).map(Some);
        }
        if !method.is_cudnn() {
            let name = &specimen.steps[0].name;
            (self.setup.status)(Status::WrongKernel(&format!(
                "layer `{name}`: the kernel `{method}` gave wrong results and is not used"
            )));
        }
        Ok(None)
    }

    /// Checks and times each of the `candidates`. With `has_fallback`, another method is known to work already.
    fn time_candidates(
        &mut self,
        specimen: &Specimen,
        expected: &Expected,
        candidates: &[Method],
        has_fallback: bool,
    ) -> Result<Times> {
        let mut constants = Constants::new();
        let mut times = Times::new();
        for &method in candidates {
            let is_optional = has_fallback || !times.is_empty();
            match self.check_and_time(specimen, expected, method, &mut constants) {
                Ok(time) => times.extend(time.map(|ms| (method, ms))),
                // cuDNN refuses many combinations, in several ways. That is harmless if the GPU still works.
                Err(error) if method.is_cudnn() || error.kind == Kind::OutOfMemory && is_optional => {
                    self.loader.gpu.wait().map_err(|_| error.within(method))?
                }
                Err(error) => return Err(error.within(method)),
            }
        }
        Ok(times)
    }

    /// Reports every method's time in a note, under `--convolutions all`.
    /// `baseline` is the time of the unfused steps, for a chain.
    fn report_times(&self, chain: &[&Step], times: &Times, baseline: Option<f32>) {
        if self.setup.tuning.convolutions != Convolutions::All {
            return;
        }
        let entry = |name: String, ms: f32| format!("{name}: {:.1}", ms * 1e3);
        let baseline = baseline.map(|ms| entry("plain".into(), ms));
        let entries: Vec<String> = baseline
            .into_iter()
            .chain(times.iter().map(|&(method, ms)| entry(method.to_string(), ms)))
            .collect();
        let last = chain[chain.len() - 1];
        let window = last.conv().map_or(String::new(), |conv| format!(" by {:?}", conv.window.kernel));
        (self.setup.status)(Status::Note(&format!(
            "`{}` {:?} to {:?}{window}, in microseconds: {}",
            chain[0].name,
            chain[0].inputs[0].shape,
            last.out.shape,
            entries.join("; ")
        )));
    }
}
