//! Boards pull what is published, and report back.

use std::collections::BTreeSet;
use std::fs;

use jdeploy_tests::broker::Broker;
use jdeploy_tests::{Host, Nginx, Outcome, Peer, binary, models, tree, wait_for};
use serde_json::Value;
use testkit::board::Board;
use testkit::rounds;

use crate::services::with_systemd;

/// The flags that make a release for this machine, with the runner `runner`.
pub fn for_this_machine() -> String {
    format!("--target {} --runner runner", std::env::consts::ARCH)
}

/// A machine with the key `key`, a copy of the runner, and a fleet file that gives `m.onnx` to `local`.
pub fn with_key() -> Host {
    let host = Host::new();
    host.shell("ssh-keygen -qt ed25519 -N '' -C releases -f key").ok();
    fs::copy(binary("jrun"), host.path("runner")).unwrap();
    host.write("fleet.toml", entry("m.onnx", "['local']"));
    host
}

/// A `[[deploy]]` that gives `file` to `boards` under the name `m`.
pub fn entry(file: &str, boards: &str) -> String {
    format!("[[deploy]]\nmodel = '{file}'\nname = 'm'\nbackend = 'cpu'\nboards = {boards}\n")
}

/// Publishes the fleet file to `site`, with `m.onnx` in this `version`.
pub fn publish(host: &Host, version: u64, flags: &str) -> Outcome {
    models::write(&host.path(""), "m", &models::colours(version, 16));
    let key = if flags.contains("--key") { "" } else { "--key key" };
    host.jdeploy(&format!("publish fleet.toml -o site {key} {} {flags}", for_this_machine()))
}

pub fn enroll(host: &Host, url: &str, flags: &str) -> Outcome {
    host.jdeploy(&format!("enroll local --url {url} --trust key.pub {flags}")).ok()
}

/// One look by the runner that is installed.
pub fn pull(host: &Host, flags: &str) -> Outcome {
    host.shell(&format!("~/.local/bin/jrun pull {flags}"))
}

pub fn site(host: &Host) -> String {
    host.path("site").display().to_string()
}

#[test]
fn emulated_boards_pull_from_nginx_and_those_that_were_off_go_straight_to_the_last() {
    let Some((host, first)) = Host::with_board("jetpack-4.6.1") else { return };
    let Some(nginx) = Nginx::start(&host) else { return };
    let (count, off) = (rounds(2, 20), rounds(1, 5));
    let others =
        (1..count).map(|number| Board::start(["jetpack-6.2", "jetpack-5.1", "bare"][number % 3]).unwrap());
    let boards: Vec<Board> = [first].into_iter().chain(others).collect();
    let names: Vec<String> = (0..count).map(|number| format!("rover{number}")).collect();
    names.iter().zip(&boards).for_each(|(name, board)| host.know(name, board));
    host.shell("ssh-keygen -qt ed25519 -N '' -f key").ok();
    let flags = format!("--url {} --ca-file ca.pem --trust key.pub --runner jrun-aarch64", nginx.https);
    host.jdeploy(&format!("enroll {} {flags}", names.join(" "))).ok().says(&["no timer runs", "no systemd"]);
    let publish_and_pull = |version: u64, boards: &[Board]| {
        host.write(
            "fleet.toml",
            format!("[groups]\nall = {names:?}\n{}", entry(&format!("v{version}.onnx"), "['@all']")),
        );
        host.jdeploy("publish fleet.toml -o site --key key --runner jrun-aarch64").ok();
        for board in boards {
            Outcome::from(board.console("~/.local/bin/jrun pull"))
                .ok()
                .says(&["is live", "checked against the host"]);
        }
    };
    publish_and_pull(1, &boards);
    boards[..off].iter().for_each(Board::power_off);
    [2, 3].into_iter().for_each(|version| publish_and_pull(version, &boards[off..]));
    for board in &boards[..off] {
        board.power_on();
        Outcome::from(board.console("~/.local/bin/jrun pull")).ok().says(&["release 2 is live"]);
    }
    for board in &boards {
        fs::copy(host.path("red.png"), board.home().join("red.png")).unwrap();
        assert_eq!(Outcome::from(board.console("~/.local/bin/jrun segment red.png --json")).class(), 3);
    }
    println!("{count} boards pulled, of which {off} were off for two publishes");
}

#[test]
fn a_board_fetches_only_what_it_lacks_and_a_rollback_holds_until_the_next_publish() {
    let host = with_key();
    let Some(nginx) = Nginx::start(&host) else { return };
    host.jrun("pull").exits(2).says(&["not enrolled"]);
    enroll(&host, &nginx.http, "");
    let others: Vec<String> = (0..2000).map(|number| format!("rover{number}")).collect();
    host.write(
        "fleet.toml",
        format!("[groups]\nothers = {others:?}\n{}", entry("m.onnx", "['local', '@others']")),
    );
    publish(&host, 1, "").ok().says(&["2001 boards"]);
    pull(&host, "--verbose").ok().says(&["release 1 is live"]).lacks("fetching the runner");
    nginx.replies();
    pull(&host, "").ok().says(&["nothing is new"]);
    let replies = nginx.replies();
    assert!(matches!(&replies[..], [(..2048, path)] if path == "/index.json"), "{replies:?}");

    assert_eq!(publish(&host, 1, "--json").ok().json()["added_files"], 0);
    pull(&host, "").ok().says(&["nothing is new"]);
    publish(&host, 2, "").ok();
    let before = tree(&host.store("blobs"));
    nginx.replies();
    pull(&host, "").ok().says(&["release 2 is live"]);
    let changed: u64 = tree(&host.store("blobs"))
        .iter()
        .filter(|(path, _)| !before.contains_key(*path))
        .map(|(_, size)| size)
        .sum();
    let fetched: u64 = nginx.replies().iter().map(|(bytes, _)| bytes).sum();
    println!("new weights: {fetched} bytes fetched, for {changed} bytes of changed files");
    assert!(fetched <= changed + 64_000);

    host.jrun("rollback").ok().says(&["back at release 1"]);
    pull(&host, "").ok().says(&["nothing is new"]);
    assert_eq!(host.answer(""), 1);
    host.jrun("rollback --to 7").fails(&["no release `7`"]);
    publish(&host, 2, "").ok();
    pull(&host, "--verbose").ok().lacks("fetching graph");
    assert_eq!(host.answer(""), 2);
    host.jrun("list").ok().says(&["releases"]);
}

#[test]
fn a_release_that_fails_is_reported_and_not_tried_again() {
    let host = with_key();
    let Some(broker) = Broker::start(&host) else { return };
    enroll(&host, &site(&host), &format!("--report {} --ca-file ca.pem", broker.url("boards")));
    publish(&host, 1, "").ok();
    pull(&host, "").ok();
    host.write("fleet.toml", entry("m.onnx", "['local']").replace("cpu", "tensorrt"));
    publish(&host, 2, "").ok();
    pull(&host, "--verbose").fails(&["tensorrt", "release 1 of `m` stays live"]).says(&["fetching"]);
    publish(&host, 2, "").ok();
    pull(&host, "--verbose").fails(&["release 1 of `m` stays live"]).lacks("fetching");
    pull(&host, "--retry --verbose").fails(&["fetching"]);
    assert_eq!(host.answer(""), 1);

    let status = |boards: &str| {
        host.jdeploy(&format!("status {boards} --reports {} --ca-file ca.pem", broker.url("boards")))
    };
    status("").ok().says(&[
        "local: by its last report",
        "last seen 20",
        "its last look failed",
        "stays live",
    ]);
    status("local").ok().says(&["last seen 20", "stays live"]).lacks("by its last report");

    // An image is enrolled from a file, under a name that SSH cannot reach.
    let key = fs::read_to_string(host.path("key.pub")).unwrap();
    let (url, pem) = (broker.url("boards"), fs::read_to_string(host.path("ca.pem")).unwrap());
    host.write(
        "image.toml",
        format!(
            "name = 'rover'\nurl = '/media/none'\ntrust = [{key:?}]\nreport = '{url}'\ncertificates = {pem:?}"
        ),
    );
    let rover = host.with("HOME", host.path("tmp"));
    rover.jrun("enroll image.toml").ok().says(&["enrolled as `rover`"]);
    host.write("fleet.toml", entry("m.onnx", "['local', 'rover']"));
    publish(&host, 3, "").ok();
    pull(&rover, "").fails(&["`index.json` is missing"]);
    pull(&rover, "--url site").ok();
    pull(&host, "").ok();
    Peer::new(&host, "rover").iter().for_each(|peer| peer.link("exit"));
    let boards = status("--fleet fleet.toml --runner runner --json").ok().json()["boards"].take();
    assert_eq!([&boards[0]["reached"], &boards[1]["reached"]], [true, false]);
    assert!(boards[1]["models"][0]["current"] == 1 && boards[0]["report"]["failure"].is_null(), "{boards}");
}

#[test]
fn a_share_of_a_group_gets_a_release_first_and_a_larger_share_holds_the_smaller() {
    let host = with_key();
    let names: Vec<String> = (0..19).map(|number| format!("rover{number}")).chain(["local".into()]).collect();
    let stage = |base: &str, share: &str, flags: &str| -> BTreeSet<String> {
        let staged = entry("v2.onnx", "['@all']");
        host.write("fleet.toml", format!("[groups]\nall = {names:?}\n{staged}share = '{share}'\n{base}"));
        let entries = publish(&host, 0, &format!("--json {flags}")).ok().json()["entries"].take();
        serde_json::from_value(entries[0]["share"].clone()).unwrap()
    };
    enroll(&host, &site(&host), "");
    let (base, mut earlier) = (entry("v1.onnx", "['@all']"), BTreeSet::new());
    for (share, count) in [("0%", 0), ("1%", 1), ("50%", 10), ("100%", 20)] {
        let chosen = stage(&base, share, "");
        assert!(chosen.len() == count && chosen.is_superset(&earlier));
        pull(&host, "").ok();
        assert_eq!(host.answer(""), if chosen.contains("local") { 2 } else { 1 });
        earlier = chosen;
    }
    // A board that is not in the share keeps what it has, even where others are pruned.
    host.jdeploy("push v5.onnx local --backend cpu").ok();
    stage("", "0%", "--prune");
    pull(&host, "").ok().says(&["the model `v5` is removed"]);
    assert_eq!(host.answer(""), 2);
}

#[test]
fn a_wrong_fleet_file_or_one_with_a_secret_is_not_published() {
    let host = with_key();
    host.write(
        "rules.toml",
        format!("{}[[output]]\nurl = 'http://hooks.example/a'\ntoken = 'hunter2'", crate::events::DOOR),
    );
    for (keys, cause) in [
        ("serve = { source = 'rtsp://me:hunter2@camera.example/' }", "{secret:NAME}"),
        ("serve = { source = 'rtsp://camera.example/a?password=hunter2{secret:a}' }", "{secret:NAME}"),
        ("serve = { source = 'csi://0', rules = 'rules.toml' }", "{secret:NAME}"),
        ("share = 10", "percentage"),
        ("[[deploy]]\nmodel = 'm.onnx'\nboards = ['@trucks']", "no group `trucks`"),
        ("[groups]\ntrucks = []", "one or more boards"),
    ] {
        host.write("fleet.toml", entry("m.onnx", "['local']") + keys);
        publish(&host, 1, "").fails(&["`fleet.toml`, line", cause]).lacks("hunter2");
    }
    assert!(!host.path("site").exists());
    host.write(
        "fleet.toml",
        entry("m.onnx", "['local']") + "serve = { source = 'rtsp://me:{secret:door}@camera.example/' }",
    );
    publish(&host, 1, "").ok();
}

#[test]
fn a_board_whose_clock_reads_1970_pulls_or_is_told_what_to_do() {
    let host = with_key();
    let (Some(nginx), Some(_)) = (Nginx::start(&host), testkit::program("faketime", "faketime")) else {
        return;
    };
    enroll(&host, &nginx.https, "--ca-file ca.pem");
    publish(&host, 1, "").ok();
    let pull = |flags: &str| {
        host.shell(&format!(
            "FAKETIME_DONT_FAKE_MONOTONIC=1 faketime '1970-01-02 00:00' ~/.local/bin/jrun pull {flags}"
        ))
    };
    pull("").fails(&["clock is not set", "sudo timedatectl set-ntp true"]);
    pull(&format!("--url {}", nginx.http)).ok().says(&["release 1 is live"]);
}

#[test]
fn the_timer_pulls_a_model_with_its_service_and_goes_back_from_an_unhealthy_one() {
    let Some((host, board)) = with_systemd() else { return };
    host.shell("ssh-keygen -qt ed25519 -N '' -f key && ln -s jrun-own runner").ok();
    host.jdeploy(&format!("enroll board --url {} --trust key.pub --every 1 --runner runner", site(&host)))
        .ok()
        .says(&["looks about every 1 s"]);
    let served = format!("serve = {{ source = '{}' }}\nreplace = true", crate::services::CAMERA);
    host.write("fleet.toml", entry("m.onnx", "['board']") + &served);
    let class = || {
        let reply =
            board.shell("curl -sS --noproxy '*' 127.0.0.1:8080/segment --data-binary @red.png").stdout;
        serde_json::from_str::<Value>(&reply).map_or(Value::Null, |answer| answer["classes"][0]["id"].clone())
    };
    publish(&host, 1, "").ok();
    wait_for("the first release", || class() == 1);
    board.stop_manager();
    publish(&host, 2, "").ok();
    board.start_manager();
    wait_for("the second release", || class() == 2);

    // This model passes its check, but takes no camera's frames.
    host.write("pair.onnx", models::two_inputs());
    host.write("fleet.toml", entry("pair.onnx", "['board']") + &served);
    publish(&host, 0, "").ok();
    board.shell("~/.local/bin/jrun pull").fails(&["not healthy", "is live again"]);
    assert_eq!(class(), 2);
}
