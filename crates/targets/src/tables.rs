//! The tables of boards and JetPack releases in `targets/`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A JetPack release and the libraries that it ships.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JetPack {
    /// Such as `4.6.1`.
    pub version: String,
    /// The L4T releases that belong to it, such as `32.7.1`.
    pub l4t: Vec<String>,
    /// The CUDA toolkit's version.
    pub cuda: String,
    /// cuDNN's version.
    pub cudnn: String,
    /// TensorRT's version.
    pub tensorrt: String,
}

/// A Jetson module.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    /// Such as `Jetson Orin Nano`.
    pub name: String,
    /// Its chip, such as `tegra234`.
    pub soc: String,
    /// Part numbers and code names, any of which marks it in the device tree.
    pub modules: Vec<String>,
    /// The compute capability, times ten.
    pub sm: u32,
}

/// The rows of the array of tables `name`, which must be all that the embedded TOML `text` holds.
pub(crate) fn rows<T: DeserializeOwned>(text: &str, name: &str) -> Vec<T> {
    let mut file: BTreeMap<String, Vec<T>> = toml::from_str(text).expect("tests read every embedded table");
    let rows = file.remove(name).expect("a file holds its own table");
    assert!(file.is_empty(), "a file holds no other table");
    rows
}

/// Every JetPack release from 4.3 on, oldest first.
pub fn jetpacks() -> &'static [JetPack] {
    static ROWS: LazyLock<Vec<JetPack>> =
        LazyLock::new(|| rows(include_str!("../../../targets/jetpacks.toml"), "jetpack"));
    &ROWS
}

/// The release with exactly this version, such as `5.1`, or else the newest of a line, such as `6`.
pub fn jetpack(version: &str) -> Option<&'static JetPack> {
    let version = version.trim();
    let line = format!("{version}.");
    let exact = |row: &&JetPack| row.version == version || format!("{}.0", row.version) == version;
    jetpacks().iter().find(exact).or_else(|| jetpacks().iter().rfind(|row| row.version.starts_with(&line)))
}

/// Every known module, from Nano to Thor.
pub fn boards() -> &'static [Board] {
    static ROWS: LazyLock<Vec<Board>> =
        LazyLock::new(|| rows(include_str!("../../../targets/boards.toml"), "board"));
    &ROWS
}

/// The leading numbers of a version, such as `[8, 2, 1]` for `8.2.1-ga`. Comparing the lists compares the versions.
pub(crate) fn numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::System;

    #[test]
    fn every_release_is_newer_than_the_last_and_is_found_by_its_l4t() {
        for pair in jetpacks().windows(2) {
            let [old, new] = [&pair[0], &pair[1]].map(|row| {
                [&row.version, &row.l4t[0], &row.cuda, &row.cudnn, &row.tensorrt].map(|v| numbers(v))
            });
            assert!(old[0] < new[0] && old[1] < new[1], "{pair:?}");
            assert!(old.iter().zip(&new).all(|(old, new)| old <= new), "{pair:?}");
        }
        for row in jetpacks() {
            assert_eq!(jetpack(&row.version).unwrap().version, row.version);
            for version in row.l4t.iter().chain([&row.cudnn, &row.tensorrt]) {
                assert_eq!(numbers(version).len(), 3, "{row:?}");
            }
            for l4t in &row.l4t {
                let system = System { l4t: Some(l4t.clone()), ..System::default() };
                assert_eq!(system.jetpack().as_ref(), Some(&row.version));
            }
        }
    }

    #[test]
    fn a_line_means_its_newest_release() {
        let found =
            ["4", "4.6", "6", "6.2.0", "4.2", "", "six"].map(|name| jetpack(name).map(|row| &*row.version));
        assert_eq!(found, [Some("4.6.6"), Some("4.6"), Some("6.2.2"), Some("6.2"), None, None, None]);
    }

    #[test]
    fn every_board_is_found_by_each_of_its_modules() {
        for board in boards() {
            assert!(
                boards().iter().all(|other| (other.soc == board.soc) == (other.sm == board.sm)),
                "{board:?}"
            );
            for module in &board.modules {
                let compatible = vec![format!("nvidia,{module}"), format!("nvidia,{}", board.soc)];
                assert_eq!(System { compatible, ..System::default() }.board().as_ref(), Some(&board.name));
            }
        }
    }
}
