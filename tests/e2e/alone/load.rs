//! Creating a group's pods while something is done to Rollcall.

use super::assert_alone;
use crate::{support::objects::*, template, *};
use std::{sync::mpsc, time::Duration};

/// Between two pods. It leaves the processors to what is being done.
const CREATION_INTERVAL: Duration = Duration::from_millis(30);

/// What must become of every pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    /// It is not refused. Rollcall may be absent.
    Admitted,
    /// Rollcall has mutated it.
    Mutated,
}

/// Creates and deletes a worker that no node runs, and returns whether Rollcall has mutated it.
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
        // It is dropped when `work` returns or panics.
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut created = 0;
            while done.recv_timeout(CREATION_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                // The index 1 is left for `work`.
                assert!(is_mutated(ns, created + 2) || expected == Pods::Admitted, "a pod has missed Rollcall");
                created += 1;
            }
            println!("{created} pods were created meanwhile, and none failed");
        });
        work();
    });
}
