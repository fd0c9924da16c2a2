//! From a video to events at a webhook and at a real broker, with their snapshots and clips.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};

use jdeploy_tests::broker::Broker;
use jdeploy_tests::{Host, Server, wait_for};
use serde_json::{Value, json};
use testkit::squares::{self, film, walk};
use testkit::{checkout, rounds};

use crate::services::with_systemd;

/// "In" is to the right.
pub const DOOR: &str = "[[line]]\nname = 'door'\npoints = [[0.5, 1], [0.5, 0]]\n";
const WITH_MEDIA: &str = "snapshot = true\nclip = { before = 1, after = 1 }\n";

/// Gives `host` the squares' models, and `walks.mp4`, in which a square goes in, out and in again.
pub fn add_walks(host: &Host) -> Option<()> {
    testkit::program("ffmpeg", "ffmpeg").and(testkit::program("gst-launch-1.0", "gstreamer1.0-tools"))?;
    squares::write_all(&host.path(""));
    film(&host.path("walks.mp4"), &[true, false, true].map(walk).concat(), "");
    Some(())
}

pub fn with_walks() -> Option<Host> {
    let host = Host::new();
    add_walks(&host)?;
    host.jdeploy("push follower.onnx local --backend cpu").ok();
    Some(host)
}

fn each(events: &[Value], key: &str) -> Value {
    events.iter().map(|event| event[key].clone()).collect()
}

fn events_in(answers: &[Value]) -> Vec<Value> {
    answers.iter().flat_map(|answer| answer["events"].as_array().unwrap().clone()).collect()
}

/// The codec of an event's clip, and how many frames ffmpeg decodes from it with no complaint.
fn clip(host: &Host, event: &Value) -> (String, usize) {
    let words = "ffprobe -v error -count_frames -of csv=p=0 -show_entries stream=codec_name,nb_read_frames";
    let probed = host.shell(&format!("{words} {}", event["clip"])).ok();
    assert_eq!(probed.stderr, "");
    let (codec, frames) = probed.stdout.trim().split_once(',').unwrap();
    (codec.into(), frames.parse().unwrap())
}

fn has_clip(event: &Value) -> bool {
    Path::new(event["clip"].as_str().unwrap()).exists()
}

fn snapshot(event: &Value) -> image::RgbImage {
    image::open(event["snapshot"].as_str().unwrap()).unwrap().into_rgb8()
}

/// A webhook that refuses its first `refusals` requests. Gives its URL, and the head and the body of each later one.
fn webhook(refusals: usize) -> (String, Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let mut reader = BufReader::new(stream.unwrap());
            let head: String = reader
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .map(|line| line.to_lowercase() + "\n")
                .collect();
            let length = head.split_once("content-length: ").unwrap().1.lines().next().unwrap();
            let body = serde_json::from_reader(reader.by_ref().take(length.parse().unwrap())).unwrap();
            let status = if number < refusals { "503 Busy" } else { "200 OK" };
            if number >= refusals && sender.send((head, body)).is_err() {
                return;
            }
            write!(reader.get_mut(), "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
                .unwrap();
        }
    });
    (url, receiver)
}

#[test]
fn a_files_events_reach_a_webhook_with_snapshots_and_clips_through_either_tool() {
    let Some(host) = with_walks() else { return };
    for tool in ["ffmpeg", "gstreamer"] {
        let (url, posted) = webhook(2);
        let output = format!("[[output]]\nurl = '{url}'\ntoken = 'sesame'\nimage = true");
        host.write("rules.toml", format!("{DOOR}{WITH_MEDIA}{output}"));
        let words = format!("detect walks.mp4 --rules rules.toml --json --video-tool {tool}");
        let answers = host.jrun(&words).ok().lacks("sesame").lines();
        assert_eq!((answers.len(), &answers[25]["time"]), (150, &json!(2.5)));
        assert_eq!(answers[149]["counts"], json!({"door": {"in": 2, "out": 1}}));
        let events = events_in(&answers);
        assert_eq!(each(&events, "direction"), json!(["in", "out", "in"]));
        let (heads, bodies): (Vec<_>, Vec<_>) = posted.try_iter().unzip();
        assert_eq!(each(&bodies, "id"), each(&events, "id"));
        assert!(heads[0].starts_with("post /hook ") && heads[0].contains("authorization: bearer sesame"));
        assert!(bodies[0]["image"].as_str().unwrap().starts_with("data:image/jpeg;base64,/9j/"));
        for event in &events {
            let (codec, frames) = clip(&host, event);
            assert!(codec == "h264" && (19..=28).contains(&frames), "{tool}: {frames} frames of {codec}");
            let [left, _, right, bottom] =
                [0, 1, 2, 3].map(|side| event["box"][side].as_f64().unwrap() as u32);
            assert!(snapshot(event)[((left + right) / 2, bottom - 6)].0[0] > 150);
        }
    }
}

#[test]
fn events_bear_a_later_stages_answer_and_wait_for_the_next_run_if_nobody_takes_them() {
    let Some(host) = with_walks() else { return };
    host.write("both.toml", squares::PIPELINE.replace("finder", "follower"));
    host.jdeploy("push both.toml local --backend cpu").ok();
    let Some(mut broker) = Broker::start(&host) else { return };
    host.write("rules.toml", format!("{DOOR}{}", broker.output("doors")));
    broker.stop();
    let words = "predict walks.mp4 --model both --rules rules.toml --json --no-overlay";
    let run = host.jrun(&format!("{words} --timeout 5")).fails(&["has not taken 3 events"]).lacks("p%40ss");
    broker.resume();
    host.jrun(&format!("{words} --max-frames 1")).ok();
    wait_for("three events", || broker.events("doors").len() == 3);
    assert_eq!(each(&broker.events("doors"), "id"), each(&events_in(&run.lines()), "id"));
    assert_eq!(broker.events("doors")[0]["stages"]["shade"]["top"][0]["label"], "dark");

    // No system vouches for this broker.
    host.write("rules.toml", format!("{DOOR}{}", broker.output("others").replace("ca_file", "# ca_file")));
    host.jrun(&format!("{words} --timeout 5")).fails(&["has not taken 3 events", "certificate"]);
}

#[test]
fn rules_that_do_not_suit_the_model_or_the_input_are_refused() {
    let Some(host) = with_walks() else { return };
    host.write("rules.toml", format!("{DOOR}classes = ['person']"));
    host.jrun("detect walks.mp4 --rules rules.toml").says(&["line 4", "no class `person`"]).exits(1);
    host.write("rules.toml", format!("{DOOR}source = 2"));
    host.jrun("serve --source walks.mp4 --rules rules.toml").fails(&["line 4", "no source `2`"]);
    host.jrun("detect red.png --rules rules.toml").exits(2).says(&["for videos and cameras"]);
}

#[test]
fn a_servers_counts_survive_a_push_and_a_restart_and_its_will_tells_of_its_death() {
    let Some(host) = with_walks() else { return };
    let Some(broker) = Broker::start(&host) else { return };
    host.write("rules.toml", format!("{DOOR}{WITH_MEDIA}{}", broker.output("doors")));
    let inward =
        |server: &Server| server.get("/counts").json()["counts"][0]["door"]["in"].as_u64().unwrap_or(0);
    let server = Server::start(&host, "--source walks.mp4 --rules rules.toml");
    wait_for("a crossing", || inward(&server) > 0);
    host.jdeploy("push follower.onnx local --backend cpu --check-image red.png").ok();
    wait_for("release 2", || server.get("/health").json()["release"] == 2);
    wait_for("a clip", || broker.events("doors").first().is_some_and(has_clip));
    let name = Path::new(broker.events("doors")[0]["clip"].as_str().unwrap()).file_name().unwrap().to_owned();
    assert_eq!(server.get(&format!("/media/{}", name.display())).media_type, "video/x-matroska");
    assert_eq!(server.get("/media/..%2Fcounts").status, 404);
    let before = inward(&server);
    assert!(before > 0);
    server.stop();

    let server = Server::start(&host, "--source walks.mp4 --rules rules.toml");
    wait_for("counts", || !server.get("/counts").json()["counts"][0].is_null());
    assert!(inward(&server) >= before);
    wait_for("a later crossing", || {
        broker.events("doors").iter().any(|event| event["counts"]["in"].as_u64() > Some(before))
    });
    assert_eq!(broker.messages("doors/status").last().unwrap(), "online");
    drop(server);
    wait_for("the will", || broker.messages("doors/status").last().unwrap() == "offline");
}

#[test]
fn a_service_keeps_its_rules_and_shows_their_secrets_nowhere() {
    let Some((host, board)) = with_systemd() else { return };
    let Some(()) = add_walks(&host) else { return };
    // The board has a network of its own, in which nothing listens here.
    let url = "http://127.0.0.1:9000/hook";
    host.jdeploy("push follower.onnx board --backend cpu").ok();
    host.write("rules.toml", format!("{DOOR}[[output]]\nurl = '{url}'\ntoken = 'sesame'"));
    let video = host.path("walks.mp4");
    host.jdeploy(&format!("service start board --source {} --rules rules.toml", video.display())).ok();
    host.jdeploy("service start board --threshold 0.5").ok();
    let events = || board.shell("curl -sS --noproxy '*' 127.0.0.1:8080/counts").ok().json()["events"].take();
    wait_for("an event", || events()[0]["name"] == "door");
    for line in ["status board --json", "logs board"] {
        host.jdeploy(line).ok().lacks("sesame");
    }
    let unit =
        "cat ~/.config/systemd/user/jrun-follower.service; curl -sS --noproxy '*' 127.0.0.1:8080/health";
    board.shell(unit).ok().says(&["--rules=", "\"waiting\""]).lacks("sesame");
}

/// The video has six visits. The service is stopped after half of them, while the broker is down.
#[test]
fn a_shops_visits_arrive_across_an_outage_and_a_restart() {
    let (Some(model), Some(video)) = (
        testkit::model("yolo11n_320_fp32.onnx"),
        testkit::model("../data/video/one-by-one-person-detection.mp4"),
    ) else {
        return;
    };
    let host = Host::new();
    let Some(mut broker) = Broker::start(&host) else { return };
    host.jdeploy(&format!("push {} local --backend cpu", model.display())).ok();
    let rules = std::fs::read_to_string(checkout("tests/data/fixtures/shop.toml")).unwrap();
    host.write("shop.toml", format!("{rules}\n{}", broker.output("shop")));
    let half = rounds(1, 3);
    let serve = |from: &str, visits: &dyn Fn(&[Value]) -> bool| {
        host.shell(&format!(
            "ffmpeg -v error -y {from} -i {video:?} -an -c:v libx264 -preset ultrafast -g 10 camera.mp4"
        ))
        .ok();
        let server = Server::start(&host, "--source camera.mp4 --rules shop.toml");
        wait_for("the visits", || visits(server.get("/counts").json()["events"].as_array().unwrap()));
        server
    };
    let all_filmed = |events: &[Value]| events.len() == half && events.iter().all(has_clip);
    broker.stop();
    let server = serve("-t 70", &all_filmed);
    assert_eq!(server.get("/health").json()["outputs"][0]["waiting"], half);
    server.stop();
    let server = serve("-ss 70", &|events| !events.is_empty());
    broker.resume();
    wait_for("the last visits", || all_filmed(server.get("/counts").json()["events"].as_array().unwrap()));
    // The server pauses between its tries of the broker, so it must still be running at the next one.
    wait_for("every visit", || broker.events("shop").len() == 2 * half);
    server.stop();
    for event in broker.events("shop") {
        println!("{event}");
        assert_eq!((&event["type"], &event["label"]), (&json!("enter"), &json!("person")));
        assert!(snapshot(&event).dimensions() == (768, 432) && clip(&host, &event).1 >= 30);
    }
}
