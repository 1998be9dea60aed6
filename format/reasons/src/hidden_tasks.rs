//! Knows the runtimes that park tasks of their own, which the kernel never sees.

use crate::patterns::Patterns;
use crate::text::StackText;

#[rustfmt::skip]
static RUNTIMES: [(&str, Patterns); 4] = [
    ("goroutines", Patterns::new(&[
        r"runtime\.(goexit|mstart\w*|mcall|schedule|find[rR]unnable|netpoll|stopm|sysmon|futexsleep)(\.abi0)?",
    ])),
    ("async tasks", Patterns::new(&[
        r"tokio::runtime::(scheduler|io|time|park)::.*|async_(executor|io)::.*",
        r"py::.*/asyncio/base_events\.py|_asyncio\.cpython\S*|task_step_impl",
        r"node::SpinEventLoop\w*",
    ])),
    ("virtual threads", Patterns::new(&[
        r".*(java\.lang\.VirtualThread|jdk\.internal\.vm\.Continuation|jdk\.internal\.misc\.CarrierThread)[.$].*",
    ])),
    ("Erlang processes", Patterns::new(&[
        r"erts_schedule|sched_thread_func|erts_check_io|beam\.smp\+0x\w+",
    ])),
];

/// What the runtime in this stack calls its tasks, in the plural.
pub fn hidden_tasks(stack: &impl StackText) -> Option<&'static str> {
    let text = stack.user();
    RUNTIMES.iter().find(|(_, frames)| frames.is_match(&text)).map(|(tasks, _)| *tasks)
}
