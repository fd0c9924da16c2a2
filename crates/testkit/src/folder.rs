//! Small models and their cards (the TOML files that describe models), in temporary folders.

use std::fs;
use std::path::{Path, PathBuf};

use graph::export::{self, Format};
use graph::{Builder, Element, Port, Tensor, ValueId};
use report::Result;
use tasks::{Model, Recipe};
use tempfile::TempDir;
use vision::{Card, Settings, Spec, catalog};

/// A temporary folder that holds a model as `m.onnx`.
pub struct Folder(TempDir);

impl Folder {
    /// Writes a model with one input `x` of shape `input`, and one output `y` that `body` builds from it.
    pub fn with(input: &[usize], body: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>) -> Self {
        let mut builder = Builder::default();
        let x = builder.input(port("x", input));
        let y = body(&mut builder, x).unwrap();
        builder.output("y", Element::Float32, y);
        let folder = Self(TempDir::new().unwrap());
        folder.write("m.onnx", export::write(&builder.finish(), Format::STORED).bytes);
        folder
    }

    /// Writes a model with these input and output shapes, whose output is all zeros.
    pub fn shaped(input: &[usize], output: &[usize]) -> Self {
        Self::with(input, |builder, _| {
            Ok(builder.tensor(Tensor::new(output, vec![0.0; output.iter().product()])))
        })
    }

    /// Adds an entry to the model's metadata. Protobuf messages merge when they are concatenated.
    pub fn annotate(&self, key: &str, value: &str) {
        // A field's tag is `number << 3 | 2`. `metadata_props` is field 14, and its key and value are fields 1 and 2.
        let field = |tag, bytes: &[u8]| [&[tag, u8::try_from(bytes.len()).unwrap()], bytes].concat();
        let entry = field(14 << 3 | 2, &[field(10, key.as_bytes()), field(18, value.as_bytes())].concat());
        self.write("m.onnx", [fs::read(self.path("m.onnx")).unwrap(), entry].concat());
    }

    /// The path of the file `name` in this folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes the file `name`.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Loads the model with the command-line settings in `flags`, which is written in the TOML of a card.
    pub fn load(&self, flags: &str) -> Result<Model> {
        Model::read(Spec::find(&self.path("m.onnx"), &settings(flags), &catalog::offline)?)
    }

    /// Writes `card` beside the model as `m.toml`, and loads the model.
    pub fn carded(&self, card: &str) -> Result<Model> {
        self.write("m.toml", card);
        self.load("")
    }
}

/// Lets tests get the [`Recipe`] of a model that takes pictures.
pub trait HasRecipe {
    /// The model's recipe. Panics if the model takes no pictures.
    fn recipe(&self) -> Recipe;
}

impl HasRecipe for Model {
    fn recipe(&self) -> Recipe {
        self.interface.pictures().unwrap().clone()
    }
}

/// A port of floats.
pub fn port(name: &str, shape: &[usize]) -> Port {
    Port { name: name.into(), element: Element::Float32, shape: shape.to_vec() }
}

/// The settings in the `text` of a card.
pub fn settings(text: &str) -> Settings {
    Card::parse(text).unwrap().settings
}

/// Fails the test unless `result` is an error whose message or hint holds `text`.
#[track_caller]
pub fn refused<T>(result: Result<T>, text: &str) {
    let said = result.err().expect("it was accepted").render();
    assert!(said.contains(text), "{said}");
}
