//! `rollcall crds`.

use super::{Failure, print};
use crate::{api, yaml};
use std::process::ExitCode;

/// Prints the definitions of Rollcall's own kinds as one YAML stream.
pub fn run() -> Result<ExitCode, Failure> {
    for crd in api::crds() {
        print(&format!("---\n{}", yaml::to_string(&crd)?))?;
    }
    Ok(ExitCode::SUCCESS)
}
