//! Parses perf's records, whose layout each event chooses for itself.

use offtrace_format::{Cpu, Loss, Nanos, Pid, Ring, Text, Tid};
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;

use super::container::Metadata;
use super::coverage::{OverwrittenRings, SwitchSource};
use super::description::Description;
use crate::base::c_string::until_nul;
use crate::base::raw::{Body, Registers, StackSnapshot, Stamp, SwitchSample};
use crate::source::perf_record::{
    Bytes, Parsed, REGISTER_MASK, call_chain, side_record, stack_copy,
};

const IP: u64 = abi::PERF_SAMPLE_IP as u64;
const TID: u64 = abi::PERF_SAMPLE_TID as u64;
const TIME: u64 = abi::PERF_SAMPLE_TIME as u64;
const ADDR: u64 = abi::PERF_SAMPLE_ADDR as u64;
const READ: u64 = abi::PERF_SAMPLE_READ as u64;
const CALLCHAIN: u64 = abi::PERF_SAMPLE_CALLCHAIN as u64;
const ID: u64 = abi::PERF_SAMPLE_ID as u64;
const CPU: u64 = abi::PERF_SAMPLE_CPU as u64;
const PERIOD: u64 = abi::PERF_SAMPLE_PERIOD as u64;
const STREAM_ID: u64 = abi::PERF_SAMPLE_STREAM_ID as u64;
const RAW: u64 = abi::PERF_SAMPLE_RAW as u64;
const BRANCH_STACK: u64 = abi::PERF_SAMPLE_BRANCH_STACK as u64;
const REGS_USER: u64 = abi::PERF_SAMPLE_REGS_USER as u64;
const STACK_USER: u64 = abi::PERF_SAMPLE_STACK_USER as u64;
const IDENTIFIER: u64 = abi::PERF_SAMPLE_IDENTIFIER as u64;

const FIRST_USER_RECORD: u32 = 64;
const FLAG_FREQUENCY: u64 = 1 << 10;
const FLAG_SAMPLE_ID_ALL: u64 = 1 << 18;
const FLAG_CONTEXT_SWITCH: u64 = 1 << 26;
const FLAG_WRITE_BACKWARD: u64 = 1 << 27;
const MAX_CPUS: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Switch,
    SoftwareSwitch,
    Waking,
    Running,
    None,
}

#[derive(Clone, Copy, Debug)]
struct Layout {
    purpose: Purpose,
    fields: u64,
    read_format: u64,
    /// 0 where each sample tells it.
    period: u64,
    has_trailer: bool,
    has_switch_records: bool,
    source: SwitchSource,
    register_mask: u64,
}

pub enum Decoded {
    Record(Parsed),
    /// With the build id that the record itself states.
    Mapping(crate::base::raw::MappedFile, Option<Vec<u8>>),
}

pub struct Decoder<'a> {
    description: &'a Description,
    layouts: Vec<Layout>,
    by_id: FxHashMap<u64, usize>,
    pub has_cpus: bool,
    /// A switch record of a whole CPU has been decoded.
    pub has_cpu_wide_switches: bool,
    pub overwritten: OverwrittenRings,
    can_unwind: bool,
    last_times: FxHashMap<Cpu, Nanos>,
}

impl<'a> Decoder<'a> {
    pub fn new(metadata: &Metadata, description: &'a Description) -> Self {
        let layout =
            |(attr, ids): &(Vec<u8>, Vec<u8>)| Layout::of(attr, ids.len() / 8, description);
        let layouts: Vec<Layout> = metadata.events.iter().map(layout).collect();
        let ids = metadata.events.iter().enumerate().flat_map(|(event, (_, ids))| {
            ids.as_chunks().0.iter().map(move |&id| (u64::from_le_bytes(id), event))
        });
        let has_cpus = layouts.iter().all(|layout| layout.fields & CPU != 0);
        let can_unwind = description.is_of_this_arch();
        Self {
            description,
            layouts,
            by_id: ids.collect(),
            has_cpus,
            has_cpu_wide_switches: false,
            overwritten: OverwrittenRings::default(),
            can_unwind,
            last_times: FxHashMap::default(),
        }
    }

    /// The event that writes switch records, or else the one that samples `sched_switch`.
    pub fn switch_source(&self, has_switch_records: bool) -> SwitchSource {
        let events = self.layouts.iter().filter(|layout| match has_switch_records {
            true => layout.has_switch_records,
            false => layout.purpose == Purpose::Switch,
        });
        events.map(|layout| layout.source).max_by_key(|of| of.instances).unwrap_or_default()
    }

    /// `None` is a record that is malformed.
    pub fn decode(&mut self, record: &[u8]) -> Option<(Stamp, Decoded)> {
        let mut bytes = Bytes(record);
        let (kind, misc, _size) = (bytes.u32()?, bytes.u16()?, bytes.u16()?);
        if kind >= FIRST_USER_RECORD {
            return Some((Stamp::default(), Decoded::Record(Parsed::Unneeded)));
        }
        let layout = self.layout_of(kind, bytes.0)?;
        let (mut stamp, mut parsed) = match kind {
            abi::PERF_RECORD_SAMPLE => self.sample(&layout, misc, bytes)?,
            _ => {
                let size = if layout.has_trailer {
                    layout.bytes_of(TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER)
                } else {
                    0
                };
                let (body, trailer) = bytes.0.split_at(bytes.0.len().checked_sub(size)?);
                let stamp = if layout.has_trailer {
                    self.stamp(&layout, 0, &mut Bytes(trailer))?
                } else {
                    Stamp::default()
                };
                side_record(kind, misc, Bytes(body), stamp)?
            }
        };
        self.has_cpu_wide_switches |= kind == abi::PERF_RECORD_SWITCH_CPU_WIDE;
        // What perf made up has no time, and was in no ring.
        if layout.source.is_overwritten && stamp.time > Nanos::ZERO {
            self.overwritten.add(&stamp, record.len(), kind == abi::PERF_RECORD_LOST);
        }
        let before =
            self.last_times.insert(stamp.cpu, stamp.time).filter(|&time| time > Nanos::ZERO);
        if let Parsed::Lost { count } = parsed {
            // perf has one ring for everything, so any record may be among the lost.
            parsed =
                Parsed::Record(Body::Loss(Loss { ring: Ring::Timeline, until: stamp.time, count }));
            stamp.time = before.unwrap_or(stamp.time).min(stamp.time);
        }
        Some(match parsed {
            Parsed::Mapping(mut file) => {
                // The build id takes the place of the device and the inode.
                let stated = record.get(40..64).filter(|_| {
                    kind == abi::PERF_RECORD_MMAP2
                        && u32::from(misc) & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0
                });
                let build_id = stated.map(|field| field[4..][..field[0].min(20).into()].to_vec());
                if build_id.is_some() {
                    file.inode = 0;
                }
                (stamp, Decoded::Mapping(file, build_id.filter(|id| !id.is_empty())))
            }
            parsed => (stamp, Decoded::Record(parsed)),
        })
    }

    /// perf lays all events out so that the id has the same place in each.
    fn layout_of(&self, kind: u32, body: &[u8]) -> Option<Layout> {
        let first = self.layouts.first()?;
        let at = match (kind == abi::PERF_RECORD_SAMPLE, first.fields & IDENTIFIER != 0) {
            _ if first.fields & (ID | IDENTIFIER) == 0 => None,
            (true, true) => Some(0),
            (true, false) => Some(first.bytes_of(IP | TID | TIME | ADDR)),
            (false, true) => body.len().checked_sub(8),
            (false, false) => body.len().checked_sub(first.bytes_of(ID | STREAM_ID | CPU)),
        };
        let event = at.and_then(|at| self.by_id.get(&Bytes(body.get(at..)?).u64()?));
        Some(*event.map_or(first, |&event| &self.layouts[event]))
    }

    /// The fields from the ids to the CPU. `between` are those that a sample has after the time.
    fn stamp(&self, layout: &Layout, between: u64, bytes: &mut Bytes) -> Option<Stamp> {
        let ids = layout.take(TID, bytes)?;
        let time = Nanos(layout.take(TIME, bytes)?);
        bytes.skip(layout.bytes_of(between | ID | STREAM_ID))?;
        let cpu =
            Some(layout.take(CPU, bytes)? as u32).filter(|&cpu| self.has_cpus && cpu < MAX_CPUS);
        Some(Stamp {
            time,
            cpu: Cpu(cpu.unwrap_or(0)),
            pid: Pid(ids as u32),
            tid: Tid((ids >> 32) as u32),
        })
    }

    fn sample(&self, layout: &Layout, misc: u16, mut bytes: Bytes) -> Option<(Stamp, Parsed)> {
        let ip = layout.take(IP, bytes.skip(layout.bytes_of(IDENTIFIER))?)?;
        let stamp = self.stamp(layout, ADDR, &mut bytes)?;
        // Branch records would have to be skipped, and no scheduler recording has them.
        if layout.purpose == Purpose::None || layout.fields & BRANCH_STACK != 0 {
            return Some((stamp, Parsed::Unneeded));
        }
        let period = layout
            .take(PERIOD, &mut bytes)?
            .max(if layout.fields & PERIOD == 0 { layout.period } else { 0 })
            .max(1);
        layout.skip_counts(&mut bytes)?;
        let mut stack = StackSnapshot::default();
        if layout.fields & CALLCHAIN != 0 {
            (stack.kernel, stack.chain) = call_chain(&mut bytes)?;
        } else if layout.purpose == Purpose::Running {
            if u32::from(misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL
            {
                &mut stack.kernel
            } else {
                &mut stack.chain
            }
            .push(ip);
        }
        let payload = if layout.fields & RAW != 0 { bytes.payload()? } else { &[] };
        let registers = layout.registers(&mut bytes)?.filter(|_| self.can_unwind);
        if layout.fields & STACK_USER != 0 && registers.is_some() {
            (stack.registers, stack.memory) = (registers, stack_copy(bytes)?.to_vec());
        }

        let body = match layout.purpose {
            Purpose::Running => Body::Running(Nanos(period), stack.into()),
            Purpose::Waking => {
                let (wakee, waker) = self.description.waking.as_ref()?.decode(payload, &stamp)?;
                Body::Waking {
                    wakee,
                    waker,
                    name: None,
                    stack: (layout.fields & CALLCHAIN != 0).then(|| stack.into()),
                }
            }
            _ => {
                let format =
                    self.description.switch.as_ref().filter(|_| layout.purpose == Purpose::Switch);
                let fields = format.and_then(|format| format.decode(payload));
                Body::Sample(
                    SwitchSample { period: period.try_into().unwrap_or(u32::MAX), fields, stack }
                        .into(),
                )
            }
        };
        Some((stamp, Parsed::Record(body)))
    }
}

impl Layout {
    fn of(attr: &[u8], instances: usize, description: &Description) -> Self {
        // An older `perf_event_attr` is shorter, and the rest counts as 0.
        let word = |position: usize| {
            attr.get(8 * position..).and_then(|rest| Bytes(rest).u64()).unwrap_or(0)
        };
        let (kind, config, flags) = (word(0) as u32, word(1), word(5));
        let purpose = match (kind, config) {
            // Cycles, the CPU clock and the task clock.
            (0, 0) | (1, 0 | 1) => Purpose::Running,
            (1, 3) => Purpose::SoftwareSwitch,
            (2, _) if Some(config) == description.switch_id => Purpose::Switch,
            (2, _) if description.waking.as_ref().is_some_and(|layout| layout.id == config) => {
                Purpose::Waking
            }
            _ => Purpose::None,
        };
        Self {
            purpose,
            period: if flags & FLAG_FREQUENCY == 0 { word(2) } else { 0 },
            fields: word(3),
            read_format: word(4),
            has_trailer: flags & FLAG_SAMPLE_ID_ALL != 0,
            has_switch_records: flags & FLAG_CONTEXT_SWITCH != 0,
            source: SwitchSource { instances, is_overwritten: flags & FLAG_WRITE_BACKWARD != 0 },
            register_mask: word(10),
        }
    }

    fn bytes_of(&self, fields: u64) -> usize {
        8 * (self.fields & fields).count_ones() as usize
    }

    /// 0 for a field that is not recorded.
    fn take(&self, field: u64, bytes: &mut Bytes) -> Option<u64> {
        if self.fields & field == 0 { Some(0) } else { bytes.u64() }
    }

    fn skip_counts(&self, bytes: &mut Bytes) -> Option<()> {
        const TIMES: u64 = 0b11;
        const GROUP: u64 = 1 << 3;
        const ID_AND_LOST: u64 = 1 << 2 | 1 << 4;
        if self.fields & READ != 0 {
            let members = if self.read_format & GROUP == 0 {
                1
            } else {
                usize::try_from(bytes.u64()?).ok()?
            };
            let words = |bits: u64| (self.read_format & bits).count_ones() as usize;
            bytes.skip(8 * words(TIMES))?.skip(members.checked_mul(8 + 8 * words(ID_AND_LOST))?)?;
        }
        Some(())
    }

    fn registers(&self, bytes: &mut Bytes) -> Option<Option<Registers>> {
        let abi = self.take(REGS_USER, bytes)?;
        let values = if abi == 0 {
            &[]
        } else {
            bytes.take(8 * self.register_mask.count_ones() as usize)?
        };
        // Those that the recorder itself asks for, in the same order.
        let wanted = (0..64).filter(|bit| REGISTER_MASK >> bit & 1 == 1).map(|bit| {
            let position = (self.register_mask & ((1 << bit) - 1)).count_ones() as usize;
            Bytes(values.get(8 * position..).filter(|_| self.register_mask >> bit & 1 == 1)?).u64()
        });
        let wanted: Option<Vec<u64>> = wanted.collect();
        Some(
            wanted
                .filter(|_| abi == abi::PERF_SAMPLE_REGS_ABI_64.into())
                .and_then(|values| Registers::from_values(values.into_iter())),
        )
    }
}

/// The symbol that the kernel's own mapping is placed by, as in `[kernel.kallsyms]_text`.
pub fn kernel_reference(path: &Text) -> Option<&str> {
    str::from_utf8(until_nul(path.as_bytes().strip_prefix(b"[kernel.kallsyms]")?)).ok()
}
