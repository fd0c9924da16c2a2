//! The hash of a model file's network, which the cache remembers so that opening the model need not read its weights.

use std::cell::OnceCell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use engine::Network;
use vision::Spec;

/// The hash is cached only for a network with at least this many parameters. A smaller one is hashed quickly enough.
const LEAST_PARAMETERS: usize = 1 << 21;

/// The SHA-256 of a network as a release stores it. It is worked out when first asked for.
#[derive(Default)]
pub struct NetworkHash {
    hash: OnceCell<String>,
    /// The files that the network was read from, and the settings that it was read with.
    source: Option<(Vec<PathBuf>, String)>,
    /// The folder in which the hash may be remembered.
    cache: Option<PathBuf>,
}

impl NetworkHash {
    pub fn known(hash: &str) -> Self {
        Self { hash: hash.to_owned().into(), ..Self::default() }
    }

    /// For the network that was translated from `spec`.
    pub fn of_spec(spec: &Spec) -> Self {
        let files = spec.source.path().map(|path| [vec![path.to_owned()], spec.source.side_files()].concat());
        Self { source: files.map(|files| (files, format!("{:?}", spec.settings))), ..Self::default() }
    }

    pub fn remember_in(&mut self, cache: &Path) {
        self.cache = Some(cache.to_owned());
    }

    pub fn get(&self, network: &Network) -> &str {
        self.hash.get_or_init(|| {
            let Some(memo) = self.memo(network) else { return report::sha256(&network.stored()) };
            recall(&memo).unwrap_or_else(|| {
                let hash = report::sha256(&network.stored());
                // A cache that cannot be written only makes the next start slower.
                drop(remember(&memo, &hash));
                hash
            })
        })
    }

    /// The cache file for the hash. Its name is a hash of the model's files, the settings, this program and the graph.
    fn memo(&self, network: &Network) -> Option<PathBuf> {
        let graph = network.graph().filter(|graph| graph.parameters() >= LEAST_PARAMETERS)?;
        let (cache, (files, settings)) = self.cache.as_ref().zip(self.source.as_ref())?;
        let contents: Vec<String> =
            files.iter().map(|file| report::sha256_of_file(file).ok()).collect::<Option<_>>()?;
        let program = std::env::current_exe().and_then(|path| path.metadata()).ok()?;
        let program = (program.ino(), program.len(), program.mtime(), program.mtime_nsec());
        let shape = (graph.inputs(), graph.nodes(), graph.outputs());
        let key = report::sha256(format!("{contents:?} {settings} {program:?} {shape:?}").as_bytes());
        Some(cache.join(format!("{key:.32}.hash")))
    }
}

fn remember(memo: &Path, hash: &str) -> std::io::Result<()> {
    if let Some(folder) = memo.parent() {
        fs_err::create_dir_all(folder)?;
    }
    fs_err::write(memo, format!("{hash} {}", report::sha256(hash.as_bytes())))
}

/// The hash in the file `memo`, if its checksum follows it.
fn recall(memo: &Path) -> Option<String> {
    let text = fs_err::read_to_string(memo).ok()?;
    let (hash, checksum) = text.split_once(' ')?;
    (report::sha256(hash.as_bytes()) == checksum).then(|| hash.to_owned())
}
