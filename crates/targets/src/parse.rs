//! Reads the probe's output.

use std::collections::BTreeMap;

use crate::system::{LibraryFile, Node, System};

/// The lines under each `@@ name`, without the blank ones.
struct Sections<'a>(BTreeMap<&'a str, Vec<&'a str>>);

impl<'a> Sections<'a> {
    fn new(output: &'a str) -> Self {
        let mut sections = BTreeMap::<_, Vec<_>>::new();
        let mut current = "";
        for line in output.lines().map(|line| line.trim_end_matches('\0')).filter(|line| !line.is_empty()) {
            match line.strip_prefix("@@ ") {
                Some(name) => current = name,
                None => sections.entry(current).or_default().push(line),
            }
        }
        Self(sections)
    }

    fn lines(&self, name: &str) -> &[&'a str] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// The first line of the section `name`; `None` if the section is empty or absent.
    fn text(&self, name: &str) -> Option<String> {
        self.lines(name).first().map(|line| (*line).to_owned())
    }

    /// Each line of the section `name`, split into words.
    fn rows(&self, name: &str) -> impl Iterator<Item = Vec<&'a str>> {
        self.lines(name).iter().map(|line| line.split_whitespace().collect())
    }

    /// The word after the first `key` in a section.
    fn after(&self, name: &str, key: &str) -> Option<&'a str> {
        self.lines(name).iter().find_map(|line| word_after(line, key))
    }
}

/// The first word after `key` in `line`. Spaces, tabs, commas, quotes, colons and `>` separate words.
fn word_after<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_once(key)?.1.split([' ', '\t', ',', '"', ':', '>']).find(|word| !word.is_empty())
}

/// Parses a number of KiB, and gives it in bytes.
fn kibibytes(word: &str) -> Option<u64> {
    word.parse::<u64>().ok()?.checked_mul(1024)
}

impl System {
    /// Reads what [`crate::PROBE`] printed. Text before it is ignored.
    pub fn parse(output: &str) -> Self {
        let facts = Sections::new(output);
        let uname = facts.text("uname").unwrap_or_default();
        let (os, arch) = uname.split_once(' ').unwrap_or_default();
        let (user, groups) = identity(&facts.text("id").unwrap_or_default());
        let packages = packages(facts.lines("packages"));
        let core = || Some(packages.get("nvidia-l4t-core")?.split('-').next()?.to_owned());
        let (power_mode, power_modes) = power(&facts);
        let cuda = facts.after("cuda_json", "\"version\"").or(facts.after("cuda_text", "Version"));
        let library = |line: &&str| {
            let (state, path) = line.split_once(' ')?;
            Some(LibraryFile { path: path.to_owned(), empty: state == "empty" })
        };
        Self {
            os: os.to_owned(),
            arch: arch.to_owned(),
            host: facts.text("host").unwrap_or_default(),
            user,
            groups,
            groups_unknown_to_services: unknown_to_services(&facts),
            home: facts.text("home").unwrap_or_default(),
            path: facts.text("path").unwrap_or_default(),
            jrun_home: facts.text("jrun_home"),
            jrun: facts.text("jrun"),
            glibc: facts.after("glibc", "glibc").map(str::to_owned),
            l4t: release(&facts).or_else(core),
            model: facts.text("model"),
            compatible: facts.lines("compatible").iter().map(|line| (*line).to_owned()).collect(),
            memory_total: facts.after("meminfo", "MemTotal").and_then(kibibytes),
            memory_available: facts.after("meminfo", "MemAvailable").and_then(kibibytes),
            swap: swap(&facts, false),
            zram: swap(&facts, true),
            disk_free: facts.rows("disk").nth(1).and_then(|row| disk_free(&row)),
            clock: facts.text("clock").and_then(|text| text.parse().ok()),
            power_mode,
            power_modes,
            gpu_clock_hz: facts.text("gpu_clock").and_then(|text| text.parse().ok()),
            temperature_c: temperature(&facts),
            // PCI class 0x03 is that of display and 3D controllers.
            pci_gpu: facts.lines("pci").iter().any(|class| class.starts_with("0x03")),
            nodes: facts.rows("nodes").filter_map(|row| node(&row, facts.lines("closed"))).collect(),
            cuda_toolkit: cuda.map(str::to_owned),
            cudnn_header: header(&facts, ["CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"]),
            tensorrt_header: header(&facts, ["NV_TENSORRT_MAJOR", "NV_TENSORRT_MINOR", "NV_TENSORRT_PATCH"]),
            libraries: facts.lines("libraries").iter().filter_map(library).collect(),
            plugins: facts.lines("plugins").iter().map(|line| (*line).to_owned()).collect(),
            packages,
        }
    }
}

/// The user and the groups in `uid=1000(a) gid=1000(a) groups=44(video),27(sudo)`.
fn identity(id: &str) -> (String, Vec<String>) {
    let names = |key: &str| -> Vec<String> {
        let list = id.split(' ').find_map(|field| field.strip_prefix(key));
        let name = |entry: &str| entry.rsplit('(').next().unwrap_or(entry).trim_end_matches(')').to_owned();
        list.into_iter().flat_map(|list| list.split(',')).map(name).collect()
    };
    let mut groups = [names("gid="), names("groups=")].concat();
    groups.sort();
    groups.dedup();
    (names("uid=").pop().unwrap_or_default(), groups)
}

/// The user's groups that the running `systemd --user` lacks. Empty if none runs.
fn unknown_to_services(facts: &Sections) -> Vec<String> {
    let manager_groups: Vec<&str> = facts.rows("manager").flatten().collect();
    let groups =
        facts.lines("id").iter().flat_map(|id| id.split(' ')).find_map(|field| field.strip_prefix("groups="));
    let numbered =
        groups.into_iter().flat_map(|list| list.split(',')).filter_map(|entry| entry.split_once('('));
    numbered
        .filter(|(number, _)| !manager_groups.is_empty() && !manager_groups.contains(number))
        .map(|(_, name)| name.trim_end_matches(')').to_owned())
        .collect()
}

/// The L4T version in `/etc/nv_tegra_release`.
fn release(facts: &Sections) -> Option<String> {
    let major: u32 = facts.after("release", "# R")?.parse().ok()?;
    Some(format!("{major}.{}", facts.after("release", "REVISION")?))
}

/// The versions of the installed packages in dpkg's status file, which also lists removed ones.
fn packages(lines: &[&str]) -> BTreeMap<String, String> {
    let mut packages = BTreeMap::new();
    let mut name = "";
    let mut installed = false;
    for (key, value) in lines.iter().filter_map(|line| line.split_once(": ")) {
        match key {
            "Package" => (name, installed) = (value, false),
            "Status" => installed = value.ends_with(" installed"),
            "Version" if installed => drop(packages.insert(name.to_owned(), value.to_owned())),
            _ => {}
        }
    }
    packages
}

/// The bytes of swap in zram if `zram` is set, and otherwise those on disk.
fn swap(facts: &Sections, zram: bool) -> Option<u64> {
    facts.text("swaps")?;
    let rows =
        facts.rows("swaps").filter(|row| row.first().is_some_and(|name| name.contains("zram") == zram));
    Some(rows.filter_map(|row| kibibytes(row.get(2)?)).fold(0, u64::saturating_add))
}

/// The free bytes in a row of `df`. They are found before the percentage, since names may hold spaces.
fn disk_free(row: &[&str]) -> Option<u64> {
    row.windows(2).find(|pair| pair[1].ends_with('%')).and_then(|pair| kibibytes(pair[0]))
}

/// The name of the current `nvpmodel` mode, and the ID and name of every mode.
fn power(facts: &Sections) -> (Option<String>, Vec<(u32, String)>) {
    let mode =
        |line: &&str| Some((word_after(line, "ID=")?.parse().ok()?, word_after(line, "NAME=")?.to_owned()));
    let modes: Vec<(u32, String)> = facts.lines("defines").iter().filter_map(mode).collect();
    let id = facts.after("power_status", "pmode").or(facts.after("defines", "DEFAULT="));
    let name =
        |id: u32| modes.iter().find(|mode| mode.0 == id).map_or(format!("mode {id}"), |mode| mode.1.clone());
    (id.and_then(|id| id.parse().ok()).map(name), modes)
}

/// The hottest thermal zone, in Celsius. A PMIC zone always reads 100, and a zone that is off reads -256.
fn temperature(facts: &Sections) -> Option<f64> {
    let zones = facts.rows("temperatures").filter(|row| !row.iter().any(|word| word.starts_with("PMIC")));
    let hottest = zones.filter_map(|row| row.first()?.parse::<i32>().ok()).max()?;
    // The zones report thousandths of a degree.
    (hottest > -100_000).then_some(f64::from(hottest) / 1000.0)
}

/// The device node in a `row` of `ls -l`. `closed` lists the paths that this user may not open.
fn node(row: &[&str], closed: &[&str]) -> Option<Node> {
    let path = row.last()?;
    Some(Node { path: (*path).to_owned(), group: (*row.get(3)?).to_owned(), open: !closed.contains(path) })
}

/// The version that three `macros` of a header define.
/// From TensorRT 10.11 on, each macro expands to a second one, which holds the number.
fn header(facts: &Sections, macros: [&str; 3]) -> Option<String> {
    let value = |name: &str| facts.rows("defines").find(|row| row.get(1) == Some(&name))?.get(2).copied();
    let number = |name| value(name).and_then(|word| value(word).unwrap_or(word).parse::<u32>().ok());
    let [major, minor, patch] = macros.map(number);
    Some(format!("{}.{}.{}", major?, minor?, patch?))
}
