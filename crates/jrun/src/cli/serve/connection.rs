//! One client's connection, with or without TLS.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::Watcher;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::clients::Client;
use super::{App, request};

/// The first byte that a client of TLS sends.
const HANDSHAKE: u8 = 22;
const NOT_TLS: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n\
    {\"error\":\"this server speaks TLS\",\"hint\":\"use https://, or start it with `--tls off` behind a proxy\"}";

pub struct Connection {
    pub app: Arc<App>,
    pub router: Router,
    pub client: Arc<Client>,
    /// Tells of the server's end.
    pub watcher: Watcher,
}

impl Connection {
    /// Answers requests until the client leaves. A connection's failure concerns no one else.
    pub async fn serve(self, mut stream: TcpStream, tls: Option<TlsAcceptor>) -> Option<()> {
        // A failure to disable Nagle's algorithm only adds a little latency.
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else { return self.answer(stream).await };
        let mut start = [0; 4096];
        stream.peek(&mut start[..1]).await.ok()?;
        if start[0] == HANDSHAKE {
            return self.answer(tls.accept(stream).await.ok()?).await;
        }
        // Closing with a request unread would reset the connection, and lose the reply.
        _ = stream.read(&mut start).await.ok()?;
        stream.write_all(NOT_TLS.as_bytes()).await.ok()
    }

    /// Serves HTTP requests on `stream` until it closes. `None` if it ends in an error.
    async fn answer(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Option<()> {
        let Self { app, router, client, watcher } = self;
        let service = hyper::service::service_fn(move |request| {
            let response = request::respond(app.clone(), router.clone(), client.clone(), request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .half_close(true)
            .max_buf_size(1 << 16)
            .serve_connection(TokioIo::new(stream), service);
        watcher.watch(connection).await.ok()
    }
}
