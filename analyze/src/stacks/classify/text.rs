//! Spells a stack as the rules read it.

use offtrace_reasons::{StackText, user_text};

use crate::base::ids::{LocationIx, StackIx};
use crate::stacks::symbolize::symbolizer::Stacks;
use crate::stacks::symbolize::trim::is_scheduler;

pub struct Text<'a>(pub Stacks<'a>, pub StackIx);

impl StackText for Text<'_> {
    fn user(&self) -> Vec<u8> {
        let Self(stacks, stack) = self;
        let user = stacks.down_to_library_call(&stacks.get(*stack).user);
        user_text(user.iter().flat_map(|&location| {
            let file = stacks.source_file(location);
            stacks.functions(location).iter().map(move |of| (of.first_name(), file.clone()))
        }))
    }

    fn kernel(&self) -> Vec<u8> {
        kernel_text(&self.0, &self.0.get(self.1).kernel)
    }

    fn lacks_scheduler(&self) -> bool {
        self.0.get(self.1).kernel.last().is_some_and(|&leaf| !is_scheduler(self.0.name(leaf)))
    }

    fn has_jit_names(&self) -> bool {
        self.0.has_jit_names(self.1)
    }
}

pub fn kernel_text(stacks: &Stacks, kernel: &[LocationIx]) -> Vec<u8> {
    // `schedule_timeout` and its kin are trimmed too: they say how it sleeps, not why.
    let names = stacks.trim_kernel(kernel, false).iter().map(|&location| stacks.name(location));
    offtrace_reasons::kernel_text((!kernel.is_empty()).then_some(names))
}
