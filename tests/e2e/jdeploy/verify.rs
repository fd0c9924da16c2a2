//! `verify`: each profile's report, and the diagnosis of each planted fault.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use jdeploy_tests::{Host, Outcome, Peer, edit, tree};
use serde_json::Value;
use testkit::board::Board;
use testkit::emulator::ORIN;

use crate::backends::{BUILD, machine};

const QUICK: &str = "verify board --quick --json --runner jrun-aarch64";
const LIB: &str = "usr/lib/aarch64-linux-gnu";

fn checks(report: &Value) -> impl Iterator<Item = (&str, String)> {
    report["checks"].as_array().unwrap().iter().map(|check| {
        let [id, status, detail, fix] =
            ["id", "status", "detail", "fix"].map(|key| check[key].as_str().unwrap_or_default());
        (id, format!("{status} {id}: {detail}{}{fix}\n", if fix.is_empty() { "" } else { "\n  fix: " }))
    })
}

/// Each expectation is a check's status and ID, then phrases of its detail or fix, split by `|`.
#[track_caller]
fn expect(outcome: Outcome, status: i32, expectations: &[&str]) -> Value {
    let outcome = outcome.exits(status);
    assert_eq!(outcome.json()["ok"], status == 0);
    let report = outcome.board();
    for expectation in expectations {
        let (start, phrases) = expectation.split_once(':').unwrap();
        let id = start.split(' ').nth(1).unwrap();
        let line =
            checks(&report).find(|check| check.0 == id).unwrap_or_else(|| panic!("no `{id}` in {outcome}")).1;
        let fits = line.starts_with(start) && phrases.split('|').all(|phrase| line.contains(phrase.trim()));
        assert!(fits, "expected {expectation}\nfound {line}");
    }
    report
}

/// With `JDEPLOY_BLESS` set, this writes the snapshots.
#[test]
fn each_profile_has_its_report_and_is_left_as_it_was() {
    for profile in testkit::checkout("tests/fakes/board/profiles").read_dir().unwrap() {
        let profile = profile.unwrap().file_name().into_string().unwrap();
        let Some((host, board)) = Host::with_board(&profile) else { return };
        let before = tree(&board.root());
        let report = expect(host.jdeploy(QUICK), i32::from(profile == "bare"), &["pass runner: aarch64"]);
        assert_eq!(tree(&board.root()), before);

        let facts = ["board", "l4t", "jetpack", "cuda", "cudnn", "tensorrt", "backend"]
            .map(|key| format!("{key} = {}\n", report[key]));
        let own =
            checks(&report).filter(|(id, _)| !["memory", "swap", "disk", "runner", "store"].contains(id));
        let text = facts.concat() + "\n" + &own.map(|(_, line)| line).collect::<String>();
        let snapshot = testkit::checkout(&format!("tests/data/fixtures/verify/{profile}.txt"));
        if std::env::var_os("JDEPLOY_BLESS").is_some() {
            fs::write(&snapshot, &text).unwrap();
        }
        assert_eq!(text, fs::read_to_string(snapshot).unwrap(), "{profile}");
    }
}

fn planted(
    profile: &str,
    plant: impl FnOnce(&Path, &Board),
    status: i32,
    expectations: &[&str],
) -> Option<Value> {
    let (host, board) = Host::with_board(profile)?;
    plant(&board.root(), &board);
    Some(expect(host.jdeploy(QUICK), status, expectations))
}

fn close(node: &Path) {
    fs::set_permissions(node, fs::Permissions::from_mode(0o000)).unwrap();
}

fn remove(root: &Path, library: &str) {
    fs::remove_file(root.join(LIB).join(library)).unwrap();
}

#[test]
fn a_gpu_that_this_user_cannot_open_is_not_called_absent() {
    let outsider = |root: &Path, _: &Board| close(&root.join("dev/nvmap"));
    let expectations = [
        "fail device-nodes: /dev/nvmap|usermod -aG video jetson|log in again",
        "fail driver: /dev/nvmap",
        "fail backend: /dev/nvmap",
    ];
    planted("jetpack-4.6.1", outsider, 1, &expectations);
    planted(
        "jetpack-6.2",
        |root, _| close(&root.join("dev/dri/renderD128")),
        1,
        &["fail device-nodes: renderD128", "fail driver: renderD128"],
    );
    let gone = |root: &Path, _: &Board| fs::remove_file(root.join("dev/nvidiactl")).unwrap();
    planted("jetpack-7.0", gone, 1, &["fail device-nodes: /dev/nvidiactl is missing|modprobe nvidia"]);
    let ungrouped = |root: &Path, _: &Board| {
        edit(&root.join("etc/passwd"), ":44:", ":1000:");
        close(&root.join("dev/nvhost-ctrl-gpu"));
    };
    planted("jetpack-5.1", ungrouped, 1, &["fail device-nodes: nvhost-ctrl-gpu|usermod -aG"]);
}

#[test]
fn a_broken_library_is_a_warning_while_another_backend_works() {
    let backend = |report: Option<Value>, backend: &str| {
        assert!(report.is_none_or(|report| report["backend"] == backend))
    };
    let part = ["warn cudnn: libcudnn_ops_infer.so.8|apt install --reinstall libcudnn8"];
    backend(
        planted("jetpack-4.6.1", |root, _| remove(root, "libcudnn_ops_infer.so.8"), 0, &part),
        "tensorrt",
    );
    let dla = ["warn tensorrt: libnvdla_compiler.so|nvidia-l4t-dla-compiler", "pass backend: not tensorrt"];
    backend(planted("jetpack-6.2", |root, _| remove(root, "nvidia/libnvdla_compiler.so"), 0, &dla), "cudnn");
    let parser = |root: &Path, _: &Board| fs::write(root.join(LIB).join("libnvonnxparser.so.8"), "").unwrap();
    backend(planted("jetpack-5.1", parser, 0, &["warn parser: placeholder|--runtime nvidia"]), "cudnn");
}

#[test]
fn broken_libraries_fail_once_no_backend_is_left() {
    let all = |root: &Path, _: &Board| {
        fs::write(root.join("usr/local/cuda/lib64/libnvrtc.so.12"), "").unwrap();
        remove(root, "libcudnn_graph.so.9");
        fs::write(root.join(LIB).join("libnvinfer.so.10"), "").unwrap();
    };
    let expectations = [
        "fail cudnn: libcudnn_graph.so.9|libcudnn9-cuda-12",
        "fail tensorrt: empty placeholder",
        "fail backend: --backend cpu",
    ];
    planted("jetpack-6.2", all, 1, &expectations);
    let variables = |_: &Path, board: &Board| {
        fs::write(board.home().join(".profile"), "export NVIDIA_CUDNN=/tmp NVIDIA_TENSORRT=/opt/no").unwrap()
    };
    planted(
        "jetpack-4.4",
        variables,
        0,
        &[
            "warn cudnn: `NVIDIA_CUDNN` is `/tmp`|do not set it",
            "warn tensorrt: `NVIDIA_TENSORRT` is `/opt/no`",
        ],
    );
}

#[test]
fn what_only_slows_or_confuses_is_a_warning() {
    let plant = |root: &Path, board: &Board| {
        edit(&root.join("var/lib/dpkg/status"), "8.2.1.32-1", "8.0.0.180-1");
        edit(&root.join("usr/include/aarch64-linux-gnu/NvInferVersion.h"), "MAJOR 8", "MAJOR 7");
        edit(&root.join("etc/nv_tegra_release"), "REVISION: 7.1", "REVISION: 9.9");
        edit(&root.join("var/lib/nvpmodel/status"), "0000", "0001");
        fs::write(root.join("sys/devices/virtual/thermal/thermal_zone1/temp"), "97000\n").unwrap();
        fs::write(board.home().join(".profile"), "printf '\\033[2Jhello'").unwrap();
    };
    let expectations = [
        "warn cudnn: 8.2.1 at|dpkg's libcudnn8 says 8.0.0",
        "warn tensorrt: 8.2.1 at|the header says 7.2.1",
        "pass l4t: 32.9.9|not a listed release",
        "warn power: 5W|nvpmodel -m 0",
        "warn temperature: 97.0 C|fan",
        "pass cudnn-api: cudnnGetConvolutionForwardAlgorithm|not needed",
    ];
    planted("jetpack-4.6.1", plant, 0, &expectations);
}

#[test]
fn where_no_runner_starts_the_shells_facts_are_unconfirmed() {
    let limit = |_: &Path, board: &Board| fs::write(board.home().join(".profile"), "ulimit -f 100").unwrap();
    planted(
        "jetpack-4.6.1",
        limit,
        1,
        &["fail runner: uploading the runner|disk space", "skip cudnn: unconfirmed|8.2.1"],
    );
}

#[test]
fn a_board_cannot_write_escapes_to_the_terminal() {
    let Some((host, board)) = Host::with_board("bare") else { return };
    ["model", "compatible"].iter().for_each(|file| {
        fs::write(board.root().join("sys/firmware/devicetree/base").join(file), "nvidia,tegra9 \x1b[31mred")
            .unwrap();
    });
    host.jdeploy("verify board --quick --runner jrun-aarch64")
        .fails(&["red", "not a listed board", "fix: "])
        .lacks("\x1b");
}

#[test]
fn a_driver_that_hangs_times_out() {
    let Some((host, board)) = Host::with_board("jetpack-4.6.1") else { return };
    Outcome::from(board.ssh("rm /dev/nvmap && mkfifo /dev/nvmap")).ok();
    expect(
        host.jdeploy(&format!("{QUICK} --timeout 10")),
        1,
        &["fail driver: timed out|loading the CUDA driver|dmesg"],
    );
}

#[test]
fn a_board_that_never_answers_times_out_at_a_named_step() {
    let (host, mute) = (Host::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    host.configure(&format!(
        "Host mute\nHostName 127.0.0.1\nPort {}\nConnectTimeout 1\n",
        mute.local_addr().unwrap().port()
    ));
    expect(
        host.jdeploy("verify mute --quick --json"),
        1,
        &["fail ssh: took the connection but said nothing for 1 s"],
    );
    let Some(peer) = Peer::new(&host, "slow") else { return };
    peer.login("while [ -d \"$HOME\" ]; do sleep 0.1; done");
    expect(host.jdeploy("verify slow --quick --json --timeout 1"), 1, &["fail ssh: probing the board|1 s"]);
}

#[test]
fn the_self_test_runs_on_an_emulated_board_and_leaves_nothing() {
    let Some((host, board)) = Host::with_board("jetpack-4.3") else { return };
    let before = tree(&board.root());
    let outcome = host.jdeploy("verify board --json --runner jrun-aarch64");
    expect(
        outcome,
        1,
        &[
            "skip self-test-tensorrt:",
            "fail self-test-cudnn: cuDevicePrimaryCtxRetain",
            "pass self-test-cpu: mask pixels equal",
        ],
    );
    assert_eq!(tree(&board.root()), before);
}

#[test]
fn both_programs_test_every_backend_and_leave_nothing() {
    let Some(host) = machine(ORIN, 10) else { return };
    host.jdeploy("push v2.onnx local --backend cpu").ok();
    let files = || [tree(&host.path("home")), tree(&host.path("tmp"))];
    let (before, wrong) = (files(), host.with(BUILD, "wrong"));
    let all = ["pass self-test-tensorrt: fp16", "pass self-test-cudnn: fp16", "pass self-test-cpu: fp32"];
    expect(host.jdeploy("verify local --model v1.onnx --json"), 0, &all);
    expect(host.jrun("verify --model v1.onnx --json"), 0, &all);
    expect(
        wrong.jrun("verify --model v2 --json"),
        1,
        &["fail self-test-tensorrt: differs", "pass self-test-cudnn:"],
    );
    wrong.jrun("verify --quick").ok().says(&["pass  backend", "0 failed"]).lacks("self-test");
    assert_eq!(files(), before);
}

#[test]
fn explain_names_the_cause_in_a_log() {
    let host = Host::new();
    let log = "make: entering\nlayer.cu(87): error: identifier \"cudnnGetConvolutionForwardAlgorithm\" is undefined\n";
    host.write("build.log", log);
    host.jdeploy("verify --explain build.log").ok().says(&["line 2", "cuDNN 8", "fix: ", "jdeploy push"]);
    host.jdeploy("verify --explain v1.toml").fails(&["no failure that we know"]);
    let mut piped = host
        .jdeploy_command("verify --explain - --json")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    piped.stdin.take().unwrap().write_all(b"libm.so.6: version `GLIBC_2.29' not found").unwrap();
    assert_eq!(Outcome::from(piped.wait_with_output().unwrap()).ok().json()["findings"][0]["line"], 1);
}
