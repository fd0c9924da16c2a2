//! Stand-ins for TensorRT, on the emulated GPU. `tests/fakes/tensorrt/README.md` lists their variables.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::emulator::Emulator;

/// A table of the vtable slot of each TensorRT method, with a column for each major version.
const SLOTS: &str = include_str!("../../../tests/data/facts/tensorrt-slots.tsv");

/// A copy of `emulator` whose `NVIDIA_TENSORRT` names a stand-in TensorRT of this `major` version: 7, 8, 10 or 11.
pub fn install(emulator: &Emulator, major: u32) -> Emulator {
    emulator.with("NVIDIA_TENSORRT", folder(emulator, major))
}

/// The folder with the stand-in libraries for TensorRT `major`. They are built once, into the target folder.
pub fn folder(emulator: &Emulator, major: u32) -> PathBuf {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let root = crate::checkout("").join(target).join("tensorrt");
    fs::create_dir_all(&root).unwrap();
    let lock = fs::File::create(root.join(format!("{major}.lock"))).unwrap();
    lock.lock().unwrap();

    let source = |name: &str| crate::checkout("tests/fakes/tensorrt").join(name);
    let mut hasher = DefaultHasher::new();
    (include_str!("tensorrt.rs"), SLOTS).hash(&mut hasher);
    for name in ["model.h", "model.cpp", "objects.h", "nvinfer.cpp", "parts.cpp", "../emulator/common.h"] {
        fs::read(source(name)).unwrap().hash(&mut hasher);
    }
    let folder = root.join(format!("{major}-{:016x}", hasher.finish()));
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        fs::create_dir_all(&partial).unwrap();
        fs::write(partial.join("slots.inc"), slots(major)).unwrap();
        let link = |name: &str, inputs: &[PathBuf]| {
            let soname = format!("{name}.so.{major}");
            let mut command = Command::new("g++");
            command.current_dir(&partial).args("-shared -fPIC -std=gnu++20 -Wall -mf16c -I.".split(' '));
            command.args([format!("-DMAJOR={major}"), format!("-Wl,-soname,{soname},-rpath,$ORIGIN")]);
            crate::run(command.args(["-o", &soname]).args(inputs));
            partial.join(soname)
        };
        let driver = emulator.folder().join("libcuda.so.1");
        let core = link("libnvinfer", &[source("nvinfer.cpp"), source("model.cpp"), driver]);
        for name in ["libnvonnxparser", "libnvinfer_plugin"] {
            link(name, &[source("parts.cpp"), core.clone()]);
        }
        fs::rename(partial, &folder).unwrap();
    }
    folder
}

/// The calls that the stand-in TensorRT logged to `file`, which `EMULATOR_TENSORRT_CALLS` named.
/// Each is a line such as `setFlag 0` or `build`.
pub fn calls(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

/// How many TensorRT objects the logged `calls` made and did not free.
pub fn live(calls: &[String]) -> usize {
    let count = |verb| calls.iter().filter(|call| call.starts_with(verb)).count();
    count("new ") - count("free ")
}

/// C++ initialisers that give the vtable slot of each method that every minor version of TensorRT `major` has.
/// A method whose cell in [`SLOTS`] is not a plain number, such as `47 (from 8.4)`, is left out.
fn slots(major: u32) -> String {
    let mut rows = SLOTS.lines().map(|line| line.split('\t').collect::<Vec<_>>());
    let column = rows.next().and_then(|names| names.iter().position(|name| name.parse() == Ok(major)));
    let column = column.expect("the table of slots has this major");
    let entry = |row: Vec<&str>| {
        Some(format!("{{\"{}.{}\", {}}},\n", row[0], row[1], row[column].parse::<u32>().ok()?))
    };
    rows.filter_map(entry).collect()
}
