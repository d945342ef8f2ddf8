//! A pod that does not exist yet, as its controller would send it to admission.

use crate::{
    base::{tags::Tags, text::Text},
    model::pod::{Pod, PodMeta},
};
use serde_json::{Map, Value, json};

/// A template's names, labels and annotations, with what controllers add to them.
pub struct PlannedPod<'a> {
    name: String,
    namespace: &'a str,
    hostname: String,
    pub subdomain: String,
    pub labels: Tags<'a>,
    pub annotations: Tags<'a>,
}

impl<'a> PlannedPod<'a> {
    /// A pod of `template` with these names, to which nothing else has been added yet.
    pub fn of(template: &Pod<'a>, namespace: &'a str, name: String, hostname: String) -> Self {
        Self {
            name,
            namespace,
            hostname,
            subdomain: template.spec.as_ref().map_or("", |spec| Text::or_empty(&spec.subdomain)).to_owned(),
            labels: template.labels().clone(),
            annotations: template.annotations().clone(),
        }
    }

    /// The metadata from which the pod's position in its group is derived.
    pub fn meta(&self) -> PodMeta<'_> {
        let Self { name, namespace, hostname, subdomain, labels, annotations } = self;
        PodMeta { name, namespace, hostname, subdomain, labels, annotations }
    }

    /// The complete pod as JSON. A view holds only the fields that Rollcall reads, so the rest comes from the
    /// `template`'s JSON. `claims` names the parent's claim templates, each of which becomes a volume.
    pub fn to_json<'c>(&self, template: &Value, claims: impl Iterator<Item = &'c str>) -> Value {
        let mut spec = template["spec"].as_object().cloned().unwrap_or_default();
        for name in claims {
            let claim = json!({"claimName": format!("{name}-{}", self.hostname)});
            let mut volumes = spec.get("volumes").and_then(Value::as_array).cloned().unwrap_or_default();
            volumes.retain(|volume| volume["name"] != name);
            volumes.push(json!({"name": name, "persistentVolumeClaim": claim}));
            spec.insert("volumes".to_owned(), volumes.into());
        }
        spec.insert("hostname".to_owned(), self.hostname.as_str().into());
        spec.insert("subdomain".to_owned(), self.subdomain.as_str().into());
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": self.name,
                "namespace": self.namespace,
                "labels": with_tags(&template["metadata"]["labels"], &self.labels),
                "annotations": with_tags(&template["metadata"]["annotations"], &self.annotations),
            },
            "spec": spec,
        })
    }
}

fn with_tags(map: &Value, tags: &Tags<'_>) -> Map<String, Value> {
    let mut all = map.as_object().cloned().unwrap_or_default();
    all.extend(tags.iter().map(|(key, value)| (key.to_owned(), value.into())));
    all
}
