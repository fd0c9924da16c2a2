//! A server that says "ok" is answering.

use jdeploy_tests::{Host, Running, Server, eventually};
use rustix::process::{Pid, Signal, getpgid, kill_process};

use crate::cameras::BLUE_CAMERA;
use crate::nvidia_plugins::Jetson;
use crate::videos::with_tools;

/// Holds the thread with this ID until it ends, as a GPU call that never returns would.
const HOLD: &str = "import ctypes, os, sys
thread, libc = int(sys.argv[1]), ctypes.CDLL(None)
SEIZE, INTERRUPT, ALL_KINDS = 0x4206, 0x4207, 0x40000000
assert libc.ptrace(SEIZE, thread, 0, 0) == 0 and libc.ptrace(INTERRUPT, thread, 0, 0) == 0
while os.WIFSTOPPED(os.waitpid(thread, ALL_KINDS)[1]): pass";

/// A server whose camera's frames are being answered.
fn with_camera(host: &Host) -> Server {
    let server = Server::spawn(
        host.jrun_command("serve --json --backend cpu --model classify.onnx --source").arg(BLUE_CAMERA),
    );
    eventually(|| {
        Some(server.get("/health").json())
            .filter(|health| health["status"] == "ok" && health["live"]["fps"].is_f64())
    });
    server
}

/// The folders in `/proc` of the server's threads.
fn threads(server: &Server) -> Vec<std::path::PathBuf> {
    let folder = format!("/proc/{}/task", server.running.child.id());
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The server's child processes.
fn children(server: &Server) -> Vec<Pid> {
    let lists = threads(server)
        .into_iter()
        .filter_map(|thread| std::fs::read_to_string(thread.join("children")).ok());
    lists
        .collect::<String>()
        .split_whitespace()
        .map(|id| Pid::from_raw(id.parse().unwrap()).unwrap())
        .collect()
}

/// Waits until the source is reported as silent for this `cause`, and checks that nothing passes for live.
#[track_caller]
fn assert_goes_stale(server: &Server, cause: &str) {
    let health = eventually(|| {
        Some(server.get("/health").json()).filter(|health| health["live"]["error"].is_string())
    });
    let source = &health["live"];
    assert!(
        health["status"] == "degraded" && source["fps"].is_null() && source["age"].as_f64() > Some(3.0),
        "{health}"
    );
    assert!(source["error"].as_str().unwrap().contains(cause), "{health}");
    assert!(server.get("/metrics").text().contains("jrun_source_up{source=\"0\"} 0"));
    assert_eq!(server.get("/live").status, 503);
}

#[test]
fn a_stalled_camera_is_not_ok_and_its_old_frame_is_not_served() {
    let Some(host) = with_tools() else { return };
    let server = with_camera(&host);
    assert!(server.get("/live").json()["age"].is_f64());
    assert!(!server.get("/metrics").text().contains("jrun_answer_seconds_count 0"));
    let leads_a_group = |child: &Pid| getpgid(Some(*child)) == Ok(*child);
    let decoder = children(&server).into_iter().find(leads_a_group).unwrap();
    kill_process(decoder, Signal::STOP).unwrap();
    assert_goes_stale(&server, "no frame has come");
    kill_process(decoder, Signal::CONT).unwrap();
    eventually(|| (server.get("/health").json()["status"] == "ok").then_some(()));
}

#[test]
fn a_hung_model_is_not_ok_and_ends_the_server() {
    let (Some(host), Some(mut python)) = (with_tools(), testkit::python()) else { return };
    let mut server = with_camera(&host);
    let is_model = |thread: &std::path::PathBuf| {
        std::fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "model\n")
    };
    // The threads that it starts bear its name too, and have later IDs.
    let id = |thread: std::path::PathBuf| thread.file_name()?.to_str()?.parse::<u32>().ok();
    let model = threads(&server).into_iter().filter(is_model).filter_map(id).min().unwrap();
    let _holder = Running::start(python.args(["-c", HOLD, &model.to_string()]));
    assert_goes_stale(&server, "the model has not answered");
    assert_eq!(eventually(|| server.running.child.try_wait().unwrap()).code(), Some(1));
}

#[test]
fn the_decoder_of_a_stalled_camera_ends_when_its_server_is_killed() {
    // The first decoder closes its camera when it is asked to, and the second has to be killed.
    for hangs in [false, true] {
        let Some(jetson) = Jetson::new() else { return };
        let host = &jetson.host;
        host.write("camera-stalls", "");
        host.write(if hangs { "camera-hangs" } else { "camera-closes" }, "");
        let words = "serve --json --backend cpu --model classify.onnx --source csi://0 --timeout 600";
        let mut server = Server::spawn(&mut jetson.on(host.jrun_command(words)));
        let left =
            eventually(|| Some(children(&server)).filter(|all| all.len() == 2 && host.path("open").exists()));
        server.running.child.kill().unwrap();
        // A process that has ended has no program, even while nobody has reaped it.
        let has_ended =
            |child: &Pid| std::fs::read_link(format!("/proc/{}/exe", child.as_raw_nonzero())).is_err();
        eventually(|| left.iter().all(has_ended).then_some(()));
        assert_eq!(host.path("closed").exists(), !hangs);
    }
}
