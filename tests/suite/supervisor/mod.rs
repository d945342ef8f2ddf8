//! `rollcall.dev/restart`, with real agents and real processes on loopback.

mod barrier;
mod connections;
mod hangs;
mod hidden_failures;
mod program;
mod record;
mod restarts;
mod slot_rules;
mod slots;
mod stopping;

use crate::support::Process;
use rustix::process::Signal;

/// Makes every stand-in finish, and checks that every container then exits with 0.
#[track_caller]
fn finish(members: &mut [Process]) {
    members.iter().for_each(|member| member.signal(Signal::USR2));
    for member in members {
        assert_eq!(member.exit().code(), Some(0));
    }
}
