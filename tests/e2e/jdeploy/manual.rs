//! The README's Python, and the commands of the five minutes and the tutorial, run as they are written.

use std::fs;

use jdeploy_tests::{Host, Outcome, Server, Systemd, binary};

use crate::detectors::{with_onnx, with_yolox};

/// Each fenced block of a page: its language and its text.
fn blocks(page: &str) -> Vec<(String, String)> {
    blocks_in(&fs::read_to_string(testkit::checkout(page)).unwrap())
}

/// Each fenced block of some Markdown: its language and its text.
pub fn blocks_in(text: &str) -> Vec<(String, String)> {
    let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.map(|(language, text)| (language.to_owned(), text.to_owned())).collect()
}

/// `shown` is what a page shows of a command's output. All of it must be in `said`, but for each `…`.
#[track_caller]
pub fn assert_shown(shown: &str, said: &str) {
    for part in shown.lines().flat_map(|line| line.split('…')) {
        assert!(said.contains(part.trim()), "no {part:?} in {said}");
    }
}

/// The same machine, with the `jdeploy` and `jrun` under test on its `PATH`.
/// A runner that a Python program starts there ends soon after that program.
pub fn with_programs(host: &Host) -> Host {
    let path = format!("{}:/usr/bin:/bin", binary("jdeploy").parent().unwrap().display());
    host.with("PATH", path).with("JRUN_IDLE", "1")
}

#[test]
fn the_five_minutes_work_with_only_the_built_in_model() {
    let Some(_python) = testkit::program("python3", "python3") else { return };
    let host = with_programs(&Host::new());
    let mut said = String::new();
    for (language, text) in blocks("docs/five-minutes.md") {
        if language == "text" {
            assert_shown(&text, &said);
        } else if let Some(flags) = text.strip_prefix("jrun serve") {
            let server = Server::start(&host, flags);
            assert_eq!(server.get("/").media_type, "text/html");
            let view = server.post("/view", &host.read("photos/shapes.png")).json();
            assert_eq!(view["legend"][1]["label"], "square");
        } else {
            let is_the_mistake = text.contains("--validate");
            said = host.shell(&text).exits(is_the_mistake.into()).to_string();
        }
    }
    assert!(host.path("shapes.overlay.png").is_file() && !host.store("models/sample").exists());
}

#[test]
fn the_readmes_five_lines_of_python_work_after_a_push() {
    let (Some(host), Some(python)) = (with_yolox(), testkit::tool("python-3.6/bin/python", "clients")) else {
        return;
    };
    let (_, program) = blocks("README.md").into_iter().find(|(language, _)| language == "python").unwrap();
    assert_eq!(program.lines().filter(|line| !line.is_empty()).count(), 5);
    host.write("five.py", program);
    let push = host.jdeploy("push yolox local").ok();
    let export = push.stdout.lines().find_map(|line| line.split_once("in Python: ")).unwrap().1;
    let script = format!("{export}; cp photos/coffee.png .; {} -S five.py", python.display());
    host.shell(&script).ok().says(&["cup 0.89", "dining table 0.73"]);
}

/// Puts `jdeploy` and `ssh` on the PATH that this gives, with the test's SSH config and runner.
fn install_programs(host: &Host) -> Host {
    host.shell("mkdir -p bin kit/bin kit/lib/jdeploy").ok();
    host.shell(&format!(
        "cp {} kit/bin && ln -s $PWD/jrun-own kit/lib/jdeploy/jrun-x86_64",
        binary("jdeploy").display()
    ))
    .ok();
    for (name, words) in [("jdeploy", "$PWD/kit/bin/jdeploy --ssh-config"), ("ssh", "/usr/bin/ssh -F")] {
        host.shell(&format!(
            "printf '#!/bin/sh\\nexec %s ssh_config \"$@\"\\n' \"{words}\" >bin/{name}; chmod +x bin/{name}"
        ))
        .ok();
    }
    host.with("PATH", format!("{}:/usr/bin:/bin", host.path("bin").display()))
}

#[test]
fn the_tutorial_goes_from_an_export_to_a_service_and_a_python_program() {
    let Some(host) = with_onnx(&["yolo11n_320_fp32"]) else { return };
    let Some(_board) = Systemd::start(&host, "orin01") else { return };
    let host = install_programs(&host);
    host.shell("cp models/yolo11n_320_fp32.onnx best.onnx && cp photos/coffee.png photo.png").ok();
    let mut said = String::new();
    for (language, text) in blocks("docs/tutorial.md") {
        let text = text.replace("csi://0", "gst:videotestsrc is-live=true ! video/x-raw,framerate=2/1");
        match &*language {
            "toml" => host.write("fleet.toml", text),
            "python" => host.write("count.py", text),
            "sh" => said += &Outcome::of(host.command("sh").args(["-ec", &text])).ok().stdout,
            _ => assert_shown(&text, &said),
        }
    }
    assert!(host.path("photo.overlay.png").is_file() && said.contains("is as the file says"));
}
