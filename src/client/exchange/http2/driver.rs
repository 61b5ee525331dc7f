//! The task that moves a connection's bytes. Requests that are queued while it waits for its turn
//! leave in one write, and one read may answer them all.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, MutexGuard};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncWriteExt as _, Interest};
use tokio::time::Instant;

use super::connection::{Connection, State};
use super::lifetime::FIRST_USE;
use crate::client::settings::Settings;
use crate::client::{Error, ErrorKind, Phase};
use crate::message::Headers;
use crate::transport::{
    BufferedIo, Linger, LingerLimits, StallTimer, Stream, Timer, deadline_after, now_or_never,
};
use crate::wire::http2::{CALM_SIZE, ErrorCode, Event};

/// The connection's window is unlimited, since each stream's own bounds what waits for it.
const CONNECTION_WINDOW: u64 = u64::MAX;
/// How long a server has to close, once it has been sent the last of the output.
const LINGER: Duration = Duration::from_secs(10);

pub(in crate::client) struct Driver {
    connection: Arc<Connection>,
    io: BufferedIo,
    /// Those to wake once the lock is free.
    wakers: Vec<Waker>,
    pings: Pings,
    timer: Timer,
    review_timer: Timer,
    reset_timer: Timer,
    write_stall: WriteStall,
    /// Reading goes on after that, since a GOAWAY may say which requests were not processed.
    has_write_failed: bool,
    /// Whether the server has closed or gone silent.
    is_lost: bool,
    /// Whether calls that wait for a stream are to be told to look again.
    has_new_room: bool,
}

struct Pings {
    interval: Duration,
    timeout: Duration,
    last_heard: Instant,
    unanswered_since: Option<Instant>,
}

/// The timeout on a server that does not read.
struct WriteStall {
    timer: StallTimer,
    limits: LingerLimits,
}

impl Driver {
    pub(in crate::client) fn new(
        connection: &Arc<Connection>,
        stream: Stream,
        settings: &Settings,
    ) -> Self {
        let interval = connection.learned.ping_interval(settings.http2.ping_interval);
        let timeout = settings.http2.ping_timeout;
        Self {
            connection: Arc::clone(connection),
            io: BufferedIo::new(stream),
            wakers: Vec::new(),
            pings: Pings { interval, timeout, last_heard: Instant::now(), unanswered_since: None },
            timer: Timer::default(),
            review_timer: Timer::default(),
            reset_timer: Timer::default(),
            write_stall: WriteStall { timer: StallTimer::default(), limits: settings.read.linger },
            has_write_failed: false,
            is_lost: false,
            has_new_room: false,
        }
    }

    /// Works until the server's settings have come, so that no request is sent against them.
    pub(in crate::client) async fn establish(&mut self) -> Result<(), Error> {
        poll_fn(|cx| {
            let has_ended = self.poll(cx).is_ready();
            self.connection.with(|state| match (&state.failure, has_ended) {
                (Some(failure), _) => Poll::Ready(Err(failure.clone().in_phase(Phase::Connect))),
                (None, true) => {
                    Poll::Ready(Err(Error::closed_unused(state.endpoint.go_away_code())))
                }
                (None, false) if state.endpoint.session().is_established() => Poll::Ready(Ok(())),
                (None, false) => Poll::Pending,
            })
        })
        .await
    }

    /// Works until the connection is over.
    pub(in crate::client) async fn run(mut self) {
        poll_fn(|cx| self.poll(cx)).await;
        if !self.is_lost && !self.has_write_failed {
            self.close().await;
        }
    }

    /// Sends what is left, which may be the end of an upload that was answered early. Closing the
    /// socket with input unread could still lose that, so the server closes first.
    async fn close(&mut self) {
        let mut last = Vec::new();
        self.connection.with(|state| state.endpoint.take_output(&mut last));
        self.io.output.append(&mut last);
        let limits = LingerLimits { close_timeout: LINGER, ..self.write_stall.limits };
        let mut linger = Linger::new(std::mem::take(&mut self.io));
        poll_fn(|cx| linger.poll(cx, &limits)).await;
    }

    fn lose(&mut self, state: &mut State, failure: Option<Error>) {
        self.is_lost = true;
        state.disconnect(failure);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let connection = Arc::clone(&self.connection);
        let now = Instant::now();
        // The second round usually finds nothing to read. After it, the calls get their turn.
        for _ in 0..2 {
            let read = self.io.poll_fill_frames(cx);
            let mut state = connection.lock();
            let has_read = read.is_ready();
            state.endpoint.resume(now.into_std());
            let had_room = state.has_room();
            if let Poll::Ready(read) = read {
                self.receive(&mut state, read, now);
            }
            self.poll_resets(cx, &mut state, now);
            // The server may have raised its limit, or a trial or a wait for a reset may have ended.
            self.has_new_room |= !had_room && state.has_room();
            self.poll_timers(cx, &mut state, now);
            self.poll_review(cx, &mut state, now);
            self.take_output(&mut state);
            let is_over = state.is_over();
            let has_more = state.endpoint.wants_to_send();
            state.driver = Some(cx.waker().clone());
            self.unlock_and_wake(state);

            let is_flushed = self.poll_flush(cx).is_ready();
            if is_over {
                return Poll::Ready(());
            } else if !(has_read || (is_flushed && has_more)) {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn receive(&mut self, state: &mut State, read: io::Result<usize>, now: Instant) {
        match read {
            Ok(1..) => {}
            // This is how TLS reports a close without its alert. A cut message shows by itself.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return self.lose(state, Some(Error::from_io(Phase::Head, error)));
            }
            _ => return self.lose(state, None),
        }
        self.pings.last_heard = now;
        self.pings.unanswered_since = None;
        state.liveness.note_read();
        let earlier_go_away = state.endpoint.go_away();
        let mut input = self.io.input();
        loop {
            let received = state.endpoint.receive(&mut input);
            if let Ok(Some(event)) = received {
                self.connection.follow_trial(state, event);
            }
            match received {
                Ok(None) => break,
                Ok(Some(Event::Head(key))) => {
                    let (head, data) = state.endpoint.section_for(key);
                    data.status = Some(head.refusal().map_or(Ok(head.status()), Err));
                    data.headers.copy_lines(head.fields());
                    state.liveness.note_response();
                }
                Ok(Some(Event::Interim(key))) => {
                    let (head, data) = state.endpoint.section_for(key);
                    let mut headers = Headers::new();
                    if head.refusal().is_none() {
                        headers.copy_lines(head.fields());
                        data.interims.push(head.status(), headers);
                    }
                }
                Ok(Some(Event::Trailers(key))) => {
                    let (trailers, data) = state.endpoint.section_for(key);
                    data.trailers.copy_lines(trailers.fields());
                }
                Ok(Some(Event::Reset(key))) => {
                    self.connection.heed_reset(state.endpoint[key].reset())
                }
                Ok(Some(_)) => {}
                Err(fault) => {
                    state.failure = Some(Error::new(ErrorKind::Protocol, Phase::Head, fault))
                }
            }
        }
        self.io.consume(self.io.input().len() - input.len());
        if let Some(go_away) = state.endpoint.go_away().filter(|&it| Some(it) != earlier_go_away) {
            self.connection.heed_go_away(state, go_away);
        }
    }

    /// Sends the resets whose turn has come.
    fn poll_resets(&mut self, cx: &mut Context<'_>, state: &mut State, now: Instant) {
        let next = state.endpoint.send_due_resets(now.into_std());
        state.is_pacing = next.is_some();
        if next.is_some_and(|next| self.reset_timer.poll_at(cx, Some(now), next.into()).is_ready())
        {
            cx.waker().wake_by_ref();
        }
    }

    /// Retires the connection, pings the server or gives up on it, when the time for that has come.
    fn poll_timers(&mut self, cx: &mut Context<'_>, state: &mut State, now: Instant) {
        if state.endpoint.stream_count() > 0 {
            state.lifetime.note_activity(now);
        }
        state.expire(now);
        let Pings { interval, timeout, last_heard, unanswered_since } = &mut self.pings;
        let ping_due = deadline_after(*last_heard, *interval);
        if (state.liveness.take_ping() || now >= ping_due) && unanswered_since.is_none() {
            state.ping();
            *unanswered_since = Some(now);
        }
        let mut next = unanswered_since.map_or(ping_due, |since| deadline_after(since, *timeout));
        let is_overdue = unanswered_since.is_some() && now >= next;
        if state.endpoint.takes_streams() {
            // A call never takes a connection that has expired, so closing it can be late.
            next = next.min(state.lifetime.end(true).max(now + FIRST_USE));
        }
        if self.timer.poll_io(cx, Some(now), next, (&self.io.stream, Interest::READABLE)).is_ready()
        {
            if is_overdue {
                self.lose(state, Some(unresponsive("the server did not answer a ping in time")))
            } else {
                cx.waker().wake_by_ref()
            }
        }
    }

    /// Gives back the credit and the memory that are not in use, when that is due.
    fn poll_review(&mut self, cx: &mut Context<'_>, state: &mut State, now: Instant) {
        while let Some(due) = state.endpoint.reviews().next(now.into_std()) {
            if self.review_timer.poll_at(cx, Some(now), due.into()).is_pending() {
                break;
            }
            if state.endpoint.review() {
                self.io.trim(CALM_SIZE);
            }
            state.memory.keep_upstreams_moving(&mut state.endpoint);
        }
        state.memory.balance(&mut state.endpoint);
    }

    /// Takes the output, if what was taken before has left. Streams that have waited then fill it again.
    fn take_output(&mut self, state: &mut State) {
        if state.is_over() {
            state.endpoint.fail(ErrorCode::NO_ERROR.because(""));
        }
        state.endpoint.grant(CONNECTION_WINDOW);
        state.endpoint.sender().take_turns();
        if !self.io.has_output() {
            state.endpoint.take_output(&mut self.io.output);
            state.endpoint.sender().take_turns();
        }
    }

    /// Frees the lock, and then wakes the calls whose streams have changed.
    fn unlock_and_wake(&mut self, mut state: MutexGuard<'_, State>) {
        state.endpoint.take_news(|stream| {
            let data = &mut stream.user;
            self.wakers
                .extend([data.reader.waker.take(), data.writer.waker.take()].into_iter().flatten());
        });
        let permit = state.take_unneeded_permit();
        let turn = if state.has_trial() { None } else { state.turn.take() };
        drop((state, permit, turn));
        self.wakers.drain(..).for_each(Waker::wake);
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if std::mem::take(&mut self.has_new_room) {
            self.connection.waiters().wake_all();
        }
        if !self.has_write_failed {
            match self.io.poll_flush(cx) {
                Poll::Ready(Ok(())) => return Poll::Ready(()),
                Poll::Ready(Err(_)) => {
                    self.has_write_failed = true;
                    self.connection.retire();
                }
                Poll::Pending => {}
            }
        }
        let WriteStall { timer, limits } = &mut self.write_stall;
        let written = self.io.bytes_written();
        let rate = || limits.rate;
        if timer.poll_write(cx, &self.io.stream, written, limits.write_timeout, rate).is_ready() {
            let failure = Some(unresponsive("the server stopped reading"));
            Arc::clone(&self.connection).with(|state| self.lose(state, failure));
        }
        Poll::Pending
    }
}

/// The runtime drops the task when it shuts down, while calls on other runtimes may live on.
impl Drop for Driver {
    fn drop(&mut self) {
        let connection = Arc::clone(&self.connection);
        let mut state = connection.lock();
        state.driver = None;
        state.disconnect(None);
        self.unlock_and_wake(state);
        if !self.io.stream.is_bare_socket() {
            // Sends `close_notify` if that needs no waiting. Nothing depends on its arrival.
            _ = now_or_never(self.io.stream.shutdown());
        }
    }
}

fn unresponsive(cause: &'static str) -> Error {
    Error::new(ErrorKind::Closed, Phase::Head, cause)
}
