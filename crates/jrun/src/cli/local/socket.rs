//! A model's Unix socket. One process listens at a time, and another takes over by renaming its own socket over it.

use std::fs::{DirBuilder, File, Permissions};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use report::{Result, error};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};

use super::client;
use super::connection::CLIENT_TIMEOUT;
use super::request::VERSION;
use crate::cli::live_model::LiveModel;
use crate::cli::output::identity;

const NAME: &str = "socket";
const MOST_CLIENTS: usize = 256;
/// How long [`Socket::accept`] waits.
pub const TICK: Duration = Duration::from_millis(100);

/// Makes `folder`, for this user alone, and opens the file `name` in it.
pub fn private_file(folder: &Path, name: &str) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|cause| {
        error!(Unavailable, "cannot make `{}`: {cause}", folder.display())
            .hint("run as the user who pushed the model")
    })?;
    fs_err::set_permissions(folder, Permissions::from_mode(0o700))?;
    Ok(fs_err::OpenOptions::new().create(true).append(true).open(folder.join(name))?.into())
}

/// Creates a socket, and calls `work` with it and the address of `name` in `folder`.
/// A socket's path is limited to about 100 bytes, so the address goes through `/proc/self/fd`.
fn with_address(
    folder: &Path,
    name: &str,
    work: impl FnOnce(&OwnedFd, &SocketAddrUnix) -> rustix::io::Result<()>,
) -> std::io::Result<OwnedFd> {
    let folder = File::open(folder)?;
    let address = SocketAddrUnix::new(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))?;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    Ok(work(&socket, &address).map(|()| socket)?)
}

/// Whether a runner answers at the socket in `folder`.
pub fn answers(folder: &Path) -> bool {
    let ask = |socket: &OwnedFd, address: &SocketAddrUnix| {
        [Timeout::Send, Timeout::Recv]
            .into_iter()
            .try_for_each(|way| set_socket_timeout(socket, way, Some(CLIENT_TIMEOUT / 3)))?;
        net::connect(socket, address)?;
        net::send(socket, format!("version={VERSION}&call=describe").as_bytes(), SendFlags::NOSIGNAL)?;
        let (read, _) = net::recv(socket, &mut [0; 64][..], RecvFlags::empty())?;
        if read > 0 { Ok(()) } else { Err(rustix::io::Errno::PIPE) }
    };
    with_address(folder, NAME, ask).is_ok()
}

/// The listening side. Dropping it lets running calls end, after which the clients connect to the next runner.
pub struct Socket {
    path: PathBuf,
    /// The device and inode of our socket's file.
    identity: Option<(u64, u64)>,
    listener: OwnedFd,
    clients: Vec<Weak<OwnedFd>>,
}

impl Socket {
    /// Listens at the socket in `folder`, in place of any other runner. [`private_file`] must have made the folder.
    pub fn take(folder: &Path) -> Result<Self> {
        let temporary = format!("{NAME}.{}", std::process::id());
        let path = folder.join(NAME);
        drop(std::fs::remove_file(folder.join(&temporary)));
        let listener = with_address(folder, &temporary, |socket, address| {
            net::bind(socket, address)?;
            net::listen(socket, 128)?;
            set_socket_timeout(socket, Timeout::Recv, Some(TICK))
        })
        .map_err(|cause| error!(Unavailable, "cannot make the socket `{}`: {cause}", path.display()))?;
        let temporary = folder.join(temporary);
        fs_err::set_permissions(&temporary, Permissions::from_mode(0o600))?;
        let identity = identity(&temporary);
        fs_err::rename(temporary, &path)?;
        Ok(Self { path, identity, listener, clients: Vec::new() })
    }

    /// Whether the socket's file is still ours, and has not been replaced by another runner's.
    pub fn is_own(&self) -> bool {
        identity(&self.path) == self.identity
    }

    /// Forgets the clients that have left, and gives whether any remain.
    pub fn has_clients(&mut self) -> bool {
        self.clients.retain(|client| client.strong_count() > 0);
        !self.clients.is_empty()
    }

    /// Waits a [`TICK`] for a client, and gives it a thread of its own. Gives whether one came.
    pub fn accept(&mut self, live_model: &Arc<LiveModel>) -> bool {
        let socket = match net::accept_with(&self.listener, SocketFlags::CLOEXEC) {
            Ok(socket) => Arc::new(socket),
            Err(rustix::io::Errno::AGAIN) => return false,
            // Descriptors have run out.
            Err(_) => {
                std::thread::sleep(TICK);
                return false;
            }
        };
        let is_full = self.has_clients() && self.clients.len() >= MOST_CLIENTS;
        let limits = [(Timeout::Recv, is_full.then_some(TICK)), (Timeout::Send, Some(CLIENT_TIMEOUT))];
        if limits.into_iter().any(|(way, limit)| set_socket_timeout(&socket, way, limit).is_err()) {
            return true;
        }
        if is_full {
            let full = error!(Unavailable, "the model has {MOST_CLIENTS} clients already")
                .hint("close sessions that are not used");
            let _ = net::recv(&socket, &mut [0; 64][..], RecvFlags::empty());
            let _ = net::send(&socket, client::refusal(&full).as_bytes(), SendFlags::NOSIGNAL);
            return true;
        }
        self.clients.push(Arc::downgrade(&socket));
        let live_model = live_model.clone();
        // With no thread to be had, the client sees its connection close.
        drop(std::thread::Builder::new().spawn(move || client::serve(&socket, &live_model)));
        true
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Requests that were sent already are still answered. A later one fails to send, so its client can retry it.
        let clients = self.clients.iter().filter_map(Weak::upgrade);
        clients.for_each(|client| _ = net::shutdown(&client, Shutdown::Read));
        let _ = net::shutdown(&self.listener, Shutdown::Read);
        let start = Instant::now();
        while self.has_clients() && start.elapsed() < CLIENT_TIMEOUT {
            std::thread::sleep(TICK / 10);
        }
    }
}
