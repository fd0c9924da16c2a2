//! A model card: which file to run, how to prepare pictures for it and how to read its output.

mod choices;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use report::{Result, ensure, error};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use choices::{
    Anchor, Blank, Channels, DeepPixels, Fit, Layout, PointForm, PointUnits, Preset, Resample, Role,
    Rounding, Scores, Suppress, View,
};

/// The version of the card format that this program writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

/// The keys whose value is one of a few words. Their values are lower-cased before they are parsed.
const WORDS: [&str; 16] = [
    "blank",
    "points",
    "point_units",
    "suppress",
    "task",
    "head",
    "preset",
    "channels",
    "fit",
    "crop_rounding",
    "resample",
    "anchor",
    "deep_pixels",
    "layout",
    "output_layout",
    "scores",
];

/// A width and a height, written `WxH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    /// Pixels across.
    pub width: usize,
    /// Pixels down.
    pub height: usize,
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |text: &str| text.trim().parse().ok().filter(|side| (1..=16384).contains(side));
        let size = text
            .split_once(['x', 'X', '×'])
            .and_then(|(w, h)| Some(Self { width: side(w)?, height: side(h)? }));
        size.ok_or_else(|| {
            format!("`{text}` is no size; write WIDTHxHEIGHT, such as 640x480, each up to 16384")
        })
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

/// A list that is written out, or the file that holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a file name or a list of strings")]
pub enum Listing {
    /// A file, relative to the card.
    File(PathBuf),
    /// The entries.
    Inline(Vec<String>),
}

/// The clap parser for a flag that names a file of labels, colours or characters.
#[cfg(feature = "cli")]
fn listing() -> impl clap::builder::TypedValueParser<Value = Listing> {
    clap::builder::TypedValueParser::map(clap::builder::PathBufValueParser::new(), Listing::File)
}

/// What a card or the card flags say. All but a detector's rules are flags too.
///
/// An earlier runner that is handed these refuses a key that it does not know, so later keys are left
/// out while they are unset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(next_help_heading = "Card flags"))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// What the model does, such as `depth`, or `raw` for plain tensors [default: what its graph shows]
    #[cfg_attr(feature = "cli", arg(long))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// A detector's family, such as `yolox` [default: what its metadata and graph show]
    #[cfg_attr(feature = "cli", arg(long, value_name = "FAMILY"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
    /// The score that a detection must pass, unless a command says otherwise.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
    /// The overlap above which the weaker detection goes, unless a command says otherwise.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iou: Option<f64>,
    /// Which boxes a detection suppresses.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppress: Option<Suppress>,
    /// Whether a candidate counts once for each class, and not only for its best.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every_class: Option<bool>,
    /// The most detections in a picture, unless a command says otherwise.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_detections: Option<usize>,
    /// The most detections of one class in a picture.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_per_class: Option<usize>,
    /// A usual mean, deviation and channel order
    #[cfg_attr(feature = "cli", arg(long))]
    pub preset: Option<Preset>,
    /// Subtracted from each channel, in the model's channel order
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "A,B,C", value_delimiter = ',', allow_hyphen_values = true)
    )]
    pub mean: Option<Vec<f64>>,
    /// Divides each channel, after the mean
    #[cfg_attr(feature = "cli", arg(long, value_name = "A,B,C", value_delimiter = ','))]
    pub std: Option<Vec<f64>>,
    /// The model's channel order
    #[cfg_attr(feature = "cli", arg(long))]
    pub channels: Option<Channels>,
    /// The input size, for a model that leaves it open
    #[cfg_attr(feature = "cli", arg(long, value_name = "WxH"))]
    pub size: Option<Size>,
    /// How a picture is brought to the input size [default: stretch]
    #[cfg_attr(feature = "cli", arg(long))]
    pub fit: Option<Fit>,
    /// Resize so that the crop is this share of the shorter side, as in training's evaluation, such as 0.875
    #[cfg_attr(feature = "cli", arg(long, value_name = "SHARE"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crop_fraction: Option<f64>,
    /// Where that crop starts, if it could be either of two pixels [default: even]
    #[cfg_attr(feature = "cli", arg(long))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crop_rounding: Option<Rounding>,
    /// The filter that resizes a picture [default: bilinear]
    #[cfg_attr(feature = "cli", arg(long))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resample: Option<Resample>,
    /// The grey level of a letterbox's bars [default: 0]
    #[cfg_attr(feature = "cli", arg(long, value_name = "LEVEL"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fill: Option<u8>,
    /// Where a letterbox puts the picture [default: center]
    #[cfg_attr(feature = "cli", arg(long))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anchor: Option<Anchor>,
    /// A top-left letterbox scales the picture's shorter side to this, unless the picture would then not fit
    #[cfg_attr(feature = "cli", arg(long, value_name = "PIXELS"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shorter_side: Option<usize>,
    /// What becomes of 16-bit and float pictures [default: keep if the mean is above 255]
    #[cfg_attr(feature = "cli", arg(long))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deep_pixels: Option<DeepPixels>,
    /// The input's layout, where its shape does not tell
    #[cfg_attr(feature = "cli", arg(long))]
    pub layout: Option<Layout>,
    /// Keep only this output, or stop at this inner tensor
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME"))]
    pub output: Option<String>,
    /// The output's layout, where the model does not tell
    #[cfg_attr(feature = "cli", arg(long, value_name = "LAYOUT"))]
    pub output_layout: Option<Layout>,
    /// What the output holds, where the model does not tell
    #[cfg_attr(feature = "cli", arg(long))]
    pub scores: Option<Scores>,
    /// Class names: one a line, JSON, or a data.yaml
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath, value_parser = listing()))]
    pub labels: Option<Listing>,
    /// The classes for a checkpoint that takes any words, such as YOLOE or CLIP
    #[cfg_attr(feature = "cli", arg(long, value_name = "A,B", value_delimiter = ','))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words: Option<Vec<String>>,
    /// Class colours, `R G B [A]` on each line
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath, value_parser = listing()))]
    pub colors: Option<Listing>,
    /// A text reader's characters, one a line
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath, value_parser = listing()))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alphabet: Option<Listing>,
    /// Which of a text reader's classes is the blank
    #[cfg_attr(feature = "cli", arg(long))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blank: Option<Blank>,
    /// How the model gives its points, where that is not shown
    #[cfg_attr(feature = "cli", arg(long, value_name = "FORM"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<PointForm>,
    /// What the points' coordinates count, where that is not shown
    #[cfg_attr(feature = "cli", arg(long, value_name = "UNITS"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub point_units: Option<PointUnits>,
    /// Run a detector on overlapping tiles of each large picture too, to find small objects
    #[cfg_attr(feature = "cli", arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tiles: Option<bool>,
    /// A tile's size in the picture's pixels [default: the model's input size]
    #[cfg_attr(feature = "cli", arg(long, value_name = "WxH"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tile_size: Option<Size>,
    /// The most cameras, crops or tiles in one run on a GPU [default: 1; for crops and tiles, up to 16]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    /// The role of each input that is not the model's one picture.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<BTreeMap<String, Role>>,
}

impl Settings {
    /// These settings, with each unset key taken from `weaker`.
    /// A preset here also discards the mean, deviation and channel order of `weaker`.
    /// A fit here that is not `crop` also discards the crop fraction of `weaker`.
    #[must_use]
    pub fn over(self, mut weaker: Self) -> Self {
        if self.preset.is_some() {
            weaker.mean = None;
            weaker.std = None;
            weaker.channels = None;
        }
        if self.fit.is_some_and(|fit| fit != Fit::Crop) {
            weaker.crop_fraction = None;
        }
        Self {
            task: self.task.or(weaker.task),
            head: self.head.or(weaker.head),
            threshold: self.threshold.or(weaker.threshold),
            iou: self.iou.or(weaker.iou),
            suppress: self.suppress.or(weaker.suppress),
            every_class: self.every_class.or(weaker.every_class),
            max_detections: self.max_detections.or(weaker.max_detections),
            max_per_class: self.max_per_class.or(weaker.max_per_class),
            preset: self.preset.or(weaker.preset),
            mean: self.mean.or(weaker.mean),
            std: self.std.or(weaker.std),
            channels: self.channels.or(weaker.channels),
            size: self.size.or(weaker.size),
            fit: self.fit.or(weaker.fit),
            crop_fraction: self.crop_fraction.or(weaker.crop_fraction),
            crop_rounding: self.crop_rounding.or(weaker.crop_rounding),
            resample: self.resample.or(weaker.resample),
            fill: self.fill.or(weaker.fill),
            anchor: self.anchor.or(weaker.anchor),
            shorter_side: self.shorter_side.or(weaker.shorter_side),
            deep_pixels: self.deep_pixels.or(weaker.deep_pixels),
            layout: self.layout.or(weaker.layout),
            output: self.output.or(weaker.output),
            output_layout: self.output_layout.or(weaker.output_layout),
            scores: self.scores.or(weaker.scores),
            labels: self.labels.or(weaker.labels),
            words: self.words.or(weaker.words),
            colors: self.colors.or(weaker.colors),
            alphabet: self.alphabet.or(weaker.alphabet),
            blank: self.blank.or(weaker.blank),
            points: self.points.or(weaker.points),
            point_units: self.point_units.or(weaker.point_units),
            tiles: self.tiles.or(weaker.tiles),
            tile_size: self.tile_size.or(weaker.tile_size),
            batch: self.batch.or(weaker.batch),
            inputs: self.inputs.or(weaker.inputs),
        }
    }

    /// Reads the keys of a card's `table`. Unknown keys are refused, since a misspelt one would change answers.
    fn of_table(mut table: toml::Table) -> Result<Self, toml::de::Error> {
        for (key, value) in &mut table {
            match (key.as_str(), value) {
                ("mean" | "std", one @ (toml::Value::Float(_) | toml::Value::Integer(_))) => {
                    *one = toml::Value::Array(vec![one.clone()]);
                }
                (key, toml::Value::String(word)) if WORDS.contains(&key) => {
                    *word = word.trim().to_lowercase()
                }
                _ => {}
            }
        }
        table.try_into()
    }

    /// The settings that are lists, each of which may name a file: the labels, the colours and the alphabet.
    pub(crate) fn listings(&mut self) -> [&mut Option<Listing>; 3] {
        [&mut self.labels, &mut self.colors, &mut self.alphabet]
    }

    /// The keys that are set, with their values.
    pub fn entries(&self) -> Map<String, Value> {
        let Ok(Value::Object(mut all)) = serde_json::to_value(self) else { return Map::new() };
        all.retain(|_, value| !value.is_null());
        all
    }

    /// These settings, without the keys for which `is_dropped` returns true.
    #[must_use]
    pub fn without(&self, is_dropped: impl Fn(&str) -> bool) -> Self {
        let mut entries = self.entries();
        entries.retain(|key, _| !is_dropped(key));
        serde_json::from_value(entries.into()).expect("every key is optional")
    }

    /// Whether the settings say how pixel values are normalised, by a preset, a mean or a deviation.
    pub fn has_pixel_values(&self) -> bool {
        self.preset.is_some() || self.mean.is_some() || self.std.is_some()
    }

    /// The settings written as command-line flags, such as `--preset raw --channels bgr`.
    pub fn as_flags(&self) -> String {
        let flag = |(key, value): (String, Value)| {
            let text = match value {
                Value::String(word) => word,
                list => list.to_string().replace(['[', ']'], ""),
            };
            format!("--{} {}", key.replace('_', "-"), report::shell_word(&text))
        };
        self.entries().into_iter().map(flag).collect::<Vec<_>>().join(" ")
    }

    /// Checks the mean and the deviation, and converts them to 0..255 pixel units if they are in torchvision's 0..1.
    /// Each origin of settings, such as the flags or a card, is converted on its own, so their units may differ.
    pub(crate) fn in_pixel_units(mut self) -> Result<Self> {
        let numbers = |list: &Option<Vec<f64>>| list.clone().unwrap_or_default();
        let mean = numbers(&self.mean);
        let std = numbers(&self.std);
        ensure!(mean.iter().all(|x| x.abs() < 1e9), Input, "the mean {mean:?} is not usable");
        // 0.004 is about 1/255. A smaller deviation is less than one grey level, even in 0..1 units.
        ensure!(
            std.iter().all(|x| (0.004..1e9).contains(x)),
            Input,
            "the deviation {std:?} must be 0.004 or more"
        );
        let small_mean = mean.iter().all(|x| x.abs() <= 1.0);
        if !small_mean && !std.is_empty() && std.iter().all(|&x| x < 1.0) {
            return Err(error!(Input, "the mean {mean:?} and the deviation {std:?} mix units")
                .hint("give both in 0..1 units, or both in 0..255 pixel units"));
        }
        if small_mean && std.iter().all(|&x| x < 1.0) {
            if self.std.is_none() && self.preset.is_none() && mean.iter().any(|&x| x != 0.0) {
                return Err(error!(Input, "the mean {mean:?} looks like 0..1 units, but has no deviation")
                    .hint("give `--std` too, or both in pixel units such as `--mean 127.5 --std 255`"));
            }
            self.mean.iter_mut().chain(&mut self.std).flatten().for_each(|x| *x *= 255.0);
        }
        Ok(self)
    }
}

/// `settings` as TOML text.
pub(crate) fn to_toml(settings: &impl Serialize) -> Result<String> {
    toml::to_string(settings).map_err(|cause| error!(Input, "cannot write the settings: {cause}"))
}

/// A file that a card names, and where to download it from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Download {
    /// The name that the card uses for it.
    pub file: String,
    /// The URL to download it from.
    pub url: String,
    /// The file's SHA-256, in hexadecimal.
    pub sha256: String,
    /// The licence that the file comes under.
    pub licence: Option<String>,
}

/// A card file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    /// The ONNX file, relative to the card. By default the card's own name, ending in `.onnx`.
    pub model: Option<PathBuf>,
    /// Where to get the files that the card names.
    pub downloads: Vec<Download>,
    /// All other keys: the preprocessing, and how to read the outputs.
    pub settings: Settings,
}

/// The error for a card that is not valid TOML, or has a wrong key or value.
fn wrong(cause: toml::de::Error) -> report::Error {
    error!(Input, "{}", cause.to_string().trim_end())
        .hint("`jdeploy inspect MODEL --write-card FILE` writes a valid card")
}

impl Card {
    /// Reads the card at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let text = crate::text::read_text(path)?;
        Self::parse(&text).map_err(|error| error.within(format!("cannot read the card `{}`", path.display())))
    }

    /// Reads a card's text.
    pub fn parse(text: &str) -> Result<Self> {
        Self::of_table(toml::from_str(text).map_err(wrong)?)
    }

    /// Builds a card from its TOML `table`. Fails for an unknown key, a newer format or a malformed `sha256`.
    pub fn of_table(mut table: toml::Table) -> Result<Self> {
        let format: u32 = table.remove("format").map_or(Ok(FORMAT), toml::Value::try_into).map_err(wrong)?;
        if format > FORMAT {
            return Err(error!(Unsupported, "it has format {format}, and this program reads up to {FORMAT}")
                .hint("upgrade jdeploy"));
        }
        let model = table.remove("model").map(toml::Value::try_into).transpose().map_err(wrong)?;
        let downloads: Vec<Download> =
            table.remove("download").map_or(Ok(vec![]), toml::Value::try_into).map_err(wrong)?;
        for Download { file, sha256, .. } in &downloads {
            let valid = sha256.len() == 64 && sha256.bytes().all(|digit| digit.is_ascii_hexdigit());
            ensure!(valid, Input, "the `sha256` of `{file}` is not 64 hexadecimal digits");
        }
        Ok(Self { model, downloads, settings: Settings::of_table(table).map_err(wrong)? })
    }

    /// The text of a card for the file `model`.
    pub fn text(model: &str, settings: &Settings) -> Result<String> {
        Ok(format!("format = {FORMAT}\nmodel = {}\n{}", toml::Value::from(model), to_toml(settings)?))
    }

    /// A card's lines for `settings`.
    pub fn lines(settings: &Settings) -> Result<String> {
        to_toml(settings)
    }

    /// Adds `settings` to the card at `path`, which must not have their keys yet. Makes the card if there is none.
    pub fn extend(path: &Path, settings: &Settings) -> Result<()> {
        let old = if path.exists() { crate::text::read_text(path)? } else { String::new() };
        // The new keys go first. After a `[[download]]` header, TOML would read them as keys of that table.
        let text = to_toml(settings)? + &old;
        let mut partial = tempfile::Builder::new()
            .make_in(std::path::absolute(path)?.with_file_name(""), |path| std::fs::File::create_new(path))?;
        partial.write_all(text.as_bytes())?;
        partial.persist(path).map_err(std::io::Error::from)?;
        Ok(())
    }
}
