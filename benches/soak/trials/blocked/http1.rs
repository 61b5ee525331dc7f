//! The clients that speak HTTP/1.1, and the probes of the caps and of the certificate.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;

use super::clients::{Clients, Habit, Line, Tap, hang_up};
use super::dice::Dice;
use super::message::{ANY, LARGE, Label, SMALL};
use super::server::{MAX_CONNECTIONS, MAX_PER_IP};
use crate::trials::peer::{Peer, post_to};
use crate::trials::{Result, pause};

/// The addresses of the probes end in this and above.
const PROBE_HOST: u8 = 100;

/// Uses one connection from start to end.
pub async fn converse(
    clients: &Clients,
    line: &Line,
    tap: Tap,
    habit: Habit,
    dice: &mut Dice,
) -> io::Result<()> {
    let batches = match habit {
        Habit::Short => 1,
        Habit::Crowd => 1 + dice.below(20),
        _ => 1 + dice.scaled(&[50, 5_000]),
    };
    let mut talk = Conversation::new(tap, dice.fork());
    for batch in 0..batches {
        let depth = if habit == Habit::Pipelined { 1 + dice.below(16) } else { 1 };
        let asks_to_close = habit != Habit::Crowd && batch + 1 == batches && dice.one_in(2);
        let outcome = talk.exchange(line, depth, asks_to_close).await?;
        if let Outcome::Refused(_) = outcome {
            clients.books().refused += 1;
            return Ok(());
        }
        if outcome == Outcome::Closing && !asks_to_close && !clients.expects_shutdown() {
            return Err(io::Error::other("the server closed it for no reason"));
        }
        if habit == Habit::Crowd && batch == 0 {
            let mut books = clients.books();
            books.crowd += 1;
            books.crowd_peak = books.crowd_peak.max(books.crowd);
        }
        if outcome == Outcome::Closing || clients.is_winding_down() {
            break;
        }
        // Long enough to be idle when its worker stalls.
        if dice.one_in(10) {
            pause(dice.scaled(&[5, 50]) as u64).await;
        }
    }
    clients.books().crowd -= usize::from(habit == Habit::Crowd);
    talk.end(clients, line).await
}

struct Conversation {
    peer: Peer,
    dice: Dice,
    answered: u64,
    /// The bytes of the requests that have been sent and not answered.
    unanswered_len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Answered,
    /// An answer has said that it is the last.
    Closing,
    /// By a cap, with this status.
    Refused(u16),
}

impl Conversation {
    fn new(tap: Tap, dice: Dice) -> Self {
        Self { peer: Peer::from_stream(Box::new(tap)), dice, answered: 0, unanswered_len: 0 }
    }

    /// Sends `depth` requests, and checks their answers.
    async fn exchange(
        &mut self,
        line: &Line,
        depth: usize,
        asks_to_close: bool,
    ) -> io::Result<Outcome> {
        let dice = &mut self.dice;
        let sizes = match depth {
            // A server that refuses the connection does not wait for a long request.
            _ if self.answered == 0 => [SMALL, ANY],
            1 if dice.one_in(200) => [LARGE, LARGE],
            1 => [ANY, ANY],
            // Nothing is read until all is written, so one direction has to fit in the kernel's buffers.
            _ => dice.pick(&[[SMALL, SMALL], [SMALL, ANY], [ANY, SMALL]]),
        };
        let mut output = Vec::new();
        let mut expected = Vec::new();
        for index in 1..=depth {
            let (label, body) = Label::roll(dice, line.name, self.answered + index as u64, sizes);
            let fields = if asks_to_close && index == depth { "Connection: close\r\n" } else { "" };
            let request = post_to(&label.path(), fields, &body);
            expected.push((label, request.len() as u64));
            output.extend(request);
        }
        self.unanswered_len = output.len() as u64;

        let cut = if dice.one_in(30) { dice.below(output.len()) } else { 0 };
        if cut > 0 {
            self.peer.send(&output[..cut]).await?;
            pause(dice.below(30) as u64).await;
        }
        self.peer.send(&output[cut..]).await?;
        if dice.one_in(50) {
            pause(dice.below(30) as u64).await;
        }

        for (label, len) in expected {
            let answer = self.peer.answer().await;
            let answer = answer.map_err(|error| io::Error::other(format!("{label:?}: {error}")))?;
            if self.answered == 0 && matches!(answer.status, 429 | 503) {
                return Ok(Outcome::Refused(answer.status));
            }
            label.check_answer(answer.status, &answer.body)?;
            self.answered += 1;
            self.unanswered_len -= len;
            if answer.closes() {
                return Ok(Outcome::Closing);
            }
        }
        Ok(Outcome::Answered)
    }

    async fn end(mut self, clients: &Clients, line: &Line) -> io::Result<()> {
        let rest = hang_up(self.peer.buffered()).await?;
        if !rest.is_empty() {
            return Err(io::Error::other(format!("{} bytes after the last answer", rest.len())));
        }
        clients.record(line, self.answered, self.unanswered_len);
        Ok(())
    }
}

/// Makes one request on a new connection. `None` if that is refused without a word.
async fn probe(
    clients: &Clients,
    host: u8,
    tls: Option<Arc<ClientConfig>>,
) -> io::Result<Option<(Line, Conversation, Outcome)>> {
    let Some((line, tap)) = clients.dial(host, tls).await? else { return Ok(None) };
    let mut talk = Conversation::new(tap, Dice(line.name));
    let outcome = talk.exchange(&line, 1, false).await?;
    clients.books().refused += u64::from(matches!(outcome, Outcome::Refused(_)));
    Ok(Some((line, talk, outcome)))
}

/// Fails unless a client that has only `trust` can connect.
pub async fn check_certificate(clients: &Clients, trust: Arc<ClientConfig>) -> io::Result<()> {
    match probe(clients, PROBE_HOST, Some(trust)).await? {
        Some((line, talk, _)) => talk.end(clients, &line).await,
        None => Ok(()),
    }
}

/// Fails unless a server with no connections lets in just as many as its caps allow.
pub async fn check_caps(clients: &Clients) -> Result {
    // The crowd's address has had the most to count.
    let mut steps = vec![(1, Outcome::Answered); MAX_PER_IP];
    steps.push((1, Outcome::Refused(429)));
    // These are the other clients' addresses.
    steps.extend((2..).take(MAX_CONNECTIONS - MAX_PER_IP).map(|host| (host, Outcome::Answered)));
    steps.push((PROBE_HOST, Outcome::Refused(503)));

    let mut held = Vec::new();
    for (host, expected) in steps {
        let (line, talk, outcome) = probe(clients, host, None).await?.ok_or("a dial was reset")?;
        if outcome != expected {
            let open = held.len();
            return Err(
                format!("with {open} open, one more was {outcome:?}, not {expected:?}").into()
            );
        }
        if outcome == Outcome::Answered {
            held.push((line, talk));
        }
    }
    for (line, talk) in held {
        talk.end(clients, &line).await?;
    }
    Ok(())
}
