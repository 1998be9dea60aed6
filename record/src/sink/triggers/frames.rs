//! Spells a stack of the segment under way as the rules read it.

use offtrace_format::{Frame, FrameId, ModuleKind, Stack};
use offtrace_reasons::{StackText, kernel_text, user_text};

use crate::inspect::code::{demangle, is_system_library, original};
use crate::stacks::intern::Definitions;

/// How the functions begin that lie between a wait's own code and the tracepoint.
#[rustfmt::skip]
const SCHEDULER: [&str; 12] = [
    "schedule", "__schedule", "preempt_schedule", "__cond_resched", "_cond_resched", "context_switch",
    "prepare_task_switch", "finish_task_switch", "__switch_to", "__traceiter_", "perf_t", "__perf_event",
];

pub struct Function {
    /// `FILE+0xOFFSET` where it has no symbol.
    pub name: String,
    is_named: bool,
    is_jit: bool,
    is_in_c_library: bool,
    source_file: Option<String>,
}

/// Both run from the root.
pub struct NamedStack {
    pub user: Vec<Function>,
    pub kernel: Vec<Function>,
}

impl NamedStack {
    pub fn new(stack: &Stack, definitions: &Definitions) -> Self {
        let name =
            |ids: &[FrameId]| Vec::from_iter(ids.iter().map(|&id| function(id, definitions)));
        let mut user = name(&stack.user);
        // The rules go down to the function of the C library that the program called.
        let is_helper = |of: &Function| {
            of.name.contains("syscall_cancel")
                || ["__syscall_cp", "__cp_"].iter().any(|head| of.name.starts_with(head))
        };
        while user.pop_if(|of| is_helper(of)).is_some() {}
        let mut library = user.iter().rev().take_while(|of| of.is_in_c_library);
        user.truncate(user.len() - library.position(|of| of.is_named).unwrap_or(0));
        Self { user, kernel: name(&stack.kernel) }
    }
}

fn function(id: FrameId, definitions: &Definitions) -> Function {
    let (module, offset, symbol) = match definitions.frame_by_id(id) {
        Frame::Code { module, offset, symbol, .. } => (
            Some(definitions.module_by_id(*module)),
            *offset,
            symbol.map(|id| definitions.symbol_by_id(id).name.to_utf8()),
        ),
        Frame::Name(name) => (None, 0, Some(name.to_utf8())),
    };
    let (path, kind) = (module.map(|of| of.path.to_utf8()), module.map(|of| of.kind));
    let file_name = path.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let is_named = symbol.is_some();
    let name = match symbol {
        // Functions that share their code wait in the same way.
        Some(all) if kind == Some(ModuleKind::File) => {
            demangle(original(all.split(" | ").next().unwrap_or(&all))).into_owned()
        }
        Some(name) => name,
        None => format!("{file_name}+{offset:#x}"),
    };
    Function {
        name,
        is_named,
        is_jit: matches!(kind, Some(ModuleKind::Anonymous | ModuleKind::Source)),
        is_in_c_library: is_system_library(file_name.as_bytes()),
        source_file: path.filter(|_| kind == Some(ModuleKind::Source)),
    }
}

fn is_scheduler(function: &Function) -> bool {
    SCHEDULER.iter().any(|head| function.name.starts_with(head))
}

impl StackText for NamedStack {
    fn user(&self) -> Vec<u8> {
        user_text(self.user.iter().map(|of| (&*of.name, of.source_file.clone())))
    }

    fn kernel(&self) -> Vec<u8> {
        let own = self.kernel.iter().rposition(|of| !is_scheduler(of)).map_or(0, |last| last + 1);
        kernel_text(self.kernel.first().map(|_| self.kernel[..own].iter().map(|of| &*of.name)))
    }

    fn lacks_scheduler(&self) -> bool {
        self.kernel.last().is_some_and(|leaf| !is_scheduler(leaf))
    }

    fn has_jit_names(&self) -> bool {
        self.user.iter().any(|of| of.is_jit && of.is_named)
    }
}
