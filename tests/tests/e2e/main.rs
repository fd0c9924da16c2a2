//! `jdeploy` and `jrun`, as a user meets them.

mod answers;
mod backends;
mod bundles;
mod cuts;
mod engines;
mod fleets;
mod formats;
mod inputs;
mod links;
mod store;
mod tools;
mod verify;
