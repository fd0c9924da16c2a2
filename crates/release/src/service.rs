//! What a board says of a model's service.

use serde::{Deserialize, Serialize};

/// The state of a service's unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The service answers requests.
    Running,
    /// Its process runs, and does not answer yet.
    Starting,
    /// It should run, and does not.
    Failed,
    /// The user has stopped it.
    Stopped,
}

/// Which of a service's previous flags are kept when it is started with new ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeps {
    /// None of them.
    #[default]
    Nothing,
    /// Every previous flag that is not given again.
    Others,
    /// Every previous flag that is not given again, except for the sources and the rules.
    OthersButSources,
}

/// One live source of a server, as `/health` gives it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceHealth {
    /// Its name, less any password.
    pub source: String,
    /// Why there are no answers just now.
    pub error: Option<String>,
    /// Whether `error` is the model's fault, and not the source's.
    pub model_failed: bool,
    /// Whether the source cannot work until someone changes it, as with a wrong password or pipeline.
    pub is_wrong: bool,
    /// The release that its last frame went to.
    pub release: Option<u64>,
    /// The number of the last frame that was answered.
    pub frame: Option<u64>,
    /// How many frames were dropped as late.
    pub dropped: Option<u64>,
    /// How many frames it answers in a second.
    pub fps: Option<f64>,
    /// The seconds since its last answered frame came.
    pub age: Option<f64>,
}

/// A model's service.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Service {
    /// Its systemd user unit.
    pub unit: String,
    /// Its state.
    pub state: State,
    /// The [`settings_id`] of its flags, which may hold a camera's password and so are not shown.
    pub settings: String,
    /// Its address and port.
    pub listen: String,
    /// If it speaks TLS, the hash of its public key, as `curl --pinnedpubkey` takes that.
    #[serde(default)]
    pub pin: Option<String>,
    /// The address at which other machines reach it, if they can.
    #[serde(default)]
    pub url: Option<String>,
    /// The file on the board that holds its token.
    pub token_file: Option<String>,
    /// The release that answers.
    pub release: Option<u64>,
    /// Why the service does not answer with the live release.
    pub release_error: Option<String>,
    /// Its live sources.
    pub sources: Vec<SourceHealth>,
    /// If systemd would end it at logout, the command that prevents this.
    pub needs: Option<String>,
}

/// A short hash of a service's flags.
pub fn settings_id(words: &[String]) -> String {
    report::sha256(words.join("\n").as_bytes())[..12].to_owned()
}

/// The name of the unit of the model `name`, less `.service`. Its lines in the journal bear it too.
pub fn unit_name(name: &str) -> String {
    let escaped = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!(":{byte:02x}"),
    };
    format!("jrun-{}", name.bytes().map(escaped).collect::<String>())
}

impl Service {
    /// A few lines for people.
    pub fn text(&self) -> String {
        let Self { unit, listen, .. } = self;
        let scheme = if self.pin.is_some() { "https" } else { "http" };
        let mut lines = vec![format!("{unit} is {}, at {scheme}://{listen}", report::word(self.state))];
        lines.extend(self.release.map(|release| format!("release {release} answers")));
        lines.extend(
            self.release_error.iter().map(|error| format!("the live release does not load: {error}")),
        );
        for (index, SourceHealth { source, error, dropped, fps, .. }) in self.sources.iter().enumerate() {
            let rate =
                || format!("{:.1} frames a second, {} dropped", fps.unwrap_or(0.0), dropped.unwrap_or(0));
            lines.push(format!("source {index}, {source}: {}", error.clone().unwrap_or_else(rate)));
        }
        lines.extend(self.token_file.iter().map(|file| format!("its token is in {file}")));
        if self.state != State::Stopped
            && let Some(command) = &self.needs
        {
            lines.push(format!("warning: it ends at logout and does not start at boot until you run this on the board: {command}"));
        }
        lines.join("\n  ")
    }
}
