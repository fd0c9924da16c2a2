//! Pretrained detectors, from a push with no flags to their known answers, and each way of asking.

use jdeploy_tests::known::{self, assert_near};
use jdeploy_tests::{Host, Outcome, Server};
use serde_json::{Value, json};
use testkit::emulator::{Emulator, ORIN};

/// A machine that has the file of the built-in detector `yolox`, or a loud skip.
pub fn with_yolox() -> Option<Host> {
    with_onnx(&["yolox_nano_416"])
}

/// A machine that has `models/NAME.onnx` for each of these `names`, or a loud skip.
pub fn with_onnx(names: &[&str]) -> Option<Host> {
    let files: Vec<String> = names.iter().map(|name| format!("{name}.onnx")).collect();
    Host::new().with_models(&files.iter().map(String::as_str).collect::<Vec<_>>())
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

#[test]
fn each_deploys_with_no_flags_and_gives_its_known_answers() {
    let models = known::answer("detections").as_object().unwrap();
    assert_eq!(models.len(), 15);
    for (model, photos) in models {
        let Some(host) = with_onnx(&[model]) else { continue };
        push(&host, model, "").says(&["detect, ", "where the host has"]);
        // DEIM's own resize is Pillow's, and the known answers come after OpenCV's.
        let flags = if model.starts_with("deim") { "--resample opencv" } else { "" };
        // In a quantised model, the last bit of a sum decides whole steps.
        let is_quantised = model.ends_with('q');
        for photo in ["astronaut", "chelsea", "coffee"] {
            let found = detections(&host, &format!("photos/{photo}.png {flags}"));
            let known = photos[photo].as_array().unwrap();
            assert!(
                found.len() == known.len() || is_quantised && found.len() > known.len(),
                "{model}, {photo}: {found:?}"
            );
            for (found, known) in found.iter().zip(known) {
                assert_eq!(found["label"], known["label"], "{model}, {photo}");
                assert_near(&found["score"], &known["score"], if is_quantised { 0.07 } else { 0.004 });
                if !is_quantised {
                    assert_near(&found["box"], &known["box"], 1.5);
                }
            }
        }
    }
}

/// What `model` finds in `picture` on the CPU, or a loud skip.
fn found_by(model: &str, picture: &str) -> Option<Vec<Value>> {
    Some(detections(&with_onnx(&[model])?, &format!("{picture} --model models/{model}.onnx --backend cpu")))
}

#[test]
fn keypoints_are_the_known_ones() {
    for (model, tolerance) in [("yolo11n_pose_640_fp32", 0.2), ("yunet_n_320", 1.0)] {
        let Some(found) = found_by(model, "photos/astronaut.png") else { continue };
        let known = known::answer(&format!("detections/{model}/astronaut/0/keypoints"));
        assert_near(&found[0]["keypoints"], known, tolerance);
    }
}

#[test]
fn a_face_from_a_graph_with_its_own_nms_is_the_known_one() {
    let Some(found) = found_by("blazeface_nms_128", "photos/astronaut.png") else { return };
    assert_near(&found[0]["box"], known::answer("blazeface_box"), 0.6);
}

#[test]
fn oriented_boxes_are_the_known_ones() {
    let Some(bars) = testkit::model("../photos/bars.png") else { return };
    let Some(found) = found_by("yolov8_obb_drawn_128", bars.to_str().unwrap()) else { return };
    let known = known::answer("oriented_boxes").as_array().unwrap();
    assert_eq!([found.len(), known.len()], [2, 2]);
    for (found, known) in found.iter().zip(known) {
        assert_near(&found["oriented"], known, 0.6);
        assert_near(&found["oriented"][4], &known[4], 0.005);
    }
}

#[test]
fn masks_cover_their_known_shares() {
    const MODEL: &str = "yolov8n_seg_320_fp32";
    let (Some(host), Some(mut python)) = (with_onnx(&[MODEL]), testkit::python()) else { return };
    push(&host, MODEL, "");
    let script = "import json,sys\nfrom pycocotools import mask\n\
                  print([mask.decode(own['mask']).mean().item() for own in json.loads(sys.argv[1])])";
    let found = json!(detections(&host, "photos/astronaut.png")).to_string();
    let shares = testkit::run(python.args(["-c", script, &found]));
    let known = known::answer(&format!("detections/{MODEL}/astronaut")).as_array().unwrap();
    let known_shares = known.iter().map(|detection| detection["mask_share"].clone()).collect();
    assert_near(&serde_json::from_str(&shares).unwrap(), &known_shares, 0.003);
}

#[test]
fn a_push_says_what_it_did_to_the_file_and_refuses_one_that_finds_nothing() {
    let models = [
        "yolo11n_320_dynq",
        "deimv2_atto_320",
        "yolo11n_pose_640_fp32",
        "yolo11n_pose_640_qdq",
        "yolo26n_640_fp32",
        "yolo11n_320_nms",
    ];
    let Some(host) = with_onnx(&models) else { return };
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
    let (Some(host), Some(mut python)) = (with_onnx(&["yolo11n_320_nms"]), testkit::python()) else { return };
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
    let Some(host) = with_yolox() else { return };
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

    let (server, coffee) = (Server::start(&host, "--threshold 0.8"), host.read("photos/coffee.png"));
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
    let (Some(host), Some(gpu)) = (with_onnx(&["blazeface_nms_128"]), Emulator::new(ORIN)) else { return };
    let push = "push models/blazeface_nms_128.onnx local --check-image photos/astronaut.png --precision fp32";
    let host = host.on(&gpu);
    host.jdeploy(push).ok().says(&["on cudnn fp32", "1 detection where the host has 1"]);
    assert_near(&detections(&host, "photos/astronaut.png")[0]["box"], known::answer("blazeface_box"), 0.6);
    let wrong = host
        .with("JRUN_HOME", "other")
        .with("EMULATOR_MISCOMPILE", "record.bounds[i] = box.side[i]=>record.bounds[i] = 1.1f * box.side[i]");
    wrong.jdeploy(push).fails(&["unlike any of its candidates"]);
}

#[test]
fn drawn_objects_that_cross_and_hide_each_other_keep_their_ids() {
    let Some(host) = with_onnx(&["yolov8_obb_drawn_128"]) else { return };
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
