//! Commits wait until a synchronous standby of PostgreSQL has confirmed them.

use super::slow_service::{MAIN_SHARE, SlowService};
use crate::compute::causes::chain::Chain;
use crate::compute::common::sessions;
use crate::compute::findings::finding::{Finding, Kind, Words};
use crate::compute::requests::slow::Instant;

pub fn detect(slow: &SlowService) -> Option<Finding> {
    let catalog = slow.analysis.catalog;
    let awaits_standby = |instant: &Instant, chain: &Chain| {
        !instant.is_queued
            && slow.reason(chain).is_some()
            && chain.first.is_some_and(|link| {
                sessions::wait_event(slow.analysis, link.kind) == Some(sessions::SYNC_REP)
            })
    };
    let share = Some(slow.share_of(awaits_standby)).filter(|&share| share >= MAIN_SHARE)?;
    let finding =
        slow.finding(Kind::SlowCall, (share, "waiting for replication"), awaits_standby)?;
    let standbys = sessions::standbys(catalog, catalog.process_of(finding.longest.thread));
    let (who, advice) = match &standbys[..] {
        [] => (
            "No standby is connected".to_owned(),
            "start the standby, or empty synchronous_standby_names",
        ),
        _ => (
            format!("Connected: {}", standbys.join(", ")),
            "record the standby, and see its lag in pg_stat_replication; `synchronous_commit = local` does not wait for it",
        ),
    };
    let cause = format!(
        "Their commits wait for a synchronous standby, with the wait event {}. {who}",
        sessions::SYNC_REP
    );
    Some(Finding { explanations: Vec::new(), ..finding }.saying(Words {
        cause,
        advice: advice.into(),
        ..Words::default()
    }))
}
