//! Our bindings against what NVIDIA's real libraries export and report.

use std::collections::HashSet;
use std::process::Command;

use jdeploy_nvidia::{cudnn, driver};

fn facts(file: &str) -> String {
    std::fs::read_to_string(testkit::checkout("tests/data/facts").join(file)).unwrap()
}

#[test]
fn every_cudnn_has_the_functions_that_we_call() {
    let table = facts("cudnn-symbols.tsv");
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split('\t').collect()).collect();
    let lacking = |symbol: &str| -> Vec<&str> {
        let row = rows.iter().find(|row| row[0] == symbol).unwrap_or_else(|| panic!("no cuDNN has {symbol}"));
        (1..rows[0].len())
            .filter(|&column| row.get(column) != Some(&"y"))
            .map(|column| rows[0][column])
            .collect()
    };
    for symbol in cudnn::SYMBOLS {
        assert_eq!(lacking(symbol), [""; 0], "these versions lack {symbol}");
    }
    let removed = "cudnnGetConvolutionForwardAlgorithm";
    assert_eq!(lacking(removed).len(), rows[0].len() - 2, "only cuDNN 7 has it");
    assert!(!cudnn::SYMBOLS.contains(&removed));
}

#[test]
fn cuda_10_2_has_the_driver_functions_that_we_call() {
    let list = facts("cuda-10.2-driver-symbols.txt");
    let known: HashSet<&str> = list.lines().collect();
    let missing: Vec<&str> = driver::symbols().into_iter().filter(|symbol| !known.contains(symbol)).collect();
    assert_eq!(missing, [""; 0]);
}

/// The loader reads its path when a process starts, so the test runs again in a child.
#[test]
fn real_cudnn_reports_its_version() {
    if let Ok(major) = std::env::var("EXPECTED_CUDNN") {
        let cudnn = cudnn::Cudnn::find().unwrap();
        let version = cudnn.version();
        assert!(version.0.to_string() == major && (1..50).contains(&version.1), "{version}");
        assert!(cudnn.file().starts_with(std::env::var_os("NVIDIA_CUDNN").unwrap()));
        // The folder holds no convolutions, and a call that needs them would abort.
        let error = cudnn.open_parts().unwrap_err();
        assert!(error.message.contains("libcudnn_") && error.message.contains("missing"), "{error}");
        return;
    }
    for major in ["8", "9"] {
        let Some(folder) = testkit::tool(&format!("cudnn-{major}"), "cuda") else { return };
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "real_cudnn_reports_its_version"]).env("EXPECTED_CUDNN", major);
        let output = testkit::run(child.env("NVIDIA_CUDNN", &folder).env("LD_LIBRARY_PATH", &folder));
        assert!(output.contains("1 passed"), "{output}");
    }
}
