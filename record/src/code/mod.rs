//! The code that targets run: what is mapped where, and the tables that come with it.

mod address_space;
mod binary;
mod catalog;
mod elf;
mod kernel;
mod open;
mod symbol_table;
mod unwind_table;

pub use address_space::{AddressSpace, Mapping, Site};
pub use binary::{Binary, BinaryId};
pub use catalog::Catalog;
pub use kernel::KernelSymbols;
pub use unwind_table::{Cursor, Rule, Step};
