//! Asks a cluster whether it would accept the pods, which covers API validation, Pod Security and resource quotas.

use super::{input::Input, report::Report};
use crate::{
    base::settings::Settings,
    inject::launcher,
    live::{
        cache::Kind,
        cluster::{Cluster, Error},
    },
    model::group::keys,
};
use serde_json::{Value, json};

/// Creates the report's sample pods as a dry run, and adds each distinct rejection to the report's errors.
pub async fn check(cluster: &Cluster, input: &Input, settings: &Settings, report: &mut Report) -> Result<(), Error> {
    let Report { assessment, admitted: Some(admitted), .. } = report else { return Ok(()) };
    let mut reasons = Vec::new();
    for pod in admitted.samples(settings) {
        let pod = without_missing_account(pod, input, &admitted.namespace);
        match cluster.dry_run(Kind::POD, &admitted.namespace, &pod).await {
            // The API server reports a name conflict only after every other check has passed.
            Ok(()) | Err(Error::Refused { code: 409, .. }) => {}
            Err(Error::Refused { code: 400 | 403 | 422, message }) if !is_rbac_denial(&message) => {
                let reason = message.replace(pod["metadata"]["name"].as_str().unwrap_or_default(), "");
                if !reasons.contains(&reason) {
                    reasons.push(reason);
                    assessment.errors.push(format!("the cluster would reject a pod: {message}"));
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Whether the caller lacks permission. RBAC and admission both answer 403, so only the API server's message tells them
/// apart.
fn is_rbac_denial(message: &str) -> bool {
    message.contains("cannot create resource")
}

/// The API server rejects a pod whose ServiceAccount does not exist. So `default` replaces an account that has yet to
/// be created, by Rollcall or from the input.
fn without_missing_account(mut pod: Value, input: &Input, namespace: &str) -> Value {
    let account = pod["spec"]["serviceAccountName"].as_str().unwrap_or_default();
    if launcher::job_of(account).is_some() || input.find("ServiceAccount", namespace, account).is_some() {
        // The pod is already mutated. If it kept the annotation, Rollcall's webhook in the cluster would restore the
        // launcher's account.
        let patch = json!({
            "metadata": {"annotations": {keys::FRAMEWORKS: null}},
            "spec": {"serviceAccountName": "default", "serviceAccount": null},
        });
        json_patch::merge(&mut pod, &patch);
    }
    pod
}
