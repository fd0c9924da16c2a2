//! Stores, bundles, cards and fleet files that an earlier release wrote or took.

use std::env::consts::ARCH;

use jdeploy_tests::{Host, Outcome, binary, models};
use serde_json::Value;
use testkit::emulator::ORIN;

use super::{FIRST, MODELS, Model, SECOND, assert_same, released, with_each_task};
use crate::backends::machine;

const BACKENDS: [&str; 3] = ["cpu", "cudnn", "tensorrt"];

#[test]
fn an_old_store_answers_after_a_push_and_after_each_rollback() {
    for (commit, backend) in [FIRST, SECOND].into_iter().flat_map(|commit| BACKENDS.map(|own| (commit, own)))
    {
        let Some(new) = machine(ORIN, 8) else { return };
        let Some(old) = released(&new, commit) else { return };
        let push = |host: &Host, version| {
            host.jdeploy(&format!("push v{version}.onnx local --name m --backend {backend}")).ok()
        };
        let assert_answers = |class| {
            for program in [new.program("jrun"), new.store("bin/jrun")] {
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
    }
}

/// Fails unless release `live` of each model is live, and today's program finds nothing damaged.
#[track_caller]
pub fn assert_whole(host: &Host, live: u64) {
    for model in host.jrun("list --json").ok().lacks("\"damaged\":[\"").lines() {
        assert_eq!(model["current"], live, "{model}");
    }
    let report = host.jrun("verify --quick --json").board();
    let store = report["checks"].as_array().unwrap().iter().find(|check| check["id"] == "store");
    assert_eq!(store.unwrap()["status"], "pass", "{report}");
}

/// The library runs a release with its own code, where `jrun` hands over to the release's runner.
fn each_task_answers_after_a_push_and_after_each_rollback(backend: &str) {
    let Some(new) = machine(ORIN, 8).map(with_each_task) else { return };
    let Some(old) = released(&new, SECOND) else { return };
    // The stand-in TensorRT cannot reshape or concatenate, as every detector does.
    let models: Vec<&Model> =
        MODELS.iter().filter(|model| backend != "tensorrt" || model.name != "d").collect();
    let push_all = |host: &Host, picture: &str| {
        models
            .iter()
            .for_each(|model| model.push(host, &format!("--backend {backend} --check-image {picture}")));
    };
    let answers = |host: &Host, library| {
        let from_library = Outcome::of(host.command(library).args(models.iter().map(|model| model.name)));
        let from_jrun = models.iter().map(|model| model.answer(host));
        Value::from_iter(from_jrun.chain(from_library.ok().lines()))
    };
    push_all(&old, "red.png");
    push_all(&old, "square.png");
    let right = answers(&old, old.program("predictions"));
    assert_eq!(right[0]["backend"], backend);
    let assert_live = |release| {
        assert_whole(&new, release);
        assert_same(&right, &answers(&new, binary("examples/predictions")), &format!("release {release}"));
    };
    assert_live(2);
    push_all(&new, "square.png");
    assert_live(3);
    for release in [2, 1] {
        models
            .iter()
            .for_each(|model| _ = new.jdeploy(&format!("rollback local --name {}", model.name)).ok());
        assert_live(release);
    }
}

#[test]
fn sealed_releases_of_each_task_answer_on_the_cpu() {
    each_task_answers_after_a_push_and_after_each_rollback("cpu");
}

#[test]
fn sealed_releases_of_each_task_answer_on_cudnn() {
    each_task_answers_after_a_push_and_after_each_rollback("cudnn");
}

#[test]
fn sealed_releases_of_each_task_answer_on_tensorrt() {
    each_task_answers_after_a_push_and_after_each_rollback("tensorrt");
}

#[test]
fn old_bundles_of_each_task_install() {
    let new = with_each_task(Host::new());
    let Some(old) = released(&new, SECOND) else { return };
    for model in &MODELS {
        let Model { name, source, .. } = model;
        let words =
            format!("bundle {source} --name {name} --backend cpu -o {name}.tar --target {ARCH} --runner");
        Outcome::of(old.jdeploy_command(&words).arg(old.program("jrun"))).ok();
        let elsewhere = old.with("JRUN_HOME", old.path("elsewhere"));
        for host in [&elsewhere, &new] {
            host.jrun(&format!("install {name}.tar")).ok();
        }
        assert_same(&model.answer(&elsewhere), &model.answer(&new), name);
    }
    assert_whole(&new, 1);
}

#[test]
fn old_cards_of_each_task_give_the_same_answers() {
    let new = with_each_task(Host::new());
    let Some(old) = released(&new, SECOND) else { return };
    for model in &MODELS {
        let card = format!("written-{}.toml", model.name);
        let flags = "--fit letterbox --fill 50 --anchor top-left --resample bicubic --mean 9,8,7 --std 240";
        old.jdeploy(&format!("inspect {} {flags} --write-card {card}", model.source)).ok();
        let [then, now] =
            [&old, &new].map(|host| model.answer_with(host, &format!("--model {card} --backend cpu")));
        assert_same(&then, &now, &card);
    }
}

#[test]
fn an_old_fleet_file_takes_its_boards_to_todays_runner_and_the_same_answers() {
    let new = with_each_task(Host::new());
    let Some(old) = released(&new, SECOND) else { return };
    let entry = |Model { name, source, .. }: &Model| {
        let source = source.replace(" --task ", "'\ntask = '");
        format!(
            "[[deploy]]\nmodel = '{source}'\nname = '{name}'\nboards = ['local']\nbackend = 'cpu'\n\
             check_image = ['square.png', 'red.png']\nmemory-limit = '1G'\n"
        )
    };
    new.write("fleet.toml", MODELS.iter().map(entry).collect::<String>());
    let apply = |host: &Host| {
        let mut command = host.jdeploy_command("apply fleet.toml --prune --json --runner");
        Outcome::of(command.arg(host.program("jrun"))).ok().board()["changed"] == true
    };
    let answers = |host: &Host| Value::from_iter(MODELS.iter().map(|model| model.answer(host)));
    assert!(apply(&old));
    let right = answers(&old);
    assert!(apply(&new) && !apply(&new));
    assert_whole(&new, 2);
    assert_same(&right, &answers(&new), "the fleet");
}

#[test]
fn a_model_of_a_new_task_leaves_old_releases_answering() {
    let new = Host::new();
    let Some(old) = released(&new, FIRST) else { return };
    models::write(&new.path(""), "far", &models::depth());
    // That release took depth for a mask, and what is stored keeps its task.
    old.jdeploy("push far.onnx local --backend cpu").ok().says(&["segment"]);
    old.jdeploy("push v1.onnx local --backend cpu").ok();
    assert_eq!(new.answer("--model far"), 1);
    new.jdeploy("push far.onnx local --backend cpu --replace").ok().says(&["depth"]);
    new.shell("~/.local/bin/jrun depth red.png").ok();
    assert_eq!(new.answer(""), 1);
    new.jdeploy("rollback local --name far").ok();
    assert_eq!(new.answer("--model far"), 1);
    new.jrun("depth red.png --model far").fails(&["its task is `segment`"]);
}

#[test]
fn an_old_bundle_installs() {
    let new = Host::new();
    let Some(old) = released(&new, FIRST) else { return };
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
    let Some(old) = released(&new, FIRST) else { return };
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
    let Some(old) = released(&new, FIRST) else { return };
    models::write(&new.path(""), "m", &models::one_logit());
    new.write("m.toml", "preset = 'unit'");
    for (host, flags) in [(&old, ""), (&new, "--task segment")] {
        host.jdeploy(&format!("push m.onnx local --backend cpu {flags}")).ok();
        assert_eq!(host.answer(""), 1);
    }
}
