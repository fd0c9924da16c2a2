//! An SSH connection that is logged in.

use std::time::Duration;

use report::{Context, Kind, Result, error};
use ssh2::{MethodType, Session};

use crate::config::Config;
use crate::host_key::HostKeys;
use crate::login::log_in;
use crate::transport::Transport;

/// The shortest timeout for a login step. A server delays its refusals, and an agent may ask its user first.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Link {
    pub session: Session,
    pub transport: Transport,
    /// The board, as messages name it.
    pub place: String,
    /// The time between keep-alives on a quiet link.
    pub keepalive: Duration,
    /// How long the server may leave keep-alives unanswered.
    pub keepalive_timeout: Duration,
    /// The connection has failed, and is closed.
    pub lost: bool,
}

impl Link {
    /// Connects to the board, verifies its host key and logs in.
    pub fn open(config: &Config) -> Result<Self> {
        let host_keys = HostKeys::load(config)?;
        let session = Session::new().context(Kind::Failed, "cannot start libssh2")?;
        host_keys.prefer_known_types(&session)?;
        prefer_fast_ciphers(&session).context(Kind::Failed, "cannot choose a cipher")?;
        let keepalive = Duration::from_secs(config.number("serveraliveinterval", 10).into());
        let mut link = Self {
            session,
            transport: Transport::open(config)?,
            place: config.place(),
            keepalive,
            keepalive_timeout: keepalive
                .saturating_mul(config.number("serveralivecountmax", 3).saturating_add(1)),
            lost: false,
        };
        link.session.set_tcp_stream(link.transport.socket.try_clone()?);
        link.block_for(config.connect_timeout());
        link.session.handshake().map_err(|cause| {
            error!(Unavailable, "the SSH handshake with {} failed: {}", link.place, cause.message())
                .hint(format!("check that this is its SSH port; `ssh -v {}` shows more", config.alias))
        })?;
        host_keys.verify(&link.session)?;
        link.block_for(config.connect_timeout().max(LOGIN_TIMEOUT));
        log_in(&link.session, config)?;
        // This interval is only libssh2's rate limit. `channel` decides when to send a keep-alive.
        link.session.set_keepalive(true, 1);
        Ok(link)
    }

    /// Makes libssh2's calls on this session block, for at most `limit` each.
    pub fn block_for(&self, limit: Duration) {
        self.session.set_blocking(true);
        self.session.set_timeout(limit.as_millis().clamp(1, i32::MAX as u128) as u32);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.block_for(Duration::from_millis(200));
        if !self.lost && self.session.authenticated() {
            drop(self.session.disconnect(None, "done", None));
        }
        self.transport.close();
    }
}

/// Puts AES-GCM first. libssh2 prefers its portable ChaCha20, but every Jetson has AES in hardware.
fn prefer_fast_ciphers(session: &Session) -> Result<(), ssh2::Error> {
    for direction in [MethodType::CryptCs, MethodType::CryptSc] {
        let mut ciphers = session.supported_algs(direction)?;
        ciphers.sort_by_key(|name| !name.contains("-gcm"));
        session.method_pref(direction, &ciphers.join(","))?;
    }
    Ok(())
}
