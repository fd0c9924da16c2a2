//! Frozen files of formats 1 and 2, which every later version must open. `tests/data/fixtures/README.md` describes them.

use std::fs;

use jdeploy_tests::{Host, Outcome, binary};
use serde_json::Value;

use crate::earlier_releases::assert_same;
use crate::earlier_releases::stored::assert_whole;

fn with_fixtures(format: u32) -> Host {
    let host = Host::new().with("JRUN_UNDER_TEST", binary("jrun"));
    let folder = testkit::checkout(&format!("tests/data/fixtures/format-{format}/."));
    Outcome::of(host.command("cp").arg("-RP").arg(folder).arg(".")).ok();
    host.with("JRUN_HOME", host.path("store"))
}

#[test]
fn a_store_answers_rolls_back_and_takes_a_push() {
    let host = with_fixtures(1);
    let label = || host.jrun("segment red.png --json").ok().json()["classes"][0]["label"].clone();
    assert_eq!(host.jrun("list --json").ok().json()["releases"][0]["backend"], "cpu");
    assert_eq!(label(), "four");
    host.jdeploy("rollback local").ok();
    assert_eq!(label(), "three");
    let push = "push v5.onnx local --name colours --backend cpu";
    host.jdeploy(push).fails(&["the live release's is `zero`"]);
    host.jdeploy(&format!("{push} --replace")).ok().says(&["release 3"]);
    assert_eq!(label(), "class 5");
}

#[test]
fn a_store_of_a_later_format_is_left_alone() {
    let host = with_fixtures(1);
    fs::write(host.path("store/format"), "9\n").unwrap();
    host.jdeploy("push v5.onnx local --name colours --backend cpu").fails(&["format 9", "upgrade jdeploy"]);
    assert!(!host.path("store/models/colours/3").exists());
}

#[test]
fn a_bundle_installs() {
    if !cfg!(target_arch = "x86_64") {
        return testkit::skip("an x86-64 machine").unwrap_or_default();
    }
    let host = with_fixtures(1).with("JRUN_HOME", "fresh");
    host.jrun("install bundle.tar")
        .ok()
        .says(&["`colours` release 1 is live", "100.00% of mask pixels equal"]);
    assert_eq!(host.jrun("segment red.png --json").class(), 3);
}

#[test]
fn a_card_keeps_its_meaning() {
    let host = with_fixtures(1);
    // The card swaps the channels, so red is what the model knows as blue.
    let answer = host.jrun("segment red.png --model card.toml --backend cpu --json");
    assert_eq!(answer.says(&["five"]).class(), 5);
    host.jdeploy("inspect card.toml").ok().says(&["letterbox"]).lacks("guess");
}

/// Fails unless the store of `format-2` gives the answers that were recorded with it.
#[track_caller]
fn assert_answers_as_recorded(host: &Host) {
    let recorded: Value = serde_json::from_slice(&host.read("answers.json")).unwrap();
    for (line, right) in recorded.as_object().unwrap() {
        assert_same(right, &host.jrun(&format!("{line} --json")).ok().json(), line);
    }
}

#[test]
fn a_sealed_store_of_format_2_answers_takes_a_fleet_file_and_rolls_back() {
    let host = with_fixtures(2);
    assert_answers_as_recorded(&host);
    Outcome::of(host.jdeploy_command("apply fleet.toml --runner").arg(binary("jrun"))).ok();
    assert_answers_as_recorded(&host);
    for name in ["squares", "far", "vector", "pair"] {
        host.jdeploy(&format!("rollback local --name {name}")).ok();
    }
    assert_answers_as_recorded(&host);
    // Release 2 was rolled back, and only the seal of release 3 says so.
    host.jdeploy("rollback local --name far").ok().says(&["back at release 1"]);
    assert_whole(&host, 1);
}

#[test]
fn a_seal_of_format_2_is_held_to() {
    let host = with_fixtures(2);
    jdeploy_tests::edit(&host.path("store/models/vector/1/manifest.json"), "vector.onnx", "victor.onnx");
    host.jrun("embed square.png --model vector").fails(&["damaged"]);
}

#[test]
fn a_fleet_file_with_a_service_is_still_taken() {
    let host = with_fixtures(2);
    let mut apply = host.jdeploy_command("apply served.toml --dry-run --runner");
    Outcome::of(apply.arg(binary("jrun"))).ok().says(&["`door` is not deployed"]);
}
