//! Tests of `analyze` that need no privilege and no Linux.

mod bad_input;
mod damage;
mod diff;
mod exports;
mod filters;
mod help;
mod hostile_text;
mod limits;
mod many;
mod properties;
mod released;
mod report;
