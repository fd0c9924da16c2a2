//! The licences of the crates that a program is built from, and of the C libraries and fonts inside them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use report::{Context, Kind, Result, ensure};
use serde::Deserialize;

/// The processors that an archive has programs for.
const TARGETS: [&str; 2] = ["aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"];
/// A file whose name starts with one of these, in any case, is a licence file.
const FILE_NAMES: [&str; 6] = ["LICENSE", "LICENCE", "UNLICENSE", "COPYING", "COPYRIGHT", "NOTICE"];

/// The part of the output of `cargo metadata` that is needed here.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    authors: Vec<String>,
    repository: Option<String>,
    /// `None` for the workspace's own crates.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// Runs Cargo, with `target_flag` for each of [`TARGETS`].
fn cargo(arguments: &[&str], target_flag: &str) -> Result<String> {
    let mut cargo = Command::new("cargo");
    cargo.args(arguments).args(TARGETS.map(|target| format!("{target_flag}={target}"))).arg("--locked");
    let output =
        cargo.stderr(Stdio::inherit()).output().context(Kind::Unavailable, "cannot start `cargo`")?;
    ensure!(output.status.success(), Failed, "`cargo {}` ended with {}", arguments[0], output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Adds to `files` the licence files in `folder`, and in its subfolders up to `depth` levels down.
fn find(folder: &Path, depth: usize, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if path.is_dir() && depth > 0 {
            find(&path, depth - 1, files)?;
        } else if path.is_file() && FILE_NAMES.iter().any(|start| name.starts_with(start)) {
            files.insert(path);
        }
    }
    Ok(())
}

/// A list of `program`'s dependencies, then each distinct licence text once.
pub fn notice(program: &str) -> Result<String> {
    // Build dependencies count, since OpenSSL's source is one.
    let tree = cargo(&["tree", "--package", program, "--edges=no-dev", "--prefix=none"], "--target")?;
    let used: BTreeSet<Vec<&str>> = tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
    let metadata: Metadata =
        serde_json::from_str(&cargo(&["metadata", "--format-version=1"], "--filter-platform")?)
            .context(Kind::Failed, "cannot read Cargo's metadata")?;

    let mut notice = format!(
        "{program} is built from Rust's standard library (MIT OR Apache-2.0) and the crates below.\n\
         The licence files that they ship follow the list. A crate that ships none is under the\n\
         standard text of the licence that it names.\n\n"
    );
    let mut texts = BTreeMap::<String, Vec<String>>::new();
    for package in &metadata.packages {
        let Package { name, version, license, .. } = package;
        if !used.contains(&vec![name.as_str(), &format!("v{version}")]) {
            continue;
        }
        let folder = package.manifest_path.with_file_name("");
        let mut files = BTreeSet::new();
        // The licence of a vendored library can be two folders down.
        find(&folder, 2, &mut files)?;
        // A crate of this workspace is listed only if it ships the licence of third-party material, such as a font.
        if package.source.is_none() && files.is_empty() {
            continue;
        }
        ensure!(license.is_some() || !files.is_empty(), Failed, "the crate `{name}` states no licence");
        notice += &format!("{name} {version}: {}\n", license.as_deref().unwrap_or("see its files"));
        notice.extend(package.authors.iter().chain(&package.repository).map(|line| format!("    {line}\n")));
        for file in files {
            let text = String::from_utf8_lossy(&fs_err::read(&file)?).trim_end().to_owned();
            let within = file.strip_prefix(&folder).expect("it was found there").display();
            texts.entry(text).or_default().push(format!("{name} {version}: {within}"));
        }
    }
    let rule = "=".repeat(80);
    notice.extend(
        texts.iter().map(|(text, users)| format!("\n{rule}\n{}\n{rule}\n{text}\n", users.join("\n"))),
    );
    Ok(notice)
}
