//! What we write for each TensorRT is valid ONNX, within that parser's limits, and equal to its
//! source when ONNX Runtime runs both.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use jdeploy_graph::export::{self, Format, Ports};
use jdeploy_graph::import::{Options, Source};
use jdeploy_graph::{Element, Op, Port, Tensor, npy, proto, reference, rewrite};
use prost::Message;
use testkit::cases::{self, FP16, FP32, Loaded, Set};

type Version = (u32, u32);

const VERSIONS: [Version; 7] = [(7, 1), (8, 0), (8, 2), (8, 5), (10, 3), (10, 13), (11, 0)];

/// The cases that cast floats to integers, which TensorRT 7 is refused.
const NEED_CASTS: [&str; 4] = ["computed_indices", "computed_tuples", "grid_samples", "matching_costs"];

/// The operators of ours that the parser of TensorRT 7.1 has an importer for.
const IMPORTERS: &str = "Abs Add ArgMax AveragePool Cast Ceil Clip Concat Conv Cos Div Elu Equal Erf Exp Expand \
    Floor Gather GlobalAveragePool Greater HardSigmoid Identity LeakyRelu Log MatMul Max MaxPool Min Mul Neg PRelu \
    Pad Pow ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Sigmoid Sin Slice Softmax Sqrt \
    Sub Tanh TopK Transpose Where";

/// The nodes of an ONNX file that TensorRT `version` would refuse or misread.
fn refused_by_parser(bytes: &[u8], version: Version) -> Vec<String> {
    let model = proto::Model::decode(bytes).unwrap();
    let graph = model.graph.unwrap();
    let constant = |name: &String| graph.initializer.iter().find(|tensor| tensor.name == *name);
    let producer = |name: &String| graph.node.iter().find(|node| node.output[0] == *name);
    let made_by = |name: &String, operator: &str| producer(name).filter(|node| node.op_type == operator);
    let number = |name: &String| {
        let tensor = constant(name).unwrap();
        let element = if tensor.data_type == 1 { Element::Float32 } else { Element::Float16 };
        element.floats(tensor.raw_data.as_ref().unwrap())[0]
    };
    let fits = |node: &proto::Node| {
        let attribute = |name| node.attribute.iter().find(|attribute| attribute.name == name);
        let is = |name, text: &str| attribute(name).is_some_and(|a| a.s.as_deref() == Some(text.as_bytes()));
        let constants = node.input[1..].iter().all(|name| name.is_empty() || constant(name).is_some());
        match node.op_type.as_str() {
            "Round" => version >= (8, 2),
            "Clip" if constants && version >= (10, 12) && number(&node.input[1]) == 0.0 => {
                let sum = made_by(&node.input[0], "Add");
                sum.is_none_or(|sum| sum.input.iter().all(|term| made_by(term, "MatMul").is_none()))
            }
            "Conv" | "Clip" | "Slice" | "ReduceSum" => constants,
            "MaxPool" | "AveragePool" => attribute("dilations").is_none() && node.output.len() == 1,
            "Resize" if version < (8, 0) => {
                // A fourth input, the sizes, would make it align the corners.
                node.input.len() == 3
                    && is("mode", "nearest")
                    && is("nearest_mode", "floor")
                    && is("coordinate_transformation_mode", "asymmetric")
            }
            "Resize" => is("mode", "nearest") || is("mode", "linear"),
            "Pad" if version < (8, 2) => {
                let bytes = constant(&node.input[1]).unwrap().raw_data.as_ref().unwrap();
                let pads: Vec<i64> = bytes.as_chunks().0.iter().map(|&pad| i64::from_le_bytes(pad)).collect();
                matches!(pads[..], [0, 0, _, _, 0, 0, _, _]) && node.input.len() == 2
            }
            "Cast" if version < (8, 0) => false,
            "Cast" => version >= (10, 0) || matches!(attribute("to").unwrap().i, Some(1 | 7)),
            "TopK" => constants && attribute("largest").is_none(),
            "GatherElements" => version >= (8, 2),
            "GridSample" => version >= (8, 5),
            "Gemm" | "LayerNormalization" => version >= (8, 6),
            "IsNaN" | "IsInf" => version >= (10, 0),
            "ArgMax" => attribute("select_last_index").is_none(),
            other => IMPORTERS.split_whitespace().any(|importer| importer == other),
        }
    };
    let mut refused: Vec<_> =
        graph.node.iter().filter(|node| !fits(node)).map(|n| n.op_type.clone()).collect();
    let newest = [((8, 5), 17), ((8, 0), 13)].into_iter().find(|(from, _)| version >= *from);
    if model.opset_import[0].version > newest.map_or(11, |(_, opset)| opset) {
        refused.push("the opset".into());
    }
    refused
}

fn write_job(folder: &Path, model: &[u8], ports: &[Port], inputs: &[Tensor], types: Ports) {
    fs::create_dir(folder).unwrap();
    fs::write(folder.join("model.onnx"), model).unwrap();
    for (index, (port, input)) in ports.iter().zip(inputs).enumerate() {
        let element = if types == Ports::Source { port.element } else { Element::Float32 };
        fs::write(folder.join(format!("input_{index}.npy")), npy::encode(input, element)).unwrap();
    }
}

fn onnx_runtime(folders: &[PathBuf], flags: &[&str]) {
    let script = testkit::checkout("tests/python/evaluate.py");
    testkit::run(testkit::python().unwrap().arg(script).args(flags).args(folders));
}

fn outputs(folder: &Path, ports: &[Port]) -> Vec<Tensor> {
    (0..ports.len()).map(|index| npy::read(&folder.join(format!("expected_{index}.npy"))).unwrap()).collect()
}

/// Checks every different file that the models give.
fn check_exports(models: &[(String, Loaded)]) {
    let root = tempfile::tempdir().unwrap();
    let (mut seen, mut folders, mut checks) = (HashSet::new(), Vec::new(), Vec::new());
    for (name, loaded) in models {
        let mut files =
            vec![("stored".to_owned(), Format::STORED, export::write(&loaded.graph, Format::STORED))];
        for ((major, minor), half) in VERSIONS.into_iter().flat_map(|v| [(v, false), (v, true)]) {
            if major < 8 && NEED_CASTS.contains(&name.as_str()) {
                let error = rewrite::for_tensorrt(&loaded.graph, (major, minor), half).unwrap_err();
                assert!(error.message.starts_with("TensorRT 7.1 cannot run"), "{name}: {error}");
                continue;
            }
            // In fp16, what is not finite is taken for an overflow and let through.
            if half && name == "exact_non_finite" {
                continue;
            }
            let (lowered, opset) = rewrite::for_tensorrt(&loaded.graph, (major, minor), half).unwrap();
            let format = Format { opset, ports: Ports::Float, half: half && major >= 11 };
            let file = export::for_tensorrt(&loaded.graph, (major, minor), half).unwrap();
            for node in lowered.nodes() {
                let (Op::ArgMax { axis } | Op::TopK { axis, .. }) = node.op else { continue };
                assert!(lowered.shape(node.output()).len() - axis <= 4, "{name}: TopK lacks axis {axis}");
            }
            assert_eq!(refused_by_parser(&file.bytes, (major, minor)), [""; 0], "{name} for {major}.{minor}");
            files.push((format!("{major}.{minor} half={half}"), format, file));
        }
        for (label, format, file) in files.into_iter().filter(|(.., file)| seen.insert(file.bytes.clone())) {
            let folder = root.path().join(format!("{name} {label}"));
            write_job(&folder, &file.bytes, loaded.graph.inputs(), &loaded.inputs, format.ports);
            folders.push(folder);
            checks.push((loaded, if format.half { FP16 } else { FP32 }));
        }
    }
    onnx_runtime(&folders, &["--check"]);
    let faults = folders.iter().zip(checks).filter_map(|(folder, (loaded, tolerance))| {
        let ports = loaded.graph.outputs();
        let fault = cases::compare(ports, &outputs(folder, ports), &loaded.expected, tolerance).err()?;
        Some(format!("{}: {fault}\n", folder.display()))
    });
    let faults: String = faults.collect();
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn operators_survive_each_export() {
    let Some(all) = cases::list(Set::Operators) else { return };
    let models: Vec<_> = all.iter().map(|case| (case.name.clone(), case.load().unwrap())).collect();
    check_exports(&models);
}

/// A pretrained model, a wavy input between `low` and `high`, and ONNX Runtime's outputs for the source.
fn pretrained(name: &str, low: f32, high: f32) -> Option<(String, Loaded)> {
    testkit::python()?;
    let (path, root) = (testkit::model(name)?, tempfile::tempdir().unwrap());
    let graph = Source::open(&path).unwrap().import(&Options::default()).unwrap().graph;
    let (port, mut rng) = (&graph.inputs()[0], fastrand::Rng::with_seed(0));
    let waves = (0..port.elements()).map(|i| 0.45 + 0.4 * (i as f32 / 997.0).sin() + 0.1 * rng.f32());
    let input = Tensor::new(port.shape.clone(), waves.map(|x| low + x * (high - low)).collect());
    let folder = root.path().join(name);
    write_job(&folder, &fs::read(path).unwrap(), graph.inputs(), &[input], Ports::Source);
    onnx_runtime(std::slice::from_ref(&folder), &[]);
    let inputs = vec![npy::read(&folder.join("input_0.npy")).unwrap()];
    Some((name.to_owned(), Loaded { expected: outputs(&folder, graph.outputs()), inputs, graph }))
}

#[test]
fn pretrained_models_survive_each_export() {
    let models = [
        pretrained("squeezenet1.1_fp16.onnx", -110.0, 140.0),
        pretrained("squeezenet1.1_fp32.onnx", -110.0, 140.0),
        pretrained("deeplabv3_mnv2_voc_257_nhwc.onnx", -1.0, 1.0),
        pretrained("road_adas_0001_nhwc.onnx", 0.0, 255.0),
        pretrained("sinet_softmax_320.onnx", -0.007, 0.009),
    ];
    let Some(models) = models.into_iter().collect::<Option<Vec<_>>>() else { return };
    check_exports(&models);
}

#[test]
fn a_quantised_model_stays_within_a_few_steps_of_its_source() {
    let Some((_, model)) = pretrained("squeezenet1.1_int8_qdq.onnx", -110.0, 140.0) else { return };
    assert!(model.graph.is_quantised());
    let actual = reference::run(&model.graph, &model.inputs).unwrap();
    let pairs = actual[0].data.iter().zip(&model.expected[0].data);
    let worst = pairs.map(|(a, e)| (a - e).abs()).max_by(f32::total_cmp).unwrap();
    let peak = model.expected[0].data.iter().copied().fold(0.0, f32::max);
    assert!(worst < peak / 5.0, "a probability is off by {worst}, and the largest is {peak}");
}

#[test]
fn tensorrt_would_refuse_or_misread_the_graph_that_is_not_lowered() {
    let Some(all) = cases::list(Set::Operators) else { return };
    let files: Vec<_> =
        all.iter().map(|case| export::write(&case.load().unwrap().graph, Format::FLOAT).bytes).collect();
    let refused = |version| -> HashSet<String> {
        files.iter().flat_map(|bytes| refused_by_parser(bytes, version)).collect()
    };
    let lacking = "Cast GatherElements Gemm GridSample IsInf IsNaN LayerNormalization Pad Resize Round";
    assert_eq!(refused((7, 1)), lacking.split(' ').chain(["the opset"]).map(String::from).collect());
    assert_eq!(refused((10, 13)), ["Clip".to_owned()].into());
}
