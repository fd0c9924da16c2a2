//! The small file that tells a board who it is, where to pull from and whom to trust.

use report::{Result, ensure, error};
use serde::{Deserialize, Serialize};

use crate::signature::public_key;

/// In a name, this stands for the board's host name, so that one image serves many boards.
const HOST_NAME: &str = "{hostname}";
/// The seconds between two polls of the publication, unless the enrolment sets `every`.
pub const USUAL_INTERVAL: u64 = 300;

/// One board's enrolment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    /// The name that the fleet file knows the board by.
    #[serde(default = "host_name")]
    pub name: String,
    /// The publication: an HTTP or HTTPS address, or a folder on the board.
    pub url: String,
    /// The public keys whose signatures count.
    pub trust: Vec<String>,
    /// The seconds between two polls of the publication.
    pub every: Option<u64>,
    /// Where the board reports to: a broker's or a webhook's address.
    pub report: Option<String>,
    /// CA certificates in PEM, which are trusted for `url` and `report` in addition to the system's.
    pub certificates: Option<String>,
}

/// The default board name: the placeholder for the host name.
fn host_name() -> String {
    HOST_NAME.into()
}

impl Enrolment {
    /// Parses and checks the TOML `text` of an enrolment.
    pub fn parse(text: &str) -> Result<Self> {
        let enrolment: Self = toml::from_str(text).map_err(|cause| {
            // The parser's own text quotes the line, which may hold a password.
            let line = 1 + text
                .bytes()
                .take(cause.span().map_or(0, |span| span.start))
                .filter(|&byte| byte == b'\n')
                .count();
            error!(Input, "line {line}: {}", cause.message())
                .hint("an enrolment is TOML, with a `url` and a list `trust`")
        })?;
        enrolment.check().map(|()| enrolment)
    }

    /// Fails if the name, a trusted key, the URL or the interval is not valid.
    pub fn check(&self) -> Result<()> {
        let is_plain = !self.name.is_empty()
            && !self.name.contains(|letter: char| letter.is_control() || "/+#".contains(letter));
        ensure!(is_plain, Input, "a board's name cannot be empty, or hold `/`, `+` or `#`");
        ensure!(!self.trust.is_empty(), Input, "`trust` names no key");
        self.trust
            .iter()
            .try_for_each(|key| public_key(key).map(drop).map_err(|error| error.within("`trust`")))?;
        let is_known = ["http://", "https://", "/"].iter().any(|start| self.url.starts_with(start));
        ensure!(
            is_known,
            Input,
            "the `url` must start with http://, with https://, or with `/` for a folder on the board"
        );
        ensure!(self.every != Some(0), Input, "`every` takes a number of seconds from 1 on");
        Ok(())
    }

    /// The text of its TOML file.
    pub fn text(&self) -> String {
        toml::to_string(self).expect("an enrolment is plain data")
    }

    /// The board's name, with `{hostname}` replaced by this machine's host name.
    pub fn board(&self) -> String {
        self.name.replace(HOST_NAME, &whoami::fallible::hostname().unwrap_or_default())
    }
}
