//! Knows the runtimes that park tasks of their own, which the kernel never sees.

use crate::patterns::Patterns;
use crate::text::StackText;

#[rustfmt::skip]
static KINDS: [(&str, Patterns); 4] = [
    ("goroutines", Patterns::with_runtimes(|runtime| runtime.goroutine_schedulers, &[])),
    ("async tasks", Patterns::with_runtimes(|runtime| runtime.async_schedulers, &[
        r"tokio::runtime::(scheduler|io|time|park)::.*|async_(executor|io)::.*",
    ])),
    ("virtual threads", Patterns::new(&[
        r".*(java\.lang\.VirtualThread|jdk\.internal\.vm\.Continuation|jdk\.internal\.misc\.CarrierThread)[.$].*",
    ])),
    ("Erlang processes", Patterns::new(&[
        r"erts_schedule|sched_thread_func|erts_check_io|beam\.smp\+0x\w+",
    ])),
];

/// A scheduler's own poll keeps the frames of the task that its thread ran last.
static SCHEDULER_POLLS: Patterns = Patterns::new(&[r"runtime\.netpoll|erts_check_io"]);

/// Whether a thread that has no task to run waits here for any task's socket or timer.
pub fn is_scheduler_poll(stack: &impl StackText) -> bool {
    SCHEDULER_POLLS.is_match(&stack.user())
}

/// What the runtime in this stack calls its tasks, in the plural.
pub fn hidden_tasks(stack: &impl StackText) -> Option<&'static str> {
    let text = stack.user();
    KINDS.iter().find(|(_, frames)| frames.is_match(&text)).map(|(tasks, _)| *tasks)
}
