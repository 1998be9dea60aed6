//! The reader and every view, on traces that are changed before they are compressed and sealed.
#![no_main]

use std::hash::{DefaultHasher, Hasher};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use offtrace_analyze::{By, Diff, Export, Format, Moment, Stacks, View, Weight};
use offtrace_format::{MAGIC, Nanos};
use offtrace_fuzz::{check_sum, file_with, query, wire};

fuzz_target!(|trace: &[u8]| {
    let (_file, path) = file_with(trace);
    let mut query = query(path);
    check_sum(&query);

    // An input always gets the same view, so that a finding can be repeated.
    let mut hasher = DefaultHasher::new();
    hasher.write(trace);
    let [view, key, flags, ..] = hasher.finish().to_le_bytes().map(usize::from);
    let format = [Format::Table, Format::Json, Format::Csv][flags % 3];
    let weight = [Weight::OffCpu, Weight::OnCpu, Weight::Wall, Weight::Count][flags / 4 % 4];
    let by = [By::Stack, By::Function, By::Thread, By::Process, By::Reason, By::Object, By::Waker];
    let by = [&by[..], &[By::Preemptor, By::Host]].concat()[key % 9];
    (query.stacks.offsets, query.stacks.no_trim) = (flags & 16 != 0, flags & 32 != 0);
    if flags >= 192 {
        query.filter.from = Some(Moment::SinceStart(Nanos::from_millis(20)));
        query.filter.until = Some(Moment::SinceStart(Nanos::from_millis(400)));
    }
    let mut diff = Diff::new(query.inputs.clone());
    (diff.per_second, diff.format) = (key & 1 == 1, (key & 2 == 0).then_some(format));
    let views = [
        View::Summary(Format::Table),
        View::folded(weight, key & 1 == 1),
        View::Flamegraph(if key & 1 == 1 { Stacks::WithWakers } else { Stacks::All }, weight),
        View::Top { by, weight, limit: 30, format },
        View::Longest { limit: 30, format },
        View::Threads(format),
        View::Processes(format),
        View::Histogram(format),
        View::Why(format),
        View::Info(format),
        View::Dump,
        View::Report(weight),
        View::Diff(diff),
        View::Export(Export::Pprof(weight)),
        View::Export(Export::Perfetto),
        View::Export(Export::Parquet),
    ];
    let _ = query.write(&views[view % views.len()], &mut std::io::sink());
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    if !data[..size].starts_with(&MAGIC) {
        return size;
    }
    let mut chunks = wire::split(&data[..size]);
    let at = (seed >> 8) as usize % chunks.len();
    match seed % 32 {
        0 if chunks.len() > 1 => drop(chunks.remove(at)),
        1 => chunks.insert(at, chunks[at].clone()),
        2 | 3 => mutate_in_place(&mut chunks[at].head[MAGIC.len()..]),
        4..8 => {
            let plain = &mut chunks[at].plain;
            let length = plain.len();
            plain.resize(length + 64, 0);
            let length = fuzzer_mutate(plain, length, length + 64);
            plain.truncate(length);
        }
        // Most changes keep every length, or few would get past the framing.
        _ => mutate_in_place(&mut chunks[at].plain),
    }
    let trace = wire::join(&chunks);
    if trace.len() > max_size {
        return size;
    }
    data[..trace.len()].copy_from_slice(&trace);
    trace.len()
});

fn mutate_in_place(bytes: &mut [u8]) {
    let mut changed = bytes.to_vec();
    if !bytes.is_empty() && fuzzer_mutate(&mut changed, bytes.len(), bytes.len()) == bytes.len() {
        bytes.copy_from_slice(&changed);
    }
}
