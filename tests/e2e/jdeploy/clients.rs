//! Python, C and ROS 2 programs on the board. `tests/programs/python/client` and `tests/programs/c` hold them.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use graph::npy;
use jdeploy_tests::{Host, Outcome, Server, behind, models, wait_for};
use serde_json::{Value, json};
use testkit::emulator::{Emulator, ORIN};
use testkit::{checkout, rounds};

use crate::detectors::with_yolox;
use crate::earlier_releases::{FIRST, released};
use crate::events::{DOOR, with_walks};

/// A Python, and whether it may see NumPy.
struct Python(PathBuf, bool);

impl Python {
    /// A Nano's and a current one, each with and without NumPy; or a loud skip.
    fn all() -> Option<[Self; 4]> {
        let old = testkit::tool("python-3.6/bin/python", "clients")?;
        let new = testkit::tool("python/bin/python", "python")?;
        Some([Self(old.clone(), false), Self(old, true), Self(new.clone(), false), Self(new, true)])
    }

    /// Runs a program of `tests/programs/python/client` with the module that a push left in the store.
    fn command(&self, host: &Host, line: &str) -> Command {
        let mut command = host.command(&self.0);
        let path = [host.store("python"), host.store("ros2"), checkout("tests/programs/python")];
        command.env("PYTHONPATH", std::env::join_paths(path).unwrap()).arg("-B");
        command.args((!self.1).then_some("-S")).arg("-m").args(format!("client.{line}").split(' '));
        command
    }

    fn run(&self, host: &Host, line: &str) -> Outcome {
        Outcome::of(&mut self.command(host, line)).ok()
    }
}

/// Compiles `source` against the store's header, with the sanitisers, into the working folder.
fn compile(host: &Host, compiler: &str, source: &str, program: &str) {
    let flags = "-Wall -Wextra -Wpedantic -Werror -fsanitize=address,undefined -fno-sanitize-recover=all -o";
    let mut command = host.command("env");
    command.args(compiler.split(' ')).arg("-I").arg(host.store("include")).arg(checkout(source));
    testkit::run(command.args(flags.split(' ')).arg(program));
}

fn push(host: &Host, words: &str) {
    host.jdeploy(&format!("push {words} local --backend cpu")).ok();
}

pub fn write_ppm(host: &Host, picture: &image::RgbImage) {
    let header = format!("P6 {} {} 255\n", picture.width(), picture.height());
    host.write("p.ppm", [header.as_bytes(), picture].concat());
}

/// Every number and label in `value`, in order. A number is taken as the float that it stands for.
fn leaves(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(all) => all.iter().flat_map(leaves).collect(),
        Value::Number(number) => vec![json!(number.as_f64().unwrap() as f32)],
        Value::Null => Vec::new(),
        other => vec![other.clone()],
    }
}

/// The pixels in COCO's compressed run lengths.
fn area(mask: &Value) -> Value {
    let (mut runs, mut number, mut shift) = (Vec::new(), 0, 0);
    for digit in mask["counts"].as_str().unwrap_or_default().bytes().map(|byte| i64::from(byte - 48)) {
        (number, shift) = (number | (digit & 31) << shift, shift + 5);
        if digit & 32 == 0 {
            let before = if runs.len() > 2 { runs[runs.len() - 2] } else { 0 };
            runs.push(number - ((digit & 16) << (shift - 4)) + before);
            (number, shift) = (0, 0);
        }
    }
    if runs.is_empty() { Value::Null } else { json!(runs.iter().skip(1).step_by(2).sum::<i64>()) }
}

/// What `jrun COMMAND` prints for `p.ppm` less its files, each object's fields, and the array that it wrote.
fn printed(host: &Host, command: &str, model: &str) -> (Value, Value, Value) {
    let mut json = host.jrun(&format!("{command} p.ppm --model {model} --json")).ok().json();
    let mut take = |key: &str| json.as_object_mut().unwrap().remove(key).unwrap_or_default();
    let [_, _, mask, depth] = ["input", "overlay", "mask", "depth"].map(&mut take);
    let output = json.pointer_mut("/outputs/0").and_then(|output| output.as_object_mut()?.remove("file"));
    let array = if let Some(file) = depth.as_str().or(output.as_ref().and_then(Value::as_str)) {
        let tensor = npy::read(&host.path(file)).unwrap();
        json!([tensor.shape, tensor.data])
    } else if let Some(file) = mask.as_str() {
        let file = std::io::Cursor::new(host.read(file));
        let mut reader = png::Decoder::new(file).read_info().unwrap();
        let mut ids = vec![0; reader.output_buffer_size().unwrap()];
        let frame = reader.next_frame(&mut ids).unwrap();
        json!([frame.height, frame.width, ids])
    } else {
        json!([json["embedding"].as_array().map(Vec::len), json["embedding"]])
    };
    let keys = ["id", "label", "probability", "share", "score", "box", "keypoints", "oriented"];
    let objects =
        ["top", "classes", "detections"].into_iter().filter_map(|key| json[key].as_array()).flatten();
    let objects = objects.map(|one| json!([keys.map(|key| &one[key]), area(&one["mask"])])).collect();
    (json, objects, array)
}

#[test]
fn python_and_c_get_what_jrun_prints_for_each_task() {
    let files =
        ["yolov8n_seg_320_fp32.onnx", "yunet_n_320.onnx", "yolov8_obb_drawn_128.onnx", "../photos/bars.png"];
    let (Some(host), Some(pythons)) = (Host::new().with_models(&files), Python::all()) else { return };
    models::write(&host.path(""), "c", &models::classifier(3));
    models::write(&host.path(""), "far", &models::depth());
    let astronaut = image::open(host.path("photos/astronaut.png")).unwrap();
    let (small, whole) =
        (astronaut.thumbnail_exact(61, 45).to_rgb8(), astronaut.crop_imm(0, 0, 491, 512).to_rgb8());
    let bars = image::open(host.path("models/../photos/bars.png")).unwrap().to_rgb8();
    let cases = [
        ("classify", "c.onnx", &small),
        ("segment", "v1.onnx", &small),
        ("depth", "far.onnx", &small),
        ("embed", "c.onnx --task embed", &small),
        ("infer --out-dir out", "v2.onnx --task raw", &small),
        ("detect", "models/yolov8n_seg_320_fp32.onnx", &whole),
        ("detect", "models/yunet_n_320.onnx", &whole),
        ("detect", "models/yolov8_obb_drawn_128.onnx", &bars),
    ];
    for (index, (command, words, picture)) in cases.into_iter().enumerate() {
        let model = format!("m{index}");
        push(&host, &format!("{words} --name {model}"));
        if index == 0 {
            compile(&host, "cc -std=c99", "tests/programs/c/dump.c", "dump");
        }
        write_ppm(&host, picture);
        let (json, objects, array) = printed(&host, command, &model);
        assert!(leaves(&objects).len() + leaves(&array).len() > 8, "{words} shows too little");
        let from_python = pythons.iter().map(|python| {
            let dump = python.run(&host, &format!("dump {model} p.ppm")).json();
            assert_eq!(dump["numpy"], python.1);
            dump
        });
        for mut dump in from_python.chain([host.shell(&format!("./dump {model} p.ppm")).ok().json()]) {
            ["task", "release"].iter().for_each(|key| _ = dump["json"].as_object_mut().unwrap().remove(*key));
            assert_eq!(dump["json"], json, "{words}");
            assert_eq!(leaves(&dump["objects"]), leaves(&objects), "{words}");
            let own = json!([dump["arrays"][0]["shape"], dump["arrays"][0]["data"]]);
            assert_eq!(leaves(&own), leaves(&array), "{words}");
        }
    }
}

#[test]
fn the_c_example_compiles_as_c_and_as_cpp_and_tensors_keep_their_types() {
    let Some(host) = with_yolox() else { return };
    push(&host, "yolox");
    write_ppm(&host, &image::open(host.path("photos/coffee.png")).unwrap().to_rgb8());
    for compiler in ["cc -O2", "c++ -std=c++11 -x c++"] {
        compile(&host, compiler, "clients/c/example.c", "example");
        host.shell("./example yolox p.ppm").ok().says(&["detect, release 1", "cup 0.898", "dining table"]);
    }
    host.shell("./example yolox p.ppm classes=cup").ok().says(&["cup"]).lacks("table");
    host.shell("./example road p.ppm").fails(&["`road`", "hint: "]);
    host.shell("./example yolox lost.ppm").fails(&["the frame is empty"]);

    host.write("pair.onnx", models::two_inputs());
    push(&host, "pair.onnx");
    compile(&host, "cc", "tests/programs/c/dump.c", "dump");
    let arrays = host.shell("./dump pair").ok().json()["arrays"].take();
    assert_eq!(
        (&arrays[0]["data"][3], &arrays[1]),
        (&json!(4), &json!({"shape": [3, 1], "data": [3, 0, 4]}))
    );
}

/// Deploys the squares' pipeline as `both`, with a shade for the red ones, a vector for all and a mask beside them.
fn push_squares(host: &Host) {
    crate::pipelines::add_squares(host);
    let looks =
        "[[stage]]\nname = 'looks'\nmodel = 'looks.onnx'\nfrom = 'squares'\ntask = 'embed'\npreset = 'unit'";
    let colors = "[[stage]]\nname = 'colors'\nmodel = 'v1.onnx'";
    fs::copy(host.path("shade.onnx"), host.path("looks.onnx")).unwrap();
    host.write("both.toml", format!("{}classes = ['red']\n{looks}\n{colors}", testkit::squares::PIPELINE));
    push(host, "both.toml");
}

#[test]
fn python_and_c_get_each_stage_of_a_pipeline_and_give_stereo_pairs() {
    let (host, Some(pythons)) = (Host::new(), Python::all()) else { return };
    push_squares(&host);
    ["counter.onnx", "stereo.onnx"].iter().for_each(|words| push(&host, words));
    pythons.iter().for_each(|python| _ = python.run(&host, "stages"));

    write_ppm(&host, &image::open(host.path("three.png")).unwrap().into_rgb8());
    compile(&host, "cc -std=c99", "tests/programs/c/stages.c", "stages");
    host.shell("./stages").ok();
    compile(&host, "cc", "clients/c/example.c", "example");
    host.shell("./example both p.ppm").ok().says(&["pipeline, release 1", "    shade:\n      light"]);
}

#[test]
fn programs_get_frames_with_their_answers_also_from_a_service() {
    let (Some(host), Some(pythons)) = (with_walks(), Python::all()) else { return };
    let host = host.with("JRUN_IDLE", "1");
    pythons.iter().for_each(|python| _ = python.run(&host, "streams"));
    compile(&host, "cc -std=c99", "tests/programs/c/streams.c", "streams");
    host.shell("./streams").ok();

    let mut example = host.command(jdeploy_tests::binary("examples/stream"));
    let printed = Outcome::of(example.args(["follower", "walks.mp4"])).ok().says(&["1.0 s: red Some(1) at "]);
    assert_eq!(printed.stdout.lines().filter(|line| line.contains(" is [2")).count(), 90);

    host.write("rules.toml", DOOR);
    let server = Server::start(&host, "--source walks.mp4 --rules rules.toml");
    wait_for("the service's socket", || server.get("/live").status == 200);
    pythons[3].run(&host, "streams served");
}

#[test]
fn a_session_explains_its_errors_and_survives_threads_and_fork() {
    let (host, Some(pythons)) = (Host::new(), Python::all()) else { return };
    host.write("pair.onnx", models::two_inputs());
    ["pair.onnx", "v1.onnx --name m"].iter().for_each(|words| push(&host, words));
    pythons.iter().for_each(|python| _ = python.run(&host, "use"));
}

#[test]
fn a_frame_is_read_rightly_or_refused() {
    let Some(pythons) = Python::all() else { return };
    let host = crate::ground_truth_files::with_report("python-frames");
    host.write("p.rgb", image::open(host.path("p.png")).unwrap().into_rgb8().into_raw());
    push(&host, "m.onnx");
    let said = pythons.map(|python| python.run(&host, "frames").stdout);
    assert_eq!(said[3], "with Pillow\n");
}

#[test]
fn arrays_that_stay_in_shared_memory_behave_as_any_others() {
    let (host, Some(pythons)) = (Host::new(), Python::all()) else { return };
    push(&host, "v1.onnx --name m");
    pythons.iter().for_each(|python| _ = python.run(&host, "kept").lacks("Exception ignored"));
}

#[test]
fn answers_are_the_same_whole_in_parts_and_in_place_on_each_backend() {
    let (Some(gpu), Some([.., python])) = (Emulator::new(ORIN), Python::all()) else { return };
    for (host, backend) in [(Host::new(), "cpu"), (Host::new().on(&gpu), "cudnn")] {
        models::write(&host.path(""), "far", &models::depth());
        for words in ["far.onnx", "v1.onnx --name m"] {
            host.jdeploy(&format!("push {words} local")).ok().says(&[&format!("on {backend}")]);
        }
        python.run(&host, "depths");
        python.run(&host, "parts");
    }
}

#[test]
fn faults_stay_on_their_side() {
    let (host, Some([python, ..])) = (Host::new(), Python::all()) else { return };
    push(&host, "v1.onnx --name m");
    python.run(&host, &format!("faults {}", rounds(5000, 300_000)));
}

#[test]
fn memory_and_descriptors_are_flat_over_calls_and_sessions() {
    let (host, Some([.., python])) = (Host::new(), Python::all()) else { return };
    push(&host, "v1.onnx --name m");
    python.run(&host, &format!("endure {} {}", rounds(1000, 100_000), rounds(100, 1000)));
}

/// Programs that keep asking `m`.
struct Watchers(Host, Vec<Child>);

impl Watchers {
    fn start(host: &Host, pythons: &[Python]) -> Self {
        let start = |(index, python): (usize, &Python)| {
            let log = fs::File::create(host.path(&format!("watch{index}"))).unwrap();
            python.command(host, &format!("watch {}", index % 3)).stdout(log).spawn().unwrap()
        };
        Self(host.clone(), pythons.iter().enumerate().map(start).collect())
    }

    fn logs(&self) -> Vec<String> {
        (0..self.1.len())
            .map(|index| fs::read_to_string(self.0.path(&format!("watch{index}"))).unwrap())
            .collect()
    }

    /// Waits until one runner other than `before` gives all of them `release`, and gives its process ID.
    fn settle_on(&mut self, release: u64, before: &str) -> String {
        let mut pid = String::new();
        wait_for(&format!("release {release}"), || {
            assert!(self.1.iter_mut().all(|child| child.try_wait().unwrap().is_none()), "{:?}", self.logs());
            let last: Vec<String> =
                self.logs().iter().map(|log| log.lines().last().unwrap_or_default().into()).collect();
            pid = last[0].strip_prefix(&format!("{release} ")).unwrap_or(before).to_owned();
            pid != before && last.iter().all(|line| *line == last[0])
        });
        pid
    }

    #[track_caller]
    fn assert_no_call_failed(&self) {
        assert!(!self.logs().concat().contains("error"), "{:?}", self.logs());
    }
}

impl Drop for Watchers {
    fn drop(&mut self) {
        self.0.write("stop", "");
        self.1.iter_mut().for_each(|child| drop(child.wait()));
    }
}

#[test]
fn four_processes_share_one_runner_across_a_push_a_rollback_and_a_kill() {
    let (Some(gpu), Some(pythons)) = (Emulator::new(ORIN), Python::all()) else { return };
    let host = Host::new().on(&gpu);
    host.jdeploy("push v1.onnx local --name m").ok().says(&["on cudnn"]);
    let mut watchers = Watchers::start(&host, &pythons);
    let first = watchers.settle_on(1, "");
    host.jdeploy("push v2.onnx local --name m").ok();
    let second = watchers.settle_on(2, &first);
    host.jdeploy("rollback local").ok();
    let third = watchers.settle_on(1, &second);
    watchers.assert_no_call_failed();

    host.shell(&format!("kill -KILL {third}")).ok();
    watchers.settle_on(1, &third);
    assert!(watchers.logs().iter().all(|log| log.matches("error").count() <= 1), "{:?}", watchers.logs());
}

#[test]
fn a_server_takes_over_the_clients_and_none_loads_the_model_again() {
    let (host, Some(pythons)) = (Host::new(), Python::all()) else { return };
    push(&host, "v1.onnx --name m");
    let mut watchers = Watchers::start(&host, &pythons[..2]);
    let own = watchers.settle_on(1, "");
    let server = Server::start(&host, "");
    let served = watchers.settle_on(1, &own);
    assert_eq!(server.get("/health").json()["pid"].to_string(), served);
    wait_for("the first runner to end", || fs::read_link(format!("/proc/{own}/exe")).is_err());
    push(&host, "v2.onnx --name m");
    assert_eq!(watchers.settle_on(2, ""), served);
    watchers.assert_no_call_failed();
}

#[test]
fn a_release_of_6fad5ef_answers_once_the_store_has_had_a_new_push() {
    let host = Host::new();
    let (Some(old), Some([python, ..])) = (released(&host, FIRST), Python::all()) else { return };
    push(&old, "v1.onnx --name m");
    let mut with_wheel = host.command(&python.0);
    with_wheel.env("PYTHONPATH", checkout("clients/python")).args(["-Bc", "import jrun; jrun.Session('m')"]);
    Outcome::of(&mut with_wheel).fails(&["older than this module", "push the model again"]);

    push(&host, "v2.onnx --name m");
    let mut watchers = Watchers::start(&host, &[python]);
    let new = watchers.settle_on(2, "");
    host.jdeploy("rollback local").ok();
    watchers.settle_on(1, &new);
    watchers.assert_no_call_failed();
}

#[test]
fn a_program_that_has_only_the_stores_folder_reaches_an_aarch64_runner() {
    let (Some((host, board)), Some([python, ..])) = (Host::with_board("jetpack-4.6.1"), Python::all()) else {
        return;
    };
    host.jdeploy("push v1.onnx board --name m --backend cpu --runner jrun-aarch64").ok();
    // As in a container: the store is at another path, and its runner cannot start from there.
    fs::create_dir_all(host.store("").parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(board.home().join(".local/share/jrun"), host.path("home/.local/share/jrun"))
        .unwrap();
    Outcome::from(board.ssh(".local/bin/jrun listen --model m")).ok();
    let mut watchers = Watchers::start(&host.with("JRUN_START_TIMEOUT", "0"), &[python]);
    let first = watchers.settle_on(1, "");
    assert!(fs::read_link(format!("/proc/{first}/exe")).unwrap().to_string_lossy().contains("qemu"));
    host.jdeploy("push v2.onnx board --name m --backend cpu --runner jrun-aarch64").ok();
    watchers.settle_on(2, &first);
    watchers.assert_no_call_failed();
}

#[test]
fn the_ros_node_answers_a_camera() {
    let (Some(host), Some(python), Some(_)) =
        (with_yolox(), testkit::tool("ros/bin/python", "clients"), testkit::program("ip", "iproute2"))
    else {
        return;
    };
    models::write(&host.path(""), "c", &models::classifier(3));
    models::write(&host.path(""), "far", &models::depth());
    ["v1.onnx --name m", "far.onnx", "c.onnx", "yolox"].iter().for_each(|words| push(&host, words));
    push_squares(&host);
    let inner = Python(python, true).command(&host, &format!("ros {}", rounds(30, 900)));
    let network = "PATH=$PATH:/usr/sbin; ip link set lo up multicast on && ip route add 224.0.0.0/4 dev lo \
        && mount -t tmpfs none /dev/shm && exec \"$@\"";
    let unshare =
        ["unshare", "--user", "--map-root-user", "--net", "--mount", "--ipc", "sh", "-c", network, "sh"];
    Outcome::of(&mut behind(&unshare, &inner)).ok().says(&["RELIABLE", "BEST_EFFORT"]);
}

#[test]
fn programs_work_from_a_read_only_store_and_verify_names_it() {
    let Some(python) = testkit::tool("python/bin/python", "python") else { return };
    let host = Host::new().with("JRUN_IDLE", "1");
    if host.shell("unshare -Urm mount -t tmpfs none tmp").status != Some(0) {
        return testkit::skip("user namespaces").unwrap_or_default();
    }
    push(&host, "v3.onnx --name m");
    compile(&host, "gcc", "tests/programs/c/dump.c", "dump");
    write_ppm(&host, &image::RgbImage::from_pixel(4, 4, image::Rgb([255, 0, 0])));
    host.write("ask.py", "import jrun\nprint(jrun.Session('m').predict('red.png').classes[0].label)\n");
    let read_only = |script: &str| {
        let mounts = "store=~/.local/share/jrun; mount --bind $store $store && mount -o remount,bind,ro $store && \
                      mount -t tmpfs none /run && mkdir -p /run/user/0 || exit 9";
        let mut command = host.command("unshare");
        command.env("PYTHONPATH", host.store("python")).env("PYTHON", &python);
        Outcome::of(command.args(["-Urm", "sh", "-c", &format!("{mounts}; {script}")]))
    };
    read_only("$PYTHON -B ask.py").ok().says(&["class 3"]);
    read_only("./dump m p.ppm").ok().says(&["class 3"]);
    let beside_a_server = "$store/bin/jrun serve --listen 127.0.0.1:0 >log 2>&1 & server=$!
        until grep -q serving log; do sleep 0.1; done
        $PYTHON -B ask.py; kill $server; wait; ls /run/user/0/jrun/*/m";
    read_only(beside_a_server).ok().says(&["class 3", "served"]).lacks("starting");
    read_only("$store/bin/jrun verify --quick").says(&["on a read-only file system", "dmesg"]);
}
