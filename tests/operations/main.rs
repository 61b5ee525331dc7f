//! Running a server: TLS, PROXY, listeners, caps and hooks, with clients that others wrote.

mod testing;
