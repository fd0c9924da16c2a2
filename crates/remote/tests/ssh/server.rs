//! A private sshd, with a client config that touches nothing of the user's.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use jdeploy_remote::{Exit, Options, Shell};
use report::{Error, Result};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Server {
    pub port: u16,
    folder: TempDir,
    process: Option<Child>,
}

impl Server {
    /// `settings` override the server's defaults; `@DIR` in them stands for its folder.
    pub fn start(settings: &str) -> Option<Self> {
        Self::start_under(&["env"], settings)
    }

    /// Starts sshd as the arguments of `launcher`, in the server's folder.
    pub fn start_under(launcher: &[&str], settings: &str) -> Option<Self> {
        let sshd = testkit::program("sshd", "openssh-server")?;
        // Only an sshd of root's needs this folder, and only root can make it.
        drop(fs::create_dir_all("/run/sshd"));
        let mut server = Self { port: 0, folder: TempDir::new().unwrap(), process: None };
        server.key("host", "ed25519", &[]);
        server.key("host_ecdsa", "ecdsa", &[]);
        server.key("key", "ed25519", &[]);
        server.authorize("key");
        let defaults = "ListenAddress 127.0.0.1\nHostKey @DIR/host\nHostKey @DIR/host_ecdsa\nPidFile @DIR/pid
            AuthorizedKeysFile @DIR/authorized\nStrictModes no\nUsePAM no\nPermitUserRC no\nSetEnv HOME=@DIR
            PasswordAuthentication no\nKbdInteractiveAuthentication no";
        server.write("sshd_config", &format!("{settings}\n{defaults}\n"));
        // Another test may take the port first.
        for _ in 0..10 {
            server.port = free_port();
            let mut command = Command::new(launcher[0]);
            command.args(&launcher[1..]).arg(&sshd).args(["-D", "-e", "-p", &server.port.to_string(), "-f"]);
            command.arg(server.path("sshd_config")).current_dir(server.path("")).stdin(Stdio::null());
            command.stdout(Stdio::null()).stderr(fs::File::create(server.path("log")).unwrap());
            server.process = Some(command.spawn().unwrap());
            while server.process.as_mut().unwrap().try_wait().unwrap().is_none() {
                if server.path("pid").exists() {
                    server.write("known hosts", &format!("{} {}", server.name(), server.public("host")));
                    server.configure("IdentityFile @DIR/key");
                    return Some(server);
                }
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        panic!("sshd did not start: {}", server.read("log"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text.replace("@DIR", self.folder.path().to_str().unwrap())).unwrap();
    }

    /// The server, as `known_hosts` spells it.
    pub fn name(&self) -> String {
        format!("[127.0.0.1]:{}", self.port)
    }

    pub fn key(&self, name: &str, kind: &str, options: &[&str]) {
        let mut keygen = Command::new("ssh-keygen");
        testkit::run(
            keygen
                .args(["-q", "-t", kind, "-N", "", "-C", name])
                .args(options)
                .arg("-f")
                .arg(self.path(name)),
        );
    }

    pub fn public(&self, key: &str) -> String {
        self.read(&format!("{key}.pub"))
    }

    /// Makes this the one key that logs in.
    pub fn authorize(&self, key: &str) {
        self.write("authorized", &self.public(key));
    }

    /// Writes the client's config: `settings`, then defaults that lead every name to this server.
    pub fn configure(&self, settings: &str) {
        let defaults = "IdentityFile @DIR/absent\nIdentityAgent none\nUserKnownHostsFile \"@DIR/known hosts\"
            GlobalKnownHostsFile /dev/null\nUpdateHostKeys no";
        self.write(
            "config",
            &format!("{settings}\nHost *\nHostName 127.0.0.1\nPort {}\n{defaults}\n", self.port),
        );
    }

    pub fn connect_to(&self, board: &str) -> Result<Shell> {
        Shell::connect(board, &Options { ssh_config: Some(self.path("config")), interactive: false })
    }

    pub fn connect(&self) -> Result<Shell> {
        self.connect_to("board")
    }

    #[track_caller]
    pub fn assert_works(&self, case: &str) {
        let mut shell =
            self.connect().unwrap_or_else(|error| panic!("{case}: {error}\n{}", self.read("log")));
        assert_eq!(run(&mut shell, "echo hello").0, "hello\n", "{case}");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            drop(process.kill());
            drop(process.wait());
        }
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn user() -> String {
    testkit::run(Command::new("id").arg("-un")).trim().to_owned()
}

/// Runs a script with no input.
pub fn run(shell: &mut Shell, script: &str) -> (String, Exit) {
    let mut stdout = Vec::new();
    let exit = shell.run("testing", script, &mut std::io::empty(), &mut stdout, PATIENCE).unwrap();
    (String::from_utf8(stdout).unwrap(), exit)
}

/// Checks for an error with `message` in its message and `hint` in its hint.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, message: &str, hint: &str) -> Error {
    let Err(error) = result else { panic!("no error; expected `{message}`") };
    let hinted = error.hint.as_ref().is_some_and(|text| text.contains(hint));
    assert!(error.message.contains(message) && hinted, "{}", error.render());
    error
}
