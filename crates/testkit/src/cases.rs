//! The operator and network cases that every backend runs. `tests/python/cases.py` writes them.

pub mod random;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use graph::import::{Options, Source};
use graph::{Element, Graph, Port, Tensor, npy};
use report::{Kind, Result};

/// The tolerance for a backend that computes in fp32. See [`compare`].
pub const FP32: f32 = 2e-4;
/// The tolerance for a backend that computes in fp16.
pub const FP16: f32 = 2e-2;

/// A set of cases that are written and listed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    /// A few small models with many outputs each.
    Operators,
    /// Whole networks at a small size, with seeded weights.
    Architectures,
    /// ONNX's own node tests and `light` networks. We refuse some of them.
    Conformance,
}

/// A folder with `model.onnx`, `input_0.npy`... and `expected_0.npy`...
#[derive(Clone, Debug)]
pub struct Case {
    /// The folder's name.
    pub name: String,
    /// The folder.
    pub folder: PathBuf,
}

/// A case in memory.
pub struct Loaded {
    /// The imported model.
    pub graph: Graph,
    /// Its inputs, in order.
    pub inputs: Vec<Tensor>,
    /// The outputs that it must give, in order.
    pub expected: Vec<Tensor>,
}

impl Case {
    /// The ONNX file.
    pub fn model(&self) -> PathBuf {
        self.folder.join("model.onnx")
    }

    /// Whether the case has discontinuous operators, so that its results can only be compared in fp32.
    pub fn is_exact(&self) -> bool {
        self.name.starts_with("exact_")
    }

    /// Whether it is one of ONNX's "light" test models: full-size networks whose files hold no weights.
    /// They take billions of multiply-adds.
    pub fn is_light(&self) -> bool {
        self.name.starts_with("light_")
    }

    /// Imports the model and reads its tensors.
    pub fn load(&self) -> Result<Loaded> {
        let read = |stem: &str| -> Result<Vec<Tensor>> {
            let files = (0..).map(|index| self.folder.join(format!("{stem}_{index}.npy")));
            files.take_while(|file| file.exists()).map(|file| npy::read(&file)).collect()
        };
        // If both the model and its input tensors are refused, report the model's error, which says more.
        let inputs = read("input");
        let shapes = inputs.as_ref().ok().map(|inputs| inputs.iter().map(|x| x.shape.clone()).collect());
        let mut options = Options { shapes, ..Options::default() };
        if self.is_light() {
            // These files hold no weights, and compute them all as constants.
            options.budget = u64::MAX;
        }
        let graph = Source::open(&self.model())?.import(&options)?.graph;
        Ok(Loaded { graph, inputs: inputs?, expected: read("expected")? })
    }
}

/// The cases of `set`. They are written into the target folder, and again whenever the scripts that make them change.
/// Without Python, says that the test is skipped and returns `None`.
pub fn list(set: Set) -> Option<Vec<Case>> {
    let mut python = crate::python()?;
    let name = format!("{set:?}").to_lowercase();
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let root = crate::checkout("").join(target).join("cases");
    fs::create_dir_all(&root).unwrap();
    let lock = fs::File::create(root.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();

    let mut sources = DefaultHasher::new();
    for folder in ["tests/python", "tests/data/architectures"] {
        hash_sources(&crate::checkout(folder), &mut sources);
    }
    let folder = root.join(&name);
    let stamp = root.join(format!("{name}.stamp"));
    let version = sources.finish().to_string();
    if !folder.exists() || !fs::read_to_string(&stamp).is_ok_and(|written| written == version) {
        fs::write(&stamp, "").unwrap();
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        crate::run(python.arg(crate::checkout("tests/python/cases.py")).arg(&root).args(["--set", &name]));
        fs::write(&stamp, version).unwrap();
    }
    Some(in_folder(&folder))
}

/// The exports that `tests/python/sweep.py` has written into the folder that `JDEPLOY_SWEEP` names.
/// Whole detectors are left out, since they come with no input tensors to run on.
pub fn swept() -> Vec<Case> {
    let folder = std::env::var_os("JDEPLOY_SWEEP").expect("JDEPLOY_SWEEP names the folder of the sweep");
    let mut all = in_folder(Path::new(&folder));
    all.retain(|case| case.folder.join("input_0.npy").exists());
    assert!(!all.is_empty(), "the sweep has written no export");
    all
}

/// The cases that have already been written into `folder`, sorted by name.
pub fn in_folder(folder: &Path) -> Vec<Case> {
    let case = |folder: PathBuf| Case { name: folder.file_name().unwrap().to_string_lossy().into(), folder };
    entries(folder).into_iter().map(case).collect()
}

/// Orders cases so that a run cut short is a fair sample: one for each operator, then a second for
/// each, and so on. The `light` networks come last, since each costs as much as dozens of the others.
pub fn spread(mut cases: Vec<Case>) -> Vec<Case> {
    let scramble = |case: &Case| BuildHasherDefault::<DefaultHasher>::default().hash_one(&case.name);
    cases.sort_by_cached_key(scramble);
    let mut seen = BTreeMap::<String, usize>::new();
    // How many earlier cases have the same operator, which is the first word of the name, or two for a reduction.
    let mut round = |case: &Case| {
        let words = case.name.split('_').take(if case.name.starts_with("reduce_") { 2 } else { 1 });
        *seen.entry(words.collect()).and_modify(|count| *count += 1).or_default()
    };
    let mut ranked: Vec<_> = cases.into_iter().map(|case| ((case.is_light(), round(&case)), case)).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, case)| case).collect()
}

/// The paths in `folder`, sorted.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Feeds the content of every Python and ONNX file under `folder` to `hasher`.
fn hash_sources(folder: &Path, hasher: &mut DefaultHasher) {
    for path in entries(folder) {
        if path.is_dir() {
            hash_sources(&path, hasher);
        } else if path.extension().is_some_and(|extension| extension == "py" || extension == "onnx") {
            fs::read(path).unwrap().hash(hasher);
        }
    }
}

/// Compares the `actual` outputs with the `expected` ones. The error names each output that differs, one a line.
/// A float may be off by `tolerance` times the sum of its expected magnitude and its tensor's root mean square.
/// Integers, NaN and infinities must be the same.
pub fn compare(ports: &[Port], actual: &[Tensor], expected: &[Tensor], tolerance: f32) -> Result<(), String> {
    if [actual.len(), expected.len()] != [ports.len(); 2] {
        return Err(format!("{} outputs, with {} expected of {}", actual.len(), expected.len(), ports.len()));
    }
    let faults = ports.iter().zip(actual.iter().zip(expected)).filter_map(|(port, (actual, expected))| {
        let tolerance = match port.element {
            // The expected values were themselves rounded to fp16.
            Element::Float16 => tolerance.max(2e-3),
            Element::Float32 | Element::Float64 => tolerance,
            _ => 0.0,
        };
        Some(format!("`{}` {}", port.name, difference(actual, expected, tolerance.into())?))
    });
    let faults: Vec<String> = faults.collect();
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n    ")) }
}

/// Says how `actual` differs from `expected`; `None` if every element is within `tolerance`.
/// The tolerance is relative to the expected element's magnitude plus the tensor's root mean square.
fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Option<String> {
    if actual.shape != expected.shape || actual.data.len() != expected.data.len() {
        return Some(format!("has shape {:?}, not {:?}", actual.shape, expected.shape));
    }
    let squares = expected.data.iter().filter(|x| x.is_finite()).map(|&x| f64::from(x).powi(2));
    let typical = (squares.sum::<f64>() / expected.data.len() as f64).sqrt();
    let agree = |a: f64, e: f64| match e.is_finite() {
        true => (a - e).abs() <= tolerance * (e.abs() + typical),
        false => a == e || a.is_nan() && e.is_nan(),
    };
    let pairs = actual.data.iter().zip(&expected.data).enumerate();
    let mut wrong = pairs.filter(|&(_, (&a, &e))| !agree(a.into(), e.into()));
    let (at, (a, e)) = wrong.next()?;
    Some(format!("is off in {} of {:?}: element {at} is {a}, not {e}", wrong.count() + 1, expected.shape))
}

/// How a run over many cases went. It prints as the counts and the reasons for refusal.
#[derive(Debug, Default)]
pub struct Tally {
    /// The names of the cases that gave their expected outputs.
    pub passed: Vec<String>,
    /// For each reason, the cases that import or the backend refused as unsupported.
    pub refused: BTreeMap<String, Vec<String>>,
    /// The cases with a wrong number, a panic or any other error, each with what happened.
    pub wrong: Vec<String>,
}

/// Loads each case, gives it to `backend`, and compares the outputs.
pub fn run<'a>(
    cases: impl IntoIterator<Item = &'a Case>,
    tolerance: f32,
    mut backend: impl FnMut(&Graph, &[Tensor]) -> Result<Vec<Tensor>>,
) -> Tally {
    let mut tally = Tally::default();
    for case in cases {
        let attempt = || -> Result<_> {
            let Loaded { graph, inputs, expected } = case.load()?;
            Ok(compare(graph.outputs(), &backend(&graph, &inputs)?, &expected, tolerance))
        };
        let name = case.name.clone();
        match catch_unwind(AssertUnwindSafe(attempt)).unwrap_or(Ok(Err("it panicked".into()))) {
            Ok(Ok(())) => tally.passed.push(name),
            Err(error) if error.kind == Kind::Unsupported => {
                let reason = error.message.rsplit(": ").next().unwrap_or_default();
                tally.refused.entry(reason.to_owned()).or_default().push(name);
            }
            Ok(Err(fault)) | Err(report::Error { message: fault, .. }) => {
                tally.wrong.push(format!("{name}: {fault}"));
            }
        }
    }
    tally
}

impl Tally {
    /// How many cases were refused, for whatever reason.
    pub fn refusals(&self) -> usize {
        self.refused.values().map(Vec::len).sum()
    }

    /// Fails the test unless there were cases, and all of them passed.
    #[track_caller]
    pub fn assert_all_passed(&self) {
        assert!(self.refused.is_empty(), "{self}");
        self.assert_none_wrong(1);
    }

    /// Fails the test if a case was wrong, or fewer than `at_least` passed.
    #[track_caller]
    pub fn assert_none_wrong(&self, at_least: usize) {
        assert!(self.wrong.is_empty() && self.passed.len() >= at_least, "{self}");
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} refused, {} wrong", self.passed.len(), self.refusals(), self.wrong.len())?;
        for (reason, cases) in &self.refused {
            write!(f, "\n  refused {}, such as {}: {reason}", cases.len(), cases[0])?;
        }
        self.wrong.iter().try_for_each(|fault| write!(f, "\n  wrong: {fault}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_meets_every_operator_before_any_twice() {
        let names = ["abs", "add", "add_bcast", "add_int8", "light_vgg19", "reduce_max_a", "reduce_min_a"];
        let cases = names.map(|name| Case { name: name.into(), folder: name.into() });
        let order: Vec<String> = spread(cases.into()).into_iter().map(|case| case.name).collect();
        assert_eq!(order[..4].iter().filter(|name| name.starts_with("add")).count(), 1, "{order:?}");
        assert!(order[4..6].iter().all(|name| name.starts_with("add")), "{order:?}");
        assert_eq!(order[6..], ["light_vgg19"]);
    }

    #[test]
    fn comparison_catches_each_kind_of_difference() {
        let same = |element, actual: &[f32], expected: &[f32]| {
            let ports = [Port { name: "y".into(), element, shape: vec![expected.len()] }];
            let [actual, expected] =
                [actual, expected].map(|data| [Tensor::new([data.len()], data.to_vec())]);
            compare(&ports, &actual, &expected, 1e-3).is_ok()
        };
        assert!(same(Element::Float32, &[1.001, 1e-4, f32::NAN], &[1.0, 0.0, f32::NAN]));
        assert!(!same(Element::Float32, &[1.01], &[1.0]));
        assert!(!same(Element::Float32, &[f32::NAN], &[1.0]));
        assert!(!same(Element::Float32, &[1e30], &[f32::INFINITY]));
        assert!(!same(Element::Float32, &[1.0], &[1.0, 1.0]));
        assert!(!same(Element::Int64, &[9001.0], &[9000.0]));
    }
}
