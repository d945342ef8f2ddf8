//! Properties that must hold for any JobSet.

use crate::{
    properties::for_any,
    support::{batch::*, objects::*, *},
};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// JobSets whose replicated jobs differ in size, in having TPUs and in whether they opt in to Rollcall.
fn job_sets() -> impl Strategy<Value = Value> {
    let shape = (0..4_u32, 1..4_u32, prop::bool::weighted(0.8), any::<bool>());
    let subdomain = select(vec![json!(null), json!("own")]);
    (vec(shape, 1..5), select(&["all", "workers"]), subdomain).prop_map(|(shapes, ranks, subdomain)| {
        let annotations = json!({"rollcall.dev/frameworks": "torch,multislice", "rollcall.dev/ranks": ranks});
        let job = |(position, (replicas, width, opts_in, tpus)): (usize, (u32, u32, bool, bool))| {
            let template = template(if opts_in { annotations.clone() } else { json!({}) });
            // The names are in descending order, so that code which sorts by name instead of by list position fails.
            let name = format!("r-{}", 9 - position);
            replicated(&name, replicas, width, with_limits(template, json!({"google.com/tpu": u8::from(tpus)})))
        };
        let jobs: Vec<Value> = shapes.into_iter().enumerate().map(job).collect();
        merged(job_set("s", &jobs), json!({"spec": {"network": {"subdomain": subdomain}}}))
    })
}

/// The admitted pods of each Job that opts in, in the order in which the JobSet lists them.
fn members(set: &Value) -> Vec<Vec<Value>> {
    let webhook = Rollcall::shared();
    let admit = |object: &Value| webhook.admit(object).accepts();
    let is_member = |job: &&Value| job["replicas"] != 0 && job.to_string().contains("rollcall.dev/");
    let opted_in: Vec<&Value> = list(&set["spec"]["replicatedJobs"]).iter().filter(is_member).collect();
    let has_tpus = |job: &&Value| job.to_string().contains(r#""google.com/tpu":1"#);
    let is_warning_free = opted_in.is_empty() || opted_in.iter().any(has_tpus);
    let set = if is_warning_free { admit(set) } else { webhook.admit(set).warns(&["multislice has no effect"]) };

    let mut members = Vec::new();
    for job in jobs_of(&set, 0) {
        let pods: Vec<Value> = pods_of(&admit(&job)).iter().map(admit).collect();
        if job["spec"]["template"]["metadata"]["annotations"]["rollcall.dev/ranks"].is_string() {
            members.push(pods);
        } else {
            assert_eq!(pods, pods_of(&job));
            assert!(!job.to_string().contains("rollcall.dev/"));
        }
    }
    members
}

fn variable<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    env(&pod["spec"]["containers"][0], name)
}

fn short_address(pod: &Value) -> String {
    format!("{}.{}", text(&pod["spec"]["hostname"]), text(&pod["spec"]["subdomain"]))
}

#[test]
fn ranks_have_no_gap_and_all_pods_agree_on_the_head_and_the_count() {
    for_any(job_sets(), |set| {
        let mut pods = members(&set).concat();
        if pods.first().is_some_and(|leader| leader["metadata"]["annotations"]["rollcall.dev/ranks"] == "workers") {
            let leader = pods.remove(0);
            prop_assert_eq!(variable(&leader, "PET_NODE_RANK"), None);
        }
        for (rank, pod) in pods.iter().enumerate() {
            let actual = ["PET_NODE_RANK", "PET_NNODES", "MASTER_ADDR"].map(|name| variable(pod, name).unwrap());
            let head = format!("{}.serving", short_address(&pods[0]));
            prop_assert_eq!([rank.to_string(), pods.len().to_string(), head], actual);
        }
        Ok(())
    });
}

#[test]
fn each_job_with_tpus_is_a_slice_and_those_are_numbered_with_no_gap() {
    for_any(job_sets(), |set| {
        let has_tpus =
            |pods: &Vec<Value>| pods[0]["spec"]["containers"][0]["resources"]["limits"]["google.com/tpu"] == 1;
        let (slices, others): (Vec<_>, Vec<_>) = members(&set).into_iter().partition(has_tpus);
        for (number, slice) in slices.iter().enumerate() {
            let hosts = slice.iter().map(short_address).collect::<Vec<_>>().join(",");
            let coordinator = format!("{}.serving", short_address(&slices[0][0]));
            for (id, pod) in slice.iter().enumerate() {
                let names = ["TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES", "MEGASCALE_SLICE_ID", "MEGASCALE_NUM_SLICES"];
                let expected = [id.to_string(), hosts.clone(), number.to_string(), slices.len().to_string()];
                prop_assert_eq!(expected, names.map(|name| variable(pod, name).unwrap()));
                prop_assert_eq!(variable(pod, "MEGASCALE_COORDINATOR_ADDRESS"), Some(coordinator.as_str()));
            }
        }
        let ids: BTreeSet<_> = others.iter().flatten().filter_map(|pod| variable(pod, "MEGASCALE_SLICE_ID")).collect();
        prop_assert!(ids.is_empty());
        Ok(())
    });
}
