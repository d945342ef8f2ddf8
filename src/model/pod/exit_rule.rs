//! The view of a rule that acts on a container's exit code.

use crate::base::text::Text;
use serde::Deserialize;

/// A rule of a container's `restartPolicyRules`, or of a Job's `podFailurePolicy`.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a rule for failures")]
pub struct ExitRule<'a> {
    action: Option<Box<Text<'a>>>,
    #[serde(alias = "onExitCodes")]
    exit_codes: Option<Box<ExitCodes<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a requirement on exit codes")]
struct ExitCodes<'a> {
    container_name: Option<Text<'a>>,
    operator: Option<Text<'a>>,
    values: Option<Vec<i32>>,
}

impl ExitRule<'_> {
    /// What happens if the rule matches, such as `Restart` or `FailJob`.
    pub fn action(&self) -> &str {
        self.action.as_deref().map_or("", |action| action)
    }

    /// The exit codes that the rule lists for the container with this name, to match or to exclude them.
    pub fn listed_codes(&self, container: &str) -> &[i32] {
        let applies = |codes: &&ExitCodes<'_>| codes.container_name.as_deref().is_none_or(|name| name == container);
        self.exit_codes.as_deref().filter(applies).and_then(|codes| codes.values.as_deref()).unwrap_or_default()
    }

    /// Whether the rule matches this exit `code`.
    pub fn matches(&self, code: i32) -> bool {
        self.exit_codes.as_deref().is_some_and(|codes| {
            codes.values.iter().flatten().any(|listed| *listed == code) == (Text::or_empty(&codes.operator) == "In")
        })
    }
}
