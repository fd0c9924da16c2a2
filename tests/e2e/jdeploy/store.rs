//! Releases on one board: their order, their number, and who may touch them at once.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use jdeploy_tests::{Host, Outcome, binary, damage, tree, wait_for};
use serde_json::{Value, json};

fn push(host: &Host, version: u64) -> Value {
    host.jdeploy(&format!("push v{version}.onnx local --name m --backend cpu --json")).ok().board()
}

fn releases(host: &Host) -> Value {
    let model = &host.jdeploy("status local --json").ok().board()["models"][0];
    json!([
        model["current"],
        model["releases"].as_array().unwrap().iter().map(|kept| &kept["release"]).collect::<Vec<_>>()
    ])
}

#[test]
fn five_releases_stay_and_rollback_walks_back_through_them() {
    let host = Host::new();
    host.jdeploy("status local").ok().says(&["no model is deployed"]);
    host.jdeploy("rollback local").fails(&["jdeploy push"]);
    (1..=7).for_each(|version| assert_eq!(push(&host, version)["release"], version));
    assert_eq!(releases(&host), json!([7, [7, 6, 5, 4, 3]]));
    // The runner, the card, the stated settings and the check picture are shared; each has its own graph and expected output.
    assert_eq!(tree(&host.store("blobs")).len(), 4 + 2 * 5);
    for version in [6, 5, 4, 3] {
        host.jdeploy("rollback local").ok().says(&[&format!("`m` is back at release {version}")]);
        assert_eq!(host.answer(""), version);
    }
    host.jdeploy("rollback local").fails(&["no whole release before 3"]);
    host.jrun("list").ok().says(&["live", "v3.onnx", "cpu fp32"]);
}

#[test]
fn a_release_that_was_rolled_back_does_not_return() {
    let host = Host::new();
    [1, 2].into_iter().for_each(|version| drop(push(&host, version)));
    host.jdeploy("rollback local").ok();
    // However many attempts follow, the way back to the good release stays.
    for version in 3..=7 {
        assert_eq!(push(&host, version)["release"], version);
        host.jdeploy("rollback local").ok().says(&["back at release 1"]);
    }
    assert_eq!((host.answer(""), releases(&host)), (1, json!([1, [7, 6, 5, 4, 1]])));
}

#[test]
fn models_live_side_by_side() {
    let host = Host::new();
    ["v1", "v2"]
        .iter()
        .for_each(|name| drop(host.jdeploy(&format!("push {name}.onnx local --backend cpu")).ok()));
    assert_eq!((host.answer("--model v1"), host.answer("--model v2")), (1, 2));
    host.jrun("segment red.png").exits(2).says(&["v1, v2", "--model"]);
    host.jdeploy("rollback local").fails(&["v1, v2", "--name"]);
    assert_eq!(host.jrun("list --json").ok().stdout.lines().count(), 2);
    host.jdeploy("push v3.onnx local --name v1 --backend cpu").ok();
    host.jdeploy("rollback local --name v1").ok();
    assert_eq!((host.answer("--model v1"), host.answer("--model v2")), (1, 2));
    host.jdeploy("remove local --name v1").ok();
    assert_eq!(host.answer(""), 2);
    host.jdeploy("remove local --name v2").ok();
    host.jrun("segment red.png").fails(&["nothing is deployed yet"]);
    assert!(tree(&host.store("blobs")).is_empty());
}

#[test]
fn an_unchanged_push_sends_almost_nothing() {
    let host = Host::new();
    let push = || host.jdeploy("push sample local --backend cpu --json").ok().board();
    assert!(push()["uploaded_bytes"].as_u64().unwrap() > 1 << 20);
    let again = push();
    assert!(again["uploaded_bytes"].as_u64().unwrap() < 64 << 10 && again["release"] == 1, "{again}");
}

#[test]
fn pushes_at_once_take_turns() {
    let host = Host::new();
    push(&host, 1);
    let lock = fs::File::open(host.store("lock")).unwrap();
    lock.lock().unwrap();
    let start = |version| {
        host.start(
            &format!("push v{version}.onnx local --name m --backend cpu --json --verbose"),
            &format!("log{version}"),
        )
    };
    let children = [2, 3, 4].map(start);
    for log in ["log2", "log3", "log4"] {
        wait_for(log, || fs::read_to_string(host.path(log)).unwrap().contains("waiting for another push"));
    }
    assert_eq!((host.answer(""), releases(&host)), (1, json!([1, [1]])));
    lock.unlock().unwrap();
    let numbers = children
        .map(|child| Outcome::from(child.wait_with_output().unwrap()).ok().board()["release"].clone());
    assert_eq!(releases(&host), json!([4, [4, 3, 2, 1]]));
    assert_eq!(host.answer(""), 2 + numbers.iter().position(|number| number == 4).unwrap() as u64);
}

#[test]
fn a_running_jrun_is_not_disturbed() {
    let host = Host::new();
    push(&host, 1);
    let mut jrun = host.command(host.path("home/.local/bin/jrun"));
    let mut jrun = jrun
        .args(["segment", "-", "--frame", "4x4", "--pixels", "rgb", "--json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut answers = BufReader::new(jrun.stdout.take().unwrap()).lines();
    let mut ask = || {
        jrun.stdin.as_ref().unwrap().write_all(&[250, 10, 20].repeat(16)).unwrap();
        Outcome { status: Some(0), stdout: answers.next().unwrap().unwrap(), stderr: String::new() }.class()
    };
    assert_eq!(ask(), 1);
    push(&host, 2);
    assert_eq!((ask(), host.answer("")), (1, 2));
    host.jdeploy("remove local --name m").ok();
    assert_eq!(ask(), 1);
    assert!(jrun.wait().unwrap().success());
}

#[test]
fn each_model_keeps_its_own_runner() {
    let host = Host::new();
    host.write("other", [fs::read(binary("jrun")).unwrap(), vec![0]].concat());
    push(&host, 1);
    host.jdeploy("push v2.onnx local --backend cpu --runner other").ok();
    assert_eq!((host.answer("--model m"), host.answer("--model v2")), (1, 2));
    fs::remove_file(host.store("models/m/current/jrun")).unwrap();
    host.shell("~/.local/bin/jrun segment red.png --model m")
        .fails(&["`jrun` of `m` release 1 is damaged", "push the model again"]);
}

#[test]
fn a_rotten_file_is_named_passed_over_and_mended_by_a_push() {
    let host = Host::new();
    [1, 2, 3].into_iter().for_each(|version| drop(push(&host, version)));
    ["2", "3"].iter().for_each(|number| damage(&host.store("models/m").join(number).join("graph.onnx")));
    host.jrun("segment red.png").fails(&["`graph.onnx` of `m` release 3 is damaged", "jdeploy rollback"]);
    host.jdeploy("rollback local").ok().says(&["release 1"]);
    assert_eq!((push(&host, 3)["release"].as_u64(), host.answer("")), (Some(4), 3));

    fs::write(host.store("models/m/4/manifest.json"), "").unwrap();
    host.jdeploy("status local").ok().says(&["live, damaged"]);
    assert_eq!((push(&host, 3)["release"].as_u64(), host.answer("")), (Some(5), 3));
}

#[test]
fn a_full_disk_is_found_before_the_upload() {
    let host = Host::new();
    if host.shell("unshare -Urm mount -t tmpfs none tmp").status != Some(0) {
        return testkit::skip("user namespaces").unwrap_or_default();
    }
    let push = |version| {
        format!("{} push v{version}.onnx local --name m --backend cpu --verbose", binary("jdeploy").display())
    };
    let script = format!(
        "mount -t tmpfs -o size=200m none home && {} >/dev/null 2>&1 || exit 9
         cat /dev/zero >home/filler 2>/dev/null; truncate -s -1M home/filler
         {} && exit 9
         ~/.local/bin/jrun segment red.png --json",
        push(1),
        push(2)
    );
    let outcome = Outcome::of(host.command("unshare").args(["-Urm", "sh", "-c", &script]));
    assert_eq!(outcome.says(&["of disk space", "is free", "jdeploy remove"]).lacks("uploading").class(), 1);
}

#[test]
fn a_release_records_where_it_came_from() {
    let host = Host::new();
    let push = |flags: &str| host.jdeploy(&format!("push v1.onnx local --name m --backend cpu {flags}")).ok();
    let live = || host.jdeploy("status local --json").ok().board()["models"][0]["releases"][0].clone();
    let today = || host.shell("date -u +%F").ok().stdout.trim().to_owned();
    let before = today();
    push("--note night-set");
    let first = live();
    let record = &first["provenance"];
    let by = host.shell("echo $(id -un)@$(uname -n)").ok().stdout;
    assert!(record["by"] == by.trim() && record["note"] == "night-set", "{first}");
    assert_eq!(record["file"], host.path("v1.onnx").canonicalize().unwrap().to_str().unwrap());
    assert!([before, today()].iter().any(|day| record["time"].as_str().unwrap().starts_with(day)), "{first}");
    host.jdeploy("status local").ok().says(&[by.trim(), "night-set"]);

    // The record is no part of the release, so another note makes no new one.
    push("").says(&["unchanged"]);
    assert_eq!(live(), first);
    push("--note approved").says(&["unchanged"]);
    assert!(live()["id"] == first["id"] && live()["provenance"]["note"] == "approved");
}
