//! Names the methods at an address. Each takes a dozen reads, so they are remembered for a moment.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use offtrace_format::{Nanos, Text};
use rustc_hash::FxHashMap;

use super::super::memory::Memory;
use super::code_cache::{Blob, BlobKind};
use super::layout::Layout;

/// Too short for a class that was just on a stack to be unloaded, and its memory to be another's.
const LIFE: Nanos = Nanos::from_millis(1000);

/// What the code at a return address says about its frame.
#[derive(Clone)]
pub enum FrameCode {
    /// The frame itself names its method.
    Interpreter,
    /// The innermost inlined method is first. A stub has none.
    Compiled { methods: Arc<[Text]>, frame_bytes: u64 },
}

struct KnownCode {
    code: FrameCode,
    /// Where a compiled method keeps its serial number, and that. Its memory is soon reused.
    serial: Option<(u64, u32)>,
}

#[derive(Default)]
pub struct Names {
    code: RefCell<FxHashMap<u64, KnownCode>>,
    methods: RefCell<FxHashMap<u64, Text>>,
    expires: Cell<Nanos>,
}

impl Names {
    pub fn forget_old(&self, now: Nanos) {
        if now >= self.expires.get() {
            (_, _) = (self.code.take(), self.methods.take());
            self.expires.set(now + LIFE);
        }
    }

    pub fn code(
        &self,
        (pc, sp): (u64, u64),
        layout: &Layout,
        memory: &Memory,
    ) -> Option<FrameCode> {
        if let Some(KnownCode { code, serial }) = self.code.borrow().get(&pc)
            && serial.is_none_or(|(at, number)| memory.u32(at, 0) == Some(number))
        {
            return Some(code.clone());
        }
        let blob = Blob::at(pc, layout, memory)?;
        let (methods, true_pc) = match blob.kind()? {
            BlobKind::Interpreter => (None, pc),
            BlobKind::Stub => (Some(Vec::new()), pc),
            BlobKind::NativeMethod => (Some(vec![blob.method()?]), pc),
            BlobKind::Method => {
                let true_pc = blob.true_pc(pc, sp)?;
                (Some(blob.methods_at(true_pc)?), true_pc)
            }
        };
        let is_method = methods.as_ref().is_some_and(|methods| !methods.is_empty());
        let serial = if is_method { Some(blob.serial()?) } else { None };
        let code = match methods {
            None => FrameCode::Interpreter,
            Some(methods) => {
                let names = methods.into_iter().map(|method| self.method(method, layout, memory));
                FrameCode::Compiled {
                    methods: names.collect::<Option<_>>()?,
                    frame_bytes: blob.frame_bytes()?,
                }
            }
        };
        self.code.borrow_mut().insert(true_pc, KnownCode { code: code.clone(), serial });
        Some(code)
    }

    pub fn method(&self, method: u64, layout: &Layout, memory: &Memory) -> Option<Text> {
        let mut methods = self.methods.borrow_mut();
        let name = methods.get(&method).cloned().or_else(|| read_name(method, layout, memory))?;
        methods.insert(method, name.clone());
        Some(name)
    }
}

fn read_name(method: u64, layout: &Layout, memory: &Memory) -> Option<Text> {
    let text = |symbol: u64| {
        let length = memory.u16(symbol, layout.symbol_length).filter(|&length| length > 0)?;
        let bytes =
            memory.bytes(symbol.wrapping_add(layout.symbol_body), length.into(), usize::MAX)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let method = memory.pointer(method, layout.method_constant_part)?;
    let pool = memory.pointer(method, layout.method_pool)?;
    let index = u64::from(memory.u16(method, layout.method_name_index)?);
    let name = text(memory.word(pool.wrapping_add(layout.pool_size), 8 * index)?)?;
    let class = text(memory.word(memory.pointer(pool, layout.pool_class)?, layout.class_name)?)?;
    // The name of a hidden class, such as a lambda's, ends in its address.
    let class = class.split("+0x").next()?.replace('/', ".");
    Some(format!("{class}.{name}").as_str().into())
}
