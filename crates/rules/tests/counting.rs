//! Scenes that other counters get wrong. Each runs at 30 frames a second, and with half of those dropped.

use std::time::Duration;

use jdeploy_rules::{Counter, Event, EventKind, Rules};
use serde_json::{Value, json};
use tasks::detect::{Detection, Tracker};
use tasks::{Moment, TrackNumbers};
use vision::card::Size;

const SIZE: Size = Size { width: 1000, height: 1000 };
const ACROSS: &str = "[[line]]\nname = 'a'\npoints = [[0, 0.5], [1, 0.5]]";
const SQUARE: &str =
    "[[zone]]\nname = 'a'\npoints = [[0.3, 0.3], [0.7, 0.3], [0.7, 0.7], [0.3, 0.7]]\ndwell = 2";

/// A car of 100x100 that stands with the middle of its lower edge at `x` and `y`, as far as the frame shows it.
fn car(x: f64, y: f64) -> Option<Detection> {
    let bounds = [x - 50.0, y - 100.0, x + 50.0, y].map(|side| side.clamp(0.0, 1000.0) as f32);
    let mut car = Detection::default();
    (car.label, car.score, car.bounds) = ("car".into(), 0.9, bounds);
    (bounds[2] - bounds[0] > 30.0 && bounds[3] - bounds[1] > 30.0).then_some(car)
}

/// A number from -1 to 1 that is new in each frame.
fn jitter(seconds: f64) -> f64 {
    2.0 * ((seconds * 12_345.678).sin() * 43_758.545).rem_euclid(1.0) - 1.0
}

/// The events and the last counts of `scene`, once for each way of dropping frames.
/// The tracker numbers the detections, unless the scene has.
fn play(
    rules: &str,
    seconds: u64,
    scene: impl Fn(f64) -> Vec<Option<Detection>>,
) -> [(Vec<Event>, Value); 3] {
    let keeps: [fn(u64) -> bool; 3] =
        [|_| true, |number| number % 2 == 0, |number| jitter(number as f64) > 0.0];
    keeps.map(|keeps| {
        let mut counter = Counter::new(Rules::parse("rules", rules, None).unwrap().of_source(0, ""));
        let mut tracker = Tracker::new(0.25, TrackNumbers::default());
        let mut events = Vec::new();
        for number in (0..30 * seconds).filter(|&number| keeps(number)) {
            let time = Duration::from_secs(number) / 30;
            let mut detections: Vec<Detection> = scene(time.as_secs_f64()).into_iter().flatten().collect();
            if detections.iter().all(|detection| detection.track.is_none()) {
                tracker.update(Moment { number, time }, [SIZE.width, SIZE.height], &mut detections);
            }
            events.extend(counter.update(time, SIZE, &detections.iter().collect::<Vec<_>>()));
        }
        events.extend(counter.finish());
        (events, counter.counts()["a"].take())
    })
}

#[track_caller]
fn assert_counts(rules: &str, [inward, outward]: [usize; 2], scene: impl Fn(f64) -> Vec<Option<Detection>>) {
    for (events, counts) in play(rules, 20, scene) {
        assert_eq!((counts, events.len()), (json!({"in": inward, "out": outward}), inward + outward));
    }
}

#[test]
fn a_car_that_waits_on_the_line_counts_once_though_its_box_and_its_number_change() {
    assert_counts(ACROSS, [1, 0], |t| {
        let y = 200.0 + 100.0 * (t.min(3.0) + (t - 15.0).max(0.0)) + 8.0 * jitter(t);
        let mut car = car(500.0, y);
        car.iter_mut().for_each(|car| car.track = Some(1 + t.min(15.0) as u64));
        vec![car]
    });
}

#[test]
fn a_line_near_an_edge_counts_though_no_box_fits_beyond_it() {
    for share in [0.02, 0.98] {
        let flat = format!("[[line]]\nname = 'a'\npoints = [[0, {share}], [1, {share}]]");
        assert_counts(&flat, [1, 0], |t| vec![car(500.0, 100.0 * t - 100.0)]);
        assert_counts(&flat, [0, 1], |t| vec![car(500.0, 1200.0 - 100.0 * t)]);
        let upright = format!("[[line]]\nname = 'a'\npoints = [[{share}, 1], [{share}, 0]]");
        assert_counts(&upright, [1, 0], |t| vec![car(100.0 * t - 100.0, 500.0)]);
        assert_counts(&upright, [0, 1], |t| vec![car(1100.0 - 100.0 * t, 500.0)]);
    }
}

#[test]
fn detections_that_no_track_confirms_never_count() {
    assert_counts(ACROSS, [1, 0], |t| {
        // A false detection shows in one frame only, each time elsewhere and on either side of the line.
        let place = (30.0 * t).round() * 7.0 % 31.0;
        let ghost = car(310.0 + 110.0 * (place % 6.0), 250.0 + 110.0 * (place / 6.0).floor());
        vec![car(100.0, 200.0 + 30.0 * t), ghost]
    });
}

#[test]
fn only_what_passes_between_the_lines_ends_counts() {
    let short = "[[line]]\nname = 'a'\npoints = [[0.4, 0.5], [0.6, 0.5]]";
    assert_counts(short, [1, 0], |t| [200.0, 500.0, 800.0].map(|x| car(x, 200.0 + 30.0 * t)).into());
    // This one goes down beside the line, and comes back through it.
    assert_counts(short, [0, 1], |t| {
        vec![car(200.0 + 75.0 * (t - 8.0).clamp(0.0, 4.0), 200.0 + 60.0 * (t.min(8.0) - (t - 12.0).max(0.0)))]
    });
}

#[test]
fn a_flickering_box_counts_only_when_its_object_crosses() {
    let flicker = |t: f64| if jitter(t) > 0.7 { 45.0 } else { 0.0 };
    assert_counts(ACROSS, [0, 0], |t| vec![car(500.0, 480.0 + flicker(t))]);
    assert_counts(ACROSS, [1, 0], |t| vec![car(500.0, 300.0 + 20.0 * t + flicker(t))]);
}

#[test]
fn a_rule_takes_only_its_classes() {
    let down = |t: f64| vec![car(500.0, 200.0 + 30.0 * t)];
    assert_counts(&format!("{ACROSS}\nclasses = ['Car']"), [1, 0], down);
    assert_counts(&format!("{ACROSS}\nclasses = ['bus']"), [0, 0], down);
}

#[test]
fn a_stay_in_a_zone_is_timed_in_seconds() {
    for (events, counts) in play(SQUARE, 9, |t| vec![car(100.0 + 100.0 * t + 4.0 * jitter(t), 500.0)]) {
        let kinds: Vec<_> = events.iter().map(|event| event.kind).collect();
        assert_eq!(kinds, [EventKind::Enter, EventKind::Dwell, EventKind::Leave]);
        assert!((events[2].stay.unwrap().as_secs_f64() - 4.0).abs() < 0.3, "{events:?}");
        assert_eq!(counts, json!({"inside": 0}));
    }
}

#[test]
fn a_track_that_starts_on_a_zones_border_enters_and_leaves_when_it_vanishes() {
    for (seconds, kinds, inside) in
        [(1, &[EventKind::Enter][..], 1), (6, &[EventKind::Enter, EventKind::Leave], 0)]
    {
        for (events, counts) in play(SQUARE, seconds, |t| vec![car(300.0, 500.0).filter(|_| t < 1.0)]) {
            assert_eq!(events.iter().map(|event| event.kind).collect::<Vec<_>>(), kinds);
            assert_eq!(counts["inside"], inside);
        }
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_line() {
    for (rest, line, cause) in [
        ("clases = ['car']", 4, "`clases`"),
        ("dwell = 3", 4, "`dwell`"),
        ("wait = -1", 4, "seconds"),
        ("clip = { before = 9999 }", 4, "`clip`"),
        ("[[line]]\nname = 'b'\npoints = [[0, 240], [640, 240]]", 6, "shares of the frame"),
        ("[[line]]\nname = 'a'\npoints = [[0, 0], [1, 1]]", 5, "two rules"),
        ("[[zone]]\nname = 'b'\npoints = [[0, 0], [1, 1], [1, 0], [0, 1]]", 6, "crosses itself"),
        ("[[zone]]\nname = 'b'\npoints = [[0, 0], [1, 1]]", 6, "enclose an area"),
        ("[[output]]\nurl = 'ftp://me:hunter2@host'", 5, "must start with"),
        ("[[output]]\nurl = 'mqtt://me:hunter2@host/a/#'", 5, "topic"),
        ("[[output]]\nurl = mqtt://me:hunter2@host", 5, ""),
        ("[[output]]\nurl = 'http://host'\nimage = true", 6, "snapshot = true"),
    ] {
        let said = Rules::parse("rules.toml", &format!("{ACROSS}\n{rest}"), None).err().unwrap().render();
        assert!(said.contains(&format!("line {line}")) && said.contains(cause), "{rest}: {said}");
        assert!(!said.contains("hunter2"), "{said}");
    }
}
