//! A board that trusts a key takes only what that key has signed for it, and never what is older.

use std::fs;
use std::path::PathBuf;

use jdeploy_tests::{Host, damage, edit, tree, wait_for};
use serde_json::Value;
use testkit::rounds;

use crate::pulls::{enroll, entry, for_this_machine, publish, pull, site, with_key};

fn verify_with_ssh_keygen(host: &Host, key: &str) {
    host.shell(&format!(
        "echo \"me $(cat {key}.pub)\" >allowed &&
        ssh-keygen -Y verify -f allowed -I me -n jdeploy -s site/index.json.sig <site/index.json"
    ))
    .ok();
}

#[test]
fn ssh_keygen_and_a_board_accept_each_others_signatures_for_each_kind_of_key() {
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let host = with_key();
        host.shell(&format!("rm key key.pub && ssh-keygen -qt {kind} -N '' -f key")).ok();
        enroll(&host, &site(&host), "");
        publish(&host, 1, "").ok();
        verify_with_ssh_keygen(&host, "key");
        let sign = |purpose| {
            host.shell(&format!(
                "rm site/index.json.sig && ssh-keygen -Y sign -f key -n {purpose} site/index.json"
            ))
            .ok()
        };
        sign("git");
        pull(&host, "").fails(&["not what its signature is for"]);
        sign("jdeploy");
        pull(&host, "").ok().says(&["release 1 is live"]);

        let with_agent = host.with("SSH_AUTH_SOCK", host.path("agent"));
        publish(&with_agent, 2, "--key key.pub").fails(&["`ssh-agent` does not hold", "ssh-add"]);
        let mut agent = host
            .command("ssh-agent")
            .args(["-D", "-a", "agent"])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        wait_for("the agent", || host.path("agent").exists());
        with_agent.shell("ssh-add key && ssh-keygen -qp -P '' -N 'a passphrase' -f key");
        let published = ["key.pub", "key"].map(|key| publish(&with_agent, 2, &format!("--key {key}")));
        agent.kill().and_then(|()| agent.wait()).unwrap();
        published.into_iter().for_each(|outcome| drop(outcome.ok()));
        verify_with_ssh_keygen(&host, "key");
        pull(&host, "").ok().says(&["release 2 is live"]);
    }
}

/// The path of each kind of file that `local` needs of the publication in `folder`.
fn kinds(host: &Host, folder: &str) -> Vec<PathBuf> {
    let at = |name: &str| host.path(folder).join(name);
    let file = |hash: &Value| at(&format!("files/{}", hash.as_str().unwrap()));
    let read = |path: &PathBuf| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let shard = file(&read(&at("index.json"))["shards"][0]);
    let assignment = file(&read(&shard)["local"]);
    let model = read(&assignment)["models"][0].take();
    let contents = [
        &model["manifest"],
        &model["runner"][0],
        &model["files"]["graph.onnx"],
        &model["files"]["expected-0.npy"],
    ];
    let lists = [at("index.json"), at("index.json.sig"), shard, assignment];
    lists.into_iter().chain(contents.map(|content| file(&content["sha256"]))).collect()
}

#[test]
fn whatever_is_altered_swapped_removed_or_replayed_is_refused_and_never_run() {
    let host = with_key();
    enroll(&host, &site(&host), "");
    publish(&host, 1, "").ok();
    host.shell("cp -R site old").ok();
    publish(&host, 2, "").ok();
    pull(&host, "").ok();
    // If this runner is ever started, it does not get past its loader, and the failure says so.
    let mut runner = host.read("runner");
    runner.truncate(4096);
    // A board reads no further than the signed size, so the old runner must not start with the new one.
    runner.extend(b"the end");
    host.write("runner", runner);
    publish(&host, 3, "").ok();
    let (new, old, blobs) = (kinds(&host, "site"), kinds(&host, "old"), tree(&host.store("blobs")));
    let mut dice = fastrand::Rng::with_seed(36);
    for (kind, path) in (0..rounds(1, 20)).flat_map(|_| new.iter().enumerate()) {
        let sound = fs::read(path).unwrap();
        let mut altered = sound.clone();
        // The last bytes of a signature's text are its closing line.
        altered[dice.usize(..sound.len() - 1)] ^= 1 << dice.u8(..8);
        let other = fs::read(&new[(kind + dice.usize(1..new.len())) % new.len()]).unwrap();
        let cut = sound[..dice.usize(..sound.len() - 1)].to_vec();
        for content in [Some(altered), Some(other), Some(fs::read(&old[kind]).unwrap()), Some(cut), None] {
            let causes: &[&str] = match (&content, kind) {
                (None, _) => &["is missing"],
                (_, 0 | 1) => &["not what its signature is for", "signature is damaged", "does not trust"],
                _ => &["does not have its hash"],
            };
            content.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
            host.shell("rm -f ~/.local/share/jrun/pull/files/*").ok();
            let refused = pull(&host, "").exits(1).lacks("does not start");
            assert!(causes.iter().any(|cause| refused.stderr.contains(cause)), "{refused}");
            assert_eq!(tree(&host.store("blobs")), blobs);
        }
        fs::write(path, sound).unwrap();
    }
    pull(&host, "--url old").fails(&["older than the board's"]);
    pull(&host, "").fails(&["runner does not start"]);

    host.write("fleet.toml", entry("m.onnx", "['another']"));
    publish(&host, 4, "").ok();
    pull(&host, "").fails(&["for other boards", "`local`"]);
    assert_eq!((host.answer(""), host.store("models/m/2").exists()), (2, false));
}

#[test]
fn a_key_is_added_and_another_retired_with_no_ssh() {
    let host = with_key();
    host.shell("ssh-keygen -qt ed25519 -N '' -f next").ok();
    enroll(&host, &site(&host), "");
    host.jdeploy("enroll local --url /site --trust key").fails(&["no public SSH key"]).lacks("AAAAB");
    publish(&host, 1, "--key next").ok();
    pull(&host, "").fails(&["signed by the key SHA256:", "does not trust"]);
    publish(&host, 1, "--trust next.pub").exits(2).says(&["none of the keys"]);
    publish(&host, 1, "--key key --key next --trust next.pub").ok();
    // The board was off for that one.
    publish(&host, 2, "--key next --key key").ok();
    pull(&host, "").ok();
    publish(&host, 3, "--key next").ok();
    pull(&host, "").ok();
    publish(&host, 4, "--trust key.pub").ok();
    pull(&host, "").fails(&["does not trust"]);
    assert_eq!(host.answer(""), 3);

    damage(&host.store("pull/state.json"));
    pull(&host, "").fails(&["is damaged", "enrol the board again"]);
    enroll(&host, &site(&host), "");
    pull(&host, "").ok();
    host.jdeploy("push v5.onnx local --name m --backend cpu").ok();
    assert_eq!(host.answer(""), 5);
}

#[test]
fn an_enrolled_board_installs_only_a_bundle_that_is_signed_whole_new_and_its_own() {
    let host = with_key();
    host.shell("ssh-keygen -qt ed25519 -N '' -f stranger && echo >>runner").ok();
    let bundle = |version: u64, flags: &str| {
        let words = format!(
            "bundle v{version}.onnx --name m --backend cpu -o {version}.tar {} {flags}",
            for_this_machine()
        );
        host.jdeploy(&words).ok()
    };
    bundle(1, "--key key");
    host.jrun("install 1.tar").ok();
    enroll(&host, "/site", "");
    let install = |version: u64| host.shell(&format!("~/.local/bin/jrun install {version}.tar"));
    for (flags, cause) in [
        ("", "not signed"),
        ("--key stranger", "does not trust"),
        ("--key key --for rover", "for other boards"),
    ] {
        bundle(2, flags);
        install(2).fails(&[cause]);
    }
    // Sequence numbers are seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let made = bundle(2, "--key key --for local");
    for (file, cause) in [
        ("signed.json", "not what its signature is for"),
        ("jrun", "runner is not the one"),
        ("manifest.json", "manifest is not the one"),
        ("graph.onnx", "SHA-256"),
    ] {
        host.shell("rm -rf parts && mkdir parts && tar xf 2.tar -C parts").ok();
        match file {
            "manifest.json" => edit(&host.path("parts").join(file), "v2.onnx", "v9.onnx"),
            _ => damage(&host.path("parts").join(file)),
        }
        host.shell("tar cf 9.tar --format ustar -C parts $(tar tf 2.tar)").ok();
        install(9).fails(&[cause]);
    }
    assert_eq!(host.answer(""), 1);
    host.shell(made.last_line()).ok().says(&["release 2 is live"]);
    install(1).fails(&["older than the board's `m`"]);
    assert_eq!(host.answer(""), 2);
}
