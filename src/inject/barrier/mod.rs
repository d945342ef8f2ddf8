//! Holding a pod back until others are there. An MPI launcher waits for its workers in this way, and any pod for
//! what its `wait-for` names.
//!
//! A *barrier* is a few files in a ConfigMap, which a controller writes and the *agent*, an init container, reads. It lets
//! pods through by their UID, so a barrier that was left open for a predecessor releases nobody. The pod needs no token.

mod containers;

pub use containers::{AGENT_CONTAINER, Agent, Peers, is_own};

use crate::{base::objects::StringMap, model::pod::Mount};

/// Where the agent's binary is, for containers of the user's images.
pub const AGENT_DIR: &str = "/opt/rollcall";
/// Where the agent finds the barrier of `wait-for`. A launcher's is among its host files.
pub const MOUNT: Mount = Mount { name: "rollcall-wait", path: "/etc/rollcall-wait" };

/// The file with the UIDs that may pass, one on each line.
pub const READY_KEY: &str = "ready";
/// The file that says what the others are waiting for.
pub const WAITING_KEY: &str = "waiting";
/// The file with the IPs of the head's current pod, one on each line. It is absent while there are none.
pub const HEAD_KEY: &str = "head";
/// The file with the head's DNS name. Admission sees one template, which need not say which member the head is.
pub const HEAD_ADDRESS_KEY: &str = "head-address";
/// What [`HEAD_KEY`] holds once the head has finished, and will have no address again.
pub const HEAD_FINISHED: &str = "finished";
/// Under `restart: group`, the file with a line for each index: the UID of its current pod, if it has one.
pub const MEMBERS_KEY: &str = "members";

/// The pod's IPs, for the agent.
pub const OWN_IPS_VARIABLE: &str = "ROLLCALL_OWN_IPS";

/// What a pod is waiting for while no barrier knows of it.
pub const NOT_SEEN: &str = "waiting for Rollcall's controller to see this pod";

/// The name of the ConfigMap with a group's barrier for `wait-for`.
pub fn config_name(job: &str) -> String {
    format!("{job}-wait")
}

/// What a barrier says.
#[derive(Default)]
pub struct Barrier<'a> {
    /// The UIDs that may pass.
    pub ready: Vec<&'a str>,
    /// What any others are waiting for.
    pub waiting: Option<String>,
    /// The lines of [`HEAD_KEY`].
    pub head: Vec<&'a str>,
    pub head_address: Option<&'a str>,
    /// The lines of [`MEMBERS_KEY`].
    pub members: Vec<&'a str>,
}

impl Barrier<'_> {
    /// The files. One that would be empty is left out.
    pub fn files(&self) -> StringMap {
        let files = [
            (READY_KEY, self.ready.join("\n")),
            (WAITING_KEY, self.waiting.clone().unwrap_or_default()),
            (HEAD_KEY, self.head.join("\n")),
            (MEMBERS_KEY, self.members.join("\n")),
            (HEAD_ADDRESS_KEY, self.head_address.unwrap_or_default().to_owned()),
        ];
        files.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name.to_owned(), text)).collect()
    }
}
