//! The JSON API of the routing races: twenty resources with three routes each.
//!
//! The routes are `/api/R`, `/api/R/{id}` and `/api/R/{id}/comments/{comment}`, and each replies
//! with a [`Found`].

use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;

/// The race asks for `orders`, in the middle, so that a linear router does its average work.
#[rustfmt::skip]
pub const RESOURCES: [&str; 20] = [
    "accounts", "articles", "carts", "coupons", "customers", "devices", "events", "invoices",
    "messages", "orders", "payments", "products", "projects", "refunds", "reports", "reviews",
    "shipments", "teams", "tickets", "users",
];

/// What a route matched.
#[derive(Serialize)]
pub struct Found {
    pub resource: &'static str,
    pub id: Option<u64>,
    pub comment: Option<u64>,
}

/// The API as an axum app, for any server that runs one.
pub fn axum_app() -> Router {
    let mut app = Router::new();
    for resource in RESOURCES {
        let found = move |id, comment| Json(Found { resource, id, comment });
        app = app
            .route(&format!("/api/{resource}"), get(move || async move { found(None, None) }))
            .route(
                &format!("/api/{resource}/{{id}}"),
                get(move |Path(id)| async move { found(Some(id), None) }),
            )
            .route(
                &format!("/api/{resource}/{{id}}/comments/{{comment}}"),
                get(move |Path((id, comment))| async move { found(Some(id), Some(comment)) }),
            );
    }
    // Without this, axum turns the handler into a service anew for each request.
    app.with_state(())
}
