//! A real Mosquitto on loopback, with a login, TLS, and a subscriber whose messages outlast an outage.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::{Host, wait_for};

/// The password of the broker's user `shop`.
pub const PASSWORD: &str = "p@ss/w#rd?";

/// A broker whose certificate `ca.pem` in the host's folder vouches for. Dropping it ends it.
pub struct Broker {
    host: Host,
    program: PathBuf,
    /// Its port, which speaks TLS.
    pub port: u16,
    server: Option<Child>,
    subscriber: Option<Child>,
}

impl Broker {
    /// Starts one, or skips loudly.
    pub fn start(host: &Host) -> Option<Self> {
        let program = testkit::program("mosquitto", "mosquitto")?;
        testkit::program("mosquitto_sub", "mosquitto-clients")?;
        let port = crate::free_port();
        crate::certify(host)?;
        host.shell(&format!("mosquitto_passwd -c -b passwords shop '{PASSWORD}'")).ok();
        let settings = "certfile server.pem\nkeyfile server.key\npassword_file passwords\npersistence true";
        host.write("broker.conf", format!("user root\nlistener {port} 127.0.0.1\n{settings}\n"));
        let mut broker = Self { host: host.clone(), program, port, server: None, subscriber: None };
        broker.resume();
        let mut subscriber = broker.client("mosquitto_sub");
        subscriber.args("-c -i test -v -t #".split(' ')).stdout(File::create(host.path("messages")).unwrap());
        broker.subscriber = Some(subscriber.spawn().unwrap());
        testkit::run(broker.client("mosquitto_pub").args("-r -t ready -m yes".split(' ')));
        wait_for("the subscriber", || !broker.messages("ready").is_empty());
        Some(broker)
    }

    fn client(&self, program: &str) -> Command {
        let mut command = self.host.command(program);
        command.args(
            format!("-h 127.0.0.1 -p {} --cafile ca.pem -q 1 -u shop -P {PASSWORD}", self.port).split(' '),
        );
        command
    }

    /// The address of `topic`, with the login.
    pub fn url(&self, topic: &str) -> String {
        let password =
            PASSWORD.replace('@', "%40").replace('/', "%2F").replace('#', "%23").replace('?', "%3F");
        format!("mqtts://shop:{password}@127.0.0.1:{}/{topic}", self.port)
    }

    /// The table of a rules file that publishes on `topic`.
    pub fn output(&self, topic: &str) -> String {
        format!("[[output]]\nurl = '{}'\nca_file = {:?}\n", self.url(topic), self.host.path("ca.pem"))
    }

    /// Begins an outage.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            self.host.shell(&format!("kill {}", server.id()));
            server.wait().unwrap();
        }
    }

    /// Ends an outage.
    pub fn resume(&mut self) {
        let mut server = self.host.command(&self.program);
        self.server = Some(server.args(["-c", "broker.conf"]).stderr(Stdio::null()).spawn().unwrap());
        wait_for("the broker", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    /// What has come on `topic`, in its order.
    pub fn messages(&self, topic: &str) -> Vec<String> {
        let text = fs::read_to_string(self.host.path("messages")).unwrap();
        let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole.filter_map(|line| Some(line.strip_prefix(topic)?.strip_prefix(' ')?.to_owned())).collect()
    }

    /// The events on `topic`, each once.
    pub fn events(&self, topic: &str) -> Vec<Value> {
        let mut events: Vec<Value> =
            self.messages(topic).iter().map(|text| serde_json::from_str(text).unwrap()).collect();
        events.dedup_by_key(|event| event["id"].clone());
        events
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        for child in self.server.iter_mut().chain(&mut self.subscriber) {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}
