//! The server, whose handler and hooks block now and then, and note all that they see.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{io, thread};

use zerohttp::server::{ConnectionInfo, ConnectionState, Listener, ServerHandle};
use zerohttp::{Http2Settings, RequestCtx, Server, Version};

use super::Plan;
use super::dice::Dice;
use super::message::{Label, checksum};

pub const MAX_CONNECTIONS: usize = 40;
pub const MAX_PER_IP: usize = 4;

pub struct Instance {
    pub handle: ServerHandle,
    witness: Witness,
}

impl Instance {
    pub fn start(plan: Plan, listeners: [Listener; 2]) -> io::Result<Self> {
        let books = Books {
            connections: HashMap::new(),
            requests_by_thread: HashMap::new(),
            completed: 0,
            faults: Vec::new(),
            blocks: 0,
            long_blocks: 0,
            workers: plan.workers,
            dice: Dice(plan.round),
            next_block: Instant::now(),
        };
        let witness = Witness(Arc::new(Mutex::new(books)));
        let [for_requests, for_completions, for_connections] = [(); 3].map(|()| witness.clone());
        let handle = Server::new(async move |ctx: &mut RequestCtx| for_requests.answer(ctx).await)
            .on_complete(move |done| for_completions.complete(done.is_whole()))
            .on_connection(move |connection, state| for_connections.enter(connection, state))
            .http2(Http2Settings::new())
            .workers(plan.workers)
            .io_uring(plan.uses_ring)
            .max_connections(MAX_CONNECTIONS)
            .max_connections_per_ip(MAX_PER_IP)
            // On a busy machine, a client that never retries can be quiet for longer than the default.
            .shutdown_grace(Duration::from_secs(5))
            .start_on(listeners)?;
        Ok(Self { handle, witness })
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.witness.books()
    }
}

pub struct Books {
    /// By the server's ids.
    pub connections: HashMap<u64, Connection>,
    pub requests_by_thread: HashMap<String, u64>,
    pub completed: u64,
    pub faults: Vec<String>,
    pub blocks: u64,
    pub long_blocks: u64,
    workers: usize,
    dice: Dice,
    next_block: Instant,
}

pub struct Connection {
    pub state: ConnectionState,
    /// The client's name for it, once a request has told that.
    pub name: Option<u64>,
    /// The numbers of the requests that have reached the handler.
    pub handled: HashSet<u64>,
}

/// Counts a connection's requests in a value that cannot leave its thread.
#[derive(Clone)]
struct Count(std::rc::Rc<u64>);

#[derive(Clone)]
struct Witness(Arc<Mutex<Books>>);

impl Witness {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().expect("nothing panics with the books open")
    }

    async fn answer(&self, ctx: &mut RequestCtx) -> zerohttp::Result {
        let label = Label::from_path(ctx.request.path()).ok_or("the path is no label")?;
        if let Err(fault) = self.note_request(ctx, label) {
            self.books().faults.push(format!("{label:?} {fault}"));
        }
        let mut dice = Dice(label.checksum ^ label.sequence << 32 ^ label.connection);
        match dice.below(20) {
            0 => tokio::task::yield_now().await,
            1 => tokio::time::sleep(dice.millis(&[5])).await,
            _ => {}
        }
        self.block_if_due();
        match dice.below(20) {
            0 => {
                let answer = ctx.blocking(move || label.answer()).await?;
                ctx.response.set_body(answer);
            }
            1 => {
                let mut body = ctx.stream().await?;
                for chunk in label.answer().chunks(1_000 + dice.below(100_000)) {
                    body.write_all(chunk).await?;
                    self.block_if_due();
                }
            }
            _ => _ = ctx.response.set_body(label.answer()),
        }
        Ok(())
    }

    fn note_request(&self, ctx: &mut RequestCtx, label: Label) -> Result<(), String> {
        if checksum(ctx.request.body()) != label.checksum {
            return Err("came with another body".into());
        }
        if ctx.request_number() != label.sequence {
            return Err(format!("has the number {}", ctx.request_number()));
        }
        let mut books = self.books();
        let thread = thread::current().name().unwrap_or_default().to_owned();
        *books.requests_by_thread.entry(thread).or_default() += 1;

        let connection = books.connections.get_mut(&ctx.connection().id());
        let connection = connection.ok_or("is on a connection that the hook was not told of")?;
        let earlier = connection.handled.len() as u64;
        if connection.state != ConnectionState::Active {
            return Err(format!("is on a connection that is {:?}", connection.state));
        }
        if *connection.name.get_or_insert(label.connection) != label.connection {
            return Err(format!("is on the connection {:?}", connection.name));
        }
        if !connection.handled.insert(label.sequence) {
            return Err("was handled twice".into());
        }
        // A stream's handler starts when its body is whole, which may be before an earlier one's is.
        if ctx.request.version() != Version::HTTP_2 && label.sequence != earlier + 1 {
            return Err(format!("was handled after {earlier} others"));
        }
        if label.connection.is_multiple_of(8) {
            let counted = ctx.connection_value::<Count>().map_or(0, |count| *count.0);
            ctx.set_connection_value(Count((counted + 1).into()));
            if counted != earlier {
                return Err(format!("found a connection's value of {counted}, not {earlier}"));
            }
        }
        Ok(())
    }

    fn complete(&self, is_whole: bool) {
        self.books().completed += u64::from(is_whole);
        self.block_if_due();
    }

    fn enter(&self, connection: &ConnectionInfo, state: ConnectionState) {
        use ConnectionState::{Active, Closed, Idle, New};

        let mut books = self.books();
        let id = connection.id();
        let before = books.connections.get(&id).map(|known| known.state);
        let is_legal = matches!(
            (before, state),
            (None, New)
                | (Some(New | Idle), Active)
                | (Some(Active), Idle)
                | (Some(New | Active | Idle), Closed)
        );
        if !is_legal {
            books.faults.push(format!("connection {id} went from {before:?} to {state:?}"));
        }
        let new = Connection { state, name: None, handled: HashSet::new() };
        books.connections.entry(id).or_insert(new).state = state;
        drop(books);
        self.block_if_due();
    }

    /// Blocks fall due by the clock, so that a worker is blocked for about a third of the time however
    /// fast the machine is.
    fn block_if_due(&self) {
        let mut books = self.books();
        let now = Instant::now();
        // The dice spread the blocks over all the places that ask.
        if now < books.next_block || !books.dice.one_in(8) {
            return;
        }
        let longest_gap = 480 / books.workers;
        books.next_block = now + books.dice.millis(&[longest_gap]);
        books.blocks += 1;
        let mut span = books.dice.millis(&[101]);
        if books.blocks % 40 == 20 {
            books.long_blocks += 1;
            span += Duration::from_millis(1100);
        }
        drop(books);
        thread::sleep(span);
    }
}
