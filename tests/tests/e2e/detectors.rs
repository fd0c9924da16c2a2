//! Pretrained detectors, from a push with no flags to their known answers, and each way of asking.

use jdeploy_tests::{Host, Outcome, Server};
use serde_json::{Value, json};
use testkit::emulator::{Emulator, ORIN};

/// A machine whose folder `models` holds the pretrained ones, or a loud skip.
pub fn with_detectors() -> Option<Host> {
    let host = Host::new().with_models(&["yolox_nano_416.onnx"])?;
    std::os::unix::fs::symlink(testkit::model("yolox_nano_416.onnx")?.parent()?, host.path("models"))
        .unwrap();
    Some(host)
}

fn push(host: &Host, model: &str, flags: &str) -> Outcome {
    host.jdeploy(&format!("push models/{model}.onnx local --name m --replace {flags}")).ok()
}

fn detections(host: &Host, words: &str) -> Vec<Value> {
    host.jrun(&format!("detect {words} --no-overlay --json")).ok().json()["detections"]
        .as_array()
        .unwrap()
        .clone()
}

#[track_caller]
fn assert_near(found: &Value, right: &[f64], by: f64) {
    let near = right
        .iter()
        .enumerate()
        .all(|(at, right)| found[at].as_f64().is_some_and(|found| (found - right).abs() <= by));
    assert!(near, "{found}, not {right:?}");
}

/// For the astronaut, the cat and the cup: each detection's label and score, and a box where it is known.
/// ONNX Runtime gave these, after OpenCV's resize.
const KNOWN: &str = "\
yolox_nano_416|person 0.926 11 20 369 507|cat 0.621 0 0 449 300|cup 0.898 162 16 421 295, dining_table 0.738
nanodet_m_320|person 0.676 11 11 358 508|dog 0.537 0 0 437 295|cup 0.543 111 11 439 391
picodet_s_320|person 0.944 18 13 366 512, person 0.407|cat 0.950 0 0 409 300|dining_table 0.955, cup 0.831 167 17 419 258
deimv2_atto_320|person 0.873 7 15 365 507, chair 0.401|cat 0.709 4 1 437 296, dog 0.523|dining_table 0.800, cup 0.769 172 16 411 291
ultraface_rfb_320|face 1.000 179 63 269 173|face 0.975, face 0.757|
yunet_n_320|face 0.937 180 60 270 177||
yolov5n_640_fp16|person 0.378 2 9 413 512|cat 0.528 4 1 419 293|cup 0.700 174 19 413 267, dining_table 0.261
yolo11n_320_fp32|person 0.906 19 12 362 511, person 0.563|cat 0.935 1 0 403 295|cup 0.932 169 16 417 268, dining_table 0.785, donut 0.315
yolo11n_320_nms|person 0.906 19 12 362 511, person 0.563|cat 0.935 1 0 403 295|cup 0.932 169 16 417 268, dining_table 0.785, donut 0.315
yolo26n_640_fp32|person 0.713 17 14 370 512|cat 0.838 0 0 426 300|cup 0.918 172 14 421 320, dining_table 0.717, spoon 0.334, dining_table 0.305
yolov8n_seg_320_fp32|person 0.929 14 15 363 509, person 0.418|cat 0.907 1 3 400 295|cup 0.937 172 18 421 326, dining_table 0.398
yolo11n_pose_640_fp32|person 0.881 13 14 361 512|person 0.578|
yolo11n_320_dynq|person 0.90, person 0.60|cat 0.94|cup 0.92, dining_table 0.77, donut 0.31
yolo11n_320_qdq|person 0.90, person 0.48|cat 0.94|cup 0.92, dining_table 0.74
yolox_nano_416_qdq|person 0.91|cat 0.45|cup 0.79, dining_table 0.75";

#[test]
fn each_deploys_with_no_flags_and_gives_its_known_answers() {
    let Some(host) = with_detectors() else { return };
    for line in KNOWN.lines() {
        let (model, photos) = line.split_once('|').unwrap();
        push(&host, model, "").says(&["detect, ", "where the host has"]);
        // DEIM's own resize is Pillow's. In a quantised model, the last bit of a sum decides whole steps.
        let (flags, is_rounded) =
            (if model.starts_with("deim") { "--resample opencv" } else { "" }, model.ends_with('q'));
        for (photo, known) in ["astronaut", "chelsea", "coffee"].into_iter().zip(photos.split('|')) {
            let found = detections(&host, &format!("photos/{photo}.png {flags}"));
            let known: Vec<Vec<&str>> =
                known.split_terminator(", ").map(|one| one.split(' ').collect()).collect();
            assert!(
                found.len() == known.len() || is_rounded && found.len() > known.len(),
                "{model}, {photo}: {found:?}"
            );
            for (found, known) in found.iter().zip(known) {
                let numbers: Vec<f64> = known[1..].iter().map(|word| word.parse().unwrap()).collect();
                assert_eq!(found["label"], known[0].replace('_', " "), "{model}, {photo}");
                assert_near(&json!([found["score"]]), &numbers[..1], if is_rounded { 0.07 } else { 0.004 });
                assert_near(&found["box"], &numbers[1..], 1.5);
            }
        }
    }
}

#[test]
fn keypoints_masks_and_angles_are_the_known_ones() {
    let (Some(host), Some(bars)) = (with_detectors(), testkit::model("../photos/bars.png")) else { return };
    let ask = |model: &str, words: &str| {
        detections(&host, &format!("{words} --model models/{model}.onnx --backend cpu"))
    };
    let points = &ask("yolo11n_pose_640_fp32", "photos/astronaut.png")[0]["keypoints"];
    for (at, right) in [
        (0, [220.2, 131.3]),
        (1, [245.3, 109.7]),
        (2, [207.0, 103.2]),
        (5, [309.8, 248.9]),
        (6, [101.8, 247.1]),
    ] {
        assert_near(&points[at], &right, 0.2);
    }
    let points = &ask("yunet_n_320", "photos/astronaut.png")[0]["keypoints"];
    [[204.0, 105.0], [247.0, 105.0], [224.0, 128.0]]
        .iter()
        .enumerate()
        .for_each(|(at, right)| assert_near(&points[at], right, 1.0));
    assert_near(
        &ask("blazeface_nms_128", "photos/astronaut.png")[0]["box"],
        &[0.349, 0.161, 0.530, 0.341].map(|share| 512.0 * share),
        0.6,
    );

    let found = ask("yolov8_obb_drawn_128", bars.to_str().unwrap());
    for (found, right) in
        found.iter().zip([[284.8, 134.9, 138.0, 47.7, 2.111], [109.3, 119.0, 147.0, 46.4, 0.515]])
    {
        assert_near(&found["oriented"], &right, 0.6);
        assert_near(&json!([found["oriented"][4]]), &right[4..], 0.005);
    }
    assert_eq!(found.len(), 2);

    push(&host, "yolov8n_seg_320_fp32", "");
    let script = "import json,sys\nfrom pycocotools import mask\n\
                  print([mask.decode(own['mask']).mean().item() for own in json.loads(sys.argv[1])])";
    let Some(mut python) = testkit::python() else { return };
    let shares = testkit::run(python.args([
        "-c",
        script,
        &json!(detections(&host, "photos/astronaut.png")).to_string(),
    ]));
    assert_near(&serde_json::from_str(&shares).unwrap(), &[0.413, 0.122], 0.003);
}

#[test]
fn a_push_says_what_it_did_to_the_file_and_refuses_one_that_finds_nothing() {
    let Some(host) = with_detectors() else { return };
    let dry = |model: &str| push(&host, model, "--dry-run --verbose");
    dry("yolo11n_320_dynq").says(&[
        "dynamically quantised, and runs in floats",
        "letterbox to 320x320 (center, bars of 114), opencv",
    ]);
    dry("deimv2_atto_320").says(&[
        "`orig_target_sizes` is filled in",
        "tail is cut off",
        "from a trial: labels",
        "scores over 0.4, no NMS",
    ]);
    dry("yolo11n_pose_640_fp32").says(&["17 keypoints"]).lacks("warning");
    host.jdeploy("push models/yolo11n_pose_640_qdq.onnx local")
        .fails(&["can never find anything", "--calibrate"]);
    for model in ["yolo26n_640_fp32", "yolo11n_320_nms", "deimv2_atto_320"] {
        let facts = host.jdeploy(&format!("inspect models/{model}.onnx --jetpack 4.6.1 --json")).ok().json();
        assert_eq!(
            (&facts["task"], &facts["jetpacks"][0]["backend"]),
            (&json!("detect"), &json!("tensorrt")),
            "{model}"
        );
    }
}

#[test]
fn an_open_size_comes_from_the_metadata_and_a_written_card_changes_nothing() {
    let (Some(host), Some(mut python)) = (with_detectors(), testkit::python()) else { return };
    let script = "import onnx\nm = onnx.load('models/yolo11n_320_nms.onnx')\n\
                  for at in (0, 2, 3): m.graph.input[0].type.tensor_type.shape.dim[at].dim_param = f'n{at}'\n\
                  onnx.save(m, 'open.onnx')";
    testkit::run(python.args(["-c", script]).current_dir(host.path("")));
    host.jdeploy("inspect open.onnx --write-card card.toml").ok().says(&["letterbox to 320x320"]);
    let ask = |model: &str| detections(&host, &format!("photos/coffee.png --model {model} --backend cpu"));
    let right = ask("models/yolo11n_320_nms.onnx");
    assert_eq!((right.len(), &ask("open.onnx"), &ask("card.toml")), (3, &right, &right));
}

#[test]
fn the_built_in_detector_is_run_served_and_timed() {
    let Some(host) = with_detectors() else { return };
    let push = host.jdeploy("push yolox local").ok().lacks("guess");
    host.shell(push.last_line()).ok().says(&["cat at "]);
    let run = host.jdeploy("run local photos/coffee.png --classes cup --out-dir out --json").ok().board()["results"][0].clone();
    assert_eq!(
        (run["detections"].as_array().unwrap().len(), &run["overlay"]),
        (1, &json!("out/coffee.overlay.png"))
    );
    let [plain, drawn] = ["photos/coffee.png", "out/coffee.overlay.png"]
        .map(|name| image::open(host.path(name)).unwrap().to_rgb8());
    assert!(
        plain.get_pixel(162, 200) != drawn.get_pixel(162, 200)
            && plain.get_pixel(300, 200) == drawn.get_pixel(300, 200)
    );
    host.jrun("detect red.png --classes teapot").exits(2).says(&["no class `teapot`"]);
    host.jrun("segment red.png --model yolox").fails(&["jrun detect"]);

    let (server, coffee) =
        (Server::start(&host, "--threshold 0.8"), std::fs::read(host.path("photos/coffee.png")).unwrap());
    assert_eq!(server.post("/detect", &coffee).json()["detections"], run["detections"]);
    let table = server.post("/view?threshold=0.5&classes=dining%20table", &coffee).json();
    assert!(
        table["legend"][0]["label"].as_str().unwrap().starts_with("dining table at")
            && table["image"].is_string()
    );
    for query in ["classes=teapot", "threshold=2", "track=1"] {
        assert_eq!(server.post(&format!("/detect?{query}"), &coffee).status, 400, "{query}");
    }
    host.jdeploy("bench local --frame 64x48").ok().says(&["postprocess"]);
}

#[test]
fn on_a_gpu_the_check_covers_the_decoding_kernels() {
    let (Some(host), Some(gpu)) = (with_detectors(), Emulator::new(ORIN)) else { return };
    let push = "push models/blazeface_nms_128.onnx local --check-image photos/astronaut.png --precision fp32";
    let host = host.on(&gpu);
    host.jdeploy(push).ok().says(&["on cudnn fp32", "1 detection where the host has 1"]);
    assert_near(&detections(&host, "photos/astronaut.png")[0]["box"], &[178.7, 82.4, 271.4, 174.6], 0.6);
    let wrong = host.with("JRUN_HOME", "other").with(
        "EMULATOR_MISCOMPILE",
        "record.bounds[at] = box.side[at]=>record.bounds[at] = 1.1f * box.side[at]",
    );
    wrong.jdeploy(push).fails(&["unlike any of its candidates"]);
}

#[test]
fn drawn_objects_that_cross_and_hide_each_other_keep_their_ids() {
    let Some(host) = with_detectors() else { return };
    const FRAMES: i32 = 60;
    let pixel = |frame: i32, x: i32, y: i32| {
        let (bar, oval) = (x - (60 + 4 * frame), x - (320 - 4 * frame));
        match () {
            () if bar.abs() < 55 && (y - 128).abs() < 24 => [230, 40, 40],
            () if (oval * 20).pow(2) + ((y - 130) * 48).pow(2) < (20 * 48_i32).pow(2) => [40, 220, 40],
            () => [70; 3],
        }
    };
    let frames = (0..FRAMES)
        .flat_map(|frame| (0..256).flat_map(move |y| (0..384).flat_map(move |x| pixel(frame, x, y))));
    host.write("frames", frames.collect::<Vec<u8>>());
    push(&host, "yolov8_obb_drawn_128", "");
    // The model has never seen shapes overlap, and finds second ovals there with scores of up to 0.6.
    let lines = host
        .shell(
            "~/.local/bin/jrun detect - --frame 384x256 --pixels rgb --track --threshold 0.7 --json <frames",
        )
        .ok()
        .lines();
    let seen = |line: &Value| {
        let mut pairs: Vec<_> = line["detections"]
            .as_array()
            .unwrap()
            .iter()
            .map(|own| (own["id"].as_u64(), own["track"].as_u64()))
            .collect();
        pairs.sort_unstable();
        pairs
    };
    let both = seen(&lines[0]);
    assert!(both.len() == 2 && both[0].1 != both[1].1 && lines.len() == FRAMES as usize, "{both:?}");
    assert!(lines.iter().any(|line| seen(line).len() == 1), "the oval is never hidden");
    let strays: Vec<_> =
        lines.iter().flat_map(seen).filter(|pair| pair.1.is_some() && !both.contains(pair)).collect();
    assert_eq!((strays, seen(&lines[FRAMES as usize - 1])), (Vec::new(), both));
}
