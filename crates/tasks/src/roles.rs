//! The roles of a model's extra inputs: constants, a stereo pair, and state that goes from one frame to the next.
//!
//! The user states them in the `[inputs]` table of the model's card, which is its TOML file of settings.
//!
//! This module puts every network's ports in one order.
//! The inputs are the one or two pictures, and then the states. A constant is folded into the graph.
//! The outputs are those that the task reads, and then the next frame's states, in the order of the state inputs.

use std::collections::BTreeMap;

use graph::Port;
use graph::import::{Options, Source};
use report::{Result, ensure, error};
use vision::Settings;
use vision::card::{Role, View};

/// How many of a network's ports have each role.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Roles {
    /// The pictures that it takes at once: two for a stereo model, else one.
    pub views: usize,
    /// The tensors that it carries from frame to frame.
    pub states: usize,
}

impl Default for Roles {
    fn default() -> Self {
        Self { views: 1, states: 0 }
    }
}

/// The names of a state's input and output, and the shape that the card gives the state, if any.
type State<'a> = (&'a str, &'a str, Option<&'a [usize]>);

impl Roles {
    /// The roles that `settings` give.
    pub fn of(settings: &Settings) -> Self {
        let all = || settings.inputs.iter().flat_map(BTreeMap::values);
        let is_stereo = all().any(|role| matches!(role, Role::View(_)));
        let states = all().filter(|role| matches!(role, Role::State { .. })).count();
        Self { views: 1 + usize::from(is_stereo), states }
    }

    /// The `inputs` without the states and a stereo pair's right picture. A model's task is recognised by these.
    pub fn own_inputs(self, inputs: &[Port]) -> &[Port] {
        &inputs[..inputs.len().saturating_sub(self.states + self.views - 1)]
    }

    /// The `outputs` without those that carry state.
    pub fn own_outputs(self, outputs: &[Port]) -> &[Port] {
        &outputs[..outputs.len().saturating_sub(self.states)]
    }

    /// Each state's input and output.
    fn states<'a>(
        self,
        inputs: &'a [Port],
        outputs: &'a [Port],
    ) -> impl Iterator<Item = (&'a Port, &'a Port)> {
        inputs.iter().rev().zip(outputs.iter().rev()).take(self.states)
    }

    /// The card's `[inputs]` table that would give these ports their roles again. `None` if no port has a role.
    pub(crate) fn table(self, inputs: &[Port], outputs: &[Port]) -> Option<BTreeMap<String, Role>> {
        let state = |(input, output): (&Port, &Port)| {
            (input.name.clone(), Role::State { state: output.name.clone(), shape: None })
        };
        let mut table: BTreeMap<String, Role> = self.states(inputs, outputs).map(state).collect();
        if self.views == 2 {
            let views = inputs.iter().zip([View::Left, View::Right]);
            table.extend(views.map(|(input, view)| (input.name.clone(), Role::View(view))));
        }
        (!table.is_empty()).then_some(table)
    }

    /// Fails unless the translated network's ports can have these roles.
    pub(crate) fn admit(self, inputs: &[Port], outputs: &[Port]) -> Result<()> {
        let has_all = inputs.len() >= self.views + self.states && outputs.len() > self.states;
        ensure!(
            self == Self::default() || has_all,
            Input,
            "the answer does not depend on all of the card's `[inputs]`"
        );
        if self.views == 2 {
            let [left, right] = [&inputs[0], &inputs[1]];
            let is_alike = left.shape == right.shape && left.element == right.element;
            ensure!(
                is_alike,
                Input,
                "`{}` and `{}` differ in shape or type, so they are no pair",
                left.name,
                right.name
            );
        }
        for (input, output) in self.states(inputs, outputs) {
            ensure!(
                input.element == output.element,
                Input,
                "the state `{}` is {}, but `{}` is {}",
                input.name,
                input.element,
                output.name,
                output.element
            );
            if input.shape != output.shape {
                return Err(error!(
                    Input,
                    "the state `{}` has shape {:?}, but `{}` gives {:?}",
                    input.name,
                    input.shape,
                    output.name,
                    output.shape
                )
                .hint("name the output that carries this state, or give its `shape`"));
            }
        }
        Ok(())
    }
}

/// Applies the card's `[inputs]` in `settings` to `source`.
/// It fills in the constants, splits an input that takes a stereo pair, and puts the ports in this module's order.
pub(crate) fn apply(source: &mut Source, settings: &Settings, options: &mut Options) -> Result<()> {
    // The names of the inputs for the left picture, and of those for the right one.
    let mut views: [Vec<String>; 2] = Default::default();
    let mut states: Vec<State> = Vec::new();
    for (name, role) in settings.inputs.iter().flatten() {
        // This fails if the model has no input of that name.
        source.input_lengths(name)?;
        match role {
            Role::Number(number) => source.fill_input(name, &[*number as f32])?,
            Role::Numbers(all) => {
                source.fill_input(name, &all.iter().map(|&x| x as f32).collect::<Vec<_>>())?
            }
            Role::View(View::Left) => views[0].push(name.clone()),
            Role::View(View::Right) => views[1].push(name.clone()),
            Role::View(View::Pair) => {
                let halves = ["left", "right"].map(|side| format!("{name}_{side}"));
                source.split_input(name, [&halves[0], &halves[1]])?;
                views.iter_mut().zip(halves).for_each(|(view, half)| view.push(half));
            }
            Role::State { state, shape } => states.push((name, state, shape.as_deref())),
        }
    }
    let views: Vec<&str> = match &views {
        [left, right] if left.len() == right.len() && left.len() <= 1 => {
            views.iter().flatten().map(String::as_str).collect()
        }
        _ => {
            return Err(error!(Input, "the card's `[inputs]` do not name one left and one right picture")
                .hint("write `NAME = \"left\"` and `NAME = \"right\"`, or `NAME = \"pair\"` for one input that takes both"));
        }
    };
    let with_roles: Vec<&str> = views.iter().copied().chain(states.iter().map(|state| state.0)).collect();
    if let Some(other) =
        source.input_names().into_iter().find(|name| !views.is_empty() && !with_roles.contains(name))
    {
        return Err(error!(Input, "the stereo model's input `{other}` has no role")
            .hint("add it to the card's `[inputs]`"));
    }
    source.put_inputs_last(&with_roles);
    if states.is_empty() { Ok(()) } else { carry(source, &states, options) }
}

/// Puts the outputs of `states` last, and gives each of their inputs a fixed shape.
fn carry(source: &mut Source, states: &[State], options: &mut Options) -> Result<()> {
    let all = source.output_names();
    let next: Vec<&str> = states.iter().map(|state| state.1).collect();
    if let Some(name) = next.iter().find(|name| !all.contains(name)) {
        return Err(error!(Input, "the model has no output `{name}`")
            .hint(format!("its outputs are: {}", all.join(", "))));
    }
    let chosen = options.output.take();
    let mut task_outputs: Vec<&str> = match &chosen {
        Some(name) => vec![name],
        None => all.iter().copied().filter(|name| !next.contains(name)).collect(),
    };
    // If every output is a state, as with a running mean, the first one is also the answer.
    if task_outputs.is_empty() {
        task_outputs.push(all[0]);
    }
    let first = task_outputs.len();
    *source = source.giving(&[task_outputs, next].concat())?;

    // The states whose shapes are not yet known: each one's input name and output index.
    let mut open = Vec::new();
    for (index, &(input, _, shape)) in states.iter().enumerate() {
        let lengths = source.input_lengths(input)?;
        if shape.is_none() && lengths.iter().skip(1).any(Option::is_none) {
            open.push((input, first + index));
        }
        let least: Vec<usize> = lengths.iter().map(|length| length.unwrap_or(1)).collect();
        source.set_input_shape(input, shape.unwrap_or(&least))?;
    }
    if open.is_empty() {
        return Ok(());
    }
    // A model that leaves a state's shape open accepts lengths of 1 there, and broadcasts them.
    // So importing it with those lengths gives the real shapes at its state outputs.
    let first_frame = source.import(options).map_err(|error| {
        error
            .within("cannot find the shape of its states")
            .hint("give each, as in `{ state = \"NAME\", shape = [1, 16, 32, 32] }`")
    })?;
    open.into_iter().try_for_each(|(input, output)| {
        source.set_input_shape(input, &first_frame.graph.outputs()[output].shape)
    })
}
