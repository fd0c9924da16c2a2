//! Picture files and folders.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use jdeploy_tests::primaries::{COLORS, best, plain};
use jdeploy_tests::{Host, Outcome, Running};
use serde_json::json;
use testkit::checkout;
use vision::Picture;

fn png(channel: usize) -> Vec<u8> {
    plain(channel, 8, 6).png().unwrap()
}

fn grey_png(width: u32, height: u32, depth: png::BitDepth, data: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_depth(depth);
    encoder.write_header().unwrap().write_image_data(data).unwrap();
    file
}

#[test]
fn a_bare_segment_writes_both_files_and_prints_the_shares() {
    let host = Host::with_primaries();
    let text = testkit::run(
        host.jrun_command("segment --model sample --backend cpu").arg(checkout("photos/shapes.png")),
    );
    assert!(
        ["background", "circle", "square", "triangle", "%"].iter().all(|word| text.contains(word)),
        "{text}"
    );
    let size = |path| Picture::open(path, true).unwrap().0.size();
    let paths =
        [checkout("photos/shapes.png"), host.path("shapes.mask.png"), host.path("shapes.overlay.png")];
    assert_eq!([size(&paths[1]), size(&paths[2])], [size(&paths[0]); 2]);
}

#[test]
fn a_classifiers_caption_is_written_only_on_request() {
    let host = Host::with_primaries();
    let picture = plain(2, 320, 240);
    host.write("in/a.png", picture.png().unwrap());
    let lines = Outcome::of(&mut host.task("classify", "in/a.png")).answers();
    assert!(lines[0].get("overlay").is_none() && !host.path("a.overlay.png").exists());
    let lines = Outcome::of(&mut host.task("classify", "in/a.png --overlay o.png")).answers();
    assert_eq!(lines[0]["overlay"], "o.png");
    let drawn = Picture::decode(&host.read("o.png"), true).unwrap().0;
    assert!(drawn.size() == picture.size() && drawn.pixels() != picture.pixels());
    Outcome::of(&mut host.task("classify", "in/a.png --overlay in/a.png")).refuses(2, "is an input");
}

#[test]
fn named_outputs_are_the_only_ones() {
    let host = Host::with_primaries();
    host.write("a.png", png(2));
    let lines =
        Outcome::of(&mut host.task("segment", "a.png --mask out/m.png --overlay out/o.jpg")).answers();
    let expected = json!({"input": "a.png", "model": "segment", "backend": "cpu", "precision": "fp32", "width": 8, "height": 6,
        "classes": [{"id": 2, "label": "blue", "share": 1.0}], "mask": "out/m.png", "overlay": "out/o.jpg"});
    assert_eq!(lines, [expected]);
    assert!(host.read("out/o.jpg").starts_with(&[0xff, 0xd8]));
    Outcome::of(&mut host.task("segment", "a.png --out-dir out --no-overlay")).answers();
    assert_eq!(host.list("out"), ["a.mask.png", "m.png", "o.jpg"]);
    assert!(!host.path("a.mask.png").exists());
}

#[test]
fn a_folder_keeps_its_order_and_goes_on_past_bad_files() {
    let host = Host::with_primaries();
    for index in 0..40 {
        let side = if index % 5 == 0 { 500 } else { 4 };
        host.write(&format!("in/{index:02}.png"), plain(index % 3, side, side).png().unwrap());
    }
    host.write("in/10-empty.png", []);
    host.write("in/20-cut.jpg", &plain(0, 64, 64).jpeg().unwrap()[..650]);
    host.write("in/notes.txt", "no picture");
    let outcome = Outcome::of(&mut host.task("classify", "in missing.png --top 2")).exits(1);
    let (lines, stderr) = (outcome.lines(), outcome.stderr);
    assert_eq!(lines.len(), 40);
    for (index, line) in lines.iter().enumerate() {
        assert_eq!(line["input"], format!("in/{index:02}.png"));
        assert_eq!(best(line)["label"], COLORS[index % 3]);
        assert_eq!(line["top"].as_array().unwrap().len(), 2);
    }
    assert!(
        ["10-empty.png", "20-cut.jpg", "missing.png", "3 of 43"].iter().all(|text| stderr.contains(text)),
        "{stderr}"
    );
}

#[test]
fn outputs_never_collide_and_are_never_taken_for_inputs() {
    let (host, long) = (Host::with_primaries(), "模".repeat(83) + ".png");
    let names: [&[u8]; 9] = [
        b"a.png",
        b"a.jpg",
        b"A.PNG",
        b"a.png.png",
        b"sub/a.png",
        b"-x.png",
        b"\xff.png",
        "it's (v2) 模型.png".as_bytes(),
        long.as_bytes(),
    ];
    let path_of = |name: &[u8]| host.path("in").join(OsStr::from_bytes(name));
    std::fs::create_dir_all(host.path("in/sub")).unwrap();
    for name in names {
        std::fs::write(path_of(name), png(1)).unwrap();
    }
    host.write("other/a.png", png(2));
    for _ in 0..2 {
        assert_eq!(Outcome::of(&mut host.task("segment", "in other -r --out-dir in")).answers().len(), 10);
        let all = [host.list("in"), host.list("in/sub")].concat();
        assert_eq!(all.iter().filter(|name| name.ends_with(".mask.png")).count(), 10, "{all:?}");
        assert_eq!(all.len(), 9 + 20 + 1, "{all:?}");
    }
    assert!(path_of(b"\xff.mask.png").exists());
    assert_eq!(Outcome::of(&mut host.task("classify", "in")).answers().len(), 8);
}

#[test]
fn an_input_is_never_overwritten() {
    let host = Host::with_primaries();
    host.write("a.png", png(0));
    host.write("a.mask.png", png(1));
    assert_eq!(
        Outcome::of(&mut host.task("segment", "a.png a.mask.png")).answers()[0]["mask"],
        "a-2.mask.png"
    );
    Outcome::of(&mut host.task("segment", "a.png --overlay ./a.png")).refuses(2, "is an input");
    assert_eq!([host.read("a.png"), host.read("a.mask.png")], [png(0), png(1)]);
}

#[test]
fn exif_rotation_applies_unless_declined() {
    let (host, jpeg) = (Host::with_primaries(), plain(0, 32, 16).jpeg().unwrap());
    let exif = b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    host.write("in/a.jpg", [&jpeg[..2], exif, &jpeg[2..]].concat());
    for (words, width) in [("in", 16), ("in/a.jpg", 16), ("in --no-rotate", 32)] {
        assert_eq!(Outcome::of(&mut host.task("segment", words)).answers()[0]["width"], width);
        for output in ["a.mask.png", "a.overlay.png"] {
            assert_eq!(Picture::decode(&host.read(output), true).unwrap().0.size().width, width);
        }
    }
}

#[test]
fn mistakes_are_named() {
    let host = Host::with_primaries();
    host.write("a.png", png(0));
    host.write("empty/notes.txt", "");
    host.write("dark.png", grey_png(1, 1, png::BitDepth::Sixteen, &[8, 0]));
    for (task, words, status, text) in [
        ("segment", "a.png a.png --mask m.png", 2, "--out-dir"),
        ("segment", "empty --overlay o.png", 2, "--out-dir"),
        ("segment", "a.png --mask m.jpg", 2, ".png"),
        ("segment", "a.png --mask m.png --overlay ./m.png", 2, "same file"),
        ("segment", "a.png v.mp4", 2, "only input"),
        ("segment", "v.mp4 --overlay o.png", 2, "mkv"),
        ("segment", "csi://x", 2, "csi://0"),
        ("classify", "-", 2, "--frame"),
        ("classify", "a.png --top 0", 2, "above 0"),
        ("classify", "empty", 1, "no pictures"),
        ("classify", "dark.png", 1, "`dark.png`: it has 16 bits but uses 12"),
        ("segment", "a.png --mask a.png/m.png", 1, "cannot write `a.png/m.png`"),
    ] {
        Outcome::of(&mut host.task(task, words)).refuses(status, text);
    }
}

#[test]
fn ctrl_c_leaves_only_whole_files() {
    let host = Host::with_primaries();
    // More lines than a pipe holds, so it cannot be done before the signal.
    (0..1500).for_each(|index| host.write(&format!("in/{index}.png"), png(0)));
    let mut running = Running::start(&mut host.task("segment", "in --out-dir out"));
    running.json();
    let (more, status) = running.interrupt();
    assert_eq!((status, host.list("out").len()), (Some(1), 2 * (1 + more)));
    assert!(host.list("out").iter().all(|name| Picture::open(&host.path("out").join(name), true).is_ok()));
}

#[test]
fn mean_iou_sums_over_pictures_and_skips_unlabelled_pixels() {
    let host = Host::with_primaries();
    host.write("in/a.png", plain(0, 4, 1).png().unwrap());
    host.write("in/b.png", plain(1, 4, 1).png().unwrap());
    host.write("truth/a.png", grey_png(4, 1, png::BitDepth::Eight, &[0, 0, 1, 255]));
    host.write("truth/b.png", grey_png(4, 1, png::BitDepth::Two, &[0b01_01_01_01]));
    let lines = Outcome::of(&mut host.task("segment", "in --truth truth --out-dir out")).answers();
    assert_eq!(lines[2]["mean_iou"], (2.0 / 3.0 + 4.0 / 5.0) / 2.0);
    assert_eq!(Outcome::of(&mut host.task("segment", "in --truth out")).answers()[2]["mean_iou"], 1.0);
    for (file, text) in [
        (grey_png(2, 1, png::BitDepth::Eight, &[0, 0]), "it is 2x1"),
        (grey_png(4, 1, png::BitDepth::Eight, &[7; 4]), "class 7"),
        (png(0), "colours"),
    ] {
        host.write("truth/b.png", file);
        assert_eq!(
            Outcome::of(&mut host.task("segment", "in --truth truth")).refuses(1, text)[1]["pictures"],
            1
        );
    }
    Outcome::of(&mut host.task("segment", "in --truth in")).refuses(1, "no mask for it");
}

#[test]
fn top_1_and_top_5_are_counted() {
    let host = Host::with_primaries();
    for (name, channel) in [("a", 0), ("b 2", 1), ("c", 2), ("d", 2)] {
        host.write(&format!("in/{name}.png"), png(channel));
    }
    host.write("truth.txt", "\u{feff}a.png 0\r\nb 2.png,green\r\nin/c.png\tred\r\n\r\nd 2\r\n");
    let lines = Outcome::of(&mut host.task("classify", "in --truth truth.txt --top 1")).answers();
    assert_eq!([&lines[4]["top1"], &lines[4]["top5"], &lines[4]["pictures"]], [0.75, 1.0, 4.0]);
    host.write("truth.txt", "a.png 0\nc.png 3\n");
    Outcome::of(&mut host.task("classify", "in --truth truth.txt")).refuses(1, "line 2");
    host.write("truth.txt", "a.png 0\n");
    Outcome::of(&mut host.task("classify", "in --truth truth.txt")).refuses(1, "no line for it");
}
