//! Names frames, from the trace's own symbols and from debug files.

mod cxx20;
pub mod debug_file;
mod debuginfod;
pub mod demangle;
mod finder;
pub mod functions;
pub mod labels;
pub mod symbolizer;
pub mod trim;
mod twins;
