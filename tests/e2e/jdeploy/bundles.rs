//! Releases as files: `jdeploy bundle`, `jrun install`, and the Ansible playbook.

use std::fs;
use std::io::Read;

use jdeploy_tests::{Host, Outcome, binary, tree};
use tar::EntryType;
use testkit::board::Board;

const BUNDLE: &str = "bundle v3.onnx --backend cpu --runner jrun-aarch64";

#[test]
fn a_bundle_is_reproducible_and_installs_with_no_jdeploy() {
    let (Some((host, board)), Some((other, _))) = (Host::with_board("jetpack-4.3"), Host::with_board("bare"))
    else {
        return;
    };
    let made = host.jdeploy(&format!("{BUNDLE} -o m.tar")).ok();
    other.with("TZ", "Asia/Tokyo").jdeploy(&format!("{BUNDLE} -o again.tar")).ok();
    assert!(host.read("m.tar") == fs::read(other.path("again.tar")).unwrap());

    fs::copy(host.path("m.tar"), board.home().join("m.tar")).unwrap();
    let installed = Outcome::from(board.ssh(made.last_line()))
        .ok()
        .says(&["release 1 is live", "checked against the host"]);
    Outcome::from(board.ssh(&format!("rm jrun m.tar; {}", installed.last_line()))).ok().says(&["class 3"]);
    host.jdeploy("push v3.onnx board --backend cpu --runner jrun-aarch64")
        .ok()
        .says(&["release 1 is unchanged"]);
    if !cfg!(target_arch = "aarch64") {
        host.jrun("install m.tar").fails(&["for aarch64", "--target"]);
    }
}

type Entries = Vec<(String, EntryType, Vec<u8>)>;

fn unpack(bytes: &[u8]) -> Entries {
    let read = |entry: std::io::Result<tar::Entry<'_, &[u8]>>| {
        let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), EntryType::Regular, bytes)
    };
    tar::Archive::new(bytes).entries().unwrap().map(read).collect()
}

fn pack(entries: &Entries) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, kind, bytes) in entries {
        let mut header = tar::Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        tar.append(&header, &bytes[..]).unwrap();
    }
    tar.into_inner().unwrap()
}

#[test]
fn a_bundle_that_is_not_what_it_claims_is_refused() {
    let host = Host::new();
    host.jdeploy("push v1.onnx local --name m --backend cpu").ok();
    let line = format!(
        "bundle v2.onnx --name m --backend cpu -o good.tar --target {} --runner",
        std::env::consts::ARCH
    );
    Outcome::of(host.jdeploy_command(&line).arg(binary("jrun"))).ok();
    let good = host.read("good.tar");
    let (entries, outside) = (unpack(&good), host.path("escaped").display().to_string());
    let changed = |change: &dyn Fn(&mut Entries)| {
        let mut entries = entries.clone();
        change(&mut entries);
        pack(&entries)
    };
    let extra = |name: &str, kind| changed(&|entries| entries.insert(1, (name.into(), kind, Vec::new())));
    let manifest = |from: &str, to: &str| {
        changed(&|entries| entries[0].2 = String::from_utf8_lossy(&entries[0].2).replace(from, to).into())
    };
    let graph = entries.iter().position(|entry| entry.0 == "graph.onnx").unwrap();
    for (bytes, phrase) in [
        (changed(&|entries| drop(entries.remove(graph))), "`graph.onnx` is neither in the archive"),
        (changed(&|entries| entries[graph].2[50] ^= 1), "SHA-256"),
        (changed(&|entries| entries[graph].2.push(0)), "not of the size"),
        (extra("../../../../../escaped", EntryType::Regular), "does not list"),
        (extra("cache/../../../../../escaped", EntryType::Regular), "does not list"),
        (
            extra(
                &format!("cache/{:.24}-fp16.engine", report::sha256(&entries[graph].2)),
                EntryType::Regular,
            ),
            "does not list",
        ),
        (extra(&outside, EntryType::Regular), "does not list"),
        (extra("graph.onnx", EntryType::Symlink), "is a link"),
        (extra("graph.onnx", EntryType::Link), "is a link"),
        (manifest("\"m\"", "\"../../../../../escaped\""), "no plain name"),
        (manifest("\"card.toml\"", "\"../card.toml\""), "no plain file"),
        (manifest("\"format\": ", "\"format\": 9"), "format 9"),
        (good[..good.len() / 2].to_vec(), "cut short"),
        (Vec::new(), "jdeploy bundle"),
        (host.read("photos/camera.png"), "jdeploy bundle"),
    ] {
        host.write("bad.tar", bytes);
        host.jrun("install bad.tar").fails(&["cannot install `bad.tar`", phrase]);
        assert_eq!(host.answer(""), 1, "{phrase}");
    }
    assert!(!tree(&host.path("")).keys().any(|path| path.ends_with("escaped")));
    assert_eq!(host.jrun("install good.tar --json").ok().json()["release"], 2);
    assert_eq!(host.answer(""), 2);
}

#[test]
fn ansible_rolls_a_bundle_out_to_boards_with_no_python() {
    let Some(ansible) = testkit::tool("python/bin/ansible-playbook", "python") else { return };
    let (Some((host, first)), Some(second)) =
        (Host::with_board("jetpack-4.6.1"), Board::start("jetpack-6.2"))
    else {
        return;
    };
    host.know("second", &second);
    let ssh = format!("-F {}", host.path("ssh_config").display());
    let host = host.with("ANSIBLE_SSH_ARGS", ssh).with("LC_ALL", "C.UTF-8").with("PWD", host.path(""));
    let roll = |bundle: &str| {
        let mut command = host.command(&ansible);
        command.args(["-i", "board,second", "-e", &format!("bundle='{bundle}'")]);
        Outcome::of(command.arg(testkit::checkout("contrib/ansible/rollout.yml")))
    };
    roll("my model.tar").exits(2).says(&["Rename the bundle"]);
    fs::create_dir(host.path("my bundles")).unwrap();
    Outcome::of(host.jdeploy_command(BUNDLE).args(["-o", "my bundles/m.tar"])).ok();
    let rolled = roll("my bundles/m.tar").ok();
    assert_eq!(rolled.stdout.matches("v3 release 1 is live, on cpu fp32").count(), 2, "{rolled}");
    assert_eq!(rolled.stdout.matches("changed=1").count(), 2, "{rolled}");
    assert_eq!(host.jdeploy("run second red.png --json").ok().board()["results"][0]["classes"][0]["id"], 3);
    roll("my bundles/m.tar").ok().lacks("changed=1");

    // No emulated board's GPU computes, so the first board fails and the second is spared.
    host.jdeploy("bundle v4.onnx --name v3 --runner jrun-aarch64 -o gpu.tar").ok();
    roll("gpu.tar").exits(2).says(&["release 1 of `v3` stays live"]).lacks("second");
    assert!(tree(&first.home().join(".ansible/tmp")).is_empty());
}
