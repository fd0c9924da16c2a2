//! A model's systemd user unit. The unit's file is the record of a service, but for its rules,
//! and for sources that have secrets.

use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use board::serve_flags::{RULES_TEXT, ServeFlags};
use media::secret;
use media::source::Source;
use release::service::unit_name;
use release::store::Store;
use report::{Result, error, shell_word};

/// The key that holds the user's flags as JSON. systemd passes over keys that start so.
const FLAGS: &str = "X-JrunFlags=";

/// How the word of a source starts. In a unit, this alone stands for the next source in the private list.
const SOURCE: &str = "--source=";

/// The unit of one model, which need not exist.
pub struct Unit<'a> {
    store: &'a Store,
    model: &'a str,
    pub name: String,
    home: PathBuf,
}

/// What systemd says of a unit's process.
pub struct Process {
    pub is_running: bool,
    pub pid: u32,
}

/// `word` as a unit file must have it.
fn quoted(word: &str) -> String {
    let escaped = |letter: char| match letter {
        '\\' | '"' => format!("\\{letter}"),
        '%' => "%%".to_owned(),
        _ if letter.is_ascii_control() => format!("\\x{:02x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!("\"{}\"", word.chars().map(escaped).collect::<String>())
}

/// Runs one of systemd's programs, and gives its output or its complaint.
fn systemd(program: &str, words: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    // A login without PAM does not set this, though a manager that lingers is there.
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", rustix::process::getuid().as_raw()));
    }
    let output = command.args(words).stdin(Stdio::null()).output().map_err(|cause| cause.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn user() -> String {
    systemd("id", &["-un"]).unwrap_or_else(|_| "USER".into())
}

/// The command that makes the user's services outlive a logout, unless they do already.
pub fn lingering_needs() -> Option<String> {
    let user = user();
    (!Path::new("/var/lib/systemd/linger").join(&user).exists())
        .then(|| format!("sudo loginctl enable-linger {}", shell_word(&user)))
}

/// Turns lingering on, where the system lets a user do that.
pub fn try_to_linger() {
    if lingering_needs().is_some() {
        drop(systemd("loginctl", &["--no-ask-password", "enable-linger", &user()]));
    }
}

fn systemctl(words: &[&str]) -> Result<String> {
    systemd("systemctl", &[&["--user"], words].concat()).map_err(|complaint| {
        let hint = lingering_needs().map_or("check that systemd runs on the board".into(), |command| {
            format!("to give this user a service manager, run this on the board: {command}")
        });
        error!(Unavailable, "`systemctl --user {}` failed: {complaint}", words[0]).hint(hint)
    })
}

/// Writes a file that only the user can read, so that it is either whole or as it was.
fn write_private(path: &Path, text: &str) -> Result<()> {
    let next = path.with_file_name(".jrun-next");
    path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    let mut file =
        std::fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&next)?;
    file.write_all(text.as_bytes()).and_then(|()| file.sync_all())?;
    Ok(fs_err::rename(next, path)?)
}

impl<'a> Unit<'a> {
    pub fn new(store: &'a Store, model: &'a str) -> Self {
        Self {
            store,
            model,
            name: unit_name(model) + ".service",
            home: std::env::home_dir().unwrap_or_default(),
        }
    }

    fn path(&self, folder: &str) -> PathBuf {
        self.home.join(".config/systemd/user").join(folder).join(&self.name)
    }

    /// The line that ties the unit to this store. Another store's unit is not ours to read.
    fn environment(&self) -> String {
        format!("Environment={}", quoted(&format!("JRUN_HOME={}", self.store.root().display())))
    }

    /// The private list of the service's sources, which it has if any of them has a secret.
    fn sources_file(&self) -> PathBuf {
        self.store.root().join("sources").join(self.model)
    }

    /// The service's rules, which may hold an output's password.
    fn rules_file(&self) -> PathBuf {
        self.store.root().join(format!("rules/{}.toml", self.model))
    }

    /// The flags as the unit's file has them, if there is a unit.
    fn recorded_flags(&self) -> Option<Vec<String>> {
        let text =
            std::fs::read_to_string(self.path("")).ok().filter(|text| text.contains(&self.environment()))?;
        serde_json::from_str(text.lines().find_map(|line| line.strip_prefix(FLAGS))?).ok()
    }

    /// The user's flags, if there is a unit. Sources and rules whose files have been lost are left out.
    pub fn flags(&self) -> Option<Vec<String>> {
        let list = std::fs::read(self.sources_file()).unwrap_or_default();
        let mut sources = serde_json::from_slice::<Vec<String>>(&list).unwrap_or_default().into_iter();
        let whole = |word: String| match &*word {
            SOURCE => Some(word + &sources.next()?),
            RULES_TEXT => Some(word + &std::fs::read_to_string(self.rules_file()).ok()?),
            _ => Some(word),
        };
        Some(self.recorded_flags()?.into_iter().filter_map(whole).collect())
    }

    /// Whether the unit's own file holds a secret, as one that an earlier version wrote may.
    pub fn shows_a_secret(&self) -> bool {
        self.recorded_flags().is_some_and(|words| words.iter().any(|word| secret::is_in(word)))
    }

    /// Moves the sources in `words` to the private list, if any has a secret. Gives the words for the unit.
    fn hide_sources(&self, words: &[String]) -> Result<Vec<String>> {
        let sources: Vec<&str> = words.iter().filter_map(|word| word.strip_prefix(SOURCE)).collect();
        if !ServeFlags::of_service(words)?.sources()?.iter().any(Source::has_secret) {
            drop(std::fs::remove_file(self.sources_file()));
            return Ok(words.to_vec());
        }
        write_private(&self.sources_file(), &serde_json::json!(sources).to_string())?;
        Ok(words.iter().map(|word| if word.starts_with(SOURCE) { SOURCE } else { word }.to_owned()).collect())
    }

    /// Moves the text of the rules in `words` to its private file. Gives the words for the unit.
    fn hide_rules(&self, mut words: Vec<String>) -> Result<Vec<String>> {
        match words.iter_mut().find(|word| word.starts_with(RULES_TEXT)) {
            Some(word) => write_private(&self.rules_file(), &word.split_off(RULES_TEXT.len()))?,
            None => drop(std::fs::remove_file(self.rules_file())),
        }
        Ok(words)
    }

    pub fn is_enabled(&self) -> bool {
        self.path("default.target.wants").is_symlink()
    }

    /// The file with the token: the user's own, or ours where other machines can reach the server.
    pub fn token_file(&self, flags: &ServeFlags) -> Option<PathBuf> {
        let is_open = !flags.listen.ip().to_canonical().is_loopback();
        let own =
            flags.token_file.as_ref().map(|file| self.home.join(file.strip_prefix("~").unwrap_or(file)));
        own.or_else(|| is_open.then(|| self.store.root().join("tokens").join(self.model)))
    }

    /// Writes the unit for these flags, and has it start at boot.
    pub fn write(&self, words: &[String]) -> Result<()> {
        let flags = ServeFlags::of_service(words)?;
        let token_file = self.token_file(&flags);
        let is_missing =
            |file: &&PathBuf| flags.token_file.is_none() && !file.metadata().is_ok_and(|file| file.len() > 0);
        if let Some(file) = token_file.as_ref().filter(is_missing) {
            let mut random = [0; 24];
            fs_err::File::open("/dev/urandom")?.read_exact(&mut random)?;
            write_private(file, &(BASE64_URL_SAFE_NO_PAD.encode(random) + "\n"))?;
        }
        // No file is left where there is no manager to read it.
        systemctl(&["daemon-reload"])?;
        let words = self.hide_rules(self.hide_sources(words)?)?;
        let mut command = vec![
            self.store.root().join("bin/jrun").display().to_string(),
            "serve".into(),
            format!("--model={}", self.model),
        ];
        command.extend(
            words
                .iter()
                .filter(|word| {
                    ![SOURCE, RULES_TEXT].contains(&word.as_str()) && !word.starts_with("--token-file=")
                })
                .cloned(),
        );
        if words.iter().any(|word| word == SOURCE) {
            command.push(format!("--sources-from={}", self.sources_file().display()));
        }
        if flags.rules_text.is_some() {
            command.push(format!("--rules={}", self.rules_file().display()));
        }
        command.extend(token_file.map(|file| format!("--token-file={}", file.display())));
        let command: Vec<String> = command.iter().map(|word| quoted(&word.replace('$', "$$"))).collect();
        let text = format!(
            include_str!("unit.service"),
            identifier = unit_name(self.model),
            flags = format_args!("{FLAGS}{}", serde_json::json!(words)),
            environment = self.environment(),
            command = command.join(" "),
        );
        write_private(&self.path(""), &text)?;
        systemctl(&["enable", &self.name]).map(drop)
    }

    pub fn restart(&self) -> Result<()> {
        systemctl(&["restart", &self.name]).map(drop)
    }

    /// Stops it, now and at boot.
    pub fn stop(&self) -> Result<()> {
        // With no manager, nothing runs. It must not start later, though.
        drop(std::fs::remove_file(self.path("default.target.wants")));
        if self.process().is_ok() { systemctl(&["stop", &self.name]).map(drop) } else { Ok(()) }
    }

    /// Stops it, and deletes its file.
    pub fn delete(&self) -> Result<()> {
        self.stop()?;
        fs_err::remove_file(self.path(""))?;
        drop(std::fs::remove_file(self.sources_file()));
        drop(std::fs::remove_file(self.rules_file()));
        drop(systemctl(&["daemon-reload"]));
        Ok(())
    }

    pub fn process(&self) -> Result<Process> {
        let text = systemctl(&["show", "--property=SubState,MainPID", &self.name])?;
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
        let pid = value("MainPID=").and_then(|pid| pid.parse().ok()).unwrap_or(0);
        Ok(Process { is_running: value("SubState=") == Some("running"), pid })
    }

    /// What its process said last, as far as this user may read the journal.
    pub fn last_words(&self) -> String {
        let words = ["--quiet", "--output=cat", "--lines=2", "--identifier", &unit_name(self.model)];
        systemd("journalctl", &words).unwrap_or_default()
    }
}
