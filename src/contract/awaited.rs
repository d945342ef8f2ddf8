//! The log line in which a supervisor says which members it waits for. `rollcall status` reads it.

/// The goal of the wait of a member whose program has exited with 0.
pub const FINISH: &str = "finish";

/// The members that have not reached a goal.
#[derive(Debug, PartialEq)]
pub struct Awaited {
    pub count: usize,
    /// The size of the group.
    pub size: usize,
    /// The lowest index among them.
    pub first: usize,
}

impl Awaited {
    pub fn to_message(&self, goal: &str) -> String {
        let Self { count, size, first } = self;
        format!("waiting for {count} of {size} members to {goal}, such as member {first}")
    }

    /// The members that a finished member waits for, if its `log` ends with that wait.
    pub fn to_finish(log: &str) -> Option<Self> {
        let (count, rest) = log.lines().next_back()?.rsplit_once("rollcall: waiting for ")?.1.split_once(" of ")?;
        let (size, first) = rest.split_once(&format!(" members to {FINISH}, such as member "))?;
        Some(Self { count: count.parse().ok()?, size: size.parse().ok()?, first: first.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_to_finish_at_the_end_of_the_log_is_read() {
        let awaited = Awaited { count: 2, size: 30, first: 4 };
        let log = |goal: &str| format!("step 9\n100%rollcall: {}\n", awaited.to_message(goal));
        assert_eq!(Awaited::to_finish(&log("be ready")), None);
        assert_eq!(Awaited::to_finish(&format!("{}rollcall: starting attempt 1\n", log(FINISH))), None);
        assert_eq!(Awaited::to_finish(&log(FINISH)), Some(awaited));
    }
}
