//! The host's share of a push: from what the user names to a release with its expected outputs.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use release::{Draft, Folders, Request};
use report::{Kind, Progress, Result, bytes, error};
use vision::card::Download;
use vision::{Picture, Recipe, Settings, Spec};

/// What goes into a release, besides the model.
#[derive(Args, Default)]
pub struct ReleaseFlags {
    /// The model's name on the board [default: the file's name]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub request: Request,
    /// Check the board's answers on this picture, in place of the built-in one; may be repeated
    #[arg(long, value_name = "IMG")]
    pub check_image: Vec<PathBuf>,
    #[command(flatten)]
    pub folders: Folders,
    /// Give a model with operators that we lack to TensorRT as it is, with no check of its answers
    #[arg(long)]
    pub allow_unchecked: bool,
    #[command(flatten)]
    pub card: Settings,
}

/// Finds a model, and downloads what its card names.
pub fn find(model: &Path, flags: &Settings, progress: &Progress) -> Result<Spec> {
    Spec::find(model, flags, &|download| fetch(download, progress))
}

fn fetch(download: &Download, progress: &Progress) -> Result<Vec<u8>> {
    use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
    let Download { file, url, licence, .. } = download;
    progress.step(format!(
        "downloading {file}{}",
        licence.as_ref().map_or(String::new(), |licence| format!(" ({licence})"))
    ));
    let tls =
        TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let [soon, late] = [20, 3600].map(|seconds| Some(Duration::from_secs(seconds)));
    let config = ureq::Agent::config_builder().tls_config(tls).timeout_resolve(soon).timeout_connect(soon);
    let agent =
        config.timeout_recv_response(soon.map(|soon| 3 * soon)).timeout_global(late).build().new_agent();
    let read = || -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let (mut body, mut content) =
            (agent.get(url).call()?.into_body().into_reader().take(2 << 30), Vec::new());
        while (&mut body).take(1 << 18).read_to_end(&mut content)? > 0 {
            progress.update(format!("downloading {file}: {}", bytes(content.len() as u64)));
        }
        Ok(content)
    };
    read().map_err(|cause| {
        error!(Unavailable, "cannot download {url}: {cause}")
            .hint(format!("save it as `{file}` in a folder, and name that folder in `JDEPLOY_MODELS`"))
    })
}

impl ReleaseFlags {
    /// Everything that can go wrong with a model or a picture does so here, before any board is touched.
    /// `output` is the file that the draft will be written to, if any.
    pub fn draft(&self, model: &Path, output: Option<&Path>, progress: &Progress) -> Result<Draft> {
        self.name.as_deref().map_or(Ok(()), release::manifest::check_name)?;
        progress.update("reading the model");
        let spec = find(model, &self.card, progress)?;
        output.map_or(Ok(()), |output| spec.spare(output))?;
        let name = self.name.clone().unwrap_or_else(|| spec.name.trim_start_matches(['.', '-']).to_owned());
        let source = model.file_name().unwrap_or_default().to_string_lossy();
        let pictures = self.pictures(model, progress)?;
        let describe = |recipe: &Recipe, notes: &[String]| {
            notes.iter().for_each(|note| progress.note(format!("{name}: {note}")));
            let (task, classes) =
                (recipe.output.task().command(), report::count(recipe.labels.len(), "class"));
            progress.note(format!("{name}: {task}, {classes}; {}", recipe.input));
        };
        let mut draft = match spec.source.import(&spec.options()) {
            Err(refusal) if refusal.kind == Kind::Unsupported && self.allow_unchecked => {
                let mut notes = vec![format!(
                    "warning: it goes to TensorRT as it is, and its answers are not checked, since {refusal}"
                )];
                let (draft, recipe) = Draft::unchecked(&name, &source, &spec, &pictures, &mut notes)?;
                describe(&recipe, &notes);
                draft
            }
            Err(mut refusal) => {
                if let (Kind::Unsupported, Some(hint), true) =
                    (refusal.kind, &mut refusal.hint, refusal.message.contains("cannot run"))
                {
                    *hint += "\nhint: if the board's TensorRT has these operators, `--allow-unchecked` deploys the model without a check";
                }
                return Err(refusal);
            }
            Ok(graph::import::Imported { graph, mut notes }) => {
                let recipe = spec.recipe(Some(&graph), graph.inputs(), graph.outputs(), &mut notes)?;
                describe(&recipe, &notes);
                progress.update("computing the expected output");
                Draft::checked(&name, &source, &vision::Model { graph, recipe, notes }, &pictures)?
            }
        };
        (draft.manifest.request, draft.manifest.folders) = (self.request.clone(), self.folders.clone());
        Ok(draft)
    }

    fn pictures(&self, model: &Path, progress: &Progress) -> Result<Vec<Picture>> {
        let open = |path: &PathBuf| {
            let (picture, warning) = Picture::open(path, true)?;
            warning.into_iter().for_each(|warning| progress.note(format!("{}: {warning}", path.display())));
            Ok(picture)
        };
        match &self.check_image[..] {
            // A photo holds nothing that the sample knows.
            [] if model == Path::new("sample") => {
                Ok(vec![Picture::decode(include_bytes!("../../../photos/shapes.png"), true)?.0])
            }
            [] => Ok(vec![Picture::built_in()]),
            paths => paths.iter().map(open).collect(),
        }
    }
}
