//! Finds the stages of a model or a pipeline file that a user names, and reads their models.

use std::path::Path;

use engine::Network;
use report::{Error, Kind, Note, Result, error, has_ending};
use tasks::detect::Detector;
use tasks::{Interface, Model};
use vision::catalog::Fetch;
use vision::text::read_text;
use vision::{Origin, Settings, Spec};

use crate::crop::Cropper;
use crate::file::{self, Entry, Place, StageKeys};
use crate::{PipelineInterface, StageInterface};

/// A stage's keys, and its model, which has been located but not yet read.
#[derive(Clone, Debug)]
pub struct StageSpec {
    /// The model's files and settings.
    pub model: Spec,
    /// The keys that only a stage has. A single model has only a name.
    pub keys: StageKeys,
    /// The stage's file and line numbers, if it is in a pipeline file.
    place: Option<Place>,
}

/// The stages that a user has named, each after the one that it runs on.
#[derive(Clone, Debug)]
pub struct PipelineSpec {
    /// The name of the model or of the pipeline file, without its extension.
    pub name: String,
    /// The stages; never empty.
    pub stages: Vec<StageSpec>,
    /// The tiling flags, which apply to a pipeline's whole-frame detectors.
    tiling: Settings,
}

/// A pipeline that is ready to be prepared or pushed.
pub struct PipelineModel {
    /// Each stage's network.
    pub networks: Vec<Network>,
    /// The stages' preprocessing, decoding and crops.
    pub interface: PipelineInterface,
    /// Notes for the user on the choices that were made in reading the models.
    pub notes: Vec<Note>,
}

/// The text of the file at `path`, if that is a pipeline file.
fn pipeline_text(path: &Path) -> Option<String> {
    let is_toml = has_ending(path, &["toml"]) && path.is_file();
    is_toml.then(|| read_text(path).ok()).flatten().filter(|text| file::is_pipeline(text))
}

impl StageSpec {
    /// Locates the model of `entry`, which is a stage of the pipeline file at `path`.
    fn find(entry: Entry, path: &Path, fetch: Fetch) -> Result<Self> {
        let Entry { keys, model, card, place } = entry;
        let folder = path.parent().unwrap_or(Path::new(""));
        if pipeline_text(&folder.join(&model)).is_some() {
            let error = error!(Input, "`{}` is a pipeline, and a stage holds one model", model.display());
            return Err(place.at("model", error.hint("copy its stages into this file")));
        }
        let mut model =
            Spec::of_stage(&model, card, folder, fetch).map_err(|error| place.at("model", error))?;
        model.depend_on(path);
        Ok(Self { model, keys, place: Some(place) })
    }

    /// `error` with the stage's name and line, if it is in a pipeline file.
    pub fn named_in(&self, mut error: Error) -> Error {
        let Some(place) = &self.place else { return error };
        // Most hints about a model name a flag, which a stage spells differently.
        if let Some(hint) = &mut error.hint {
            *hint +=
                "\nhint: a stage takes a card flag as a key, such as `preset = \"raw\"` for `--preset raw`";
        }
        place.at("", error.within(format!("stage `{}`", self.keys.name)))
    }

    /// `note` with the stage's name, if it is in a pipeline file.
    pub fn labelled(&self, note: &str) -> String {
        self.place.as_ref().map_or_else(|| note.to_owned(), |_| format!("stage `{}`: {note}", self.keys.name))
    }
}

impl From<Spec> for PipelineSpec {
    fn from(model: Spec) -> Self {
        let keys = StageKeys { name: model.name.clone(), ..StageKeys::default() };
        Self {
            name: model.name.clone(),
            stages: vec![StageSpec { model, keys, place: None }],
            tiling: Settings::default(),
        }
    }
}

impl PipelineSpec {
    /// Finds `model`: a pipeline file, or whatever [`Spec::find`] takes.
    pub fn find(model: &Path, flags: &Settings, fetch: Fetch) -> Result<Self> {
        let Some(text) = pipeline_text(model) else { return Spec::find(model, flags, fetch).map(Self::from) };
        let of_one_model = flags.without(|key| ["tiles", "tile_size", "batch"].contains(&key));
        if let Some(key) = of_one_model.entries().keys().next() {
            return Err(error!(
                Usage,
                "`--{}` is for one model, and this is a pipeline",
                key.replace('_', "-")
            )
            .hint(format!("write `{key}` in the stage that it is meant for")));
        }
        let entries = file::parse(model, &text)?.into_iter();
        let mut stages =
            entries.map(|entry| StageSpec::find(entry, model, fetch)).collect::<Result<Vec<_>>>()?;
        for stage in stages.iter_mut().filter(|stage| stage.keys.from.is_none()) {
            stage.model.add(Origin::Flags, Settings { batch: flags.batch, ..Settings::default() });
        }
        let name = model.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, stages, tiling: flags.without(|key| key == "batch") })
    }

    /// Whether the stages come from a pipeline file.
    pub fn is_pipeline(&self) -> bool {
        self.stages[0].place.is_some()
    }

    /// The only model, if the user named a single model; `None` for a pipeline file.
    pub fn single(&mut self) -> Option<&mut Spec> {
        let StageSpec { model, place, .. } = &mut self.stages[0];
        place.is_none().then_some(model)
    }

    /// Renames the pipeline. A single model's only stage gets the same `name`.
    pub fn rename(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        if !self.is_pipeline() {
            name.clone_into(&mut self.stages[0].keys.name);
        }
    }

    /// Makes the number of `cameras`, up to a limit, the batch size of each whole-frame stage that sets no `batch`.
    pub fn batch_cameras(&mut self, cameras: usize) {
        let batch = (cameras > 1).then_some(cameras.min(crate::interface::USUAL_BATCH));
        for stage in self.stages.iter_mut().filter(|stage| stage.keys.from.is_none()) {
            stage.model.add(Origin::Usual, Settings { batch, ..Settings::default() });
        }
    }

    /// Fails if writing to `output` would replace a file that a stage is read from.
    pub fn protect(&self, output: &Path) -> Result<()> {
        self.stages.iter().try_for_each(|stage| stage.model.protect(output))
    }

    /// Reads each stage's model with `read`, which is given the stage's index too.
    /// Then applies the tiling flags, and links each crop stage to its detector.
    pub fn read(
        &mut self,
        mut read: impl FnMut(usize, &mut StageSpec) -> Result<Model>,
    ) -> Result<PipelineModel> {
        let interface = PipelineInterface { stages: Vec::new(), is_pipeline: self.is_pipeline() };
        let mut whole = PipelineModel { networks: Vec::new(), interface, notes: Vec::new() };
        let wants_tiles = self.tiling != Settings::default();
        let mut is_tiled = false;
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let Model { network, mut interface, notes } =
                read(index, stage).map_err(|error| stage.named_in(error))?;
            if wants_tiles && stage.keys.from.is_none() && interface.decoder.get::<Detector>().is_some() {
                stage.model.add(Origin::Flags, self.tiling.clone());
                let tiled = Interface::new(&stage.model, &network, None, &mut Vec::new());
                interface.decoder = tiled.map_err(|error| stage.named_in(error))?.decoder;
                is_tiled = true;
            }
            let mut cropper = None;
            if let Some(place) = &stage.place {
                interface.pictures().map_err(|error| stage.named_in(Error { kind: Kind::Input, ..error }))?;
                let earlier = &whole.interface.stages;
                if let Some(source) =
                    earlier.iter().position(|other| Some(&*other.name) == stage.keys.from.as_deref())
                {
                    cropper =
                        Some(Cropper::new(&stage.keys, place, source, &earlier[source].model, &interface)?);
                }
            }
            whole.notes.extend(notes.iter().map(|note| Note { text: stage.labelled(&note.text), ..*note }));
            whole.networks.push(network);
            let name = stage.keys.name.as_str().into();
            whole.interface.stages.push(StageInterface {
                name,
                keys: stage.keys.clone(),
                model: interface,
                cropper,
            });
        }
        if wants_tiles && !is_tiled {
            return Err(error!(
                Usage,
                "tiles are for a detector that runs on the whole frame, and the pipeline has none"
            ));
        }
        Ok(whole)
    }
}
