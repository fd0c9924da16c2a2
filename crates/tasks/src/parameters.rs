//! What can be chosen for each answer, as a flag or in a route's query.

use std::str::FromStr;

use report::{Result, error};
use serde::{Deserialize, Serialize};

/// One choice that a task offers.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// Its flag, and its name in a query.
    pub name: &'static str,
    /// What stands for its value in the help. With none, it is a switch that only streams have.
    pub value_name: &'static str,
    /// Its line of help.
    pub help: &'static str,
    /// Its value unless one is given, or for the help, where that comes from.
    pub default: &'static str,
    /// Says what to write in place of a value that will not do.
    pub check: fn(&str) -> Result<(), &'static str>,
}

/// The [`Parameter::check`] of a count.
pub fn above_zero(text: &str) -> Result<(), &'static str> {
    text.parse::<usize>().is_ok_and(|count| count > 0).then_some(()).ok_or("write a whole number above 0")
}

/// The values that were given, by the parameters' names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    given: Vec<(String, String)>,
    /// Whether the answers are to be scored, which some tasks have other defaults for.
    pub scoring: bool,
}

impl Parameters {
    /// The defaults for answers that are to be scored.
    pub fn for_scoring() -> Self {
        Self { scoring: true, ..Self::default() }
    }

    /// Gives `parameter` a value, if that is one that it can take.
    pub fn set(&mut self, parameter: &Parameter, value: &str) -> Result<()> {
        (parameter.check)(value)
            .map_err(|fix| error!(Input, "`{}` cannot be `{value}`: {fix}", parameter.name))?;
        self.given.push((parameter.name.to_owned(), value.to_owned()));
        Ok(())
    }

    /// Those that apply to an input that is no part of a stream.
    #[must_use]
    pub fn for_one_input(mut self) -> Self {
        let switches: Vec<Parameter> =
            Parameter::all().into_iter().filter(Parameter::is_for_streams).collect();
        self.given.retain(|(name, _)| switches.iter().all(|switch| switch.name != name));
        self
    }

    /// Fails if one that was given would have no effect on `task`.
    pub fn check_for(&self, task: crate::Task) -> Result<()> {
        let mut names = self.given.iter().map(|(name, _)| name);
        let Some(name) = names.find(|name| task.parameters.iter().all(|own| own.name != *name)) else {
            return Ok(());
        };
        Err(error!(Input, "`{name}` does not apply to a model whose task is `{}`", task.name)
            .hint("leave it out"))
    }

    /// The value that was given to `parameter`.
    pub fn given(&self, parameter: &Parameter) -> Option<&str> {
        self.given.iter().rfind(|(name, _)| name == parameter.name).map(|(_, value)| value.as_str())
    }

    /// The value of `parameter`.
    ///
    /// # Panics
    /// If the parameter's check lets a value pass that is no `T`.
    pub fn get<T: FromStr>(&self, parameter: &Parameter) -> T {
        self.given(parameter).unwrap_or(parameter.default).parse().ok().expect("the value has been checked")
    }
}

impl Parameter {
    /// Those of all tasks, each name once.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<Self> = crate::Task::all().flat_map(|task| task.parameters).copied().collect();
        all.sort_by_key(|parameter| parameter.name);
        all.dedup_by_key(|parameter| parameter.name);
        all
    }

    /// Whether it is a switch that makes an answer depend on the earlier ones.
    pub fn is_for_streams(&self) -> bool {
        self.value_name.is_empty()
    }

    /// The word of a command line that gives it `value`.
    pub fn word(&self, value: &str) -> String {
        if self.is_for_streams() { format!("--{}", self.name) } else { format!("--{}={value}", self.name) }
    }

    /// Its flag.
    #[cfg(feature = "cli")]
    pub fn flag(&self) -> clap::Arg {
        let check = self.check;
        let flag = clap::Arg::new(self.name).long(self.name);
        if self.is_for_streams() {
            return flag.help(self.help).action(clap::ArgAction::Set).num_args(0).default_missing_value("on");
        }
        flag.value_name(self.value_name)
            .help(format!("{} [default: {}]", self.help, self.default))
            .value_parser(move |text: &str| check(text).map(|()| text.to_owned()))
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
            let value = matches.try_get_one::<String>(parameter.name).ok()??;
            Some((parameter.name.to_owned(), value.clone()))
        };
        Ok(Self { given: Parameter::all().into_iter().filter_map(given).collect(), scoring: false })
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| self.given.extend(given.given))
    }
}
