//! A member's way to the head.
//!
//! It goes by the head's name, and only while that leads to one pod. So a member that has joined has also seen what
//! its program needs: that the name leads to the head's current pod.

use super::{
    dns,
    link::{Hello, Link, Side, Welcome},
};
use crate::{
    agent::{supervise::config::Config, wait},
    inject::supervisor::PORT_VARIABLE,
};
use std::{net::IpAddr, time::Duration};
use tokio::{net::TcpStream, time::timeout};

/// For a connection and its welcome together.
const PATIENCE: Duration = Duration::from_secs(5);

/// A connection to the head that has this IP.
pub struct Joined {
    pub link: Link,
    pub head: IpAddr,
}

/// Checks the rest of what `wait-for: group` waits for: the barrier, and then the member's own name. At a closed barrier
/// no name is asked for, since a resolver would remember that it does not exist.
pub async fn arrive(config: &Config) -> Result<(), String> {
    config.barrier().pass(&config.uid)?;
    let found = look_up(&config.own_address, config).await;
    wait::leads_only_to(&config.own_address, &found, &config.own_ips)
}

/// Tries once, and says what it waits for if that fails. `life` differs between the lives of the pod's main container.
pub async fn join(config: &Config, life: u64) -> Result<Joined, String> {
    let Config { head_address, port, .. } = config;
    let head = match look_up(head_address, config).await.as_slice() {
        [] => return Err(format!("waiting for the head, {head_address}, to resolve")),
        [only] => *only,
        [..] => return Err(format!("waiting for {head_address} to lead only to its current pod")),
    };
    let cause = match timeout(PATIENCE, greet(head, config, life)).await {
        Ok(Ok(link)) => return Ok(Joined { link, head }),
        Ok(Err(cause)) => cause,
        Err(_) => "no answer, as when its node is lost or a NetworkPolicy closes the port".to_owned(),
    };
    Err(format!("waiting for the head, {head_address}, on port {port}: {cause}"))
}

/// The IPs of `name`, in the first of the pod's families that has any.
async fn look_up(name: &str, config: &Config) -> Vec<IpAddr> {
    for family in &config.own_ips {
        let found = dns::resolve(name, *family).await;
        if !found.is_empty() {
            return found;
        }
    }
    Vec::new()
}

async fn greet(head: IpAddr, config: &Config, life: u64) -> Result<Link, String> {
    let Config { index, uid, port, .. } = config;
    let stream = TcpStream::connect((head, port.get())).await;
    let mut link = stream.and_then(Link::new).map_err(|error| error.kind().to_string())?;
    let hello = Hello { index: *index, life, proof: Side::Member.proof(uid, head) };
    let is_sent = link.outgoing.send(&hello).await.is_ok();
    match link.incoming.expect::<Welcome>().await {
        Some(welcome) if is_sent && Side::Head.is_proven(uid, head, &welcome.proof) => Ok(link),
        _ => Err(format!(
            "it has not let this pod in. It waits for its barrier to list the pod and for an older one to leave, or \
             another program has the port: {PORT_VARIABLE} changes that"
        )),
    }
}
