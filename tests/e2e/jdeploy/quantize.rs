//! `jdeploy quantize`: what it spares, what it refuses, and what its files answer.

use std::fs;
use std::process::Command;

use engine::{Cpu, Engine};
use graph::export::{self, Format};
use graph::{Builder, Element, Op, Port, Tensor, Unary, Window, int8, npy};
use image::{Rgb, RgbImage};
use jdeploy_tests::{Host, Outcome, models};
use serde_json::Value;
use tasks::{Model, check};
use vision::{Picture, Settings, Spec};

use crate::detector_map::with_coco;

/// A segmenter of three layers that calls a pixel by its strongest colour. The layer `fragile` is also
/// given a channel of huge values that it ignores, and beside which the colours round to nothing.
fn fragile() -> Vec<u8> {
    let mut net = Builder::default();
    let mut x = net.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, 32, 32] });
    for (name, outputs, inputs) in [("first", 4, 3), ("fragile", 3, 4), ("last", 3, 3)] {
        let weight = |at: usize| if at / inputs == 3 { 1e4 } else { f32::from(at / inputs == at % inputs) };
        let weights =
            net.tensor(Tensor::new([outputs, inputs, 1, 1], (0..outputs * inputs).map(weight).collect()));
        let bias = net.tensor(Tensor::new([outputs], vec![0.0; outputs]));
        net.set_name(name);
        x = net.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[x, weights, bias]).unwrap();
        x = if name == "last" { x } else { net.unary(Unary::Relu, x).unwrap() };
    }
    net.output("scores", Element::Float32, x);
    export::write(&net.finish(), Format::FLOAT).bytes
}

/// Fills `folder` with pictures of 16 coloured blocks. `seed` gives the seed of each block of each picture.
fn paint(host: &Host, folder: &str, pictures: u64, seed: fn(u64, u64) -> u64) {
    fs::create_dir_all(host.path(folder)).unwrap();
    for picture in 0..pictures {
        let colour = |x: u32, y: u32| {
            let mut random = fastrand::Rng::with_seed(seed(picture, (x / 8 + 4 * (y / 8)).into()));
            Rgb([random.u8(..), random.u8(..), random.u8(..)])
        };
        RgbImage::from_fn(32, 32, colour).save(host.path(&format!("{folder}/{picture}.png"))).unwrap();
    }
}

/// A machine with that model as `m.onnx`, and 20 different pictures in `varied`.
fn with_fragile() -> Host {
    furnished(Host::new())
}

pub fn furnished(host: Host) -> Host {
    models::write(&host.path(""), "m", &fragile());
    paint(&host, "varied", 20, |picture, block| 16 * picture + block);
    host
}

fn quantize(host: &Host, words: &str) -> Outcome {
    host.jdeploy(&format!("quantize m.onnx -o q.onnx {words}"))
}

/// ONNX's checker, ONNX Runtime and NVIDIA's builder must take `q.onnx`, and the second must agree with us.
/// The third must also take what a board would make of it for INT8.
fn assert_standard(host: &Host, picture: &str, error: f64) {
    let (Some(mut python), Some(nvidia)) =
        (testkit::python(), testkit::tool("tensorrt-rtx/bin/python", "cuda"))
    else {
        return;
    };
    let (file, folder) = (host.path("q.onnx"), tempfile::tempdir().unwrap());
    let model =
        Model::read(Spec::find(&file, &Settings::default(), &vision::catalog::offline).unwrap()).unwrap();
    let picture = Picture::open(&host.path(picture), true).unwrap().0;
    let inputs = model.interface.tensors(picture.frame()).unwrap();
    fs::copy(&file, folder.path().join("model.onnx")).unwrap();
    fs::write(folder.path().join("input_0.npy"), npy::encode(&inputs[0], Element::Float32)).unwrap();
    testkit::run(python.arg(testkit::checkout("tests/python/evaluate.py")).arg("--check").arg(folder.path()));
    let ours = Cpu::new(model.network.graph().unwrap()).unwrap().infer(inputs).unwrap();
    let theirs = npy::read(&folder.path().join("expected_0.npy")).unwrap();
    assert!(check::relative_error(&ours[0].data, &theirs.data) < error);
    let (marked, lowered) =
        (int8::mark(model.network.graph().unwrap()).unwrap(), folder.path().join("lowered.onnx"));
    fs::write(&lowered, export::for_tensorrt(&marked, (10, 3), true).unwrap().bytes).unwrap();
    let parser = testkit::checkout("tests/python/nvidia_parser.py");
    assert_eq!(testkit::run(Command::new(nvidia).arg(parser).arg("--build").args([file, lowered])), "");
}

#[test]
fn the_fragile_layer_alone_is_spared_and_the_file_deploys() {
    let host = with_fragile();
    let result = quantize(&host, "--calibrate varied --tolerance 0.05 --json").ok().lacks("warning").json();
    let [spared] = &result["spared"].as_array().unwrap()[..] else { panic!("{result}") };
    assert!(spared["name"].as_str().unwrap().contains("fragile") && spared["harm"].as_f64().unwrap() > 0.4);
    assert!((result["int8_share"].as_f64().unwrap() - 21.0 / 33.0).abs() < 1e-9, "{result}");
    assert_eq!(
        [&result["layers"], &result["calibration_pictures"], &result["held_out_pictures"]],
        [3, 10, 10]
    );
    assert_standard(&host, "varied/3.png", 0.01);

    let first = host.read("q.onnx");
    quantize(&host, "--calibrate varied --tolerance 0.05").ok().says(&["fragile", "2 of 3 layers", "64%"]);
    assert_eq!(host.read("q.onnx"), first);
    host.jdeploy("push q.onnx local --backend cpu").ok().lacks("preprocessing is a guess");
    assert_eq!(host.jrun("segment red.png --json").class(), 0);
    host.jdeploy("quantize q.onnx -o again.onnx --calibrate varied").fails(&["quantised already", "float"]);
}

#[test]
fn each_kind_of_answer_shows_the_fragile_layer_and_a_tolerance_out_of_reach_writes_nothing() {
    let host = with_fragile();
    quantize(&host, "--calibrate varied --task raw --tolerance 0").fails(&["cannot be met", "fp16"]);
    assert!(!host.path("q.onnx").exists() && !host.path("q.toml").exists());
    quantize(&host, "--calibrate varied --task raw").ok().says(&["fragile", "2 of 3 layers"]);
    quantize(&host, "--calibrate varied --tolerance 0.99").ok().says(&["3 of 3 layers"]);
    quantize(&host, "--calibrate varied --tolerance 5").exits(2).says(&["0.05 for 5%"]);
}

#[test]
fn poor_pictures_are_named_for_what_they_lack() {
    let host = with_fragile();
    paint(&host, "copies", 40, |picture, block| 16 * (picture % 15) + block);
    quantize(&host, "--calibrate copies").fails(&["25 duplicates", "15 different pictures", "16 are needed"]);
    paint(&host, "fixed", 20, |picture, block| if block == 0 { 100 + picture } else { block });
    quantize(&host, "--calibrate fixed --tolerance 0.5").ok().says(&["one scene"]);
    paint(&host, "plain", 20, |picture, _| picture);
    quantize(&host, "--calibrate plain").fails(&["finds nothing", "jdeploy inspect"]);
    host.write("varied/cut.png", &host.read("varied/0.png")[..60]);
    quantize(&host, "--calibrate varied --tolerance 0.5 --verbose").ok().says(&[
        "left out",
        "cut.png",
        "10 held-out",
    ]);
    quantize(&host, "--calibrate red.png").fails(&["`red.png` is no folder"]);
    host.write("tensors.onnx", models::two_inputs());
    host.jdeploy("quantize tensors.onnx -o t.onnx --calibrate varied").fails(&["needs pictures"]);
}

#[test]
fn no_file_of_the_users_is_replaced() {
    let host = with_fragile();
    host.write("fleet.toml", "[[deploy]]\n");
    let before = jdeploy_tests::tree(&host.path(""));
    for (out, why) in [
        ("m.onnx", "a part of the model"),
        ("m.ONNX", "a part of the model"),
        ("fleet.onnx", "no card of `fleet.onnx`"),
        ("v1.onnx", "no card of `v1.onnx`"),
        ("m.toml", "no name for an ONNX file"),
        ("gone/q.onnx", "does not exist"),
    ] {
        host.jdeploy(&format!("quantize m.onnx -o {out} --calibrate varied")).exits(2).says(&[why]);
    }
    assert_eq!(jdeploy_tests::tree(&host.path("")), before);
}

fn numbers(lines: &[Value], list: &str, key: &str) -> Vec<f64> {
    let all = lines.iter().filter_map(|line| line[list].as_array()).flatten();
    all.map(|each| each[key].as_f64().unwrap()).collect()
}

/// The lines of `jrun` for the float model and for `q.onnx`. Their files go to `float` and `int8`.
fn both(host: &Host, model: &str, words: &str) -> [Vec<Value>; 2] {
    [(model, "float"), ("q.onnx", "int8")].map(|(model, side)| {
        let words = words.replace("SIDE", side);
        host.jrun(&format!("{words} --model {model} --backend cpu --json")).ok().lines()
    })
}

fn keeps_top_classes(host: &Host, model: &str) {
    let [float, int8] = both(host, model, "classify coco/val coco/calibration --top 1")
        .map(|lines| numbers(&lines, "top", "id"));
    let same = float.iter().zip(&int8).filter(|(a, b)| a == b).count();
    println!("{same} of {} top classes kept", float.len());
    assert!(same as f64 >= 0.95 * 78.0);
}

fn keeps_pixels(host: &Host, model: &str) {
    let [float, int8] = both(host, model, "segment coco/val --no-overlay --out-dir SIDE").map(|lines| {
        let mask = |line: &Value| image::open(host.path(line["mask"].as_str().unwrap())).unwrap().into_rgb8();
        lines.iter().flat_map(|line| mask(line).pixels().copied().collect::<Vec<_>>()).collect::<Vec<_>>()
    });
    let share = float.iter().zip(&int8).filter(|(a, b)| a == b).count() as f64 / float.len() as f64;
    println!("{:.2}% of pixels kept", 100.0 * share);
    assert!(share >= 0.98);
}

fn keeps_detections(host: &Host, model: &str) {
    let (truth, key) =
        if model.contains("pose") { ("keypoints", "keypoint_map") } else { ("instances", "map") };
    let known: Value =
        serde_json::from_slice(&fs::read(host.path(&format!("coco/{truth}_val.json"))).unwrap()).unwrap();
    let names = known["images"].as_array().unwrap().iter().map(|image| image["file_name"].as_str().unwrap());
    let pictures: String = names.map(|name| format!(" coco/val/{name}")).collect();
    let lines = both(host, model, &format!("detect{pictures} --truth coco/{truth}_val.json --no-overlay"));
    let maps = lines.each_ref().map(|lines| lines.last().unwrap()[key].as_f64().unwrap());
    let mut scores = lines.map(|lines| numbers(&lines, "detections", "score"));
    let confident = scores[0].iter().filter(|&&score| score >= 0.5).count();
    let means = scores.each_mut().map(|scores| {
        scores.sort_by(|a, b| b.total_cmp(a));
        scores[..confident].iter().sum::<f64>() / confident as f64
    });
    println!("mAP {maps:.3?}, mean of the {confident} best scores {means:.3?}");
    assert!(maps[0] - maps[1] <= 0.015 && (means[0] - means[1]).abs() <= 0.05);
}

#[test]
fn pretrained_models_keep_their_accuracy() {
    type Keeps = fn(&Host, &str);
    let models: [(&str, Keeps); 6] = [
        ("squeezenet1.1_fp32.onnx", keeps_top_classes),
        ("deeplabv3_mnv2_voc_257_nhwc.onnx --preset tf", keeps_pixels),
        ("nanodet_m_320.onnx", keeps_detections),
        ("yolo11n_320_fp32.onnx", keeps_detections),
        ("yolox_nano_416.onnx", keeps_detections),
        ("yolo11n_pose_640_fp32.onnx", keeps_detections),
    ];
    for (model, keeps) in models.into_iter().take(testkit::rounds(1, usize::MAX)) {
        let Some(host) = with_coco(model.split_once(".onnx").unwrap().0) else { continue };
        let model = format!("models/{model}");
        let result = host
            .jdeploy(&format!("quantize {model} --calibrate coco/calibration -o q.onnx --json"))
            .ok()
            .json();
        let (layers, spared) =
            (result["layers"].as_f64().unwrap(), result["spared"].as_array().unwrap().len());
        assert!(spared as f64 <= 0.6 * layers, "{result}");
        let pushed = host.jdeploy("push q.onnx local --precision int8 --dry-run");
        pushed.says(&[&format!("INT8 has {} of", layers as usize - spared)]);
        keeps(&host, &model);
        assert_standard(&host, "photos/astronaut.png", 0.25);
    }
}
