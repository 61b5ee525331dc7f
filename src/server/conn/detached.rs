//! Running a detached response, once its handler has returned and given back the engine.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use super::conclude::{self, Ending};
use super::connection::{Aside, Step};
use super::{Exchange, contain};
use crate::server::{Detached, RequestCtx, Result};

/// A detached function, waiting to be given its response.
pub(crate) struct Job(Box<dyn FnOnce(Detached) -> Running>);

type Running = Pin<Box<dyn Future<Output = Step>>>;

impl Job {
    pub(crate) fn new(function: impl AsyncFnOnce(&mut Detached) -> Result + 'static) -> Self {
        Self(Box::new(move |mut detached| {
            Box::pin(async move {
                let exchange = Rc::clone(&detached.exchange);
                let ending = {
                    let running = pin!(function(&mut detached));
                    until_deserted(&exchange, running).await
                };
                // Boxed, so that the room for this is not held during the wait.
                Box::pin(end(&mut detached, ending)).await
            })
        }))
    }
}

pub(super) fn start(ctx: &mut RequestCtx, job: Job) -> Box<Aside> {
    let exchange = Rc::new(RefCell::new(ctx.exchange.borrow_mut().split_off()));
    let config = ctx.link.worker.config();
    let request = (config.on_complete.is_some() || config.error_mapper.is_some()).then(|| {
        ctx.request.parts_mut().clear_content();
        Box::new(ctx.request.clone())
    });
    let mut response = Box::new(ctx.response.clone());
    response.parts.body.source = std::mem::take(&mut ctx.response.parts.body.source);
    let future = (job.0)(Detached::new(Rc::clone(&exchange), request, response));
    Box::new(Aside { exchange: Some(exchange), future })
}

async fn until_deserted(
    exchange: &RefCell<Exchange>,
    running: Pin<&mut impl Future<Output = Result>>,
) -> Ending {
    let mut running = contain(running);
    poll_fn(|cx| match Pin::new(&mut running).poll(cx) {
        Poll::Ready(outcome) => Poll::Ready(outcome.into()),
        Poll::Pending => exchange.borrow_mut().poll_client_left(cx).map(|()| Ending::Deserted),
    })
    .await
}

async fn end(detached: &mut Detached, ending: Ending) -> Step {
    if let Ending::Deserted = ending {
        // A client that has only finished sending is still owed the responses ahead of this one.
        _ = poll_fn(|cx| detached.exchange.borrow_mut().poll_flush(cx)).await;
    }
    let mut response = std::mem::take(detached.response());
    let unknown = crate::Request::new();
    let request = detached.request.as_deref().unwrap_or(&unknown);
    let step = conclude::fully(&detached.exchange, request, &mut response, ending).await;
    // The next engine takes over the stream and the input, so the output has to be gone.
    match poll_fn(|cx| detached.exchange.borrow_mut().poll_flush(cx)).await {
        Ok(()) => step,
        Err(_) => Step::Close,
    }
}
