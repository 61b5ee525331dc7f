//! The client's side: makes a planned call in one of five ways, and judges what comes of it.

use std::future::poll_fn;
use std::io::Cursor;
use std::pin::pin;
use std::task::Poll;

use zerohttp::client::{Download, Error, HostClient, PipelineClient};
use zerohttp::{Method, Request, Response};

use crate::plan::Plan;
use crate::support::Dice;

/// Makes one call after another with the same request and response.
pub struct Caller {
    pub client: HostClient,
    pub pipeline: PipelineClient,
    pub dice: Dice,
    pub request: Request,
    pub response: Response,
}

/// A call whose answer was wrong has no outcome: it fails the test.
#[derive(Debug)]
pub enum Outcome {
    Answered(u16),
    Failed(Error),
    Cancelled,
}

impl Outcome {
    pub fn was_refused(&self) -> bool {
        matches!(self, Self::Failed(error) if error.to_string().ends_with("did not take the stream"))
    }
}

impl Caller {
    /// In a storm the call may be dropped at any point, or share a pipeline with one that is cut.
    pub async fn call(&mut self, plan: Plan, is_stormy: bool) -> Outcome {
        let gives_up = is_stormy && self.dice.one_in(6);
        let mut polls = if gives_up { self.dice.scaled(&[4, 30]) } else { usize::MAX };
        let outcome = {
            let mut call = pin!(self.send(&plan, is_stormy));
            poll_fn(|cx| match polls.checked_sub(1) {
                Some(left) => {
                    polls = left;
                    call.as_mut().poll(cx).map(Some)
                }
                None => Poll::Ready(None),
            })
            .await
        };
        match outcome {
            Some(Ok(())) => Outcome::Answered(self.check(&plan)),
            Some(Err(error)) => Outcome::Failed(error),
            None => Outcome::Cancelled,
        }
    }

    async fn send(&mut self, plan: &Plan, is_stormy: bool) -> Result<(), Error> {
        let Self { client, pipeline, dice, request, response } = self;
        prepare(request, plan);
        let (body, declares_length) = (plan.request_body(), !plan.has_trailers && dice.one_in(2));
        match dice.below(5) {
            0 if !plan.has_trailers && (is_stormy || plan.status().is_some()) => {
                pipeline.send(request.set_body(body), response).await
            }
            1 if !body.is_empty() => {
                let len = declares_length.then_some(body.len() as u64);
                client.send(request.set_body_reader(Cursor::new(body), len), response).await
            }
            2 => {
                let download = client.send_streaming(request.set_body(body), response).await?;
                gather(download, response).await
            }
            3 => {
                if declares_length && !body.is_empty() {
                    request.set_content_length(body.len() as u64);
                }
                let (mut upload, reply) = client.open(request).await?.split();
                upload.trailers_mut().clone_from(request.trailers());
                let write = async {
                    for piece in body.chunks(1 + body.len() / 3) {
                        upload.write_all(piece).await?;
                    }
                    upload.finish().await
                };
                let read = async { reply.response(response).await?.read_body(response).await };
                // A write that fails leaves it to the answer, or the lack of one, to say why.
                tokio::join!(biased; write, read).1
            }
            _ => client.send(request.set_body(body), response).await,
        }
    }

    /// Fails unless the response is whole and belongs to `plan`.
    fn check(&self, plan: &Plan) -> u16 {
        let (response, status) = (&self.response, self.response.status().as_u16());
        // Only a head that never arrived whole is answered without its handler.
        let is_refused_head =
            matches!(status, 400 | 408) && !response.headers().contains(plan.own_field());
        plan.check_fields(response.headers(), !is_refused_head);
        if matches!(status, 400 | 408) {
            return status;
        }
        assert_eq!(Some(status), plan.status(), "{plan:?}");
        if plan.method() == Method::HEAD {
            assert!(response.body().is_empty());
        } else if status == 200 {
            assert!(response.body() == plan.response_body(), "{plan:?} got a wrong body");
            plan.check_fields(response.trailers(), plan.has_trailers);
        }
        status
    }
}

fn prepare(request: &mut Request, plan: &Plan) {
    request.reset();
    request.set_method(plan.method()).set_uri(format!("/{0}?id={0}", plan.id)).unwrap();
    request.set_header(plan.own_field(), "1").set_cookie("id", plan.id.to_string());
    if plan.has_trailers {
        request.trailers_mut().set(plan.own_field(), "1");
    }
    if plan.closes {
        request.set_connection_close();
    }
}

async fn gather(mut download: Download, response: &mut Response) -> Result<(), Error> {
    let mut body = Vec::new();
    while let Some(chunk) = download.chunk().await? {
        body.extend_from_slice(chunk);
    }
    response.set_body(body).trailers_mut().clone_from(download.trailers());
    Ok(())
}
