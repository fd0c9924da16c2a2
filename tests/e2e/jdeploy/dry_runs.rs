//! What `inspect` and `push --dry-run` foretell of a push.

use jdeploy_tests::Host;
use testkit::emulator::{Emulator, ORIN};

#[test]
fn inspect_fails_where_a_push_would_and_takes_its_flags() {
    let host = Host::new();
    let bands = testkit::folder::Folder::shaped(&[1, 5, 8, 8], &[1, 2]);
    std::fs::copy(bands.path("m.onnx"), host.path("bands.onnx")).unwrap();
    let refusals = [
        ("bands.onnx", "--task classify", 1, "neither 1 nor 3 channels"),
        ("v1.onnx", "--precision int8", 2, "not quantised"),
        ("v1.onnx", "--check-image absent.png", 1, "absent.png"),
    ];
    for (model, flags, status, why) in refusals {
        host.jdeploy(&format!("push {model} local {flags}")).exits(status).says(&[why]);
        host.jdeploy(&format!("inspect {model} {flags}")).exits(status).says(&[why]).lacks("JetPack");
    }
    host.jdeploy("inspect bands.onnx --task raw").ok().says(&["JetPack"]);
}

#[test]
fn a_dry_run_counts_the_other_models_on_the_board() {
    let host = Host::new();
    let foretold = host.jdeploy("inspect sample --json").ok().json()["needed_bytes"].clone();
    let alone = host.jdeploy("push sample local --dry-run --json").ok().board();
    assert_eq!(alone["memory"]["needed_bytes"], foretold["cpu"]);
    host.jdeploy("push sample local").ok();
    let memory = &host.jdeploy("push v1.onnx local --dry-run --json").ok().board()["memory"];
    assert_eq!(memory["other_models"]["sample"]["needed_bytes"], foretold["cpu"]);
    assert_eq!(memory["fits"], true);
    host.jdeploy("push v1.onnx local --dry-run").ok().says(&["is free", "`sample` needs about"]);
    host.jdeploy("push sample local --dry-run").ok().lacks("`sample` needs");

    let Some(gpu) = Emulator::new(ORIN) else { return };
    let on_gpu = Host::new().on(&gpu).jdeploy("push sample local --dry-run --json").ok().board();
    assert_eq!(on_gpu["memory"]["needed_bytes"], foretold["orin"]);
    assert!(foretold["orin"].as_u64() < foretold["cpu"].as_u64());
}

#[test]
fn the_memory_that_is_foretold_for_the_cpu_is_within_a_quarter_of_the_peak() {
    let models = [
        "yolo11n_320_fp32",
        "yolov8n_seg_320_fp32",
        "yolox_nano_416",
        "picodet_s_320",
        "yolov5n_640_fp16",
        "yolo26n_640_fp32",
    ];
    for model in &models[..testkit::rounds(1, models.len())] {
        let Some(file) = testkit::model(&format!("{model}.onnx")) else { return };
        let host = Host::new();
        std::os::unix::fs::symlink(file, host.path("m.onnx")).unwrap();
        let foretold =
            host.jdeploy("inspect m.onnx --json").ok().json()["needed_bytes"]["cpu"].as_f64().unwrap();
        host.jdeploy("push m.onnx local").ok();
        let peak = host.jrun("bench --runs 1 --json").ok().json()["peak_rss_mib"].as_f64().unwrap();
        let foretold = foretold / f64::from(1 << 20);
        println!("{model}: {foretold:.0} MiB foretold, and a peak of {peak:.0}");
        assert!((foretold / peak - 1.0).abs() <= 0.25);
    }
}
