//! Finding a board, reaching it, and losing it.

use std::io::{self, Read, Write, empty, sink};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use jdeploy_remote::{Options, Shell};

use crate::server::{PATIENCE, Server, assert_fails, free_port, run, user};

#[test]
fn an_address_overrides_the_config() {
    let Some(server) = Server::start("") else { return };
    server.configure("IdentityFile @DIR/key\nPort 1\nUser other");
    let (user, port) = (user(), server.port);
    for board in [format!("{user}@127.0.0.1:{port}"), format!("ssh://{user}@[127.0.0.1]:{port}")] {
        let shell = server.connect_to(&board).unwrap();
        let config = server.path("config");
        assert!(!shell.is_local());
        assert_eq!(
            shell.ssh_words().join(" "),
            format!("ssh -F {} -p {port} {user}@127.0.0.1", config.display())
        );
    }
    let local = Shell::connect("local", &Options::default()).unwrap();
    assert!(local.is_local() && local.ssh_words().is_empty());
}

#[test]
fn each_way_not_to_connect_has_its_own_error() {
    let Some(server) = Server::start("") else { return };
    // No resolver sends a label this long anywhere.
    server.configure(&format!("HostName {}", "x".repeat(70)));
    assert_fails(server.connect(), "cannot find the host `xxx", "spelling");

    server.configure("NoSuchSetting yes");
    assert_fails(server.connect(), "nosuchsetting", "config file");

    server.configure("ConnectTimeout 1");
    assert_fails(server.connect_to("-V"), "starts with `-`", "`local`");
    assert_fails(server.connect_to(&format!("board:{}", free_port())), "refused", "SSH server");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let board = format!("board:{}", listener.local_addr().unwrap().port());
    assert_fails(server.connect_to(&board), "said nothing for 1 s", "SSH port");
    drop(listener.accept());
    thread::scope(|scope| {
        let web = scope.spawn(|| {
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
            client
        });
        assert_fails(server.connect_to(&board), "handshake", "SSH port");
        drop(web.join());
    });
}

#[test]
fn jumps_and_proxy_commands_are_taken_and_never_skipped() {
    let (Some(server), Some(jump)) = (Server::start(""), Server::start("")) else { return };
    jump.write("authorized", &server.public("key"));
    server.write("known hosts", &(server.read("known hosts") + &jump.read("known hosts")));
    server.configure("IdentityFile @DIR/key\nInclude @DIR/included");
    let route = |line: &str| {
        server.write("included", &format!("Host board\n{line}\nHost gate\nPort {}\n", jump.port))
    };
    let logins = || jump.read("log").matches("Accepted publickey").count();

    for (line, hops) in [
        ("ProxyJump gate".to_owned(), 1),
        (format!("ProxyJump gate,{}@127.0.0.1:{}", user(), jump.port), 2),
        ("ProxyCommand ssh -F @DIR/config -W %h:%p gate".to_owned(), 1),
    ] {
        let before = logins();
        route(&line);
        let (mut shell, mut count) = (server.connect().unwrap(), Vec::new());
        shell.run("sending", "wc -c", &mut io::repeat(7).take(9_000_000), &mut count, PATIENCE).unwrap();
        assert_eq!((count.trim_ascii(), logins() - before), (&b"9000000"[..], hops), "{line}");
    }

    route(&format!("ProxyJump 127.0.0.1:{}", free_port()));
    assert_fails(server.connect(), "Connection refused", "ssh board");
    route("ProxyCommand no-such-program %h");
    assert_fails(server.connect(), "through the proxy command `no-such-program 127.0.0.1`", "ssh board");
    route("ProxyJump gate");
    jump.write("authorized", "");
    assert_fails(server.connect(), "Permission denied", "ssh board");
}

/// A connection through a relay, with the relay's client socket and a switch that makes it lose all data.
fn relayed(server: &Server) -> (Shell, TcpStream, Arc<AtomicBool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, target) = (listener.local_addr().unwrap().port(), server.port);
    let deaf = Arc::new(AtomicBool::new(false));
    let switch = deaf.clone();
    let relay = thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(("127.0.0.1", target)).unwrap());
        for (from, to) in [(&near, &far), (&far, &near)] {
            let (mut from, mut to, deaf) = (from.try_clone().unwrap(), to.try_clone().unwrap(), deaf.clone());
            thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = from.read(&mut buffer)
                    && (deaf.load(Ordering::Relaxed) || to.write_all(&buffer[..length]).is_ok())
                {
                }
                to.shutdown(Shutdown::Both)
            });
        }
        near
    });
    server.write("known hosts", &format!("* {}", server.public("host")));
    server.configure("IdentityFile @DIR/key\nServerAliveInterval 1\nServerAliveCountMax 2");
    (server.connect_to(&format!("board:{port}")).unwrap(), relay.join().unwrap(), switch)
}

/// Acts when a script first writes.
struct OnOutput<F>(F);

impl<F: FnMut()> Write for OnOutput<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_dropped_link_names_the_step() {
    let Some(server) = Server::start("") else { return };
    let (mut shell, socket, _) = relayed(&server);
    let mut cut = OnOutput(|| drop(socket.shutdown(Shutdown::Both)));
    let result = shell.run("uploading", "echo; cat >/dev/null", &mut io::repeat(0), &mut cut, PATIENCE);
    assert_fails(result, "uploading: the connection to `board`", "network");
    assert_fails(
        shell.run("tidying", "true", &mut empty(), &mut sink(), PATIENCE),
        "lost earlier",
        "network",
    );
}

#[test]
fn keep_alives_tell_a_quiet_script_from_a_dead_link() {
    let Some(server) = Server::start("") else { return };
    let (mut shell, _socket, deaf) = relayed(&server);
    assert_eq!(run(&mut shell, "sleep 5; echo awake").0, "awake\n");
    let mut cut = OnOutput(|| deaf.store(true, Ordering::Relaxed));
    let result = shell.run("building", "echo; sleep 5", &mut empty(), &mut cut, Duration::MAX);
    assert_fails(result, "stopped answering", "network");
}
