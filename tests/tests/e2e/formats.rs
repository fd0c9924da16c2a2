//! Files of format 1, which every later version must open. `tests/fixtures/README.md` describes them.

use std::fs;

use jdeploy_tests::{Host, Outcome, binary};

fn with_fixtures() -> Host {
    let host = Host::new().with("JRUN_UNDER_TEST", binary("jrun"));
    Outcome::of(host.command("cp").arg("-RP").arg(testkit::checkout("tests/fixtures/format-1/.")).arg("."))
        .ok();
    host.with("JRUN_HOME", host.path("store"))
}

#[test]
fn a_store_answers_rolls_back_and_takes_a_push() {
    let host = with_fixtures();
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
    let host = with_fixtures();
    fs::write(host.path("store/format"), "2\n").unwrap();
    host.jdeploy("push v5.onnx local --name colours --backend cpu").fails(&["format 2", "upgrade jdeploy"]);
    assert!(!host.path("store/models/colours/3").exists());
}

#[test]
fn a_bundle_installs() {
    if !cfg!(target_arch = "x86_64") {
        return testkit::skip("an x86-64 machine").unwrap_or_default();
    }
    let host = with_fixtures().with("JRUN_HOME", "fresh");
    host.jrun("install bundle.tar")
        .ok()
        .says(&["`colours` release 1 is live", "100.00% of mask pixels equal"]);
    assert_eq!(host.jrun("segment red.png --json").class(), 3);
}

#[test]
fn a_card_keeps_its_meaning() {
    let host = with_fixtures();
    // The card swaps the channels, so red is what the model knows as blue.
    let answer = host.jrun("segment red.png --model card.toml --backend cpu --json");
    assert_eq!(answer.says(&["five"]).class(), 5);
    host.jdeploy("inspect card.toml").ok().says(&["letterbox"]).lacks("guess");
}
