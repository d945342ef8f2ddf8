//! Reads a pod or a pod template, and builds a patch for it.
//!
//! A pod is read through a *view*: the few fields that Rollcall needs, borrowed from the JSON. Everything else is
//! skipped without being decoded, which keeps admission cheap and preserves fields that Rollcall does not know. In a
//! view, a list or map is an `Option` because a patch must know whether to create it.

pub mod affinity;
mod claim;
mod container;
mod containers;
pub mod env;
mod exit_rule;
pub mod mesh;
mod patch;
mod probe;
mod quantity;
mod resources;
pub mod shell;
mod toleration;
mod view;
mod volume;

pub use claim::Claim;
pub use container::{ContainerPath, ContainerRef};
pub use exit_rule::ExitRule;
pub use patch::{Patch, PatchBuilder};
pub use probe::Probe;
pub use quantity::Quantity;
pub use view::{DEFAULT_CONTAINER, Metadata, Pod, PodMeta, Spec};
pub use volume::Mount;
