//! The pipeline file: a `[[stage]]` table for each model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine::{Backend, Precision};
use report::{Context, Error, Kind, Result, error};
use serde::{Deserialize, Serialize};
use toml::{Spanned, Table, Value};
use vision::card::FORMAT;
use vision::{Card, Settings};

/// More stages than this would not fit any board.
const MOST_STAGES: usize = 32;
/// The most characters in a stage's name.
const LONGEST_NAME: usize = 64;

/// The keys that say how a stage runs on the detections of another.
pub(crate) const LINK_KEYS: [&str; 11] = [
    "classes",
    "crop",
    "scale",
    "widen",
    "turn_by",
    "direction",
    "shift",
    "min_size",
    "max_crops",
    "until_settled",
    "same_above",
];
/// The other keys of a stage that are not a card's keys.
const STAGE_KEYS: [&str; 4] = ["name", "from", "backend", "precision"];

/// How a detection becomes a picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CropKind {
    /// The detection's upright box.
    #[default]
    Box,
    /// The detection's oriented box, or a square that is rotated along the line between two of its keypoints.
    Turn,
    /// A face, with its five keypoints brought to their usual places.
    Align,
    /// The area within the detection's four corners, warped to a rectangle.
    Corners,
}

/// Where the line between two keypoints points in a turned crop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// To the right, as the line from one eye to the other does.
    Right,
    /// Upward, as the line from a wrist to a finger does.
    Up,
}

/// The keys that only a stage has, and a card does not. docs/pipelines.md describes them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the manual describes each key")]
pub struct StageKeys {
    pub name: String,
    pub from: Option<String>,
    pub classes: Option<Vec<String>>,
    pub crop: Option<CropKind>,
    pub scale: Option<f64>,
    pub widen: Option<bool>,
    pub turn_by: Option<[usize; 2]>,
    pub direction: Option<Direction>,
    pub shift: Option<[f64; 2]>,
    pub min_size: Option<f32>,
    pub max_crops: Option<usize>,
    pub until_settled: Option<bool>,
    pub same_above: Option<f32>,
    pub backend: Option<Backend>,
    pub precision: Option<Precision>,
}

/// The file and the line numbers of a stage, for errors.
#[derive(Clone, Debug)]
pub struct Place {
    file: Arc<Path>,
    /// The line of the stage's `[[stage]]` header.
    line: usize,
    /// The line of each of the stage's keys.
    keys: BTreeMap<String, usize>,
}

impl Place {
    /// Prefixes `error` with the file and the line of `key`, or with the stage's own line if it has no such key.
    pub fn at(&self, key: &str, error: Error) -> Error {
        error.within(format!("`{}`, line {}", self.file.display(), self.keys.get(key).unwrap_or(&self.line)))
    }

    /// Whether the stage has `key`.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }
}

/// One `[[stage]]` table.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The keys that only a stage has.
    pub keys: StageKeys,
    /// The path of the stage's model, relative to the pipeline file.
    pub model: PathBuf,
    /// The keys that a model card could have too, such as those for preprocessing.
    pub card: Card,
    /// The stage's file and line numbers, for errors.
    pub place: Place,
}

/// A pipeline file as TOML gives it, with the byte range of each table and key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: Option<u32>,
    stage: Vec<Spanned<BTreeMap<Spanned<String>, Value>>>,
}

/// Whether `text` is that of a pipeline file, and not of a card.
pub fn is_pipeline(text: &str) -> bool {
    toml::from_str::<Table>(text).is_ok_and(|table| table.contains_key("stage"))
}

/// Parses `text`, which is the pipeline file at `path`. Each stage comes after the stage that its `from` names.
pub fn parse(path: &Path, text: &str) -> Result<Vec<Entry>> {
    let line = |offset: usize| 1 + text[..offset].matches('\n').count();
    let place_at = |line| Place { file: path.into(), line, keys: BTreeMap::new() };
    let file: File = toml::from_str(text).map_err(|cause| {
        let error =
            error!(Input, "{}", cause.message()).hint("a pipeline file holds only `[[stage]]` tables");
        place_at(line(cause.span().map_or(0, |span| span.start))).at("", error)
    })?;
    if let Some(format) = file.format.filter(|&format| format > FORMAT) {
        let error = error!(Unsupported, "it has format {format}, and this program reads up to {FORMAT}");
        return Err(place_at(1).at("", error.hint("upgrade jdeploy")));
    }
    if !(1..=MOST_STAGES).contains(&file.stage.len()) {
        let error =
            error!(Input, "it has {} stages, and a pipeline has from 1 to {MOST_STAGES}", file.stage.len());
        return Err(place_at(1).at("", error));
    }
    let mut entries = Vec::new();
    for table in file.stage {
        let keys =
            table.get_ref().keys().map(|key| (key.get_ref().clone(), line(key.span().start))).collect();
        let place = Place { keys, ..place_at(line(table.span().start)) };
        entries.push(entry(
            table.into_inner().into_iter().map(|(key, value)| (key.into_inner(), value)),
            place,
        )?);
    }
    in_order(entries)
}

/// Normalises the `value` of a stage's `key`: words to lower case, and `classes` to a list of strings.
/// Gives `None` for `auto`, which means the same as no key.
fn normalised(key: &str, value: Value) -> Option<Value> {
    let class = |class: Value| class.as_integer().map_or(class, |number| number.to_string().into());
    match (key, value) {
        ("backend" | "precision", Value::String(word)) if word.trim().eq_ignore_ascii_case("auto") => None,
        ("crop" | "direction" | "backend" | "precision", Value::String(word)) => {
            Some(word.trim().to_lowercase().into())
        }
        ("classes", Value::Array(all)) => Some(Value::Array(all.into_iter().map(class).collect())),
        ("classes", one) => Some(Value::Array(vec![class(one)])),
        (_, value) => Some(value),
    }
}

/// Deserialises a `table` that holds only stage keys, and no card keys.
fn stage_keys(table: Table) -> Result<StageKeys> {
    table.try_into().map_err(|cause| error!(Input, "{}", cause.message()))
}

/// Builds one stage from the keys and values of its `[[stage]]` table, and checks its `name` and `model`.
fn entry(pairs: impl Iterator<Item = (String, Value)>, place: Place) -> Result<Entry> {
    let mut stage_table = Table::new();
    let mut card_table = Table::new();
    // Each key is read alone first, so that a fault has its line.
    for (key, value) in pairs {
        let alone = |value: &Value| Table::from_iter([(key.clone(), value.clone())]);
        if STAGE_KEYS.contains(&&*key) || LINK_KEYS.contains(&&*key) {
            let Some(value) = normalised(&key, value) else { continue };
            stage_keys(alone(&value)).map_err(|error| place.at(&key, error.within(format!("`{key}`"))))?;
            stage_table.insert(key, value);
        } else {
            Card::of_table(alone(&value)).map_err(|error| place.at(&key, card_key_error(&key, error)))?;
            card_table.insert(key, value);
        }
    }
    let keys = stage_keys(stage_table)?;
    let mut card = Card::of_table(card_table)?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    if !(1..=LONGEST_NAME).contains(&keys.name.len()) || !keys.name.chars().all(is_plain) {
        let error = match place.has("name") {
            true => error!(Input, "{:?} cannot name a stage", keys.name),
            false => error!(Input, "the stage has no `name`"),
        };
        return Err(place.at(
            "name",
            error.hint(format!("give it a name of up to {LONGEST_NAME} ASCII letters, digits, `_` and `-`")),
        ));
    }
    if keys.from.is_none()
        && let Some(key) = LINK_KEYS.into_iter().find(|key| place.has(key))
    {
        let error = error!(
            Input,
            "`{key}` is for a stage that runs on detections, and `{}` has no `from`", keys.name
        );
        return Err(place.at(key, error.hint("name the detector's stage in `from`, or leave the key out")));
    }
    let lacks_model = || {
        place.at(
            "model",
            error!(Input, "the stage `{}` has no `model`", keys.name)
                .hint("name its ONNX file, card or folder"),
        )
    };
    let model = card.model.take().ok_or_else(lacks_model)?;
    Ok(Entry { keys, model, card, place })
}

/// Rewords the card parser's `error` about `key` for a stage. An unknown key is recognised by serde's message.
fn card_key_error(key: &str, error: Error) -> Error {
    if !error.message.starts_with(&format!("unknown field `{key}`")) {
        let message = format!("`{key}`: {}", error.message.lines().next().unwrap_or_default());
        return Error::new(error.kind, message);
    }
    error!(Input, "a stage has no key `{key}`").hint(format!(
        "use a card's keys, or {}, {}",
        STAGE_KEYS.join(", "),
        LINK_KEYS.join(", ")
    ))
}

/// Sorts `entries` so that each comes after the stage that its `from` names, and otherwise keeps the file's order.
/// Fails for a repeated name, an unknown `from` or a cycle.
fn in_order(mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
    let names: Vec<&str> = entries.iter().map(|entry| &*entry.keys.name).collect();
    for (index, Entry { keys, place, .. }) in entries.iter().enumerate() {
        // Stage names become parts of file names, and some file systems ignore case.
        if names[..index].iter().any(|name| name.eq_ignore_ascii_case(&keys.name)) {
            return Err(
                place.at("name", error!(Input, "two stages are named `{}`", keys.name).hint("rename one"))
            );
        }
        if let Some(from) = keys.from.as_ref().filter(|from| !names.contains(&from.as_str())) {
            let error = error!(Input, "there is no stage `{from}`")
                .hint(format!("the stages are: {}", names.join(", ")));
            return Err(place.at("from", error));
        }
    }
    let mut ordered: Vec<Entry> = Vec::new();
    while !entries.is_empty() {
        let is_placed = |from: &String| ordered.iter().any(|entry| entry.keys.name == *from);
        let Some(next) = entries.iter().position(|entry| entry.keys.from.as_ref().is_none_or(is_placed))
        else {
            return Err(cycle(&entries));
        };
        ordered.push(entries.remove(next));
    }
    Ok(ordered)
}

/// The error that spells out a cycle among `entries`. The `from` of each entry must name one of `entries`.
fn cycle(entries: &[Entry]) -> Error {
    let source =
        |entry: &&Entry| entries.iter().find(|other| Some(&other.keys.name) == entry.keys.from.as_ref());
    // The first entry may only lead into the cycle. After one step for each entry, the walk is inside it.
    let start =
        std::iter::successors(entries.first(), source).nth(entries.len()).expect("each has its source");
    let rest =
        std::iter::successors(source(&start), source).take_while(|entry| entry.keys.name != start.keys.name);
    let names: Vec<String> = rest.chain([start]).map(|entry| format!("`{}`", entry.keys.name)).collect();
    let error = error!(
        Input,
        "the stages form a cycle: `{}` runs on {}",
        start.keys.name,
        names.join(", which runs on ")
    );
    start.place.at("from", error.hint("take `from` out of the stage that runs on the whole frame"))
}

/// Writes the text of a pipeline file. Each of `stages` is a stage's keys, its model's path and its card settings.
pub fn text<'a>(stages: impl Iterator<Item = (&'a StageKeys, String, Settings)>) -> Result<String> {
    let table = |(keys, model, settings): (&StageKeys, String, Settings)| {
        let mut table = Table::try_from(keys)?;
        table.insert("model".into(), model.into());
        table.extend(Table::try_from(settings)?);
        Ok(Value::Table(table))
    };
    let stages: Result<Vec<Value>, toml::ser::Error> = stages.map(table).collect();
    let file = stages
        .map(|stages| Table::from_iter([("format".into(), FORMAT.into()), ("stage".into(), stages.into())]));
    file.and_then(|file| toml::to_string(&file)).context(Kind::Input, "cannot write the stages")
}
