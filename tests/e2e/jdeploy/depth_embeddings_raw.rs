//! Depth, embeddings and raw tensors, from the push to each way of asking.

use graph::{Element, Tensor, npy};
use jdeploy_tests::{Host, Outcome, Server, known, models};
use serde_json::{Value, json};
use testkit::emulator::{Emulator, Model, ORIN};

#[track_caller]
fn assert_near(found: impl Into<f64>, right: f64, by: f64) {
    let found = found.into();
    assert!((found - right).abs() <= by, "{found}, not {right}");
}

fn known_number(path: &str) -> f64 {
    known::answer(path).as_f64().unwrap()
}

/// Pushes a pretrained model as `m`, or skips loudly.
fn push_pretrained(host: &Host, file: &str, flags: &str) -> Option<Outcome> {
    let mut command = host.jdeploy_command(&format!("push --name m --backend cpu {flags}"));
    Some(Outcome::of(command.arg(testkit::model(file)?).arg("local")).ok())
}

fn read(host: &Host, name: &str) -> Tensor {
    npy::read(&host.path(name)).unwrap()
}

#[test]
fn tcmonodepth_goes_live_as_depth_and_gives_its_known_answers() {
    let host = Host::new();
    let Some(push) = push_pretrained(&host, "tcmonodepth_192x320.onnx", "--preset raw --resample opencv")
    else {
        return;
    };
    host.shell(push.says(&["depth map within"]).lacks("guess").last_line()).ok().says(&["min", "max"]);
    for name in ["astronaut", "chelsea", "coffee"] {
        let answer = host.jrun(&format!("depth photos/{name}.png --json")).ok().json();
        let map = read(&host, &format!("{name}.depth.npy"));
        let (width, height) = image::image_dimensions(host.path(&format!("photos/{name}.png"))).unwrap();
        assert_eq!(map.shape, [height as usize, width as usize]);
        // The known centre is at row 96 and column 160 of the model's own map.
        let centre = map.data[(1930 * map.shape[0] / 3840) * map.shape[1] + 3210 * map.shape[1] / 6400];
        let mean = map.data.iter().copied().map(f64::from).sum::<f64>() / map.data.len() as f64;
        let found = [answer["min"].as_f64().unwrap(), answer["max"].as_f64().unwrap(), mean, centre.into()];
        for (found, key) in found.into_iter().zip(["min", "max", "mean", "centre"]) {
            assert_near(found, known_number(&format!("depth/{name}/{key}")), 0.01);
        }
        let extremes = [f32::min, f32::max].map(|pick| map.data.iter().copied().reduce(pick).unwrap());
        assert_eq!([found[0] as f32, found[1] as f32], extremes);
    }
    host.jrun("segment red.png --model m").fails(&["its task is `depth`", "jrun depth"]);
}

#[test]
fn osnet_goes_live_as_an_embedding_and_gives_its_known_answers() {
    let host = Host::new();
    let Some(push) = push_pretrained(&host, "osnet_x0_25.onnx", "--preset imagenet --resample opencv") else {
        return;
    };
    push.says(&["embed, 512 numbers", "cosine 1.0"]).lacks("guess");
    image::open(host.path("photos/astronaut.png")).unwrap().fliph().save(host.path("mirror.png")).unwrap();
    let pictures = "photos/astronaut.png mirror.png photos/chelsea.png photos/coffee.png";
    let results = host.jdeploy(&format!("run local {pictures} --json")).ok().board()["results"].clone();
    let vectors =
        [0, 1, 2, 3].map(|at| serde_json::from_value::<Vec<f64>>(results[at]["embedding"].clone()).unwrap());
    let dot = |a: usize, b: usize| vectors[a].iter().zip(&vectors[b]).map(|(a, b)| a * b).sum::<f64>();
    assert_near(dot(0, 0).sqrt(), known_number("embedding/length"), 0.02);
    assert_near(
        vectors[0][known_number("embedding/peak_index") as usize],
        known_number("embedding/peak"),
        0.02,
    );
    for (other, name) in [(1, "mirror"), (2, "chelsea"), (3, "coffee")] {
        let right = known_number(&format!("embedding/cosines/{name}"));
        assert_near(dot(0, other) / (dot(0, 0) * dot(other, other)).sqrt(), right, 0.002);
    }

    let served = Server::start(&host, "").post("/embed", &host.read("mirror.png"));
    assert_eq!(served.json()["embedding"], results[1]["embedding"]);
    host.write("people.txt", "astronaut.png eileen\nmirror.png eileen\nchelsea.png cat\ncoffee.png cup\n");
    let scored = host.jrun(&format!("embed {pictures} --truth people.txt --json")).ok().lines();
    assert_eq!((&scored[4]["pictures"], &scored[4]["rank1"]), (&json!(2), &json!(1.0)));
}

#[test]
fn depth_is_streamed_served_scored_and_timed_on_a_gpu_with_no_cudnn() {
    let Some(gpu) = Emulator::new(Model { cudnn: 0, ..ORIN }) else { return };
    let host = Host::new().on(&gpu);
    models::write(&host.path(""), "far", &models::depth());
    host.jdeploy("push far.onnx local").ok().says(&["far: depth", "is live, on cudnn fp16"]);
    let assert_depth = |answer: &Value, red: u8| {
        ["min", "max"]
            .iter()
            .for_each(|key| assert_near(answer[key].as_f64().unwrap(), f64::from(red) / 25.5, 0.01));
    };

    let answer = host.jdeploy("run local red.png --out-dir out --json").ok().board()["results"][0].clone();
    assert_depth(&answer, 250);
    assert_eq!(
        (&answer["depth"], &answer["overlay"]),
        (&json!("out/red.depth.npy"), &json!("out/red.overlay.png"))
    );
    let map = read(&host, "out/red.depth.npy");
    assert_eq!(map.shape, [18, 24]);

    host.write("frames", [[51, 0, 0].repeat(12), [102, 0, 0].repeat(12)].concat());
    let lines = host.shell("~/.local/bin/jrun depth - --frame 4x3 --pixels rgb --json <frames").ok().lines();
    [(&lines[0], 51), (&lines[1], 102)].into_iter().for_each(|(line, red)| assert_depth(line, red));

    let (server, red) = (Server::start(&host, ""), host.read("red.png"));
    assert_depth(&server.post("/depth", &red).json(), 250);
    assert_eq!(npy::decode(&server.post("/depth/map", &red).ok()).unwrap(), map);
    assert_eq!(server.post("/depth/overlay", &red).media_type, "image/png");
    assert!(server.post("/segment", &red).text().contains("post to /depth"));

    host.write("red.truth.npy", npy::encode(&map.map(|depth| 2.0 * depth), Element::Float32));
    let score = host.jrun("depth red.png --truth . --json").ok().lines().remove(1);
    assert_eq!((&score["abs_rel"], &score["delta1"]), (&json!(0.5), &json!(0.0)));
    host.jdeploy("bench local --frame 32x32").ok().says(&["cudnn fp16", "postprocess"]);
}

#[test]
fn a_raw_model_with_two_inputs_and_an_integer_output_goes_live_with_both_checked() {
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let host = Host::new().on(&gpu);
    host.write("pair.onnx", models::two_inputs());
    let peaks = |at: usize| if [3, 5, 14].contains(&at) { 2.0 } else { 0.0 };
    let [a, b] = [(0..15).map(peaks).collect(), vec![0.5; 15]]
        .map(|data| npy::encode(&Tensor::new([3, 5], data), Element::Float32));
    host.write("a.npy", &a);
    host.write("b.npy", &b);

    let push = host.jdeploy("push pair.onnx local").ok();
    let push = push.says(&[
        "raw, 2 outputs",
        "random tensors",
        "on cudnn fp16",
        "`sum` within",
        "100.00% of `position` equal",
    ]);
    host.shell(push.last_line()).ok().says(&["position: int64"]);
    host.jdeploy("push pair.onnx local --check-input a.npy").fails(&["2 inputs"]);
    host.jdeploy("push pair.onnx local --check-image red.png").exits(2).says(&["--check-input"]);
    host.jdeploy("push pair.onnx local --check-input a.npy --check-input b.npy").ok().lacks("random");

    host.jrun("infer --input a.npy b.npy --out-dir there").ok();
    host.jdeploy("run local a.npy b.npy --out-dir here").ok();
    let server = Server::start(&host, "");
    let served = server.post("/infer/1", &[&a[..], &b].concat()).ok();
    assert_eq!(served, npy::encode(&Tensor::new([3, 1], vec![3.0, 0.0, 4.0]), Element::Int64));
    for folder in ["there", "here"] {
        assert_eq!(std::fs::read(host.path(folder).join("1.npy")).unwrap(), served);
        assert_eq!(read(&host, &format!("{folder}/0.npy")).data[2..4], [0.5, 2.5]);
    }
    let short = server.post("/infer", &a);
    assert!(short.status == 400 && short.text().contains("2 inputs"), "{}", short.text());
    host.jrun("infer red.png").fails(&["takes tensors", "--input"]);
    host.jdeploy("bench local").ok().says(&["network"]);
}

#[test]
fn any_picture_model_can_be_raw() {
    let host = Host::new();
    host.jdeploy("push v2.onnx local --backend cpu --task raw").ok().says(&["`scores` within"]);
    host.jrun("infer red.png --out-dir out").ok();
    assert_near(read(&host, "out/0.npy").data[2 * 256], 250.0 / 255.0, 0.005);

    host.write("frames", [[255, 0, 0].repeat(12), [0; 3].repeat(12)].concat());
    let lines = host
        .shell("~/.local/bin/jrun infer - --frame 4x3 --pixels rgb --out-dir frames.d --json <frames")
        .ok()
        .lines();
    let peak = |line: &Value| read(&host, line["outputs"][0]["file"].as_str().unwrap()).data[2 * 256].round();
    assert_eq!([peak(&lines[0]), peak(&lines[1])], [1.0, 0.0]);
}
