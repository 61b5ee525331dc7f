//! Capturing what the crate logs, for one test among many that run side by side.
//!
//! A subscriber that is scoped to a thread cannot do it. `tracing` caches for the whole process
//! whether an event is wanted, and while there is a single subscriber it asks only the thread that
//! meets the event first. If that is another test's thread, the event is off for every test. So
//! there is one global subscriber, which hands each line to the capture of the thread that logs it.

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Mutex, Once, Weak};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::{self, MakeWriter, writer::OptionalWriter};
use tracing_subscriber::prelude::*;
use tracing_subscriber::reload;

thread_local! {
    static CURRENT: RefCell<Weak<Captured>> = const { RefCell::new(Weak::new()) };
}

/// The capture that watches every server's supervisor.
static OF_SUPERVISORS: Mutex<Weak<Captured>> = Mutex::new(Weak::new());

/// The lines that some threads have logged.
#[derive(Clone)]
pub struct LogCapture(Arc<Captured>);

struct Captured {
    level: Level,
    text: Mutex<Vec<u8>>,
}

impl LogCapture {
    /// A capture of lines at `level` or a more severe one, which watches no thread yet.
    pub fn new(level: Level) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install_subscriber);
        Self(Arc::new(Captured { level, text: Mutex::default() }))
    }

    /// Captures what the calling thread logs from now on. For a server's workers, call it in
    /// `Server::per_worker`.
    pub fn watch_this_thread(&self) {
        CURRENT.set(Arc::downgrade(&self.0));
    }

    /// Captures what the supervisors of all servers log, other tests' too. No code of a test runs on those
    /// threads. Only one test of a program can do this.
    pub fn watch_supervisors(&self) {
        *OF_SUPERVISORS.lock().unwrap() = Arc::downgrade(&self.0);
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.0.text.lock().unwrap().clone()).unwrap()
    }
}

/// `tracing` turns a new subscriber's levels on before it makes it the global one, and an event that
/// is first met in between is cached as unwanted. So all levels stay off until it is in place.
fn install_subscriber() {
    let (filter, levels) = reload::Layer::new(LevelFilter::OFF);
    tracing_subscriber::registry().with(filter).with(fmt::layer().with_writer(ByThread)).init();
    assert_eq!(LevelFilter::current(), LevelFilter::OFF);
    levels.reload(LevelFilter::TRACE).unwrap();
}

struct ByThread;

impl MakeWriter<'_> for ByThread {
    type Writer = OptionalWriter<LogCapture>;

    fn make_writer(&self) -> Self::Writer {
        OptionalWriter::none()
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self::Writer {
        let current = CURRENT.try_with(|current| current.borrow().upgrade()).ok().flatten();
        let is_supervisor = std::thread::current().name() == Some("zerohttp-watch");
        let current =
            if is_supervisor { OF_SUPERVISORS.lock().unwrap().upgrade() } else { current };
        current.filter(|captured| *event.level() <= captured.level).map(LogCapture).into()
    }
}

impl io::Write for LogCapture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.text.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
