//! Names the methods at an address.
//!
//! A collection can unload a class at any moment, and the next class takes over its memory, word
//! for word. So an address stands for a method only during one reading of a stack.

use std::cell::RefCell;
use std::sync::Arc;

use offtrace_format::Text;
use rustc_hash::FxHashMap;

use super::super::memory::Memory;
use super::code_cache::{Blob, BlobKind};
use super::layout::Layout;

const MAX_CALL_SITES: usize = 1 << 14;

/// What the code at a return address says about its frame.
#[derive(Clone)]
pub enum FrameCode {
    /// The frame itself names its method.
    Interpreter,
    /// The innermost inlined method is first. A stub has none.
    Compiled { methods: Arc<[Text]>, frame_bytes: u64 },
}

/// A place in compiled code.
#[derive(PartialEq, Eq, Hash)]
struct CallSite {
    /// Unlike its addresses, the number of a compilation is never used again.
    serial: u32,
    pc: u64,
}

/// The methods at each call site, which take dozens of reads to find.
#[derive(Default)]
pub struct CallSites(RefCell<FxHashMap<CallSite, Arc<[Text]>>>);

impl CallSites {
    pub fn code(&self, pc: u64, sp: u64, layout: &Layout, memory: &Memory) -> Option<FrameCode> {
        let blob = Blob::at(pc, layout, memory)?;
        let (pc, is_native) = match blob.kind()? {
            BlobKind::Interpreter => return Some(FrameCode::Interpreter),
            BlobKind::Stub => {
                let frame_bytes = blob.frame_bytes()?;
                return Some(FrameCode::Compiled { methods: Arc::default(), frame_bytes });
            }
            BlobKind::NativeMethod => (pc, true),
            BlobKind::Method => (blob.true_pc(pc, sp)?, false),
        };
        let (site, mut known) = (CallSite { serial: blob.serial()?, pc }, self.0.borrow_mut());
        if known.len() >= MAX_CALL_SITES {
            known.clear();
        }
        let methods = known.get(&site).cloned().or_else(|| {
            let methods = if is_native { vec![blob.method()?] } else { blob.methods_at(pc)? };
            methods.into_iter().map(|method| method_name(method, layout, memory)).collect()
        })?;
        known.insert(site, methods.clone());
        Some(FrameCode::Compiled { methods, frame_bytes: blob.frame_bytes()? })
    }
}

pub fn method_name(method: u64, layout: &Layout, memory: &Memory) -> Option<Text> {
    let method = memory.pointer(method, layout.method_constant_part)?;
    let pool = memory.pointer(method, layout.method_pool)?;
    let name =
        layout.pooled_name(memory, pool, memory.u16(method, layout.method_name_index)?.into())?;
    let class = layout.name_of_class(memory, memory.pointer(pool, layout.pool_class)?)?;
    Some(format!("{class}.{name}").as_str().into())
}
