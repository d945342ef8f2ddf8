//! The supported frameworks. Each module computes one container's environment variables from its pod's group
//! membership.

mod accelerate;
mod common;
mod jax;
mod mpi;
mod multislice;
mod ray;
mod sglang;
mod target;
mod torch;
mod vllm;

pub use target::Target;

use crate::model::{group::Framework, pod::env::Var};

/// The variables that hold an engine's flags. In a command, a reference to one is replaced with the flags.
pub const FLAG_VARIABLES: [&str; 4] = [accelerate::FLAGS, vllm::FLAGS, sglang::FLAGS, ray::FLAGS];

/// The container's variables for all the frameworks that the pod requests, in order.
pub fn variables(target: &Target<'_>) -> Vec<Var<'static>> {
    let of_framework = |framework: &Framework| match framework {
        Framework::Env => None,
        Framework::Torch => torch::variables(target),
        Framework::Accelerate => accelerate::variables(target),
        Framework::Jax => jax::variables(target),
        Framework::Multislice => multislice::variables(target),
        Framework::Mpi => mpi::variables(target),
        Framework::Ray => ray::variables(target),
        Framework::Vllm => vllm::variables(target),
        Framework::Sglang => sglang::variables(target),
    };
    if target.member.options.frameworks.is_empty() {
        return Vec::new();
    }
    let own = target.member.options.frameworks.iter().filter_map(of_framework);
    common::variables(target).into_iter().chain(own).flatten().collect()
}

/// The ports that the frameworks make the head listen on, where the container's command shows that it uses them.
pub fn head_ports(target: &Target<'_>) -> Vec<u16> {
    let container = target.container;
    let of_framework = |framework: &Framework| match framework {
        Framework::Torch => torch::head_port(target),
        Framework::Jax => container.variable("JAX_COORDINATOR_ADDRESS").is_none().then_some(jax::PORT),
        Framework::Ray => container.mentions(ray::FLAGS).then_some(ray::PORT),
        Framework::Sglang => container.mentions(sglang::FLAGS).then_some(sglang::PORT),
        Framework::Vllm => {
            let has_own_port = container.mentions("--master-port") || target.member.options.uses(Framework::Ray);
            (container.mentions(vllm::FLAGS) && !has_own_port).then_some(vllm::PORT)
        }
        Framework::Env | Framework::Accelerate | Framework::Multislice | Framework::Mpi => None,
    };
    target.member.options.frameworks.iter().filter_map(of_framework).collect()
}
