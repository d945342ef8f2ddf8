//! The frameworks. Each is one file that turns a member into variables.

mod jax;
mod mpi;
mod multislice;
mod torch;

use super::NewPod;
use crate::{
    group::Framework,
    launcher::AGENT_CONTAINER,
    pod::{ContainerPath, ContainerRef, env::Var},
};

/// What one framework gives a pod.
pub struct Injection {
    pub recipients: Recipients,
    pub variables: Vec<Var<'static>>,
}

/// The containers that get a framework's variables.
pub enum Recipients {
    /// Every container but Rollcall's own.
    All,
    WithTpus,
    Only(ContainerPath),
}

/// What each framework that the pod asks for gives it, in order.
pub fn variables(pod: &NewPod<'_>) -> Vec<Injection> {
    let of_framework = |framework: &Framework| match framework {
        Framework::Torch => torch::variables(pod),
        Framework::Jax => jax::variables(pod),
        Framework::Multislice => multislice::variables(pod),
        Framework::Mpi => mpi::variables(pod),
    };
    pod.member.options.frameworks.iter().filter_map(of_framework).collect()
}

impl Recipients {
    pub fn include(&self, container: ContainerRef<'_>) -> bool {
        match self {
            Self::All => container.name() != AGENT_CONTAINER,
            Self::WithTpus => container.wants_tpus(),
            Self::Only(path) => container.path == *path,
        }
    }
}
