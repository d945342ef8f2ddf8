//! The engine's steps that apply only to a [`Singleton`].

use super::{context::problem, writer::Writer};
use crate::{
    base::objects,
    controllers::plan::{NoPlan, Observed, Plan, Problem, Purge, Singleton, SingletonInput},
    live::cache::{Key, Kind, Object},
};
use serde_json::json;

/// Creates the root with an empty spec, so that the kind's defaults apply.
pub async fn create(writer: &Writer<'_>, key: &Key) -> Result<(), Problem> {
    let Kind { api_version, name: kind } = key.kind;
    let root = json!({"apiVersion": api_version, "kind": kind, "metadata": objects::named(&key.name), "spec": {}});
    writer.create(key.kind, "", &root).await.map_err(|error| problem(key, error))
}

/// Asks the singleton for a plan. `user` is the user name with which Rollcall authenticates to the API server.
pub fn plan(singleton: &Singleton, observed: &Observed<'_>, user: &str) -> Result<Plan, NoPlan> {
    let mut random = [0; 24];
    aws_lc_rs::rand::fill(&mut random)
        .map_err(|_| NoPlan::Invalid("cannot read random bytes from the operating system".to_owned()))?;
    (singleton.plan)(observed, &SingletonInput { user, random })
}

/// Deletes the objects that a singleton wants purged, which no watch selects. Does nothing for any other `root`.
pub async fn purge(writer: &Writer<'_>, root: &Object) -> Result<(), Problem> {
    let due = writer.context.controller.singleton().and_then(|singleton| (singleton.purge)(root));
    let Some(Purge { kinds, namespace, selector }) = due else { return Ok(()) };
    for kind in kinds {
        let deleted = writer.count_write().delete_labelled(*kind, namespace, selector).await;
        deleted.map_err(|error| problem(&Key::new(*kind, namespace, selector), error))?;
    }
    Ok(())
}
