//! POSTs each event as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use report::{Result, ensure, error};
use rustls::pki_types::CertificateDer;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};

use super::receiver::{PATIENCE, Receiver, cryptography};
use crate::address::Address;

pub struct Webhook {
    agent: Agent,
    url: String,
    authorization: Option<String>,
}

impl Webhook {
    pub fn new(address: &Address, token: Option<&str>, roots: &[CertificateDer]) -> Self {
        let tls = TlsConfig::builder()
            .provider(TlsProvider::Rustls)
            .unversioned_rustls_crypto_provider(cryptography())
            .root_certs(RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned())))
            .build();
        // A redirected POST becomes a GET, whose success would pass for the event's.
        let settings = Agent::config_builder().tls_config(tls).max_redirects(0).http_status_as_error(false);
        let basic =
            address.login.as_ref().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))));
        Self {
            agent: settings.timeout_global(Some(PATIENCE)).user_agent("jrun").build().into(),
            url: address.origin() + &address.path,
            authorization: token.map(|token| format!("Bearer {token}")).or(basic),
        }
    }
}

impl Receiver for Webhook {
    fn send(&mut self, event: &str) -> Result<()> {
        let mut request = self.agent.post(&self.url).content_type("application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.send(event).map_err(|cause| error!(Unavailable, "{cause}"))?;
        // The connection serves again only once its body is read.
        drop(response.body_mut().with_config().limit(1 << 16).read_to_vec());
        ensure!(response.status().is_success(), Unavailable, "it answers with {}", response.status());
        Ok(())
    }
}
