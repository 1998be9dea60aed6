//! An event loop blocks, or runs for long, between two of its polls. It serves nobody meanwhile.

use super::classes::Classes;
use crate::compute::findings::class::{Class, ClassKey, StallKind};
use crate::compute::findings::finding::{Detail, Finding, Kind};
use crate::compute::findings::loops::MIN_PLAIN_WAITS;
use crate::stacks::classify::roles::Poll;

pub fn detect(classes: &Classes, (_, sort): ClassKey, class: &Class) -> Option<Finding> {
    let all = matches!(sort, StallKind::InLoop(_) | StallKind::BusyLoop).then(|| class.all())?;
    let event_loop = classes.scanner.loops.get(&all.longest?.thread)?;
    // A plain `poll` that is often followed by such a wait is one step of the work, and no loop.
    let is_rare = all.count * MIN_PLAIN_WAITS <= event_loop.polls * all.victims.len() as u64;
    let finding = classes
        .finding(Kind::EventLoop, all)
        .filter(|_| event_loop.poll == Poll::Loop || is_rare)?;
    Some(if sort == StallKind::BusyLoop {
        Finding { detail: Detail::Busy, place: None, ..finding }
    } else {
        finding
    })
}

#[cfg(test)]
mod tests {
    use crate::drawing::findings;

    #[test]
    fn a_sleep_or_a_long_run_between_two_polls_holds_the_loop() {
        findings("loop  e#e#e#ssssss#e#e#e").first_is("event-loop", "blocked for 60.0ms");
        findings("loop  e#e#e###########e#e#e").first_is("event-loop", "ran for 110ms");
        findings("loop  e#e#e#sss#e#eeeeeeeeeeeeeeee#######e").are_none();
    }
}
