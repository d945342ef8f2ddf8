//! What the deployment's flags change, for admission and the controllers alike.

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub scheduler_provider: Option<SchedulerProvider>,
    pub agent_image: Option<String>,
    pub controllers: Vec<ControllerName>,
    /// Where the controllers watch. Empty means everywhere.
    pub namespaces: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum SchedulerProvider {
    Volcano,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum ControllerName {
    Mpijob,
    Group,
    SparkHistory,
    Pipeline,
}

impl ControllerName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mpijob => "mpijob",
            Self::Group => "group",
            Self::SparkHistory => "spark-history",
            Self::Pipeline => "pipeline",
        }
    }
}

impl Settings {
    /// Why `controller` will do nothing for an object in `namespace`, which is empty for one outside any.
    pub fn neglect(&self, controller: ControllerName, namespace: &str) -> Option<String> {
        let name = controller.as_str();
        if !self.controllers.contains(&controller) {
            return Some(format!("Rollcall's {name} controller is off: add it to --controllers"));
        }
        let watched = self.namespaces.is_empty()
            || namespace.is_empty()
            || self.namespaces.iter().any(|watched| watched == namespace);
        (!watched)
            .then(|| format!("Rollcall's {name} controller does not watch {namespace}: add it to --watch-namespace"))
    }
}
