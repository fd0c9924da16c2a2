//! From what a user names to a model's file and its settings.

use std::path::{Path, PathBuf};

use graph::import::{Options, Source};
use report::{Result, error};

use crate::card::Listing;
use crate::catalog::{self, Fetch};
use crate::export_folder::{self, Export};
use crate::{Card, Settings, metadata};

/// A model's file and settings, found but not yet translated.
#[derive(Debug)]
pub struct Spec {
    /// The file's or card's name, less its ending.
    pub name: String,
    /// The parsed ONNX file.
    pub source: Source,
    /// Flags, over the card, over the file's metadata.
    pub settings: Settings,
    /// For each source of settings, in words, the keys that it has settled.
    pub origins: Vec<(String, Vec<String>)>,
    /// How many channels the input has, if the file leaves that open and something else says.
    channels: Option<usize>,
    /// Every file that it is read from.
    files: Vec<PathBuf>,
}

impl Spec {
    /// Finds `model`: an ONNX file, a card, an export's folder, or the name of a built-in card.
    pub fn find(model: &Path, flags: &Settings, fetch: Fetch) -> Result<Self> {
        let name = model.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let built_in = catalog::CARDS.iter().find(|(name, _)| model == Path::new(name) && !model.is_file());
        if model.is_dir() && built_in.is_none() {
            return Self::of_export(model, flags, fetch);
        }
        let is_card = model.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
        let beside = model.with_extension("toml");
        let (mut card, folder) = match built_in {
            Some((_, text)) => (Card::parse(text)?, None),
            None if !model.exists() => {
                let names = catalog::CARDS.map(|(name, _)| name).join(", ");
                return Err(error!(Input, "there is no model `{}`", model.display()).hint(format!(
                    "name an ONNX file, a card (.toml), an export's folder, or one of: {names}"
                )));
            }
            None if is_card => (Card::open(model)?, model.parent()),
            None if beside.is_file() => (Card::open(&beside)?, model.parent()),
            None => (Card::default(), None),
        };
        let locate = |file: &Path| catalog::locate(file, folder, &card.downloads, fetch);
        let source = match (built_in, &card.model) {
            (Some(("sample", _)), _) => Source::parse(catalog::SAMPLE.to_vec())?,
            (_, Some(file)) if is_card || built_in.is_some() => Source::open(&locate(file)?)?,
            _ if is_card => Source::open(&model.with_extension("onnx"))
                .map_err(|error| error.or_hint("the card names no `model`, so that is the file beside it"))?,
            _ => Source::open(model)?,
        };
        for (listing, flag) in
            [(&mut card.settings.labels, &flags.labels), (&mut card.settings.colors, &flags.colors)]
        {
            if let (Some(Listing::File(file)), None) = (listing, flag) {
                *file = locate(file)?;
            }
        }
        let embedded = metadata::settings(&source);
        let embedded =
            embedded.clone().in_pixel_units().unwrap_or(Settings { mean: None, std: None, ..embedded });
        let mut files = source.side_files();
        files.extend([Some(model), Some(&beside), source.path()].into_iter().flatten().map(Path::to_owned));
        for listing in [&flags.labels, &flags.colors, &card.settings.labels, &card.settings.colors] {
            if let Some(Listing::File(file)) = listing {
                files.push(file.clone());
            }
        }
        let channels = metadata::channels(&source);
        let mut spec =
            Self { name, source, settings: Settings::default(), origins: Vec::new(), channels, files };
        spec.fill_in(flags.clone().in_pixel_units()?, "flags");
        spec.fill_in(card.settings.in_pixel_units()?, "the card");
        spec.fill_in(embedded, "the file's metadata");
        Ok(spec)
    }

    /// Takes from `weaker` what is not settled yet, and notes that it came from `origin`.
    pub fn fill_in(&mut self, weaker: Settings, origin: &str) {
        let before = self.settings.keys();
        self.settings = std::mem::take(&mut self.settings).over(weaker);
        let gained: Vec<String> =
            self.settings.keys().into_iter().filter(|key| !before.contains(key)).collect();
        self.origins.extend((!gained.is_empty()).then(|| (origin.to_owned(), gained)));
    }

    /// A line for each source of settings, such as "from the card: mean, std".
    pub fn origin_lines(&self) -> impl Iterator<Item = String> {
        self.origins.iter().map(|(origin, keys)| format!("from {origin}: {}", keys.join(", ")))
    }

    /// The model in an export's `folder`, whose own files count for less than flags and a card.
    fn of_export(folder: &Path, flags: &Settings, fetch: Fetch) -> Result<Self> {
        let Export { model, settings, origin, described, channels } = export_folder::read(folder)?;
        let mut spec = Self::find(&model, flags, fetch)?;
        // A file with a fixed size has been exported for that one.
        let is_open = spec.source.input_ports(&Options::default()).is_err();
        spec.fill_in(
            Settings { size: settings.size.filter(|_| is_open), ..settings },
            &format!("`{origin}`"),
        );
        spec.fill_in(described, &format!("`{}`", export_folder::CONFIG));
        let name = std::path::absolute(folder)?.file_name().map(|name| name.to_string_lossy().into_owned());
        Ok(Self { name: name.unwrap_or(spec.name), channels: spec.channels.or(channels), ..spec })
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

    /// What the settings fix of the things that the file leaves open.
    pub fn options(&self) -> Options {
        let size = self.settings.size.map(|size| [size.width, size.height]);
        Options { size, channels: self.channels, output: self.settings.output.clone(), ..Options::default() }
    }
}
