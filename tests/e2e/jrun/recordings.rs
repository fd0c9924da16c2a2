//! A recording stays, under its name and playable, however its run ends.

use std::io::Write;
use std::process::{Command, Stdio};

use jdeploy_tests::{Host, Outcome, Running, behind, eventually};
use rustix::process::{Pid, Signal, kill_process};

use crate::videos::{TOOLS, probe, with_tools};

const FRAME: usize = 3 * 160 * 120;

/// Frames of noise, which no encoder can make small.
fn noise(frames: usize) -> Vec<u8> {
    let mut dice = fastrand::Rng::with_seed(1);
    (0..frames * FRAME).map(|_| dice.u8(..)).collect()
}

fn record(host: &Host, words: &str) -> Command {
    host.task("segment", &format!("- --frame 160x120 --pixels rgb --fps 10 {words}"))
}

/// How many frames of a video play. A file that does not open has none.
fn playable(host: &Host, name: &str) -> usize {
    let words = "-v quiet -count_frames -show_entries stream=nb_read_frames -of csv=p=0";
    let output = Command::new("ffprobe").args(words.split(' ')).arg(host.path(name)).output().unwrap();
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap_or(0)
}

/// Starts `command`, and has it answer so many `frames`.
fn started(command: &mut Command, frames: usize) -> Running {
    let mut running = Running::start(command.stdin(Stdio::piped()));
    feed(&mut running, frames);
    running
}

fn feed(running: &mut Running, frames: usize) {
    for frame in noise(frames).chunks(FRAME) {
        running.child.stdin.as_mut().unwrap().write_all(frame).unwrap();
        running.json();
    }
}

#[test]
fn a_full_disk_is_a_failure_and_keeps_what_was_written() {
    let Some(host) = with_tools() else { return };
    host.write("frames", noise(400));
    let script =
        "mkdir -p d && mount -t tmpfs -o size=1500k none d || exit 9; \"$@\"; s=$?; cp d/* .; exit $s";
    for tool in TOOLS {
        for ending in ["mp4", "mkv", "webm"] {
            let name = format!("{tool}.{ending}");
            let command = record(&host, &format!("--video-tool {tool} --overlay d/{name}"));
            let mut command = behind(
                &["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"],
                &command,
            );
            Outcome::of(command.stdin(std::fs::File::open(host.path("frames")).unwrap()))
                .refuses(1, "cannot write");
            assert!((1..400).contains(&playable(&host, &name)), "{name}");
        }
    }
}

#[test]
fn a_recording_plays_while_it_is_written_as_it_would_after_a_power_cut() {
    let Some(host) = with_tools() else { return };
    for tool in TOOLS {
        for ending in ["mp4", "mov", "mkv", "webm", "avi"] {
            let name = format!("{tool}.{ending}");
            let mut running =
                started(&mut record(&host, &format!("--video-tool {tool} --overlay {name}")), 100);
            eventually(|| (playable(&host, &name) >= 40).then_some(()));
            assert_eq!(running.interrupt().1, Some(0));
        }
    }
}

#[test]
fn a_lost_terminal_finishes_the_recording_unless_the_run_was_to_outlive_it() {
    let Some(host) = with_tools() else { return };
    let mut running = started(&mut record(&host, "--overlay a.mp4"), 6);
    kill_process(Pid::from_child(&running.child), Signal::HUP).unwrap();
    assert_eq!(running.lines.by_ref().count(), 0);
    assert!(running.child.wait().unwrap().success() && probe(&host, "a.mp4").ends_with(",6"));

    let mut running = started(&mut behind(&["nohup"], &record(&host, "--overlay b.mp4")), 3);
    kill_process(Pid::from_child(&running.child), Signal::HUP).unwrap();
    feed(&mut running, 3);
    assert!(running.interrupt() == (0, Some(0)) && probe(&host, "b.mp4").ends_with(",6"));
}

#[test]
fn the_name_of_a_live_recording_is_never_used_again() {
    let Some(host) = with_tools() else { return };
    let run = |words: &str, frames: usize| {
        host.write("frames", noise(frames));
        let lines =
            Outcome::of(record(&host, words).stdin(std::fs::File::open(host.path("frames")).unwrap()))
                .answers();
        lines[0]["overlay"].as_str().unwrap().to_owned()
    };
    assert_eq!(
        [run("--out-dir rec", 5), run("--out-dir rec", 2)],
        ["rec/stream.overlay.mp4", "rec/stream-2.overlay.mp4"]
    );
    assert_eq!([run("--overlay day.mkv", 4), run("--overlay day.mkv", 2)], ["day.mkv", "day-2.mkv"]);
    assert_eq!([playable(&host, "rec/stream.overlay.mp4"), playable(&host, "day.mkv")], [5, 4]);

    // A file's overlay replaces its own earlier one, and no camera's.
    (0..2).for_each(|_| _ = Outcome::of(&mut host.task("segment", "day-2.mkv")).answers());
    Outcome::of(&mut host.task("segment", "day-2.mkv --overlay day.mkv")).refuses(2, "--overwrite");
    assert_eq!((run("--overlay day.mkv --overwrite", 3), playable(&host, "day.mkv")), ("day.mkv".into(), 3));
}

#[test]
fn an_ffmpeg_without_x264_records() {
    let Some((host, real)) = with_tools().zip(testkit::program("ffmpeg", "ffmpeg")) else { return };
    let real = testkit::run(Command::new("sh").args(["-c", "command -v \"$0\""]).arg(real));
    let script = format!(
        "case $* in\n\
         -encoders) {real} -encoders | grep -v x264 ;;\n\
         *-preset*) echo \"Unrecognized option 'preset'.\" >&2; exit 1 ;;\n\
         *) exec {real} \"$@\" ;;\nesac",
        real = real.trim()
    );
    host.stand_in("ffmpeg", &script);
    host.write("frames", noise(5));
    let mut command = record(&host, "--overlay day.mkv --video-tool ffmpeg");
    Outcome::of(command.stdin(std::fs::File::open(host.path("frames")).unwrap())).answers();
    assert_eq!(playable(&host, "day.mkv"), 5);
}
