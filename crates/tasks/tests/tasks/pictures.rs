//! Decoding and preprocessing, against Pillow.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use vision::card::{Channels, Fit, Layout, Size};
use vision::{Picture, Preprocess};

use testkit::folder::{Folder, HasRecipe, refused};

/// A set of files from Pillow, and those of them with this ending.
fn from_pillow(set: &str, ending: &str) -> Option<(TempDir, Vec<PathBuf>)> {
    let folder = TempDir::new().unwrap();
    testkit::run(
        testkit::python()?.arg(testkit::checkout("tests/python/pictures.py")).arg(set).arg(folder.path()),
    );
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|file| file.extension().unwrap() == ending).collect();
    Some((folder, files))
}

fn distance(actual: impl ExactSizeIterator<Item = u8>, expected: &[u8]) -> u8 {
    assert_eq!(actual.len(), expected.len());
    actual.zip(expected).map(|(a, &b)| a.abs_diff(b)).max().unwrap()
}

#[test]
fn every_fit_and_filter_is_within_one_level_of_pillow_or_opencv() {
    let Some((folder, files)) = from_pillow("resizes", "raw") else { return };
    assert_eq!(files.len(), 330);
    for file in files {
        let words: Vec<&str> = file.file_stem().unwrap().to_str().unwrap().split('_').collect();
        let [width, height, depth] = [5, 6, 7].map(|at| words[at].parse().unwrap());
        let input = Preprocess {
            size: Size { width, height },
            layout: Layout::Nhwc,
            channels: Channels::Rgb,
            mean: vec![0.0; depth],
            std: vec![1.0; depth],
            fit: report::from_word(words[1]).unwrap_or(Fit::Crop),
            crop_rounding: Default::default(),
            deep_pixels: vision::card::DeepPixels::Scale,
            crop_fraction: words[1].parse().ok(),
            resample: report::from_word(words[2]).unwrap(),
            anchor: report::from_word(words[3]).unwrap(),
            shorter_side: None,
            fill: words[4].parse().unwrap(),
        };
        let picture = Picture::open(&folder.path().join(format!("{}.png", words[0])), true).unwrap().0;
        let levels = input.apply(&picture.frame()).data.into_iter().map(|level| level as u8);
        assert!(distance(levels, &fs::read(&file).unwrap()) <= 1, "{words:?}");
    }
}

#[test]
fn every_format_and_orientation_reads_as_in_pillow_and_none_when_cut() {
    let Some((folder, files)) = from_pillow("formats", "file") else { return };
    assert_eq!(files.len(), 49);
    for file in files {
        let (picture, warning) = Picture::open(&file, true).unwrap();
        let expected = Picture::open(&file.with_extension("ppm"), true).unwrap().0;
        assert_eq!((picture.size(), warning), (expected.size(), None), "{file:?}");
        assert!(distance(picture.pixels().iter().copied(), expected.pixels()) <= 3, "{file:?}");
        assert_eq!(Picture::open(&file, false).unwrap().0.size(), Size { width: 32, height: 16 });
        let bytes = fs::read(&file).unwrap();
        for end in [1, 12, bytes.len() / 2, bytes.len() * 9 / 10] {
            // A cut may take only trailing metadata. It must never give other pixels.
            let whole = Picture::open(&file, false).unwrap().0;
            let cut = Picture::decode(&bytes[..end], false).ok();
            assert!(cut.is_none_or(|cut| cut.0 == whole), "{file:?} cut at {end}");
        }
    }
    let warning = Picture::open(&folder.path().join("twelve-bits.png"), true).unwrap().1;
    assert!(warning.unwrap().contains("uses 12 at most"));
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let folder = Folder::shaped(&[1, 3, 4, 4], &[1, 2]);
    let (png, jpeg) = (Picture::built_in().png().unwrap(), Picture::built_in().jpeg().unwrap());
    let huge = b"P6 60000 60000 255 ";
    for (bytes, fault) in [
        (&b""[..], "it is empty"),
        (b"<html>", "it is in no format"),
        (&png[..9000], "it is damaged or cut short"),
        (&jpeg[..9000], "it is cut short"),
        (huge, "the picture is 60000x60000"),
    ] {
        folder.write("a.png", bytes);
        refused(Picture::open(&folder.path("a.png"), true), &format!("a.png`: {fault}"));
    }
    refused(Picture::open(&folder.path("absent.png"), true), "absent.png");
}

#[test]
fn each_preset_gives_its_numbers_for_orange() {
    let (folder, orange) =
        (Folder::shaped(&[1, 3, 2, 2], &[1, 2]), Picture::new(1, 1, vec![255, 128, 0]).unwrap());
    for (preset, expected) in [
        ("imagenet", [2.2489, 0.2052, -1.8044]),
        ("caffe", [-104.0, 11.0, 132.0]),
        ("tf", [1.0, 0.0039, -1.0]),
        ("unit", [1.0, 0.502, 0.0]),
        ("raw", [255.0, 128.0, 0.0]),
    ] {
        let tensor =
            folder.load(&format!("preset = '{preset}'")).unwrap().recipe().input.apply(&orange.frame());
        assert!((0..12).all(|at| (tensor.data[at] - expected[at / 4]).abs() < 1e-3), "{preset}: {tensor:?}");
    }
}
