//! What runs inside a launcher pod.

pub mod install;
pub mod shell;
