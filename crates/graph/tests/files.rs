//! Files as people really have them: wrong ones, side files, open shapes and unknown operators.

use std::fs;
use std::path::Path;

use jdeploy_graph::import::{Imported, Options, Refusal, Source};
use jdeploy_graph::{Element, Tensor, proto, reference};
use prost::Message;
use report::{Kind, Result};

fn node(operator: &str, name: &str, inputs: &[&str]) -> proto::Node {
    let input = inputs.iter().map(|&name| name.into()).collect();
    proto::Node {
        op_type: operator.into(),
        name: name.into(),
        input,
        output: vec![name.into()],
        ..Default::default()
    }
}

/// A model from `x` to its last node. A length of 0 in `shape` is a named one.
fn model(shape: &[i64], node: Vec<proto::Node>, initializer: Vec<proto::Tensor>) -> Vec<u8> {
    let mut x = proto::ValueInfo::new("x", Element::Float32, &[]);
    let dimension = |&len: &i64| match len {
        0 => proto::Dimension { dim_value: None, dim_param: Some("open".into()) },
        _ => proto::Dimension { dim_value: Some(len), dim_param: None },
    };
    let tensor = x.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
    tensor.shape = Some(proto::Shape { dim: shape.iter().map(dimension).collect() });
    let output = vec![proto::ValueInfo { name: node.last().unwrap().name.clone(), r#type: None }];
    let graph = Some(proto::Graph { node, initializer, input: vec![x], output, ..Default::default() });
    let opset_import = vec![proto::OperatorSet { domain: None, version: 18 }];
    proto::Model { ir_version: 8, graph, opset_import, ..Default::default() }.encode_to_vec()
}

fn import(bytes: Vec<u8>, options: &Options) -> Result<Imported> {
    Source::parse(bytes)?.import(options)
}

fn relu(shape: &[i64]) -> Vec<u8> {
    model(shape, vec![node("Relu", "y", &["x"])], vec![])
}

#[test]
fn wrong_files_are_named_for_what_they_are() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    let sample = fs::read(testkit::checkout("models/sample.onnx")).unwrap();
    let files: [(&[u8], &str, &str); 9] = [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 9\n",
            "Git LFS pointer",
            "git lfs pull",
        ),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page", "raw file"),
        (b"", "empty", "again"),
        (&sample[..sample.len() / 2], "cut short", "again"),
        (b"PK\x03\x04\0\0\x08\x08archive/data.pkl", "PyTorch checkpoint", "torch.onnx.export"),
        (b"\x80\x02\x8a\x0alegacy", "PyTorch checkpoint", "torch.onnx.export"),
        (b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite", "tf2onnx"),
        (b"ftrt\0\0\0\0", "TensorRT engine", "ONNX file"),
        (b"\x89HDF\r\n\x1a\n", "Keras", "tf2onnx"),
    ];
    for (bytes, what, fix) in files {
        fs::write(&path, bytes).unwrap();
        let text = Source::open(&path).unwrap_err().render();
        assert!(["model.onnx", what, fix].iter().all(|part| text.contains(part)), "{what}: {text}");
    }
    assert!(Source::open(folder.path()).unwrap_err().message.contains("a folder"));
    assert!(Source::open(&folder.path().join("absent.onnx")).unwrap_err().message.contains("absent.onnx"));
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let whole = relu(&[1, 3, 4, 4]);
    for len in 1..whole.len() {
        let error = Source::parse(whole[..len].to_vec()).unwrap_err();
        assert!(error.message.contains("cut short"), "{len} bytes: {error}");
    }
}

/// Writes a model that multiplies by two floats at byte 4 of `location`, and runs it on ones.
fn with_side_file(folder: &Path, location: &str) -> Result<Vec<f32>> {
    let entries = [("location", location), ("offset", "4"), ("length", "8")];
    let external_data =
        entries.map(|(key, value)| proto::Entry { key: key.into(), value: value.into() }).into();
    let weights = proto::Tensor {
        name: "w".into(),
        dims: vec![2],
        data_type: 1,
        data_location: 1,
        external_data,
        ..Default::default()
    };
    let path = folder.join("model.onnx");
    fs::write(&path, model(&[2], vec![node("Mul", "y", &["x", "w"])], vec![weights])).unwrap();
    let graph = Source::open(&path)?.import(&Options::default())?.graph;
    Ok(reference::run(&graph, &[Tensor::new([2], vec![1.0; 2])])?.remove(0).data)
}

#[test]
fn side_files_are_read_from_the_models_folder_only() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    fs::create_dir_all(folder.join("weights")).unwrap();
    let bytes = Element::Float32.encode(&[9.0, 2.0, 3.0]);
    let outside = root.path().join("outside.data");
    for path in [&folder.join("m.data"), &folder.join("weights/m.data"), &outside] {
        fs::write(path, &bytes).unwrap();
    }
    fs::write(folder.join("short.data"), &bytes[..11]).unwrap();

    assert_eq!(with_side_file(&folder, "m.data").unwrap(), [2.0, 3.0]);
    assert_eq!(with_side_file(&folder, "./weights/m.data").unwrap(), [2.0, 3.0]);
    let mut refusals = vec![
        ("absent.data", "is missing"),
        ("short.data", "too short"),
        ("../outside.data", "outside the model's folder"),
        (outside.to_str().unwrap(), "outside the model's folder"),
    ];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link.data")).unwrap();
        refusals.push(("link.data", "outside the model's folder"));
    }
    for (location, why) in refusals {
        let message = with_side_file(&folder, location).unwrap_err().message;
        assert!(message.contains(location) && message.contains(why), "{message}");
    }
}

#[test]
fn an_open_batch_is_pinned_with_a_note() {
    for open in [0, -1] {
        let Imported { graph, notes } = import(relu(&[open, 3, 8, 8]), &Options::default()).unwrap();
        assert_eq!(graph.inputs()[0].shape, [1, 3, 8, 8]);
        assert!(notes[0].text.contains("pinned to 1"));
    }
}

#[test]
fn an_open_picture_size_asks_for_the_flag() {
    let sized = Options { size: Some([20, 10]), ..Options::default() };
    for (shape, fixed) in [([0, 3, 0, 0], [1, 3, 10, 20]), ([1, -1, -1, 3], [1, 10, 20, 3])] {
        assert!(import(relu(&shape), &Options::default()).unwrap_err().render().contains("--size"));
        assert_eq!(import(relu(&shape), &sized).unwrap().graph.outputs()[0].shape, fixed);
    }
    assert!(import(relu(&[1, 0, 8, 8]), &sized).unwrap_err().render().contains("fixed shape"));
}

#[test]
fn one_message_names_each_unsupported_operator() {
    let mystery = proto::Attribute { name: "mystery".into(), ..Default::default() };
    let nodes = vec![
        proto::Node { attribute: vec![mystery], ..node("Relu", "odd", &["x"]) },
        node("DeformConv", "warp", &["x", "x"]),
        node("Relu", "innocent", &["warp"]),
        node("DeformConv", "second_warp", &["innocent", "x"]),
        node("Einsum", "dead", &["x"]),
        proto::Node { domain: "vendor".into(), ..node("Relu", "custom", &["second_warp", "odd"]) },
    ];
    let refusal = |bytes| Source::parse(bytes).unwrap().try_import(&Options::default()).unwrap_err();
    assert!(matches!(refusal(relu(&[1, 0, 8, 8])), Refusal::Other(_)));
    let Refusal::Operators(error) = refusal(model(&[1, 3, 4, 4], nodes, vec![])) else {
        panic!("the operators are to blame");
    };
    assert_eq!(error.kind, Kind::Unsupported);
    let lines = [
        "the model cannot run:",
        "  Relu at `odd`: the attribute `mystery` is not supported",
        "  DeformConv at `warp` and 1 more node: this operator is not supported",
        "  vendor.Relu at `custom`: this operator is not supported",
    ];
    assert_eq!(error.message, lines.join("\n"));
}

#[test]
fn a_refusal_stays_short_however_many_nodes_fail() {
    let names: Vec<String> = (0..180).map(|index| format!("{index}/{}", "läyer/".repeat(50))).collect();
    let chain = names.iter().enumerate().map(|(index, name)| {
        let input = index.checked_sub(1).map_or("x", |before| &names[before]);
        node(&format!("Strange{}", index % 20), name, &[input])
    });
    let error = import(model(&[2], chain.collect(), vec![]), &Options::default()).unwrap_err();
    let lines: Vec<&str> = error.message.lines().collect();
    assert!(lines.len() == 5 && error.message.len() < 600 && error.hint.is_some(), "{error}");
    assert!(lines[1].starts_with("  Strange0 at `0/läyer/") && lines[1].contains("…` and 8 more nodes: "));
    assert_eq!(lines[4], "  nor can Strange3, Strange4, Strange5, Strange6, Strange7 and others");
}

#[test]
fn a_detector_is_named_and_can_be_cut_before_its_suppression() {
    let nodes = vec![node("Sigmoid", "scores", &["x"]), node("NonMaxSuppression", "boxes", &["x", "scores"])];
    let bytes = model(&[1, 8, 4], nodes, vec![]);
    assert!(import(bytes.clone(), &Options::default()).unwrap_err().render().contains("jrun infer"));
    let early = Options { output: Some("scores".into()), ..Options::default() };
    assert_eq!(import(bytes, &early).unwrap().graph.nodes().len(), 1);
}

#[test]
fn nodes_may_be_in_any_order_but_not_in_a_cycle() {
    let chain = |first| vec![node("Neg", "b", &["a"]), node("Abs", "a", &[first]), node("Exp", "y", &["b"])];
    let graph = import(model(&[2], chain("x"), vec![]), &Options::default()).unwrap().graph;
    assert_eq!(graph.nodes().iter().map(|node| &node.name).collect::<Vec<_>>(), ["a", "b", "y"]);
    assert!(
        import(model(&[2], chain("b"), vec![]), &Options::default()).unwrap_err().message.contains("cycle")
    );
}

#[test]
fn huge_tensors_are_refused_before_they_are_allocated() {
    let refusal = |bytes| import(bytes, &Options::default()).unwrap_err().message;
    assert!(refusal(relu(&[1, 3, 1 << 40, 1 << 40])).contains("too large"));
    let shape = proto::Tensor {
        name: "s".into(),
        dims: vec![2],
        data_type: 7,
        int64_data: vec![30_000; 2],
        ..Default::default()
    };
    assert!(
        refusal(model(&[1], vec![node("ConstantOfShape", "y", &["s"])], vec![shape])).contains("too large")
    );
}

fn function(name: &str, node: Vec<proto::Node>) -> proto::Function {
    let output = node.last().unwrap().output.clone();
    proto::Function { name: name.into(), input: vec!["x".into()], output, node, ..Default::default() }
}

fn with_functions(nodes: Vec<proto::Node>, functions: Vec<proto::Function>) -> Vec<u8> {
    proto::Model { functions, ..proto::Model::decode(&model(&[2], nodes, vec![])[..]).unwrap() }
        .encode_to_vec()
}

fn answer(bytes: Vec<u8>) -> Result<Vec<f32>> {
    let graph = import(bytes, &Options::default())?.graph;
    Ok(reference::run(&graph, &[Tensor::new([2], vec![-8.0, 1.0])])?.remove(0).data)
}

#[test]
fn each_call_of_a_local_function_has_its_own_names_and_attributes() {
    let slope = |f| vec![proto::Attribute { name: "slope".into(), f: Some(f), ..Default::default() }];
    let alpha =
        proto::Attribute { name: "alpha".into(), ref_attr_name: "slope".into(), ..Default::default() };
    let body = proto::Node { attribute: vec![alpha], ..node("LeakyRelu", "y", &["x"]) };
    let leak = proto::Function { attribute_proto: slope(0.5), ..function("Leak", vec![body]) };
    let calls =
        vec![node("Leak", "a", &["x"]), proto::Node { attribute: slope(0.25), ..node("Leak", "y", &["a"]) }];
    assert_eq!(answer(with_functions(calls, vec![leak])).unwrap(), [-1.0, 1.0]);
}

#[test]
fn functions_that_recur_or_multiply_are_refused() {
    let refusal = |functions| answer(with_functions(vec![node("f0", "y", &["x"])], functions)).unwrap_err();
    assert!(refusal(vec![function("f0", vec![node("f0", "y", &["x"])])]).message.contains("64 deep"));
    let twice = |level: usize| {
        let next = format!("f{}", level + 1);
        function(&format!("f{level}"), vec![node(&next, "a", &["x"]), node(&next, "y", &["a"])])
    };
    assert!(refusal((0..40).map(twice).collect()).message.contains("too many nodes"));
}

#[test]
fn an_if_needs_a_known_condition_and_only_the_branch_that_it_takes() {
    let branch = |name: &str, operator| {
        let output = vec![proto::ValueInfo { name: "inner".into(), r#type: None }];
        let body = proto::Graph { node: vec![node(operator, "inner", &["x"])], output, ..Default::default() };
        proto::Attribute { name: name.into(), g: Some(body.encode_to_vec().into()), ..Default::default() }
    };
    let choice = |read, comparison| {
        let attribute = vec![branch("then_branch", "Neg"), branch("else_branch", "Det")];
        let condition = [node(read, "n", &["x"]), node(comparison, "c", &["n", "n"])];
        let last = proto::Node { attribute, ..node("If", "y", &["c"]) };
        answer(model(&[2], [&condition[..], &[last]].concat(), vec![]))
    };
    assert_eq!(choice("Size", "Equal").unwrap(), [8.0, -1.0]);
    assert!(choice("Size", "Less").unwrap_err().message.contains("Det at `inner"));
    assert!(choice("ReduceMax", "Equal").unwrap_err().message.contains("If at `y`"));
}

#[test]
fn the_erfc_that_keras_exports_is_read() {
    let values = answer(model(&[2], vec![node("Erfc", "y", &["x"])], vec![])).unwrap();
    assert!((values[0] - 2.0).abs() < 1e-6 && (values[1] - 0.157_299_2).abs() < 1e-6, "{values:?}");
}
