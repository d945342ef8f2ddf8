//! What runs inside a launcher pod: [`install`] in its init container, and [`shell`] under `mpirun`.

pub mod install;
pub mod shell;
