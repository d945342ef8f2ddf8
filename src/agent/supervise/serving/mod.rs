//! What the agent does for a server: it runs the container's own probes and `preStop` hook, so that they agree with the
//! state of the group.

pub mod check;
mod handler;
mod http;
pub mod pre_stop;
