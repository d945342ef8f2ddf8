//! Rendered files in the volumes of running pods. Propagation times are printed but not asserted.

use crate::{
    support::{jobs::*, objects::IMAGE},
    *,
};
use std::time::{Duration, Instant};

const IPS: &str = "{% for member in members %} {{ member.ip }}{% endfor %}";

fn start_group(ns: &Sandbox, size: u32, source: &str) -> Vec<Value> {
    ns.create(&template_map("t", json!({"file": source})));
    let template = template(IMAGE, SLEEP, json!({"rollcall.dev/files": "t"}));
    ns.create_leaders("s", 1, size, template.clone());
    ns.create_workers("s-0", template);
    (0..size).map(|index| ns.running(&if index == 0 { "s-0".to_owned() } else { format!("s-0-{index}") })).collect()
}

fn ips(pods: &[Value]) -> String {
    pods.iter().map(|pod| format!(" {}", text(&pod["status"]["podIP"]))).collect()
}

/// Returns how long it takes until every pod's file has these `contents`. Reads the volumes on the nodes, which is
/// faster than an exec in each pod.
fn time_until_all_have(pods: &[Value], contents: &str) -> Duration {
    let start = Instant::now();
    for pod in pods {
        let file = state(&format!(
            "{}/lib/kubelet/pods/{}/volumes/kubernetes.io~configmap/rollcall-files/file",
            node_of(pod),
            uid(pod)
        ));
        until_eq(|| fs::read_to_string(&file).unwrap_or_default(), contents);
    }
    start.elapsed()
}

#[test]
fn an_edit_or_a_new_ip_reaches_every_pod_with_no_restart() {
    let ns = Sandbox::restricted("files");
    let mut pods = start_group(&ns, 3, IPS);
    let mut edits = Vec::new();
    let mut ip_changes = Vec::new();
    for round in 0..20 {
        ns.patch("ConfigMap", "t", json!({"data": {"file": format!("{round}{IPS}")}}));
        edits.push(time_until_all_have(&pods, &format!("{round}{}", ips(&pods))));

        ns.delete("Pod", "s-0-2");
        pods[2] = ns.wait_for("Pod", "s-0-2", |new| uid(new) != uid(&pods[2]) && new["status"]["podIP"].is_string());
        ip_changes.push(time_until_all_have(&pods, &format!("{round}{}", ips(&pods))));
    }
    for (what, mut times) in [("an edit", edits), ("a new IP", ip_changes)] {
        times.sort();
        println!("{what} was on every disk after {:.2?} (median) and {:.2?} (slowest of 20)", times[10], times[19]);
    }
    assert_eq!(ns.exec("s-0", &["cat", "/etc/rollcall/file"], "").success(), format!("19{}", ips(&pods)));
    assert_eq!(ns.get("Pod", "s-0")["status"]["containerStatuses"], pods[0]["status"]["containerStatuses"]);
}

mod alone {
    use super::*;

    /// A slower start needs more patches, so this test must not share the CPU with others.
    #[test]
    fn starting_a_group_of_64_costs_at_most_five_patches_a_pod() {
        let ns = Sandbox::restricted("sixty-four");
        let pods = start_group(&ns, 64, &format!("{{{{ members | selectattr('ready') | list | length }}}}{IPS}"));
        time_until_all_have(&pods, &format!("64{}", ips(&pods)));
        let patches = ns.pod_patches();
        println!("{patches} patches for 64 pods");
        assert!((1..=5 * 64).contains(&patches));
        ns.delete("StatefulSet", "s");
        until_eq(|| ns.names("Pod", ""), [""; 0]);
    }
}
