//! An output's URL, which may hold or name secrets.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use media::secret::{Revealed, masked_with, with_encoded_login};
use percent_encoding::percent_decode_str;
use report::{Result, error};

/// The topic of an MQTT URL that has no path.
const USUAL_TOPIC: &str = "jrun/events";

/// A URL with its secrets filled in.
pub struct Address {
    /// Whether the address is an MQTT broker's, and not a web server's.
    pub is_mqtt: bool,
    /// Whether the scheme is `https` or `mqtts`.
    pub uses_tls: bool,
    /// The host's name or IP address.
    pub host: String,
    /// The port in the URL, or else the scheme's default.
    pub port: u16,
    /// The user and the password.
    pub login: Option<[String; 2]>,
    /// For a webhook, the path and the query. For MQTT, the topic.
    pub path: String,
    /// The secrets in the URL, which must be masked in messages.
    pub secrets: Vec<String>,
}

impl Address {
    /// Parses `url`, and fills in each `{secret:NAME}` with what `look_up` gives for the name. No error quotes the URL.
    pub fn parse(url: &str, look_up: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let wrong = |what: &str| {
            error!(Input, "the `url` {what}")
                .hint("write it as in `https://HOST/PATH` or `mqtt://USER:PASSWORD@HOST:1883/TOPIC`")
        };
        let Revealed { text, secrets } = Revealed::new(&with_encoded_login(url.trim()), look_up)?;
        let uri: Uri =
            text.parse().map_err(|_| wrong("is no address, or has letters that must be written as %XX"))?;
        let (is_mqtt, uses_tls, usual_port) =
            match &*uri.scheme_str().unwrap_or_default().to_ascii_lowercase() {
                "http" => (false, false, 80),
                "https" => (false, true, 443),
                "mqtt" => (true, false, 1883),
                "mqtts" => (true, true, 8883),
                _ => return Err(wrong("must start with http://, https://, mqtt:// or mqtts://")),
            };
        let host = uri.host().filter(|host| !host.is_empty()).ok_or_else(|| wrong("has no host"))?;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let (login, host_and_port) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(login, host_and_port)| (Some(login), host_and_port));
        let port =
            if host_and_port == host { Some(usual_port) } else { uri.port_u16().filter(|&port| port > 0) };
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login =
            login.map(|login| <[&str; 2]>::from(login.split_once(':').unwrap_or((login, ""))).map(decoded));
        let mut path = uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
        if is_mqtt {
            path = decoded(path.trim_matches('/'));
            if path.contains(['+', '#', '?', '\0']) || text.contains('#') {
                return Err(wrong("has a topic with `+`, `#` or `?`, which no message can have"));
            }
            path = if path.is_empty() { USUAL_TOPIC.into() } else { path };
        }
        let port = port.ok_or_else(|| wrong("has no port from 1 to 65535 after its colon"))?;
        Ok(Self { is_mqtt, uses_tls, host: host.to_owned(), port, login, path, secrets })
    }

    /// The login as the value of HTTP's `Authorization` header; `None` if the URL has no login.
    pub fn basic_login(&self) -> Option<String> {
        self.login.as_ref().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))))
    }

    /// `message` with this address's secrets masked.
    pub fn hidden_in(&self, message: &str) -> String {
        masked_with(message, &self.secrets)
    }

    /// The scheme, host and port, for messages. The path is left out, since a webhook's path may be a secret.
    pub fn origin(&self) -> String {
        let scheme = if self.is_mqtt { "mqtt" } else { "http" };
        format!("{scheme}{}://{}:{}", if self.uses_tls { "s" } else { "" }, self.host, self.port)
    }
}
