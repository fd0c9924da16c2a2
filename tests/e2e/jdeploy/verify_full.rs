//! `verify --full`, on the emulated GPU.

use jdeploy_tests::{Host, Outcome, Peer, tree};
use testkit::emulator::{Emulator, ORIN};

/// The IDs of the checks that have `status`.
fn with_status(outcome: &Outcome, status: &str) -> Vec<String> {
    let checks = outcome.board()["checks"].as_array().unwrap().clone();
    checks
        .iter()
        .filter(|check| check["status"] == status)
        .map(|check| check["id"].as_str().unwrap().into())
        .collect()
}

fn board_with(gpu: &Emulator) -> Option<(Host, Peer)> {
    ["ffmpeg", "gst-launch-1.0"].iter().try_for_each(|tool| testkit::program(tool, tool).map(drop))?;
    let host = Host::new();
    let peer = Peer::new(&host, "rover7")?;
    peer.fit(gpu);
    Some((host, peer))
}

#[test]
fn a_sound_board_passes_and_one_with_a_wrong_kernel_fails() {
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let Some((host, peer)) = board_with(&gpu) else { return };
    let sound =
        host.jdeploy("verify rover7 --full --json").ok().says(&["1800 s at most", "jdeploy-report.txt"]);
    let passed = with_status(&sound, "pass");
    for id in [
        "ceilings",
        "video-gstreamer",
        "video-ffmpeg",
        "sample-cpu-fp32",
        "sample-cudnn-fp16",
        "sample-cudnn-fp32",
        "transfer-cudnn-copy",
        "transfer-cudnn-staged",
        "transfer-cudnn-mapped",
        "movement-cpu-fp32",
        "convolutions-cudnn-fp16",
        "indices-cudnn-fp16",
        "budget",
    ] {
        assert!(passed.iter().any(|own| own == id), "{id} in {sound}");
    }
    assert!(!tree(&peer.home()).keys().any(|file| file.to_string_lossy().contains("jrun")));

    peer.fit(&gpu.with("EMULATOR_MISCOMPILE", "= erff(=>= tanhf("));
    let planted = host.jdeploy("verify rover7 --full --json --report planted.txt").fails(&["`Erf_"]);
    assert_eq!(with_status(&planted, "fail"), ["elementwise-cudnn-fp16", "elementwise-cudnn-fp32"]);

    let report = std::fs::read_to_string(host.path("planted.txt")).unwrap();
    assert!(report.contains("fail  elementwise-cudnn-fp16") && report.contains("sm_87"), "{report}");
    assert!(report.contains("multiply-adds a second") && report.contains("µs a kernel"), "{report}");
    let names = host.shell("uname -n; id -un").ok().stdout;
    for private in ["rover7", peer.home().to_str().unwrap()] {
        assert!(!report.contains(private), "{private} in {report}");
    }
    let mut words = report.split(|c: char| !c.is_alphanumeric() && c != '-');
    assert!(!words.any(|word| names.lines().any(|name| name == word)), "{names} in {report}");
}

#[test]
fn what_the_budget_leaves_out_is_listed_and_no_pass() {
    let host = Host::new();
    let hurried = host.jrun("verify --full --budget 0.001 --json").ok();
    assert!(with_status(&hurried, "skip").contains(&"sample-cpu-fp32".into()), "{hurried}");
    assert!(with_status(&hurried, "warn").contains(&"budget".into()), "{hurried}");
    host.shell("cat jdeploy-report.txt").says(&["not done within the budget", "raise `--budget`"]);
    host.jrun("verify --full --report no/such/folder/r.txt").fails(&["no/such/folder"]).lacks("testing");
    host.jrun("verify --full --quick").exits(2);
}
