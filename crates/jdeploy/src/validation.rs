//! `--validate`: labelled pictures that go to the board with a release, to score it before the switch.

use std::collections::BTreeSet;
use std::io::{BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};

use clap::Args;
use pipeline::PipelineInterface;
use release::succession::Validation;
use report::{Context, Kind, Result};
use tasks::grounds::Labelled;
use tasks::parameters::Parameters;
use tasks::truth::Known;
use tempfile::NamedTempFile;

#[derive(Args)]
pub struct ValidationFlags {
    /// Score the release on these pictures before the switch, and refuse one that is clearly worse than the live one
    #[arg(long, value_name = "PICTURES", requires = "truth")]
    validate: Option<PathBuf>,
    /// The known answers for `--validate`, as the task's own `--truth` takes them
    #[arg(long, value_name = "PATH", requires = "validate")]
    truth: Option<PathBuf>,
    /// With `--validate`: the score to reach, such as 0.4, in place of the live release's
    #[arg(long, value_name = "SCORE", requires = "validate", value_parser = parse_score)]
    at_least: Option<f64>,
}

fn parse_score(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|score| (0.0..=1.0).contains(score))
        .ok_or("write a number from 0 to 1, such as 0.4")
}

/// The pictures and the known answers, by their whole paths.
pub struct ValidationSet {
    root: PathBuf,
    pictures: Vec<Known>,
    truth: PathBuf,
    at_least: Option<f64>,
}

/// A set as a tar on the host's disk.
pub struct Packed {
    pub validation: Validation,
    tar: NamedTempFile,
}

impl ValidationFlags {
    /// Lists the labelled pictures that the flags name; `None` without `--validate` and `--truth`.
    pub fn find(&self) -> Result<Option<ValidationSet>> {
        let Some((pictures, truth)) = self.validate.as_ref().zip(self.truth.as_ref()) else {
            return Ok(None);
        };
        let whole = |path| fs_err::canonicalize(path).context(Kind::Input, "cannot validate");
        let root = whole(pictures)?;
        let pictures = Labelled::pictures_at(&root)?;
        Ok(Some(ValidationSet { root, pictures, truth: whole(truth)?, at_least: self.at_least }))
    }
}

/// The absolute path of `path` made relative to the root, so that copied files keep their relative places.
pub fn mirrored(path: &Path) -> PathBuf {
    let mut place = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_default().components() {
        match part {
            Component::Normal(name) => place.push(name),
            Component::ParentDir => _ = place.pop(),
            _ => {}
        }
    }
    place
}

impl ValidationSet {
    pub fn labelled(&self) -> Labelled<'_> {
        Labelled { pictures: &self.pictures, truth: &self.truth }
    }

    /// Packs the files that scoring a model of `interface` reads. Known answers that do not suit it fail here.
    pub fn pack(&self, interface: &PipelineInterface) -> Result<Packed> {
        let (_, model) = interface.scored().map_err(|error| error.hint("leave `--validate` out"))?;
        let sources = model.scorer(&self.truth, &self.pictures, &Parameters::for_scoring())?.sources();
        let files: BTreeSet<&PathBuf> =
            self.pictures.iter().map(|picture| &picture.path).chain(&sources).collect();
        let tar = NamedTempFile::new()?;
        let mut builder = tar::Builder::new(BufWriter::new(tar.as_file()));
        builder.mode(tar::HeaderMode::Deterministic);
        for path in self.truth.is_dir().then_some(&self.truth).into_iter().chain(files) {
            builder
                .append_path_with_name(path, mirrored(path))
                .context(Kind::Input, format_args!("cannot pack `{}`", path.display()))?;
        }
        builder.into_inner()?.flush()?;
        let validation = Validation {
            bytes: tar.as_file().metadata()?.len(),
            pictures: mirrored(&self.root),
            truth: mirrored(&self.truth),
            at_least: self.at_least,
        };
        Ok(Packed { validation, tar })
    }
}

impl Packed {
    pub fn open(&self) -> Result<impl Read + Send + use<>> {
        Ok(self.tar.reopen()?)
    }
}
