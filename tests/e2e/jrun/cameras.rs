//! Live sources: GStreamer's test pattern, an RTSP server on loopback, and a stand-in for a CSI camera.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use jdeploy_tests::primaries::best;
use jdeploy_tests::{Host, Outcome, Running, Server};

use crate::nvidia_plugins::Jetson;
use crate::videos::{TOOLS, probe, with_tools};

pub const BLUE_CAMERA: &str =
    "gst:videotestsrc is-live=true pattern=blue ! video/x-raw,width=322,height=180,framerate=15/1";

/// A camera that shows one of the photos, after the GStreamer elements in `then`.
pub fn still(photo: &str, then: &str) -> String {
    let file = testkit::checkout(&format!("photos/{photo}.png"));
    format!(
        "gst:filesrc location={} ! pngdec ! videoconvert ! imagefreeze is-live=true ! video/x-raw,framerate=3/1 {then}",
        file.display()
    )
}

#[test]
fn late_frames_are_dropped_and_counted() {
    let host = Host::with_primaries();
    let mut running =
        Running::start(host.task("classify", "- --frame 8x8 --pixels rgb --live").stdin(Stdio::piped()));
    // Nothing reads the answers meanwhile, so this ends only if frames are dropped.
    running.child.stdin.take().unwrap().write_all(&vec![0; 5000 * 8 * 8 * 3]).unwrap();
    let lines: Vec<_> = running.lines.by_ref().map(Result::unwrap).collect();
    let last: serde_json::Value = serde_json::from_str(lines.last().unwrap()).unwrap();
    assert!(running.child.wait().unwrap().success() && lines.len() < 5000);
    assert_eq!([&last["frame"], &last["dropped"]], [4999, 5000 - lines.len()]);
}

#[test]
fn a_live_pipeline_runs_until_ctrl_c() {
    let Some(host) = with_tools() else { return };
    let mut running = Running::start(host.task("segment", "--overlay o.mkv").arg(BLUE_CAMERA));
    (0..3).for_each(|_| assert_eq!(best(&running.json())["label"], "blue"));
    let (more, status) = running.interrupt();
    assert_eq!((status, probe(&host, "o.mkv")), (Some(0), format!("322,180,15/1,{}", 3 + more)));
    Outcome::of(host.task("classify", "").arg("gst:nosuchsrc")).refuses(1, "nosuchsrc");
}

#[test]
fn a_csi_camera_is_closed_gently_and_opened_again_after_it_fails() {
    let Some(jetson) = Jetson::new() else { return };
    let host = &jetson.host;
    let lines =
        Outcome::of(&mut jetson.on(host.task("segment", "csi://1 --frame 640x480 --max-frames 1"))).answers();
    assert!(best(&lines[0])["label"] == "green" && lines[0]["width"] == 640 && host.path("closed").exists());
    assert!(lines[0]["time"].as_f64() > Some(1e9));
    assert_eq!(jetson.used(), ["nvarguscamerasrc", "nvvidconv", "sensor 1"]);
    host.write("camera-ends", "");
    Outcome::of(&mut jetson.on(host.task("classify", "csi://0 --no-reconnect")))
        .refuses(1, "stopped sending");
    let outcome = Outcome::of(&mut jetson.on(host.task("classify", "csi://0 --max-frames 2"))).ok();
    let (lines, said) = (outcome.lines(), outcome.stderr);
    assert!(lines[1]["frame"] == 1 && said.contains("gives frames again"), "{said}");
    std::fs::rename(host.path("camera-ends"), host.path("camera-stalls")).unwrap();
    Outcome::of(&mut jetson.on(host.task("classify", "csi://0 --timeout 2"))).refuses(1, "no frame came");
}

/// Serves one RTSP client GStreamer's test `pattern` in VP8, over its own connection.
pub fn serve_rtsp(stream: TcpStream, pattern: &str) -> Option<()> {
    serve_rtsp_sizes(stream, pattern, &[(64, 48)])
}

/// The same at each of `sizes` in turn. All but the last get 60 frames.
pub fn serve_rtsp_sizes(stream: TcpStream, pattern: &str, sizes: &[(u32, u32)]) -> Option<()> {
    let part = |(place, (width, height)): (usize, &(u32, u32))| {
        let frames = if place + 1 < sizes.len() { 60 } else { -1 };
        format!(
            "videotestsrc num-buffers={frames} pattern={pattern} ! video/x-raw,width={width},height={height} ! parts."
        )
    };
    let words = format!(
        "-q concat name=parts ! identity sync=true single-segment=true ! vp8enc deadline=1 keyframe-max-dist=5 \
        ! rtpvp8pay pt=96 ! rtpstreampay ! fdsink sync=false {}",
        sizes.iter().enumerate().map(part).collect::<Vec<_>>().join(" ")
    );
    serve_rtp(stream, "VP8", &words)
}

/// Serves one RTSP client the packets in this `encoding` that `gst-launch-1.0` prints, given these `words`.
pub fn serve_rtp(mut stream: TcpStream, encoding: &str, words: &str) -> Option<()> {
    let mut lines = BufReader::new(stream.try_clone().ok()?).lines().map_while(Result::ok);
    loop {
        let request: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let sequence = request.iter().find(|line| line.starts_with("CSeq"))?;
        let sdp = format!(
            "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 {encoding}/90000\r\na=control:0\r\n"
        );
        let rest = match request[0].split(' ').next()? {
            "OPTIONS" => "Public: DESCRIBE, SETUP, PLAY, TEARDOWN\r\n\r\n".into(),
            "DESCRIBE" => {
                format!("Content-Type: application/sdp\r\nContent-Length: {}\r\n\r\n{sdp}", sdp.len())
            }
            _ => "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n".into(),
        };
        write!(stream, "RTSP/1.0 200 OK\r\n{sequence}\r\n{rest}").ok()?;
        if request[0].starts_with("PLAY") {
            break;
        }
    }
    let mut camera =
        Command::new("gst-launch-1.0").args(words.split(' ')).stdout(Stdio::piped()).spawn().unwrap();
    let mut packets = camera.stdout.take().unwrap();
    let mut forward = || {
        let mut length = [0; 2];
        packets.read_exact(&mut length)?;
        stream.write_all(&[b'$', 0, length[0], length[1]])?;
        std::io::copy(&mut packets.by_ref().take(u16::from_be_bytes(length).into()), &mut stream)
    };
    while forward().is_ok() {}
    drop(packets);
    camera.wait().ok().map(drop)
}

#[test]
fn rtsp_is_read_and_its_password_is_never_shown() {
    let Some(host) = with_tools() else { return };
    for tool in TOOLS {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let command = || {
            host.task(
                "classify",
                &format!("rtsp://me:secret@{address}/a?b=1 --max-frames 3 --video-tool {tool}"),
            )
        };
        std::thread::spawn(move || {
            serve_rtsp(listener.accept().unwrap().0, "green");
            drop(listener.accept());
        });
        let lines = Outcome::of(&mut command()).answers();
        assert_eq!((lines.len(), &best(&lines[2])["label"]), (3, &"green".into()));
        assert_eq!(lines[0]["input"], format!("rtsp://{address}/a?b=1"));
        let stderr = Outcome::of(&mut command()).exits(1).stderr;
        assert!(stderr.contains("cannot read `rtsp://") && !stderr.contains("secret"), "{stderr}");
    }
}

#[test]
fn a_recorder_opens_the_overlay_as_motion_jpeg_with_the_token_as_its_password() {
    let Some(host) = with_tools() else { return };
    let mut command = host.jrun_command("serve --json --backend cpu --model segment.onnx --source");
    let server = Server::spawn(command.arg(BLUE_CAMERA).env("JRUN_TOKEN", "0123456789abcdef"));
    assert_eq!(server.get("/live/video").status, 401);
    let url = format!("http://me:0123456789abcdef@{}/sources/0/video", server.address);
    crate::video_formats::ffmpeg(&host, &format!("-f mpjpeg -i {url} -frames:v 5 -c copy seen.mkv"));
    let probed = probe(&host, "seen.mkv");
    assert!(probed.starts_with("322,180,") && probed.ends_with(",5"), "{probed}");
}
