//! Models, truth files and folders that are easy to misread with no error. `tests/data/fixtures/readings` holds them.

use graph::export::{self, Format};
use graph::{Binary, Builder, DType, Element, Op, Port, Tensor, ValueId, Window};
use jdeploy_tests::{Host, Outcome};
use serde_json::Value;
use testkit::emulator::{Emulator, ORIN};

/// A machine whose working folder holds the fixtures of `case`.
fn with(case: &str) -> Host {
    let (host, files) = (Host::new(), testkit::checkout(&format!("tests/data/fixtures/readings/{case}/.")));
    std::fs::remove_file(host.path("photos")).unwrap();
    Outcome::of(host.command("cp").arg("-R").arg(files).arg(".")).ok();
    host
}

fn ask(host: &Host, words: &str) -> Outcome {
    host.jrun(&format!("{words} --backend cpu --json"))
}

#[track_caller]
fn assert_top(answer: &Value, id: u64, probability: f64) {
    let top = &answer["top"][0];
    assert!(
        top["id"] == id && (top["probability"].as_f64().unwrap() - probability).abs() < 0.001,
        "{answer}"
    );
}

#[test]
fn probabilities_are_known_by_their_range_and_stay_so_in_a_release() {
    let host = with("probability-read-as-logit");
    for model in ["averaged", "times255"] {
        host.jdeploy(&format!("push {model}.onnx local --task segment --preset unit --backend cpu")).ok();
        let classes =
            ask(&host, &format!("segment quarter.png --model {model}")).ok().json()["classes"].clone();
        assert!(
            classes[1]["id"] == 1 && (classes[1]["share"].as_f64().unwrap() - 0.25).abs() < 0.01,
            "{model}: {classes}"
        );
    }
    assert_top(
        &ask(&host, "classify red.png --model spelt_classes.onnx --preset unit").ok().json(),
        1,
        0.993,
    );
}

#[test]
fn a_graph_that_normalises_is_given_the_units_of_its_mean() {
    let host = Host::new();
    for (steps, std) in [
        ([(Binary::Sub, 0.485), (Binary::Div, 0.229)], 255.0),
        ([(Binary::Mul, 2.0), (Binary::Sub, 1.0)], 255.0),
        ([(Binary::Sub, 123.7), (Binary::Div, 58.4)], 1.0),
        ([(Binary::Div, 255.0), (Binary::Sub, 0.5)], 1.0),
    ] {
        let mut net = Builder::default();
        let x = net.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, 8, 8] });
        let y =
            steps.into_iter().fold(x, |y, (function, number)| net.with_number(function, y, number).unwrap());
        net.output("y", Element::Float32, y);
        host.write("m.onnx", export::write(&net.finish(), Format::STORED).bytes);
        let facts = host.jdeploy("inspect m.onnx --json").ok().json();
        let input = &facts["preprocessing"];
        assert!(input["mean"][0] == 0.0 && input["std"][0] == std && facts["guessed"] == false, "{facts}");
    }
}

#[test]
fn a_classifier_is_cropped_as_it_was_evaluated() {
    let host = with("ultralytics-cls-fit");
    assert_top(&ask(&host, "classify wide.png --model m.onnx").ok().json(), 0, 0.999);
    assert_top(&ask(&host, "classify wide.png --model m.onnx --fit stretch").ok().json(), 2, 0.876);

    let host = with("eval-crop");
    let classify = |flags: &str| {
        ask(&host, &format!("classify framed.png --model m.onnx --preset unit --scores logits {flags}"))
    };
    for (flags, id) in
        [("--fit crop", 1), ("--fit crop --crop-fraction 0.875", 0), ("--crop-fraction 0.875", 0)]
    {
        assert_eq!(classify(flags).ok().json()["top"][0]["id"], id, "{flags}");
    }
    classify("--crop-fraction 87.5").fails(&["from 0.1 to 1"]);
    host.jdeploy("push m.onnx local --preset unit --scores logits --crop-fraction 0.875 --backend cpu").ok();
    assert_eq!(ask(&host, "classify framed.png").ok().json()["top"][0]["id"], 0);
}

#[test]
fn white_in_true_masks_is_class_1_unless_any_of_them_holds_a_1() {
    let host = with("truth-0-255");
    let score = |pictures: &str| {
        ask(&host, &format!("segment {pictures} --truth truth --model m.onnx --preset unit"))
            .ok()
            .lines()
            .pop()
            .unwrap()
    };
    assert_eq!(score("p.png")["mean_iou"], 0.375);
    std::fs::copy(host.path("p.png"), host.path("q.png")).unwrap();
    let (width, height) = image::image_dimensions(host.path("p.png")).unwrap();
    image::GrayImage::from_fn(width, height, |_, y| image::Luma([u8::from(y < height / 4)]))
        .save(host.path("truth/q.png"))
        .unwrap();
    assert_eq!(score("p.png q.png")["classes"][0]["iou"], 6.0 / 7.0);
}

#[test]
fn classes_that_are_named_by_numbers_are_scored_by_name_or_the_doubt_is_named() {
    let host = with("truth-numeric-labels");
    let score = |pictures: &str| {
        ask(
            &host,
            &format!(
                "classify {pictures} --labels labels.txt --truth truth.txt --model m.onnx --preset unit --scores logits"
            ),
        )
    };
    assert_eq!(score("p0.png p1.png p2.png").ok().lines()[3]["top1"], 1.0);
    score("p0.png p1.png").fails(&["could be labels or IDs"]);
    host.write("truth.txt", "p0.png 0\np1.png 1\np2.png 2\n");
    assert_eq!(score("p0.png p1.png p2.png").ok().lines()[3]["top1"], 1.0);
}

#[test]
fn a_folders_pictures_are_found_by_their_content_and_the_rest_is_named() {
    let host = with("folder-skips-photos");
    ["photos/a.txt", "photos/b.txt"].iter().for_each(|name| host.write(name, "0 0.5 0.5 1 1\n"));
    let answers = ask(&host, "classify photos --model m.onnx --preset unit --scores logits").ok();
    assert_eq!(answers.says(&["skipped 3 files", "`d.HEIC`", "`a.txt` and 1 more"]).lines().len(), 3);
}

/// The share of each class in the mask that `words` give, to three places.
#[track_caller]
fn shares(host: &Host, words: &str) -> Vec<(u64, f64)> {
    let classes = ask(host, &format!("segment {words}")).ok().json()["classes"].clone();
    let each = |class: &Value| {
        (class["id"].as_u64().unwrap(), (class["share"].as_f64().unwrap() * 1e3).round() / 1e3)
    };
    let mut shares: Vec<_> = classes.as_array().unwrap().iter().map(each).collect();
    shares.sort_by_key(|(id, _)| *id);
    shares
}

#[test]
fn a_sigmoid_for_each_class_leaves_pixels_with_no_class() {
    let host = with("multilabel-mask");
    let right = [(0, 0.063), (1, 0.063)];
    let push = "push m.onnx local --preset unit --labels labels.txt --precision fp32";
    host.jdeploy(push).ok().lacks("one class everywhere");
    assert_eq!(shares(&host, "p.png --out-dir first"), right);
    assert_eq!(shares(&host, "p.png --model m.onnx --preset unit --scores probabilities")[0], (0, 0.938));
    // A class that is found where the truth has none counts against the model.
    std::fs::create_dir(host.path("truth")).unwrap();
    image::GrayImage::from_pixel(32, 32, image::Luma([255])).save(host.path("truth/p.png")).unwrap();
    assert_eq!(ask(&host, "segment p.png --truth truth").ok().lines()[1]["mean_iou"], 0.0);
    assert_eq!(ask(&host, "segment p.png --truth first").ok().lines()[1]["mean_iou"], 1.0);
    let Some(gpu) = Emulator::new(ORIN) else { return };
    host.on(&gpu).jdeploy(push).ok().says(&["on cudnn fp32", "100.00% of mask pixels equal"]);
}

#[test]
fn multilabel_logits_get_a_sigmoid_each() {
    let host = with("multilabel-logits");
    host.jdeploy("push logits.onnx local --preset unit").exits(2).says(&["--scores multilabel"]);
    for flags in [
        "logits.onnx --scores multilabel",
        "sigmoid.onnx --scores multilabel",
        "sigmoid.onnx --task classify",
    ] {
        host.jdeploy(&format!("push {flags} local --name m --replace --preset unit --backend cpu")).ok();
        let top = ask(&host, "classify both.png").ok().json()["top"].clone();
        let percent = [0, 1, 2].map(|at| (top[at]["probability"].as_f64().unwrap() * 1e3).round() / 10.0);
        assert_eq!(percent, [99.3, 99.3, 0.7], "{flags}");
    }
}

#[test]
fn a_thermal_picture_keeps_its_values_for_a_model_that_wants_them() {
    let host = with("thermal-14-bit");
    let quarter = [(0, 0.75), (1, 0.25)];
    host.jdeploy("push m.onnx local --mean 8045 --std 100 --scores logits --backend cpu")
        .ok()
        .lacks("one class everywhere");
    assert_eq!(shares(&host, "raw14.tiff"), quarter);
    host.shell("~/.local/bin/jrun verify").ok();
    image::open(host.path("raw14.tiff")).unwrap().save(host.path("raw14.png")).unwrap();
    assert_eq!(shares(&host, "raw14.png"), quarter);
    host.write("frame", image::open(host.path("raw14.tiff")).unwrap().as_bytes());
    let piped =
        host.shell("~/.local/bin/jrun segment - --frame 80x60 --pixels gray16 --json <frame").ok().json();
    assert_eq!(piped["classes"][1]["share"], 0.25);
    ask(&host, "segment red.png").fails(&["it has 8 bits, and the model is set up for 16-bit"]);
    ask(&host, "segment raw14.tiff --model m.onnx --preset unit --scores logits")
        .fails(&["between 8000 and 8090", "`--deep-pixels keep`"]);
    assert_eq!(shares(&host, "celsius.tiff --model m.onnx --mean 28 --std 8 --scores logits"), quarter);
    let Some(gpu) = Emulator::new(ORIN) else { return };
    let on_gpu = host.on(&gpu);
    on_gpu
        .jdeploy("push m.onnx local --mean 28 --std 8 --scores logits --check-image celsius.tiff")
        .ok()
        .says(&["on cudnn"]);
    assert_eq!(on_gpu.jrun("segment celsius.tiff --json").ok().json()["classes"][1]["share"], 0.25);
}

#[test]
fn a_flattened_mask_is_no_detector_and_a_name_decides_nothing() {
    let host = with("not-a-detector");
    host.jdeploy("push flat.onnx local --preset unit --backend cpu").ok();
    for flags in ["", "--model flat.onnx --preset unit --output-layout nhwc"] {
        ask(&host, &format!("segment quarter.png {flags}")).ok();
        let mask = image::open(host.path("quarter.mask.png")).unwrap().into_rgb8();
        let (right, bottom) = (mask.width() - 1, mask.height() - 1);
        let marked =
            [(0, 0), (right, 0), (0, bottom), (right, bottom)].map(|(x, y)| mask[(x, y)].0 != [0; 3]);
        assert_eq!(marked, [true, false, false, false], "{flags}");
    }
    host.write("named.onnx", red_map("box_detection", |_, red| red));
    assert_eq!(host.jdeploy("inspect named.onnx --json").ok().json()["task"], "segment");
}

/// A model whose output is `then` of the red of each pixel.
fn red_map(name: &str, then: impl FnOnce(&mut Builder, ValueId) -> ValueId) -> Vec<u8> {
    let mut net = Builder::default();
    let x = net.input(Port { name: "x".into(), element: Element::Float32, shape: vec![1, 3, 8, 8] });
    let [weights, bias] = [Tensor::new([1, 3, 1, 1], vec![1.0, 0.0, 0.0]), Tensor::new([1], vec![0.0])]
        .map(|own| net.tensor(own));
    let red = net.push(Op::Conv { window: Window::dense([1, 1]), groups: 1 }, &[x, weights, bias]).unwrap();
    let y = then(&mut net, red);
    net.output(name, Element::Float32, y);
    export::write(&net.finish(), Format::STORED).bytes
}

#[test]
fn a_map_of_one_class_takes_one_name_and_may_be_0_and_255() {
    let host = Host::new();
    host.write("one.txt", "crack\n");
    for factor in [None, Some(255.0)] {
        let decide = |net: &mut Builder, red| {
            let yes = net.with_number(Binary::Greater, red, 0.5).unwrap();
            let yes = net.cast(yes, DType::Float);
            factor.map_or(yes, |factor| net.with_number(Binary::Mul, yes, factor).unwrap())
        };
        host.write("m.onnx", red_map("y", decide));
        for (picture, label) in [("red", "crack"), ("dim", "background")] {
            let answer =
                ask(&host, &format!("segment {picture}.png --model m.onnx --preset unit --labels one.txt"));
            assert_eq!(answer.ok().json()["classes"][0]["label"], label, "{factor:?}");
        }
    }
}

#[test]
fn custom_visions_names_become_labels() {
    let host = with("custom-vision");
    host.jdeploy("push m.onnx local --backend cpu --verbose").ok().says(&[
        "class names from the file's metadata",
        "from the file's metadata: preset, channels, labels",
    ]);
    let answer = ask(&host, "classify red.png").ok().json();
    assert_top(&answer, 0, 0.999);
    assert_eq!(answer["top"][0]["label"], "red");
}

#[test]
fn files_from_onnx_runtime_answer_as_their_source_or_point_to_it() {
    let host = with("ort-made");
    let classify = |model: &str| {
        ask(&host, &format!("classify red.png --model {model}.onnx --preset unit --scores logits"))
    };
    // These are ONNX Runtime's own answers.
    for (model, probability) in
        [("float", 0.5919), ("basic", 0.5919), ("extended", 0.5919), ("qdq", 0.5827), ("qoperator", 0.5932)]
    {
        assert_top(&classify(model).ok().json(), 3, probability);
    }
    assert_eq!(classify("dynamic").ok().says(&["runs in floats"]).json()["top"][0]["id"], 3);
    classify("all").fails(&["use the file from before"]);
}

#[test]
fn labels_come_from_yaml_and_from_deepstream() {
    let host = with("labels-yaml");
    for file in ["data.yaml", "three.yaml", "deepstream.txt"] {
        let answer = ask(
            &host,
            &format!("classify red.png --model m.onnx --preset unit --scores logits --labels {file}"),
        )
        .ok()
        .json();
        assert_eq!(answer["top"][0]["label"], "red", "{file}");
    }
}

#[test]
fn each_kind_of_tiff_is_read_or_named() {
    let host = with("tiff-kinds");
    let outcome = ask(
        &host,
        "classify big.tiff float.tiff grey_alpha.tiff jpeg.tiff palette.tiff --model m.onnx --preset unit --scores logits",
    );
    let answers =
        outcome.fails(&["a TIFF in YCbCr, as JPEG compression", "a TIFF with a palette", "2 of 5"]).lines();
    assert_eq!(answers[0]["top"][0]["id"], 0);
    // The other two are the same grey.
    assert_top(&answers[1], 0, 1.0 / 3.0);
    assert_top(&answers[2], 0, 1.0 / 3.0);
}

#[test]
fn truth_from_a_spreadsheet_scores_as_plain_lines_do() {
    let host = with("truth-numeric-labels");
    host.write("labels.txt", "red\ngreen, dark\nblue\n");
    let score = |text: &str| {
        host.write("t.csv", text);
        ask(
            &host,
            "classify p0.png p1.png p2.png --labels labels.txt --truth t.csv --model m.onnx --preset unit --scores logits",
        )
    };
    for text in [
        "p0.png,red\np1.png,green, dark\np2.png,red\n",
        "\u{feff}file,label\r\np0.png,red\r\np1.png,\"green, dark\"\r\np2.png,red\r\n,\r\n",
        "Bild;Klasse;Notiz\np0.png;red;gut\np1.png;green, dark;\np2.png;red;unscharf\n",
        ",image,target,fold\n0,p0.png,0.0,1\n1,p1.png,1.0,1\n2,p2.png,0.0,2\n",
        "sep=;\nLight tests\nDate;May\n\nfile;label\np0.png;red\n  \np1.png;1\np2.png;red\n",
        "Light tests,\nfile,answer\np0.png,0\np1.png,1\np2.png,0\n",
        "class\tpath\n0\t.\\p0.png\n1\t.\\p1.png\n0\t.\\p2.png\n",
    ] {
        assert_eq!(score(text).ok().lines()[3]["top1"], 2.0 / 3.0, "{text}");
    }
    score("file,a,b\np0.png,0,1\np1.png,1,1\np2.png,2,1\n")
        .fails(&["several of its columns", "heading `label`"]);
    score("file,label\np0.png,red\np1.png,gren\np2.png,red\n").fails(&["line 3 has `gren`"]);
    score("file,label\np0.png,\np1.png,\np2.png,\n").fails(&["column `label` is empty"]);
    for (label, truth) in [("gr\u{fc}n", "gru\u{308}n"), ("gru\u{308}n", "gr\u{fc}n")] {
        host.write("labels.txt", format!("red\n{label}\nblue\n"));
        assert_eq!(
            score(&format!("p0.png red\np1.png {truth}\np2.png red\n")).ok().lines()[3]["top1"],
            2.0 / 3.0
        );
    }
}

#[test]
fn a_run_is_never_scored_against_its_own_earlier_output() {
    let host = with("truth-0-255");
    let segment = |flags: &str| ask(&host, &format!("segment p.png --model m.onnx --preset unit {flags}"));
    segment("").ok();
    segment("--truth .").fails(&["its own earlier output"]);
    segment("--truth . --out-dir second").ok().says(&["an earlier run's output"]);
    segment("--out-dir truth").ok();
    assert_eq!(segment("--truth truth --out-dir truth").ok().lines()[1]["mean_iou"], 0.375);
}

#[test]
fn jdeploy_run_scores_a_folder_from_the_host() {
    let host = with("truth-0-255");
    host.shell("mkdir -p 'my set/deep' truth/deep && cp p.png 'my set' && cp p.png 'my set/deep' && cp truth/p.png truth/deep").ok();
    host.jdeploy("push m.onnx local --preset unit --scores logits --backend cpu").ok();
    let run = |flags: &str| Outcome::of(host.jdeploy_command(&format!("run local -r {flags}")).arg("my set"));
    let board = run("--truth truth --out-dir out --json").ok().board();
    assert!(board["scores"]["mean_iou"] == 0.375 && board["scores"]["pictures"] == 2, "{board}");
    assert!(
        board["results"][0]["input"] == "my set/deep/p.png" && host.path("out/deep/p.mask.png").is_file()
    );
    run("--truth truth").ok().says(&["mean_iou  0.375"]);
    run("--truth out --out-dir out").fails(&["its own earlier output"]);

    let host = with("truth-numeric-labels");
    host.jdeploy("push m.onnx local --preset unit --scores logits --labels labels.txt --backend cpu").ok();
    assert_eq!(
        host.jdeploy("run local p0.png p1.png p2.png --truth truth.txt --json").ok().board()["scores"]["top1"],
        1.0
    );
}
