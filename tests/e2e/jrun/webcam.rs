//! The real `v4l2src`, on the stand-in webcam of `tests/fakes/gstreamer/webcam.c`.

use std::process::Command;

use jdeploy_tests::primaries::{best, plain};
use jdeploy_tests::{Host, Outcome, behind};

use crate::videos::with_tools;

/// Puts `/dev/full` in the place of `/dev/video0`, in a `/dev` of the command's own.
const DEVICES: &str = r#"mkdir -p dev && mount -t tmpfs none dev && ln -s /proc/self/fd dev/fd &&
    for name in null:null urandom:urandom full:video0; do
        touch "dev/${name#*:}" && mount --bind "/dev/${name%:*}" "dev/${name#*:}" || exit 9
    done && mount --rbind dev /dev && LD_PRELOAD=$PWD/webcam.so WEBCAM_JPEG=$PWD/frame.jpg exec "$@""#;

fn on_the_webcam(host: &Host, words: &str) -> Command {
    let command = host.task("segment", &format!("/dev/video0 --video-tool gstreamer --max-frames 2 {words}"));
    behind(&["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", DEVICES, "sh"], &command)
}

/// A machine that has the webcam's library and its Motion JPEG frame, which is blue.
fn with_webcam() -> Option<Host> {
    let host = with_tools()?;
    let mut compiler = Command::new(testkit::program("cc", "gcc")?);
    compiler.args(["-shared", "-fPIC", "-Wall", "-o"]).arg(host.path("webcam.so"));
    testkit::run(compiler.arg(testkit::checkout("tests/fakes/gstreamer/webcam.c")));
    host.write("frame.jpg", plain(2, 1920, 1080).jpeg().unwrap());
    Some(host)
}

#[test]
fn jetpack_4s_gstreamer_opens_a_webcam_in_a_fast_mode() {
    let (Some(host), Some(old)) = (with_webcam(), testkit::tool("gstreamer-1.14/bin", "clients")) else {
        return;
    };
    let mut command = on_the_webcam(&host, "");
    command.env("PATH", format!("{}:/usr/bin:/bin", old.display()));
    command.env("LD_LIBRARY_PATH", old.join("../lib")).env("GST_REGISTRY", host.path("registry"));
    let outcome = Outcome::of(&mut command).ok();
    let (lines, said) = (outcome.lines(), outcome.stderr);
    assert!(said.contains("640x480 in YUY2, at 30.0") && lines[1]["width"] == 640, "{said}");
}

#[test]
fn a_webcam_opens_in_a_fast_mode_unless_a_slow_one_is_asked_for() {
    let Some(host) = with_webcam() else { return };
    // Zeros in YUY2 are green.
    for (words, mode, width, colour) in [
        ("", "640x480 in YUY2, at 30.0", 640, "green"),
        ("--frame 1920x1080", "1920x1080 in Motion JPEG, at 30.0", 1920, "blue"),
        ("--frame 2304x1536", "2304x1536 in YUY2, at 2.0", 2304, "green"),
        ("--fps 10", "1280x720 in YUY2, at 10.0", 1280, "green"),
    ] {
        let outcome = Outcome::of(&mut on_the_webcam(&host, words)).ok();
        let (lines, said) = (outcome.lines(), outcome.stderr);
        assert!(
            said.contains(mode) && lines[1]["width"] == width && best(&lines[1])["label"] == colour,
            "{words}: {said}"
        );
    }
    Outcome::of(&mut on_the_webcam(&host, "--frame 100x100")).refuses(1, "v4l2-ctl");
}
