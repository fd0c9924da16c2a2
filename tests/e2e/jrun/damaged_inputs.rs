//! Lost data is a failure through either tool, and no flag is ignored.

use std::net::TcpListener;
use std::process::Command;

use crate::cameras::serve_rtsp_sizes;
use crate::support::{Place, finish, refused};
use crate::videos::{TOOLS, with_tools};

/// A video of 60 frames whose times have a pause of 2 s in the middle.
fn film(place: &Place, name: &str, codec: &str) -> Vec<u8> {
    let words = format!(
        "-v error -f lavfi -i testsrc2=s=160x120 -frames:v 60 -vf setpts=PTS+gt(N\\,30)*2/TB -vsync 0 -g 10 -c:v {codec} {name}"
    );
    testkit::run(Command::new("ffmpeg").current_dir(place.path("")).args(words.split(' ')));
    place.read(name)
}

#[test]
fn a_holed_or_cut_transport_stream_or_flv_is_a_failure_and_a_pause_is_none() {
    let Some(place) = with_tools() else { return };
    for (name, packet) in [("v.ts", 188), ("v.flv", 1)] {
        let whole = film(&place, name, "libx264");
        let third = whole.len() / 3 / packet * packet;
        let mut zeroed = whole.clone();
        zeroed[third..2 * third].fill(0);
        let gapped = [&whole[..third], &whole[third + 21 * 188..]].concat();
        for tool in TOOLS {
            let command = || place.task("classify", &format!("{name} --video-tool {tool}"));
            place.write(name, &whole);
            assert_eq!(finish(&mut command(), 0).0.len(), 60, "{name} {tool}");
            for (bytes, phrase) in [
                (&zeroed[..], "damaged"),
                (&gapped, "it is"),
                (&whole[..2 * third + 50], "cut short"),
                (&[], "empty"),
            ] {
                place.write(name, bytes);
                refused(&mut command(), 1, phrase);
            }
        }
    }
}

#[test]
fn a_file_that_is_no_video_is_refused_in_gstreamers_words() {
    let Some(place) = with_tools() else { return };
    place.write("v.ts", [0x80; 5000]);
    refused(&mut place.task("classify", "v.ts --video-tool gstreamer"), 1, "Could not determine type");
}

#[test]
fn a_jpeg_with_lost_blocks_is_a_failure() {
    let place = Place::new();
    let mut jpeg = vision::Picture::built_in().jpeg().unwrap();
    place.write("whole.jpg", &jpeg);
    let middle = jpeg.len() / 2;
    jpeg[middle..middle + 2048].fill(0);
    place.write("hole.jpg", &jpeg);
    let answers = refused(&mut place.task("classify", "whole.jpg hole.jpg"), 1, "hole.jpg");
    assert_eq!(answers.len(), 1);
}

#[test]
fn a_camera_that_changes_size_is_opened_again_at_its_new_size() {
    let Some(place) = with_tools() else { return };
    for tool in TOOLS {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let words = format!("rtsp://{}/ --max-frames 90 --video-tool {tool}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            serve_rtsp_sizes(listener.accept().unwrap().0, "green", &[(64, 48), (128, 72)]);
            serve_rtsp_sizes(listener.accept().unwrap().0, "green", &[(128, 72)]);
        });
        let (lines, said) = finish(&mut place.task("segment", &words), 0);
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
    let place = Place::new();
    for (words, phrase) in [
        ("rtsp://127.0.0.1:9/ --fps 2", "`--fps` has no effect on `rtsp://127.0.0.1:9/`"),
        ("gst:videotestsrc --frame 160x120", "`--frame` has no effect"),
        ("v.mp4 --frame 160x120", "`--frame` has no effect"),
        ("a.png --video-tool ffmpeg", "no effect on pictures"),
        ("v.mp4 --pixels bgr", "`--pixels` is for frames on stdin"),
        ("csi://0 --fps 30000/1001", "whole number"),
    ] {
        refused(&mut place.task("classify", words), 2, phrase);
    }
    refused(&mut place.task("serve", "--source gst:videotestsrc --fps 2"), 2, "`--fps` has no effect");
}
