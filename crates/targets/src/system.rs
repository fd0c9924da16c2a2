//! The facts about one machine.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::tables::{Board, JetPack, boards, jetpacks, numbers};

/// What [`crate::PROBE`] found. A fact that it could not get is `None` or empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct System {
    /// `uname -s`.
    pub os: String,
    /// `uname -m`.
    pub arch: String,
    /// The machine's name.
    pub host: String,
    /// The user's name.
    pub user: String,
    /// The groups of this login.
    pub groups: Vec<String>,
    /// Those of the groups that the user's service manager lacks, since it started before the user joined them.
    pub groups_unknown_to_services: Vec<String>,
    /// `$HOME`.
    pub home: String,
    /// `$PATH`.
    pub path: String,
    /// `$JRUN_HOME`.
    pub jrun_home: Option<String>,
    /// Where `jrun` is on `PATH`.
    pub jrun: Option<String>,
    /// glibc's version.
    pub glibc: Option<String>,
    /// The L4T release, such as `32.7.1`.
    pub l4t: Option<String>,
    /// The device tree's `model`.
    pub model: Option<String>,
    /// The device tree's `compatible`.
    pub compatible: Vec<String>,
    /// All memory, in bytes.
    pub memory_total: Option<u64>,
    /// The bytes that programs can still take without swapping.
    pub memory_available: Option<u64>,
    /// The bytes of swap on a disk.
    pub swap: Option<u64>,
    /// The bytes of swap in compressed memory.
    pub zram: Option<u64>,
    /// The free bytes where the store is or will be.
    pub disk_free: Option<u64>,
    /// The machine's time, in Unix seconds.
    pub clock: Option<u64>,
    /// The name of the `nvpmodel` mode in force.
    pub power_mode: Option<String>,
    /// Every `nvpmodel` mode, with its ID.
    pub power_modes: Vec<(u32, String)>,
    /// The GPU's clock rate now.
    pub gpu_clock_hz: Option<u64>,
    /// The hottest thermal zone.
    pub temperature_c: Option<f64>,
    /// Whether PCI has an NVIDIA display or 3D controller.
    pub pci_gpu: bool,
    /// The GPU device nodes that exist.
    pub nodes: Vec<Node>,
    /// The CUDA toolkit's version.
    pub cuda_toolkit: Option<String>,
    /// The version in cuDNN's header.
    pub cudnn_header: Option<String>,
    /// The version in TensorRT's header.
    pub tensorrt_header: Option<String>,
    /// The versions of the NVIDIA packages that dpkg has installed, by name.
    pub packages: BTreeMap<String, String>,
    /// NVIDIA's libraries in the usual folders.
    pub libraries: Vec<LibraryFile>,
    /// The file names of a Jetson's GStreamer plugins.
    pub plugins: Vec<String>,
}

/// A device node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// Such as `/dev/nvmap`.
    pub path: String,
    /// The group that owns it.
    pub group: String,
    /// Whether this user may open it.
    pub open: bool,
}

/// A shared library, or a link to one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LibraryFile {
    /// Its whole path.
    pub path: String,
    /// Whether it is a placeholder of no bytes.
    pub empty: bool,
}

impl System {
    /// Whether it runs L4T or has a Tegra chip.
    pub fn is_jetson(&self) -> bool {
        self.l4t.is_some() || self.compatible.iter().any(|entry| entry.starts_with("nvidia,tegra"))
    }

    /// Whether it is a Jetson, or has NVIDIA device nodes or an NVIDIA GPU on PCI.
    pub fn has_nvidia_gpu(&self) -> bool {
        self.is_jetson() || self.pci_gpu || self.nodes.iter().any(|node| node.path.starts_with("/dev/nv"))
    }

    /// The board's name in the table, or else the device tree's model.
    pub fn board(&self) -> Option<String> {
        self.listed_board().map(|board| board.name.clone()).or_else(|| self.model.clone())
    }

    /// The JetPack version, unless the table lacks this L4T release.
    pub fn jetpack(&self) -> Option<String> {
        self.listed_jetpack().map(|row| row.version.clone())
    }

    /// The row of the table of boards whose module the device tree names, if there is one.
    pub(crate) fn listed_board(&self) -> Option<&'static Board> {
        let marked = |module: &String| self.compatible.iter().any(|entry| entry.contains(module));
        boards().iter().find(|board| board.modules.iter().any(marked))
    }

    /// The row of the table of JetPacks that has this machine's L4T release, if there is one.
    pub(crate) fn listed_jetpack(&self) -> Option<&'static JetPack> {
        let l4t = self.l4t.as_ref()?;
        jetpacks().iter().find(|row| row.l4t.contains(l4t))
    }

    /// The `32` of L4T 32.7.1.
    pub(crate) fn l4t_major(&self) -> Option<u32> {
        numbers(self.l4t.as_ref()?).first().copied()
    }
}
