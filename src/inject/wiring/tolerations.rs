//! With `restart: group`, a pod is evicted from a lost node after 30 s instead of 300 s, because its whole group waits
//! for it.

use crate::model::pod::{NODE_TAINTS, PatchBuilder, Spec};
use json_patch::jsonptr::Pointer;
use serde_json::json;

const TOLERATIONS: &Pointer = Pointer::from_static("/spec/tolerations");
const SECONDS: u32 = 30;

/// The API server has already added its default toleration for each taint that the template does not tolerate.
pub(super) fn shorten(spec: &Spec<'_>, patch: &mut PatchBuilder) {
    let tolerations = spec.tolerations.as_deref().unwrap_or_default();
    for taint in NODE_TAINTS {
        let short = json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": SECONDS});
        match tolerations.iter().enumerate().find(|(_, toleration)| toleration.delays_eviction_for(taint)) {
            None => patch.append(TOLERATIONS, spec.tolerations.is_some(), short),
            Some((position, toleration)) if toleration.is_like_default() => {
                patch.set(&TOLERATIONS.with_trailing_token(position), "tolerationSeconds", SECONDS);
            }
            Some(_) => {}
        }
    }
}
