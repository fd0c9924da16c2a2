//! Detectors' exports that are easy to misread. Each made graph finds squares of 16 pixels, with a score of 0.9.

use jdeploy_tests::{Host, Outcome};
use serde_json::{Value, json};

use crate::ground_truth_files::with_report;

/// A class and its box.
type Square = (u64, [i64; 4]);
const RED: Square = (0, [16, 16, 32, 32]);
const GREEN: Square = (1, [32, 48, 48, 64]);
const BLUE: Square = (2, [48, 0, 64, 16]);

fn detect(host: &Host, words: &str) -> Outcome {
    host.jrun(&format!("detect {words} --backend cpu --no-overlay --json"))
}

/// The detections of an answer, by class.
fn by_class(outcome: Outcome) -> Vec<Value> {
    let mut all = outcome.ok().json()["detections"].as_array().unwrap().clone();
    all.sort_by_key(|one| one["id"].as_u64());
    all
}

fn whole(numbers: &Value) -> Vec<i64> {
    numbers.as_array().unwrap().iter().map(|number| number.as_f64().unwrap().round() as i64).collect()
}

#[track_caller]
fn assert_squares(outcome: Outcome, right: &[Square]) -> Vec<Value> {
    let all = by_class(outcome);
    let square = |one: &Value| (one["id"].as_u64().unwrap(), whole(&one["box"]).try_into().unwrap());
    assert_eq!(all.iter().map(square).collect::<Vec<Square>>(), right);
    assert!(all.iter().all(|one| (one["score"].as_f64().unwrap() - 0.9).abs() < 0.005), "{all:?}");
    all
}

#[test]
fn each_export_finds_its_squares_as_a_file_and_as_a_release() {
    let rows: [(&str, &str, &str, &[Square]); 17] = [
        ("best-class-rows", "one", "p", &[RED]),
        ("best-class-rows", "two", "p", &[RED, GREEN]),
        ("best-class-rows", "three", "p3", &[RED, GREEN, BLUE]),
        ("best-class-rows", "v8", "p", &[RED, GREEN]),
        ("scaling-in-graph", "divides", "p", &[RED, GREEN]),
        ("scaling-in-graph", "uint8", "p", &[RED, GREEN]),
        ("unit-boxes", "m", "p", &[RED, GREEN]),
        ("tail-ignored", "objectness", "p", &[RED]),
        ("tail-ignored", "no-tail", "p", &[RED]),
        ("tail-ignored", "top1", "p", &[RED]),
        ("tail-ignored", "agnostic", "pair", &[(0, [8, 8, 136, 136])]),
        ("exports-refused", "v6", "p", &[RED, GREEN]),
        ("exports-refused", "turned", "p", &[RED, GREEN]),
        ("exports-refused", "split", "p", &[RED, GREEN]),
        ("exports-refused", "nas", "p", &[RED, GREEN]),
        ("exports-refused", "v8-plugin", "p", &[RED, GREEN]),
        ("exports-refused", "yolox-plugin", "p", &[RED, GREEN]),
    ];
    for (folder, model, picture, right) in rows {
        let host = with_report(folder);
        assert_squares(detect(&host, &format!("{picture}.png --model {model}.onnx")), right);
        host.jdeploy(&format!("push {model}.onnx local --backend cpu --check-image {picture}.png")).ok();
        assert_squares(detect(&host, &format!("{picture}.png")), right);
    }
}

#[test]
fn torchvisions_detectors_find_what_torchvision_does() {
    let numbers = |one: &Value| -> Vec<f64> {
        let sides = one["box"].as_array().unwrap();
        [&one["id"], &one["score"]].into_iter().chain(sides).map(|number| number.as_f64().unwrap()).collect()
    };
    for model in ["retinanet", "fcos", "ssd"] {
        let host = with_report("torchvision");
        let known = std::fs::read(host.path(&format!("{model}.json"))).unwrap();
        let known: Value = serde_json::from_slice(&known).unwrap();
        host.jdeploy(&format!("push {model}.onnx local --backend cpu")).ok();
        let found = detect(&host, &format!("picture.png --threshold {}", known["threshold"])).ok().json();
        let [ours, theirs] = [&found, &known].map(|answer| answer["detections"].as_array().unwrap());
        assert_eq!(ours.len(), theirs.len(), "{model}: {found}");
        for (own, other) in ours.iter().zip(theirs) {
            let mut pairs = numbers(own).into_iter().zip(numbers(other)).zip([0.5, 1e-3, 0.1, 0.1, 0.1, 0.1]);
            assert!(pairs.all(|((a, b), limit)| (a - b).abs() < limit), "{model}: {own} and not {other}");
        }
    }
}

#[test]
fn an_answer_that_is_cut_at_its_limit_says_so() {
    let host = with_report("tail-ignored");
    assert_eq!(detect(&host, "p.png --model top1.onnx").ok().json()["truncated"], true);
    host.jrun("detect p.png --model top1.onnx --no-overlay").ok().says(&["raise `--max-detections`"]);
    let roomy = detect(&host, "p.png --model top1.onnx --max-detections 2");
    assert_squares(roomy.lacks("truncated"), &[RED, GREEN]);
}

#[test]
fn points_and_the_bins_of_an_angle_are_no_classes() {
    let host = with_report("extra-columns");
    host.jdeploy("push points.onnx local --backend cpu").ok().says(&["1 class with 5 keypoints"]);
    let found = assert_squares(detect(&host, "p.png --model points"), &[RED]);
    let points: Vec<Vec<i64>> = found[0]["keypoints"].as_array().unwrap().iter().map(whole).collect();
    assert_eq!(points, [[20, 20, 1], [28, 20, 1], [24, 24, 1], [20, 28, 1], [28, 28, 1]]);

    host.jdeploy("push angles.onnx local").exits(2).says(&["--head yolov5-obb", "--head yolov5 "]);
    host.write("two.txt", "red\ngreen\n");
    for flags in ["--head yolov5-obb", "--labels two.txt"] {
        let found =
            assert_squares(detect(&host, &format!("p.png --model angles.onnx {flags}")), &[RED, GREEN]);
        assert!(found.iter().all(|one| one["oriented"][4].as_f64().unwrap().abs() < 1e-5), "{found:?}");
    }
}

#[test]
fn a_trained_plate_detector_finds_a_plate_and_none_in_coffee() {
    let [Some(model), Some(car)] =
        ["cascades/plate/yolov5plate.onnx", "../data/plates/ccpd_0.jpg"].map(testkit::model)
    else {
        return;
    };
    let host = Host::new();
    host.jdeploy(&format!("push {} local --backend cpu", model.display()))
        .ok()
        .says(&["2 classes with 4 keypoints"]);
    assert_eq!(by_class(detect(&host, "photos/coffee.png")), [] as [Value; 0]);
    let plates = by_class(detect(&host, car.to_str().unwrap()));
    let [plate] = &plates[..] else { panic!("{plates:?}") };
    let [left, top, right, bottom] = whole(&plate["box"])[..] else { panic!("{plate}") };
    for corner in plate["keypoints"].as_array().unwrap().iter().map(whole) {
        let is_near = |at: i64, sides: [i64; 2]| sides.iter().any(|side| (at - side).abs() < 30);
        assert!(is_near(corner[0], [left, right]) && is_near(corner[1], [top, bottom]), "{plate}");
    }
}

#[test]
fn no_output_is_dropped_unsaid() {
    let host = with_report("outputs-dropped");
    detect(&host, "p.png --model two-heads.onnx").exits(2).says(&["--output 2731", "--output output0"]);
    assert_squares(detect(&host, "p.png --model two-heads.onnx --output 2731"), &[RED, GREEN]);
    let found = assert_squares(detect(&host, "p.png --model masks.onnx"), &[RED, GREEN]);
    assert!(found.iter().all(|one| one["mask"]["size"] == json!([160, 160])), "{found:?}");
}

#[test]
fn a_detector_of_no_known_family_never_goes_live_as_another_task() {
    let host = with_report("wrong-task");
    for (model, status) in [("centres", 1), ("grid", 2)] {
        let push = host.jdeploy(&format!("push {model}.onnx local --preset unit"));
        push.exits(status).says(&["object detector of no family that we know", "--task raw"]);
    }
    assert!(!host.store("models").exists());
    for (model, task) in
        [("levels", "head `scrfd`"), ("embedding", "embed, 512 numbers"), ("disparity", "disparity: depth")]
    {
        host.jdeploy(&format!("push {model}.onnx local --preset unit --backend cpu")).ok().says(&[task]);
    }
}

#[test]
fn a_refusal_names_the_real_cause() {
    let host = with_report("wrong-cause");
    for (words, cause) in [
        ("rf-detr.onnx --labels two.txt", "the spare slot is the last"),
        ("raw-pose.onnx", "its heads are not decoded"),
        ("one-map.onnx", "object detector of no family"),
        ("no-card.onnx", "`jdeploy quantize` writes, and its card is missing"),
    ] {
        detect(&host, &format!("p.png --model {words}")).fails(&[cause]).lacks("background");
    }
    host.write("as-told.txt", "red\ngreen\nN/A\n");
    let found =
        assert_squares(detect(&host, "p.png --model rf-detr.onnx --labels as-told.txt"), &[RED, GREEN]);
    assert_eq!([&found[0]["label"], &found[1]["label"]], ["red", "green"]);
}
