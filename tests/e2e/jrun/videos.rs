//! Video files through real ffmpeg and real GStreamer, and raw frames on stdin.

use std::io::Write;
use std::process::{Command, Stdio};

use jdeploy_tests::primaries::{COLORS, best, plain};
use jdeploy_tests::{Host, Outcome, Running};
use testkit::emulator::{Emulator, ORIN};
use testkit::program;

pub const TOOLS: [&str; 2] = ["ffmpeg", "gstreamer"];
/// Odd, so that rows of 3-byte pixels would be padded, and an encoder would refuse it.
const WIDTH: usize = 161;
const HEIGHT: usize = 91;

/// A host, if both tools are installed.
pub fn with_tools() -> Option<Host> {
    program("ffmpeg", "ffmpeg")?;
    program("gst-launch-1.0", "gstreamer1.0-tools gstreamer1.0-plugins-good").map(|_| Host::with_primaries())
}

/// Red, green and blue frames in turn.
fn frames(count: usize) -> Vec<u8> {
    (0..count).flat_map(|index| plain(index % 3, WIDTH, HEIGHT).pixels().to_vec()).collect()
}

fn film(host: &Host, name: &str, count: usize) {
    host.write("frames.rgb", frames(count));
    let words = format!(
        "-v error -y -f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r 12 -i frames.rgb -c:v mjpeg -pix_fmt yuvj420p -movflags faststart"
    );
    testkit::run(
        Command::new("ffmpeg").current_dir(host.path("")).args(words.split(' ')).arg(host.path(name)),
    );
}

/// A video's `width,height,rate,frames`, as ffprobe counts them.
pub fn probe(host: &Host, name: &str) -> String {
    let words =
        "-v error -count_frames -show_entries stream=width,height,r_frame_rate,nb_read_frames -of csv=p=0";
    testkit::run(Command::new("ffprobe").args(words.split(' ')).arg(host.path(name))).trim().to_owned()
}

#[track_caller]
fn assert_in_turn(lines: &[serde_json::Value], count: usize) {
    assert_eq!(lines.len(), count);
    for (index, line) in lines.iter().enumerate() {
        assert_eq!([&line["frame"], &line["dropped"]], [index, 0]);
        assert_eq!(best(line)["label"], COLORS[index % 3]);
    }
}

#[test]
fn every_frame_is_answered_and_recorded() {
    let Some(host) = with_tools() else { return };
    let name = "it's ! a \"clip\": 模型.mkv";
    film(&host, name, 12);
    for tool in TOOLS {
        for ending in ["mp4", "webm", "avi", "mkv"] {
            let words = format!("--video-tool {tool} --overlay {tool}/o.{ending}");
            let lines = Outcome::of(host.task("segment", &words).arg(name)).answers();
            assert_in_turn(&lines, 12);
            assert!(lines.iter().all(|line| line["width"] == WIDTH && best(line)["share"] == 1.0));
            assert_eq!(probe(&host, &format!("{tool}/o.{ending}")), "162,92,12/1,12", "{tool} {ending}");
        }
        assert_eq!(host.list(tool).len(), 4);
        let words = format!("-v error -i {tool}/o.mp4 -vf crop=2:2:150:80 -f rawvideo -pix_fmt rgb24 -");
        let recorded =
            Command::new("ffmpeg").current_dir(host.path("")).args(words.split(' ')).output().unwrap().stdout;
        for channel in 0..3 {
            host.write("still.png", plain(channel, WIDTH, HEIGHT).png().unwrap());
            Outcome::of(&mut host.task("segment", "still.png")).answers();
            let still = vision::Picture::decode(&host.read("still.overlay.png"), true).unwrap().0;
            let (found, expected) =
                (&recorded[12 * channel..][..3], &still.pixels()[3 * (80 * WIDTH + 150)..][..3]);
            assert!(
                found.iter().zip(expected).all(|(a, b)| a.abs_diff(*b) < 24),
                "{tool}: {found:?}, not {expected:?}"
            );
        }
    }
    assert_in_turn(&Outcome::of(host.task("segment", "--max-frames 5").arg(name)).answers(), 5);
    assert!(probe(&host, &name.replace("mkv", "overlay.mp4")).ends_with(",5"));
}

#[test]
fn a_cut_or_false_video_is_an_error() {
    let Some(host) = with_tools() else { return };
    host.write("text.mp4", "no video");
    for name in ["v.mkv", "v.mp4", "v.avi"] {
        film(&host, name, 90);
        assert_in_turn(&Outcome::of(&mut host.task("classify", name)).answers(), 90);
        let whole = host.read(name);
        host.write(name, &whole[..whole.len() * 2 / 3]);
        for tool in TOOLS {
            let lines = Outcome::of(&mut host.task("classify", &format!("{name} --video-tool {tool}")))
                .refuses(1, "cut short");
            assert!(lines.len() < 90);
        }
    }
    for tool in TOOLS {
        Outcome::of(&mut host.task("segment", &format!("text.mp4 --out-dir out --video-tool {tool}")))
            .refuses(1, "cannot read `text.mp4`");
        Outcome::of(&mut host.task("segment", &format!("none.mp4 --out-dir out --video-tool {tool}")))
            .refuses(1, "none.mp4");
    }
    assert_eq!(host.list("out"), [""; 0]);
}

#[test]
fn a_noisy_child_does_not_spoil_the_frames() {
    let Some(host) = with_tools() else { return };
    film(&host, "v.mkv", 9);
    let real = program("ffmpeg", "ffmpeg").unwrap();
    let noise = "yes 'NvMMLiteOpen : Block : BlockType = 261' | head -n 5000; printf '\\377 no end of line'";
    host.stand_in("ffmpeg", &format!("{noise}\n({noise}) </dev/null &\nexec '{}' \"$@\"", real.display()));
    assert_in_turn(&Outcome::of(&mut host.task("segment", "v.mkv --video-tool ffmpeg")).answers(), 9);
}

#[test]
fn a_child_that_fails_is_quoted_and_what_came_is_kept() {
    let Some(host) = with_tools() else { return };
    film(&host, "v.mkv", 3);
    let real = program("ffmpeg", "ffmpeg").unwrap();
    let fails = |when: &str| {
        format!(
            "'{}' \"$@\"\ncase \"$*\" in *{when}*) echo 'the codec gave up'; exit 7; esac",
            real.display()
        )
    };
    host.stand_in("ffmpeg", &fails("pipe:3"));
    assert_in_turn(
        &Outcome::of(&mut host.task("segment", "v.mkv --video-tool ffmpeg")).refuses(1, "the codec gave up"),
        3,
    );
    assert!(probe(&host, "v.overlay.mp4").ends_with(",3"));
    host.stand_in("ffmpeg", &fails("pipe:0"));
    Outcome::of(&mut host.task("segment", "v.mkv --video-tool ffmpeg --out-dir out"))
        .refuses(1, "the codec gave up");
    assert!(probe(&host, "out/v.overlay.mp4").ends_with(",3"));
    Outcome::of(host.task("classify", "v.mkv").env("PATH", host.path("out"))).refuses(1, "apt-get install");
}

#[test]
fn ctrl_c_finishes_the_video() {
    let Some(host) = with_tools() else { return };
    for tool in TOOLS {
        let mut command = host.task(
            "segment",
            &format!(
                "- --frame {WIDTH}x{HEIGHT} --pixels rgb --fps 10 --overlay {tool}.mp4 --video-tool {tool}"
            ),
        );
        let mut running = Running::start(command.stdin(std::process::Stdio::piped()));
        let mut stdin = running.child.stdin.take().unwrap();
        std::io::Write::write_all(&mut stdin, &frames(6)).unwrap();
        assert_in_turn(&[(); 6].map(|()| running.json()), 6);
        assert_eq!(running.interrupt(), (0, Some(0)));
        assert_eq!(probe(&host, &format!("{tool}.mp4")), "162,92,10/1,6");
    }
}

/// There the next frame is uploaded early, but only if it has come: a writer may be waiting for an answer.
#[test]
fn on_a_gpu_each_frame_gets_its_own_answer_at_once() {
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let host = Host::with_primaries();
    let mut command =
        host.jrun_command("classify --json --backend cudnn --model classify.onnx - --frame 8x8 --pixels rgb");
    let mut running = Running::start(gpu.apply(&mut command).stdin(Stdio::piped()));
    for burst in [&[0, 1, 2, 2, 0, 1][..], &[2], &[0, 1]] {
        let frames: Vec<u8> = burst.iter().flat_map(|&color| plain(color, 8, 8).pixels().to_vec()).collect();
        running.child.stdin.as_mut().unwrap().write_all(&frames).unwrap();
        burst.iter().for_each(|&color| assert_eq!(best(&running.json())["label"], COLORS[color]));
    }
    drop(running.child.stdin.take());
    assert!(running.child.wait().unwrap().success());

    // Ctrl-C ends a stream whose next frame is always there.
    let mut running = Running::start(command.stdin(std::fs::File::open("/dev/zero").unwrap()));
    running.json();
    assert_eq!(running.interrupt().1, Some(0));
}

#[test]
fn raw_frames_come_in_any_pixel_order() {
    let host = Host::with_primaries();
    let run = |words: &str, bytes: &[u8]| {
        host.write("frames", bytes);
        let mut command = host.task("classify", &format!("- --frame 3x1 {words}"));
        command.stdin(std::fs::File::open(host.path("frames")).unwrap());
        command
    };
    for (pixels, pixel, label) in [
        ("rgb", &[200, 0, 9][..], "red"),
        ("bgr", &[200, 0, 9], "blue"),
        ("rgba", &[0, 9, 200, 255], "blue"),
        ("bgra", &[0, 9, 200, 255], "red"),
        ("gray", &[9], "red"),
    ] {
        let lines = Outcome::of(&mut run(&format!("--pixels {pixels}"), &pixel.repeat(6))).answers();
        assert_eq!(lines.iter().map(|line| &best(line)["label"]).collect::<Vec<_>>(), [label; 2]);
    }
    assert_eq!(Outcome::of(&mut run("--pixels rgb", &[0; 13])).refuses(1, "after 4 of the 9 bytes").len(), 1);
    Outcome::of(&mut run("--pixels rgb", &[])).refuses(1, "no frame");
    Outcome::of(&mut run("", &[0; 9])).refuses(2, "OpenCV's frames are `--pixels bgr`");
}
