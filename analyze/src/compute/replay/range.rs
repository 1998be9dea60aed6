//! Plays the scripts under each doubt, and keeps the shortest and the longest outcome.

use offtrace_format::Nanos;

use super::doubt::{Doubt, Doubts};
use super::player::{Outcome, Rules, play};
use super::script::Scripts;
use crate::base::error::Error;
use crate::base::parallel;

/// The stopwatches of a replay in which some doubts are true.
pub struct Alternative {
    /// `None` for all doubts of one direction together.
    pub doubt: Option<Doubt>,
    pub stopwatches: Vec<Nanos>,
}

/// The replay in which no doubt is true, and the others.
pub fn play_all(scripts: &Scripts, rules: Rules) -> Result<(Outcome, Vec<Alternative>), Error> {
    let play = |doubts: Doubts| {
        play(scripts, Rules { doubts, ..rules }).ok_or_else(|| {
            Error::Unpredictable("its wake-ups contradict each other; record again".into())
        })
    };
    let play_direction = |direction: &[Doubt]| {
        let raised = Vec::from_iter(direction.iter().copied().filter(|&it| scripts.doubts.has(it)));
        let alone = raised.iter().map(|&doubt| (Some(doubt), Doubts::from_iter([doubt])));
        let together = (raised.len() > 1).then(|| (None, raised.iter().copied().collect()));
        let alternative =
            |(doubt, doubts)| Ok(Alternative { doubt, stopwatches: play(doubts)?.stopwatches });
        alone.chain(together).map(alternative).collect::<Result<Vec<_>, Error>>()
    };
    std::thread::scope(|scope| {
        let optimistic = parallel::spawn(scope, || play_direction(&Doubt::OPTIMISTIC))?;
        let (outcome, pessimistic) = (play(rules.doubts), play_direction(&Doubt::PESSIMISTIC));
        let mut alternatives = parallel::join(optimistic)?;
        alternatives.extend(pessimistic?);
        Ok((outcome?, alternatives))
    })
}
