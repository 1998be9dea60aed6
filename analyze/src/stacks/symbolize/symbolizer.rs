//! Looks each location up once.

use std::cell::OnceCell;

use offtrace_format::{Module, ModuleKind};

use super::debug_file::DebugFile;
use super::finder::Finder;
use super::functions::{self, Function};
use crate::base::error::Error;
use crate::base::ids::{List, LocationIx, ModuleIx, StackIx};
use crate::model::dictionary::{CallStack, Dictionary, Location};
use crate::query::options::{Query, StackOptions};

pub struct Symbolizer {
    functions: List<LocationIx, OnceCell<Box<[Function]>>>,
    debug_files: List<ModuleIx, OnceCell<Option<Box<DebugFile>>>>,
    finder: Finder,
    options: StackOptions,
}

/// The stacks of a dictionary, with names.
#[derive(Clone, Copy)]
pub struct Stacks<'a> {
    pub dictionary: &'a Dictionary,
    symbolizer: &'a Symbolizer,
}

impl Symbolizer {
    pub fn new(query: &Query) -> Result<Self, Error> {
        let (finder, options) =
            (Finder::new(&query.symbols, &query.progress)?, query.stacks.clone());
        Ok(Self { functions: List::default(), debug_files: List::default(), finder, options })
    }

    /// It is always given the same dictionary, which may have grown.
    pub fn of<'a>(&'a mut self, dictionary: &'a Dictionary) -> Stacks<'a> {
        dictionary.locations().next_back().map(|last| self.functions.entry(last));
        dictionary.modules().next_back().map(|(last, _)| self.debug_files.entry(last));
        Stacks { dictionary, symbolizer: self }
    }
}

impl<'a> Stacks<'a> {
    pub fn options(&self) -> &'a StackOptions {
        &self.symbolizer.options
    }

    pub fn get(&self, stack: StackIx) -> &'a CallStack {
        self.dictionary.stack(stack)
    }

    pub fn location(&self, location: LocationIx) -> &'a Location {
        self.dictionary.location(location)
    }

    pub fn module(&self, module: ModuleIx) -> &'a Module {
        self.dictionary.module(module)
    }

    /// The function at a location, followed by those inlined into it. It is never empty.
    pub fn functions(&self, at: LocationIx) -> &'a [Function] {
        self.symbolizer.functions[at].get_or_init(|| {
            let location = self.location(at);
            let module =
                location.module.map(|module| (self.module(module), self.debug_file(module)));
            functions::resolve(location, self.dictionary.symbol(location), module, self.options())
        })
    }

    /// Every function of a stack, from the root to the leaf.
    pub fn functions_of(self, stack: StackIx) -> impl Iterator<Item = &'a Function> {
        let CallStack { user, kernel, .. } = self.get(stack);
        user.iter().chain(kernel).flat_map(move |&location| self.functions(location))
    }

    pub fn all_functions(self) -> impl Iterator<Item = &'a Function> {
        self.dictionary.locations().flat_map(move |location| self.functions(location))
    }

    pub fn debug_file(&self, at: ModuleIx) -> Option<&'a DebugFile> {
        let find = || {
            let module = self.module(at);
            // The kernel's debug file is huge, and the trace has its names.
            let is_wanted = module.kind == ModuleKind::File
                || (self.options().lines && module.path.as_bytes() == b"[kernel]");
            is_wanted.then(|| self.symbolizer.finder.find(module))?.map(Box::new)
        };
        self.symbolizer.debug_files[at].get_or_init(find).as_deref()
    }

    /// What went wrong while looking for debug files, one line each.
    pub fn problems(&self) -> Vec<String> {
        let Symbolizer { debug_files, finder, .. } = self.symbolizer;
        let used =
            self.dictionary.modules().filter_map(|(at, _)| debug_files[at].get()?.as_deref());
        finder.problems(used.filter(|found| found.has_failed()).map(|found| &*found.file.path))
    }
}
