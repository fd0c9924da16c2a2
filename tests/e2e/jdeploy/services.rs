//! Models as services, under real systemd.

use std::fs;

use jdeploy_tests::{Host, Outcome, Systemd, binary, models, wait_for};
use serde_json::{Value, json};

pub const CAMERA: &str = "gst:videotestsrc is-live=true ! video/x-raw,width=64,height=48,framerate=10/1";

pub fn with_systemd() -> Option<(Host, Systemd)> {
    let host = Host::new();
    testkit::program("gst-launch-1.0", "gstreamer1.0-tools").and(testkit::program("curl", "curl"))?;
    let board = Systemd::start(&host, "board")?;
    fs::copy(host.path("red.png"), board.peer.home().join("red.png")).unwrap();
    Some((host, board))
}

fn push(host: &Host, words: &str) -> Outcome {
    host.jdeploy(&format!("push {words} board --name m --backend cpu"))
}

fn service(host: &Host) -> Value {
    host.jdeploy("status board --json").ok().board()["models"][0]["service"].take()
}

/// The class that the server on `port` gives to a red picture, and its process ID.
fn ask(board: &Systemd, port: u16) -> (u64, Value) {
    let curl = |words: &str| board.shell(&format!("curl -sS --noproxy '*' 127.0.0.1:{port}{words}"));
    (curl("/segment --data-binary @red.png").class(), curl("/health").ok().json()["pid"].take())
}

#[test]
fn a_service_follows_pushes_and_survives_a_bad_release_and_a_restart_of_the_manager() {
    let Some((host, board)) = with_systemd() else { return };
    push(&host, "v1.onnx --verbose").ok().lacks("service");
    host.jdeploy("logs board").fails(&["jdeploy service start"]);
    let mut start = host.jdeploy_command("service start board --source");
    let start = Outcome::of(start.arg(CAMERA)).ok();
    start.says(&["jrun-m.service is running", "release 1 answers", "sudo loginctl enable-linger root"]);
    let (class, first) = ask(&board, 8080);
    assert_eq!(class, 1);
    wait_for("a frame rate", || service(&host)["sources"][0]["fps"].as_f64() > Some(0.0));
    host.jdeploy("status board").ok().says(&["is running", "frames a second", "dropped"]);
    host.jdeploy("logs board").ok().says(&["serving `m`"]);

    // The same runner takes up a new release by itself, and another runner needs a restart.
    push(&host, "v2.onnx").ok().says(&["release 2 answers"]);
    assert_eq!(ask(&board, 8080), (2, first.clone()));
    host.write("other", [fs::read(binary("jrun")).unwrap(), vec![0]].concat());
    push(&host, "v3.onnx --runner other --verbose").ok().says(&["starting the service", "release 3 answers"]);
    let (class, second) = ask(&board, 8080);
    assert!(class == 3 && second != first);

    // This model passes its check, but takes no camera's frames.
    host.write("pair.onnx", models::two_inputs());
    for runner in ["other", "jrun-own"] {
        push(&host, &format!("pair.onnx --replace --runner {runner}")).fails(&[
            "not healthy",
            "tensors",
            "release 3 is live again",
        ]);
        assert_eq!((ask(&board, 8080).0, board.peer.segment().class()), (3, 3));
    }
    host.jdeploy("service start board --threshold 0.5").fails(&[
        "not healthy",
        "threshold",
        "as it was before",
    ]);
    host.jdeploy("rollback board").ok();
    assert_eq!(ask(&board, 8080).0, 2);

    board.stop_manager();
    assert_eq!(service(&host)["state"], "failed");
    host.jdeploy("service start board --queue 3").fails(&["sudo loginctl enable-linger root"]);
    board.start_manager();
    wait_for("the service", || service(&host)["state"] == "running");
    assert_eq!((ask(&board, 8080).0, service(&host)["sources"][0]["source"].is_string()), (2, true));

    host.jdeploy("service stop board").ok().says(&["is stopped"]);
    board.stop_manager();
    board.start_manager();
    push(&host, "v4.onnx").ok();
    assert_eq!(service(&host)["state"], "stopped");
    host.jdeploy("service start board").ok().says(&["source 0"]);
    assert_eq!(ask(&board, 8080).0, 4);
    host.jdeploy("remove board --name m").ok();
    board.shell("systemctl --user status jrun-m").exits(4);
}

#[test]
fn one_flag_keeps_the_others_and_a_wrong_source_replaces_no_working_one() {
    let Some((host, board)) = with_systemd() else { return };
    push(&host, "v1.onnx").ok();
    let start = |words: &str, source: &str| {
        Outcome::of(host.jdeploy_command(&format!("service start board {words} --source")).arg(source))
    };
    let command = || board.shell("systemctl --user show --property=ExecStart jrun-m").ok();
    start("--listen 127.0.0.1:8090 --video-tool gstreamer", CAMERA).ok();
    host.jdeploy("service start board --queue 3")
        .ok()
        .says(&["127.0.0.1:8090", "source 0, gst:videotestsrc"]);
    for wrong in ["gst:nosuchsrc", "gst:videotestsrc\rX", "rtsp://me:{secret:none}@127.0.0.1:9/"] {
        start("", wrong).fails(&["can never work", "as it was before"]);
        assert_eq!(service(&host)["sources"][0]["source"], CAMERA);
    }
    host.jdeploy("service start board --fps 2").fails(&["`--fps` has no effect"]);
    assert_eq!(service(&host)["state"], "running");
    // A camera that is only down may come back.
    start("", "rtsp://127.0.0.1:9/").ok();

    host.jdeploy("service start board --no-source").ok().says(&["127.0.0.1:8090"]).lacks("source 0");
    command().says(&["--queue=3"]).lacks("--video-tool");
    host.jdeploy("service start board --reset").ok().says(&["127.0.0.1:8080"]);
    command().lacks("--queue");
}

#[test]
fn a_token_stays_in_its_file_and_a_log_can_be_followed() {
    let Some((host, board)) = with_systemd() else { return };
    push(&host, "v1.onnx").ok();
    let start = host.jdeploy("service start board --listen 192.0.2.1:8080").ok().says(&["tokens/m"]);
    let token = fs::read_to_string(board.peer.store("tokens/m")).unwrap();
    let curl = "curl -sS --insecure --noproxy '*' https://192.0.2.1:8080/segment --data-binary @red.png";
    board.shell(curl).ok().says(&["token"]).lacks("classes");
    assert_eq!(board.shell(&format!("{curl} -H 'Authorization: Bearer {}'", token.trim())).class(), 1);
    let shown = "journalctl; systemctl --user cat jrun-m; systemctl --user status jrun-m; ls -l .local/share/jrun/tokens";
    for said in [start, host.jdeploy("status board --json"), board.shell(shown).says(&["-rw-------"])] {
        said.ok().lacks(token.trim());
    }

    let mut follow = host.jdeploy_command("logs board --follow");
    let mut follow = follow.stdout(fs::File::create(host.path("log")).unwrap()).spawn().unwrap();
    let log = || fs::read_to_string(host.path("log")).unwrap();
    wait_for("the old lines", || log().contains("serving `m`"));
    push(&host, "v2.onnx").ok();
    wait_for("a new line", || log().contains("release 2"));
    follow.kill().and_then(|()| follow.wait()).unwrap();
    let is_journalctl = |process: &std::path::PathBuf| {
        fs::read_link(process.join("exe")).is_ok_and(|exe| exe.ends_with("journalctl"))
    };
    wait_for("the board's side to end", || {
        !jdeploy_tests::processes(&board.peer.home()).iter().any(is_journalctl)
    });
}

#[test]
fn a_fleet_file_gives_services_and_removes_them_only_when_asked() {
    let Some((host, board)) = with_systemd() else { return };
    let write = |first: &str, second: &str| {
        let entry = |version, serve| {
            format!("[[deploy]]\nmodel = 'v{version}.onnx'\nboards = ['board']\nbackend = 'cpu'\n{serve}\n")
        };
        host.write("fleet.toml", entry(1, first) + &entry(2, second));
    };
    let apply = |flags: &str| {
        let differences =
            host.jdeploy(&format!("apply fleet.toml --json {flags}")).ok().board()["differences"].take();
        differences
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["model"], one["action"], one["done"]]))
            .collect::<Value>()
    };
    write("serve = true", "serve = { listen = '127.0.0.1:8081' }");
    assert_eq!(apply(""), json!([["v1", "push", true], ["v2", "push", true]]));
    let (first, second) = (ask(&board, 8080), ask(&board, 8081));
    assert_eq!((first.0, second.0, apply("")), (1, 2, json!([])));

    write("serve = true", "serve = { listen = '127.0.0.1:8082', max_body = '1MiB' }");
    host.jdeploy("status --fleet fleet.toml --runner jrun-own")
        .ok()
        .says(&["`v2` has a service with other flags"]);
    assert_eq!(apply(""), json!([["v2", "start_service", true]]));
    assert_eq!((ask(&board, 8080), ask(&board, 8082).0), (first.clone(), 2));

    write("", "serve = { max_body = '1MiB', listen = '127.0.0.1:8082' }");
    assert_eq!((apply(""), ask(&board, 8080)), (json!([["v1", "remove_service", false]]), first));
    assert_eq!(apply("--prune"), json!([["v1", "remove_service", true]]));
    board.shell("curl -sS --noproxy '*' 127.0.0.1:8080/health").exits(7);
    assert_eq!(apply(""), json!([]));
}

#[test]
fn a_journal_that_the_user_may_not_read_is_explained() {
    let Some((host, board)) = with_systemd() else { return };
    push(&host, "v1.onnx").ok();
    host.jdeploy("service start board").ok();
    // A journal that lies only in memory makes `journalctl` fail. The mount stays in the board's namespace.
    board.shell("mount --bind /bin/false \"$(command -v journalctl)\"").ok();
    host.jdeploy("logs board").fails(&["shows no line", "usermod -aG systemd-journal"]);
}
