//! Logging in with keys.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use crate::server::{Server, assert_fails};

struct Agent(Child);

impl Agent {
    /// Starts an agent at `@DIR/agent` that holds `keys`.
    fn start(server: &Server, keys: &[&str]) -> Self {
        let socket = server.path("agent");
        let mut command = Command::new("ssh-agent");
        let mut agent = Self(command.arg("-Da").arg(&socket).stdout(Stdio::piped()).spawn().unwrap());
        // It prints its settings once it listens.
        agent.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let files = keys.iter().map(|key| server.path(key));
        testkit::run(Command::new("ssh-add").env("SSH_AUTH_SOCK", socket).args(files));
        agent
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

#[test]
fn every_key_type_and_format_logs_in_without_its_pub_file() {
    let Some(server) = Server::start("PubkeyAcceptedKeyTypes -ssh-rsa") else { return };
    for (kind, format) in [
        ("ed25519", "RFC4716"),
        ("ecdsa", "RFC4716"),
        ("ecdsa", "PEM"),
        ("rsa", "RFC4716"),
        ("rsa", "PEM"),
        ("rsa", "PKCS8"),
    ] {
        let name = format!("{kind} {format}");
        server.key(&name, kind, &["-m", format]);
        server.authorize(&name);
        std::fs::remove_file(server.path(&format!("{name}.pub"))).unwrap();
        server.configure(&format!("IdentityFile @DIR/key\nIdentityFile \"@DIR/{name}\""));
        server.assert_works(&name);
    }
}

#[test]
fn rsa_works_with_the_algorithms_of_an_old_server() {
    let old = "KexAlgorithms diffie-hellman-group14-sha256\nCiphers aes128-ctr\nHostKey @DIR/rsa";
    let keygen = "ssh-keygen -q -t rsa -b 2048 -N '' -f rsa; exec \"$@\"";
    let Some(server) = Server::start_under(&["sh", "-c", keygen, "sh"], old) else { return };
    server.authorize("rsa");
    server.write("known hosts", &format!("{} {}", server.name(), server.public("rsa")));
    server.configure("IdentityFile @DIR/rsa");
    server.assert_works("RSA host and user keys");
}

#[test]
fn a_user_certificate_logs_in() {
    let Some(server) = Server::start("TrustedUserCAKeys @DIR/host.pub") else { return };
    server.write("authorized", "");
    let mut sign = Command::new("ssh-keygen");
    sign.args(["-I", "test", "-n", &crate::server::user(), "-s"])
        .args([server.path("host"), server.path("key.pub")]);
    testkit::run(&mut sign);
    server.assert_works("a certificate");
}

#[test]
fn every_agent_key_is_tried() {
    let Some(server) = Server::start("PubkeyAcceptedKeyTypes -ssh-rsa") else { return };
    let keys = ["ed25519", "ecdsa", "rsa"];
    keys.iter().for_each(|kind| server.key(kind, kind, &[]));
    let _agent = Agent::start(&server, &keys);
    server.configure("IdentityAgent @DIR/agent");
    for key in keys {
        server.authorize(key);
        server.assert_works(key);
    }
    server.configure("IdentityAgent @DIR/agent\nIdentitiesOnly yes");
    assert_fails(server.connect(), "found no key", "ssh-copy-id");
    server.configure("IdentityAgent @DIR/agent\nIdentitiesOnly yes\nIdentityFile @DIR/rsa.pub");
    server.assert_works("an agent key named by its public half");
}

#[test]
fn a_failed_login_lists_the_keys_tried() {
    let Some(server) = Server::start("PasswordAuthentication yes") else { return };
    server.write("junk", "not a key");
    server.configure("IdentityFile @DIR/junk\nIdentityFile @DIR/host");
    let error = assert_fails(server.connect(), "/host (refused)", "on a terminal to type the password");
    assert!(error.message.contains("/junk (not an ed25519"), "{error}");

    for format in ["RFC4716", "PEM"] {
        server.key(format, "ecdsa", &["-m", format, "-N", "open sesame"]);
        server.configure(&format!("IdentityFile @DIR/{format}"));
        assert_fails(server.connect(), "(needs its passphrase)", "ssh-add");
    }
}

#[test]
fn too_many_agent_keys_are_explained() {
    let Some(server) = Server::start("MaxAuthTries 1") else { return };
    let _agent = Agent::start(&server, &["host", "host_ecdsa", "key"]);
    server.configure("IdentityAgent @DIR/agent");
    assert_fails(server.connect(), "agent key `host`", "IdentitiesOnly");
    server.configure("IdentityAgent @DIR/agent\nIdentityFile @DIR/key");
    server.assert_works("the named key goes first");
}
