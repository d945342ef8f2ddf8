//! Reading and editing a pod, or a pod template, as JSON.

pub mod env;
mod patch;
mod quantity;
mod view;
mod volume;

pub use patch::Patch;
pub use quantity::Quantity;
pub use view::{Container, Metadata, Pod, Slot, Spec, Term, Text};
pub use volume::Volume;
