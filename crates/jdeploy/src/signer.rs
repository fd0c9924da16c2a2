//! Signs with the user's SSH keys: from their files, or through `ssh-agent`.

use std::path::{Path, PathBuf};

use release::signature::{NAMESPACE, public_key};
use report::{Context, Kind, Result, error, prompt};
use ssh_agent_client_rs::Client;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey, Signature, SshSig};

/// One key that can sign.
pub enum Signer {
    File(Box<PrivateKey>),
    Agent(Box<PublicKey>),
}

/// The line of each public key in the files at `paths`. Fails for a file with a bad line or with no key.
pub fn public_lines(paths: &[PathBuf]) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for path in paths {
        let text = vision::text::read_text(path)?;
        let keys: Vec<&str> =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        // A file with no key is checked as one empty line, which gives the error for a bad key.
        for line in if keys.is_empty() { vec![""] } else { keys } {
            public_key(line).map_err(|error| error.within(format!("`{}`", path.display())))?;
            lines.push(line.to_owned());
        }
    }
    Ok(lines)
}

/// A connection to `ssh-agent`, and `key` as the agent's library types it. `None` unless an agent holds the key.
fn agent_with(key: &PublicKey) -> Option<(Client, ssh_key_of_agent::PublicKey)> {
    let mut agent = Client::connect(Path::new(&std::env::var_os("SSH_AUTH_SOCK")?)).ok()?;
    let key = ssh_key_of_agent::PublicKey::from_bytes(&key.to_bytes().ok()?).ok()?;
    let is_same_key = |identity: &ssh_agent_client_rs::Identity| matches!(identity, ssh_agent_client_rs::Identity::PublicKey(held) if held.key_data() == key.key_data());
    agent.list_all_identities().ok()?.iter().any(is_same_key).then_some((agent, key))
}

impl Signer {
    /// The key in the file at `path`. A public key, or one with a passphrase, is looked for in the agent.
    pub fn open(path: &Path) -> Result<Self> {
        let text = vision::text::read_text(path)?.replace('\r', "");
        let private = PrivateKey::from_openssh(&text).ok();
        let public = private.as_ref().map(|key| key.public_key().clone()).or_else(|| public_key(&text).ok());
        let public = public.ok_or_else(|| {
            error!(Input, "`{}` is no SSH key in OpenSSH's format", path.display())
                .hint("make one with `ssh-keygen -t ed25519`, or convert it with `ssh-keygen -p -f FILE`")
        })?;
        let is_on_a_token = public.algorithm().as_str().starts_with("sk-");
        // The private file of a hardware token's key cannot sign; only the agent can use the token.
        let private = if is_on_a_token { None } else { private };
        match private {
            Some(key) if !key.is_encrypted() => Ok(Self::File(key.into())),
            _ if agent_with(&public).is_some() => Ok(Self::Agent(public.into())),
            Some(key) if prompt::has_terminal() => {
                let passphrase =
                    rpassword::prompt_password(format!("The passphrase of `{}`: ", path.display()))?;
                key.decrypt(passphrase)
                    .map(|key| Self::File(key.into()))
                    .map_err(|_| error!(Input, "the passphrase is wrong"))
            }
            _ => Err(error!(
                Input,
                "`ssh-agent` does not hold the key of `{}`, which cannot sign without it",
                path.display()
            )
            .hint("add the private key with `ssh-add`")),
        }
    }

    pub fn public_key(&self) -> &PublicKey {
        match self {
            Self::File(key) => key.public_key(),
            Self::Agent(key) => key,
        }
    }

    /// This key's signature of `message`, in the text format of `ssh-keygen -Y sign`.
    fn sign(&self, message: &[u8]) -> Result<String, Box<dyn std::error::Error>> {
        let signature = match self {
            Self::File(key) => key.sign(NAMESPACE, HashAlg::Sha512, message)?,
            Self::Agent(key) => {
                let (mut agent, agent_key) = agent_with(key).ok_or("`ssh-agent` no longer holds the key")?;
                let made =
                    agent.sign(agent_key, &SshSig::signed_data(NAMESPACE, HashAlg::Sha512, message)?)?;
                let signature = Signature::new(Algorithm::new(made.algorithm().as_str())?, made.as_bytes())?;
                SshSig::new(key.key_data().clone(), NAMESPACE, HashAlg::Sha512, signature)?
            }
        };
        // Verify the signature here, so that a board is not the first to find that it cannot check this kind of key.
        self.public_key().verify(NAMESPACE, message, &signature)?;
        Ok(signature.to_pem(LineEnding::LF)?)
    }
}

/// The signature file for `message`, with one signature by each of `signers`.
pub fn signatures(signers: &[Signer], message: &[u8]) -> Result<String> {
    signers.iter().map(|signer| signer.sign(message).context(Kind::Failed, "cannot sign")).collect()
}
