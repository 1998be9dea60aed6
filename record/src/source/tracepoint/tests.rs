use std::path::PathBuf;

use offtrace_format::{Pid, State, Tid, Waker};

use super::*;
use crate::base::raw::{GlobalTid, RawWaker, Stamp};

/// Every field lies four bytes later than usual, as a vendor's extra common field makes it.
const MOVED_FIELDS: &str = "name: sched_switch
ID: 77
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:char prev_comm[TASK_COMM_LEN];\toffset:12;\tsize:16;\tsigned:1;
\tfield:pid_t prev_pid;\toffset:28;\tsize:4;\tsigned:1;
\tfield:int prev_prio;\toffset:32;\tsize:4;\tsigned:1;
\tfield:long prev_state;\toffset:40;\tsize:8;\tsigned:1;
\tfield:char next_comm[16];\toffset:48;\tsize:16;\tsigned:1;
\tfield:pid_t next_pid;\toffset:64;\tsize:4;\tsigned:1;
\tfield:pid_t pid;\toffset:68;\tsize:4;\tsigned:1;

print fmt: \"%s\", __print_flags(REC->prev_state, \"|\", { 0x01, \"S\" }, { 2, \"D\" }, { 0x80, \"I\" })
";

/// A payload of 0xEE, so that reading any other byte shows.
fn payload(fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut payload = vec![0xEE; 72];
    for (offset, bytes) in fields {
        payload[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    payload
}

fn state(layout: &SwitchLayout, (offset, size): (usize, usize), raw: u64) -> State {
    layout.decode(&payload(&[(offset, &raw.to_le_bytes()[..size])])).unwrap().state
}

#[test]
fn fields_are_read_where_the_format_file_puts_them() {
    let layout = SwitchLayout::parse(MOVED_FIELDS).unwrap();
    let bytes = payload(&[
        (12, b"old\0"),
        (28, &5_u32.to_le_bytes()),
        (32, &(-1_i32).to_le_bytes()),
        (40, &2_u64.to_le_bytes()),
        (48, b"new\0"),
        (64, &6_u32.to_le_bytes()),
    ]);
    let fields = layout.decode(&bytes).unwrap();
    assert_eq!((fields.prev, fields.next, fields.priority), (GlobalTid(5), GlobalTid(6), -1));
    assert_eq!(
        (fields.prev_comm.as_bytes(), fields.next_comm.as_bytes()),
        (&b"old"[..], &b"new"[..])
    );
    assert_eq!(fields.state, State::UNINTERRUPTIBLE);
    assert_eq!(layout.decode(&bytes[..60]), None);
}

#[test]
fn shifted_states_decode_to_the_same_letters() {
    let layout = SwitchLayout::parse(MOVED_FIELDS).unwrap().with_shifted_states();
    assert_eq!([1, 2, 4].map(|raw| state(&layout, (40, 8), raw).0), *b"RSD");
}

#[test]
fn a_missing_field_is_named() {
    let text = MOVED_FIELDS.replace("next_pid", "other");
    assert_eq!(SwitchLayout::parse(&text).unwrap_err(), FormatError("next_pid"));
}

#[test]
fn an_interrupted_task_is_not_the_waker() {
    let layout = WakingLayout::parse(MOVED_FIELDS).unwrap();
    let waker = |flags: u8, tid: u32| {
        let running = Stamp { pid: Pid(tid), tid: Tid(tid), ..Stamp::default() };
        layout.decode(&payload(&[(2, &[flags])]), &running).unwrap().1
    };
    assert_eq!(waker(0x01, 9), RawWaker::Known(Waker::Thread(Tid(9))));
    assert_eq!(waker(0x01, 0), RawWaker::Known(Waker::Invisible));
    assert_eq!(waker(0x01, u32::MAX), RawWaker::Reaped(GlobalTid(0xEEEE_EEEE)));
    assert_eq!(waker(0x19, 9), RawWaker::Known(Waker::HardInterrupt));
    assert_eq!(waker(0x11, 9), RawWaker::Known(Waker::SoftInterrupt));
}

#[test]
fn sched_wakeup_does_not_blame_an_interrupt_that_another_cpu_may_have_sent() {
    let layout =
        WakingLayout::parse(&MOVED_FIELDS.replace("sched_switch", "sched_wakeup")).unwrap();
    let running = Stamp { pid: Pid(9), tid: Tid(9), ..Stamp::default() };
    let waker = |flags: u8| layout.decode(&payload(&[(2, &[flags])]), &running).unwrap().1;
    let expected = [Waker::Thread(Tid(9)), Waker::SoftInterrupt, Waker::Thread(Tid(0))];
    assert_eq!([0x01, 0x11, 0x09].map(waker), expected.map(RawWaker::Known));
}

#[test]
#[ignore = "needs OFFTRACE_PUBLIC_DATA, a folder of other projects' format files"]
fn public_format_files_decode() {
    // Part of a folder's name; prev_state's offset and size; next_pid's offset; the preempted bit.
    const KNOWN: &[(&str, (usize, usize), usize, u64)] = &[
        ("hammerhead", (36, 4), 56, 0x200),
        ("seed", (32, 4), 52, 0x400),
        ("trappy-trace", (32, 4), 52, 0x400),
        ("flounder", (32, 8), 56, 0x400),
        ("trappy-raw", (32, 8), 56, 0x400),
        ("trappy-idle", (32, 8), 56, 0x400),
        ("walleye", (32, 8), 56, 0x800),
        ("synthetic_alt", (32, 8), 56, 0x100),
        ("perfetto-synthetic", (32, 8), 56, 0x800),
        ("simpleperf-tracepoint", (32, 8), 56, 0x800),
        ("lisa-rtapp", (32, 8), 56, 0x800),
        ("lisa-sched_load", (32, 8), 56, 0x1000),
        ("schedviz-2019", (32, 8), 56, 0x1000),
        ("raven", (32, 8), 56, 0x100),
        ("linuxtracepoints", (32, 8), 56, 0x100),
    ];
    let data = PathBuf::from(std::env::var_os("OFFTRACE_PUBLIC_DATA").unwrap());
    let mut checked = 0;
    for folder in std::fs::read_dir(data.join("tracefs-format")).unwrap() {
        let folder = folder.unwrap();
        let name = folder.file_name().into_string().unwrap();
        let &(_, state_at, next_at, preempted) =
            KNOWN.iter().find(|(part, ..)| name.contains(part)).unwrap();
        let read = |file| std::fs::read_to_string(folder.path().join(file));

        let layout = SwitchLayout::parse(&read("sched_switch.format").unwrap()).unwrap();
        let states = [0, 1, 2, 4, preempted].map(|raw| state(&layout, state_at, raw).0);
        assert_eq!(states, *b"RSDTR", "{name}");
        let fields = layout.decode(&payload(&[(next_at, &7_u32.to_le_bytes())])).unwrap();
        assert_eq!(fields.next, GlobalTid(7), "{name}");

        if let Ok(text) = read("sched_waking.format") {
            let bytes = payload(&[(24, &7_u32.to_le_bytes())]);
            let woken = WakingLayout::parse(&text).unwrap().decode(&bytes, &Stamp::default());
            assert_eq!(woken.unwrap().0, GlobalTid(7), "{name}");
        }
        checked += 1;
    }
    assert_eq!(checked, KNOWN.len());
}
