//! The view of a PersistentVolumeClaim template, from which a controller creates a volume for each pod.

use super::Metadata;
use serde::{Deserialize, de::IgnoredAny};

/// One claim template.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a claim template")]
pub struct Claim<'a> {
    metadata: Option<Box<Metadata<'a>>>,
    spec: Option<ClaimSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a claim's spec")]
struct ClaimSpec {
    access_modes: Option<Vec<IgnoredAny>>,
    resources: Option<Requirements>,
}

#[derive(Deserialize)]
#[serde(expecting = "limits and requests")]
struct Requirements {
    requests: Option<Requests>,
}

#[derive(Deserialize)]
#[serde(expecting = "a map of quantities")]
struct Requests {
    storage: Option<IgnoredAny>,
}

impl Claim<'_> {
    /// The template's name, which is also the volume's name.
    pub fn name(&self) -> &str {
        self.metadata.as_deref().map_or("", Metadata::name)
    }

    /// Whether the claim lists an access mode.
    pub fn has_access_mode(&self) -> bool {
        self.spec.as_ref().and_then(|spec| spec.access_modes.as_ref()).is_some_and(|modes| !modes.is_empty())
    }

    /// Whether the claim requests an amount of storage.
    pub fn has_size(&self) -> bool {
        let requests = self.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
        requests.is_some_and(|requests| requests.storage.is_some())
    }
}
