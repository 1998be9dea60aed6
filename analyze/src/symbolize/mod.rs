//! The third stage: merges the segments' dictionaries, and names each frame when it is first needed.

mod debug_file;
mod debuginfod;
mod demangle;
mod finder;
mod functions;
mod style;
mod trim;

use std::cell::OnceCell;

use indexmap::IndexSet;
use offtrace_format::{Dictionary, Frame, Module, ModuleKind, Text};
use rustc_hash::FxBuildHasher;

use crate::index::{List, ModuleIx, PlaceIx, Position, StackIx};
use crate::{Error, Progress, StackOptions, SymbolOptions};
use debug_file::DebugFile;
use finder::Finder;
pub use functions::Function;
pub use style::{Label, LabelKind};

/// A frame, in terms that hold across segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// `None` where only a name is known.
    pub module: Option<ModuleIx>,
    pub offset: u64,
    pub is_return: bool,
    /// The start of the symbol that the recorder stored, and its name's place in `names`.
    symbol: Option<(u64, usize)>,
}

/// Both lists run from the root to the leaf.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CallStack {
    pub user: Box<[PlaceIx]>,
    pub kernel: Box<[PlaceIx]>,
    pub truncated: bool,
}

/// What the ids of the segment under way stand for.
#[derive(Default)]
struct Segment {
    modules: Vec<ModuleIx>,
    symbols: Vec<(u64, usize)>,
    frames: Vec<PlaceIx>,
    stacks: Vec<StackIx>,
}

pub struct Stacks {
    modules: IndexSet<Module, FxBuildHasher>,
    names: IndexSet<Text, FxBuildHasher>,
    places: IndexSet<Place, FxBuildHasher>,
    stacks: IndexSet<CallStack, FxBuildHasher>,
    segment: Segment,
    functions: List<PlaceIx, OnceCell<Box<[Function]>>>,
    debug_files: List<ModuleIx, OnceCell<Option<Box<DebugFile>>>>,
    finder: Finder,
    options: StackOptions,
    /// Roughly what all of this holds in memory, once it has been named.
    pub size_bytes: usize,
}

impl Stacks {
    pub fn new(
        options: &StackOptions,
        symbols: &SymbolOptions,
        progress: &Progress,
    ) -> Result<Self, Error> {
        let (modules, names, places, stacks, segment, functions, debug_files) = Default::default();
        let (finder, options) = (Finder::new(symbols, progress)?, options.clone());
        let size_bytes = 0;
        Ok(Self {
            modules,
            names,
            places,
            stacks,
            segment,
            functions,
            debug_files,
            finder,
            options,
            size_bytes,
        })
    }

    /// Takes in a chunk's definitions, whose ids the reader has checked.
    pub fn absorb(&mut self, definitions: Dictionary, opens_segment: bool) {
        if opens_segment {
            self.segment = Segment::default();
        }
        for module in definitions.modules {
            let bytes =
                256 + module.path.as_bytes().len() + module.build_id.len() + 24 * module.code.len();
            let module =
                ModuleIx::new(insert(&mut self.modules, module, bytes, &mut self.size_bytes));
            self.debug_files.entry(module);
            self.segment.modules.push(module);
        }
        for symbol in definitions.symbols {
            let name = self.add_name(symbol.name);
            self.segment.symbols.push((symbol.offset, name));
        }
        for frame in definitions.frames {
            let place = self.place_of(frame);
            let name_bytes = place.symbol.map_or(0, |(_, name)| self.names[name].as_bytes().len());
            let place = PlaceIx::new(insert(
                &mut self.places,
                place,
                192 + name_bytes,
                &mut self.size_bytes,
            ));
            self.functions.entry(place);
            self.segment.frames.push(place);
        }
        for stack in definitions.stacks {
            let places = |ids: Vec<offtrace_format::FrameId>| {
                ids.iter().map(|id| self.segment.frames[id.0 as usize]).collect()
            };
            let bytes = 128 + 4 * (stack.user.len() + stack.kernel.len());
            let (user, kernel) = (places(stack.user), places(stack.kernel));
            let stack = CallStack { user, kernel, truncated: stack.truncated };
            let stack = insert(&mut self.stacks, stack, bytes, &mut self.size_bytes);
            self.segment.stacks.push(StackIx::new(stack));
        }
    }

    /// By the ids of the segment under way.
    pub fn of_segment(&self) -> &[StackIx] {
        &self.segment.stacks
    }

    pub fn get(&self, stack: StackIx) -> &CallStack {
        &self.stacks[stack.get()]
    }

    pub fn place(&self, place: PlaceIx) -> &Place {
        &self.places[place.get()]
    }

    pub fn module(&self, module: ModuleIx) -> &Module {
        &self.modules[module.get()]
    }

    pub fn modules(&self) -> impl Iterator<Item = (ModuleIx, &Module)> {
        self.modules.iter().enumerate().map(|(position, module)| (ModuleIx::new(position), module))
    }

    /// The function at a place, followed by those inlined into it. It is never empty.
    pub fn functions(&self, at: PlaceIx) -> &[Function] {
        self.functions[at].get_or_init(|| {
            let place = self.place(at);
            let stored = place.symbol.map(|(start, name)| (start, &self.names[name]));
            let module = place.module.map(|module| (self.module(module), self.debug_file(module)));
            functions::resolve(place, stored, module, &self.options)
        })
    }

    /// Every function of a stack, from the root to the leaf.
    pub fn all_functions(&self, stack: StackIx) -> impl Iterator<Item = &Function> {
        let CallStack { user, kernel, .. } = self.get(stack);
        user.iter().chain(kernel).flat_map(|&place| self.functions(place))
    }

    pub fn debug_file(&self, at: ModuleIx) -> Option<&DebugFile> {
        let find = || {
            let module = self.module(at);
            // The kernel's debug file is huge, and the trace has its names.
            let is_wanted = module.kind == ModuleKind::File
                || (self.options.lines && module.path.as_bytes() == b"[kernel]");
            is_wanted.then(|| self.finder.find(module))?.map(Box::new)
        };
        self.debug_files[at].get_or_init(find).as_deref()
    }

    /// What went wrong while looking for debug files, one line each.
    pub fn problems(&self) -> Vec<String> {
        self.finder.problems()
    }

    fn place_of(&mut self, frame: Frame) -> Place {
        let name = match frame {
            Frame::Code { module, offset, is_return, symbol } => {
                let module = Some(self.segment.modules[module.0 as usize]);
                let symbol = symbol.map(|id| self.segment.symbols[id.0 as usize]);
                return Place { module, offset, is_return, symbol };
            }
            Frame::Name(name) => name,
            _ => Text::default(),
        };
        Place { module: None, offset: 0, is_return: false, symbol: Some((0, self.add_name(name))) }
    }

    fn add_name(&mut self, name: Text) -> usize {
        let bytes = 64 + name.as_bytes().len();
        insert(&mut self.names, name, bytes, &mut self.size_bytes)
    }
}

fn insert<T: std::hash::Hash + Eq>(
    set: &mut IndexSet<T, FxBuildHasher>,
    item: T,
    bytes: usize,
    total_bytes: &mut usize,
) -> usize {
    let (position, is_new) = set.insert_full(item);
    *total_bytes += if is_new { bytes } else { 0 };
    position
}

pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}
