//! `what-if`: what removing a wait or a step would gain.

use super::checks::{require_threads, require_wakeups};
use super::open::{Shows, outcome, with_analysis};
use super::spans::quality;
use super::tables::Paged;
use crate::base::error::Error;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::path::subject::{self, Subject};
use crate::compute::replay::predict::{Goal, predict};
use crate::compute::spans::find::SpanFinder;
use crate::compute::why::step::Vocabulary;
use crate::present::views::what_if::WhatIfView;
use crate::query::options::Query;
use crate::query::what_if::WhatIf;

pub fn page(query: &Query, asked: &WhatIf) -> Paged {
    if !(0.0..=100.0).contains(&asked.by_percent) {
        return Err(Error::Usage("a wait can be shortened by 0 to 100%; correct --by".into()));
    }
    with_analysis(query, Shows::WAKERS, |analysis, _| {
        require_threads(analysis)?;
        require_wakeups(analysis)?;
        if analysis.catalog.recordings.len() > 1 {
            return Err(Error::Usage("what-if replays one recording; name one trace".into()));
        }
        let (vocabulary, pools) = (Vocabulary::new(analysis), &Pools::new(analysis.catalog));
        let context = &Context::new(analysis, &vocabulary);
        let finder;
        let goal = match wall_time(analysis).filter(|_| !asked.is_of_spans && asked.name.is_none())
        {
            Some(subject) => Goal::WallTime(subject),
            None => {
                finder = SpanFinder::of_threads(analysis, context, pools, asked.name.as_ref())?;
                Goal::Spans(&finder)
            }
        };
        let prediction = &predict(analysis, (context, pools), asked, goal)?;
        let view = WhatIfView { analysis, pools, asked, goal, prediction };
        Ok((view.page(), outcome(analysis, &quality(analysis)?, None)))
    })
}

fn wall_time(analysis: &Analysis) -> Option<Subject> {
    subject::only_thread(analysis)
        .or_else(|| subject::command(analysis))
        .filter(|it| !it.time.is_empty())
}
