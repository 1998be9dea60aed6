//! Gives each distinct stack an id, and stores the names that it needs when it is first seen.

mod calls;
mod definitions;

use std::cell::OnceCell;
use std::ops::Range;

use offtrace_format::{
    Frame, FrameId, Module, ModuleId, ModuleKind, Object, Stack, StackId, Symbol, Text,
};
use rustc_hash::FxHashMap;

use crate::anomaly::{Oddities, Oddity};
use crate::code::{ANONYMOUS, BinaryId, Code, KernelSymbols, Site};
use crate::raw::Capture;
use crate::unwind::{Unwinder, UserStack};
use calls::Role;
pub use definitions::Definitions;

/// What a capture comes to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interned {
    pub stack: Option<StackId>,
    pub object: Option<Object>,
}

pub struct Interner {
    unwinder: Unwinder,
    kernel: OnceCell<KernelSymbols>,
    pub definitions: Definitions,
    pub oddities: Oddities,
    seen: Seen,
    /// Reused, so that a known stack costs no allocation.
    stack: Stack,
}

/// Shortcuts from addresses to this segment's ids.
#[derive(Default)]
struct Seen {
    user_frames: FxHashMap<(BinaryId, u64, bool), FrameId>,
    kernel_frames: FxHashMap<(u64, bool), (FrameId, Role)>,
    binaries: FxHashMap<BinaryId, ModuleId>,
    anonymous: Option<ModuleId>,
    kernel_modules: FxHashMap<String, ModuleId>,
}

impl Interner {
    pub fn new(unwinder: Unwinder) -> Self {
        Self {
            unwinder,
            kernel: OnceCell::new(),
            definitions: Definitions::default(),
            oddities: Oddities::default(),
            seen: Seen::default(),
            stack: Stack::default(),
        }
    }

    pub fn with_kernel(unwinder: Unwinder, kernel: KernelSymbols) -> Self {
        Self { kernel: kernel.into(), ..Self::new(unwinder) }
    }

    /// Reading kallsyms takes long enough to be worth doing before samples flow.
    pub fn load_kernel_symbols(&self) -> &KernelSymbols {
        self.kernel.get_or_init(KernelSymbols::load)
    }

    /// Forgets every id, and returns what they stood for.
    pub fn restart(&mut self) -> Definitions {
        self.seen = Seen::default();
        std::mem::take(&mut self.definitions)
    }

    /// `kernel_names` stands in for kernel addresses where only names are known. Without `code`,
    /// the stack has kernel frames only.
    pub fn intern(
        &mut self,
        capture: &Capture,
        kernel_names: &[Text],
        code: Option<Code>,
    ) -> Interned {
        let call = self.kernel_part(&capture.kernel, kernel_names);
        // While a program is loaded, the registers are the old one's and the mappings the new one's.
        let code = code.filter(|_| call != Role::LoadsProgram);
        let user = code.map_or_else(UserStack::default, |code| self.unwinder.unwind(capture, code));
        self.stack.truncated = user.truncated;
        self.stack.user.clear();
        for site in user.sites.iter().rev() {
            let frame = match code.and_then(|code| code.jit_entry(site)) {
                Some(entry) => self.jit_frame(site, (entry.code.clone(), &entry.name)),
                None => self.user_frame(site),
            };
            self.stack.user.push(frame);
        }
        let is_empty = self.stack.user.is_empty() && self.stack.kernel.is_empty();
        Interned {
            stack: (!is_empty).then(|| self.definitions.stack(&self.stack)),
            object: capture.registers.and_then(|registers| call.object(registers.first_argument?)),
        }
    }

    /// Returns the most telling role among the frames.
    fn kernel_part(&mut self, addresses: &[u64], names: &[Text]) -> Role {
        self.stack.kernel.clear();
        let (mut call, mut callee) = (Role::None, Role::None);
        for (depth, &address) in addresses.iter().enumerate() {
            // An interrupt can strike at a function's first byte, where no call precedes.
            let was_interrupted = callee == Role::InterruptEntry
                && self.load_kernel_symbols().starts_function(address);
            let (frame, role) = self.kernel_frame(address, depth > 0 && !was_interrupted);
            // A run of addresses without names says no more than one.
            if role != Role::Unnamed || callee != Role::Unnamed {
                self.stack.kernel.push(frame);
            }
            (call, callee) = (call.max(role), role);
        }
        for name in names {
            self.stack.kernel.push(self.definitions.frame(Frame::Name(name.clone())));
            call = call.max(Role::of(name.as_bytes()));
        }
        self.stack.kernel.truncate(offtrace_format::MAX_STACK_FRAMES);
        self.stack.kernel.reverse();
        call
    }

    fn kernel_frame(&mut self, address: u64, is_return: bool) -> (FrameId, Role) {
        if let Some(&known) = self.seen.kernel_frames.get(&(address, is_return)) {
            return known;
        }
        let site = self.kernel.get_or_init(KernelSymbols::load).site(address, is_return);
        let module = site.module_name().and_then(|name| {
            let known = self.seen.kernel_modules.get(name).copied();
            let module = known.or_else(|| Some(self.definitions.module(site.module()?)))?;
            self.seen.kernel_modules.insert(name.to_owned(), module);
            Some(module)
        });
        let found = match module {
            Some(module) => {
                let role = site.symbol.as_ref().map_or(Role::None, |(_, name)| Role::of(name));
                (
                    code_frame(&mut self.definitions, module, site.offset, is_return, site.symbol),
                    role,
                )
            }
            None => (self.definitions.frame(Frame::Name("[kernel]".into())), Role::Unnamed),
        };
        self.seen.kernel_frames.insert((address, is_return), found);
        found
    }

    /// An address means something else in each process and at each time, so there is no shortcut.
    fn jit_frame(&mut self, site: &Site, symbol: (Range<u64>, &[u8])) -> FrameId {
        let module = *self.seen.anonymous.get_or_insert_with(|| {
            let (kind, path) = (ModuleKind::Anonymous, Text::new(ANONYMOUS));
            self.definitions.module(Module { kind, path, build_id: Vec::new(), code: Vec::new() })
        });
        code_frame(&mut self.definitions, module, site.address, site.is_return, Some(symbol))
    }

    fn user_frame(&mut self, site: &Site) -> FrameId {
        let Site { binary, offset, is_return, .. } = *site;
        *self.seen.user_frames.entry((binary.id, offset, is_return)).or_insert_with(|| {
            let module = *self.seen.binaries.entry(binary.id).or_insert_with(|| {
                if binary.is_unreadable() {
                    self.oddities.count(Oddity::UnreadableBinary);
                }
                self.definitions.module(binary.module())
            });
            let symbol = binary.symbol(site.lookup_offset());
            code_frame(&mut self.definitions, module, offset, is_return, symbol)
        })
    }
}

fn code_frame(
    definitions: &mut Definitions,
    module: ModuleId,
    offset: u64,
    is_return: bool,
    symbol: Option<(Range<u64>, &[u8])>,
) -> FrameId {
    let symbol = symbol.map(|(range, name)| {
        let size = range.end - range.start;
        definitions.symbol(Symbol { module, offset: range.start, size, name: Text::new(name) })
    });
    definitions.frame(Frame::Code { module, offset, is_return, symbol })
}
