//! An upstream that logs a connection in, as IIS does.

use super::{Peer, SeenMessage, reply};

/// Takes `NTLM hello` and then `NTLM user@challenge`, or `Negotiate user` alone. From then on it
/// serves that user's page to whoever asks on the connection. `/public` needs no login.
pub async fn serve_logins(name: &'static str, mut peer: Peer) -> Option<()> {
    let challenge = format!("{name}{}", peer.number);
    let mut user = None;
    loop {
        let seen = peer.request().await?;
        let answer = answer_login(&seen, &challenge, &mut user);
        peer.send(answer).await?;
    }
}

fn answer_login(seen: &SeenMessage, challenge: &str, user: &mut Option<String>) -> String {
    let credentials = seen.field("authorization").or(seen.field("proxy-authorization"));
    match credentials.and_then(|it| it.split_once(' ')) {
        Some((_, "hello")) => {
            *user = None;
            return reply(401, &format!("WWW-Authenticate: NTLM {challenge}\r\n"), "");
        }
        Some(("NTLM", proof)) => {
            *user = proof.split_once('@').filter(|it| it.1 == challenge).map(|it| it.0.to_owned());
        }
        Some((_, name)) => *user = Some(name.to_owned()),
        None => {}
    }
    match user {
        Some(user) => reply(200, "", &format!("{user}'s page")),
        None if seen.target() == "/public" => reply(200, "", "public"),
        None => reply(401, "WWW-Authenticate: NTLM\r\n", ""),
    }
}

/// The last leg of the login of `user`, given the `WWW-Authenticate` that answered the first.
pub fn proof(user: &str, challenge: &str) -> String {
    format!("NTLM {user}@{}", challenge.strip_prefix("NTLM ").unwrap())
}
