//! What can be chosen for each answer, as a flag or in a route's query.

use std::fmt;

use report::{Result, error};

/// What a parameter has been given.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A whole number.
    Count(usize),
    /// A number from 0 to 1.
    Share(f32),
    /// Names or numbers.
    Words(Vec<String>),
    /// A switch is on.
    On,
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Share(share) => share.fmt(f),
            Self::Words(words) => f.write_str(&words.join(",")),
            Self::On => f.write_str("on"),
        }
    }
}

/// One choice that a task offers.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// Its flag, and its name in a query.
    pub name: &'static str,
    /// What stands for its value in the help. With none, it is a switch that only streams have.
    pub value_name: &'static str,
    /// Its line of help.
    pub help: &'static str,
    /// For the help: its value unless one is given, or where that comes from.
    pub default: &'static str,
    /// Reads its value, or says what to write instead.
    pub parse: fn(&str) -> Result<Value, &'static str>,
}

/// The values that were given, by the parameters' names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters {
    given: Vec<(&'static str, Value)>,
    /// Whether the answers are to be scored, which some tasks have other defaults for.
    pub scoring: bool,
}

impl Parameters {
    /// The defaults for answers that are to be scored.
    pub fn for_scoring() -> Self {
        Self { scoring: true, ..Self::default() }
    }

    /// These parameters, with `parameter` set to `value`.
    #[must_use]
    pub fn with(mut self, parameter: &Parameter, value: Value) -> Self {
        self.given.retain(|(name, _)| *name != parameter.name);
        self.given.push((parameter.name, value));
        self
    }

    /// Gives `parameter` the value in `text`, if that is one that it can take.
    pub fn set(&mut self, parameter: &Parameter, text: &str) -> Result<()> {
        let value = (parameter.parse)(text)
            .map_err(|fix| error!(Input, "`{}` cannot be `{text}`: {fix}", parameter.name))?;
        *self = std::mem::take(self).with(parameter, value);
        Ok(())
    }

    /// The parameters whose names `is_kept` accepts.
    #[must_use]
    pub fn only(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        Self { given: self.given.iter().filter(|(name, _)| is_kept(name)).cloned().collect(), ..*self }
    }

    /// The parameters without the switches that only streams have.
    #[must_use]
    pub fn for_one_input(&self) -> Self {
        Self { given: self.given.iter().filter(|(_, value)| *value != Value::On).cloned().collect(), ..*self }
    }

    /// The names of those that were given.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.given.iter().map(|(name, _)| *name)
    }

    /// The value that was given to `parameter`.
    pub fn given(&self, parameter: &Parameter) -> Option<&Value> {
        self.given.iter().find(|(name, _)| *name == parameter.name).map(|(_, value)| value)
    }

    /// The whole number that was given to `parameter`.
    pub fn count(&self, parameter: &Parameter) -> Option<usize> {
        if let Value::Count(count) = self.given(parameter)? { Some(*count) } else { None }
    }

    /// The share that was given to `parameter`.
    pub fn share(&self, parameter: &Parameter) -> Option<f32> {
        if let Value::Share(share) = self.given(parameter)? { Some(*share) } else { None }
    }

    /// The words that were given to `parameter`.
    pub fn words(&self, parameter: &Parameter) -> Option<&[String]> {
        if let Value::Words(words) = self.given(parameter)? { Some(words) } else { None }
    }
}

impl Parameter {
    /// Whether it is a switch that makes an answer depend on the earlier ones.
    pub fn is_for_streams(&self) -> bool {
        self.value_name.is_empty()
    }

    /// The word of a command line that gives it `value`.
    pub fn word(&self, value: &Value) -> String {
        if self.is_for_streams() { format!("--{}", self.name) } else { format!("--{}={value}", self.name) }
    }

    /// Its flag.
    #[cfg(feature = "cli")]
    pub fn flag(&self) -> clap::Arg {
        let flag = clap::Arg::new(self.name).long(self.name).value_parser(self.parse);
        if self.is_for_streams() {
            return flag.help(self.help).action(clap::ArgAction::Set).num_args(0).default_missing_value("on");
        }
        flag.value_name(self.value_name).help(format!("{} [default: {}]", self.help, self.default))
    }
}

/// As flags, they are those of all tasks.
#[cfg(feature = "cli")]
impl clap::Args for Parameters {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Parameter::all().iter().map(Parameter::flag))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

/// It takes whichever parameters' flags the command has.
#[cfg(feature = "cli")]
impl clap::FromArgMatches for Parameters {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let given = |parameter: Parameter| {
            let value = matches.try_get_one::<Value>(parameter.name).ok()??;
            Some((parameter.name, value.clone()))
        };
        Ok(Self { given: Parameter::all().into_iter().filter_map(given).collect(), scoring: false })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
