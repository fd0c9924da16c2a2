//! The checks of `verify` that need only the facts from the shell probe.
//!
//! Each `check_*` method that returns an `Option` gives `None` if the probe did not report the fact that it needs.

use report::{bytes, count};
use serde::{Deserialize, Serialize};

use crate::system::System;
use crate::tables::numbers;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// How a check went, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It does not apply, or its fact is unknown.
    Skip,
    /// All is well.
    Pass,
    /// The machine works, but not as well as it could.
    Warn,
    /// A deployment would fail.
    Fail,
}

/// One line of `verify`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    /// A stable name.
    pub id: String,
    /// The verdict.
    pub status: Status,
    /// What was found.
    pub detail: String,
    /// How to mend it.
    pub fix: Option<String>,
}

/// A check without its ID: the status, what was found, and the fix.
struct Verdict(Status, String, Option<String>);

fn pass(detail: impl Into<String>) -> Verdict {
    Verdict(Status::Pass, detail.into(), None)
}

fn skip(detail: &str) -> Verdict {
    Verdict(Status::Skip, detail.into(), None)
}

fn warn(detail: impl Into<String>, fix: impl Into<String>) -> Verdict {
    Verdict(Status::Warn, detail.into(), Some(fix.into()))
}

fn fail(detail: impl Into<String>, fix: impl Into<String>) -> Verdict {
    Verdict(Status::Fail, detail.into(), Some(fix.into()))
}

impl System {
    /// The checks that need no library loaded. `now` is the host's time in Unix seconds, if there is a host.
    pub fn checks(&self, now: Option<u64>) -> Vec<Check> {
        let on_jetson = |verdict| if self.is_jetson() { verdict } else { Some(skip("not a Jetson")) };
        let verdicts = [
            ("board", self.check_board()),
            ("l4t", on_jetson(self.check_l4t())),
            ("glibc", self.check_glibc()),
            ("memory", self.check_memory()),
            ("swap", on_jetson(self.check_swap())),
            ("disk", self.check_disk()),
            ("clock", self.check_clock(now)),
            ("power", on_jetson(self.check_power())),
            ("temperature", on_jetson(self.check_temperature())),
            ("device-nodes", Some(self.check_nodes())),
            ("groups", on_jetson(self.check_groups())),
            ("video", on_jetson(Some(self.check_video()))),
            ("path", self.check_path()),
        ];
        let check = |(id, verdict): (&str, Option<Verdict>)| {
            let Verdict(status, detail, fix) = verdict.unwrap_or_else(|| skip("not reported"));
            Check { id: id.to_owned(), status, detail, fix }
        };
        verdicts.into_iter().map(check).collect()
    }

    /// Names the machine, and never fails. `None` if the probe reported nothing about it.
    fn check_board(&self) -> Option<Verdict> {
        Some(pass(match (self.listed_board(), self.is_jetson()) {
            (Some(board), _) => {
                format!("{}, compute capability {}.{}", board.name, board.sm / 10, board.sm % 10)
            }
            (None, true) => format!("{} (not a listed board)", self.model.as_deref().unwrap_or("a Jetson")),
            (None, false) if self.os.is_empty() => return None,
            (None, false) => format!("{} on {}, not a Jetson", self.os, self.arch),
        }))
    }

    /// Names the L4T release and its JetPack, and never fails. `None` if the release is unknown.
    fn check_l4t(&self) -> Option<Verdict> {
        let l4t = self.l4t.as_ref()?;
        Some(pass(match self.jetpack() {
            Some(jetpack) => format!("L4T {l4t}, JetPack {jetpack}"),
            None => format!("L4T {l4t} (not a listed release; its libraries decide)"),
        }))
    }

    /// Fails if glibc is older than the runner needs. `None` if its version is unknown.
    fn check_glibc(&self) -> Option<Verdict> {
        let glibc = self.glibc.as_ref()?;
        Some(match numbers(glibc) < vec![2, 17] {
            true => fail(format!("glibc {glibc}; the runner needs 2.17"), "install a newer system"),
            false => pass(format!("glibc {glibc}")),
        })
    }

    /// Warns if less than 1 GiB of memory is available. `None` if the amount is unknown.
    fn check_memory(&self) -> Option<Verdict> {
        let available = self.memory_available?;
        let total = self.memory_total.map(|total| format!(" of {}", bytes(total))).unwrap_or_default();
        let detail = format!("{}{total} available", bytes(available));
        Some(match available < GIB {
            true => warn(
                detail + "; an engine build may be killed",
                "stop other programs, and the desktop: `sudo systemctl isolate multi-user.target`",
            ),
            false => pass(detail),
        })
    }

    /// Warns if a board with less than 5 GiB of memory has no swap on disk. `None` if the sizes are unknown.
    fn check_swap(&self) -> Option<Verdict> {
        let disk = self.swap?;
        let zram = self.zram?;
        let detail = match (disk, zram) {
            (0, 0) => "none".to_owned(),
            (0, _) => format!("only zram ({})", bytes(zram)),
            (_, 0) => format!("{} on disk", bytes(disk)),
            _ => format!("{} on disk, {} of zram", bytes(disk), bytes(zram)),
        };
        Some(match disk == 0 && self.memory_total? < 5 * GIB {
            true => warn(
                detail + "; building a large model may run out of memory",
                "run `sudo fallocate -l 4G /swapfile && sudo chmod 600 /swapfile && sudo mkswap /swapfile \
                 && sudo swapon /swapfile`",
            ),
            false => pass(detail),
        })
    }

    /// Warns or fails if the store's disk is nearly full. `None` if the free space is unknown.
    fn check_disk(&self) -> Option<Verdict> {
        let free = self.disk_free?;
        let detail = format!("{} free", bytes(free));
        let fix = "free some space (`sudo apt clean`), or set `JRUN_HOME` to a folder on a larger disk";
        Some(match free {
            _ if free < 32 * MIB => fail(detail, fix),
            _ if free < 512 * MIB => warn(detail, fix),
            _ => pass(detail),
        })
    }

    /// Warns if the board's clock is five minutes or more from `now`, the host's Unix time.
    /// With no `now`, warns only if the clock was never set. `None` if the board's time is unknown.
    fn check_clock(&self, now: Option<u64>) -> Option<Verdict> {
        const YEAR_2020: u64 = 1_577_836_800;
        let clock = self.clock?;
        let Some(now) = now else {
            let unset =
                || warn("not set; deployments do not depend on it", "run `sudo timedatectl set-ntp true`");
            return Some(if clock < YEAR_2020 { unset() } else { pass("set") });
        };
        let (amount, unit) = match clock.abs_diff(now) {
            ..300 => return Some(pass("agrees with the host's")),
            seconds @ ..7200 => (seconds / 60, "minute"),
            seconds @ ..172_800 => (seconds / 3600, "hour"),
            seconds => (seconds / 86_400, "day"),
        };
        let side = if clock < now { "behind" } else { "ahead of" };
        Some(warn(
            format!("{} {side} the host's; deployments do not depend on it", count(amount as usize, unit)),
            format!("run `sudo date -s @{now}`, or `sudo timedatectl set-ntp true` if it has a network"),
        ))
    }

    /// Warns if another `nvpmodel` mode has a higher power budget. `None` if the current mode is unknown.
    fn check_power(&self) -> Option<Verdict> {
        // The power budget in a mode's name, such as `MODE_15W_6CORE`. MAXN has no limit.
        let watts = |name: &str| match name.contains("MAXN") {
            true => Some(u32::MAX),
            false => name.split('_').find_map(|part| part.strip_suffix('W')?.parse().ok()),
        };
        let mode = self.power_mode.as_ref()?;
        let clock =
            self.gpu_clock_hz.map(|hz| format!(", GPU at {} MHz", hz / 1_000_000)).unwrap_or_default();
        Some(match self.power_modes.iter().max_by_key(|(_, name)| watts(name)) {
            Some((id, best)) if watts(mode).is_some() && watts(mode) < watts(best) => warn(
                format!("{mode}{clock}; {best} is faster"),
                format!(
                    "if the power supply allows, run `sudo nvpmodel -m {id}`; an Orin may then tune each model again"
                ),
            ),
            _ => pass(format!("{mode}{clock}")),
        })
    }

    /// Warns if the hottest thermal zone is at 85 °C or more. `None` if no temperature was reported.
    fn check_temperature(&self) -> Option<Verdict> {
        let degrees = self.temperature_c?;
        Some(match degrees >= 85.0 {
            true => {
                warn(format!("{degrees:.1} C; the board slows down when hot"), "check the fan and heat sink")
            }
            false => pass(format!("{degrees:.1} C")),
        })
    }

    /// Fails if the GPU's device nodes are missing, or this user may not open them.
    fn check_nodes(&self) -> Verdict {
        match (self.access_problem(), self.gpu_nodes().count()) {
            (Some((problem, fix)), _) => fail(problem, fix),
            (None, 0) => skip("no NVIDIA device nodes"),
            (None, nodes) => pass(format!("`{}` can open {}", self.user, count(nodes, "GPU node"))),
        }
    }

    /// Fails if the user lacks a group that a GPU node needs, and warns if only the user's services lack it.
    /// `None` if the user's groups are unknown.
    fn check_groups(&self) -> Option<Verdict> {
        if self.groups.is_empty() {
            return None;
        }
        let member = |group: &str| self.groups.iter().any(|joined| joined == group);
        let closed = self.gpu_nodes().filter(|node| !node.open).map(|node| node.group.as_str());
        let mut lacking: Vec<&str> = closed.filter(|&group| group != "root" && !member(group)).collect();
        lacking.sort_unstable();
        lacking.dedup();
        let gpu_groups: Vec<&str> = ["video", "render"].into_iter().filter(|group| member(group)).collect();
        let is_needed = |group: &&String| self.gpu_nodes().any(|node| node.group == **group);
        let unknown = self.groups_unknown_to_services.iter().find(is_needed);
        if let (Some(group), []) = (unknown, &lacking[..]) {
            let detail = format!(
                "`{}` is in {group}, but its services are not: their manager started before that",
                self.user
            );
            return Some(warn(detail, "reboot the board"));
        }
        Some(match (&lacking[..], &gpu_groups[..]) {
            ([], []) => pass(format!("`{}` needs no further group", self.user)),
            ([], _) => pass(format!("`{}` is in {}", self.user, gpu_groups.join(" and "))),
            _ => fail(format!("`{}` is not in {}", self.user, lacking.join(" or ")), self.join(&lacking)),
        })
    }

    /// Warns if GStreamer lacks an element that CSI cameras or the hardware decoder need.
    fn check_video(&self) -> Verdict {
        // Each element, its plugin, and the package that has it.
        const ELEMENTS: [[&str; 3]; 4] = [
            ["nvvidconv", "libgstnvvidconv.so", "nvidia-l4t-gstreamer"],
            ["nvv4l2decoder", "libgstnvvideo4linux2.so", "nvidia-l4t-gstreamer"],
            ["nvarguscamerasrc", "libgstnvarguscamerasrc.so", "nvidia-l4t-gstreamer"],
            ["h264parse", "libgstvideoparsersbad.so", "gstreamer1.0-plugins-bad"],
        ];
        let missing =
            ELEMENTS.iter().filter(|[_, file, _]| !self.plugins.iter().any(|plugin| plugin == file));
        let (elements, mut packages): (Vec<&str>, Vec<&str>) =
            missing.map(|[element, _, package]| (element, package)).unzip();
        packages.dedup();
        if elements.is_empty() {
            return pass(format!("GStreamer has {}", ELEMENTS.map(|[element, ..]| element).join(", ")));
        }
        warn(
            format!(
                "GStreamer lacks {}, which CSI cameras or the hardware decoder need",
                elements.join(", ")
            ),
            format!("for video, run `sudo apt-get install {}`", packages.join(" ")),
        )
    }

    /// Warns if the shell would not find `jrun` after a push. `None` if `PATH` is unknown.
    fn check_path(&self) -> Option<Verdict> {
        if let Some(jrun) = &self.jrun {
            return Some(pass(format!("jrun is {jrun}")));
        }
        if self.jrun_home.is_some() {
            return Some(skip("`JRUN_HOME` is set, so no link to jrun is made"));
        }
        let folder = format!("{}/.local/bin", self.home.trim_end_matches('/'));
        Some(match self.path.split(':').any(|entry| entry.trim_end_matches('/') == folder) {
            true => pass("~/.local/bin, where a push links jrun, is on PATH"),
            false if self.path.is_empty() => return None,
            false => warn(
                "~/.local/bin, where a push links jrun, is not on this shell's PATH",
                "call it as `~/.local/bin/jrun`, or put `export PATH=\"$HOME/.local/bin:$PATH\"` on the first \
                 line of ~/.bashrc",
            ),
        })
    }
}
