//! The init container: it delivers the binary, and holds the launcher back until its workers run.
//!
//! It uses no network, which a service mesh may not have opened yet. It never gives up, because
//! upstream recreates a whole group whose init container fails.

use crate::launcher::{AGENT_DIR, CONFIG_DIR, READY_KEY, WAITING_KEY};
use std::{fs, io, os::unix::fs::PermissionsExt, path::Path, time::Duration};

pub async fn run(uid: &str) {
    persist(|| deliver().map_err(|error| format!("cannot copy the agent to {AGENT_DIR}: {error}"))).await;
    let read = |key: &str| fs::read_to_string(Path::new(CONFIG_DIR).join(key));
    let reason =
        || read(WAITING_KEY).unwrap_or_else(|_| "waiting for Rollcall's controller to see this pod".to_owned());
    // A predecessor with this pod's name may have left its own UID there.
    persist(|| if read(READY_KEY).is_ok_and(|ready| ready == uid) { Ok(()) } else { Err(reason()) }).await;
    eprintln!("every worker is running");
}

fn deliver() -> io::Result<()> {
    let (draft, target) = (Path::new(AGENT_DIR).join("rollcall.part"), Path::new(AGENT_DIR).join("rollcall"));
    fs::copy(std::env::current_exe()?, &draft)?;
    fs::set_permissions(&draft, PermissionsExt::from_mode(0o755))?;
    fs::rename(draft, target)
}

/// Tries until it succeeds, and logs each new reason why not.
async fn persist(attempt: impl Fn() -> Result<(), String>) {
    let mut logged = String::new();
    while let Err(reason) = attempt() {
        if reason != logged {
            eprintln!("{reason}");
            logged = reason;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
