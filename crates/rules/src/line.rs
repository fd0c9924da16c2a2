//! Follows one track across one line.
//!
//! A crossing counts only once the object is clear of the line and has stayed on the other side.
//! So an object that waits on the line, or whose box flickers, counts once at most.
//! The object must also have passed between the line's ends. Its position is its anchor, one point of its box.

use std::time::Duration;

use crate::geometry::{Point, crossing, normal, offset};
use crate::rule::{BAND, Ending, Rule, Sighting};

/// How near the frame's edge a line must be, as a fraction of the frame, for a crossing to be inferred.
/// An object can cross such a line just before its track starts, or just after its track ends.
const NEAR_EDGE: f64 = 0.1;

/// One track's state with respect to one line.
pub struct LineState {
    /// Whether the object counts as being on the line's "in" side.
    is_in: bool,
    last: Sighting,
    /// The net number of passes between the line's ends since `is_in` was set. An inward pass counts as +1.
    passes: i32,
    /// Since when the object has been clear of the line on the other side; `None` if it is not.
    beyond_since: Option<Duration>,
    /// Whether the object has been clear on the other side and come back, since `is_in` was set.
    has_flickered: bool,
    /// The object's greatest distance from the line since `is_in` was set, in pixels.
    furthest: f64,
    /// The object's first distance from the line, if it seems to have crossed just before it was first detected.
    /// That crossing counts only once the object has moved further away.
    found_at: Option<f64>,
}

/// The two ends of the line `rule`, in the pixels of the frame of `sighting`.
fn segment(rule: &Rule, sighting: &Sighting) -> [Point; 2] {
    let points = rule.in_pixels(sighting.frame);
    [points[0], points[1]]
}

/// Whether the line lies close to a frame edge that the box touches, between that edge and the object's anchor.
/// An object that comes in or goes out by that edge must then cross the line.
fn line_is_between_edge_and_anchor(rule: &Rule, sighting: &Sighting) -> bool {
    let anchor = sighting.anchor(rule.anchor);
    sighting.edges().any(|(axis, edge)| {
        let mut on_edge = anchor;
        on_edge[axis] = edge;
        crossing(segment(rule, sighting), [on_edge, anchor])
            .is_some_and(|point| (point[axis] - edge).abs() <= NEAR_EDGE * sighting.frame[axis])
    })
}

/// Where an object is relative to a line, in pixels.
struct Position {
    /// The signed distance of its anchor from the line; positive on the "in" side.
    offset: f64,
    /// The size of its box at a right angle to the line.
    extent: f64,
    /// The hysteresis: the distance from which it counts as clear of the line.
    band: f64,
}

impl Position {
    /// The position of the box in `sighting` relative to the line `rule`.
    fn of(rule: &Rule, sighting: &Sighting) -> Self {
        let line = segment(rule, sighting);
        let anchor = sighting.anchor(rule.anchor);
        let offset = offset(line, anchor);
        let away = normal(line).map(|part| part * offset.signum());
        let extent = (0..2).map(|axis| sighting.sides()[axis] * away[axis].abs()).sum::<f64>();
        // A line near the frame's edge leaves little room beyond it, so the band is at most half of that room.
        let to_edge = |axis: usize| {
            let ahead = if away[axis] > 0.0 { sighting.frame[axis] - anchor[axis] } else { anchor[axis] };
            ahead / away[axis].abs()
        };
        let room = offset.abs() + to_edge(0).min(to_edge(1));
        Self { offset, extent, band: (BAND * extent).min(room / 2.0) }
    }

    /// Whether the anchor is on the line's "in" side, which includes the line itself.
    fn is_in(&self) -> bool {
        self.offset >= 0.0
    }
}

impl LineState {
    /// The state of a track that starts with the sighting `first`.
    /// If the object seems to have just crossed the line from the frame's edge, it starts with that crossing pending.
    pub fn new(rule: &Rule, first: Sighting) -> Self {
        let position = Position::of(rule, &first);
        let distance = position.offset.abs();
        let mut state = Self {
            is_in: position.is_in(),
            last: first,
            passes: 0,
            beyond_since: None,
            has_flickered: false,
            furthest: distance,
            found_at: None,
        };
        if line_is_between_edge_and_anchor(rule, &first) {
            state.is_in = !position.is_in();
            state.passes = if position.is_in() { 1 } else { -1 };
            state.found_at = Some(distance);
        }
        state
    }

    /// Takes the object's box in the next frame. If that confirms a crossing, gives whether the crossing was inward.
    pub fn advance(&mut self, rule: &Rule, now: Sighting) -> Option<bool> {
        let before = std::mem::replace(&mut self.last, now);
        let [earlier, position] = [&before, &now].map(|sighting| Position::of(rule, sighting));
        if earlier.is_in() != position.is_in() && self.found_at.take().is_some() {
            // The object was first seen on its way out of the frame, so it had not crossed before.
            self.is_in = earlier.is_in();
            self.passes = 0;
        }
        if crossing(segment(rule, &now), [before.anchor(rule.anchor), now.anchor(rule.anchor)]).is_some() {
            self.passes += if position.is_in() { 1 } else { -1 };
        }
        let distance = position.offset.abs();
        self.furthest = self.furthest.max(distance);
        if position.is_in() == self.is_in || distance < self.found_at.unwrap_or(0.0) + position.band {
            let was_beyond = self.beyond_since.take().is_some();
            self.has_flickered |= was_beyond && position.is_in() == self.is_in;
            return None;
        }
        let beyond_since = *self.beyond_since.get_or_insert(now.moment);
        let has_stayed = now.moment.saturating_sub(beyond_since) >= rule.wait;
        // A box jitters by less than its own size, so a longer move counts without the `wait`.
        let is_far = distance > self.found_at.unwrap_or(0.0) + position.extent.max(earlier.extent);
        if has_stayed || is_far { self.change_sides(distance) } else { None }
    }

    /// Moves the object to the other side, where it is `distance` pixels from the line.
    /// Gives whether the crossing was inward; `None` if the object went round an end of the line.
    fn change_sides(&mut self, distance: f64) -> Option<bool> {
        let is_in = !self.is_in;
        let has_passed = self.passes != 0 && (self.passes > 0) == is_in;
        *self = Self {
            is_in,
            last: self.last,
            passes: 0,
            beyond_since: None,
            has_flickered: false,
            furthest: distance,
            found_at: None,
        };
        has_passed.then_some(is_in)
    }

    /// Ends the track. If the object was just crossing the line, gives whether that crossing was inward.
    pub fn end(mut self, rule: &Rule, ending: Ending) -> Option<bool> {
        let position = Position::of(rule, &self.last);
        let distance = position.offset.abs();
        let has_vanished = ending == Ending::Vanished;
        if position.is_in() != self.is_in {
            // A person who goes through a door vanishes just behind the line, so a third of the band is enough.
            let is_clear = has_vanished && self.found_at.is_none() && distance >= position.band / 3.0;
            let is_sure = !self.has_flickered && (is_clear || self.beyond_since.is_some());
            return if is_sure { self.change_sides(distance) } else { None };
        }
        // An object that vanished on its way to a line at the frame's edge has crossed that line unseen.
        let was_approaching = distance < self.furthest - position.band;
        let has_crossed =
            has_vanished && was_approaching && line_is_between_edge_and_anchor(rule, &self.last);
        has_crossed.then_some(!self.is_in)
    }
}
