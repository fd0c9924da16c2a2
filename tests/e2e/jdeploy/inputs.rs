//! What the user gives: bad models, pictures and names, odd names, and downloads.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jdeploy_tests::{Host, Outcome, Peer, edit, models, tree};

#[test]
fn a_bad_model_picture_or_name_changes_nothing() {
    let host = Host::new();
    let Some(peer) = Peer::new(&host, "board") else { return };
    host.jdeploy("push v1.onnx board --backend cpu").ok();
    host.write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    host.write("half.onnx", &models::colours(2, 16)[..100]);
    host.write("empty.onnx", "");
    host.write("text.png", "no picture");
    host.write("two.txt", "a\nb\n");
    let before = tree(&peer.home());
    for (line, status, phrases) in [
        ("push absent.onnx board", 1, &["absent.onnx"][..]),
        ("push pointer.onnx board", 1, &["pointer.onnx", "git lfs pull"]),
        ("push half.onnx board", 1, &["half.onnx"]),
        ("push empty.onnx board", 1, &["empty.onnx", "empty"]),
        ("push foreign.onnx board", 1, &["com.example", "--allow-unchecked"]),
        ("push v2.onnx board --labels two.txt", 1, &["2 ", "8 "]),
        ("push v2.onnx board --check-image text.png", 1, &["text.png"]),
        ("push v2.onnx board --runner red.png", 1, &["no Linux program", "jdeploy build"]),
        ("push v2.onnx board --name ../up", 2, &["cannot name a model"]),
        ("push v2.onnx board --backend cpu --precision fp16", 1, &["fp32 only"]),
        ("push v2.onnx no;host", 1, &["no;host"]),
        ("run board text.png", 1, &["text.png"]),
        ("run board red.png --model v2", 1, &["no model `v2`", "v1"]),
        ("rollback board", 1, &["no whole release before 1"]),
        ("remove board --name v2", 1, &["no model `v2`", "v1"]),
    ] {
        host.jdeploy(line).exits(status).says(&["error: "]).says(phrases);
        assert_eq!(host.jdeploy(&format!("{line} --json")).json()["ok"], false, "{line}");
        assert_eq!(tree(&peer.home()), before, "{line}");
    }
    assert_eq!(peer.segment().class(), 1);
}

#[test]
fn no_output_replaces_a_part_of_the_model_or_an_input() {
    let host = Host::new();
    host.write("card.toml", "model = 'v1.onnx'\ncolors = 'colours.txt'\n");
    host.write("colours.txt", "1 2 3\n".repeat(8));
    let tensor = graph::Tensor::new([1, 3, 16, 16], vec![0.5; 768]);
    host.write("0.npy", graph::npy::encode(&tensor, graph::Element::Float32));
    let before = tree(&host.path(""));
    for file in ["v1.onnx", "./card.toml", "colours.txt"] {
        for command in ["inspect card.toml --emit", "bundle card.toml -o"] {
            host.jdeploy(&format!("{command} {file}")).exits(2).says(&[file, "would overwrite"]);
        }
    }
    host.jrun("infer --model v1.onnx --backend cpu --input 0.npy --out-dir .")
        .exits(2)
        .says(&["is an input"]);
    assert_eq!(tree(&host.path("")), before);
}

#[test]
fn a_file_over_its_limit_is_refused_unread() {
    let host = Host::new();
    for name in ["huge", "vast.toml"] {
        fs::File::create(host.path(name)).unwrap().set_len(1 << 40).unwrap();
    }
    for (line, limit) in [
        ("segment red.png --model huge", "2.0 GiB, the limit for a model"),
        ("segment red.png --model vast.toml", "64.0 MiB, the limit for a text file"),
        ("segment red.png --model v1.onnx --labels /dev/zero", "64.0 MiB, the limit for a text file"),
        ("segment huge --model v1.onnx", "512.0 MiB, the limit for a picture"),
        ("infer --model v1.onnx --input huge --out-dir out", "4.0 GiB, the limit for a tensor"),
    ] {
        host.jrun(&format!("{line} --backend cpu")).fails(&[limit]);
    }
}

const ODD: &str = "my (v2)'s \"模型\" $x";

#[test]
fn odd_names_and_a_noisy_login_work_on_both_machines() {
    let Some((host, board)) = Host::with_board("bare") else { return };
    edit(&board.root().join("etc/passwd"), "/home/jetson", &format!("/home/{ODD}"));
    fs::create_dir_all(board.home().join("t m p")).unwrap();
    let noise = "printf '\\033[31mwelcome'; echo welcome >&2; export TMPDIR=\"$HOME/t m p\"";
    fs::write(board.home().join(".profile"), noise).unwrap();
    fs::create_dir(host.path(ODD)).unwrap();
    let host = host.with("HOME", host.path(ODD)).with("TMPDIR", host.path(ODD));
    models::write(&host.path(ODD), ODD, &models::colours(5, 16));
    let pictures = ["-x.png".to_owned(), format!("{ODD}.png"), format!("{ODD}/-x.png")];
    pictures.iter().for_each(|name| _ = fs::copy(host.path("red.png"), host.path(name)).unwrap());

    for (name, runner) in [("board", "--runner jrun-aarch64"), ("local", "")] {
        let mut push = host.jdeploy_command(&format!("push --backend cpu {runner}"));
        let push = Outcome::of(push.args([&format!("{ODD}/{ODD}.onnx"), name])).ok().lacks("welcome");
        let typed =
            if name == "local" { host.shell(push.last_line()) } else { board.ssh(push.last_line()).into() };
        typed.ok().says(&["class 5"]);

        let mut run = host.jdeploy_command(&format!("run {name} --json --out-dir {name}-out --"));
        assert_eq!(Outcome::of(run.args(&pictures)).ok().board()["results"][1]["model"], ODD);
        for stem in ["-x", ODD, "-x-2"] {
            assert!(host.path(&format!("{name}-out/{stem}.mask.png")).is_file(), "{name}: {stem}");
        }
        Outcome::of(host.jdeploy_command(&format!("remove {name} --name")).arg(ODD)).ok().says(&[ODD]);
    }
    assert!(tree(&board.home().join("t m p")).is_empty());
}

/// Serves `body` at `/m.onnx` on loopback, and counts the requests.
fn serve(body: Vec<u8>) -> (String, Arc<AtomicUsize>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (address, count) = (listener.local_addr().unwrap(), requests.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            count.fetch_add(1, Ordering::SeqCst);
            let status = if request[0].contains("/m.onnx") { "200 OK" } else { "404 Not Found" };
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            drop(stream.write_all(&[head.as_bytes(), &body].concat()));
        }
    });
    (format!("http://{address}"), requests)
}

#[test]
fn a_download_happens_once_and_is_held_to_its_hash() {
    let (host, model) = (Host::new(), models::colours(4, 16));
    let (hash, (server, requests)) = (report::sha256(&model), serve(model));
    let push = |path: &str, hash: &str| {
        let download =
            format!("file = 'm.onnx'\nurl = '{server}/{path}'\nsha256 = '{hash}'\nlicence = 'MIT'");
        host.write(
            "card.toml",
            format!("model = 'm.onnx'\npreset = 'unit'\nscores = 'logits'\n[[download]]\n{download}\n"),
        );
        host.jdeploy("push card.toml local --backend cpu")
    };
    push("gone.onnx", &hash).fails(&["cannot download", "404", "JDEPLOY_MODELS"]);
    push("m.onnx", &"0".repeat(64)).fails(&["does not have the SHA-256"]);
    assert!(tree(&host.path("home")).is_empty());

    push("m.onnx", &hash).ok().says(&["downloading m.onnx (MIT)"]);
    push("m.onnx", &hash).ok().lacks("downloading");
    assert_eq!((requests.load(Ordering::SeqCst), host.answer("")), (3, 4));
    jdeploy_tests::damage(&host.path("home/.cache/jdeploy/models").join(&hash));
    push("m.onnx", &hash).ok().says(&["downloading", "unchanged"]);
}
