//! Noticing edits to a response whose head has left, which reach nobody.

use http::StatusCode;

use crate::{Headers, Response};

/// A head as it was when a handler sent it early. Its room is reused.
#[derive(Default)]
pub(super) struct SentHead {
    /// `None` unless the request under way has sent one.
    status: Option<StatusCode>,
    fields: Headers,
}

impl SentHead {
    pub(super) fn remember(&mut self, response: &Response) {
        self.status = Some(response.status());
        self.fields.clone_from(response.headers());
    }

    pub(super) fn forget(&mut self) {
        self.status = None;
    }

    /// What `response` has otherwise by now. No value is named, since it may be a secret.
    pub(super) fn edits<'a>(&'a self, response: &'a Response) -> Vec<&'a str> {
        let mut edits = Vec::new();
        let Some(status) = self.status else { return edits };
        let sent = &self.fields;
        let now = response.headers();
        if status != response.status() {
            edits.push("the status");
        }
        if !sent.iter().eq(now.iter()) {
            for (name, _) in now.iter().chain(sent.iter()) {
                if !sent.get_all_bytes(name).eq(now.get_all_bytes(name)) && !edits.contains(&name) {
                    edits.push(name);
                }
            }
        }
        if response.body_len() != Some(0) {
            edits.push("the body");
        }
        edits
    }
}
