//! Knows which request each thread is working on, and books time and calls to it.

use offtrace_format::Nanos;

use super::call_pool::CallPool;
use super::clocks::{Clocks, Event, Reading, SliceFeed, WaitMeaning};
use super::connection::{Call, Connection, Work};
use super::directory::Directory;
use super::handshake::Handshake;
use super::ledger::Ledger;
use super::request::{Breakdown, Ending, MatchedCall, Request, TimePart};
use super::turns::{Question, Turn};
use crate::base::ids::{List, ProcessIx, RecordingIx, ServiceIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::ingest::clues::SocketEvent;
use crate::stacks::classify::reasons::ReasonIx;

/// What is left without an answer sooner is a goodbye.
pub const MIN_UNANSWERED: Nanos = Nanos::from_millis(100);
/// A shorter message that gets no answer is an acknowledgement or a ping, as far as its size tells.
pub const MIN_QUESTION_BYTES: u64 = 40;

#[derive(Default)]
pub struct ThreadState {
    /// The connection whose request it has worked on without a break.
    pub serving: Option<u64>,
    /// The connection on which it has asked since, and got no answer yet.
    pub asking: Option<(u64, ServiceIx)>,
    pub job_start: Option<Reading>,
    pub was_busy: bool,
    pub has_job: bool,
}

#[derive(Default)]
pub struct ProcessState {
    /// Its requests that have no answer yet, and those that may get more of one.
    pub unanswered: u32,
    pub open: u32,
    pub has_hidden_tasks: bool,
    pub calls: CallPool,
}

/// All but the connections, so that one of those can be borrowed beside it.
pub struct Attribution<'a, F> {
    pub context: &'a Context<'a>,
    pub directory: Directory,
    pub clocks: Clocks,
    pub threads: List<ThreadIx, ThreadState>,
    pub processes: List<ProcessIx, ProcessState>,
    /// Records may be missing until then.
    pub lost_until: Nanos,
    pub spare: Vec<Breakdown>,
    pub take: F,
}

impl<F: FnMut(&Request)> Attribution<'_, F> {
    #[inline]
    pub fn catch_up(&mut self, slices: &mut SliceFeed, time: Nanos) {
        while let Some(wait) = slices.next_until(time, &mut self.clocks) {
            let meaning = self.clocks.add_wait(wait, self.context);
            let state = self.threads.entry(wait.thread);
            if meaning == WaitMeaning::Other || meaning == WaitMeaning::ForMessage && state.has_job
            {
                continue;
            }
            state.job_start = Some(self.clocks.read(wait.thread, wait.ready));
            (state.serving, state.was_busy, state.has_job) =
                (None, false, meaning != WaitMeaning::ForMessage);
            if meaning == WaitMeaning::ForTasks {
                self.process(wait.thread).has_hidden_tasks = true;
            }
        }
    }

    pub fn open(&mut self, recording: RecordingIx, event: &SocketEvent) -> Option<Connection> {
        let catalog = self.context.catalog;
        let socket = catalog.sockets.find(recording, event.inode, Some(event.time))?;
        let (service, side) = self.directory.find(catalog, event.thread, socket)?;
        let is_udp = catalog.sockets.get(socket).protocol.as_bytes() == b"udp";
        let (turns, handshake, sequences, was_closed, previous, work) = Default::default();
        Some(Connection {
            service,
            side,
            is_udp,
            turns,
            handshake,
            sequences,
            thread: event.thread,
            was_closed,
            previous,
            work,
        })
    }

    #[inline]
    pub fn process(&mut self, thread: ThreadIx) -> &mut ProcessState {
        self.processes.entry(self.context.catalog.threads[thread].process)
    }

    #[inline]
    pub fn event(&mut self, thread: ThreadIx, time: Nanos) -> Event {
        let (now, has_hidden_tasks) =
            (self.clocks.read(thread, time), self.process(thread).has_hidden_tasks);
        let state = self.threads.entry(thread);
        Event {
            now,
            job_start: state.job_start.unwrap_or(now),
            was_busy: state.was_busy && !has_hidden_tasks,
        }
    }

    #[inline]
    pub fn read_question(&mut self, connection: &mut Connection, event: &SocketEvent, bytes: u64) {
        let SocketEvent { time, thread, inode, .. } = *event;
        self.clocks.note_return(thread);
        let arrival = connection.turns.read();
        if arrival.is_some() {
            self.end_handshake(connection);
        }
        match connection.turns.ask(arrival.unwrap_or(time), bytes, arrival.is_some()) {
            Question::Begins { start, ended } => {
                self.end_turn(connection, ended, bytes);
                connection.handshake.note_receive(bytes, true);
                let read = self.clocks.read(thread, time);
                let ledger = Ledger::new(start, read, self.spare.pop().unwrap_or_default());
                connection.work = Some(Work::Served(ledger).into());
                let process = self.process(thread);
                (process.open, process.unanswered) = (process.open + 1, process.unanswered + 1);
                self.threads.entry(thread).job_start = Some(read);
            }
            Question::Continues => {
                if let Some(Work::Served(ledger)) = connection.work.as_deref_mut() {
                    ledger.advance(&self.event(thread, time), None);
                }
            }
        }
        connection.thread = thread;
        let state = self.threads.entry(thread);
        (state.serving, state.asking, state.has_job, state.was_busy) =
            (Some(inode), None, true, false);
    }

    #[inline]
    pub fn send_answer(&mut self, connection: &mut Connection, event: &SocketEvent, bytes: u64) {
        let SocketEvent { thread, inode, .. } = *event;
        let time = self.clocks.time_of_send(thread, event.time);
        let is_first = connection.turns.current().is_some_and(|turn| !turn.is_answered());
        let Some(Work::Served(ledger)) = connection.work.as_deref_mut() else { return };
        let time = time.max(ledger.until());
        connection.turns.write(time);
        connection.turns.answer(time, bytes);
        let now = self.work_until(ledger, inode, thread, time, is_first);
        let process = self.process(connection.thread);
        process.unanswered = process.unanswered.saturating_sub(is_first.into());
        let state = self.threads.entry(thread);
        // What it does from here on is part of the request only if more of the answer follows.
        (state.serving, state.job_start, state.was_busy, state.has_job) =
            (None, Some(now), true, false);
        connection.thread = thread;
    }

    /// Brings a served request's ledger up to an event of the thread that has it then.
    #[inline]
    fn work_until(
        &mut self,
        ledger: &mut Ledger,
        inode: u64,
        thread: ThreadIx,
        time: Nanos,
        is_unanswered: bool,
    ) -> Reading {
        let state = self.threads.entry(thread);
        let is_own = state.serving == Some(inode) && ledger.thread() == thread;
        let callee = state.asking.filter(|_| is_own).map(|(_, service)| service);
        if !is_own {
            let process = self.process(thread);
            let calls = process.calls.claim(Interval { start: ledger.until(), end: time });
            ledger.breakdown.is_inferred |=
                process.unanswered > 1 && (is_unanswered || !calls.is_empty());
            calls.iter().for_each(|call| ledger.add_call(call));
        }
        let event = self.event(thread, time);
        ledger.advance(&event, callee);
        event.now
    }

    pub fn prepare_call(&mut self, connection: &mut Connection, thread: ThreadIx, time: Nanos) {
        let since = self.event(thread, time);
        let call = Call {
            since,
            first_send: None,
            is_under_way: false,
            took_a_freed_place: false,
            was_in_loop: false,
            unread: Nanos::ZERO,
        };
        connection.work = Some(Work::Called(call).into());
    }

    /// A call that follows a connect at once begins with that.
    pub fn begin_call(&mut self, connection: &mut Connection, thread: ThreadIx, time: Nanos) {
        let is_recent = |work: &Work| matches!(work, Work::Called(call) if time - call.since.now.time < MIN_UNANSWERED);
        let follows_connect = connection.work.as_deref().is_some_and(is_recent);
        if !follows_connect {
            self.prepare_call(connection, thread, time);
        }
        if let Some(Work::Called(call)) = connection.work.as_deref_mut() {
            call.first_send = follows_connect.then(|| self.event(thread, time).into());
            let (took_a_freed_place, peak) =
                self.process(thread).calls.begin(connection.service, call.since.now.time);
            (call.is_under_way, call.took_a_freed_place) = (true, took_a_freed_place);
            self.directory.note_concurrency(connection.service, peak);
        }
    }

    /// Before a new message of the client. In TLS 1.3 its last flight needs no answer, and the time
    /// until its first request is its own.
    #[inline]
    pub fn end_handshake(&mut self, connection: &mut Connection) {
        let Connection { turns, handshake, .. } = connection;
        let is_last_flight =
            |turn: &Turn| handshake.is_last_flight(turn.question_bytes) && !turn.is_answered();
        if turns.current().is_some_and(is_last_flight) {
            turns.end();
            *handshake = Handshake::Over;
            self.release(connection, false);
        }
    }

    /// Hands out a turn that has its answer. Without one, the work of a turn that came to nothing is dropped.
    #[inline]
    pub fn end_turn(&mut self, connection: &mut Connection, turn: Option<Turn>, next_bytes: u64) {
        let Some(turn) = turn else {
            let is_prepared = matches!(connection.work.as_deref(), Some(Work::Called(call)) if !call.is_under_way);
            return if !is_prepared {
                self.release(connection, false)
            };
        };
        self.directory.note_answer(connection.service);
        let uses_tls = self.directory.uses_tls(connection.service);
        if !connection.handshake.ends_turn(
            turn.question_bytes,
            turn.answer_bytes,
            next_bytes,
            uses_tls,
        ) {
            let ending = if turn.is_stream() { Ending::Untimed } else { Ending::Answered };
            self.hand_out(connection, &turn, turn.time, ending);
        }
        self.release(connection, true);
    }

    pub fn give_up(
        &mut self,
        connection: &mut Connection,
        inode: u64,
        turn: Turn,
        (thread, end): (ThreadIx, Nanos),
        ending: Ending,
    ) {
        let mut time = Interval { end: end.max(turn.time.end), ..turn.time };
        let mut is_awaited = turn.question_bytes >= MIN_QUESTION_BYTES;
        if let Some(Work::Served(ledger)) = connection.work.as_deref_mut() {
            time.end = time.end.max(ledger.until());
            self.work_until(ledger, inode, thread, time.end, true);
            // A server that goes back to reading has taken the message for one that needs no answer.
            let share_of = |wanted| ledger.breakdown.parts.share_of(|part| part == wanted);
            let is_reading = share_of(TimePart::Waiting(ReasonIx::NETWORK))
                + share_of(TimePart::Waiting(ReasonIx::POLL))
                > 0.5;
            is_awaited = !is_reading && (is_awaited || share_of(TimePart::Parked) < 0.5);
        }
        if is_awaited && (ending == Ending::Cut || time.length() >= MIN_UNANSWERED) {
            self.hand_out(connection, &turn, time, ending);
        }
        self.release(connection, false);
    }

    #[inline]
    fn hand_out(
        &mut self,
        connection: &mut Connection,
        turn: &Turn,
        time: Interval,
        mut ending: Ending,
    ) {
        if connection.turns.is_multiplexed {
            ending = Ending::Untimed;
        } else if time.start < self.lost_until {
            ending = Ending::Lost;
        }
        let Connection { service, thread, side, .. } = *connection;
        let (turn_id, transfer) = (connection.sequences.turn_id(), turn.transfer());
        let previous = connection.previous.replace(time.length());
        match connection.work.as_deref() {
            Some(Work::Served(ledger)) => (self.take)(&Request {
                service,
                thread,
                time,
                ending,
                previous,
                breakdown: &ledger.breakdown,
                side,
                turn_id,
                transfer,
            }),
            Some(Work::Called(call)) => {
                let mut breakdown = self.spare.pop().unwrap_or_default();
                breakdown.clear();
                breakdown.is_inferred = call.was_in_loop;
                if call.was_in_loop {
                    let time = Interval { end: time.end - call.unread, ..time };
                    breakdown.matched_calls.push(MatchedCall {
                        time,
                        sender: thread,
                        receiver: thread,
                    });
                }
                let unread = call.unread.min(time.length());
                breakdown.parts.add(TimePart::Call(service), time.length() - unread);
                breakdown.parts.add(TimePart::Queued, unread);
                (self.take)(&Request {
                    service,
                    thread,
                    time,
                    ending,
                    previous,
                    breakdown: &breakdown,
                    side,
                    turn_id,
                    transfer,
                });
                self.spare.push(breakdown);
            }
            None => {}
        }
    }

    #[inline]
    fn release(&mut self, connection: &mut Connection, was_answered: bool) {
        match connection.work.take().map(|work| *work) {
            Some(Work::Served(ledger)) => {
                let process = self.process(connection.thread);
                process.unanswered = process.unanswered.saturating_sub((!was_answered).into());
                process.open = process.open.saturating_sub(1);
                if process.open == 0 {
                    process.calls.clear();
                }
                self.spare.push(ledger.breakdown);
            }
            Some(Work::Called(call)) if call.is_under_way => {
                self.process(call.since.now.thread).calls.end(connection.service, Nanos::ZERO);
            }
            _ => {}
        }
    }
}
