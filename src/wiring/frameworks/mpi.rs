//! `mpi`: the variables of the container that runs `mpirun`. They are the same as in an MPIJob.

use super::{Injection, NewPod, Recipients};
use crate::launcher;

/// Only the leader gets any.
pub fn variables(pod: &NewPod<'_>) -> Option<Injection> {
    if !pod.member.is_launcher() {
        return None;
    }
    let container = pod.spec.default_container(pod.annotations)?;
    Some(Injection { recipients: Recipients::Only(container.path), variables: launcher::VARIABLES.to_vec() })
}
