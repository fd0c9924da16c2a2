//! A reel is a ring buffer of a source's last seconds, from which clips are cut.
//!
//! A reel holds the source's own compressed packets where it can, so that nothing has to be encoded.
//! Otherwise it holds frames as JPEGs.

mod clip;
mod packets;

use std::collections::VecDeque;
use std::io::PipeReader;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use report::{Result, locked};

use super::buffer::FrameBuffer;
use super::clock;
pub use clip::Clip;
use clip::{Packet, Track};

/// The most bytes that a reel or a clip holds.
const MOST_BYTES: usize = 128 << 20;
/// The least time between two JPEGs in a reel, which gives about ten a second.
const JPEG_INTERVAL: Duration = Duration::from_millis(95);
/// How many of a file's packets may be read ahead of the frame that was taken last.
const MOST_AHEAD: usize = 600;
/// If no frame is taken for this long, [`MOST_AHEAD`] is lifted, since the decoder may be waiting for the reel.
const STALL: Duration = Duration::from_secs(30);

/// A clip whose last packets are still to come.
struct PendingClip {
    clip: Clip,
    /// The moment at which the clip ends.
    end: Duration,
    /// Is called with the clip once it is complete.
    done: Box<dyn FnOnce(Clip) + Send>,
}

/// The packets of a reel, and the clips that wait for more of them.
#[derive(Default)]
struct State {
    track: Arc<Track>,
    /// The packets in decoding order. The first is a key frame.
    packets: VecDeque<Arc<Packet>>,
    /// The total size of `packets`.
    bytes: usize,
    /// The moment of the frame that was taken last.
    now: Duration,
    pending_clips: Vec<PendingClip>,
    /// Whether [`MOST_AHEAD`] has been lifted.
    reads_unbounded: bool,
}

impl State {
    /// Appends `packet`, completes the clips that have ended, and drops the packets that are older than `span`.
    fn add(&mut self, packet: Packet, span: Duration) {
        if self.packets.is_empty() && !packet.is_key {
            return;
        }
        let packet = Arc::new(packet);
        let is_whole = |cut: &mut PendingClip| packet.moment > cut.end || cut.clip.bytes() > MOST_BYTES;
        self.pending_clips.extract_if(.., is_whole).for_each(|cut| (cut.done)(cut.clip));
        self.pending_clips.iter_mut().for_each(|cut| cut.clip.add(&self.track, packet.clone()));
        self.bytes += packet.bytes.len();
        self.packets.push_back(packet);
        let mut outdated = self.key_before(self.now.saturating_sub(span));
        if self.bytes > MOST_BYTES {
            let later_key = self.packets.iter().skip(1).position(|packet| packet.is_key);
            outdated = outdated.max(later_key.map_or(self.packets.len(), |place| place + 1));
        }
        self.bytes -= self.packets.drain(..outdated).map(|packet| packet.bytes.len()).sum::<usize>();
    }

    /// The index of the last key frame at or before `moment`; 0, the oldest key frame, if there is none.
    fn key_before(&self, moment: Duration) -> usize {
        self.packets.iter().rposition(|packet| packet.is_key && packet.moment <= moment).unwrap_or(0)
    }
}

/// When a source ends, each pending clip is handed over with the packets that it has so far.
impl Drop for State {
    fn drop(&mut self) {
        self.pending_clips.drain(..).for_each(|cut| (cut.done)(cut.clip));
    }
}

/// A ring buffer of a source's recent video. Clones share it, and a source that is reopened gets a new one.
#[derive(Clone)]
pub struct Reel {
    /// The state, and the condition variable that wakes the packet reader when it may read further ahead.
    shared: Arc<(Mutex<State>, Condvar)>,
    /// How much past video the reel keeps.
    span: Duration,
    /// Whether the reel gets the source's own packets. If not, it encodes JPEGs.
    has_packets: bool,
}

impl Reel {
    /// A reel that keeps the last `span` of the Matroska stream in `pipe`.
    /// Without a pipe, it keeps JPEGs of the frames that [`Self::advance`] is given.
    /// With `is_live`, packets are timed by their arrival, and not by their timestamps.
    pub(super) fn new(span: Duration, pipe: Option<PipeReader>, is_live: bool) -> Self {
        let reel = Self { shared: Arc::default(), span, has_packets: pipe.is_some() };
        if let Some(pipe) = pipe {
            let for_reader = reel.clone();
            std::thread::spawn(move || {
                packets::read(pipe, |track, packet| for_reader.add_packet(track, packet, is_live))
            });
        }
        reel
    }

    /// Adds a packet from the source. A live source's packet is timed by its arrival.
    /// A file's packet first waits while the reel is more than [`MOST_AHEAD`] packets ahead of the frames taken.
    fn add_packet(&self, track: &Arc<Track>, mut packet: Packet, is_live: bool) {
        let (state, changed) = &*self.shared;
        let mut state = locked(state);
        if is_live {
            packet.moment = clock::since_start();
        } else {
            let is_far_ahead = |state: &mut State| {
                let buffered = state.packets.iter().rev().nth(MOST_AHEAD);
                !state.reads_unbounded && buffered.is_some_and(|buffered| buffered.moment > state.now)
            };
            let waited;
            (state, waited) = changed
                .wait_timeout_while(state, STALL, is_far_ahead)
                .unwrap_or_else(PoisonError::into_inner);
            state.reads_unbounded |= waited.timed_out();
        }
        state.track = track.clone();
        state.add(packet, self.span);
    }

    /// Records that the frame of this `moment` has been taken. A reel of JPEGs stores `pixels` too, if one is due.
    pub(super) fn advance(&self, moment: Duration, pixels: &FrameBuffer) -> Result<()> {
        let mut state = locked(&self.shared.0);
        state.now = moment;
        self.shared.1.notify_all();
        if !self.has_packets && state.packets.back().is_none_or(|last| moment >= last.moment + JPEG_INTERVAL)
        {
            state.track = Arc::new(Track::of_jpegs(pixels.size()));
            let packet = Packet {
                moment,
                ticks: moment.as_millis() as i64,
                is_key: true,
                bytes: pixels.to_rgb().jpeg()?,
            };
            state.add(packet, self.span);
        }
        Ok(())
    }

    /// Records that no more frames will be taken, so that the packet reader no longer waits for them.
    pub(super) fn close(&self) {
        locked(&self.shared.0).reads_unbounded = true;
        self.shared.1.notify_all();
    }

    /// Calls `done` with the clip of these `moments`, once the last has passed or the source has ended.
    /// The clip starts at a key frame, and so may start earlier.
    pub fn cut(&self, moments: Range<Duration>, done: impl FnOnce(Clip) + Send + 'static) {
        let mut state = locked(&self.shared.0);
        let mut clip = Clip::default();
        for packet in state.packets.range(state.key_before(moments.start)..) {
            if packet.moment > moments.end {
                return done(clip);
            }
            clip.add(&state.track, packet.clone());
        }
        state.pending_clips.push(PendingClip { clip, end: moments.end, done: Box::new(done) });
    }
}
