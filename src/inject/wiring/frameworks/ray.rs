//! `ray`: the flags of `ray symmetric-run`, which starts the Ray head in the pod that has the given address, and a
//! worker in every other pod.

use super::Target;
use crate::{
    contract::serving::{RAY_FLAGS, RAY_HEAD_FLAG},
    model::pod::env::{Var, var},
};

pub const FLAGS: &str = RAY_FLAGS;
pub const PORT: u16 = 6379;

/// Returns `None` for a pod without a rank.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    target.member.rank()?;
    Some(vec![
        var(FLAGS, format!("{RAY_HEAD_FLAG} {}:{PORT} --min-nodes {}", target.head, target.member.ranks().len())),
        // Ray's default of 30 s is too short for a head that starts slowly, or a worker that is replaced.
        var("RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT", "3600"),
    ])
}
