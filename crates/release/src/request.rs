//! What a user asks of the backend.

use std::fmt;
use std::str::FromStr;

use engine::{Backend, Precision};
use serde::{Deserialize, Serialize};

/// A cap on a model's memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// So many bytes.
    Bytes(u64),
    /// A fraction of the device's memory, from 0 to 1.
    Share(f64),
}

impl Limit {
    /// The limit in bytes, on a device with `total` of them.
    pub fn of(self, total: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Share(share) => (share * total as f64) as u64,
        }
    }

    /// Fails if `needed`, the bytes of a model's weights and activations, is over the limit.
    /// `total` is the device's memory in bytes.
    pub fn admit(self, needed: u64, total: u64) -> report::Result<()> {
        if needed <= self.of(total) {
            return Ok(());
        }
        Err(report::error!(
            OutOfMemory,
            "{} is needed for the weights and activations, but the limit leaves {} free",
            report::bytes(needed),
            report::bytes(self.of(total))
        )
        .hint("raise `--memory-limit`, or use a smaller input"))
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
            None => text.parse().ok(),
        };
        let limit = share.filter(|&share| share > 0.0 && share <= 1.0).map(Self::Share);
        limit
            .or_else(|| report::parse_bytes(text).map(Self::Bytes))
            .ok_or_else(|| "write a size such as 512M, or a share such as 25%".into())
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(bytes) => f.write_str(&report::bytes(bytes)),
            Self::Share(share) => write!(f, "{}%", 100.0 * share),
        }
    }
}

/// A value that the user names, or `None` for `auto`. The alias keeps clap from making the flag optional.
type Auto<T> = Option<T>;

/// A clap parser that takes any value of `T`, or `auto`, which gives `None`.
#[cfg(feature = "cli")]
fn or_auto<T: clap::ValueEnum + Send + Sync + 'static>()
-> impl clap::builder::TypedValueParser<Value = Auto<T>> {
    use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
    let named = T::value_variants().iter().filter_map(T::to_possible_value);
    PossibleValuesParser::new([PossibleValue::new("auto")].into_iter().chain(named))
        .map(|word| T::from_str(&word, true).ok())
}

/// The backend, precision and memory that a model should have. What is named never falls back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default)]
pub struct Request {
    /// `auto` takes the faster of our kernels (`cudnn`) and TensorRT, and the CPU only where there is no NVIDIA GPU
    #[cfg_attr(feature = "cli", arg(long, default_value = "auto", value_parser = or_auto::<Backend>()))]
    pub backend: Auto<Backend>,
    /// `auto` takes fp16 if its answers pass the check, else fp32; `int8` needs a quantised model
    #[cfg_attr(feature = "cli", arg(long, default_value = "auto", value_parser = or_auto::<Precision>()))]
    pub precision: Auto<Precision>,
    /// The most memory for the model: a size such as 512M, or a share such as 25%
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE"))]
    pub memory_limit: Option<Limit>,
    /// Once our kernels have passed, how long `auto` waits for TensorRT; 0 leaves it out [default: no limit]
    #[cfg_attr(feature = "cli", arg(long, value_name = "SECONDS"))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensorrt_wait: Option<u32>,
}

impl Request {
    /// This request, with `backend` and `precision` as defaults for what it leaves to `auto`.
    #[must_use]
    pub fn or(&self, backend: Option<Backend>, precision: Option<Precision>) -> Self {
        // The CPU has one precision, whatever was named for a GPU.
        let precision = if self.backend == Some(Backend::Cpu) { None } else { precision };
        Self { backend: self.backend.or(backend), precision: self.precision.or(precision), ..self.clone() }
    }
}

/// Where a board keeps libraries that its loader does not find.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default)]
pub struct Folders {
    /// The board's cuDNN folder, or its parent; as `NVIDIA_CUDNN`, which SSH commands do not see
    #[cfg_attr(feature = "cli", arg(long, value_name = "DIR", value_parser = whole_path))]
    pub cudnn_dir: Option<String>,
    /// The board's TensorRT folder, or its parent; as `NVIDIA_TENSORRT`
    #[cfg_attr(feature = "cli", arg(long, value_name = "DIR", value_parser = whole_path))]
    pub tensorrt_dir: Option<String>,
}

/// Parses an absolute path. A release is run from any folder, so a relative path would have no fixed meaning.
#[cfg(feature = "cli")]
fn whole_path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/')
        .then(|| text.to_owned())
        .ok_or("give the folder's whole path on the board, from `/`")
}
