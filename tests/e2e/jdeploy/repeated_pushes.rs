//! A push looks at the live release: it keeps what that was told, and never makes a board worse unasked.

use std::env::consts::ARCH;
use std::fs;

use graph::proto;
use jdeploy_tests::{Host, Outcome, Peer, binary, models};
use prost::Message;

use crate::ground_truth_files::with_report;

fn live(host: &Host) -> u64 {
    host.jrun("list --json").ok().json()["current"].as_u64().unwrap()
}

/// Writes the detector `from` as `to`, with every weight of its convolutions 0.
fn untrain(host: &Host, from: &str, to: &str) {
    let mut model = proto::Model::decode(&host.read(from)[..]).unwrap();
    for tensor in model.graph.as_mut().unwrap().initializer.iter_mut().filter(|tensor| tensor.dims.len() == 4)
    {
        tensor.raw_data = tensor.raw_data.as_ref().map(|bytes| vec![0; bytes.len()].into());
        tensor.float_data.fill(0.0);
    }
    host.write(to, model.encode_to_vec());
}

#[test]
fn a_retrained_model_keeps_what_the_live_release_was_told() {
    let host = Host::new();
    let Some(_board) = Peer::new(&host, "board") else { return };
    let push = |flags: &str| host.jdeploy(&format!("push road.onnx board --backend cpu {flags}"));
    let answer =
        || host.jdeploy("run board red.png --json").ok().board()["results"][0]["classes"][0]["label"].clone();
    host.write("names.txt", "a\nb\nc\nd\ne\nf\ng\nh\n");
    host.write("road.onnx", models::colours(1, 16));
    push("--preset raw --channels bgr --labels names.txt --scores logits").ok();
    // In BGR, red is the third channel.
    assert_eq!(answer(), "d");
    fs::remove_file(host.path("names.txt")).unwrap();
    push("").ok().says(&["is unchanged and live"]);

    host.write("road.onnx", models::colours(2, 16));
    push("--verbose")
        .ok()
        .says(&[
            "pixel values from the live release",
            "from the live release: preset, channels, scores, labels",
        ])
        .lacks("unlike");
    assert_eq!(answer(), "e");
    push("--preset unit --dry-run").ok().says(&["channels rgb (was bgr)"]);
    push("--preset unit").ok().says(&[
        "unlike the live release",
        "channels rgb (was bgr)",
        "std [255.0,255.0,255.0]",
    ]);
    assert_eq!(answer(), "c");

    // Neither another shape, nor a push that replaces, nor a fleet file takes anything over.
    push("--replace").exits(2);
    host.write("fleet.toml", "[[deploy]]\nmodel = 'road.onnx'\nboards = ['board']\n");
    host.jdeploy("apply fleet.toml").exits(2);
    host.write("road.onnx", models::colours(2, 32));
    push("").exits(2).says(&["--preset"]);
    assert_eq!(answer(), "c");
}

#[test]
fn each_board_keeps_its_own_settings() {
    let host = Host::new();
    let Some(_board) = Peer::new(&host, "board") else { return };
    host.write("m.onnx", models::colours(1, 16));
    host.jdeploy("push m.onnx local --backend cpu --preset unit --scores logits").ok();
    host.jdeploy("push m.onnx board --backend cpu --preset unit --channels bgr --scores logits").ok();
    host.write("m.onnx", models::colours(2, 16));
    host.jdeploy("push m.onnx local board --backend cpu").ok();
    assert_eq!(host.answer(""), 2);
    assert_eq!(host.jdeploy("run board red.png --json").ok().board()["results"][0]["classes"][0]["id"], 4);
}

#[test]
fn a_key_that_is_taken_out_of_a_card_is_gone() {
    let host = Host::new();
    host.write("v1.toml", "preset = 'unit'\nscores = 'logits'\nchannels = 'bgr'");
    host.jdeploy("push v1.onnx local --backend cpu").ok();
    assert_eq!(host.answer(""), 3);
    host.write("v1.toml", "preset = 'unit'\nscores = 'logits'");
    host.jdeploy("push v1.onnx local --backend cpu").ok().says(&["channels rgb (was bgr)"]);
    assert_eq!(host.answer(""), 1);
}

#[test]
fn another_task_or_other_classes_need_replace() {
    let host = Host::new();
    models::write(&host.path(""), "c", &models::classifier(3));
    let push = |words: &str| host.jdeploy(&format!("push {words} local --name m --backend cpu"));
    push("v1.onnx").ok();
    host.write("names.txt", "a\nb\nc\nd\ne\nf\ng\nh\n");
    host.write("swapped.txt", "b\na\nc\nd\ne\nf\ng\nh\n");
    push("v1.onnx --labels names.txt").ok();
    let bundle = format!("bundle c.onnx -o c.tar --name m --backend cpu --target {ARCH} --runner");
    Outcome::of(host.jdeploy_command(&bundle).arg(binary("jrun"))).ok();
    host.write(
        "fleet.toml",
        "[[deploy]]\nmodel = 'c.onnx'\nname = 'm'\nbackend = 'cpu'\nboards = ['local']\n",
    );
    for (refused, why) in [
        (push("v2.onnx --labels swapped.txt"), "its class 0 is `b`, and the live release's is `a`"),
        (push("sample"), "it has 4 classes, and the live release has 8"),
        (push("c.onnx"), "its task is `classify`"),
        (push("c.onnx --dry-run"), "its task is `classify`"),
        (host.jdeploy("apply fleet.toml"), "its task is `classify`"),
        (host.jrun("install c.tar"), "release 2 of `m` stays live"),
    ] {
        refused.fails(&[why, "--replace"]);
    }
    assert_eq!(live(&host), 2);
    host.jrun("install c.tar --replace").ok();
    push("sample --replace").ok();
    assert_eq!(live(&host), 4);
}

#[test]
fn a_detector_that_finds_nothing_where_the_live_one_does_needs_replace() {
    let host = with_report("unit-boxes");
    untrain(&host, "m.onnx", "blind.onnx");
    let push = |words: &str| host.jdeploy(&format!("push {words} local --name m --backend cpu"));
    push("m.onnx --check-image p.png").ok();
    // Only the live release's own check picture holds anything to find.
    push("blind.onnx").fails(&["it finds nothing", "--replace", "release 1 of `m` stays live"]);
    push("m.onnx --check-image dim.png").ok();
    host.jdeploy("rollback local").ok();
    push("blind.onnx --replace").ok();
    assert_eq!(live(&host), 3);
}

#[test]
fn the_board_scores_a_release_before_the_switch() {
    let host = with_report("truth-class-order");
    let Some(board) = Peer::new(&host, "board") else { return };
    let push = |words: &str| {
        host.jdeploy(&format!(
            "push m.onnx board --backend cpu --validate roboflow/valid/images --truth roboflow {words}"
        ))
    };
    let score = push("--json").ok().board()["score"].clone();
    assert!(score["name"] == "mAP" && score["value"] == 1.0 && score["pictures"] == 3, "{score}");
    // With its channels swapped it finds only the green squares.
    push("--channels bgr").fails(&["against the live release's 1.0000", "release 1 of `m` stays live"]);
    push("--channels bgr --at-least 0.9").fails(&["misses the 0.9 of `--at-least`"]);
    let keys = "model = 'm.onnx'\nboards = ['board']\nchannels = 'bgr'\nvalidate = 'roboflow/valid/images'\ntruth = 'roboflow'";
    host.write("fleet.toml", format!("[[deploy]]\n{keys}\nbackend = 'cpu'\n"));
    host.jdeploy("apply fleet.toml").fails(&["against the live release's 1.0000"]);
    host.write("fleet.toml", format!("[[deploy]]\n{keys}\nbackend = 'cpu'\nat_least = 0.2\n"));
    host.jdeploy("apply fleet.toml").ok().says(&["release 2 is live", "its mAP on 3 pictures is 0."]);
    assert!(!board.home().join(".local/share/jrun/scratch").exists());
    push("--at-least 40").exits(2).says(&["from 0 to 1"]);
}
