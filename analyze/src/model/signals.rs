//! The signals that stopped, continued or ended each process.

use std::collections::VecDeque;

use offtrace_format::{ExitStatus, Nanos, Signal};

/// Of each process.
const MAX_KEPT: usize = 64;
/// A process that handles a request to end does so within this time.
const MAX_SHUTDOWN: Nanos = Nanos::from_millis(2000);
/// Ctrl-C ends the recording too, which then does not see the process go.
const MAX_SIGNAL_TO_END_OF_RECORDING: Nanos = Nanos::from_millis(500);

#[derive(Clone, Debug)]
pub struct SentSignal {
    pub time: Nanos,
    pub signal: Signal,
}

/// The latest of one process, in time order.
#[derive(Default)]
pub struct Signals(VecDeque<SentSignal>);

impl Signals {
    pub fn add(&mut self, time: Nanos, signal: Signal) {
        if self.0.len() == MAX_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(SentSignal { time, signal });
    }

    /// The last one that stopped the process up to this time, unless it was continued since.
    pub fn stop_at(&self, time: Nanos) -> Option<&SentSignal> {
        let is_about_stops =
            |sent: &&SentSignal| sent.signal.stops() || sent.signal.number == Signal::CONTINUE;
        self.0
            .iter()
            .rev()
            .filter(|sent| sent.time <= time)
            .find(is_about_stops)
            .filter(|sent| sent.signal.stops())
    }

    /// The one that ended a process which was last seen at `end`.
    pub fn fatal(
        &self,
        status: Option<ExitStatus>,
        end: Nanos,
        has_exited: bool,
    ) -> Option<&SentSignal> {
        let limit = if has_exited { MAX_SHUTDOWN } else { MAX_SIGNAL_TO_END_OF_RECORDING };
        let may_be_fatal = |sent: &&SentSignal| match status {
            Some(ExitStatus::Signal(number)) => sent.signal.number == number,
            _ => {
                !sent.signal.stops()
                    && sent.signal.number != Signal::CONTINUE
                    && end - sent.time <= limit
            }
        };
        // A handler may send the signal again, and the OOM killer is named right after its signal.
        let last = self.0.iter().rfind(may_be_fatal)?;
        let is_oom = last.signal.sender == offtrace_format::Sender::OomKiller;
        self.0
            .iter()
            .filter(may_be_fatal)
            .find(|sent| !is_oom && last.time - sent.time <= limit)
            .or(Some(last))
    }
}

#[cfg(test)]
mod tests {
    use offtrace_format::Sender;

    use super::*;

    fn signals(list: &[(u64, u8, Sender)]) -> Signals {
        let mut all = Signals::default();
        for (millis, number, sender) in list.iter().cloned() {
            all.add(Nanos::from_millis(millis), Signal { number, sender });
        }
        all
    }

    #[test]
    fn the_fatal_signal_is_the_first_of_its_kind_and_no_reload_long_before() {
        let time = |all: &Signals, status| {
            Some(all.fatal(Some(status), Nanos::from_millis(9000), true)?.time.0 / 1_000_000)
        };
        let interrupted = signals(&[
            (1000, 1, Sender::Kernel),
            (8700, 2, Sender::Kernel),
            (8990, 2, Sender::Kernel),
        ]);
        assert_eq!(time(&interrupted, ExitStatus::Signal(2)), Some(8700));
        assert_eq!(time(&interrupted, ExitStatus::Code(130)), Some(8700));
        assert_eq!(time(&signals(&[(1000, 1, Sender::Kernel)]), ExitStatus::Code(0)), None);
        assert_eq!(
            time(
                &signals(&[(8000, 9, Sender::Kernel), (8001, 9, Sender::OomKiller)]),
                ExitStatus::Signal(9)
            ),
            Some(8001)
        );
    }
}
