//! Cross-compiles the runner from the sources that jdeploy carries.
//!
//! Zig links it against glibc 2.17: JetPack 4 has 2.27, and a static binary could not open NVIDIA's libraries.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use report::{Context, Kind, Progress, Result, error};
use vision::catalog::cache;

const SOURCES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sources.tar"));
const PACKAGES: [&str; 2] = ["ziglang==0.17.1", "cargo-zigbuild==0.24.1"];
const SCRIPTS: &str = if cfg!(windows) { "Scripts" } else { "bin" };

/// The path in the cache of the runner built from the embedded sources, whether or not it is built yet.
pub fn cached(arch: &str) -> Result<PathBuf> {
    Ok(cache()?.join("runners").join(format!("jrun-{arch}-{:.16}", report::sha256(SOURCES))))
}

/// A command for `program`, whose `PATH` starts with the tools that we installed.
fn tool(program: &str) -> Result<Command> {
    let (mut command, tools) = (Command::new(program), cache()?.join("cross").join(SCRIPTS));
    if tools.is_dir() {
        // Zig is a Python module, and on Windows an environment has no `python3`.
        command.env("CARGO_ZIGBUILD_PYTHON_PATH", tools.join("python"));
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths([tools].into_iter().chain(std::env::split_paths(&inherited)));
        command.env("PATH", path.context(Kind::Failed, "cannot extend PATH")?);
    }
    Ok(command)
}

/// What `program` prints, if it runs and succeeds.
fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = tool(program).ok()?.args(arguments).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn has_linker() -> bool {
    output_of("cargo-zigbuild", &["zig", "cc", "--", "--version"]).is_some()
}

/// The Rust that can build for `arch`, or what is missing and the command that gets it.
fn rust(arch: &str) -> Result<String> {
    let Some(version) =
        output_of("rustc", &["--version"]).filter(|_| output_of("cargo", &["--version"]).is_some())
    else {
        return Err(error!(Unavailable, "building the runner needs Rust")
            .hint("install it from https://rustup.rs, or give a prebuilt runner with `--runner`"));
    };
    let target = format!("{arch}-unknown-linux-gnu");
    if !output_of("rustc", &["--print", "target-libdir", "--target", &target])
        .is_some_and(|folder| Path::new(&folder).is_dir())
    {
        return Err(error!(Unavailable, "Rust's standard library for {arch} is not installed")
            .hint(format!("rustup target add {target}")));
    }
    Ok(version)
}

/// Describes the tools that would build for `arch`, or says what is missing. It installs nothing.
pub fn toolchain(arch: &str) -> Result<String> {
    Ok(format!(
        "{}; {}",
        rust(arch)?,
        if has_linker() { "cargo-zigbuild" } else { "cargo-zigbuild will be installed into the cache" }
    ))
}

fn install_linker(progress: &Progress) -> Result<()> {
    let folder = cache()?.join("cross");
    progress.step(format!("installing Zig and cargo-zigbuild into {}", folder.display()));
    let python = if cfg!(windows) { "python" } else { "python3" };
    let installed = run(Command::new(python).args(["-m", "venv", "--clear"]).arg(&folder), &mut drop_line)
        .and_then(|()| {
            run(
                Command::new(folder.join(SCRIPTS).join("python"))
                    .args(["-m", "pip", "install", "--quiet"])
                    .args(PACKAGES),
                &mut drop_line,
            )
        });
    installed.map_err(|error| {
        // A half-made environment would hide the system's Python.
        drop(fs_err::remove_dir_all(&folder));
        error.within("cannot install the cross linker").hint(format!(
            "on Debian or Ubuntu, `sudo apt-get install python3-venv`; or put the tools on PATH with `pip install {}`",
            PACKAGES.join(" ")
        ))
    })
}

fn drop_line(_: &str) {}

/// Runs a tool. `on_line` gets each line of its stderr, and an error ends with the last lines.
fn run(command: &mut Command, on_line: &mut dyn FnMut(&str)) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let started = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = started.context(Kind::Unavailable, format_args!("cannot start `{name}`"))?;
    let lines = BufReader::new(child.stderr.take().expect("it is piped")).split(b'\n').map_while(Result::ok);
    let lines: Vec<String> =
        lines.map(|line| String::from_utf8_lossy(&line).into_owned()).inspect(|line| on_line(line)).collect();
    let (status, last) = (child.wait()?, lines[lines.len().saturating_sub(15)..].join("\n  "));
    if status.success() { Ok(()) } else { Err(error!(Failed, "`{name}` ended with {status}\n  {last}")) }
}

/// Makes `folder` a copy of the embedded sources. Files that are unchanged keep their times, so Cargo skips them.
fn unpack(folder: &Path) -> Result<()> {
    let mut wanted = HashSet::from([folder.join("target")]);
    for entry in tar::Archive::new(SOURCES).entries()? {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        let path = folder.join(entry.path()?);
        entry.read_to_end(&mut bytes)?;
        if !std::fs::read(&path).is_ok_and(|old| old == bytes) {
            fs_err::create_dir_all(path.parent().expect("it is in the folder"))?;
            fs_err::write(&path, bytes)?;
        }
        wanted.insert(path);
    }
    prune(folder, &wanted)
}

/// Deletes what is not `wanted`. Cargo would trip over a crate or a module that an earlier jdeploy left.
fn prune(folder: &Path, wanted: &HashSet<PathBuf>) -> Result<()> {
    for entry in fs_err::read_dir(folder)? {
        let path = entry?.path();
        if wanted.contains(&path) {
            continue;
        } else if !path.is_dir() {
            fs_err::remove_file(path)?;
        } else if wanted.iter().any(|file| file.starts_with(&path)) {
            prune(&path, wanted)?;
        } else {
            fs_err::remove_dir_all(path)?;
        }
    }
    Ok(())
}

/// Builds the runner for `arch` into the cache.
pub fn build(arch: &str, progress: &Progress) -> Result<PathBuf> {
    rust(arch)?;
    let (result, folder) = (cached(arch)?, cache()?.join(concat!("build-", env!("CARGO_PKG_VERSION"))));
    fs_err::create_dir_all(&folder)?;
    let lock: std::fs::File = fs_err::File::create(cache()?.join("build.lock"))?.into();
    if lock.try_lock().is_err() {
        progress.step("waiting for another jdeploy to finish its build");
        lock.lock()?;
    }
    if result.is_file() {
        return Ok(result);
    }
    if !has_linker() {
        install_linker(progress)?;
    }
    unpack(&folder)?;
    progress.announce(format!("cross-compiling the runner for {arch}; the first time takes a few minutes"));
    let target = format!("{arch}-unknown-linux-gnu");
    let mut cargo = tool("cargo-zigbuild")?;
    cargo.args([
        "rustc",
        "--release",
        "--locked",
        "--package",
        "jrun",
        "--bin",
        "jrun",
        "--target-dir",
        "target",
        "--target",
        &format!("{target}.2.17"),
    ]);
    // The runner is uploaded over slow networks, so `jrun`'s library is compiled for size.
    // The flag after `--` applies only to the binary, whose level decides whether LTO vectorises every crate's loops.
    cargo.args(["--config", "profile.release.package.jrun.opt-level='s'", "--", "-Copt-level=3"]);
    // The user's own flags, such as `target-cpu=native`, are meant for the host.
    cargo.current_dir(&folder).env("CARGO_ENCODED_RUSTFLAGS", "").env_remove("RUSTFLAGS");
    let mut show = |line: &str| {
        line.trim().strip_prefix("Compiling ").into_iter().for_each(|what| {
            progress.update(format!(
                "cross-compiling the runner: {}",
                what.split(' ').next().unwrap_or_default()
            ));
        })
    };
    run(&mut cargo, &mut show).map_err(|error| {
        error
            .within("cannot build the runner")
            .hint("it needs Rust 1.94 or later, and crates.io the first time")
    })?;

    let partial = result.with_extension("partial");
    fs_err::create_dir_all(result.parent().expect("it is in the cache"))?;
    fs_err::copy(folder.join("target").join(target).join("release/jrun"), &partial)?;
    fs_err::rename(partial, &result)?;
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_carried_sources_replace_earlier_ones_and_match_their_lock_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for name in ["crates/gone/Cargo.toml", "crates/jrun/src/board.rs", "Cargo.toml", "target/kept"] {
            fs_err::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs_err::write(path(name), "earlier").unwrap();
        }
        unpack(folder.path()).unwrap();
        assert!(!path("crates/gone").exists() && !path("crates/jrun/src/board.rs").exists());
        assert!(path("target/kept").exists());

        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["tree", "--frozen", "--package", "jrun"]).current_dir(folder.path());
        run(&mut cargo, &mut drop_line).unwrap();
    }
}
