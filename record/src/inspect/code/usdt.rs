//! Reads the static probes that `<sys/sdt.h>` leaves in a binary.

use super::elf::Elf;
use crate::source::perf_record::Bytes;

const NOTE_TYPE: u32 = 3;
const NOTE_OWNER: &[u8] = b"stapsdt\0";

/// One place of a probe. Inlining gives a probe several.
pub struct Usdt {
    pub provider: String,
    pub name: String,
    /// The file offset of its `nop`.
    pub offset: u64,
    /// The file offset of the counter that tells the program that someone listens.
    pub semaphore: Option<u64>,
}

pub fn read(elf: &Elf) -> Vec<Usdt> {
    let section = elf.section(".note.stapsdt").filter(|_| elf.is_64_bit).unwrap_or_default();
    let mut notes = Bytes(&section);
    let next = || {
        let (owner_bytes, body_bytes, kind) = (notes.u32()?, notes.u32()?, notes.u32()?);
        let owner = notes.take((owner_bytes as usize).next_multiple_of(4))?;
        let body = notes.take((body_bytes as usize).next_multiple_of(4))?;
        Some((kind == NOTE_TYPE && owner == NOTE_OWNER).then(|| parse(Bytes(body), elf)).flatten())
    };
    std::iter::from_fn(next).flatten().collect()
}

fn parse(mut note: Bytes, elf: &Elf) -> Option<Usdt> {
    let (address, base, semaphore) = (note.u64()?, note.u64()?, note.u64()?);
    // A tool that moves the sections leaves the notes as they were.
    let shift = elf.section_address(".stapsdt.base").map_or(0, |now| now.wrapping_sub(base));
    let mut names = note.0.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    // The kernel writes to both places in the target, so a wrong note must not get through.
    let offset = elf.code_offset_of(address.wrapping_add(shift)).filter(|&at| is_nop(elf, at))?;
    let semaphore = match semaphore {
        0 => None,
        address => Some(elf.data_offset_of(address.wrapping_add(shift))?),
    };
    Some(Usdt { provider: names.next()?.into(), name: names.next()?.into(), offset, semaphore })
}

fn is_nop(elf: &Elf, offset: u64) -> bool {
    let nops: &[&[u8]] = match cfg!(target_arch = "x86_64") {
        true => &[&[0x90], &[0x0f, 0x1f], &[0x66, 0x90], &[0x66, 0x0f, 0x1f], &[0x66, 0x2e, 0x0f]],
        false => &[&[0x1f, 0x20, 0x03, 0xd5]],
    };
    nops.iter().any(|nop| {
        elf.read(offset..offset.saturating_add(nop.len() as u64)).is_some_and(|code| code == *nop)
    })
}
