//! Says what tasks wait for, and who most likely holds that.

use offtrace_reasons::TaskWait;

use super::analysis::Analysis;
use super::places::task_place;
use crate::base::ids::StackIx;

/// With its article, for the waits that another task must end by giving something up.
pub fn held_thing(analysis: &Analysis, wait: TaskWait, stack: StackIx) -> Option<&'static str> {
    let sends = || {
        analysis.stacks.functions_of(stack).any(|function| &*function.name == "runtime.chansend")
    };
    match wait.0 {
        "mutex" => Some("a mutex"),
        "lock" => Some("an asyncio lock"),
        "semaphore" => Some("an asyncio semaphore"),
        "channel" if sends() => Some("room in a full channel"),
        _ => None,
    }
}

/// A sentence without its full stop.
pub fn holder(analysis: &Analysis, wait: TaskWait, holder: Option<StackIx>) -> String {
    let Some(stack) = holder else {
        return "No waiting one was seen to hold it, so its holder may be running; `analyze flamegraph --weight on-cpu` shows what ran".into();
    };
    let who = if matches!(wait.0, "mutex" | "lock") {
        "Its likely holder"
    } else {
        "One of those that fill it"
    };
    let doing = match TaskWait::of(&analysis.classifier.user_text(stack)).0 {
        "sleep" => "is asleep",
        "network" => "waits for the network",
        "mutex" | "lock" => "waits for another lock",
        "system-call" => "is in a system call",
        _ => "waits",
    };
    format!("{who} {doing}{}", task_place(analysis, stack))
}
