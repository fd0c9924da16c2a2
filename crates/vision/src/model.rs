//! From what a user names to a graph and the recipe for using it on pictures.

use std::path::{Path, PathBuf};

use graph::import::{Options, Source};
use graph::{Element, Graph, Port};
use report::{Result, ensure, error};

use crate::card::{Channels, Fit, Layout, Listing, Preset, word};
use crate::catalog::{self, Fetch};
use crate::labels::{self, Color};
use crate::{Card, Input, Output, Settings, metadata, shapes};

/// A model's file and settings, found but not yet translated.
#[derive(Debug)]
pub struct Spec {
    /// The file's or card's name, less its ending.
    pub name: String,
    /// The parsed ONNX file.
    pub source: Source,
    /// Flags, over the card, over the file's metadata.
    pub settings: Settings,
    /// Every file that it is read from.
    files: Vec<PathBuf>,
}

/// A model that is ready for pictures.
#[derive(Debug)]
pub struct Model {
    /// The network.
    pub graph: Graph,
    /// How to use it.
    pub recipe: Recipe,
    /// What the user should know: guesses, warnings and choices made.
    pub notes: Vec<String>,
}

/// Everything but the network: how pictures go in, and how answers come out.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    /// The preprocessing.
    pub input: Input,
    /// Whether nothing said how to normalise, so that `input` is a guess.
    pub guessed: bool,
    /// How to read the first output.
    pub output: Output,
    /// A name for each class.
    pub labels: Vec<String>,
    /// A colour for each class.
    pub colors: Vec<Color>,
}

impl Spec {
    /// Finds `model`: an ONNX file, a card, or the name of a built-in card.
    pub fn find(model: &Path, flags: &Settings, fetch: Fetch) -> Result<Self> {
        let name = model.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let built_in = catalog::CARDS.iter().find(|(name, _)| model == Path::new(name) && !model.is_file());
        let is_card = model.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
        let beside = model.with_extension("toml");
        let (mut card, folder) = match built_in {
            Some((_, text)) => (Card::parse(text)?, None),
            None if !model.exists() => {
                let names = catalog::CARDS.map(|(name, _)| name).join(", ");
                return Err(error!(Input, "there is no model `{}`", model.display())
                    .hint(format!("name an ONNX file, a card (.toml), or one of: {names}")));
            }
            None if is_card => (Card::open(model)?, model.parent()),
            None if beside.is_file() => (Card::open(&beside)?, model.parent()),
            None => (Card::default(), None),
        };
        let locate = |file: &Path| catalog::locate(file, folder, &card.downloads, fetch);
        let source = match (built_in, &card.model) {
            (Some(("sample", _)), _) => Source::parse(catalog::SAMPLE.to_vec())?,
            (_, Some(file)) if is_card || built_in.is_some() => Source::open(&locate(file)?)?,
            _ if is_card => Source::open(&model.with_extension("onnx"))?,
            _ => Source::open(model)?,
        };
        for (listing, flag) in
            [(&mut card.settings.labels, &flags.labels), (&mut card.settings.colors, &flags.colors)]
        {
            if let (Some(Listing::File(file)), None) = (listing, flag) {
                *file = locate(file)?;
            }
        }
        let embedded = metadata::settings(&source.metadata());
        let embedded =
            embedded.clone().in_pixel_units().unwrap_or(Settings { mean: None, std: None, ..embedded });
        let settings = flags.clone().in_pixel_units()?.over(card.settings.in_pixel_units()?).over(embedded);
        let mut files = source.side_files();
        files.extend([Some(model), Some(&beside), source.path()].into_iter().flatten().map(Path::to_owned));
        for listing in [&settings.labels, &settings.colors] {
            if let Some(Listing::File(file)) = listing {
                files.push(file.clone());
            }
        }
        Ok(Self { name, source, settings, files })
    }

    /// Fails if writing to `output` would replace the model, its weights, card, labels or colours.
    pub fn spare(&self, output: &Path) -> Result<()> {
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
        Options { size, output: self.settings.output.clone(), ..Options::default() }
    }

    /// Translates the network and works out its recipe.
    pub fn load(&self) -> Result<Model> {
        let graph::import::Imported { graph, mut notes } = self.source.import(&self.options())?;
        let recipe = self.recipe(Some(&graph), graph.inputs(), graph.outputs(), &mut notes)?;
        Ok(Model { graph, recipe, notes })
    }

    /// The recipe for a network with these ports. Its `graph`, if we could read it, tells more.
    pub fn recipe(
        &self,
        graph: Option<&Graph>,
        inputs: &[Port],
        outputs: &[Port],
        notes: &mut Vec<String>,
    ) -> Result<Recipe> {
        let settings = &self.settings;
        let (layout, depth, size) = shapes::picture_input(inputs, settings.layout)?;
        if let Some(asked) = settings.size.filter(|&asked| asked != size) {
            return Err(error!(Input, "the model's input is fixed at {size}, so it cannot take {asked}")
                .hint("leave the size out, or export the model at that size"));
        }
        let (output, classes) = shapes::output(graph, outputs, size, settings)?;
        if let [first, _, ..] = outputs {
            notes.push(format!(
                "the model has {} outputs and `{}` is used; `--output NAME` keeps just one",
                outputs.len(),
                first.name
            ));
        }

        let inside = graph.is_some_and(shapes::normalises_itself);
        let guessed = settings.preset.is_none() && settings.mean.is_none() && settings.std.is_none();
        let (guess, why) = self.guess(inputs[0].element, layout, depth, inside);
        let (mean, std, order) =
            settings.preset.unwrap_or(if guessed { guess } else { Preset::Raw }).values(depth);
        let each_channel = |given: &Option<Vec<f64>>, preset: Vec<f64>, what: &str| {
            let numbers = given.clone().unwrap_or(preset);
            ensure!(
                [1, depth].contains(&numbers.len()),
                Input,
                "the {what} has {} numbers, but the model has {}",
                numbers.len(),
                report::count(depth, "channel")
            );
            Ok(numbers.into_iter().cycle().take(depth).collect::<Vec<_>>())
        };
        let input = Input {
            size,
            layout,
            channels: if depth == 1 { Channels::Rgb } else { settings.channels.unwrap_or(order) },
            mean: each_channel(&settings.mean, mean, "mean")?,
            std: each_channel(&settings.std, std, "deviation")?,
            fit: settings.fit.unwrap_or(Fit::Stretch),
        };
        let plain = input.mean.iter().all(|&mean| mean == 0.0);
        let raw = plain && input.std.iter().all(|&std| std == 1.0);
        if !(raw || inputs[0].element.is_float() || inputs[0].element == Element::Int8) {
            return Err(error!(
                Input,
                "the model takes {} pixels, which cannot be normalised first", inputs[0].element
            )
            .hint("use `--preset raw`"));
        }
        if guessed {
            notes.push(format!("preprocessing is a guess: `{}`, since {why}; set it with `--preset`, or `--mean` and `--std`", word(guess)));
        } else if inside && !plain {
            notes.push("warning: the model shifts or scales its input itself, so it may be normalised twice; try `--preset raw` or `unit`".into());
        }
        let labels = labels::names(settings.labels.as_ref(), classes, output.threshold().is_some())?;
        ensure!(
            labels.len() < 65535 || output.task() == crate::Task::Classify,
            Unsupported,
            "a mask cannot hold {} classes",
            labels.len()
        );
        let colors = labels::colors(settings.colors.as_ref(), &labels)?;
        Ok(Recipe { input, guessed, output, labels, colors })
    }

    fn guess(
        &self,
        element: Element,
        layout: Layout,
        depth: usize,
        normalises: bool,
    ) -> (Preset, &'static str) {
        let producer = self.source.producer().to_lowercase();
        match () {
            () if !element.is_float() => (Preset::Raw, "the input is an integer"),
            () if normalises => (Preset::Raw, "the model normalises its input itself"),
            () if depth == 1 => (Preset::Unit, "the input is grey"),
            () if producer.contains("matlab") => (Preset::Raw, "the model comes from MATLAB"),
            () if producer.contains("caffe") => (Preset::Caffe, "the model comes from Caffe"),
            () if layout == Layout::Nhwc => (Preset::Tf, "the input is NHWC"),
            () => (Preset::Imagenet, "most NCHW models use it"),
        }
    }
}

impl Recipe {
    /// Settings that give this recipe again, with nothing left to guess or to look up.
    pub fn settings(&self) -> Settings {
        let Self { input, output, .. } = self;
        let usual = labels::colors(None, &self.labels).is_ok_and(|colors| colors == self.colors);
        let colors = self.colors.iter().map(|color| color.map(|part| part.to_string()).join(" "));
        Settings {
            preset: None,
            mean: Some(input.mean.clone()),
            std: Some(input.std.clone()),
            channels: Some(input.channels),
            size: Some(input.size),
            fit: Some(input.fit),
            layout: Some(input.layout),
            output: None,
            output_layout: Some(output.layout),
            scores: Some(output.scores),
            labels: Some(Listing::Inline(self.labels.clone())),
            colors: (!usual).then(|| Listing::Inline(colors.collect())),
        }
    }
}
