//! NVIDIA's current parser and builder take what we write for TensorRT 10 and 11. They are those of
//! TensorRT-RTX, a relative of these versions that works with no GPU.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use graph::export::{self, Format};
use graph::import::{Options, Source};
use graph::{Graph, proto};
use prost::Message;
use testkit::cases::{self, Set};

/// The TensorRT of JetPack 6.1 and of 7.2, and the first 11 for Jetsons.
const VERSIONS: [(u32, u32); 3] = [(10, 3), (10, 16), (11, 4)];

const PRETRAINED: [&str; 8] = [
    "cascades/stereo/hitnet_1x240x320_model_float32.onnx",
    "cascades/recurrent/point_history_classifier_lstm.onnx",
    "squeezenet1.1_fp32.onnx",
    "squeezenet1.1_fp16.onnx",
    "squeezenet1.1_int8_qdq.onnx",
    "deeplabv3_mnv2_voc_257_nhwc.onnx",
    "road_adas_0001_nhwc.onnx",
    "sinet_softmax_320.onnx",
];

/// A name and an ONNX file.
type File = (String, Vec<u8>);

fn python() -> Option<PathBuf> {
    testkit::tool("tensorrt-rtx/bin/python", "cuda")
}

/// A line for each of `files` that is refused. All are parsed, and a seeded sample of `builds` is built too.
fn refusals(python: &Path, mut files: Vec<File>, builds: usize) -> String {
    let folder = tempfile::tempdir().unwrap();
    fastrand::Rng::with_seed(0).shuffle(&mut files);
    let write = |(name, bytes): &File| {
        let path = folder.path().join(format!("{name}.onnx"));
        std::fs::write(&path, bytes).unwrap();
        path
    };
    let (built, parsed) = files.split_at(builds.min(files.len()));
    let mut command = Command::new(python);
    command.arg(testkit::checkout("tests/python/nvidia_parser.py"));
    command.arg("--parse").args(parsed.iter().map(write));
    testkit::run(command.arg("--build").args(built.iter().map(write)))
}

/// Each different file that a runner would give TensorRT for the graphs, which it reads from a release.
fn lowered(graphs: impl IntoIterator<Item = (String, Graph)>) -> Vec<File> {
    let mut seen = HashSet::new();
    let mut files = Vec::new();
    for (name, graph) in graphs {
        let stored = Source::parse(export::write(&graph, Format::STORED).bytes).unwrap();
        let graph = stored.import(&Options::default()).unwrap().graph;
        for (major, minor) in VERSIONS {
            for (precision, half) in [("fp32", false), ("fp16", true)] {
                let bytes = export::for_tensorrt(&graph, (major, minor), half).unwrap().bytes;
                if seen.insert(report::sha256(&bytes)) {
                    files.push((format!("{name} for {major}.{minor} in {precision}"), bytes));
                }
            }
        }
    }
    files
}

fn import(path: &Path) -> (String, Graph) {
    let graph = Source::open(path).unwrap().import(&Options::default()).unwrap().graph;
    (path.file_stem().unwrap().to_string_lossy().into(), graph)
}

fn of_set(set: Set) -> Option<Vec<File>> {
    Some(lowered(cases::list(set)?.into_iter().map(|case| (case.name.clone(), case.load().unwrap().graph))))
}

#[track_caller]
fn assert_taken(python: &Path, files: Vec<File>, builds: usize) {
    assert!(!files.is_empty());
    let refused = refusals(python, files, testkit::rounds(builds, usize::MAX));
    assert!(refused.is_empty(), "TensorRT-RTX refuses what we write:\n{refused}");
}

#[test]
fn every_operator_graph_is_taken() {
    let (Some(python), Some(files)) = (python(), of_set(Set::Operators)) else { return };
    assert_taken(&python, files, usize::MAX);
}

#[test]
fn every_architecture_is_taken() {
    let (Some(python), Some(files)) = (python(), of_set(Set::Architectures)) else { return };
    assert_taken(&python, files, 6);
}

#[test]
#[ignore = "it needs the exports of tests/python/sweep.py"]
fn the_sweep_is_taken() {
    let Some(python) = python() else { return };
    let graphs = cases::swept().into_iter().map(|case| (case.name.clone(), case.load().unwrap().graph));
    assert_taken(&python, lowered(graphs), 4);
}

#[test]
fn every_test_model_is_taken() {
    let paths: Option<Vec<PathBuf>> = PRETRAINED.into_iter().map(testkit::model).collect();
    let (Some(python), Some(mut paths)) = (python(), paths) else { return };
    paths.push(testkit::checkout("models/sample.onnx"));
    assert_taken(&python, lowered(paths.iter().map(|path| import(path))), usize::MAX);
}

#[test]
fn every_detector_is_taken() {
    let paths: Option<Vec<PathBuf>> =
        testkit::DETECTORS.iter().map(|name| testkit::model(&format!("{name}.onnx"))).collect();
    let (Some(python), Some(mut paths)) = (python(), paths) else { return };
    let exported = |name| testkit::checkout(&format!("tests/data/fixtures/reports/torchvision/{name}.onnx"));
    paths.extend(["retinanet", "fcos"].map(exported));
    let read = |path: &PathBuf| {
        let spec = vision::Spec::find(path, &vision::Settings::default(), &vision::catalog::offline).unwrap();
        (spec.name.clone(), tasks::Model::read(spec).unwrap().network.graph().unwrap().clone())
    };
    assert_taken(&python, lowered(paths.iter().map(read)), 4);
}

#[test]
fn a_quantised_graph_is_taken_in_int8() {
    let Some(python) = python() else { return };
    let marked = graph::int8::mark(&testkit::int8::network()).unwrap();
    let file =
        |version| (format!("{version:?}"), export::for_tensorrt(&marked, version, true).unwrap().bytes);
    assert_taken(&python, VERSIONS.map(file).into(), usize::MAX);
}

#[test]
fn a_graph_broken_on_purpose_is_refused() {
    let Some(python) = python() else { return };
    let (_, whole) = lowered([import(&testkit::checkout("models/sample.onnx"))]).swap_remove(0);
    let broken = |name: &str, change: fn(&mut proto::Node)| {
        let mut model = proto::Model::decode(&whole[..]).unwrap();
        change(model.graph.as_mut().unwrap().node.iter_mut().find(|node| node.op_type == "Conv").unwrap());
        (name.to_owned(), model.encode_to_vec())
    };
    let files = vec![
        ("whole".into(), whole.clone()),
        broken("unknown operator", |conv| conv.op_type = "Convolve".into()),
        broken("bias for weights", |conv| conv.input.swap(1, 2)),
    ];
    for builds in [0, files.len()] {
        let refused = refusals(&python, files.clone(), builds);
        let mut names: Vec<_> = refused.lines().filter_map(|line| Some(line.split_once(": ")?.0)).collect();
        names.sort_unstable();
        assert_eq!(names, ["bias for weights", "unknown operator"], "{refused}");
    }
}
