//! Runs an ordinary command in a worker. The command uses the remote shell's stdin and stdout, and fails if its exec
//! stream disconnects.

use super::{Error, worker::Worker};
use tokio::io;

/// Returns the command's exit status.
pub async fn run(worker: &Worker, command: &[u8]) -> Result<u8, Error> {
    let stream = worker.exec(command, io::stdin()).await?;
    stream.finish(io::stdout()).await.map_err(|reason| worker.lost(reason))
}
