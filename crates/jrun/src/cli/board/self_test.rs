//! The self-test of `verify`: one model, prepared and checked on each backend.

use std::path::Path;

use board::health::{check, failure};
use board::protocol::Event;
use board::{Libraries, choice};
use engine::Backend;
use release::Request;
use release::store::Store;
use report::Result;
use targets::{Check, Status, System};

use crate::open::child::Launcher;
use crate::open::model::{Origin, ReadModel};
use crate::open::order::TrialOrder;
use crate::open::selection::BackendSelection;

/// A copy of `order` for each stage of the model at `origin`, with the stage's name if there are several stages.
fn orders(origin: &Origin, order: &TrialOrder) -> Result<Vec<(Option<String>, TrialOrder)>> {
    let stages: Vec<(String, Vec<usize>)> = match origin {
        Origin::Release(release) => {
            release.manifest.stages().into_iter().map(|stage| (stage.name, stage.batches)).collect()
        }
        Origin::File(_) => {
            let interface = ReadModel::read(origin, &order.reading)?.interface;
            interface.stages.iter().map(|stage| (stage.name.to_string(), stage.batch_sizes())).collect()
        }
    };
    let has_several = stages.len() > 1;
    let each = |(stage, (name, batches))| {
        (has_several.then_some(name), TrialOrder { stage, batches, ..order.clone() })
    };
    Ok(stages.into_iter().enumerate().map(each).collect())
}

/// Prepares and checks each stage of the model at `origin` on every backend that this board can use.
pub fn run(
    launcher: &Launcher,
    system: &System,
    libraries: &Libraries,
    origin: &Origin,
    order: &TrialOrder,
    say: &dyn Fn(Event),
) -> Result<Vec<Check>> {
    // A foreign model is one that our importer cannot read, so that only TensorRT can run it.
    let foreign = origin.release().is_some_and(|release| release.manifest.unchecked.is_some());
    let model = &origin.path(order.deployed);
    let test = |backend: Backend, (stage, order): &(Option<String>, TrialOrder)| {
        let id = &match stage {
            Some(stage) => format!("self-test-{backend}-{stage}"),
            None => format!("self-test-{backend}"),
        };
        let request = Request { backend: Some(backend), ..Request::default() };
        let Ok(choice) = choice::choose(system, libraries, &request, foreign) else {
            return check(id, Status::Skip, "this backend is not usable", None);
        };
        match (BackendSelection { launcher, model, order: order.clone(), choice, request: &request, say })
            .run()
        {
            Ok(verdict) => {
                let agreement = verdict
                    .checks
                    .first()
                    .map_or("it runs, with nothing to compare".into(), ToString::to_string);
                let earlier: String =
                    verdict.passed_over.iter().map(|each| format!("; but {}", each.reason)).collect();
                check(
                    id,
                    if earlier.is_empty() { Status::Pass } else { Status::Warn },
                    format!("{}: {agreement}{earlier}", verdict.precision),
                    None,
                )
            }
            Err(error) => failure(id, error),
        }
    };
    let orders = orders(origin, order)?;
    let backends = [Backend::Tensorrt, Backend::Cudnn, Backend::Cpu].into_iter();
    Ok(backends.flat_map(|backend| orders.iter().map(move |order| test(backend, order))).collect())
}

/// Makes a temporary store inside `parent`. Dropping the `TempDir` deletes the store.
pub fn scratch_store(parent: &Path) -> Result<(Store, tempfile::TempDir)> {
    let folder = tempfile::Builder::new().prefix(".jrun-test.").tempdir_in(parent)?;
    Ok((Store::temporary(folder.path().to_owned()), folder))
}
