//! A camera's password works in every form of source, and shows nowhere.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use jdeploy_tests::{Host, Outcome, Systemd, wait_for};

/// A part of each password here that no encoding changes.
const MARK: &str = "sesame";

/// A camera that wants the password in a file. Dropping it ends it.
struct Camera {
    process: Child,
    address: String,
}

impl Camera {
    /// `shell` makes the command that runs a script where the camera is to be.
    fn start(host: &Host, password: &str, shell: impl Fn(&str) -> Command) -> Option<Self> {
        testkit::program("gst-launch-1.0", "gstreamer1.0-tools").and(testkit::program("ffmpeg", "ffmpeg"))?;
        let python = testkit::tool("python/bin/python", "python")?;
        host.write("password", password);
        let words =
            [python, testkit::checkout("tests/programs/python/client/camera.py"), host.path("password")];
        let script = format!("exec {}", words.map(|word| word.display().to_string()).join(" "));
        let mut process = shell(&script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Some(Self { process, address: format!("127.0.0.1:{port}") })
    }

    fn on_the_host(host: &Host, password: &str) -> Option<Self> {
        Self::start(host, password, |script| {
            let mut command = host.command("sh");
            command.args(["-c", script]);
            command
        })
    }

    /// A source in each form, with `password` as its secret.
    fn sources(&self, password: &str) -> [String; 4] {
        let address = &self.address;
        [
            format!("rtsp://admin:{password}@{address}/s"),
            format!("rtsp://{address}/user=admin&password={password}&channel=1&stream=0.sdp"),
            format!("rtsp://{address}/s?user=admin&password={password}"),
            format!(
                "gst:rtspsrc location=rtsp://{address}/s user-id=admin user-pw={password} protocols=tcp ! decodebin"
            ),
        ]
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        // This closes its stdin first.
        drop(self.process.wait());
    }
}

fn segment(host: &Host, source: &str, tool: &str) -> Outcome {
    let words = format!("segment --model sample --backend cpu --max-frames 1 --json --video-tool {tool}");
    Outcome::of(host.command(host.program("jrun")).args(words.split(' ')).arg(source)).lacks(MARK)
}

#[test]
fn a_password_in_any_place_opens_the_camera_and_is_in_no_output() {
    let host = Host::new();
    let Some(camera) = Camera::on_the_host(&host, MARK) else { return };
    for (right, wrong) in camera.sources(MARK).iter().zip(camera.sources("not-sesame")) {
        for tool in &["gstreamer", "ffmpeg"][..if right.starts_with("gst:") { 1 } else { 2 }] {
            assert_eq!(segment(&host, right, tool).ok().json()["width"], 64);
            segment(&host, &wrong, tool).fails(&["Unauthorized"]);
        }
    }
    for mistyped in ["rtsp//admin:sesame@door/s", "admin:sesame@door/s", "rtspsrc user-pw=sesame ! decodebin"]
    {
        segment(&host, mistyped, "gstreamer").exits(2).says(&["rtsp://"]);
    }
    segment(&host, "gst:videotestsrc user-pw=sesame", "gstreamer").fails(&["user-pw"]);
}

#[test]
fn a_password_with_an_addresss_own_marks_works_through_both_tools() {
    let host = Host::new();
    for password in ["sesame@x", "sesame#x", "1/sesame?x", "sesame +:%x'"] {
        let Some(camera) = Camera::on_the_host(&host, password) else { return };
        let mut keep = host.jdeploy_command("secret local --name door");
        Outcome::of(keep.stdin(fs::File::open(host.path("password")).unwrap())).ok().lacks(MARK);
        let [named, .., in_a_pipeline] = camera.sources("{secret:door}");
        for tool in ["gstreamer", "ffmpeg"] {
            segment(&host, &camera.sources(password)[0], tool).ok();
            segment(&host, &named, tool).ok();
        }
        segment(&host, &in_a_pipeline, "gstreamer").ok();
    }
    host.jdeploy("secret local --name door --remove").ok();
    segment(&host, "rtsp://admin:{secret:door}@127.0.0.1:9/", "ffmpeg").exits(2).says(&["jdeploy secret"]);
}

#[test]
fn a_services_password_is_in_no_process_unit_log_or_output() {
    let host = Host::new();
    let Some(board) = Systemd::start(&host, "board") else { return };
    let Some(camera) = Camera::start(&host, MARK, |script| board.command(script)) else { return };
    let mut keep = host.jdeploy_command("secret board --name door");
    Outcome::of(keep.stdin(fs::File::open(host.path("password")).unwrap())).ok();
    host.jdeploy("push sample board --name m --backend cpu").ok();
    let everything_shown = || {
        let script = "journalctl -o verbose; systemctl --user cat jrun-m; systemctl --user status jrun-m; \
            curl -sS --noproxy '*' 127.0.0.1:8080/health; stat -c %a .local/share/jrun/s*s/*";
        board.shell(script).says(&["600\n600", "_CMDLINE"]).lacks(MARK);
        for process in jdeploy_tests::processes(&board.peer.home()) {
            let words =
                ["cmdline", "environ"].map(|file| fs::read(process.join(file)).unwrap_or_default()).concat();
            let words = String::from_utf8_lossy(&words);
            assert!(!words.contains(MARK), "{words}");
        }
        for line in ["status board", "status board --json", "logs board"] {
            host.jdeploy(line).ok().lacks(MARK);
        }
    };
    let all_answer = |count: usize| {
        wait_for("frames from each source", || {
            let sources =
                host.jdeploy("status board --json").board()["models"][0]["service"]["sources"].take();
            sources
                .as_array()
                .is_some_and(|all| all.len() == count && all.iter().all(|own| own["frame"].is_u64()))
        });
    };
    for tool in ["gstreamer", "ffmpeg"] {
        let sources = &camera.sources(MARK)[..if tool == "ffmpeg" { 3 } else { 4 }];
        let mut start = host.jdeploy_command(&format!("service start board --video-tool {tool}"));
        Outcome::of(start.args(sources.iter().map(|source| format!("--source={source}")))).ok().lacks(MARK);
        all_answer(sources.len());
        everything_shown();
    }

    let source = &camera.sources("{secret:door}")[0];
    let entry = "[[deploy]]\nmodel = 'sample'\nname = 'm'\nboards = ['board']\nbackend = 'cpu'";
    host.write("fleet.toml", format!("{entry}\nserve = {{ source = ['{source}'] }}\n"));
    host.jdeploy("apply fleet.toml").ok();
    all_answer(1);
    everything_shown();
    host.jdeploy("apply fleet.toml").ok().says(&["is as the file says"]);
}
