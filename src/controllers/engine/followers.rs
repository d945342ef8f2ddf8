//! Tracks which objects each root depends on, in addition to those that it owns.

use crate::{controllers::plan::Followed, live::cache::Key};
use std::collections::{HashMap, HashSet};

/// The objects that each root's last plan followed, indexed in both directions.
#[derive(Default)]
pub struct Followers {
    by_root: HashMap<Key, Vec<Followed>>,
    by_object: HashMap<Followed, HashSet<Key>>,
}

impl Followers {
    /// Replaces the objects that `root` follows.
    pub fn set(&mut self, root: &Key, objects: Vec<Followed>) {
        for old in self.by_root.remove(root).into_iter().flatten() {
            if let Some(roots) = self.by_object.get_mut(&old) {
                roots.remove(root);
                if roots.is_empty() {
                    self.by_object.remove(&old);
                }
            }
        }
        for object in &objects {
            self.by_object.entry(object.clone()).or_default().insert(root.clone());
        }
        if !objects.is_empty() {
            self.by_root.insert(root.clone(), objects);
        }
    }

    /// The roots that follow `object`.
    pub fn of<'a>(&'a self, object: &Followed) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.by_object.get(object).into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::live::cache::Kind;

    #[test]
    fn a_new_plan_replaces_the_followed_objects_and_leaks_no_entries() {
        let [root, old, new] = ["root", "old", "new"].map(|name| Key::new(Kind::CONFIG_MAP, "ml", name));
        let [old, new] = [old, new].map(Followed::Object);
        let mut followers = Followers::default();
        followers.set(&root, vec![old.clone()]);
        followers.set(&root, vec![new.clone(), new.clone()]);
        assert_eq!(followers.of(&old).count(), 0);
        assert_eq!(followers.of(&new).collect::<Vec<_>>(), [&root]);

        followers.set(&root, Vec::new());
        assert!(followers.by_root.is_empty() && followers.by_object.is_empty());
    }
}
