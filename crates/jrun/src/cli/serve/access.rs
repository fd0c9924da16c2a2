//! Access control for the HTTP server.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::{HeaderMap, StatusCode};
use report::{Result, ensure, error};

use super::reply::Refusal;

const SHORTEST_TOKEN: usize = 16;

/// The hash of the server's token, if it has one. Hashes are compared, so that timing reveals nothing of the token.
pub struct Access(Option<String>);

impl Access {
    /// The rule for a server on `address`, with the token in `file` or else in `JRUN_TOKEN`.
    pub fn read(address: SocketAddr, file: Option<&Path>) -> Result<Self> {
        let variable = std::env::var("JRUN_TOKEN").ok().filter(|token| !token.is_empty());
        Self::new(
            address,
            file.map(fs_err::read_to_string).transpose()?.or(variable).as_deref().map(str::trim),
        )
    }

    /// Fails for a weak `token`, and for none at all if other machines can reach `address`.
    fn new(address: SocketAddr, token: Option<&str>) -> Result<Self> {
        let Some(token) = token else {
            let open = error!(Usage, "other machines can reach {address}, so it needs a token").hint(
                "make one with `head -c 24 /dev/urandom | base64 > token`, and add `--token-file token`",
            );
            return if address.ip().to_canonical().is_loopback() { Ok(Self(None)) } else { Err(open) };
        };
        let sound = token.len() >= SHORTEST_TOKEN && token.chars().all(|c| c.is_ascii_graphic());
        ensure!(
            sound,
            Usage,
            "a token must be one word of at least {SHORTEST_TOKEN} ASCII letters, digits or signs"
        );
        Ok(Self(Some(report::sha256(token.as_bytes()))))
    }

    /// If the server has a token, fails unless the request has it.
    /// With `takes_password`, the token may also come as the password of basic authentication.
    /// If the server has none, refuses foreign `Origin` and `Host` headers, which stops cross-site requests.
    pub fn check(&self, headers: &HeaderMap, takes_password: bool) -> Result<(), Refusal> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        if let Some(hash) = &self.0 {
            let given =
                header(AUTHORIZATION).and_then(|value| value.split_once(' ')).and_then(|(scheme, text)| {
                    match &*scheme.to_ascii_lowercase() {
                        "bearer" => Some(text.trim().to_owned()),
                        "basic" if takes_password => password(text.trim()),
                        _ => None,
                    }
                });
            if given.is_some_and(|token| report::sha256(token.as_bytes()) == *hash) {
                return Ok(());
            }
            let error = error!(Input, "the token is missing or wrong")
                .hint("send the header `Authorization: Bearer TOKEN`");
            return Err(Refusal(StatusCode::UNAUTHORIZED, error));
        }
        let host = header(HOST);
        let own_page = header(ORIGIN)
            .is_none_or(|origin| origin.split_once("://").map(|(_, origin_host)| origin_host) == host);
        if own_page && host.is_none_or(is_local) {
            return Ok(());
        }
        let error = error!(Input, "without a token, only `localhost` and its own page are served")
            .hint("start the server with `--token-file`");
        Err(Refusal(StatusCode::FORBIDDEN, error))
    }
}

/// The password in the `credentials` of HTTP's basic authentication.
fn password(credentials: &str) -> Option<String> {
    let login = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
    login.split_once(':').map(|(_, password)| password.to_owned())
}

/// Whether a `Host` header, with or without a port, names `localhost` or a loopback address.
fn is_local(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_token() {
        for (address, local) in [
            ("127.0.0.1:80", true),
            ("[::1]:80", true),
            ("0.0.0.0:80", false),
            ("[::]:80", false),
            ("192.0.2.1:80", false),
        ] {
            assert_eq!(is_local(address), local, "{address}");
            let address = address.parse().unwrap();
            assert_eq!(Access::new(address, None).is_ok(), local, "{address}");
            assert!(Access::new(address, Some("0123456789abcdef")).is_ok());
            assert!(Access::new(address, Some("")).is_err());
        }
    }
}
