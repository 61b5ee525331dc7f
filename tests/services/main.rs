//! What an API needs: typed input, errors of its own, cookies, traces, metrics, and axum apps.

mod axum_app;
mod cookies;
mod errors;
mod hostile;
mod input;
mod observing;
mod routes;
#[path = "../support/mod.rs"]
mod support;
mod text;
