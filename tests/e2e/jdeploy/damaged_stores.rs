//! Stores that have rotted, or that a power cut has left with empty files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jdeploy_tests::{Host, Outcome, damage, tree};
use testkit::emulator::ORIN;

use crate::backends::machine;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Empty,
    Cut,
    Alter,
    Delete,
}

const HARMS: [Harm; 4] = [Harm::Empty, Harm::Cut, Harm::Alter, Harm::Delete];

impl Harm {
    /// Harms a file in place, so that all its names see it. A link is made to lead nowhere.
    fn apply(self, path: &Path, random: &mut fastrand::Rng) {
        match self {
            Self::Delete => fs::remove_file(path).unwrap(),
            _ if path.is_symlink() => {
                fs::remove_file(path).unwrap();
                std::os::unix::fs::symlink("77", path).unwrap();
            }
            _ => {
                let mut bytes = fs::read(path).unwrap();
                let at = random.usize(..bytes.len());
                match self {
                    Self::Empty => bytes.clear(),
                    Self::Cut => bytes.truncate(at),
                    // The high bit never makes one digit of another, as a later store's format would be.
                    _ => bytes[at] ^= if path.ends_with("format") { 0x80 } else { 1 << random.u8(..8) },
                }
                fs::write(path, bytes).unwrap();
            }
        }
    }
}

fn push(host: &Host, version: u64, flags: &str) -> Outcome {
    host.jdeploy(&format!("push v{version}.onnx local --name m {flags}")).ok()
}

/// The checks of the store that did not pass, as one text. Both programs must find the same.
fn findings(host: &Host) -> String {
    let of = |outcome: Outcome| {
        let checks = outcome.board()["checks"].as_array().unwrap().clone();
        let found = checks.into_iter().filter(|check| check["id"] == "store" && check["status"] != "pass");
        let line = |check: serde_json::Value| {
            assert!(check["fix"].as_str().unwrap().contains("jdeploy push "), "{check}");
            assert!(check["status"] == "warn" || outcome.status == Some(1), "{outcome}");
            check["detail"].as_str().unwrap().to_owned()
        };
        found.map(line).collect::<Vec<_>>().join("\n")
    };
    let from_host = of(host.jdeploy("verify local --quick --json"));
    assert_eq!(of(host.jrun("verify --quick --json")), from_host);
    from_host
}

/// The `jrun` that users start, and one from elsewhere, must call red `class` or name the damage.
fn answers_or_says_why(host: &Host, class: u64) {
    for outcome in
        [host.shell("~/.local/bin/jrun segment red.png --json"), host.jrun("segment red.png --json")]
    {
        match outcome.status {
            Some(0) => assert_eq!(outcome.class(), class),
            _ => drop(outcome.fails(&["damaged", "hint: push the model again"])),
        }
    }
}

/// Harms one file. `verify` must say one of `names`, and one push must mend all.
fn endure(host: &Host, flags: &str, path: &Path, names: &[&str], harm: Harm, random: &mut fastrand::Rng) {
    println!("===== {harm:?} {}", path.display());
    harm.apply(path, random);
    let found = findings(host);
    assert!(names.iter().any(|name| found.contains(name)), "{harm:?} {}: {found:?}", path.display());
    answers_or_says_why(host, 2);
    push(host, 2, flags);
    assert_eq!((findings(host).as_str(), host.answer("")), ("", 2), "{harm:?} {}", path.display());
}

/// The harms for one kind of file: all of them in the soak, and otherwise one that the seed picks.
fn harms(random: &mut fastrand::Rng) -> Vec<Harm> {
    HARMS.into_iter().cycle().skip(random.usize(..4)).take(testkit::rounds(1, 12)).collect()
}

#[test]
fn each_kind_of_file_is_harmed_named_and_mended() {
    let (host, mut random) = (Host::new(), fastrand::Rng::with_seed(14));
    let files = ["jrun", "graph.onnx", "card.toml", "check-0.png", "expected-0.npy", "manifest.json"];
    for file in files.into_iter().chain(["verdict.json", "seal.json"]) {
        for (is_live, harm) in harms(&mut random).into_iter().flat_map(|harm| [(true, harm), (false, harm)]) {
            let older = push(&host, 1, "--json").board()["release"].to_string();
            push(&host, 2, "");
            let path = host.store("models/m").join(if is_live { "current" } else { &older }).join(file);
            endure(&host, "", &path, &[&format!("`{file}`")], harm, &mut random);
        }
    }
    for file in ["format", "bin/jrun", "libexec/jrun", "models/m/current"] {
        for harm in harms(&mut random) {
            endure(
                &host,
                "",
                &host.store(file),
                &[&format!("{}`", file.rsplit('/').next().unwrap())],
                harm,
                &mut random,
            );
        }
    }
    for folder in ["blobs", "libexec"] {
        for harm in harms(&mut random) {
            let files: Vec<PathBuf> =
                tree(&host.store(folder)).into_keys().filter(|file| !file.is_symlink()).collect();
            endure(&host, "", &files[random.usize(..files.len())], &["is damaged"], harm, &mut random);
        }
    }
}

#[test]
fn each_kind_of_cached_file_is_harmed_named_and_mended() {
    let mut random = fastrand::Rng::with_seed(14);
    for (backend, ending) in
        [("tensorrt", "engine"), ("tensorrt", "timings"), ("cudnn", "plan"), ("cudnn", "")]
    {
        let Some(host) = machine(ORIN, 10) else { return };
        let flags = format!("--backend {backend}");
        // Only an engine or a plan is on record. The others may be deleted, and a changed key is a miss.
        let is_recorded = matches!(ending, "engine" | "plan");
        for harm in harms(&mut random) {
            let harm = if is_recorded || matches!(harm, Harm::Empty) { harm } else { Harm::Cut };
            fs::remove_dir_all(host.store("cache")).ok();
            push(&host, 2, &flags);
            let is_wanted = |file: &PathBuf| file.is_file() && file.extension().unwrap_or_default() == ending;
            let file = tree(&host.store("cache")).into_keys().find(is_wanted).unwrap();
            endure(&host, &flags, &file, &[file.file_name().unwrap().to_str().unwrap()], harm, &mut random);
        }
    }
}

#[test]
fn an_emptied_runner_is_never_silent() {
    let host = Host::new();
    [1, 2].into_iter().for_each(|version| drop(push(&host, version, "")));
    fs::write(host.store("models/m/current/jrun"), "").unwrap();
    for jrun in ["~/.local/bin/jrun", "~/.local/share/jrun/bin/jrun"] {
        host.shell(&format!("{jrun} segment red.png")).fails(&["is damaged", "push the model again"]);
    }
    host.jrun("segment red.png").fails(&["`jrun` of `m` release 2 is damaged"]);
    host.jdeploy("run local red.png").fails(&["runner is damaged", "push the model again"]);
    let status = host.jdeploy("status local --json").ok().board();
    assert!(
        status["runner_damaged"] == true && status["models"][0]["releases"][1]["damaged"][0] == "jrun",
        "{status}"
    );
    host.jdeploy("status local").ok().says(&["live, damaged"]);
    host.jdeploy("verify local --quick").fails(&["fix: run `jdeploy push v2.onnx local --name m`"]);

    push(&host, 2, "").says(&["mended `jrun` of `m` release 1", "release 2 is unchanged and live"]);
    host.jdeploy("rollback local").ok();
    assert_eq!(host.answer(""), 1);

    fs::set_permissions(host.store("models/m/1/jrun"), fs::Permissions::from_mode(0o644)).unwrap();
    host.write("home/.local/bin/jrun", "");
    assert!(findings(&host).contains(".local/bin/jrun`") && findings(&host).contains("damaged: `jrun`"));
    push(&host, 1, "");
    assert_eq!((findings(&host).as_str(), host.answer("")), ("", 1));
}

#[test]
fn a_jrun_of_the_users_own_is_left_alone() {
    let host = Host::new();
    fs::create_dir_all(host.path("home/.local/bin")).unwrap();
    host.write("home/.local/bin/jrun", "#!/bin/sh\necho mine\n");
    let command = push(&host, 1, "").last_line().to_owned();
    assert!(command.contains("share/jrun/bin/jrun") && findings(&host).is_empty(), "{command}");
    host.shell("cat ~/.local/bin/jrun").says(&["echo mine"]);
}

#[test]
fn rollback_follows_what_was_live_past_any_damage() {
    for file in ["graph.onnx", "manifest.json", "seal.json"] {
        let host = Host::new();
        [1, 2].into_iter().for_each(|version| drop(push(&host, version, "")));
        host.jdeploy("rollback local").ok();
        [3, 4].into_iter().for_each(|version| drop(push(&host, version, "")));
        damage(&host.store("models/m/3/expected-0.npy"));
        ["3", "4"].iter().for_each(|number| damage(&host.store("models/m").join(number).join(file)));
        host.jdeploy("rollback local").ok().says(&["back at release 1"]);
        assert_eq!(host.answer(""), 1, "{file}");
    }
}
