//! Cuts one connection into turns: a question from the client, and the server's answer.
//!
//! Both ends use it. A server receives questions and sends answers, and a client does the reverse.

use offtrace_format::Nanos;

use crate::base::interval::Interval;

/// On another CPU the peer can reply this long before the call that sent to it returns.
pub const MAX_RETURN_DELAY: Nanos = Nanos(100_000);
/// A question that goes on after such a pause begins anew: what came before asked for no answer.
const MAX_PAUSE: Nanos = Nanos::from_millis(20);
/// The pieces of one large message are at least this long.
const MIN_PIECE_BYTES: u64 = 1200;
const MIN_TRANSFER_BYTES: u64 = 16 << 10;
/// An answer that trickles for this long is a stream of events.
const MIN_STREAM: Nanos = Nanos::from_millis(1000);
/// A connection takes no turns once so many more of them were disturbed than the rate below allows.
const MAX_DISTURBANCES: u32 = 2;
/// So many orderly turns make up for a disturbed one.
const TURNS_PER_DISTURBANCE: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// A recorded program accepted the connections.
    Served,
    /// A recorded program made them.
    Called,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// Without an answer, it ends at the question's last piece.
    pub time: Interval,
    pub question_bytes: u64,
    pub answer_bytes: u64,
    answer_pieces: u64,
    first_answer: Nanos,
    last_question_bytes: u64,
}

/// The time from the first piece of a large answer to its last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfer {
    pub bytes: u64,
    pub time: Nanos,
}

impl Turn {
    pub fn transfer(&self) -> Transfer {
        match self.answer_bytes >= MIN_TRANSFER_BYTES {
            true => Transfer { bytes: self.answer_bytes, time: self.time.end - self.first_answer },
            false => Transfer::default(),
        }
    }

    pub fn is_answered(&self) -> bool {
        self.answer_pieces > 0
    }

    pub fn is_stream(&self) -> bool {
        self.is_answered()
            && self.time.end - self.first_answer >= MIN_STREAM
            && self.answer_bytes < self.answer_pieces * MIN_PIECE_BYTES
    }
}

/// What a piece of a question means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// A turn begins at this time, and the one before has ended.
    Begins {
        start: Nanos,
        ended: Option<Turn>,
    },
    Continues,
}

#[derive(Default)]
pub struct Turns {
    turn: Option<Turn>,
    /// When the data that lies unread came.
    arrival: Option<Nanos>,
    /// Grows with each disturbed turn, and shrinks with the orderly ones.
    disorder: u32,
    /// Several questions are under way at once, as with HTTP/2 or pipelining.
    pub is_multiplexed: bool,
}

impl Turns {
    pub fn current(&self) -> Option<&Turn> {
        self.turn.as_ref()
    }

    pub fn arrive(&mut self, time: Nanos) {
        self.arrival.get_or_insert(time);
    }

    pub fn unread_since(&self) -> Option<Nanos> {
        self.arrival
    }

    /// For each receive: when its data came, if that is known.
    pub fn read(&mut self) -> Option<Nanos> {
        self.arrival.take()
    }

    /// For each send. A peer that takes turns is silent until then.
    pub fn write(&mut self, now: Nanos) {
        if self.turn.is_some() && self.arrival.is_some_and(|time| time + MAX_RETURN_DELAY < now) {
            self.disturb();
        }
    }

    /// `is_message` says that the piece came by itself, and is not the rest of what was read before.
    pub fn ask(&mut self, since: Nanos, bytes: u64, is_message: bool) -> Question {
        let ended = match &mut self.turn {
            Some(turn) if !turn.is_answered() => {
                let (last_bytes, pause) = (turn.last_question_bytes, since - turn.time.end);
                let is_alike = bytes.abs_diff(last_bytes) * 8 <= bytes && bytes < MIN_PIECE_BYTES;
                let goes_on = !is_message || pause < MAX_PAUSE || last_bytes >= MIN_PIECE_BYTES;
                turn.time.end = turn.time.end.max(since);
                (turn.question_bytes, turn.last_question_bytes) =
                    (turn.question_bytes + bytes, bytes);
                if is_message && is_alike && goes_on {
                    self.disturb();
                }
                if goes_on {
                    return Question::Continues;
                }
                None
            }
            turn => turn.take(),
        };
        self.disorder = self.disorder.saturating_sub(1);
        let start = since.max(ended.map_or(Nanos::ZERO, |turn| turn.time.end));
        self.turn = Some(Turn {
            time: Interval { start, end: start },
            question_bytes: bytes,
            answer_bytes: 0,
            answer_pieces: 0,
            first_answer: start,
            last_question_bytes: bytes,
        });
        Question::Begins { start, ended }
    }

    /// Returns false if nothing was asked, as for a greeting.
    pub fn answer(&mut self, now: Nanos, bytes: u64) -> bool {
        let Some(turn) = &mut self.turn else { return false };
        if !turn.is_answered() {
            turn.first_answer = now;
        }
        turn.time.end = turn.time.end.max(now);
        turn.answer_pieces += 1;
        turn.answer_bytes += bytes;
        true
    }

    pub fn end(&mut self) -> Option<Turn> {
        self.turn.take()
    }

    fn disturb(&mut self) {
        self.disorder += TURNS_PER_DISTURBANCE;
        self.is_multiplexed |= self.disorder > MAX_DISTURBANCES * TURNS_PER_DISTURBANCE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server's connection, with a character for each 10 ms: `a` is an arrival, `r` a receive and
    /// `s` a send. A capital stands for a large piece.
    fn served(timeline: &str) -> (String, bool) {
        let (mut turns, mut found) = (Turns::default(), Vec::new());
        for (tick, sign) in timeline.chars().enumerate() {
            let now = Nanos::from_millis(10 * tick as u64);
            let bytes = if sign.is_uppercase() { 8192 } else { 100 };
            match sign.to_ascii_lowercase() {
                'a' => turns.arrive(now),
                'r' => {
                    let arrival = turns.read();
                    let question = turns.ask(arrival.unwrap_or(now), bytes, arrival.is_some());
                    if let Question::Begins { ended, .. } = question {
                        found.extend(ended);
                    }
                }
                's' => {
                    turns.write(now);
                    turns.answer(now, bytes);
                }
                _ => {}
            }
        }
        found.extend(turns.end());
        let text = |turn: &Turn| match turn {
            _ if turn.is_stream() => "stream".to_owned(),
            _ if !turn.is_answered() => "unanswered".to_owned(),
            Turn { time, .. } => {
                format!("{}-{}", time.start.0 / 10_000_000, time.end.0 / 10_000_000)
            }
        };
        (Vec::from_iter(found.iter().map(text)).join(" "), turns.is_multiplexed)
    }

    #[test]
    fn a_request_runs_from_its_arrival_to_the_last_byte_of_its_answer() {
        for (timeline, found) in [
            ("a..r.s..ars", "0-5 8-10"),
            ("arr.ss.s", "0-7"),
            ("s.ars", "2-4"),
            ("ar......ar.s", "8-11"),
            ("aR......aR.s", "0-11"),
            ("ar......r.s", "0-10"),
            ("ars.ar", "0-2 unanswered"),
        ] {
            assert_eq!(served(timeline), (found.to_owned(), false), "{timeline}");
        }
    }

    #[test]
    fn a_trickle_is_a_stream_and_a_download_is_not() {
        assert_eq!(served(&format!("ar{}", "s.........".repeat(12))).0, "stream");
        assert_eq!(served(&format!("ar{}", "S.........".repeat(12))).0, "0-112");
    }

    #[test]
    fn questions_that_overtake_answers_show_that_no_turns_are_taken() {
        assert!(served(&"arasrs".repeat(3)).1);
        assert!(!served(&format!("arasrs{}", "ars".repeat(40)).repeat(5)).1);
    }
}
