//! The parser of tracepoints' `format` files, and the decoding that follows from one.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| offtrace_record::fuzzing::tracefs_format(text));
