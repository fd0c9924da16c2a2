//! What was written against release 6fad5ef, or stored by it, keeps working. Its real programs take part.

use std::collections::BTreeSet;
use std::env::consts::ARCH;

use jdeploy_tests::{Host, Outcome, Server, binary, models};
use serde_json::Value;
use testkit::emulator::ORIN;

use crate::backends::machine;

/// `host` with the released programs, or a loud skip.
pub fn released(host: &Host) -> Option<Host> {
    Some(host.using(testkit::tool("released-6fad5ef", "released")?))
}

/// Two machines with nothing in common: one with the released programs and one with today's. Each has
/// pushed a segmenter `m`, twice, and a classifier `c`.
fn twins() -> Option<[Host; 2]> {
    let hosts = [released(&machine(ORIN, 8)?)?, machine(ORIN, 8)?];
    for host in &hosts {
        models::write(&host.path(""), "c", &models::classifier(3));
        for words in ["v1.onnx local --name m", "v2.onnx local --name m", "c.onnx local --backend cpu"] {
            host.jdeploy(&format!("push {words}")).ok();
        }
    }
    Some(hosts)
}

#[test]
fn an_old_store_answers_after_a_push_and_after_each_rollback() {
    for backend in ["cpu", "cudnn", "tensorrt"] {
        let Some((new, old)) = machine(ORIN, 8).and_then(|new| Some((new.clone(), released(&new)?))) else {
            return;
        };
        let push = |host: &Host, version| {
            host.jdeploy(&format!("push v{version}.onnx local --name m --backend {backend}")).ok()
        };
        let assert_answers = |class| {
            for program in [new.program("jrun"), new.store("bin/jrun"), old.program("jrun")] {
                let answer = Outcome::of(new.command(program).args(["segment", "red.png", "--json"]));
                assert_eq!(answer.says(&[backend]).lacks("again").class(), class);
            }
        };
        push(&old, 1);
        push(&old, 2);
        assert_answers(2);
        push(&new, 3);
        assert_answers(3);
        for class in [2, 1] {
            new.jdeploy("rollback local").ok();
            assert_answers(class);
        }
        new.jdeploy("status local").ok().lacks("damaged");
        assert_eq!(new.jdeploy("run local red.png --json").ok().board()["results"][0]["classes"][0]["id"], 1);
        // A colleague has not upgraded.
        push(&old, 4);
        assert_answers(4);
    }
}

#[test]
fn a_model_of_a_new_task_leaves_old_releases_answering() {
    let new = Host::new();
    let Some(old) = released(&new) else { return };
    models::write(&new.path(""), "far", &models::depth());
    // That release took depth for a mask, and what is stored keeps its task.
    old.jdeploy("push far.onnx local --backend cpu").ok().says(&["segment"]);
    old.jdeploy("push v1.onnx local --backend cpu").ok();
    assert_eq!(new.answer("--model far"), 1);
    new.jdeploy("push far.onnx local --backend cpu --replace").ok().says(&["depth"]);
    new.shell("~/.local/bin/jrun depth red.png").ok();
    assert_eq!(new.answer(""), 1);
    assert_eq!(old.jrun("segment red.png --model v1 --json").class(), 1);
    new.jdeploy("rollback local --name far").ok();
    assert_eq!(new.answer("--model far"), 1);
    new.jrun("depth red.png --model far").fails(&["its task is `segment`"]);
}

#[test]
fn an_old_bundle_installs() {
    let new = Host::new();
    let Some(old) = released(&new) else { return };
    let mut bundle =
        old.jdeploy_command(&format!("bundle v5.onnx --backend cpu -o old.tar --target {ARCH} --runner"));
    Outcome::of(bundle.arg(old.program("jrun"))).ok();
    new.jrun("install old.tar").ok().says(&["100.00% of mask pixels equal"]);
    assert_eq!(new.jrun("segment red.png --json").class(), 5);
    assert_eq!(
        Outcome::of(new.command(new.store("bin/jrun")).args(["segment", "red.png", "--json"])).class(),
        5
    );
}

#[test]
fn old_cards_give_the_same_masks() {
    let new = Host::new();
    let Some(old) = released(&new) else { return };
    for (index, keys) in
        ["fit = 'letterbox'", "fit = 'crop'\nchannels = 'bgr'", "mean = [140, 100, 80]\nstd = 50"]
            .iter()
            .enumerate()
    {
        new.write("card.toml", format!("format = 1\nmodel = 'v1.onnx'\npreset = 'imagenet'\n{keys}\n"));
        old.jdeploy("push card.toml local --name m --backend cpu").ok();
        let stored = new.store(&format!("models/m/{}/card.toml", index + 1));
        let mask = |host: &Host, card: &str| {
            host.jrun(&format!("segment photos/coffee.png --backend cpu --model {card} --mask mask.png"))
                .ok();
            image::open(host.path("mask.png")).unwrap()
        };
        let right = mask(&old, "card.toml");
        assert!(mask(&new, "card.toml") == right && mask(&new, stored.to_str().unwrap()) == right, "{keys}");
    }
}

#[test]
fn a_mask_of_one_channel_of_logits_needs_only_its_task() {
    let new = Host::new();
    let Some(old) = released(&new) else { return };
    models::write(&new.path(""), "m", &models::one_logit());
    new.write("m.toml", "preset = 'unit'");
    for (host, flags) in [(&old, ""), (&new, "--task segment")] {
        host.jdeploy(&format!("push m.onnx local --backend cpu {flags}")).ok();
        assert_eq!(host.answer(""), 1);
    }
}

/// The commands that a program's help lists.
fn commands(help: &str) -> Vec<String> {
    let lines =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    lines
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

#[test]
fn every_command_flag_and_value_is_still_there() {
    let new = Host::new();
    let Some(old) = released(&new) else { return };
    let mut compared = 0;
    for program in ["jdeploy", "jrun"] {
        let help = |host: &Host, words: &[&str]| {
            Outcome::of(host.command(host.program(program)).args(words)).ok().stdout
        };
        for command in commands(&help(&old, &["-h"])) {
            let [mut then, now] = [&old, &new].map(|host| flags(&help(host, &[&command, "-h"])));
            // This default swapped red and blue in OpenCV's frames. CHANGELOG.md has the upgrade step.
            then.remove("--pixels default rgb");
            assert!(then.is_subset(&now), "{program} {command} lost {:?}", &then - &now);
            compared += then.len();
        }
    }
    assert!(compared > 500, "only {compared} were found");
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

#[test]
fn every_json_key_is_still_there() {
    let Some(hosts) = twins() else { return };
    for host in &hosts {
        let input = graph::Tensor::new([1, 3, 16, 16], vec![0.5; 768]);
        host.write("x.npy", graph::npy::encode(&input, graph::Element::Float32));
        host.write("truth.txt", "red.png 3\n");
        host.write("frames", [200; 72]);
        host.write("log", "libcudnn.so.8: cannot open shared object file: No such file or directory\n");
    }
    for line in [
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
    ] {
        let [then, now] = hosts.each_ref().map(|host| {
            host.with("bin", host.program("jrun").parent().unwrap()).shell(&format!("$bin/{line} --json"))
        });
        assert_eq!(then.status, now.status, "{line}");
        let [then, now] = [then, now].map(|outcome| Value::from(outcome.lines()));
        assert!(then[0].is_object(), "{line}");
        assert_covers(&then, &now, line);
    }
}

#[test]
fn every_route_and_metric_is_still_there() {
    let Some(hosts) = twins() else { return };
    let picture = std::fs::read(hosts[0].path("red.png")).unwrap();
    for model in ["m", "c"] {
        let servers = hosts.each_ref().map(|host| Server::start(host, &format!("--model {model}")));
        let [listed, _] = servers.each_ref().map(|server| server.get("/absent").text());
        let paths: Vec<&str> = listed.split([' ', ',', '"']).filter(|word| word.starts_with('/')).collect();
        assert!(paths.len() > 10, "{listed}");
        for path in paths.into_iter().chain(["/classify?top=2&rotate=0", "/classify?top=0", "/view?top=1"]) {
            let gets = servers.each_ref().map(|server| server.get(path));
            for [then, now] in [gets, servers.each_ref().map(|server| server.post(path, &picture))] {
                assert_eq!((then.status, &then.media_type), (now.status, &now.media_type), "{path}");
                if then.media_type == "application/json" {
                    let [then, now] = [then, now].map(|reply| serde_json::from_slice(&reply.body).unwrap());
                    assert_covers(&then, &now, path);
                }
            }
        }
        let [then, now] = servers.each_ref().map(|server| server.get("/metrics").text());
        for (series, _) in
            then.lines().filter(|line| !line.starts_with("# HELP")).filter_map(|line| line.rsplit_once(' '))
        {
            assert!(now.contains(series), "no {series} in {now}");
        }
    }
}

#[test]
fn a_program_that_uses_all_of_the_library_prints_the_same() {
    let Some([old, new]) = twins() else { return };
    let (then, now) = (old.program("library"), binary("examples/library"));
    let right = Outcome::of(&mut old.command(&then)).ok().says(&["m Some(2) on TensorRT", "class 3"]).stdout;
    for host in [&old, &new] {
        assert_eq!(Outcome::of(&mut host.command(&now)).ok().stdout, right);
    }
}
