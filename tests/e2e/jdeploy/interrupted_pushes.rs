//! Pushes that are cut at seeded points. After each, the old or the new release gives its right
//! answer, and the next push succeeds.

use std::fs;
use std::process::Command;

use jdeploy_tests::models::{self, CLASSES};
use jdeploy_tests::{Host, Outcome, Peer, binary, tree, wait_for};

use crate::dropped_connections::dropping_after;

#[derive(Clone, Copy, Debug)]
enum Cut {
    DropUplink,
    DropDownlink,
    KillHost,
    KillBoard,
    KillRunner,
    FillDisk,
    LimitFiles,
    DamageUpload,
}

/// Keeps a link open and silent, until the test removes the file `reached`.
pub const HOLD: &str = "touch reached; while [ -e reached ]; do sleep 0.02; done";
const PUSH: &str = "push m.onnx board --backend cpu --runner runner";

/// A board with a live release, and the measures of a whole push to it.
struct Rig {
    host: Host,
    peer: Peer,
    version: u64,
    /// The bytes to the board and from it, and the changes to its file system.
    whole: [u64; 3],
}

impl Rig {
    fn new() -> Option<Self> {
        let host = Host::new();
        let (peer, cc) = (Peer::new(&host, "board")?, testkit::program("cc", "gcc")?);
        let source = testkit::checkout("tests/fakes/disk/faults.c");
        testkit::run(
            Command::new(cc)
                .args(["-shared", "-fPIC", "-o"])
                .args([peer.path("faults.so"), source])
                .arg("-ldl"),
        );
        fs::copy(binary("jrun"), host.path("runner")).unwrap();
        let mut rig = Self { host, peer, version: 0, whole: [0; 3] };
        // From the sixth release on, a push also prunes.
        (0..5).for_each(|_| rig.push_next());
        rig.peer.link("tee up | serve | tee down");
        rig.preload(&format!("FAULT_LOG={}", rig.host.path("changes").display()));
        rig.push_next();
        rig.whole = ["up", "down", "changes"].map(|file| rig.host.path(file).metadata().unwrap().len());
        Some(rig)
    }

    fn write_next(&mut self) {
        self.version += 1;
        models::write(&self.host.path(""), "m", &models::colours(self.version, 32));
    }

    fn push_next(&mut self) {
        self.write_next();
        self.host.jdeploy(PUSH).ok();
    }

    fn preload(&self, variables: &str) {
        self.peer
            .login(&format!("export LD_PRELOAD={} {variables}\nobey", self.peer.path("faults.so").display()));
    }

    /// Plants `cut` at the part `point` of a push that carries `extra` more bytes than usual.
    fn plant(&self, cut: Cut, point: f64, extra: u64) {
        let part = |whole: u64| (point * whole as f64) as u64;
        let (up, change) = (part(self.whole[0] + extra), part(self.whole[2]));
        // Most of what comes back is the probe's answer, and most steps follow that.
        let down = (point.cbrt() * self.whole[1] as f64) as u64;
        match cut {
            Cut::DropUplink => self.peer.link(&dropping_after(up)),
            Cut::DropDownlink => self.peer.link(&format!("serve | stdbuf -o0 head -c {down}")),
            Cut::KillHost => self.peer.link(&format!("serve | {{ stdbuf -o0 head -c {down}; {HOLD}; }}")),
            Cut::KillBoard => self.peer.link(&format!("{{ stdbuf -o0 head -c {up}; {HOLD}; }} | serve")),
            Cut::KillRunner => self.preload(&format!("FAULT=kill FAULT_AT={change}")),
            Cut::FillDisk => self.preload(&format!("FAULT=full FAULT_AT={change}")),
            Cut::LimitFiles => {
                self.peer.login(&format!("trap '' XFSZ; ulimit -f {}; obey", part(32768 + extra) / 512))
            }
            // Scripts and the manifest come first, and are not what hashes guard.
            Cut::DamageUpload => self.peer.login(&format!(
                "{{ stdbuf -o0 head -c {}; head -c 1 | tr '\\0-\\377' '\\1-\\377\\0'; cat; }} | obey",
                8192 + part(28000 + extra)
            )),
        }
    }

    /// Cuts a push of the next version, and says whether that made it fail.
    fn try_cut(&mut self, cut: Cut, point: f64, new_runner: bool) -> bool {
        let old = self.version % CLASSES;
        self.write_next();
        let (new, runner) = (self.version % CLASSES, self.host.path("runner"));
        if new_runner {
            fs::write(&runner, [fs::read(&runner).unwrap(), vec![0]].concat()).unwrap();
        }
        self.plant(cut, point, if new_runner { runner.metadata().unwrap().len() } else { 0 });
        let (mut push, reached) = (self.host.start(PUSH, "log"), self.host.path("reached"));
        wait_for("the cut", || reached.exists() || push.try_wait().unwrap().is_some());
        match cut {
            Cut::KillHost => push.kill().unwrap(),
            Cut::KillBoard => self.peer.power_cut(),
            _ => {}
        }
        wait_for("the push to end", || {
            fs::remove_file(&reached).is_err() && push.try_wait().unwrap().is_some()
        });
        let (status, log) = (push.wait().unwrap(), fs::read_to_string(self.host.path("log")).unwrap());
        println!("{cut:?} at {point:.3}, new runner {new_runner}: {status}\n{log}");
        assert!(
            status.code().is_none_or(|code| code == 0 || code == 1 && log.contains("hint: ")),
            "{status}\n{log}"
        );

        let class = self.peer.segment().class();
        assert!(
            class == new || class == old && !status.success(),
            "{cut:?} at {point}: class {class}\n{log}"
        );
        self.peer.mend();
        self.host.jdeploy(PUSH).ok();
        assert_eq!(self.peer.segment().class(), new, "{cut:?} at {point}");
        drop(fs::remove_file(reached));
        !status.success()
    }
}

/// Takes turns among `cuts`, until each has made its share of pushes fail.
fn endure(cuts: [Cut; 4], seed: u64) {
    let Some(mut rig) = Rig::new() else { return };
    let (mut random, wanted) = (fastrand::Rng::with_seed(seed), testkit::rounds(2, 25));
    for cut in cuts {
        // Steps of the golden ratio spread any number of points evenly.
        let points = std::iter::successors(Some(random.f64()), |point| Some((point + 0.618_034) % 1.0));
        let failed =
            points.take(3 * wanted + 3).filter(|&point| rig.try_cut(cut, point, random.u8(..6) == 0));
        assert_eq!(failed.take(wanted).count(), wanted, "{cut:?} rarely had any effect");
    }
    rig.peer.settle();
    let kept = tree(&rig.peer.store(""));
    assert_eq!(kept.keys().filter(|file| file.ends_with("manifest.json")).count(), 5, "{kept:#?}");
    assert!(!kept.keys().any(|file| file.extension().is_some_and(|end| end == "partial")), "{kept:#?}");
    println!("{} pushes were cut, {wanted} by each of {cuts:?}; the board answered after each", 4 * wanted);
}

#[test]
fn a_push_is_cut_between_the_machines() {
    endure([Cut::DropUplink, Cut::DropDownlink, Cut::KillHost, Cut::DamageUpload], 1);
}

#[test]
fn a_push_is_cut_on_the_board() {
    endure([Cut::KillBoard, Cut::KillRunner, Cut::FillDisk, Cut::LimitFiles], 2);
}

#[test]
fn an_emulated_board_loses_power() {
    let Some((host, board)) = Host::with_board("jetpack-4.6.1") else { return };
    fs::copy(host.path("red.png"), board.home().join("red.png")).unwrap();
    let push = |version| {
        format!("push v{version}.onnx board --name m --backend cpu --runner jrun-aarch64 --verbose")
    };
    let answer = || Outcome::from(board.ssh(".local/bin/jrun segment red.png --json")).class();
    host.jdeploy(&push(0)).ok();
    let steps = ["board: uploading", "board: NVIDIA", "board: preparing", "board: checking"];
    for (version, step) in (1..).zip(steps.iter().cycle().take(testkit::rounds(1, 7))) {
        let mut child = host.start(&push(version), "log");
        wait_for(step, || {
            fs::read_to_string(host.path("log")).unwrap().contains(step)
                || child.try_wait().unwrap().is_some()
        });
        board.power_off();
        let finished = child.wait().unwrap().success();
        board.power_on();
        let class = answer();
        assert!(class == version || class == version - 1 && !finished, "after `{step}`: class {class}");
        host.jdeploy(&push(version)).ok();
        assert_eq!(answer(), version);
    }
}
