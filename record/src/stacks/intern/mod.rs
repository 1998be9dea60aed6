//! Gives each distinct stack an id, and stores the names that it needs when it is first seen.

mod definitions;

use std::cell::OnceCell;
use std::hash::Hasher;
use std::ops::Range;

use offtrace_format::{
    Frame, FrameId, MAX_STACK_FRAMES, Module, ModuleId, ModuleKind, Stack, StackId, Symbol, Text,
};
use rustc_hash::{FxHashMap, FxHasher};

use crate::base::anomaly::{Anomalies, AnomalyKind};
use crate::base::raw::StackSnapshot;
use crate::base::returns::ReturnSlots;
use crate::base::runtime_stack::{RuntimeStack, SourceFrame, TaskStack};
use crate::base::system_calls::Role;
use crate::inspect::code::{ANONYMOUS, BinaryId, Code, KernelSymbols, Location};
use crate::inspect::runtime::language::Frames;
use crate::stacks::unwind::{NativeFrame, Unwinder, UserFrame, UserStack, weave};
pub use definitions::Definitions;

/// What a snapshot comes to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interned {
    pub stack: Option<StackId>,
    /// The system call that the kernel frames show.
    pub call: Role,
    /// A hash of the user addresses, if they were unwound up to the root. It is the same for a
    /// sample and for a reading of `/proc`, whose kernel frames differ.
    pub user_hash: Option<u64>,
    pub has_jit_code: bool,
    pub has_runtime_frames: bool,
    pub lack: Option<Lack>,
    pub returns: ReturnSlots,
}

/// What a stack lacks that can still be read while its wait lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// The memory from this address up.
    Memory(u64),
    RuntimeFrames,
}

pub struct Interner {
    pub unwinder: Unwinder,
    kernel: OnceCell<KernelSymbols>,
    pub definitions: Definitions,
    pub anomalies: Anomalies,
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
            anomalies: Anomalies::default(),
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
        snapshot: &StackSnapshot,
        kernel_names: &[Text],
        code: Option<Code>,
    ) -> Interned {
        let call = self.kernel_part(&snapshot.kernel, kernel_names);
        // While a program is loaded, the registers are the old one's and the mappings the new one's.
        let code = code.filter(|_| call != Role::LoadsProgram);
        let user =
            code.map_or_else(UserStack::default, |code| self.unwinder.unwind(snapshot, code));
        let is_named_by_jit =
            |frame: &NativeFrame| code.and_then(|code| code.jit_entry(&frame.location)).is_some();
        let runtimes = code.and_then(|code| code.space.runtimes.as_deref());
        let has = |is_it: &dyn Fn(&Location) -> bool| {
            user.frames.iter().any(|frame| is_it(&frame.location))
        };
        // A perf map, where one is written, has named the functions already.
        let is_unnamed = || !user.frames.iter().any(is_named_by_jit);
        let is_in_runtime =
            runtimes.iter().flat_map(|all| &all.0).any(|runtime| match runtime.frames() {
                Frames::Native => false,
                Frames::Interpreted => {
                    has(&|code| code.binary.id.0 == runtime.binary) && is_unnamed()
                }
                Frames::Anchored => has(&|code| !code.binary.is_elf()),
                Frames::Linked => has(&|code| code.is_generated()) && is_unnamed(),
            });
        let runtime = snapshot.runtime.as_deref().filter(|_| is_in_runtime || user.truncated);
        self.stack.truncated = user.truncated;
        match runtime {
            Some(runtime) => {
                let frames = weave(&user.frames, runtime);
                self.stack.truncated |= runtime.truncated || frames.len() > MAX_STACK_FRAMES;
                self.user_part(frames.into_iter().take(MAX_STACK_FRAMES), code);
            }
            None => {
                self.user_part(user.frames.iter().map(|of| UserFrame::Native(of.location)), code)
            }
        }
        let mut hasher = FxHasher::default();
        user.frames.iter().for_each(|frame| hasher.write_u64(frame.location.address));
        let is_exact = self.unwinder.is_exact() && !user.truncated;
        let has_jit_code = user.frames.iter().any(|frame| !frame.location.binary.is_elf());
        let is_empty = self.stack.user.is_empty() && self.stack.kernel.is_empty();
        Interned {
            stack: (!is_empty).then(|| self.definitions.stack(&self.stack)),
            call,
            // A walk that is led past JIT code passes other addresses than one that is not.
            user_hash: (is_exact && !(has_jit_code && runtime.is_some())).then(|| hasher.finish()),
            has_jit_code,
            lack: match user.missing_memory {
                _ if is_in_runtime && runtime.is_none() => Some(Lack::RuntimeFrames),
                address => address.map(Lack::Memory),
            },
            has_runtime_frames: runtime.is_some(),
            returns: ReturnSlots::find(
                user.frames.iter().map(|of| (of.sp, of.ip)),
                &snapshot.memory,
            ),
        }
    }

    /// A stack of interpreted functions alone.
    pub fn intern_running(&mut self, runtime: &RuntimeStack) -> StackId {
        self.stack.kernel.clear();
        self.stack.truncated = false;
        self.user_part(runtime.frames().take(MAX_STACK_FRAMES).map(UserFrame::Source), None);
        self.definitions.stack(&self.stack)
    }

    pub fn intern_task(&mut self, task: &TaskStack) -> StackId {
        self.stack.kernel.clear();
        self.stack.truncated = task.truncated || task.frames.len() > MAX_STACK_FRAMES;
        self.user_part(task.frames.iter().take(MAX_STACK_FRAMES).map(UserFrame::Source), None);
        self.definitions.stack(&self.stack)
    }

    /// `stack` with the kernel frames of `sampled`, which `/proc` tells only in part.
    pub fn with_kernel_frames(&mut self, stack: StackId, sampled: StackId) -> StackId {
        self.stack.clone_from(self.definitions.stack_by_id(stack));
        self.stack.kernel.clone_from(&self.definitions.stack_by_id(sampled).kernel);
        self.definitions.stack(&self.stack)
    }

    /// `stack` with one more frame, between its user and its kernel frames.
    pub fn with_mark(&mut self, stack: StackId, mark: &str) -> StackId {
        self.stack.clone_from(self.definitions.stack_by_id(stack));
        self.stack.kernel.insert(0, self.definitions.frame(Frame::Name(mark.into())));
        self.definitions.stack(&self.stack)
    }

    /// `frames` run from the leaf.
    fn user_part<'a>(&mut self, frames: impl Iterator<Item = UserFrame<'a>>, code: Option<Code>) {
        self.stack.user.clear();
        for frame in frames {
            let frame = match frame {
                UserFrame::Native(location) => match code.and_then(|of| of.jit_entry(&location)) {
                    Some(entry) => self.jit_frame(&location, (entry.code.clone(), &entry.name)),
                    None => self.user_frame(&location),
                },
                UserFrame::Source(frame) => self.source_frame(frame),
                UserFrame::GcPause => self.definitions.frame(Frame::Name("[gc pause]".into())),
            };
            self.stack.user.push(frame);
        }
        self.stack.user.reverse();
    }

    fn source_frame(&mut self, SourceFrame { function, file, line }: &SourceFrame) -> FrameId {
        let (kind, path) = (ModuleKind::Source, file.clone());
        let module =
            self.definitions.module(Module { kind, path, build_id: Vec::new(), code: Vec::new() });
        let symbol = Some((0..u32::MAX.into(), function.as_bytes()));
        code_frame(&mut self.definitions, module, (*line).into(), false, symbol)
    }

    /// Returns the most important role among the frames.
    fn kernel_part(&mut self, addresses: &[u64], names: &[Text]) -> Role {
        self.stack.kernel.clear();
        let (mut call, mut callee) = (Role::None, Role::None);
        for (depth, &address) in addresses.iter().enumerate() {
            // An interrupt can strike at a function's first byte, where no call precedes.
            let was_interrupted = callee == Role::InterruptEntry
                && self.load_kernel_symbols().starts_function(address);
            // With one probe the chain starts at this address, and another tracer must not change it.
            let is_first = depth == 0 || depth == 1 && callee == Role::CallsProbes;
            let (frame, role) = self.kernel_frame(address, !is_first && !was_interrupted);
            match (role, callee) {
                (Role::RunsProgram, _) => self.stack.kernel.clear(),
                // A run of addresses without names says no more than one.
                (Role::CallsProbes, _) | (Role::Unnamed, Role::Unnamed) => {}
                _ => self.stack.kernel.push(frame),
            }
            (call, callee) = (call.max(role), role);
        }
        for name in names {
            self.stack.kernel.push(self.definitions.frame(Frame::Name(name.clone())));
            call = call.max(Role::of(name.as_bytes()));
        }
        self.stack.kernel.truncate(MAX_STACK_FRAMES);
        self.stack.kernel.reverse();
        call
    }

    fn kernel_frame(&mut self, address: u64, is_return: bool) -> (FrameId, Role) {
        if let Some(&known) = self.seen.kernel_frames.get(&(address, is_return)) {
            return known;
        }
        let location = self.kernel.get_or_init(KernelSymbols::load).location(address, is_return);
        let module = location.module_name().and_then(|name| {
            let known = self.seen.kernel_modules.get(name).copied();
            let module = known.or_else(|| Some(self.definitions.module(location.module()?)))?;
            self.seen.kernel_modules.insert(name.to_owned(), module);
            Some(module)
        });
        let found = match module {
            Some(module) => {
                let role = location.symbol.as_ref().map_or(Role::None, |(_, name)| Role::of(name));
                (
                    code_frame(
                        &mut self.definitions,
                        module,
                        location.offset,
                        is_return,
                        location.symbol,
                    ),
                    role,
                )
            }
            None => (self.definitions.frame(Frame::Name("[kernel]".into())), Role::Unnamed),
        };
        self.seen.kernel_frames.insert((address, is_return), found);
        found
    }

    /// An address means something else in each process and at each time, so there is no shortcut.
    fn jit_frame(&mut self, location: &Location, symbol: (Range<u64>, &[u8])) -> FrameId {
        let module = *self.seen.anonymous.get_or_insert_with(|| {
            let (kind, path) = (ModuleKind::Anonymous, Text::new(ANONYMOUS));
            self.definitions.module(Module { kind, path, build_id: Vec::new(), code: Vec::new() })
        });
        code_frame(
            &mut self.definitions,
            module,
            location.address,
            location.is_return,
            Some(symbol),
        )
    }

    fn user_frame(&mut self, location: &Location) -> FrameId {
        let Location { binary, offset, is_return, .. } = *location;
        *self.seen.user_frames.entry((binary.id, offset, is_return)).or_insert_with(|| {
            let module = *self.seen.binaries.entry(binary.id).or_insert_with(|| {
                if binary.is_unreadable() {
                    self.anomalies.count(AnomalyKind::UnreadableBinary);
                }
                self.definitions.module(binary.module())
            });
            let symbol = binary.symbol(location.lookup_offset());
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
