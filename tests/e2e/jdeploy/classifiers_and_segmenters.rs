//! The main job: a push, then the known answers of real models.

use jdeploy_tests::known::{self, assert_near, assert_share};
use jdeploy_tests::{Host, Outcome, runner};
use serde_json::Value;

const SQUEEZENET: [&str; 2] = ["squeezenet1.1_fp16.onnx", "synset_words.txt"];
const NANO: &str = "board --runner jrun-aarch64 --backend cpu";

/// SqueezeNet must give `photo` its known class and probability, with `label` in the class's name.
#[track_caller]
fn assert_top(result: &Value, photo: &str, label: &str) {
    let top = &result["top"][0];
    let known = known::answer(&format!("squeezenet/{photo}"));
    assert!(top["id"] == known["id"] && top["label"].as_str().unwrap().contains(label), "{result}");
    assert_near(&top["probability"], &known["probability"], 0.015);
}

fn results(host: &Host, line: &str) -> Value {
    host.jdeploy(&format!("run {line} --json")).ok().board()["results"].clone()
}

#[test]
fn squeezenet_on_the_nano() {
    let Some((host, board)) = Host::with_board("jetpack-4.6.1") else { return };
    let Some(host) = host.with_models(&SQUEEZENET) else { return };
    let push = host.jdeploy(&format!("push squeezenet {NANO}")).ok();
    let push = push.says(&[
        "Nano",
        "JetPack 4.6.1",
        "cuDNN 8.2.1",
        "release 1 is live, on cpu fp32",
        "same top class",
    ]);
    Outcome::from(board.ssh(push.last_line())).ok().says(&["Egyptian cat"]);

    let results = results(&host, "board photos/chelsea.png photos/coffee.png photos/camera.png");
    assert_top(&results[0], "chelsea", "Egyptian cat");
    assert_top(&results[1], "coffee", "espresso");
    assert_top(&results[2], "camera", "tripod");
    assert_eq!(results[2]["input"], "photos/camera.png");
}

#[test]
fn deeplabv3_on_the_nano() {
    let Some((host, _board)) = Host::with_board("jetpack-4.6.1") else { return };
    let Some(host) = host.with_models(&["deeplabv3_mnv2_voc_257_nhwc.onnx"]) else { return };
    host.jdeploy(&format!("push deeplabv3 {NANO}")).ok().says(&["mask pixels equal"]);
    let results = results(&host, "board photos/chelsea.png photos/astronaut.png --out-dir out");
    assert_share(&results[0], known::answer("deeplabv3/chelsea"));
    assert_share(&results[1], known::answer("deeplabv3/astronaut"));
    let size = |file: &str| image::image_dimensions(host.path(file)).unwrap();
    assert_eq!(size("out/chelsea.mask.png"), size("photos/chelsea.png"));
    assert_eq!(size("out/astronaut.overlay.png").0, size("photos/astronaut.png").0);
}

#[test]
fn sinet_on_the_nano() {
    let Some((host, _board)) = Host::with_board("jetpack-4.6.1") else { return };
    let Some(model) = testkit::model("sinet_softmax_320.onnx") else { return };
    let flags = "--channels bgr --mean 102.890434,111.25247,126.91212 --std 16047.9,16019.45,16920.7";
    Outcome::of(host.jdeploy_command(&format!("push {flags}")).arg(model).args(NANO.split(' '))).ok();
    assert_share(&results(&host, "board photos/astronaut.png")[0], known::answer("sinet/astronaut"));
}

#[test]
fn the_other_models_on_this_machine() {
    let host = Host::new();
    let push = |file: &str, flags: &str| {
        let mut command =
            host.jdeploy_command(&format!("push --name m --replace --backend cpu --json {flags}"));
        Some(Outcome::of(command.arg(testkit::model(file)?).arg("local")).ok().board())
    };
    for file in ["squeezenet1.1_fp32.onnx", "squeezenet1.1_int8_qdq.onnx"] {
        let Some(_) = push(file, "--preset caffe") else { continue };
        let results = results(&host, "local photos/chelsea.png photos/coffee.png photos/camera.png");
        for (at, photo) in ["chelsea", "coffee", "camera"].into_iter().enumerate() {
            assert_eq!(
                &results[at]["top"][0]["id"],
                known::answer(&format!("squeezenet/{photo}/id")),
                "{file}"
            );
        }
    }
    let Some(road) = push("road_adas_0001_nhwc.onnx", "--preset raw --channels bgr") else { return };
    assert_eq!(road["checks"][0]["mask"], 1.0);
}

#[test]
fn the_sample_needs_no_download_and_its_command_works_as_typed() {
    let host = Host::new();
    let push = host.jdeploy("push sample local --backend cpu").ok();
    host.shell(push.last_line()).ok().says(&["circle", "square", "triangle"]);

    let elsewhere = host.with("JRUN_HOME", "another store");
    let push = elsewhere.jdeploy("push v3.onnx local --backend cpu").ok();
    host.shell(push.last_line()).ok().says(&["class 3"]);
    assert_eq!(results(&elsewhere, "local red.png")[0]["model"], "v3");
    host.jrun("list").ok().says(&["sample"]).lacks("v3");
}

#[test]
fn the_runner_is_small_and_starts_on_any_jetpack() {
    let (Some(runner), Some(readelf)) = (runner(), testkit::program("readelf", "binutils")) else { return };
    let size = runner.metadata().unwrap().len();
    assert!(size < 20_000_000, "{size} bytes");
    let facts = testkit::run(std::process::Command::new(readelf).args(["-W", "-h", "-d", "-V"]).arg(runner));
    assert!(facts.contains("AArch64"), "{facts}");
    let versions = facts.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    assert!(versions.map(board::series).max().unwrap() <= (2, 17), "{facts}");
    let needed: Vec<&str> = facts.lines().filter(|line| line.contains("(NEEDED)")).collect();
    let of_glibc = |line: &&str| {
        ["[libc.", "[libm.", "[libdl.", "[libpthread.", "[ld-linux"].iter().any(|name| line.contains(name))
    };
    assert!(!needed.is_empty() && needed.iter().all(of_glibc), "{needed:?}");
}

#[test]
fn a_jetson_whose_gpu_does_not_work_never_takes_the_cpu_quietly() {
    let Some((host, board)) = Host::with_board("jetpack-4.6.1") else { return };
    let push = "push v1.onnx board --runner jrun-aarch64";
    host.jdeploy(push).fails(&[
        "no backend can run the model:\n  cudnn, tensorrt: cu",
        "nothing was deployed",
        "`--backend cpu`",
    ]);
    std::fs::remove_file(board.root().join("dev/nvhost-ctrl-gpu")).unwrap();
    host.jdeploy(push).fails(&["/dev/nvhost-ctrl-gpu is missing", "sudo modprobe nvgpu", "`--backend cpu`"]);
    host.jdeploy("status board").ok().says(&[
        "no model is deployed",
        "is at 42 °C",
        "the power mode is MAXN",
    ]);
}
