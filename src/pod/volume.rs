//! Giving a pod a volume of Rollcall's.

use super::{Container, Patch, Slot, Spec};
use crate::findings::Findings;
use serde_json::{Value, json};

pub struct Volume {
    pub name: &'static str,
    pub path: &'static str,
}

impl Volume {
    pub fn mount(&self, read_only: bool) -> Value {
        json!({"name": self.name, "mountPath": self.path, "readOnly": read_only})
    }

    /// Adds whatever is missing of the volume and of its read-only mounts. `source` is a volume without its name.
    pub fn attach<'a>(
        &self,
        mut source: Value,
        spec: &Spec<'_>,
        containers: impl IntoIterator<Item = (Slot, &'a Container<'a>)>,
        patch: &mut Patch,
        findings: &mut Findings,
    ) {
        if !spec.has_volume(self.name) {
            source["name"] = self.name.into();
            patch.append("/spec/volumes", spec.volumes.is_some(), &source);
        }
        for (slot, container) in containers {
            let mounts = container.volume_mounts.as_ref();
            match mounts.into_iter().flatten().find(|mount| mount.mount_path.0.trim_end_matches('/') == self.path) {
                None => patch.append(&slot.pointer("volumeMounts"), mounts.is_some(), &self.mount(true)),
                Some(mount) if mount.name.0 == self.name => {}
                Some(mount) => {
                    let problem =
                        format_args!("is mounted at {}, where Rollcall's files go: mount it elsewhere", self.path);
                    findings.invalid(format_args!("{slot}.volumeMounts"), &mount.name.0, problem);
                }
            }
        }
    }
}
