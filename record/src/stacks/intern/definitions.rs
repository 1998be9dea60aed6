//! One segment's dictionary, without repeats.

use std::hash::Hash;
use std::io::Write;

use indexmap::IndexSet;
use offtrace_format::{
    Frame, FrameId, Module, ModuleId, Stack, StackId, Symbol, SymbolId, WriteError, Writer,
};
use rustc_hash::FxBuildHasher;

/// An id is a position, just as the writer counts them.
struct Table<T> {
    entries: IndexSet<T, FxBuildHasher>,
    written: usize,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: IndexSet::default(), written: 0 }
    }
}

impl<T: Hash + Eq> Table<T> {
    fn insert(&mut self, entry: T) -> u32 {
        self.entries.insert_full(entry).0 as u32
    }

    fn unwritten(&mut self) -> impl Iterator<Item = &T> {
        self.entries[std::mem::replace(&mut self.written, self.entries.len())..].iter()
    }
}

#[derive(Default)]
pub struct Definitions {
    modules: Table<Module>,
    symbols: Table<Symbol>,
    frames: Table<Frame>,
    stacks: Table<Stack>,
}

impl Definitions {
    pub fn module(&mut self, module: Module) -> ModuleId {
        ModuleId(self.modules.insert(module))
    }

    pub fn symbol(&mut self, symbol: Symbol) -> SymbolId {
        SymbolId(self.symbols.insert(symbol))
    }

    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.insert(frame))
    }

    pub fn stack(&mut self, stack: &Stack) -> StackId {
        let known = self.stacks.entries.get_index_of(stack);
        StackId(known.map_or_else(|| self.stacks.insert(stack.clone()), |index| index as u32))
    }

    pub fn stack_by_id(&self, id: StackId) -> &Stack {
        &self.stacks.entries[id.0 as usize]
    }

    pub fn frame_by_id(&self, id: FrameId) -> &Frame {
        &self.frames.entries[id.0 as usize]
    }

    pub fn symbol_by_id(&self, id: SymbolId) -> &Symbol {
        &self.symbols.entries[id.0 as usize]
    }

    pub fn module_by_id(&self, id: ModuleId) -> &Module {
        &self.modules.entries[id.0 as usize]
    }

    /// Defines a stack of an earlier segment again, with all that it refers to.
    pub fn carry_over(&mut self, earlier: &Self, id: StackId) -> StackId {
        let stack = earlier.stack_by_id(id);
        let mut carry =
            |ids: &[FrameId]| ids.iter().map(|&id| self.carry_frame(earlier, id)).collect();
        let stack = Stack { user: carry(&stack.user), kernel: carry(&stack.kernel), ..*stack };
        self.stack(&stack)
    }

    fn carry_frame(&mut self, earlier: &Self, id: FrameId) -> FrameId {
        let mut frame = earlier.frame_by_id(id).clone();
        if let Frame::Code { module, symbol, .. } = &mut frame {
            *module = self.module(earlier.module_by_id(*module).clone());
            *symbol = symbol.map(|id| {
                let symbol = earlier.symbol_by_id(id).clone();
                self.symbol(Symbol { module: *module, ..symbol })
            });
        }
        self.frame(frame)
    }

    /// Hands the writer what was defined since the last call.
    #[inline]
    pub fn write_new(&mut self, writer: &mut Writer<impl Write>) -> Result<(), WriteError> {
        // Everything else is defined for the sake of a stack.
        if self.stacks.written == self.stacks.entries.len() {
            return Ok(());
        }
        self.modules.unwritten().try_for_each(|module| writer.module(module).map(drop))?;
        self.symbols.unwritten().try_for_each(|symbol| writer.symbol(symbol).map(drop))?;
        self.frames.unwritten().try_for_each(|frame| writer.frame(frame).map(drop))?;
        self.stacks.unwritten().try_for_each(|stack| writer.stack(stack).map(drop))
    }
}
