//! Rejects read-only volumes in which the container runtime could not create a mount point for Rollcall's files.

use super::{Job, Template};
use crate::{
    base::findings::Findings,
    contract::mpi::CONFIG_DIR,
    inject::files,
    model::{group::keys, pod::Spec},
};

pub(super) fn check(job: &Job<'_>, template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let launcher = template.pod.default_container().filter(|_| template.is_launcher);
    let with_files = spec.all_containers().filter(|_| template.pod.annotations().has(keys::FILES));
    let wanted = launcher.map(|main| (main, CONFIG_DIR)).into_iter().chain(with_files.map(|each| (each, files::DIR)));
    let volumes = spec.volumes_by_name();
    for (container, path) in wanted {
        let Some(mount) = container.mount_around(path) else { continue };
        if !volumes.get(&*mount.name).is_some_and(|volume| volume.refuses_mount_points(mount)) {
            continue;
        }
        let field = format_args!("{}.volumeMounts", container.path);
        let problem = format_args!(
            "is read-only at {}, so Rollcall cannot mount {path} inside it: mount it elsewhere, mount single files \
             with subPath, or make it writable",
            &*mount.mount_path
        );
        // A job that runs has a volume in which the mount point exists.
        if job.may_be_running {
            findings.warn_invalid(field, &*mount.name, problem);
        } else {
            findings.invalid(field, &*mount.name, problem);
        }
    }
}
