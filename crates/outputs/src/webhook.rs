//! POSTs each event as JSON.

use report::{Result, ensure, error};
use ureq::Agent;

use crate::Address;
use crate::receiver::{REPLY_TIMEOUT, Receiver};
use crate::tls::{CertificateDer, for_http};

/// One web server's address, with its login.
pub struct Webhook {
    agent: Agent,
    url: String,
    authorization: Option<String>,
}

impl Webhook {
    /// A webhook at `address`. It authenticates with the bearer `token`, or else with the login in `address`, if any.
    pub fn new(address: &Address, token: Option<&str>, roots: &[CertificateDer]) -> Self {
        // Follow no redirects: the POST would become a GET, whose success would look like a delivery.
        let settings = Agent::config_builder()
            .tls_config(for_http(Some(roots)))
            .max_redirects(0)
            .http_status_as_error(false);
        Self {
            agent: settings.timeout_global(Some(REPLY_TIMEOUT)).user_agent("jrun").build().into(),
            url: address.origin() + &address.path,
            authorization: token.map(|token| format!("Bearer {token}")).or(address.basic_login()),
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
        // ureq reuses the connection only once the response's body has been read.
        drop(response.body_mut().with_config().limit(1 << 16).read_to_vec());
        ensure!(response.status().is_success(), Unavailable, "it answers with {}", response.status());
        Ok(())
    }
}
