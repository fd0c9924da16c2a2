//! Finds the model that a user names, and merges its settings from flags, cards, metadata and other origins.

use std::fmt;
use std::path::{Path, PathBuf};

use graph::import::{Options, Source};
use report::{Error, Result, error};

use crate::card::Listing;
use crate::catalog::{self, Fetch};
use crate::checkpoint::Checkpoint;
use crate::export_folder::{self, Export};
use crate::{Card, Settings, metadata};

/// Where a setting comes from. An earlier origin outranks a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// The command itself, as when `jrun infer` sets the task to raw tensors.
    Command,
    /// The card flags.
    Flags,
    /// The flags that the live release, the one now deployed on the board, was pushed with.
    LiveFlags,
    /// The model's stage in a pipeline file.
    Stage,
    /// The card.
    Card,
    /// The library, such as Ultralytics, that has exported the model's checkpoint.
    Library,
    /// The ONNX file's metadata.
    Metadata,
    /// The file of this name in an export's folder.
    Folder(&'static str),
    /// The card, metadata or folder that the live release was pushed with.
    LiveFiles,
    /// The graph's own operators.
    Graph,
    /// A trial run of the model on the host.
    Trial,
    /// The defaults of a detector's architecture, or of the tool that exported the model.
    Usual,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Command => "the command",
            Self::Flags => "flags",
            Self::LiveFlags | Self::LiveFiles => "the live release",
            Self::Stage => "its stage",
            Self::Card => "the card",
            Self::Library => "its library",
            Self::Metadata => "the file's metadata",
            Self::Folder(name) => return write!(f, "`{name}`"),
            Self::Graph => "the graph",
            Self::Trial => "a trial",
            Self::Usual => "what is usual for its family",
        })
    }
}

/// A model's parsed ONNX file and its settings, before the file is imported as a graph.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The name of the model's file or card, without its extension.
    pub name: String,
    /// The parsed ONNX file.
    pub source: Source,
    /// The settings of all origins, merged so that an earlier origin overrides a later one.
    pub settings: Settings,
    /// Whether the export's folder says that each picture, or each pixel, has exactly one of the classes.
    pub has_exclusive_classes: bool,
    /// The folder that the model was exported to, if the user named a checkpoint.
    pub export: Option<PathBuf>,
    /// What each origin says, in the order of their rank.
    pub(crate) layers: Vec<(Origin, Settings)>,
    /// The path of the model's card, or the path at which one would be found. A built-in model has none.
    pub(crate) card: Option<PathBuf>,
    /// The number of input channels that the metadata or the export's folder states, for a file that leaves it open.
    channels: Option<usize>,
    /// Every file that the model and its settings are read from. No output may overwrite these.
    files: Vec<PathBuf>,
}

/// Merges the settings of `layers`, so that an earlier layer overrides a later one.
pub(crate) fn stacked<'a>(layers: impl IntoIterator<Item = &'a (Origin, Settings)>) -> Settings {
    layers.into_iter().fold(Settings::default(), |stronger, (_, weaker)| stronger.over(weaker.clone()))
}

/// Whether `model` has the extension `.toml`, and so names a card.
fn is_card(model: &Path) -> bool {
    model.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
}

/// The error for a `card` whose `model` key says `named`, while there is no file at `path`.
fn missing_model(card: &Path, named: &Path, path: &Path) -> Error {
    let error =
        error!(Input, "`{}` names the model `{}`, and there is no such file", card.display(), path.display());
    if catalog::CARDS.iter().any(|(name, _)| named == Path::new(name)) {
        let name = named.display();
        error.hint(format!(
            "`{name}` is itself a built-in card, and a card's `model` is a file; name `{name}` in place of your card, \
             and give your settings as flags"
        ))
    } else {
        error.hint(
            "a card's `model` is an ONNX file or a checkpoint, and its path starts at the card's folder",
        )
    }
}

impl Spec {
    /// Finds `model`: an ONNX file, a checkpoint, a card, an export's folder, or the name of a built-in card.
    pub fn find(model: &Path, flags: &Settings, fetch: Fetch) -> Result<Self> {
        Self::find_for_stage(model, flags, Settings::default(), fetch)
    }

    /// Like [`Self::find`], but with the settings of a pipeline's `stage`, which rank between `flags` and the card.
    fn find_for_stage(model: &Path, flags: &Settings, stage: Settings, fetch: Fetch) -> Result<Self> {
        let said = [(Origin::Flags, flags.clone()), (Origin::Stage, stage)];
        if let Some(spec) = Self::of_checkpoint(model, &said, fetch)? {
            return Ok(spec);
        }
        let [_, (origin, stage)] = said;
        let mut spec = Self::of_onnx(model, flags, fetch)?;
        spec.add(origin, stage.in_pixel_units()?);
        if spec.settings.words.is_some() {
            return Err(error!(Usage, "`words` are for a checkpoint, and an ONNX file's classes are fixed")
                .hint("name the checkpoint that it was exported from; `--labels` only renames classes"));
        }
        Ok(spec)
    }

    /// If `model` is a checkpoint or the card of one, exports it through `fetch` and gives the result; else `None`.
    /// `said` are the settings of the flags and the stage, which outrank the card.
    fn of_checkpoint(model: &Path, said: &[(Origin, Settings)], fetch: Fetch) -> Result<Option<Self>> {
        let folder = model.parent();
        let (checkpoint, card_path) = match Checkpoint::named(model) {
            Some(file @ Checkpoint::File(_)) => (file, Some(model.with_extension("toml"))),
            Some(other) => (other, None),
            None if is_card(model) && model.is_file() => {
                let Some(file) = Card::open(model)?.model else { return Ok(None) };
                match Checkpoint::named(&catalog::locate(&file, folder, &[], fetch)?) {
                    Some(checkpoint) => (checkpoint, Some(model.to_owned())),
                    None => return Ok(None),
                }
            }
            None => return Ok(None),
        };
        let card_file = card_path.as_deref().filter(|path| path.is_file());
        let mut card = card_file.map(Card::open).transpose()?.unwrap_or_default();
        for listing in card.settings.listings() {
            if let Some(Listing::File(file)) = listing {
                *file = catalog::locate(file, folder, &card.downloads, fetch)?;
            }
        }
        let mut layers = said.to_vec();
        layers.push((Origin::Card, card.settings));
        for (_, settings) in &mut layers {
            *settings = std::mem::take(settings).in_pixel_units()?;
        }

        let export = fetch.export(&checkpoint, &stacked(&layers))?;
        let mut spec = Self::of_export(&export, &Settings::default(), true, fetch)?;
        // The card in the export's folder was written by the exporter, so it ranks below the user's own card.
        for (origin, _) in spec.layers.iter_mut().filter(|(origin, _)| *origin == Origin::Card) {
            *origin = Origin::Library;
        }
        // The export has turned `words` into the model's fixed classes, so the key is dropped.
        for (origin, settings) in layers {
            spec.add(origin, Settings { words: None, ..settings });
        }
        if let Checkpoint::File(file) = &checkpoint {
            spec.depend_on(file);
        }
        spec.files.extend(card_path.clone());
        let name = match model.file_stem() {
            Some(stem) if is_card(model) => stem.to_string_lossy().into_owned(),
            _ => checkpoint.model_name(),
        };
        Ok(Some(Self { name, card: card_path, export: Some(export), ..spec }))
    }

    /// A copy without the settings that the user chose, such as a fit or a threshold.
    /// The user's normalisation and channel order stay, since those are facts of the model's training.
    #[must_use]
    pub fn as_trained(&self) -> Self {
        let mut plain = self.clone();
        for (origin, settings) in &mut plain.layers {
            if *origin < Origin::Library {
                *settings = settings.without(|key| !["preset", "mean", "std", "channels"].contains(&key));
            }
        }
        plain.settings = stacked(&plain.layers);
        plain
    }

    /// Finds a `model` that is no checkpoint: an ONNX file, a card, an export's folder or a built-in card.
    fn of_onnx(model: &Path, flags: &Settings, fetch: Fetch) -> Result<Self> {
        let name = model.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let built_in = catalog::CARDS.iter().find(|(name, _)| model == Path::new(name) && !model.is_file());
        if model.is_dir() && built_in.is_none() {
            return Self::of_export(model, flags, false, fetch);
        }
        let is_card = is_card(model);
        let beside = model.with_extension("toml");
        let (mut card, folder) = match built_in {
            Some((_, text)) => (Card::parse(text)?, None),
            None if !model.exists() => {
                let names = catalog::CARDS.map(|(name, _)| name).join(", ");
                return Err(error!(Input, "there is no model `{}`", model.display()).hint(format!(
                    "name an ONNX file, a checkpoint (.pt), a card (.toml), a model's folder, `hf:OWNER/NAME`, or one of: {names}"
                )));
            }
            None if is_card => (Card::open(model)?, model.parent()),
            None if beside.is_file() => (Card::open(&beside)?, model.parent()),
            None => (Card::default(), None),
        };
        let locate = |file: &Path| catalog::locate(file, folder, &card.downloads, fetch);
        let source = match (built_in, &card.model) {
            (Some(("sample", _)), _) => Source::parse(catalog::SAMPLE.to_vec())?,
            (_, Some(file)) if is_card || built_in.is_some() => {
                let path = locate(file)?;
                if !path.exists() {
                    return Err(missing_model(model, file, &path));
                }
                Source::open(&path)?
            }
            _ if is_card => Source::open(&model.with_extension("onnx"))
                .map_err(|error| error.or_hint("the card names no `model`, so that is the file beside it"))?,
            _ => Source::open(model)?,
        };
        let mut flags = flags.clone();
        for (listing, flag) in card.settings.listings().into_iter().zip(flags.listings()) {
            if let (Some(Listing::File(file)), None) = (listing, flag) {
                *file = catalog::locate(file, folder, &card.downloads, fetch)?;
            }
        }
        let embedded = metadata::settings(&source);
        // An unusable mean or deviation in the metadata is ignored, and is no error.
        let embedded =
            embedded.clone().in_pixel_units().unwrap_or(Settings { mean: None, std: None, ..embedded });
        let mut files = source.side_files();
        files.extend([Some(model), Some(&beside), source.path()].into_iter().flatten().map(Path::to_owned));
        let mut spec = Self {
            name,
            settings: Settings::default(),
            has_exclusive_classes: false,
            export: None,
            layers: Vec::new(),
            card: built_in.is_none().then(|| if is_card { model.to_owned() } else { beside }),
            channels: metadata::channels(&source),
            files,
            source,
        };
        spec.add(Origin::Flags, flags.in_pixel_units()?);
        spec.add(Origin::Card, card.settings.in_pixel_units()?);
        spec.add(Origin::Metadata, embedded);
        spec.add(Origin::Usual, metadata::usual(&spec.source));
        Ok(spec)
    }

    /// Finds `model` for a pipeline's stage, whose keys are `stage` and whose file lies in `folder`.
    pub fn of_stage(model: &Path, mut stage: Card, folder: &Path, fetch: Fetch) -> Result<Self> {
        let locate = |file: &Path| catalog::locate(file, Some(folder), &stage.downloads, fetch);
        let path = locate(model)?;
        let is_built_in = !path.is_file() && catalog::CARDS.iter().any(|(name, _)| model == Path::new(name));
        for listing in stage.settings.listings() {
            if let Some(Listing::File(file)) = listing {
                *file = locate(file)?;
            }
        }
        Self::find_for_stage(
            if is_built_in { model } else { &path },
            &Settings::default(),
            stage.settings,
            fetch,
        )
    }

    /// Adds the `settings` that `origin` gives.
    pub fn add(&mut self, origin: Origin, mut settings: Settings) {
        for listing in settings.listings() {
            if let Some(Listing::File(file)) = listing {
                self.files.push(file.clone());
            }
        }
        self.layers = self.layers_with(origin, settings);
        self.settings = stacked(&self.layers);
    }

    /// The merged settings that the model would have if `origin` also gave `settings`. Nothing is changed.
    pub fn supposing(&self, origin: Origin, settings: Settings) -> Settings {
        stacked(&self.layers_with(origin, settings))
    }

    /// A copy of the layers with `settings` inserted at the rank of `origin`, after that origin's earlier layers.
    fn layers_with(&self, origin: Origin, settings: Settings) -> Vec<(Origin, Settings)> {
        let mut layers = self.layers.clone();
        layers
            .insert(layers.partition_point(|(layer_origin, _)| *layer_origin <= origin), (origin, settings));
        layers
    }

    /// The merged settings of `origin` alone.
    pub fn said_by(&self, origin: Origin) -> Settings {
        stacked(self.layers.iter().filter(|(layer_origin, _)| *layer_origin == origin))
    }

    /// The highest-ranking origin that sets a preset, a mean or a deviation.
    pub fn origin_of_pixels(&self) -> Option<Origin> {
        self.layers.iter().find(|(_, settings)| settings.has_pixel_values()).map(|(origin, _)| *origin)
    }

    /// Each key that is set, with the origin whose value counts.
    pub(crate) fn settled_keys(&self) -> Vec<(Origin, String)> {
        let mut keys = Vec::new();
        let mut settled = Settings::default();
        for (origin, settings) in &self.layers {
            let before = settled.entries();
            settled = settled.over(settings.clone());
            let gained =
                settled.entries().into_iter().map(|(key, _)| key).filter(|key| !before.contains_key(key));
            keys.extend(gained.map(|key| (*origin, key)));
        }
        keys
    }

    /// Each origin's name for the user, with the keys whose final values come from that origin.
    pub fn origins(&self) -> Vec<(String, Vec<String>)> {
        let mut origins: Vec<(String, Vec<String>)> = Vec::new();
        for (origin, key) in self.settled_keys() {
            match origins.iter_mut().find(|(name, _)| *name == origin.to_string()) {
                Some((_, keys)) => keys.push(key),
                None => origins.push((origin.to_string(), vec![key])),
            }
        }
        origins
    }

    /// A line for each origin, such as "from the card: mean, std".
    pub fn origin_lines(&self) -> impl Iterator<Item = String> {
        self.origins().into_iter().map(|(origin, keys)| format!("from {origin}: {}", keys.join(", ")))
    }

    /// Adds `settings` to the model's card, and gives the card's path.
    pub fn save(&self, settings: &Settings) -> Result<&Path> {
        let path = self.card.as_deref().ok_or_else(|| error!(Input, "`{}` is built in", self.name))?;
        Card::extend(path, settings).map(|()| path)
    }

    /// Finds the model in an export's `folder`. The settings in the folder's JSON files rank below flags and a card.
    /// `is_proved` says that the export will be compared with its library's answer, so any processor class is accepted.
    fn of_export(folder: &Path, flags: &Settings, is_proved: bool, fetch: Fetch) -> Result<Self> {
        let Export { model, settings, origin, described, channels, has_exclusive_classes } =
            export_folder::read(folder, is_proved)?;
        let mut spec = Self::of_onnx(&model, flags, fetch)?;
        // The folder's size counts only if the ONNX file leaves its input size open.
        let is_open = spec.source.input_ports(&Options::default()).is_err();
        let size = if is_open { settings.size } else { None };
        spec.add(Origin::Folder(origin), Settings { size, ..settings });
        spec.add(Origin::Folder(export_folder::CONFIG), described);
        spec.has_exclusive_classes = has_exclusive_classes;
        let name = std::path::absolute(folder)?.file_name().map(|name| name.to_string_lossy().into_owned());
        Ok(Self { name: name.unwrap_or(spec.name), channels: spec.channels.or(channels), ..spec })
    }

    /// Records that the model depends on `file`, so that [`Self::protect`] refuses to overwrite that file.
    pub fn depend_on(&mut self, file: &Path) {
        self.files.push(file.to_owned());
    }

    /// Fails if writing to `output` would replace the model, its weights, card, labels or colours.
    pub fn protect(&self, output: &Path) -> Result<()> {
        let Ok(real) = output.canonicalize() else { return Ok(()) };
        if self.files.iter().any(|file| file.canonicalize().is_ok_and(|file| file == real)) {
            return Err(error!(Usage, "writing `{}` would overwrite a part of the model", output.display())
                .hint("give another file name"));
        }
        Ok(())
    }

    /// The import options: the size, channels and output that the settings choose where the file leaves them open.
    pub fn options(&self) -> Options {
        let size = self.settings.size.map(|size| [size.width, size.height]);
        Options { size, channels: self.channels, output: self.settings.output.clone(), ..Options::default() }
    }
}
