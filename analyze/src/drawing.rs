//! Makes a trace of a drawn timeline, for the detectors' tests.
//!
//! A line is a thread: its name, one character for each cell of time, and notes. `a/b` is a thread
//! of the process `a`. The lines get the ids 10, 11 and so on. A wait is ended by the first other
//! thread that runs in its last cell and not in the next, or else by any that runs then.
//!
//! | cell | the thread |
//! | --- | --- |
//! | `#`, `r` | runs, or waits for a CPU |
//! | `L`, `c`, `D`, `C`, `T` | waits for a lock, a condition, a disk or a collection, or is stopped |
//! | `s`, `e`, `w`, `n` | sleeps, is in `epoll`, or waits for a child or for a server's answer |
//! | `p`, `P` | reads from or writes to a pipe |
//! | a space | has not begun, or has ended |
//!
//! | note | says |
//! | --- | --- |
//! | `RELATION NAME...` | who could end its last wait; `NAME,heir` has inherited the descriptor |
//! | `signal NUMBER CELL SENDER` | that it was sent a signal then |
//! | `stolen PERCENT` | how much of the host's CPU time was stolen meanwhile |
//! | `killed NUMBER SENDER` | how it ended; the sender is `oom`, `kernel` or a name |

use offtrace_format::*;
use serde_json::Value;

use crate::{Format, Query, View};

const START: Nanos = Nanos(1_000_000_000);
const FIRST_ID: u32 = 10;
const SOCKET: u64 = 77;
/// Each kind of blocked cell, with its user function and its kernel function.
#[rustfmt::skip]
const WAITS: [(u8, &str, &str); 11] = [
    (b'L', "pthread_mutex_lock", "futex_wait"), (b'c', "pthread_cond_wait", "futex_wait"), (b'D', "fsync", "vfs_fsync"),
    (b'C', "JVM_GC", "futex_wait"), (b'T', "work", "do_signal_stop"), (b's', "nanosleep", "do_nanosleep"),
    (b'e', "epoll_wait", "ep_poll"), (b'w', "wait4", "do_wait"), (b'n', "recv", "sk_wait_data"),
    (b'p', "read", "pipe_read"), (b'P', "write", "pipe_write"),
];

/// The summary of a drawing.
pub struct Summary {
    json: Value,
    text: String,
}

/// A cell is 10 ms.
pub fn findings(drawing: &str) -> Summary {
    Drawing::parse(drawing, 10).summary("pid 10")
}

/// A cell is 100 ms.
pub fn slow_findings(drawing: &str) -> Summary {
    Drawing::parse(drawing, 100).summary("pid 10")
}

/// The first line is a launched command, which forks the others. A cell is 10 ms.
pub fn command(drawing: &str) -> Summary {
    Drawing::parse(drawing, 10).summary("command")
}

pub fn slow_command(drawing: &str) -> Summary {
    Drawing::parse(drawing, 100).summary("command")
}

impl Summary {
    #[track_caller]
    pub fn first_is(&self, kind: &str, phrase: &str) -> &Self {
        let first = &self.json["findings"][0];
        assert!(
            first["kind"] == kind && first["text"].as_str().unwrap().contains(phrase),
            "{}",
            self.text
        );
        self
    }

    #[track_caller]
    pub fn are_only(&self, count: usize) -> &Self {
        assert_eq!(self.json["findings"].as_array().unwrap().len(), count, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn are_none(&self) -> &Self {
        self.are_only(0)
    }

    #[track_caller]
    pub fn says(&self, phrase: &str) -> &Self {
        assert!(
            Vec::from_iter(self.text.split_whitespace()).join(" ").contains(phrase),
            "{}",
            self.text
        );
        self
    }
}

struct Line<'a> {
    name: &'a str,
    cells: &'a [u8],
    notes: Vec<&'a str>,
}

struct Drawing<'a> {
    lines: Vec<Line<'a>>,
    cell: Nanos,
    length: usize,
}

impl<'a> Drawing<'a> {
    /// The cells begin in the same column as those of the first line.
    fn parse(drawing: &'a str, cell_ms: u64) -> Self {
        let texts = Vec::from_iter(drawing.lines().map(str::trim_start));
        let cells_start =
            |text: &str| text.len() - text.split_once(' ').unwrap().1.trim_start().len();
        let line = |text: &&'a str| {
            let (name, own_start) = (text.split(' ').next().unwrap(), cells_start(text));
            let start = if own_start > name.len() + 1 {
                cells_start(texts[0]).min(own_start)
            } else {
                own_start
            };
            let end = text[own_start..].find(' ').map_or(text.len(), |length| own_start + length);
            Line {
                name,
                cells: &text.as_bytes()[start..end],
                notes: text[end..].split_whitespace().collect(),
            }
        };
        let lines = Vec::from_iter(texts.iter().map(line));
        Self {
            length: lines.iter().map(|line| line.cells.len()).max().unwrap(),
            lines,
            cell: Nanos::from_millis(cell_ms),
        }
    }

    fn time(&self, cell: usize) -> Nanos {
        START + Nanos(self.cell.0 * cell as u64)
    }

    fn id(&self, name: &str) -> u32 {
        FIRST_ID + self.lines.iter().position(|line| line.name == name).unwrap() as u32
    }

    /// Who ends a wait whose next cell is `end`.
    fn waker(&self, own: usize, kind: u8, end: usize) -> Waker {
        let runs = |line: &Line, cell: usize| line.cells.get(cell) == Some(&b'#');
        let running =
            self.lines.iter().enumerate().filter(|&(at, line)| at != own && runs(line, end - 1));
        match (kind, running.min_by_key(|(_, line)| runs(line, end))) {
            (b's', _) => Waker::Timer,
            (b'D', _) => Waker::HardInterrupt,
            (b'n' | b'e', _) | (_, None) => Waker::SoftInterrupt,
            (_, Some((at, _))) => Waker::Thread(Tid(FIRST_ID + at as u32)),
        }
    }

    fn events(&self, position: usize, is_command: bool) -> Vec<(Nanos, EventKind)> {
        let Line { name, cells, .. } = self.lines[position];
        let (process, comm) = name.split_once('/').unwrap_or((name, name));
        let pid = Pid(if comm == name { FIRST_ID + position as u32 } else { self.id(process) });
        let mut cell = cells.iter().position(|&cell| cell != b' ').unwrap();
        let mut events = Vec::new();
        if is_command && position > 0 {
            let fork = Fork {
                pid,
                parent_pid: Pid(FIRST_ID),
                parent_tid: Tid(FIRST_ID),
                comm: comm.into(),
            };
            let exec = Exec { former_tid: pid.leader(), comm: comm.into() };
            let kinds =
                [EventKind::Fork(fork.into()), EventKind::SwitchIn, EventKind::Exec(exec.into())];
            events.extend(kinds.map(|kind| (self.time(cell) - Nanos(1), kind)));
        } else {
            let (parent, last) = (Some(Pid(1)), LastSeen::SwitchIn(Cpu(0)));
            let present = Present {
                pid,
                parent,
                first_seen: START,
                comm: comm.into(),
                last,
                wakeup: None,
                probe: None,
            };
            events.push((START, EventKind::Present(present.into())));
        }
        for stretch in cells[cell..].chunk_by(|one, next| one == next) {
            let (kind, start, end) = (stretch[0], self.time(cell), self.time(cell + stretch.len()));
            let (before, after) =
                (cell.checked_sub(1).map(|at| cells[at]), cells.get(cell + stretch.len()));
            cell += stretch.len();
            let stack = WAITS.iter().position(|wait| wait.0 == kind).map(|at| StackId(at as u32));
            if kind != b'#' && (stack.is_some() || before == Some(b'#')) {
                events.push((start + Nanos(2), switch_out(kind, stack)));
            }
            events.extend((kind == b'n').then_some((start + Nanos(3), EventKind::Ready(SOCKET))));
            if stack.is_some() && after.is_some() {
                events.push((
                    end - Nanos(1),
                    EventKind::Wakeup(Wakeup {
                        waker: self.waker(position, kind, cell),
                        stack: None,
                    }),
                ));
            }
            events.extend(
                (kind != b'#' && after.is_some_and(|&next| next != b'r'))
                    .then_some((end, EventKind::SwitchIn)),
            );
        }
        events.extend(self.notes(&self.lines[position]));
        events
            .extend((cell < self.length).then_some((self.time(cell) - Nanos(2), EventKind::Exit)));
        events
    }

    fn notes(&self, line: &Line) -> Vec<(Nanos, EventKind)> {
        let signal = |number: &str, sender: &str| {
            let sender = match sender {
                "oom" => Sender::OomKiller,
                "kernel" => Sender::Kernel,
                comm => Sender::Process { pid: Pid(99), comm: comm.into(), parent: None },
            };
            EventKind::Signal(Signal { number: number.parse().unwrap(), sender }.into())
        };
        let end = self.time(line.cells.len());
        match line.notes[..] {
            [] => Vec::new(),
            ["signal", number, cell, sender] => {
                vec![(self.time(cell.parse().unwrap()) - Nanos(1), signal(number, sender))]
            }
            ["stolen", percent] => {
                let stolen = Nanos((end - START).0 * percent.parse::<u64>().unwrap() / 100);
                let load = HostLoad {
                    since: START,
                    cpu_time: end - START - stolen,
                    stolen,
                    ..HostLoad::default()
                };
                vec![(end - Nanos(5), EventKind::HostLoad(load.into()))]
            }
            ["killed", number, sender] => {
                vec![
                    (end - Nanos(4), signal(number, sender)),
                    (
                        end - Nanos(3),
                        EventKind::Ending(ExitStatus::Signal(number.parse().unwrap())),
                    ),
                ]
            }
            [relation, ref names @ ..] => {
                let relation = (0..u8::MAX).map(Relation).find(|of| of.name() == relation).unwrap();
                let party = |name: &&str| {
                    let (id, is_heir) =
                        (self.id(name.trim_end_matches(",heir")), name.ends_with(",heir"));
                    Party {
                        tid: Tid(id),
                        pid: Pid(id),
                        is_process: relation != Relation::MUTEX,
                        is_heir,
                        is_gone: false,
                        title: Text::default(),
                    }
                };
                let object =
                    if relation == Relation::FILE_LOCK { "/run/job.lock" } else { "pipe:[5]" };
                let (since, parties) = (end - self.cell, names.iter().map(party).collect());
                let found = Blockers {
                    since,
                    relation,
                    object: object.into(),
                    parties,
                    is_exclusive: true,
                    is_complete: true,
                    sighting: None,
                };
                vec![(since, EventKind::Blockers(found.into()))]
            }
        }
    }

    fn summary(&self, target: &str) -> Summary {
        let options = vec![("target".into(), target.into()), ("wakeups".into(), "yes".into())];
        let mut writer = Writer::new(
            Vec::new(),
            &Header { start: START, cpus: 2, options, ..Header::default() },
        )
        .unwrap();
        for (_, function, kernel_function) in WAITS {
            let mut frames = |names: [&str; 2]| {
                names.map(|name| writer.frame(&Frame::Name(name.into())).unwrap()).to_vec()
            };
            let stack = Stack {
                user: frames(["main", function]),
                kernel: frames([kernel_function, "schedule"]),
                truncated: false,
            };
            writer.stack(&stack).unwrap();
        }
        let of_line = |at| {
            let event = move |(time, kind)| Event {
                time,
                cpu: Cpu(at as u32),
                tid: Tid(FIRST_ID + at as u32),
                kind,
            };
            self.events(at, target == "command").into_iter().map(event)
        };
        let mut events = Vec::from_iter((0..self.lines.len()).flat_map(of_line));
        let (local, remote) = ("10.0.0.1:40000".into(), "10.0.0.9:5432".into());
        let socket = Socket {
            inode: SOCKET,
            protocol: "tcp".into(),
            local,
            remote,
            is_server: false,
            peer: None,
        };
        events.push(Event {
            time: START,
            cpu: Cpu(0),
            tid: Tid(FIRST_ID),
            kind: EventKind::Socket(socket.into()),
        });
        events.sort_by_key(|event| event.time);
        events.iter().for_each(|event| writer.event(event).unwrap());
        writer.close(self.time(self.length)).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, writer.sink()).unwrap();
        let written = |format| {
            let mut bytes = Vec::new();
            Query::new(file.path()).write(&View::Summary(format), &mut bytes).unwrap();
            String::from_utf8(bytes).unwrap()
        };
        Summary {
            json: serde_json::from_str(&written(Format::Json)).unwrap(),
            text: written(Format::Table),
        }
    }
}

fn switch_out(cell: u8, stack: Option<StackId>) -> EventKind {
    let state = match cell {
        b'r' => State::RUNNABLE,
        b'D' | b'T' => State(cell),
        _ => State::SLEEPING,
    };
    let sample = Sample {
        origin: Origin::TRACEPOINT,
        period: 1,
        state,
        raw_state: 0,
        priority: 120,
        next: None,
        stack,
        object: None,
    };
    EventKind::SwitchOut(SwitchOut { preempted: cell == b'r', sample: Some(sample), site: None })
}
