//! Where HotSpot keeps the fields that lead to its stacks, as it publishes them for debuggers.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::super::language::{LoadedRuntime, Unreadable};
use super::super::memory::Memory;
use super::lock_layout::LockLayout;

const VERSIONS: [RangeInclusive<u32>; 2] = [17..=21, 25..=25];
const MAX_ENTRIES: u64 = 4096;

/// Where a compiled method keeps its metadata and the descriptions of its calls.
#[derive(Clone, Copy)]
pub enum Tables {
    /// Up to Java 21 they follow its code, and its fields for code and scopes hold addresses.
    Inside { metadata: u64, pcs_end: u64 },
    /// In Java 25 they are two allocations of their own, and those fields hold offsets.
    Apart { immutable: u64, mutable: u64, relocation_bytes: u64 },
}

/// Offsets and sizes in bytes, and the addresses of static fields.
pub struct Layout {
    pub version: u32,
    pub thread_list: u64,
    pub list_length: u64,
    pub list_threads: u64,
    pub thread_os_thread: u64,
    pub os_thread_id: u64,
    pub thread_anchor: u64,
    pub anchor_sp: u64,
    pub anchor_pc: u64,
    pub anchor_fp: u64,
    pub call_anchor: u64,
    pub call_stub_return: u64,
    pub heap: u64,
    pub heap_is_collecting: u64,
    pub code_heaps: u64,
    pub array_length: u64,
    pub array_data: u64,
    pub code_heap_memory: u64,
    pub code_heap_segment_map: u64,
    pub code_heap_segment_bits: u64,
    pub space_low: u64,
    pub space_high: u64,
    pub block_size: u64,
    pub blob_name: u64,
    pub blob_frame_words: u64,
    pub blob_code: u64,
    pub compiled_method: u64,
    pub compiled_serial: u64,
    pub compiled_scopes: u64,
    pub compiled_deoptimizers: [u64; 2],
    pub compiled_original_pc: u64,
    pub compiled_tables: Tables,
    pub compiled_pcs: u64,
    pub pc_size: u64,
    pub pc_offset: u64,
    pub pc_scope: u64,
    pub method_constant_part: u64,
    pub method_pool: u64,
    pub method_name_index: u64,
    pub pool_size: u64,
    pub pool_class: u64,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_body: u64,
    /// `None` if one of its fields is not published.
    pub locks: Option<LockLayout>,
}

impl Layout {
    pub fn read(runtime: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        let fields = published(runtime, memory).ok_or(Unreadable::NotNow)?;
        let version = fields.get("Abstract_VM_Version::_vm_major_version");
        let version =
            version.and_then(|&at| memory.u32(at, 0)).ok_or(Unreadable::UnknownVersion)?;
        Self::of(version, &fields, memory)
            .filter(|_| VERSIONS.iter().any(|known| known.contains(&version)))
            .ok_or(Unreadable::UnknownVersion)
    }

    fn of(version: u32, fields: &FxHashMap<String, u64>, memory: &Memory) -> Option<Self> {
        let get = |name: &str| fields.get(name).copied();
        Some(Self {
            version,
            thread_list: get("ThreadsSMRSupport::_java_thread_list")?,
            list_length: get("ThreadsList::_length")?,
            list_threads: get("ThreadsList::_threads")?,
            thread_os_thread: get("JavaThread::_osthread").or(get("Thread::_osthread"))?,
            os_thread_id: get("OSThread::_thread_id")?,
            thread_anchor: get("JavaThread::_anchor")?,
            anchor_sp: get("JavaFrameAnchor::_last_Java_sp")?,
            anchor_pc: get("JavaFrameAnchor::_last_Java_pc")?,
            anchor_fp: get("JavaFrameAnchor::_last_Java_fp")?,
            call_anchor: get("JavaCallWrapper::_anchor")?,
            call_stub_return: get("StubRoutines::_call_stub_return_address")?,
            heap: get("Universe::_collectedHeap")?,
            heap_is_collecting: get("CollectedHeap::_is_gc_active")
                .or(get("CollectedHeap::_is_stw_gc_active"))?,
            code_heaps: get("CodeCache::_heaps")?,
            array_length: get("GrowableArrayBase::_len")?,
            array_data: get("GrowableArray<int>::_data")?,
            code_heap_memory: get("CodeHeap::_memory")?,
            code_heap_segment_map: get("CodeHeap::_segmap")?,
            code_heap_segment_bits: get("CodeHeap::_log2_segment_size")?,
            space_low: get("VirtualSpace::_low")?,
            space_high: get("VirtualSpace::_high")?,
            block_size: get("HeapBlock")?,
            blob_name: get("CodeBlob::_name")?,
            blob_frame_words: get("CodeBlob::_frame_size")?,
            blob_code: get("CodeBlob::_code_begin").or(get("CodeBlob::_code_offset"))?,
            compiled_method: get("CompiledMethod::_method").or(get("nmethod::_method"))?,
            compiled_serial: get("nmethod::_compile_id")?,
            compiled_scopes: get("CompiledMethod::_scopes_data_begin")
                .or(get("nmethod::_scopes_data_offset"))?,
            compiled_deoptimizers: [
                get("CompiledMethod::_deopt_handler_begin")
                    .or(get("nmethod::_deopt_handler_offset"))?,
                get("CompiledMethod::_deopt_mh_handler_begin")
                    .or(get("nmethod::_deopt_mh_handler_offset"))?,
            ],
            compiled_original_pc: get("nmethod::_orig_pc_offset")?,
            compiled_tables: match get("nmethod::_immutable_data") {
                Some(immutable) => Tables::Apart {
                    immutable,
                    mutable: get("CodeBlob::_mutable_data")?,
                    relocation_bytes: get("CodeBlob::_relocation_size")?,
                },
                None => Tables::Inside {
                    metadata: get("nmethod::_metadata_offset")?,
                    pcs_end: get("nmethod::_dependencies_offset")?,
                },
            },
            compiled_pcs: get("nmethod::_scopes_pcs_offset")?,
            pc_size: get("PcDesc").filter(|&bytes| bytes > 0)?,
            pc_offset: get("PcDesc::_pc_offset")?,
            pc_scope: get("PcDesc::_scope_decode_offset")?,
            method_constant_part: get("Method::_constMethod")?,
            method_pool: get("ConstMethod::_constants")?,
            method_name_index: get("ConstMethod::_name_index")?,
            pool_size: get("ConstantPool")?,
            pool_class: get("ConstantPool::_pool_holder")?,
            class_name: get("Klass::_name")?,
            symbol_length: get("Symbol::_length")?,
            symbol_body: get("Symbol::_body").or(get("Symbol::_body[0]"))?,
            locks: LockLayout::of(fields, memory),
        })
    }

    /// Reads Pack200's UNSIGNED5. From Java 20 it avoids the byte 0.
    pub fn packed_number(&self, memory: &Memory, at: &mut u64) -> Option<u64> {
        let mut sum = 0;
        for index in 0..5 {
            let byte = memory.u8(*at, 0)?;
            *at += 1;
            sum += u64::from(byte.checked_sub((self.version >= 20).into())?) << (6 * index);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    pub fn symbol_text(&self, memory: &Memory, symbol: u64) -> Option<String> {
        let length = memory.u16(symbol, self.symbol_length).filter(|&length| length > 0)?;
        let bytes =
            memory.bytes(symbol.wrapping_add(self.symbol_body), length.into(), usize::MAX)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The name at this place in a constant pool.
    pub fn pooled_name(&self, memory: &Memory, pool: u64, index: u64) -> Option<String> {
        self.symbol_text(
            memory,
            memory.word(pool.wrapping_add(self.pool_size), index.wrapping_mul(8))?,
        )
    }

    pub fn name_of_class(&self, memory: &Memory, class: u64) -> Option<String> {
        let name = self.symbol_text(memory, memory.word(class, self.class_name)?)?;
        // The name of a hidden class, such as a lambda's, ends in its address.
        Some(name.split("+0x").next()?.replace('/', "."))
    }
}

/// The offset or address of each `Type::field`, and the size of each `Type`. `None` until the
/// virtual machine has started.
fn published(runtime: &LoadedRuntime, memory: &Memory) -> Option<FxHashMap<String, u64>> {
    let value = |name: &str| memory.word(runtime.address(&format!("gHotSpotVM{name}"))?, 0);
    let name = |entry, field| String::from_utf8(memory.name(entry, value(field)?)?).ok();
    let entries = |table, stride| {
        let (first, stride) = (value(table)?, value(stride).filter(|&bytes| bytes > 0)?);
        Some((0..MAX_ENTRIES).map(move |index| first.wrapping_add(index.wrapping_mul(stride))))
    };
    let fields = entries("Structs", "StructEntryArrayStride")?.map_while(|entry| {
        let owner = name(entry, "StructEntryTypeNameOffset")?;
        let field = name(entry, "StructEntryFieldNameOffset")?;
        let address = memory.pointer(entry, value("StructEntryAddressOffset")?);
        let place = address.or(memory.word(entry, value("StructEntryOffsetOffset")?))?;
        Some((format!("{owner}::{field}"), place))
    });
    let sizes = entries("Types", "TypeEntryArrayStride")?.map_while(|entry| {
        let size = memory.word(entry, value("TypeEntrySizeOffset")?)?;
        Some((name(entry, "TypeEntryTypeNameOffset")?, size))
    });
    let all: FxHashMap<String, u64> = fields.chain(sizes).collect();
    memory.pointer(*all.get("Universe::_collectedHeap")?, 0).map(|_| all)
}
