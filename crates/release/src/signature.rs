//! Signatures by SSH keys, in the format of `ssh-keygen -Y`.

use report::{Result, error};
use ssh_key::{HashAlg, PublicKey, SshSig};

/// The namespace of our signatures. It keeps one made for another purpose, such as a Git commit, from being accepted.
pub const NAMESPACE: &str = "jdeploy";
/// The last line of each signature in a file.
const END: &str = "-----END SSH SIGNATURE-----";

/// Reads one line of a `.pub` file.
pub fn public_key(line: &str) -> Result<PublicKey> {
    // The message never quotes the line, which may be from a private key.
    PublicKey::from_openssh(line.trim()).map_err(|_| {
        error!(Input, "it is no public SSH key")
            .hint("give the line of a `.pub` file, which starts like `ssh-ed25519 AAAA`")
    })
}

/// The SHA-256 fingerprint of `key`, as `ssh-keygen -l` prints it.
pub fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

/// Verifies `message`, and returns the `trusted` key that has signed it.
/// `signatures` holds one or more signatures in a row. The first one by a trusted key decides.
pub fn signer(trusted: &[String], message: &[u8], signatures: &[u8]) -> Result<PublicKey> {
    let trusted = trusted.iter().map(|line| public_key(line)).collect::<Result<Vec<_>>>()?;
    let mut refusal = error!(Input, "its signature is damaged").hint("copy or publish it again");
    let text = String::from_utf8_lossy(signatures);
    for signature in text.split_inclusive(END).filter_map(|pem| SshSig::from_pem(pem.trim()).ok()) {
        let Some(key) = trusted.iter().find(|key| key.key_data() == signature.public_key()) else {
            let stranger = signature.public_key().fingerprint(HashAlg::Sha256);
            refusal = error!(Input, "it is signed by the key {stranger}, which this board does not trust")
                .hint("sign it with a key that the board trusts, or enrol the board again with this one");
            continue;
        };
        return key.verify(NAMESPACE, message, &signature).map(|()| key.clone()).map_err(|_| {
            error!(Input, "it is not what its signature is for: it was altered, or is still being copied")
                .hint("copy or publish it again")
        });
    }
    Err(refusal)
}
