//! The names under which admission gives the agent what it needs.

use std::num::NonZeroU16;

/// The init container that waits at the start barrier, and whose log says what it is waiting for.
pub const AGENT_CONTAINER: &str = "rollcall-agent";
/// The directory with the agent's binary, in containers that run the user's image. Like [`BARRIER_DIR`], it is
/// outside every directory at which users mount volumes, because no mount point can be made in a read-only volume.
pub const AGENT_DIR: &str = "/.rollcall/agent";
/// [`AGENT_DIR`] in the MPI launchers of release 0.2 and before, whose pods and Jobs outlive an upgrade.
pub const EARLIER_AGENT_DIR: &str = "/opt/rollcall";
/// The directory with the start barrier's files. An MPI launcher also has a barrier among its host files.
pub const BARRIER_DIR: &str = "/.rollcall/barrier";

/// The pod's UID, for the supervisor. The user's program does not inherit this variable.
pub const UID_VARIABLE: &str = "ROLLCALL_POD_UID";
/// The pod's IPs, separated by commas. The user's program does not inherit this variable.
pub const OWN_IPS_VARIABLE: &str = "ROLLCALL_OWN_IPS";
/// The UID that an init container waits to find in the start barrier.
pub const AWAITED_UID_VARIABLE: &str = "ROLLCALL_AWAIT_UID";
/// The number of the current attempt, counted from 0, for the user's program.
pub const ATTEMPT_VARIABLE: &str = "ROLLCALL_ATTEMPT";
/// The user's choice of the port on which the head's agent listens.
pub const PORT_VARIABLE: &str = "ROLLCALL_PORT";
pub const DEFAULT_PORT: NonZeroU16 = NonZeroU16::new(29499).unwrap();

/// The path of the agent's binary.
pub fn agent_binary() -> String {
    format!("{AGENT_DIR}/rollcall")
}
