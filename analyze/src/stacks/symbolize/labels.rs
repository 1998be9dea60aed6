//! Turns a stack into the labels that are shown.

use std::rc::Rc;

use offtrace_format::ModuleKind;

use super::functions::file_name;
use super::symbolizer::Stacks;
use super::trim;
use crate::base::ids::{LocationIx, ModuleIx, StackIx};
use crate::model::dictionary::CallStack;
use crate::query::options::Frames;

pub const TRUNCATED: &str = "[truncated]";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LabelKind {
    Thread,
    User,
    Jit,
    Kernel,
    /// A name in brackets that stands for no code, such as `[run queue]`.
    Marker,
}

/// One level of a stack as it is shown.
#[derive(Clone, Debug)]
pub struct Label {
    pub text: Rc<str>,
    pub kind: LabelKind,
    /// The location, and which of its functions this is.
    pub origin: Option<(LocationIx, usize)>,
}

impl Label {
    pub fn marker(text: &str) -> Self {
        Self { text: text.into(), kind: LabelKind::Marker, origin: None }
    }
}

impl Stacks<'_> {
    /// From the root to the leaf. A running thread's leaf is never boilerplate.
    pub fn labels(&self, stack: StackIx, is_running: bool) -> Vec<Label> {
        let (user, kernel) = self.shown(stack, is_running);
        let mut labels = Vec::with_capacity(user.len() + kernel.len() + 2);
        if self.options().frames != Frames::Kernel {
            labels.extend(self.is_truncated(stack).then(|| Label::marker(TRUNCATED)));
            user.iter().for_each(|&location| {
                self.push(
                    location,
                    if self.is_jit(location) { LabelKind::Jit } else { LabelKind::User },
                    &mut labels,
                )
            });
        }
        if self.options().frames != Frames::User {
            kernel.iter().for_each(|&location| self.push(location, LabelKind::Kernel, &mut labels));
        }
        labels
    }

    /// Nothing is missing above `main`, unless start-up frames were asked for.
    pub fn is_truncated(&self, stack: StackIx) -> bool {
        let starts_at_main =
            || self.shown(stack, false).0.first().is_some_and(|&root| self.name(root) == "main");
        self.get(stack).truncated && (self.options().no_trim || !starts_at_main())
    }

    pub fn shown_locations(&self, stack: StackIx) -> impl Iterator<Item = LocationIx> {
        let (user, kernel) = self.shown(stack, false);
        user.iter().chain(kernel).copied()
    }

    pub fn is_named(&self, location: LocationIx) -> bool {
        self.functions(location).first().is_some_and(|function| function.is_named)
    }

    /// The frames of an interrupt, without those of the task that it landed on.
    pub fn interrupt_part(&self, stack: StackIx) -> &[LocationIx] {
        let kernel = &self.get(stack).kernel;
        let entry =
            kernel.iter().rposition(|&location| trim::is_interrupt_entry(self.name(location)));
        &kernel[entry.unwrap_or(kernel.len())..]
    }

    pub fn interrupt_labels(&self, stack: StackIx) -> Vec<Label> {
        let mut kernel = self.interrupt_part(stack);
        if !self.options().no_trim {
            kernel = self.trim_kernel(kernel, false);
        }
        let mut labels = Vec::new();
        if self.options().frames != Frames::User {
            kernel.iter().for_each(|&location| self.push(location, LabelKind::Kernel, &mut labels));
        }
        labels
    }

    /// The name of the function at a location, whatever is inlined into it.
    pub fn name(&self, location: LocationIx) -> &str {
        self.functions(location).first().map_or("", |function| &function.name)
    }

    pub fn file_name(&self, module: ModuleIx) -> String {
        file_name(&self.module(module).path.to_utf8()).to_owned()
    }

    /// The file name of the module at a location.
    pub fn module_name(&self, location: LocationIx) -> Option<String> {
        Some(self.file_name(self.location(location).module?))
    }

    pub fn is_jit(&self, location: LocationIx) -> bool {
        matches!(self.module_kind(location), Some(ModuleKind::Anonymous | ModuleKind::Source))
    }

    /// The source file, for a frame that was read from an interpreter or a virtual machine.
    pub fn source_file(&self, location: LocationIx) -> Option<String> {
        let module = self.module(self.location(location).module?);
        (module.kind == ModuleKind::Source).then(|| module.path.to_utf8())
    }

    fn module_kind(&self, location: LocationIx) -> Option<ModuleKind> {
        Some(self.module(self.location(location).module?).kind)
    }

    pub fn has_jit_names(&self, stack: StackIx) -> bool {
        self.get(stack)
            .user
            .iter()
            .any(|&location| self.is_jit(location) && self.is_named(location))
    }

    pub fn is_in_c_library(&self, location: LocationIx) -> bool {
        self.module_name(location).is_some_and(|name| trim::is_c_library(&name))
    }

    /// Without the helpers through which a function of the C library enters the kernel. In a
    /// stripped library they have no names.
    pub fn down_to_library_call<'a>(&self, user: &'a [LocationIx]) -> &'a [LocationIx] {
        let user = self.without_cancellation(user);
        let mut library = user.iter().rev().take_while(|&&location| self.is_in_c_library(location));
        let helpers = library.position(|&location| self.is_named(location));
        &user[..user.len() - helpers.unwrap_or(0)]
    }

    fn without_cancellation<'a>(&self, user: &'a [LocationIx]) -> &'a [LocationIx] {
        let last = user.iter().rposition(|&location| !trim::is_cancellation(self.name(location)));
        last.map_or(user, |last| &user[..=last])
    }

    pub fn trim_kernel<'a>(&self, kernel: &'a [LocationIx], is_running: bool) -> &'a [LocationIx] {
        let is_entry = |location: &&LocationIx| trim::is_system_call_entry(self.name(**location));
        let kernel = &kernel[kernel.iter().take_while(is_entry).count()..];
        let is_tail =
            |location: &&LocationIx| !is_running && trim::is_scheduler(self.name(**location));
        &kernel[..kernel.len() - kernel.iter().rev().take_while(is_tail).count()]
    }

    /// The user and the kernel locations that trimming leaves.
    fn shown(&self, stack: StackIx, is_running: bool) -> (&[LocationIx], &[LocationIx]) {
        let CallStack { user, kernel, .. } = self.get(stack);
        match self.options().no_trim {
            true => (user, kernel),
            false => (self.trim_user(user), self.trim_kernel(kernel, is_running)),
        }
    }

    fn trim_user<'a>(&self, user: &'a [LocationIx]) -> &'a [LocationIx] {
        let user = self.without_cancellation(user);
        let is_startup = |&(depth, &location): &(usize, &LocationIx)| {
            // In a stripped program, `_start` has no name. What it calls gives it away.
            let calls_libc =
                || user.get(1).is_some_and(|&next| self.name(next).contains("libc_start_main"));
            trim::is_startup(self.name(location))
                || !self.is_named(location)
                    && (self.is_in_c_library(location) || depth == 0 && calls_libc())
        };
        let count = user.iter().enumerate().take_while(is_startup).count();
        // A thread that waits in `clone` itself keeps that frame.
        &user[count.min(user.len().saturating_sub(1))..]
    }

    fn push(&self, location: LocationIx, kind: LabelKind, labels: &mut Vec<Label>) {
        let functions = self.functions(location).iter().enumerate();
        labels.extend(functions.map(|(depth, function)| Label {
            text: function.label.clone(),
            kind,
            origin: Some((location, depth)),
        }));
    }
}
