//! The pipeline file, and what is said of a wrong one.

use testkit::folder::refused;
use testkit::squares::PIPELINE;

use crate::{load, read, with_squares};

#[test]
fn each_fault_is_named_with_its_line() {
    // The second stage starts on line 5, and its further keys on line 9.
    let further = [
        ("classes = ['blue']", "line 9: stage `squares`: the model has no class `blue`"),
        ("classes = []", "line 9: `classes` must name a class"),
        (
            "crop = 'circle'",
            "line 9: `crop`: unknown variant `circle`, expected one of `box`, `turn`, `align`",
        ),
        (
            "crop = 'align'",
            "line 9: this crop needs a face's five keypoints, and `squares` gives 0 keypoints",
        ),
        ("crop = 'corners'", "line 9: this crop needs four corners"),
        ("crop = 'turn'", "line 9: this crop needs two keypoints"),
        ("scale = 0", "line 9: `scale` must be from 0.1 to 10"),
        ("scale = nan", "line 9: `scale` must be from 0.1 to 10"),
        ("scale = 'big'", "line 9: `scale`: invalid type"),
        ("shift = [0, 1]", "line 9: `shift` is for a crop that keypoints turn"),
        ("max_crops = 0", "line 9: `max_crops` must be 1 or more"),
        ("backend = 'dla'", "line 9: `backend`: unknown variant `dla`"),
        ("\nform = 'squares'", "line 10: a stage has no key `form`"),
        ("fit = 'squash'", "line 9: `fit`: unknown variant `squash`"),
        ("tiles = true", "line 5: stage `shade`: `tiles` has no effect"),
        ("[[stage]]\nname = 'Shade'\nmodel = 'shade.onnx'", "line 10: two stages are named `Shade`"),
        ("[[stage]]\nmodel = 'shade.onnx'", "line 9: the stage has no `name`"),
        ("[[stage]]\nname = 'a b'\nmodel = 'shade.onnx'", "line 10: \"a b\" cannot name a stage"),
        ("[[stage]]\nname = 'c'", "line 9: the stage `c` has no `model`"),
        ("[[stage]]\nname = 'c'\nmodel = 'lost.onnx'", "line 11: there is no model"),
        ("[[stage]]\nname = 'c'\nmodel = 'both.toml'", "line 11: `both.toml` is a pipeline"),
        (
            "[[stage]]\nname = 'c'\nmodel = 'shade.onnx'\nscale = 2",
            "line 12: `scale` is for a stage that runs on",
        ),
        (
            "[[stage]]\nname = 'c'\nmodel = 'shade.onnx'\nfrom = 'square'",
            "line 12: there is no stage `square`",
        ),
        (
            "[[stage]]\nname = 'c'\nmodel = 'shade.onnx'\nfrom = 'shade'",
            "line 12: `shade` gives no detections",
        ),
        (
            "[[stage]]\nname = 'c'\nmodel = 'counter.onnx'\nfrom = 'squares'",
            "line 12: a model that has state",
        ),
        (
            "[[stage]]\nname = 'c'\nmodel = 'finder.onnx'\nfrom = 'squares'\nuntil_settled = true",
            "line 13: `until_settled` is for",
        ),
        (
            "[[stage]]\nname = 'c'\nmodel = 'finder.onnx'\nfrom = 'c'",
            "line 12: the stages form a cycle: `c` runs on `c`",
        ),
        ("[[deploy]]", "line 9: unknown field `deploy`"),
    ];
    for (lines, complaint) in further {
        refused(load(format!("{PIPELINE}{lines}\n")), complaint);
    }
    let cycle = PIPELINE.replace("'finder.onnx'\n", "'finder.onnx'\nfrom = 'shade'\n");
    refused(
        load(cycle),
        "line 4: the stages form a cycle: `squares` runs on `shade`, which runs on `squares`",
    );
    refused(load("stage = []"), "it has 0 stages");
    refused(load(format!("format = 9\n{PIPELINE}")), "upgrade jdeploy");
}

#[test]
fn stages_may_come_in_any_order_and_as_people_type_them() {
    let (first, second) = PIPELINE.split_once("\n\n").unwrap();
    let text =
        format!("\u{feff}{second}classes = 0\ncrop = ' Box'\nscale = 2\nbackend = 'AUTO'\n\n{first}\n");
    let pipeline = load(text.replace('\n', "\r\n")).unwrap();
    let [finder, shade] = &pipeline.interface().stages[..] else { panic!("there are two stages") };
    assert_eq!([&*finder.name, &*shade.name], ["squares", "shade"]);
    assert_eq!(
        (shade.keys.classes.clone(), shade.keys.scale, shade.keys.backend),
        (Some(vec!["0".into()]), Some(2.0), None)
    );
}

#[test]
fn a_stages_keys_outrank_its_card_and_only_some_flags_reach_a_pipeline() {
    let folder = with_squares();
    folder.write("names.txt", "night\nday\n");
    folder.write("p.toml", format!("{PIPELINE}labels = 'names.txt'\n"));
    let stages = read(&folder, "p.toml", "tiles = true\nbatch = 6").unwrap().interface.stages;
    assert_eq!(stages[1].model.pictures().unwrap().labels, ["night", "day"]);
    assert_eq!([&stages[0], &stages[1]].map(|stage| stage.model.settings().tiles), [Some(true), None]);
    assert_eq!([stages[0].batch_sizes(), stages[1].batch_sizes()], [[4, 6], [4, 16]]);
    refused(read(&folder, "p.toml", "preset = 'raw'"), "`--preset` is for one model");
    folder.write("p.toml", "[[stage]]\nname = 'shade'\nmodel = 'shade.onnx'");
    refused(read(&folder, "p.toml", "tiles = true"), "the pipeline has none");
}
