//! Copying the static binary into a volume, for the containers that run the user's image.

use crate::contract::{
    mpi::PRTERUN,
    pod::{AGENT_DIR, agent_binary},
};
use std::{
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

/// Returns once the binary is in place, under its own name and as [`PRTERUN`].
pub fn run() -> io::Result<()> {
    copy_binary().map_err(|error| io::Error::other(format!("cannot copy the agent to {AGENT_DIR}: {error}")))
}

fn copy_binary() -> io::Result<()> {
    let (source, target) = (std::env::current_exe()?, agent_binary());
    if source == Path::new(&target) {
        return Ok(());
    }
    let partial = format!("{target}.part");
    fs::copy(source, &partial)?;
    fs::set_permissions(&partial, PermissionsExt::from_mode(0o755))?;
    fs::rename(partial, target)?;
    // The link exists already if this container has been restarted.
    match symlink("rollcall", PRTERUN) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
