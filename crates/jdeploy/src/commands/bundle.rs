//! `jdeploy build` and `jdeploy bundle`: what can be made with no board at hand.

use std::path::PathBuf;

use clap::Args;
use report::{Progress, Result, bytes, say, shell_word};
use serde_json::json;
use tasks::grounds::Grounds;

use crate::model::ReleaseFlags;
use crate::runner::{self, Runners};
use crate::{Common, output};

#[derive(Args)]
pub struct Build {
    /// The board's processor: aarch64 or x86_64
    #[arg(long, default_value = "aarch64", value_parser = runner::parse_target)]
    target: String,
}

impl Build {
    pub fn run(&self, common: &Common) -> Result<bool> {
        let path = runner::path(&self.target, false, &Progress::new(""))?.to_string_lossy().into_owned();
        say(if common.json {
            json!({"ok": true, "target": self.target, "runner": path}).to_string()
        } else {
            path
        })
        .map(|()| true)
    }
}

#[derive(Args)]
pub struct Bundle {
    model: PathBuf,
    /// The tar to write
    #[arg(short = 'o', long = "out", value_name = "FILE.tar")]
    file: PathBuf,
    #[command(flatten)]
    build: Build,
    /// Use this `jrun` in place of building one
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
    #[command(flatten)]
    release: ReleaseFlags,
}

impl Bundle {
    pub fn run(&self, common: &Common) -> Result<bool> {
        let (runners, progress) = (Runners::new(self.runner.as_deref())?, Progress::new(""));
        let found = self.release.find(&self.model, &progress)?;
        found.protect(&self.file)?;
        let (draft, _) = self.release.draft(&self.model, found, Grounds::default(), &progress)?;
        let draft = draft.with(&runners.get(&self.build.target, false, &progress)?);
        drop(progress);
        let (tar, size) = draft.bundle();
        output::write(&self.file, tar)?;

        let (manifest, name) =
            (&draft.manifest, shell_word(&self.file.file_name().unwrap_or_default().to_string_lossy()));
        say(match common.json {
            true => json!({"ok": true, "file": self.file.to_string_lossy(), "bytes": size, "model": manifest.name, "id": manifest.id(), "target": manifest.arch}).to_string(),
            false => format!("wrote {} ({}); on a board:\ntar xf {name} jrun && ./jrun install {name}", self.file.display(), bytes(size)),
        })?;
        Ok(true)
    }
}
