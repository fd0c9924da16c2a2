//! What the end-to-end tests share: a user's machine, boards to reach from it, and tiny models.

pub mod broker;
mod host;
pub mod http;
pub mod known;
pub mod models;
mod nginx;
mod outcome;
mod peer;
pub mod primaries;
mod process;
mod server;
mod systemd;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub use host::Host;
pub use nginx::Nginx;
pub use outcome::Outcome;
pub use peer::Peer;
pub use process::{Running, behind, eventually, wait_for};
pub use server::Server;
pub use systemd::Systemd;

/// The `jdeploy`, `jrun` or `examples/NAME` of the running test's profile.
pub fn binary(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).expect("tests are in `deps`").join(name);
    assert!(path.is_file(), "{} is missing: run `scripts/test`", path.display());
    path
}

/// A folder in Cargo's target folder, for what tests build once or leave to be looked at.
pub fn build_folder(name: &str) -> PathBuf {
    let folder = binary("jrun").parent().unwrap().with_file_name(name);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// The aarch64 runner: `JDEPLOY_TEST_RUNNER`, or else what `jdeploy build` makes. Skips loudly.
pub fn runner() -> Option<PathBuf> {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    if let Some(path) = std::env::var_os("JDEPLOY_TEST_RUNNER") {
        return Some(testkit::checkout("").join(path));
    }
    let tools = testkit::tool("cross/bin", "board")?;
    let build = || {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths([tools].into_iter().chain(std::env::split_paths(&inherited)));
        let cache = build_folder("e2e/cache");
        let mut command = Command::new(binary("jdeploy"));
        testkit::run(command.arg("build").env("PATH", path.unwrap()).env("XDG_CACHE_HOME", cache))
            .trim()
            .into()
    };
    Some(BUILT.get_or_init(build).clone())
}

/// Everything under `folder`, with the size of each file. Links are not followed.
pub fn tree(folder: &Path) -> BTreeMap<PathBuf, u64> {
    let mut all = BTreeMap::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let Ok(found) = entry.metadata() else { continue };
        all.insert(entry.path(), if found.is_file() { found.len() } else { 0 });
        if found.is_dir() {
            all.extend(tree(&entry.path()));
        }
    }
    all
}

/// The folders in /proc of the processes that a test started with this `HOME`.
pub fn processes(home: &Path) -> Vec<PathBuf> {
    let mark = format!("HOME={}", home.display());
    let marked = |folder: &PathBuf| {
        let variables = std::fs::read(folder.join("environ")).unwrap_or_default();
        variables.split(|&byte| byte == 0).any(|variable| variable == mark.as_bytes())
    };
    Path::new("/proc").read_dir().unwrap().flatten().map(|entry| entry.path()).filter(marked).collect()
}

/// Replaces `from`, which must be there, in a text file.
#[track_caller]
pub fn edit(file: &Path, from: &str, to: &str) {
    let text = std::fs::read_to_string(file).unwrap();
    assert!(text.contains(from), "{} lacks {from:?}:\n{text}", file.display());
    std::fs::write(file, text.replace(from, to)).unwrap();
}

/// Changes the last byte of a file, in place.
pub fn damage(file: &Path) {
    let mut bytes = std::fs::read(file).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(file, bytes).unwrap();
}

/// A loopback port that nothing listens on just now.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Gives `host` an authority `ca.pem`, and `server.pem` with `server.key` for 127.0.0.1. Skips loudly.
pub fn certify(host: &Host) -> Option<()> {
    testkit::program("openssl", "openssl")?;
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let names = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    host.shell(&format!(
        "[ -e ca.pem ] || {{ {request} -subj /CN=ca -keyout ca.key -out ca.pem &&
        {request} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key {names}; }}"
    ))
    .ok();
    Some(())
}
