//! The flags of `jrun serve`. `jdeploy service start` and a fleet file take the same ones.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use media::secret::masked;
use media::source::{Capture, Source};
use release::service::Keeps;
use report::{Result, ensure, error};
use rules::Rules;
use tasks::parameters::Parameters;

/// How to serve a model.
#[derive(Args, Clone)]
pub struct ServeFlags {
    /// Where to listen. Any address but a loopback one needs a token
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// A file on the board with the token that requests must bear [default: JRUN_TOKEN; a service makes its own]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Whether to speak TLS; `off` is for use behind a proxy [default: on, but for a loopback address]
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    pub tls: Option<bool>,
    /// A file on the board with the server's certificate chain, in PEM [default: one that the board makes]
    #[arg(long, value_name = "FILE", requires = "private_key")]
    pub certificate: Option<PathBuf>,
    /// A file on the board with that certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "certificate")]
    pub private_key: Option<PathBuf>,
    /// A camera or a video: 0 or /dev/videoN, csi://N, rtsp://..., gst:PIPELINE or a file; may be repeated
    #[arg(long)]
    pub source: Vec<PathBuf>,
    /// Count at the lines and in the zones of this file, and send their events; implies --track
    #[arg(long, value_name = "FILE.toml")]
    pub rules: Option<PathBuf>,
    /// The text of that file, in which form it goes to a board
    #[arg(long, hide = true, conflicts_with = "rules")]
    pub rules_text: Option<String>,
    /// What is chosen for each answer.
    #[command(flatten)]
    pub parameters: Parameters,
    /// What a client may ask.
    #[command(flatten)]
    pub limits: Limits,
    /// How to read the sources.
    #[command(flatten)]
    pub capture: Capture,
}

/// What a client may ask.
#[derive(Args, Clone, Copy)]
pub struct Limits {
    /// The largest file to take
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    pub max_body: usize,
    /// The most pixels that a picture may have
    #[arg(long, value_name = "N", default_value = "25000000", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub max_pixels: usize,
    /// How many pictures may wait or be worked on; more get status 503
    #[arg(long, value_name = "N", default_value = "32", value_parser = RangedU64ValueParser::<usize>::new().range(1..=200))]
    pub queue: usize,
    /// Close a connection that takes longer to send a request or to take a response
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = report::parse_seconds)]
    pub client_timeout: Duration,
}

/// Parses a size such as `32MiB` into bytes, for clap.
fn size(text: &str) -> Result<usize, &'static str> {
    report::parse_bytes(text).map(|size| size as usize).ok_or("write a size, such as 32MiB")
}

/// Parses `on` as true and `off` as false, for clap.
fn on_or_off(text: &str) -> Result<bool, &'static str> {
    match text {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err("write on or off"),
    }
}

impl ServeFlags {
    /// Whether other machines can reach the server, because its address is not a loopback one.
    pub fn is_open(&self) -> bool {
        !self.listen.ip().to_canonical().is_loopback()
    }

    /// Whether the server speaks TLS: by default, if it has a certificate or other machines can reach it.
    pub fn uses_tls(&self) -> Result<bool> {
        let has_certificate = self.certificate.is_some();
        ensure!(
            !has_certificate || self.tls != Some(false),
            Usage,
            "`--certificate` has no effect with `--tls off`"
        );
        Ok(self.tls.unwrap_or(has_certificate || self.is_open()))
    }

    /// Whether a source, or an output in the rules, has a secret written in it, and not only a secret's name.
    pub fn holds_a_secret(&self) -> Result<bool> {
        let in_rules = self.rules(&self.sources()?)?.is_some_and(|rules| rules.holds_a_secret());
        Ok(in_rules
            || self.source.iter().any(|source| media::secret::is_written_in(&source.to_string_lossy())))
    }

    /// A command that has just these flags.
    pub fn command() -> Command {
        Self::augment_args(Command::new("serve").no_binary_name(true))
    }

    /// Parses `words` as a service's flags. Fails on a bad source, and on port 0, since clients need a fixed port.
    pub fn of_service(words: &[String]) -> Result<Self> {
        let parsed =
            Self::command().try_get_matches_from(words).and_then(|found| Self::from_arg_matches(&found));
        let flags =
            parsed.map_err(|cause| error!(Usage, "the service's flags are wrong: {}", cause.kind()))?;
        ensure!(flags.listen.port() != 0, Usage, "a service needs a fixed port, and `listen` has port 0");
        flags.sources().map(|_| flags)
    }

    /// Fails unless a server would start with `words` as its service's flags.
    ///
    /// [`Self::of_service`] is more lenient, since it also reads the units that earlier versions wrote.
    pub fn check_service(words: &[String]) -> Result<()> {
        let flags = Self::of_service(words)?;
        let sources = flags.sources()?;
        flags.rules(&sources)?;
        flags.uses_tls()?;
        flags.capture.check_for(&sources)
    }

    /// Combines a service's `last` flags with those that are `given` now. `keeps` selects which of `last` stay.
    /// Both lists and the result are in the form of [`ServeWords`].
    pub fn merge(keeps: Keeps, last: &[String], given: &[String]) -> Result<Vec<String>> {
        /// The flag's name in a word such as `--name=value`.
        fn flag(word: &str) -> &str {
            word.trim_start_matches('-').split('=').next().unwrap_or_default()
        }
        let turns_tls_off = given.iter().any(|new| new == "--tls=off");
        let stays = |word: &&String| match keeps {
            Keeps::Nothing => false,
            Keeps::OthersButSources if ["source", "rules-text"].contains(&flag(word)) => false,
            _ if turns_tls_off && ["certificate", "private-key"].contains(&flag(word)) => false,
            _ => given.iter().all(|new| flag(new) != flag(word)),
        };
        let mut words: Vec<String> = last.iter().filter(stays).chain(given).cloned().collect();
        // Drop an old capture flag, such as `--fps`, if none of the remaining sources takes it.
        let sources = Self::of_service(&words)?.sources()?;
        words.retain(|word| {
            !Capture::FLAGS.contains(&flag(word))
                || given.contains(word)
                || sources.iter().any(|source| source.takes(flag(word)))
        });
        // Sort the words into the order in which the flags are declared.
        let command = Self::command();
        words.sort_by_cached_key(|word| {
            command.get_arguments().position(|argument| argument.get_long() == Some(flag(word)))
        });
        Self::check_service(&words).map(|()| words)
    }

    /// The rules, if there are any. Fails unless they suit the `sources`.
    pub fn rules(&self, sources: &[Source]) -> Result<Option<Rules>> {
        let rules = match (&self.rules, &self.rules_text) {
            (Some(path), _) => Rules::read(path)?,
            (None, Some(text)) => Rules::parse("the service's rules", text, None)?,
            (None, None) => return Ok(None),
        };
        if sources.is_empty() {
            return Err(
                error!(Usage, "rules are for cameras and videos, and there is none").hint("add `--source`")
            );
        }
        rules.admit_sources(&sources.iter().map(Source::name).collect::<Vec<_>>()).map(|()| Some(rules))
    }

    /// Parses each `--source`. Fails on one that is neither a camera nor a video, such as stdin.
    pub fn sources(&self) -> Result<Vec<Source>> {
        let each = |input: &PathBuf| {
            Source::parse(input)?.filter(|source| *source != Source::Stdin).ok_or_else(|| {
                error!(Usage, "`{}` is no camera and no video", masked(&input.to_string_lossy()))
                    .hint("use /dev/videoN, csi://N, rtsp://..., gst:PIPELINE or a video file")
            })
        };
        self.source.iter().map(each).collect()
    }
}

/// The [`ServeFlags`] that the user gave, as words for a command line: `--name=value`, or `--name` for a switch.
/// The words are in the order in which the flags are declared, not in the user's.
#[derive(Clone)]
pub struct ServeWords(pub Vec<String>);

/// The prefix of the argument that holds the text of a service's rules.
pub const RULES_TEXT: &str = "--rules-text=";

impl ServeWords {
    /// Replaces `--rules=PATH` with `--rules-text=TEXT`, for a board. A relative path starts at `folder`.
    pub fn with_rules_read(self, folder: &Path) -> Result<Vec<String>> {
        let read = |word: String| {
            let Some(path) = word.strip_prefix("--rules=").map(|path| folder.join(path)) else {
                return Ok(word);
            };
            let text = vision::text::read_text(&path)?;
            Rules::parse(&path.display().to_string(), &text, None)?;
            Ok(format!("{RULES_TEXT}{text}"))
        };
        self.0.into_iter().map(read).collect()
    }
}

impl Args for ServeWords {
    fn augment_args(command: Command) -> Command {
        ServeFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ServeWords {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Vec::new();
        for flag in ServeFlags::command().get_arguments() {
            let id = flag.get_id().as_str();
            let long = flag.get_long().unwrap_or_default();
            let is_switch = flag.get_num_args().is_some_and(|count| !count.takes_values());
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            words.extend(matches.get_raw(id).into_iter().flatten().map(|value| match is_switch {
                true => format!("--{long}"),
                false => format!("--{long}={}", value.display()),
            }));
        }
        Ok(Self(words))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
