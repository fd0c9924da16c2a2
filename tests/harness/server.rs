//! A `jrun serve` on a loopback port.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::Host;

/// A running server. Dropping it ends it.
pub struct Server {
    child: Child,
    url: String,
    agent: ureq::Agent,
}

/// What a server answered.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The body's media type.
    pub media_type: String,
    /// The body.
    pub body: Vec<u8>,
}

impl Reply {
    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(self) -> Vec<u8> {
        assert_eq!(self.status, 200, "{}", self.text());
        self.body
    }

    /// The same as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_slice(&self.ok()).unwrap()
    }
}

impl Server {
    /// Starts the `jrun serve` of `host`, with the words of `flags`.
    pub fn start(host: &Host, flags: &str) -> Self {
        Self::start_with(host, &flags.split_whitespace().collect::<Vec<_>>())
    }

    /// The same, with `words` that may hold spaces.
    pub fn start_with(host: &Host, words: &[&str]) -> Self {
        let mut command = host.command(host.program("jrun"));
        command.args(["serve", "--json", "--listen", "127.0.0.1:0"]).args(words);
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().expect("it starts").unwrap();
        let url = serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().to_owned();
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        Self { child, url, agent }
    }

    /// Ends it as systemd does.
    pub fn stop(mut self) {
        testkit::run(std::process::Command::new("sh").args(["-c", &format!("kill {}", self.child.id())]));
        assert!(self.child.wait().unwrap().success());
    }

    /// Gets `path`.
    pub fn get(&self, path: &str) -> Reply {
        read(self.agent.get(format!("{}{path}", self.url)).call().unwrap())
    }

    /// Posts `body` to `path`.
    pub fn post(&self, path: &str, body: &[u8]) -> Reply {
        read(self.agent.post(format!("{}{path}", self.url)).send(body).unwrap())
    }
}

fn read(mut response: ureq::http::Response<ureq::Body>) -> Reply {
    Reply {
        status: response.status().as_u16(),
        media_type: response.body().mime_type().unwrap_or_default().to_owned(),
        body: response.body_mut().read_to_vec().unwrap(),
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
