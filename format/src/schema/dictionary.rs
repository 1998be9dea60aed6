//! Stacks, and the names that a trace carries for them.

use bincode::{Decode, Encode};

use super::{FrameId, ModuleId, StackId, SymbolId, Text};

/// Where a module's code comes from, which decides what an offset into it means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum ModuleKind {
    /// A mapped file, or the vDSO. Offsets are file offsets.
    File,
    /// The kernel or a kernel module. Offsets count from the start of its text.
    Kernel,
    /// Executable memory without a file, such as a JIT's. Offsets are addresses.
    Anonymous,
    /// A file that an interpreter or a virtual machine runs. Offsets are lines, or 0.
    Source,
}

/// A body of code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Module {
    /// What offsets into it mean.
    pub kind: ModuleKind,
    /// Its path as the target saw it, or a name in brackets.
    pub path: Text,
    /// Its GNU build id; empty when there is none.
    pub build_id: Vec<u8>,
    /// Where its code lies; empty when the file could not be read. A separate debug file does not
    /// tell, because stripping moves the file offsets.
    pub code: Vec<CodeRange>,
}

/// An executable segment of an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct CodeRange {
    /// Where it starts in the file.
    pub offset: u64,
    /// Its length in the file.
    pub size: u64,
    /// Where it starts among the addresses that the file's symbols and debug data use.
    pub address: u64,
}

impl CodeRange {
    /// The address of a file offset, if it lies in this segment.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let distance = offset.checked_sub(self.offset).filter(|&distance| distance < self.size)?;
        self.address.checked_add(distance)
    }
}

/// An entry of a symbol table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Symbol {
    /// The module that holds it.
    pub module: ModuleId,
    /// Where it starts in the module.
    pub offset: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Its name, not demangled.
    pub name: Text,
}

/// One level of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Frame {
    /// A place in a module.
    Code {
        /// The module.
        module: ModuleId,
        /// The place in it.
        offset: u64,
        /// It is a return address: the call that it stands for is at `offset - 1`.
        is_return: bool,
        /// The symbol that covers it, where the recorder found one.
        symbol: Option<SymbolId>,
    },
    /// A function of which only the name is known.
    Name(Text),
}

/// The call stack of a thread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Stack {
    /// User frames, from the root to the leaf.
    pub user: Vec<FrameId>,
    /// Kernel frames, from the root to the leaf.
    pub kernel: Vec<FrameId>,
    /// Unwinding stopped before it reached the root of the user stack.
    pub truncated: bool,
}

/// Definitions in the order of their ids: those of one chunk, or of a segment so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dictionary {
    /// By [`ModuleId`].
    pub modules: Vec<Module>,
    /// By [`SymbolId`].
    pub symbols: Vec<Symbol>,
    /// By [`FrameId`].
    pub frames: Vec<Frame>,
    /// By [`StackId`].
    pub stacks: Vec<Stack>,
}

impl Dictionary {
    /// Moves the definitions of the segment's next chunk to the end.
    pub fn append(&mut self, next: &mut Self) {
        self.modules.append(&mut next.modules);
        self.symbols.append(&mut next.symbols);
        self.frames.append(&mut next.frames);
        self.stacks.append(&mut next.stacks);
    }

    /// Looks a module up.
    pub fn module(&self, id: ModuleId) -> Option<&Module> {
        self.modules.get(id.0 as usize)
    }

    /// Looks a symbol up.
    pub fn symbol(&self, id: SymbolId) -> Option<&Symbol> {
        self.symbols.get(id.0 as usize)
    }

    /// Looks a frame up.
    pub fn frame(&self, id: FrameId) -> Option<&Frame> {
        self.frames.get(id.0 as usize)
    }

    /// Looks a stack up.
    pub fn stack(&self, id: StackId) -> Option<&Stack> {
        self.stacks.get(id.0 as usize)
    }
}
