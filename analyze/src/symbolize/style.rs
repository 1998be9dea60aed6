//! Turns a stack into the labels that are shown.

use std::rc::Rc;

use offtrace_format::ModuleKind;

use super::functions::file_name;
use super::{CallStack, Stacks, trim};
use crate::Frames;
use crate::index::{PlaceIx, StackIx};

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
    /// The place, and which of its functions this is.
    pub origin: Option<(PlaceIx, usize)>,
}

impl Label {
    pub fn marker(text: &str) -> Self {
        Self { text: text.into(), kind: LabelKind::Marker, origin: None }
    }
}

impl Stacks {
    /// From the root to the leaf. A running thread's leaf is never boilerplate.
    pub fn labels(&self, stack: StackIx, is_running: bool) -> Vec<Label> {
        let (user, kernel) = self.shown(stack, is_running);
        let mut labels = Vec::with_capacity(user.len() + kernel.len() + 2);
        if self.options.frames != Frames::Kernel {
            labels.extend(self.is_truncated(stack).then(|| Label::marker("[truncated]")));
            user.iter().for_each(|&place| {
                self.push(
                    place,
                    if self.is_jit(place) { LabelKind::Jit } else { LabelKind::User },
                    &mut labels,
                )
            });
        }
        if self.options.frames != Frames::User {
            kernel.iter().for_each(|&place| self.push(place, LabelKind::Kernel, &mut labels));
        }
        labels
    }

    /// Nothing is missing above `main`, unless start-up frames were asked for.
    pub fn is_truncated(&self, stack: StackIx) -> bool {
        let starts_at_main =
            || self.shown(stack, false).0.first().is_some_and(|&root| self.name(root) == "main");
        self.get(stack).truncated && (self.options.no_trim || !starts_at_main())
    }

    pub fn shown_places(&self, stack: StackIx) -> impl Iterator<Item = PlaceIx> {
        let (user, kernel) = self.shown(stack, false);
        user.iter().chain(kernel).copied()
    }

    pub fn is_named(&self, place: PlaceIx) -> bool {
        self.functions(place).first().is_some_and(|function| function.is_named)
    }

    /// The frames of an interrupt, without those of the task that it landed on.
    pub fn interrupt_part(&self, stack: StackIx) -> &[PlaceIx] {
        let kernel = &self.get(stack).kernel;
        let entry = kernel.iter().rposition(|&place| trim::is_interrupt_entry(self.name(place)));
        &kernel[entry.unwrap_or(kernel.len())..]
    }

    pub fn interrupt_labels(&self, stack: StackIx) -> Vec<Label> {
        let mut kernel = self.interrupt_part(stack);
        if !self.options.no_trim {
            kernel = self.trim_kernel(kernel, false);
        }
        let mut labels = Vec::new();
        if self.options.frames != Frames::User {
            kernel.iter().for_each(|&place| self.push(place, LabelKind::Kernel, &mut labels));
        }
        labels
    }

    /// The name of the function at a place, whatever is inlined into it.
    pub fn name(&self, place: PlaceIx) -> &str {
        self.functions(place).first().map_or("", |function| &function.name)
    }

    /// The file name of the module at a place.
    pub fn module_name(&self, place: PlaceIx) -> Option<String> {
        Some(file_name(&self.module(self.place(place).module?).path.to_utf8()).to_owned())
    }

    pub fn is_jit(&self, place: PlaceIx) -> bool {
        self.place(place)
            .module
            .is_some_and(|module| self.module(module).kind == ModuleKind::Anonymous)
    }

    pub fn has_jit_names(&self, stack: StackIx) -> bool {
        self.get(stack).user.iter().any(|&place| self.is_jit(place) && self.is_named(place))
    }

    pub fn is_in_c_library(&self, place: PlaceIx) -> bool {
        self.module_name(place).is_some_and(|name| trim::is_c_library(&name))
    }

    pub fn trim_kernel<'a>(&self, kernel: &'a [PlaceIx], is_running: bool) -> &'a [PlaceIx] {
        let is_entry = |place: &&PlaceIx| trim::is_system_call_entry(self.name(**place));
        let kernel = &kernel[kernel.iter().take_while(is_entry).count()..];
        let is_tail = |place: &&PlaceIx| !is_running && trim::is_scheduler(self.name(**place));
        &kernel[..kernel.len() - kernel.iter().rev().take_while(is_tail).count()]
    }

    /// The user and the kernel places that trimming leaves.
    fn shown(&self, stack: StackIx, is_running: bool) -> (&[PlaceIx], &[PlaceIx]) {
        let CallStack { user, kernel, .. } = self.get(stack);
        match self.options.no_trim {
            true => (user, kernel),
            false => (self.trim_user(user), self.trim_kernel(kernel, is_running)),
        }
    }

    fn trim_user<'a>(&self, user: &'a [PlaceIx]) -> &'a [PlaceIx] {
        let is_startup = |&(depth, &place): &(usize, &PlaceIx)| {
            // In a stripped program, `_start` has no name. What it calls gives it away.
            let calls_libc = || {
                user.get(1).is_some_and(|&next| self.name(next).starts_with("__libc_start_main"))
            };
            trim::is_startup(self.name(place))
                || !self.is_named(place)
                    && (self.is_in_c_library(place) || depth == 0 && calls_libc())
        };
        let count = user.iter().enumerate().take_while(is_startup).count();
        // A thread that waits in `clone` itself keeps that frame.
        &user[count.min(user.len().saturating_sub(1))..]
    }

    fn push(&self, place: PlaceIx, kind: LabelKind, labels: &mut Vec<Label>) {
        let functions = self.functions(place).iter().enumerate();
        labels.extend(functions.map(|(depth, function)| Label {
            text: function.label.clone(),
            kind,
            origin: Some((place, depth)),
        }));
    }
}
