//! Where HotSpot keeps the fields that lead from a thread to the owner of the lock that it wants.

use rustc_hash::FxHashMap;

use super::super::memory::Memory;

const MAX_FLAGS: u64 = 4096;

/// How a reference of 32 bits becomes an address.
#[derive(Clone, Copy)]
pub struct Compression {
    base: u64,
    shift: u32,
}

/// How a class lists its fields.
#[derive(Clone, Copy)]
pub enum FieldList {
    /// Six numbers of 16 bits for each. The second offset is that of their count.
    Table(u64, u64),
    /// Packed numbers, from Java 21 on.
    Stream(u64),
}

/// Offsets in bytes.
pub struct LockLayout {
    pub thread_object: u64,
    pub pending_monitor: u64,
    pub waiting_monitor: u64,
    pub stack_base: u64,
    pub stack_size: u64,
    /// From Java 24, a monitor names its owner by this number.
    pub thread_owner_id: Option<u64>,
    /// The field with the offset of its end, and its first entry.
    pub lock_stack: Option<(u64, u64)>,
    pub monitor_owner: u64,
    pub monitor_object: u64,
    pub object_class: u64,
    pub class_parent: u64,
    pub class_pool: u64,
    pub class_fields: FieldList,
    /// `None` where they have 64 bits.
    pub references: Option<Compression>,
    pub class_pointers: Option<Compression>,
}

impl LockLayout {
    pub fn of(fields: &FxHashMap<String, u64>, memory: &Memory) -> Option<Self> {
        let get = |name: &str| fields.get(name).copied();
        let of_thread =
            |name: &str| get(&format!("JavaThread::{name}")).or(get(&format!("Thread::{name}")));
        let flag = |wanted: &[u8]| {
            let (first, size) = (memory.pointer(get("JVMFlag::flags")?, 0)?, get("JVMFlag")?);
            let (count, name) =
                (memory.word(get("JVMFlag::numFlags")?, 0)?, get("JVMFlag::_name")?);
            let mut flags =
                (0..count.min(MAX_FLAGS)).map(|index| first.wrapping_add(index.wrapping_mul(size)));
            let flag =
                flags.find(|&flag| memory.name(flag, name).is_some_and(|name| name == wanted))?;
            Some(memory.u8(memory.pointer(flag, get("JVMFlag::_addr")?)?, 0)? != 0)
        };
        let compression = |flag_name: &[u8], prefix: &str| {
            // Java 25 has them outside the inner structure.
            let field = |name| {
                get(&format!("{prefix}.{name}"))
                    .or(get(&format!("{}::{name}", prefix.split("::").next()?)))
            };
            let base = memory.word(field("_base")?, 0)?;
            let shift = memory.u32(field("_shift")?, 0).filter(|&shift| shift < 32)?;
            Some(flag(flag_name)?.then_some(Compression { base, shift }))
        };
        let table = || {
            Some(FieldList::Table(
                get("InstanceKlass::_fields")?,
                get("InstanceKlass::_java_fields_count")?,
            ))
        };
        // Compact headers keep the class elsewhere.
        (flag(b"UseCompactObjectHeaders") != Some(true)).then_some(())?;
        Some(Self {
            thread_object: of_thread("_threadObj")?,
            pending_monitor: of_thread("_current_pending_monitor")?,
            waiting_monitor: of_thread("_current_waiting_monitor")?,
            stack_base: of_thread("_stack_base")?,
            stack_size: of_thread("_stack_size")?,
            thread_owner_id: of_thread("_monitor_owner_id"),
            lock_stack: of_thread("_lock_stack").and_then(|stack| {
                Some((stack + get("LockStack::_top")?, stack + get("LockStack::_base[0]")?))
            }),
            monitor_owner: get("ObjectMonitor::_owner")?,
            monitor_object: get("ObjectMonitor::_object")?,
            object_class: get("oopDesc::_metadata._klass")?,
            class_parent: get("Klass::_super")?,
            class_pool: get("InstanceKlass::_constants")?,
            class_fields: get("InstanceKlass::_fieldinfo_stream")
                .map(FieldList::Stream)
                .or_else(table)?,
            references: compression(b"UseCompressedOops", "CompressedOops::_narrow_oop")?,
            class_pointers: compression(
                b"UseCompressedClassPointers",
                "CompressedKlassPointers::_narrow_klass",
            )?,
        })
    }
}

/// The address in a field. `None` also for a null.
pub fn reference(
    memory: &Memory,
    compression: Option<Compression>,
    base: u64,
    offset: u64,
) -> Option<u64> {
    let Some(compression) = compression else { return memory.pointer(base, offset) };
    let narrow = memory.u32(base, offset).filter(|&narrow| narrow != 0)?;
    Some(compression.base.wrapping_add(u64::from(narrow) << compression.shift))
}
