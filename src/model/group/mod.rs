//! The model of a group: the pods that work together, whatever kind of object created them.
//!
//! Admission, preview and the controllers all get host names, ranks and TPU slices from this module, so each is
//! computed in one place. The module knows no workload's labels: each adapter in `kinds` converts its own pods into a
//! [`Member`].

pub mod agreement;
mod hosts;
pub mod keys;
mod layout;
mod member;
mod options;
mod parts;
mod wait_for;

pub use hosts::{Hosts, Numbering};
pub use layout::{Division, Layout, Subgroups};
pub use member::{Group, Member};
pub use options::{Framework, Options, Ranks, Restart, parse_count};
pub use parts::{Part, Parts};
pub use wait_for::WaitFor;

/// The maximum size of a job that has host files. The files of a larger job would not fit in a ConfigMap.
pub const MAX_HOSTS: u32 = 4096;
