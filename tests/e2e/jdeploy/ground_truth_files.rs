//! A score is of the data that was given. The models of `tests/data/fixtures/reports` answer their pictures perfectly.

use jdeploy_tests::{Host, Outcome};
use serde_json::{Value, json};

/// A machine whose working folder holds the files of `tests/data/fixtures/reports/FOLDER`.
pub fn with_report(folder: &str) -> Host {
    let host = Host::new();
    let files = testkit::checkout("tests/data/fixtures/reports").join(folder).join(".");
    testkit::run(host.command("cp").arg("-R").arg(files).arg("."));
    host
}

fn detect(host: &Host, words: &str) -> Outcome {
    let model = if words.contains("--model") { "" } else { "--model m.onnx" };
    host.jrun(&format!("detect {words} {model} --backend cpu --no-overlay --json"))
}

/// The summary of a run whose mAP must be 1, over so many `objects`.
#[track_caller]
fn perfect(outcome: Outcome, objects: u64) -> Value {
    let summary = outcome.ok().lines().pop().unwrap();
    let scored: u64 =
        summary["classes"].as_array().unwrap().iter().map(|own| own["objects"].as_u64().unwrap()).sum();
    assert!(summary["map"] == 1.0 && scored == objects, "{summary}");
    summary
}

/// Writes the JSON file `from` again as `changed.json`, after `change`.
fn change(host: &Host, from: &str, change: impl FnOnce(&mut Value)) {
    let mut file: Value = serde_json::from_slice(&host.read(from)).unwrap();
    change(&mut file);
    host.write("changed.json", file.to_string());
}

#[test]
fn a_category_under_another_name_stops_the_scoring() {
    let host = with_report("truth-left-out");
    detect(&host, "img --truth renamed.json").fails(&["`greens` (3 objects)", "only the model has `green`"]);
    let red = detect(&host, "img --truth renamed.json --classes red").says(&["`greens` (3 objects)"]);
    assert_eq!(perfect(red, 1)["left_out"]["categories"], json!({"greens": 3}));

    host.write("labels.txt", "Red\nGreens\n");
    let summary = detect(&host, "img --truth renamed.json --labels labels.txt").ok().lines().pop().unwrap();
    assert!(summary["classes"][1]["objects"] == 3 && summary["map"].as_f64() < Some(0.9), "{summary}");
}

#[test]
fn a_category_beyond_the_models_classes_is_named_with_its_objects() {
    let host = with_report("truth-left-out");
    change(&host, "renamed.json", |file| {
        file["categories"][1]["name"] = "green".into();
        file["annotations"][3]["category_id"] = 3.into();
    });
    let summary = perfect(detect(&host, "img --truth changed.json").says(&["`blue` (1 object)"]), 3);
    assert_eq!(summary["left_out"]["categories"], json!({"blue": 1}));
    let summary = perfect(detect(&host, "img/a.png --truth changed.json").says(&["`b.png`, `c.png`"]), 2);
    assert_eq!(summary["left_out"]["unused_labels"], 2);
}

#[test]
fn ids_that_lead_nowhere_or_to_two_places_are_refused() {
    let host = with_report("truth-left-out");
    detect(&host, "img --truth undeclared.json").fails(&["`category_id` 0"]);
    for (place, id, phrase) in [
        ("/annotations/0/image_id", 7, "`image_id` 7"),
        ("/images/1/id", 0, "two of its images have the `id` 0"),
        ("/categories/2/id", 1, "`red` and `blue` both have the `id` 1"),
    ] {
        change(&host, "renamed.json", |file| *file.pointer_mut(place).unwrap() = id.into());
        detect(&host, "img --truth changed.json").fails(&[phrase]);
    }
}

#[test]
fn labels_with_no_picture_and_pictures_with_no_labels_are_named() {
    let host = with_report("truth-left-out");
    let outcome = detect(&host, "img --truth labels")
        .says(&["no picture goes with their labels: `labels/3f9a1c2e-b.txt`", "no label file: `img/b.png`"]);
    let left_out = &perfect(outcome, 2)["left_out"];
    assert_eq!([&left_out["unused_labels"], &left_out["unlabelled_pictures"]], [1, 1]);
}

#[test]
fn pictures_of_one_name_never_share_a_truth() {
    let host = with_report("truth-class-order");
    host.shell("mkdir other && cp img/b.png other/a.png").ok();
    for truth in ["labels", "roboflow.json"] {
        detect(&host, &format!("img other --truth {truth}")).fails(&["`img/a.png` or for `other/a.png`"]);
    }
}

#[test]
fn classes_are_paired_by_the_names_that_the_set_gives() {
    let host = with_report("truth-class-order");
    host.shell(
        "mkdir -p cvat/obj_train_data && cp studio/images/* studio/labels/* cvat/obj_train_data && \
         cp studio/classes.txt cvat/obj.names && \
         mkdir beside && cp studio/labels/* studio/classes.txt beside",
    )
    .ok();
    for words in [
        "studio/images --truth studio",
        "studio/images --truth studio/labels",
        "roboflow/valid/images --truth roboflow",
        "roboflow/valid/images --truth roboflow/data.yaml",
        "roboflow/valid/images --truth roboflow/valid",
        "roboflow/valid/images --truth roboflow/valid/labels",
        "cvat/obj_train_data --truth cvat",
        "cvat/obj_train_data --truth cvat/obj_train_data",
        "img --truth beside",
        "img --truth roboflow.json",
    ] {
        assert_eq!(perfect(detect(&host, words).lacks("not scored"), 3)["paired_by"], "name", "{words}");
    }
    host.write("studio/data.yaml", "names:\n  0: red\n  1: green\n");
    detect(&host, "studio/images --truth studio").fails(&["name the classes differently"]);
    host.write("beside/classes.txt", "green\n");
    detect(&host, "img --truth beside").fails(&["line 1 of `beside/a.txt`", "class 1"]);
}

#[test]
fn names_that_disagree_are_never_paired_by_their_order() {
    let host = with_report("truth-class-order");
    detect(&host, "img --truth other-names.json").fails(&["`gruen`", "`red`", "--labels"]);
    host.write("studio/classes.txt", "gruen\nrot\n");
    detect(&host, "studio/images --truth studio").fails(&["`gruen`", "`red`"]);
}

#[test]
fn a_background_slot_takes_no_category() {
    let host = with_report("truth-class-order");
    let named = "--model ssd.onnx --labels ssd-labels.txt";
    perfect(detect(&host, &format!("img --truth labels {named}")).says(&["0 is `red`, 1 is `green`"]), 3);
    perfect(detect(&host, &format!("studio/images --truth studio {named}")), 3);
    perfect(detect(&host, "img --truth labels --model ssd.onnx"), 3);
    let in_order = detect(&host, "img --truth roboflow.json --model ssd.onnx").says(&["`red` is `class 1`"]);
    assert_eq!(perfect(in_order, 3)["paired_by"], "order");
    // `--yolo` writes the model's own numbers, which count the background.
    detect(&host, &format!("img --yolo own {named}")).ok();
    perfect(detect(&host, &format!("img --truth own {named}")), 3);
    detect(&host, &format!("img/b.png --truth labels {named}")).fails(&["background", "classes.txt"]);

    for truth in ["roboflow.json", "labels"] {
        detect(&host, &format!("img --model rf-detr.onnx --truth {truth}")).fails(&["--labels"]);
    }
    host.write("spare.txt", "red\ngreen\nN/A\n");
    perfect(detect(&host, "img --model rf-detr.onnx --labels spare.txt --truth roboflow.json"), 3);
}

#[test]
fn boxes_are_scored_whatever_follows_them_on_their_lines() {
    let host = with_report("truth-lines");
    for truth in ["four-points", "seventeen-points", "scores"] {
        perfect(detect(&host, &format!("img --truth {truth}")), 3);
    }
    let twice = detect(&host, "img --truth twice").says(&["1 repeated line"]);
    assert_eq!(perfect(twice, 3)["left_out"]["repeated_lines"], 1);

    std::fs::create_dir(host.path("one")).unwrap();
    let score = |line: &str| {
        host.write("one/b.txt", line);
        detect(&host, "img/b.png --truth one")
    };
    perfect(score("1 0.65 0.15 0.1 0.1 0.93 12"), 1);
    perfect(score("1 0.6 0.1 0.7 0.1 0.7 0.2 0.6 0.2"), 1);
    score("1 0.6 0.1 0.7 0.1 0.7 0.2 0.6 0.2 0.93").fails(&["keypoints", "score"]);
    score("1 0.6 0.1 0.7 0.1 112 32").fails(&["line 1 of `one/b.txt`"]);
    score("1 0.65 0.15 0.1 0.1 45").fails(&["45, which is no score"]);
    let bare_points = "1 0.65 0.15 0.1 0.1 0.625 0.125 0.675 0.175";
    score(bare_points).fails(&["polygons, or boxes with 2 keypoints", "kpt_shape: [2, 2]"]);
    host.write("one/data.yaml", "names: [red, green]\nkpt_shape: [2, 2]\n");
    perfect(score(bare_points), 1);
}

#[test]
fn jdeploy_run_takes_along_the_class_list_that_lies_above_the_labels() {
    let host = with_report("truth-class-order");
    host.jdeploy("push m.onnx local --backend cpu").ok();
    for truth in ["roboflow/valid/labels", "roboflow/data.yaml"] {
        let board =
            host.jdeploy(&format!("run local roboflow/valid/images --truth {truth} --json")).ok().board();
        assert_eq!(board["scores"]["map"], 1.0, "{truth}");
    }
}
