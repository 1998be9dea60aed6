//! Tells the turns of a TLS handshake from requests, by their sizes.

/// A library that does not read ahead first reads the header of a record.
const RECORD_HEADER_BYTES: u64 = 5;
const CLIENT_HELLO_BYTES: std::ops::RangeInclusive<u64> = 150..=2600;
/// The client's last flight, which ends with `Finished`. TLS 1.3 has it with SHA-256 or SHA-384, each
/// with or without `ChangeCipherSpec`. TLS 1.2 has it with X25519 or P-256, and AES-GCM or ChaCha20.
const LAST_FLIGHT_BYTES: [u64; 8] = [58, 64, 74, 80, 93, 85, 126, 118];
/// With a certificate.
const MIN_SERVER_FLIGHT_BYTES: u64 = 600;

/// Follows the first two turns of a connection whose start was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Handshake {
    #[default]
    Over,
    New,
    /// The first read took a record's header.
    ReadsRecords,
    /// The first turn was one.
    Greeted,
}

impl Handshake {
    pub fn note_receive(&mut self, bytes: u64, is_first_of_question: bool) {
        if *self == Self::New && is_first_of_question && bytes == RECORD_HEADER_BYTES {
            *self = Self::ReadsRecords;
        }
    }

    pub fn is_last_flight(self, question_bytes: u64) -> bool {
        self == Self::Greeted && LAST_FLIGHT_BYTES.contains(&question_bytes)
    }

    /// Whether a turn that has ended was part of it. `next_bytes` begin the next question. The last
    /// flight can come in one piece with a request, so `uses_tls` remembers it for the service.
    pub fn ends_turn(
        &mut self,
        question_bytes: u64,
        answer_bytes: u64,
        next_bytes: u64,
        uses_tls: &mut bool,
    ) -> bool {
        match std::mem::take(self) {
            Self::Over => false,
            Self::Greeted => Self::Greeted.is_last_flight(question_bytes),
            state => {
                let is_hello = CLIENT_HELLO_BYTES.contains(&question_bytes);
                *uses_tls |= is_hello
                    && answer_bytes >= MIN_SERVER_FLIGHT_BYTES
                    && (state == Self::ReadsRecords || LAST_FLIGHT_BYTES.contains(&next_bytes));
                if is_hello && *uses_tls {
                    *self = Self::Greeted;
                }
                *self == Self::Greeted
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of a new connection's turns are the handshake's.
    fn judged(turns: &[(u64, u64)], uses_tls: &mut bool) -> Vec<bool> {
        let mut handshake = Handshake::New;
        let next = |position: usize| turns.get(position + 1).map_or(0, |turn| turn.0);
        let turns = turns.iter().enumerate();
        turns.map(|(at, turn)| handshake.ends_turn(turn.0, turn.1, next(at), uses_tls)).collect()
    }

    #[test]
    fn a_handshake_is_known_by_its_last_flight_and_then_by_its_service() {
        let uses_tls = &mut false;
        assert_eq!(judged(&[(517, 1400), (200, 900)], uses_tls), [false, false]);
        assert_eq!(judged(&[(517, 1400), (80, 510), (80, 900)], uses_tls), [true, true, false]);
        assert_eq!(judged(&[(517, 1400), (280, 900)], uses_tls), [true, false]);
    }
}
