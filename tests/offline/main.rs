//! Tests of `analyze` that need no privilege and no Linux.

mod bad_input;
mod damage;
mod filters;
mod hostile_text;
mod properties;
