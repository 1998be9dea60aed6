//! Reads the socket calls in time order, and hands out each request as it ends.

use std::collections::hash_map::Entry;

use offtrace_format::{Nanos, SocketAction};
use rustc_hash::FxHashMap;

use super::attribution::{Attribution, MIN_QUESTION_BYTES, MIN_UNANSWERED};
use super::call_pool::FinishedCall;
use super::clocks::SliceFeed;
use super::connection::{Connection, Work};
use super::directory::Directory;
use super::handshake::Handshake;
use super::request::{CallCount, Ending, Request};
use super::turns::{Question, Side, Turn};
use crate::base::error::Error;
use crate::base::ids::{RecordingIx, ThreadIx};
use crate::compute::causes::context::Context;
use crate::ingest::clues::SocketEvent;
use crate::model::segment::Segment;
use crate::model::store::Model;

/// Beyond this, the connections that have no request under way are forgotten.
const MAX_CONNECTIONS: usize = 1 << 17;
struct Tracker<'a, F> {
    connections: FxHashMap<u64, Connection>,
    attribution: Attribution<'a, F>,
}

/// Returns the services that the requests name. Two readings number them alike.
pub fn each_request(
    model: &Model,
    context: &Context,
    take: impl FnMut(&Request),
) -> Result<Directory, Error> {
    let (directory, clocks, threads, processes, lost_until, spare) = Default::default();
    let attribution =
        Attribution { context, directory, clocks, threads, processes, lost_until, spare, take };
    let mut tracker = Tracker { connections: FxHashMap::default(), attribution };
    let mut last = None::<(RecordingIx, Nanos)>;
    if model.counts.socket_calls > 0 && model.scope.wants_requests {
        model.scan_forward(|segment| {
            let before = last.replace((segment.recording, segment.time.end));
            if let Some((_, end)) =
                before.filter(|&it| it != (segment.recording, segment.time.start))
            {
                tracker.finish(end);
            }
            tracker.read(segment);
            Ok(())
        })?;
    }
    last.into_iter().for_each(|(_, end)| tracker.finish(end));
    tracker.attribution.directory.find_servers_by_address();
    Ok(tracker.attribution.directory)
}

impl<F: FnMut(&Request)> Tracker<'_, F> {
    fn read(&mut self, segment: &Segment) {
        let follows_sequences = self.attribution.context.catalog.recordings.len() > 1;
        let mut slices = SliceFeed::new(&segment.slices);
        let mut losses = segment.clues.lost_socket_events.iter().peekable();
        for event in &segment.clues.socket_events {
            self.attribution.catch_up(&mut slices, event.time);
            while let Some(loss) = losses.next_if(|loss| loss.start <= event.time) {
                self.attribution.lost_until = self.attribution.lost_until.max(loss.end);
            }
            self.handle(segment.recording, event);
            if follows_sequences
                && let Some(Connection { sequences, side, turns, .. }) =
                    self.connections.get_mut(&event.inode)
            {
                sequences.advance(event.action, *side, turns.current());
            }
        }
        self.attribution.catch_up(&mut slices, Nanos::MAX);
        losses.for_each(|loss| {
            self.attribution.lost_until = self.attribution.lost_until.max(loss.end)
        });
    }

    #[inline]
    fn handle(&mut self, recording: RecordingIx, event: &SocketEvent) {
        use SocketAction as A;
        let SocketEvent { time, thread, inode, action } = *event;
        if matches!(action, A::Connected(_)) {
            self.close(inode, thread, time, Ending::Abandoned);
            self.connections.remove(&inode);
        } else if self.connections.len() >= MAX_CONNECTIONS {
            self.connections.retain(|_, connection| {
                let is_unanswered =
                    connection.turns.current().is_some_and(|turn| !turn.is_answered());
                if !is_unanswered {
                    let turn = connection.turns.end();
                    self.attribution.end_turn(connection, turn, 0);
                }
                is_unanswered
            });
            if self.connections.len() >= MAX_CONNECTIONS / 2 {
                self.finish(time);
            }
        }
        let connection = match self.connections.entry(inode) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if matches!(action, A::Closed | A::Failed(_) | A::Received(0)) => {
                return;
            }
            Entry::Vacant(place) => match self.attribution.open(recording, event) {
                Some(connection) => place.insert(connection),
                None => return,
            },
        };
        match (action, connection.side) {
            (A::Arrived(delay), _) => connection.turns.arrive(time - delay),
            // A listener's arrivals are connections, which have arrivals of their own.
            (A::Listens, _) => connection.was_closed = true,
            (A::Accepted, _) => connection.handshake = Handshake::New,
            (A::Connected(_), _) => {
                connection.handshake = Handshake::New;
                self.attribution.prepare_call(connection, thread, time);
            }
            (A::Received(0) | A::Failed(_), _)
                if !connection.is_udp || action != A::Received(0) =>
            {
                connection.turns.read();
                // A client may shut its half down and go on waiting for the answer.
                if connection.side == Side::Called || action != A::Received(0) {
                    self.close(inode, thread, time, Ending::Abandoned);
                }
            }
            (A::Closed, _) => self.forget(inode, thread, time),
            (A::Received(bytes), Side::Served) => {
                self.attribution.read_question(connection, event, bytes.into())
            }
            (A::Sent(bytes @ 1..), Side::Served) => {
                self.attribution.send_answer(connection, event, bytes.into())
            }
            (A::Sent(bytes @ 1..), Side::Called) => self.send_question(event, bytes.into()),
            (A::Received(bytes), Side::Called) => self.read_answer(event, bytes.into()),
            _ => {}
        }
    }

    fn send_question(&mut self, event: &SocketEvent, bytes: u64) {
        let SocketEvent { thread, inode, .. } = *event;
        let time = self.attribution.clocks.time_of_send(thread, event.time);
        // It has given up on another peer, as a resolver does with a name server.
        if let Some((other, service)) = self.attribution.threads.entry(thread).asking.take()
            && other != inode
        {
            self.wait_in_thread(thread, time, CallCount { service, calls: 0, unanswered: 0 }, true);
        }
        let Some(connection) = self.connections.get_mut(&inode) else { return };
        self.attribution.threads.entry(thread).asking = Some((inode, connection.service));
        connection.turns.write(time);
        self.attribution.end_handshake(connection);
        if let Question::Begins { ended, .. } =
            connection.turns.ask(time, bytes, !connection.is_udp)
        {
            self.attribution.end_turn(connection, ended, bytes);
            self.attribution.begin_call(connection, thread, time);
        }
        connection.thread = thread;
    }

    fn read_answer(&mut self, event: &SocketEvent, bytes: u64) {
        let SocketEvent { time, thread, inode, .. } = *event;
        self.attribution.clocks.note_return(thread);
        let Some(connection) = self.connections.get_mut(&inode) else { return };
        let arrival = connection.turns.read();
        if connection.turns.answer(time, bytes) {
            connection.thread = thread;
            self.settle_call(inode, thread, time, arrival, false);
        }
    }

    /// Attributes a call, or a later piece of its answer, to the request that it was made for.
    fn settle_call(
        &mut self,
        inode: u64,
        thread: ThreadIx,
        time: Nanos,
        arrival: Option<Nanos>,
        is_unanswered: bool,
    ) {
        let Some(connection) = self.connections.get_mut(&inode) else { return };
        let Some(Work::Called(call)) = connection.work.as_deref_mut() else { return };
        let (service, is_first) = (connection.service, std::mem::take(&mut call.is_under_way));
        call.unread +=
            arrival.map_or(Nanos::ZERO, |arrival| time - arrival.max(call.since.now.time));
        let count = CallCount { service, calls: is_first.into(), unanswered: is_unanswered.into() };
        let state = self.attribution.threads.entry(thread);
        let has_given_up =
            state.asking.take_if(|(asked, _)| *asked == inode).is_none() && is_unanswered;
        let first_send = call.first_send.take();
        let sent_at = first_send.as_deref().unwrap_or(&call.since).now.time;
        let is_own = state.serving.is_some()
            && call.since.now.thread == thread
            && state.job_start.as_ref().is_none_or(|start| start.time <= sent_at);
        let (took_a_freed_place, now) =
            (call.took_a_freed_place && is_first, self.attribution.event(thread, time));
        let process = self.attribution.process(call.since.now.thread);
        if is_first {
            process.calls.end(service, time);
        }
        if !is_own && process.open > 0 && (is_first || arrival.is_some()) {
            process.calls.add(FinishedCall {
                count,
                start: call.since,
                first_send,
                arrival,
                end: now.now,
                took_a_freed_place,
            });
        }
        call.was_in_loop |=
            now.now.thread != call.since.now.thread || now.now.was_parked_since(&call.since.now);
        call.since = now;
        if is_own {
            self.wait_in_thread(thread, time, count, !has_given_up);
        }
    }

    /// Attributes a call to the request that its thread is serving, and the thread's waits if they were for it.
    fn wait_in_thread(
        &mut self,
        thread: ThreadIx,
        time: Nanos,
        count: CallCount,
        has_waited: bool,
    ) {
        let served = self
            .attribution
            .threads
            .entry(thread)
            .serving
            .and_then(|inode| self.connections.get_mut(&inode));
        if let Some(Work::Served(ledger)) = served.and_then(|served| served.work.as_deref_mut()) {
            ledger.count(count);
            if has_waited {
                ledger.advance(&self.attribution.event(thread, time), Some(count.service));
            }
        }
    }

    fn forget(&mut self, inode: u64, thread: ThreadIx, time: Nanos) {
        let Some(connection) = self.connections.get_mut(&inode) else { return };
        let threads = &self.attribution.context.catalog.threads;
        let is_of_another = threads[connection.thread].process != threads[thread].process;
        // The parent of a process for each connection closes it, before or after its child has read.
        let is_unused = connection.handshake == Handshake::New && connection.work.is_none();
        if !std::mem::replace(&mut connection.was_closed, true) && (is_of_another || is_unused) {
            return;
        }
        self.close(inode, thread, time, Ending::Abandoned);
        self.connections.remove(&inode);
    }

    /// Ends the connection's turn. `unanswered` is its ending if it has no answer.
    fn close(&mut self, inode: u64, thread: ThreadIx, time: Nanos, unanswered: Ending) {
        let Some(connection) = self.connections.get(&inode) else { return };
        let waited = connection
            .turns
            .current()
            .filter(|turn| !turn.is_answered())
            .map(|turn| time - turn.time.start);
        if connection.side == Side::Called && waited.is_some_and(|waited| waited >= MIN_UNANSWERED)
        {
            self.settle_call(inode, thread, time, None, true);
        }
        let Some(connection) = self.connections.get_mut(&inode) else { return };
        match connection.turns.end() {
            Some(turn) if !turn.is_answered() => {
                self.attribution.give_up(connection, inode, turn, (thread, time), unanswered)
            }
            turn => self.attribution.end_turn(connection, turn, 0),
        }
    }

    /// At the end of a recording, or before a gap in it.
    fn finish(&mut self, end: Nanos) {
        let order =
            |(&inode, connection): (&u64, &Connection)| (connection.side == Side::Served, inode);
        let mut inodes = Vec::from_iter(self.connections.iter().map(order));
        inodes.sort_unstable();
        for (is_served, inode) in inodes {
            let Some(connection) = self.connections.get_mut(&inode) else { continue };
            let thread = connection.thread;
            let time = end.min(self.attribution.context.catalog.threads[thread].observed.end);
            let is_unread =
                connection.turns.unread_since().is_some_and(|since| time - since >= MIN_UNANSWERED);
            if is_served
                && is_unread
                && !connection.was_closed
                && connection.turns.current().is_none_or(Turn::is_answered)
            {
                let read = SocketEvent { time, thread, inode, action: SocketAction::Received(0) };
                self.attribution.read_question(connection, &read, MIN_QUESTION_BYTES);
            }
            self.close(inode, thread, time, Ending::Cut);
        }
        self.connections.clear();
        (self.attribution.threads, self.attribution.processes, self.attribution.lost_until) =
            Default::default();
    }
}
