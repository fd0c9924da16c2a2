//! Beyond loopback, a server speaks TLS. Those that listen there do so in a network of their own.

use jdeploy_tests::{Host, Outcome, certify, free_port, wait_for};

use crate::earlier_releases::{SECOND, released};
use crate::services::with_systemd;

#[test]
fn a_server_takes_the_users_certificate_and_tells_a_plain_client_what_to_do() {
    let host = Host::new();
    let (Some(()), Some(_)) = (certify(&host), testkit::program("curl", "curl")) else { return };
    host.jdeploy("push v1.onnx local --backend cpu").ok();
    let address = format!("127.0.0.1:{}", free_port());
    let words = format!("serve --listen {address} --certificate server.pem --private-key");
    host.jrun(&format!("{words} ca.key")).fails(&["cannot serve `server.pem` with the key `ca.key`"]);
    host.jrun(&format!("{words} server.key --tls off")).exits(2);
    let mut server =
        host.command(host.program("jrun")).args(format!("{words} server.key").split(' ')).spawn().unwrap();
    let curl = |words: String| host.shell(&format!("curl -sS {words}/segment --data-binary @red.png"));
    wait_for("the server", || std::net::TcpStream::connect(&address).is_ok());
    let [secure, plain] = [format!("--cacert ca.pem https://{address}"), address].map(curl);
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(secure.class(), 1);
    plain.says(&["this server speaks TLS"]);
}

#[test]
fn an_open_service_speaks_tls_and_its_curl_line_works() {
    let Some((host, board)) = with_systemd() else { return };
    host.jdeploy("push v1.onnx board --name m --backend cpu").ok();
    let start = |flags: &str| host.jdeploy(&format!("service start board {flags}")).ok();
    // The line is run in the board's network, where the board's name is no address.
    let ask = |line: &str| {
        let line = line.replace("curl ", "curl -sS --connect-to ::127.0.0.1: ");
        board.shell(&format!("cd {} && {line}", host.path("").display()))
    };
    let line = start("--listen 0.0.0.0:8443").says(&["at https://"]).last_line().to_owned();
    ask(&line).ok().says(&["\"status\":\"ok\""]);
    let pin = line.split_once("sha256//").unwrap().1;
    ask(&line.replace(&pin[..8], "AAAAAAAA")).says(&["does not match pinned"]);
    host.jdeploy("push v2.onnx board --name m --backend cpu").ok().says(&["release 2 answers"]);
    ask(&line).ok().says(&["\"release\":2"]);
    ask(start("--tls off").says(&["at http://"]).last_line()).ok().says(&["\"release\":2"]);
}

#[test]
fn a_service_from_before_tls_keeps_answering_its_clients_until_it_is_told() {
    let Some((new, board)) = with_systemd() else { return };
    let Some(old) = released(&new, SECOND) else { return };
    let mut push = old.jdeploy_command("push v1.onnx board --name m --backend cpu --runner");
    Outcome::of(push.arg(old.program("jrun"))).ok();
    old.jdeploy("service start board --listen 0.0.0.0:8090").ok();
    let class = |scheme: &str| {
        let token = "-H \"Authorization: Bearer $(cat ~/.local/share/jrun/tokens/m)\"";
        let retry = "--retry 60 --retry-delay 1 --retry-connrefused";
        board
            .shell(&format!(
                "curl -ksS {retry} {token} {scheme}://127.0.0.1:8090/segment --data-binary @red.png"
            ))
            .class()
    };
    // A push of any model brings the runner that starts every service.
    new.jdeploy("push v5.onnx board --backend cpu").ok();
    board.stop_manager();
    board.start_manager();
    assert_eq!(class("http"), 1);
    new.jdeploy("push v2.onnx board --name m --backend cpu").ok();
    new.jdeploy("service start board --name m --queue 8").ok();
    assert_eq!(class("http"), 2);
    new.jdeploy("service start board --name m --tls on").ok();
    assert_eq!(class("https"), 2);
    new.jdeploy("rollback board --name m").ok();
    assert_eq!(class("https"), 1);
}
