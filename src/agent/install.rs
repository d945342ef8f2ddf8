//! The init container: it delivers the binary, and holds the launcher back until its workers run.
//!
//! It uses no network, which a service mesh may not have opened yet. It never gives up, because
//! upstream recreates a whole group whose init container fails.

use crate::launcher::{AGENT_DIR, CONFIG_DIR, READY_KEY, WAITING_KEY};
use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, time::Duration};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Returns once the binary is in place and the host files let the leader or MPIJob with this UID start.
pub async fn run(uid: &str) {
    retry(|| copy_binary().map_err(|error| format!("cannot copy the agent to {AGENT_DIR}: {error}"))).await;
    retry(|| check_ready(uid)).await;
    eprintln!("every worker is running");
}

fn copy_binary() -> io::Result<()> {
    let draft = Path::new(AGENT_DIR).join("rollcall.part");
    fs::copy(std::env::current_exe()?, &draft)?;
    fs::set_permissions(&draft, PermissionsExt::from_mode(0o755))?;
    fs::rename(draft, Path::new(AGENT_DIR).join("rollcall"))
}

/// The error is what the launcher is waiting for.
fn check_ready(uid: &str) -> Result<(), String> {
    let read = |key: &str| fs::read_to_string(Path::new(CONFIG_DIR).join(key));
    // A predecessor with this pod's name may have left its own UID there.
    if read(READY_KEY).is_ok_and(|ready| ready == uid) {
        return Ok(());
    }
    Err(read(WAITING_KEY).unwrap_or_else(|_| "waiting for Rollcall's controller to see this pod".to_owned()))
}

/// Tries until it succeeds, and logs each new reason why not.
async fn retry(attempt: impl Fn() -> Result<(), String>) {
    let mut logged = String::new();
    while let Err(reason) = attempt() {
        if reason != logged {
            eprintln!("{reason}");
            logged = reason;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
