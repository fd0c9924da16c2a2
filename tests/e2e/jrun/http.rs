//! A server under test, and an HTTP client plain enough to stop half way.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::support::Running;

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn read(stream: &TcpStream) -> Self {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(reader.read_line(&mut head).unwrap() > 0, "the connection ended");
        }
        let head = head.to_lowercase();
        let length = head.split_once("content-length:").unwrap().1.split_whitespace().next().unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        Self { status: head[9..12].parse().unwrap(), head, body }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// Connects to `address` and sends `bytes`.
pub fn open(address: &str, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// Sends a request such as `GET /`. Each of `headers` ends its line.
pub fn request(address: &str, what: &str, headers: &str, body: &[u8]) -> Reply {
    let head =
        format!("{what} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    Reply::read(&open(address, &[head.as_bytes(), body].concat()))
}

pub struct Server {
    pub running: Running,
    pub address: String,
}

impl Server {
    /// Starts a `jrun serve --json` on a free loopback port.
    pub fn start(command: &mut Command) -> Self {
        let mut running = Running::start(command.args(["--listen", "127.0.0.1:0"]));
        Self { address: running.json()["url"].as_str().unwrap().replace("http://", ""), running }
    }

    pub fn get(&self, path: &str) -> Reply {
        request(&self.address, &format!("GET {path}"), "", &[])
    }

    pub fn post(&self, path: &str, body: &[u8]) -> Reply {
        request(&self.address, &format!("POST {path}"), "", body)
    }
}
