//! What runs inside a user's pod: [`install`] and [`wait`] in its init containers, and [`shell`] under `mpirun`.

pub mod install;
pub mod shell;
pub mod wait;
