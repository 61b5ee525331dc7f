//! axum as it is usually run, by `axum::serve` on tokio's multi-thread runtime, with a handler that blocks.

use std::net::TcpListener;
use std::time::Duration;

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use common::{BLOCKED_WORKERS, Error, GREETING};
use tokio::task::block_in_place;

/// A handler that `warns` tells tokio before it blocks, so that another thread takes its worker over.
pub fn axum(warns: bool, listener: TcpListener) -> Result<(), Error> {
    let block = async move |Path(millis): Path<u64>| {
        let sleep = || std::thread::sleep(Duration::from_millis(millis));
        if warns { block_in_place(sleep) } else { sleep() }
    };
    let app = Router::new()
        .route("/plaintext", get(async || GREETING))
        .route("/block/{millis}", get(block));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(BLOCKED_WORKERS).enable_all().build()?.block_on(async {
        Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await?)
    })
}
