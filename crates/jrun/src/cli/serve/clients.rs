//! The open connections. A slow one holds no thread, and is closed when connections or memory run out.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::body::Bytes;
use report::locked;
use tokio::task::AbortHandle;

const MOST_CONNECTIONS: usize = 256;
/// An upload or a download that has taken this long is closed if others need its memory.
const SLOW: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Activity {
    /// Since when we have waited for the client; `None` while it waits for us.
    since: Option<Instant>,
    /// The bytes of its request that we hold.
    upload_bytes: usize,
}

/// One connection.
pub struct Client {
    activity: Mutex<Activity>,
    /// The bytes of responses that it has not taken yet.
    unread: AtomicUsize,
}

/// A response's body, which counts against its client until the connection lets go of it.
struct Unread(Bytes, Arc<Client>);

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.1.unread.fetch_sub(self.0.len(), Relaxed);
    }
}

impl Client {
    pub fn new() -> Self {
        Self {
            activity: Mutex::new(Activity { since: Some(Instant::now()), upload_bytes: 0 }),
            unread: AtomicUsize::new(0),
        }
    }

    /// Starts the client's timeout, as we now wait for it to send a request or to read a response.
    pub fn their_turn(&self) {
        *locked(&self.activity) = Activity { since: Some(Instant::now()), upload_bytes: 0 };
    }

    /// Stops the client's timeout, as it now waits for us.
    pub fn our_turn(&self) {
        locked(&self.activity).since = None;
    }

    /// How long we have been waiting for the client; `None` while it waits for us.
    fn waited(&self) -> Option<Duration> {
        locked(&self.activity).since.map(|since| since.elapsed())
    }

    fn upload_bytes(&self) -> usize {
        locked(&self.activity).upload_bytes
    }
}

/// Every connection, and the task that serves it.
#[derive(Default)]
pub struct Clients(Mutex<Vec<(Arc<Client>, AbortHandle)>>);

impl Clients {
    /// Adds a connection. With too many, the one that has kept us waiting longest is closed.
    pub fn add(&self, client: Arc<Client>, task: AbortHandle) {
        let mut all = locked(&self.0);
        all.retain(|(_, task)| !task.is_finished());
        all.push((client, task));
        if all.len() > MOST_CONNECTIONS {
            let slowest = (0..all.len()).max_by_key(|&index| all[index].0.waited()).unwrap_or(0);
            all.swap_remove(slowest).1.abort();
        }
    }

    /// Closes the connections that have kept us waiting for longer than `limit`.
    pub fn sweep(&self, limit: Duration) {
        self.close(|client| client.waited() > Some(limit));
    }

    /// Reserves `more` bytes for the upload of `client`, and gives whether all uploads still fit in `budget`.
    /// If they do not fit, other clients' slow uploads are closed first to make room.
    pub fn reserve(&self, client: &Client, more: usize, budget: usize) -> bool {
        let fits = || {
            let all = locked(&self.0);
            let open = all.iter().filter(|(_, task)| !task.is_finished());
            let total: usize = open.map(|(client, _)| client.upload_bytes()).sum();
            total + more <= budget
        };
        if !fits() {
            self.close(|other| {
                !std::ptr::eq(other, client) && other.upload_bytes() > 0 && other.waited() > Some(SLOW)
            });
        }
        let granted = fits();
        if granted {
            locked(&client.activity).upload_bytes += more;
        }
        granted
    }

    /// Gives `body` back, counted against `client` until it has been sent.
    /// `None` if unread responses would exceed `budget`, even after slow readers have been closed to make room.
    /// If nothing else is unread, a body of any size fits.
    pub fn hold(&self, client: &Arc<Client>, body: Bytes, budget: usize) -> Option<Bytes> {
        let unread = |client: &Client| client.unread.load(Relaxed);
        let fits = || {
            let total: usize = locked(&self.0).iter().map(|(client, _)| unread(client)).sum();
            total == 0 || total + body.len() <= budget
        };
        if !fits() {
            self.close(|other| unread(other) > 0 && other.waited() > Some(SLOW));
        }
        fits().then(|| {
            client.unread.fetch_add(body.len(), Relaxed);
            Bytes::from_owner(Unread(body, client.clone()))
        })
    }

    /// Closes each connection for which `unwanted` is true.
    fn close(&self, unwanted: impl Fn(&Client) -> bool) {
        locked(&self.0).extract_if(.., |(client, _)| unwanted(client)).for_each(|(_, task)| task.abort());
    }
}
