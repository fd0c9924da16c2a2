//! Reads a fleet file. Its keys are the flags of `push` and `jrun serve`, and the same code checks both.

use std::collections::HashMap;
use std::path::Path;

use board::serve_flags::{ServeFlags, ServeWords};
use clap::error::ErrorKind;
use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};
use report::{Error, Result, error};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::commands::push::Push;

/// One `[[deploy]]`.
pub struct Entry {
    /// The line that it starts on.
    pub line: usize,
    pub push: Push,
    /// The flags of its service, if it has one.
    pub serve: Option<Vec<String>>,
    /// The percentage of its boards that get it, in place of another entry of its name.
    pub share: Option<f64>,
}

/// The keys of a `[[deploy]]` that are no flags of `push`.
const ENTRY_KEYS: [&str; 4] = ["model", "boards", "serve", "share"];

/// A fleet file that is being read. Its path and text let errors name a line.
struct File<'a> {
    path: &'a Path,
    text: &'a str,
    /// The boards of each group.
    groups: HashMap<String, Vec<String>>,
}

/// The entries of the fleet file at `path`.
pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let text = &vision::text::read_text(path)?;
    let mut file = File { path, text, groups: HashMap::new() };
    let table = DeTable::parse(text).map_err(|cause| {
        // The parser's own text quotes the line, which may hold a camera's password.
        file.at(
            cause.span().unwrap_or_default().start,
            error!(Input, "{}", cause.message()).hint("a fleet file is TOML"),
        )
    })?;
    table.get_ref().get("groups").map_or(Ok(()), |groups| file.read_groups(groups))?;
    let mut entries = Vec::new();
    for (key, value) in table.get_ref() {
        match (&**key.get_ref(), value.get_ref().as_array()) {
            ("deploy", Some(list)) => {
                list.iter().try_for_each(|item| file.entry(item).map(|entry| entries.push(entry)))?
            }
            ("groups", _) => {}
            (name, _) => {
                let error = if name == "deploy" {
                    error!(Input, "`deploy` must be a list")
                } else {
                    error!(Input, "there is no key `{name}`")
                };
                return Err(file.at(
                    key.span().start,
                    error.hint("start each model with `[[deploy]]`, and put its keys under that"),
                ));
            }
        }
    }
    if entries.is_empty() {
        return Err(
            error!(Input, "`{}` deploys nothing", path.display()).hint("start each model with `[[deploy]]`")
        );
    }
    Ok(entries)
}

/// Adds the file's `path` and the `line` to `error`. A usage error becomes an input error, since a file is at fault.
pub fn on_line(path: &Path, line: usize, error: Error) -> Error {
    Error { kind: if error.kind == report::Kind::Usage { report::Kind::Input } else { error.kind }, ..error }
        .within(format!("`{}`, line {line}", path.display()))
}

/// A TOML string or number, or each item of a list of them, as command-line text. `None` for any other value.
fn texts(value: &DeValue) -> Option<Vec<String>> {
    let one = |value: &DeValue| match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        _ => None,
    };
    value
        .as_array()
        .map_or_else(|| Some(vec![one(value)?]), |list| list.iter().map(|item| one(item.get_ref())).collect())
}

/// Clap's error message as one line, without the usage text that follows it.
fn complaint(cause: &clap::Error) -> Error {
    let text = cause.to_string();
    let first = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    // Clap's message quotes the rejected value, which may hold a camera's password.
    error!(Input, "{}", media::secret::masked(&first.split_whitespace().collect::<Vec<_>>().join(" ")))
}

impl File<'_> {
    /// The number, from 1, of the line that holds the byte at `offset`.
    fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    /// Adds to `error` the file's name and the line that holds the byte at `offset`.
    fn at(&self, offset: usize, error: Error) -> Error {
        on_line(self.path, self.line(offset), error)
    }

    /// Resolves a `path` from the fleet file: `~/` is the home folder, and a relative path starts at the file's folder.
    fn locate(&self, path: &str) -> String {
        let from_home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        from_home.unwrap_or_else(|| self.path.with_file_name("").join(path)).to_string_lossy().into_owned()
    }

    /// Reads the `[groups]` table into `self.groups`.
    fn read_groups(&mut self, groups: &Spanned<DeValue>) -> Result<()> {
        for (name, boards) in self.table(groups, "groups")? {
            let names = texts(boards.get_ref())
                .filter(|names| !names.is_empty() && names.iter().all(|board| !board.starts_with('@')));
            let wrong = || {
                self.at(
                    name.span().start,
                    error!(Input, "a group is a list of one or more boards, and holds no group"),
                )
            };
            let names = names.ok_or_else(wrong)?;
            self.groups.insert(name.get_ref().to_string(), names);
        }
        Ok(())
    }

    /// `names`, with each `@GROUP` as its boards, and each board once.
    fn expand(&self, names: Vec<String>) -> Result<Vec<String>> {
        let mut boards = Vec::new();
        for name in names {
            match name.strip_prefix('@') {
                Some(group) => boards.extend_from_slice(self.groups.get(group).ok_or_else(|| {
                    error!(Input, "there is no group `{group}`").hint("name its boards under `[groups]`")
                })?),
                None => boards.push(name),
            }
        }
        Ok(crate::fleet::distinct(&boards).into_iter().map(str::to_owned).collect())
    }

    /// Reads one `[[deploy]]` table, by turning it into a command line for `push` and parsing that.
    fn entry(&self, value: &Spanned<DeValue>) -> Result<Entry> {
        let start = value.span().start;
        let table = self.table(value, "deploy")?;
        // The end of the command line: `--`, then the model at index 1, then the boards.
        let mut last = vec!["--".to_owned()];
        for (key, example) in [("model", "\"road.onnx\""), ("boards", "[\"nano01\", \"orin01\"]")] {
            let found = table.get(key).and_then(|value| texts(value.get_ref()));
            let found = found.filter(|list| list.len() == 1 || key == "boards" && !list.is_empty());
            last.extend(found.ok_or_else(|| {
                // A misspelt key is the likeliest cause, so report an unknown key first if there is one.
                let unknown = self.words(table, &push_command(), true).err();
                let offset = table.get(key).map_or(start, |value| value.span().start);
                unknown.unwrap_or_else(|| {
                    self.at(offset, error!(Input, "this `[[deploy]]` needs `{key} = {example}`"))
                })
            })?);
        }
        let model = self.locate(&last[1]);
        let is_built_in = vision::catalog::CARDS.iter().any(|(name, _)| *name == last[1]);
        let is_name = is_built_in || vision::checkpoint::hub_name(Path::new(&last[1])).is_some();
        if !is_name || Path::new(&model).is_file() {
            last[1] = model;
        }
        let boards = last.split_off(2);
        let boards = self.expand(boards).map_err(|error| {
            self.at(table.get("boards").map_or(start, |boards_value| boards_value.span().start), error)
        })?;
        // Only the first board goes through clap, since there may be thousands.
        let words = [self.words(table, &push_command(), true)?, last, vec![boards[0].clone()]].concat();
        let mut push: Push = self.parse(push_command(), &words, start)?;
        push.boards = boards;
        let share = |value: &Spanned<DeValue>| {
            let percent =
                texts(value.get_ref()).and_then(|all| all.concat().strip_suffix('%')?.trim().parse().ok());
            let wrong = || {
                self.at(
                    value.span().start,
                    error!(Input, "`share` takes a percentage in quotes, such as \"10%\""),
                )
            };
            percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or_else(wrong)
        };
        // `serve` is a table of flags, `true` for a service with the default flags, or `false` for no service.
        let serve = table.get("serve").filter(|serve| serve.get_ref().as_bool() != Some(false));
        let serve = serve.map(|serve| {
            let words = match serve.get_ref().as_bool() {
                Some(_) => Vec::new(),
                None => self.words(self.table(serve, "serve")?, &ServeFlags::command(), false)?,
            };
            let words: ServeWords = self.parse(ServeFlags::command(), &words, serve.span().start)?;
            words
                .with_rules_read(self.locate("").as_ref())
                .and_then(|words| ServeFlags::check_service(&words).map(|()| words))
                .map_err(|error| self.at(serve.span().start, error))
        });
        Ok(Entry {
            line: self.line(start),
            push,
            share: table.get("share").map(share).transpose()?,
            serve: serve.transpose()?,
        })
    }

    /// `value` as a table, or an error that calls it `name`.
    fn table<'t>(&self, value: &'t Spanned<DeValue<'t>>, name: &str) -> Result<&'t DeTable<'t>> {
        value
            .get_ref()
            .as_table()
            .ok_or_else(|| self.at(value.span().start, error!(Input, "`{name}` must be a table of keys")))
    }

    /// Parses `words` as the arguments of `command`. An error names the line that holds the byte at `offset`.
    fn parse<T: FromArgMatches>(&self, command: Command, words: &[String], offset: usize) -> Result<T> {
        let parsed =
            command.try_get_matches_from(words).and_then(|matches: ArgMatches| T::from_arg_matches(&matches));
        parsed.map_err(|cause| self.at(offset, complaint(&cause)))
    }

    /// Converts the keys of `table` to flags of `command`.
    /// `is_deploy` says that the table is a `[[deploy]]`: [`ENTRY_KEYS`] are then skipped, and paths are resolved.
    fn words(&self, table: &DeTable, command: &Command, is_deploy: bool) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for (key, value) in
            table.iter().filter(|(key, _)| !(is_deploy && ENTRY_KEYS.contains(&&**key.get_ref())))
        {
            let name = key.get_ref();
            let wrong = |error| self.at(key.span().start, error);
            let long = name.replace('_', "-");
            let flags = || command.get_arguments().filter(|flag| !flag.is_hide_set());
            let Some(flag) = flags().find(|flag| flag.get_long() == Some(&long)) else {
                let known = flags().filter_map(|flag| Some(flag.get_long()?.replace('-', "_")));
                let entry_keys: &[&str] = if is_deploy { &ENTRY_KEYS } else { &[] };
                let entry_keys = entry_keys.iter().map(|&key| key.to_owned());
                return Err(wrong(error!(Input, "there is no key `{name}`").hint(match &**name {
                    "token" => "a token stays out of this file: the board makes one, or `token_file` names a file there".into(),
                    _ => format!("the keys here are: {}", entry_keys.chain(known).collect::<Vec<_>>().join(", ")),
                })));
            };
            let is_switch = matches!(flag.get_action(), ArgAction::SetTrue)
                || flag.get_num_args().is_some_and(|count| !count.takes_values());
            let is_path = is_deploy && flag.get_value_hint() != ValueHint::Unknown;
            let words: Vec<String> = match (is_switch, value.get_ref().as_bool(), texts(value.get_ref())) {
                (true, Some(is_on), _) => is_on.then(|| format!("--{long}")).into_iter().collect(),
                (true, ..) => return Err(wrong(error!(Input, "`{name}` takes true or false"))),
                (false, _, Some(texts))
                    if matches!(flag.get_action(), ArgAction::Append) || texts.len() == 1 || !is_path =>
                {
                    // A flag that cannot be repeated takes its list separated by commas.
                    let texts = if matches!(flag.get_action(), ArgAction::Append) {
                        texts
                    } else {
                        vec![texts.join(",")]
                    };
                    texts
                        .iter()
                        .map(|text| {
                            format!("--{long}={}", if is_path { self.locate(text) } else { text.clone() })
                        })
                        .collect()
                }
                _ if is_path => return Err(wrong(error!(Input, "`{name}` takes the name of a file"))),
                _ => return Err(wrong(error!(Input, "`{name}` takes text or a number"))),
            };
            // Parse this key's flags alone, so that the error for a bad value names the key's own line.
            if let Err(cause) = command.clone().try_get_matches_from(&words)
                && cause.kind() != ErrorKind::MissingRequiredArgument
            {
                return Err(wrong(complaint(&cause)));
            }
            all.extend(words);
        }
        Ok(all)
    }
}

/// A parser for the arguments of `jdeploy push`, which expects no program name in front of them.
fn push_command() -> Command {
    Push::augment_args(Command::new("push").no_binary_name(true))
}
