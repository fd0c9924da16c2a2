//! Where each C++ method that we call sits in its class's vtable.
//!
//! Slots never move within a major version, and always do between two. A new major gets a new
//! column here, from the compiler's debug information for NVIDIA's public headers.

/// The major versions that have a column.
pub const MAJORS: [u32; 4] = [7, 8, 10, 11];

/// One method's slot in each of [`MAJORS`]; `NONE` where we do not call it.
pub(super) type Slot = [usize; 4];

pub(super) const NONE: usize = usize::MAX;

pub(super) const BUILDER_CREATE_NETWORK: Slot = [46, 11, 8, 6];
pub(super) const BUILDER_CREATE_CONFIG: Slot = [44, 9, 7, 5];
pub(super) const BUILDER_BUILD_SERIALIZED: Slot = [NONE, 17, 14, 11];
pub(super) const BUILDER_BUILD_ENGINE: Slot = [45, NONE, NONE, NONE];
pub(super) const BUILDER_DESTROY: Slot = [16, NONE, NONE, NONE];

pub(super) const CONFIG_SET_FLAG: Slot = [13, 15, 11, 9];
pub(super) const CONFIG_CLEAR_FLAG: Slot = [12, 14, 10, 8];
pub(super) const CONFIG_SET_WORKSPACE: Slot = [8, 10, NONE, NONE];
pub(super) const CONFIG_SET_POOL_LIMIT: Slot = [NONE, NONE, 43, 32];
pub(super) const CONFIG_GET_TACTICS: Slot = [NONE, 43, 39, NONE];
pub(super) const CONFIG_SET_TACTICS: Slot = [NONE, 42, 38, NONE];
pub(super) const CONFIG_CREATE_TIMINGS: Slot = [NONE, 44, 40, 29];
pub(super) const CONFIG_SET_TIMINGS: Slot = [NONE, 45, 41, 30];
pub(super) const CONFIG_DESTROY: Slot = [25, NONE, NONE, NONE];

pub(super) const NETWORK_DESTROY: Slot = [29, NONE, NONE, NONE];
pub(super) const TIMINGS_SERIALIZE: Slot = [NONE, 2, 2, 2];

pub(super) const MEMORY_DATA: Slot = [0, 2, 2, 2];
pub(super) const MEMORY_SIZE: Slot = [1, 3, 3, 3];
pub(super) const MEMORY_DESTROY: Slot = [3, NONE, NONE, NONE];

/// Up to TensorRT 8, `deserializeCudaEngine` takes a plugin factory as well.
pub(super) const RUNTIME_DESERIALIZE: Slot = [0, 2, 3, 3];
pub(super) const RUNTIME_DESTROY: Slot = [4, NONE, NONE, NONE];

pub(super) const ENGINE_SERIALIZE: Slot = [9, NONE, NONE, NONE];
/// Up to TensorRT 8, the `ENGINE_PORT_*` methods take a binding index.
/// From 10 on, those for the mode, the shape and the type take a tensor's name.
pub(super) const ENGINE_PORT_COUNT: Slot = [0, 2, 30, 26];
pub(super) const ENGINE_PORT_NAME: Slot = [2, 4, 31, 27];
pub(super) const ENGINE_PORT_MODE: Slot = [3, 5, 23, 19];
pub(super) const ENGINE_PORT_SHAPE: Slot = [4, 6, 19, 15];
pub(super) const ENGINE_PORT_TYPE: Slot = [5, 7, 20, 16];
/// From TensorRT 10 on, `createExecutionContext` takes an allocation strategy.
pub(super) const ENGINE_CREATE_CONTEXT: Slot = [10, 11, 5, 5];
pub(super) const ENGINE_DESTROY: Slot = [11, NONE, NONE, NONE];

pub(super) const CONTEXT_ENQUEUE_V2: Slot = [25, 24, NONE, NONE];
pub(super) const CONTEXT_SET_ADDRESS: Slot = [NONE, NONE, 24, 23];
pub(super) const CONTEXT_ENQUEUE_V3: Slot = [NONE, NONE, 37, 36];
pub(super) const CONTEXT_DESTROY: Slot = [7, NONE, NONE, NONE];

/// From TensorRT 8 on, `parse` also takes the model's path, and so does a parser for 7 built from its branch.
/// A parser without that argument never reads its register, so every version is given a null path.
pub(super) const PARSER_PARSE: Slot = [0, 0, 0, 0];
pub(super) const PARSER_ERROR_COUNT: Slot = [6, 6, 5, 3];
pub(super) const PARSER_ERROR: Slot = [7, 7, 6, 4];
/// `destroy` up to 8, then the deleting destructor.
pub(super) const PARSER_DESTROY: Slot = [5, 5, 9, 7];
pub(super) const ERROR_DESCRIPTION: Slot = [1, 1, 1, 1];
pub(super) const ERROR_NODE: Slot = [5, 5, 5, 5];

/// The `destroy` slot of a class that TensorRT 7 lacks, whose objects only have a deleting destructor.
pub(super) const DELETE_ONLY: Slot = [NONE; 4];
