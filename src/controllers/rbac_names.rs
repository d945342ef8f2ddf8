//! Decides, by name, which root a launcher's Role or RoleBinding can belong to.

use crate::{
    inject::launcher,
    live::cache::{Kind, Owner},
};

/// Whether `name` is the name of a launcher's Role and RoleBinding, and belongs to `root` if a root is given.
pub fn is_launcher_name(name: &str, root: Option<&Owner>) -> bool {
    launcher::job_of(name).is_some_and(|job| root.is_none_or(|root| root.name == job || leads(root, job)))
}

/// Whether `root` leads `job`, for the two kinds of root whose name differs from their job's name.
fn leads(root: &Owner, job: &str) -> bool {
    let after = |prefix: &str| root.name.strip_prefix(prefix)?.strip_prefix('-');
    if root.has_kind(Kind::JOB) {
        // The first Job of a JobSet is `<job>-<replicated job>-0`.
        after(job).is_some_and(|rest| rest.ends_with("-0"))
    } else {
        // With `groupIdentity: Hash` the group is `<lws>-<key>`, and its leader is `<lws>-<revision>-<suffix>`.
        let rest = job.rsplit_once('-').and_then(|(lws, _key)| after(lws));
        root.has_kind(Kind::POD) && rest.is_some_and(|rest| rest.split('-').count() == 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{controllers::testing::*, kinds::mpijob};

    fn is_named_for(job: &str, kind: Kind, root: &str) -> bool {
        let role = object(Kind::ROLE, &launcher::name(job)).owned_by(&object(kind, root)).cached();
        is_launcher_name(&role.key.name, role.owner.as_ref())
    }

    #[test]
    fn each_kind_of_root_matches_and_a_shared_prefix_does_not() {
        assert!(is_named_for("team-a", mpijob::KIND, "team-a"));
        assert!(is_named_for("team-a", Kind::JOB, "team-a-workers-0"));
        assert!(is_named_for("team-chat-0", Kind::POD, "team-chat-0"));
        assert!(is_named_for("team-chat-abcd1234", Kind::POD, "team-chat-5f7d9c-x2x4z"));

        assert!(!is_named_for("team-a", mpijob::KIND, "team-b"));
        assert!(!is_named_for("team-a", mpijob::KIND, "team-a-workers-0"));
        assert!(!is_named_for("team-a", Kind::JOB, "team-b-workers-0"));
        assert!(!is_named_for("team-chat-0", Kind::POD, "team-chat-1"));
        assert!(is_launcher_name("j-launcher", None) && !is_launcher_name("a-copy", None));
    }
}
