//! A thread waits for an answer far longer than usual, or for slow answers throughout.
//!
//! This serves where no request shows the wait: in a client, and in a trace without socket calls.

use offtrace_format::Nanos;

use super::classes::{Classes, QUEUES};
use crate::compute::findings::class::{Class, ClassKey, StallKind};
use crate::compute::findings::finding::{Detail, Finding, Kind};
use crate::compute::findings::loops::MIN_PLAIN_WAITS;
use crate::compute::findings::stall_totals::StallTotals;
use crate::stacks::classify::roles::Role;

/// Answers that take this long on average are slow, if there is little else to do.
const SLOW_ANSWER: Nanos = Nanos::from_millis(5);
const MIN_SLOW_ANSWERS: u64 = 3;

pub fn detect(classes: &Classes, (pool, sort): ClassKey, class: &Class) -> Option<Finding> {
    match (sort, class.role) {
        (StallKind::Answer(_), _) => {
            outliers(classes, class).or_else(|| slow_answers(classes, class.all()))
        }
        (StallKind::Blocked(signature), Role::Message) => {
            let awaits_answers = classes.seen.behaviours.get(&(pool, signature))?.awaits_answers();
            outliers(classes, class).filter(|found| {
                awaits_answers && found.cause().is_some() && !classes.leads_to_idle(found)
            })
        }
        (StallKind::InServer(_), _) => classes.finding(Kind::Stall, class.all()),
        _ => None,
    }
}

/// The few waits that take ten times as long as most in their place.
fn outliers(classes: &Classes, class: &Class) -> Option<Finding> {
    let (count, usual) = (class.all().count, class.median_bound());
    let stand_out = |totals: &&StallTotals| {
        (1..=count / 4).contains(&totals.count)
            && totals.time.0 / totals.count / 10 >= usual.0 * 3 / 4
    };
    let totals = class.levels[1..].iter().find(stand_out).filter(|_| count >= MIN_PLAIN_WAITS)?;
    Some(Finding { detail: Detail::Usually(usual), ..classes.finding(Kind::Stall, totals)? })
}

fn slow_answers(classes: &Classes, all: &StallTotals) -> Option<Finding> {
    let is_slow = all.count >= MIN_SLOW_ANSWERS && all.time.0 / all.count >= SLOW_ANSWER.0;
    let is_chronic = is_slow && classes.is_chronic(&QUEUES, all, all.time);
    classes.finding(Kind::Stall, all).filter(|found| is_chronic && !classes.leads_to_idle(found))
}

#[cfg(test)]
mod tests {
    use crate::drawing::findings;

    #[test]
    fn answers_count_if_they_take_a_fifth_of_a_clients_time() {
        findings("client  #nnnn#nnnn#nnnn#nnnn#").first_is("stall", "10.0.0.9:5432");
        findings("client  #n#ssssssssssssssssssssss#n#ssssssssssssssssssssss#n#").are_none();
    }
}
