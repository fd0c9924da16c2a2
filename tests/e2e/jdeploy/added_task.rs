//! A task that the programs have never heard of, from `tests/programs/rust/toy`, through all of them.

use jdeploy_tests::{Host, Server, binary};
use serde_json::json;

#[test]
fn a_task_of_one_module_works_through_push_run_stream_and_serve() {
    let host = Host::new();
    std::fs::create_dir(host.path("toy")).unwrap();
    for name in ["toy/jdeploy", "toy/jrun"] {
        std::os::unix::fs::symlink(binary("examples/toy"), host.path(name)).unwrap();
    }
    let spotted = |x, y| {
        image::RgbImage::from_fn(16, 16, |i, j| image::Rgb([if (i, j) == (x, y) { 255 } else { 0 }, 0, 0]))
    };
    spotted(11, 4).save(host.path("spot.png")).unwrap();
    let push = "push v0.onnx local --task hotspot --backend cpu --runner toy/jrun --check-image spot.png";
    host.jdeploy(push).exits(2).says(&["there is no task `hotspot`"]);

    let host = host.using(host.path("toy"));
    let pushed = host.jdeploy(push).ok().says(&["is live", "the spot at [11, 4]"]);
    host.shell(pushed.last_line()).ok().says(&["is the hottest place"]);
    host.jdeploy("status local").ok().says(&["hotspot"]);

    let answer = host.jdeploy("run local spot.png --out-dir out --json").ok().board()["results"][0].clone();
    assert_eq!((&answer["spot"], &answer["overlay"]), (&json!([11, 4]), &json!("out/spot.overlay.png")));
    let is_marked = |overlay: image::DynamicImage| overlay.to_rgb8().get_pixel(11, 4).0 == [0, 255, 0];
    assert!(is_marked(image::open(host.path("out/spot.overlay.png")).unwrap()));

    host.write("frames", [spotted(1, 2), spotted(15, 9)].map(image::RgbImage::into_raw).concat());
    let lines = host.shell("toy/jrun spot - --frame 16x16 --pixels rgb --json <frames").ok().lines();
    assert_eq!([&lines[0]["spot"], &lines[1]["spot"]], [&json!([1, 2]), &json!([15, 9])]);

    let (server, picture) = (Server::start(&host, ""), host.read("spot.png"));
    assert_eq!(server.post("/spot", &picture).json()["spot"], json!([11, 4]));
    assert!(is_marked(image::load_from_memory(&server.post("/spot/overlay", &picture).ok()).unwrap()));
    assert_eq!(server.post("/view", &picture).json()["legend"][0]["value"], "[11,4]");

    host.jdeploy("bench local --frame 32x32").ok().says(&["postprocess"]);
    host.jrun("segment spot.png --model v0").fails(&["jrun spot"]);
}
