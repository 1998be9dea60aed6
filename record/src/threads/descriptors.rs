//! Decides when the trace says what a descriptor refers to.
//!
//! A reader names a wait by a reading inside it, or by two around it that agree. So a descriptor
//! that stays the same needs a reading only now and then, however often it is waited on.

use offtrace_format::{Descriptor, EventKind, FileDevice, Nanos, Pid, Text, Tid};

use super::output::Output;
use crate::base::dense_map::DenseMap;
use crate::base::raw::{FileId, Stamp};
use crate::inspect::Question;

/// The longest that a wait goes without the reading after it.
const MAX_PAUSE: Nanos = Nanos::from_millis(250);
/// Unlike a pipe or a socket, a file can be opened again with another one in between. Where only
/// `/proc` tells, that must have little time to go unseen.
const MAX_PAUSE_FOR_PATH: Nanos = Nanos::from_millis(40);
const PAUSE_STEP: Nanos = Nanos::from_millis(10);
const MAX_DESCRIPTORS: usize = 4096;

#[derive(Default)]
struct Slot {
    /// What the last wait was on, where the kernel told.
    file: Option<FileId>,
    /// Its name, or what `/proc` last showed.
    target: Option<Text>,
    /// The last wait that no reading has followed, and its thread.
    unconfirmed: Option<(Nanos, Tid)>,
    /// When this segment last got a reading, or one was asked for.
    read_at: Option<Nanos>,
    /// How long `/proc` is left alone. It grows while the readings agree, but slowly: the waits
    /// after a descriptor's last reading get no name.
    pause: Nanos,
    has_changed: bool,
    /// That of the next reading's file, and that of `target`.
    next_device: Option<Text>,
    device: Option<Text>,
    /// This segment has it.
    is_device_stated: bool,
}

/// Those of one process.
#[derive(Default)]
pub struct Descriptors {
    slots: DenseMap<u32, Slot, 16>,
    /// The numbers whose slots may be unconfirmed.
    pending: Vec<u32>,
}

impl Descriptors {
    /// A wait has begun. `file` is what the kernel found behind the number at that moment.
    #[inline]
    pub fn waited(
        &mut self,
        stamp: &Stamp,
        number: u32,
        file: Option<FileId>,
        output: &mut Output,
    ) {
        if self.slots.len() >= MAX_DESCRIPTORS {
            self.confirm(stamp.pid, stamp.time, output);
            *self = Self::default();
        }
        let slot = self.slots.get_or_insert_with(number, Slot::default);
        if file.is_some() && file != slot.file {
            slot.confirm(stamp, number, output);
            let name = |kind, inode| Text::new(format!("{kind}:[{inode}]"));
            let target = match file {
                Some(FileId::Pipe(inode)) => Some(name("pipe", inode)),
                Some(FileId::Socket(inode)) => Some(name("socket", inode)),
                Some(FileId::Epoll) => Some("anon_inode:[eventpoll]".into()),
                _ => None,
            };
            if target.is_none() && slot.target.is_some() {
                // Until its name is known, the new file must not pass for the old one.
                state(
                    stamp,
                    Descriptor { since: stamp.time, number, target: Text::default() },
                    output,
                );
                slot.has_changed = true;
            }
            slot.has_changed |= slot.target.is_some() && slot.target != target;
            (slot.file, slot.target, slot.read_at, slot.pause) = (file, target, None, Nanos::ZERO);
        } else if file.is_none() {
            slot.confirm(stamp, number, output);
            slot.file = None;
        }
        if slot.unconfirmed.replace((stamp.time, stamp.tid)).is_none() {
            self.pending.push(number);
        }
        // Agreeing readings prove nothing about a path that has changed before.
        if slot.read_at.is_none() || slot.has_changed && slot.is_path() {
            slot.confirm(stamp, number, output);
        }
    }

    /// States or asks for the readings that are due.
    pub fn tick(&mut self, pid: Pid, now: Nanos, output: &mut Output) {
        self.pending.retain(|&number| {
            let Some(slot) = self.slots.get_mut(&number) else { return false };
            let Some((_, tid)) = slot.unconfirmed else { return false };
            let pause = if slot.is_certain() { MAX_PAUSE } else { slot.pause };
            if slot.read_at.is_some_and(|last| now < last + pause) {
                return true;
            } else if !slot.is_certain() {
                let question =
                    if slot.file.is_some() { Question::File } else { Question::Descriptor };
                output.ask(pid, tid, question(number));
                (slot.unconfirmed, slot.read_at) = (None, Some(now));
            }
            slot.confirm(&Stamp { time: now, pid, ..Stamp::default() }, number, output);
            false
        });
    }

    /// States all that the kernel has told and the trace has not.
    pub fn confirm(&mut self, pid: Pid, time: Nanos, output: &mut Output) {
        for number in &self.pending {
            if let Some(slot) = self.slots.get_mut(number) {
                slot.confirm(&Stamp { time, pid, ..Stamp::default() }, *number, output);
            }
        }
    }

    /// Takes a reading of `/proc`, and the inode number that it showed.
    pub fn read(
        &mut self,
        stamp: &Stamp,
        reading: Descriptor,
        inode: Option<u64>,
        output: &mut Output,
    ) {
        let slot = self.slots.entry(reading.number).or_default();
        if slot.file.is_some_and(|file| match file {
            FileId::Epoll => slot.target.as_ref() != Some(&reading.target),
            _ => file.inode() != inode,
        }) {
            slot.confirm(stamp, reading.number, output);
            slot.file = None;
        }
        let before = slot.target.replace(reading.target.clone());
        slot.is_device_stated &= before == slot.target;
        slot.device = slot.next_device.take();
        slot.state_device(stamp, output);
        let max_pause = if slot.is_path() { MAX_PAUSE_FOR_PATH } else { MAX_PAUSE };
        slot.pause = match before {
            Some(before) if before == reading.target => (slot.pause + PAUSE_STEP).min(max_pause),
            _ => {
                slot.has_changed |= before.is_some();
                Nanos::ZERO
            }
        };
        state(stamp, reading, output);
    }

    pub fn note_device(&mut self, number: u32, device: Text) {
        self.slots.entry(number).or_default().next_device = Some(device);
    }

    pub fn begin_segment(&mut self) {
        self.slots
            .values_mut()
            .for_each(|slot| (slot.read_at, slot.is_device_stated) = (None, false));
    }
}

impl Slot {
    /// The kernel tells which file each wait is on, and that file's name is known.
    fn is_certain(&self) -> bool {
        self.file.is_some() && self.target.is_some()
    }

    fn is_path(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.as_bytes().starts_with(b"/"))
    }

    /// States what the kernel found at the last wait.
    fn confirm(&mut self, stamp: &Stamp, number: u32, output: &mut Output) {
        if let (Some(_), Some(target)) = (self.file, &self.target)
            && let Some((since, _)) = self.unconfirmed.take()
        {
            state(stamp, Descriptor { since, number, target: target.clone() }, output);
            self.read_at = Some(stamp.time);
            self.state_device(stamp, output);
        }
    }

    fn state_device(&mut self, stamp: &Stamp, output: &mut Output) {
        if let (Some(path), Some(device), false) =
            (&self.target, &self.device, self.is_device_stated || !self.is_path())
        {
            let (path, device) = (path.clone(), device.clone());
            output
                .emit_for_process(stamp, EventKind::FileDevice(FileDevice { path, device }.into()));
            self.is_device_stated = true;
        }
    }
}

fn state(stamp: &Stamp, reading: Descriptor, output: &mut Output) {
    output.emit_for_process(stamp, EventKind::Descriptor(reading.into()));
}
