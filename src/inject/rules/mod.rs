//! Validation rules for mistakes in pod templates that would make a job hang. They apply to every kind of job.
//!
//! A mistake that is certain to fail is a validation error. Any other is a warning, because another webhook may fix the
//! pod, and a manifest that worked before must still be admitted. The rules run only on parent objects, so they add
//! nothing to the cost of admitting a pod.

mod command;
mod devices;
mod false_success;
mod job;
mod launch;
mod main_container;
mod mounts;
mod near_misses;
mod owner;
mod restart;
mod scripts;
mod validity;
mod variables;

pub use job::{Job, Template};
pub use launch::{head_only_port, hides_exit_code, is_vllm_headless, launches};
pub use near_misses::misplaced_tags;
pub use owner::OwnerKind;

use super::proxy;
use crate::base::findings::Findings;

/// Applies every rule.
pub fn check(job: &Job<'_>, findings: &mut Findings) {
    let capacity = launch::Capacity::of(job);
    for template in &job.templates {
        let mut found = Findings::default();
        near_misses::check_tags(template.pod, &mut found);
        if let Some(warning) = proxy::warning(template.pod) {
            found.warn(warning);
        }
        if let Some(spec) = &template.pod.spec {
            template.owner.check(spec, &mut found);
            validity::check(template, spec, &mut found);
            validity::check_dns(job, spec, &mut found);
            devices::check_slots(job, template, spec, &mut found);
            devices::check_tpu_topology(template, spec, &mut found);
            devices::check_vllm_on_tpus(template, spec, &mut found);
            let commands = template.commands();
            launch::check(job, capacity, template, &commands, &mut found);
            false_success::check(job, template, &commands, &mut found);
            variables::check(template, &commands, &mut found);
            restart::check_template(template, spec, &mut found);
            scripts::check(job, template, &commands, &mut found);
            main_container::check(job, template, spec, &mut found);
            mounts::check(job, template, spec, &mut found);
            near_misses::check_main_container(job, template, spec, &mut found);
        }
        findings.merge_from_pod(found, &template.name, |field| format!("{}.{field}", template.field));
    }
    devices::check_equal_slots(job, findings);
    devices::check_multislice(job, findings);
    restart::check_templates_match(job, findings);
}
