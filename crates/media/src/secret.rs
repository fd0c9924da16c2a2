//! Finds, masks and fills in the passwords and tokens in the text of a source, such as an RTSP address.

use std::ops::Range;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode_byte, utf8_percent_encode};
use report::{Result, error};

/// The start of `{secret:NAME}`, by which a source refers to a secret that is stored on the board.
const OPENING: &str = "{secret:";
/// The folder in a board's store that holds the named secrets.
pub const FOLDER: &str = "secrets";
/// A key whose name contains one of these words has a secret value.
const SECRET_PARTS: [&str; 8] =
    ["pass", "pwd", "token", "secret", "auth", "signature", "credential", "header"];
/// A key whose last word is one of these has a secret value too.
const SECRET_WORDS: [&str; 6] = ["pw", "key", "apikey", "streamkey", "streamid", "sig"];
/// The marks that end the host of an address.
const AFTER_HOST: [char; 3] = ['/', '?', '#'];

/// Fails unless `name` can name a secret.
pub fn check_name(name: &str) -> Result<()> {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Ok(());
    }
    Err(error!(Usage, "a secret's name takes only letters, digits, `-` and `_`")
        .hint("write it as in `{secret:door}`"))
}

/// Whether `text` starts with what can only be a host, and not a user name or a password.
/// That is a dotted name, `localhost` or a bracketed IPv6 address, with an optional port.
fn starts_with_host(text: &str) -> bool {
    let authority = text.split(AFTER_HOST).next().unwrap_or_default();
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    };
    let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    let is_dotted_name = is_plain && host.contains('.');
    let is_ipv6 = host.starts_with('[') && host.ends_with(']');
    is_dotted_name || host == "localhost" || is_ipv6
}

/// The byte offset of the `@` that ends the login, in an `address` without its scheme; `None` if it has no login.
///
/// People leave `@`, `/`, `?` and `#` unescaped in a password, and a query may hold an `@` too.
/// So this takes the first `@` that a clear host name follows, or else the last `@`.
/// If the address seems to start with a host and a port, that last `@` must come before any `key=` parameter's value.
fn login_end(address: &str) -> Option<usize> {
    let first_mark = address.find(AFTER_HOST).unwrap_or(address.len());
    if starts_with_host(address) || !address[..first_mark].contains([':', '@']) {
        return None;
    }
    let before_a_host =
        address.match_indices('@').map(|(at, _)| at).find(|at| starts_with_host(&address[at + 1..]));
    let parameters = address[first_mark..].find('=').map_or(address.len(), |at| first_mark + at);
    let has_port =
        address[..first_mark].rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    before_a_host.or_else(|| address[..if has_port { parameters } else { address.len() }].rfind('@'))
}

/// The bytes that are percent-encoded when a secret goes into a login: all but RFC 3986's unreserved characters.
const ENCODED_IN_LOGIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The bytes that are percent-encoded when a secret goes into a path or a query.
/// They are few, because cameras seldom decode escapes there.
const ENCODED_IN_PATH: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'\\');

/// Whether `byte` is one of RFC 3986's unreserved characters, which never need an escape.
fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

/// `address` with its user name and password percent-encoded, which every tool reads alike.
/// Existing `%XX` escapes and `{secret:NAME}` references are left as they are.
pub fn with_encoded_login(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    let Some((login, host)) = login_end(rest).map(|end| rest.split_at(end)) else {
        return address.to_owned();
    };
    let named = named_secrets(login);
    let first_colon =
        login.match_indices(':').map(|(at, _)| at).find(|at| !named.iter().any(|secret| secret.contains(at)));
    let is_escape = |at: usize| {
        login.get(at + 1..at + 3).is_some_and(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let kept = |at: usize, byte: u8| {
        is_unreserved(byte)
            || Some(at) == first_colon
            || byte == b'%' && is_escape(at)
            || named.iter().any(|secret| secret.contains(&at))
    };
    let mut encoded = String::new();
    for (at, byte) in login.bytes().enumerate() {
        if kept(at, byte) {
            encoded.push(byte.into());
        } else {
            encoded.push_str(percent_encode_byte(byte));
        }
    }
    format!("{scheme}://{encoded}{host}")
}

/// The byte range of each URL in `text`, from after its `//` up to a space or a double quote.
fn addresses(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("//").map(|(at, _)| {
        let start = at + 2;
        let length = text[start..].find(|c: char| c.is_whitespace() || c == '"');
        start..length.map_or(text.len(), |length| start + length)
    })
}

/// The byte range of each `user:password@` in `text`, including the `@`.
fn logins(text: &str) -> impl Iterator<Item = Range<usize>> {
    addresses(text).filter_map(|address| Some(address.start..address.start + login_end(&text[address])? + 1))
}

/// Whether `letter` can be part of the key in `key=value`.
fn is_key_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_".contains(letter)
}

/// The length of the value at the start of `text`: one in quotes, or one up to a space or the next parameter.
fn value_length(text: &str) -> usize {
    let quote = text.chars().next().filter(|first| "\"'".contains(*first));
    let starts_a_parameter = |rest: &str| {
        rest.starts_with(is_key_letter) && rest.trim_start_matches(is_key_letter).starts_with('=')
    };
    let mut letters = text.char_indices().skip(usize::from(quote.is_some()));
    while let Some((at, letter)) = letters.next() {
        match (letter, quote) {
            ('\\', _) => _ = letters.next(),
            (_, Some(quote)) if letter == quote => return at + 1,
            ('&' | ';', None) if starts_a_parameter(&text[at + 1..]) => return at,
            (_, None) if letter.is_whitespace() || letter == '"' => return at,
            _ => {}
        }
    }
    text.len()
}

/// The byte range of each value in `text` whose key suggests a secret, as `password=` does.
/// Such a key may stand in a URL's path or query, or among a GStreamer element's properties.
fn secret_values(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices('=').filter_map(|(at, _)| {
        let key = text[..at].trim_end().rsplit(|letter| !is_key_letter(letter)).next()?.to_ascii_lowercase();
        let last_word = key.rsplit(['-', '_']).next()?;
        let is_secret =
            SECRET_PARTS.iter().any(|part| key.contains(part)) || SECRET_WORDS.contains(&last_word);
        let start = text.len() - text[at + 1..].trim_start().len();
        is_secret.then(|| start..start + value_length(&text[start..]))
    })
}

/// The byte range of each random-looking token in an address's path, which some recorders use in place of a login.
/// A token is a long word that often switches among digits, capitals and small letters.
fn tokens(text: &str) -> Vec<Range<usize>> {
    const SHORTEST: usize = 16;
    const FEWEST_CHANGES: usize = 6;
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let mut tokens = Vec::new();
    for address in addresses(text) {
        let mut start = text[address.clone()].find(AFTER_HOST).map_or(address.end, |at| address.start + at);
        for word in text.as_bytes()[start..address.end].split(|byte| !byte.is_ascii_alphanumeric()) {
            let changes = word.windows(2).filter(|pair| kind(&pair[0]) != kind(&pair[1])).count();
            if word.len() >= SHORTEST && changes >= FEWEST_CHANGES {
                tokens.push(start..start + word.len());
            }
            start += word.len() + 1;
        }
    }
    tokens
}

/// The byte range of each `{secret:NAME}` in `text`.
fn named_secrets(text: &str) -> Vec<Range<usize>> {
    text.match_indices(OPENING).filter_map(|(at, _)| Some(at..at + text[at..].find('}')? + 1)).collect()
}

/// `text` with each login left out, and `***` in place of each other secret.
pub fn masked(text: &str) -> String {
    let is_named = |range: &Range<usize>| named_secrets(text).contains(range);
    let others =
        secret_values(text).chain(tokens(text)).filter(|range| !range.is_empty() && !is_named(range));
    let mut hidden: Vec<_> =
        logins(text).map(|range| (range, "")).chain(others.map(|range| (range, "***"))).collect();
    hidden.sort_by_key(|(range, _)| range.start);
    let mut shown = String::new();
    let mut done = 0;
    for (range, stand_in) in hidden {
        if range.start >= done {
            shown += &text[done..range.start];
            shown += stand_in;
        }
        done = done.max(range.end);
    }
    shown + &text[done..]
}

/// `text` as [`masked`] gives it, with `***` in place of each of the known `secrets` too.
pub fn masked_with(text: &str, secrets: &[String]) -> String {
    secrets.iter().fold(masked(text), |text, secret| text.replace(secret, "***"))
}

/// Whether `text` holds a secret, or names one.
pub fn is_in(text: &str) -> bool {
    text.contains(OPENING) || masked(text) != text
}

/// Whether `text` has a password or token written out. A `{secret:NAME}` reference does not count.
pub fn is_written_in(text: &str) -> bool {
    let password =
        |login: Range<usize>| Some(login.start + text[login.clone()].find(':')? + 1..login.end - 1);
    let named = named_secrets(text);
    // A value is only a reference if a `{secret:NAME}` covers it, except for one byte, a quote, at each end.
    let is_named = |range: &Range<usize>| {
        named.iter().any(|secret| {
            secret.end + 1 >= range.end && secret.start <= range.start + 1 && range.start < secret.end
        })
    };
    let all = logins(text).filter_map(password).chain(secret_values(text)).chain(tokens(text));
    all.filter(|range| !range.is_empty()).any(|range| !is_named(&range))
}

/// A source's text with its secrets filled in, for the decoder.
pub struct Revealed {
    /// The text, with each named secret filled in.
    pub text: String,
    /// The secrets in `text`, which must be masked in the decoder's messages.
    pub secrets: Vec<String>,
}

impl Revealed {
    /// Fills in the secrets that `text` names, with what `look_up` gives for each name.
    pub fn new(text: &str, look_up: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let password =
            |login: Range<usize>| Some(text[login.start..login.end - 1].split_once(':')?.1.to_owned());
        let value = |range: Range<usize>| text[range].trim_matches(['"', '\'']).to_owned();
        let mut secrets: Vec<String> =
            logins(text).filter_map(password).chain(secret_values(text).map(value)).collect();
        let mut filled = text.to_owned();
        for place in named_secrets(text).into_iter().rev() {
            let name = &text[place.start + OPENING.len()..place.end - 1];
            let secret = check_name(name).and_then(|()| look_up(name))?;
            let written = if logins(text).any(|login| login.contains(&place.start)) {
                utf8_percent_encode(&secret, ENCODED_IN_LOGIN).to_string()
            } else if addresses(text).any(|address| address.contains(&place.start)) {
                utf8_percent_encode(&secret, ENCODED_IN_PATH).to_string()
            } else {
                // GStreamer's parser takes any letter after a backslash as it is.
                secret
                    .chars()
                    .map(|c| if c.is_alphanumeric() { c.to_string() } else { format!("\\{c}") })
                    .collect()
            };
            filled.replace_range(place, &written);
            secrets.extend([secret, written]);
        }
        secrets.retain(|secret| !secret.is_empty());
        Ok(Self { text: filled, secrets })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_it_stands_and_the_rest_is_kept() {
        for (text, shown) in [
            ("rtsp://admin:ses@me@10.0.0.1/s", "rtsp://10.0.0.1/s"),
            ("rtsp://admin:1/a?b#c=d@10.0.0.1:554/s?to=a@b", "rtsp://10.0.0.1:554/s?to=a@b"),
            ("rtsp://admin:se/same@door/s", "rtsp://door/s"),
            (
                "rtsp://door:554/user=admin&password=se@s&me&channel=1",
                "rtsp://door:554/user=admin&password=***&channel=1",
            ),
            ("rtsp://[::1]/user=admin_password=sesame_channel=1", "rtsp://[::1]/user=admin_password=***"),
            ("rtsp://nvr:7447/aB3dEf9hJk2mNp5q?b=1", "rtsp://nvr:7447/***?b=1"),
            (
                "gst:rtspsrc user-id=admin user-pw = \"ses \\\" me\" ! fakesink",
                "gst:rtspsrc user-id=admin user-pw = *** ! fakesink",
            ),
            (
                "gst:souphttpsrc location=\"http://a:b@c/d?apikey=e\" ! f",
                "gst:souphttpsrc location=\"http://c/d?apikey=***\" ! f",
            ),
            ("rtsp//admin:sesame@10.0.0.1/s", "rtsp//10.0.0.1/s"),
        ] {
            assert_eq!(masked(text), shown);
        }
        for plain in [
            "rtsp://door/MediaProfile00000?subtype=0",
            "gst:x264enc key-int-max=3",
            "rtsp://door/a@b",
            "/dev/video0",
        ] {
            assert!(!is_in(plain), "{plain}");
        }
    }

    #[test]
    fn a_login_is_encoded_once() {
        let encoded = with_encoded_login("rtsp://me:a@b#c/d?e:f %41%z@10.0.0.1/s?t=1");
        assert_eq!(encoded, "rtsp://me:a%40b%23c%2Fd%3Fe%3Af%20%41%25z@10.0.0.1/s?t=1");
        assert_eq!(with_encoded_login(&encoded), encoded);
    }

    #[test]
    fn a_named_secret_is_written_as_its_place_needs() {
        let filled = |text: &str| {
            Revealed::new(&with_encoded_login(text), |_| Ok("a@ %41".into())).map(|revealed| revealed.text)
        };
        assert_eq!(
            filled("rtsp://me:{secret:a}@door/{secret:a}").unwrap(),
            "rtsp://me:a%40%20%2541@door/a@%20%41"
        );
        assert_eq!(filled("rtspsrc user-pw={secret:a}").unwrap(), r"rtspsrc user-pw=a\@\ \%41");
        assert!(filled("rtsp://door/{secret:../tokens/m}").is_err());
    }
}
