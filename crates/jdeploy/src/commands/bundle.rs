//! `jdeploy build` and `jdeploy bundle`: what can be made with no board at hand.

use std::io::Read;
use std::path::PathBuf;

use clap::Args;
use release::Manifest;
use release::manifest::{Content, RUNNER};
use release::publication::{self, STATEMENT, Statement};
use report::{Progress, Result, bytes, say, shell_word};
use serde_json::json;
use tasks::grounds::Grounds;

use crate::model::ReleaseFlags;
use crate::runner::{self, Runners};
use crate::signer::{self, Signer};
use crate::{Common, output};

#[derive(Args)]
pub struct Build {
    /// The board's processor: aarch64 or x86_64
    #[arg(long, default_value = "aarch64", value_parser = runner::parse_target)]
    pub target: String,
}

impl Build {
    /// Runs the command, and gives whether it succeeded.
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
    /// An ONNX file, a checkpoint (.pt), a model's folder, hf:OWNER/NAME, a card or pipeline (.toml), or a built-in name such as `sample`
    model: PathBuf,
    /// The tar to write
    #[arg(short = 'o', long = "out", value_name = "FILE.tar")]
    file: PathBuf,
    #[command(flatten)]
    build: Build,
    /// Use this `jrun` in place of building one
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
    /// Sign it with this SSH key: its private file, or its `.pub` if `ssh-agent` holds it; may be repeated
    #[arg(long, value_name = "SSH_KEY")]
    key: Vec<PathBuf>,
    /// Have every enrolled board but this one refuse it; may be repeated
    #[arg(long = "for", value_name = "BOARD", requires = "key")]
    boards: Vec<String>,
    #[command(flatten)]
    release: ReleaseFlags,
}

impl Bundle {
    /// The entries that go in front of `manifest` in a signed bundle, and their size.
    fn signed(&self, signers: &[Signer], manifest: &Manifest) -> Result<(impl Read + use<>, u64)> {
        let statement = json!(Statement {
            format: publication::FORMAT,
            sequence: publication::next_sequence(0),
            name: manifest.name.clone(),
            manifest: Content::of(&manifest.to_bytes()),
            runner: manifest.files[RUNNER].clone(),
            boards: self.boards.clone(),
        })
        .to_string();
        let signatures = signer::signatures(signers, statement.as_bytes())?;
        let entries = [(STATEMENT.to_owned(), statement), (publication::signature_of(STATEMENT), signatures)];
        let entries = entries.into_iter().filter(|_| !signers.is_empty());
        Ok(release::tar_entries(entries.map(|(name, text)| (name, text.into_bytes().into(), 0))))
    }

    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let signers = self.key.iter().map(|path| Signer::open(path)).collect::<Result<Vec<_>>>()?;
        let (runners, progress) = (Runners::new(self.runner.as_deref())?, Progress::new(""));
        let found = self.release.find(&self.model, &progress)?;
        found.protect(&self.file)?;
        let (draft, _) = self.release.draft(&self.model, found, Grounds::default(), &progress)?;
        let draft = draft.with(&runners.get(&self.build.target, false, &progress)?);
        drop(progress);
        let (tar, size) = draft.bundle();
        let (front, front_size) = self.signed(&signers, &draft.manifest)?;
        output::write(&self.file, front.chain(tar))?;
        let size = front_size + size;

        let manifest = &draft.manifest;
        let name = shell_word(&self.file.file_name().unwrap_or_default().to_string_lossy());
        say(match common.json {
            true => json!({"ok": true, "file": self.file.to_string_lossy(), "bytes": size, "model": manifest.name, "id": manifest.id(), "target": manifest.arch}).to_string(),
            // The board's own runner must be the one that checks the signature.
            false if !signers.is_empty() => format!("wrote {} ({}); on an enrolled board:\n~/.local/bin/jrun install {name}", self.file.display(), bytes(size)),
            false => format!("wrote {} ({}); on a board:\ntar xf {name} jrun && ./jrun install {name}", self.file.display(), bytes(size)),
        })?;
        Ok(true)
    }
}
