//! The code that targets run: what is mapped where, and the tables that come with it.

mod address_space;
mod binary;
mod call;
mod catalog;
mod demangle;
mod elf;
mod exits;
mod extra_symbols;
mod go_symbols;
mod hazard;
mod inlining;
mod instructions;
mod jit_map;
mod kernel;
mod loaded_tables;
mod open;
mod probe_points;
mod ready_to_run;
mod references;
mod rules;
mod symbol_table;
mod usdt;
mod variables;

pub use address_space::{AddressSpace, Code, Location, Mapping};
pub use binary::{Binary, BinaryId};
pub use call::Call;
pub use catalog::{ANONYMOUS, Catalog};
pub use demangle::{demangle, original};
pub use elf::{build_id_of, build_id_path};
pub use jit_map::JitMap;
pub use kernel::KernelSymbols;
pub use open::{follow_in_root, open_in_root, reopen};
pub use probe_points::{ProbePoint, ProbedFile, is_system_library};
pub use rules::{Cursor, Rule, Step};
pub use variables::ProgramVariable;
