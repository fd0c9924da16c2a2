//! Tracks follow frames in their order, start from any detection, and never share a number.

use std::collections::BTreeSet;

use jdeploy_tests::{Host, Outcome, Server, wait_for};
use testkit::squares::{PINK, PIPELINE, RED, film};

use crate::events::with_walks;
use crate::ground_truth_files::with_report;

/// The track of the first detection in each answer.
fn tracks(outcome: Outcome) -> Vec<Option<u64>> {
    outcome.ok().lines().iter().map(|answer| answer["detections"][0]["track"].as_u64()).collect()
}

fn track(host: &Host, words: &str) -> Outcome {
    let jrun = host.program("jrun");
    host.shell(&format!("{} detect {words} --track --backend cpu --no-overlay --json", jrun.display()))
}

#[test]
fn numbered_frames_come_in_the_order_of_their_numbers() {
    let host = with_report("frame-order");
    let inputs = |outcome: &Outcome| -> Vec<String> {
        outcome.lines().iter().map(|answer| answer["input"].as_str().unwrap().to_owned()).collect()
    };
    let frame = |number: usize| format!("frames/frame{number}.png");
    for words in ["frames", "frames/*.png"] {
        let outcome = track(&host, &format!("{words} --model m.onnx"));
        assert_eq!(inputs(&outcome), (1..=12).map(frame).collect::<Vec<_>>());
        assert_eq!(tracks(outcome), [Some(1); 12]);
    }
    let backwards = [3, 2, 1].map(frame);
    assert_eq!(inputs(&track(&host, &format!("{} --model m.onnx", backwards.join(" ")))), backwards);
}

#[test]
fn any_detection_over_the_threshold_starts_and_keeps_a_track() {
    let host = with_report("weak-track");
    assert_eq!(tracks(track(&host, "late --model m28.onnx")), [None, None, Some(1), Some(1), Some(1)]);
    assert_eq!(tracks(track(&host, "still --model m15.onnx --threshold 0.1")), [Some(1); 4]);
}

#[test]
fn a_server_gives_new_numbers_after_an_outage_and_after_a_push() {
    let Some(_) = testkit::program("gst-launch-1.0", "gstreamer1.0-tools") else { return };
    let host = with_report("weak-track");
    host.jdeploy("push m28.onnx local --name m --backend cpu").ok();
    // The camera shows a still object for a second, and then fails until it is opened again.
    let camera =
        "gst:filesrc location=still/00.png ! pngdec ! videoconvert ! imagefreeze is-live=true num-buffers=25";
    let server = Server::start_with(&host, &["--track", "--source", camera]);
    let mut seen = Vec::new();
    let mut wait_for_tracks = |count: usize, release: u64| {
        wait_for("a new track", || {
            let reply = server.get("/live");
            let answer = if reply.status == 200 { reply.json() } else { return false };
            seen.extend(
                answer["detections"][0]["track"].as_u64().map(|track| (track, answer["release"].as_u64())),
            );
            seen.dedup();
            seen.len() >= count && answer["release"] == release
        })
    };
    wait_for_tracks(2, 1);
    host.jdeploy("push m28.onnx local --name m --backend cpu --check-image still/00.png").ok();
    wait_for_tracks(3, 2);
    let numbers: BTreeSet<u64> = seen.iter().map(|(track, _)| *track).collect();
    assert_eq!(numbers.len(), seen.len(), "{seen:?}");
}

#[test]
fn with_an_embedding_stage_a_hidden_object_gets_its_number_back_and_a_stranger_does_not() {
    let Some(host) = with_walks() else { return };
    let stands = |left, color| [vec![Some((left, color)); 15], vec![None; 50]].concat();
    film(&host.path("hiding.mp4"), &[stands(4, RED), stands(48, PINK), stands(90, RED)].concat(), "");
    let pipeline = format!(
        "{}task = 'embed'\npreset = 'unit'\n",
        PIPELINE.replace("finder", "follower").replace("shade.onnx", "looks.onnx")
    );
    std::fs::copy(host.path("shade.onnx"), host.path("looks.onnx")).unwrap();
    for (keys, is_found_again) in [("", true), ("same_above = 1", false)] {
        host.write("both.toml", format!("{pipeline}{keys}"));
        let tracks = tracks(track(&host, "hiding.mp4 --model both.toml"));
        let [first, stranger, last] = [14, 79, 144].map(|frame| tracks[frame].unwrap());
        assert!(stranger != first && stranger != last && (last == first) == is_found_again, "{tracks:?}");
    }
}

#[test]
fn tud_campus_is_tracked_as_well_as_sort_does_and_scored_as_motmetrics_does() {
    let files = [
        "../data/mot/TUD-Campus/gt.txt",
        "../data/mot/TUD-Campus/det.txt",
        "../data/mot/TUD-Campus/test.txt",
    ];
    let (Some(mut python), Some(host)) = (testkit::python(), Host::new().with_models(&files)) else { return };
    python.arg(testkit::checkout("tests/python/mot.py")).arg(jdeploy_tests::binary("jrun"));
    println!("{}", testkit::run(python.arg(host.path("models/../data/mot/TUD-Campus"))));
}
