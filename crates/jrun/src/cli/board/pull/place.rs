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
const PATIENCE: Duration = Duration::from_secs(30);
/// A download is begun anew from where it stands after so long, since a link can die without a word.
const STRETCH: Duration = Duration::from_secs(120);
/// The same for a server that can only begin a file from its start.
const WHOLE: Duration = Duration::from_secs(6 * 3600);

pub enum Place {
    Folder(PathBuf),
    Web { agent: ureq::Agent, address: Address, stretch: Cell<Duration> },
}

/// The authorities that the board trusts, if `address` needs any.
pub fn roots(enrolment: &Enrolment, address: &Address) -> Result<Vec<CertificateDer<'static>>> {
    if !address.uses_tls {
        return Ok(Vec::new());
    }
    let own = enrolment.certificates.as_ref().map(|pem| tls::certificates(pem.as_bytes(), "`certificates`"));
    Ok([tls::roots(None)?, own.transpose()?.unwrap_or_default()].concat())
}

fn missing(path: &str) -> Error {
    error!(Input, "`{path}` is missing")
        .hint("check the address; if the folder is still being copied, the next look gets it")
}

impl Place {
    pub fn new(url: &str, enrolment: &Enrolment) -> Result<Self> {
        if !url.contains("://") {
            return Ok(Self::Folder(url.into()));
        }
        let address = Address::parse(url, look_up)?;
        ensure!(!address.is_mqtt, Usage, "a board pulls from http://, https:// or a folder");
        let settings =
            ureq::Agent::config_builder().tls_config(tls::for_http(Some(&roots(enrolment, &address)?)));
        let settings = settings.timeout_connect(Some(PATIENCE)).timeout_recv_response(Some(PATIENCE));
        let agent = settings.http_status_as_error(false).user_agent("jrun").build().into();
        Ok(Self::Web { agent, address, stretch: STRETCH.into() })
    }

    /// Its name for messages, which holds no secret.
    pub fn name(&self) -> String {
        match self {
            Self::Folder(path) => path.display().to_string(),
            Self::Web { address, .. } => address.origin(),
        }
    }

    /// The file at `path` from `offset` on, or from its start; and the offset that it was. An error that may
    /// pass by itself is `Unavailable`.
    pub fn open(&self, path: &str, offset: u64) -> Result<(Box<dyn Read>, u64)> {
        let (agent, address, stretch) = match self {
            Self::Web { agent, address, stretch } => (agent, address, stretch),
            Self::Folder(folder) if !folder.join(path).exists() => return Err(missing(path)),
            Self::Folder(folder) => {
                let mut file = fs_err::File::open(folder.join(path))?;
                return Ok(file.seek(SeekFrom::Start(offset)).map(|_| (Box::new(file) as _, offset))?);
            }
        };
        // A bucket's key stands in the query.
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
        let response = request.config().timeout_recv_body(Some(stretch.get())).build().call();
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
            stretch.set(WHOLE);
        }
        Ok((Box::new(response.into_body().into_reader()), start))
    }
}
