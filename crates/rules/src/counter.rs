//! Turns the tracks of one source into events and counts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tasks::detect::Detection;
use vision::card::Size;

use crate::line::LineState;
use crate::rule::{Ending, EventKind, Rule, Sighting};
use crate::zone::{Change, ZoneState};

/// An object that has not been seen for this long counts as vanished.
const VANISHED: Duration = Duration::from_secs(3);
/// A new track whose IoU with a lost one is above this is taken to be the same object.
const SAME_OBJECT: f64 = 0.5;
/// The IoU that is needed at the frame's edge, where one object may come in just as another has gone out.
const SAME_OBJECT_AT_AN_EDGE: f64 = 0.8;

/// How often a line has been crossed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Crossings to the right, as seen by someone who walks from the line's first point to its second.
    #[serde(rename = "in")]
    pub inward: u64,
    /// Crossings in the opposite direction.
    #[serde(rename = "out")]
    pub outward: u64,
}

/// Something that a track has done.
#[derive(Clone, Debug)]
pub struct Event {
    /// What the track has done.
    pub kind: EventKind,
    /// The index of the line or zone in [`Counter::rules`].
    pub rule: usize,
    /// The class that the track has had most often.
    pub label: String,
    /// The track's last detection.
    pub detection: Detection,
    /// For a crossing, whether the object crossed the line inward; `None` for other events.
    pub is_inward: Option<bool>,
    /// For `Dwell` and `Leave`, how long the object has been inside the zone.
    pub stay: Option<Duration>,
}

/// One object's state with respect to one rule.
enum RuleState {
    Line(LineState),
    Zone(ZoneState),
}

/// A tracked object. It may outlast its track ID, if a new track starts where its old track was lost.
struct Object {
    /// The object's latest detection.
    detection: Detection,
    last: Sighting,
    /// Each class that the object has had, as (ID, label, frames), the most frequent first.
    /// The vote is needed because a detector may call one van a car in some frames and a truck in others.
    classes: Vec<(usize, String, u32)>,
    /// The object's state with respect to each rule, in the rules' order.
    states: Vec<RuleState>,
}

impl Object {
    /// An object that is seen for the `first` time. It has no class until [`Self::see`] is called.
    fn new(rules: &[Rule], first: Sighting) -> Self {
        let state = |rule: &Rule| {
            if rule.is_line() {
                RuleState::Line(LineState::new(rule, first))
            } else {
                RuleState::Zone(ZoneState::default())
            }
        };
        Self {
            detection: Detection::default(),
            last: first,
            classes: Vec::new(),
            states: rules.iter().map(state).collect(),
        }
    }

    /// Records the object's `detection` in this frame, and counts a vote for its class.
    fn see(&mut self, detection: &Detection, sighting: Sighting) {
        match self.classes.iter_mut().find(|(_, label, _)| *label == detection.label) {
            Some((.., votes)) => *votes = votes.saturating_add(1),
            None => self.classes.push((detection.id, detection.label.clone(), 1)),
        }
        self.classes.sort_by_key(|&(.., votes)| std::cmp::Reverse(votes));
        // A crop stage may skip a frame. Keep its last answer then, so that events still include one.
        let stages =
            if detection.stages.is_empty() { &self.detection.stages } else { &detection.stages }.clone();
        self.detection = detection.clone();
        self.detection.stages = stages;
        self.last = sighting;
    }

    /// Whether `rule` applies to the class that the object has had most often.
    fn is_wanted_by(&self, rule: &Rule) -> bool {
        let (id, label, _) = &self.classes[0];
        rule.takes(*id, label)
    }

    /// This object's event for the rule at index `rule`.
    fn event(&self, rule: usize, (kind, stay): Change) -> Event {
        let (_, label, _) = &self.classes[0];
        Event { kind, rule, label: label.clone(), detection: self.detection.clone(), is_inward: None, stay }
    }

    /// The event of crossing the line at index `rule` in the direction `is_inward`; `None` if there was no crossing.
    fn crossing(&self, rule: usize, is_inward: Option<bool>) -> Option<Event> {
        let has_crossed = is_inward.is_some();
        has_crossed.then(|| Event { is_inward, ..self.event(rule, (EventKind::Cross, None)) })
    }

    /// Applies each rule to the object's latest box, and adds the resulting events.
    fn advance(&mut self, rules: &[Rule], events: &mut Vec<Event>) {
        for (index, rule) in rules.iter().enumerate() {
            let is_wanted = self.is_wanted_by(rule);
            match &mut self.states[index] {
                RuleState::Line(line_state) => {
                    let is_inward = line_state.advance(rule, self.last);
                    if is_wanted {
                        events.extend(self.crossing(index, is_inward));
                    }
                }
                RuleState::Zone(zone_state) => {
                    let changes = zone_state.advance(rule, self.last, is_wanted);
                    events.extend(changes.into_iter().map(|change| self.event(index, change)));
                }
            }
        }
    }

    /// Ends the object's track, and adds the resulting events. Gives the indices of the zones that it is still inside.
    /// With `stays`, an object that was in sight in the last frame does not leave its zones.
    fn end(mut self, rules: &[Rule], ending: Ending, stays: bool, events: &mut Vec<Event>) -> Vec<usize> {
        let mut zones = Vec::new();
        for (index, (rule, state)) in rules.iter().zip(std::mem::take(&mut self.states)).enumerate() {
            match state {
                RuleState::Line(line_state) => {
                    if self.is_wanted_by(rule) {
                        events.extend(self.crossing(index, line_state.end(rule, ending)));
                    }
                }
                RuleState::Zone(mut zone_state) => {
                    let change = if stays && ending == Ending::CutOff {
                        zone_state.cut_off()
                    } else {
                        zone_state.vanish()
                    };
                    events.extend(change.map(|change| self.event(index, change)));
                    zones.extend(zone_state.is_inside().then_some(index));
                }
            }
        }
        zones
    }
}

/// Applies the lines and zones of one source to its tracked objects.
pub struct Counter {
    rules: Arc<[Rule]>,
    /// The tracked objects, by track ID.
    objects: BTreeMap<u64, Object>,
    /// For each zone's index, the number of objects that were inside the zone when the video ended.
    left_inside: HashMap<usize, usize>,
    /// The time and the size of the last frame.
    last_frame: Option<(Duration, Size)>,
    /// The crossings of each line, by its name.
    pub tallies: BTreeMap<String, Tally>,
}

impl Counter {
    /// A counter with no objects, whose counts are all zero.
    pub fn new(rules: Arc<[Rule]>) -> Self {
        Self {
            rules,
            objects: BTreeMap::new(),
            left_inside: HashMap::new(),
            last_frame: None,
            tallies: BTreeMap::new(),
        }
    }

    /// The lines and zones that the counter applies.
    pub fn rules(&self) -> &Arc<[Rule]> {
        &self.rules
    }

    /// Takes the `detections` of the next frame, which has this `size` and time `moment`, and gives its events.
    /// A change of size ends all earlier tracks.
    pub fn update(&mut self, moment: Duration, size: Size, detections: &[&Detection]) -> Vec<Event> {
        let mut events = Vec::new();
        if self.last_frame.is_some_and(|(_, last_size)| last_size != size) {
            self.end_all(false, &mut events);
        }
        self.last_frame = Some((moment, size));
        self.left_inside.clear();
        let frame = [size.width as f64, size.height as f64];
        // A detection has no track in the first frame that shows it.
        let tracked = || detections.iter().filter_map(|&detection| Some((detection.track?, detection)));
        let mut unseen = std::mem::take(&mut self.objects);
        let mut seen = BTreeMap::new();
        // Take out all continuing tracks first, so that a new track can take over only an object that is lost.
        let known: Vec<Option<Object>> = tracked().map(|(track, _)| unseen.remove(&track)).collect();
        for ((track, detection), known) in tracked().zip(known) {
            let sighting = Sighting { moment, bounds: detection.bounds.map(f64::from), frame };
            let known = known.or_else(|| unseen.remove(&same_object(&unseen, &sighting)?));
            let mut object = known.unwrap_or_else(|| Object::new(&self.rules, sighting));
            object.see(detection, sighting);
            object.advance(&self.rules, &mut events);
            seen.insert(track, object);
        }
        for (track, object) in unseen {
            if moment.saturating_sub(object.last.moment) >= VANISHED {
                object.end(&self.rules, Ending::Vanished, false, &mut events);
            } else {
                seen.insert(track, object);
            }
        }
        self.objects = seen;
        self.count(events)
    }

    /// Ends all tracks at the end of the video, and gives their pending events. Visible objects stay in their zones.
    pub fn finish(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.end_all(true, &mut events);
        self.count(events)
    }

    /// Ends all tracks because the source has failed, and gives their pending events. All objects leave their zones.
    pub fn interrupt(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.end_all(false, &mut events);
        self.count(events)
    }

    /// Ends every track, and adds the resulting events.
    /// With `stays`, an object that was in sight in the last frame does not leave its zones.
    fn end_all(&mut self, stays: bool, events: &mut Vec<Event>) {
        for object in std::mem::take(&mut self.objects).into_values() {
            let is_in_sight = self.last_frame.is_some_and(|(moment, _)| moment == object.last.moment);
            let ending = if is_in_sight { Ending::CutOff } else { Ending::Vanished };
            for zone in object.end(&self.rules, ending, stays, events) {
                *self.left_inside.entry(zone).or_default() += 1;
            }
        }
    }

    /// Adds the crossings among `events` to the tallies, and gives the events whose kinds their rules report.
    fn count(&mut self, mut events: Vec<Event>) -> Vec<Event> {
        for event in &events {
            if let Some(is_inward) = event.is_inward {
                let tally = self.tallies.entry(self.rules[event.rule].name.clone()).or_default();
                if is_inward {
                    tally.inward += 1;
                } else {
                    tally.outward += 1;
                }
            }
        }
        events.retain(|event| {
            self.rules[event.rule].events.as_ref().is_none_or(|kinds| kinds.contains(&event.kind))
        });
        events
    }

    /// The `counts` object of a JSON answer. By rule name, it has `in` and `out` for a line, and `inside` for a zone.
    pub fn counts(&self) -> Value {
        let count = |(index, rule): (usize, &Rule)| {
            let is_inside = |object: &&Object| matches!(&object.states[index], RuleState::Zone(zone_state) if zone_state.is_inside());
            let inside =
                self.objects.values().filter(is_inside).count() + self.left_inside.get(&index).unwrap_or(&0);
            let tally = self.tallies.get(&rule.name).copied().unwrap_or_default();
            (rule.name.clone(), if rule.is_line() { json!(tally) } else { json!({"inside": inside}) })
        };
        self.rules.iter().enumerate().map(count).collect::<Map<_, _>>().into()
    }
}

/// The ID of the `lost` track whose last box overlaps most with `sighting`, the first box of a new track.
/// `None` if no box overlaps enough for the two tracks to be one object.
fn same_object(lost: &BTreeMap<u64, Object>, sighting: &Sighting) -> Option<u64> {
    let touches_an_edge = sighting.edges().next().is_some();
    let least = if touches_an_edge { SAME_OBJECT_AT_AN_EDGE } else { SAME_OBJECT };
    let overlaps = lost.iter().map(|(&track, object)| (track, object.last.overlap(sighting)));
    overlaps
        .filter(|&(_, overlap)| overlap > least)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(track, _)| track)
}
