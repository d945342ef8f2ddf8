//! The launcher's Job and its pods, as they are in the cluster.

use super::report::Outcome;
use crate::{
    cache::{JobView, Kind, Object},
    launcher,
    reconcile::plan::{NoPlan, Observed},
};
use k8s_openapi::api::batch::v1::JobCondition;
use std::rc::Rc;

/// A launcher's Job that exists.
pub struct Launcher<'a> {
    pub object: &'a Object,
    pub job: JobView,
    /// Its pods, the ended ones too.
    pub pods: Vec<&'a Rc<Object>>,
}

impl<'a> Launcher<'a> {
    /// The root's launcher. If it `is_expected`, the API server has to confirm that it is gone: it may only have
    /// lost the labels by which the cache would show it.
    pub fn find(observed: &Observed<'a>, is_expected: bool) -> Result<Option<Self>, NoPlan> {
        let Observed { root, cache, .. } = *observed;
        let key = root.key.neighbour(Kind::JOB, &launcher::name(&root.key.name));
        let found = match cache.get(&key) {
            None if is_expected => observed.get_live(key)?,
            cached => cached,
        };
        let Some(object) = found.filter(|found| found.is_owned_by(root)) else { return Ok(None) };
        Ok(Some(Self { object, job: object.view().unwrap_or_default(), pods: cache.children(object).collect() }))
    }

    /// How the Job has ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        if self.condition("Complete").is_some() {
            return Some(Outcome::success());
        }
        let JobCondition { reason, message, .. } = self.condition("Failed")?;
        let message = message.as_deref().unwrap_or("Failed");
        let advice = format!("{message}; see kubectl logs job/{}", self.object.key.name);
        Some(Outcome::failure(reason.as_deref().unwrap_or("Failed"), &advice))
    }

    /// The Job's condition of this type, if it holds.
    fn condition(&self, r#type: &str) -> Option<&JobCondition> {
        let mut conditions = self.job.status.conditions.iter().flatten();
        conditions.find(|condition| condition.type_ == r#type && condition.status == "True")
    }
}
