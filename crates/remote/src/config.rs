//! What `ssh` would do for a name, as `ssh -G` tells it.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use report::{Result, error};

use crate::Options;
use crate::address::Address;

/// The part of OpenSSH's defaults that we need where there is no `ssh` to ask.
const DEFAULTS: &str = "identityfile ~/.ssh/id_rsa\nidentityfile ~/.ssh/id_ecdsa\n\
    identityfile ~/.ssh/id_ed25519\nuserknownhostsfile ~/.ssh/known_hosts ~/.ssh/known_hosts2\n\
    globalknownhostsfile /etc/ssh/ssh_known_hosts";

/// The settings for one board.
pub struct Config {
    /// The name that the user gave.
    pub alias: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    /// The file given in place of `~/.ssh/config`.
    pub file: Option<PathBuf>,
    /// Whether a person is there to ask.
    pub may_prompt: bool,
    /// Lines of a lower-case key, a space and a value.
    settings: String,
}

impl Config {
    /// Asks `ssh -G` for the settings of `address`. Where `ssh` is not installed, OpenSSH's defaults apply.
    pub fn resolve(address: &Address, options: &Options) -> Result<Self> {
        let mut ssh = Command::new("ssh");
        if let Some(file) = &options.ssh_config {
            ssh.arg("-F").arg(file);
        }
        let settings =
            match ssh.args(["-G", "-T"]).args(address.ssh_arguments()).stdin(Stdio::null()).output() {
                Ok(output) if output.status.success() => String::from_utf8_lossy(&output.stdout).into_owned(),
                Ok(output) => {
                    let why = String::from_utf8_lossy(&output.stderr).replace('\r', "");
                    return Err(error!(
                        Input,
                        "cannot read the SSH settings of `{}`: {}",
                        address.host,
                        why.trim()
                    )
                    .hint("mend the SSH config file; `ssh -G` with the board's name shows what it reads"));
                }
                Err(cause) if cause.kind() == ErrorKind::NotFound => without_ssh(address, options)?,
                Err(cause) => {
                    return Err(error!(Unavailable, "cannot start `ssh`: {cause}")
                        .hint("check the `ssh` on your PATH"));
                }
            };
        let mut config = Self {
            alias: address.host.clone(),
            host: String::new(),
            port: 0,
            user: String::new(),
            file: options.ssh_config.clone(),
            may_prompt: false,
            settings,
        };
        config.host = config.get("hostname").unwrap_or(&address.host).to_owned();
        config.port = config.get("port").and_then(|port| port.parse().ok()).or(address.port).unwrap_or(22);
        let user = config.get("user").map(str::to_owned).or(address.user.clone()).or_else(local_user);
        config.user = user.ok_or_else(|| {
            error!(Input, "no user name is known for `{}`", address.host)
                .hint("name the board as `user@host`")
        })?;
        config.may_prompt =
            options.interactive && report::prompt::has_terminal() && !config.is_on("batchmode");
        Ok(config)
    }

    /// Every value of a setting.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.settings.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    /// The first value of the setting `key`, which is in lower case.
    pub fn get<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.all(key).next()
    }

    /// A setting's value, unless that is `none`.
    pub fn unless_none<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.get(key).filter(|value| *value != "none")
    }

    /// Whether the setting `key` is `yes` or `true`. An absent setting is neither on nor off.
    pub fn is_on(&self, key: &str) -> bool {
        matches!(self.get(key), Some("yes" | "true"))
    }

    /// Whether the setting `key` is `no` or `false`.
    pub fn is_off(&self, key: &str) -> bool {
        matches!(self.get(key), Some("no" | "false"))
    }

    /// A setting's number, or `default` where OpenSSH has none or zero.
    pub fn number(&self, key: &str, default: u32) -> u32 {
        self.get(key).and_then(|value| value.parse().ok()).filter(|&number| number > 0).unwrap_or(default)
    }

    /// The `ConnectTimeout` setting, or else 10 seconds.
    pub fn connect_timeout(&self) -> Duration {
        Duration::from_secs(self.number("connecttimeout", 10).into())
    }

    /// The board, as messages name it.
    pub fn place(&self) -> String {
        let Self { alias, host, port, .. } = self;
        if alias == host {
            format!("`{host}` port {port}")
        } else {
            format!("`{alias}` ({host} port {port})")
        }
    }

    /// Replaces OpenSSH's `%` tokens.
    pub fn expand(&self, text: &str) -> String {
        let mut expanded = String::new();
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            if c != '%' {
                expanded.push(c);
                continue;
            }
            expanded += &match chars.next() {
                None | Some('%') => "%".to_owned(),
                Some('d') => home().display().to_string(),
                Some('h') => self.host.clone(),
                Some('k') => self.get("hostkeyalias").unwrap_or(&self.alias).to_owned(),
                Some('n') => self.alias.clone(),
                Some('p') => self.port.to_string(),
                Some('r') => self.user.clone(),
                Some('u') => local_user().unwrap_or_default(),
                Some(other) => format!("%{other}"),
            };
        }
        expanded
    }

    /// A file name from a setting, with `~`, `%` tokens and `${VARIABLE}` replaced.
    pub fn path(&self, text: &str) -> PathBuf {
        let text = self.expand(text);
        let mut path = String::new();
        let mut rest = text.as_str();
        while let Some((before, after)) = rest.split_once("${")
            && let Some((name, after)) = after.split_once('}')
        {
            path = path + before + &std::env::var(name).unwrap_or_default();
            rest = after;
        }
        path += rest;
        path.strip_prefix("~/").map_or_else(|| PathBuf::from(&path), |inside| home().join(inside))
    }

    /// The files of a setting that lists several on one line.
    pub fn paths(&self, key: &str) -> Vec<PathBuf> {
        split_paths(self.unless_none(key).unwrap_or_default()).iter().map(|text| self.path(text)).collect()
    }
}

/// Splits a list of paths from `ssh -G`, which drops the quotes around a path with spaces.
/// So a word starts a new path only if it looks like the start of an absolute one.
fn split_paths(list: &str) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    if list.is_empty() {
        return paths;
    }
    for word in list.split(' ') {
        let rooted = word.starts_with(['/', '~', '%', '$']) || word.get(1..2) == Some(":");
        match paths.last_mut() {
            Some(last) if !rooted => *last = format!("{last} {word}"),
            _ => paths.push(word.to_owned()),
        }
    }
    paths
}

/// The settings to use where `ssh` is not installed.
/// Fails if there is a config file: we cannot read that without `ssh`, and it might name a jump host.
fn without_ssh(address: &Address, options: &Options) -> Result<String> {
    let default_file = Some(home().join(".ssh/config")).filter(|file| file.exists());
    match options.ssh_config.clone().or(default_file) {
        None => Ok(DEFAULTS.to_owned()),
        Some(file) => Err(error!(
            Unavailable,
            "cannot look `{}` up in `{}`: there is no `ssh` on PATH",
            address.host,
            file.display()
        )
        .hint("install OpenSSH's client (`sudo apt-get install openssh-client`)")),
    }
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

/// The name of the user on this machine, from the environment.
fn local_user() -> Option<String> {
    ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_lists_keep_names_with_spaces() {
        let list = r"/home/Ada L/known ~/.ssh/known_hosts2 C:\Users\Ada L\known";
        assert_eq!(split_paths(list), ["/home/Ada L/known", "~/.ssh/known_hosts2", r"C:\Users\Ada L\known"]);
        assert!(split_paths("").is_empty());
    }
}
