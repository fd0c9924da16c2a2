//! The examples that each command's help starts with, and the flags that `-h` shows.

use usage::Page;

const APPLY: &str = r#"jdeploy apply fleet.toml --dry-run
jdeploy apply fleet.toml

# fleet.toml
[[deploy]]
model = "best.onnx"
name = "things"
boards = ["nano01", "orin01"]
serve = { source = "csi://0", track = true }"#;

/// The page of each command.
pub fn pages() -> Vec<Page> {
    vec![
        Page::new("", "jdeploy push best.pt orin01\njdeploy run orin01 photo.png"),
        Page::new(
            "push",
            "jdeploy push best.pt orin01\njdeploy push road.onnx nano01 nano02 --name road --preset imagenet",
        )
        .with_main_flags(&[
            "dry-run",
            "replace",
            "name",
            "backend",
            "precision",
            "check-image",
            "preset",
            "size",
            "labels",
        ]),
        Page::new("verify", "jdeploy verify nano01\njdeploy verify --explain build.log")
            .with_main_flags(&["model", "quick", "explain", "timeout", "full", "budget", "report"]),
        Page::new("inspect", "jdeploy inspect best.onnx\njdeploy inspect road.onnx --write-card road.toml")
            .with_main_flags(&[
                "jetpack",
                "emit",
                "write-card",
                "precision",
                "task",
                "preset",
                "size",
                "labels",
            ]),
        Page::new("quantize", "jdeploy quantize best.onnx --calibrate pictures -o best-int8.onnx")
            .with_main_flags(&["calibrate", "out", "tolerance", "task", "preset", "size"]),
        Page::new("build", "jdeploy build --target aarch64"),
        Page::new(
            "run",
            "jdeploy run orin01 photo.png\njdeploy run orin01 door.mp4 --model things --track --classes person",
        ),
        Page::new("compare", "jdeploy compare best.onnx orin01 --input photo.png --layers")
            .with_main_flags(&["input", "expect", "stage", "layers", "tolerance", "backend", "precision"]),
        Page::new("bench", "jdeploy bench orin01 --model things"),
        Page::new("apply", APPLY),
        Page::new("service", "jdeploy service start orin01 --source csi://0\njdeploy service stop orin01"),
        Page::new("service start", "jdeploy service start orin01 --name things --source csi://0 --track")
            .with_main_flags(&[
                "name",
                "no-source",
                "reset",
                "listen",
                "source",
                "rules",
                "threshold",
                "classes",
                "track",
                "frame",
                "fps",
            ]),
        Page::new("service stop", "jdeploy service stop orin01 --name things"),
        Page::new(
            "secret",
            "jdeploy secret orin01 --name door\njdeploy service start orin01 --source rtsp://admin:{secret:door}@camera/live",
        ),
        Page::new("logs", "jdeploy logs orin01 --follow"),
        Page::new("status", "jdeploy status orin01\njdeploy status --fleet fleet.toml"),
        Page::new("rollback", "jdeploy rollback orin01\njdeploy rollback nano01 nano02 --name things --to 2"),
        Page::new("remove", "jdeploy remove orin01 --name things"),
        Page::new("bundle", "jdeploy bundle best.onnx -o things.tar --name things").with_main_flags(&[
            "out",
            "target",
            "key",
            "for",
            "name",
            "backend",
            "precision",
            "check-image",
            "preset",
        ]),
        Page::new("publish", "jdeploy publish fleet.toml -o site --key ~/.ssh/id_ed25519"),
        Page::new(
            "enroll",
            "jdeploy enroll nano01 nano02 --url https://example.com/site --trust ~/.ssh/id_ed25519.pub",
        ),
    ]
}
