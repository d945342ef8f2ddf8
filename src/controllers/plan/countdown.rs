//! Decides which changes of a large job can be reconciled after a delay.
//!
//! A reconcile visits every member, and may write files that list them all. With one reconcile for each change of a
//! pod, the cost of starting a job would be quadratic in its size. So a plan records how many members have not reached
//! each *stage*, and the engine counts down as their pods change. The job is reconciled immediately when the last
//! member reaches a stage, and when the first falls back from one. Any other change is delayed by a time that grows
//! with the job's size.

use crate::live::{
    cache::{Kind, Object, PodSummary},
    job::LiveMember,
};
use std::{collections::HashSet, time::Duration};

/// In a job of up to this many members, no change is delayed.
const SMALL_JOB_SIZE: usize = 64;
const DELAY_PER_MEMBER: Duration = Duration::from_millis(10);
/// The leader and the head are among the first members. Their changes are never delayed, because other pods wait for
/// them individually.
const KEY_MEMBERS: usize = 2;
const STAGES: usize = 5;
/// The index of the stage that opens the start barrier, in [`stages`].
const PRESENT: usize = 2;

/// How long progress may go unreconciled in a job with this many members.
pub fn progress_delay(members: usize) -> Duration {
    if members <= SMALL_JOB_SIZE {
        Duration::ZERO
    } else {
        DELAY_PER_MEMBER.saturating_mul(members.try_into().unwrap_or(u32::MAX))
    }
}

/// Whether `pod` exists, has an IP, is present, runs, and is ready.
fn stages(pod: Option<&Object>) -> [bool; STAGES] {
    let live = pod.and_then(Object::live_pod);
    let has_succeeded = pod.and_then(Object::pod).is_some_and(|pod| pod.has_succeeded);
    [
        live.is_some(),
        live.is_some_and(|pod| !pod.ips.is_empty()),
        has_succeeded || live.is_some_and(PodSummary::is_present),
        live.is_some_and(|pod| pod.is_running),
        live.is_some_and(|pod| pod.is_ready),
    ]
}

/// Counts the members that a large job is still waiting for.
pub struct Countdown {
    delay: Duration,
    /// For each stage, how many members have not reached it, not counting the key members.
    remaining: [usize; STAGES],
    root_uid: String,
    /// The UIDs of the objects that create those members' pods.
    owners: HashSet<String>,
    key_hosts: Vec<String>,
}

impl Countdown {
    /// The countdown for the job of `root`, or `None` if the job is small or all its `members` are ready.
    pub fn of(root: &Object, members: &[LiveMember]) -> Option<Self> {
        let delay = Some(progress_delay(members.len())).filter(|delay| !delay.is_zero())?;
        let (key_members, others) = members.split_at_checked(KEY_MEMBERS)?;
        let mut remaining = [0; STAGES];
        for member in others {
            let mut reached = stages(member.found.as_deref());
            // A member that has finished counts as present even if its pod has been deleted.
            reached[PRESENT] |= member.is_present();
            for (remaining, is_reached) in remaining.iter_mut().zip(reached) {
                *remaining += usize::from(!is_reached);
            }
        }
        (remaining != [0; STAGES]).then(|| Self {
            delay,
            remaining,
            root_uid: root.uid.clone(),
            owners: others.iter().filter_map(|member| Some(member.owner.as_ref()?.uid.clone())).collect(),
            key_hosts: key_members.iter().map(|member| member.entry.name.clone()).collect(),
        })
    }

    /// Records that an object has changed from `old` to `new`, and returns how long the reconcile can be delayed.
    pub fn count(&mut self, old: Option<&Object>, new: Option<&Object>) -> Duration {
        // A deletion is never delayed, because a Role may name the deleted object.
        let Some(new) = new.filter(|new| !new.is_deleting) else { return Duration::ZERO };
        let is_same = old.is_some_and(|old| old.uid == new.uid && old.owner == new.owner);
        let owner = new.owner.as_ref().map_or("", |owner| &owner.uid);
        let can_wait = match (new.pod(), new.key.kind) {
            (Some(pod), _) => {
                let is_counted = self.owners.contains(owner) && !self.key_hosts.contains(&pod.hostname);
                is_counted && (is_same || old.is_none()) && !self.count_pod(old, new)
            }
            // The job's ConfigMaps and Role change whenever Rollcall lists more pods in them.
            (None, Kind::CONFIG_MAP | Kind::ROLE) => is_same && owner == self.root_uid,
            // The status of a pod's owner changes whenever its pod counts do.
            (None, _) => {
                let has_same_spec = old.is_some_and(|old| old.generation == new.generation);
                is_same && has_same_spec && (new.uid == self.root_uid || self.owners.contains(&new.uid))
            }
        };
        if can_wait { self.delay } else { Duration::ZERO }
    }

    /// Returns whether the pod is the last to reach a stage, or the first to fall back from one.
    fn count_pod(&mut self, old: Option<&Object>, new: &Object) -> bool {
        let before = self.remaining.map(|remaining| remaining == 0);
        for ((remaining, had), has) in self.remaining.iter_mut().zip(stages(old)).zip(stages(Some(new))) {
            *remaining = (*remaining + usize::from(had)).saturating_sub(usize::from(has));
        }
        self.remaining.map(|remaining| remaining == 0) != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{controllers::testing::*, inject::files::RosterEntry, live::job::*};
    use serde_json::json;

    fn root() -> TestObject {
        object(Kind::JOB, "j")
    }

    fn pending(index: usize) -> TestObject {
        pod(&format!("j-{index}")).owned_by(&root()).with(json!({"spec": {"hostname": format!("j-{index}")}}))
    }

    fn ready(index: usize) -> TestObject {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        pending(index).with(json!({"status": {"phase": "Running", "podIP": "10.0.0.1", "conditions": conditions}}))
    }

    /// The countdown for a job of `size`, whose first `arrived` pods are ready and whose other pods are pending.
    fn countdown(size: usize, arrived: usize) -> Option<Countdown> {
        let member = |index| {
            let found = if index < arrived { ready(index) } else { pending(index) }.cached();
            let vacant = MemberOutline::vacant(RosterEntry::non_member(&found.key.name));
            MemberOutline { pods: vec![found], owner: Some(root().cached()), ..vacant }
        };
        let group = GroupOutline { members: (0..size).map(member).collect(), ..GroupOutline::default() };
        let job = LiveJob::of(
            JobOutline::of_group(Kind::JOB, Phase::Active, group),
            &Events::default(),
            NOW.parse().unwrap(),
        );
        Countdown::of(&root().cached(), &job.groups[0].members)
    }

    fn waits(countdown: &mut Countdown, old: &TestObject, new: &TestObject) -> bool {
        !countdown.count(Some(&old.cached()), Some(&new.cached())).is_zero()
    }

    #[test]
    fn no_change_is_delayed_in_a_small_or_fully_ready_job() {
        assert!(countdown(64, 0).is_none() && countdown(100, 100).is_none());
        assert_eq!(countdown(1000, 999).unwrap().delay, Duration::from_secs(10));
    }

    #[test]
    fn during_a_start_only_the_leader_the_head_and_the_last_pod_are_not_delayed() {
        let mut countdown = countdown(100, 0).unwrap();
        let urgent = (0..100).filter(|index| !waits(&mut countdown, &pending(*index), &ready(*index)));
        assert_eq!(Vec::from_iter(urgent), [0, 1, 99]);
    }

    #[test]
    fn a_pod_that_falls_back_from_a_stage_is_counted_again() {
        let mut countdown = countdown(100, 99).unwrap();
        assert!(waits(&mut countdown, &ready(5), &pending(5)));
        assert!(waits(&mut countdown, &pending(99), &ready(99)));
        assert!(!waits(&mut countdown, &pending(5), &ready(5)));
        assert!(!waits(&mut countdown, &ready(6), &pending(6)));
    }

    #[test]
    fn a_deletion_a_new_owner_a_new_spec_and_an_unknown_object_are_not_delayed() {
        let mut countdown = countdown(100, 50).unwrap();
        assert!(countdown.count(Some(&ready(5).cached()), None).is_zero());
        let mut change = |old: TestObject, patch| waits(&mut countdown, &old, &old.with(patch));
        assert!(!change(ready(5), json!({"metadata": {"deletionTimestamp": NOW}})));
        assert!(!change(ready(5), json!({"metadata": {"ownerReferences": null}})));
        assert!(!change(ready(5), json!({"metadata": {"uid": "successor"}})));
        assert!(!change(pod("launcher"), json!({"status": {"phase": "Failed"}})));
        assert!(!change(root(), json!({"metadata": {"generation": 2}})));
        assert!(change(root(), json!({"status": {"ready": 7}})));
        assert!(!change(object(Kind::CONFIG_MAP, "templates"), json!({"data": {"a": "b"}})));
        assert!(change(object(Kind::CONFIG_MAP, "j-files").owned_by(&root()), json!({"data": {"a": "b"}})));
    }
}
