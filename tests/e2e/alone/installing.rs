//! Installing, upgrading and uninstalling Rollcall with `make deploy` and with Helm, while pods are being created.

use super::load::*;
use crate::{support::objects::IMAGE, *};

/// The namespace of the Helm release.
const PLATFORM: &str = "platform";
/// An image that is on no node. Nothing listens at its registry's address.
const WRONG_IMAGE: &str = "localhost/rolcall";

/// When dropped, redeploys Rollcall the way the other tests expect it.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        try_shell(&format!("{} uninstall rollcall --namespace {PLATFORM} --ignore-not-found", tool("helm").display()));
        make("deploy");
    }
}

/// The names of the webhook configurations in the cluster.
fn configurations() -> Vec<String> {
    ["Mutating", "Validating"].map(|verb| API.cluster().names(&format!("{verb}WebhookConfiguration"), "")).concat()
}

fn deploy_wrong_image() {
    let failed = try_shell(&format!("make deploy OVERLAY=everything IMAGE={WRONG_IMAGE}:e2e TIMEOUT=10"));
    assert_ne!(failed.code, Some(0));
    assert_has(&failed.stderr, &["has not become ready with the image localhost/rolcall:e2e", "left as they were"]);
}

#[test]
fn no_pod_is_rejected_during_make_deploy_with_a_wrong_or_a_correct_image() {
    let ns = Sandbox::restricted("deploying");
    let _restore = Restore;
    let torch_template = |command| template(IMAGE, command, json!({"rollcall.dev/frameworks": "torch"}));
    ns.create(&batch::job("ended", 1, torch_template(&["true"])));
    ns.create(&batch::job("live", 1, torch_template(SLEEP)));
    ns.create(&merged(jobs::mpijob("paused", 1), json!({"spec": {"suspend": true}})));
    ns.create_leaders("chat", 1, 1, torch_template(SLEEP));
    ns.running("chat-0");
    assert!(ns.job_outcome("ended"));

    under_load(&ns, Pods::Admitted, || {
        let output = make("undeploy");
        let live: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("deploying: ")).collect();
        assert_eq!(live, ["Job live", "LeaderWorkerSet chat", "MPIJob paused"]);
        assert!(ns.get("MPIJob", "paused").is_object());

        deploy_wrong_image();
        assert_eq!(configurations(), [""; 0]);
        make("deploy");
        assert!(is_mutated(&ns, 1), "the webhooks must be active when `make deploy` returns");
        assert_eq!(configurations(), ["00-rollcall"; 2]);
        assert!(API.cluster().get("ClusterRole", "rollcall-register").is_null());
    });
}

#[test]
fn neither_a_wrong_image_nor_a_new_ca_disturbs_a_running_installation() {
    let ns = Sandbox::restricted("redeploying");
    let _restore = Restore;
    under_load(&ns, Pods::Mutated, || {
        deploy_wrong_image();
        shell("rm -r manifests/overlays/own-certs/certs");
        new_certificate();
        make("deploy");
    });
    let new_ca = shell("base64 --wrap 0 manifests/overlays/own-certs/certs/ca.crt");
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let webhooks = API.cluster().get(kind, "00-rollcall")["webhooks"].take();
        assert!(list(&webhooks).iter().all(|webhook| webhook["clientConfig"]["caBundle"] == new_ca), "{webhooks}");
    }
}

/// Runs the manual's install command, in another namespace and with `flags` after its own.
fn helm_install(flags: &str) -> Output {
    let manual = fs::read_to_string(project("docs/installing.md")).unwrap().replace("\\\n", "");
    let command = manual.lines().find(|line| line.starts_with("helm upgrade --install")).unwrap();
    let helm = tool("helm");
    let command = command.replacen("helm", helm.to_str().unwrap(), 1);
    try_shell(&format!(
        "{command} --namespace {PLATFORM} --set image.repository=localhost/rollcall,image.tag=e2e {flags}"
    ))
}

fn helm_install_wrong_image() {
    let failed = helm_install(&format!("--set image.repository={WRONG_IMAGE} --timeout 45s"));
    assert_eq!(failed.code, Some(1));
    assert_has(&failed.stderr, &["rollback-on-failure"]);
}

#[test]
fn helm_installs_upgrades_and_uninstalls_in_another_namespace() {
    let ns = Sandbox::baseline("charted");
    let _restore = Restore;
    make("undeploy");
    API.namespace(PLATFORM);
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    API.cluster().patch("Namespace", PLATFORM, restricted);
    let platform = API.within(PLATFORM);
    let may_exec = || {
        let user = format!("--as=system:serviceaccount:{PLATFORM}:rollcall");
        ns.kubectl(&["auth", "can-i", "create", "pods", "--subresource=exec", &user], "").stdout == "yes\n"
    };

    under_load(&ns, Pods::Admitted, || {
        helm_install_wrong_image();
        assert_eq!(configurations(), [""; 0]);
        assert!(platform.get("Deployment", "rollcall").is_null());
        helm_install("").success();
    });
    assert!(is_mutated(&ns, 1));
    assert!(!may_exec());
    assert!(API.cluster().get("ClusterRole", "rollcall-register").is_null());
    apply_example(&ns, "examples/first-job.yaml", IMAGE);
    assert!(ns.job_outcome("hello"));
    assert_has(&ns.job_logs("hello"), &["rank 0 of 3", "rank 2 of 3", "peer 2 is hello-2.hello.charted"]);
    let launcher = batch::job("mpi", 2, template(IMAGE, SLEEP, json!({"rollcall.dev/frameworks": "mpi"})));
    assert_has(&ns.try_create(&launcher).unwrap_err(), &["mpi=true"]);

    let certificate = platform.get("Secret", "rollcall-tls")["data"].take();
    under_load(&ns, Pods::Mutated, || {
        helm_install_wrong_image();
        let pods = platform.get("Deployment", "rollcall")["spec"]["template"]["spec"].take();
        assert_eq!(pods["containers"][0]["image"], AGENT_IMAGE);
        // `make undeploy` has left the CRD behind.
        helm_install("--set mpi=true --take-ownership").success();
    });
    assert_eq!(platform.get("Secret", "rollcall-tls")["data"], certificate);
    assert!(may_exec());
    apply_example(&ns, "examples/mpijob.yaml", "localhost/openmpi5:e2e");
    ns.wait_state("MPIJob", "allreduce", "Succeeded");

    shell(&format!("{} uninstall rollcall --namespace {PLATFORM} --wait", tool("helm").display()));
    assert_eq!(configurations(), [""; 0]);
    assert!(ns.get("MPIJob", "allreduce").is_object());
}
