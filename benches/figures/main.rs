//! The benchmarks behind `docs/dev/performance.md`. Pass the names of the parts to run, or no names to run all of them.
//!
//! `record RELEASE` instead writes the fixtures of the upgrade test. The recorder is part of this program because it
//! needs the tests' control plane but is not a test, and a separate binary would slow down every build.

#[path = "../../tests/support/mod.rs"]
mod support;

mod admission;
mod budget;
mod creation;
mod giant;
mod load;
mod nodes;
mod preview;
mod reconcile;
mod record;
mod recovery;
mod supervisor;
mod tenants;

const PARTS: &[(&str, fn())] = &[
    ("creation", creation::through_the_api_server),
    ("admission", admission::three_reviews),
    ("growth", admission::growth),
    ("soak", admission::soak),
    ("flood", admission::flood),
    ("jobs", reconcile::jobs),
    ("unrelated", reconcile::unrelated),
    ("giant", giant::one_job),
    ("tenants", tenants::templates),
    ("stored", budget::stored),
    ("fairness", budget::fairness),
    ("preview", preview::large_output),
    ("agents", supervisor::stopping),
    ("stacks", supervisor::stacks),
    ("nodes", nodes::on_a_new_cluster),
    ("recovery", recovery::on_a_new_cluster),
];

fn main() {
    // Cargo adds `--bench`.
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    match args[..] {
        ["record", release] => record::record(release),
        ["record", ..] => panic!("name one release to record"),
        ["on-nodes"] => nodes::measure(),
        ["recovery-on-nodes"] => recovery::measure(),
        _ => run_parts(&args),
    }
}

fn run_parts(requested: &[&str]) {
    let names: Vec<_> = PARTS.iter().map(|(name, _)| *name).collect();
    assert!(requested.iter().all(|part| names.contains(part)), "the parts are {names:?}");
    for (name, run) in PARTS {
        if requested.is_empty() || requested.contains(name) {
            println!("\n## {name}\n");
            run();
        }
    }
}
