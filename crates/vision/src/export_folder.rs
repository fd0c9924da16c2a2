//! A folder as Hugging Face's and timm's exporters write it: a model, and the files that say how it was trained.

use std::path::{Path, PathBuf};

use report::{Result, ensure, error};
use serde_json::{Value, json};

use crate::Settings;
use crate::card::{Anchor, Channels, Fit, Listing, Resample, Rounding, Scores, Size};

const PREPROCESSOR: &str = "preprocessor_config.json";
/// A whole processor, which has the picture's settings under `image_processor`.
const PROCESSOR: &str = "processor_config.json";
pub(crate) const CONFIG: &str = "config.json";

/// What the folder of an exported model holds.
pub(crate) struct Export {
    pub model: PathBuf,
    /// The model's preprocessing, in pixel units.
    pub settings: Settings,
    /// The file that `settings` were read from.
    pub origin: &'static str,
    /// What `config.json` says of the model's classes.
    pub described: Settings,
    /// The number of the input's channels, if `config.json` states it.
    pub channels: Option<usize>,
    /// Whether the model gives each picture, or each pixel, exactly one of its classes.
    pub has_exclusive_classes: bool,
}

/// Whether `folder` holds safetensors, and no ONNX file.
pub(crate) fn awaits_export(folder: &Path) -> bool {
    let holds = |ending| files(folder, ending).is_ok_and(|files| !files.is_empty());
    holds("safetensors") && !holds("onnx") && !folder.join("onnx/model.onnx").is_file()
}

/// The files in `folder` whose names have this `ending`.
fn files(folder: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let all = fs_err::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(all.filter(|path| path.extension().is_some_and(|extension| extension == ending)).collect())
}

/// Finds the model in `folder`, and reads its preprocessing and its class names from the JSON files there.
/// `is_proved` says that the export will be compared with its library's own answer.
/// An unknown processor class is then accepted, since that comparison would expose wrong preprocessing.
pub(crate) fn read(folder: &Path, is_proved: bool) -> Result<Export> {
    let json = |name: &str| -> Result<Value> {
        let path = folder.join(name);
        if !path.is_file() {
            return Ok(Value::Null);
        }
        serde_json::from_str(&crate::text::read_text(&path)?).map_err(|cause| {
            error!(Input, "cannot read `{}`: {cause}", path.display()).hint("copy it again from the export")
        })
    };
    let model = model(folder)?;
    let config = json(CONFIG)?;
    let preprocessor = json(PREPROCESSOR)?;
    let (origin, read) =
        match (&json(PROCESSOR)?["image_processor"], &preprocessor, &config["pretrained_cfg"]) {
            (nested @ Value::Object(_), ..) => (PROCESSOR, of_processor(nested, &config, is_proved)),
            (_, Value::Object(_), _) => (PREPROCESSOR, of_processor(&preprocessor, &config, is_proved)),
            (.., timm @ Value::Object(_)) => (CONFIG, of_timm(timm)),
            _ => (CONFIG, Ok(Settings::default())),
        };
    let settings = read.map_err(|error| {
        error
            .within(format!("cannot follow `{}`", folder.join(origin).display()))
            .hint("name the .onnx file itself, and give its preprocessing by flags or a card")
    })?;
    let names = [&config["id2label"], &config["label_names"]]
        .into_iter()
        .find_map(|names| by_id(names).or_else(|| crate::labels::structured(&names.to_string())));
    let scores = (config["problem_type"] == "multi_label_classification").then_some(Scores::Multilabel);
    let described = Settings { labels: names.map(Listing::Inline), scores, ..Settings::default() };
    let channels = side(&config["num_channels"]).or(side(&config["pretrained_cfg"]["input_size"][0]));
    let is_regression = config["problem_type"] == "regression";
    let has_classes = described.labels.is_some() || side(&config["num_classes"]).is_some();
    let has_exclusive_classes = has_classes && scores.is_none() && !is_regression;
    Ok(Export { model, settings, origin, described, channels, has_exclusive_classes })
}

/// The names in a JSON map from class numbers, in order. A class that the map leaves out gets an empty name.
fn by_id(names: &Value) -> Option<Vec<String>> {
    let last = names.as_object()?.keys().filter_map(|id| id.parse::<u16>().ok()).max()?;
    Some((0..=last).map(|id| names[id.to_string()].as_str().unwrap_or_default().trim().to_owned()).collect())
}

/// The folder's `model.onnx`, or its only ONNX file.
fn model(folder: &Path) -> Result<PathBuf> {
    if let Some(usual) = ["model.onnx", "onnx/model.onnx"]
        .map(|name| folder.join(name))
        .into_iter()
        .find(|path| path.is_file())
    {
        return Ok(usual);
    }
    match &files(folder, "onnx")?[..] {
        [only] => Ok(only.clone()),
        [] => Err(error!(Input, "the folder `{}` holds no .onnx file and no safetensors", folder.display())
            .hint("name the model's file, or the folder that `save_pretrained` wrote")),
        _ => Err(error!(Input, "the folder `{}` holds several .onnx files", folder.display())
            .hint("name one of them, or call it model.onnx")),
    }
}

/// Reads `value[key]`, a list of numbers or a single one, and multiplies each number by `unit`.
fn numbers(value: &Value, key: &str, unit: f64) -> Result<Vec<f64>> {
    let list = value[key].as_array().map_or(std::slice::from_ref(&value[key]), Vec::as_slice);
    list.iter()
        .map(|number| Some(number.as_f64()? * unit))
        .collect::<Option<_>>()
        .ok_or_else(|| error!(Input, "`{key}` is {}", value[key]))
}

/// A picture's width or height in pixels; `None` unless `value` is a plausible one.
fn side(value: &Value) -> Option<usize> {
    value.as_f64().filter(|side| (1.0..=16384.0).contains(side)).map(|side| side as usize)
}

/// Reads a size that is written as `{height, width}`, as `[height, width]`, or as one number for both.
fn size(value: &Value) -> Option<Size> {
    let [height, width] =
        [("height", 0), ("width", 1)].map(|(key, at)| side(&value[key]).or(side(&value[at])).or(side(value)));
    Some(Size { width: width?, height: height? })
}

/// The defaults of the Hugging Face processor `class`, for the keys that its file lacks; `None` for an unknown class.
/// Our own key `square` says that a `size` of one number is both sides, and not the shorter one.
/// `resample` is Pillow's number for a filter: 2 is bilinear, and 3 is bicubic.
fn defaults(class: &str) -> Option<Value> {
    let imagenet = json!({"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]});
    let clip = json!({"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]});
    let half = json!({"image_mean": 0.5, "image_std": 0.5});
    let (mut all, specific) = match class {
        "vit" | "swin" => (half, json!({"size": 224, "square": true, "resample": 2})),
        "convnext" | "convnextv2" | "resnet" | "regnet" => {
            (half, json!({"size": 384, "resample": 3, "crop_pct": 0.875}))
        }
        "clip" | "bit" | "dinov2" => {
            (clip, json!({"size": 224, "resample": 3, "do_center_crop": true, "crop_size": 224}))
        }
        "mobilenetv1" | "mobilenetv2" => {
            (half, json!({"size": 256, "resample": 2, "do_center_crop": true, "crop_size": 224}))
        }
        "mobilevit" => (
            half,
            json!({
                "size": 224, "resample": 3, "do_center_crop": true, "crop_size": 256, "do_normalize": false, "do_flip_channel_order": true,
            }),
        ),
        "beit" => (half, json!({"size": 224, "square": true, "resample": 3, "crop_size": 224})),
        "deit" => (
            half,
            json!({"size": 256, "square": true, "resample": 3, "do_center_crop": true, "crop_size": 224}),
        ),
        "siglip" => (half, json!({"size": 224, "square": true, "resample": 3})),
        "segformer" => (imagenet, json!({"size": 512, "square": true, "resample": 2})),
        "dpt" => (half, json!({"size": 384, "square": true, "resample": 3})),
        "detr" | "conditionaldetr" | "deformabledetr" | "rfdetr" | "yolos" => {
            (imagenet, json!({"size": 800, "resample": 2}))
        }
        "rtdetr" => (imagenet, json!({"size": 640, "square": true, "resample": 2, "do_normalize": false})),
        _ => return None,
    };
    all.as_object_mut()?.extend(specific.as_object()?.clone());
    Some(all)
}

/// The preprocessing that a Hugging Face processor's `file` describes. `config` is the model's `config.json`.
/// Without `is_proved`, a processor of an unknown class is refused; see [`read`].
fn of_processor(file: &Value, config: &Value, is_proved: bool) -> Result<Settings> {
    let named = [&file["image_processor_type"], &file["feature_extractor_type"], &config["model_type"]]
        .into_iter()
        .find_map(Value::as_str);
    let class = ["imageprocessor", "featureextractor", "fast", "_"]
        .iter()
        .fold(named.unwrap_or_default().to_lowercase(), |name, part| name.replace(part, ""));
    let mut all = defaults(&class).or_else(|| is_proved.then(|| json!({}))).ok_or_else(|| {
        error!(Unsupported, "the processor `{}` is not one that we know", named.unwrap_or_default())
    })?;
    for (key, value) in file.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        all[key] = value.clone();
    }
    let does = |step: &str| all[step] != false;
    // `unit` is the pixel level that rescaling turns into 1. It is rounded, so that a factor of 1/255 gives 255.
    let unit = if does("do_rescale") {
        all["rescale_factor"].as_f64().map_or(255.0, |factor| (1e6 / factor).round() / 1e6)
    } else {
        1.0
    };
    let (mean, std) = match does("do_normalize") {
        true => (numbers(&all, "image_mean", unit)?, numbers(&all, "image_std", unit)?),
        false => (vec![0.0], vec![unit]),
    };
    let resample = match all["resample"].as_f64() {
        Some(0.0) => Resample::Nearest,
        // These two classes do not average when they shrink, and their files do not say so.
        Some(2.0) if ["rfdetr", "depthpro"].contains(&class.as_str()) => Resample::Opencv,
        Some(2.0) => Resample::Bilinear,
        Some(3.0) => Resample::Bicubic,
        _ => return Err(error!(Unsupported, "`resample` is {}, and we have 0, 2 and 3", all["resample"])),
    };
    let plain = Settings {
        channels: Some(if all["do_flip_channel_order"] == true { Channels::Bgr } else { Channels::Rgb }),
        resample: Some(resample),
        mean: Some(mean),
        std: Some(std),
        ..Settings::default()
    };
    if keeps_proportions(&all) {
        return Ok(in_one_size(&all, plain));
    }
    let bare_side = if all["square"] == true { None } else { side(&all["size"]) };
    let shorter = side(&all["size"]["shortest_edge"]).or(bare_side);
    let crop = if all["do_center_crop"] == true { size(&all["crop_size"]) } else { None };
    let square = |side| Some(Size { width: side, height: side });
    let resized = if shorter.is_none() { size(&all["size"]) } else { None };
    let is_square_within = |crop: Size, outer: Size| {
        crop.width == crop.height && outer.width == outer.height && crop.width < outer.width
    };
    if !does("do_resize") && crop.is_some() {
        return Err(error!(Unsupported, "it crops with no resize, and we always resize"));
    }
    let (size, crop_fraction) = match (shorter, crop, all["crop_pct"].as_f64()) {
        // ConvNeXt's processor crops by `crop_pct` only below 384 pixels, and stretches from there on.
        (Some(side), None, Some(fraction)) => (square(side), (side < 384).then_some(fraction)),
        (Some(side), Some(crop), _) if crop.width == crop.height && crop.width <= side => {
            (Some(crop), Some(crop.width as f64 / side as f64))
        }
        (None, crop, _)
            if (crop.is_none() || crop == resized) && (resized.is_some() || !does("do_resize")) =>
        {
            (resized, None)
        }
        (None, Some(crop), _) if resized.is_some_and(|resized| is_square_within(crop, resized)) => {
            (Some(crop), resized.map(|resized| crop.width as f64 / resized.width as f64))
        }
        _ => {
            return Err(error!(
                Unsupported,
                "we have no resize to {} with a crop of {}", all["size"], all["crop_size"]
            ));
        }
    };
    let crop_rounding = crop_fraction.is_some().then_some(Rounding::Down);
    let fit = Some(if crop_fraction.is_some() && shorter.is_some() { Fit::Crop } else { Fit::Stretch });
    Ok(Settings { size, fit, crop_fraction, crop_rounding, ..plain })
}

/// Whether a processor with the keys `all` gives the network a whole picture in its own proportions.
fn keeps_proportions(all: &Value) -> bool {
    let size = &all["size"];
    let is_bounded =
        ["shortest_edge", "longest_edge", "max_height"].iter().any(|key| side(&size[key]).is_some());
    let is_shorter_side = side(size).is_some() && all["square"] != true;
    let crops = all["do_center_crop"] == true || all["crop_pct"].is_number();
    (is_bounded || is_shorter_side || all["keep_aspect_ratio"] == true) && !crops
}

/// Completes the settings `plain` for a processor with the keys `all` that keeps a picture's proportions.
/// Our input has one fixed size, so such a processor can only be approximated.
///
/// With a `pad_size`, the processor pads with zeros below and to the right after it has normalised.
/// That equals a top-left letterbox whose bars have the mean's grey.
/// Any other processor adds no bars, and stretching gives answers closer to its own than a letterbox does.
fn in_one_size(all: &Value, plain: Settings) -> Settings {
    if let padded_to @ Some(_) = size(&all["pad_size"]) {
        let mean = plain.mean.as_deref().unwrap_or_default();
        let grey = (mean.iter().sum::<f64>() / mean.len() as f64).round() as u8;
        return Settings {
            size: padded_to,
            fit: Some(Fit::Letterbox),
            anchor: Some(Anchor::TopLeft),
            fill: Some(grey),
            ..plain
        };
    }
    let bounds = json!([all["size"]["max_height"], all["size"]["max_width"]]);
    let fixed = if all["size"].is_object() || all["square"] == true { size(&all["size"]) } else { None };
    Settings { size: size(&bounds).or(fixed), fit: Some(Fit::Stretch), ..plain }
}

/// The preprocessing that timm's `pretrained_cfg` describes.
fn of_timm(config: &Value) -> Result<Settings> {
    let mode = config["crop_mode"].as_str().unwrap_or("center");
    ensure!(mode != "border", Unsupported, "`crop_mode` is `{mode}`, and we have `center` and `squash`");
    let filter = config["interpolation"].as_str().unwrap_or("bicubic");
    let [height, width] = [1, 2].map(|axis| side(&config["input_size"][axis]));
    Ok(Settings {
        mean: Some(numbers(config, "mean", 255.0)?),
        std: Some(numbers(config, "std", 255.0)?),
        channels: Some(Channels::Rgb),
        size: width.zip(height).map(|(width, height)| Size { width, height }),
        fit: Some(if mode == "squash" { Fit::Stretch } else { Fit::Crop }),
        crop_fraction: Some(config["crop_pct"].as_f64().unwrap_or(0.875)),
        resample: Some(
            report::from_word(filter)
                .ok_or_else(|| error!(Unsupported, "we have no `{filter}` interpolation"))?,
        ),
        ..Settings::default()
    })
}
