//! What every stage shares: the options, the errors, the host, and the records that flow through.

pub mod anomaly;
pub mod c_string;
pub mod control;
pub mod dense_map;
pub mod error;
pub mod host;
pub mod label;
pub mod masking;
pub mod options;
pub mod raw;
pub mod returns;
pub mod runtime_stack;
pub mod size;
pub mod socket;
pub mod span;
pub mod system_calls;
pub mod trigger;
