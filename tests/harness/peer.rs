//! A board of this machine's own kind, behind a real sshd. It is far quicker than an emulated one,
//! can have the emulated GPU, and its link is a script that a test may rewrite. It opens no port.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use testkit::emulator::Emulator;

use crate::{Host, Outcome, processes, wait_for};

/// A board that `host` reaches by name.
pub struct Peer {
    folder: PathBuf,
    sshd: PathBuf,
    host: Host,
}

impl Peer {
    /// Adds the board `name` to the host's SSH config, or skips loudly.
    pub fn new(host: &Host, name: &str) -> Option<Self> {
        let (sshd, folder) = (testkit::program("sshd", "openssh-server")?, host.path(name));
        let peer = Self { sshd, host: host.with("HOME", folder.join("home")), folder };
        fs::create_dir_all(peer.home()).unwrap();
        // Only root's sshd needs this folder, and only root can make it.
        drop(fs::create_dir("/run/sshd"));
        testkit::run(
            Command::new("ssh-keygen").args(["-qt", "ed25519", "-N", "", "-f"]).arg(peer.path("key")),
        );
        let (at, key) = (peer.folder.display(), fs::read_to_string(peer.path("key.pub")).unwrap());
        fs::write(peer.path("known_hosts"), format!("{name} {key}")).unwrap();
        let settings = format!(
            "HostKey {at}/key\nAuthorizedKeysFile {at}/key.pub\nAuthenticationMethods publickey\nStrictModes no\n\
             UsePAM no\nPermitUserRC no\nDisableForwarding yes\nSetEnv HOME={at}/home\nForceCommand exec sh {at}/login\n"
        );
        fs::write(peer.path("sshd_config"), settings).unwrap();
        host.configure(&format!(
            "Host {name}\nProxyCommand sh {at}/link\nIdentityFile {at}/key\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile {at}/known_hosts\nGlobalKnownHostsFile /dev/null\nConnectTimeout 60\n\
             ServerAliveInterval 1\nServerAliveCountMax 60\n"
        ));
        if !host.path("jrun-own").exists() {
            std::os::unix::fs::symlink(crate::binary("jrun"), host.path("jrun-own")).unwrap();
        }
        peer.mend();
        Some(peer)
    }

    /// A path in the folder that holds its settings and its home.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Its home folder.
    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// A path in its store.
    pub fn store(&self, name: &str) -> PathBuf {
        self.home().join(".local/share/jrun").join(name)
    }

    /// Sets the script that carries a connection. In it, `serve` is the server.
    pub fn link(&self, script: &str) {
        let (sshd, at) = (self.sshd.display(), self.folder.display());
        let serve = format!("serve() {{ {sshd} -i -f {at}/sshd_config -E {at}/sshd.log; }}");
        self.replace("link", &format!("{serve}\n{script}\n"));
    }

    /// Sets the script that runs each command. In it, `obey` is the command.
    pub fn login(&self, script: &str) {
        self.replace(
            "login",
            &format!(
                "cd || exit\necho $PPID >../server\nobey() {{ sh -c \"$SSH_ORIGINAL_COMMAND\"; }}\n{script}\n"
            ),
        );
    }

    /// A shell may still be reading the old script.
    fn replace(&self, name: &str, script: &str) {
        fs::write(self.path("next"), script).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    /// Gives it a sound link, a plain login and no GPU.
    pub fn mend(&self) {
        self.link("serve");
        self.login("obey");
    }

    /// Gives its logins a GPU.
    pub fn fit(&self, gpu: &Emulator) {
        let mut command = Command::new("true");
        let variables = gpu.apply(&mut command).get_envs();
        let export = variables
            .filter_map(|(name, value)| Some(format!("export {}='{}'\n", name.display(), value?.display())));
        self.login(&(export.collect::<String>() + "obey"));
    }

    /// Waits until nothing runs on it.
    pub fn settle(&self) {
        wait_for("the board's processes to end", || processes(&self.home()).is_empty());
    }

    /// Kills everything that runs on it.
    pub fn power_cut(&self) {
        wait_for("the board's processes to die", || {
            let running = processes(&self.home());
            let ids = running.iter().filter_map(|folder| folder.file_name());
            Command::new("sh").args(["-c", "kill -KILL \"$@\"", "sh"]).args(ids).output().unwrap();
            running.is_empty()
        });
    }

    /// Has its `jrun` segment a red picture, with no SSH in between.
    pub fn segment(&self) -> Outcome {
        self.host.shell("~/.local/bin/jrun segment red.png --json")
    }
}
