//! An export's folder as the model: its preprocessing, labels and open sizes.

use graph::{Op, Tensor, Window};
use jdeploy_tasks::Model;
use report::Result;
use vision::card::Rounding;
use vision::{Picture, Spec, catalog};

use testkit::folder::{Folder, HasRecipe, refused, settings};

/// Reads a folder with a classifier of 224x224 and these files.
fn load(files: &[(&str, &str)], flags: &str) -> Result<Model> {
    let folder = Folder::shaped(&[1, 3, 224, 224], &[1, 2]);
    files.iter().for_each(|(name, text)| folder.write(name, text));
    Model::read(Spec::find(&folder.path(""), &settings(flags), &catalog::offline)?)
}

fn processor(text: &str, flags: &str) -> Result<Model> {
    let config = r#"{"model_type": "vit", "id2label": {"1": "dog", "0": "cat"}}"#;
    load(&[("preprocessor_config.json", text), ("config.json", config)], flags)
}

#[test]
fn a_gap_or_a_stray_key_in_id2label_costs_no_other_class_its_name() {
    for (map, right) in [
        (r#"{"1": "dog"}"#, ["class 0", "dog"]),
        (r#"{"0": null, "1": "dog"}"#, ["class 0", "dog"]),
        (r#"{"0": "cat", "1": "dog", "note": "x"}"#, ["cat", "dog"]),
    ] {
        let model = load(&[("config.json", &format!(r#"{{"id2label": {map}}}"#))], "").unwrap();
        assert_eq!(model.interface.pictures().unwrap().labels, right);
    }
}

#[test]
fn a_processors_missing_keys_take_the_defaults_of_its_class() {
    const HALF: &str = "RGB, mean 127.5,127.5,127.5, std 127.5,127.5,127.5";
    for (text, right) in [
        (r#"{"size": 224}"#, format!("stretch to 224x224, {HALF}")),
        (
            r#"{"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224}"#,
            format!("crop to 224x224 (0.875 of the shorter side), bicubic resampling, {HALF}"),
        ),
        (
            r#"{"image_processor_type": "BitImageProcessorFast", "size": {"shortest_edge": 280}, "image_mean": 0.5, "image_std": 0.5}"#,
            format!("crop to 224x224 (0.8 of the shorter side), bicubic resampling, {HALF}"),
        ),
        (
            "\u{feff}{\"image_processor_type\": \"RTDetrImageProcessor\", \"image_mean\": [0.4, 0.4, 0.4], \"crop_size\": null}",
            "stretch to 224x224, RGB, mean 0,0,0, std 255,255,255".into(),
        ),
        (
            r#"{"image_processor_type": "DeiTImageProcessor"}"#,
            format!("stretch to 224x224 (0.875 of each side), bicubic resampling, {HALF}"),
        ),
        (
            r#"{"image_processor_type": "MobileViTImageProcessor", "size": 256, "crop_size": 224}"#,
            "crop to 224x224 (0.875 of the shorter side), bicubic resampling, BGR, mean 0,0,0, std 255,255,255".into(),
        ),
        (r#"{"image_processor_type": "BeitImageProcessor"}"#, format!("stretch to 224x224, bicubic resampling, {HALF}")),
    ] {
        let recipe = processor(text, "").unwrap().recipe();
        assert_eq!(
            (recipe.input.to_string(), recipe.guessed, recipe.labels),
            (right, false, vec!["cat".into(), "dog".into()])
        );
    }
    let flagged = processor("{}", "preset = 'unit'\nlabels = ['a', 'b']").unwrap().recipe();
    assert_eq!((flagged.input.std[0], &*flagged.labels[0]), (255.0, "a"));
}

#[test]
fn a_processor_that_keeps_proportions_gets_bars_only_if_it_pads() {
    let input = |class: &str, keys: &str| {
        processor(&format!(r#"{{"image_processor_type": "{class}ImageProcessor"{keys}}}"#), "")
            .unwrap()
            .recipe()
            .input
    };
    for (class, keys, fit) in [
        ("Detr", "", "stretch to 224x224, RGB"),
        (
            "Detr",
            r#", "pad_size": {"height": 224, "width": 224}"#,
            "letterbox to 224x224 (top-left, bars of 114)",
        ),
        ("RfDetr", "", "stretch to 224x224, opencv resampling"),
        ("Yolos", r#", "size": {"shortest_edge": 512, "longest_edge": 864}"#, "stretch to 224x224, RGB"),
        ("DPT", r#", "keep_aspect_ratio": true"#, "stretch to 224x224, bicubic resampling"),
    ] {
        let text = input(class, keys).to_string();
        assert!(text.starts_with(fit), "{class}: {text}");
    }
    // The library makes 224x126 of a white 16:9 frame, and pads that below with zeros.
    let padded = r#", "size": {"max_height": 224, "max_width": 224}, "do_pad": true, "pad_size": {"height": 224, "width": 224}"#;
    let tensor =
        input("RTDetr", padded).apply(&Picture::new(640, 360, vec![255; 640 * 360 * 3]).unwrap().frame());
    assert_eq!(tensor.data[..224 * 224], [vec![1.0; 224 * 126], vec![0.0; 224 * 98]].concat());
}

#[test]
fn a_whole_processors_file_outranks_the_image_processors() {
    let nested =
        r#"{"image_processor": {"image_processor_type": "SiglipImageProcessor", "image_std": 0.25}}"#;
    let other = ("preprocessor_config.json", r#"{"image_processor_type": "ViTImageProcessor"}"#);
    for files in [&[("processor_config.json", nested)][..], &[("processor_config.json", nested), other]] {
        assert_eq!(load(files, "").unwrap().recipe().input.std, [63.75; 3]);
    }
}

#[test]
fn a_folder_of_a_classifier_says_that_its_classes_exclude_each_other() {
    assert!(processor("{}", "").unwrap().interface.open.is_empty());
    let timm = r#"{"num_classes": 2, "pretrained_cfg": {"mean": 0.5, "std": 0.5}}"#;
    assert!(load(&[("config.json", timm)], "").unwrap().interface.open.is_empty());
    assert_eq!(load(&[], "").unwrap().interface.open.len(), 2);
}

#[test]
fn timm_and_hugging_face_start_a_crop_a_pixel_apart() {
    let timm = r#"{"pretrained_cfg": {"input_size": [3, 224, 224], "crop_pct": 1.0, "mean": [0, 0, 0], "std": [1, 1, 1]}}"#;
    let other = r#"{"image_processor_type": "CLIPImageProcessor", "do_normalize": false}"#;
    let inputs =
        [load(&[("config.json", timm)], ""), processor(other, "")].map(|model| model.unwrap().recipe().input);
    assert_eq!(inputs.each_ref().map(|input| input.crop_rounding), [Rounding::Even, Rounding::Down]);
    // Each pixel is its column's number, and the margin is a pixel and a half.
    let picture =
        Picture::new(227, 224, (0..227 * 224).flat_map(|at| [(at % 227) as u8; 3]).collect()).unwrap();
    assert_eq!(inputs.map(|input| (255.0 * input.apply(&picture.frame()).data[0]).round()), [2.0, 1.0]);
}

#[test]
fn what_cannot_be_followed_is_refused() {
    refused(
        processor(r#"{"image_processor_type": "FancyImageProcessor"}"#, ""),
        "`FancyImageProcessor` is not one that we know",
    );
    refused(processor(r#"{"resample": 1}"#, ""), "`resample` is 1");
    refused(processor(r#"{"image_mean": "high"}"#, ""), "`image_mean` is \"high\"");
    refused(processor(r#"{"do_center_crop": true, "crop_size": 300}"#, ""), "with a crop of 300");
    refused(processor("{", ""), "preprocessor_config.json`: EOF");
    refused(
        load(&[("config.json", r#"{"pretrained_cfg": {"crop_mode": "border"}}"#)], ""),
        "`crop_mode` is `border`",
    );
    refused(load(&[("other.onnx", "")], ""), "several .onnx files");
    assert!(load(&[], "").unwrap().recipe().guessed);
}

#[test]
fn a_vision_transformers_tokens_are_an_embedding_of_the_first() {
    let folder = Folder::with(&[1, 3, 8, 8], |b, x| {
        let [weights, bias, first] = [&[6, 3, 4, 4][..], &[6], &[1, 1, 6]].map(|shape| {
            b.tensor(Tensor::new(
                shape,
                (0..shape.iter().product()).map(|at: usize| (at % 2) as f32).collect(),
            ))
        });
        let window = Window { strides: [4, 4], ..Window::dense([4, 4]) };
        let patches = b.push(Op::Conv { window, groups: 1 }, &[x, weights, bias])?;
        let patches = b.reshape(patches, [1, 6, 4]).and_then(|rows| b.transpose(rows, [0, 2, 1]))?;
        let tokens = b.push(Op::Concat { axis: 1 }, &[first, patches])?;
        b.push(Op::Norm { axes: vec![2], centre: true, epsilon: 0.0 }, &[tokens])
    });
    let model = folder.load("").unwrap();
    let input = Tensor::new([1, 3, 8, 8], vec![0.3; 192]);
    let outputs = graph::reference::run(model.network.graph().unwrap(), &[input]).unwrap();
    assert_eq!((model.interface.task.name, &outputs[0].data), ("embed", &[-1.0, 1.0].repeat(3)));
}
