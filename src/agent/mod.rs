//! The code that runs in users' pods: [`install`] and [`barrier`] in init containers, [`supervise`] around a program
//! that restarts with its group, [`launch`] around `mpirun`, and [`shell`] under it.

pub mod barrier;
pub mod child;
pub mod install;
pub mod launch;
pub mod shell;
pub mod supervise;
pub mod token;
