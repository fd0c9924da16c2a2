//! The parameters that a user can set for each answer, as a command-line flag or in an HTTP request's query.

use std::fmt;

use report::{Result, error};

/// The value of a parameter.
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

/// One parameter that a task offers, such as `--threshold`.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// Its flag, and its name in a query.
    pub name: &'static str,
    /// The placeholder for its value in the help. If this is empty, the parameter is a switch that only streams have.
    pub value_name: &'static str,
    /// Its line of help.
    pub help: &'static str,
    /// The help's text for its default: a value, or where the value comes from.
    pub default: &'static str,
    /// Reads its value, or says what to write instead.
    pub parse: fn(&str) -> Result<Value, &'static str>,
}

/// The values that were given, by the parameters' names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters {
    given: Vec<(&'static str, Value)>,
    /// Whether the answers will be scored against ground truth. Some tasks then use other defaults.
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

    /// Parses `text` and makes it the value of `parameter`. Fails if the parameter cannot take that value.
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

    /// The names of the parameters that were given a value.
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
    /// Whether the parameter is a switch such as `--track`, which makes an answer depend on earlier frames.
    pub fn is_for_streams(&self) -> bool {
        self.value_name.is_empty()
    }

    /// The command-line argument that gives the parameter `value`, such as `--top=3`.
    pub fn word(&self, value: &Value) -> String {
        if self.is_for_streams() { format!("--{}", self.name) } else { format!("--{}={value}", self.name) }
    }

    /// The parameter as an argument of a clap command.
    #[cfg(feature = "cli")]
    pub fn flag(&self) -> clap::Arg {
        let flag = clap::Arg::new(self.name).long(self.name).value_parser(self.parse);
        if self.is_for_streams() {
            return flag.help(self.help).action(clap::ArgAction::Set).num_args(0).default_missing_value("on");
        }
        flag.value_name(self.value_name).help(format!("{} [default: {}]", self.help, self.default))
    }
}

/// Adds a flag to the command for each parameter of any task.
#[cfg(feature = "cli")]
impl clap::Args for Parameters {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Parameter::all().iter().map(Parameter::flag))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

/// Reads the parameters whose flags the command has, and ignores the others.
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
