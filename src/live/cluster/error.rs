//! Errors of requests to the API server.

use std::time::Duration;

/// A request that has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("{0}")]
    TooLarge(String),
}

impl Error {
    /// Whether a retry can be expected to succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Refused { code: 404 | 409 | 429 | 503 | 504, .. } | Self::Unreachable(_))
    }

    /// The HTTP status code, if the API server returned an error status.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message.trim().to_owned() },
            error => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                Self::Unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
            }
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The decoder's message is not used, because it can quote the response.
        Self::Unreachable(format!("the response is not valid at byte {}", error.column()))
    }
}

/// Applies a timeout to `request`. kube sets none, so a network that drops packets would block a request forever.
pub async fn within<T, E: Into<Error>>(
    limit: Duration,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    match tokio::time::timeout(limit, request).await {
        Ok(answer) => answer.map_err(Into::into),
        Err(_) => Err(Error::Unreachable(format!("the request timed out after {} s", limit.as_secs()))),
    }
}
