//! Indexed Jobs and JobSets, and a stand-in for JobSet's controller.

use super::{Namespace, Rollcall, eventually, list, merged, name, objects::template, text, until_eq};
use serde_json::{Value, json};

/// An Indexed Job of `size` pods, with a termination grace period of 0.
pub fn job(name: &str, size: u32, template: Value) -> Value {
    let defaults = json!({"spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {
        "completionMode": "Indexed", "completions": size, "parallelism": size, "template": merged(defaults, template),
    }})
}

/// A replicated job: `replicas` Jobs of `width` pods.
pub fn replicated(name: &str, replicas: u32, width: u32, template: Value) -> Value {
    json!({"name": name, "replicas": replicas, "template": {"spec": job("", width, template)["spec"]}})
}

pub fn job_set(name: &str, replicated_jobs: &[Value]) -> Value {
    json!({
        "apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": name},
        "spec": {"replicatedJobs": replicated_jobs},
    })
}

/// The Jobs that JobSet's controller creates for an admitted `set` after this many restarts.
pub fn jobs_of(set: &Value, restarts: u32) -> Vec<Value> {
    let owner = json!({
        "apiVersion": set["apiVersion"], "kind": "JobSet", "name": name(set), "uid": set["metadata"]["uid"],
        "controller": true,
    });
    let subdomain = set["spec"]["network"]["subdomain"].as_str().unwrap_or(name(set));
    let all_jobs: u64 =
        list(&set["spec"]["replicatedJobs"]).iter().map(|job| job["replicas"].as_u64().unwrap_or(1)).sum();
    let job = |replicated: &Value, index: u64| {
        let labels = json!({
            "jobset.sigs.k8s.io/jobset-name": name(set),
            "jobset.sigs.k8s.io/replicatedjob-name": replicated["name"],
            "jobset.sigs.k8s.io/job-index": index.to_string(),
            "jobset.sigs.k8s.io/global-replicas": all_jobs.to_string(),
            "jobset.sigs.k8s.io/restart-attempt": restarts.to_string(),
        });
        let job_name = format!("{}-{}-{index}", name(set), text(&replicated["name"]));
        let added = json!({
            "apiVersion": "batch/v1", "kind": "Job",
            "metadata": {"name": job_name, "labels": labels, "ownerReferences": [owner]},
            "spec": {"template": {"metadata": {"labels": labels}, "spec": {"subdomain": subdomain}}},
        });
        merged(replicated["template"].clone(), added)
    };
    let mut jobs = Vec::new();
    for replicated in list(&set["spec"]["replicatedJobs"]) {
        jobs.extend((0..replicated["replicas"].as_u64().unwrap_or(1)).map(|index| job(replicated, index)));
    }
    jobs
}

/// The pods that Kubernetes creates for an admitted Indexed Job, before admission.
pub fn pods_of(job: &Value) -> Vec<Value> {
    let pod = |index: u64| {
        let host = format!("{}-{index}", name(job));
        let added = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": format!("{host}-")},
            "spec": {"hostname": host},
        });
        merged(job["spec"]["template"].clone(), added)
    };
    (0..job["spec"]["completions"].as_u64().unwrap_or(1)).map(pod).collect()
}

impl Rollcall {
    /// Sends an object through the mutator and the validator, as the API server does.
    #[track_caller]
    pub fn admit(&self, object: &Value) -> super::Answer {
        self.validate(&self.mutate(object).accepts())
    }
}

impl Namespace {
    /// Creates the JobSet, and then the Service and Jobs that its controller would create. Returns the JobSet as it is stored.
    pub fn start_job_set(&self, set: &Value) -> Value {
        let set = self.create(set);
        let selector = json!({"jobset.sigs.k8s.io/jobset-name": name(&set)});
        let spec = json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector});
        self.create(&json!({"kind": "Service", "metadata": {"name": name(&set)}, "spec": spec}));
        for job in jobs_of(&set, 0) {
            self.create(&job);
        }
        set
    }

    /// Replaces the Jobs of the namespace's only JobSet, as the JobSet controller does for restart number `restarts`.
    pub fn restart_job_set(&self, job_set: &Value, restarts: u32) {
        for job in self.names("Job", "") {
            self.delete("Job", &job);
        }
        until_eq(|| self.names("Pod", ""), [""; 0]);
        for job in jobs_of(job_set, restarts) {
            self.create(&job);
        }
    }

    /// Waits for the pod that has this host name and has neither ended nor been deleted, and returns it.
    #[track_caller]
    pub fn pod_at(&self, host: &str) -> Value {
        let is_live = |pod: &Value| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
        };
        eventually(&format!("a pod for {host}"), || {
            let mut pods = self.list("Pod", "").into_iter();
            pods.find(|pod| pod["spec"]["hostname"] == host && is_live(pod)).ok_or_else(|| self.names("Pod", ""))
        })
    }

    /// Reports the pod with this host name as running, and returns the pod's own name.
    #[track_caller]
    pub fn run_host(&self, host: &str, ip: &str) -> String {
        let pod = name(&self.pod_at(host)).to_owned();
        self.run_pod(&pod, ip);
        pod
    }
}

/// A `managedBy` that stops Kubernetes from creating a Job's pods, while Rollcall still treats the Job as
/// running in this cluster.
const NO_POD_CONTROLLER: &str = "jobset.sigs.k8s.io/jobset-controller";

/// An Indexed Job with these annotations, for which no pods are created.
pub fn job_without_pods(name: &str, size: u32, annotations: Value) -> Value {
    merged(job(name, size, template(annotations)), json!({"spec": {"managedBy": NO_POD_CONTROLLER}}))
}

/// A Job of over 1 MB that admission accepts, and for which no pods are created.
pub fn job_with_tolerations(name: &str) -> Value {
    let spec = json!({"tolerations": vec![json!({"key": "a"}); 100_000]});
    let template = merged(template(json!({"rollcall.dev/frameworks": "torch"})), json!({"spec": spec}));
    merged(job(name, 2, template), json!({"spec": {"managedBy": NO_POD_CONTROLLER}}))
}

/// A suspended Job that no webhook sees, and that claims to be the first of a JobSet's 100,000.
pub fn forged_job(set: &str) -> Value {
    let labels = json!({
        "rollcall.dev/controller": "x", "rollcall.dev/kind": "JobSet", "jobset.sigs.k8s.io/jobset-name": set,
        "jobset.sigs.k8s.io/replicatedjob-name": "w", "jobset.sigs.k8s.io/job-index": "0",
    });
    let layout = json!([{"name": "w", "replicas": 100_000, "width": 1}]).to_string();
    let template = template(json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/layout": layout}));
    let template = merged(template, json!({"metadata": {"labels": labels}, "spec": {"subdomain": set}}));
    merged(job(&format!("{set}-w-0"), 1, template), json!({"metadata": {"labels": labels}, "spec": {"suspend": true}}))
}
