//! Our CUDA C kernels: specialised by constants, compiled by the board's NVRTC, and cached.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use engine::device::KernelSource;
use nvidia::Version;
use nvidia::driver::{Device, Function, Gpu, Grid, Module};
use nvidia::nvrtc::Nvrtc;
use report::Result;

use crate::cache::Entry;

/// The CUDA source that comes before every kernel's own.
pub(crate) const PRELUDE: &str =
    concat!(include_str!("../kernels/machine.cu"), include_str!("../kernels/prelude.cu"));

/// One kernel, ready to compile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// Its source, less the prelude.
    pub(crate) body: String,
    /// How it is launched.
    pub grid: Grid,
}

impl Kernel {
    /// Specialises a pipeline's kernel `source` with its constants, and sizes its launch for `device`.
    pub fn of(source: &KernelSource, device: &Device) -> Self {
        const THREADS: usize = KernelSource::THREADS;
        let mut text = Text::default();
        text.ints(&source.integers);
        for (name, value) in &source.floats {
            text.float(name, *value);
        }
        let blocks = source.threads.map_or(16 * device.multiprocessors, |threads| threads.div_ceil(THREADS));
        text.line(source.text).kernel([blocks, 1, 1], THREADS, 0)
    }

    /// The whole translation unit. Its entry point is `run`.
    pub fn source(&self) -> String {
        [PRELUDE, &self.body].concat()
    }
}

/// A kernel's CUDA source, while it is being put together.
#[derive(Default)]
pub(crate) struct Text(String);

/// A CUDA C expression for exactly `value`, even if that is infinite or NaN.
pub(crate) fn literal(value: f32) -> String {
    if value.is_finite() {
        format!("({value:e}f)")
    } else {
        format!("__uint_as_float({:#x}u)", value.to_bits())
    }
}

impl Text {
    /// Appends `code` and a newline.
    pub fn line(&mut self, code: impl AsRef<str>) -> &mut Self {
        writeln!(self.0, "{}", code.as_ref()).expect("a string takes any text");
        self
    }

    /// Declares each of `constants` as a `constexpr int`.
    pub fn ints(&mut self, constants: &[(&str, usize)]) -> &mut Self {
        constants
            .iter()
            .fold(self, |text, (name, value)| text.line(format!("constexpr int {name} = {value};")))
    }

    /// Defines the macro `name` as the float `value`.
    pub fn float(&mut self, name: &str, value: f32) -> &mut Self {
        self.line(format!("#define {name} {}", literal(value)))
    }

    /// The kernel of this source, launched as `blocks` blocks of `threads` threads and `shared` bytes each.
    pub fn kernel(&self, blocks: [usize; 3], threads: usize, shared: usize) -> Kernel {
        let grid = Grid { blocks: blocks.map(|n| n as u32), threads: threads as u32, shared: shared as u32 };
        Kernel { body: format!("constexpr int THREADS = {threads};\n{}", self.0), grid }
    }
}

/// Turns kernels into functions on a GPU. NVRTC is loaded only when the cache lacks one.
pub(crate) struct Compiler {
    gpu: Gpu,
    driver: Version,
    /// The folder of the cached kernels.
    folder: PathBuf,
    nvrtc: Option<Nvrtc>,
    /// Maps a kernel's body to its compiled image, and whether that is in the cache on disk.
    images: HashMap<String, (Vec<u8>, bool)>,
    /// Maps a kernel's body to its module, once that is loaded on the GPU.
    modules: HashMap<String, Rc<Module>>,
}

impl Compiler {
    pub fn new(gpu: &Gpu, driver: Version, cache: &Path) -> Self {
        Self {
            gpu: gpu.clone(),
            driver,
            folder: cache.join("kernels"),
            nvrtc: None,
            images: HashMap::new(),
            modules: HashMap::new(),
        }
    }

    /// The newest CUDA version that the driver serves.
    pub fn driver(&self) -> Version {
        self.driver
    }

    /// The cache entry for `kernel`. Its name hashes the GPU's capability, the driver's version and the source.
    fn entry(&self, kernel: &Kernel) -> Entry {
        let name = report::sha256(
            format!("{} {} {}", self.gpu.device().sm, self.driver, kernel.source()).as_bytes(),
        );
        Entry::new(self.folder.join(&name[..32]), &[])
    }

    /// Compiles those of `kernels` that are neither in memory nor in the cache, on all cores.
    pub fn compile<'a>(&mut self, kernels: impl IntoIterator<Item = &'a Kernel>) -> Result<()> {
        let mut missing = Vec::new();
        let mut seen = HashSet::new();
        for kernel in kernels {
            if self.images.contains_key(&kernel.body) || !seen.insert(&kernel.body) {
                continue;
            }
            match self.entry(kernel).read() {
                Ok((image, _)) => drop(self.images.insert(kernel.body.clone(), (image, true))),
                Err(_) => missing.push(kernel),
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let nvrtc = match &self.nvrtc {
            Some(nvrtc) => nvrtc,
            None => self.nvrtc.insert(Nvrtc::find(self.driver.0)?),
        };
        // Each worker takes the next kernel in turn. The longest go first, so that all workers end together.
        missing.sort_by_key(|kernel| std::cmp::Reverse(kernel.body.len()));
        let next = AtomicUsize::new(0);
        let sm = self.gpu.device().sm;
        let work = || {
            let queue = std::iter::from_fn(|| missing.get(next.fetch_add(1, Ordering::Relaxed)));
            queue
                .map(|kernel| Ok((kernel.body.clone(), (nvrtc.compile(&kernel.source(), sm)?, false))))
                .collect::<Result<Vec<_>>>()
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(missing.len());
        let batches: Vec<_> = std::thread::scope(|scope| {
            // The compiler recurses deeply, and expects a main thread's stack.
            let spawn = |_| std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, work);
            let workers: Vec<_> = (0..cores).map(spawn).collect();
            workers.into_iter().map(|worker| worker?.join().expect("compiling does not panic")).collect()
        });
        batches.into_iter().try_for_each(|batch| batch.map(|images| self.images.extend(images)))
    }

    /// The function for `kernel`. With `keep`, its code goes into the cache for the next start.
    pub fn function(&mut self, kernel: &Kernel, keep: bool) -> Result<Function> {
        self.compile([kernel])?;
        if keep && !self.images[&kernel.body].1 {
            // A cache that cannot be written only makes the next start slower.
            drop(self.entry(kernel).write(&self.images[&kernel.body].0, false));
            self.images.entry(kernel.body.clone()).and_modify(|image| image.1 = true);
        }
        if !self.modules.contains_key(&kernel.body) {
            self.modules.insert(kernel.body.clone(), self.gpu.load(&self.images[&kernel.body].0)?);
        }
        self.modules[&kernel.body].function("run", kernel.grid)
    }
}
