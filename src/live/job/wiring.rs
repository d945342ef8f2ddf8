//! Detects pods that ask for Rollcall but have missed admission, as when Rollcall was not installed.

use super::{
    cause::{Cause, Reason},
    group::LiveGroup,
    member::LiveMember,
};
use crate::{
    live::cache::Kind,
    model::group::{Framework, Options, WaitFor, keys},
};

impl LiveGroup {
    /// The cause to report if a member's annotations have had no effect.
    pub(super) fn unwired_member(&self) -> Option<Cause> {
        let member = self.members.iter().find(|member| member.has_missed_admission())?;
        let name = &member.entry.name;
        let message = format!(
            "{name} was created without Rollcall's admission webhook, so its {} annotations have no effect: check that \
             Rollcall is installed and serves this namespace, then delete the job and create it again",
            keys::PREFIX
        );
        Some(Cause::of_member(Reason::NotWired, name, message))
    }
}

impl LiveMember {
    fn has_missed_admission(&self) -> bool {
        // An MPIJob's pods are complete when they are created, and need no admission.
        let object = self.found.as_ref().filter(|found| !found.is_managed && !found.is_deleting);
        let Some(pod) = object.and_then(|object| object.pod()).filter(|pod| !pod.is_wired) else { return false };
        if self.owner.as_ref().is_some_and(|owner| owner.key.kind == Kind::JOB) {
            return pod.annotations.iter().any(|(key, _)| keys::opts_in(key));
        }
        // No release has marked every pod of a LeaderWorkerSet, so only a missing variable or volume is evidence.
        let (options, index) = (Options::of(&pod.annotations), self.entry.index);
        let gets_variables = !options.frameworks.is_empty() && index >= options.ranks.head();
        let uses_frameworks = if options.uses(Framework::Mpi) { index == 0 } else { gets_variables };
        uses_frameworks || options.files.is_some() || options.wait_at(index) != WaitFor::None
    }
}
