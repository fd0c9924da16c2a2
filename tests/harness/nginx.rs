//! A real nginx on loopback, which serves the host's folder `site`.

use std::net::TcpStream;
use std::process::Child;

use crate::{Host, certify, free_port, wait_for};

/// A running nginx. Dropping it ends it.
pub struct Nginx {
    host: Host,
    child: Child,
    /// Its port for HTTP.
    pub port: u16,
    /// Its address for HTTP.
    pub http: String,
    /// Its address for HTTPS, which the host's `ca.pem` vouches for.
    pub https: String,
}

impl Nginx {
    /// Starts one, or skips loudly.
    pub fn start(host: &Host) -> Option<Self> {
        let program = testkit::tool("nginx/sbin/nginx", "clients")?;
        certify(host)?;
        let ([port, tls_port], at) = ([free_port(), free_port()], host.path("").display().to_string());
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {at}tmp;"));
        // Without `user root`, an nginx that root starts looks for the group `nobody`, which Debian lacks.
        // An nginx that another user starts ignores that directive.
        let settings = format!(
            "user root; daemon off; master_process off; pid {at}nginx.pid; events {{}}
            http {{
                {}
                log_format sizes '$bytes_sent $uri'; access_log {at}requests sizes;
                server {{
                    listen 127.0.0.1:{port}; listen 127.0.0.1:{tls_port} ssl; root {at}site;
                    ssl_certificate {at}server.pem; ssl_certificate_key {at}server.key;
                }}
            }}",
            folders.concat()
        );
        host.write("nginx.conf", settings);
        let child =
            host.command(program).args(["-e", "stderr", "-c"]).arg(host.path("nginx.conf")).spawn().unwrap();
        let [http, https] = [("http", port), ("https", tls_port)]
            .map(|(scheme, port)| format!("{scheme}://127.0.0.1:{port}"));
        let mut nginx = Self { host: host.clone(), child, port, http, https };
        wait_for("nginx", || {
            assert_eq!(nginx.child.try_wait().unwrap(), None, "nginx has ended");
            TcpStream::connect(("127.0.0.1", tls_port)).is_ok()
        });
        Some(nginx)
    }

    /// The bytes and the path of each reply since the last call.
    pub fn replies(&self) -> Vec<(u64, String)> {
        // Its one thread logs a reply before it answers the next request.
        crate::http::request(&self.http.replace("http://", ""), "GET /mark", "", &[]);
        let log = std::fs::read_to_string(self.host.path("requests")).unwrap();
        self.host.write("requests", "");
        let replies =
            log.lines().filter_map(|line| line.split_once(' ')).filter(|(_, path)| *path != "/mark");
        replies.map(|(bytes, path)| (bytes.parse().unwrap(), path.to_owned())).collect()
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}
