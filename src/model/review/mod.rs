//! The admission protocol, as a pure function from the bytes of a review to the bytes of its reply.
//!
//! This module is independent of any kind. A [`Route`] connects it to the mutator or validator of one kind.

mod evaluate;
mod limits;
mod serde_errors;
mod verdict;
mod wire;

pub use evaluate::{Change, DecodeError, NotAReview, Resource, Route, evaluate};
pub use limits::Limits;
pub use serde_errors::describe_decode_error;
pub use verdict::Outcome;

/// A [`Route`] at `$path` for a [`Resource`]. A mutator returns a `Patch`, and a validator nothing.
///
/// This is a macro because each handler takes a type that borrows from the review, which a function signature cannot
/// express generically.
macro_rules! route {
    ($path:literal, $resource:expr, mutator = $mutate:path) => {
        $crate::model::review::Route {
            path: $path,
            resource: $resource,
            only_warns: false,
            handler: |body, settings| $crate::model::review::evaluate(body, settings, $mutate),
        }
    };
    ($path:literal, $resource:expr, validator = $validate:path) => {
        $crate::model::review::Route {
            path: $path,
            resource: $resource,
            only_warns: false,
            handler: |body, settings| {
                $crate::model::review::evaluate(body, settings, |change, findings| {
                    $validate(change, findings);
                    $crate::model::pod::Patch::default()
                })
            },
        }
    };
}
pub(crate) use route;
