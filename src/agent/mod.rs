//! What runs in users' pods: [`install`] and [`wait`] in init containers, [`supervise`] around a program that restarts
//! with its group, [`launch`] around `mpirun` and [`shell`] under it.

pub mod barrier;
pub mod child;
pub mod install;
pub mod launch;
pub mod patience;
pub mod shell;
pub mod supervise;
pub mod token;
pub mod wait;
