//! What the programs print for people: a push is short, help starts with an example,
//! a name stays on its line, an error stays short, and a note comes once.

use jdeploy_tests::{Host, Outcome, Server, models};
use testkit::emulator::ORIN;

use crate::backends::machine;
use crate::detectors::with_onnx;
use crate::pipelines::with_squares;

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

/// Fails unless `outcome` is a success in ten lines at most, with none of the details that `--verbose` has.
#[track_caller]
fn assert_calm(outcome: Outcome) -> Outcome {
    assert!(outcome.stdout.lines().count() + outcome.stderr.lines().count() <= 10, "{outcome}");
    let details = ["0e0", "relative error", "boxes_", "resample,", ": preset", "uploading", "preparing"];
    details.into_iter().fold(outcome.ok(), Outcome::lacks)
}

#[test]
fn a_push_takes_ten_lines_at_most_and_names_its_grounds() {
    let host = with_squares();
    models::write(&host.path(""), "c", &models::classifier(3));
    models::write(&host.path(""), "far", &models::depth());
    let push = |words: &str| assert_calm(host.jdeploy(&format!("push {words}"))).says(&["is live"]);
    push("sample local --validate photos/shapes.png --truth photos").says(&[
        "sample: segment, 4 classes (task from the file and the card; class names from the card)",
        "std 255,255,255 (resizing by default; pixel values from the card)",
        "no NVIDIA GPU",
        "checked against the host: 100.00% of mask pixels equal",
        "its mean IoU",
    ]);
    push("c.onnx local --preset tf").says(&["pixel values from flags", "same top class"]);
    push("far.onnx local").says(&["far: depth"]);
    push("v1.onnx local --task raw").says(&["checked against the host: identical outputs"]);
    push("both.toml local").says(&["stage `shade`: classify", "`squares` on cpu fp32; `shade` on cpu fp32"]);
    host.jdeploy("push sample local --verbose").ok().says(&[
        "from the card: preset",
        "preparing cpu fp32",
        "relative error 0,",
    ]);
}

#[test]
fn a_pretrained_models_push_takes_ten_lines_at_most() {
    let Some(host) = with_onnx(&["deimv2_atto_320", "yunet_n_320", "squeezenet1.1_fp32"]) else { return };
    for (model, ground) in [
        ("deimv2_atto_320", "class names from a trial"),
        ("yunet_n_320", "resizing and pixel values from its family's defaults"),
        ("squeezenet1.1_fp32", "pixel values from a trial"),
    ] {
        assert_calm(host.jdeploy(&format!("push models/{model}.onnx local"))).says(&[ground, "is live"]);
    }
}

#[test]
fn a_push_that_times_two_backends_takes_ten_lines_at_most() {
    let Some(host) = machine(ORIN, 10) else { return };
    assert_calm(host.jdeploy("push v1.onnx local")).says(&["--tensorrt-wait", "the network takes: cudnn"]);
}

#[test]
fn the_commands_around_a_push_are_as_short() {
    let host = Host::new();
    // The fleet file is that of the help, with this machine's model and board, and with no service.
    let help = host.jdeploy("apply --help").ok().stdout;
    let file = help.split("# fleet.toml\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let file = file.replace("best.onnx", "v1.onnx").replace(r#""nano01", "orin01""#, r#""local""#);
    host.write("fleet.toml", &file);
    assert_calm(host.jdeploy("apply fleet.toml --dry-run")).says(&["`things` is not deployed"]);
    host.write("fleet.toml", file.replace("serve =", "# serve ="));
    assert_calm(host.jdeploy("apply fleet.toml")).says(&["pixel values from the card", "is live"]);
    assert_calm(host.jdeploy("status --fleet fleet.toml")).says(&["as the file says"]).lacks("pixel values");
    std::os::unix::fs::symlink(host.program("jrun"), host.path("runner")).unwrap();
    let bundle = format!("bundle v2.onnx -o v2.tar {}", crate::pulls::for_this_machine());
    assert_calm(host.jdeploy(&bundle)).says(&["pixel values from the card"]);
    assert_calm(host.jrun("install v2.tar")).says(&["is live", "checked against the host"]);
}

/// Checks the help of `command`, which `words` name, and that of each command under it. Gives their number.
fn assert_helpful(host: &Host, program: &clap::Command, command: &clap::Command, words: &[&str]) -> usize {
    let name = [&[program.get_name()], words].concat().join(" ");
    let help =
        |flag| Outcome::of(host.command(host.program(program.get_name())).args(words).arg(flag)).ok().stdout;
    let short = help("-h");
    let long = help("--help");
    assert!(short.lines().count() <= 45, "`{name} -h` has {} lines", short.lines().count());
    assert!(short.lines().all(|line| line.chars().count() <= 100), "{short}");
    for text in [&short, &long] {
        assert!(text.starts_with(&format!("Examples:\n  {name}")), "{text}");
    }
    let examples = short.lines().skip(1).take_while(|line| !line.is_empty());
    for example in examples {
        let parsed = program.clone().try_get_matches_from(example.split_whitespace());
        assert!(parsed.is_ok(), "`{example}`: {}", parsed.unwrap_err());
    }
    for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
        let about = argument.get_help().map(ToString::to_string).unwrap_or_default();
        let has_words = about.split('[').next().unwrap().split_whitespace().count() >= 2;
        assert!(has_words, "`{name}` does not describe `{}`", argument.get_id());
        assert!(argument.get_long().is_none_or(|flag| long.contains(&format!("--{flag}"))), "{long}");
        assert!(!argument.is_required_set() || !argument.is_hide_short_help_set(), "{short}");
    }
    let below = command.get_subcommands().filter(|below| !below.is_hide_set());
    let checked =
        below.map(|below| assert_helpful(host, program, below, &[words, &[below.get_name()]].concat()));
    1 + checked.sum::<usize>()
}

#[test]
fn every_help_starts_with_examples_that_parse_and_describes_each_argument() {
    let host = Host::new();
    for program in [jdeploy::command(), jrun::cli::command()] {
        assert!(assert_helpful(&host, &program, &program, &[]) >= 18);
    }
}

#[test]
fn habits_from_ultralytics_work_or_get_a_hint() {
    let host = with_squares();
    host.jdeploy("push local model=finder.onnx --backend cpu --note conf=0.5").ok();
    host.jdeploy("status local").ok().says(&["conf=0.5"]);
    let count = |answer: &serde_json::Value| answer["detections"].as_array().unwrap().len();
    let found = |words: &str| count(&host.jrun(&format!("detect --no-overlay --json {words}")).ok().json());
    assert_eq!(found("model=finder source=three.png device=0"), 3);
    assert_eq!(found("--source three.png --max-det 2 --iou 0.5"), 2);
    assert_eq!([found("three.png --conf 1"), found("three.png conf=1")], [0, 0]);
    assert_eq!(count(&host.jdeploy("run local three.png --conf=1 --json").ok().board()["results"][0]), 0);
    // A file is a file, whatever its name.
    host.shell("cp three.png conf=1.png && cp three.png 7").ok();
    assert_eq!([found("conf=1.png"), found("7")], [3, 3]);

    host.jrun("detect 63 --no-reconnect").exits(1).says(&["/dev/video63"]);
    for (words, hint) in [
        ("detect three.png --imgsz 640", "--size 640x640"),
        ("detect three.png half=True", "--precision fp16"),
        ("detect three.png --device cpu", "--backend cpu"),
        ("detect three.png --save", "--out-dir"),
        ("detect three.png save_txt=True", "--yolo"),
        ("detect three.png --show", "jrun serve"),
        ("detect predict source=three.png", "jrun detect photo.png"),
        ("track source=three.png", "--track"),
        ("detect three.png --unheard-of", "--unheard-of"),
    ] {
        host.jrun(words).exits(2).says(&[hint]).lacks("-- --");
    }
    for (words, hint) in [
        ("predict model=best.pt source=0", "jdeploy run"),
        ("export model=best.pt format=engine", "jdeploy push best.pt"),
        ("push v1.onnx local --conf 0.5", "threshold = 0.5"),
        ("push v1.onnx local source=rtsp://me:sesame@camera", "service start"),
        ("run local 0", "service start"),
    ] {
        host.jdeploy(words).exits(2).says(&[hint]).lacks("-- --").lacks("sesame");
    }
}

#[test]
fn a_classifiers_caption_comes_from_a_run_and_from_the_server() {
    let host = Host::new();
    models::write(&host.path(""), "c", &models::classifier(3));
    host.jdeploy("push c.onnx local").ok();
    let photo = "photos/coffee.png";
    host.jrun(&format!("classify {photo} --overlay own.png")).ok();
    let [own, plain] = ["own.png", photo].map(|file| image::open(host.path(file)).unwrap().to_rgb8());
    assert!(own != plain);
    host.jdeploy(&format!("run local {photo} red.png")).ok().says(&["coffee.overlay.png", "red.overlay.png"]);
    assert!(image::open(host.path("coffee.overlay.png")).unwrap().to_rgb8() == own);
    let server = Server::start(&host, "--model c");
    let served = server.post("/classify/overlay", &std::fs::read(host.path(photo)).unwrap()).ok();
    assert!(image::load_from_memory(&served).unwrap().to_rgb8() == own);
}

#[test]
fn a_run_takes_a_video_and_names_its_overlay() {
    let Some(_ffmpeg) = testkit::program("ffmpeg", "ffmpeg") else { return };
    let host = with_squares();
    let video = "-it's $HOME.mkv";
    let film =
        "ffmpeg -v error -loop 1 -i three.png -frames:v 4 -c:v ffv1 clip.mkv && cp clip.mkv \"./$video\"";
    host.with("video", video).shell(film).ok();
    host.jdeploy("push finder.onnx local").ok();
    let run = host.jdeploy("run local clip.mkv --track --out-dir out --json").ok().board();
    let direct = host.jrun("detect clip.mkv --track --json").ok().lines();
    assert_eq!(run["results"].as_array().unwrap().len(), 4);
    for (sent, direct) in run["results"].as_array().unwrap().iter().zip(&direct) {
        assert!(
            sent["detections"] == direct["detections"] && sent["detections"][2]["track"].is_u64(),
            "{sent}"
        );
        assert_eq!([&sent["input"], &sent["overlay"]], ["clip.mkv", "out/clip.overlay.mp4"]);
    }
    let frames = "ffprobe -v error -count_frames -show_entries stream=nb_read_frames -of csv=p=0 out/*.mp4";
    assert_eq!(host.shell(frames).ok().stdout.trim(), "4");

    let run = |flags: &str| Outcome::of(host.jdeploy_command(&format!("run local {flags} --")).arg(video));
    run("").ok().says(&["\n3: ", "-> ./-it's $HOME.overlay.mp4"]);
    host.write("-it's $HOME.overlay.mp4", "the user's own");
    run("").exits(1).says(&["--overwrite"]);
    run("--overwrite").ok();
    host.jdeploy("run local clip.mkv three.png").exits(2).says(&["the only input"]);
    host.write("broken.mp4", "no video");
    host.jdeploy("run local broken.mp4").fails(&["broken.mp4"]);
    assert!(!host.path("broken.overlay.mp4").exists());
}
