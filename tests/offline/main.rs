//! Tests of `analyze` that need no privilege and no Linux.

mod bad_input;
mod damage;
mod diff;
mod exports;
mod filters;
mod hostile_text;
mod many;
mod properties;
mod report;
