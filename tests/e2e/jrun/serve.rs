//! `jrun serve`, on loopback.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use jdeploy_tests::http::{Reply, open, request};
use jdeploy_tests::primaries::{COLORS, best, plain};
use jdeploy_tests::{Host, Outcome, Server, eventually};
use release::store::Store;

use crate::cameras::BLUE_CAMERA;
use crate::videos::with_tools;

fn serve(host: &Host, task: &str, words: &str) -> Server {
    Server::spawn(&mut host.jrun_command(&format!("serve --json --backend cpu --model {task}.onnx {words}")))
}

fn png(channel: usize) -> Vec<u8> {
    plain(channel, 40, 30).png().unwrap()
}

#[test]
fn answers_are_those_of_the_command_line() {
    let (host, file) =
        (Host::with_primaries(), std::fs::read(testkit::checkout("photos/chelsea.png")).unwrap());
    host.write("a.png", &file);
    let lines = Outcome::of(&mut host.task("segment", "a.png")).answers();
    let mut server = serve(&host, "segment", "");
    assert_eq!(server.post("/segment", &file).json()["classes"], lines[0]["classes"]);
    assert!(server.post("/segment/mask", &file).body == host.read("a.mask.png"));
    assert!(server.post("/segment/overlay", &file).body == host.read("a.overlay.png"));
    assert_eq!(server.get("/health").json()["status"], "ok");
    let metrics = server.get("/metrics").text();
    for line in [
        r#"jrun_requests_total{route="/segment/mask",status="200"} 1"#,
        "jrun_answer_seconds_count 3",
        "jrun_queued_requests 0",
    ] {
        assert!(metrics.lines().any(|own| own == line), "no {line} in {metrics}");
    }
    Outcome::of(&mut host.jrun_command(&format!("serve --model segment.onnx --listen {}", server.address)))
        .refuses(1, "cannot listen");
    assert_eq!(server.running.interrupt(), (0, Some(0)));
}

#[test]
fn wrong_requests_get_a_reason() {
    let server = serve(&Host::with_primaries(), "classify", "--max-body 64KiB --max-pixels 2000");
    let chunked = format!(
        "POST /classify HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n11000\r\n{}\r\n0\r\n\r\n",
        "x".repeat(0x11000)
    );
    for (reply, status, text) in [
        (server.post("/classify", b"words"), 400, "no format"),
        (server.post("/classify", &[]), 400, "empty"),
        (server.post("/classify?top=0", &png(0)), 400, "above 0"),
        (server.post("/classify?tip=1", &png(0)), 400, "tip"),
        (server.post("/segment", &png(0)), 400, "/classify"),
        (server.post("/classify", &vec![0; 1 << 20]), 413, "--max-body"),
        (Reply::read(&open(&server.address, chunked.as_bytes())), 413, "--max-body"),
        (server.post("/classify", &plain(0, 50, 50).png().unwrap()), 413, "--max-pixels"),
        (server.get("/classify"), 405, "POST"),
        (server.get("/nothing"), 404, "/health"),
        (server.get("/live"), 404, "--source"),
        (
            request(&server.address, "POST /classify", "Content-Type: multipart/form-data\r\n", b"x"),
            415,
            "--data-binary",
        ),
        (request(&server.address, "GET /health", "Origin: http://other.test\r\n", &[]), 403, "token"),
        (
            Reply::read(&open(&server.address, b"GET /health HTTP/1.1\r\nHost: other.test\r\n\r\n")),
            403,
            "token",
        ),
    ] {
        assert!(
            reply.status == status && reply.text().contains(text),
            "{status} {text}: {} {}",
            reply.status,
            reply.text()
        );
    }
    assert_eq!(server.post("/classify?top=2", &png(1)).json()["top"].as_array().unwrap().len(), 2);
}

#[test]
fn a_token_guards_all_but_the_page() {
    let host = Host::with_primaries();
    host.write("token", "0123456789abcdef\n");
    let server = serve(&host, "classify", "--token-file token");
    for what in ["GET /health", "GET /metrics", "POST /classify", "POST /view"] {
        let status = |header| request(&server.address, what, header, &png(0)).status;
        let headers =
            ["", "Authorization: Bearer 0123456789abcde\r\n", "Authorization: Bearer 0123456789abcdef\r\n"];
        assert_eq!(headers.map(status), [401, 401, 200]);
    }
    assert_eq!(server.get("/").status, 200);
    Outcome::of(host.jrun_command("serve --listen 127.0.0.1:0").env("JRUN_TOKEN", "short"))
        .refuses(2, "at least 16");
}

#[test]
fn slow_clients_starve_nobody() {
    let host = Host::with_primaries();
    let server = serve(&host, "classify", "--queue 1 --max-body 16KiB --client-timeout 9999");
    let upload = [b"POST /classify HTTP/1.1\r\nContent-Length: 16384\r\n\r\n", &[0; 16383][..]].concat();
    let _silent: Vec<_> = (0..300).map(|_| open(&server.address, b"POST /classify HT")).collect();
    assert_eq!(best(&server.post("/classify", &png(2)).json())["label"], "blue");
    let _stalled = [(); 4].map(|()| open(&server.address, &upload));
    for _ in 0..3 {
        eventually(|| (server.post("/classify", &png(2)).status == 200).then_some(()));
    }
    let impatient = serve(&host, "classify", "--client-timeout 0.2");
    assert_eq!(open(&impatient.address, b"POST /classify HT").read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_full_queue_says_so() {
    let server = serve(&Host::with_primaries(), "segment", "--queue 1");
    let file = plain(1, 1500, 1500).png().unwrap();
    let head = format!("POST /segment HTTP/1.1\r\nContent-Length: {}\r\n\r\n", file.len());
    let (last, most) = file.split_last().unwrap();
    let busy = eventually(|| {
        let streams = [(); 4].map(|()| open(&server.address, &[head.as_bytes(), most].concat()));
        streams.iter().for_each(|mut stream| stream.write_all(&[*last]).unwrap());
        let (answered, busy): (Vec<_>, Vec<_>) =
            streams.iter().map(Reply::read).partition(|reply| reply.status == 200);
        assert_eq!(best(&answered[0].json())["label"], "green");
        busy.into_iter().next()
    });
    assert!(busy.status == 503 && busy.head.contains("retry-after") && busy.text().contains("queue is full"));
}

#[test]
fn eight_clients_get_right_answers_across_a_push_and_a_rollback() {
    const LABELS: [[&str; 3]; 2] = [COLORS, ["rot", "grün", "blau"]];
    let host = Host::with_primaries();
    host.deploy("segment", LABELS[0]);
    let server = Server::spawn(&mut host.jrun_command("serve --json"));
    let all_see = |release: u64, change: &(dyn Fn() + Sync)| {
        let arrived = AtomicU64::new(0);
        let client = |number: usize| {
            let (picture, mut seen) = (plain(number % 3, 20 + number, 20).png().unwrap(), false);
            eventually(|| {
                let answer = server.post("/segment", &picture).json();
                let own = answer["release"].as_u64().unwrap();
                assert_eq!(best(&answer)["label"], LABELS[own as usize - 1][number % 3]);
                assert_eq!(answer["width"], 20 + number);
                assert!(own == release || !seen, "an old release answered after the new one");
                arrived.fetch_add(u64::from(own == release && !seen), SeqCst);
                seen |= own == release;
                (arrived.load(SeqCst) == 8).then_some(())
            });
        };
        std::thread::scope(|scope| {
            (0..8).for_each(|number| drop(scope.spawn(move || client(number))));
            change();
        });
    };
    all_see(2, &|| host.deploy("segment", LABELS[1]));
    all_see(1, &|| drop(Store::at(host.store("")).lock(|| ()).unwrap().rollback("colors").unwrap()));
    assert!(server.get("/metrics").text().contains("jrun_reloads_total{result=\"loaded\"} 2"));
}

#[test]
fn a_release_that_will_not_load_leaves_the_old_one_answering() {
    let host = Host::with_primaries();
    host.deploy("classify", ["a", "b", "c"]);
    let first = Store::at(host.store("")).current("colors").unwrap();
    host.deploy("classify", COLORS);
    let server = Server::spawn(&mut host.jrun_command("serve --json"));
    Store::at(host.store("")).lock(|| ()).unwrap().rollback("colors").unwrap();
    eventually(|| (server.get("/health").json()["release"] == first.number).then_some(()));
    let second = first.folder.with_file_name("9");
    std::fs::create_dir(&second).unwrap();
    std::fs::copy(first.path(release::manifest::MANIFEST), second.join(release::manifest::MANIFEST)).unwrap();
    std::os::unix::fs::symlink("9", host.path("link")).unwrap();
    std::fs::rename(host.path("link"), Store::at(host.store("")).current_link("colors")).unwrap();
    let health =
        eventually(|| Some(server.get("/health").json()).filter(|health| health["status"] == "degraded"));
    assert!(health["release_error"].as_str().unwrap().contains("damaged"), "{health}");
    assert_eq!(best(&server.post("/classify", &png(1)).json())["label"], "b");
}

#[test]
fn a_live_source_is_answered_and_opened_again() {
    let Some(host) = with_tools() else { return };
    let camera = BLUE_CAMERA.replace("is-live", "num-buffers=5 is-live");
    let mut server = Server::spawn(
        host.jrun_command("serve --json --backend cpu --model segment.onnx --source").arg(camera),
    );
    let frame = eventually(|| {
        Some(server.get("/live"))
            .filter(|reply| reply.status == 200 && reply.json()["frame"].as_u64() > Some(5))
    });
    assert_eq!(best(&frame.json())["label"], "blue");
    assert_eq!(best(&server.post("/segment", &png(0)).json())["label"], "red");
    assert_eq!(server.running.interrupt(), (0, Some(0)));
}
