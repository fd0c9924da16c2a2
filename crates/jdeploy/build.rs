//! Packs the runner's sources into jdeploy, so that it can cross-compile with no checkout.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The workspace's members that the runner does not need. Cargo wants their manifests all the same.
const OTHERS: [&str; 5] = ["crates/dist", "crates/jdeploy", "crates/remote", "crates/testkit", "tests"];

/// Adds the file at `path`, or every file below that folder, to `files`. The paths are relative to `root`.
fn collect(root: &Path, path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if root.join(&path).is_file() {
        files.push(path);
    } else if root.join(&path).is_dir() && !path.ends_with("__pycache__") {
        for entry in fs::read_dir(root.join(&path))? {
            collect(root, path.join(entry?.file_name()), files)?;
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut wanted: Vec<PathBuf> = [
        "Cargo.toml",
        "Cargo.lock",
        "clients/c",
        "clients/python",
        "clients/ros2",
        "models",
        "targets",
        "photos/chelsea.png",
        "photos/shapes.png",
        "photos/small",
    ]
    .map(PathBuf::from)
    .into();
    wanted.extend(OTHERS.map(|member| Path::new(member).join("Cargo.toml")));
    for entry in fs::read_dir(root.join("crates"))? {
        let member = Path::new("crates").join(entry?.file_name());
        if !OTHERS.iter().any(|other| member == Path::new(other)) {
            wanted.extend(["Cargo.toml", "src", "kernels", "font", "examples"].map(|part| member.join(part)));
        }
    }
    let mut files = Vec::new();
    for path in wanted.into_iter().filter(|path| root.join(path).exists()) {
        println!("cargo::rerun-if-changed={}", root.join(&path).display());
        collect(&root, path, &mut files)?;
    }
    files.sort();

    let mut tar = tar::Builder::new(Vec::new());
    let mut add = |path: &Path, bytes: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, path, bytes)
    };
    files.iter().try_for_each(|path| add(path, &fs::read(root.join(path))?))?;
    // Cargo refuses a member with no target, so each unneeded member gets an empty library.
    OTHERS.iter().try_for_each(|member| add(&Path::new(member).join("src/lib.rs"), b""))?;
    fs::write(
        Path::new(&env::var_os("OUT_DIR").expect("Cargo sets it")).join("sources.tar"),
        tar.into_inner()?,
    )
}
