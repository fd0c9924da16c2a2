//! Real GStreamer, with stand-ins for NVIDIA's plugins from `tests/fakes/gstreamer/nvidia.cpp`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use jdeploy_tests::{Host, Outcome};

use crate::video_formats::{
    assert_painted, assert_painted_within, ffmpeg, ffprobe, means, paint, times, with_footage,
};

const LIBRARY: &str = "gstreamer-video-1.0";

/// The folder of the two plugins, which are built once a run.
fn plugins() -> Option<&'static Path> {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let compiler = testkit::program("g++", "g++")?;
    let flags = Command::new("pkg-config").args(["--cflags", "--libs", LIBRARY]).output().ok();
    let Some(flags) = flags.filter(|flags| flags.status.success()) else {
        return testkit::skip("GStreamer's headers (`scripts/setup system`)");
    };
    Some(FOLDER.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvidia-plugins");
        std::fs::create_dir_all(&folder).unwrap();
        for (name, part) in [("libgstnvvidconv.so", "-UCODECS"), ("libgstnvvideo4linux2.so", "-DCODECS")] {
            let mut command = Command::new(&compiler);
            command.args(["-shared", "-fPIC", "-Wall", part, "-o"]).arg(folder.join(name));
            command.arg(testkit::checkout("tests/fakes/gstreamer/nvidia.cpp"));
            testkit::run(command.args(String::from_utf8_lossy(&flags.stdout).split_whitespace()));
        }
        folder
    }))
}

/// A machine that has NVIDIA's plugins, ffmpeg too, and a display forwarded by SSH.
pub struct Jetson {
    pub host: Host,
    plugins: &'static Path,
}

impl Jetson {
    pub fn new() -> Option<Self> {
        Some(Self { host: with_footage()?, plugins: plugins()? })
    }

    pub fn on(&self, mut command: Command) -> Command {
        command.env("GST_PLUGIN_PATH", self.plugins).env("GST_REGISTRY", self.host.path("registry"));
        command.env("STAND_IN_FOLDER", self.host.path("")).env("DISPLAY", "forwarded");
        command
    }

    /// The stand-ins that frames have passed through since the last call.
    pub fn used(&self) -> Vec<String> {
        let text = std::fs::read_to_string(self.host.path("elements")).unwrap_or_default();
        self.host.write("elements", "");
        text.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

#[test]
fn nvidias_plugins_decode_and_encode_by_default() {
    let Some(jetson) = Jetson::new() else { return };
    let host = &jetson.host;
    paint(
        host,
        "64x48",
        "out_color_matrix=bt709",
        "-c:v libx264 -pix_fmt yuv420p -colorspace bt709 -color_primaries bt709 -color_trc bt709 v.mp4",
    );
    // The stand-in converts with GStreamer's 8-bit arithmetic.
    assert_painted_within(&mut jetson.on(means(host, "v.mp4")), 5.5);
    assert_eq!(jetson.used(), ["nvv4l2decoder", "nvvidconv"]);

    ffmpeg(host, "-i vfr.webm -vsync 0 -vf setsar=2 -c:v libx264 vfr.mp4");
    ffmpeg(host, "-i vfr.mp4 -c copy -metadata:s:v rotate=90 turned.mp4");
    Outcome::of(&mut jetson.on(host.task("segment", "turned.mp4 --overlay o.mp4"))).answers();
    assert_eq!(jetson.used(), ["nvv4l2decoder", "nvv4l2h264enc", "nvvidconv"]);
    assert_eq!(
        ffprobe(host, "o.mp4", "stream=codec_name,width,height,sample_aspect_ratio"),
        "h264\n120\n160\n1:2"
    );
    assert_eq!(times(host, "o.mp4"), times(host, "vfr.mp4"));

    host.write("no-encoder", "");
    let stderr = Outcome::of(&mut jetson.on(host.task("segment", "turned.mp4 --overlay o.mkv"))).ok().stderr;
    assert!(stderr.contains("the CPU encodes"), "{stderr}");
    assert_eq!(jetson.used(), ["nvv4l2decoder", "nvvidconv"]);
    assert_eq!(times(host, "o.mkv").len(), 39);
}

#[test]
fn a_software_decoders_frames_stay_away_from_nvvidconv() {
    let Some(jetson) = Jetson::new() else { return };
    let host = &jetson.host;
    paint(host, "64x48", "out_range=pc", "-c:v png -pix_fmt rgb24 rgb.mov");
    paint(host, "64x48", "out_range=tv", "-c:v libvpx-vp9 -pix_fmt yuv444p 444.webm");
    paint(host, "64x48", "out_range=pc", "-c:v mjpeg -q:v 1 -pix_fmt yuvj444p jpeg.mkv");
    for name in ["rgb.mov", "444.webm", "jpeg.mkv", "cfull_1280x720.webm"] {
        assert_painted(&mut jetson.on(means(host, name)));
    }
    assert_eq!(jetson.used(), [""; 0]);
}

#[test]
fn nvidias_decoder_never_meets_a_motion_jpeg_file() {
    let Some(jetson) = Jetson::new() else { return };
    let host = &jetson.host;
    paint(host, "64x48", "out_range=pc", "-c:v mjpeg -q:v 1 -pix_fmt yuvj444p jpeg.mkv");
    // GStreamer puts each process's ID in the place of `%p`.
    let logged = [("GST_DEBUG", "GST_ELEMENT_FACTORY:4"), ("GST_DEBUG_FILE", "log.%p")];
    assert_painted(jetson.on(means(host, "jpeg.mkv")).envs(logged));
    let logs = host.list("").into_iter().filter(|name| name.starts_with("log."));
    let made = String::from_utf8(logs.flat_map(|name| host.read(&name)).collect()).unwrap();
    assert!(made.contains("\"jpegdec\"") && !made.contains("\"nvv4l2decoder\""), "{made}");
}

#[test]
fn a_profile_that_nvidias_decoder_claims_and_cannot_decode_goes_to_the_cpu() {
    let Some(jetson) = Jetson::new() else { return };
    paint(&jetson.host, "64x48", "out_range=tv", "-c:v libx264 -pix_fmt yuv444p 444.mp4");
    assert_painted(&mut jetson.on(means(&jetson.host, "444.mp4")));
    let said = Outcome::of(&mut jetson.on(means(&jetson.host, "444.mp4"))).ok().stderr;
    assert!(said.contains("so the CPU decodes it"), "{said}");
}

#[test]
fn a_board_without_nvidias_plugins_is_told_their_package() {
    let Some(host) = with_footage() else { return };
    Outcome::of(&mut host.task("classify", "csi://0")).refuses(1, "apt-get install nvidia-l4t-gstreamer");
}
