//! The interface that MQTT and webhooks share.

use std::time::Duration;

use report::Result;

/// How long a receiver may take to connect, or to confirm one event.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(15);

/// A connection to an output.
pub trait Receiver {
    /// Sends one event, and waits until the receiver has confirmed it.
    fn send(&mut self, event: &str) -> Result<()>;

    /// Fails if the connection has been lost while there was nothing to send.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}
