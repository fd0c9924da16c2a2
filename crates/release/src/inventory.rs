//! What a store holds, as `status` and `list` show it.

use serde::{Deserialize, Serialize};

use crate::provenance::Provenance;
use crate::service::Service;

/// A model in a board's store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployed {
    /// Its name.
    pub name: String,
    /// The live release's number.
    pub current: Option<u64>,
    /// Its releases, the newest first.
    pub releases: Vec<Kept>,
    /// Its service, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
}

/// What a store holds, and what is damaged in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// Its models.
    pub models: Vec<Deployed>,
    /// The damaged files that belong to no one release, by their paths from the store.
    pub damaged: Vec<String>,
    /// The model name and the number of each release that has no `seal.json` to check its manifest against.
    pub unsealed: Vec<(String, u64)>,
    /// The damaged or missing files of the cache, as (a model that uses the file, its path).
    pub stale: Vec<(String, String)>,
    /// Whether its file system is read-only.
    pub is_read_only: bool,
}

/// One release in a board's store. Little is known of one whose manifest is damaged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kept {
    /// Its number; later pushes have higher ones.
    pub release: u64,
    /// Its hash.
    pub id: Option<String>,
    /// The file or card that it came from.
    pub source: Option<String>,
    /// The name of its task.
    pub task: Option<String>,
    /// The backend that was proved, for its first stage.
    pub backend: Option<engine::Backend>,
    /// The precision that was proved, for its first stage.
    pub precision: Option<engine::Precision>,
    /// Its stages, if it is a pipeline.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<KeptStage>,
    /// Whether its answers were never compared with the host's.
    pub unchecked: bool,
    /// Its damaged files.
    #[serde(default)]
    pub damaged: Vec<String>,
    /// Where it came from, if that is on record.
    pub provenance: Option<Provenance>,
}

/// One stage of a pipeline in a board's store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptStage {
    /// Its name.
    pub name: String,
    /// The name of its task.
    pub task: String,
    /// The backend that was proved.
    pub backend: Option<engine::Backend>,
    /// The precision that was proved.
    pub precision: Option<engine::Precision>,
}

impl Kept {
    /// The distinct backends and precisions of its stages, as text; `None` if any is unknown.
    fn backends(&self) -> Option<String> {
        let later = self.stages.iter().map(|stage| stage.backend.zip(stage.precision));
        let mut all: Vec<String> = Vec::new();
        for pair in [self.backend.zip(self.precision)].into_iter().chain(later) {
            let text = pair.map(|(backend, precision)| format!("{backend} {precision}"))?;
            if !all.contains(&text) {
                all.push(text);
            }
        }
        Some(all.join(", "))
    }
}

impl Deployed {
    /// The live release.
    pub fn live(&self) -> Option<&Kept> {
        self.releases.iter().find(|kept| Some(kept.release) == self.current)
    }

    /// The release that has `name` as its number or its hash.
    pub fn named(&self, name: &str) -> Option<&Kept> {
        self.releases.iter().find(|kept| kept.release.to_string() == name || kept.id.as_deref() == Some(name))
    }

    /// A table of `models` for people.
    pub fn table(models: &[Self]) -> String {
        if models.is_empty() {
            return "no model is deployed".into();
        }
        let text = |cell: Option<String>| cell.unwrap_or_else(|| "?".into());
        let mut rows = vec![
            ["model", "release", "state", "hash", "task", "backend", "source", "pushed", "by", "note"]
                .map(String::from)
                .to_vec(),
        ];
        for (model, kept) in
            models.iter().flat_map(|model| model.releases.iter().map(move |kept| (model, kept)))
        {
            let states = [
                (model.current == Some(kept.release), "live"),
                (kept.unchecked, "unchecked"),
                (kept.id.is_none() || !kept.damaged.is_empty() || model.current.is_none(), "damaged"),
            ];
            rows.push(vec![
                model.name.clone(),
                kept.release.to_string(),
                states
                    .iter()
                    .filter(|(holds, _)| *holds)
                    .map(|(_, word)| *word)
                    .collect::<Vec<_>>()
                    .join(", "),
                text(kept.id.clone()),
                text(kept.task.clone()),
                text(kept.backends()),
                text(kept.source.clone()),
                text(kept.provenance.as_ref().map(|provenance| provenance.time.clone())),
                text(kept.provenance.as_ref().map(|provenance| provenance.by.clone())),
                kept.provenance.as_ref().and_then(|provenance| provenance.note.clone()).unwrap_or_default(),
            ]);
        }
        report::table(&rows)
    }
}
