//! Where a publication lies: in a folder, or on a web server.

use std::cell::Cell;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use media::stream::private::look_up;
use outputs::Address;
use outputs::tls::{self, CertificateDer};
use release::enrolment::Enrolment;
use report::{Error, Result, ensure, error};

/// How long a server may take to connect, and to begin its reply.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The time limit on one response's body, since a link can die silently. The download then resumes by a range request.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// The time limit on one response's body from a server that ignores range requests, and so cannot resume.
const UNRESUMABLE_BODY_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

pub enum Place {
    Folder(PathBuf),
    Web { agent: ureq::Agent, address: Address, body_timeout: Cell<Duration> },
}

/// The certificate authorities to trust for `address`: the system's and the enrolment's. There are none without TLS.
pub fn roots(enrolment: &Enrolment, address: &Address) -> Result<Vec<CertificateDer<'static>>> {
    if !address.uses_tls {
        return Ok(Vec::new());
    }
    let enrolled =
        enrolment.certificates.as_ref().map(|pem| tls::certificates(pem.as_bytes(), "`certificates`"));
    Ok([tls::roots(None)?, enrolled.transpose()?.unwrap_or_default()].concat())
}

/// The error for a file that the publication lacks.
fn missing(path: &str) -> Error {
    error!(Input, "`{path}` is missing")
        .hint("check the address; if the folder is still being copied, the next look gets it")
}

impl Place {
    /// The place that `url` names: a web server if it has a scheme, and otherwise a folder.
    pub fn new(url: &str, enrolment: &Enrolment) -> Result<Self> {
        if !url.contains("://") {
            return Ok(Self::Folder(url.into()));
        }
        let address = Address::parse(url, look_up)?;
        ensure!(!address.is_mqtt, Usage, "a board pulls from http://, https:// or a folder");
        let settings =
            ureq::Agent::config_builder().tls_config(tls::for_http(Some(&roots(enrolment, &address)?)));
        let settings =
            settings.timeout_connect(Some(RESPONSE_TIMEOUT)).timeout_recv_response(Some(RESPONSE_TIMEOUT));
        let agent = settings.http_status_as_error(false).user_agent("jrun").build().into();
        Ok(Self::Web { agent, address, body_timeout: BODY_TIMEOUT.into() })
    }

    /// Its name for messages, which holds no secret.
    pub fn name(&self) -> String {
        match self {
            Self::Folder(path) => path.display().to_string(),
            Self::Web { address, .. } => address.origin(),
        }
    }

    /// Opens the file at `path` from `offset` on, and gives the reader with the offset at which it really starts.
    /// That is 0 if the server ignores range requests. An error that is worth a retry is `Unavailable`.
    pub fn open(&self, path: &str, offset: u64) -> Result<(Box<dyn Read>, u64)> {
        let (agent, address, body_timeout) = match self {
            Self::Web { agent, address, body_timeout } => (agent, address, body_timeout),
            Self::Folder(folder) if !folder.join(path).exists() => return Err(missing(path)),
            Self::Folder(folder) => {
                let mut file = fs_err::File::open(folder.join(path))?;
                return Ok(file.seek(SeekFrom::Start(offset)).map(|_| (Box::new(file) as _, offset))?);
            }
        };
        // The query may hold a storage bucket's access key, so it is kept after the file's path.
        let (folder, query) = address.path.split_at(address.path.find('?').unwrap_or(address.path.len()));
        let mut request =
            agent.get(format!("{}{}/{path}{query}", address.origin(), folder.trim_end_matches('/')));
        let headers = [
            ("Authorization", address.basic_login()),
            ("Range", (offset > 0).then(|| format!("bytes={offset}-"))),
            ("Cache-Control", (!path.contains('/')).then(|| "no-cache".into())),
        ];
        for (name, value) in headers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            request = request.header(name, value);
        }
        let response = request.config().timeout_recv_body(Some(body_timeout.get())).build().call();
        let response = response.map_err(|cause| {
            tls::explained(error!(Unavailable, "{}", address.hidden_in(&cause.to_string())))
        })?;
        let start = match response.status().as_u16() {
            200 => 0,
            206 => offset,
            404 => return Err(missing(path)),
            // The file is shorter than it should be, which its hash will show.
            416 => return Ok((Box::new(std::io::empty()), offset)),
            408 | 429 | 500.. => {
                return Err(error!(Unavailable, "the server answers with {}", response.status()));
            }
            _ => {
                return Err(error!(Input, "the server answers with {} for `{path}`", response.status())
                    .hint("check the address and its login"));
            }
        };
        if start < offset {
            body_timeout.set(UNRESUMABLE_BODY_TIMEOUT);
        }
        Ok((Box::new(response.into_body().into_reader()), start))
    }
}
