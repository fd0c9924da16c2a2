//! From ONNX to a serialised engine.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use report::{Result, error};

use super::object::{Object, Raw, Receiver, invoke};
use super::{TensorRt, logger, slots};
use crate::driver::Gpu;
use crate::library::text;

/// What to build, and how.
pub struct Job<'a> {
    /// The model.
    pub onnx: &'a [u8],
    /// What to call each of the model's nodes in an error.
    pub origins: &'a [String],
    /// Whether layers may compute in fp16. TensorRT 11 goes by the model's types instead.
    pub half: bool,
    /// The most scratch memory that a layer may use, in bytes.
    pub workspace: usize,
    /// Whether layers may call cuDNN and cuBLAS, which cost a Nano about 400 MiB.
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
    /// Whether [`Job::libraries`] makes a difference to this version.
    pub fn can_drop_libraries(&self) -> bool {
        self.column().is_ok_and(|column| column.has(slots::CONFIG_SET_TACTICS))
    }

    /// Builds an engine for `gpu`. A model that the parser refuses is `Unsupported`.
    pub fn build(&self, gpu: &Gpu, job: &Job) -> Result<Built> {
        const PARSER_VERSION: c_int = 100;
        let (column, parser_api) = (self.column()?, self.parser()?);
        let (major, log) = (column.major(), logger::get(column.major()));
        gpu.driver();
        logger::take();
        // SAFETY: each call is made on a live object of the slot's class, with the types of
        // NVIDIA's headers. Objects are dropped in reverse order, so each before what it refers
        // to: the parser owns the weights until the build ends, and the timings outlive the config.
        unsafe {
            let own = |raw: Raw, destroy, call: &str| {
                Object::own(raw, column, destroy).ok_or_else(|| logger::failure(call))
            };
            let builder = own(
                (self.api.createInferBuilder_INTERNAL)(log, self.number),
                slots::BUILDER_DESTROY,
                "createInferBuilder",
            )?;
            let explicit_batch = u32::from(major <= 8);
            let network = invoke!(builder.inner(), BUILDER_CREATE_NETWORK(explicit_batch => u32) -> Raw);
            let network = own(network, slots::NETWORK_DESTROY, "createNetworkV2")?;
            let parser = (parser_api.createNvOnnxParser_INTERNAL)(network.raw, log, PARSER_VERSION);
            let parser = own(parser, slots::PARSER_DESTROY, "createParser")?;
            parse(parser.outer(), job)?;

            let mut timings = None;
            let config = own(
                invoke!(builder.inner(), BUILDER_CREATE_CONFIG() -> Raw),
                slots::CONFIG_DESTROY,
                "createBuilderConfig",
            )?;
            configure(config.inner(), job)?;
            // Timings from another device or version are refused; then we start afresh.
            for known in [job.timings, &[]].into_iter().filter(|_| column.has(slots::CONFIG_CREATE_TIMINGS)) {
                let data = if known.is_empty() { null() } else { known.as_ptr() };
                let cache = invoke!(config.inner(), CONFIG_CREATE_TIMINGS(data => *const u8, known.len() => usize) -> Raw);
                timings = Object::own(cache, column, slots::DELETE_ONLY)
                    .filter(|cache| invoke!(config.inner(), CONFIG_SET_TIMINGS(cache.raw => Raw, false => bool) -> bool));
                if timings.is_some() {
                    break;
                }
            }
            logger::take();

            let plan = if major == 7 {
                let engine = invoke!(builder.inner(), BUILDER_BUILD_ENGINE(network.raw => Raw, config.raw => Raw) -> Raw);
                let engine = own(engine, slots::ENGINE_DESTROY, "build")?;
                invoke!(engine.inner(), ENGINE_SERIALIZE() -> Raw)
            } else {
                invoke!(builder.inner(), BUILDER_BUILD_SERIALIZED(network.raw => Raw, config.raw => Raw) -> Raw)
            };
            let engine = own(plan, slots::MEMORY_DESTROY, "build")?.bytes();
            let saved = timings.as_ref().map(|cache| invoke!(cache.inner(), TIMINGS_SERIALIZE() -> Raw));
            let saved = saved.and_then(|raw| Object::own(raw, column, slots::MEMORY_DESTROY));
            Ok(Built { engine, timings: saved.map(|memory| memory.bytes()).unwrap_or_default() })
        }
    }
}

/// # Safety
/// `parser` must be a live `IParser`.
unsafe fn parse(parser: Receiver, job: &Job) -> Result<()> {
    let (data, size) = (job.onnx.as_ptr(), job.onnx.len());
    // SAFETY: the caller's promise; the parser owns its errors and their text.
    unsafe {
        let parsed = match parser.1.major() {
            7 => invoke!(parser, PARSER_PARSE(data => *const u8, size => usize) -> bool),
            _ => {
                invoke!(parser, PARSER_PARSE(data => *const u8, size => usize, null() => *const c_char) -> bool)
            }
        };
        if parsed {
            return Ok(());
        }
        let mut lines = String::new();
        for index in 0..invoke!(parser, PARSER_ERROR_COUNT() -> c_int) {
            let error = Receiver(invoke!(parser, PARSER_ERROR(index => c_int) -> Raw), parser.1);
            if !error.0.is_null() {
                let node = usize::try_from(invoke!(error, ERROR_NODE() -> c_int))
                    .ok()
                    .and_then(|node| job.origins.get(node));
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

/// # Safety
/// `config` must be a live `IBuilderConfig`.
unsafe fn configure(config: Receiver, job: &Job) -> Result<()> {
    const FP16: c_int = 0;
    const WORKSPACE_POOL: c_int = 0;
    /// cuBLAS, cuBLASLt and cuDNN.
    const LIBRARIES: u32 = 0b111;
    let major = config.1.major();
    // SAFETY: the caller's promise.
    unsafe {
        if !job.half {
            // TF32 is on by default, and keeps only 10 bits of each fp32 factor.
            invoke!(config, CONFIG_CLEAR_FLAG(if major <= 8 { 7 } else { 6 } => c_int) -> ());
        } else if major < 11 {
            invoke!(config, CONFIG_SET_FLAG(FP16 => c_int) -> ());
        }
        if major <= 8 {
            invoke!(config, CONFIG_SET_WORKSPACE(job.workspace => usize) -> ());
        } else {
            invoke!(config, CONFIG_SET_POOL_LIMIT(WORKSPACE_POOL => c_int, job.workspace => usize) -> ());
        }
        if config.1.has(slots::CONFIG_SET_TACTICS) {
            let default = invoke!(config, CONFIG_GET_TACTICS() -> u32);
            let sources = match (job.libraries, major) {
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
