//! A pipeline file goes wherever a model does.

use jdeploy_tests::{Host, Server, binary, damage, edit, tree, wait_for};
use serde_json::{Value, json};
use testkit::emulator::{Emulator, NANO, XAVIER};
use testkit::squares::{self, GREEN, PINK, PIPELINE, RED};
use vision::Picture;

/// Gives `host` the squares' models, `both.toml` and `three.png`.
pub fn add_squares(host: &Host) {
    squares::write_all(&host.path(""));
    host.write(
        "three.png",
        squares::picture(20, &[([0, 0], RED), ([2, 1], PINK), ([1, 3], GREEN)]).png().unwrap(),
    );
}

pub fn with_squares() -> Host {
    let host = Host::new();
    add_squares(&host);
    host
}

/// The shade of each detection in a detector's `answer`.
fn shades(answer: &Value) -> Value {
    let each = |square: &Value| square["stages"]["shade"]["top"][0]["label"].clone();
    answer["detections"].as_array().unwrap_or_else(|| panic!("{answer}")).iter().map(each).collect()
}

fn predict(host: &Host) -> Value {
    shades(&host.jrun("predict three.png --no-overlay --json").ok().json()["stages"]["squares"])
}

#[test]
fn a_pipeline_is_one_release_and_one_rollback() {
    let host = with_squares();
    let pushed = host.jdeploy("push both.toml local --backend cpu --verbose").ok();
    let pushed = pushed.says(&["`squares` on cpu fp32, checked against the host", "`shade` on cpu fp32"]);
    host.shell(pushed.last_line()).ok();
    assert_eq!(predict(&host), json!(["dark", "light", "dark"]));
    host.jdeploy("push both.toml local --backend cpu").ok().says(&["is unchanged and live"]);

    host.write("both.toml", format!("{PIPELINE}labels = ['night', 'day']\n"));
    host.jdeploy("push both.toml local --backend cpu").fails(&["stage `shade`: its class 0 is `night`"]);
    host.write("both.toml", PIPELINE.replace("'shade'", "'tone'"));
    host.jdeploy("push both.toml local --backend cpu").fails(&["lacks the live release's stage `shade`"]);
    host.write("both.toml", format!("{PIPELINE}classes = ['green']\n"));
    host.jdeploy("push both.toml local --backend cpu").ok();
    assert_eq!(predict(&host), json!([null, null, "dark"]));
    host.jdeploy("rollback local").ok();
    assert_eq!(predict(&host), json!(["dark", "light", "dark"]));

    damage(&host.store("models/both/current/stage-1.graph.onnx"));
    host.jrun("predict three.png").fails(&["`stage-1.graph.onnx` of `both` release 1 is damaged"]);
    host.jdeploy("status local").says(&["pipeline", "damaged"]);
}

#[test]
fn a_wrong_file_or_an_ungrounded_stage_stops_before_any_board_is_touched() {
    let host = with_squares();
    host.write("both.toml", format!("{PIPELINE}classes = ['blue']\n"));
    for command in
        ["push both.toml unreachable", "inspect both.toml", "bundle both.toml -o b.tar --target x86_64"]
    {
        host.jdeploy(command).fails(&["`both.toml`, line 9", "no class `blue`"]).lacks("error: unreachable");
    }
    host.write("both.toml", PIPELINE);
    host.jdeploy("push both.toml local --preset raw").exits(2).says(&["`--preset` is for one model"]);
    edit(&host.path("shade.toml"), "preset = 'unit'", "");
    host.jdeploy("push both.toml local").exits(2).says(&[
        "line 5: stage `shade`",
        "--preset unit",
        "as a key",
    ]);
    assert!(tree(&host.store("")).is_empty());
}

#[test]
fn the_commands_that_take_a_model_take_a_pipeline() {
    let host = with_squares();
    host.write("both.toml", format!("{PIPELINE}\n[[stage]]\nname = 'colors'\nmodel = 'v1.onnx'\n"));
    let described = host.jdeploy("inspect both.toml --json").ok().json();
    assert_eq!(described["stages"]["shade"]["stage"]["from"], "squares");
    host.jdeploy("inspect both.toml")
        .ok()
        .says(&["stage `shade`, on each detection of `squares`, cropped by box"]);
    let compared = host.jdeploy("compare both.toml local --input three.png --backend cpu --json").ok().json();
    assert_eq!(["squares", "shade", "colors"].map(|stage| &compared["stages"][stage]["ok"]), [true; 3]);

    let runner = binary("jrun");
    host.jdeploy(&format!(
        "bundle both.toml -o b.tar --backend cpu --target x86_64 --runner {}",
        runner.display()
    ))
    .ok();
    host.jrun("install b.tar").ok();
    assert_eq!(
        shades(&host.jrun("detect three.png --no-overlay --json").ok().json()),
        json!(["dark", "light", "dark"])
    );
    host.jrun("segment --model both three.png --no-overlay").ok().says(&["three.mask.png"]);
    host.jrun("depth --model both three.png").fails(&["use `jrun predict`"]);
    host.jrun("infer --model both three.png").fails(&["use `jrun predict`"]);

    let ran = host.jdeploy("run local three.png --out-dir out --json").ok().board();
    assert_eq!(ran["results"][0]["stages"]["colors"]["mask"], "out/three.colors.mask.png");
    assert!(host.path("out/three.colors.mask.png").is_file() && host.path("out/three.overlay.png").is_file());
    let timed = &host.jdeploy("bench local --input three.png --json").ok().board()["results"][0];
    assert_eq!(
        timed["networks"].as_array().unwrap().iter().map(|own| &own["inputs"]).collect::<Vec<_>>(),
        [1, 3, 1]
    );
    host.jrun("verify --model both").says(&["self-test-cpu-shade"]);

    host.write(
        "fleet.toml",
        "[[deploy]]\nmodel = 'both.toml'\nname = 'fleet'\nboards = ['local']\nbackend = 'cpu'\n",
    );
    host.jdeploy("apply fleet.toml").ok();
    let answer = host.jrun("predict --model fleet three.png --no-overlay --json").ok().json();
    assert_eq!(shades(&answer["stages"]["squares"]), json!(["dark", "light", "dark"]));
}

#[test]
fn any_model_answers_as_a_pipeline_and_only_crops_can_be_saved() {
    let host = with_squares();
    let alone = host.jrun("predict --model shade.onnx three.png --backend cpu --json").ok().json();
    assert_eq!(alone["stages"]["shade"]["top"][0]["label"], "dark");
    host.jrun("predict --model finder.onnx three.png --crops c").exits(2).says(&["runs on crops"]);

    host.jrun("predict --model both.toml three.png --backend cpu --crops c").ok();
    let middle =
        |name: &str| Picture::open(&host.path(name), false).unwrap().0.pixels()[3 * 36..][..3].to_vec();
    assert_eq!([0, 1, 2].map(|place| middle(&format!("c/three.shade-{place}.png"))), [RED, PINK, GREEN]);
    host.write("c/three.shade-1.png", "mine");
    host.jrun("predict --model both.toml three.png --backend cpu --crops c").says(&["--overwrite"]);
    assert_eq!(host.read("c/three.shade-1.png"), b"mine");
}

#[test]
fn the_server_answers_with_a_pipeline_and_counts_each_stage() {
    let host = with_squares();
    host.write("both.toml", format!("{PIPELINE}classes = ['red']\n"));
    host.jdeploy("push both.toml local --backend cpu").ok();
    let server = Server::start(&host, "");
    let picture = host.read("three.png");
    let expected = json!(["dark", "light", null]);
    assert_eq!(shades(&server.post("/predict", &picture).json()["stages"]["squares"]), expected);
    assert_eq!(shades(&server.post("/detect", &picture).json()), expected);
    let view = server.post("/view", &picture).json();
    assert!(view["legend"][1]["label"].as_str().unwrap().contains("shade: light"), "{view}");
    assert_eq!(server.post("/depth", &picture).status, 400);
    let metrics = server.get("/metrics").text();
    let count = |line: &str| {
        metrics.lines().find_map(|own| own.strip_prefix(line)).unwrap_or_else(|| panic!("{metrics}"))
    };
    assert_eq!(
        count("jrun_stage_skipped_total{reason=\"class\",stage=\"shade\"} ").parse::<u64>().unwrap(),
        3
    );
    // The server warms up on a photo, which has red cells too.
    assert!(count("jrun_stage_inputs_total{stage=\"shade\"} ").parse::<u64>().unwrap() >= 6);
}

#[test]
fn each_camera_of_a_server_has_its_own_state() {
    let Some(_) = testkit::program("gst-launch-1.0", "gstreamer1.0-tools") else { return };
    let host = with_squares();
    let cameras = [255, 51].map(|level: u8| {
        host.write(
            &format!("{level}.png"),
            Picture::new(8, 8, [level, 0, 0].repeat(64)).unwrap().png().unwrap(),
        );
        format!(
            "--source=gst:filesrc location={level}.png ! pngdec ! videoconvert ! imagefreeze is-live=true"
        )
    });
    let server =
        Server::start_with(&host, &["--model=counter.onnx", "--backend=cpu", &cameras[0], &cameras[1]]);
    for (source, red) in [1.0, 0.2].into_iter().enumerate() {
        wait_for("20 frames", || {
            let reply = server.get(&format!("/sources/{source}/live"));
            let answer = if reply.status == 200 { reply.json() } else { return false };
            // The output holds the sum of the red so far, and the number of frames.
            let [sum, frames] = ["min", "max"].map(|key| answer["outputs"][0][key].as_f64().unwrap());
            assert!((sum / frames - red).abs() < 1e-3, "{answer}");
            frames >= 20.0
        });
    }
}

#[test]
fn tiles_work_with_tracks_scores_and_the_server() {
    let host = with_squares();
    let is_red = |at: usize| (48..56).contains(&(at % 80)) && (24..32).contains(&(at / 80));
    let small =
        Picture::new(80, 56, (0..80 * 56).flat_map(|at| if is_red(at) { RED } else { [0; 3] }).collect())
            .unwrap();
    ["images", "labels"].iter().for_each(|folder| std::fs::create_dir(host.path(folder)).unwrap());
    for name in ["1", "2"] {
        host.write(&format!("images/{name}.png"), small.png().unwrap());
        host.write(&format!("labels/{name}.txt"), format!("0 0.65 0.5 0.1 {}", 8.0 / 56.0));
    }
    host.jdeploy("push finder.onnx local --backend cpu").ok();
    let score = |flags: &str| {
        host.jrun(&format!("detect images --truth labels --no-overlay --json {flags}")).ok().lines()[2]["map"]
            .as_f64()
    };
    assert!(score("") < Some(0.5) && score("--tiles") > Some(0.99));
    let tracked = host.jrun("detect images --tiles --track --no-overlay --json").ok().lines();
    assert_eq!(tracked.iter().map(|answer| &answer["detections"][0]["track"]).collect::<Vec<_>>(), [1, 1]);
    host.jdeploy("push finder.onnx local --backend cpu --tiles").ok().says(&["tiles of 32x32"]);
    let served = Server::start(&host, "").post("/detect", &small.png().unwrap()).json();
    assert_eq!(served["detections"][0]["box"], json!([48.0, 24.0, 56.0, 32.0]));
    host.jrun("classify --model shade.onnx three.png --tiles").fails(&["`tiles` has no effect"]);
}

#[test]
fn each_stage_has_its_own_backend_precision_and_batches() {
    let Some(gpu) = Emulator::new(XAVIER) else { return };
    let host = with_squares().on(&gpu);
    let scene = "[[stage]]\nname = 'scene'\nmodel = 'shade.onnx'\nbackend = 'cpu'";
    host.write("both.toml", format!("{PIPELINE}precision = 'fp32'\n{scene}"));
    let stages = &host.jdeploy("push both.toml local --json").ok().board()["stages"];
    let place =
        |stage: &str| json!([stages[stage]["backend"], stages[stage]["precision"], stages[stage]["batches"]]);
    assert_eq!(
        ["squares", "shade", "scene"].map(place),
        [json!(["cudnn", "fp16", [1]]), json!(["cudnn", "fp32", [1, 4, 16]]), json!(["cpu", "fp32", [1]])]
    );
    assert_eq!(predict(&host), json!(["dark", "light", "dark"]));
    host.jdeploy("status local").ok().says(&["cudnn fp16, cudnn fp32, cpu fp32"]);

    // A lost plan of one batch size is made and checked again.
    let verdict: Value = serde_json::from_slice(
        &std::fs::read(host.store("models/both/current/stage-1.verdict.json")).unwrap(),
    )
    .unwrap();
    std::fs::remove_file(host.store("cache").join(verdict["batches"][1]["artefact"].as_str().unwrap()))
        .unwrap();
    host.jrun("predict three.png --no-overlay").ok().says(&["preparing `shade` again"]);
    host.jrun("predict three.png --no-overlay").ok().lacks("preparing");
}

#[test]
fn a_later_stage_is_checked_though_the_check_picture_holds_no_object() {
    let Some(gpu) = Emulator::new(NANO) else { return };
    let host = with_squares().on(&gpu);
    // No cell of this picture is red enough to be a square.
    host.write("dull.png", Picture::new(40, 40, [130, 0, 0].repeat(1600)).unwrap().png().unwrap());
    // Only crops go through this line of `warp.cu`.
    let wrong = host
        .with("JRUN_HOME", "other")
        .with("EMULATOR_MISCOMPILE", "uncovered + sums.levels[c] *=>99 + sums.levels[c] *");
    wrong
        .jdeploy("push both.toml local --check-image dull.png")
        .fails(&["stage `shade`", "nothing was deployed"]);
    let stages = &host.jdeploy("push both.toml local --check-image dull.png --json").ok().board()["stages"];
    assert_eq!(stages["shade"]["checks"].as_array().unwrap().len(), 2);
}

/// Runs one check of tests/python/gpu/pipelines.py on the CPU, with the third parties' `files` that it reads.
fn known_answers(check: &str, files: &[&str]) {
    check_on_the_cpu("gpu.pipelines", check, files);
}

/// The same for the checks of any Python `module`.
fn check_on_the_cpu(module: &str, check: &str, files: &[&str]) {
    let Some((mut python, host)) = testkit::python().zip(Host::new().with_models(files)) else { return };
    let models = host.path("models").canonicalize().unwrap();
    python.env("PYTHONPATH", testkit::checkout("tests/python")).args(["-m", module]);
    println!("{}", testkit::run(python.arg(binary("jrun").parent().unwrap()).arg(models).arg(check)));
}

const PORTRAITS: [&str; 3] = ["../data/faces/a1.jpg", "../data/faces/a2.jpg", "../data/faces/b.jpg"];

#[test]
fn plates_are_read_upright_and_turned() {
    known_answers(
        "plates",
        &[
            "cascades/plate/yolov5plate.onnx",
            "cascades/plate/plate_recognition_color.onnx",
            "cascades/plate/characters.txt",
            "../data/plates/ccpd_0.jpg",
            "../data/plates/ccpd_1.jpg",
            "../data/plates/ccpd_2.jpg",
            "../data/plates/ccpd_3.jpg",
            "../data/plates/ccpd_4.jpg",
        ],
    );
}

#[test]
fn long_lines_of_text_are_read() {
    known_answers(
        "text",
        &[
            "cascades/text/ch_PP-OCRv4_det_infer.onnx",
            "cascades/text/ch_PP-OCRv4_rec_infer.onnx",
            "../data/text/page.png",
        ],
    );
}

#[test]
fn a_face_mesh_lies_on_the_face() {
    let models = ["cascades/face/face_detection_short_range.onnx", "cascades/face/face_landmark.onnx"];
    known_answers("mesh", &[&models[..], &PORTRAITS].concat());
}

#[test]
fn aligned_faces_tell_people_apart() {
    let models = ["yunet_n_320.onnx", "cascades/face/mobilefacenet.onnx"];
    known_answers("faces", &[&models[..], &PORTRAITS].concat());
}

#[test]
fn hands_are_found_in_turned_crops() {
    known_answers(
        "hands",
        &[
            "cascades/hand/palm_detection_lite.onnx",
            "cascades/hand/hand_landmark_lite.onnx",
            "../coco/val/000000547336.jpg",
            "../coco/val/000000160012.jpg",
            "../coco/val/000000005001.jpg",
        ],
    );
}

#[test]
fn people_get_their_vectors_beside_a_depth_map() {
    known_answers(
        "people",
        &[
            "yolo26n_640_fp32.onnx",
            "osnet_x0_25.onnx",
            "tcmonodepth_192x320.onnx",
            "../coco/val/000000005001.jpg",
        ],
    );
}

#[test]
fn a_recurrent_graph_matches_onnx_runtime_on_two_streams() {
    known_answers("recurrent", &[]);
}

#[test]
fn a_stereo_network_finds_the_true_disparity() {
    check_on_the_cpu(
        "gpu.robots",
        "hitnet",
        &[
            "cascades/stereo/hitnet_1x240x320_model_float32.onnx",
            "../data/stereo/motorcycle_left.png",
            "../data/stereo/motorcycle_right.png",
            "../data/stereo/motorcycle_disp.npz",
        ],
    );
}

#[test]
fn a_trained_lstm_tells_gestures_apart() {
    check_on_the_cpu("gpu.robots", "gestures", &["cascades/recurrent/point_history_classifier_lstm.onnx"]);
}
