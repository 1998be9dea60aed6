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

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut gzip, bytes).unwrap();
    gzip.finish().unwrap()
}
