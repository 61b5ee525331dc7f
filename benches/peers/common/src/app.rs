//! The routes of the everyday races.
//!
//! | Route | Reply |
//! |---|---|
//! | `POST /upload` | the length of the body, which the handler has whole |
//! | `POST /form` | the length of all values and files, which the handler has whole |
//! | `GET /search` | its query, as a [`Search`] in JSON |
//! | `GET /fields/{count}` | the greeting, with so many of [`field_names`] |

use axum::body::Bytes;
use axum::extract::multipart::MultipartError;
use axum::extract::{DefaultBodyLimit, Multipart, Path, Query};
use axum::http::{HeaderName, HeaderValue};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use crate::GREETING;

pub const FIELD_VALUE: &str = "max-age=600; scope=site";

#[derive(Deserialize, Serialize)]
pub struct Search {
    text: String,
    brand: String,
    size: u8,
    below: Option<u32>,
    stocked: bool,
    page: u32,
}

pub fn field_names() -> &'static [String] {
    Vec::from_iter((0..100).map(|number| format!("x-detail-{number}"))).leak()
}

/// The routes as an axum app, for any server that runs one.
pub fn axum_app() -> Router {
    let names = field_names().iter().map(|name| HeaderName::from_static(name));
    let names: &[HeaderName] = Vec::from_iter(names).leak();
    let fields = move |Path(count): Path<usize>| async move {
        let mut response = GREETING.into_response();
        response.headers_mut().reserve(count);
        for name in names.iter().take(count) {
            response.headers_mut().insert(name, const { HeaderValue::from_static(FIELD_VALUE) });
        }
        response
    };
    let upload = post(async |body: Bytes| body.len().to_string());
    Router::new()
        // zerohttp's default.
        .route("/upload", upload.layer(DefaultBodyLimit::max(4 << 20)))
        .route("/form", post(form))
        .route("/search", get(async |Query(search): Query<Search>| Json(search)))
        .route("/fields/{count}", get(fields))
        .with_state(())
}

async fn form(mut form: Multipart) -> Result<String, MultipartError> {
    let mut values = Vec::new();
    while let Some(field) = form.next_field().await? {
        values.push(field.bytes().await?);
    }
    Ok(values.iter().map(Bytes::len).sum::<usize>().to_string())
}
