//! MPIJob: a launcher that runs `mpirun` once, across a number of workers.

mod live;
mod pods;
mod rules;
mod types;

pub use live::{KIND, MPI_JOBS};
pub use pods::{JOB_LABEL, JOB_UID_LABEL, ROLE_LABEL, Role};
pub use types::{CleanPodPolicy, MPIJob, RunStatus, WorkerLoss};
