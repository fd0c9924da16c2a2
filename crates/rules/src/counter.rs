//! Turns the tracks of one source into events and counts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tasks::detect::Detection;
use vision::card::Size;

use crate::line::Passage;
use crate::rule::{Ending, EventKind, Rule, Sighting};
use crate::zone::{Change, Presence};

/// An object that has not been seen for so long has vanished.
const VANISHED: Duration = Duration::from_secs(3);
/// A new track that overlaps a lost one by so much is the same object under another number.
const SAME_OBJECT: f64 = 0.5;
/// At the frame's edge it must overlap by this much, since one object may come in where another has gone out.
const SAME_OBJECT_AT_AN_EDGE: f64 = 0.8;

/// How often a line has been crossed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Toward the right of someone who walks from its first point to its second.
    #[serde(rename = "in")]
    pub inward: u64,
    /// The other way.
    #[serde(rename = "out")]
    pub outward: u64,
}

/// Something that a track has done.
#[derive(Clone, Debug)]
pub struct Event {
    /// What it has done.
    pub kind: EventKind,
    /// The number of the rule among the counter's.
    pub rule: usize,
    /// The class that the track has had most often.
    pub label: String,
    /// The track's last detection.
    pub detection: Detection,
    /// For a crossing, whether it went in.
    pub is_inward: Option<bool>,
    /// For `Dwell` and `Leave`, how long it has been inside.
    pub stay: Option<Duration>,
}

enum Follower {
    Line(Passage),
    Zone(Presence),
}

struct Object {
    detection: Detection,
    last: Sighting,
    /// How often it has had each class. A detector may call a van a car and a truck in turn.
    classes: Vec<(usize, String, u32)>,
    /// One for each rule.
    followers: Vec<Follower>,
}

impl Object {
    fn new(rules: &[Rule], first: Sighting) -> Self {
        let follower = |rule: &Rule| {
            if rule.is_line() {
                Follower::Line(Passage::new(rule, first))
            } else {
                Follower::Zone(Presence::default())
            }
        };
        Self {
            detection: Detection::default(),
            last: first,
            classes: Vec::new(),
            followers: rules.iter().map(follower).collect(),
        }
    }

    fn see(&mut self, detection: &Detection, sighting: Sighting) {
        match self.classes.iter_mut().find(|(_, label, _)| *label == detection.label) {
            Some((.., votes)) => *votes = votes.saturating_add(1),
            None => self.classes.push((detection.id, detection.label.clone(), 1)),
        }
        self.classes.sort_by_key(|&(.., votes)| std::cmp::Reverse(votes));
        // A later stage may skip a frame, and an event should bear its last answer.
        let stages =
            if detection.stages.is_empty() { &self.detection.stages } else { &detection.stages }.clone();
        self.detection = detection.clone();
        self.detection.stages = stages;
        self.last = sighting;
    }

    fn is_wanted_by(&self, rule: &Rule) -> bool {
        rule.takes(self.classes[0].0, &self.classes[0].1)
    }

    fn event(&self, rule: usize, (kind, stay): Change) -> Event {
        Event {
            kind,
            rule,
            label: self.classes[0].1.clone(),
            detection: self.detection.clone(),
            is_inward: None,
            stay,
        }
    }

    fn crossing(&self, rule: usize, is_inward: Option<bool>) -> Option<Event> {
        is_inward.map(|_| Event { is_inward, ..self.event(rule, (EventKind::Cross, None)) })
    }

    fn advance(&mut self, rules: &[Rule], events: &mut Vec<Event>) {
        for (index, rule) in rules.iter().enumerate() {
            let is_wanted = self.is_wanted_by(rule);
            match &mut self.followers[index] {
                Follower::Line(passage) => {
                    let is_inward = passage.advance(rule, self.last).filter(|_| is_wanted);
                    events.extend(self.crossing(index, is_inward));
                }
                Follower::Zone(presence) => {
                    let changes = presence.advance(rule, self.last, is_wanted);
                    events.extend(changes.into_iter().map(|change| self.event(index, change)));
                }
            }
        }
    }

    /// Ends its track. With `stays`, an object that is in sight inside a zone does not leave. Gives those zones.
    fn end(mut self, rules: &[Rule], ending: Ending, stays: bool, events: &mut Vec<Event>) -> Vec<usize> {
        let mut zones = Vec::new();
        for (index, (rule, follower)) in rules.iter().zip(std::mem::take(&mut self.followers)).enumerate() {
            match follower {
                Follower::Line(passage) => {
                    events.extend(
                        self.crossing(index, passage.end(rule, ending).filter(|_| self.is_wanted_by(rule))),
                    );
                }
                Follower::Zone(mut presence) => {
                    let change = if stays && ending == Ending::CutOff {
                        presence.cut_off()
                    } else {
                        presence.vanish()
                    };
                    events.extend(change.map(|change| self.event(index, change)));
                    zones.extend(presence.is_inside().then_some(index));
                }
            }
        }
        zones
    }
}

/// The rules of one source, and what they know of its objects.
pub struct Counter {
    rules: Arc<[Rule]>,
    /// By their tracks' numbers.
    objects: BTreeMap<u64, Object>,
    /// For each rule, the objects that were inside it when the frames ended.
    left_inside: HashMap<usize, usize>,
    last_frame: Option<(Duration, Size)>,
    /// The crossings of each line, by its name.
    pub tallies: BTreeMap<String, Tally>,
}

impl Counter {
    /// A counter that starts from nothing.
    pub fn new(rules: Arc<[Rule]>) -> Self {
        Self {
            rules,
            objects: BTreeMap::new(),
            left_inside: HashMap::new(),
            last_frame: None,
            tallies: BTreeMap::new(),
        }
    }

    /// Its rules.
    pub fn rules(&self) -> &Arc<[Rule]> {
        &self.rules
    }

    /// The events of a frame of this `size`, which shows these `detections` at this `moment`.
    pub fn update(&mut self, moment: Duration, size: Size, detections: &[&Detection]) -> Vec<Event> {
        let mut events = Vec::new();
        if self.last_frame.is_some_and(|(_, own)| own != size) {
            self.end_all(false, &mut events);
        }
        self.last_frame = Some((moment, size));
        self.left_inside.clear();
        let frame = [size.width as f64, size.height as f64];
        // A detection has no track in the first frame that shows it.
        let tracked = || detections.iter().filter_map(|&detection| Some((detection.track?, detection)));
        let (mut unseen, mut seen) = (std::mem::take(&mut self.objects), BTreeMap::new());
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

    /// The events that were under way when the frames ended. What is in sight inside a zone then stays there.
    pub fn finish(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.end_all(true, &mut events);
        self.count(events)
    }

    /// The same for a source that has failed. Nobody is known to be inside afterwards, so all leave.
    pub fn interrupt(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.end_all(false, &mut events);
        self.count(events)
    }

    fn end_all(&mut self, stays: bool, events: &mut Vec<Event>) {
        for object in std::mem::take(&mut self.objects).into_values() {
            let is_in_sight = self.last_frame.is_some_and(|(moment, _)| moment == object.last.moment);
            let ending = if is_in_sight { Ending::CutOff } else { Ending::Vanished };
            for zone in object.end(&self.rules, ending, stays, events) {
                *self.left_inside.entry(zone).or_default() += 1;
            }
        }
    }

    /// Adds `events` to the tallies, and gives those that their rules report.
    fn count(&mut self, mut events: Vec<Event>) -> Vec<Event> {
        for event in &events {
            if let Some(is_inward) = event.is_inward {
                let tally = self.tallies.entry(self.rules[event.rule].name.clone()).or_default();
                *if is_inward { &mut tally.inward } else { &mut tally.outward } += 1;
            }
        }
        events.retain(|event| {
            self.rules[event.rule].events.as_ref().is_none_or(|kinds| kinds.contains(&event.kind))
        });
        events
    }

    /// An answer's `counts`.
    pub fn counts(&self) -> Value {
        let count = |(index, rule): (usize, &Rule)| {
            let is_inside =
                |object: &&Object| matches!(&object.followers[index], Follower::Zone(own) if own.is_inside());
            let inside =
                self.objects.values().filter(is_inside).count() + self.left_inside.get(&index).unwrap_or(&0);
            let tally = self.tallies.get(&rule.name).copied().unwrap_or_default();
            (rule.name.clone(), if rule.is_line() { json!(tally) } else { json!({"inside": inside}) })
        };
        self.rules.iter().enumerate().map(count).collect::<Map<_, _>>().into()
    }
}

/// The track among the `lost` whose object the first `sighting` of a new track shows, if any.
fn same_object(lost: &BTreeMap<u64, Object>, sighting: &Sighting) -> Option<u64> {
    let least = if sighting.edges().next().is_some() { SAME_OBJECT_AT_AN_EDGE } else { SAME_OBJECT };
    let overlaps = lost.iter().map(|(&track, object)| (track, object.last.overlap(sighting)));
    overlaps
        .filter(|&(_, overlap)| overlap > least)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(track, _)| track)
}
