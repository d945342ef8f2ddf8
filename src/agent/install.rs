//! Copying the static binary into a volume, for the containers that run the user's image.

use crate::contract::{
    mpi::PRTERUN,
    pod::{AGENT_DIR, EARLIER_AGENT_DIR, agent_binary},
};
use std::{
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

/// Returns once the binary is in place, under its own name and as [`PRTERUN`].
pub fn run() -> io::Result<()> {
    // A launcher Job of an earlier release runs this binary if its image tag has been moved.
    let dir = [AGENT_DIR, EARLIER_AGENT_DIR].into_iter().find(|dir| Path::new(dir).is_dir()).unwrap_or(AGENT_DIR);
    copy_binary(dir).map_err(|error| io::Error::other(format!("cannot copy the agent to {dir}: {error}")))
}

fn copy_binary(dir: &str) -> io::Result<()> {
    let (source, target) = (std::env::current_exe()?, agent_binary().replace(AGENT_DIR, dir));
    if source == Path::new(&target) {
        return Ok(());
    }
    let partial = format!("{target}.part");
    fs::copy(source, &partial)?;
    fs::set_permissions(&partial, PermissionsExt::from_mode(0o755))?;
    fs::rename(partial, target)?;
    // The link exists already if this container has been restarted.
    match symlink("rollcall", PRTERUN.replace(AGENT_DIR, dir)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
