//! Every copy of the version matches the one in `Cargo.toml`.

use crate::support::*;
use std::{fs, process::Command};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
fn the_manifests_and_the_manual_have_the_current_version() {
    let dir = tempfile::tempdir().unwrap();
    let paths = ["README.md", "docs", "manifests"];
    Output::of(Command::new("cp").arg("-r").args(paths.map(project)).arg(dir.path()), "").success();
    Output::of(Command::new(project("scripts/copy-version")).arg(VERSION).arg(dir.path()), "").success();
    for path in paths {
        let diff = Output::of(Command::new("diff").arg("-r").arg(dir.path().join(path)).arg(project(path)), "");
        assert_eq!(diff.code, Some(0), "run `make version`:\n{}", diff.stdout);
    }
}

#[test]
fn the_chart_the_changelog_and_make_deploy_have_the_current_version() {
    let chart = load("manifests/chart/Chart.yaml").remove(0);
    assert_eq!([&chart["version"], &chart["appVersion"]], [VERSION; 2]);
    assert_has(&fs::read_to_string(project("CHANGELOG.md")).unwrap(), &[&format!("\n## {VERSION}\n")]);

    let mut make = Command::new("make");
    make.current_dir(project("")).env_remove("IMAGE").env_remove("MAKEFLAGS").args(["--dry-run", "deploy"]);
    assert_has(&Output::of(&mut make, "").success(), &[&format!(" rollcall:{VERSION}\n")]);
}
