//! Everything that crosses between a pod's agent and the rest of Rollcall.
//!
//! | Direction | Carried by | Module |
//! |---|---|---|
//! | Admission to agent | The container's command line, environment and mounts | [`pod`], [`supervisor`], [`mpi`] |
//! | Admission to agent | A server's probes and `preStop` hook | [`serving`] |
//! | Controller to agent | The start barrier's ConfigMap | [`barrier`] |
//! | Agent to agent | A TCP connection to the head | [`protocol`] |
//! | Agent to controller | The first line of the container's termination message | [`termination`] |
//! | Agent to controller | The container's startup and readiness probes | [`supervisor::ProbeKind`] |
//! | Agent to `rollcall status` and `stacks` | The head's log, and a command in the head's container | [`stacks`] |
//!
//! Pods outlive an upgrade, so these formats only grow: a reader skips the fields and messages that it does not know.
//! Whatever comes from a pod is tenant input.

pub mod awaited;
pub mod barrier;
pub mod error_output;
pub mod mpi;
pub mod pod;
pub mod protocol;
pub mod serving;
pub mod stacks;
pub mod supervisor;
pub mod termination;
