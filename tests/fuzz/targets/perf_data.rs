//! `record --import`, from the container to the trace. What it accepts must come out whole.
#![no_main]

use offtrace_format::{Item, Reader};
use offtrace_fuzz::{check_sum, file_with, query};
use offtrace_record::{Control, Error, Options, Output, Target, record};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ((_input, perf_data), (output, trace)) = (file_with(bytes), file_with(b""));
    let mut options = Options::new(Target::PerfData(perf_data));
    options.output = Output::File(trace.clone());
    match record(&options, &Control::default()) {
        Ok(_) => {
            let mut reader = Reader::new(output);
            while let Some(item) = reader.read().unwrap() {
                assert!(matches!(item, Item::Chunk(_)), "{item:?}");
            }
            check_sum(&query(trace));
        }
        Err(Error::Import { .. }) => {}
        Err(error) => panic!("the input is to blame, and not this: {error}"),
    }
});
