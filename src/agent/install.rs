//! Delivering the static binary to the containers of the user's images.

use crate::inject::{barrier::AGENT_DIR, launcher::PRTERUN};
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
    let draft = Path::new(AGENT_DIR).join("rollcall.part");
    fs::copy(std::env::current_exe()?, &draft)?;
    fs::set_permissions(&draft, PermissionsExt::from_mode(0o755))?;
    fs::rename(draft, Path::new(AGENT_DIR).join("rollcall"))?;
    // The link may be there from an earlier init container.
    match symlink("rollcall", PRTERUN) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
