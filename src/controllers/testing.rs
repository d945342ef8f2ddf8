//! Helpers for unit tests, which get a controller's plan for a few objects.

pub use crate::live::cache::test_objects::*;

use super::plan::{Answers, Controller, NoPlan, Objects, Observed, Plan, Planner, Problem, Query};
use crate::{
    base::settings::Settings,
    live::cache::{Kind, Object},
};
use serde_json::Value;
use std::rc::Rc;

/// The plan for the first of `objects`, in a cluster that has exactly the cached objects.
pub fn plan(controller: &Controller, objects: &[TestObject]) -> Plan {
    plan_with_live(controller, objects, Some(objects))
}

/// The plan for the first of the `cached` objects. The API server has the `live` objects, or is unavailable if that is
/// `None`.
pub fn plan_with_live(controller: &Controller, cached: &[TestObject], live: Option<&[TestObject]>) -> Plan {
    let Planner::Each(plan) = controller.plan else { panic!("a singleton's plan needs more input") };
    let mut answers = Answers::new();
    loop {
        let observed = Observed {
            root: &cached[0].cached(),
            cache: &cache(cached),
            now: NOW.parse().unwrap(),
            lost_nodes: &Default::default(),
            settings: &Settings { agent_image: Some("agent".to_owned()), ..Settings::default() },
            answers: &answers,
            followed: Default::default(),
        };
        let query = match plan(&observed) {
            Ok(plan) => return plan,
            Err(NoPlan::Invalid(reason)) => panic!("invalid: {reason}"),
            Err(NoPlan::Ask(query)) => query,
        };
        let matches = |object: &Rc<Object>| match &query {
            Query::Get(key) => object.key == *key,
            Query::List(kind, _) => object.key.kind == *kind,
        };
        let found = live.map(|live| live.iter().map(TestObject::cached).filter(matches).collect());
        let earlier = answers.insert(query, found.ok_or(Problem::Transient("unavailable".to_owned())));
        assert!(earlier.is_none(), "the controller makes no plan without an answer");
    }
}

/// What the plan would create or maintain of this kind, or null.
pub fn wanted(plan: &Plan, kind: Kind) -> Value {
    let Objects::Exactly(objects) = &plan.objects else { panic!("the plan lists no objects") };
    objects.iter().filter(|wanted| wanted.kind == kind).find_map(|wanted| wanted.json().cloned()).unwrap_or_default()
}
