//! The commands, flags, JSON keys, routes and metrics of each earlier release are still there.

use std::collections::BTreeSet;

use jdeploy_tests::{Host, Outcome, Server, models, wait_for};
use serde_json::Value;
use testkit::emulator::ORIN;

use super::{FIRST, MODELS, SECOND, released, with_each_task};
use crate::backends::machine;
use crate::services::{CAMERA, with_systemd};

/// Two machines with nothing in common: one with the programs of `commit` and one with today's. Each has
/// pushed a segmenter `m`, twice, and a classifier `c`.
pub fn twins(commit: &str) -> Option<[Host; 2]> {
    let hosts = [released(&machine(ORIN, 8)?, commit)?, machine(ORIN, 8)?];
    for host in &hosts {
        models::write(&host.path(""), "c", &models::classifier(3));
        for words in ["v1.onnx local --name m", "v2.onnx local --name m", "c.onnx local --backend cpu"] {
            host.jdeploy(&format!("push {words}")).ok();
        }
    }
    Some(hosts)
}

/// Two such machines, with the programs of [`SECOND`] and today's. Each has pushed all of [`MODELS`].
pub fn twins_with_each_task() -> Option<[Host; 2]> {
    let hosts = [released(&Host::new(), SECOND)?, Host::new()].map(with_each_task);
    for host in &hosts {
        MODELS.iter().for_each(|model| model.push(host, "--backend cpu"));
    }
    Some(hosts)
}

/// The commands that a program's help lists.
fn commands(help: &str) -> Vec<String> {
    let lines =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    lines
        // A description that wraps goes on further to the right.
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .map(Into::into)
        .collect()
}

/// The flags in a command's short help, each with its default, its aliases and its possible values.
fn flags(help: &str) -> BTreeSet<String> {
    let (mut found, mut flag) = (BTreeSet::new(), "");
    // Each flag's help becomes one line, however it was wrapped.
    let mark = |line: &str| if line.starts_with('-') { format!("\n{line}") } else { format!(" {line}") };
    let help: String = help.lines().map(str::trim).map(mark).collect();
    for line in help.lines() {
        let names =
            line.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'));
        for name in names {
            flag = name;
            found.insert(name.to_owned());
        }
        for (kind, values) in line.split('[').filter_map(|part| part.split_once(']')?.0.split_once(": ")) {
            // A default in words may be reworded.
            let values =
                values.split(", ").filter(|value| !value.contains(' ') && !line.contains("here, unless"));
            found.extend(values.map(|value| format!("{flag} {kind} {value}")));
        }
    }
    found
}

/// `command` with every flag in its short help, as the earlier releases had it.
fn with_all_flags(command: clap::Command) -> clap::Command {
    command.mut_args(|flag| flag.hide_short_help(false)).mut_subcommands(with_all_flags)
}

/// Compares the help of the command `words` of today's `program` with that on `old`, and of each command under it.
/// Gives the number of flags.
fn assert_keeps_flags(old: &Host, program: &clap::Command, words: &[&str]) -> usize {
    let name = program.get_name();
    let then = Outcome::of(old.command(old.program(name)).args(words).arg("-h")).ok().stdout;
    let now =
        program.clone().try_get_matches_from([&[name], words, &["-h"]].concat()).unwrap_err().to_string();
    let mut promised = flags(&then);
    // This default swapped red and blue in OpenCV's frames. CHANGELOG.md has the upgrade step.
    promised.remove("--pixels default rgb");
    let lost = &promised - &flags(&now);
    assert!(lost.is_empty(), "{name} {words:?} lost {lost:?}");
    let below = |command: &String| assert_keeps_flags(old, program, &[words, &[command]].concat());
    promised.len() + commands(&then).iter().map(below).sum::<usize>()
}

#[test]
fn every_command_flag_and_value_is_still_there() {
    let new = Host::new();
    for (commit, least) in [(FIRST, 500), (SECOND, 1500)] {
        let Some(old) = released(&new, commit) else { return };
        let compared: usize = [jdeploy::command(), jrun::cli::command()]
            .map(|program| assert_keeps_flags(&old, &with_all_flags(program), &[]))
            .iter()
            .sum();
        assert!(compared > least, "only {compared} were found in {commit}");
    }
}

/// Fails unless `now` has each key of `then`, with a value of the same type.
#[track_caller]
fn assert_covers(then: &Value, now: &Value, place: &str) {
    assert!(
        then.is_null() || std::mem::discriminant(then) == std::mem::discriminant(now),
        "{place}: {then}, now {now}"
    );
    for (key, value) in then.as_object().into_iter().flatten() {
        let own = now.get(key).unwrap_or_else(|| panic!("{place} lost `{key}`: {now}"));
        assert_covers(value, own, &format!("{place}.{key}"));
    }
    for (index, item) in then.as_array().into_iter().flatten().enumerate() {
        // A later version may put more checks among those of `verify`.
        let twin = item["id"]
            .as_str()
            .filter(|_| place.ends_with("checks"))
            .map(|id| now.as_array().unwrap().iter().find(|own| own["id"] == id));
        let own = twin.unwrap_or(now.get(index)).unwrap_or_else(|| panic!("{place} lost {item}"));
        assert_covers(item, own, &format!("{place}[{index}]"));
    }
}

/// Runs each of `lines` on both machines, and compares the exit status and the JSON.
#[track_caller]
fn assert_keeps_keys(hosts: &[Host; 2], lines: &[&str]) {
    for host in hosts {
        let input = graph::Tensor::new([1, 3, 16, 16], vec![0.5; 768]);
        host.write("x.npy", graph::npy::encode(&input, graph::Element::Float32));
        host.write("truth.txt", "red.png 3\n");
        host.write("frames", [200; 72]);
        host.write("log", "libcudnn.so.8: cannot open shared object file: No such file or directory\n");
    }
    for line in lines {
        let [then, now] = hosts.each_ref().map(|host| {
            host.with("bin", host.program("jrun").parent().unwrap()).shell(&format!("$bin/{line} --json"))
        });
        assert_eq!(then.status, now.status, "{line}");
        assert!(
            then.status == Some(0) || line.contains("absent") || line.contains("verify"),
            "{line}: {then}"
        );
        let [then, now] = [then, now].map(|outcome| Value::from(outcome.lines()));
        assert!(then[0].is_object(), "{line}");
        assert_covers(&then, &now, line);
    }
}

/// Commands that every release has.
const LINES: &[&str] = &[
    "jdeploy push v3.onnx local --name m",
    "jdeploy push v3.onnx local --name m",
    "jdeploy push v4.onnx local --name m --dry-run",
    "jdeploy push absent.onnx local",
    "jdeploy inspect v1.onnx",
    "jdeploy verify local",
    "jdeploy verify --explain log",
    "jdeploy run local red.png --model m --out-dir run",
    "jdeploy run local red.png --model c --top 2",
    "jdeploy bench local --model m --frame 32x32",
    "jdeploy status local",
    "jdeploy rollback local --name m",
    "jdeploy bundle v1.onnx --name b --backend cpu --target $(uname -m) --runner $bin/jrun -o b.tar",
    "jrun segment red.png --out-dir out",
    "jrun segment red.png --truth out --no-mask --no-overlay",
    "jrun segment - --frame 4x3 --pixels rgb <frames",
    "jrun classify red.png --truth truth.txt",
    "jrun classify - --frame 4x3 --pixels rgb <frames",
    "jrun infer --model m --input x.npy --out-dir out",
    "jrun bench --model m --frame 32x32 --runs 2 --backend cudnn --layers",
    "jrun verify --quick",
    "jrun install b.tar",
    "jrun list",
    "jdeploy remove local --name b",
];

#[test]
fn every_json_key_is_still_there() {
    for commit in [FIRST, SECOND] {
        let Some(hosts) = twins(commit) else { return };
        assert_keeps_keys(&hosts, LINES);
    }
}

#[test]
fn every_json_key_of_the_later_tasks_and_commands_is_still_there() {
    let Some(hosts) = twins_with_each_task() else { return };
    for host in &hosts {
        host.write("fleet.toml", "[[deploy]]\nmodel = 'v3.onnx'\nboards = ['local']\nbackend = 'cpu'\n");
        host.write("people.txt", "red.png a\ndim.png a\nsquare.png b\n");
        host.shell("mkdir labels samples && echo '0 0.45 0.45 0.4 0.4' >labels/square.txt").ok();
        for seed in 0..20 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let noise = image::RgbImage::from_fn(16, 16, |_, _| image::Rgb([(); 3].map(|()| dice.u8(..))));
            noise.save(host.path(&format!("samples/{seed}.png"))).unwrap();
        }
    }
    let lines = [
        "jdeploy inspect squares.onnx",
        "jdeploy push squares.onnx local --name d --backend cpu --check-image square.png",
        "jdeploy run local square.png --model d --out-dir run --threshold 0.5 --truth labels",
        "jdeploy run local square.png --model far --out-dir run",
        "jdeploy run local x.npy --model raw --out-dir run",
        "jdeploy compare v1.onnx local --input red.png --backend cpu --layers --runner $bin/jrun",
        "jdeploy quantize v1.onnx --calibrate samples -o small.onnx --tolerance 0.5",
        "jdeploy status --fleet fleet.toml --runner $bin/jrun",
        "jdeploy apply fleet.toml --dry-run --runner $bin/jrun",
        "jdeploy apply fleet.toml --runner $bin/jrun",
        "jrun detect square.png --out-dir out --coco found.json --yolo found --classes red --iou 0.5",
        "jrun detect square.png --truth labels --no-overlay",
        "jrun detect square.png square.png --track --no-overlay --max-detections 5",
        "jrun depth square.png --out-dir out",
        "jrun depth square.png --truth out --no-map --no-overlay",
        "jrun depth - --frame 4x3 --pixels rgb <frames",
        "jrun embed red.png dim.png square.png --truth people.txt",
        "jrun infer square.png --model raw --out-dir tensors",
        "jrun bench --model d --frame 32x32 --runs 2 --all-backends",
        "jrun list",
        "jdeploy apply fleet.toml --prune --runner $bin/jrun",
    ];
    assert_keeps_keys(&hosts, &lines);
}

#[test]
fn an_old_service_follows_a_new_push_and_a_rollback_and_keeps_its_keys() {
    let Some((new, board)) = with_systemd() else { return };
    let Some(old) = released(&new, SECOND) else { return };
    let push = |host: &Host, version| {
        let mut command =
            host.jdeploy_command(&format!("push v{version}.onnx board --name m --backend cpu --runner"));
        Outcome::of(command.arg(host.program("jrun"))).ok();
    };
    let documents = |host: &Host| {
        let lines = ["service start board", "status board", "logs board"];
        Value::from_iter(lines.map(|line| host.jdeploy(&format!("{line} --json")).ok().json()))
    };
    let class =
        || board.shell("curl -sS --noproxy '*' 127.0.0.1:8090/segment --data-binary @red.png").class();
    push(&old, 1);
    Outcome::of(old.jdeploy_command("service start board --listen 127.0.0.1:8090 --source").arg(CAMERA)).ok();
    let then = documents(&old);
    push(&new, 2);
    assert_eq!(class(), 2);
    assert_covers(&then, &documents(&new), "the service");
    new.jdeploy("rollback board").ok();
    assert_eq!(class(), 1);
}

/// Fails unless each series in the first server's metrics is among the second's.
#[track_caller]
fn assert_keeps_metrics(servers: &[Server; 2]) {
    let [then, now] = servers.each_ref().map(|server| server.get("/metrics").text());
    for (series, _) in
        then.lines().filter(|line| !line.starts_with("# HELP")).filter_map(|line| line.rsplit_once(' '))
    {
        assert!(now.contains(series), "no {series} in {now}");
    }
}

/// Serves each model of `names` on both machines, and asks for every route that the old server lists, and for `queries`.
fn assert_keeps_routes(hosts: &[Host; 2], names: &[&str], queries: &[&str]) {
    let picture = std::fs::read(hosts[0].path("red.png")).unwrap();
    for model in names {
        let servers = hosts.each_ref().map(|host| Server::start(host, &format!("--model {model}")));
        let [listed, _] = servers.each_ref().map(|server| server.get("/absent").text());
        let paths: Vec<&str> = listed.split([' ', ',', '"']).filter(|word| word.starts_with('/')).collect();
        assert!(paths.len() > 10, "{listed}");
        for path in paths.into_iter().chain(queries.iter().copied()) {
            let gets = servers.each_ref().map(|server| server.get(path));
            for [then, now] in [gets, servers.each_ref().map(|server| server.post(path, &picture))] {
                assert_eq!((then.status, &then.media_type), (now.status, &now.media_type), "{path}");
                if then.media_type == "application/json" {
                    let [then, now] = [then, now].map(|reply| serde_json::from_slice(&reply.body).unwrap());
                    assert_covers(&then, &now, path);
                }
            }
        }
        assert_keeps_metrics(&servers);
    }
}

#[test]
fn every_route_and_metric_is_still_there() {
    let Some(hosts) = twins(FIRST) else { return };
    assert_keeps_routes(&hosts, &["m", "c"], &["/classify?top=2&rotate=0", "/classify?top=0", "/view?top=1"]);
}

#[test]
fn every_route_and_metric_of_each_task_is_still_there() {
    let Some(hosts) = twins_with_each_task() else { return };
    let detect = "/detect?threshold=0.1&iou=0.5&max-detections=2&classes=red&files=1";
    let queries = [detect, "/classify?top=2&rotate=0", "/segment?files=1", "/depth?files=1", "/infer/0"];
    assert_keeps_routes(&hosts, &MODELS.map(|model| model.name), &queries);
}

#[test]
fn every_key_and_metric_of_a_live_source_is_still_there() {
    let Some(_) = testkit::program("gst-launch-1.0", "gstreamer1.0-tools") else { return };
    let Some(hosts) = twins_with_each_task() else { return };
    let camera = "gst:filesrc location=square.png ! pngdec ! videoconvert ! imagefreeze is-live=true";
    let servers = hosts
        .each_ref()
        .map(|host| Server::start_with(host, &["--model", "d", "--track", "--source", camera]));
    for server in &servers {
        wait_for("a frame rate", || server.get("/health").json()["live"]["fps"].is_number());
    }
    for path in ["/health", "/live", "/live/view?after=0", "/sources/0/live", "/sources/0/view"] {
        let [then, now] = servers.each_ref().map(|server| server.get(path).json());
        assert_covers(&then, &now, path);
    }
    assert_keeps_metrics(&servers);
}
