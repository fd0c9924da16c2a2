//! What the programs print for people: a name stays on its line, an error stays short, and a note comes once.

use jdeploy_tests::{Host, Outcome, models};

/// A name whose second half would pass for a line of ours.
const FORGED: &str = "a\nforged\r\x1b[2J";

/// Fails unless `outcome` shows the name, and no part of the name starts a line or drives the terminal.
#[track_caller]
fn assert_tame(outcome: Outcome) {
    outcome.says(&["a\u{fffd}forged"]).lacks("\nforged").lacks("\r").lacks("\x1b");
}

#[test]
fn a_label_cannot_start_a_line() {
    let host = Host::new();
    models::write(&host.path(""), "c", &models::classifier(3));
    let labels: Vec<String> = (0..models::CLASSES).map(|class| format!("{FORGED}{class}")).collect();
    host.write("labels.json", serde_json::to_string(&labels).unwrap());
    host.write("others.json", r#"["a", "b", "c", "d", "e", "f", "g", "h"]"#);
    host.write("frames", [200; 36]);
    for model in ["c", "v1"] {
        let push = host.jdeploy(&format!("push {model}.onnx local --labels labels.json --backend cpu"));
        push.ok().lacks("\nforged");
    }
    let jrun = "~/.local/bin/jrun";
    assert_tame(host.jrun("classify red.png").ok());
    assert_tame(host.jrun("segment red.png --out-dir truth").ok());
    assert_tame(host.jrun("segment red.png --truth truth --no-mask --no-overlay").ok());
    assert_tame(host.shell(&format!("{jrun} classify - --frame 4x3 --pixels rgb <frames")).ok());
    assert_tame(host.jdeploy("run local red.png --model c").ok());
    assert_tame(host.jdeploy("push v2.onnx local --name v1 --backend cpu --labels others.json").exits(1));
    assert_eq!(host.jrun("classify red.png --json").json()["top"][0]["label"], labels[3]);
}

#[test]
fn a_file_name_cannot_start_a_line() {
    let host = Host::new().with("name", FORGED);
    let files = r#"mkdir good bad other && cp red.png "good/$name.png" && echo >"bad/$name.png" &&
        cp red.png other && echo >"other/$name.txt" && cp v1.onnx "$name.onnx" && cp v1.toml "$name.toml""#;
    host.shell(files).ok();
    let model = format!("{FORGED}.onnx");
    let push = Outcome::of(host.jdeploy_command("push --name m --backend cpu").args([&model, "local"]));
    push.ok().lacks("\nforged");
    assert_tame(Outcome::of(host.jdeploy_command("inspect").arg(&model)).ok());
    assert_tame(host.jdeploy("status local").ok());
    for (folder, status) in [("good", 0), ("bad", 1), ("other", 0)] {
        assert_tame(host.jrun(&format!("segment {folder} --out-dir here")).exits(status));
        assert_tame(host.jdeploy(&format!("run local {folder} --out-dir there")).exits(status));
    }
}

#[test]
fn a_huge_line_is_not_quoted_whole() {
    let host = Host::new();
    let huge = "x".repeat(400_000);
    let lines = "x\\n".repeat(100_000);
    for (text, phrase) in [
        (format!("preset = 'unit'\nfit = {huge}"), "line 2"),
        (format!("{huge} = 1"), "unknown"),
        (format!("fit = \"{lines}\""), "letterbox"),
    ] {
        host.write("v1.toml", text);
        for flags in ["", "--json"] {
            let outcome = host.jdeploy(&format!("inspect v1.onnx {flags}")).fails(&["v1.toml", phrase]);
            assert!(outcome.stdout.len() + outcome.stderr.len() < 5000);
        }
    }
}

#[test]
fn a_skipped_file_is_noted_once_though_the_releases_runner_takes_over() {
    let host = Host::new();
    host.jdeploy("push v1.onnx local --backend cpu").ok();
    host.shell("mkdir folder && cp red.png folder && echo >folder/README.md").ok();
    let outcome = host.jrun("segment folder --model v1").ok();
    assert_eq!(outcome.stderr.matches("skipped 1 file").count(), 1, "{outcome}");
}
