//! OpenSSH's `known_hosts` files. libssh2's own reader accepts revoked keys and misses wildcards.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;

/// What a line says of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    Trusted,
    Revoked,
    Authority,
}

/// A line that applies to a host.
pub struct Entry {
    pub marker: Marker,
    /// The public key, in the wire format.
    pub key: Vec<u8>,
    pub file: PathBuf,
    pub line: usize,
}

/// The entries for `name`. As in OpenSSH, an unreadable file or line is passed over.
pub fn look_up(files: &[PathBuf], name: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    for file in files {
        let bytes = std::fs::read(file).unwrap_or_default();
        for (text, line) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            if let Some((marker, key)) = parse(text, name) {
                entries.push(Entry { marker, key, file: file.clone(), line });
            }
        }
    }
    entries
}

/// The type that a key in the wire format declares, such as `ssh-ed25519`.
pub fn key_type(key: &[u8]) -> Option<&str> {
    let (length, rest) = key.split_first_chunk()?;
    str::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?).ok()
}

/// The line of `known_hosts` that trusts `key` for the host `name`. With `hashed`, the name is written as a hash.
pub fn line(name: &str, key: &[u8], hashed: bool) -> String {
    let hosts = if hashed {
        let salt = [0; 20].map(|_| RandomState::new().hash_one(name) as u8);
        format!("|1|{}|{}", BASE64_STANDARD.encode(salt), hash(&salt, name))
    } else {
        name.to_owned()
    };
    format!("{hosts} {} {}\n", key_type(key).unwrap_or_default(), BASE64_STANDARD.encode(key))
}

/// The marker and the public key on a `line` of `known_hosts`, if the line is valid and applies to the host `name`.
fn parse(line: &str, name: &str) -> Option<(Marker, Vec<u8>)> {
    let mut words = line.split_whitespace();
    let (marker, hosts) = match words.next()? {
        "@revoked" => (Marker::Revoked, words.next()?),
        "@cert-authority" => (Marker::Authority, words.next()?),
        word if word.starts_with(['#', '@']) => return None,
        hosts => (Marker::Trusted, hosts),
    };
    let kind = words.next()?;
    let key = BASE64_STANDARD.decode(words.next()?).ok()?;
    (key_type(&key) == Some(kind) && applies(hosts, name)).then_some((marker, key))
}

/// Whether the host field of a line, which is hashed or a list of patterns, matches `name`.
fn applies(hosts: &str, name: &str) -> bool {
    if let Some((salt, expected)) = hosts.strip_prefix("|1|").and_then(|rest| rest.split_once('|')) {
        return BASE64_STANDARD.decode(salt).is_ok_and(|salt| hash(&salt, name) == expected);
    }
    let hosts = hosts.to_ascii_lowercase();
    let matches = |pattern: &str| wildcard(pattern.as_bytes(), name.as_bytes());
    hosts.split(',').any(matches) && !hosts.split(',').filter_map(|host| host.strip_prefix('!')).any(matches)
}

fn hash(salt: &[u8], name: &str) -> String {
    let mac = Hmac::<Sha1>::new_from_slice(salt).expect("HMAC takes a key of any length");
    BASE64_STANDARD.encode(mac.chain_update(name).finalize().into_bytes())
}

fn wildcard(pattern: &[u8], name: &[u8]) -> bool {
    // `reached[n]`: the pattern so far matches the first `n` bytes of the name.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for &symbol in pattern {
        if symbol == b'*' {
            (1..=name.len()).for_each(|n| reached[n] |= reached[n - 1]);
        } else {
            for n in (1..=name.len()).rev() {
                reached[n] = reached[n - 1] && (symbol == b'?' || symbol == name[n - 1]);
            }
            reached[0] = false;
        }
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_openssh() {
        for hosts in ["nano01", "NANO01", "orin,nano01", "nano*", "*", "n*o0?", "*,!orin"] {
            assert!(applies(hosts, "nano01"), "{hosts}");
        }
        for hosts in ["nano", "nano011", "nano?", "nano*,!*01", "!orin", "[nano01]:2222", "|1|bad|bad"] {
            assert!(!applies(hosts, "nano01"), "{hosts}");
        }
    }
}
