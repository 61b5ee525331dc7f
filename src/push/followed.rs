//! The broadcasts that an event stream follows, and the ids by which its client resumes them.

use std::fmt::Write as _;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::broadcast::{Broadcast, Lagged, Subscription};
use super::message::{Position, SharedMessage};
use crate::budget::SMALL;

/// A client remembers only the last id, so that holds a position for each broadcast. It comes back
/// in a request's head, which has a limit. Broadcasts beyond these are not resumed, but reset.
const MAX_POSITIONS: usize = 64;
const SEPARATOR: char = '.';

#[derive(Default)]
pub(crate) struct Followed {
    subscriptions: Vec<Subscription>,
    /// It is sent before any other event, whose id would otherwise hide a gap from the client.
    notice: Notice,
    has_lagged: bool,
}

/// What the client has yet to be told.
#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
enum Notice {
    #[default]
    Nothing,
    /// Where it stands, so that it can resume before it has had an event.
    Id,
    /// That it has missed messages.
    Reset,
}

impl Followed {
    /// Subscribes to `broadcast` behind `last_id`, unless that has been done. Returns its index.
    pub(crate) fn add(&mut self, broadcast: &Broadcast, last_id: Option<&str>) -> usize {
        if let Some(index) = self.subscriptions.iter().position(|it| it.is_to(broadcast)) {
            return index;
        }
        let index = self.subscriptions.len();
        let mut subscription = broadcast.subscribe();
        let is_resumed = last_id.map(|id| {
            let mut positions = id.split(SEPARATOR).take(MAX_POSITIONS).filter_map(Position::parse);
            positions.any(|position| subscription.rewind_to(position))
        });
        self.notice = self.notice.max(match is_resumed {
            Some(false) => Notice::Reset,
            Some(true) if index == 0 => Notice::Nothing,
            Some(true) | None => Notice::Id,
        });
        if index == 0 {
            // Most streams follow only one, and `push` would make room for four.
            self.subscriptions.reserve_exact(1);
        }
        self.subscriptions.push(subscription);
        index
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
    }

    /// Whether the client has fallen too far behind a broadcast, and has been told.
    pub(crate) fn has_ended(&self) -> bool {
        self.has_lagged && self.notice == Notice::Nothing
    }

    /// Gives the events of the broadcast at `index` to `write`, which takes each whole or not at all.
    /// A large one comes as its first lines, and so many bytes at the end of a message's encoded event.
    /// Ready once this [has ended](Self::has_ended).
    pub(crate) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        index: usize,
        write: impl Fn(
            &mut Context<'_>,
            &[u8],
            Option<(&Arc<SharedMessage>, usize)>,
        ) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<()>> {
        loop {
            if let Some(notice) = self.encode_notice() {
                ready!(write(cx, notice.as_bytes(), None))?;
                self.notice = Notice::Nothing;
            }
            if self.has_lagged {
                return Poll::Ready(Ok(()));
            }
            let message = match ready!(self.subscriptions[index].poll_peek(cx)) {
                Ok(message) => message,
                Err(Lagged) => {
                    self.subscriptions[index].skip_to_end();
                    self.notice = Notice::Reset;
                    self.has_lagged = true;
                    continue;
                }
            };
            if self.subscriptions.len() == 1 && message.encoded_event().len() <= SMALL {
                ready!(write(cx, message.encoded_event(), None))?;
            } else {
                let (name, data) = message.around_id();
                let id = self.id(Some((index, message.position())));
                let rest = (data.len() > SMALL).then_some((&message, data.len()));
                let copied = if rest.is_some() { &[] } else { data };
                ready!(write(cx, &[name, b"id: ", id.as_bytes(), b"\n", copied].concat(), rest))?;
            }
            self.subscriptions[index].advance();
        }
    }

    fn encode_notice(&self) -> Option<String> {
        match self.notice {
            Notice::Nothing => None,
            // An id without data is no event.
            Notice::Id => Some(format!("id: {}\n\n", self.id(None))),
            Notice::Reset => Some(format!("event: reset\nid: {}\ndata: \n\n", self.id(None))),
        }
    }

    /// Where the client stands, or will once the subscription at an index has `moved` to a position.
    fn id(&self, moved: Option<(usize, Position)>) -> String {
        let mut id = String::new();
        for (index, subscription) in self.subscriptions.iter().enumerate().take(MAX_POSITIONS) {
            let position = match moved {
                Some((at, position)) if at == index => position,
                _ => subscription.position(),
            };
            _ = write!(id, "{position}{SEPARATOR}");
        }
        id.pop();
        id
    }
}
