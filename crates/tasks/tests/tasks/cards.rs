//! Cards, their precedence and their downloads.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;

use jdeploy_tasks::Model;
use report::sha256;
use vision::card::{Channels, Download, Fit};
use vision::{Card, Settings, Spec, catalog};

use testkit::folder::{Folder, HasRecipe, refused};

fn classifier() -> Folder {
    Folder::shaped(&[1, 3, 4, 6], &[1, 2])
}

#[test]
fn flags_outrank_the_card_which_outranks_metadata() {
    let folder = classifier();
    for (key, value) in
        [("preset", "caffe"), ("fit", "crop"), ("names", "{0: 'a', 1: \"b's\"}"), ("size", "big")]
    {
        folder.annotate(key, value);
    }
    let recipe = folder.load("").unwrap().recipe();
    assert_eq!((recipe.input.channels, recipe.guessed), (Channels::Bgr, false));
    assert_eq!(recipe.labels, ["a", "b's"]);
    let input = folder.carded("preset = 'TF'\nmean = [1, 2, 3]").unwrap().recipe().input;
    assert_eq!(input.to_string(), "crop to 6x4, RGB, mean 1,2,3, std 127.5,127.5,127.5");
    let input = folder.load("preset = 'unit'\nfit = 'letterbox'").unwrap().recipe().input;
    assert_eq!((input.mean, input.fit), (vec![0.0; 3], Fit::Letterbox));
}

#[test]
fn torchvision_units_become_pixel_units() {
    let folder = classifier();
    for card in ["mean = [0.5]\nstd = [0.25]", "mean = [127.5]\nstd = [63.75]", "mean = 0.5\nstd = 0.25"] {
        let input = folder.carded(card).unwrap().recipe().input;
        assert_eq!((input.mean, input.std), (vec![127.5; 3], vec![63.75; 3]));
    }
    refused(folder.carded("mean = [0.5]"), "has no deviation");
    refused(folder.carded("mean = [123.0]\nstd = [0.229]"), "mix units");
    refused(folder.carded("std = [0]"), "deviation");
    refused(folder.carded("mean = [nan]"), "not usable");
    refused(folder.carded("mean = [10, 20]"), "2 numbers, but the model has 3 channels");
}

#[test]
fn a_wrong_card_says_what_is_wrong() {
    let folder = classifier();
    refused(folder.carded("maen = [1]"), "unknown field `maen`");
    refused(folder.carded("format = 2\nnovelty = 1"), "upgrade jdeploy");
    refused(folder.carded("fit = 'pad'"), "letterbox");
    refused(folder.carded("size = '8x8'"), "fixed at 6x4");
    refused(folder.carded("\n\npreset = tf"), "line 3");
    refused(folder.carded("labels = 'absent.txt'"), "absent.txt");
    refused(Spec::find(Path::new("sampel"), &Settings::default(), &catalog::offline), "one of: sample");
}

#[test]
fn a_written_card_gives_the_same_recipe() {
    for (input, output, flags) in [
        (&[1, 3, 4, 6][..], &[1, 2][..], "labels = ['a \"b\"', \"c\\nd\"]\ncolors = ['1 2 3', '#04050607']"),
        (&[1, 4, 6, 3], &[1, 4, 6, 5], "preset = 'caffe'\nfit = 'crop'"),
        (&[1, 1, 4, 6], &[1, 1, 4, 6], "preset = 'caffe'"),
        (&[1, 3, 4, 6], &[1, 4, 6, 1], "task = 'depth'"),
        (&[1, 3, 4, 6], &[1, 9], "task = 'embed'"),
        (&[1, 3, 4, 6], &[2, 3, 5], "task = 'Raw'"),
        (
            &[1, 3, 4, 6],
            &[1, 4, 6],
            "scores = 'ids'\nmean = [0.485, 0.456, 0.406]\nstd = [0.229, 0.224, 0.225]",
        ),
    ] {
        let folder = Folder::shaped(input, output);
        let model = folder.load(flags).unwrap();
        let mut recipe = model.recipe();
        recipe.guessed = false;
        assert_eq!(
            folder.carded(&Card::text("m.onnx", &model.interface.settings()).unwrap()).unwrap().recipe(),
            recipe
        );
    }
}

#[test]
fn the_built_in_cards_are_valid() {
    for (name, text) in catalog::CARDS {
        let Settings { preset, head, .. } = Card::parse(text).unwrap().settings;
        assert!(preset.is_some() || head.is_some(), "{name}");
    }
    let model =
        Model::read(Spec::find(Path::new("sample"), &Settings::default(), &catalog::offline).unwrap())
            .unwrap();
    assert_eq!((model.interface.task.command(), model.recipe().labels.len()), ("segment", 4));
}

#[test]
fn a_download_is_checked_and_fetched_once() {
    // The cache's place comes from the environment, so the test runs again in a process of its own.
    if std::env::var_os("JDEPLOY_TEST_CHILD").is_none() {
        let cache = tempfile::tempdir().unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap()]).env("JDEPLOY_TEST_CHILD", "1");
        return assert!(testkit::run(child.env("XDG_CACHE_HOME", cache.path())).contains("1 passed"));
    }
    let (folder, fetches) = (classifier(), Cell::new(0));
    let download =
        format!("file = 'far.txt'\nurl = 'https://example.invalid/far'\nsha256 = '{}'", sha256(b"a\nb"));
    folder.write("m.toml", format!("labels = 'far.txt'\n[[download]]\n{download}"));
    let load = |served: &str| {
        let fetch = |_: &Download| {
            fetches.set(fetches.get() + 1);
            Ok(served.into())
        };
        Model::read(Spec::find(&folder.path("m.toml"), &Settings::default(), &fetch)?)
    };
    refused(folder.load(""), "has not been downloaded");
    refused(load("<html>"), "does not have the SHA-256");
    for _ in 0..2 {
        assert_eq!(load("a\nb").unwrap().recipe().labels, ["a", "b"]);
    }
    assert_eq!(fetches.get(), 2);
    folder.write("far.txt", "other");
    refused(load("a\nb"), "but the card expects");
}
