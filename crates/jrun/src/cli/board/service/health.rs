//! Asks a service how it is.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use release::service::SourceHealth;
use serde::Deserialize;

/// The fields of `/health` that are needed here. A server of version 0.1 gives only `release` and `release_error`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Health {
    pub release: Option<u64>,
    pub release_error: Option<String>,
    pub refused_release: Option<u64>,
    pub runner: Option<String>,
    pub pid: Option<u32>,
    pub sources: Vec<SourceHealth>,
}

/// The health of the server that listens at `address`, if it answers.
pub fn ask(mut address: SocketAddr, uses_tls: bool, token_file: Option<&Path>) -> Option<Health> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let token = token_file.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    // The certificate is not verified: the address is this board's, and the caller checks the reply's process ID.
    let settings = ureq::Agent::config_builder().tls_config(outputs::tls::for_http(None)).proxy(None);
    let agent = settings.timeout_global(Some(Duration::from_secs(3))).build().new_agent();
    let request = agent.get(format!("http{}://{address}/health", if uses_tls { "s" } else { "" }));
    let mut response = request.header("Authorization", format!("Bearer {}", token.trim())).call().ok()?;
    serde_json::from_reader(response.body_mut().as_reader()).ok()
}
