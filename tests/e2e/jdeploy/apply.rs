//! `jdeploy apply`, and the fleet file.

use std::fs;

use jdeploy_tests::{Host, Outcome, Peer, edit, tree, wait_for};
use serde_json::{Value, json};
use testkit::board::Board;

use crate::dropped_connections::dropping_after;
use crate::fleets::{column, peers};
use crate::interrupted_pushes::HOLD;

fn entry(name: &str, version: u64, boards: &[impl std::fmt::Debug]) -> String {
    format!(
        "[[deploy]]\nmodel = \"v{version}.onnx\"\nname = \"{name}\"\nboards = {boards:?}\nbackend = \"cpu\"\n\n"
    )
}

fn class(host: &Host, peer: &Peer, model: &str) -> u64 {
    host.with("HOME", peer.home()).answer(&format!("--model {model}"))
}

#[test]
fn one_file_takes_emulated_boards_to_two_models_and_an_edit_changes_only_what_it_names() {
    let Some((host, first)) = Host::with_board("jetpack-4.6.1") else { return };
    let (count, profiles) =
        (testkit::rounds(4, 20), ["jetpack-6.2", "jetpack-5.1", "jetpack-4.3", "jetpack-7.0"]);
    let others = profiles.iter().cycle().take(count - 1).map(|profile| Board::start(profile).unwrap());
    let boards: Vec<Board> = std::iter::once(first).chain(others).collect();
    let names: Vec<String> = (0..count).map(|index| format!("b{index}")).collect();
    names.iter().zip(&boards).for_each(|(name, board)| host.know(name, board));
    boards[1..3].iter().for_each(Board::power_off);
    let alive = || boards.iter().enumerate().filter(|(index, _)| !(1..3).contains(index));
    let each = |value: &dyn Fn(usize) -> Value| -> Value {
        (0..count).map(|index| if (1..3).contains(&index) { Value::Null } else { value(index) }).collect()
    };
    let apply = || {
        let apply = host.jdeploy("apply fleet.toml --runner jrun-aarch64 --json");
        apply.fails(&["error: b1: ", "error: b2: "]).json()
    };
    let answers = |board: &Board| {
        fs::copy(host.path("red.png"), board.home().join("red.png")).unwrap();
        ["a", "b"].map(|model| {
            Outcome::from(board.ssh(&format!(".local/bin/jrun segment red.png --json --model {model}")))
                .class()
        })
    };

    host.write("fleet.toml", entry("a", 1, &names) + &entry("b", 2, &names));
    assert_eq!(column(&apply(), "changed"), each(&|_| json!(true)));
    alive().for_each(|(_, board)| assert_eq!(answers(board), [1, 2]));

    let stores = || alive().map(|(_, board)| tree(&board.home())).collect::<Vec<_>>();
    let before = stores();
    assert_eq!(column(&apply(), "differences"), each(&|_| json!([])));
    assert_eq!(stores(), before);

    host.write(
        "fleet.toml",
        entry("a", 1, &names) + &entry("b", 3, &names[..1]) + &entry("b", 2, &names[1..]),
    );
    assert_eq!(column(&apply(), "changed"), each(&|index| json!(index == 0)));
    assert_eq!((answers(&boards[0]), &stores()[1..]), ([1, 3], &before[1..]));
    assert!(!boards[0].home().join(".local/share/jrun/models/a/2").exists());
    println!("{} of {count} boards got two models each", count - 2);
}

#[test]
fn differences_are_shown_and_nothing_is_removed_unless_asked() {
    let host = Host::new();
    let Some([a, dead]) = peers(&host, ["a", "dead"]) else { return };
    dead.link("exit 1");
    host.write("fleet.toml", entry("m", 1, &["dead", "a"]));
    host.jdeploy("apply fleet.toml --canary").fails(&["a: skipped"]);
    host.write("fleet.toml", entry("m", 1, &["a"]));
    host.jdeploy("apply fleet.toml --dry-run").ok().says(&["`m` is not deployed"]);
    assert!(!a.store("").exists());

    // A key and its flag give the same release.
    host.jdeploy(
        "push v1.onnx a --name m --backend cpu --channels bgr --mean 1,2,3 --std 9 --check-image dim.png",
    )
    .ok();
    host.jdeploy("push v2.onnx a --backend cpu").ok();
    host.jdeploy("status --fleet fleet.toml --runner jrun-own")
        .ok()
        .says(&["`m` has another", "`v2` is not in the file"]);
    fs::create_dir(host.path("site")).unwrap();
    let keys = "channels = 'bgr'\nmean = [1, 2, 3]\nstd = 9\ncheck_image = ['../dim.png']\n";
    host.write("site/fleet.toml", entry("m", 1, &["a"]).replace("v1", "../v1") + keys);
    host.jdeploy("apply site/fleet.toml")
        .ok()
        .says(&["`v2` is not in the file", "--prune", "nothing was changed"])
        .lacks("`m`");
    host.jdeploy("apply site/fleet.toml --prune --dry-run").ok();
    assert_eq!(class(&host, &a, "v2"), 2);
    host.jdeploy("apply site/fleet.toml --prune").ok().says(&["`v2` is removed"]);
    host.jdeploy("apply site/fleet.toml").ok().says(&["is as the file says"]);

    jdeploy_tests::damage(&a.store("models/m/current/graph.onnx"));
    host.jdeploy("apply site/fleet.toml --dry-run").ok().says(&["`m` is damaged"]);
    host.jdeploy("apply site/fleet.toml").ok();
    assert_eq!(class(&host, &a, "m"), 3);
}

#[test]
fn a_wrong_file_is_named_with_its_line_before_any_board_is_touched() {
    let host = Host::new();
    let Some(board) = Peer::new(&host, "a") else { return };
    board.link("touch touched");
    // The second entry starts on line 7, and its last key is on line 11.
    let sound = entry("first", 1, &["a"]) + entry("second", 2, &["a"]).trim_end();
    let last = "backend = \"cpu\"";
    let cases: [(&str, &str, &[&str]); 14] = [
        (last, "bakend = 'cpu'", &["line 11", "no key `bakend`", "backend"]),
        (last, "backend = 'gpu'", &["line 11", "gpu", "tensorrt"]),
        (last, "backend = cpu", &["line 11", "TOML"]),
        (last, "allow_unchecked = 'yes'", &["line 11", "true or false"]),
        (last, "labels = 'lost.txt'", &["line 7", "lost.txt"]),
        (last, "serve = { lisen = '127.0.0.1:1' }", &["line 11", "no key `lisen`"]),
        (last, "serve = { token = 'secret' }", &["line 11", "a token stays out of this file"]),
        (last, "serve = { source = 'photo.png' }", &["line 11", "no camera and no video"]),
        (last, "serve = { source = 'rtsp://me:secret@camera/ }", &["line 11"]),
        (
            last,
            "serve = { source = 'rtsp://camera/', frame = '64x48' }",
            &["line 11", "`--frame` has no effect"],
        ),
        ("boards", "bords", &["line 10", "no key `bords`"]),
        ("second", "first", &["line 7", "line 1 has the name `first`"]),
        ("v2.onnx", "lost.onnx", &["line 7", "lost.onnx"]),
        ("[[deploy]]", "[[deplyo]]", &["line 7", "no key `deplyo`"]),
    ];
    for (from, to, phrases) in cases {
        let (before, after) = sound.rsplit_once(from).unwrap();
        host.write("fleet.toml", [before, to, after].concat());
        host.jdeploy("apply fleet.toml").fails(&["`fleet.toml`, line"]).says(phrases).lacks("secret");
    }
    host.write("fleet.toml", &sound);
    edit(&host.path("fleet.toml"), last, "serve = true");
    host.jdeploy("apply fleet.toml").fails(&["port 8080 already", "serve.listen"]);
    host.write("fleet.toml", "");
    host.jdeploy("apply fleet.toml").fails(&["deploys nothing"]);
    assert!(!host.path("touched").exists());
}

#[test]
fn an_apply_that_is_cut_anywhere_leaves_every_board_answering() {
    let host = Host::new();
    let Some(boards) = peers(&host, ["a", "b"]) else { return };
    let write = |version: u64| {
        host.write(
            "fleet.toml",
            entry("m", version % 8, &["a", "b"]) + &entry("n", (version + 4) % 8, &["a", "b"]),
        );
    };
    boards[0].link("tee up | serve");
    (0..2).for_each(|version| {
        write(version);
        host.jdeploy("apply fleet.toml").ok();
    });
    let (whole, rounds, mut failed) =
        (host.path("up").metadata().unwrap().len(), testkit::rounds(4, 60) as u64, 0);
    for version in 2..2 + rounds {
        write(version);
        // Steps of the golden ratio spread any number of points evenly.
        let point = |board: u64| ((2 * version + board) as f64 * 0.618_034 % 1.0 * whole as f64) as u64;
        boards[0].link(&dropping_after(point(0)));
        boards[1].link(&format!("{{ stdbuf -o0 head -c {}; {HOLD}; }} | serve", point(1)));
        let (mut apply, reached) = (host.start("apply fleet.toml", "log"), host.path("reached"));
        wait_for("the cut", || reached.exists() || apply.try_wait().unwrap().is_some());
        if version % 2 == 0 {
            apply.kill().unwrap()
        } else {
            boards[1].power_cut()
        }
        wait_for("the apply to end", || {
            fs::remove_file(&reached).is_err() && apply.try_wait().unwrap().is_some()
        });
        failed += u64::from(!apply.wait().unwrap().success());
        let classes = || {
            boards.iter().flat_map(|board| {
                [("m", 0), ("n", 4)].map(|(model, more)| (class(&host, board, model) + more) % 8)
            })
        };
        assert!(
            classes().all(|class| [version % 8, (version - 1) % 8].contains(&class)),
            "version {version}"
        );
        boards.iter().for_each(Peer::mend);
        host.jdeploy("apply fleet.toml").ok();
        assert!(classes().all(|class| class == version % 8), "version {version}");
        drop(fs::remove_file(reached));
    }
    assert!(2 * failed > rounds, "the cuts rarely had any effect");
    println!("{failed} applies were cut; both boards answered with both models after each");
}
