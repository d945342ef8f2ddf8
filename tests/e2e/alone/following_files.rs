//! Checks that a group's rendered files are updated as nodes fail and recover. The test in `lost_members` causes the
//! failures.

use super::wait_whole;
use crate::{
    support::{jobs::*, objects::IMAGE},
    *,
};

const READY_MEMBERS: &str = "{% for member in members if member.ready %}{{ member.name }}={{ member.ip }} {% endfor %}";

/// The expected rendering of [`READY_MEMBERS`] for these pods.
fn ready_members(pods: &[&Value]) -> String {
    let mut members: Vec<_> = pods.iter().map(|pod| (name(pod), text(&pod["status"]["podIP"]))).collect();
    members.sort();
    members.iter().map(|(name, ip)| format!("{name}={ip} ")).collect()
}

fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

/// A LeaderWorkerSet with one member on each node. The members tolerate every taint, so they are never evicted.
pub struct FilesScenario {
    ns: Sandbox,
    /// The pods, in the order of [`NODES`].
    pods: [Value; 3],
}

impl FilesScenario {
    pub fn start() -> Self {
        let ns = Sandbox::restricted("following-files");
        ns.create(&template_map("t", json!({"ready": READY_MEMBERS})));
        let server = template(IMAGE, &["httpd", "-f", "-p", "8080", "-h", "/etc"], json!({"rollcall.dev/files": "t"}));
        let server = merged(server, json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
        ns.create_service("s");
        ns.create_leaders("s", 1, 3, on_node(CONTROL_NODE, server.clone()));
        ns.running("s-0");
        ns.create_workers("s-0", server);
        let mut pods = ["s-0", "s-0-1", "s-0-2"].map(|pod| ns.running(pod));
        pods.sort_by_key(|pod| node_of(pod).to_owned());
        assert_apart(&pods);
        let scenario = Self { ns, pods };
        scenario.wait_until_files_list(&scenario.pods.each_ref());
        scenario
    }

    /// Call this once both workers' nodes are unreachable.
    pub fn assert_after_node_loss(&self) {
        self.wait_until_files_list(&[&self.pods[0]]);
    }

    /// Call this once the first worker's node is reconnected and the second worker's node has rebooted.
    pub fn assert_after_node_recovery(&self) {
        let Self { ns, pods: [leader, unplugged, powered_off] } = self;
        ns.wait_for("Pod", name(powered_off), |pod| container(pod)["restartCount"] == 1);
        let rebooted = ns.running(name(powered_off));
        assert_eq!(uid(&rebooted), uid(powered_off));
        self.wait_until_files_list(&[leader, unplugged, &rebooted]);
        for pod in [leader, unplugged] {
            assert_eq!(container(&ns.running(name(pod))), container(pod), "{} did not keep running", name(pod));
        }
        wait_whole(&ns.user_with("view"), "lws/s", 3);
    }

    /// Waits until the file in each of the `pods` lists exactly those pods. The leader fetches each copy by the pod's
    /// DNS name.
    #[track_caller]
    fn wait_until_files_list(&self, pods: &[&Value]) {
        for pod in pods {
            let url = format!("http://{}.s:8080/rollcall/ready", name(pod));
            until_eq(|| self.ns.exec("s-0", &["timeout", "3", "wget", "-qO-", &url], "").stdout, ready_members(pods));
        }
    }
}
