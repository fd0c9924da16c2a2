//! Nothing that a client sends, or a push brings, ends the server.

use graph::export::{self, Format};
use graph::{Builder, Element, Port, Reduction, Unary};
use jdeploy_tests::http::open;
use jdeploy_tests::primaries::{COLORS, best, plain};
use jdeploy_tests::{Host, Server, behind, eventually};
use vision::Picture;

fn limit_file(name: &str) -> Vec<u8> {
    std::fs::read(testkit::checkout("tests/data/fixtures/limits").join(name)).unwrap()
}

/// A segmenter that passes its picture through `length` nodes, which keep the order of the channels.
fn chain(side: usize, length: usize) -> Vec<u8> {
    let mut builder = Builder::default();
    let mut x =
        builder.input(Port { name: "x".into(), shape: vec![1, 3, side, side], element: Element::Float32 });
    for _ in 0..length {
        x = builder.unary(Unary::Neg, x).unwrap();
    }
    builder.output("y", Element::Float32, x);
    export::write(&builder.finish(), Format::STORED).bytes
}

/// A server for the model and flags in `words`, with no more memory than a Nano has.
fn serve_in_4_gb(host: &Host, words: &str) -> Server {
    let command = host.jrun_command(&format!("serve --json --backend cpu --model {words}"));
    Server::spawn(&mut behind(&["sh", "-c", "ulimit -v 4194304 && exec \"$@\"", "sh"], &command))
}

#[test]
fn answers_that_are_not_read_stay_within_a_budget() {
    let host = Host::with_primaries();
    let mut builder = Builder::default();
    let x = builder.input(Port { name: "x".into(), shape: vec![1, 3, 8, 8], element: Element::Float32 });
    let brightness = builder.reduce(Reduction::Mean, x, &[1]).unwrap();
    builder.output("y", Element::Float32, brightness);
    host.write("depth.onnx", export::write(&builder.finish(), Format::STORED).bytes);
    let server = serve_in_4_gb(&host, "depth.onnx --task depth --preset unit");

    // Each map takes 48 MB, so these would take 4.3 GB.
    let picture = plain(0, 4000, 3000).png().unwrap();
    let head =
        format!("POST /depth/map HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", picture.len());
    let ask_and_stall = |_| {
        let stream = open(&server.address, &[head.as_bytes(), &picture].concat());
        stream.peek(&mut [0]).unwrap();
        stream
    };
    let _stalled: Vec<_> = (0..90).map(ask_and_stall).collect();
    assert!(server.running.peak_mib() < 700.0, "{} MiB", server.running.peak_mib());
    let map = eventually(|| Some(server.post("/depth/map", &picture)).filter(|reply| reply.status != 503));
    assert!(map.status == 200 && map.body.len() > 48_000_000);
}

#[test]
fn memory_follows_a_pictures_pixels_whatever_its_shape() {
    let host = Host::with_primaries();
    host.write("segment.onnx", chain(512, 2));
    let server = serve_in_4_gb(&host, "segment.onnx");

    assert_eq!(server.post("/segment", &limit_file("1x1000000.png")).json()["height"], 1_000_000);
    for (width, height) in [(1, 1_000_000), (1_000_000, 1), (3, 70_000)] {
        let answer = server.post("/segment", &plain(2, width, height).png().unwrap()).json();
        assert!(best(&answer)["label"] == "blue" && best(&answer)["share"] == 1.0, "{answer}");
    }
    assert!(server.running.peak_mib() < 200.0, "{} MiB for a million pixels", server.running.peak_mib());
    assert_eq!(server.post("/segment", &limit_file("1x25000000.png")).json()["height"], 25_000_000);
    println!("peak memory for 1x25000000: {:.0} MiB", server.running.peak_mib());
    assert_eq!(server.post("/segment", &limit_file("20000x20000.png")).status, 413);
    assert_eq!(server.post("/view", &limit_file("1x1000000.png")).status, 400);
    assert_eq!(server.get("/health").json()["status"], "ok");
}

#[test]
fn a_thin_picture_keeps_its_classes_in_their_places() {
    let host = Host::with_primaries();
    host.write("segment.onnx", chain(128, 2));
    let server = Server::spawn(&mut host.jrun_command("serve --json --backend cpu --model segment.onnx"));
    let pixels = [plain(0, 1, 50_000), plain(1, 1, 150_000)].map(|part| part.pixels().to_vec()).concat();
    for (width, height) in [(1, 200_000), (200_000, 1)] {
        let file = Picture::new(width, height, pixels.clone()).unwrap().png().unwrap();
        let mask = Picture::decode(&server.post("/segment/mask", &file).body, false).unwrap().0;
        let colors = mask.pixels().as_chunks::<3>().0;
        let edge = colors.iter().position(|color| *color != colors[0]).unwrap();
        assert!(
            edge.abs_diff(50_000) < 100 && colors[edge..].iter().all(|color| *color == colors[edge]),
            "{edge}"
        );
    }
}

#[test]
fn a_long_chain_of_nodes_is_served() {
    let host = Host::with_primaries();
    host.deploy("segment", COLORS);
    let server = Server::spawn(&mut host.jrun_command("serve --json"));
    host.write("segment.onnx", chain(8, testkit::rounds(5000, 50_000)));
    host.deploy("segment", COLORS);
    eventually(|| (server.get("/health").json()["release"] == 2).then_some(()));
    assert_eq!(best(&server.post("/segment", &plain(1, 8, 8).png().unwrap()).json())["label"], "green");
}

#[test]
fn a_release_that_crashes_while_it_loads_leaves_the_old_one_answering() {
    let Some(gpu) = testkit::emulator::Emulator::new(testkit::emulator::ORIN) else { return };
    let host = Host::with_primaries();
    host.deploy("segment", COLORS);
    let server = Server::spawn(
        gpu.with("EMULATOR_FAULT", "cuInit=abort").apply(&mut host.jrun_command("serve --json")),
    );
    host.deploy_on(Some(&gpu), "segment", ["a", "b", "c"]);
    let health =
        eventually(|| Some(server.get("/health").json()).filter(|health| health["status"] == "degraded"));
    assert!(health["release_error"].as_str().unwrap().contains("aborted while loading"), "{health}");
    assert_eq!(best(&server.post("/segment", &plain(1, 8, 8).png().unwrap()).json())["label"], "green");
}
