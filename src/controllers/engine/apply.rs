//! Makes the cluster match a plan's objects, without ever changing an object that the root does not own.

use super::{
    drift, orphans,
    rbac::{self, Situation},
    writer::Writer,
};
use crate::{
    base::{
        names::digest,
        objects::{self, StringMap},
    },
    controllers::plan::{Action, FilesRequest, Problem, Wanted},
    live::{
        cache::{Key, Object, managed_labels},
        cluster::Precondition,
    },
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};
use std::{cmp::Reverse, rc::Rc};

/// A hash of what was last applied. Comparing with the live object alone would miss a field that is no longer wanted.
const APPLIED_HASH: &str = "rollcall.dev/applied";
/// No stored object has this resource version. An apply with it either creates the object, or conflicts with an object
/// that someone else has just created and that would otherwise be adopted.
const ONLY_IF_ABSENT: &str = "1";

/// Writes and deletes the objects of one root.
pub struct Applier<'a> {
    pub writer: &'a Writer<'a>,
    pub root: &'a Object,
}

/// A wanted object whose name the root may use.
struct Claimed<'a> {
    key: &'a Key,
    action: Action,
    /// The root's own object of that name, or `None` when the name is free.
    existing: Option<Rc<Object>>,
}

impl Applier<'_> {
    /// Deletes the root's objects that are not in `objects`, and then applies `objects` in order. `render` returns the
    /// action for the named ConfigMap of rendered files, and is called only when that ConfigMap is next, so that no
    /// Role or RoleBinding waits for it.
    pub async fn converge(
        &self,
        objects: Vec<Wanted>,
        mut render: impl AsyncFnMut(&str, FilesRequest) -> Action,
    ) -> Result<(), Problem> {
        let keys = objects.iter().map(|wanted| self.key_of(wanted)).collect::<Result<Vec<_>, _>>()?;
        self.revoke_rbac(Situation::Planned(&keys)).await?;
        self.prune(&keys).await?;

        // Every name is checked before any is used, so that no RoleBinding refers to someone else's ServiceAccount.
        let claimed = self.claim_all(objects, &keys).await;
        if let Err(problem) = &claimed {
            self.revoke_rbac(Situation::NameUnavailable(problem)).await?;
        }

        let mut is_root_confirmed = false;
        for mut object in claimed? {
            object.action = match object.action {
                Action::Render(request) => render(&object.key.name, request).await,
                action => action,
            };
            if matches!(object.action, Action::Keep) {
                continue;
            }
            if object.existing.is_none() && !is_root_confirmed {
                self.confirm_root().await?;
                is_root_confirmed = true;
            }
            if let Err(problem) = self.write(&object).await {
                let existing = object.existing.as_deref();
                self.revoke_rbac(Situation::WriteFailed { existing, problem: &problem }).await?;
                return Err(problem);
            }
        }
        Ok(())
    }

    /// Deletes the root's Roles and RoleBindings that must not exist in this `situation`.
    pub async fn revoke_rbac(&self, situation: Situation<'_>) -> Result<(), Problem> {
        let revoked = rbac::to_revoke(&self.writer.context.cache.borrow(), self.root, situation);
        self.delete_all(&revoked).await
    }

    /// The key of a wanted object. A controller may want only kinds that it watches.
    fn key_of(&self, wanted: &Wanted) -> Result<Key, Problem> {
        if self.writer.context.watches.iter().any(|watch| watch.is_owned() && watch.kind() == wanted.kind) {
            Ok(wanted.key(&self.root.key))
        } else {
            Err(Problem::Invalid(format!("{} is not watched, which is a bug", wanted.kind.name)))
        }
    }

    /// Deletes the root's objects that are not `wanted`, other than Roles and RoleBindings.
    async fn prune(&self, wanted: &[Key]) -> Result<(), Problem> {
        let context = self.writer.context;
        let unwanted = {
            let cache = context.cache.borrow();
            let is_ours = |key: &Key| cache.watch_of(key).is_some_and(|watch| context.watches[watch].is_owned());
            let children = cache.children(self.root).filter(|child| !child.is_deleting && is_ours(&child.key));
            let mut unwanted: Vec<_> = children
                .filter(|child| !rbac::is_rbac(child.key.kind) && !wanted.contains(&child.key))
                .cloned()
                .collect();
            unwanted.sort_by_key(|object| Reverse(cache.watch_of(&object.key)));
            unwanted
        };
        self.delete_all(&unwanted).await
    }

    async fn delete_all(&self, objects: &[Rc<Object>]) -> Result<(), Problem> {
        for object in objects {
            self.writer.delete(object, Precondition::SameUid).await?;
        }
        Ok(())
    }

    async fn claim_all<'o>(&self, objects: Vec<Wanted>, keys: &'o [Key]) -> Result<Vec<Claimed<'o>>, Problem> {
        let mut claimed = Vec::new();
        for (Wanted { action, .. }, key) in objects.into_iter().zip(keys) {
            if !matches!(action, Action::Keep) {
                claimed.push(Claimed { key, action, existing: self.claim(key).await? });
            }
        }
        Ok(claimed)
    }

    /// The root's own object of this name, or `None` when the name is free.
    async fn claim(&self, key: &Key) -> Result<Option<Rc<Object>>, Problem> {
        let context = self.writer.context;
        // The cache holds only labelled objects, so it cannot tell that a name is free.
        let found = match context.cached(key) {
            Some(cached) => Some(cached),
            None => context.get_live(key).await?,
        };
        let Some(found) = found else { return Ok(None) };

        let is_own = found.is_owned_by(self.root) || orphans::is_orphan(&found, context.controller);
        // The object was created for an earlier root of the same name, and has not been garbage-collected yet.
        let is_predecessors =
            found.is_managed && found.owner.as_ref().is_some_and(|owner| owner.has_key(&self.root.key));
        if !is_own && !is_predecessors {
            Err(Problem::NameTaken(key.clone()))
        } else if found.is_deleting {
            Err(Problem::Terminating(key.clone()))
        } else if is_own && found.is_too_large() {
            Err(Problem::Invalid(found.too_large()))
        } else if is_own {
            Ok(Some(found))
        } else {
            self.writer.delete(&found, Precondition::SameUid).await?;
            Ok(None)
        }
    }

    /// Checks with the API server that the root still exists. Watches recover from an outage one by one, so a missing
    /// object may have been deleted with a root that is still in the cache, and must then not be recreated.
    async fn confirm_root(&self) -> Result<(), Problem> {
        let root = self.root;
        match self.writer.context.get_live(&root.key).await? {
            Some(live) if live.uid == root.uid && live.generation == root.generation && !live.is_deleting => Ok(()),
            _ => Err(Problem::Transient(format!("{} was changed or deleted, and the cache is stale", root.key))),
        }
    }

    async fn write(&self, object: &Claimed<'_>) -> Result<(), Problem> {
        let key = object.key;
        match (&object.action, &object.existing) {
            (Action::Maintain(json), Some(existing)) => self.update(existing, with_hash(self.owned(key, json))).await,
            (Action::Maintain(json), None) => self.create(key, with_hash(self.owned(key, json))).await,
            (Action::CreateOnce(json), None) => self.create(key, self.owned(key, json)).await,
            (Action::CreateOnce(_), Some(existing)) => self.update_tags(existing, &StringMap::new()).await,
            (Action::Annotate(annotations), Some(existing)) => self.update_tags(existing, annotations).await,
            (Action::Annotate(_), None) | (Action::Render(_) | Action::Keep, _) => Ok(()),
        }
    }

    async fn create(&self, key: &Key, mut json: Value) -> Result<(), Problem> {
        json["metadata"]["resourceVersion"] = ONLY_IF_ABSENT.into();
        self.writer.apply(key, &json).await
    }

    async fn update(&self, existing: &Object, mut json: Value) -> Result<(), Problem> {
        if drift::is_as_wanted(existing, &json) {
            return Ok(());
        }
        json["metadata"]["uid"] = existing.uid.as_str().into();
        self.writer.apply(&existing.key, &json).await
    }

    /// Updates only the labels and `annotations`. An object that is not maintained still needs its labels, or no watch
    /// would select it.
    async fn update_tags(&self, existing: &Object, annotations: &StringMap) -> Result<(), Problem> {
        let metadata = ObjectMeta {
            uid: Some(existing.uid.clone()),
            labels: Some(managed_labels(self.writer.context.controller.name)),
            annotations: Some(annotations.clone()),
            ..ObjectMeta::default()
        };
        let patch = json!({"metadata": metadata});
        if drift::covers(&existing.json(), &patch) { Ok(()) } else { self.writer.merge(&existing.key, &patch).await }
    }

    /// The object with its namespace, the controller's labels, and the root as its owner.
    fn owned(&self, key: &Key, json: &Value) -> Value {
        let root = &self.root.key;
        let is_marked = orphans::is_marked(key.kind, self.writer.context.controller);
        let owner = OwnerReference {
            api_version: root.kind.api_version.to_owned(),
            kind: root.kind.name.to_owned(),
            name: root.name.clone(),
            uid: self.root.uid.clone(),
            controller: Some(true),
            // Blocking would delay the root's deletion, and would require permission to update its finalizers.
            block_owner_deletion: None,
        };
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            labels: Some(managed_labels(self.writer.context.controller.name)),
            annotations: is_marked.then(|| objects::map([(orphans::MADE_AS, &key.name)])),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        };
        let mut json = json.clone();
        json_patch::merge(&mut json["metadata"], &json!(metadata));
        json
    }
}

fn with_hash(mut json: Value) -> Value {
    json["metadata"]["annotations"][APPLIED_HASH] = digest(&[&json.to_string()]).into();
    json
}
