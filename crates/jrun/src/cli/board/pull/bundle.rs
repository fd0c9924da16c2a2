//! Verifies a bundle's signature against the keys that the board trusts.

use std::io::{Read, Seek, SeekFrom};

use fs_err::File;
use release::manifest::{Content, RUNNER};
use release::publication::{LARGEST, STATEMENT, Statement, parse, signature_of};
use release::signature;
use release::store::{Store, holds};
use report::{Result, ensure, error};

use super::handover;
use super::record::Record;

/// A bundle whose signature has been verified.
pub struct Admitted {
    statement: Statement,
    record: Record,
}

/// Reads `[statement, signature]` from the start of the tar `bundle`; `None` if the bundle is not signed.
/// Leaves `bundle` positioned at its manifest.
fn take_signature(bundle: &mut File) -> Result<Option<[Vec<u8>; 2]>> {
    let mut found = Vec::new();
    let mut end = 0;
    let mut archive = tar::Archive::new(&mut *bundle);
    for (name, entry) in
        [STATEMENT.to_owned(), signature_of(STATEMENT)].iter().zip(archive.entries()?.raw(true))
    {
        let Some(entry) = entry.ok().filter(|entry| *entry.path_bytes() == *name.as_bytes()) else { break };
        // Tar pads each entry to a multiple of 512 bytes.
        end = entry.raw_file_position().saturating_add(entry.size()).min(2 * LARGEST).next_multiple_of(512);
        let mut bytes = Vec::new();
        entry.take(LARGEST).read_to_end(&mut bytes)?;
        found.push(bytes);
    }
    bundle.seek(SeekFrom::Start(end))?;
    Ok(found.try_into().ok())
}

/// Extracts the runner from `bundle`, checks it against the signed `runner`, and executes it in place of this process.
fn hand_over(bundle: &mut File, runner: &Content, record: &Record) -> Result<std::convert::Infallible> {
    let path = record.files().join(RUNNER);
    drop(std::fs::remove_file(&path));
    let mut archive = tar::Archive::new(bundle);
    let mut entries = archive.entries()?.raw(true).map_while(std::io::Result::ok);
    if let Some(entry) = entries.find(|entry| *entry.path_bytes() == *RUNNER.as_bytes()) {
        std::io::copy(&mut entry.take(runner.size), &mut File::create(&path)?)?;
    }
    ensure!(
        holds(&path, runner),
        Input,
        "its runner is not the one that was signed: it was altered or cut short"
    );
    Err(handover::to(&path))
}

/// Skips past the signature of `bundle`. On an enrolled board, fails unless it is signed, new and for this board.
/// The bundle's runner may then replace this process, so call this before anything is changed.
/// Gives `None` on a board that is not enrolled, which needs no signature.
pub fn admit(store: &Store, bundle: &mut File) -> Result<Option<Admitted>> {
    let record = Record::open(store)?;
    // A pipe cannot seek back after the search for a signature, and a board that is not enrolled needs none.
    if record.is_none() && !bundle.metadata()?.is_file() {
        return Ok(None);
    }
    let signed = take_signature(bundle)?;
    let Some(record) = record else { return Ok(None) };
    let [text, signatures] = signed.ok_or_else(|| {
        error!(Input, "it is not signed, and this board takes only what a trusted key has signed")
            .hint("make it with `jdeploy bundle --key`")
    })?;
    signature::signer(record.trusted(), &text, &signatures)?;
    let statement: Statement = parse(&format!("its `{STATEMENT}`"), &text)?;
    let board = record.enrolment.board();
    let boards = &statement.boards;
    ensure!(
        boards.is_empty() || boards.contains(&board),
        Input,
        "it is for other boards than `{board}`: {}",
        boards.join(", ")
    );
    if record.state.sequences.get(&statement.name).is_some_and(|&installed| installed > statement.sequence) {
        return Err(error!(Input, "it is older than the board's `{}`", statement.name)
            .hint("bundle the earlier model anew, or use `jrun rollback`"));
    }
    if !handover::is_running(&statement.runner) {
        hand_over(bundle, &statement.runner, &record)?;
    }
    Ok(Some(Admitted { statement, record }))
}

impl Admitted {
    /// The manifest that was signed.
    pub fn manifest(&self) -> Content {
        self.statement.manifest.clone()
    }

    /// Records the bundle's sequence number, so that older bundles of the model are refused from now on.
    pub fn record_installed(mut self) -> Result<()> {
        self.record.state.sequences.insert(self.statement.name, self.statement.sequence);
        drop(std::fs::remove_file(self.record.files().join(RUNNER)));
        self.record.save()
    }
}
