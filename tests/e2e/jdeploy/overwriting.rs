//! An output replaces only a file that an earlier run wrote.

use std::fs;

use jdeploy_tests::{Host, Outcome, models};

use crate::ground_truth_files::with_report;

/// Checks that `run`, given more flags, spares a user's `file`, and replaces its own.
#[track_caller]
fn spares(host: &Host, file: &str, run: impl Fn(&str) -> Outcome) {
    let refuses = |content: &[u8]| {
        host.write(file, content);
        let outcome = run("").says(&[file, "--overwrite"]);
        assert!(outcome.status != Some(0) && host.read(file) == content, "{outcome}");
    };
    refuses(b"the user's");
    run("--overwrite").ok();
    run("").ok();
    // The user corrects the output in place.
    let mut corrected = host.read(file);
    corrected[0] ^= 1;
    refuses(&corrected);
    fs::remove_file(host.path(file)).unwrap();
}

#[test]
fn labels_annotations_masks_and_maps_are_spared() {
    let host = with_report("truth-class-order");
    models::write(&host.path(""), "far", &models::depth());
    fs::create_dir(host.path("predicted")).unwrap();
    for (file, words) in [
        ("predicted/a.txt", "detect img --model m.onnx --no-overlay --yolo predicted"),
        ("roboflow.json", "detect img --model m.onnx --no-overlay --coco roboflow.json"),
        ("photo.jpg", "detect img/a.png --model m.onnx --overlay photo.jpg"),
        ("b.mask.png", "segment img --model sample"),
        ("b.depth.npy", "depth img --model far.onnx --task depth --preset unit --no-overlay"),
    ] {
        spares(&host, file, |more| host.jrun(&format!("{words} --backend cpu {more}")));
    }
}

#[test]
fn nothing_is_written_if_one_label_would_be_lost_even_an_empty_one() {
    let host = with_report("truth-class-order");
    host.shell("rm labels/a.txt labels/b.txt").ok();
    host.jrun("detect img --model m.onnx --backend cpu --yolo labels").exits(2).says(&["labels/c.txt"]);
    assert!(!host.path("labels/a.txt").exists() && !host.path("a.overlay.png").exists());
}

#[test]
fn jdeploy_run_spares_them_too() {
    let host = Host::new();
    host.jdeploy("push sample local --backend cpu").ok();
    spares(&host, "red.mask.png", |more| host.jdeploy(&format!("run local red.png {more}")));
    // Each program knows the other's outputs.
    host.jrun("segment red.png").ok();
    host.jdeploy("run local red.png").ok();
}

#[test]
fn a_copy_of_our_mask_is_ours_and_the_same_mask_from_another_program_is_not() {
    let (host, Some(mut python)) = (Host::new(), testkit::python()) else { return };
    let segment = || host.jrun("segment red.png --model sample --backend cpu --out-dir copy");
    host.jrun("segment red.png --model sample --backend cpu --out-dir out").ok();
    host.shell("cp -R out copy").ok();
    segment().ok();
    let save_again = "import sys, PIL.Image; PIL.Image.open(sys.argv[1]).copy().save(sys.argv[1])";
    testkit::run(python.args(["-c", save_again]).arg(host.path("copy/red.mask.png")));
    segment().exits(2).says(&["copy/red.mask.png"]);
}
