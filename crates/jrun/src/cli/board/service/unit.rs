//! A model's systemd user unit. The unit's file is the record of a service, but for its rules,
//! and for sources that have secrets.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use board::serve_flags::{RULES_TEXT, ServeFlags};
use media::secret;
use media::source::Source;
use release::service::unit_name;
use release::store::Store;
use report::Result;

use crate::cli::board::systemd::{
    command_line, environment, systemctl, systemd, units_folder, write_private,
};

/// The key that holds the user's flags as JSON. systemd passes over keys that start so.
const FLAGS: &str = "X-JrunFlags=";

/// The prefix of a source's argument. In a unit, the bare prefix stands for the next source in the private list.
const SOURCE: &str = "--source=";

const START: &str = "ExecStart=";
/// The end of the `ExecStart` line of a server that speaks TLS.
const WITH_TLS: &str = " --tls=on";
/// The end of the `ExecStart` line of a server that other machines reach by plain HTTP.
const WITHOUT_TLS: &str = " --tls=off";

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

impl<'a> Unit<'a> {
    pub fn new(store: &'a Store, model: &'a str) -> Self {
        Self {
            store,
            model,
            name: unit_name(model) + ".service",
            home: std::env::home_dir().unwrap_or_default(),
        }
    }

    /// The unit's path in the subfolder `folder` of the user's units; `""` gives the unit's file itself.
    fn path(&self, folder: &str) -> PathBuf {
        units_folder().join(folder).join(&self.name)
    }

    /// The private list of the service's sources, which it has if any of them has a secret.
    fn sources_file(&self) -> PathBuf {
        self.store.root().join("sources").join(self.model)
    }

    /// The service's rules, which may hold an output's password.
    fn rules_file(&self) -> PathBuf {
        self.store.root().join(format!("rules/{}.toml", self.model))
    }

    /// The unit's file, if there is one. Another store's unit is not ours to read.
    fn text(&self) -> Option<String> {
        std::fs::read_to_string(self.path("")).ok().filter(|text| text.contains(&environment(self.store)))
    }

    /// Whether the unit's server speaks TLS.
    pub fn uses_tls(&self) -> bool {
        self.text()
            .is_some_and(|text| text.lines().any(|line| line.starts_with(START) && line.ends_with(WITH_TLS)))
    }

    /// Names plain HTTP in a unit that was written before servers spoke TLS, so that it keeps answering its clients.
    pub fn migrate(&self) -> Result<()> {
        let is_open = self
            .flags()
            .is_some_and(|words| ServeFlags::of_service(&words).is_ok_and(|flags| flags.is_open()));
        let lacks_tls_flag = |line: &&str| {
            line.starts_with(START) && !line.ends_with(WITH_TLS) && !line.ends_with(WITHOUT_TLS)
        };
        if !is_open {
            return Ok(());
        }
        let text = self.text().unwrap_or_default();
        let Some(start) = text.lines().find(lacks_tls_flag) else { return Ok(()) };
        write_private(&self.path(""), &text.replace(start, &format!("{start}{WITHOUT_TLS}")))?;
        // If `systemd --user` is not running, it reads the new file when it starts.
        drop(systemctl(&["daemon-reload"]));
        Ok(())
    }

    /// Whether the server is to speak TLS with `flags`.
    /// A server that spoke plain HTTP at this address keeps doing so, until a flag asks for TLS.
    pub fn chooses_tls(&self, flags: &ServeFlags) -> Result<bool> {
        let earlier = self.flags().and_then(|words| ServeFlags::of_service(&words).ok());
        let leaves_tls_unset = |flags: &ServeFlags| flags.tls.is_none() && flags.certificate.is_none();
        let was_plain = !self.uses_tls()
            && earlier.is_some_and(|earlier| earlier.listen == flags.listen && leaves_tls_unset(&earlier));
        Ok(flags.uses_tls()? && !(was_plain && leaves_tls_unset(flags)))
    }

    /// A path that the user gave, as the service must get it.
    pub fn locate(&self, path: &Path) -> PathBuf {
        self.home.join(path.strip_prefix("~").unwrap_or(path))
    }

    /// The flags as the unit's file has them, if there is a unit.
    fn recorded_flags(&self) -> Option<Vec<String>> {
        serde_json::from_str(self.text()?.lines().find_map(|line| line.strip_prefix(FLAGS))?).ok()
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
        let given = flags.token_file.as_ref().map(|file| self.locate(file));
        given.or_else(|| flags.is_open().then(|| self.store.root().join("tokens").join(self.model)))
    }

    /// Writes the unit for these flags, and has it start at boot.
    pub fn write(&self, words: &[String], uses_tls: bool) -> Result<()> {
        let flags = ServeFlags::of_service(words)?;
        let token_file = self.token_file(&flags);
        let is_missing =
            |file: &&PathBuf| flags.token_file.is_none() && !file.metadata().is_ok_and(|file| file.len() > 0);
        if let Some(file) = token_file.as_ref().filter(is_missing) {
            let mut random = [0; 24];
            fs_err::File::open("/dev/urandom")?.read_exact(&mut random)?;
            write_private(file, &(BASE64_URL_SAFE_NO_PAD.encode(random) + "\n"))?;
        }
        // Fail before any unit is written if `systemd --user` is not running.
        systemctl(&["daemon-reload"])?;
        let words = self.hide_rules(self.hide_sources(words)?)?;
        let mut command = vec!["serve".into(), format!("--model={}", self.model)];
        let is_written_anew = |word: &&String| {
            let starts = ["--token-file=", "--tls=", "--certificate=", "--private-key="];
            [SOURCE, RULES_TEXT].contains(&word.as_str())
                || starts.iter().any(|start| word.starts_with(start))
        };
        command.extend(words.iter().filter(|word| !is_written_anew(word)).cloned());
        for (flag, path) in [("certificate", &flags.certificate), ("private-key", &flags.private_key)] {
            command.extend(path.iter().map(|path| format!("--{flag}={}", self.locate(path).display())));
        }
        if words.iter().any(|word| word == SOURCE) {
            command.push(format!("--sources-from={}", self.sources_file().display()));
        }
        if flags.rules_text.is_some() {
            command.push(format!("--rules={}", self.rules_file().display()));
        }
        command.extend(token_file.map(|file| format!("--token-file={}", file.display())));
        let text = format!(
            include_str!("unit.service"),
            identifier = unit_name(self.model),
            flags = format_args!("{FLAGS}{}", serde_json::json!(words)),
            environment = environment(self.store),
            command = command_line(self.store, &command)
                + if uses_tls {
                    WITH_TLS
                } else if flags.is_open() {
                    WITHOUT_TLS
                } else {
                    ""
                },
        );
        write_private(&self.path(""), &text)?;
        systemctl(&["enable", &self.name]).map(drop)
    }

    pub fn restart(&self) -> Result<()> {
        systemctl(&["restart", &self.name]).map(drop)
    }

    /// Stops the service, and keeps it from starting at boot.
    pub fn stop(&self) -> Result<()> {
        // Disable it by hand, which also works while `systemd --user` is not running.
        drop(std::fs::remove_file(self.path("default.target.wants")));
        if self.process().is_ok() { systemctl(&["stop", &self.name]).map(drop) } else { Ok(()) }
    }

    /// Stops the service, and deletes its unit file.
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
    pub fn last_log_lines(&self) -> String {
        let words = ["--quiet", "--output=cat", "--lines=2", "--identifier", &unit_name(self.model)];
        systemd("journalctl", &words).unwrap_or_default()
    }
}
