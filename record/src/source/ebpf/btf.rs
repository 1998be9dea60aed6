//! Finds in the kernel's BTF what CO-RE cannot relocate. aya keeps its parsed types to itself.

use crate::base::c_string::until_nul;
use crate::source::perf_record::Bytes;

const MAGIC: u16 = 0xeb9f;

const INT: u32 = 1;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const DECL_TAG: u32 = 17;
const ENUM64: u32 = 19;

struct Type<'a> {
    name: u32,
    kind: u32,
    /// The type that it refers to, or its size.
    target: u32,
    /// Its members, parameters or variables.
    items: &'a [[u8; 4]],
}

pub struct KernelTypes<'a> {
    /// A type's id is its position plus 1.
    types: Vec<Type<'a>>,
    names: &'a [u8],
}

impl<'a> KernelTypes<'a> {
    pub fn parse(btf: &'a [u8]) -> Option<Self> {
        let mut header = Bytes(btf);
        header.u16().filter(|&magic| magic == MAGIC)?;
        let body = btf.get(header.skip(2)?.u32()? as usize..)?;
        let mut section = || body.get(header.u32()? as usize..)?.get(..header.u32()? as usize);
        let (mut rest, names) = (Bytes(section()?), section()?);
        let mut types = Vec::new();
        while !rest.0.is_empty() {
            let (name, info, target) = (rest.u32()?, rest.u32()?, rest.u32()?);
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let words = match kind {
                INT | VAR | DECL_TAG => 1,
                ARRAY => 3,
                ENUM | FUNC_PROTO => 2 * count,
                STRUCT | UNION | DATASEC | ENUM64 => 3 * count,
                _ => 0,
            };
            types.push(Type { name, kind, target, items: rest.take(4 * words)?.as_chunks().0 });
        }
        Some(Self { types, names })
    }

    /// Where a variable lies in each CPU's area.
    pub fn per_cpu_offset(&self, variable: &str) -> Option<u32> {
        let section = self.named(".data..percpu").find(|found| found.kind == DATASEC)?;
        section.items.as_chunks().0.iter().find_map(|&[id, offset, _size]| {
            let is_it = self.has_name(self.by_id(u32::from_le_bytes(id))?.name, variable);
            is_it.then(|| u32::from_le_bytes(offset))
        })
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Option<i32> {
        let items = self.named(enumeration).find(|found| found.kind == ENUM)?.items;
        let mut pairs = items.as_chunks().0.iter();
        let [_, value] = pairs.find(|[own, _]| self.has_name(u32::from_le_bytes(*own), name))?;
        Some(i32::from_le_bytes(*value))
    }

    /// Whether the kernel has a type or a function of this name.
    pub fn has(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    /// How many arguments a tracepoint passes to a program.
    pub fn argument_count(&self, tracepoint: &str) -> Option<usize> {
        let name = format!("btf_trace_{tracepoint}");
        let pointer = self.by_id(self.named(&name).next()?.target)?;
        // The first parameter is the kernel's own.
        (self.by_id(pointer.target)?.items.len() / 2).checked_sub(1)
    }

    fn by_id(&self, id: u32) -> Option<&Type<'a>> {
        self.types.get(id.checked_sub(1)? as usize)
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Type<'a>> {
        self.types.iter().filter(move |found| self.has_name(found.name, name))
    }

    fn has_name(&self, offset: u32, name: &str) -> bool {
        let stored = self.names.get(offset as usize..).unwrap_or_default();
        stored.starts_with(name.as_bytes()) && until_nul(stored).len() == name.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn btf() -> Vec<u8> {
        let names = b"\0count\0.data..percpu\0ids\0cpu_id\0counter\0";
        #[rustfmt::skip]
        let types: [&[u32]; 5] = [
            &[0, INT << 24, 4, 32],
            &[32, VAR << 24, 1, 1],
            &[1, VAR << 24, 1, 1],
            &[7, DATASEC << 24 | 2, 64,   2, 8, 4,   3, 40, 4],
            &[21, ENUM << 24 | 1, 4,   25, 6],
        ];
        let (types, magic) = (types.concat(), u32::from(MAGIC) | 1 << 16);
        let size = 4 * types.len() as u32;
        let header = [magic, 24, 0, size, size, names.len() as u32];
        header.iter().chain(&types).flat_map(|word| word.to_le_bytes()).chain(*names).collect()
    }

    #[test]
    fn a_name_must_match_whole() {
        let btf = btf();
        let types = KernelTypes::parse(&btf).unwrap();
        let offsets = ["count", "counter", "coun"].map(|name| types.per_cpu_offset(name));
        assert_eq!(offsets, [Some(40), Some(8), None]);
        assert_eq!(types.enumerator("ids", "cpu_id"), Some(6));
        assert_eq!(types.argument_count("sched_switch"), None);
    }

    #[test]
    fn a_file_that_is_cut_is_refused() {
        let btf = btf();
        assert!((0..btf.len()).all(|length| KernelTypes::parse(&btf[..length]).is_none()));
    }
}
