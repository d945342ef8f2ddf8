//! The remote shell: what `mpirun` calls in place of `ssh`.

use crate::pod::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::{
    Api, Client, Config,
    api::{ApiResource, AttachParams, DynamicObject},
};
use serde::Deserialize;
use std::{os::unix::process::CommandExt, process::Command, time::Duration};
use tokio::io::{self, AsyncRead, AsyncWrite, AsyncWriteExt};

/// The options of ssh that are followed by a value.
const TAKES_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected [OPTION]... HOST COMMAND...")]
    Usage,
    #[error("cannot run sh: {0}")]
    Local(std::io::Error),
    #[error("cannot find the API server from this pod: {0}")]
    Config(#[from] kube::config::InClusterError),
    #[error("cannot exec in pod {pod}: {source}")]
    Refused { pod: String, source: Box<kube::Error> },
    #[error("the command in pod {pod} has no exit status: {reason}")]
    Lost { pod: String, reason: String },
}

/// Runs the command and returns its exit status.
pub async fn run(job: &str, args: &[String]) -> Result<u8, Error> {
    let (pod, command) = parse(args).ok_or(Error::Usage)?;
    // A leader with a rank is among its own hosts, and needs no grant to reach itself.
    if pod == job {
        return Err(Error::Local(Command::new("sh").args(["-c", &command]).exec()));
    }
    let refused = |source: kube::Error| Error::Refused { pod: pod.to_owned(), source: source.into() };
    let client = Client::try_from(Config::incluster()?).map_err(refused)?;
    let container = default_container(&client, pod).await.map_err(refused)?;

    let params = AttachParams { container, ..AttachParams::default().stdin(true).max_stdout_buf_size(32 << 10) };
    let pods = Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(client);
    // kube pings the stream each minute, which keeps an idle one open.
    let mut process = pods.exec(pod, ["sh", "-c", &command], &params).await.map_err(refused)?;
    if let Some(mut stdin) = process.stdin() {
        tokio::spawn(async move {
            let _ = io::copy(&mut io::stdin(), &mut stdin).await;
            stdin.shutdown().await
        });
    }
    tokio::join!(forward(process.stdout(), io::stdout()), forward(process.stderr(), io::stderr()));

    let lost = |reason: String| Error::Lost { pod: pod.to_owned(), reason };
    match futures::future::OptionFuture::from(process.take_status()).await.flatten() {
        Some(status) => exit_status(&status).ok_or_else(|| lost(status.message.unwrap_or_default())),
        None => {
            Err(lost(process.join().await.map_or_else(|error| error.to_string(), |()| "the stream ended".to_owned())))
        }
    }
}

/// The pod and the command, from arguments meant for ssh.
fn parse(mut args: &[String]) -> Option<(&str, String)> {
    while let Some(letters) = args.first()?.strip_prefix('-') {
        let value_follows =
            letters.find(|letter| TAKES_VALUE.contains(letter)).is_some_and(|at| at + 1 == letters.len());
        args = args.get(1 + usize::from(value_follows)..)?;
    }
    let (host, command) = args.split_first().filter(|(_, command)| !command.is_empty())?;
    Some((host.rsplit('@').next()?.split('.').next()?, command.join(" ")))
}

/// The API server wants a container's name once a pod has two, and does not choose one itself.
async fn default_container(client: &Client, pod: &str) -> kube::Result<Option<String>> {
    let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
    let pods = Api::<DynamicObject>::default_namespaced_with(client.clone(), &resource);
    let mut found = pods.get(pod).await;
    // A new grant takes a moment to reach every API server.
    for _ in 0..5 {
        if matches!(&found, Err(kube::Error::Api(status)) if status.is_forbidden()) {
            tokio::time::sleep(Duration::from_millis(500)).await;
            found = pods.get(pod).await;
        }
    }
    let found = serde_json::to_value(found?).map_err(kube::Error::SerdeError)?;
    let view = Pod::deserialize(&found).map_err(kube::Error::SerdeError)?;
    Ok(view.default_container().map(|container| container.name().to_owned()))
}

async fn forward(from: Option<impl AsyncRead + Unpin>, mut to: impl AsyncWrite + Unpin) {
    // When nobody reads our output any more, the command must still be able to end.
    if let Some(mut from) = from
        && io::copy(&mut from, &mut to).await.is_err()
    {
        let _ = io::copy(&mut from, &mut io::sink()).await;
    }
}

fn exit_status(status: &Status) -> Option<u8> {
    if status.status.as_deref() == Some("Success") {
        return Some(0);
    }
    let mut causes = status.details.iter().flat_map(|details| &details.causes).flatten();
    causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"))?.message.as_ref()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_before_the_host_are_skipped_with_their_values() {
        let parsed = |line: &str| {
            parse(&line.split(' ').map(String::from).collect::<Vec<_>>())
                .map(|(pod, command)| format!("{pod}: {command}"))
        };
        for line in ["w-0 ls -l", "-x w-0 ls -l", "-o A=b -xp 22 -p22 -- me@w-0.w.default ls -l"] {
            assert_eq!(parsed(line).unwrap(), "w-0: ls -l");
        }
        assert_eq!([parsed("-x"), parsed("-p"), parsed("w-0")], [None, None, None]);
    }
}
