//! Whether this user may use the GPU.

use report::shell_word;

use crate::system::{Node, System};

impl System {
    /// The device nodes that CUDA opens. It needs the DRM render node only from JetPack 6 (L4T 36) on.
    pub(crate) fn gpu_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.path.starts_with("/dev/nv") || self.l4t_major() >= Some(36))
    }

    /// What keeps this user from the GPU's device nodes, and the fix.
    pub fn access_problem(&self) -> Option<(String, String)> {
        self.closed_nodes().or_else(|| self.missing_nodes())
    }

    /// The advice that adds this user to `groups`.
    pub(crate) fn join(&self, groups: &[&str]) -> String {
        let groups = shell_word(&groups.join(","));
        let user = shell_word(&self.user);
        format!(
            "run `sudo usermod -aG {groups} {user}`, then log in again; a service gets the group only after a reboot"
        )
    }

    /// The problem and its fix, if there are GPU nodes that this user may not open.
    fn closed_nodes(&self) -> Option<(String, String)> {
        let closed: Vec<&Node> = self.gpu_nodes().filter(|node| !node.open).collect();
        let first = closed.first()?;
        let others = match closed.len() - 1 {
            0 => String::new(),
            more => format!(" and {}", report::count(more, "other GPU node")),
        };
        let problem = format!("`{}` cannot open {} (group `{}`){others}", self.user, first.path, first.group);

        let mut groups: Vec<&str> = closed.iter().map(|node| node.group.as_str()).collect();
        groups.sort_unstable();
        groups.dedup();
        let paths = closed.iter().map(|node| shell_word(&node.path)).collect::<Vec<_>>().join(" ");
        let fix = if groups.contains(&"root") {
            format!("run `sudo chgrp video {paths} && sudo chmod g+rw {paths}`; {}", self.join(&["video"]))
        } else if groups.iter().all(|group| self.groups.iter().any(|joined| joined == group)) {
            let join = self.join(&groups);
            format!("run `sudo chmod g+rw {paths}`; if the group is lost at the next login, {join}")
        } else {
            self.join(&groups)
        };
        Some((problem, fix))
    }

    /// The problem and its fix, if a Jetson has no GPU control node.
    fn missing_nodes(&self) -> Option<(String, String)> {
        let controls = ["/dev/nvhost-ctrl-gpu", "/dev/nvgpu/igpu0/ctrl", "/dev/nvidiactl"];
        if !self.is_jetson() || self.nodes.iter().any(|node| controls.contains(&node.path.as_str())) {
            return None;
        }
        let thor = self.compatible.iter().any(|entry| entry.contains("tegra26"));
        let (node, module) = if thor { (controls[2], "nvidia") } else { (controls[0], "nvgpu") };
        Some((
            format!("{node} is missing, so the GPU's kernel driver is not running"),
            format!("run `sudo modprobe {module}` or reboot; start a container with `--runtime nvidia`"),
        ))
    }
}
