//! Logging in: keys from the agent and from files, then what a person can type.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use report::{Error, Result, error};
use ssh2::{Agent, ErrorCode, KeyboardInteractivePrompt, Prompt, PublicKey, Session};

use crate::config::Config;
use report::prompt;

/// Prints `question` and reads one line without echo. If the terminal has closed, the answer is empty.
fn secret(question: &str) -> String {
    prompt::exclusively(|| rpassword::prompt_password(report::printable(question)).unwrap_or_default())
}

/// libssh2's codes for a key file that it cannot read or decrypt.
const BAD_KEY_FILE: [i32; 2] = [-16, -48];
/// libssh2's codes for a failed send, a time-out, a disconnect and a failed receive.
const LINK_FAILED: [i32; 5] = [-7, -9, -13, -30, -43];
/// libssh2's code for a refused signature. It also gives this if the server hangs up while a key is offered.
const UNVERIFIED: i32 = -19;
/// The timeout for keyboard-interactive login. libssh2 counts the user's typing against it.
const ANSWER_MS: u32 = 600_000;

/// Passphrases that worked, so that a fleet asks for each once.
static PASSPHRASES: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

/// Tries each login method that the server offers and `config` allows, in the configured order, until one works.
pub fn log_in(session: &Session, config: &Config) -> Result<()> {
    let offered = session.auth_methods(&config.user);
    if session.authenticated() {
        return Ok(());
    }
    let offered = offered.map_err(|cause| {
        error!(Unavailable, "{} broke off before the login: {}", config.place(), cause.message())
            .hint("check the board's SSH log: `journalctl -u ssh`")
    })?;
    let offered = offered.to_owned();
    let mut login = Login { session, config, tried: Vec::new(), cut_off: false, locked_key: false };
    let order = config.get("preferredauthentications").unwrap_or("publickey,keyboard-interactive,password");
    for method in order.split(',').filter(|method| offered.split(',').any(|one| one == *method)) {
        match method {
            "publickey" if !config.is_off("pubkeyauthentication") => login.keys(),
            "keyboard-interactive" if !config.is_off("kbdinteractiveauthentication") => {
                login.keyboard_interactive()
            }
            "password" if !config.is_off("passwordauthentication") => login.password(),
            _ => {}
        }
    }
    if session.authenticated() { Ok(()) } else { Err(login.failure(&offered)) }
}

/// The state of one login, across all its attempts.
struct Login<'a> {
    session: &'a Session,
    config: &'a Config,
    /// Each attempt, with why it failed.
    tried: Vec<String>,
    /// The server hung up or stopped answering.
    cut_off: bool,
    /// A key was passed over for want of its passphrase.
    locked_key: bool,
}

impl Login<'_> {
    /// Whether further attempts are useless, since one has succeeded or the connection has ended.
    fn is_over(&self) -> bool {
        self.cut_off || self.session.authenticated()
    }

    /// Tries one way to log in, unless the login is over, and records under `what` why it failed.
    fn attempt(&mut self, what: &str, action: impl FnOnce(&Session, &str) -> Result<(), ssh2::Error>) {
        if self.is_over() {
            return;
        }
        let Err(error) = action(self.session, &self.config.user) else { return };
        self.cut_off = is_among(&error, &LINK_FAILED)
            || is_among(&error, &[UNVERIFIED]) && self.session.auth_methods(&self.config.user).is_err();
        let why = if self.cut_off {
            "the connection ended"
        } else if is_among(&error, &BAD_KEY_FILE) {
            "not an ed25519, ECDSA or RSA key that can be opened"
        } else {
            "refused"
        };
        let line = format!("{what} ({why})");
        if !self.tried.contains(&line) {
            self.tried.push(line);
        }
    }

    /// Tries the keys of the agent and of the `IdentityFile` settings.
    /// Configured keys go first, since a server allows only a few tries. Keys that need a passphrase go last.
    fn keys(&mut self) {
        let config = self.config;
        let files: Vec<KeyFile> =
            config.all("identityfile").filter_map(|name| KeyFile::read(config.path(name))).collect();
        let (agent, agent_keys) = open_agent(self.session, config)
            .map_or((None, Vec::new()), |(agent, agent_keys)| (Some(agent), agent_keys));
        let (named, others): (Vec<_>, Vec<_>) =
            agent_keys.iter().partition(|key| files.iter().any(|file| file.is(key)));
        let from_agent = |login: &mut Self, keys: &[&PublicKey]| {
            let Some(agent) = &agent else { return };
            for key in keys {
                login.attempt(&format!("agent key `{}`", key.comment()), |_, user| agent.userauth(user, key));
            }
        };
        let files: Vec<&KeyFile> =
            files.iter().filter(|file| !agent_keys.iter().any(|key| file.is(key))).collect();

        from_agent(self, &named);
        for file in files.iter().filter(|file| !file.encrypted) {
            self.key_file(&file.path, "");
        }
        if !config.is_on("identitiesonly") {
            from_agent(self, &others);
        }
        for file in files.iter().filter(|file| file.encrypted) {
            self.encrypted_key_file(&file.path);
        }
    }

    /// Tries the key at `path`, then its certificates. Returns `false` if libssh2 could not read or decrypt the file.
    fn key_file(&mut self, path: &Path, passphrase: &str) -> bool {
        let mut opened = true;
        self.attempt(&path.display().to_string(), |session, user| {
            let result = session.userauth_pubkey_file(user, None, path, Some(passphrase));
            opened = !result.as_ref().is_err_and(|error| is_among(error, &BAD_KEY_FILE));
            result
        });
        let config = self.config;
        let certificates = config.all("certificatefile").map(|name| config.path(name));
        for certificate in
            certificates.chain([suffixed(path, "-cert.pub")]).filter(|file| opened && file.exists())
        {
            self.attempt(&certificate.display().to_string(), |session, user| {
                session.userauth_pubkey_file(user, Some(&certificate), path, Some(passphrase))
            });
        }
        opened
    }

    /// Tries the key at `path` with the passphrase that opened it earlier, or else asks for one.
    /// If the key stays locked, that is recorded for the final error.
    fn encrypted_key_file(&mut self, path: &Path) {
        if self.is_over() {
            return;
        }
        if self.config.may_prompt {
            let mut passphrases = report::locked(&PASSPHRASES);
            if let Some(known) = passphrases.get(path).cloned() {
                drop(passphrases);
                self.key_file(path, &known);
                return;
            }
            let before = self.tried.len();
            for passphrase in self.secrets(format!("Passphrase for {}: ", path.display())) {
                if self.key_file(path, &passphrase) {
                    passphrases.insert(path.to_owned(), passphrase);
                    return;
                }
                self.tried.truncate(before);
            }
        }
        self.locked_key = true;
        self.tried.push(format!("{} (needs its passphrase)", path.display()));
    }

    /// How many times the user may be asked for one secret; 0 if nobody is there to ask.
    fn allowed_prompts(&self) -> u32 {
        if self.config.may_prompt { self.config.number("numberofpasswordprompts", 3) } else { 0 }
    }

    /// An iterator that prompts for a secret at each step. It ends at an empty answer, or after the allowed prompts.
    fn secrets(&self, question: String) -> impl Iterator<Item = String> + use<> {
        (0..self.allowed_prompts()).map(move |_| secret(&question)).take_while(|answer| !answer.is_empty())
    }

    /// Asks for passwords and tries each, until the login is over or the prompts run out.
    fn password(&mut self) {
        let mut passwords =
            self.secrets(format!("Password for {}@{}: ", self.config.user, self.config.alias));
        while !self.is_over()
            && let Some(password) = passwords.next()
        {
            self.attempt("a password", |session, user| session.userauth_password(user, &password));
        }
    }

    /// Tries SSH's keyboard-interactive method, in which the user answers the server's questions.
    fn keyboard_interactive(&mut self) {
        let mut prompter = TerminalPrompt(format!("({}@{}) ", self.config.user, self.config.alias));
        let timeout = self.session.timeout();
        self.session.set_timeout(ANSWER_MS);
        for _ in 0..self.allowed_prompts() {
            self.attempt("the board's questions", |session, user| {
                session.userauth_keyboard_interactive(user, &mut prompter)
            });
        }
        self.session.set_timeout(timeout);
    }

    /// The error for a failed login, with all that was tried. `offered` lists the server's login methods.
    fn failure(&self, offered: &str) -> Error {
        let Config { user, alias, .. } = self.config;
        let tried = if self.tried.is_empty() {
            "found no key to try".into()
        } else {
            format!("tried {}", self.tried.join(", "))
        };
        let takes_password = offered.contains("password") || offered.contains("keyboard-interactive");
        let copy = format!("`ssh-copy-id {user}@{alias}`");
        let hint = if self.cut_off {
            "the board may allow fewer tries: name its key with `IdentityFile`, and set `IdentitiesOnly yes`"
                .into()
        } else if self.locked_key {
            "load the key into your agent with `ssh-add`, or give its passphrase on a terminal".into()
        } else if takes_password && !self.config.may_prompt {
            format!("run this on a terminal to type the password, or install your key with {copy}")
        } else {
            format!("check the user name, and install your key with {copy}")
        };
        error!(Failed, "cannot log in to {} as `{user}`: it takes {offered}; {tried}", self.config.place())
            .hint(hint)
    }
}

/// Answers the server's questions, each shown after this prefix.
struct TerminalPrompt(String);

impl KeyboardInteractivePrompt for TerminalPrompt {
    fn prompt(&mut self, _: &str, instructions: &str, prompts: &[Prompt<'_>]) -> Vec<String> {
        if !instructions.is_empty() {
            report::note(format!("{}{instructions}", self.0));
        }
        let answer = |question: &Prompt| {
            let ask = if question.echo { prompt::line } else { secret };
            ask(&format!("{}{}", self.0, question.text))
        };
        prompts.iter().map(answer).collect()
    }
}

/// What can be told of an `IdentityFile` without its passphrase.
struct KeyFile {
    path: PathBuf,
    encrypted: bool,
    /// Bytes that contain the public key in the wire format.
    public: Vec<u8>,
}

impl KeyFile {
    /// Reads the key file at `path`, and its `.pub` file if there is one. `None` if the key file cannot be read.
    fn read(path: PathBuf) -> Option<Self> {
        let text = std::fs::read_to_string(&path).ok()?;
        let body: String = text.lines().filter(|line| !line.starts_with('-')).collect();
        let mut public = BASE64_STANDARD.decode(body).unwrap_or_default();
        // OpenSSH's format names its cipher first, and keeps the public key in the clear.
        let cipher = public.strip_prefix(b"openssh-key-v1\0");
        let encrypted =
            cipher.map_or(text.contains("ENCRYPTED"), |rest| !rest.starts_with(b"\0\0\0\x04none"));
        for line in [text, std::fs::read_to_string(suffixed(&path, ".pub")).unwrap_or_default()] {
            let key = line.split_whitespace().nth(1).and_then(|word| BASE64_STANDARD.decode(word).ok());
            public.extend(key.unwrap_or_default());
        }
        Some(Self { path, encrypted, public })
    }

    /// Whether this file holds the agent's `key`.
    fn is(&self, key: &PublicKey) -> bool {
        !key.blob().is_empty() && self.public.windows(key.blob().len()).any(|part| part == key.blob())
    }
}

/// The agent and its keys, if there is one.
fn open_agent(session: &Session, config: &Config) -> Option<(Agent, Vec<PublicKey>)> {
    let mut agent = session.agent().ok()?;
    match config.get("identityagent") {
        Some("none") => return None,
        None | Some("SSH_AUTH_SOCK") => {}
        Some(socket) => {
            let variable = socket.strip_prefix('$').and_then(std::env::var_os);
            agent.set_identity_path(&variable.map_or_else(|| config.path(socket), PathBuf::from)).ok()?;
        }
    }
    agent.connect().ok()?;
    agent.list_identities().ok()?;
    let keys = agent.identities().ok()?;
    Some((agent, keys))
}

/// `path` with `suffix` appended to its file name.
fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether `error` has one of these libssh2 `codes`.
fn is_among(error: &ssh2::Error, codes: &[i32]) -> bool {
    matches!(error.code(), ErrorCode::Session(code) if codes.contains(&code))
}
