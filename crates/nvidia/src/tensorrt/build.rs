//! From ONNX to a serialised engine.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use report::{Result, error};

use super::object::{Object, Raw, Receiver, invoke};
use super::{TensorRt, logger, slots};
use crate::Version;
use crate::driver::Gpu;
use crate::library::text;

/// What to build, and how.
pub struct BuildOptions<'a> {
    /// The model.
    pub onnx: &'a [u8],
    /// What to call each of the model's nodes in an error.
    pub origins: &'a [String],
    /// Whether layers may compute in fp16. TensorRT 11 goes by the model's types instead.
    pub half: bool,
    /// Whether the layers between the model's Q/DQ nodes compute in INT8. In TensorRT 11 they always do.
    pub int8: bool,
    /// The most scratch memory that a layer may use, in bytes.
    pub workspace: usize,
    /// The most memory that the search for tactics may take, in bytes; from TensorRT 10 on. It is
    /// rounded down to a power of two, since TensorRT ignores any other size.
    pub tactic_memory: usize,
    /// Whether layers and plugins may call cuDNN and cuBLAS, which cost a Nano about 400 MiB.
    pub libraries: bool,
    /// The timings of earlier builds; may be empty.
    pub timings: &'a [u8],
}

/// The result of a build.
pub struct Built {
    /// The serialised engine.
    pub engine: Vec<u8>,
    /// The timings with this build's added; empty on TensorRT 7, which keeps none.
    pub timings: Vec<u8>,
}

impl TensorRt {
    /// Whether [`BuildOptions::libraries`] affects plugins: it does if this version lets us choose tactic sources.
    pub fn libraries_serve_plugins(&self) -> bool {
        self.column().is_ok_and(|column| column.has(slots::CONFIG_SET_TACTICS))
    }

    /// Whether [`BuildOptions::libraries`] affects TensorRT's own layers. From 8.6 on they ignore the libraries.
    pub fn libraries_serve_layers(&self) -> bool {
        self.libraries_serve_plugins() && self.version() < Version(8, 6, 0)
    }

    /// Builds an engine for `gpu`. A model that the parser refuses is `Unsupported`.
    pub fn build(&self, gpu: &Gpu, options: &BuildOptions) -> Result<Built> {
        const PARSER_VERSION: c_int = 100;
        let column = self.column()?;
        let parser_api = self.parser()?;
        let major = column.major();
        let log = logger::get(column.major());
        // Makes this GPU's context current.
        gpu.driver();
        // Discard the errors that earlier calls logged.
        logger::take();
        // SAFETY: each call is made on a live object of the slot's class, with the types of
        // NVIDIA's headers. Objects are dropped in reverse order, so each before what it refers
        // to: the parser owns the weights until the build ends, and the timings outlive the config.
        unsafe {
            let take_ownership = |raw: Raw, destroy, call: &str| {
                Object::own(raw, column, destroy).ok_or_else(|| logger::failure(call))
            };
            let builder = take_ownership(
                (self.api.createInferBuilder_INTERNAL)(log, self.number),
                slots::BUILDER_DESTROY,
                "createInferBuilder",
            )?;
            // The flag for an explicit batch axis. From TensorRT 10 on, every network has one.
            let explicit_batch = u32::from(major <= 8);
            let network = invoke!(builder.inner(), BUILDER_CREATE_NETWORK(explicit_batch => u32) -> Raw);
            let network = take_ownership(network, slots::NETWORK_DESTROY, "createNetworkV2")?;
            let parser = (parser_api.createNvOnnxParser_INTERNAL)(network.raw, log, PARSER_VERSION);
            let parser = take_ownership(parser, slots::PARSER_DESTROY, "createParser")?;
            parse(parser.outer(), options)?;

            let mut timings = None;
            let config = take_ownership(
                invoke!(builder.inner(), BUILDER_CREATE_CONFIG() -> Raw),
                slots::CONFIG_DESTROY,
                "createBuilderConfig",
            )?;
            configure(config.inner(), options)?;
            // Timings from another device or version are refused; then we start afresh.
            let candidates: &[&[u8]] =
                if column.has(slots::CONFIG_CREATE_TIMINGS) { &[options.timings, &[]] } else { &[] };
            for known in candidates {
                let data = if known.is_empty() { null() } else { known.as_ptr() };
                let cache = invoke!(config.inner(), CONFIG_CREATE_TIMINGS(data => *const u8, known.len() => usize) -> Raw);
                timings = Object::own(cache, column, slots::DELETE_ONLY)
                    .filter(|cache| invoke!(config.inner(), CONFIG_SET_TIMINGS(cache.raw => Raw, false => bool) -> bool));
                if timings.is_some() {
                    break;
                }
            }
            // Discard what was logged about refused timings.
            logger::take();

            let plan = if major == 7 {
                let engine = invoke!(builder.inner(), BUILDER_BUILD_ENGINE(network.raw => Raw, config.raw => Raw) -> Raw);
                let engine = take_ownership(engine, slots::ENGINE_DESTROY, "build")?;
                invoke!(engine.inner(), ENGINE_SERIALIZE() -> Raw)
            } else {
                invoke!(builder.inner(), BUILDER_BUILD_SERIALIZED(network.raw => Raw, config.raw => Raw) -> Raw)
            };
            let engine = take_ownership(plan, slots::MEMORY_DESTROY, "build")?.bytes();
            let saved = timings.as_ref().map(|cache| invoke!(cache.inner(), TIMINGS_SERIALIZE() -> Raw));
            let saved = saved.and_then(|raw| Object::own(raw, column, slots::MEMORY_DESTROY));
            Ok(Built { engine, timings: saved.map(|memory| memory.bytes()).unwrap_or_default() })
        }
    }
}

/// Parses the model into the parser's network. The error lists each node that the parser refused.
///
/// # Safety
/// `parser` must be a live `IParser`.
unsafe fn parse(parser: Receiver, options: &BuildOptions) -> Result<()> {
    let data = options.onnx.as_ptr();
    let size = options.onnx.len();
    // SAFETY: the caller's promise; the parser owns its errors and their text.
    unsafe {
        if invoke!(parser, PARSER_PARSE(data => *const u8, size => usize, null() => *const c_char) -> bool) {
            return Ok(());
        }
        let mut lines = String::new();
        for index in 0..invoke!(parser, PARSER_ERROR_COUNT() -> c_int) {
            let error = Receiver(invoke!(parser, PARSER_ERROR(index => c_int) -> Raw), parser.1);
            if !error.0.is_null() {
                let node = usize::try_from(invoke!(error, ERROR_NODE() -> c_int))
                    .ok()
                    .and_then(|node| options.origins.get(node));
                let description = text(invoke!(error, ERROR_DESCRIPTION() -> *const c_char));
                lines += &format!("\n  {}: {}", node.map_or("the model", String::as_str), description.trim());
            }
        }
        Err(if lines.is_empty() {
            logger::failure("parser")
        } else {
            error!(Unsupported, "TensorRT's parser refused:{lines}")
        })
    }
}

/// Sets the precision, the memory limits and the tactic sources of `options` on `config`.
///
/// # Safety
/// `config` must be a live `IBuilderConfig`.
unsafe fn configure(config: Receiver, options: &BuildOptions) -> Result<()> {
    const FP16: c_int = 0;
    const INT8: c_int = 1;
    const WORKSPACE_POOL: c_int = 0;
    /// The pool for the search for tactics. By default it is three quarters of a Jetson's memory.
    const TACTIC_POOL: c_int = 4;
    /// The bits of the tactic sources cuBLAS, cuBLASLt and cuDNN.
    const LIBRARIES: u32 = 0b111;
    let major = config.1.major();
    // SAFETY: the caller's promise.
    unsafe {
        if !options.half {
            // TF32 is on by default, and keeps only 10 bits of each fp32 factor, so its flag is cleared.
            // That flag is number 7 up to TensorRT 8, and number 6 after it.
            invoke!(config, CONFIG_CLEAR_FLAG(if major <= 8 { 7 } else { 6 } => c_int) -> ());
        } else if major < 11 {
            invoke!(config, CONFIG_SET_FLAG(FP16 => c_int) -> ());
        }
        if options.int8 && major < 11 {
            invoke!(config, CONFIG_SET_FLAG(INT8 => c_int) -> ());
        }
        if major <= 8 {
            invoke!(config, CONFIG_SET_WORKSPACE(options.workspace => usize) -> ());
        } else {
            invoke!(config, CONFIG_SET_POOL_LIMIT(WORKSPACE_POOL => c_int, options.workspace => usize) -> ());
            let size = 1 << options.tactic_memory.max(1).ilog2();
            invoke!(config, CONFIG_SET_POOL_LIMIT(TACTIC_POOL => c_int, size => usize) -> ());
        }
        if config.1.has(slots::CONFIG_SET_TACTICS) {
            let default = invoke!(config, CONFIG_GET_TACTICS() -> u32);
            let sources = match (options.libraries, major) {
                (false, _) => default & !LIBRARIES,
                (true, 8) => default,
                (true, _) => default | LIBRARIES,
            };
            if sources != default && !invoke!(config, CONFIG_SET_TACTICS(sources => u32) -> bool) {
                return Err(logger::failure("setTacticSources"));
            }
        }
    }
    Ok(())
}
