//! Jobs that were written without Rollcall in mind, on real nodes.

use crate::{
    restart::supervised,
    support::{batch::job, user::wait_status},
    *,
};

#[test]
fn a_launch_script_that_defaults_to_one_node_joins_by_c10d_on_the_host_network() {
    let ns = Sandbox::privileged("adoption-c10d");
    let script = "GLOO_SOCKET_IFNAME=cni0 torchrun --rdzv-backend=c10d --nnodes ${NNODES:-1} /opt/allreduce.py";
    let pod = template("localhost/torch:e2e", &["bash", "-c", script], json!({"rollcall.dev/frameworks": "torch"}));
    let spec = json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"});
    ns.create(&job("7b-tune", 2, merged(pod, json!({"spec": spec}))));

    let has_succeeded = ns.job_outcome("7b-tune");
    let logs = ns.job_logs("7b-tune");
    assert!(has_succeeded, "{logs}");
    assert_has(&logs, &["rank 0 of 2", "rank 1 of 2"]);
}

#[test]
fn a_member_that_has_finished_says_whom_it_waits_for() {
    let ns = Sandbox::restricted("adoption-finished");
    ns.create(&job("j", 2, supervised("[ $JOB_COMPLETION_INDEX = 0 ] || exec sleep 900", "OnFailure")));
    ns.wait_log(name(&ns.pod_at("j-0")), "main", "waiting for 1 of 2 members to finish, such as member 1");
    let sentence = "The program of j-0 has finished. Its pod waits for 1 of 2 members to finish, such as j-1.";
    wait_status(&ns.user_with("view"), &["job/j"], 0, &["whole", sentence]);
}
