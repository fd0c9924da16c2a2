//! Lost data is a failure through either tool, and no flag is ignored.

use std::net::TcpListener;
use std::process::Command;

use jdeploy_tests::{Host, Outcome};

use crate::cameras::serve_rtsp_sizes;
use crate::videos::{TOOLS, with_tools};

/// A video of 60 frames whose times have a pause of 2 s in the middle.
fn film(host: &Host, name: &str, codec: &str) -> Vec<u8> {
    let words = format!(
        "-v error -f lavfi -i testsrc2=s=160x120 -frames:v 60 -vf setpts=PTS+gt(N\\,30)*2/TB -vsync 0 -g 10 -c:v {codec} {name}"
    );
    testkit::run(Command::new("ffmpeg").current_dir(host.path("")).args(words.split(' ')));
    host.read(name)
}

#[test]
fn a_holed_or_cut_transport_stream_or_flv_is_a_failure_and_a_pause_is_none() {
    let Some(host) = with_tools() else { return };
    for (name, packet) in [("v.ts", 188), ("v.flv", 1)] {
        let whole = film(&host, name, "libx264");
        let third = whole.len() / 3 / packet * packet;
        let mut zeroed = whole.clone();
        zeroed[third..2 * third].fill(0);
        let gapped = [&whole[..third], &whole[third + 21 * 188..]].concat();
        for tool in TOOLS {
            let command = || host.task("classify", &format!("{name} --video-tool {tool}"));
            host.write(name, &whole);
            assert_eq!(Outcome::of(&mut command()).answers().len(), 60, "{name} {tool}");
            for (bytes, phrase) in [
                (&zeroed[..], "damaged"),
                (&gapped, "it is"),
                (&whole[..2 * third + 50], "cut short"),
                (&[], "empty"),
            ] {
                host.write(name, bytes);
                Outcome::of(&mut command()).refuses(1, phrase);
            }
        }
    }
}

#[test]
fn a_file_that_is_no_video_is_refused_in_gstreamers_words() {
    let Some(host) = with_tools() else { return };
    host.write("v.ts", [0x80; 5000]);
    Outcome::of(&mut host.task("classify", "v.ts --video-tool gstreamer"))
        .refuses(1, "Could not determine type");
}

#[test]
fn a_jpeg_with_lost_blocks_is_a_failure() {
    let host = Host::with_primaries();
    let mut jpeg = vision::Picture::built_in().jpeg().unwrap();
    host.write("whole.jpg", &jpeg);
    let middle = jpeg.len() / 2;
    jpeg[middle..middle + 2048].fill(0);
    host.write("hole.jpg", &jpeg);
    let answers = Outcome::of(&mut host.task("classify", "whole.jpg hole.jpg")).refuses(1, "hole.jpg");
    assert_eq!(answers.len(), 1);
}

#[test]
fn a_camera_that_changes_size_is_opened_again_at_its_new_size() {
    let Some(host) = with_tools() else { return };
    for tool in TOOLS {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let words = format!("rtsp://{}/ --max-frames 90 --video-tool {tool}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            serve_rtsp_sizes(listener.accept().unwrap().0, "green", &[(64, 48), (128, 72)]);
            serve_rtsp_sizes(listener.accept().unwrap().0, "green", &[(128, 72)]);
        });
        let outcome = Outcome::of(&mut host.task("segment", &words)).ok();
        let (lines, said) = (outcome.lines(), outcome.stderr);
        assert!(
            said.contains("opened again, since its frames changed from 64x48 to 128x72"),
            "{tool}: {said}"
        );
        assert_eq!([&lines[0]["width"], &lines[89]["width"]], [64, 128]);
        assert!(lines.is_sorted_by(|a, b| a["frame"].as_u64() < b["frame"].as_u64()));
    }
}

#[test]
fn a_flag_that_would_have_no_effect_is_refused() {
    let host = Host::with_primaries();
    for (words, phrase) in [
        ("rtsp://127.0.0.1:9/ --fps 2", "`--fps` has no effect on `rtsp://127.0.0.1:9/`"),
        ("gst:videotestsrc --frame 160x120", "`--frame` has no effect"),
        ("v.mp4 --frame 160x120", "`--frame` has no effect"),
        ("a.png --video-tool ffmpeg", "no effect on pictures"),
        ("v.mp4 --pixels bgr", "`--pixels` is for frames on stdin"),
        ("csi://0 --fps 30000/1001", "whole number"),
    ] {
        Outcome::of(&mut host.task("classify", words)).refuses(2, phrase);
    }
    Outcome::of(&mut host.task("serve", "--source gst:videotestsrc --fps 2"))
        .refuses(2, "`--fps` has no effect");
}
