//! The stacks of all segments, each kept once.

use indexmap::IndexSet;
use offtrace_format::{self as format, Frame, FrameId, Module, Text};
use rustc_hash::FxBuildHasher;

use crate::base::error::Error;
use crate::base::ids::{LocationIx, ModuleIx, Position, StackIx};
use crate::base::limits;

/// A frame, in terms that hold across segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// `None` where only a name is known.
    pub module: Option<ModuleIx>,
    pub offset: u64,
    pub is_return: bool,
    /// The start of the symbol that the recorder stored, and its name's position.
    symbol: Option<(u64, usize)>,
}

/// Both lists run from the root to the leaf.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CallStack {
    pub user: Box<[LocationIx]>,
    pub kernel: Box<[LocationIx]>,
    pub truncated: bool,
}

/// What the ids of one segment stand for.
#[derive(Default)]
pub struct SegmentIds {
    modules: Vec<ModuleIx>,
    symbols: Vec<(u64, usize)>,
    frames: Vec<LocationIx>,
    pub stacks: Vec<StackIx>,
}

#[derive(Default)]
pub struct Dictionary {
    modules: IndexSet<Module, FxBuildHasher>,
    names: IndexSet<Text, FxBuildHasher>,
    locations: IndexSet<Location, FxBuildHasher>,
    stacks: IndexSet<CallStack, FxBuildHasher>,
    /// Roughly what all of this holds in memory, once it has been named.
    size_bytes: usize,
}

impl Dictionary {
    /// Takes in a segment's next definitions, whose ids the reader has checked.
    pub fn absorb(
        &mut self,
        definitions: format::Dictionary,
        ids: &mut SegmentIds,
    ) -> Result<(), Error> {
        let size = &mut self.size_bytes;
        for module in definitions.modules {
            let bytes =
                256 + module.path.as_bytes().len() + module.build_id.len() + 24 * module.code.len();
            ids.modules.push(ModuleIx::new(insert(&mut self.modules, module, bytes, size)?));
        }
        for symbol in definitions.symbols {
            ids.symbols.push((symbol.offset, insert_name(&mut self.names, symbol.name, size)?));
        }
        for frame in definitions.frames {
            let location = match frame {
                Frame::Code { module, offset, is_return, symbol } => {
                    let module = Some(ids.modules[module.0 as usize]);
                    let symbol = symbol.map(|id| ids.symbols[id.0 as usize]);
                    Location { module, offset, is_return, symbol }
                }
                other => {
                    let name = if let Frame::Name(name) = other { name } else { Text::default() };
                    let symbol = Some((0, insert_name(&mut self.names, name, size)?));
                    Location { module: None, offset: 0, is_return: false, symbol }
                }
            };
            let name_bytes =
                location.symbol.map_or(0, |(_, name)| self.names[name].as_bytes().len());
            let position = insert(&mut self.locations, location, 192 + name_bytes, size)?;
            ids.frames.push(LocationIx::new(position));
        }
        for stack in definitions.stacks {
            let locations =
                |of: Vec<FrameId>| of.iter().map(|id| ids.frames[id.0 as usize]).collect();
            let bytes = 128 + 4 * (stack.user.len() + stack.kernel.len());
            let (user, kernel) = (locations(stack.user), locations(stack.kernel));
            let stack = CallStack { user, kernel, truncated: stack.truncated };
            ids.stacks.push(StackIx::new(insert(&mut self.stacks, stack, bytes, size)?));
        }
        Ok(())
    }

    pub fn stack(&self, stack: StackIx) -> &CallStack {
        &self.stacks[stack.get()]
    }

    pub fn stacks(&self) -> impl Iterator<Item = StackIx> + use<> {
        (0..self.stacks.len()).map(StackIx::new)
    }

    pub fn location(&self, location: LocationIx) -> &Location {
        &self.locations[location.get()]
    }

    pub fn locations(&self) -> impl DoubleEndedIterator<Item = LocationIx> + use<> {
        (0..self.locations.len()).map(LocationIx::new)
    }

    /// The start and the name of the symbol that the recorder stored.
    pub fn symbol(&self, location: &Location) -> Option<(u64, &Text)> {
        location.symbol.map(|(start, name)| (start, &self.names[name]))
    }

    pub fn module(&self, module: ModuleIx) -> &Module {
        &self.modules[module.get()]
    }

    pub fn modules(&self) -> impl DoubleEndedIterator<Item = (ModuleIx, &Module)> {
        self.modules.iter().enumerate().map(|(position, module)| (ModuleIx::new(position), module))
    }
}

fn insert_name(
    names: &mut IndexSet<Text, FxBuildHasher>,
    name: Text,
    total_bytes: &mut usize,
) -> Result<usize, Error> {
    let bytes = 64 + name.as_bytes().len();
    insert(names, name, bytes, total_bytes)
}

fn insert<T: std::hash::Hash + Eq>(
    set: &mut IndexSet<T, FxBuildHasher>,
    item: T,
    bytes: usize,
    total_bytes: &mut usize,
) -> Result<usize, Error> {
    let (position, is_new) = set.insert_full(item);
    *total_bytes += if is_new { bytes } else { 0 };
    limits::check_dictionary(*total_bytes).map(|()| position)
}
