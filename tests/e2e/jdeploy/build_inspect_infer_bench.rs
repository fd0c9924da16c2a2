//! The commands around a push: `build`, `inspect`, `infer` and `bench`.

use std::fs;

use graph::{Element, Tensor, npy};
use jdeploy_tests::{Host, binary};
use serde_json::json;

#[test]
fn a_missing_cross_tool_is_named_with_its_command() {
    let host = Host::new();
    // Away from the build folder, no runner lies beside it.
    fs::create_dir(host.path("bin")).unwrap();
    fs::copy(binary("jdeploy"), host.path("bin/jdeploy")).unwrap();
    let build = || host.shell("PATH=$PWD/bin jdeploy build");
    build().fails(&["needs Rust", "rustup.rs", "--runner"]);
    host.stand_in("cargo", "echo cargo 1.94.0");
    host.stand_in("rustc", "echo /no/such/folder");
    build().fails(&["rustup target add aarch64-unknown-linux-gnu"]);
    host.stand_in("rustc", "echo /");
    build().fails(&["cannot install the cross linker", "pip install ziglang"]);
}

#[test]
fn inspect_describes_emits_and_writes_a_card() {
    let host = Host::new();
    host.jdeploy("inspect sample").ok().says(&[
        "segment, 4 classes",
        "JetPack",
        "the faster of cudnn and tensorrt",
        "14.0 million multiply-adds",
    ]);
    host.write("named.toml", "model = 'yolox'");
    host.jdeploy("inspect named.toml").fails(&["no such file", "hint: `yolox` is itself a built-in card"]);
    fs::remove_file(host.path("v2.toml")).unwrap();
    let found = host.jdeploy("inspect v2.onnx --jetpack 4.3 --json").ok().json();
    assert_eq!(found["inputs"][0]["shape"], json!([1, 3, 16, 16]));
    assert_eq!(
        (&found["task"], &found["classes"], &found["guessed"]),
        (&json!("segment"), &json!(8), &json!(true))
    );
    assert_eq!(found["jetpacks"][0]["backend"], "cudnn");

    host.jdeploy("inspect v2.onnx --write-card card.toml --preset tf").ok();
    let card = host.jdeploy("inspect card.toml --json").ok().json();
    assert_eq!(
        card["preprocessing"],
        host.jdeploy("inspect v2.onnx --preset tf --json").json()["preprocessing"]
    );
    host.jdeploy("inspect v2.onnx --write-card card.toml").fails(&["exists already"]);

    host.jdeploy("inspect v2.onnx --jetpack 4.6.1 --emit out.onnx").ok().says(&["TensorRT 8.2"]);
    assert_eq!(host.jrun("segment red.png --model out.onnx --preset unit --backend cpu --json").class(), 2);
    host.jdeploy("inspect v2.onnx --jetpack 4.3 --emit out.onnx").fails(&["cuDNN backend"]);
    host.jdeploy("inspect v2.onnx --emit v2.onnx").exits(2).says(&["overwrite"]);
    host.jdeploy("inspect v2.onnx --jetpack 9").exits(2).says(&["4.6.1"]);
}

#[test]
fn infer_takes_and_gives_raw_tensors() {
    let host = Host::new();
    let input = Tensor::new([1, 3, 16, 16], (0..768).map(|at| at as f32).collect());
    host.write("x.npy", npy::encode(&input, Element::Float32));
    host.write("small.npy", npy::encode(&Tensor::new([1, 3], vec![0.0; 3]), Element::Float32));
    host.jdeploy("push v0.onnx local --backend cpu").ok();
    for (folder, model) in [("deployed", ""), ("file", "--model v0.onnx --backend cpu")] {
        let said = host.jrun(&format!("infer --input x.npy --out-dir {folder} --json {model}")).ok().json();
        assert_eq!(said["outputs"][0]["shape"], json!([1, 8, 16, 16]));
        let output = npy::read(&host.path(folder).join("0.npy")).unwrap();
        assert_eq!(output.data, [&input.data[..], &[0.0; 5 * 256]].concat());
    }
    host.jrun("infer --input small.npy --out-dir out").fails(&["[1, 3]"]);
    host.jrun("infer --input red.png --out-dir out").fails(&["red.png"]);
    assert!(!host.path("out").exists());
}

#[test]
fn bench_gives_every_promised_figure() {
    let host = Host::new();
    host.jdeploy("bench local").fails(&["jdeploy push"]);
    host.jdeploy("push v1.onnx local --backend cpu").ok();
    let near = host.jrun("bench --frame 64x48 --runs 3 --json").ok().json();
    let far = host.jdeploy("bench local --frame 64x48 --json").ok().board()["results"][0].clone();
    for figures in [near, far] {
        assert_eq!((&figures["backend"], &figures["precision"]), (&json!("cpu"), &json!("fp32")));
        for key in
            "prepare_s cold_start_ms peak_rss_mib network_ms/p50 network_ms/p99 frame_ms/p50 frame_ms/p99"
                .split(' ')
        {
            let figure = figures.pointer(&format!("/{key}")).and_then(|figure| figure.as_f64());
            assert!(figure.is_some_and(|figure| figure > 0.0), "{key} in {figures}");
        }
    }
    host.jrun("bench --frame 64x48 --runs 3").ok().says(&["cold start", "64x48 frame", "power mode"]);
}
