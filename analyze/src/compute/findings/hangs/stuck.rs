//! Words a hang: the chain of who waits for whom, down to the party that could act.

use offtrace_format::Relation;

use super::lookup::standstill_of;
use super::story::Story;
use crate::base::words::counted;
use crate::compute::causes::standstill::Standstill;
use crate::compute::common::analysis::Analysis;
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::ingest::slice::Actor;

/// Of a longer chain, these and the last are told.
const MAX_TOLD: usize = 4;

/// The hang of a thread at the end of another's chain has been told with that.
pub fn explain_all(
    analysis: &Analysis,
    standstills: &[Standstill],
    findings: impl Iterator<Item = Finding>,
) -> Vec<Finding> {
    let mut findings =
        Vec::from_iter(findings.map(|finding| explain(analysis, standstills, finding)));
    let hangs = findings.iter().filter(|finding| finding.kind == Kind::Hang);
    let culprits = Vec::from_iter(hangs.filter_map(|hang| hang.words()?.culprit));
    findings.retain(|finding| {
        finding.kind != Kind::Hang
            || finding.words().is_some()
            || !culprits.contains(&Actor::Thread(finding.longest.thread))
    });
    findings
}

/// A hang for which nobody can be named keeps its plain sentence.
fn explain(analysis: &Analysis, standstills: &[Standstill], finding: Finding) -> Finding {
    let words = || {
        let standstill = standstill_of(analysis.catalog, standstills, finding.longest)
            .filter(|_| finding.kind == Kind::Hang)?;
        let (story, victim) =
            (Story { analysis, standstill }, Actor::Thread(finding.longest.thread));
        let (dependency, chain) = (
            story.waiter(victim).dependency.as_ref().filter(|of| !of.is_inferred)?,
            standstill.chain(victim),
        );
        let mut sentences = vec![format!("It waits {}", story.awaited(victim, dependency))];
        if dependency.parties.iter().any(|party| party.is_heir) {
            let what = if dependency.relation == Relation::FILE_LOCK {
                "the locked file"
            } else {
                "the pipe"
            };
            sentences.push(format!("That process inherited {what} from one that has ended"));
        }
        let told = |&actor: &Actor| format!("{} {}", story.name(actor), story.doing(actor));
        sentences.extend(chain[1..].iter().take(MAX_TOLD).map(told));
        if let Some((last, skipped)) = chain.get(MAX_TOLD + 1..).and_then(<[_]>::split_last) {
            let lead = if skipped.is_empty() {
                String::new()
            } else {
                format!("After {}, ", counted(skipped.len(), "more thread"))
            };
            sentences.push(lead + &told(last));
        }
        let others = match finding.victims.len() - 1 {
            0 => String::new(),
            count => format!("; also held up: {}", counted(count, "more thread")),
        };
        let has_ended = |actor: &&Actor| {
            story
                .waiter(**actor)
                .dependency
                .as_ref()
                .is_some_and(|of| of.parties.iter().any(|party| party.is_gone))
        };
        let cause_of_all =
            chain.last().filter(has_ended).and_then(|&last| story.waiter(last).dependency.as_ref());
        Some(Words {
            fact: Some(format!(
                "{} has hung for at least {}{}{others}",
                story.name(victim),
                finding.cost,
                story.place(victim)
            )),
            cause: sentences.join(". "),
            advice: match chain.last().is_some_and(|&last| story.is_stopped(last)) {
                true => "let the stopped process go on with `kill -CONT`, and find out who has stopped it",
                false => Story::advice(cause_of_all.unwrap_or(dependency)),
            }
            .into(),
            culprit: cause_of_all.map(|of| of.parties[0].actor).or(chain[1..].last().copied()),
            ..Words::default()
        })
    };
    match words() {
        Some(words) => finding.saying(words),
        None => finding,
    }
}

#[cfg(test)]
mod tests {
    use crate::drawing::slow_findings;

    #[test]
    fn a_stopped_reader_is_told_once_with_the_writer_that_it_holds_up() {
        slow_findings(
            "tar  ###PPPPPPP  pipe-room xz
             xz   ##TTTTTTTT",
        )
        .first_is("hang", "xz (pid 11) is stopped. Try: let the stopped process go on")
        .are_only(1);
    }

    #[test]
    fn a_chain_goes_through_a_lock_and_a_child_to_the_party_that_sleeps() {
        slow_findings(
            "job     ###LLLLLLL  file-lock backup
             backup  ##wwwwwwww  child upload
             upload  #sssssssss",
        )
        .first_is("hang", "held by backup (pid 11). backup (pid 11) waits in main → wait4 → do_wait for its child upload (pid 12). upload (pid 12) is asleep");
    }
}
