//! What every race shares: two cores, a network, a scratch directory and a certificate.

use std::path::PathBuf;
use std::{fs, io};

use tempfile::TempDir;

use crate::process::Placement;
use crate::{Result, system, tls};

/// Names the congestion control of new sockets, in the network of whoever opens it.
pub const CONGESTION_FILE: &str = "/proc/sys/net/ipv4/tcp_congestion_control";

/// Where the load, and any upstream server, run.
#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    /// On the contender's core, taking turns with it.
    Shared,
    /// On the other core.
    Separate,
}

impl Cores {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Separate => "separate",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Shared, Self::Separate].into_iter().find(|cores| cores.name() == name)
    }
}

pub struct Testbed {
    contender_core: usize,
    other_core: usize,
    descriptor_limit: usize,
    scratch: TempDir,
}

impl Testbed {
    /// Pins this thread, so anything that wants every core has to come first. With a `congestion`
    /// control it also leaves the machine's network.
    pub fn prepare(congestion: Option<&str>) -> Result<Self> {
        if let Some(name) = congestion {
            use_congestion_control(name).map_err(|error| {
                format!("cannot set up a network with {name}: {error}; try --congestion host")
            })?;
        }
        // The ends of the list are the least likely to be two threads of one physical core.
        let [other_core, .., contender_core] = system::allowed_cores()?[..] else {
            return Err("the race needs two cores".into());
        };
        system::pin_to(other_core)?;
        let testbed = Self {
            contender_core,
            other_core,
            descriptor_limit: system::raise_descriptor_limit()?,
            scratch: TempDir::with_prefix("race-")?,
        };
        fs::create_dir(testbed.path("root"))?;
        // HAProxy finds the key by this name.
        tls::write_certificate(&testbed.path("cert.pem"), &testbed.path("cert.pem.key"))?;
        Ok(testbed)
    }

    /// A place in the scratch directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn contender_placement(&self, cores: Cores) -> Placement {
        Placement { core: self.contender_core, batch: cores == Cores::Shared }
    }

    pub fn load_placement(&self, cores: Cores) -> Placement {
        match cores {
            Cores::Shared => self.contender_placement(cores),
            Cores::Separate => Placement { core: self.other_core, batch: false },
        }
    }

    /// Fails if one process cannot hold so many connections.
    pub fn check_descriptor_limit(&self, connections: usize) -> Result<()> {
        let needed = connections + 64;
        if needed > self.descriptor_limit {
            return Err(format!("needs {needed} descriptors; raise `ulimit -Hn`").into());
        }
        Ok(())
    }
}

/// Sets it in a network of the race's own, so that the machine's setting stays as it is.
fn use_congestion_control(name: &str) -> io::Result<()> {
    if !system::enter_own_network()? {
        eprintln!("The race may not have a network of its own, so it cannot choose {name}.");
        return Ok(());
    }
    fs::write(CONGESTION_FILE, name)
}
