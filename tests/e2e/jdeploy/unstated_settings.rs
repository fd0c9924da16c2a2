//! Nothing answers on a setting that is neither stated nor shown.

use std::fs;

use jdeploy_tests::known::{self, assert_near};
use jdeploy_tests::{Host, models};
use serde_json::json;

use crate::detectors::with_onnx;
use crate::ground_truth_files::with_report;

/// Types `line` on a real terminal, gives each of `answers` to a question, and gives all that the terminal showed.
fn on_terminal(host: &Host, program: &str, line: &str, answers: &[&str]) -> (bool, String) {
    let line = format!("{} {line}", host.program(program).display());
    let mut script = host.command("timeout");
    script.args(["120", "script", "-qec", &line, "/dev/null"]).env("SHELL", "/bin/sh").env("TERM", "xterm");
    let dialogue: Vec<_> = answers.iter().map(|&answer| ("or nothing to stop: ", answer)).collect();
    testkit::terminal::converse(&mut script, &dialogue)
}

#[test]
fn a_script_is_stopped_with_the_flags_and_nothing_has_changed() {
    let host = with_report("no-ground");
    host.jdeploy("push lineardepth.onnx local")
        .exits(2)
        .says(&["--task segment", "--task depth"])
        .lacks("--preset");
    host.write("fleet.toml", "[[deploy]]\nmodel = 'logits.onnx'\nboards = ['local']\ntask = 'classify'\n");
    for outcome in [
        host.jdeploy("push logits.onnx local --task classify"),
        host.jdeploy("bundle logits.onnx -o m.tar --task classify"),
        host.jdeploy("quantize logits.onnx -o q.onnx --calibrate photos --task classify"),
        host.jdeploy("apply fleet.toml"),
        host.jrun("classify both.png --model logits.onnx"),
        host.jrun("serve --model logits.onnx --listen 127.0.0.1:0"),
    ] {
        outcome.exits(2).says(&["--scores multilabel", "--preset unit", "--mean A,B,C"]);
    }
    assert!(!host.store("models").exists() && !host.path("logits.toml").exists());

    let top = host.jrun("classify both.png --model logits.onnx --preset unit --scores multilabel --json");
    let top = top.ok().json()["top"].clone();
    assert!((0..2).all(|at| top[at]["probability"].as_f64().unwrap() > 0.99), "{top}");
}

#[test]
fn commands_that_give_no_answer_never_ask() {
    let host = with_report("no-ground");
    let facts = host.jdeploy("inspect logits.onnx --json").ok().json();
    assert_eq!([&facts["task_guessed"], &facts["guessed"]], [true, true]);
    let subjects: Vec<_> =
        facts["questions"].as_array().unwrap().iter().map(|own| own["subject"].clone()).collect();
    assert_eq!(json!(subjects), json!(["task", "scores", "pixels"]));
    host.jrun("bench --model logits.onnx --runs 1 --backend cpu").ok();

    let tensor = graph::Tensor::new([1, 3, 8, 8], vec![0.5; 192]);
    host.write("x.npy", graph::npy::encode(&tensor, graph::Element::Float32));
    host.jrun("infer --input x.npy --model logits.onnx --backend cpu").ok();
    host.jdeploy("push logits.onnx local --task raw --backend cpu").exits(2).says(&["--preset unit"]);
    host.jdeploy("push logits.onnx local --task raw --backend cpu --check-input x.npy").ok();
    host.jrun("infer --input x.npy").ok();
    host.jrun("infer both.png").fails(&["takes tensors", "--preset"]);
    host.jrun("infer both.png --preset unit").ok();
}

#[test]
fn a_written_card_states_nothing_that_had_no_ground() {
    let host = with_report("no-ground");
    host.jdeploy("inspect logits.onnx --task classify --write-card logits.toml").ok();
    host.jdeploy("push logits.onnx local")
        .exits(2)
        .says(&["--scores logits", "--preset unit"])
        .lacks("--task");
    let card = fs::read_to_string(host.path("logits.toml")).unwrap();
    let card = card.replace("# scores = \"multilabel", "scores = \"multilabel");
    host.write("logits.toml", card.replacen("# preset = \"unit", "preset = \"unit", 1));
    host.jdeploy("push logits.onnx local --backend cpu").ok().says(&["RGB, mean 0,0,0, std 255,255,255"]);
}

#[test]
fn a_terminal_is_asked_once_and_the_answer_becomes_a_card() {
    let host = Host::new();
    host.write("m.onnx", models::colours(3, 16));
    let push = "push m.onnx local --backend cpu --scores logits";
    let (ok, shown) = on_terminal(&host, "jdeploy", push, &[""]);
    assert!(
        !ok && shown.contains("--preset unit")
            && !host.path("m.toml").exists()
            && !host.store("models").exists()
    );

    let (ok, shown) = on_terminal(&host, "jdeploy", push, &["what", "99", "2"]);
    assert!(
        ok && shown.contains("on a photo of a cat")
            && shown.contains("class 3")
            && shown.contains("saved in `m.toml`")
    );
    assert_eq!(fs::read_to_string(host.path("m.toml")).unwrap(), "preset = \"unit\"\n");
    assert_eq!(host.answer(""), 3);

    let (ok, shown) = on_terminal(&host, "jdeploy", push, &[]);
    assert!(ok && shown.contains("is unchanged and live") && !shown.contains("Which is it?"));
}

#[test]
fn an_answer_to_jrun_joins_the_card_that_is_there() {
    let host = with_report("outputs-dropped");
    host.write("two-heads.toml", "\u{feff}# mine\r\nthreshold = 0.6\r\n");
    let (ok, shown) = on_terminal(&host, "jrun", "detect p.png --model two-heads.onnx --no-overlay", &["1"]);
    assert!(ok && shown.contains("red at 16,16 to 32,32"));
    assert_eq!(
        fs::read_to_string(host.path("two-heads.toml")).unwrap(),
        "output = \"2731\"\n# mine\nthreshold = 0.6\n"
    );
}

#[test]
fn pixels_that_the_graph_would_normalise_again_are_refused() {
    let host = with_report("scaling-in-graph");
    host.jdeploy("push divides.onnx local --preset unit")
        .exits(2)
        .says(&["normalised twice", "--preset raw"]);
}

#[test]
fn each_pretrained_model_goes_live_with_its_own_pixel_values_or_names_them() {
    let models = [
        "squeezenet1.1_fp32",
        "squeezenet1.1_fp16",
        "squeezenet1.1_int8_qdq",
        "deeplabv3_mnv2_voc_257_nhwc",
        "tcmonodepth_192x320",
        "road_adas_0001_nhwc",
        "osnet_x0_25",
        "sinet_softmax_320",
    ];
    let Some(host) = with_onnx(&models) else { return };
    let push = |model: &str| host.jdeploy(&format!("push models/{model}.onnx local --backend cpu"));
    for model in ["squeezenet1.1_fp32", "squeezenet1.1_fp16"] {
        push(model).ok().says(&["BGR, mean 104,117,123, std 1,1,1"]);
        let top =
            host.jrun(&format!("classify photos/chelsea.png --model {model} --json")).ok().json()["top"][0]
                .clone();
        assert_eq!(top["label"], "Egyptian cat");
        assert_near(&top["probability"], known::answer("squeezenet/chelsea/probability"), 0.01);
    }
    push("deeplabv3_mnv2_voc_257_nhwc").ok().says(&["RGB, mean 127.5,127.5,127.5, std 127.5,127.5,127.5"]);
    let cat = host.jrun("segment photos/chelsea.png --json").ok().json()["classes"][0].clone();
    assert_eq!(cat["label"], "cat");
    assert_near(&cat["share"], known::answer("deeplabv3/chelsea/share"), 0.01);
    push("tcmonodepth_192x320").ok().says(&[
        "tcmonodepth_192x320: depth (",
        "RGB, mean 0,0,0, std 1,1,1",
        "from the graph",
    ]);

    push("squeezenet1.1_int8_qdq").exits(2).says(&["--preset caffe "]).lacks("--preset imagenet");
    push("road_adas_0001_nhwc").exits(2).says(&["--preset raw --channels bgr"]).lacks("--preset tf");
    push("osnet_x0_25").exits(2).says(&["--preset imagenet "]);
    push("sinet_softmax_320").exits(2).says(&["--mean A,B,C --std A,B,C"]);
}

#[test]
fn labelled_pictures_show_the_pixel_values() {
    let host = Host::new();
    // Its threshold lies between the two reds only if pixels run from 0 to 1.
    host.write("m.onnx", models::one_logit());
    fs::create_dir(host.path("set")).unwrap();
    for index in 0..16 {
        let red = |x: u32| if x < 4 + index / 2 { 140 } else { 115 };
        let picture = image::RgbImage::from_fn(16, 16, |x, _| image::Rgb([red(x), 0, 0]));
        let truth = image::GrayImage::from_fn(16, 16, |x, _| image::Luma([u8::from(red(x) > 128)]));
        picture.save(host.path(&format!("set/{index}.png"))).unwrap();
        truth.save(host.path(&format!("set/{index}.truth.png"))).unwrap();
    }
    let push = "push m.onnx local --backend cpu --task segment --scores logits";
    host.jdeploy(push).exits(2);
    let validated = host.jdeploy(&format!("{push} --validate set --truth set"));
    validated.ok().says(&["`--preset unit` scores clearly best", "mean IoU on 16 pictures is 1.0000"]);
}
