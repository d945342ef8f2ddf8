//! The head's watch over its group's progress, and its collection of the ranks' stacks.
//!
//! A member only says whether its ranks make progress. The head asks for stacks once no member does, or when a user asks.

use super::{
    Epoch, STALL_AFTER,
    suspect::{self, MergedStacks},
};
use crate::contract::{
    protocol::Order,
    stacks::{Activity, GroupStacks, Rank, Stack, StackGroup, Stall},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

/// How long the head waits for the members' stacks, and how long if a user is waiting. A frozen agent never answers.
const COLLECTION_TIMEOUT: Duration = Duration::from_secs(5);
const USER_TIMEOUT: Duration = Duration::from_millis(1500);
/// A rank that times out makes progress while it raises and exits. So a failure this soon after a stall belongs to it.
const VICTIM_EXIT_TIME: Duration = Duration::from_secs(30);
/// More ranks than this in one member are not believed.
const MAX_RANKS_PER_MEMBER: usize = 256;

/// What the head knows about the progress of one attempt.
#[derive(Default)]
pub struct StallWatch {
    /// The activity of each member that is not simply active, and since when it has been stalled.
    inactive: BTreeMap<usize, (Activity, Instant)>,
    collection: Option<Collection>,
    /// The number of the latest collection, by which late answers are recognised.
    request: u32,
    is_wanted_by_user: bool,
    /// A collection that is complete, and that a user is waiting for.
    collected: Option<GroupStacks>,
    latest: Option<Finding>,
}

struct Collection {
    stacks: MergedStacks,
    /// The members that have not finished their answers, and how many ranks each has named.
    outstanding: BTreeMap<usize, usize>,
    unreadable: BTreeSet<usize>,
    deadline: Instant,
    /// Whether the group has been stalled for as long as the collection has lasted.
    is_during_stall: bool,
}

/// A stall that the head has examined.
pub struct Finding {
    pub stall: Stall,
    pub suspect: Option<StackGroup>,
    /// False once a suspect has made progress, which it also does when it times out in a collective of its own.
    pub is_suspect_still_stalled: bool,
    has_all_answered: bool,
    /// When some rank made progress again.
    ended: Option<Instant>,
}

impl Finding {
    /// The indices of the suspects' members, in order.
    pub fn members(&self) -> Vec<usize> {
        let mut members =
            Vec::from_iter(self.suspect.iter().flat_map(|suspect| &suspect.ranks).map(|rank| rank.member));
        members.dedup();
        members
    }
}

impl StallWatch {
    /// Handles a change in the activity of the member `index`.
    pub fn on_activity(&mut self, index: usize, activity: Activity, now: Instant) {
        if activity == Activity::Active {
            self.inactive.remove(&index);
            if let Some(latest) = self.latest.as_mut().filter(|latest| latest.members().contains(&index)) {
                latest.is_suspect_still_stalled = false;
            }
        } else {
            self.inactive.insert(index, (activity, now));
        }
        if activity != Activity::Stalled {
            self.latest.iter_mut().for_each(|latest| latest.ended = latest.ended.or(Some(now)));
            self.collection.iter_mut().for_each(|collection| collection.is_during_stall = false);
        }
    }

    /// Handles one part of the answer of the member `index` to a `request`: a `stack` and the `ranks` that have it.
    pub fn on_stack(&mut self, index: usize, request: u32, stack: Stack, ranks: Vec<Option<u32>>) {
        let Some(collection) = self.collection.as_mut().filter(|_| request == self.request) else { return };
        let Some(count) = collection.outstanding.get_mut(&index) else { return };
        *count = count.saturating_add(ranks.len());
        if !ranks.is_empty() && *count <= MAX_RANKS_PER_MEMBER {
            collection.stacks.add(stack, ranks.into_iter().map(|rank| Rank { member: index, rank }));
        }
    }

    /// Handles the end of that answer.
    pub fn on_stacks_sent(&mut self, index: usize, request: u32) {
        if let Some(collection) = self.collection.as_mut().filter(|_| request == self.request)
            && collection.outstanding.remove(&index) == Some(0)
        {
            collection.unreadable.insert(index);
        }
    }

    /// Asks for the stacks on behalf of a user. [`StallWatch::take_collected`] returns them.
    pub fn request_stacks(&mut self) {
        self.is_wanted_by_user = true;
    }

    pub fn take_collected(&mut self) -> Option<GroupStacks> {
        self.collected.take()
    }

    /// Returns the orders that are due, given the members whose programs are `running`.
    pub fn decide(
        &mut self,
        running: impl Iterator<Item = usize> + Clone,
        epoch: Epoch,
        now: Instant,
    ) -> Vec<(usize, Order)> {
        let stalled_since =
            |index: usize| self.inactive.get(&index).filter(|found| found.0 == Activity::Stalled).map(|found| found.1);
        let last_stalled =
            running.clone().map(stalled_since).try_fold(None, |last, since| Some(last.max(Some(since?)))).flatten();
        let mut orders = Vec::new();
        if self.collection.is_none() && (self.is_wanted_by_user || (last_stalled.is_some() && !self.is_examined())) {
            self.request = self.request.wrapping_add(1);
            orders.extend(running.clone().map(|index| (index, Order::SendStacks { request: self.request })));
            self.collection = Some(Collection {
                stacks: MergedStacks::default(),
                outstanding: running.map(|index| (index, 0)).collect(),
                unreadable: BTreeSet::new(),
                deadline: now + COLLECTION_TIMEOUT,
                is_during_stall: last_stalled.is_some(),
            });
        }
        if let Some(collection) = self.collection.as_mut().filter(|_| self.is_wanted_by_user) {
            collection.deadline = collection.deadline.min(now + USER_TIMEOUT);
        }
        if let Some(collection) = self.collection.take_if(|found| found.outstanding.is_empty() || found.deadline <= now)
        {
            let since = last_stalled.filter(|_| collection.is_during_stall).map(|last| epoch.unix_millis_at(last));
            self.conclude(collection, since.map(|noticed| noticed - STALL_AFTER.as_millis() as i64));
        }
        orders
    }

    /// When to call [`StallWatch::decide`] again, even if nothing has happened.
    pub fn wakes_at(&self) -> Option<Instant> {
        self.collection.as_ref().map(|collection| collection.deadline)
    }

    /// The stall that is going on.
    pub fn current(&self) -> Option<&Stall> {
        self.latest.as_ref().filter(|latest| latest.ended.is_none()).map(|latest| &latest.stall)
    }

    /// Forgets the attempt that ends `now`, and returns the stall to which its failure belongs, if there is one.
    pub fn end_attempt(&mut self, now: Instant) -> Option<Finding> {
        self.inactive.clear();
        self.latest.take().filter(|latest| latest.ended.is_none_or(|ended| now < ended + VICTIM_EXIT_TIME))
    }

    /// Whether the head has the stacks of every member for the stall that is going on.
    fn is_examined(&self) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.ended.is_none() && latest.has_all_answered)
    }

    fn conclude(&mut self, collection: Collection, stalled_since: Option<i64>) {
        let stacks = GroupStacks {
            stacks: collection.stacks.into_groups(),
            unreadable: collection.unreadable.into_iter().collect(),
            unanswered: collection.outstanding.into_keys().collect(),
        };
        if let Some(since) = stalled_since {
            // A rank whose stack is missing could be the one that the others are waiting for.
            let is_complete = stacks.unreadable.is_empty() && stacks.unanswered.is_empty();
            let position = suspect::suspect(&stacks.stacks).filter(|_| is_complete);
            let suspect = position.and_then(|position| stacks.stacks.get(position)).cloned();
            self.latest = Some(Finding {
                is_suspect_still_stalled: suspect.is_some(),
                has_all_answered: stacks.unanswered.is_empty(),
                stall: suspect::stall(since, &stacks.stacks, position),
                suspect,
                ended: None,
            });
        }
        if std::mem::take(&mut self.is_wanted_by_user) {
            self.collected = Some(stacks);
        }
    }
}
