//! The two state machines under seeded schedules of crashes, kills, evictions, resets, partitions and delays.
//!
//! `world` stands in for the kernel and Kubernetes, and checks what must hold at every moment: above all, that two
//! attempts never run side by side. These tests add what must hold in the end.

mod random;
mod world;

use crate::{base::test_settings, contract::termination::FailureCause};
use random::Random;
use std::panic::{self, RefUnwindSafe};
use world::{Fault, Outcome, Scenario, Victims, World};

/// Runs `test` with a random scenario for each seed.
fn for_each_seed(test: impl Fn(Scenario, &mut Random) + RefUnwindSafe) {
    let first = test_settings::seed(0);
    for seed in (0..test_settings::cases(500)).map(|case| first.wrapping_add(case.into())) {
        let mut random = Random(seed);
        let (restarts_container, serves) = (random.below(3) == 0, random.below(4) == 0);
        let scenario = Scenario {
            seed: random.below(u64::MAX),
            size: 2 + random.index(4),
            head: random.index(2),
            grace: random.pick(&[0, 2, 30, 120]),
            restarts_in_place: restarts_container || serves || random.below(2) == 0,
            victims: random.pick(&[Victims::Hang, Victims::BlameAPeer, Victims::FailWithoutAReason]),
            restarts_container,
            serves,
        };
        let passes = panic::catch_unwind(|| test(scenario, &mut Random(!seed))).is_ok();
        assert!(passes, "with ROLLCALL_TEST_SEED={seed} ROLLCALL_TEST_CASES=1: {scenario:?}");
    }
}

/// Runs a group through `faults`, each of which may strike the head, and may come during the restart after the last.
fn run(scenario: Scenario, random: &mut Random, faults: &[Fault]) -> Outcome {
    let mut world = World::running(scenario);
    for fault in faults {
        world.inflict(*fault, random.index(scenario.size));
        let within = random.pick(&[1, 50, 3_000, 40_000, 120_000]);
        world.run_for(random.below(within));
    }
    world.finish()
}

fn run_one(scenario: Scenario, fault: Fault, index: usize) -> Outcome {
    let mut world = World::running(scenario);
    world.inflict(fault, index);
    world.finish()
}

#[test]
fn resets_pauses_stalls_and_frozen_kubelets_cost_no_attempt_and_no_failure() {
    for_each_seed(|scenario, random| {
        let faults = random.pick(&[
            &[Fault::Pause, Fault::BriefPartition][..],
            &[Fault::Stall, Fault::Reset, Fault::Resume, Fault::Stall],
            &[Fault::Reset, Fault::FinishEarly, Fault::Reset, Fault::BriefPartition, Fault::Reset],
            &[Fault::FreezeKubelet, Fault::FreezeKubelet, Fault::Reset],
        ]);
        let Outcome { attempts, failures, records, .. } = run(Scenario { serves: false, ..scenario }, random, faults);
        assert_eq!((attempts, failures, records), (vec![0], vec![], vec![]), "{faults:?}");
    });
}

#[test]
fn an_incident_costs_one_failure_or_one_for_each_container_and_its_record_names_the_culprit() {
    for_each_seed(|scenario, random| {
        let fault = random.pick(&[Fault::Crash, Fault::Kill, Fault::Evict, Fault::PowerOff, Fault::Supersede]);
        let culprit = random.index(scenario.size);
        let mut outcome = run_one(scenario, fault, culprit);
        outcome.failures.sort_unstable();
        let context = format!("{fault:?} of member {culprit}: {outcome:?}");
        assert_eq!(outcome.attempts, [0, 1], "{context}");
        match (scenario.restarts_container, scenario.victims, fault) {
            (true, ..) => assert_eq!(outcome.failures, Vec::from_iter(0..scenario.size), "{context}"),
            // The head cannot know which of several programs has failed first.
            (_, Victims::FailWithoutAReason, Fault::Crash) => assert_eq!(outcome.failures.len(), 1, "{context}"),
            _ => assert_eq!(outcome.failures, [culprit], "{context}"),
        }

        assert!(!outcome.records.is_empty() && outcome.records.iter().all(|record| record.attempt == 0), "{context}");
        let has_verdict = outcome.records.iter().any(|record| !record.provisional);
        assert!(has_verdict || (culprit == scenario.head && fault != Fault::Crash), "{context}");
        let mut best = outcome.records.iter().filter(|record| record.provisional != has_verdict);
        let is_right = if has_verdict && scenario.victims != Victims::FailWithoutAReason {
            best.all(|record| record.candidates.first() == Some(&culprit))
        } else {
            best.any(|record| record.candidates.contains(&culprit))
        };
        assert!(is_right, "{context}");
    });
}

#[test]
fn a_reset_during_an_incident_changes_neither_its_cost_nor_its_verdict() {
    for_each_seed(|scenario, random| {
        let mut world = World::running(Scenario { restarts_container: false, ..scenario });
        let culprit = random.index(scenario.size);
        world.inflict(Fault::Crash, culprit);
        world.run_for(random.below(3));
        world.inflict(Fault::Reset, random.index(scenario.size));
        let outcome = world.finish();
        assert_eq!((outcome.attempts.len(), outcome.failures.len()), (2, 1), "{outcome:?}");
        let mut verdicts = outcome.records.iter().filter(|record| !record.provisional).peekable();
        assert!(
            verdicts.peek().is_some() && verdicts.all(|record| record.candidates.contains(&culprit)),
            "{outcome:?}"
        );
    });
}

#[test]
fn a_partition_that_heals_and_a_silence_are_each_one_incident() {
    for_each_seed(|scenario, random| {
        let fault = random.pick(&[Fault::Partition, Fault::Timeout]);
        let Outcome { attempts, failures, .. } = run(scenario, random, &[fault]);
        let cost = if scenario.restarts_container { scenario.size } else { 1 };
        assert_eq!((attempts, failures.len()), (vec![0, 1], cost), "{fault:?}");
    });
}

#[test]
fn overlapping_faults_cost_no_more_than_one_incident_each_and_the_last_attempt_has_no_record() {
    for_each_seed(|scenario, random| {
        let faults: Vec<Fault> = (0..2 + random.below(4)).map(|_| random.pick(&Fault::COMBINED)).collect();
        // A member that is stopping without a head cannot notice a partition. Only its grace period bounds it then.
        let outcome = run(Scenario { grace: scenario.grace.min(30), ..scenario }, random, &faults);
        let cost = if scenario.restarts_container { scenario.size } else { 1 };
        assert!(outcome.failures.len() <= faults.len() * cost, "{faults:?}: {outcome:?}");
        let is_invented = outcome.records.iter().any(|record| record.started == outcome.last_start);
        assert!(!is_invented || faults.contains(&Fault::FinishEarly), "{faults:?}: {outcome:?}");
    });
}

#[test]
fn a_servers_workers_run_until_its_head_has_drained_or_their_own_grace_period_ends() {
    for_each_seed(|scenario, random| {
        let scenario = Scenario { serves: true, grace: 30, victims: Victims::Hang, ..scenario };
        let (mut world, evicted) = (World::running(scenario), random.index(scenario.size));
        let margin_begins = world.now() + 28_000;
        world.inflict(Fault::Evict, evicted);
        let early = world.finish().stops_before_head;
        assert!(early.iter().all(|(index, time)| *index == evicted && *time >= margin_begins), "{early:?}");
    });
}

#[test]
fn training_resumes_after_a_power_off_long_before_the_toleration_expires() {
    for_each_seed(|scenario, random| {
        let mut world = World::running(Scenario { grace: 30, restarts_container: false, ..scenario });
        let powered_off = world.now();
        world.inflict(Fault::PowerOff, random.index(scenario.size));
        let took = world.finish().last_start.unsigned_abs() - powered_off;
        // Detection takes up to 30 s longer if an agent has sent something just before it would have timed out.
        assert!(took <= 100_000 + 30_000, "{took} ms");
    });
}

#[test]
fn no_second_group_starts_while_the_first_runs_under_frozen_kubelets() {
    for_each_seed(|scenario, _| {
        let outcome = run_one(scenario, Fault::FreezeAllKubelets, 0);
        assert_eq!((outcome.attempts.len(), outcome.failures.len()), (2, scenario.size));
    });
}

/// The cause and the candidates of each verdict, when `faults` follow a stall of one rank after some time.
fn verdicts_after_stall(
    scenario: Scenario,
    hung: usize,
    faults: &[(Fault, usize)],
) -> (Vec<(FailureCause, Vec<usize>)>, Outcome) {
    let mut world = World::running(Scenario { serves: false, restarts_container: false, ..scenario });
    for (fault, index) in [(Fault::Stall, hung)].iter().chain(faults) {
        world.inflict(*fault, *index);
        world.run_for(15_000);
    }
    let outcome = world.finish();
    let verdicts = outcome.records.iter().filter(|record| !record.provisional);
    let mut verdicts = Vec::from_iter(verdicts.map(|record| (record.cause, record.candidates.clone())));
    verdicts.dedup();
    (verdicts, outcome)
}

#[test]
fn a_timeout_during_a_stall_costs_only_the_hung_rank_a_failure() {
    for_each_seed(|scenario, random| {
        let scenario =
            Scenario { victims: random.pick(&[Victims::BlameAPeer, Victims::FailWithoutAReason]), ..scenario };
        let (hung, timeout) = (random.index(scenario.size), random.pick(&[Fault::Timeout, Fault::CollectiveTimeout]));
        let (verdicts, outcome) = verdicts_after_stall(scenario, hung, &[(Fault::Reset, hung), (timeout, hung)]);
        assert_eq!((verdicts, outcome.failures), (vec![(FailureCause::Hung, vec![hung])], vec![hung]), "{timeout:?}");
    });
}

#[test]
fn a_rank_that_was_only_slow_is_not_blamed_for_another_failure() {
    for_each_seed(|scenario, random| {
        let scenario = Scenario { victims: Victims::BlameAPeer, ..scenario };
        let slow = random.index(scenario.size);
        let other = (slow + 1) % scenario.size;
        let (crash, eviction) = ([(Fault::Resume, slow), (Fault::Crash, other)], [(Fault::Evict, other)]);
        let faults = random.pick(&[&crash[..], &eviction]);
        let (verdicts, outcome) = verdicts_after_stall(scenario, slow, faults);
        assert!(verdicts.iter().all(|(cause, _)| *cause != FailureCause::Hung), "{faults:?}: {verdicts:?}");
        assert_eq!(outcome.failures, [other], "{faults:?}");
    });
}
