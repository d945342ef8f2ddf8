//! Warns of settings under which a member's failure does not have the effect that the manifest intends.

use super::parent::JobTemplate;
use crate::{
    base::findings::Findings,
    inject::rules,
    model::{
        group::keys::PROCESSES,
        pod::{ContainerPath, ContainerRef, ExitRule, Spec},
    },
};
use std::ops::RangeInclusive;

/// The code with which torchrun exits when a worker has failed, and Python after an exception.
const GENERAL_FAILURE: i32 = 1;
/// The other exit codes that a program chooses. Higher ones come from a shell or stand for signals.
const CHOSEN_CODES: RangeInclusive<i32> = 2..=125;

pub fn check(template: &JobTemplate<'_>, findings: &mut Findings) {
    let (Some(spec), Some(main)) = (&template.pod.spec, template.pod.default_container()) else { return };
    check_exit_codes(template, main, findings);
    if template.options().is_supervised() && template.restart_policy() == "Never" {
        check_uncounted_restarts(template, spec, main, findings);
        check_other_containers(template, spec, main, findings);
    }
}

/// Whether the kubelet restarts the main container after an ordinary failure, although the pod's policy is `Never`. The
/// Job controller counts container restarts only under `OnFailure`.
pub fn has_uncounted_restarts(template: &JobTemplate<'_>) -> bool {
    let restarts = |main: ContainerRef<'_>| {
        restarts_by_policy(main) || main.restart_rules().iter().any(|rule| rule.matches(GENERAL_FAILURE))
    };
    template.restart_policy() == "Never" && template.pod.default_container().is_some_and(restarts)
}

/// Whether the `podFailurePolicy` fails the Job or the index after an ordinary failure, whatever the backoff limit is.
pub fn fails_without_retry(template: &JobTemplate<'_>) -> bool {
    let Some(main) = template.pod.default_container() else { return false };
    let matches = |rule: &&ExitRule<'_>| !rule.listed_codes(main.name()).is_empty() && rule.matches(GENERAL_FAILURE);
    template.spec.failure_rules().iter().find(matches).is_some_and(|rule| rule.action().starts_with("Fail"))
}

fn restarts_by_policy(container: ContainerRef<'_>) -> bool {
    ["OnFailure", "Always"].contains(&container.restart_policy())
}

fn check_exit_codes(template: &JobTemplate<'_>, main: ContainerRef<'_>, findings: &mut Findings) {
    let chosen_code = |rule: &ExitRule<'_>| {
        let codes = rule.listed_codes(main.name());
        codes.iter().copied().find(|code| CHOSEN_CODES.contains(code)).filter(|_| !codes.contains(&GENERAL_FAILURE))
    };
    let of_job =
        template.spec.failure_rules().iter().find_map(chosen_code).map(|code| ("podFailurePolicy".into(), code));
    let of_container = || {
        let code = main.restart_rules().iter().find_map(chosen_code)?;
        Some((format!("template.{}.restartPolicyRules", main.path), code))
    };
    if let Some((field, code)) = of_job.or_else(of_container)
        && let Some(launcher) = rules::hides_exit_code(main)
    {
        findings.warn(format_args!(
            "{} lists exit code {code}, but {launcher} exits with 1 whichever code its workers exit with: use \
             {PROCESSES}: per-slot in place of {launcher}",
            template.field(field)
        ));
    }
}

fn check_uncounted_restarts(
    template: &JobTemplate<'_>,
    spec: &Spec<'_>,
    main: ContainerRef<'_>,
    findings: &mut Findings,
) {
    let field = match main.restart_rules() {
        _ if restarts_by_policy(main) => "restartPolicy",
        [_, ..] => "restartPolicyRules",
        [] => return,
    };
    if template.spec.active_deadline_seconds.or(spec.active_deadline_seconds).is_none() {
        findings.warn(format_args!(
            "{}: these restarts do not count against backoffLimit, so a failure that repeats restarts the group \
             forever: remove the field, or set activeDeadlineSeconds",
            template.field(format_args!("template.{}.{field}", main.path))
        ));
    }
}

/// A pod is replaced only once all its regular containers have exited.
fn check_other_containers(
    template: &JobTemplate<'_>,
    spec: &Spec<'_>,
    main: ContainerRef<'_>,
    findings: &mut Findings,
) {
    // A second container with accelerators is no sidecar, and has a warning of its own.
    let is_sidecar = |other: &ContainerRef<'_>| {
        matches!(other.path, ContainerPath::Regular(_)) && other.path != main.path && !other.has_accelerators()
    };
    let Some(other) = spec.running_containers().find(is_sidecar).filter(|_| !has_uncounted_restarts(template)) else {
        return;
    };
    let alternative =
        if template.spec.forbids_on_failure().is_none() { ", or use restartPolicy OnFailure" } else { "" };
    findings.warn(format_args!(
        "{} can outlive a failed main container, so the pod is not replaced: make it a native \
         sidecar{alternative}. A final upload belongs in the main command",
        template.field(format_args!("template.{}", other.path))
    ));
}
