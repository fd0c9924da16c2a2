//! What `jdeploy publish` writes and boards pull, and what a signed bundle says of itself.
//!
//! One signature covers a whole publication, through a chain of hashes.
//! The [`Index`] hashes each [`Shard`], a shard each board's [`Assignment`], and an assignment each file.
//! An old runner reads these files to install a newer runner, so their keys never change within a format.

use std::collections::BTreeMap;
use std::time::SystemTime;

use report::{Context, Kind, Result, ensure, error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::inventory::Deployed;
use crate::manifest::Content;
use crate::succession::Terms;

/// The format of indexes and of bundles' statements.
pub const FORMAT: u32 = 1;
/// The root file of a publication. Only it and its signature are not named by their hashes.
pub const INDEX: &str = "index.json";
/// The first entry of a signed bundle. Its signature is the second.
pub const STATEMENT: &str = "signed.json";
/// The size limit for an index, a shard, an assignment or a statement.
pub const LARGEST: u64 = 4 << 20;
/// About this many boards share a shard, so a board reads little in a fleet of any size.
pub const SHARD_BOARDS: usize = 128;

/// The name of the signature of the file `name`.
pub fn signature_of(name: &str) -> String {
    format!("{name}.sig")
}

/// The path within a publication of the file with this `hash`.
pub fn path_of(hash: &str) -> Result<String> {
    let is_hash = hash.len() == 64 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    ensure!(is_hash, Input, "a file's hash is damaged");
    Ok(format!("files/{hash}"))
}

/// The sequence number for what is signed now: the time in seconds, but in any case more than `last`.
pub fn next_sequence(last: u64) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().max(last.saturating_add(1))
}

/// Reads one of this module's files, which messages call `name`.
pub fn parse<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    let damaged = || format!("{name} is damaged");
    let json: serde_json::Value = serde_json::from_slice(bytes).context(Kind::Input, damaged())?;
    if let Some(format) = json["format"].as_u64().filter(|&format| format > FORMAT.into()) {
        return Err(error!(Unsupported, "{name} has format {format}, and this program reads up to {FORMAT}")
            .hint("push to the board once with the newer jdeploy"));
    }
    serde_json::from_value(json).context(Kind::Input, damaged())
}

/// The signed root of a publication.
#[derive(Serialize, Deserialize)]
pub struct Index {
    /// [`FORMAT`].
    pub format: u32,
    /// The sequence number, which is higher in a later publication. No board compares it with its clock.
    pub sequence: u64,
    /// The keys that boards trust from here on, if those change.
    pub trust: Option<Vec<String>>,
    /// The hash of each [`Shard`].
    pub shards: Vec<String>,
}

/// For each of some boards, the hash of its [`Assignment`].
pub type Shard = BTreeMap<String, String>;

/// The number of the shard that holds `board`, among so many `shards`.
pub fn shard_of(board: &str, shards: usize) -> usize {
    usize::from_str_radix(&report::sha256(board.as_bytes())[..7], 16).expect("a hash is hexadecimal")
        % shards.max(1)
}

/// What one board should have.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// Its models.
    pub models: Vec<Deployment>,
    /// If set, the board removes the models and services that it is not assigned, except for the models listed here.
    pub prune_but: Option<Vec<String>>,
}

/// One model on a board.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deployment {
    /// Its name.
    pub name: String,
    /// Its release's manifest.
    pub manifest: Content,
    /// That release's runner, and the processor that it is for.
    pub runner: (Content, String),
    /// The release's other files, by their names.
    pub files: BTreeMap<String, Content>,
    /// The tar of the pictures that it is scored on.
    pub pictures: Option<Content>,
    /// The conditions for replacing the live release.
    pub terms: Terms,
    /// The flags of its service, if it has one.
    pub serve: Option<Vec<String>>,
    /// The seconds that one step may take.
    pub timeout: Option<f64>,
    /// The line to keep with the release.
    pub note: Option<String>,
}

/// The signed part of a bundle.
#[derive(Serialize, Deserialize)]
pub struct Statement {
    /// [`FORMAT`].
    pub format: u32,
    /// The sequence number, as in [`Index::sequence`].
    pub sequence: u64,
    /// The model's name.
    pub name: String,
    /// The manifest.
    pub manifest: Content,
    /// The runner.
    pub runner: Content,
    /// The boards that it is for; empty for any.
    pub boards: Vec<String>,
}

/// The status that a board sends after each poll.
#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    /// Its name.
    pub board: String,
    /// When, in Unix seconds by its own clock.
    pub time: u64,
    /// The sequence number of the last publication that it has accepted.
    pub sequence: u64,
    /// Its models, with their services.
    pub models: Vec<Deployed>,
    /// Why the board does not match that publication, or why its last poll failed.
    pub failure: Option<String>,
}
