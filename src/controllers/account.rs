//! The ServiceAccount that Rollcall creates for a launcher.

use super::plan::{Observed, Wanted, Watch};
use crate::{
    base::objects,
    live::cache::{Kind, Object},
};
use k8s_openapi::api::core::v1::{LocalObjectReference, ServiceAccount};
use kube::ResourceExt;
use std::collections::HashSet;

const DEFAULT: &str = "default";
/// The names of the pull secrets that Rollcall has copied, separated by commas.
const COPIED: &str = "rollcall.dev/copied-pull-secrets";

/// Each namespace's `default` account.
pub const DEFAULT_ACCOUNTS: Watch = Watch::Named(Kind::SERVICE_ACCOUNT, DEFAULT);

/// The ServiceAccount `name`, which replaces `default` in the launcher's pod and therefore gets the same pull secrets.
pub fn launcher_account(observed: &Observed<'_>, name: &str) -> Wanted {
    let read = |object: &Object| object.view::<ServiceAccount>();
    let default = observed.follow(observed.root.key.sibling(Kind::SERVICE_ACCOUNT, DEFAULT));
    let existing = observed.cache.child(observed.root, Kind::SERVICE_ACCOUNT, name);
    let default = default.and_then(|object| read(object)).unwrap_or_default();
    let existing = existing.and_then(|object| read(object)).unwrap_or_default();
    Wanted::new(with_pull_secrets(name, &default, &existing))
}

/// The list of pull secrets can only be replaced as a whole, and OpenShift and administrators also add to it. So the
/// `existing` entries stay, except those that Rollcall copied and that have since been removed from the `default`
/// account.
fn with_pull_secrets(name: &str, default: &ServiceAccount, existing: &ServiceAccount) -> ServiceAccount {
    let mut account = ServiceAccount { metadata: objects::named(name), ..ServiceAccount::default() };
    let inherited = secret_names(default);
    let copied_before = existing.annotations().get(COPIED);
    if inherited.is_empty() && copied_before.is_none() {
        return account;
    }
    let was_copied: HashSet<&str> = copied_before.iter().flat_map(|names| names.split(',')).collect();
    let is_inherited: HashSet<&str> = inherited.iter().copied().collect();

    let mut secrets = secret_names(existing);
    secrets.retain(|secret| is_inherited.contains(secret) || !was_copied.contains(secret));
    let mut copied: Vec<&str> = secrets.iter().copied().filter(|secret| was_copied.contains(secret)).collect();
    let mut present: HashSet<&str> = secrets.iter().copied().collect();
    for secret in inherited.into_iter().filter(|secret| present.insert(secret)) {
        secrets.push(secret);
        copied.push(secret);
    }
    account.annotations_mut().insert(COPIED.to_owned(), copied.join(","));
    account.image_pull_secrets =
        Some(secrets.into_iter().map(|name| LocalObjectReference { name: name.to_owned() }).collect());
    account
}

fn secret_names(account: &ServiceAccount) -> Vec<&str> {
    account.image_pull_secrets.iter().flatten().map(|secret| secret.name.as_str()).collect()
}
