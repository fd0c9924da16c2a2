//! A camera's secrets, wherever they stand in the text of a source: finding them, hiding them, and filling them in.

use std::ops::Range;

use report::{Result, error};

/// A source names a secret that is kept on the board as `{secret:NAME}`.
const OPENING: &str = "{secret:";
/// The folder of those secrets in a board's store.
pub const FOLDER: &str = "secrets";
/// A key that holds one of these has a secret value.
const SECRET_PARTS: [&str; 8] =
    ["pass", "pwd", "token", "secret", "auth", "signature", "credential", "header"];
/// So does a key whose last word is one of these.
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

/// Whether `text`, up to the first mark, is a host that no part of a login would be taken for.
fn starts_with_host(text: &str) -> bool {
    let authority = text.split(AFTER_HOST).next().unwrap_or_default();
    let host = authority
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(authority, |(host, _)| host);
    let is_plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    is_plain && host.contains('.') || host == "localhost" || host.starts_with('[') && host.ends_with(']')
}

/// The place of the `@` that ends the login, in an address less its scheme.
///
/// People write `@`, `/`, `?` and `#` in a password as they are, and a query may hold an `@` too.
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

/// `text` with each byte that is not `kept` written as `%XX`.
fn percent_encoded(text: &str, kept: impl Fn(usize, u8) -> bool) -> String {
    let each =
        |(at, byte)| if kept(at, byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") };
    text.bytes().enumerate().map(each).collect()
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

/// `address` with its login in the one form that every tool reads alike. What is `%XX` already stays so.
pub fn with_encoded_login(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else { return address.to_owned() };
    let Some((login, host)) = login_end(rest).map(|end| rest.split_at(end)) else {
        return address.to_owned();
    };
    let named = named_secrets(login);
    let first_colon =
        login.match_indices(':').map(|(at, _)| at).find(|at| !named.iter().any(|own| own.contains(at)));
    let is_escape = |at: usize| {
        login.get(at + 1..at + 3).is_some_and(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let kept = |at: usize, byte: u8| {
        is_unreserved(byte)
            || Some(at) == first_colon
            || byte == b'%' && is_escape(at)
            || named.iter().any(|own| own.contains(&at))
    };
    format!("{scheme}://{}{host}", percent_encoded(login, kept))
}

/// Where each address in `text` lies, from after its `//`.
fn addresses(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("//").map(|(at, _)| {
        let start = at + 2;
        let length = text[start..].find(|c: char| c.is_whitespace() || c == '"');
        start..length.map_or(text.len(), |length| start + length)
    })
}

/// Where each login lies, with its `@`.
fn logins(text: &str) -> impl Iterator<Item = Range<usize>> {
    addresses(text).filter_map(|address| Some(address.start..address.start + login_end(&text[address])? + 1))
}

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

/// Where the value of each `password=` and its kin lies, in a path, a query or an element's properties.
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

/// Where each random token in the path of an address lies. Some recorders have that in place of a login.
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

/// Where each `{secret:NAME}` lies.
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

/// Whether `text` holds a secret, or names one.
pub fn is_in(text: &str) -> bool {
    text.contains(OPENING) || masked(text) != text
}

/// Whether `text` holds a secret itself, and not only the name of one.
pub fn is_written_in(text: &str) -> bool {
    let password =
        |login: Range<usize>| Some(login.start + text[login.clone()].find(':')? + 1..login.end - 1);
    let named = named_secrets(text);
    let is_named = |range: &Range<usize>| {
        named
            .iter()
            .any(|own| own.end + 1 >= range.end && own.start <= range.start + 1 && range.start < own.end)
    };
    let all = logins(text).filter_map(password).chain(secret_values(text)).chain(tokens(text));
    all.filter(|range| !range.is_empty()).any(|range| !is_named(&range))
}

/// A source's text as its tool must get it.
pub struct Revealed {
    /// The text, with each named secret filled in.
    pub text: String,
    /// Each secret in it, which the tool may quote.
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
                percent_encoded(&secret, |_, byte| is_unreserved(byte))
            } else if addresses(text).any(|address| address.contains(&place.start)) {
                // Cameras that want a password in the path seldom decode it, so as little as possible is encoded.
                percent_encoded(&secret, |_, byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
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
            Revealed::new(&with_encoded_login(text), |_| Ok("a@ %41".into())).map(|own| own.text)
        };
        assert_eq!(
            filled("rtsp://me:{secret:a}@door/{secret:a}").unwrap(),
            "rtsp://me:a%40%20%2541@door/a@%20%41"
        );
        assert_eq!(filled("rtspsrc user-pw={secret:a}").unwrap(), r"rtspsrc user-pw=a\@\ \%41");
        assert!(filled("rtsp://door/{secret:../tokens/m}").is_err());
    }
}
