//! Follows a TCP connection's sequence numbers, which are the same at both of its ends.

use offtrace_format::SocketAction;

use super::turns::{Side, Turn};

/// Where a turn's question and its answer begin. Both are random for each connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TurnId(pub u64);

#[derive(Default)]
pub struct Sequences {
    next_question: Option<u32>,
    next_answer: Option<u32>,
    question: Option<u32>,
    answer: Option<u32>,
}

impl Sequences {
    /// `turn` is the one that is under way after the action.
    pub fn advance(&mut self, action: SocketAction, side: Side, turn: Option<&Turn>) {
        use SocketAction as A;
        let is_sent = matches!(action, A::Sent(_) | A::UnseenSent(_) | A::SendsFrom(_));
        let is_question = is_sent == (side == Side::Called);
        let next = if is_question { &mut self.next_question } else { &mut self.next_answer };
        let (start, bytes) = match action {
            A::SendsFrom(number) | A::ReceivesFrom(number) => return *next = Some(number),
            A::UnseenSent(bytes) | A::UnseenReceived(bytes) => {
                return *next = next.map(|it| it.wrapping_add(bytes));
            }
            A::Sent(bytes @ 1..) | A::Received(bytes @ 1..) => {
                (std::mem::replace(next, next.map(|it| it.wrapping_add(bytes))), u64::from(bytes))
            }
            _ => return,
        };
        match turn {
            Some(turn) if is_question && turn.question_bytes == bytes => {
                (self.question, self.answer) = (start, None)
            }
            Some(turn) if !is_question && turn.answer_bytes == bytes => self.answer = start,
            _ => {}
        }
    }

    /// An answer that has not come would begin where the last one ended.
    pub fn turn_id(&self) -> Option<TurnId> {
        Some(TurnId(u64::from(self.question?) << 32 | u64::from(self.answer.or(self.next_answer)?)))
    }
}
