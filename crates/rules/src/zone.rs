//! Follows one track into and out of one zone.

use std::time::Duration;

use crate::geometry::signed_distance;
use crate::rule::{BAND, EventKind, Rule, Sighting};

/// A point this many pixels outside is on the border, which belongs to the zone.
const ON_BORDER: f64 = 1e-3;

/// A track's stay in a zone.
#[derive(Clone, Copy)]
struct Stay {
    first: Duration,
    last: Duration,
    has_dwelt: bool,
}

impl Stay {
    fn length(self) -> Duration {
        self.last.saturating_sub(self.first)
    }
}

/// One track's state with respect to one zone.
#[derive(Default)]
pub struct ZoneState {
    has_been_seen: bool,
    stay: Option<Stay>,
    /// Since when the object has been on the other side of the border.
    beyond_since: Option<Duration>,
}

/// An event, and for `Dwell` and `Leave` how long the stay has been.
pub type Change = (EventKind, Option<Duration>);

impl ZoneState {
    pub fn is_inside(&self) -> bool {
        self.stay.is_some()
    }

    /// Takes the object's box in the next frame, and gives its events. It can enter only if its class `is_wanted`.
    pub fn advance(&mut self, rule: &Rule, now: Sighting, is_wanted: bool) -> Vec<Change> {
        let depth = signed_distance(&rule.in_pixels(now.frame), now.anchor(rule.anchor)) + ON_BORDER;
        let [width, height] = now.sides();
        let is_first = !std::mem::replace(&mut self.has_been_seen, true);
        let is_beyond =
            if self.is_inside() { depth < -BAND * width.min(height) } else { depth >= 0.0 && is_wanted };
        self.beyond_since = is_beyond.then(|| self.beyond_since.unwrap_or(now.moment));
        if depth >= 0.0
            && let Some(stay) = &mut self.stay
        {
            stay.last = now.moment;
        }
        // A box jitters by less than its own size, so a longer move counts without the `wait`.
        let is_far = depth.abs() > width.max(height);
        let is_sure =
            |since: &mut Duration| is_first || is_far || now.moment.saturating_sub(*since) >= rule.wait;
        let mut changes = Vec::new();
        if let Some(since) = self.beyond_since.take_if(is_sure) {
            match self.stay.take() {
                Some(stay) => changes.push((EventKind::Leave, Some(stay.length()))),
                None => {
                    changes.push((EventKind::Enter, None));
                    self.stay = Some(Stay { first: since, last: now.moment, has_dwelt: false });
                }
            }
        }
        if let Some((stay, dwell)) = self.stay.as_mut().zip(rule.dwell)
            && stay.length() >= dwell
            && !stay.has_dwelt
        {
            stay.has_dwelt = true;
            changes.push((EventKind::Dwell, Some(stay.length())));
        }
        changes
    }

    /// The event of a track that has vanished, if it was inside.
    pub fn vanish(&mut self) -> Option<Change> {
        self.stay.take().map(|stay| (EventKind::Leave, Some(stay.length())))
    }

    /// The event of a track that was on its way out when the frames ended.
    pub fn cut_off(&mut self) -> Option<Change> {
        self.beyond_since.and_then(|_| self.vanish())
    }
}
