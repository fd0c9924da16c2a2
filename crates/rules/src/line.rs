//! Follows one track across one line.
//!
//! A crossing counts once the object is clear of the line and has stayed there, so one that waits on the line, or
//! whose box flickers, counts once at most. It must have passed between the line's ends.

use std::time::Duration;

use crate::geometry::{Point, crossing, normal, offset};
use crate::rule::{BAND, Ending, Rule, Sighting};

/// A line within this share of the frame from an edge may be passed before an object is found, or after it is lost.
const NEAR_EDGE: f64 = 0.1;

pub struct Passage {
    /// Whether the object counts as being on the line's "in" side.
    is_in: bool,
    last: Sighting,
    /// Its passes between the line's ends since that was settled: those inward, less those outward.
    passes: i32,
    /// Since when it has been clear of the line on the other side.
    beyond_since: Option<Duration>,
    /// Whether it has been there and come back since its side was settled.
    has_flickered: bool,
    /// The furthest that it has been from the line since its side was settled.
    furthest: f64,
    /// If it seems to have crossed before it was found, its distance then. It must move further away.
    found_at: Option<f64>,
}

fn segment(rule: &Rule, sighting: &Sighting) -> [Point; 2] {
    let points = rule.in_pixels(sighting.frame);
    [points[0], points[1]]
}

/// Whether the line lies close to an edge that the box touches, between that edge and the object's anchor.
fn is_between_edge_and(rule: &Rule, sighting: &Sighting) -> bool {
    let anchor = sighting.anchor(rule.anchor);
    sighting.edges().any(|(axis, edge)| {
        let mut on_edge = anchor;
        on_edge[axis] = edge;
        crossing(segment(rule, sighting), [on_edge, anchor])
            .is_some_and(|point| (point[axis] - edge).abs() <= NEAR_EDGE * sighting.frame[axis])
    })
}

/// The object's offset from a line, its own size across that line, and how far from it is clear of it.
struct Position {
    offset: f64,
    extent: f64,
    band: f64,
}

impl Position {
    fn of(rule: &Rule, sighting: &Sighting) -> Self {
        let line = segment(rule, sighting);
        let anchor = sighting.anchor(rule.anchor);
        let offset = offset(line, anchor);
        let away = normal(line).map(|part| part * offset.signum());
        let extent = (0..2).map(|axis| sighting.sides()[axis] * away[axis].abs()).sum::<f64>();
        // Beside a line near the frame's edge, there is no room for the usual band.
        let to_edge = |axis: usize| {
            let ahead = if away[axis] > 0.0 { sighting.frame[axis] - anchor[axis] } else { anchor[axis] };
            ahead / away[axis].abs()
        };
        let room = offset.abs() + to_edge(0).min(to_edge(1));
        Self { offset, extent, band: (BAND * extent).min(room / 2.0) }
    }

    fn is_in(&self) -> bool {
        self.offset >= 0.0
    }
}

impl Passage {
    pub fn new(rule: &Rule, first: Sighting) -> Self {
        let position = Position::of(rule, &first);
        let distance = position.offset.abs();
        let mut passage = Self {
            is_in: position.is_in(),
            last: first,
            passes: 0,
            beyond_since: None,
            has_flickered: false,
            furthest: distance,
            found_at: None,
        };
        if is_between_edge_and(rule, &first) {
            passage.is_in = !position.is_in();
            passage.passes = if position.is_in() { 1 } else { -1 };
            passage.found_at = Some(distance);
        }
        passage
    }

    /// Takes the next sighting. Gives a crossing that is now sure, as whether it went in.
    pub fn advance(&mut self, rule: &Rule, now: Sighting) -> Option<bool> {
        let before = std::mem::replace(&mut self.last, now);
        let [earlier, position] = [&before, &now].map(|sighting| Position::of(rule, sighting));
        if earlier.is_in() != position.is_in() && self.found_at.take().is_some() {
            // It was on its way out, and not in.
            self.is_in = earlier.is_in();
            self.passes = 0;
        }
        if crossing(segment(rule, &now), [before.anchor(rule.anchor), now.anchor(rule.anchor)]).is_some() {
            self.passes += if position.is_in() { 1 } else { -1 };
        }
        let distance = position.offset.abs();
        self.furthest = self.furthest.max(distance);
        if position.is_in() == self.is_in || distance < self.found_at.unwrap_or(0.0) + position.band {
            self.has_flickered |= self.beyond_since.take().is_some() && position.is_in() == self.is_in;
            return None;
        }
        let has_stayed = now.moment.saturating_sub(*self.beyond_since.get_or_insert(now.moment)) >= rule.wait;
        // No flicker takes a box further than its own size.
        let is_far = distance > self.found_at.unwrap_or(0.0) + position.extent.max(earlier.extent);
        (has_stayed || is_far).then(|| self.change_sides(distance)).flatten()
    }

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

    /// Gives the crossing that the track was making when it ended.
    pub fn end(mut self, rule: &Rule, ending: Ending) -> Option<bool> {
        let position = Position::of(rule, &self.last);
        let distance = position.offset.abs();
        let has_vanished = ending == Ending::Vanished;
        if position.is_in() != self.is_in {
            // People vanish just behind a door.
            let is_clear = has_vanished && self.found_at.is_none() && distance >= position.band / 3.0;
            let is_sure = !self.has_flickered && (is_clear || self.beyond_since.is_some());
            return is_sure.then(|| self.change_sides(distance)).flatten();
        }
        let was_approaching = distance < self.furthest - position.band;
        (has_vanished && was_approaching && is_between_edge_and(rule, &self.last)).then_some(!self.is_in)
    }
}
