//! The files in `recipes/`, run by the commands that their page gives.

use std::fs;

use jdeploy_tests::{Host, Systemd, binary, edit, tree, wait_for};
use serde_json::{Value, json};
use testkit::checkout;

use crate::detectors::with_yolox;
use crate::manual::{assert_shown, blocks_in, with_programs};

/// A machine whose working folder holds a copy of the recipes, or a loud skip.
fn with_recipes() -> Option<Host> {
    let host = with_programs(&with_yolox()?);
    host.shell(&format!("cp {:?}/* .", checkout("recipes"))).ok();
    Some(host)
}

/// The same with `door.mp4`, in which a person crosses the picture from left to right and then is gone.
fn with_video() -> Option<Host> {
    testkit::program("ffmpeg", "ffmpeg")?;
    let host = with_recipes()?;
    host.shell(
        "ffmpeg -v error -f lavfi -i color=gray:480x240:rate=5:duration=4 -i photos/astronaut.png -filter_complex \
         \"[1]scale=200:200[person];[0][person]overlay=x=16*n:y=20:enable='lt(n,18)'\" -pix_fmt yuv420p door.mp4",
    )
    .ok();
    Some(host)
}

/// The fenced blocks between `heading` and the next heading of the recipes' page.
fn section(heading: &str) -> Vec<(String, String)> {
    let page = fs::read_to_string(checkout("recipes/README.md")).unwrap();
    let (_, rest) = page.split_once(&format!("# {heading}\n")).expect("the page has that heading");
    let blocks = blocks_in(rest.split("\n##").next().unwrap());
    assert!(!blocks.is_empty(), "`{heading}` has no commands");
    blocks
}

/// Runs the commands under `heading`, which must print what the page shows. Gives the last block's output.
fn follow(host: &Host, heading: &str) -> String {
    let mut said = String::new();
    for (language, text) in section(heading) {
        match &*language {
            "sh" => said = host.shell(&format!("set -e\n{text}")).ok().to_string(),
            _ => assert_shown(&text, &said),
        }
    }
    said
}

fn detections(host: &Host, words: &str) -> Vec<Value> {
    let answer = host.jrun(&format!("detect {words} --no-overlay --json")).ok().json();
    answer["detections"].as_array().unwrap().clone()
}

#[test]
fn a_person_is_counted_once_with_a_snapshot() {
    let Some(host) = with_video() else { return };
    follow(&host, "Count people");
    let media = tree(&host.store("events/yolox/media"));
    assert_eq!(media.keys().filter(|file| file.extension() == Some("jpg".as_ref())).count(), 1, "{media:?}");
    assert!(host.path("door.overlay.mp4").is_file());
}

#[test]
fn a_plate_is_read_and_its_crop_is_saved() {
    let Some(host) = with_recipes() else { return };
    for (file, name) in [
        ("cascades/plate/yolov5plate.onnx", "plates.onnx"),
        ("cascades/plate/plate_recognition_color.onnx", "reader.onnx"),
        ("cascades/plate/characters.txt", "characters.txt"),
        ("../data/plates/ccpd_0.jpg", "car.jpg"),
    ] {
        let Some(file) = testkit::model(file) else { return };
        fs::copy(file, host.path(name)).unwrap();
    }
    follow(&host, "Read number plates");
    assert!(host.path("seen/car.reading-0.png").is_file());
}

#[test]
fn tiles_find_a_person_whom_the_whole_picture_loses() {
    let (Some(host), Some(_ffmpeg)) = (with_recipes(), testkit::program("ffmpeg", "ffmpeg")) else { return };
    host.shell(
        "ffmpeg -v error -i photos/astronaut.png -vf scale=64:64,pad=1920:1080:1500:700:gray field.png",
    )
    .ok();
    let said = follow(&host, "Find small objects");
    let (_, place) = said.split_once("person at ").unwrap_or_else(|| panic!("no person in {said}"));
    let corner: Vec<u32> = place.split([',', ' ']).take(2).map(|number| number.parse().unwrap()).collect();
    assert!(corner[0].abs_diff(1500) < 16 && corner[1].abs_diff(700) < 16, "{said}");
    assert_eq!(json!(detections(&host, "field.png --model yolox --classes person")), json!([]));
}

#[test]
fn two_models_answer_each_frame() {
    let Some(host) = with_video().and_then(|host| host.with_models(&["deeplabv3_mnv2_voc_257_nhwc.onnx"]))
    else {
        return;
    };
    let said = follow(&host, "Run two models on one camera");
    let has_both = |line: &&str| line.contains("objects: person") && line.contains("regions: person");
    assert_eq!(said.lines().filter(has_both).count(), 3, "{said}");
}

#[test]
fn a_program_sees_a_person_come_and_go() {
    let (Some(host), Some(_python)) = (with_video(), testkit::program("python3", "python3")) else { return };
    follow(&host, "Start your own program at boot");
}

#[test]
fn the_programs_unit_starts_it_again_after_a_boot() {
    let (Some(host), Some(_python)) = (with_video(), testkit::program("python3", "python3")) else { return };
    let Some(board) = Systemd::start(&host, "board") else { return };
    edit(&host.path("watch.service"), "csi://0", &host.path("door.mp4").display().to_string());
    board.shell(&format!("{:?} push yolox local", binary("jdeploy"))).ok();
    for (_, commands) in section("Install the unit") {
        board.shell(&format!("set -e; cd {:?}\n{commands}", host.path(""))).ok();
    }
    let sightings = || {
        let journal = board.command("journalctl --sync; journalctl --identifier watch").output().unwrap();
        String::from_utf8_lossy(&journal.stdout).matches("people in view: 1").count()
    };
    wait_for("the program's first line", || sightings() > 0);
    board.stop_manager();
    let before_the_boot = sightings();
    board.start_manager();
    wait_for("a line after the boot", || sightings() > before_the_boot);
}

#[test]
fn an_enrolled_board_pulls_the_fleets_model() {
    let (Some(host), Some(_keygen)) = (with_recipes(), testkit::program("ssh-keygen", "openssh-client"))
    else {
        return;
    };
    follow(&host, "Let a fleet pull");
    assert_eq!(detections(&host, "photos/coffee.png --model things")[0]["label"], "cup");
}
