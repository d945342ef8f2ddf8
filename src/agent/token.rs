//! Checking that an MPI launcher's ServiceAccount token is still valid.

use crate::live::cluster::{self, Error};
use kube::{Client, Config};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A token becomes invalid when its ServiceAccount is deleted, even if another ServiceAccount takes the same name.
/// The kubelet can take up to an hour to renew it.
#[derive(Debug, thiserror::Error)]
#[error(
    "the API server refuses this pod's token, because its ServiceAccount was deleted or replaced: \
     delete this pod to get a new token"
)]
pub struct InvalidToken;

/// Fails only if the API server rejects the token. The remote shell reports any other error that persists.
pub async fn check() -> Result<(), InvalidToken> {
    let Some(client) = Config::incluster().ok().and_then(|config| Client::try_from(config).ok()) else { return Ok(()) };
    match cluster::within(TIMEOUT, client.apiserver_version()).await {
        Err(Error::Refused { code: 401, .. }) => Err(InvalidToken),
        _ => Ok(()),
    }
}
