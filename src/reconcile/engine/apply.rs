//! Making the cluster match a plan, without ever touching what the root does not own.

use super::{
    drift,
    pass::{Pass, Trouble},
};
use crate::{
    launcher,
    names::digest,
    reconcile::{
        cache::Cache,
        object::{CONTROLLER, Key, Kind, MANAGED_BY, Object},
        plan::{Policy, Wanted},
    },
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use std::{rc::Rc, time::Duration};

/// A hash of what was last applied. Comparing with the live object alone would miss a field that is no longer wanted.
const APPLIED: &str = "rollcall.dev/applied";
/// No stored object has this version. An apply that carries it creates the object, or conflicts with
/// one that a stranger has made meanwhile: without it, that one would be adopted.
const ONLY_IF_ABSENT: &str = "1";
/// No watch shows a stranger's pod come or go.
const STRANGER_RECHECK: Duration = Duration::from_secs(10);

impl Pass<'_> {
    pub async fn converge(&mut self, objects: &[Wanted]) -> Result<(), Trouble> {
        let keys = objects.iter().map(|wanted| self.key_of(wanted)).collect::<Result<Vec<_>, _>>()?;
        self.prune(|key| !keys.contains(key)).await?;

        // Every name is checked before any is used: a binding must not come to point at a stranger's account.
        let mut claimed = Vec::new();
        for (wanted, key) in objects.iter().zip(&keys).filter(|(wanted, _)| wanted.policy != Policy::Keep) {
            match self.claim(key).await {
                Ok(found) => claimed.push((wanted, key, found)),
                Err(stop @ (Trouble::NameTaken(_) | Trouble::Terminating(_))) => {
                    return self.withdraw_grants().await.and(Err(stop));
                }
                Err(trouble) => return Err(trouble),
            }
        }
        let first_new = claimed.iter().position(|(.., found)| found.is_none());
        for (at, (wanted, key, found)) in claimed.into_iter().enumerate() {
            if Some(at) == first_new {
                self.confirm_root().await?;
            }
            let applied = self.apply(wanted, key, found.as_deref()).await;
            // A grant that could not be brought up to date may be too wide.
            if matches!(&applied, Err(Trouble::Refused { code: ..500, .. })) && found.is_some() && key.kind.is_grant() {
                self.withdraw_grants().await?;
            }
            applied?;
        }
        Ok(())
    }

    /// Watches recover from an outage one by one. What seems to be missing may have gone with a root that the
    /// cache still shows, and must not be made again.
    async fn confirm_root(&self) -> Result<(), Trouble> {
        let (root, key) = (&self.root, &self.root.key);
        let live = self.engine.cluster.get(key).await.map_err(|error| Trouble::of(key, error))?;
        let generation = |object: &Object| object.json()["metadata"]["generation"].as_i64();
        match live {
            Some(live) if live.uid == root.uid && !live.is_deleting && generation(&live) == generation(root) => Ok(()),
            _ => Err(Trouble::Passing(format!("{key} has changed or gone, and the cache is behind"))),
        }
    }

    pub async fn withdraw_grants(&mut self) -> Result<(), Trouble> {
        self.prune(|key| key.kind.is_grant()).await
    }

    pub async fn look_for_stranger(&mut self, pod: Key) -> Result<(), Trouble> {
        self.again_in(STRANGER_RECHECK);
        let found = self.engine.cluster.get(&pod).await.map_err(|error| Trouble::of(&pod, error))?;
        // A pod whose StatefulSet has the expected name is ours, or is a predecessor's and on its way out.
        let is_expected = |found: &Object| {
            found
                .owner
                .as_ref()
                .is_some_and(|owner| Some(&*owner.name) == pod.name.rsplit_once('-').map(|(set, _)| set))
        };
        if found.is_some_and(|found| !found.is_deleting && !is_expected(&found)) {
            Err(Trouble::NameTaken(pod))
        } else {
            Ok(())
        }
    }

    pub async fn confirm_gone(&mut self, key: &Key) -> Result<(), Trouble> {
        match self.engine.cluster.get(key).await.map_err(|error| Trouble::of(key, error))? {
            Some(found) if found.is_owned_by(&self.root) => {
                self.relabel(&found).await.and(Err(Trouble::Passing(format!("{key} is not in the cache yet"))))
            }
            _ => Ok(()),
        }
    }

    /// `key` should belong to the root's own owner.
    pub async fn why_lacking(&self, key: Key) -> Trouble {
        let name = |object: &Object| object.owner.as_ref().map(|owner| (owner.kind.clone(), owner.name.clone()));
        match self.engine.cluster.get(&key).await {
            Ok(Some(found)) if !found.is_managed || name(&found) != name(&self.root) => Trouble::NameTaken(key),
            Ok(_) => Trouble::Passing(format!("waiting for {key}")),
            Err(error) => Trouble::of(&key, error),
        }
    }

    /// A controller can want only what it watches.
    fn key_of(&self, wanted: &Wanted) -> Result<Key, Trouble> {
        let mut kinds =
            self.engine.controller.watches.iter().filter(|watch| watch.is_owned()).map(|watch| watch.kind());
        let kind = kinds.find(|kind| wanted.json["kind"] == kind.name);
        let kind =
            kind.ok_or_else(|| Trouble::Invalid(format!("{} is not watched, which is a bug", wanted.json["kind"])))?;
        let field = |name: &str| wanted.json["metadata"][name].as_str();
        Ok(Key::new(kind, field("namespace").unwrap_or(&self.root.key.namespace), field("name").unwrap_or_default()))
    }

    async fn prune(&mut self, unwanted: impl Fn(&Key) -> bool) -> Result<(), Trouble> {
        let mut doomed: Vec<_> = {
            let cache = self.engine.cache.borrow();
            let is_ours = |child: &Object| {
                cache.watch_of(&child.key).is_some_and(|at| self.engine.controller.watches[at].is_owned())
            };
            cache
                .children(&self.root)
                .filter(|child| is_ours(child) && !child.is_deleting && unwanted(&child.key))
                .cloned()
                .collect()
        };
        // Grants first, and a launcher before its workers, without which it would fail.
        doomed.sort_by_key(|object| (!object.key.kind.is_grant(), object.key.kind != Kind::JOB));
        for object in doomed {
            self.delete(&object, false).await?;
        }
        Ok(())
    }

    /// The root's own object of this name, or `None` when the name is free.
    async fn claim(&mut self, key: &Key) -> Result<Option<Rc<Object>>, Trouble> {
        let cached = self.engine.cache.borrow().get(key).cloned();
        // The cache holds only labelled objects, so it cannot tell that a name is free.
        let found = match cached {
            Some(cached) => Some(cached),
            None => self.engine.cluster.get(key).await.map_err(|error| Trouble::of(key, error))?.map(Rc::new),
        };
        let Some(found) = found else { return Ok(None) };
        let (root, is_own) = (&self.root.key, found.is_owned_by(&self.root));
        // Made for an earlier root of the same name, and not yet collected.
        let is_predecessors = found.is_managed && found.owner.as_ref().is_some_and(|owner| owner.is(root));
        match (is_own, is_predecessors) {
            (false, false) => Err(Trouble::NameTaken(key.clone())),
            _ if found.is_deleting => Err(Trouble::Terminating(key.clone())),
            (true, _) => Ok(Some(found)),
            (false, true) => self.delete(&found, false).await.map(|()| None),
        }
    }

    async fn apply(&mut self, wanted: &Wanted, key: &Key, found: Option<&Object>) -> Result<(), Trouble> {
        let mut json = self.dressed(wanted, key);
        match (found, wanted.policy) {
            (Some(found), Policy::Maintain) if drift::covers(&found.json(), &json) => return Ok(()),
            (Some(found), Policy::Maintain) => json["metadata"]["uid"] = found.uid.clone().into(),
            (Some(found), _) => return self.relabel(found).await,
            (None, policy) => {
                json["metadata"]["resourceVersion"] = ONLY_IF_ABSENT.into();
                if let Policy::OnceWithPassword(field) = policy {
                    json["stringData"][field] = password()?.into();
                }
            }
        }
        let applied = self.engine.write().apply(key, &json).await.map_err(|error| Trouble::of(key, error))?;
        self.wrote(applied);
        Ok(())
    }

    /// An object that is written once still needs its labels, or no watch would show it.
    async fn relabel(&mut self, found: &Object) -> Result<(), Trouble> {
        if !drift::covers(&found.json()["metadata"]["labels"], &self.labels()) {
            let patch = json!({"metadata": {"uid": found.uid, "labels": self.labels()}});
            let patched = self
                .engine
                .write()
                .merge(&found.key, None, &patch)
                .await
                .map_err(|error| Trouble::of(&found.key, error))?;
            self.wrote(patched);
        }
        Ok(())
    }

    fn labels(&self) -> Value {
        json!({MANAGED_BY: "rollcall", CONTROLLER: self.engine.controller.name.as_str()})
    }

    fn dressed(&self, wanted: &Wanted, at: &Key) -> Value {
        let (mut json, Key { kind: Kind { name: kind, api_version }, name, .. }) =
            (wanted.json.clone(), &self.root.key);
        // Without `blockOwnerDeletion`, which would hold up a leader and take a permission on its finalizers.
        let owner =
            json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": self.root.uid, "controller": true});
        let namespace = (!at.namespace.is_empty()).then_some(&at.namespace);
        json_patch::merge(
            &mut json,
            &json!({"metadata": {"namespace": namespace, "labels": self.labels(), "ownerReferences": [owner]}}),
        );
        json["metadata"]["annotations"][APPLIED] = digest(&[&json.to_string()]).into();
        json
    }
}

/// The grants in this root's name that no pass would find among its children. The garbage collector is no help
/// when a root was deleted with `--cascade=orphan`, or is a leader that lives on without its set's label.
pub(super) fn left_behind(cache: &Cache, root: &Key) -> Vec<Rc<Object>> {
    let (name, has_gone) = (launcher::name(&root.name), cache.get(root).is_none());
    let grants = [Kind::ROLE, Kind::ROLE_BINDING].map(|kind| cache.get(&Key::new(kind, &root.namespace, &name)));
    let is_left = |grant: &Object| grant.owner.as_ref().is_none_or(|owner| has_gone && owner.is(root));
    grants.into_iter().flatten().filter(|grant| !grant.is_deleting && is_left(grant)).cloned().collect()
}

fn password() -> Result<String, Trouble> {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Trouble::Passing("the system gave no random bytes".to_owned()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
