//! `jrun infer`: any model, on raw tensors.

use std::path::PathBuf;

use backend::Precision;
use clap::Args;
use graph::npy;
use release::store::Store;
use report::{Result, error, say};
use serde_json::json;

use super::ModelFlags;
use crate::output::{self, Guard};

#[derive(Args)]
pub struct Infer {
    /// A .npy file; one for each of the model's inputs, in order
    #[arg(long, value_name = "X.npy", num_args = 1..)]
    input: Vec<PathBuf>,
    /// Where 0.npy, 1.npy, ... go, in the model's output order
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    #[command(flatten)]
    flags: ModelFlags,
}

impl Infer {
    pub fn run(self, json: bool) -> Result<bool> {
        let store = Store::locate()?;
        let origin = self.flags.origin(&store, None)?;
        let inputs = self.input.iter().map(|path| npy::read(path)).collect::<Result<Vec<_>>>()?;
        let finite = inputs.iter().flat_map(|tensor| &tensor.data).all(|x| x.is_finite());
        let mut session = self.flags.load(
            &store,
            &origin,
            Some(inputs.iter().map(|tensor| tensor.shape.clone()).collect()),
        )?;
        let file = |index: usize| self.out_dir.join(format!("{index}.npy"));
        let guard = Guard::new(&self.input);
        (0..session.ports()[1].len()).try_for_each(|index| guard.check(&file(index)))?;
        let outputs = session.infer(inputs)?;

        let (half, mut listed, mut spoilt) = (session.precision() == Precision::Fp16, Vec::new(), None);
        for (index, (tensor, port)) in outputs.iter().zip(&session.ports()[1]).enumerate() {
            let path = file(index);
            output::write(&path, &npy::encode(tensor, port.element))?;
            listed.push(json!({"name": port.name, "shape": port.shape, "type": port.element, "file": path.to_string_lossy()}));
            if !json {
                say(format!("{}  {} {:?} {}", path.display(), port.element, port.shape, port.name))?;
            }
            if finite && tensor.data.iter().any(|x| x.is_nan() || half && x.is_infinite()) {
                spoilt = spoilt.or(Some(&port.name));
            }
        }
        if let Some(name) = spoilt {
            let hint = if half {
                "this is probably an overflow, so use `--precision fp32`"
            } else {
                "the files are written, for a closer look"
            };
            return Err(error!(NotFinite, "the output `{name}` holds NaN or infinity").hint(hint));
        }
        if json {
            say(json!({"model": session.name(), "backend": session.backend(), "precision": session.precision(), "outputs": listed}).to_string())?;
        }
        Ok(true)
    }
}
