//! Rust, Python and C programs that were written against an earlier release.

use std::path::{Path, PathBuf};

use jdeploy_tests::{Host, Outcome, binary};
use serde_json::Value;

use super::interfaces::{twins, twins_with_each_task};
use super::{FIRST, MODELS, SECOND, assert_same};
use crate::clients::write_ppm;

#[test]
fn a_program_from_the_librarys_page_prints_the_same() {
    for commit in [FIRST, SECOND] {
        let Some([old, new]) = twins(commit) else { return };
        let then = Outcome::of(&mut old.command(old.program("library")));
        let right = then.ok().says(&["m Some(2) on tensorrt", "class 3"]).stdout;
        for host in [&old, &new] {
            assert_eq!(Outcome::of(&mut host.command(binary("examples/library"))).ok().stdout, right);
        }
    }
}

/// The machines of [`twins_with_each_task`], with the square as `p.ppm`, and the folder of the old release's files.
fn with_clients() -> Option<([Host; 2], PathBuf)> {
    let hosts = twins_with_each_task()?.map(|host| host.with("JRUN_IDLE", "5"));
    for host in &hosts {
        write_ppm(host, &image::open(host.path("square.png")).unwrap().to_rgb8());
    }
    let folder = hosts[0].program("");
    Some((hosts, folder))
}

/// The old release's `dump.py` prints an answer, once each way to pass a frame has given it.
///
/// The old module sends a frame in parts, with `written`. Without NumPy it also asks for `early`.
#[test]
fn an_old_python_program_gets_the_same_answers_with_its_own_module_and_with_todays() {
    let Some(python) = testkit::tool("python/bin/python", "python") else { return };
    let Some(([old, new], folder)) = with_clients() else { return };
    let old_module = folder.join("clients/python");
    // CHANGELOG.md asks a program to name the order of its colours.
    let upgrade = "import functools, jrun; jrun.Session = functools.partial(jrun.Session, channels='rgb')";
    for (model, flags) in MODELS.iter().flat_map(|model| [(model.name, "-B"), (model.name, "-BS")]) {
        let dump = |host: &Host, module: &Path, first: &str| {
            let mut command = host.command(&python);
            command.env("PYTHONPATH", std::env::join_paths([module, &folder.join("tests/python")]).unwrap());
            command.args([flags, "-c", &format!("{first}\nimport client.dump"), model, "p.ppm"]);
            Outcome::of(&mut command).ok().json()
        };
        let right = dump(&old, &old_module, "");
        assert_eq!(right["numpy"], flags == "-B");
        assert_same(&right, &dump(&new, &old_module, ""), &format!("{model}, old module"));
        assert_same(&right, &dump(&new, &new.store("python"), upgrade), &format!("{model}, today's module"));
        assert_same(&right, &dump(&old, &new.store("python"), upgrade), &format!("{model}, old runner"));
    }
}

#[test]
fn an_old_c_program_gets_the_same_answers_with_its_own_header_and_with_todays() {
    let Some(([old, new], folder)) = with_clients() else { return };
    // A header beside the example would be found first, so the two sources are copied away from theirs.
    let copy = "cp --parents clients/c/example.c tests/c/dump.c \"$HOME\"";
    new.with("folder", &folder).shell(&format!("cd \"$folder\" && {copy}")).ok();
    for (program, headers) in [("old-header", folder.join("clients/c")), ("new-header", new.store("include"))]
    {
        let mut command = new.command("cc");
        testkit::run(
            command.args(["-Wall", "-Werror", "home/tests/c/dump.c", "-o", program, "-I"]).arg(headers),
        );
    }
    for model in &MODELS {
        let dump = |host: &Host, program: &str| -> Value {
            Outcome::of(host.command(new.path(program)).args([model.name, "p.ppm"])).ok().json()
        };
        let right = dump(&old, "old-header");
        for (host, program) in [(&new, "old-header"), (&new, "new-header"), (&old, "new-header")] {
            assert_same(&right, &dump(host, program), &format!("{}, {program}", model.name));
        }
    }
}
