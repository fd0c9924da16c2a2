//! MQTT, webhooks and the TLS behind them, for the rules' events and for boards' reports.
//! This crate is internal: only the `jrun` crate is a stable interface.

mod address;
mod mqtt;
mod receiver;
pub mod tls;
mod webhook;

pub use address::Address;
pub use mqtt::{Mqtt, retain, retained};
pub use receiver::Receiver;
pub use webhook::Webhook;
