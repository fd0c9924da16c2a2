//! Many boards in one command.

use jdeploy_tests::{Host, Peer, wait_for};
use serde_json::{Value, json};
use testkit::board::Board;
use testkit::emulator::{Emulator, NANO, ORIN};
use testkit::tensorrt;

use crate::backends::BUILD;

pub fn column(document: &Value, key: &str) -> Value {
    document["boards"].as_array().unwrap().iter().map(|board| board[key].clone()).collect()
}

pub fn peers<const N: usize>(host: &Host, names: [&str; N]) -> Option<[Peer; N]> {
    names.iter().map(|name| Peer::new(host, name)).collect::<Option<Vec<_>>>()?.try_into().ok()
}

#[test]
fn each_emulated_board_gets_its_own_result() {
    let Some((host, _first)) = Host::with_board("jetpack-4.3") else { return };
    let (count, profiles) = (testkit::rounds(3, 19), ["jetpack-7.0", "jetpack-5.1", "jetpack-4.6.1"]);
    let boards: Vec<Board> =
        profiles.iter().cycle().take(count).map(|profile| Board::start(profile).unwrap()).collect();
    let names: Vec<String> = (0..count).map(|index| format!("b{index}")).collect();
    names.iter().zip(&boards).for_each(|(name, board)| host.know(name, board));
    boards[1..3].iter().for_each(Board::power_off);

    let all = format!("board {} board --json", names.join(" "));
    let alive: Value = (0..=count).map(|index| !(2..4).contains(&index)).collect();
    let push = host.jdeploy(&format!("push v1.onnx --backend cpu --runner jrun-aarch64 {all}"));
    let push = push.fails(&["error: b1: ", "error: b2: "]).json();
    assert_eq!(column(&push, "ok"), alive);
    assert_eq!((&push["boards"][1]["release"], &push["boards"][2]["release"]), (&json!(1), &Value::Null));
    let status = host.jdeploy(&format!("status {all}")).exits(1).json();
    assert_eq!(column(&status, "ok"), alive);
    assert_eq!(status["boards"][0]["models"], status["boards"][1]["models"]);
}

#[test]
fn a_stuck_board_stalls_no_other() {
    let host = Host::new();
    let Some([stuck, a, b]) = peers(&host, ["stuck", "a", "b"]) else { return };
    stuck.link("until [ -e give-up ]; do sleep 0.05; done");
    let push = host.start("push v1.onnx stuck a b --backend cpu --jobs 2 --verbose", "log");
    let log = || std::fs::read_to_string(host.path("log")).unwrap();
    wait_for("the others", || log().contains("b: done"));
    assert!(!log().contains("stuck: failed"), "{}", log());
    assert_eq!((a.segment().class(), b.segment().class()), (1, 1));
    host.write("give-up", "");
    assert_eq!(push.wait_with_output().unwrap().status.code(), Some(1));
    assert!(log().contains("2 of 3 boards succeeded"), "{}", log());
}

#[test]
fn a_canary_that_fails_spares_the_rest() {
    let host = Host::new();
    let Some([a, dead, b]) = peers(&host, ["a", "dead", "b"]) else { return };
    dead.link("exit 1");
    let push = |boards: &str| {
        let push = host.jdeploy(&format!("push v1.onnx {boards} --backend cpu --canary --jobs 1 --json"));
        column(&push.fails(&["b: skipped", "--canary"]).lacks("b: failed").json(), "ok")
    };
    assert_eq!(push("dead a b"), json!([false, false, false]));
    assert!(!a.store("").exists());
    assert_eq!(push("a dead b"), json!([true, false, false]));
    assert!(a.store("").exists() && !b.store("").exists());
}

#[test]
fn identical_boards_share_an_engine_and_each_checks_it() {
    let host = Host::new();
    let (Some(boards), Some(orin), Some(nano)) =
        (peers(&host, ["a", "b", "c"]), Emulator::new(ORIN), Emulator::new(NANO))
    else {
        return;
    };
    let (orin, nano) = (tensorrt::install(&orin, 10), tensorrt::install(&nano, 8));
    // The second board could not build one for itself.
    boards
        .iter()
        .zip([orin.clone(), orin.with(BUILD, "abort"), nano])
        .for_each(|(board, gpu)| board.fit(&gpu));
    let push =
        host.jdeploy("push v1.onnx a b c --share-engine --canary --backend tensorrt --json").ok().json();
    assert_eq!(column(&push, "built"), json!([true, false, true]));
    assert_eq!(push["boards"][1]["checks"][0]["mask"], 1.0);

    host.jdeploy("push v2.onnx a --backend tensorrt").ok();
    host.jdeploy("push v2.onnx b --backend tensorrt").fails(&["aborted"]);
    host.jdeploy("push v2.onnx a b --backend tensorrt --share-engine --canary --verbose")
        .ok()
        .says(&["b: uploading 1 file"]);
    host.jdeploy("push v2.onnx a b --backend tensorrt --share-engine --canary --verbose")
        .ok()
        .lacks("uploading");
}

#[test]
fn a_rollback_leaves_alone_a_board_that_never_got_the_release() {
    let host = Host::new();
    let Some([a, b]) = peers(&host, ["a", "b"]) else { return };
    let push = |words: &str| host.jdeploy(&format!("push {words} --name m --backend cpu")).ok();
    let classes = || [&a, &b].map(|peer| peer.segment().class());
    for words in ["v1.onnx a b", "v2.onnx a b", "v3.onnx a"] {
        push(words);
    }
    host.jdeploy("rollback a b").ok().says(&["a: `m` is back at release 2", "b: `m` stays at release 2"]);
    assert_eq!(classes(), [2, 2]);

    // A rollback that missed a board is finished by the next one.
    host.jdeploy("rollback a").ok();
    host.jdeploy("rollback a b").ok();
    assert_eq!(classes(), [1, 1]);

    for words in ["v4.onnx a", "v5.onnx a b", "v4.onnx b"] {
        push(words);
    }
    host.jdeploy("rollback a b").fails(&["different orders"]);
    assert_eq!(classes(), [5, 4]);

    // The boards have counted differently, so only a hash names one release on both.
    host.jdeploy("rollback a b --to 3").fails(&["not the same on all boards"]);
    host.jdeploy("rollback a b --to 5").fails(&["no release `5` on `b`"]);
    assert_eq!(classes(), [5, 4]);
    let releases = host.jdeploy("status b --json").ok().board()["models"][0]["releases"].clone();
    let second = releases.as_array().unwrap().iter().find(|kept| kept["release"] == 2).unwrap();
    host.jdeploy(&format!("rollback a b --to {}", second["id"].as_str().unwrap())).ok();
    assert_eq!(classes(), [2, 2]);
    host.jdeploy("rollback a --to 3").ok();
    assert_eq!(classes(), [3, 2]);
}

#[test]
fn a_board_with_two_names_is_neither_emptied_nor_rolled_back_twice() {
    let Some((host, board)) = Host::with_board("jetpack-6.2") else { return };
    host.know("alias", &board);
    let entry = |model: &str, board: &str| {
        format!("[[deploy]]\nmodel = '{model}.onnx'\nbackend = 'cpu'\nboards = ['{board}']\n")
    };
    host.write("fleet.toml", entry("v1", "board") + &entry("v2", "alias"));
    let (apply, twins) = ("apply fleet.toml --runner jrun-aarch64", ["`board` and `alias` are one board"]);
    host.jdeploy(&format!("{apply} --prune")).fails(&twins);
    host.jdeploy(&format!("{apply} --jobs 1")).ok();
    host.jdeploy(&format!("{apply} --prune")).fails(&twins);
    host.jdeploy("rollback board alias --name v1").fails(&twins);
    assert_eq!(host.jdeploy("status board --json").ok().board()["models"].as_array().unwrap().len(), 2);
}
