//! Runs commands in a worker pod through the API server's `pods/exec` subresource.

use super::{Error, script};
use crate::model::pod::Pod as PodView;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Status};
use kube::{
    Api, Client, Config,
    api::{ApiResource, AttachParams, AttachedProcess, DynamicObject},
};
use serde::Deserialize;
use std::time::Duration;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// A new Role or RoleBinding takes a moment to reach every API server, so a Forbidden response is retried this many
/// times.
const FORBIDDEN_RETRIES: u32 = 5;
const FORBIDDEN_RETRY_INTERVAL: Duration = Duration::from_millis(500);
const STDOUT_BUFFER: usize = 32 << 10;

/// The container of a worker in which commands run.
pub struct Worker {
    client: Client,
    pub pod: String,
    container: Option<String>,
}

impl Worker {
    /// Looks the pod up in the launcher's own namespace.
    pub async fn find(pod: &str) -> Result<Self, Error> {
        let client = Client::try_from(Config::incluster()?).map_err(|source| exec_error(pod, source))?;
        let mut worker = Self { client, pod: pod.to_owned(), container: None };
        worker.container = worker.default_container().await.map_err(|source| exec_error(pod, source))?;
        Ok(worker)
    }

    /// Returns the name of the pod's default container. The API server requires a name if a pod has several containers,
    /// and does not choose one itself.
    async fn default_container(&self) -> kube::Result<Option<String>> {
        let mut found = self.get().await;
        for _ in 0..FORBIDDEN_RETRIES {
            if !matches!(&found, Err(kube::Error::Api(status)) if status.is_forbidden()) {
                break;
            }
            tokio::time::sleep(FORBIDDEN_RETRY_INTERVAL).await;
            found = self.get().await;
        }
        let json = serde_json::to_value(found?).map_err(kube::Error::SerdeError)?;
        let view = PodView::deserialize(&json).map_err(kube::Error::SerdeError)?;
        Ok(view.default_container().map(|container| container.name().to_owned()))
    }

    async fn get(&self) -> kube::Result<DynamicObject> {
        let resource = ApiResource::erase::<Pod>(&());
        Api::default_namespaced_with(self.client.clone(), &resource).get(&self.pod).await
    }

    /// Whether the API server reports that the pod does not exist, or that the launcher is forbidden to read it.
    pub async fn is_inaccessible(&self) -> bool {
        matches!(self.get().await, Err(kube::Error::Api(status)) if status.is_forbidden() || status.is_not_found())
    }

    /// Opens a stream on which `script` runs, with `input` as its standard input.
    pub async fn exec(&self, script: &[u8], input: impl AsyncRead + Send + Unpin + 'static) -> Result<Stream, Error> {
        let params = AttachParams::default().stdin(true).max_stdout_buf_size(STDOUT_BUFFER);
        let params = AttachParams { container: self.container.clone(), ..params };
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        let opened = pods.exec(&self.pod, ["sh", "-c", script::LOADER], &params).await;
        let mut process = opened.map_err(|source| exec_error(&self.pod, source))?;

        let mut input = std::io::Cursor::new(script::encode(script)).chain(input);
        let stdin = process.stdin();
        // Send from a separate task, because a write to a closed stream blocks forever.
        let sender = tokio::spawn(async move {
            if let Some(mut stdin) = stdin {
                let _ = io::copy(&mut input, &mut stdin).await;
                let _ = stdin.shutdown().await;
            }
        });
        Ok(Stream { process, _sender: tokio_util::task::AbortOnDropHandle::new(sender) })
    }

    /// The error for a command in this worker whose exit status will never be known.
    pub fn lost(&self, reason: impl Into<String>) -> Error {
        Error::Lost { pod: self.pod.clone(), reason: reason.into() }
    }
}

fn exec_error(pod: &str, source: kube::Error) -> Error {
    Error::Exec { pod: pod.to_owned(), source: source.into() }
}

/// An open exec stream. kube pings it every minute, which keeps a load balancer from closing it as idle.
pub struct Stream {
    process: AttachedProcess,
    _sender: tokio_util::task::AbortOnDropHandle<()>,
}

impl Stream {
    /// Copies the script's stdout to `stdout`, and its stderr to this process's stderr, until the stream closes.
    /// Returns the script's exit status, or the reason why it is unknown.
    pub async fn finish(mut self, stdout: impl AsyncWrite + Unpin) -> Result<u8, String> {
        tokio::join!(forward(self.process.stdout(), stdout), forward(self.process.stderr(), io::stderr()));
        if let Some(status) = self.process.take_status()
            && let Some(status) = status.await
        {
            return exit_status(&status).ok_or_else(|| status.message.unwrap_or_default());
        }
        match self.process.join().await {
            Ok(()) => Err("the exec stream was closed".to_owned()),
            Err(error) => Err(error.to_string()),
        }
    }
}

async fn forward(from: Option<impl AsyncRead + Unpin>, mut to: impl AsyncWrite + Unpin) {
    let Some(mut from) = from else { return };
    if io::copy(&mut from, &mut to).await.is_err() {
        // The destination is closed. Keep draining the output so that the script does not block.
        let _ = io::copy(&mut from, &mut io::sink()).await;
    }
}

fn exit_status(status: &Status) -> Option<u8> {
    if status.status.as_deref() == Some("Success") {
        return Some(0);
    }
    let causes = status.details.as_ref()?.causes.as_ref()?;
    let exit = causes.iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"))?;
    exit.message.as_ref()?.parse().ok()
}
