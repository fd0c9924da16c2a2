//! What the commands and the server share in applying a rules file.

use pipeline::{PipelineInterface, View};
use release::store::Store;
use report::{Result, error};
use rules::Rules;
use rules::delivery::Delivery;
use tasks::detect::{Detector, TRACK};
use tasks::parameters::{Parameters, Value};

/// `parameters` with tracking turned on, which rules need.
pub fn with_tracks(parameters: Parameters) -> Parameters {
    parameters.with(&TRACK, Value::On)
}

/// Fails unless `view` has a detector on the whole frame, and the detectors know every class that `rules` name.
pub fn admit(rules: &Rules, interface: &PipelineInterface, view: View) -> Result<()> {
    let detectors =
        interface.whole_frame(view).filter(|(_, stage)| stage.model.decoder.get::<Detector>().is_some());
    let labels =
        detectors.map(|(_, stage)| Ok(&stage.model.pictures()?.labels[..])).collect::<Result<Vec<_>>>()?;
    if labels.is_empty() {
        return Err(error!(Usage, "rules count a detector's objects, and this model has no detector")
            .hint("leave `--rules` out"));
    }
    rules.admit_classes(&labels)
}

/// Starts sending the events of `rules` to their outputs. They are stored in the folder of the model `name`.
pub fn deliver(rules: Rules, name: &str) -> Result<Delivery> {
    Delivery::start(rules, &Store::locate()?.root().join("events").join(name))
}
