//! What real footage brings: rotation and colour tags, damage, uneven timing and oblong pixels.
//! Each must give the same result through ffmpeg and GStreamer.

use std::process::Command;

use graph::export::{self, Format};
use graph::{Builder, Element, Port, Reduction};
use jdeploy_tests::{Host, Outcome};
use serde_json::Value;

use crate::videos::{TOOLS, with_tools};

/// A machine with the files of `tests/data/fixtures/video`.
pub fn with_footage() -> Option<Host> {
    let host = with_tools()?;
    for file in testkit::checkout("tests/data/fixtures/video").read_dir().unwrap().map(Result::unwrap) {
        host.write(file.file_name().to_str().unwrap(), std::fs::read(file.path()).unwrap());
    }
    Some(host)
}

pub fn ffmpeg(host: &Host, words: &str) {
    let mut command = Command::new("ffmpeg");
    testkit::run(
        command.current_dir(host.path("")).args(["-v", "error", "-y"]).args(words.split_whitespace()),
    );
}

pub fn ffprobe(host: &Host, name: &str, entries: &str) -> String {
    let words = format!("-v error -select_streams v -show_entries {entries} -of default=nw=1:nk=1");
    testkit::run(Command::new("ffprobe").args(words.split(' ')).arg(host.path(name))).trim().to_owned()
}

/// Makes a video of the colour (200, 50, 50), converted as `scale` says, then encoded as `rest` says.
pub fn paint(host: &Host, size: &str, scale: &str, rest: &str) {
    let source = format!("-f lavfi -i color=0xc83232:s={size}:r=5:d=0.4,format=rgb24");
    ffmpeg(host, &format!("{source} -vf scale=flags=accurate_rnd:{scale} {rest}"));
}

/// A command whose answers are the mean red, green and blue of each frame.
pub fn means(host: &Host, words: &str) -> Command {
    host.jrun_command(&format!(
        "classify --json --backend cpu --model mean.onnx --preset raw --scores probabilities {words}"
    ))
}

/// Runs a command from [`means`], and checks that each frame has the colour of [`paint`].
/// A wrong range or matrix is off by 8 or more; rounding to 8-bit YUV and back, by up to 3.
#[track_caller]
pub fn assert_painted(command: &mut Command) {
    assert_painted_within(command, 3.5);
}

#[track_caller]
pub fn assert_painted_within(command: &mut Command, levels: f64) {
    for line in Outcome::of(command).answers() {
        let level = |id: usize| {
            let class = line["top"].as_array().unwrap().iter().find(|class| class["id"] == id);
            class.unwrap()["probability"].as_f64().unwrap()
        };
        let found = [0, 1, 2].map(level);
        let close =
            found.iter().zip([200.0, 50.0, 50.0]).all(|(found, right)| (found - right).abs() < levels);
        assert!(close, "{found:?} from {command:?}");
    }
}

#[test]
fn colours_follow_the_tags_and_are_bt601_without() {
    let Some(host) = with_footage() else { return };
    let mut names = vec!["cfull_1280x720.webm".to_owned(), "cuntag_1280x720.webm".to_owned()];
    for (codec, ending) in [("libvpx-vp9 -deadline realtime", "webm"), ("libx264 -preset ultrafast", "mp4")] {
        // GStreamer's own guess is BT.709 for the large size, and BT.601 for the small.
        for (size, matrix, range, tags) in [
            ("64x720", "bt601", "tv", ""),
            ("64x720", "bt601", "pc", "-color_range pc"),
            ("64x720", "bt601", "tv", "-colorspace smpte170m"),
            ("64x48", "bt709", "tv", "-colorspace bt709"),
            ("64x48", "bt709", "pc", "-colorspace bt709 -color_range pc"),
            ("64x48", "bt709", "tv", "-colorspace bt709 -color_primaries bt709 -color_trc bt709"),
        ] {
            let name = format!("{}-{matrix}-{range}.{ending}", names.len());
            let scale = format!("out_color_matrix={matrix}:out_range={range}");
            paint(&host, size, &scale, &format!("-c:v {codec} -pix_fmt yuv420p {tags} {name}"));
            names.push(name);
        }
    }
    paint(&host, "64x720", "out_range=pc", "-c:v mjpeg -q:v 1 -pix_fmt yuvj420p jpeg.avi");
    names.push("jpeg.avi".into());
    for name in names {
        for tool in TOOLS {
            assert_painted(&mut means(&host, &format!("{name} --video-tool {tool}")));
        }
    }
}

#[test]
fn a_recording_keeps_the_colours() {
    let Some(host) = with_footage() else { return };
    paint(&host, "64x720", "out_range=tv", "-c:v libx264 -pix_fmt yuv420p v.mp4");
    ffmpeg(&host, "-i v.mp4 -frames:v 1 still.png");
    Outcome::of(&mut host.task("segment", "still.png")).answers();
    let levels = |words: &str| {
        let line = Outcome::of(&mut means(&host, words)).answers().remove(0);
        line["top"]
            .as_array()
            .unwrap()
            .iter()
            .map(|class| class["probability"].as_f64().unwrap())
            .collect::<Vec<_>>()
    };
    let drawn = levels("still.overlay.png");
    for (writer, reader) in [("ffmpeg", "gstreamer"), ("gstreamer", "ffmpeg")] {
        for name in ["o.mp4", "o.webm"] {
            Outcome::of(&mut host.task("segment", &format!("v.mp4 --overlay {name} --video-tool {writer}")))
                .answers();
            let found = levels(&format!("{name} --video-tool {reader}"));
            let close = found.iter().zip(&drawn).all(|(found, drawn)| (found - drawn).abs() < 5.0);
            assert!(close, "{writer} {name}: {found:?}, not {drawn:?}");
        }
    }
}

/// Writes `corners.onnx`, whose four classes are a picture's quarters in reading order, by brightness.
fn write_corners(host: &Host) {
    let mut builder = Builder::default();
    let x = builder.input(Port { name: "x".into(), shape: vec![1, 3, 2, 2], element: Element::Float32 });
    let gray = builder.reduce(Reduction::Mean, x, &[1]).unwrap();
    let y = builder.reshape(gray, [1, 4]).unwrap();
    builder.output("y", Element::Float32, y);
    host.write("corners.onnx", export::write(&builder.finish(), Format::STORED).bytes);
}

/// The quarters of the first frame, from the brightest to the darkest.
fn corners(host: &Host, words: &str) -> Vec<Value> {
    let words = format!(
        "classify --json --backend cpu --model corners.onnx --preset unit --scores logits --fit stretch {words}"
    );
    let lines = Outcome::of(&mut host.jrun_command(&words)).answers();
    lines[0]["top"].as_array().unwrap().iter().map(|class| class["id"].clone()).collect()
}

const QUARTERS: &str = "-f lavfi -i nullsrc=s=64x32:d=0.08,geq=220-50*gte(X\\,32)-100*gte(Y\\,16):128:128";

fn position(bytes: &[u8], mark: &[u8]) -> usize {
    bytes.windows(mark.len()).position(|window| window == mark).unwrap()
}

#[test]
fn every_turn_and_flip_of_an_mp4_is_applied() {
    let Some(host) = with_tools() else { return };
    write_corners(&host);
    ffmpeg(&host, &format!("{QUARTERS} -c:v libx264 -pix_fmt yuv420p plain.mp4"));
    let mut bytes = host.read("plain.mp4");
    let matrix = position(&bytes, b"tkhd") + 44;
    for (cells, order) in [
        ([1, 0, 0, 1], [0, 1, 2, 3]),
        ([0, 1, -1, 0], [1, 3, 0, 2]),
        ([-1, 0, 0, -1], [3, 2, 1, 0]),
        ([0, -1, 1, 0], [2, 0, 3, 1]),
        ([-1, 0, 0, 1], [1, 0, 3, 2]),
        ([1, 0, 0, -1], [2, 3, 0, 1]),
        ([0, 1, 1, 0], [0, 2, 1, 3]),
        ([0, -1, -1, 0], [3, 1, 2, 0]),
    ] {
        for (offset, cell) in [0, 4, 12, 16].into_iter().zip(cells) {
            bytes[matrix + offset..][..4].copy_from_slice(&i32::to_be_bytes(cell << 16));
        }
        host.write("v.mp4", &bytes);
        ffmpeg(&host, "-i v.mp4 -frames:v 1 shown.png");
        assert_eq!(corners(&host, "shown.png"), order, "ffmpeg's own reading of {cells:?}");
        for tool in TOOLS {
            assert_eq!(corners(&host, &format!("v.mp4 --video-tool {tool}")), order, "{tool} {cells:?}");
        }
    }
    for tool in TOOLS {
        assert_eq!(corners(&host, &format!("v.mp4 --no-rotate --video-tool {tool}")), [0, 1, 2, 3]);
    }
}

#[test]
fn a_matroska_pose_is_applied() {
    let Some(host) = with_tools() else { return };
    write_corners(&host);
    let title = "a title whose room is taken for the pose";
    ffmpeg(
        &host,
        &format!(
            "{QUARTERS} -c:v libvpx -write_crc32 0 -metadata:s:v title={} v.mkv",
            title.replace(' ', "-")
        ),
    );
    let mut bytes = host.read("v.mkv");
    let start = position(&bytes, b"a-title") - 3;
    for (yaw, roll, order) in
        [(0.0_f32, 90.0_f32, [2, 0, 3, 1]), (180.0, 0.0, [1, 0, 3, 2]), (180.0, 90.0, [0, 2, 1, 3])]
    {
        // A second `Video` element with a `Projection`, then `Void` up to the title's end.
        let pose = [
            &b"\xe0\x91\x76\x70\x8e\x76\x73\x84"[..],
            &yaw.to_be_bytes(),
            b"\x76\x75\x84",
            &roll.to_be_bytes(),
        ];
        let mut pose = pose.concat();
        pose.extend([0xec, 0x80 + (title.len() + 1 - pose.len()) as u8]);
        bytes[start..][..pose.len()].copy_from_slice(&pose);
        host.write("v.mkv", &bytes);
        for tool in TOOLS {
            assert_eq!(corners(&host, &format!("v.mkv --video-tool {tool}")), order, "{tool} {yaw} {roll}");
        }
    }
}

#[test]
fn a_phone_video_is_segmented_upright() {
    let Some((host, model)) = with_footage().zip(testkit::model("deeplabv3_mnv2_voc_257_nhwc.onnx")) else {
        return;
    };
    for tool in TOOLS {
        let words =
            format!("segment phone.mov --json --backend cpu --max-frames 1 --video-tool {tool} --model");
        let line = Outcome::of(host.jrun_command(&words).arg(&model)).answers().remove(0);
        let person = line["classes"].as_array().unwrap().iter().find(|class| class["id"] == 15).unwrap();
        assert!((person["share"].as_f64().unwrap() - 0.46).abs() < 0.015, "{tool}: {line}");
        assert_eq!(ffprobe(&host, "phone.overlay.mp4", "stream=width,height"), "320\n480");
    }
}

#[test]
fn a_damaged_file_fails_with_the_count_of_frames_lost() {
    let Some(host) = with_footage() else { return };
    let mut cases = vec![("zeroed.webm", 1200, "about "), ("zeroed.avi", 20, "about ")];
    for (name, codec, about) in [
        ("h264.mp4", "libx264 -g 10", ""),
        ("jpeg.mov", "mjpeg", ""),
        ("fragments.mp4", "libx264 -g 60 -movflags frag_keyframe+empty_moov", ""),
        ("h264.mkv", "libx264 -g 10", "about "),
    ] {
        ffmpeg(&host, &format!("-f lavfi -i testsrc2=s=160x120:r=30:d=2 -c:v {codec} {name}"));
        let mut bytes = host.read(name);
        let third = bytes.len() / 3;
        bytes[third..2 * third].fill(0);
        host.write(name, bytes);
        cases.push((name, 60, about));
    }
    for (name, frames, about) in cases {
        for tool in TOOLS {
            let outcome =
                Outcome::of(&mut host.task("classify", &format!("{name} --video-tool {tool}"))).exits(1);
            let (lines, stderr) = (outcome.lines(), outcome.stderr);
            let count =
                format!("it is damaged, with {about}{} of {frames} frames lost", frames - lines.len());
            assert!(stderr.contains(&count), "{name}, {tool}: no `{count}` in: {stderr}");
        }
    }
    host.write("cut.webm", &host.read("zeroed.webm")[..100_000]);
    for tool in TOOLS {
        Outcome::of(&mut host.task("classify", &format!("cut.webm --video-tool {tool}")))
            .refuses(1, "of 1200 frames lost");
    }
}

#[test]
fn a_whole_file_is_never_called_damaged() {
    let Some(host) = with_footage() else { return };
    let video = "-f lavfi -i testsrc2=s=64x48:r=30:d=1";
    let sound = format!("{video} -f lavfi -i sine=d=3");
    let uneven = "-i vfr.webm -vsync 0 -enc_time_base 1/1000";
    let cases = [
        ("uneven.mp4", format!("{uneven} -c:v libx264"), 39),
        ("uneven.avi", "-i vfr.webm -c:v mjpeg".into(), 39),
        ("sound.mp4", format!("{sound} -c:v libx264"), 30),
        ("sound.webm", format!("{sound} -c:v libvpx"), 30),
        ("sound.avi", format!("{sound} -c:v mjpeg -c:a pcm_s16le"), 30),
        ("no-duration.webm", format!("{video} -c:v libvpx -live 1"), 30),
        ("no-size.avi", format!("{video} -c:v mjpeg -seekable 0"), 30),
        ("fragments.mp4", format!("{sound} -c:v libx264 -g 10 -movflags frag_keyframe+empty_moov"), 30),
        ("trimmed.mp4", "-ss 0.5 -i sound.mp4 -c copy".into(), 15),
        ("late-key.mkv", "-i fragments.mp4 -ss 0.15 -an -c copy -copyinkf".into(), 20),
        ("twin-times.mkv", format!("{video} -c:v mjpeg -bsf:v setts=ts=floor(N/2)*66"), 30),
    ];
    for (name, words, frames) in cases {
        ffmpeg(&host, &format!("{words} {name}"));
        for tool in TOOLS {
            let lines =
                Outcome::of(&mut host.task("classify", &format!("{name} --video-tool {tool}"))).answers();
            assert_eq!(lines.len(), frames, "{name}, {tool}");
        }
    }
}

/// The times of a video's frames, in milliseconds.
pub fn times(host: &Host, name: &str) -> Vec<i64> {
    let text = ffprobe(host, name, "packet=pts_time");
    let mut times: Vec<_> =
        text.lines().map(|time| (1000.0 * time.parse::<f64>().unwrap()).round() as i64).collect();
    times.sort();
    times
}

#[test]
fn a_recording_keeps_the_timing_and_the_aspect() {
    let Some(host) = with_footage() else { return };
    ffmpeg(&host, "-i anam.webm -c:v libx264 -preset ultrafast anam.mp4");
    ffmpeg(&host, "-i anam.mp4 -c copy -metadata:s:v rotate=90 turned.mp4");
    let source = times(&host, "vfr.webm");
    for tool in TOOLS {
        let record = |input: &str, name: &str| {
            let words =
                format!("segment {input} --json --backend cpu --model s3.onnx --preset unit --scores logits");
            Outcome::of(&mut host.jrun_command(&format!("{words} --overlay {name} --video-tool {tool}")))
                .answers();
        };
        for name in ["o.mp4", "o.mkv", "o.webm", "o.avi"] {
            record("vfr.webm", name);
            let seconds: f64 = ffprobe(&host, name, "format=duration").parse().unwrap();
            assert!((seconds - 9.033).abs() < 0.04, "{tool} {name}: {seconds} s");
            let recorded = times(&host, name);
            let same = recorded.len() == 39 && recorded.iter().zip(&source).all(|(a, b)| (a - b).abs() <= 1);
            assert!(same || name == "o.avi", "{tool} {name}: {recorded:?}");
            record("anam.webm", name);
            assert_eq!(ffprobe(&host, name, "stream=display_aspect_ratio"), "16:9", "{tool} {name}");
        }
        record("turned.mp4", "o.mp4");
        assert_eq!(ffprobe(&host, "o.mp4", "stream=display_aspect_ratio"), "9:16", "{tool}");
        record("vfr.webm --fps 10 --max-frames 3", "o.mp4");
        assert_eq!(times(&host, "o.mp4"), [0, 100, 200], "{tool}");
    }
}

#[test]
fn frames_too_large_for_one_block_keep_their_times() {
    let Some(host) = with_tools() else { return };
    ffmpeg(&host, "-f lavfi -i color=red:s=2560x1600:r=10:d=0.3 -vf setpts=N*N -vsync 0 -c:v mjpeg v.mkv");
    Outcome::of(&mut host.task("segment", "v.mkv --overlay o.mkv --video-tool gstreamer")).answers();
    assert_eq!(times(&host, "o.mkv"), [0, 100, 400]);
}
