//! Detectors' mAP on 45 of COCO's pictures, against pycocotools and against known figures.

use jdeploy_tests::known::{self, assert_near};
use jdeploy_tests::{Host, Outcome};
use serde_json::{Value, json};

use crate::detectors::with_onnx;

/// A machine that has `models/MODEL.onnx`, and COCO's pictures and their known objects in `coco`, or a loud skip.
pub fn with_coco(model: &str) -> Option<Host> {
    let (host, file) = (with_onnx(&[model])?, testkit::model("../coco/instances_val.json")?);
    std::os::unix::fs::symlink(file.parent()?, host.path("coco")).unwrap();
    Some(host)
}

fn detect(host: &Host, model: &str, words: &str) -> Outcome {
    host.jrun(&format!("detect {words} --model models/{model}.onnx --backend cpu --no-overlay --json"))
}

fn score(host: &Host, model: &str, words: &str) -> Value {
    detect(host, model, words).ok().lines().pop().unwrap()
}

fn read(host: &Host, name: &str) -> Value {
    serde_json::from_slice(&host.read(name)).unwrap()
}

#[test]
fn boxes_masks_and_keypoints_score_as_in_pycocotools() {
    for (model, truth, kinds) in [
        ("yolov8n_seg_320_fp32", "coco/instances_val.json", &[("bbox", "map"), ("segm", "mask_map")][..]),
        ("yolo11n_pose_640_fp32", "coco/keypoints_val.json", &[("keypoints", "keypoint_map")]),
    ] {
        let Some(host) = with_coco(model) else { continue };
        let images = read(&host, truth)["images"].take();
        let names = images.as_array().unwrap().iter().map(|image| image["file_name"].as_str().unwrap());
        let pictures: String = names.map(|name| format!(" coco/val/{name}")).collect();
        let ours = score(&host, model, &format!("{pictures} --truth {truth} --coco results.json"));
        for (kind, key) in kinds {
            let Some(mut python) = testkit::python() else { return };
            python
                .arg(testkit::checkout("tests/python/coco_map.py"))
                .args([truth, "results.json"].map(|name| host.path(name)));
            let theirs: [f64; 2] = serde_json::from_str(&testkit::run(python.arg(kind))).unwrap();
            let own = ["", "50"].map(|ending| ours[format!("{key}{ending}")].as_f64().unwrap());
            println!("{kind}: {own:?}, and pycocotools {theirs:?}");
            assert!((0..2).all(|at| (own[at] - theirs[at]).abs() < 1e-4), "{kind}: {own:?}, not {theirs:?}");
            assert_near(&ours[key], known::answer(&format!("map/{model}/{kind}")), 0.01);
        }
    }
}

#[test]
fn each_has_its_known_map() {
    let mut misses = Vec::new();
    for (model, kinds) in known::answer("map").as_object().unwrap() {
        // The test above scores the models that find more than boxes.
        if kinds.get("segm").or(kinds.get("keypoints")).is_some() {
            continue;
        }
        let Some(host) = with_coco(model) else { continue };
        let right = kinds["bbox"].as_f64().unwrap();
        let map = score(&host, model, "coco/val --truth coco/instances_val.json")["map"].as_f64().unwrap();
        println!("{model}: {map:.4}");
        misses.extend(((map - right).abs() > 0.01).then_some((model, map, right)));
    }
    assert_eq!(misses, []);
}

#[test]
fn yolo_labels_score_as_the_same_boxes_in_cocos_json() {
    let Some(host) = with_coco("nanodet_m_320") else { return };
    let mut truth = read(&host, "coco/instances_val.json");
    truth["annotations"].as_array_mut().unwrap().retain(|own| own["iscrowd"] == 0);
    host.write("no-crowds.json", format!("\u{feff}{truth:#}"));
    host.shell("mkdir -p set/images set/labels && ln -s ../../coco/val set/images && ln -s ../../coco/val_yolo set/labels/val").ok();
    let maps =
        ["coco/val --truth no-crowds.json", "coco/val --truth coco/val_yolo", "set/images/val --truth set"]
            .map(|words| score(&host, "nanodet_m_320", words)["map"].as_f64().unwrap());
    assert!((maps[0] - maps[1]).abs() < 0.001 && maps[1] == maps[2], "{maps:?}");
}

#[test]
fn written_yolo_labels_are_read_back_as_the_same_objects() {
    for (model, key) in [
        ("yolov8n_seg_320_fp32", "mask_map50"),
        ("yolo11n_pose_640_fp32", "keypoint_map"),
        ("yolov8_obb_drawn_128", "map50"),
    ] {
        let Some(host) = with_onnx(&[model]) else { continue };
        detect(&host, model, &format!("photos/astronaut.png --yolo {model} --threshold 0.6")).ok();
        let scores = score(&host, model, &format!("photos/astronaut.png --truth {model} --threshold 0.6"));
        assert_eq!(scores[key], 1.0, "{model}: {scores}");
    }
}

#[test]
fn truth_that_does_not_fit_is_named() {
    let Some(host) = with_onnx(&["nanodet_m_320"]) else { return };
    let fails = |truth: &str, phrase: &str| {
        detect(&host, "nanodet_m_320", &format!("red.png --truth {truth}")).fails(&[phrase])
    };
    std::fs::create_dir(host.path("labels")).unwrap();
    fails("labels", "has no labels for any of the pictures");
    for (line, phrase) in [
        ("80 0.5 0.5 0.1 0.1", "run from 0 to 79"),
        ("0 12 9 4 4", "not from 0 to 1"),
        ("cat 0.5 0.5 1 1", "line 1 of"),
    ] {
        host.write("labels/red.txt", line);
        fails("labels", phrase);
    }
    let file = |name: &str, width: u32, category: &str| {
        json!({
            "images": [{"id": "a", "file_name": name, "width": width, "height": 18}],
            "annotations": [{"image_id": "a", "category_id": 7.0, "bbox": [1, 1, 9, 9]}],
            "categories": [{"id": "7", "name": category}],
        })
    };
    for (truth, phrase) in [
        (json!([]), "cannot read `truth.json` as COCO's JSON"),
        (file("blue.png", 24, "cat"), "no image of its name"),
        (file("red.png", 48, "cat"), "`--truth` has it at 48x18"),
        (file("red.png", 24, "teapot"), "--labels"),
    ] {
        host.write("truth.json", truth.to_string());
        fails("truth.json", phrase);
    }
    host.write("truth.json", file("some\\folder\\red.png", 24, "Cat").to_string());
    assert_eq!(score(&host, "nanodet_m_320", "red.png --truth truth.json")["classes"][0]["label"], "cat");
    detect(&host, "nanodet_m_320", "red.png --truth truth.json --coco truth.json").exits(2);
}
