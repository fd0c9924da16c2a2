//! The choice of backend and the check before the switch, on the emulated GPU.

use jdeploy_tests::{Host, Outcome, models, processes, tree, wait_for};
use testkit::emulator::{Emulator, Model, NANO, ORIN};
use testkit::tensorrt;

pub const BUILD: &str = "EMULATOR_TENSORRT_BUILD";

/// A machine with this GPU, and TensorRT of this major.
pub fn machine(model: Model, major: u32) -> Option<Host> {
    Some(Host::new().on(&tensorrt::install(&Emulator::new(model)?, major)))
}

/// Pushes version 1 as `m`.
pub fn push(host: &Host, flags: &str) -> Outcome {
    host.jdeploy(&format!("push v1.onnx local --name m {flags}"))
}

#[test]
fn each_tensorrt_is_chosen_and_answers() {
    for major in [7, 8, 10, 11] {
        let Some(host) = machine(ORIN, major) else { return };
        push(&host, "--verbose").ok().says(&[
            &format!("TensorRT {major}."),
            "is live, on tensorrt fp16",
            "relative error",
        ]);
        assert_eq!(host.jrun("segment red.png --json").says(&["\"tensorrt\"", "\"fp16\""]).class(), 1);
    }
}

#[test]
fn cudnn_serves_where_tensorrt_is_absent_or_unknown() {
    let Some(gpu) = Emulator::new(NANO) else { return };
    let hidden = Host::new().on(&gpu);
    let unknown = Host::new().on(&tensorrt::install(&gpu, 10)).with("EMULATOR_TENSORRT", "120000");
    for (host, reason) in [(hidden, "TensorRT is not installed"), (unknown, "TensorRT 12.0.0 is not")] {
        push(&host, "--backend tensorrt").fails(&[reason]);
        push(&host, "").ok().says(&[&format!("not tensorrt: {reason}"), "is live, on cudnn fp16"]);
        assert_eq!(host.answer(""), 1);
    }
}

#[test]
fn a_dry_run_shows_the_plan_and_changes_nothing() {
    let Some(host) = machine(Model { nvrtc: false, ..ORIN }, 10) else { return };
    let plan =
        ["try tensorrt fp16, then tensorrt fp32", "not cudnn: NVRTC is not installed", "nothing was changed"];
    push(&host, "--dry-run").ok().says(&plan);
    let plan = push(&host, "--dry-run --json --precision fp32").ok().board();
    assert_eq!((&plan["precision"], &plan["release"]), (&"fp32".into(), &serde_json::Value::Null));
    assert!(tree(&host.path("home")).is_empty());
}

#[test]
fn an_overflow_takes_fp32_unless_fp16_was_asked_for() {
    let Some(host) = machine(ORIN, 10) else { return };
    host.jdeploy("push v2.onnx local --name m").ok();
    let push = "push overflowing.onnx local --name m";
    let forced = host.jdeploy(&format!("{push} --backend tensorrt --precision fp16"));
    forced.fails(&["NaN or infinity", "--precision fp32", "release 1 of `m` stays live"]);
    assert_eq!(host.answer(""), 2);
    host.jdeploy(push).ok().says(&[
        "not tensorrt fp16",
        "NaN or infinity",
        "release 2 is live, on tensorrt fp32",
    ]);
    assert_eq!(host.answer(""), 1);
}

#[test]
fn our_kernels_keep_only_the_tensors_that_overflow_in_fp32() {
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let host = Host::new().on(&gpu);
    models::write(&host.path(""), "large", &models::overflowing_between_layers());
    host.jdeploy("push large.onnx local --name m").ok().says(&["tensors in fp32", "is live, on cudnn fp16"]);
    host.jrun("segment red.png --json").ok().lacks("preparing");
    assert_eq!(host.answer(""), 1);
}

#[test]
fn a_large_model_starts_from_its_packed_weights_until_its_file_changes() {
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let host = Host::new().on(&gpu);
    let classify = || host.jrun("classify red.png --model large.onnx --json").ok();
    for class in [1, 2] {
        models::write(&host.path(""), "large", &models::large_classifier(class));
        let answers = [classify().says(&["preparing"]), classify().lacks("preparing")];
        assert!(answers.iter().all(|answer| answer.json()["top"][0]["id"] == class));
    }
    let files = format!("{:?}", tree(&host.path("home")));
    assert_eq!([".weights", ".hash"].map(|ending| files.matches(ending).count()), [2, 2], "{files}");
}

#[test]
fn an_overflow_at_run_time_is_an_error_and_no_class() {
    let Some(host) = machine(ORIN, 10) else { return };
    host.jdeploy("push overflowing.onnx local --check-image dim.png").ok().says(&["tensorrt fp16"]);
    assert_eq!(host.jrun("segment dim.png --json").class(), 1);
    host.jrun("segment red.png").fails(&["NaN or infinity", "--precision fp32"]);
    assert!(!host.path("red.mask.png").exists());
    assert_eq!(host.answer("--precision fp32"), 1);
}

#[test]
fn a_backend_that_fails_in_any_way_gives_way_to_the_next() {
    for (fault, reason) in [
        ("fail", "not tensorrt fp32"),
        ("abort", "aborted while building"),
        ("kill", "workspace): probably out of memory"),
        ("out-of-memory", "memory"),
        ("wrong", "differs from the host's"),
    ] {
        let Some(host) = machine(NANO, 8) else { return };
        let host = host.with(BUILD, fault);
        push(&host, "").ok().says(&[reason, "is live, on cudnn fp16"]);
        let hint = if fault == "kill" { "add a swap file" } else { "--backend cpu" };
        push(&host, "--backend tensorrt").fails(&[
            "the tensorrt backend cannot",
            "release 1 of `m` stays live",
            hint,
        ]);
        assert_eq!(host.jrun("segment red.png --json").says(&["\"cudnn\""]).class(), 1);
    }
}

#[test]
fn a_hanging_builder_is_meek_and_is_given_up() {
    let Some(host) = machine(NANO, 8) else { return };
    // This compiles the kernels, which could outlast the time-out.
    push(&host, "--backend cudnn").ok();
    let child = host.with(BUILD, "hang").start("push v1.onnx local --name m --timeout 10 --verbose", "log");
    let log = || std::fs::read_to_string(host.path("log")).unwrap();
    wait_for("the build", || log().contains("building the TensorRT"));
    let read =
        |folder: &std::path::Path, file| std::fs::read_to_string(folder.join(file)).unwrap_or_default();
    let builder = processes(&host.path("home"))
        .into_iter()
        .find(|at| read(at, "cmdline").contains("\0trial\0"))
        .unwrap();
    assert_eq!(read(&builder, "oom_score_adj"), "1000\n");
    let nice: i32 = read(&builder, "stat").split(' ').nth(18).unwrap().parse().unwrap();
    assert!(nice >= 10, "{nice}");

    Outcome::from(child.wait_with_output().unwrap()).ok().says(&["is live, on cudnn fp16"]);
    assert!(log().contains("timed out after 10 s while building the TensorRT"), "{}", log());
    assert!(!log().contains("tensorrt fp32") && !builder.exists(), "{}", log());
}

#[test]
fn library_tactics_are_used_only_after_a_build_fails() {
    let Some(host) = machine(NANO, 8) else { return };
    push(&host, "--precision fp32").ok().lacks("tactics");
    push(&host.with(BUILD, "needs-libraries"), "")
        .ok()
        .says(&["again with cuDNN and cuBLAS tactics", "on tensorrt fp16"]);
}

#[test]
fn a_build_that_its_pool_starves_gets_all_memory() {
    let Some(host) = machine(ORIN, 10) else { return };
    push(&host.with(BUILD, "needs-pool"), "--backend tensorrt --precision fp16")
        .ok()
        .says(&["again with all available memory", "on tensorrt fp16"]);
}

#[test]
fn without_nvrtc_the_cpu_handles_the_pictures() {
    let Some(host) = machine(Model { nvrtc: false, ..ORIN }, 10) else { return };
    push(&host, "").ok().says(&["processed on the CPU", "NVRTC is not installed", "on tensorrt fp16"]);
    assert_eq!(host.answer(""), 1);
}

#[test]
fn an_unchecked_model_is_marked_as_one() {
    let Some(host) = machine(ORIN, 10) else { return };
    let push = "push foreign.onnx local --allow-unchecked";
    host.jdeploy(&format!("{push} --backend cpu")).fails(&["only TensorRT"]);
    host.jdeploy(push).ok().says(&["not checked", "on tensorrt fp32", "unchecked:"]);
    host.jdeploy("status local").ok().says(&["live, unchecked"]);
    assert_eq!(host.answer(""), 1);
}

#[test]
fn library_folders_are_kept_with_the_release() {
    let (Some(full), Some(bare)) =
        (Emulator::new(ORIN), Emulator::new(Model { cudnn: 0, nvrtc: false, ..ORIN }))
    else {
        return;
    };
    let host = Host::new().on(&bare);
    std::os::unix::fs::symlink(tensorrt::folder(&full, 10), host.path("trt")).unwrap();
    std::fs::create_dir(host.path("dnn")).unwrap();
    std::os::unix::fs::symlink(full.folder(), host.path("dnn/lib")).unwrap();
    push(&host, "").fails(&["--tensorrt-dir", "NVRTC is not installed"]);
    push(&host, "--tensorrt-dir /no/such --backend tensorrt").fails(&["/no/such", "--tensorrt-dir"]);
    for (flag, folder, backend) in [("--tensorrt-dir", "trt", "tensorrt"), ("--cudnn-dir", "dnn", "cudnn")] {
        push(&host, &format!("{flag} {}", host.path(folder).display()))
            .ok()
            .says(&[&format!("on {backend} fp16")]);
        assert_eq!(host.jrun("segment red.png --json").says(&[backend]).class(), 1);
    }
    push(&host, "--tensorrt-dir trt").exits(2).says(&["whole path"]);
}

#[test]
fn a_memory_limit_is_honoured_and_its_error_has_both_numbers() {
    let Some(host) = machine(ORIN, 10) else { return };
    for backend in ["tensorrt", "cudnn", "cpu"] {
        push(&host, &format!("--backend {backend} --memory-limit 2K")).fails(&[
            "is needed for",
            "free",
            "--memory-limit",
        ]);
        push(&host, &format!("--backend {backend} --memory-limit 25%")).ok();
        assert_eq!(host.answer(""), 1);
        host.jrun("segment red.png --memory-limit 2K").fails(&["is needed for", "free"]);
    }
    push(&host, "--memory-limit lots").exits(2).says(&["512M"]);
}

#[test]
fn a_call_that_never_returns_is_ended_and_named() {
    let Some(host) = machine(ORIN, 10) else { return };
    push(&host, "").ok();
    let hanging = |call: &str| host.with("EMULATOR_FAULT", format!("{call}=hang"));
    hanging("cuInit")
        .jrun("segment red.png --timeout 3")
        .fails(&["timed out after 3 s while starting the GPU"]);
    hanging("cuGraphLaunch")
        .jrun("segment red.png --timeout 3")
        .fails(&["timed out after 3 s while running the network"]);
    push(&hanging("cuInit"), "--timeout 3").fails(&["timed out after 3 s while loading the CUDA driver"]);
}

#[test]
fn a_bench_of_all_backends_passes_over_an_absent_one_and_fails_with_a_broken_one() {
    let Some(host) = machine(Model { nvrtc: false, ..ORIN }, 10) else { return };
    let bench = "bench --model v1.onnx --all-backends --frame 64x48 --runs 2";
    host.with(BUILD, "abort").jrun(bench).fails(&["the tensorrt backend failed", "cpu fp32"]);
    host.jrun(bench).ok().says(&["tensorrt fp16", "NVRTC is not installed\nhint: ", "cpu fp32"]);
}
