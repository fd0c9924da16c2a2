//! The rules file: `[[line]]`, `[[zone]]` and `[[output]]` tables, and one `[storage]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use media::secret::masked;
use outputs::Address;
use report::{Error, Result, ensure, error};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::{Spanned, Value};

use crate::geometry::{Point, area, crosses_itself};
use crate::rule::{EventKind, Named, Rule};

/// The latest version of the rules file that this program reads.
const FORMAT: u32 = 1;
const MOST_RULES: usize = 256;
const MOST_POINTS: usize = 256;
const MOST_OUTPUTS: usize = 16;
/// The default of a rule's `wait`.
const USUAL_WAIT: Duration = Duration::from_millis(300);
/// The default length of a clip before its event, and also after it, in seconds.
const USUAL_CLIP: f64 = 5.0;
/// The most seconds that a clip may cover on each side of its event.
const LONGEST_CLIP: f64 = 60.0;
const USUAL_MEDIA_QUOTA: u64 = 1 << 30;
const USUAL_OUTPUT_QUOTA: u64 = 64 << 20;

const LINE_KEYS: [&str; 8] = ["name", "points", "classes", "source", "anchor", "wait", "snapshot", "clip"];
/// The keys that a zone has in addition to [`LINE_KEYS`].
const ZONE_KEYS: [&str; 2] = ["dwell", "events"];

/// Where events are sent.
#[derive(Clone)]
pub struct Output {
    /// The output's URL as the rules file has it, with any secrets.
    pub url: String,
    /// The output's scheme, host and port, for messages.
    pub name: String,
    /// A webhook's bearer token.
    pub token: Option<String>,
    /// The certificates to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Whether each event is sent with its snapshot embedded in base64.
    pub image: bool,
    /// The most bytes that the output's unsent events may take on disk.
    pub quota: u64,
}

/// A whole rules file.
#[derive(Clone)]
pub struct Rules {
    /// The file's name, for messages.
    name: String,
    rules: Vec<Rule>,
    /// Where events are sent.
    pub outputs: Vec<Output>,
    /// The folder for snapshots and clips; `None` for the default folder, beside the stored counts.
    pub media_folder: Option<PathBuf>,
    /// The most bytes that snapshots and clips may take.
    pub media_quota: u64,
}

/// The keys and values of one TOML table, with their byte ranges in the file.
type Keys = Spanned<BTreeMap<Spanned<String>, Value>>;

/// A rules file as TOML gives it, before its tables are checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: Option<Spanned<u32>>,
    #[serde(default)]
    line: Vec<Keys>,
    #[serde(default)]
    zone: Vec<Keys>,
    #[serde(default)]
    output: Vec<Keys>,
    storage: Option<Keys>,
}

/// The name and the text of a rules file, from which errors get their line numbers.
#[derive(Clone, Copy)]
struct Text<'a> {
    name: &'a str,
    text: &'a str,
    /// The folder that relative paths start from. `None` if the file is for a board, so that paths must be absolute.
    folder: Option<&'a Path>,
}

/// Prefixes `error` with the file's `name` and the `line` number.
fn at_line(name: &str, line: usize, error: Error) -> Error {
    error.within(format!("`{name}`, line {line}"))
}

impl Text<'_> {
    /// The number, from 1, of the line that holds the byte `offset`.
    fn line(self, offset: usize) -> usize {
        1 + self.text.as_bytes().iter().take(offset).filter(|&&byte| byte == b'\n').count()
    }

    /// `error`, with the file's name and the number of the line that holds the byte `offset`.
    fn at(self, offset: usize, error: Error) -> Error {
        at_line(self.name, self.line(offset), error)
    }
}

/// One TOML table of the rules file. Its errors carry line numbers.
#[derive(Clone, Copy)]
struct Table<'a> {
    text: Text<'a>,
    keys: &'a Keys,
}

impl<'a> Table<'a> {
    /// Fails if the table has a key that is not `known`. `kind` names the table in that error, as in "a line".
    fn new(text: Text<'a>, keys: &'a Keys, kind: &str, known: &[&str]) -> Result<Self> {
        match keys.get_ref().keys().find(|key| !known.contains(&key.get_ref().as_str())) {
            None => Ok(Self { text, keys }),
            Some(key) => {
                let error = error!(Input, "{kind} has no key `{}`", key.get_ref());
                Err(text.at(key.span().start, error.hint(format!("its keys are: {}", known.join(", ")))))
            }
        }
    }

    /// The line of `key`, or of the table if it has no such key.
    fn line(self, key: &str) -> usize {
        let key_span = self.keys.get_ref().get_key_value(key).map(|(key, _)| key.span());
        self.text.line(key_span.unwrap_or(self.keys.span()).start)
    }

    /// Prefixes `error` with the file's name and the line of `key`.
    fn at(self, key: &str, error: Error) -> Error {
        at_line(self.text.name, self.line(key), error)
    }

    /// Reads the optional `key`, and converts its value with `check`.
    /// If that fails, the error says that the value must be `wanted`. It never quotes the value, which may be secret.
    fn get<T: DeserializeOwned, U>(
        self,
        key: &str,
        wanted: &str,
        check: impl Fn(T) -> Option<U>,
    ) -> Result<Option<U>> {
        let read = |value: &Value| {
            let checked = value.clone().try_into().ok().and_then(&check);
            checked.ok_or_else(|| self.at(key, error!(Input, "`{key}` must be {wanted}")))
        };
        self.keys.get_ref().get(key).map(read).transpose()
    }

    /// Reads the required `key`, as [`Self::get`] reads an optional one.
    fn require<T: DeserializeOwned, U>(
        self,
        key: &str,
        wanted: &str,
        check: impl Fn(T) -> Option<U>,
    ) -> Result<U> {
        self.get(key, wanted, check)?
            .ok_or_else(|| self.at(key, error!(Input, "`{key}` is missing, and must be {wanted}")))
    }

    /// The boolean `key`; false if it is absent.
    fn switch(self, key: &str) -> Result<bool> {
        Ok(self.get(key, "true or false", Some)?.unwrap_or(false))
    }

    /// Reads the optional `key` as a number of seconds.
    fn seconds(self, key: &str) -> Result<Option<Duration>> {
        self.get(key, "a number of seconds, from 0 on", |seconds| Duration::try_from_secs_f64(seconds).ok())
    }

    /// Reads the key `quota` as a number of bytes. Gives `usual` if the key is absent.
    fn quota(self, usual: u64) -> Result<u64> {
        let size = |text: String| report::parse_bytes(&text).filter(|&bytes| bytes >= 1 << 16);
        Ok(self.get("quota", "a size of 64 KiB or more, such as \"500MiB\"", size)?.unwrap_or(usual))
    }

    /// Reads the optional `key` as a path. It is relative to the file's folder, or must be absolute if there is none.
    fn path(self, key: &str) -> Result<Option<PathBuf>> {
        match self.text.folder {
            Some(folder) => self.get(key, "a path", |path: PathBuf| Some(folder.join(path))),
            None => self.get(key, "a path on the board that starts with `/`", |path: String| {
                path.starts_with('/').then(|| path.into())
            }),
        }
    }

    /// Reads and checks the `points` of a line, or of a zone if `is_line` is false.
    /// Repeated neighbours are dropped, and so is a zone's last point if it repeats the first.
    fn points(self, is_line: bool) -> Result<Vec<Point>> {
        let pair = |numbers: Vec<f64>| Point::try_from(numbers).ok();
        let pairs = |all: Vec<Vec<f64>>| all.into_iter().map(pair).collect::<Option<Vec<_>>>();
        let mut points =
            self.require("points", "a list of pairs of x and y, such as [[0.0, 0.5], [1.0, 0.5]]", pairs)?;
        let wrong = |what: &str| self.at("points", error!(Input, "{what}"));
        if !points.as_flattened().iter().all(|share| (0.0..=1.0).contains(share)) {
            return Err(wrong("`points` are shares of the frame, from 0 to 1")
                .hint("divide pixels by the frame's width and height"));
        }
        points.dedup();
        if !is_line && points.len() > 1 && points.first() == points.last() {
            points.pop();
        }
        match points.len() {
            2 if is_line => Ok(points),
            _ if is_line => Err(wrong("a line has two different points")),
            3..=MOST_POINTS if crosses_itself(&points) => {
                Err(wrong("the zone's border crosses itself")
                    .hint("list its points in their order around it"))
            }
            3..=MOST_POINTS if area(&points) > 1e-9 => Ok(points),
            _ => Err(wrong(&format!("a zone has from 3 to {MOST_POINTS} points, which enclose an area"))),
        }
    }

    /// Reads the key `clip` as the times before and after an event; `None` if the key is absent or false.
    fn clip(self) -> Result<Option<[Duration; 2]>> {
        // The outer `None` is an invalid value, and the inner `None` is `clip = false`.
        let sides = |value: Value| {
            let seconds: BTreeMap<String, f64> = match value {
                Value::Boolean(false) => return Some(None),
                Value::Boolean(true) => BTreeMap::new(),
                table => table.try_into().ok()?,
            };
            let sides = ["before", "after"];
            let is_sound = |(key, seconds): (&String, &f64)| {
                sides.contains(&&**key) && (0.0..=LONGEST_CLIP).contains(seconds)
            };
            let side = |key| Duration::from_secs_f64(*seconds.get(key).unwrap_or(&USUAL_CLIP));
            seconds.iter().all(is_sound).then(|| Some(sides.map(side)))
        };
        let wanted = format!("true, or seconds up to {LONGEST_CLIP} as in {{ before = 5, after = 10 }}");
        Ok(self.get("clip", &wanted, sides)?.flatten())
    }

    /// Reads the table as a `[[line]]`, or as a `[[zone]]` if `is_line` is false.
    fn rule(self, is_line: bool) -> Result<Rule> {
        let is_name = |name: &String| {
            (1..=64).contains(&name.trim().chars().count()) && !name.contains(char::is_control)
        };
        let classes = |value: Value| {
            let list = if value.is_array() { value } else { Value::Array(vec![value]) };
            list.try_into().ok().filter(|classes: &Vec<Named>| !classes.is_empty())
        };
        let dwell = self.seconds("dwell")?;
        let is_possible =
            |kind: &EventKind| *kind != EventKind::Cross && (*kind != EventKind::Dwell || dwell.is_some());
        let events = |kinds: Vec<EventKind>| kinds.iter().all(is_possible).then_some(kinds);
        let source = |source| match source {
            Named::Name(name) => Some(Named::Name(masked(&name))),
            number => Some(number),
        };
        Ok(Rule {
            name: self.require("name", "a text of up to 64 letters", |name| Some(name).filter(is_name))?,
            points: self.points(is_line)?,
            classes: self.get("classes", "a list of names or numbers", classes)?,
            source: self.get("source", "one source's number or name", source)?,
            anchor: self.get("anchor", "\"bottom\" or \"center\"", Some)?.unwrap_or_default(),
            wait: self.seconds("wait")?.unwrap_or(USUAL_WAIT),
            dwell,
            events: self.get(
                "events",
                "a list of \"enter\", \"leave\" and, for a zone with a `dwell`, \"dwell\"",
                events,
            )?,
            snapshot: self.switch("snapshot")?,
            clip: self.clip()?,
            classes_line: self.line("classes"),
            source_line: self.line("source"),
        })
    }

    /// Reads the table as an `[[output]]`. Secrets that it names are not looked up yet.
    fn output(self) -> Result<Output> {
        let url: String = self.require("url", "an address in quotes", Some)?;
        let address =
            Address::parse(&url, |name| Ok(name.to_owned())).map_err(|error| self.at("url", error))?;
        let token = self.get("token", "a text", Some)?;
        let ca_file = self.path("ca_file")?;
        if token.is_some() && (address.is_mqtt || address.login.is_some()) {
            return Err(
                self.at("token", error!(Input, "`token` is for a webhook that has no login in its `url`"))
            );
        }
        if ca_file.is_some() && !address.uses_tls {
            return Err(self.at("ca_file", error!(Input, "`ca_file` is for https:// and mqtts://")));
        }
        let quota = self.quota(USUAL_OUTPUT_QUOTA)?;
        Ok(Output { url, name: address.origin(), token, ca_file, image: self.switch("image")?, quota })
    }
}

impl Rules {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let text = vision::text::read_text(path)?;
        Self::parse(&path.display().to_string(), &text, path.parent())
    }

    /// Parses the `text` of the file `name`. Relative paths start from `folder`; with `None`, paths must be absolute.
    pub fn parse(name: &str, text: &str, folder: Option<&Path>) -> Result<Self> {
        let text = Text { name, text, folder };
        let file: File = toml::from_str(text.text).map_err(|cause| {
            let hint =
                "a rules file holds `[[line]]`, `[[zone]]` and `[[output]]` tables, and one `[storage]`";
            text.at(
                cause.span().map_or(0, |span| span.start),
                error!(Input, "{}", masked(cause.message())).hint(hint),
            )
        })?;
        if let Some(format) = file.format.filter(|format| *format.get_ref() > FORMAT) {
            let error = error!(
                Unsupported,
                "it has format {}, and this program reads up to {FORMAT}",
                format.get_ref()
            );
            return Err(text.at(format.span().start, error.hint("upgrade jdeploy")));
        }
        let count = file.line.len() + file.zone.len();
        ensure!(
            (1..=MOST_RULES).contains(&count),
            Input,
            "`{name}` has {count} lines and zones, and must have from 1 to {MOST_RULES}"
        );
        ensure!(file.output.len() <= MOST_OUTPUTS, Input, "`{name}` has more than {MOST_OUTPUTS} outputs");

        let zone_keys = [&LINE_KEYS[..], &ZONE_KEYS].concat();
        let lines = file.line.iter().map(|keys| (Table::new(text, keys, "a line", &LINE_KEYS), true));
        let zones = file.zone.iter().map(|keys| (Table::new(text, keys, "a zone", &zone_keys), false));
        let mut rules: Vec<Rule> = Vec::new();
        for (table, is_line) in lines.chain(zones) {
            let table = table?;
            let rule = table.rule(is_line)?;
            // Two rules may share a name only if they are for different sources.
            let may_meet =
                |other: &Rule| other.source.is_none() || rule.source.is_none() || other.source == rule.source;
            if rules.iter().any(|other| other.name == rule.name && may_meet(other)) {
                return Err(
                    table.at("name", error!(Input, "two rules are named `{}`", rule.name).hint("rename one"))
                );
            }
            rules.push(rule);
        }
        let mut outputs = Vec::new();
        for keys in &file.output {
            let table = Table::new(text, keys, "an output", &["url", "token", "ca_file", "image", "quota"])?;
            let output = table.output()?;
            if output.image && !rules.iter().any(|rule| rule.snapshot) {
                let error = error!(Input, "`image` sends snapshots, and no rule takes any");
                return Err(table.at("image", error.hint("add `snapshot = true` to a line or a zone")));
            }
            outputs.push(output);
        }
        let storage = file
            .storage
            .as_ref()
            .map(|keys| Table::new(text, keys, "`[storage]`", &["folder", "quota"]))
            .transpose()?;
        Ok(Self {
            name: name.to_owned(),
            rules,
            outputs,
            media_folder: storage.map_or(Ok(None), |table| table.path("folder"))?,
            media_quota: storage.map_or(Ok(USUAL_MEDIA_QUOTA), |table| table.quota(USUAL_MEDIA_QUOTA))?,
        })
    }

    /// Whether any output has a password or token written out, instead of a `{secret:NAME}` reference.
    pub fn holds_a_secret(&self) -> bool {
        let is_named = |token: &String| token.starts_with("{secret:") && token.ends_with('}');
        self.outputs
            .iter()
            .any(|output| media::secret::is_written_in(&output.url) || !output.token.iter().all(is_named))
    }

    /// The rules for the source with this `number` and this `name`.
    pub fn of_source(&self, number: usize, name: &str) -> Arc<[Rule]> {
        self.rules
            .iter()
            .filter(|rule| rule.source.as_ref().is_none_or(|source| source.is(number, name)))
            .cloned()
            .collect()
    }

    /// Fails if a rule names a source that is not among `names`, or if one source gets two rules of the same name.
    pub fn admit_sources(&self, names: &[String]) -> Result<()> {
        for rule in &self.rules {
            let Some(source) = &rule.source else { continue };
            let wrong = |error| Err(at_line(&self.name, rule.source_line, error));
            let Some(number) = (0..names.len()).find(|&number| source.is(number, &names[number])) else {
                let all: Vec<String> =
                    names.iter().enumerate().map(|(number, name)| format!("{number} is `{name}`")).collect();
                return wrong(
                    error!(Input, "there is no source `{source}`")
                        .hint(format!("give a number or a name: {}", all.join(", "))),
                );
            };
            let of_source = self.of_source(number, &names[number]);
            let same_name_count = of_source.iter().filter(|other| other.name == rule.name).count();
            if same_name_count > 1 {
                return wrong(
                    error!(Input, "two rules of source {number} are named `{}`", rule.name)
                        .hint("rename one"),
                );
            }
        }
        Ok(())
    }

    /// Fails if a rule names a class that no detector has. `labels` holds the class names of each detector.
    pub fn admit_classes(&self, labels: &[&[String]]) -> Result<()> {
        let all = || labels.iter().flat_map(|of_detector| of_detector.iter().enumerate());
        for rule in &self.rules {
            if let Some(class) =
                rule.classes.iter().flatten().find(|class| !all().any(|(id, label)| class.is(id, label)))
            {
                let some: Vec<&str> = all().take(8).map(|(_, label)| &**label).collect();
                let error = error!(Input, "the model has no class `{class}`")
                    .hint(format!("use names such as: {}", some.join(", ")));
                return Err(at_line(&self.name, rule.classes_line, error));
            }
        }
        Ok(())
    }
}
