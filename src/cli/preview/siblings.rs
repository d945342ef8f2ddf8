//! Checks other objects in the input that would break a job. Admission sees one object at a time, so only preview can
//! report these.

use super::input::Input;
use crate::base::findings::Findings;
use serde_json::Value;

/// The objects of one namespace.
pub struct Siblings<'a> {
    pub input: &'a Input,
    pub namespace: &'a str,
}

impl Siblings<'_> {
    /// Warns when a variable that admission has added to `pod` overrides one from `envFrom`, since `env` takes
    /// precedence.
    pub fn check_env_from(&self, pod: &Value, admitted: &Value, findings: &mut Findings) {
        for container in containers(pod) {
            let Some(after) = containers(admitted).find(|after| after["name"] == container["name"]) else { continue };
            let has = |container: &Value, name: &str| items(&container["env"]).any(|found| found["name"] == name);
            for (source, names) in items(&container["envFrom"]).filter_map(|source| self.supplied_by(source)) {
                let hidden: Vec<String> = names.filter(|name| has(after, name) && !has(container, name)).collect();
                if !hidden.is_empty() {
                    findings.warn(format_args!(
                        "envFrom {source} is overridden by the injected variables: move {} to the container's env",
                        hidden.join(", ")
                    ));
                }
            }
        }
    }

    /// What an entry of `envFrom` refers to, and the names of its variables.
    fn supplied_by<'s>(&'s self, source: &'s Value) -> Option<(String, impl Iterator<Item = String> + 's)> {
        let references = [("ConfigMap", "configMapRef"), ("Secret", "secretRef")];
        let (kind, name) =
            references.into_iter().find_map(|(kind, field)| Some((kind, source[field]["name"].as_str()?)))?;
        let object = self.input.find(kind, self.namespace, name)?;
        let prefix = source["prefix"].as_str().unwrap_or_default();
        let entries = ["data", "stringData"].into_iter().filter_map(|field| object[field].as_object()).flatten();
        Some((format!("{kind} {name}"), entries.map(move |(key, _)| format!("{prefix}{key}"))))
    }
}

pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
