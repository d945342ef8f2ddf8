//! `mpi`: the variables of the container that runs `mpirun`. They are the same as in an MPIJob.

use super::Target;
use crate::{inject::launcher, model::pod::env::Var};

/// Returns `None` for every container but the leader's main container.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    (target.member.is_launcher() && target.is_main).then(|| launcher::VARIABLES.to_vec())
}
