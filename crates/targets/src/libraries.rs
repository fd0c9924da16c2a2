//! What a machine claims about each NVIDIA library, and how to install it.

use report::{Error, Kind};

use crate::system::System;
use crate::tables::{JetPack, jetpacks, numbers};

/// One of NVIDIA's libraries.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Library {
    /// The CUDA driver.
    Driver,
    /// The run-time compiler.
    Nvrtc,
    /// cuBLAS.
    Cublas,
    /// cuDNN.
    Cudnn,
    /// TensorRT.
    Tensorrt,
    /// TensorRT's ONNX parser.
    Parser,
}

impl Library {
    const ALL: [Self; 6] =
        [Self::Driver, Self::Nvrtc, Self::Cublas, Self::Cudnn, Self::Tensorrt, Self::Parser];

    /// Its file's name, up to the version.
    fn file(self) -> &'static str {
        match self {
            Self::Driver => "libcuda.so.",
            Self::Nvrtc => "libnvrtc.so.",
            Self::Cublas => "libcublas.so.",
            Self::Cudnn => "libcudnn.so.",
            Self::Tensorrt => "libnvinfer.so.",
            Self::Parser => "libnvonnxparser.so.",
        }
    }

    /// Whether a package holds the library itself, not its headers, samples or plugins.
    fn is_in(self, package: &str) -> bool {
        let stems: &[&str] = match self {
            Self::Driver => &[],
            Self::Nvrtc => &["cuda-nvrtc-"],
            Self::Cublas => &["libcublas-", "libcublas", "cuda-cublas-"],
            Self::Cudnn => &["libcudnn"],
            Self::Tensorrt => &["libnvinfer"],
            Self::Parser => &["libnvonnxparsers"],
        };
        let versions = |rest: &str| rest.split('-').all(|part| part == "cuda" || part.parse::<u32>().is_ok());
        stems.iter().filter_map(|stem| package.strip_prefix(stem)).any(versions)
    }

    /// Its packages in NVIDIA's repository for a release, with that major of TensorRT if one is given.
    fn package(self, release: &JetPack, tensorrt: Option<u32>) -> String {
        let major = |version: &str| numbers(version)[0];
        let tensorrt = tensorrt.unwrap_or_else(|| major(&release.tensorrt));
        // Up to TensorRT 8 the parser links the plugins. In later versions only an unchecked model needs them.
        let parser = format!("libnvinfer-plugin{tensorrt} libnvonnxparsers{tensorrt}");
        let cuda = release.cuda.split('.').take(2).collect::<Vec<_>>().join("-");
        match self {
            Self::Driver => "nvidia-l4t-cuda".into(),
            Self::Nvrtc => format!("cuda-nvrtc-{cuda}"),
            Self::Cublas if cuda == "10-0" => "cuda-cublas-10-0".into(),
            Self::Cublas if cuda == "10-2" => "libcublas10".into(),
            Self::Cublas => format!("libcublas-{cuda}"),
            Self::Cudnn if major(&release.cudnn) < 9 => format!("libcudnn{}", major(&release.cudnn)),
            Self::Cudnn => format!("libcudnn{}-cuda-{}", major(&release.cudnn), major(&release.cuda)),
            Self::Tensorrt => format!("libnvinfer{tensorrt} {parser}"),
            Self::Parser => parser,
        }
    }

    fn advice_off_a_jetson(self) -> &'static str {
        match self {
            Self::Driver => "install NVIDIA's driver (on Ubuntu, `sudo ubuntu-drivers install`), then reboot",
            Self::Nvrtc | Self::Cublas => {
                "install NVIDIA's CUDA toolkit, or add the library's folder to `LD_LIBRARY_PATH`"
            }
            Self::Cudnn => "install cuDNN, or point `NVIDIA_CUDNN` or `--cudnn-dir` at its folder",
            Self::Tensorrt | Self::Parser => {
                "install TensorRT, or point `NVIDIA_TENSORRT` or `--tensorrt-dir` at its folder"
            }
        }
    }
}

/// The number after the last `file` in `reason`: 8 for `libnvinfer.so.` in "libnvinfer.so.8 is missing".
fn major_in(reason: &str, file: &str) -> Option<u32> {
    reason.rsplit_once(file)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

impl System {
    /// How to install or repair `library` on this machine, given the `error` of loading it.
    pub fn fix_for(&self, library: Library, error: &Error) -> String {
        let reason = error.message.as_str();
        if let Some(name) = ["NVIDIA_CUDNN", "NVIDIA_TENSORRT"].into_iter().find(|name| reason.contains(name))
        {
            return format!("point `{name}` at the folder that holds the library, or unset it");
        }
        // The loader's message names files, and the last is the one at fault: "A needs B, which is missing".
        let named = Library::ALL.into_iter().filter_map(|other| Some((reason.rfind(other.file())?, other)));
        let culprit = named.max_by_key(|&(at, _)| at).map_or(library, |(_, other)| other);
        if !self.is_jetson() {
            return culprit.advice_off_a_jetson().into();
        }
        let installed = self.packages.keys().rfind(|package| culprit.is_in(package)).cloned();
        let packages = if reason.contains("libnvdla_compiler") {
            Some("nvidia-l4t-dla-compiler".to_owned())
        } else if let Some(major) = major_in(reason, "libnvinfer_plugin.so.") {
            Some(format!("libnvinfer-plugin{major}"))
        } else {
            // A board may have a newer TensorRT than its JetPack came with.
            let tensorrt =
                major_in(reason, Library::Parser.file()).or(major_in(reason, Library::Tensorrt.file()));
            installed.clone().or_else(|| Some(culprit.package(self.nearest_jetpack()?, tensorrt)))
        };
        let Some(packages) = packages else {
            return "run `sudo apt update && sudo apt install nvidia-jetpack`".into();
        };
        let is_absent = error.kind == Kind::Unavailable && installed.is_none() && culprit != Library::Driver;
        let install = if is_absent {
            format!("run `sudo apt update && sudo apt install {packages}`")
        } else {
            format!("run `sudo apt update && sudo apt install --reinstall {packages} && sudo ldconfig`")
        };
        // A container that was started without NVIDIA's runtime has empty files in place of the libraries.
        if error.kind == Kind::Failed && self.libraries.iter().any(|file| file.empty) {
            format!("in a container, start it with `--runtime nvidia`; otherwise {install}")
        } else {
            install
        }
    }

    /// The version of `library` according to each source that names one, as (source, version).
    pub fn claims(&self, library: Library) -> Vec<(String, String)> {
        let release = self.listed_jetpack();
        let (header, shipped) = match library {
            // The driver's file and package carry L4T's version, which says nothing of CUDA's.
            Library::Driver | Library::Cublas => (None, None),
            Library::Nvrtc => (None, release.map(|row| &row.cuda)),
            Library::Cudnn => (self.cudnn_header.as_ref(), release.map(|row| &row.cudnn)),
            Library::Tensorrt | Library::Parser => {
                (self.tensorrt_header.as_ref(), release.map(|row| &row.tensorrt))
            }
        };
        let mut claims = Vec::from_iter(header.map(|version| ("the header".to_owned(), version.as_str())));
        let packages = self.packages.iter().filter(|(package, _)| library.is_in(package));
        claims.extend(packages.map(|(package, version)| (format!("dpkg's {package}"), version.as_str())));
        let files = self.libraries.iter().filter(|file| !file.empty && library != Library::Driver);
        let versions = files.filter_map(|file| Some(file.path.split_once(library.file())?.1));
        let whole = versions.filter(|version| numbers(version).len() >= 3);
        claims.extend(whole.map(|version| (format!("the file {}{version}", library.file()), version)));
        claims.extend(
            release.zip(shipped).map(|(row, version)| (format!("JetPack {}", row.version), &**version)),
        );
        claims.dedup();
        let short =
            |version| numbers(version).iter().take(3).map(u32::to_string).collect::<Vec<_>>().join(".");
        claims.into_iter().map(|(source, version)| (source, short(version))).collect()
    }

    /// The newest listed release of this L4T line that is no newer than the board's.
    fn nearest_jetpack(&self) -> Option<&'static JetPack> {
        let installed = numbers(self.l4t.as_ref()?);
        let fits = |l4t: Vec<u32>| l4t.first() == installed.first() && l4t <= installed;
        jetpacks().iter().rfind(|row| fits(numbers(&row.l4t[0])))
    }
}
