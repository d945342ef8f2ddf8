//! Running an ordinary command, which shares the shell's input and output and is lost with its stream.

use super::{Error, worker::Worker};
use tokio::io;

/// Returns the command's exit status.
pub async fn run(worker: &Worker, command: &[u8]) -> Result<u8, Error> {
    let stream = worker.exec(command, io::stdin()).await?;
    stream.finish(io::stdout()).await.map_err(|reason| worker.lost(reason))
}
