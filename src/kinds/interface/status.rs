//! What `rollcall status` needs from a kind.

use crate::live::{
    cache::{Cache, Kind, Object},
    job::{JobOutline, NoOutline},
};
use std::rc::Rc;

/// A kind of job that `rollcall status` can show.
pub struct JobKind {
    pub kind: Kind,
    /// The names for the kind on the command line, with the usual name first.
    pub names: &'static [&'static str],
    /// A label that holds the job's name on each of its pods, if there is a reliable one.
    pub pod_label: Option<&'static str>,
    /// The name of the job of this kind for which an object creates pods, if any.
    pub job_of: fn(&Object) -> Option<String>,
    /// Builds the outline of the named job from the objects that `job_of` maps to it. The cache need not hold their
    /// parent.
    pub outline: fn(&str, Owners<'_>, &Cache) -> Result<JobOutline, NoOutline>,
}

/// The objects that create one job's pods.
pub type Owners<'a> = &'a [&'a Rc<Object>];
