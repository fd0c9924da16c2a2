//! The choice of backend: a pure function of a board's facts and the model's needs.

use engine::{Backend, Precision};
use release::Request;
use release::manifest::PassedOver;
use report::{Error, Result, error};
use serde::{Deserialize, Serialize};
use targets::{Library, System};

use crate::Libraries;

/// What to try, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// The backends and precisions to try, in order; never empty.
    /// Each backend's first precision that passes the check is timed, and the fastest backend is taken.
    pub attempts: Vec<(Backend, Precision)>,
    /// The backends that cannot be tried.
    pub passed_over: Vec<PassedOver>,
    /// Whether the cuDNN library fails to load, so that the `cudnn` backend has only our own convolutions.
    pub without_cudnn: bool,
    /// The version of TensorRT, if it loads.
    pub tensorrt: Option<String>,
}

impl Choice {
    /// The backends, in the order in which they are tried.
    pub fn backends(&self) -> Vec<Backend> {
        self.attempts.chunk_by(|a, b| a.0 == b.0).map(|attempts| attempts[0].0).collect()
    }

    /// The attempt to report where nothing is timed, as in `verify`.
    /// That is TensorRT's first attempt, or the first of all if TensorRT is unusable or `request` leaves it out.
    pub fn preferred(&self, request: &Request) -> (Backend, Precision) {
        let tensorrt = self.attempts.iter().find(|(backend, _)| *backend == Backend::Tensorrt);
        match tensorrt {
            Some(attempt) if request.tensorrt_wait != Some(0) => *attempt,
            _ => self.attempts[0],
        }
    }
}

/// Whether we can call the TensorRT with this major and minor version: the `nvidia` crate must know its vtables.
pub fn drives_tensorrt(series: (u32, u32)) -> bool {
    matches!(series, (7, 1..) | (8 | 10 | 11, _))
}

/// Whether there is no NVIDIA GPU at all, as opposed to one that does not work.
pub fn lacks_gpu(system: &System, libraries: &Libraries) -> bool {
    libraries.driver.as_ref().is_err_and(|error| error.kind == report::Kind::Unavailable)
        && !system.has_nvidia_gpu()
}

/// Why `library` is not usable, with the fix as its hint. `None` if it loaded.
pub fn library_error(system: &System, libraries: &Libraries, library: Library) -> Option<Error> {
    let error = libraries.get(library).as_ref().err()?;
    if library == Library::Driver
        && let Some((what, fix)) = system.access_problem()
    {
        return Some(error!(Unavailable, "{what} ({error})").hint(fix));
    }
    Some(error.clone().or_hint(system.fix_for(library, error)))
}

/// Why `backend` cannot run on this board, or `None` if it can. A `foreign` model is one that we could not translate.
pub fn backend_error(
    system: &System,
    libraries: &Libraries,
    backend: Backend,
    foreign: bool,
) -> Option<Error> {
    let needs: &[Library] = match backend {
        Backend::Tensorrt => &[Library::Driver, Library::Tensorrt],
        _ if foreign => return Some(error!(Unsupported, "only TensorRT can run an unchecked model")),
        Backend::Cudnn => &[Library::Driver, Library::Nvrtc],
        Backend::Cpu => return None,
    };
    if lacks_gpu(system, libraries) {
        return Some(error!(Unavailable, "this machine has no NVIDIA GPU"));
    }
    if let Some(missing) = needs.iter().find_map(|&library| library_error(system, libraries, library)) {
        return Some(missing);
    }
    if backend != Backend::Tensorrt {
        return None;
    }
    let found = libraries.tensorrt.as_ref().ok()?;
    if drives_tensorrt(found.series()) {
        library_error(system, libraries, Library::Parser)
    } else {
        Some(error!(
            Unsupported,
            "TensorRT {} is not one that we can drive (7.1, 8, 10 and 11)", found.version
        ))
    }
}

/// Why a `backend` that works cannot compute in `precision`. `None` if nothing is known against it.
fn precision_error(libraries: &Libraries, backend: Backend, precision: Precision) -> Option<Error> {
    if backend == Backend::Cpu && precision != Precision::Fp32 {
        return Some(error!(Unsupported, "the CPU computes in fp32 only").hint("leave `--precision` out"));
    }
    if precision != Precision::Int8 {
        return None;
    }
    let sm = libraries.driver.as_ref().ok()?.sm?;
    let reason = match (backend, &libraries.tensorrt) {
        // The INT8 dot product came with sm_61, and a TX2 (sm_62) lacks it.
        _ if matches!(sm, 0..=60 | 62) => format!("this GPU (sm_{sm}) has no fast INT8"),
        (Backend::Cudnn, _) if sm < 80 => {
            format!("our INT8 kernels need an Orin or later, and this GPU is sm_{sm}")
        }
        (Backend::Tensorrt, Ok(found)) if found.series().0 < 8 => {
            format!("TensorRT {} cannot run a quantised file in INT8, which came with 8.0", found.version)
        }
        _ => return None,
    };
    Some(error!(Unsupported, "{reason}").hint("push the float model with `--precision fp16`"))
}

/// The backends and precisions to try for `request`, or why nothing can work.
/// `foreign` says that we could not translate the model, so only TensorRT may run it.
pub fn choose(system: &System, libraries: &Libraries, request: &Request, foreign: bool) -> Result<Choice> {
    let backends = match request.backend {
        Some(named) => vec![named],
        None if lacks_gpu(system, libraries) => vec![Backend::Tensorrt, Backend::Cudnn, Backend::Cpu],
        // Our kernels go first: they are ready in seconds, so a slow TensorRT build can then be given up safely.
        None => vec![Backend::Cudnn, Backend::Tensorrt],
    };
    let without_cudnn = libraries.cudnn.is_err();
    let tensorrt = libraries.version(Library::Tensorrt);
    let mut choice = Choice { without_cudnn, tensorrt, ..Choice::default() };
    for backend in backends {
        let precisions = match request.precision {
            Some(named) => vec![named],
            // An unchecked model gets fp16 only when asked, since nothing would notice an overflow.
            None if foreign || backend == Backend::Cpu => vec![Precision::Fp32],
            None => vec![Precision::Fp16, Precision::Fp32],
        };
        match backend_error(system, libraries, backend, foreign)
            .or_else(|| precision_error(libraries, backend, precisions[0]))
        {
            Some(error) => {
                choice.passed_over.push(PassedOver { backend, reason: error.message, fix: error.hint })
            }
            None => choice.attempts.extend(precisions.into_iter().map(|precision| (backend, precision))),
        }
    }
    if choice.attempts.is_empty() {
        Err(nothing_works(&choice.passed_over, request, foreign))
    } else {
        Ok(choice)
    }
}

/// The error for a board on which every backend was passed over. `foreign` is as for [`choose`].
pub fn nothing_works(reasons: &[PassedOver], request: &Request, foreign: bool) -> Error {
    // Neighbouring backends that were passed over for the same reason share one line.
    let line = |same: &[PassedOver]| {
        let backends: Vec<String> = same.iter().map(|each| each.backend.to_string()).collect();
        let whose = if request.backend.is_some() { String::new() } else { backends.join(", ") + ": " };
        format!("\n  {whose}{}", same[0].reason.replace('\n', "\n  "))
    };
    let lines: String = reasons.chunk_by(|a, b| a.reason == b.reason).map(line).collect();
    let mut fixes: Vec<String> = Vec::new();
    let was_cpu_considered = reasons.iter().any(|each| each.backend == Backend::Cpu);
    let could_use_cpu = !foreign && request.precision != Some(Precision::Int8) && !was_cpu_considered;
    let cpu = could_use_cpu.then(|| "`--backend cpu` runs without the GPU".to_owned());
    for fix in reasons.iter().filter_map(|each| each.fix.clone()).chain(cpu) {
        if !fixes.contains(&fix) {
            fixes.push(fix);
        }
    }
    let what = request.backend.map_or("no backend can run the model".into(), |named| {
        format!("the {named} backend cannot run the model")
    });
    Error {
        hint: Some(fixes.join("\nhint: ")).filter(|hint| !hint.is_empty()),
        ..error!(Unavailable, "{what}:{lines}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Found;

    fn board(tensorrt: Option<&str>) -> Libraries {
        let found = |version: &str| {
            Ok(Found { version: version.into(), file: String::new(), detail: String::new(), sm: None })
        };
        let tensorrt = tensorrt.map_or(Err(error!(Unavailable, "TensorRT is not installed")), found);
        Libraries::new([
            found("10.2"),
            found("10.2"),
            found("10.2.3"),
            found("8.2.1"),
            tensorrt.clone(),
            tensorrt,
        ])
    }

    fn attempts(libraries: &Libraries, request: &Request) -> Result<String> {
        let choice = choose(&System::default(), libraries, request, false)?;
        Ok(choice.attempts.iter().map(|(backend, precision)| format!("{backend}/{precision} ")).collect())
    }

    #[test]
    fn auto_tries_our_kernels_then_tensorrt_and_half_first() {
        let auto = Request::default();
        assert_eq!(
            attempts(&board(Some("8.2.1")), &auto).unwrap(),
            "cudnn/fp16 cudnn/fp32 tensorrt/fp16 tensorrt/fp32 "
        );
        for tensorrt in [None, Some("6.0.1"), Some("7.0.0"), Some("9.1.0"), Some("12.0.0")] {
            assert_eq!(attempts(&board(tensorrt), &auto).unwrap(), "cudnn/fp16 cudnn/fp32 ", "{tensorrt:?}");
        }
    }

    #[test]
    fn what_is_named_never_falls_back() {
        let named = Request {
            backend: Some(Backend::Tensorrt),
            precision: Some(Precision::Fp32),
            ..Request::default()
        };
        assert_eq!(attempts(&board(Some("10.3.0")), &named).unwrap(), "tensorrt/fp32 ");
        assert!(attempts(&board(None), &named).unwrap_err().message.contains("TensorRT is not installed"));
    }

    #[test]
    fn the_cpu_is_taken_only_without_a_gpu() {
        let absent =
            Libraries { driver: Err(error!(Unavailable, "the CUDA driver is not installed")), ..board(None) };
        assert_eq!(attempts(&absent, &Request::default()).unwrap(), "cpu/fp32 ");
        assert!(
            attempts(&absent, &Request { precision: Some(Precision::Fp16), ..Request::default() }).is_err()
        );

        let broken = Libraries { driver: Err(error!(Failed, "cuInit failed")), ..board(Some("8.2.1")) };
        let error = attempts(&broken, &Request::default()).unwrap_err();
        assert!(error.message.contains("cuInit failed") && error.hint.unwrap().contains("--backend cpu"));
    }
}
