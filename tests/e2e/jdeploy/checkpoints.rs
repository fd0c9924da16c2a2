//! Checkpoints and names on the hub, which their own libraries export.

use std::process::Command;

use jdeploy_tests::{Host, binary};
use testkit::folder::Folder;
use vision::card::{Fit, Size};
use vision::geometry::spans;

/// The cases of `tests/python/checkpoints`. The first is the light one.
const CASES: [&str; 13] = [
    "resnet",
    "dinov2",
    "named_anywhere",
    "tasks",
    "swept",
    "clip",
    "faulty_folders",
    "faulty_files",
    "heads",
    "words",
    "shapes",
    "siglip",
    "detr",
];

/// What marks a file as a checkpoint of Ultralytics'.
const PICKLE: &str = "PK ultralytics.nn.tasks";

#[test]
fn a_checkpoint_goes_live_with_its_librarys_own_answers() {
    let Some(python) = testkit::tool("torch/bin/python", "torch") else { return };
    let Some(coco) = testkit::model("../coco/instances_val.json") else { return };
    let mut command = Command::new(python);
    command.current_dir(testkit::checkout("tests/python")).env("COCO_PICTURES", coco.with_file_name("val"));
    command.args(["-B", "-m", "checkpoints"]).arg(binary("jdeploy").with_file_name(""));
    println!("{}", testkit::run(command.args(&CASES[..testkit::rounds(1, CASES.len())])));
}

#[test]
fn a_missing_python_or_library_gets_the_commands_that_install_it() {
    let host = Host::new();
    host.write("best.pt", PICKLE);
    host.with("JDEPLOY_PYTHON", "/no/python")
        .jdeploy("push best.pt local")
        .fails(&["cannot export `best.pt`", "pip install ultralytics onnx"]);
    let Some(python) = testkit::tool("python/bin/python", "python") else { return };
    let host = host.with("JDEPLOY_PYTHON", &python);
    host.jdeploy("inspect best.pt").fails(&[&format!("{} -m pip install ultralytics", python.display())]);
    host.write("both.toml", "[[stage]]\nname = 'kind'\nmodel = 'hf:timm/resnet18.a1_in1k'\n");
    host.shell("mkdir site && mv both.toml site").ok();
    host.jdeploy("inspect site/both.toml").fails(&["-m pip install huggingface_hub"]);
    assert_eq!(host.shell("ls home/.cache/jdeploy/exports").ok().stdout, "");
}

#[test]
fn what_cannot_be_exported_is_refused_before_python_starts() {
    let host = Host::new().with("JDEPLOY_PYTHON", "/no/python");
    host.write("weights.pth", "PK collections.OrderedDict");
    host.write("best.pt", PICKLE);
    host.shell("mkdir bare && touch bare/model.safetensors").ok();
    host.jdeploy("push weights.pth local").fails(&["no checkpoint of Ultralytics'", "torch.onnx.export"]);
    host.jdeploy("push bare local").fails(&["no `config.json`"]);
    host.jdeploy("push hf:resnet18 local").exits(2).says(&["hf:OWNER/NAME"]);
    host.jdeploy("push best.pt local --words cat,,dog").exits(2).says(&["word 2"]);
    host.jdeploy("push best.pt local --words cat,cat").exits(2).says(&["`cat` twice"]);
    host.jdeploy("push v1.onnx local --words cat").exits(2).says(&["`words` are for a checkpoint"]);
    host.jrun("detect red.png --model best.pt").fails(&["only `jdeploy` can export"]);
}

#[test]
fn a_shorter_side_is_scaled_as_by_detrs_processor() {
    let folder = Folder::shaped(&[1, 3, 1333, 1333], &[1, 2]);
    let model = folder.load("fit = 'letterbox'\nanchor = 'top-left'\nshorter_side = 800").unwrap();
    let input = &model.interface.pictures().unwrap().input;
    // What transformers' `get_size_with_aspect_ratio` gives.
    for ([width, height], scaled) in [
        ([640, 480], [1066, 800]),
        ([427, 640], [800, 1199]),
        ([1920, 1080], [1333, 750]),
        ([500, 500], [800, 800]),
        ([333, 777], [571, 1333]),
    ] {
        let covered = spans(input, Size { width, height }).map(|span| span.covered());
        assert_eq!(covered, scaled.map(|len| [0, len]), "{width}x{height}");
    }
}

#[test]
fn ultralytics_stretches_a_picture_for_depth_and_adds_bars_for_classes() {
    for (task, channels, fit) in [("depth", 1, Fit::Stretch), ("semantic", 3, Fit::Letterbox)] {
        let folder = Folder::shaped(&[1, 3, 32, 32], &[1, channels, 32, 32]);
        folder.annotate("author", "Ultralytics");
        folder.annotate("task", task);
        assert_eq!(folder.load("").unwrap().interface.pictures().unwrap().input.fit, fit);
    }
}
