//! Host keys get OpenSSH's verdicts.

use std::process::{Command, Stdio};

use crate::server::{Server, assert_fails};

fn openssh_connects(server: &Server) -> bool {
    let mut ssh = Command::new("ssh");
    ssh.arg("-F").arg(server.path("config")).args(["-o", "BatchMode=yes", "board", "true"]);
    ssh.stdin(Stdio::null()).output().unwrap().status.success()
}

#[test]
fn verdicts_agree_with_openssh() {
    let Some(server) = Server::start("") else { return };
    let name = server.name();
    let [own, ecdsa, other] = ["host", "host_ecdsa", "key"].map(|key| server.public(key));
    for (file, refusal) in [
        (format!("{name} {own}"), None),
        (format!("{name} {ecdsa}"), None),
        (format!("[127.0.?.*]:* {own}"), None),
        (format!("127.0.0.1 {own}"), None),
        (format!("junk\n{name} ssh-ed25519 !!!\n# note\n@what {name} {other}  orin,{name}\t{own}"), None),
        (format!("{name} {other}{name} {own}"), None),
        (format!("@revoked * {other}{name} {own}"), None),
        (String::new(), Some("is not known")),
        (format!("*,!{name},!127.0.0.1 {own}"), Some("is not known")),
        (format!("[127.0.0.1]:1 {own}"), Some("is not known")),
        (format!("127.0.0.1 {other}"), Some("is not known")),
        (format!("@cert-authority {name} {own}"), Some("is not known")),
        (format!("{name} {other}"), Some("has changed")),
        (format!("{name} {other}127.0.0.1 {own}"), Some("has changed")),
        (format!("{name} {own}@revoked * {own}"), Some("is revoked")),
    ] {
        server.write("known hosts", &file);
        assert_eq!(openssh_connects(&server), refusal.is_none(), "{file}");
        match refusal {
            None => server.assert_works(&file),
            Some(message) => drop(assert_fails(server.connect(), message, "")),
        }
        assert_eq!(server.read("known hosts"), file);
    }
}

#[test]
fn hashed_entries_are_read_and_written() {
    let Some(server) = Server::start("") else { return };
    testkit::run(Command::new("ssh-keygen").arg("-Hf").arg(server.path("known hosts")));
    assert!(server.read("known hosts").starts_with("|1|"));
    server.assert_works("hashed by OpenSSH");

    server.write("known hosts", "# no final newline");
    server.configure("IdentityFile @DIR/key\nStrictHostKeyChecking accept-new\nHashKnownHosts yes");
    server.assert_works("a new key");
    assert!(server.read("known hosts").contains("\n|1|"));
    server.configure("IdentityFile @DIR/key\nStrictHostKeyChecking yes");
    assert!(openssh_connects(&server));
}

#[test]
fn the_hint_for_a_reflashed_board_works_as_typed() {
    let Some(server) = Server::start("") else { return };
    server.write("known hosts", &format!("nano {}", server.public("key")));
    server.configure("IdentityFile @DIR/key\nStrictHostKeyChecking no\nHostKeyAlias nano");
    let hint = assert_fails(server.connect(), "known hosts:1 holds another", "-R nano").hint.unwrap();
    testkit::run(Command::new("sh").args(["-c", hint.split('`').nth(1).unwrap()]));
    server.assert_works("the old key is gone");
}
