//! The input of the validation rules: a job and its pod templates.

use super::{
    command::{Command, MAX_TEXT_BYTES, UNKNOWN},
    owner::OwnerKind,
};
use crate::{
    contract::supervisor::RANK_VARIABLES,
    inject::wiring,
    model::{
        group::Member,
        pod::{ContainerRef, Pod, Spec},
    },
};

/// The fixed number of bytes that each container counts towards [`MAX_TEXT_BYTES`], in addition to its own text and the
/// head's address.
const BYTES_PER_CONTAINER: usize = 512;

/// A job of any kind, as these rules see it.
pub struct Job<'a> {
    pub templates: Vec<Template<'a>>,
    /// How many pods it has.
    pub size: u32,
    /// The slots per pod, if the parent object sets them. This overrides the templates.
    pub own_slots: Option<u32>,
    /// Whether the job is being created. A job is rejected for its commands only on creation.
    pub is_new: bool,
    /// Whether the job may have pods already.
    pub may_be_running: bool,
}

/// A pod template, as it applies to one pod. A job lists its templates for the leader, and for the first and last
/// worker that each template creates.
pub struct Template<'a> {
    /// The template's field path in the parent object.
    pub field: String,
    /// A short name for warnings, whose length is limited.
    pub name: String,
    pub pod: &'a Pod<'a>,
    pub owner: OwnerKind,
    /// The volumes that the owner adds from volume claim templates.
    pub claims: Vec<&'a str>,
    /// The environment variables that this kind of job gives every container, with their values in this pod where
    /// known.
    pub variables: Vec<(&'static str, Option<String>)>,
    /// The pod's group membership, if it is in a group.
    pub member: Option<Member<'a>>,
    pub is_launcher: bool,
    pub has_rank: bool,
}

impl Job<'_> {
    /// How many pods have a rank. Only the first pod can be without one.
    pub(super) fn ranks(&self) -> u32 {
        let leaves_one_out = |template: &Template<'_>| {
            !template.has_rank || template.member.as_ref().is_some_and(|member| member.ranks().start > 0)
        };
        self.size.saturating_sub(self.templates.iter().any(leaves_one_out).into())
    }

    pub(super) fn has_several_templates(&self) -> bool {
        self.templates.windows(2).any(|pair| pair[0].field != pair[1].field)
    }

    pub(super) fn has_launcher(&self) -> bool {
        self.templates.iter().any(|template| template.is_launcher)
    }
}

impl Template<'_> {
    /// Whether the agent runs the main container's command once for each slot.
    pub(super) fn runs_per_slot(&self) -> bool {
        self.has_rank && self.member.as_ref().is_some_and(|member| member.options.per_slot)
    }

    /// What each container runs, as the user wrote it, with the environment variables that it has in this pod.
    pub(super) fn commands<'s>(&'s self) -> Vec<Command<'s>> {
        let slots = self.pod.slots();
        let per_slot = self.pod.default_container().filter(|_| slots > 1 && self.runs_per_slot()).map(|main| main.path);
        let read = |container: ContainerRef<'s>| {
            let wired = self.member.as_ref().map(|member| wiring::framework_variables(member, slots, container));
            let of_kind = self.variables.iter().map(|(name, value)| (*name, value.as_deref()));
            let injected = of_kind.chain(wired.iter().flatten().map(|variable| (variable.name, variable.text())));
            let of_agent = RANK_VARIABLES.into_iter().filter(|_| Some(container.path) == per_slot);
            let injected = injected.chain(of_agent.map(|name| (name, None)));
            Command::read(container, injected.map(|(name, value)| (name, value.unwrap_or(UNKNOWN))))
        };
        let address = self.member.as_ref().map_or(0, |member| member.head_address().len());
        let mut length = 0;
        let fits = |container: &ContainerRef<'_>| {
            length += BYTES_PER_CONTAINER + address + Command::length(*container);
            length <= MAX_TEXT_BYTES
        };
        self.pod.spec.iter().flat_map(Spec::all_containers).take_while(fits).map(read).collect()
    }
}
