//! actix-web.

use std::net::TcpListener;

use actix_web::http::header::{CONTENT_TYPE, HeaderValue};
use actix_web::http::{KeepAlive, StatusCode};
use actix_web::web::{self, Bytes, Json, Path, ServiceConfig};
use actix_web::{App, HttpResponse, HttpServer};
use common::api::{Found, RESOURCES};
use common::{Error, GREETING};

pub fn echo(listener: TcpListener) -> Result<(), Error> {
    serve(listener, |app| {
        app.route("/plaintext", web::get().to(plaintext))
            .default_service(web::to(async |body: Bytes| HttpResponse::Ok().body(body)));
    })
}

async fn plaintext() -> HttpResponse<&'static str> {
    let mut response = HttpResponse::with_body(StatusCode::OK, GREETING);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

pub fn api(listener: TcpListener) -> Result<(), Error> {
    serve(listener, |app| {
        for resource in RESOURCES {
            let found = move |id, comment| Json(Found { resource, id, comment });
            let list = move || async move { found(None, None) };
            let item = move |id: Path<u64>| async move { found(Some(*id), None) };
            let comment =
                move |ids: Path<(u64, u64)>| async move { found(Some(ids.0), Some(ids.1)) };
            // The router tries routes in turn, and a scope lets it skip three at a time.
            app.service(
                web::scope(&format!("/api/{resource}"))
                    .route("", web::get().to(list))
                    .route("/{id}", web::get().to(item))
                    .route("/{id}/comments/{comment}", web::get().to(comment)),
            );
        }
    })
}

fn serve(listener: TcpListener, routes: fn(&mut ServiceConfig)) -> Result<(), Error> {
    let server = HttpServer::new(move || App::new().configure(routes))
        .workers(1)
        // These two settings turn its timers off.
        .keep_alive(KeepAlive::Os)
        .client_request_timeout(std::time::Duration::ZERO)
        .listen(listener)?;
    Ok(actix_web::rt::System::new().block_on(async { server.run().await })?)
}
