//! Background load: creates a group's pods while a test changes the Rollcall installation.

use super::assert_alone;
use crate::{support::objects::*, template, *};
use std::{sync::mpsc, time::Duration};

/// The delay between two pod creations, which leaves CPU time for the operation under test.
const CREATION_INTERVAL: Duration = Duration::from_millis(30);

/// The expected admission result for every pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    /// The pod is admitted, whether or not Rollcall is installed.
    Admitted,
    /// The pod is admitted and mutated by Rollcall.
    Mutated,
}

/// Creates and deletes a worker pod that is never scheduled, and returns whether Rollcall has mutated it.
#[track_caller]
pub fn is_mutated(ns: &Namespace, index: u32) -> bool {
    let spec = merged(template(IMAGE, SLEEP, json!({}))["spec"].take(), json!({"schedulerName": "none"}));
    let pod = ns.create(&merged(pod(index, index + 1, json!({})), json!({"spec": spec})));
    ns.delete("Pod", name(&pod));
    label(&pod, "worker-index") == index.to_string()
}

/// Runs `work` while a group's pods are created, one after another.
pub fn under_load(ns: &Namespace, expected: Pods, work: impl FnOnce()) {
    assert_alone();
    std::thread::scope(|scope| {
        // The sender is dropped when `work` returns or panics, which stops the load.
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut created = 0;
            while done.recv_timeout(CREATION_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                // The index 1 is reserved for `work`.
                assert!(
                    is_mutated(ns, created + 2) || expected == Pods::Admitted,
                    "a pod was admitted without being mutated"
                );
                created += 1;
            }
            println!("{created} pods were created meanwhile, and none failed");
        });
        work();
    });
}
