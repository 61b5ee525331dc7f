//! From frames to the parts of messages, with the control frames between them (RFC 6455 §5.4, §5.5).

use super::frame::{Header, MAX_CONTROL_LEN, Opcode, Role, apply_mask, is_close_code};

/// Reads one direction of a connection. It keeps no bytes.
#[derive(Debug)]
pub struct Decoder {
    role: Role,
    allows_compression: bool,
    message: Option<Message>,
    /// The data frame whose payload is being read.
    frame: Option<Frame>,
}

#[derive(Clone, Copy, Debug)]
struct Message {
    is_text: bool,
    is_compressed: bool,
    /// What its frames have declared so far.
    len: usize,
}

#[derive(Clone, Copy, Debug)]
struct Frame {
    left: usize,
    mask: Option<[u8; 4]>,
    is_final: bool,
}

/// What the front of the input is.
#[derive(Debug, Eq, PartialEq)]
pub enum Step<'a> {
    NeedMore,
    Data(Part<'a>),
    Ping(&'a [u8]),
    Pong,
    /// A close without a payload has the code 1005.
    Close(u16, &'a str),
}

/// The next bytes of a message. They may be none.
#[derive(Debug, Eq, PartialEq)]
pub struct Part<'a> {
    pub bytes: &'a [u8],
    pub is_text: bool,
    pub is_compressed: bool,
    pub is_last: bool,
    /// The message's whole length, if it is in its last frame.
    pub total: Option<usize>,
}

/// What the next step will add to a message that has begun.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Forecast {
    pub part: usize,
    /// The message's whole length, if it is in its last frame.
    pub total: Option<usize>,
}

/// Why the input cannot be read.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Fault {
    Protocol(&'static str),
    InvalidUtf8,
    TooLarge,
}

impl Decoder {
    /// For what the peer of `role` sends.
    pub fn new(role: Role, allows_compression: bool) -> Self {
        Self { role, allows_compression, message: None, frame: None }
    }

    /// What a [step](Self::step) on `input` would add to the message that has begun, if anything.
    #[inline]
    pub fn forecast(&self, input: &[u8], max_len: usize) -> Option<Forecast> {
        let message = self.message?;
        if let Some(frame) = self.frame {
            let total = frame.is_final.then_some(message.len);
            return Some(Forecast { part: frame.left.min(input.len()), total });
        }
        let header = Header::parse(input).ok()??;
        let len = usize::try_from(header.payload_len).ok()?;
        let total = message.len.checked_add(len).filter(|&total| total <= max_len)?;
        matches!(header.opcode, Opcode::Continuation).then_some(Forecast {
            part: len.min(input.len() - header.len),
            total: header.is_final.then_some(total),
        })
    }

    /// Says what the front of `input` is, and how many bytes the caller is to consume. It unmasks those
    /// in place. A message of over `max_len` bytes fails as soon as a header gives that away.
    #[inline]
    pub fn step<'a>(
        &mut self,
        input: &'a mut [u8],
        max_len: usize,
    ) -> Result<(Step<'a>, usize), Fault> {
        if self.frame.is_some() {
            let part = self.payload(input);
            let len = part.as_ref().map_or(0, |part| part.bytes.len());
            return Ok((part.map_or(Step::NeedMore, Step::Data), len));
        }
        let Some(header) = Header::parse(input).map_err(Fault::Protocol)? else {
            return Ok((Step::NeedMore, 0));
        };
        let fault = |cause| Err(Fault::Protocol(cause));
        let Header { opcode, is_final, is_compressed, mask, .. } = header;
        if mask.is_some() != (self.role == Role::Server) {
            return fault("only a client's frames are masked, and all of those are");
        }
        let mut message = match (opcode, self.message) {
            (Opcode::Text | Opcode::Binary, None) if self.allows_compression || !is_compressed => {
                Message { is_text: opcode == Opcode::Text, is_compressed, len: 0 }
            }
            _ if is_compressed => return fault("a frame is marked as compressed, and may not be"),
            (Opcode::Continuation, Some(message)) => message,
            (Opcode::Continuation, None) => return fault("a fragment continues no message"),
            (Opcode::Text | Opcode::Binary, _) => return fault("a message began inside another"),
            (Opcode::Close | Opcode::Ping | Opcode::Pong, _) => return control(&header, input),
        };
        let total = header.payload_len.saturating_add(message.len as u64);
        message.len = total.try_into().ok().filter(|&len| len <= max_len).ok_or(Fault::TooLarge)?;
        let frame = Frame { left: header.payload_len as usize, mask, is_final };
        let part = self.read_payload(message, frame, &mut input[header.len..]);
        let len = header.len + part.bytes.len();
        Ok((Step::Data(part), len))
    }

    /// How many of the next bytes are the payload of a data frame.
    pub fn payload_left(&self) -> usize {
        self.frame.map_or(0, |frame| frame.left)
    }

    /// Unmasks the [payload](Self::payload_left) at the front of `input`, if there is any.
    pub fn payload<'a>(&mut self, input: &'a mut [u8]) -> Option<Part<'a>> {
        let (message, frame) = self.message.zip(self.frame).filter(|_| !input.is_empty())?;
        Some(self.read_payload(message, frame, input))
    }

    #[inline]
    fn read_payload<'a>(
        &mut self,
        message: Message,
        mut frame: Frame,
        input: &'a mut [u8],
    ) -> Part<'a> {
        let len = frame.left.min(input.len());
        let bytes = &mut input[..len];
        frame.mask = frame.mask.map(|mask| apply_mask(bytes, mask));
        frame.left -= bytes.len();
        let is_last = frame.is_final && frame.left == 0;
        self.frame = (frame.left > 0).then_some(frame);
        self.message = (!is_last).then_some(message);
        let Message { is_text, is_compressed, .. } = message;
        Part {
            bytes,
            is_text,
            is_compressed,
            is_last,
            total: frame.is_final.then_some(message.len),
        }
    }
}

/// A control frame is short, so it is taken only when it is whole.
fn control<'a>(header: &Header, input: &'a mut [u8]) -> Result<(Step<'a>, usize), Fault> {
    if !header.is_final || header.payload_len > MAX_CONTROL_LEN as u64 {
        return Err(Fault::Protocol("a control frame is fragmented, or has over 125 bytes"));
    }
    let end = header.len + header.payload_len as usize;
    let Some(payload) = input.get_mut(header.len..end) else { return Ok((Step::NeedMore, 0)) };
    header.mask.into_iter().for_each(|mask| _ = apply_mask(payload, mask));
    let step = match (header.opcode, &*payload) {
        (Opcode::Ping, payload) => Step::Ping(payload),
        (Opcode::Pong, _) => Step::Pong,
        (_, []) => Step::Close(1005, ""),
        (_, &[high, low, ref reason @ ..]) if is_close_code(u16::from_be_bytes([high, low])) => {
            let reason = str::from_utf8(reason).map_err(|_| Fault::InvalidUtf8)?;
            Step::Close(u16::from_be_bytes([high, low]), reason)
        }
        _ => return Err(Fault::Protocol("a close frame has no valid code")),
    };
    Ok((step, end))
}
