//! Building and finding the programs that contenders run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    /// A binary of the `ours` package.
    Ours(&'static str),
    /// The `rivals` package.
    Rivals,
    /// The module in `fasthttp/`.
    Go,
    /// The system's nginx.
    Nginx,
    /// The system's h2o.
    H2o,
    /// The system's HAProxy.
    Haproxy,
    /// A path, or a name in `PATH`, from the command line.
    Given(&'static str),
}

impl Program {
    /// Whether it is a server from the system's packages, which takes a configuration file.
    pub fn is_packaged(self) -> bool {
        matches!(self, Self::Nginx | Self::H2o | Self::Haproxy)
    }

    pub fn path(self) -> Result<PathBuf> {
        match self {
            Self::Ours(name) => Ok(target_dir().join("release").join(name)),
            Self::Rivals => Ok(target_dir().join("release/rivals")),
            Self::Go => Ok(target_dir().join("release/fasthttp")),
            Self::Nginx => installed("nginx", "nginx (apt install nginx-light)", "nginx"),
            Self::H2o => installed("h2o", "h2o (apt install h2o)", "h2o"),
            Self::Haproxy => installed("haproxy", "HAProxy (apt install haproxy)", "haproxy"),
            Self::Given(path) => Ok(path.into()),
        }
    }
}

/// Builds what is out of date, once it is clear that nothing is missing.
///
/// Each package gets its own `cargo build`, so that a feature which zerohttp turns on in a shared
/// dependency neither changes nor rebuilds the rivals.
pub fn build(programs: &[Program]) -> Result<()> {
    for program in programs.iter().filter(|program| program.is_packaged()) {
        program.path()?;
    }
    if programs.contains(&Program::Go) {
        let mut go = Command::new(installed("go", "Go (https://go.dev/dl)", "fasthttp")?);
        go.args(["build", "-buildvcs=false", "-o"]).arg(Program::Go.path()?);
        run(go.current_dir(workspace().join("fasthttp")))?;
    }
    if programs.contains(&Program::Rivals) {
        run(&mut cargo_build("rivals"))?;
    }
    let ours = programs.iter().filter_map(|program| match program {
        Program::Ours(name) => Some(format!("--bin={name}")),
        _ => None,
    });
    let ours: BTreeSet<_> = ours.collect();
    if !ours.is_empty() {
        run(cargo_build("ours").args(ours))?;
    }
    Ok(())
}

/// The directory that Cargo built this program in.
pub fn target_dir() -> PathBuf {
    let exe = std::env::current_exe().ok();
    let above_profile = exe.as_deref().and_then(|exe| exe.ancestors().nth(2));
    above_profile.map_or_else(|| workspace().join("target"), Path::to_owned)
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn cargo_build(package: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--release", "--package", package, "--target-dir"]).arg(target_dir());
    cargo.current_dir(workspace());
    // `cargo run` sets these, and a build script that watches them would compile its C again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} failed").into()) }
}

/// Looks in `PATH`, then in `/usr/sbin`, which holds nginx and is often not in `PATH`.
fn installed(file: &str, package: &str, contender: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    directories.map(|directory| directory.join(file)).find(|path| path.is_file()).ok_or_else(|| {
        format!("{file} was not found: install {package}, or pass --without {contender}").into()
    })
}
