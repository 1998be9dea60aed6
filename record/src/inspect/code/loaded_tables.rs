//! Finds an ELF file's tables as the loader does, for a file that has lost its section headers.

use std::ops::Range;

use gimli::{BaseAddresses, EhFrameHdr};
use object::read::elf::{Dyn, ProgramHeader};
use object::{LittleEndian as LE, ReadRef, elf};

/// The bytes of `.dynsym` and of its names.
pub fn symbols<'a, Program: ProgramHeader<Endian = LE>>(
    programs: &[Program],
    data: impl ReadRef<'a>,
) -> Option<(Range<u64>, Range<u64>)> {
    let is_small = |program: &&Program| program.file_range(LE).1 <= 64 << 10;
    let entries = programs.iter().filter(is_small).find_map(|of| of.dynamic(LE, data).ok()?)?;
    let value = |tag| entries.iter().find(|entry| entry.tag(LE) == tag).map(|entry| entry.val(LE));
    let (symbols, names) = (value(elf::DT_SYMTAB)?, value(elf::DT_STRTAB)?);
    // Nothing states its length, but another table follows it.
    let others = [elf::DT_STRTAB, elf::DT_VERSYM, elf::DT_HASH, elf::DT_GNU_HASH, elf::DT_RELA];
    let end = others.into_iter().filter_map(value).filter(|&at| at > symbols).min()?;
    let part = |address, length: u64| {
        let rest = rest_of_segment(programs, address)?;
        Some(rest.start..rest.end.min(rest.start.saturating_add(length)))
    };
    Some((part(symbols, end - symbols)?, part(names, value(elf::DT_STRSZ)?)?))
}

/// The bytes from `.eh_frame` on, which marks its own end, and its address.
pub fn eh_frame<'a, Program: ProgramHeader<Endian = LE>>(
    programs: &[Program],
    data: impl ReadRef<'a>,
) -> Option<(Range<u64>, u64)> {
    let index = programs.iter().find(|of| of.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
    let (offset, size) = index.file_range(LE);
    let mut header = data.read_bytes_at(offset, size.min(32)).ok()?.to_vec();
    // The index behind the header is not needed, and not read.
    *header.get_mut(2)? = gimli::DW_EH_PE_omit.0;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(LE).into());
    let header = EhFrameHdr::new(&header, gimli::LittleEndian).parse(&bases, 8).ok()?;
    let address = header.eh_frame_ptr().direct().ok()?;
    Some((rest_of_segment(programs, address)?, address))
}

/// The file's bytes from `address` to the end of its segment.
fn rest_of_segment(
    programs: &[impl ProgramHeader<Endian = LE>],
    address: u64,
) -> Option<Range<u64>> {
    programs.iter().filter(|of| of.p_type(LE) == elf::PT_LOAD).find_map(|segment| {
        let (offset, size) = segment.file_range(LE);
        let distance = address.checked_sub(segment.p_vaddr(LE).into()).filter(|&at| at < size)?;
        Some(offset.checked_add(distance)?..offset.checked_add(size)?)
    })
}
