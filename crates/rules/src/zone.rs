//! Follows one track into and out of one zone.

use std::time::Duration;

use crate::geometry::signed_distance;
use crate::rule::{BAND, EventKind, Rule, Sighting};

/// A point up to this many pixels outside counts as on the border, and the border belongs to the zone.
const ON_BORDER: f64 = 1e-3;

/// A track's stay in a zone.
#[derive(Clone, Copy)]
struct Stay {
    /// When the object came into the zone.
    first: Duration,
    /// When the object was last seen inside the zone.
    last: Duration,
    /// Whether this stay has had its `Dwell` event.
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
    /// The current stay; `None` while the object counts as outside.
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

    /// Takes the object's box in the next frame, and gives the resulting events.
    /// `is_wanted` says whether the rule applies to the object's class. If not, the object can leave but not enter.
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

    /// Ends the stay of an object that has vanished, and gives its `Leave` event; `None` if it was outside.
    pub fn vanish(&mut self) -> Option<Change> {
        self.stay.take().map(|stay| (EventKind::Leave, Some(stay.length())))
    }

    /// The `Leave` event of an object that was past the border, but still within the `wait`, when the video ended.
    pub fn cut_off(&mut self) -> Option<Change> {
        if self.beyond_since.is_some() { self.vanish() } else { None }
    }
}
