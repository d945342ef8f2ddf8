//! The labels and annotations that describe a group.

use std::fmt::{self, Display};

macro_rules! keys {
    ($prefix:ident = $domain:literal; $($name:ident = $key:literal,)*) => {
        pub const $prefix: &str = $domain;
        $(pub const $name: &str = concat!($domain, $key);)*
    };
}

keys! {
    UPSTREAM = "leaderworkerset.sigs.k8s.io/";

    SET_NAME = "name",
    GROUP_INDEX = "group-index",
    GROUP_KEY = "group-key",
    WORKER_INDEX = "worker-index",
    SUBGROUP_INDEX = "subgroup-index",
    SUBGROUP_KEY = "subgroup-key",
    REVISION = "template-revision-hash",

    SIZE = "size",
    LEADER_NAME = "leader-name",
    LEADER_REQUESTS_TPUS = "leader-requests-tpus",
    SUBDOMAIN_POLICY = "subdomainPolicy",
    SUBGROUP_SIZE = "subgroup-size",
    SUBGROUP_POLICY = "subgroup-policy-type",
    EXCLUSIVE_TOPOLOGY = "exclusive-topology",
    SUBGROUP_EXCLUSIVE_TOPOLOGY = "subgroup-exclusive-topology",
    GROUP_IDENTITY = "group-identity",
}

keys! {
    ROLLCALL = "rollcall.dev/";

    FRAMEWORKS = "frameworks",
    RANKS = "ranks",
    SLOTS = "slots",
    COLOCATE_TOPOLOGY = "colocate-topology",
    FILES = "files",
    CONFIG_HASH = "config-hash",
}

pub const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";
pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// The labels that say who a pod is.
pub const IDENTITY: [&str; 6] = [SET_NAME, GROUP_INDEX, GROUP_KEY, WORKER_INDEX, SUBGROUP_INDEX, SUBGROUP_KEY];

/// Whether Rollcall has any use for a label or annotation.
pub fn matters(key: &str) -> bool {
    key.starts_with(UPSTREAM) || key.starts_with(ROLLCALL) || key == VOLCANO_GROUP || key == DEFAULT_CONTAINER
}

/// How a message names a label.
pub fn label(key: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "metadata.labels[{key}]"))
}

/// How a message names an annotation.
pub fn annotation(key: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "metadata.annotations[{key}]"))
}
