//! `jdeploy publish`: writes what a fleet file says as a signed folder, which boards pull.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use board::serve_flags::ServeFlags;
use clap::Args;
use release::manifest::{Content, RUNNER};
use release::publication::{
    self, Assignment, Deployment, INDEX, Index, SHARD_BOARDS, Shard, shard_of, signature_of,
};
use release::signature::public_key;
use report::{Progress, Result, bytes, count, error, say};
use serde::Serialize;
use serde_json::json;

use super::bundle::Build;
use crate::fleet_file::on_line;
use crate::plan::{Plan, Wanted};
use crate::signer::{self, Signer};
use crate::{Common, output};

#[derive(Args)]
pub struct Publish {
    /// The fleet file, as `jdeploy apply --help` shows one
    #[arg(value_name = "FLEET.toml")]
    file: PathBuf,
    /// The folder to write, which any static web server can serve
    #[arg(short = 'o', long = "out", value_name = "DIR")]
    folder: PathBuf,
    /// The SSH key to sign with: its private file, or its `.pub` if `ssh-agent` holds it; may be repeated
    #[arg(long, value_name = "SSH_KEY", required = true)]
    key: Vec<PathBuf>,
    /// Have boards trust exactly these public keys from now on; may be repeated
    #[arg(long, value_name = "KEY.pub")]
    trust: Vec<PathBuf>,
    /// Have boards remove the models and services that the file does not give them
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    build: Build,
    /// Use this `jrun` in place of building one
    #[arg(long, value_name = "PATH")]
    runner: Option<PathBuf>,
}

/// The folder's files, each of which is written once.
struct Files<'a> {
    folder: &'a Path,
    /// The size of each file that was not in the folder yet.
    added: Vec<u64>,
}

impl Files<'_> {
    fn add(&mut self, bytes: &[u8]) -> Result<Content> {
        let content = Content::of(bytes);
        let path = self.folder.join(publication::path_of(&content.sha256)?);
        if !report::sha256_of_file(&path).is_ok_and(|found| found == content.sha256) {
            output::write(&path, bytes)?;
            self.added.push(content.size);
        }
        Ok(content)
    }

    fn add_json(&mut self, value: &impl Serialize) -> Result<String> {
        Ok(self.add(json!(value).to_string().as_bytes())?.sha256)
    }
}

impl Publish {
    /// Fails for an entry that cannot be published.
    fn admit(&self, wanted: &Wanted, first: &Wanted) -> Result<()> {
        let entry = &wanted.entry;
        let error = if entry
            .serve
            .as_deref()
            .map_or(Ok(false), |words| ServeFlags::of_service(words)?.holds_a_secret())?
        {
            error!(
                Input,
                "a source or an output holds a password or a token, which anyone could read in the folder"
            )
            .hint("write `{secret:NAME}` in its place, and put it on the boards with `jdeploy secret`")
        } else if entry.push.runner != first.entry.push.runner {
            error!(Input, "a publication has one runner, and this entry names another")
        } else if entry.push.dry_run || entry.push.canary {
            error!(Input, "`dry_run` and `canary` are for `apply`")
                .hint("`share` gives a release to some boards first")
        } else {
            return Ok(());
        };
        Err(on_line(&self.file, entry.line, error))
    }

    /// The keys that boards are to trust. One of them must sign, or boards could take nothing more.
    fn trusted(&self, signers: &[Signer], last: Option<Vec<String>>) -> Result<Option<Vec<String>>> {
        // Without `--trust`, the last list of keys is repeated, so that a board that was off still gets it.
        let keys = if self.trust.is_empty() { last } else { Some(signer::public_lines(&self.trust)?) };
        let signs = |line: &String| {
            public_key(line).is_ok_and(|key| {
                signers.iter().any(|candidate| candidate.public_key().key_data() == key.key_data())
            })
        };
        if keys.as_ref().is_some_and(|keys| !keys.iter().any(signs)) {
            return Err(error!(Usage, "none of the keys that boards are to trust signs this publication")
                .hint("add one of them with another `--key`"));
        }
        Ok(keys)
    }

    /// The folder's index, if it has one. Fails if a file of that name is no index, since that is not ours to replace.
    fn last_index(&self) -> Result<Option<Index>> {
        let path = self.folder.join(INDEX);
        let read = || publication::parse(&format!("`{}`", path.display()), &fs_err::read(&path)?);
        path.exists()
            .then(read)
            .transpose()
            .map_err(|error| error.or_hint("move it away, or name another folder"))
    }

    fn add_model(&self, wanted: &Wanted, files: &mut Files) -> Result<Deployment> {
        let Wanted { entry, shared, prepared, .. } = wanted;
        let runner = shared.runners.get(&self.build.target, false, &Progress::new(""))?;
        let draft = prepared.draft.with(&runner);
        let mut listed = draft
            .files()
            .map(|(name, bytes)| Ok((name.clone(), files.add(bytes)?)))
            .collect::<Result<BTreeMap<_, _>>>()?;
        listed.remove(RUNNER);
        let mut pictures = Vec::new();
        prepared.validation.iter().try_for_each(|packed| -> Result<()> {
            Ok(packed.open()?.read_to_end(&mut pictures).map(drop)?)
        })?;
        Ok(Deployment {
            name: wanted.name().to_owned(),
            manifest: files.add(&draft.manifest.to_bytes())?,
            runner: (runner.content, runner.arch),
            files: listed,
            pictures: (!pictures.is_empty()).then(|| files.add(&pictures)).transpose()?,
            terms: entry.push.terms(prepared),
            serve: entry.serve.clone(),
            timeout: entry.push.timeout.map(|timeout| timeout.as_secs_f64()),
            note: entry.push.note.clone(),
        })
    }

    /// Adds each board's assignment, and gives the shards that list those.
    fn add_boards(&self, plan: &Plan, models: &[Deployment], files: &mut Files) -> Result<Vec<Shard>> {
        // For each board: the indices of the entries that it gets, and of those that name it but whose share leaves it
        // out.
        let mut boards: HashMap<&str, [Vec<usize>; 2]> = HashMap::new();
        for (number, wanted) in plan.0.iter().enumerate() {
            for (side, names) in [&wanted.entry.push.boards, &wanted.waiting].into_iter().enumerate() {
                names.iter().for_each(|board| boards.entry(board).or_default()[side].push(number));
            }
        }
        // With a power of two, the shards seldom change when boards are added.
        let mut shards = vec![Shard::new(); boards.len().div_ceil(SHARD_BOARDS).next_power_of_two()];
        let mut hashes: HashMap<&[Vec<usize>; 2], String> = HashMap::new();
        for (board, numbers) in &boards {
            if !hashes.contains_key(numbers) {
                let assigned: Vec<Deployment> =
                    numbers[0].iter().map(|&number| models[number].clone()).collect();
                let waiting = numbers[1].iter().map(|&number| models[number].name.clone());
                let spared =
                    waiting.filter(|name| assigned.iter().all(|model| model.name != *name)).collect();
                hashes.insert(
                    numbers,
                    files.add_json(&Assignment {
                        models: assigned,
                        prune_but: self.prune.then_some(spared),
                    })?,
                );
            }
            let place = shard_of(board, shards.len());
            shards[place].insert((*board).to_owned(), hashes[numbers].clone());
        }
        Ok(shards)
    }

    /// Runs the command, and gives whether it succeeded.
    pub fn run(&self, common: &Common) -> Result<bool> {
        let signers = self.key.iter().map(|path| Signer::open(path)).collect::<Result<Vec<_>>>()?;
        let (last_sequence, last_trust) =
            self.last_index()?.map_or((0, None), |last| (last.sequence, last.trust));
        let trust = self.trusted(&signers, last_trust)?;
        let plan = Plan::read(&self.file, self.runner.as_ref())?;
        plan.0.iter().try_for_each(|wanted| self.admit(wanted, &plan.0[0]))?;

        fs_err::create_dir_all(self.folder.join("files"))?;
        let mut files = Files { folder: &self.folder, added: Vec::new() };
        let models =
            plan.0.iter().map(|wanted| self.add_model(wanted, &mut files)).collect::<Result<Vec<_>>>()?;
        let shards = self.add_boards(&plan, &models, &mut files)?;
        let index = Index {
            format: publication::FORMAT,
            sequence: publication::next_sequence(last_sequence),
            trust,
            shards: shards.iter().map(|shard| files.add_json(shard)).collect::<Result<_>>()?,
        };
        // The index is written last, so that every file that it names exists before it does.
        let text = json!(index).to_string();
        output::write(
            &self.folder.join(signature_of(INDEX)),
            signer::signatures(&signers, text.as_bytes())?.as_bytes(),
        )?;
        output::write(&self.folder.join(INDEX), text.as_bytes())?;

        let boards = shards.iter().map(Shard::len).sum();
        let size = files.added.iter().sum();
        let entry_json = |wanted: &Wanted| {
            let gets = &wanted.entry.push.boards;
            json!({"model": wanted.name(), "line": wanted.entry.line, "boards": gets.len(), "share": wanted.entry.share.map(|_| gets)})
        };
        say(if common.json {
            let entries: Vec<_> = plan.0.iter().map(entry_json).collect();
            json!({"ok": true, "sequence": index.sequence, "board_count": boards, "entries": entries, "added_files": files.added.len(), "added_bytes": size}).to_string()
        } else {
            let line = |wanted: &Wanted| format!("\n  `{}` of line {}: {}", wanted.name(), wanted.entry.line, count(wanted.entry.push.boards.len(), "board"));
            format!(
                "published for {} in {}, with {} ({}){}\n  copy `files` to your server first, and the index last",
                count(boards, "board"),
                self.folder.display(),
                count(files.added.len(), "new file"),
                bytes(size),
                plan.0.iter().map(line).collect::<String>()
            )
        })
        .map(|()| true)
    }
}
