//! What this machine offers for a source: a program that decodes and encodes, and access to the device.

use report::{Result, ensure, error};

use super::ffmpeg;
use super::gstreamer::has_element;
use crate::source::{Source, Tool};

const GSTREAMER_PACKAGES: &str =
    "gstreamer1.0-tools gstreamer1.0-plugins-good gstreamer1.0-plugins-bad gstreamer1.0-libav";

/// The advice on what to install, if GStreamer's error `words` say that a plugin is missing.
pub fn missing_packages(words: &str) -> Option<String> {
    let packages = if ["nvarguscamerasrc", "nvvidconv", "nvv4l2"]
        .iter()
        .any(|element| words.contains(&format!("no element \"{element}")))
    {
        "nvidia-l4t-gstreamer"
    } else if words.contains("missing a plug-in") || words.contains("Missing element") {
        GSTREAMER_PACKAGES
    } else {
        return None;
    };
    Some(format!("run `sudo apt-get install {packages}`"))
}

/// Whether the program of `tool` is on the PATH.
pub fn is_installed(tool: Tool) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(tool.program()).is_file())
}

/// The tool that reads `source`: the one `asked` for, or else ffmpeg. Fails if that tool is not installed.
///
/// GStreamer is the default instead if only it can read the source, if ffmpeg is missing,
/// if it has NVIDIA's hardware codecs, or if ffmpeg could not be told to use TCP.
pub fn choose(asked: Option<Tool>, source: &Source) -> Result<Tool> {
    let only_gstreamer = matches!(source, Source::Csi(_) | Source::Pipeline(_));
    ensure!(
        !only_gstreamer || asked != Some(Tool::Ffmpeg),
        Usage,
        "only GStreamer can read `{}`",
        source.name()
    );
    // An address with a secret goes to ffmpeg in a playlist, in which an old ffmpeg takes no option for TCP.
    let would_lose_tcp = || source.has_secret() && !ffmpeg::takes_listed_options() && has_element("rtspsrc");
    let tool = asked.unwrap_or_else(|| {
        let gstreamer =
            only_gstreamer || !is_installed(Tool::Ffmpeg) || has_element("nvvidconv") || would_lose_tcp();
        if gstreamer { Tool::Gstreamer } else { Tool::Ffmpeg }
    });
    let packages = if tool == Tool::Ffmpeg { "ffmpeg" } else { GSTREAMER_PACKAGES };
    let missing = || {
        error!(Unavailable, "video needs `{}`, which is not installed", tool.program())
            .hint(format!("run `sudo apt-get install {packages}`"))
    };
    is_installed(tool).then_some(tool).ok_or_else(missing)
}

/// Fails if `source` is a file or a device that cannot be opened.
pub fn check_access(source: &Source) -> Result<()> {
    let (path, hint) = match source {
        Source::File(path) => (path, "check the video's path"),
        Source::Camera(path) => {
            (path, "`ls /dev/video*` lists the cameras; using one takes the group `video`")
        }
        _ => return Ok(()),
    };
    // GStreamer can wait for ever for the first byte.
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
        return Err(error!(Input, "cannot read `{}`: it is empty", path.display()).hint("copy it again"));
    }
    // Check access without opening. Opening a named pipe and closing it again would end the program that writes to it.
    let allowed = rustix::fs::access(path, rustix::fs::Access::READ_OK);
    allowed.map_err(|cause| error!(Input, "cannot open `{}`: {cause}", path.display()).hint(hint))
}
