//! What a dropped link costs: nothing that had already been sent or built.

use std::fs;

use jdeploy_tests::{Host, Outcome, Peer, binary, damage, models, tree, wait_for};
use testkit::emulator::{Emulator, ORIN};
use testkit::tensorrt;

/// A link that drops once so many bytes have gone to the board.
pub fn dropping_after(bytes: u64) -> String {
    format!("stdbuf -o0 head -c {bytes} | serve")
}

fn uploaded(outcome: Outcome) -> u64 {
    outcome.ok().board()["uploaded_bytes"].as_u64().unwrap()
}

#[test]
fn a_cut_upload_resumes() {
    let host = Host::new();
    let Some(peer) = Peer::new(&host, "board") else { return };
    let push = |model: &str| {
        host.jdeploy(&format!("push {model}.onnx board --name m --backend cpu --json --verbose"))
    };
    let cut = |model: &str, bytes: u64| {
        peer.link(&dropping_after(bytes));
        push(model).fails(&["error: board: "]);
        peer.settle();
        peer.mend();
    };
    // What sshd has taken in, but not yet passed on, is lost with the link.
    let runner = binary("jrun").metadata().unwrap().len();
    cut("v1", runner * 3 / 4);
    assert!(uploaded(push("v1").says(&["resuming"])) < runner * 3 / 4);
    assert_eq!(peer.home().read_dir().unwrap().count(), 1, "{:?}", tree(&peer.home()));

    // The expected output of these takes 8 MiB.
    for version in [2, 3] {
        models::write(&host.path(""), "large", &models::colours(version, 512));
        cut("large", 6 << 20);
        assert_eq!(peer.segment().class(), version - 1);
        let partial = tree(&peer.store("blobs")).into_keys().find(|file| file.extension().is_some()).unwrap();
        if version == 3 {
            damage(&partial);
        }
        assert_eq!(uploaded(push("large")) < 5 << 20, version == 2);
        assert_eq!(peer.segment().class(), version);
    }
}

#[test]
fn an_engine_build_outlives_its_link() {
    let host = Host::new();
    let (Some(peer), Some(gpu)) = (Peer::new(&host, "board"), Emulator::new(ORIN)) else { return };
    let gpu = tensorrt::install(&gpu, 10);
    peer.fit(&gpu);
    host.jdeploy("push v1.onnx board --name m").ok();
    // The stand-in's build waits until its list of calls has a reader.
    host.shell("mkfifo calls").ok();
    peer.fit(&gpu.with("EMULATOR_TENSORRT_CALLS", host.path("calls")));
    let mut push = host.start("push v2.onnx board --name m --verbose", "log");
    wait_for("the build", || fs::read_to_string(host.path("log")).unwrap().contains("building the TensorRT"));
    push.kill().and_then(|()| push.wait()).unwrap();
    wait_for("sshd to notice", || no_server(&peer));

    let _reader = fs::OpenOptions::new().read(true).write(true).open(host.path("calls")).unwrap();
    peer.settle();
    assert_eq!(host.jdeploy("status board --json").ok().board()["models"][0]["current"], 1);
    peer.fit(&gpu);
    let again = host.jdeploy("push v2.onnx board --name m --json --verbose").ok().lacks("building").board();
    assert!(again["built"] == false && again["release"] == 2 && again["backend"] == "tensorrt", "{again}");
}

/// Whether the process that served the last login has ended.
fn no_server(peer: &Peer) -> bool {
    !std::path::Path::new("/proc")
        .join(fs::read_to_string(peer.path("server")).unwrap().trim())
        .join("cwd")
        .exists()
}
