//! Several cameras on one server.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use jdeploy_tests::http::open;
use jdeploy_tests::primaries::best;
use jdeploy_tests::{Server, eventually};
use serde_json::Value;
use testkit::rounds;

use crate::cameras::{serve_rtsp, still};
use crate::memory::SLACK_MIB;
use crate::videos::with_tools;

/// The address of a camera that shows GStreamer's test `pattern`, or with none hangs up on everyone.
fn camera(pattern: Option<&'static str>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("rtsp://me:secret@{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| _ = pattern.map(|own| serve_rtsp(stream, own)))
    });
    address
}

/// The kind and the data of each event at `path`. In HTTP/1.0 they come with no chunks around them.
fn events(server: &Server, path: &str) -> impl Iterator<Item = (String, Value)> + use<> {
    let stream = open(&server.address, format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes());
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    std::iter::from_fn(move || {
        let kind = lines.find_map(|line| Some(line.strip_prefix("event: ")?.to_owned()))?;
        Some((kind, serde_json::from_str(lines.next()?.strip_prefix("data: ")?).unwrap()))
    })
}

#[test]
fn four_rtsp_cameras_share_a_busy_model_equally_while_a_fifth_keeps_failing() {
    const PATTERNS: [&str; 4] = ["red", "green", "blue", "green"];
    let Some(host) = with_tools() else { return };
    host.write_slow_classifier("slow");
    let mut command = host.jrun_command("serve --json --backend cpu --model slow.onnx");
    for pattern in PATTERNS.map(Some).into_iter().chain([None]) {
        command.args(["--source", &camera(pattern)]);
    }
    let server = Server::spawn(&mut command);
    let sources = || server.get("/health").json()["sources"].as_array().unwrap().clone();
    eventually(|| sources()[..4].iter().all(|source| source["dropped"].as_u64() > Some(0)).then_some(()));

    // A subscriber that reads nothing holds up no camera.
    let (_stalled, mut all) = (events(&server, "/events"), events(&server, "/events"));
    let (mut counts, mut failures) = ([0; 4], 0);
    let [early, late] = [rounds(80, 1000), rounds(240, 6000)].map(|total| {
        while counts.iter().sum::<usize>() < total || failures == 0 {
            let (kind, data) = all.next().unwrap();
            let source = data["source"].as_u64().unwrap() as usize;
            assert_eq!(kind, if source == 4 { "failure" } else { "answer" }, "{data}");
            match PATTERNS.get(source) {
                Some(&pattern) => {
                    assert_eq!(best(&data)["label"], pattern);
                    counts[source] += 1;
                }
                None => failures += 1,
            }
        }
        server.running.peak_mib()
    });
    println!(
        "answers for each camera: {counts:?}, beside {failures} failures; peak memory {early:.1}, then {late:.1} MiB"
    );
    let equal = counts.iter().sum::<usize>() / 4;
    assert!(counts.iter().all(|count| 10 * count.abs_diff(equal) <= equal));
    // At some point the allocator may keep a second buffer of the model's input.
    let input_mib = (3 * 1600 * 1600 * 4) as f64 / f64::from(1 << 20);
    assert!(late < early + input_mib + SLACK_MIB);

    assert!(events(&server, "/sources/2/events").take(5).all(|(_, data)| best(&data)["label"] == "blue"));
    assert_eq!(best(&server.get("/live").json())["label"], "red");
    assert_eq!(best(&server.get("/sources/1/live").json())["label"], "green");
    assert_eq!(server.get("/sources/5/live").status, 404);
    let (health, metrics) = (server.get("/health").text(), server.get("/metrics").text());
    assert!(health.contains("degraded") && !health.contains("secret"), "{health}");
    for line in [
        "jrun_source_up{source=\"3\"} 1",
        "jrun_source_up{source=\"4\"} 0",
        "jrun_source_frames_total{source=\"4\"} 0",
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
}

#[test]
fn each_camera_has_its_own_tracks() {
    let (Some(host), Some(model)) = (with_tools(), testkit::model("yunet_n_320.onnx")) else { return };
    let mut command = host.jrun_command("serve --json --backend cpu --track --model");
    command.arg(model);
    command.args([
        "--source",
        &still("astronaut", ""),
        "--source",
        &still("astronaut", "! videoflip video-direction=horiz"),
    ]);
    let server = Server::spawn(&mut command);
    eventually(|| {
        server.get("/health").json()["sources"]
            .as_array()?
            .iter()
            .all(|own| own["frame"].as_u64() > Some(3))
            .then_some(())
    });
    // The two faces lie apart, so one tracker would lose each in every other frame.
    let faces =
        [0, 1].map(|source| server.get(&format!("/sources/{source}/live")).json()["detections"][0].take());
    let mut tracks = faces.each_ref().map(|face| face["track"].as_u64());
    tracks.sort();
    assert!(tracks == [Some(1), Some(2)] && faces[0]["box"] != faces[1]["box"], "{faces:?}");
}
