//! The Python module, the C header and the ROS 2 package, which a push leaves in the store.

use std::path::PathBuf;

use super::files::{replace, sync};
use super::{Locked, Store};

/// Expands each `"folder in clients/" => "folder in the store": [names]` to (path in the store, text) pairs.
macro_rules! files {
    ($($from:literal => $to:literal: [$($name:literal),+]),+) => {
        &[$($((concat!($to, $name), include_str!(concat!("../../../../clients/", $from, $name)))),+),+]
    };
}

const FILES: &[(&str, &str)] = files![
    "python/jrun/" => "python/jrun/": ["_arrays.py", "_errors.py", "_frames.py", "_memory.py", "_connection.py", "_answer.py", "_session.py", "__init__.py", "py.typed"],
    "c/" => "include/": ["jrun.h"],
    "ros2/" => "ros2/": [
        "package.xml", "setup.py", "setup.cfg", "resource/jrun_ros", "launch/jrun.launch.py",
        "config/large_frames.xml",
        "jrun_ros/__init__.py", "jrun_ros/images.py", "jrun_ros/vision.py", "jrun_ros/topics.py",
        "jrun_ros/node.py"
    ]
];

impl Store {
    /// The folder that Python imports `jrun` from.
    pub fn python(&self) -> PathBuf {
        self.root.join("python")
    }
}

impl Locked {
    /// Writes each of [`FILES`] that is missing from the store, damaged or of another version.
    pub(super) fn publish_clients(&self) -> std::io::Result<()> {
        for (name, text) in FILES {
            let path = self.root.join(name);
            if !std::fs::read(&path).is_ok_and(|bytes| bytes == text.as_bytes()) {
                replace(&path, |next| fs_err::write(next, text).and_then(|()| sync(next)))?;
            }
        }
        Ok(())
    }
}
