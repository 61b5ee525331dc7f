//! Keeping an upstream's connection that has logged in for the one visitor who did (RFC 4559 §6).

use crate::client::LoginSession;
use crate::handlers::trusted_proxies::Vouched;
use crate::{Request, RequestCtx};

/// Fields that show that a request has come through another proxy.
const SIGNS_OF_A_PROXY: [&str; 4] = ["forwarded", "via", "x-forwarded-for", "x-real-ip"];

/// Makes `request` part of the session of the visitor's connection, from its first login on.
#[inline]
pub(super) fn attach_session(ctx: &RequestCtx, request: &mut Request) {
    let session = ctx.connection_value::<LoginSession>();
    if session.is_some() || LoginSession::is_login(request) {
        attach(ctx, session, request);
    }
}

#[cold]
fn attach(ctx: &RequestCtx, session: Option<LoginSession>, request: &mut Request) {
    let session = session.unwrap_or_else(|| {
        let session = LoginSession::new();
        ctx.set_connection_value(session.clone());
        session
    });
    // The next request on a proxy's connection may be anybody's, even from the same address. A visitor
    // who forges these fields only has to log in more often.
    let received = ctx.request.headers();
    if ctx.values.get::<Vouched>().is_some()
        || SIGNS_OF_A_PROXY.iter().any(|name| received.contains(name))
    {
        session.mark_shared();
    }
    session.attach(request);
}
