//! Publishes each event on one topic, with QoS 1. `TOPIC/status` is `online`, and by the will `offline`.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use report::{Context, Kind, Result, error};
use rumqttc::{Client, Event, LastWill, MqttOptions, Packet, QoS, TlsConfiguration, Transport};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

use super::receiver::{PATIENCE, Receiver, cryptography};
use crate::address::Address;

const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// An event may bear its snapshot.
const LARGEST_MESSAGE: usize = 64 << 20;

/// One connection. It has one message in flight at most, so a confirmation is for the last one.
pub struct Mqtt {
    client: Client,
    confirmations: mpsc::Receiver<Result<()>>,
    topic: String,
}

fn tls(roots: &[CertificateDer<'static>]) -> Result<Transport> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    let builder = ClientConfig::builder_with_provider(cryptography());
    let builder = builder.with_safe_default_protocol_versions().context(Kind::Failed, "cannot set TLS up")?;
    Ok(Transport::Tls(TlsConfiguration::Rustls(Arc::new(
        builder.with_root_certificates(store).with_no_client_auth(),
    ))))
}

impl Mqtt {
    pub fn connect(address: &Address, roots: &[CertificateDer<'static>]) -> Result<Self> {
        let status = format!("{}/status", address.path);
        let mut options =
            MqttOptions::new(format!("jrun{:016x}", fastrand::u64(..)), &address.host, address.port);
        options.set_keep_alive(KEEP_ALIVE).set_max_packet_size(1 << 16, LARGEST_MESSAGE);
        options.set_last_will(LastWill::new(&status, "offline", QoS::AtLeastOnce, true));
        if let Some([user, password]) = &address.login {
            options.set_credentials(user, password);
        }
        if address.uses_tls {
            options.set_transport(tls(roots)?);
        }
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
        let mqtt = Self { client, confirmations, topic: address.path.clone() };
        mqtt.publish(&status, "online", true).map(|()| mqtt)
    }

    fn publish(&self, topic: &str, text: &str, is_retained: bool) -> Result<()> {
        // If the connection has ended, its thread has said why.
        drop(self.client.try_publish(topic, QoS::AtLeastOnce, is_retained, text));
        self.confirmations
            .recv_timeout(PATIENCE)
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
