//! An emulated Jetson behind a real sshd. `tests/fakes/board/README.md` says how to plant faults in one.

use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{checkout, run, skip};

/// A running board. Dropping it stops it and removes its files.
pub struct Board {
    folder: PathBuf,
    profile: String,
}

impl Board {
    /// Starts a fresh board of a profile in `tests/fakes/board/profiles`.
    /// If this machine cannot run one, says that the test is skipped and returns `None`.
    pub fn start(profile: &str) -> Option<Self> {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let check = script("check").output().expect("scripts/board runs");
        if !check.status.success() {
            return skip(&format!("an emulated board\n{}", String::from_utf8_lossy(&check.stderr).trim()));
        }
        let names = std::iter::repeat_with(|| {
            format!("jdeploy-board-{}-{}", std::process::id(), STARTED.fetch_add(1, Ordering::Relaxed))
        });
        let mut folders = names.take(1000).map(|name| std::env::temp_dir().join(name));
        let folder = folders.find(|folder| std::fs::create_dir(folder).is_ok());
        let board =
            Self { folder: folder.expect("the temp folder is writable"), profile: profile.to_owned() };
        board.power_on();
        Some(board)
    }

    /// The folder on this machine that is the board's `/`.
    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    /// The home folder that the board's `/etc/passwd` names: `/home/jetson`, unless a test changed it.
    pub fn home(&self) -> PathBuf {
        let passwd =
            std::fs::read_to_string(self.root().join("etc/passwd")).expect("the board has /etc/passwd");
        let home = passwd.lines().find_map(|line| line.strip_prefix("jetson:")?.split(':').nth(4));
        self.root().join(home.expect("the user is `jetson`").trim_start_matches('/'))
    }

    /// An SSH config file with the host `board`.
    pub fn ssh_config(&self) -> PathBuf {
        self.folder.join("ssh_config")
    }

    /// Runs a shell command on the board, through OpenSSH's own client.
    pub fn ssh(&self, command: &str) -> Output {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.ssh_config()).args(["-o", "BatchMode=yes", "board", command]);
        ssh.stdin(Stdio::null()).output().expect("ssh runs")
    }

    /// Runs a shell command on the board with no SSH, as its console or a timer would.
    pub fn console(&self, command: &str) -> Output {
        let mut enter = Command::new("sh");
        enter.arg(self.folder.join("enter")).env("SSH_ORIGINAL_COMMAND", command);
        enter.stdin(Stdio::null()).output().expect("sh runs")
    }

    /// Kills the server and every process on the board, and keeps its files.
    pub fn power_off(&self) {
        run(script("stop").arg(&self.folder));
    }

    /// Starts a board that is off.
    pub fn power_on(&self) {
        run(script("start").arg(&self.profile).arg(&self.folder));
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        // A panic here would hide the one that is ending the test.
        drop(script("stop").arg(&self.folder).output());
        drop(std::fs::remove_dir_all(&self.folder));
    }
}

/// The command `scripts/board VERB`, to which more arguments can be added.
fn script(verb: &str) -> Command {
    let mut command = Command::new(checkout("scripts/board"));
    command.arg(verb);
    command
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// A board with `tests/fakes/board/query.c` on its `PATH`.
    fn with_query(profile: &str) -> Option<Board> {
        let board = Board::start(profile)?;
        let cache = crate::tools().join("zig-cache");
        run(Command::new(crate::tools().join("cross/bin/zig"))
            .envs([("ZIG_GLOBAL_CACHE_DIR", &cache), ("ZIG_LOCAL_CACHE_DIR", &cache)])
            .args(["cc", "-target", "aarch64-linux-gnu.2.17", "-O1", "-s", "-o"])
            .args([board.root().join("usr/bin/query"), checkout("tests/fakes/board/query.c")]));
        Some(board)
    }

    /// Both outputs of a command.
    fn say(board: &Board, command: &str) -> String {
        let output = board.ssh(command);
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap().trim().to_owned()
    }

    #[test]
    fn every_profile_starts_and_answers() {
        let profiles = [
            ("bare", "R36 (release), REVISION: 4.3", None),
            ("jetpack-4.3", "R32 (release), REVISION: 3.1", Some((7, 7603, 6, 6001))),
            ("jetpack-4.4", "R32 (release), REVISION: 4.3", Some((8, 8000, 7, 7103))),
            ("jetpack-4.6.1", "R32 (release), REVISION: 7.1", Some((8, 8201, 8, 8201))),
            ("jetpack-5.1", "R35 (release), REVISION: 2.1", Some((8, 8600, 8, 8502))),
            ("jetpack-6.0", "R36 (release), REVISION: 3.0", Some((8, 8904, 8, 8602))),
            ("jetpack-6.2", "R36 (release), REVISION: 4.3", Some((9, 90300, 10, 100300))),
            ("jetpack-7.0", "R38 (release), REVISION: 2.0", Some((9, 91200, 10, 101303))),
        ];
        assert_eq!(fs::read_dir(checkout("tests/fakes/board/profiles")).unwrap().count(), profiles.len());
        for (profile, release, libraries) in profiles {
            let Some(board) = with_query(profile) else { return };
            let basics = "uname -m; id -un; pwd; getconf GNU_LIBC_VERSION; query libcuda.so.1 cuInit
                query libcuda.so.1 cuDevicePrimaryCtxRetain; cat /etc/nv_tegra_release";
            let (said, expected) = (
                say(&board, basics),
                format!("aarch64\njetson\n/home/jetson\nglibc 2.17\n0\n801\n# {release}"),
            );
            assert!(said.starts_with(&expected), "{profile}: {said}");
            let Some((cudnn, cudnn_version, tensorrt, tensorrt_version)) = libraries else {
                assert_eq!(say(&board, "ldconfig -p | grep -cE 'cudnn|nvinfer|nvrtc'"), "0");
                continue;
            };
            let queries = format!(
                "query libcudnn.so.{cudnn} cudnnGetVersion; query libcudnn.so.{cudnn} cudnnCreate
                query libnvinfer.so.{tensorrt} getInferLibVersion
                query libnvonnxparser.so.{tensorrt} createNvOnnxParser_INTERNAL
                query libcudnn.so.{cudnn} cudnnGetConvolutionForwardAlgorithm >/dev/null 2>&1; echo $?"
            );
            let (failure, removed) = (if cudnn < 9 { 1 } else { 1001 }, u8::from(cudnn > 7));
            let expected = format!("{cudnn_version}\n{failure}\n{tensorrt_version}\n0\n{removed}");
            assert_eq!(say(&board, &queries), expected, "{profile}");
        }
    }

    #[test]
    fn planted_faults_act_as_on_a_real_board() {
        let Some(board) = with_query("jetpack-6.0") else { return };
        fs::set_permissions(board.root().join("dev/nvmap"), fs::Permissions::from_mode(0o000)).unwrap();
        assert_eq!(
            say(&board, "query libcuda.so.1 cuInit"),
            "999\nNvRmMemInitNvmap failed with Permission denied"
        );

        let libraries = board.root().join("usr/lib/aarch64-linux-gnu");
        fs::remove_file(libraries.join("libcudnn_ops_infer.so.8")).unwrap();
        let said = say(&board, "query libcudnn.so.8 cudnnGetVersion; echo $?");
        assert!(said.starts_with("134\nCould not load library libcudnn_ops_infer.so.8"), "{said}");

        fs::remove_file(libraries.join("nvidia/libnvdla_compiler.so")).unwrap();
        let said = say(&board, "query libnvinfer.so.8 getInferLibVersion");
        assert!(said.starts_with("libnvdla_compiler.so: cannot open"), "{said}");

        let passwd = board.root().join("etc/passwd");
        fs::write(&passwd, fs::read_to_string(&passwd).unwrap().replace("/home/jetson", "/home/a b"))
            .unwrap();
        fs::create_dir(board.home()).unwrap();
        fs::write(board.home().join(".profile"), "printf noise").unwrap();
        assert_eq!(say(&board, "echo \"$HOME\"; pwd"), "noise/home/a b\n/home/a b");
    }

    #[test]
    fn a_job_outlives_its_connection_but_not_a_power_cut() {
        let Some(board) = Board::start("bare") else { return };
        let pid = say(&board, "echo kept >file; setsid sleep 60 </dev/null >/dev/null 2>&1 & echo $!");
        let alive = || fs::read_link(format!("/proc/{pid}/root")).is_ok();
        assert!(alive());
        assert!(say(&board, "df -Pk .").ends_with("% /"));
        board.power_off();
        assert!(!alive());
        assert_eq!(board.ssh("true").status.code(), Some(255));
        board.power_on();
        assert_eq!(say(&board, "cat file"), "kept");
    }
}
