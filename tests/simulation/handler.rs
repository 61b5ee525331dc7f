//! The server's side: checks that a context is clean, soils it, and acts out the plan.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io::{self, Cursor};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;
use zerohttp::server::{BodyWriter, ResponseFilter};
use zerohttp::{Error, RequestCtx, Response, Result, StatusCode};

use crate::plan::{Act, Plan};

pub const MAX_BODY_SIZE: u64 = 300_000;

/// What the handlers have done. Each request's values hold a reference to it.
#[derive(Default)]
pub struct Ledger {
    pub begun: RefCell<HashSet<u64>>,
    /// The server contains any panic, so a failed assertion here shows as one more than these.
    pub planned_panics: Cell<u64>,
}

pub async fn handle(ctx: &mut RequestCtx, ledger: &Rc<Ledger>) -> Result {
    let Ok(plan) = ctx.request.path()[1..].parse().map(Plan::of) else {
        // An abuser's, which has no plan.
        ctx.read_body().await?;
        ctx.response.set_body("unplanned");
        return Ok(());
    };
    let is_first = ledger.begun.borrow_mut().insert(plan.id);
    assert!(is_first || plan.method().is_idempotent(), "{plan:?} was sent twice");
    check_clean(ctx, &plan);

    ctx.values.insert(Rc::clone(ledger));
    ctx.set_remote_addr(([192, 0, 2, 1], 1).into());
    ctx.set_max_body_size(plan.request_len as u64 - u64::from(plan.act == Act::Refuse));
    ctx.request.set_header("own-edit", "1");
    ctx.response.set_header(plan.own_field(), "1");
    if plan.has_trailers {
        ctx.response.trailers_mut().set(plan.own_field(), "1");
    }
    if !matches!(plan.act, Act::AnswerUnread | Act::Relay) {
        assert!(ctx.read_body().await? == plan.request_body(), "{plan:?} has a wrong body");
        plan.check_fields(ctx.request.trailers(), plan.has_trailers);
        ctx.set_read_timeout(Duration::ZERO);
    }
    wait(&plan).await;
    act(ctx, plan, ledger).await
}

fn check_clean(ctx: &RequestCtx, plan: &Plan) {
    let (request, response, id) = (&ctx.request, &ctx.response, plan.id.to_string());
    assert_eq!(request.method(), plan.method());
    assert_eq!([request.query("id"), request.cookie("id")], [Some(id.as_str()); 2]);
    plan.check_fields(request.headers(), true);
    assert!(request.trailers().is_empty());
    assert!(ctx.has_unread_body() || request.body().is_empty());

    assert_eq!((response.status(), response.body()), (StatusCode::OK, &[][..]));
    assert!(response.headers().is_empty() && response.trailers().is_empty());
    assert!(ctx.values.get::<Rc<Ledger>>().is_none());
    assert_eq!(ctx.max_body_size(), MAX_BODY_SIZE);
    assert_eq!(ctx.remote_addr(), ctx.connection().remote_addr());
}

async fn act(ctx: &mut RequestCtx, plan: Plan, ledger: &Ledger) -> Result {
    let mut body = plan.response_body();
    match plan.act {
        Act::Answer | Act::AnswerUnread => _ = ctx.response.set_body(body),
        Act::AnswerFromReader => {
            let len = plan.id.is_multiple_of(2).then_some(body.len() as u64);
            ctx.response.set_body_reader(Cursor::new(body), len);
        }
        Act::AnswerFiltered => {
            body.make_ascii_uppercase();
            ctx.add_filter(Substitute(Cursor::new(plan.response_body())));
            ctx.response.set_body(body);
        }
        Act::Stream => write(ctx.stream().await?, &plan).await?,
        Act::Relay => {
            let (mut reader, mut writer) = (ctx.body_reader(), ctx.stream().await?);
            while let Some(chunk) = reader.chunk().await? {
                writer.write_all(chunk).await?;
            }
            plan.check_fields(reader.trailers(), plan.has_trailers);
        }
        Act::Detach => ctx.detach(async move |reply| {
            wait(&plan).await;
            reply.response().set_body(body);
            Ok(())
        }),
        Act::DetachAndStream => {
            ctx.detach(async move |reply| Ok(write(reply.stream().await?, &plan).await?));
        }
        Act::Refuse => unreachable!("{plan:?} was read, though it is over the limit"),
        Act::Fail => return Err(Error::from_status(StatusCode::CONFLICT)),
        Act::Panic => panic_quietly(ledger),
        Act::FailInBody => {
            write(ctx.stream().await?, &plan).await?;
            return Err(Error::from_status(StatusCode::CONFLICT));
        }
        Act::PanicInBody => {
            write(ctx.stream().await?, &plan).await?;
            panic_quietly(ledger)
        }
        Act::EndShort => {
            ctx.response.set_content_length(body.len() as u64 + 1);
            write(ctx.stream().await?, &plan).await?;
        }
    }
    Ok(())
}

async fn write(mut writer: BodyWriter, plan: &Plan) -> io::Result<()> {
    for piece in plan.response_body().chunks(1 + plan.response_len / 3) {
        writer.write_all(piece).await?;
        wait(plan).await;
    }
    Ok(())
}

async fn wait(plan: &Plan) {
    if !plan.delay.is_zero() {
        sleep(plan.delay).await;
    }
}

fn panic_quietly(ledger: &Ledger) -> ! {
    ledger.planned_panics.set(ledger.planned_panics.get() + 1);
    std::panic::resume_unwind(Box::new("as planned"))
}

/// Puts its own bytes in the place of those that pass.
struct Substitute(Cursor<Vec<u8>>);

impl ResponseFilter for Substitute {
    fn head(&mut self, _: &mut Response, _: Option<u64>) -> bool {
        true
    }

    fn chunk(&mut self, input: &[u8], output: &mut Vec<u8>) -> io::Result<()> {
        io::copy(&mut io::Read::take(&mut self.0, input.len() as u64), output).map(drop)
    }
}
