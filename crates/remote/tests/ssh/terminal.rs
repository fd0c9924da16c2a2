//! What depends on the process: a terminal, or its lack, and `PATH`. The client is this program again.

use std::process::Command;

use jdeploy_remote::{Options, Shell};
use report::shell_word;

use crate::server::{Server, run, user};

const CLIENT: [&str; 4] = ["terminal::client", "--exact", "--ignored", "--nocapture"];

/// Connects to each of `BOARDS` at once, and prints what came of it.
#[test]
#[ignore = "the other tests of this module start it"]
fn client() {
    let Ok(boards) = std::env::var("BOARDS") else { return };
    let options = Options { ssh_config: std::env::var_os("CONFIG").map(Into::into), interactive: true };
    std::thread::scope(|scope| {
        for board in boards.split(' ') {
            scope.spawn(|| match Shell::connect(board, &options) {
                Ok(mut shell) => println!("{}", run(&mut shell, "echo logged in").0),
                Err(error) => println!("{}", error.render()),
            });
        }
    });
}

/// Runs the client on a terminal, answers each question in turn, and gives all that the terminal showed.
fn on_terminal(server: &Server, boards: &str, dialogue: &[(&str, &str)]) -> String {
    let program = shell_word(std::env::current_exe().unwrap().to_str().unwrap());
    let mut script = Command::new("timeout");
    script.args(["60", "script", "-qc", &format!("{program} {}", CLIENT.join(" ")), "/dev/null"]);
    script.env("SHELL", "/bin/sh").env("BOARDS", boards).env("CONFIG", server.path("config"));
    let (ok, shown) = testkit::terminal::converse(&mut script, dialogue);
    assert!(ok, "{shown}");
    shown
}

fn without_terminal(board: &str) -> Command {
    let mut client = Command::new(std::env::current_exe().unwrap());
    client.args(CLIENT).env("BOARDS", board).env_remove("CONFIG").env_remove("SSH_AUTH_SOCK");
    client
}

#[test]
fn an_unknown_host_is_asked_about_on_a_terminal_only() {
    let Some(server) = Server::start("") else { return };
    server.write("known hosts", "");
    let shown = testkit::run(without_terminal("board").env("CONFIG", server.path("config")));
    assert!(shown.contains("connect once from a terminal"), "{shown}");
    assert!(on_terminal(&server, "board", &[("(yes/no)? ", "no")]).contains("error: the host key"));
    assert_eq!(server.read("known hosts"), "");
    assert!(on_terminal(&server, "board", &[("(yes/no)? ", "yes")]).contains("logged in"));
    server.assert_works("the key is on file");
}

#[test]
fn a_passphrase_is_asked_for_once_for_many_boards() {
    let Some(server) = Server::start("") else { return };
    for format in ["RFC4716", "PEM"] {
        server.key(format, "ecdsa", &["-m", format, "-N", "open sesame"]);
        server.authorize(format);
        server.configure(&format!("IdentityFile @DIR/{format}"));
        let question = format!("{format}: ");
        let shown = on_terminal(&server, "a b c", &[(&question, "wrong"), (&question, "open sesame")]);
        assert_eq!(shown.matches("logged in").count(), 3, "{shown}");
    }
}

#[test]
fn a_jump_host_may_ask_its_own_questions() {
    let Some(server) = Server::start("") else { return };
    server.configure("IdentityFile @DIR/key\nHost board\nProxyJump gate\nHost gate\nHostKeyAlias gate");
    let shown = on_terminal(&server, "board", &[("continue connecting", "yes")]);
    assert!(shown.contains("logged in"), "{shown}");
}

#[test]
fn a_password_is_asked_for() {
    // sshd checks passwords only as root. It then sees a shadow file of the test's own.
    let root = user() == "root";
    let shadow = "echo \"root:$(perl -e 'print crypt q(sesame), q($6$salt)'):20000::::::\" >shadow
        mount --bind shadow /etc/shadow && exec \"$@\"";
    let launcher: &[&str] = if root { &["unshare", "--mount", "sh", "-c", shadow, "sh"] } else { &["env"] };
    let settings = "PasswordAuthentication yes\nPermitRootLogin yes";
    let Some(server) = Server::start_under(launcher, settings) else { return };
    server.configure("NumberOfPasswordPrompts 2");
    let shown = on_terminal(&server, "board", &[("@board: ", "wrong"), ("@board: ", "sesame")]);
    assert!(shown.contains(if root { "logged in" } else { "a password (refused)" }), "{shown}");
}

#[test]
fn without_ssh_defaults_work_and_a_config_file_is_refused() {
    let Some(server) = Server::start("") else { return };
    std::fs::create_dir(server.path(".ssh")).unwrap();
    server.write(".ssh/id_ed25519", &server.read("key"));
    server.write(".ssh/known_hosts", &server.read("known hosts"));
    let mut client = without_terminal(&format!("{}@127.0.0.1:{}", user(), server.port));
    client.env("PATH", server.path("nothing")).env("HOME", server.path(""));
    assert!(testkit::run(&mut client).contains("logged in"));
    server.write(".ssh/config", "");
    assert!(testkit::run(&mut client).contains("there is no `ssh` on PATH"));
}
