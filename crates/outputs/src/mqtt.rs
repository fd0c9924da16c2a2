//! An MQTT client that publishes with QoS 1, and reads the messages that a broker has retained.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use report::{Context, Kind, Result, ensure, error};
use rumqttc::{Client, Event, LastWill, MqttOptions, Packet, QoS, TlsConfiguration, Transport};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

use crate::Address;
use crate::receiver::{REPLY_TIMEOUT, Receiver};
use crate::tls::cryptography;

/// A broker sends its retained messages at once, so a pause of this length means that all have come.
const SILENCE: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// The largest MQTT packet. It must hold an event with its snapshot.
const LARGEST_MESSAGE: usize = 64 << 20;

/// A connection to a broker. Only one message is in flight at a time, so each PUBACK confirms the last one.
pub struct Mqtt {
    client: Client,
    /// Gets `Ok` for each PUBACK, and then the error that ends the connection.
    confirmations: mpsc::Receiver<Result<()>>,
    topic: String,
}

/// A TLS transport that trusts the certificates `roots`.
fn tls(roots: &[CertificateDer<'static>]) -> Result<Transport> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let builder = ClientConfig::builder_with_provider(cryptography());
    let builder = builder.with_safe_default_protocol_versions().context(Kind::Failed, "cannot set TLS up")?;
    Ok(Transport::Tls(TlsConfiguration::Rustls(Arc::new(
        builder.with_root_certificates(store).with_no_client_auth(),
    ))))
}

/// The settings of a connection to `address`: a random client ID, the login, and TLS if the scheme asks for it.
fn options(address: &Address, roots: &[CertificateDer<'static>]) -> Result<MqttOptions> {
    let mut options =
        MqttOptions::new(format!("jrun{:016x}", fastrand::u64(..)), &address.host, address.port);
    options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(LARGEST_MESSAGE, LARGEST_MESSAGE);
    if let Some([user, password]) = &address.login {
        options.set_credentials(user, password);
    }
    if address.uses_tls {
        options.set_transport(tls(roots)?);
    }
    Ok(options)
}

/// Publishes `text` as the retained message of `TOPIC/name`, where `TOPIC` is that of `address`.
pub fn retain(address: &Address, roots: &[CertificateDer<'static>], name: &str, text: &str) -> Result<()> {
    Mqtt::start(address, options(address, roots)?).publish(&format!("{}/{name}", address.path), text, true)
}

/// The retained message of each topic directly below that of `address`.
pub fn retained(address: &Address, roots: &[CertificateDer<'static>]) -> Result<Vec<Vec<u8>>> {
    let (client, mut connection) = Client::new(options(address, roots)?, 1);
    client
        .subscribe(format!("{}/+", address.path), QoS::AtMostOnce)
        .context(Kind::Failed, "cannot subscribe")?;
    let mut messages = Vec::new();
    let mut is_subscribed = false;
    while let Ok(event) = connection.recv_timeout(if is_subscribed { SILENCE } else { REPLY_TIMEOUT }) {
        match event.map_err(|cause| error!(Unavailable, "{cause}"))? {
            Event::Incoming(Packet::SubAck(reply)) => {
                let is_refused = reply.return_codes.contains(&rumqttc::SubscribeReasonCode::Failure);
                ensure!(!is_refused, Unavailable, "the broker does not let this login read the topic");
                is_subscribed = true;
            }
            Event::Incoming(Packet::Publish(message)) if message.retain => {
                messages.push(message.payload.into())
            }
            // A live message follows all retained ones. In a large fleet, waiting for a pause would never end.
            Event::Incoming(Packet::Publish(_)) => break,
            _ => {}
        }
    }
    ensure!(is_subscribed, Unavailable, "the broker does not answer");
    Ok(messages)
}

impl Mqtt {
    /// Connects, and publishes `online` to `TOPIC/status`. The connection's last will sets that to `offline`.
    pub fn connect(address: &Address, roots: &[CertificateDer<'static>]) -> Result<Self> {
        let status = format!("{}/status", address.path);
        let mut options = options(address, roots)?;
        options.set_last_will(LastWill::new(&status, "offline", QoS::AtLeastOnce, true));
        let mqtt = Self::start(address, options);
        mqtt.publish(&status, "online", true).map(|()| mqtt)
    }

    /// Starts the thread that drives the connection and reports to `confirmations`. It does not wait for the broker.
    fn start(address: &Address, options: MqttOptions) -> Self {
        let (client, mut connection) = Client::new(options, 1);
        let (sender, confirmations) = mpsc::channel();
        // The thread ends with the connection, or once the client is dropped.
        std::thread::spawn(move || {
            for event in connection.iter() {
                match event {
                    Ok(Event::Incoming(Packet::PubAck(_))) => drop(sender.send(Ok(()))),
                    Ok(_) => {}
                    Err(cause) => return drop(sender.send(Err(error!(Unavailable, "{cause}")))),
                }
            }
        });
        Self { client, confirmations, topic: address.path.clone() }
    }

    /// Publishes `text` with QoS 1, and waits for the PUBACK. With `is_retained`, the broker keeps the message.
    fn publish(&self, topic: &str, text: &str, is_retained: bool) -> Result<()> {
        // If this fails, the connection's thread has put the cause into `confirmations`.
        drop(self.client.try_publish(topic, QoS::AtLeastOnce, is_retained, text));
        self.confirmations
            .recv_timeout(REPLY_TIMEOUT)
            .map_err(|_| error!(Unavailable, "the broker confirms nothing"))?
    }
}

impl Receiver for Mqtt {
    fn send(&mut self, event: &str) -> Result<()> {
        self.publish(&self.topic, event, false)
    }

    fn check(&mut self) -> Result<()> {
        match self.confirmations.try_recv() {
            Err(TryRecvError::Empty) => Ok(()),
            Err(TryRecvError::Disconnected) => Err(error!(Unavailable, "the connection has ended")),
            Ok(outcome) => outcome,
        }
    }
}
