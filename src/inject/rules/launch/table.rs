//! The types that define a launcher's settings, and a call to a launcher.

use crate::{
    inject::rules::command::{Command, Flags, Program, Syntax, known},
    model::{
        group::{Framework, Member},
        pod::ContainerRef,
    },
};

/// A program that starts a job's processes.
pub struct Launcher {
    /// The commands and Python modules that run the launcher.
    pub names: &'static [&'static str],
    /// The launcher is validated in pods that use one of these frameworks.
    pub frameworks: &'static [Framework],
    pub syntax: Syntax,
    pub settings: &'static [Setting],
    /// Reports a call that ignores the injected configuration. Applies only to a group of several pods.
    pub misuse: fn(&Call<'_>) -> Option<Problem>,
}

/// A launcher setting that must be consistent with the group.
pub struct Setting {
    pub kind: SettingKind,
    flags: &'static [&'static str],
    /// The variable that is read when no flag is given.
    variable: Option<&'static str>,
    default: Option<&'static str>,
    /// Whether the launcher uses the setting in this call.
    applies: fn(&Call<'_>) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SettingKind {
    /// The pod runs without peers.
    Standalone,
    /// The number of pods, or a range `min:max`.
    Nodes,
    /// The number of pods to wait for, if it is more than 1. Despite the flag's name, Ray waits for exactly that many.
    MinNodes,
    /// The pod's rank.
    Rank,
    /// The address of the pod with rank 0.
    Head,
    /// A rendezvous address, which need not be the head's.
    Rendezvous,
    /// A port that only the head listens on.
    HeadPort,
    /// How many processes the pod starts.
    PodProcesses,
    /// How many processes the group starts. Several such settings are multiplied.
    Processes,
}

/// What is wrong with a call, and how to fix it.
pub struct Problem {
    /// Whether the problem is certain to split or hang the group.
    pub is_fatal: bool,
    /// The flag, variable or program at issue, as the user wrote it.
    pub subject: String,
    /// The rest of a sentence that starts with the subject.
    pub text: String,
}

/// One invocation of a launcher, in one pod.
pub struct Call<'a> {
    pub launcher: &'static Launcher,
    pub flags: Flags<'a>,
    /// `None` if the launcher is only assumed to run, inside a script or an image's entrypoint.
    pub program: Option<&'a Program>,
    pub command: &'a Command<'a>,
    pub container: ContainerRef<'a>,
    /// `None` in an MPIJob.
    pub member: Option<&'a Member<'a>>,
    pub slots: u32,
}

/// The value of a setting in one call.
pub struct SettingValue<'a> {
    pub kind: SettingKind,
    /// The flag or the variable.
    pub source: &'a str,
    pub value: &'a str,
}

/// A setting that is given by one of these `flags`.
pub const fn flag(kind: SettingKind, flags: &'static [&'static str]) -> Setting {
    Setting { kind, flags, variable: None, default: None, applies: |_| true }
}

/// A setting that has no flag.
pub const fn variable(kind: SettingKind, name: &'static str) -> Setting {
    flag(kind, &[]).or_variable(name)
}

impl Setting {
    pub const fn or_variable(self, name: &'static str) -> Self {
        Self { variable: Some(name), ..self }
    }

    pub const fn or_default(self, value: &'static str) -> Self {
        Self { default: Some(value), ..self }
    }

    pub const fn when(self, applies: fn(&Call<'_>) -> bool) -> Self {
        Self { applies, ..self }
    }
}

impl Problem {
    pub fn fatal(subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { is_fatal: true, subject: subject.into(), text: text.into() }
    }

    pub fn likely(subject: impl Into<String>, text: impl Into<String>) -> Self {
        Self { is_fatal: false, ..Self::fatal(subject, text) }
    }
}

impl SettingValue<'_> {
    /// The setting as the user wrote it, for a message.
    pub fn subject(&self) -> String {
        if self.value.is_empty() { self.source.to_owned() } else { format!("{}={}", self.source, self.value) }
    }

    pub fn number(&self) -> Option<u64> {
        self.value.parse().ok()
    }
}

impl<'a> Call<'a> {
    /// The settings that the launcher uses, and that have a value.
    pub fn given(&self) -> impl Iterator<Item = SettingValue<'a>> {
        self.launcher.settings.iter().filter(|setting| (setting.applies)(self)).filter_map(|setting| {
            let by_variable = || Some((self.origin(setting.variable?), self.variable(setting.variable?)?));
            let by_default =
                || setting.flags.first().copied().zip(setting.default).filter(|_| !self.flags.may_have_more);
            let (source, value) = self.flags.get(setting.flags).or_else(by_variable).or_else(by_default)?;
            Some(SettingValue { kind: setting.kind, source, value })
        })
    }

    /// The call of another `program` of the same container.
    pub fn of_other(&self, launcher: &'static Launcher, program: &'a Program) -> Self {
        Self { launcher, flags: Flags::parse(&program.arguments, launcher.syntax), program: Some(program), ..*self }
    }

    /// Whether this call is the given invocation, compared by identity.
    pub fn is_of(&self, program: &Program) -> bool {
        self.program.is_some_and(|own| std::ptr::eq(own, program))
    }

    /// The variable's value for the launcher, unless it is empty or cannot be known.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.command.variable(name, self.program).and_then(known).filter(|value| !value.is_empty())
    }

    /// The value of one of these flags, or else of the `variable`, whether or not it can be known.
    pub fn value(&self, flags: &[&str], variable: &str) -> Option<&'a str> {
        let by_variable = || self.container.variable(variable).and(self.command.variable(variable, self.program));
        self.flags.get(flags).map(|(_, value)| value).or_else(|| self.variable(variable)).or_else(by_variable)
    }

    /// Whether the launcher may have this variable.
    pub fn may_have(&self, name: &str) -> bool {
        self.command.variable(name, self.program).is_some()
    }

    /// The number that one of these flags gives.
    pub fn number(&self, flags: &[&str]) -> Option<u64> {
        self.flags.get(flags)?.1.parse().ok()
    }

    /// Whether none of these flags is given, and no unexpanded argument could contain one.
    pub fn lacks(&self, flags: &[&str]) -> bool {
        !self.flags.may_have_more && !self.flags.has(flags)
    }

    pub fn uses(&self, framework: Framework) -> bool {
        self.member.is_some_and(|member| member.options.uses(framework))
    }

    /// The program's name, for a message.
    pub fn name(&self) -> &'a str {
        self.program.map_or("", |program| &program.name)
    }

    /// The user's variable that gives `name` its value: Rollcall copies `MASTER_ADDR` to `PET_MASTER_ADDR`.
    fn origin(&self, name: &'static str) -> &'static str {
        let is_copied =
            |alias: &&str| self.container.variable(alias).is_some() && self.container.variable(name).is_none();
        name.strip_prefix("PET_").filter(|alias| alias.starts_with("MASTER_")).filter(is_copied).unwrap_or(name)
    }
}
