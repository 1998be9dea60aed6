//! Tests of `analyze` that need no privilege and no Linux.

mod agreement;
mod bad_input;
mod chains;
mod commands;
mod damage;
mod diff;
mod estimates;
mod exports;
mod filters;
mod fleets;
mod help;
mod hostile_text;
mod limits;
mod many;
mod objects;
mod paths;
mod predictions;
mod properties;
mod readers;
mod released;
mod report;
mod requests;
mod retries;
mod servers;
mod spans;
mod structure;
mod viewers;
mod watch;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut gzip, bytes).unwrap();
    gzip.finish().unwrap()
}
