//! Past a limit, a file is refused with its cause, within 1 GiB of memory.
#![cfg(target_os = "linux")]

use offtrace_format::*;
use offtrace_tests::synthetic::{START, event, fork, header, sample};
use offtrace_tests::wire::{self, RawChunk};
use offtrace_tests::{Lab, Run};

fn capped(lab: &Lab, line: &str) -> Run {
    lab.run(&format!("prlimit --as={} {line}", 1 << 30))
}

fn trace(fill: impl FnOnce(&mut Writer<Vec<u8>>)) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &header("forged")).unwrap();
    fill(&mut writer);
    writer.close(START + Nanos::from_millis(1000)).unwrap();
    std::mem::take(writer.sink())
}

fn empty_chunk() -> RawChunk {
    wire::split(&trace(|_| ())).remove(0)
}

#[track_caller]
fn assert_refused(trace: &[u8], phrase: &str) {
    let lab = Lab::default();
    lab.write("offcpu.trace", trace);
    for view in ["", "folded", "threads"] {
        capped(&lab, &format!("analyze {view}")).refuses(1, phrase);
    }
}

/// Frames that unpack to 8 GiB of `pattern`.
fn bomb(pattern: &[u8]) -> Vec<u8> {
    zstd::encode_all(&pattern.repeat((16 << 20) / pattern.len())[..], 1).unwrap().repeat(512)
}

#[test]
fn a_decompression_bomb_is_refused_whatever_size_it_states() {
    let bomb = bomb(&[0]);
    assert_refused(&empty_chunk().with_body(&bomb, u32::MAX), "size of a chunk is above");
    assert_refused(&empty_chunk().with_body(&bomb, 1000), "compressed data is malformed");

    assert_refused(&crate::gzip(&vec![0; 16 << 20]).repeat(512), "not an offtrace trace");
}

#[test]
fn a_record_above_a_limit_is_refused() {
    const FRAME: u16 = 0x8004;
    const STACK: u16 = 0x8005;
    let with = |records: &[(u16, &[u8])]| {
        let mut chunk = empty_chunk();
        records.iter().for_each(|(tag, payload)| chunk.add_record(*tag, payload));
        chunk.to_bytes()
    };
    let counted =
        |count: u32| [&[252][..], &count.to_le_bytes(), &vec![0; count as usize]].concat();
    let deep = [&counted(4097)[..], &[0, 0]].concat();
    assert_refused(&with(&[(FRAME, b"\x01\x01f"), (STACK, &deep)]), "depth of a stack is above");
    assert_refused(&with(&[(FRAME, &[&[1], &counted(1 << 20)[..]].concat())]), "payload is above");
    assert_refused(
        &with(&[(FRAME, b"\x01\xfd\xff\xff\xff\xff\xff\0\0\0")]),
        "payload is malformed",
    );
    assert_refused(&with(&vec![(0x0123, &[][..]); 1 << 18]), "records in a chunk is above");
}

#[test]
fn too_many_threads_are_refused() {
    let forks = trace(|writer| {
        (2..1_100_000).for_each(|tid| writer.event(&fork(START, tid, "thread")).unwrap());
    });
    assert_refused(&forks, "more than 1048576 threads");
}

#[test]
fn too_many_names_are_refused() {
    let titles = trace(|writer| {
        for tid in 2..9000 {
            writer.event(&fork(START, tid, "thread")).unwrap();
            writer
                .event(&event(START, tid, EventKind::Title(Text::new([b'x'; 16 << 10]))))
                .unwrap();
        }
    });
    assert_refused(&titles, "more than 128 MiB of thread names");
}

#[test]
fn too_many_frames_are_refused() {
    let frames = trace(|writer| {
        let (kind, path) = (ModuleKind::File, "/app".into());
        let module = writer.module(&Module { kind, path, build_id: vec![], code: vec![] }).unwrap();
        for offset in 0..4_000_000 {
            writer.frame(&Frame::Code { module, offset, is_return: true, symbol: None }).unwrap();
        }
    });
    assert_refused(&frames, "more than 384 MiB of distinct stacks");
}

#[test]
fn sums_that_outgrow_the_memory_end_in_a_clear_line() {
    let lab = Lab::default();
    let objects = trace(|writer| {
        writer.event(&fork(START, 2, "thread")).unwrap();
        for address in 0..4_000_000 {
            let object = Some(Object::Futex(address));
            let sample = Some(Sample { object, stack: None, ..sample(State::SLEEPING, 0, 1) });
            let time = START + Nanos(address);
            for kind in [
                EventKind::SwitchIn,
                EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None }),
            ] {
                writer.event(&event(time, 2, kind)).unwrap();
            }
        }
    });
    lab.write("offcpu.trace", objects);
    capped(&lab, "analyze top --by object").refuses(1, "out of memory");
}

#[test]
fn a_bomb_in_a_perf_data_is_refused() {
    let lab = Lab::default();
    let end_of_round = b"\x44\0\0\0\0\0\x08\0";
    for (pattern, phrase) in [(&[0; 8], "malformed"), (end_of_round, "more records than")] {
        let mut file = b"PERFILE2\x10\0\0\0\0\0\0\0".to_vec();
        for part in bomb(pattern).chunks(60_000) {
            file.extend(
                [&b"\x51\0\0\0\0\0"[..], &(8 + part.len() as u16).to_le_bytes(), part].concat(),
            );
        }
        lab.write("perf.data", file);
        capped(&lab, "record --import perf.data").refuses(125, phrase);
    }
}
