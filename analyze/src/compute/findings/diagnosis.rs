//! The findings of an analysis, led by the stall that fired a trigger.

use super::finding::{Finding, Kind};
use super::hangs::quiet::{self, Quiet};
use super::hangs::{killed, stopped, stuck_tasks};
use super::rank::{MAX_FINDINGS, findings};
use super::requests::merge::merged;
use super::requests::slow_service::SlowService;
use super::scan::{Observations, Scanner};
use super::trigger::{self, Fired};
use super::triggered::lead_with;
use super::{last_steps, requests, steps};
use crate::base::error::Error;
use crate::compute::common::analysis::Analysis;
use crate::compute::path::jobs::Jobs;
use crate::compute::requests::suffering::suffering;
use crate::compute::tables::longest::Extremes;

#[derive(Default)]
pub struct Diagnosis {
    /// The worst first, but for that of a trigger.
    pub findings: Vec<Finding>,
    pub fired: Option<Fired>,
    pub extremes: Extremes,
    pub quiet: Option<Quiet>,
}

impl Diagnosis {
    pub fn new(
        analysis: &Analysis,
        scanner: &Scanner,
        (mut seen, extremes): (Observations, Extremes),
    ) -> Result<Self, Error> {
        let (services, chains) = (&scanner.services, std::mem::take(&mut seen.request_chains));
        let tasks = &std::mem::take(&mut seen.tasks);
        let explain = |service| {
            let (requests, is_slow) = suffering(&services.sums[service])?;
            let chains = chains.get(&service)?;
            requests::detect(&SlowService {
                analysis,
                scanner,
                services,
                service,
                requests,
                is_slow,
                chains,
                tasks,
            })
        };
        let of_requests = services.served().into_iter().filter_map(explain).collect();
        let found = merged(analysis, services, of_requests, findings(analysis, scanner, &mut seen));
        let mut findings =
            Vec::from_iter(found.into_iter().map(|finding| stopped::explain(analysis, finding)));
        stuck_tasks::add(analysis, tasks, &mut findings);
        last_steps::take(analysis, services, &seen.evidence, &mut findings)?;
        let quiet = scanner.quiet_time.and_then(|time| {
            quiet::detect(analysis, (time, seen.quiet_activity), &seen.standstills)
        });
        let (quiet, standstill) = quiet.unzip();
        add_deaths(&mut findings, killed::detect(analysis, standstill));
        let fired = trigger::fired(analysis, scanner.context, scanner.pools)?;
        fired.map(|fired| lead_with(analysis, scanner, fired, &mut findings)).transpose()?;
        Ok(Self { findings, fired, extremes, quiet })
    }

    /// Adds what the steps of a build or a script show.
    pub fn add_steps(&mut self, analysis: &Analysis, jobs: Option<&Jobs>) {
        let has_requests = self.findings.iter().any(|finding| finding.requests.is_some());
        let Some(finding) = steps::detect(analysis, jobs).filter(|_| !has_requests) else { return };
        let is_worse =
            |other: &&Finding| other.kind <= Kind::Throttled || other.cost > finding.cost;
        let position =
            self.findings.iter().take_while(is_worse).count().max(self.fired.is_some().into());
        self.findings.insert(position, finding);
    }
}

/// They follow what never ends and the slow requests. A hang that leads to the dead process has told of it.
fn add_deaths(findings: &mut Vec<Finding>, mut deaths: Vec<Finding>) {
    let culprit = |finding: &Finding| finding.words()?.culprit;
    deaths.retain(|death| {
        !findings.iter().any(|other| other.kind == Kind::Hang && culprit(other) == culprit(death))
    });
    let position = findings
        .iter()
        .take_while(|other| other.kind < Kind::Killed || other.requests.is_some())
        .count();
    findings.splice(position..position, deaths);
    findings.truncate(MAX_FINDINGS);
}
