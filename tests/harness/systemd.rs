//! Real systemd for a [`Peer`]: a journal and a user's manager, in namespaces of their own.

use std::fs;
use std::process::{Child, Command, Stdio};

use crate::{Host, Outcome, Peer, wait_for};

/// A board with a service manager, and a network that holds only its loopback interface.
pub struct Systemd {
    /// The board.
    pub peer: Peer,
    host: Host,
    machine: Child,
}

impl Systemd {
    /// Adds the board `name` to the host's SSH config. It takes root and a cgroup that root may divide.
    /// Where those are lacking the test skips loudly. CI may lack them too, so there only `scripts/soak` fails.
    pub fn start(host: &Host, name: &str) -> Option<Self> {
        testkit::program("systemctl", "systemd").and(testkit::program("ip", "iproute2"))?;
        let peer = Peer::new(host, name)?;
        let host = host.with("HOME", peer.home()).with("PATH", "/usr/bin:/bin:/usr/sbin");
        let mut command = host.command(testkit::checkout("tests/fakes/systemd/machine"));
        let mut machine = command.arg(peer.path("")).stdin(Stdio::piped()).spawn().unwrap();
        wait_for("the machine", || peer.path("manager").exists() || machine.try_wait().unwrap().is_some());
        let systemd = Self { peer, host, machine };
        if !systemd.peer.path("manager").exists() {
            let needs = "systemd, which takes root and a writable cgroup";
            if testkit::rounds(0, 1) == 1 {
                return testkit::skip(needs);
            }
            return testkit::skip_even_in_ci(needs);
        }
        systemd.peer.login(&format!("exec {} sh -c \"$SSH_ORIGINAL_COMMAND\"", systemd.entry()));
        systemd.await_manager();
        Some(systemd)
    }

    fn entry(&self) -> String {
        let machine = fs::read_to_string(self.peer.path("machine")).unwrap();
        format!("nsenter --target {} --mount --net --wd=\"$HOME\"", machine.trim())
    }

    /// A shell command on the board.
    pub fn command(&self, script: &str) -> Command {
        let mut command = self.host.command("sh");
        let enter = format!("XDG_RUNTIME_DIR=/run/user/0 exec {} sh -c \"$0\"", self.entry());
        command.args(["-c", &enter, script]);
        command
    }

    /// Runs a shell command on the board.
    pub fn shell(&self, script: &str) -> Outcome {
        Outcome::of(&mut self.command(script))
    }

    fn await_manager(&self) {
        wait_for("the manager", || {
            self.command("systemctl --user show-environment").output().unwrap().status.success()
        });
    }

    /// Ends the manager and its services, as a logout or a shutdown does.
    pub fn stop_manager(&self) {
        fs::write(self.peer.path("no-manager"), "").unwrap();
        let manager = fs::read_to_string(self.peer.path("manager")).unwrap();
        self.shell(&format!("kill {manager}")).ok();
        wait_for("the manager to end", || fs::metadata(format!("/proc/{}", manager.trim())).is_err());
    }

    /// Starts it again, as a boot does.
    pub fn start_manager(&self) {
        fs::remove_file(self.peer.path("no-manager")).unwrap();
        self.await_manager();
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        // This closes its stdin first.
        drop(self.machine.wait());
    }
}
