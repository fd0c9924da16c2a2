//! How the TensorRT backend builds and loads, on the stand-ins.

use engine::{Backend, Network, Precision};
use graph::export::{self, Format};
use graph::{Builder, Element, Port, Unary};
use jdeploy_cuda::{Setup, Tuning};
use testkit::emulator::{self, Emulator, ORIN};
use testkit::tensorrt::{calls, install};

/// Opens a ReLU, as our graph or as an unchecked file, and says whether that worked.
fn opens(foreign: bool, memory_limit: Option<u64>) -> bool {
    let mut b = Builder::default();
    let x = b.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 4] });
    let y = b.unary(Unary::Relu, x).unwrap();
    b.output("y", Element::Float32, y);
    let graph = b.finish();
    let onnx = export::write(&graph, Format::STORED).bytes;
    let hash = report::sha256(&onnx);
    let network = match foreign {
        true => Network::Foreign { onnx, inputs: graph.inputs().to_vec(), outputs: graph.outputs().to_vec() },
        false => Network::Graph(graph),
    };
    let cache = tempfile::tempdir().unwrap();
    let opened = jdeploy_cuda::open(&Setup {
        network: &network,
        hash: &hash,
        without_cudnn: false,
        backend: Backend::Tensorrt,
        precision: Precision::Fp32,
        device: 0,
        memory_limit,
        tuning: Tuning::default(),
        cache: cache.path().to_owned(),
        build: true,
        checked: None,
        overflowing_samples: &[],
        status: &|_| (),
    });
    opened.inspect_err(|error| eprintln!("{error}")).is_ok()
}

#[test]
fn cudnn_and_cublas_are_offered_only_where_they_could_help() {
    if let Some(stage) = emulator::stage() {
        return assert_eq!(opens(stage.starts_with("foreign"), None), stage.ends_with("opens"));
    }
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let rows = [
        (7, "7103", "fail", "ours fails", 1),
        (8, "8502", "needs-libraries", "ours opens", 2),
        (8, "8602", "needs-libraries", "ours fails", 1),
        // The second build here is the one with a larger pool.
        (10, "100300", "needs-libraries", "ours fails", 2),
        (8, "8201", "plugin", "foreign opens", 1),
        (8, "8201", "fail", "foreign fails", 1),
        (10, "100300", "plugin", "foreign opens", 2),
        (11, "110401", "", "ours opens", 1),
    ];
    for (major, version, behaviour, stage, builds) in rows {
        let file = tempfile::NamedTempFile::new().unwrap();
        let gpu = install(&gpu, major).with("EMULATOR_TENSORRT", version);
        gpu.with("EMULATOR_TENSORRT_BUILD", behaviour)
            .with("EMULATOR_TENSORRT_CALLS", file.path())
            .rerun(stage);
        assert_eq!(
            calls(file.path()).iter().filter(|call| *call == "build").count(),
            builds,
            "{version}: {stage}"
        );
    }
}

#[test]
fn a_jetsons_page_cache_does_not_count_against_the_limit() {
    if let Some(integrated) = emulator::stage() {
        return assert_eq!(opens(false, Some(8 << 30)), integrated == "1");
    }
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let gpu =
        install(&gpu, 10).with("EMULATOR_MEMORY_MIB", "131072").with("EMULATOR_PAGE_CACHE_MIB", "16384");
    for integrated in ["1", "0"] {
        gpu.with("EMULATOR_INTEGRATED", integrated).rerun(integrated);
    }
}
