//! The figures in `docs/performance.md`. Name the parts to run, or none for all.

#[path = "../../tests/support/mod.rs"]
mod support;

mod admission;
mod load;
mod reconcile;

const PARTS: &[(&str, fn())] = &[
    ("admission", admission::three_reviews),
    ("growth", admission::growth),
    ("soak", admission::soak),
    ("flood", admission::flood),
    ("jobs", reconcile::jobs),
    ("strangers", reconcile::strangers),
];

fn main() {
    let asked: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let names: Vec<_> = PARTS.iter().map(|(name, _)| *name).collect();
    assert!(asked.iter().all(|part| names.contains(&part.as_str())), "the parts are {names:?}");
    for (name, run) in PARTS.iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|part| part == name)) {
        println!("\n## {name}\n");
        run();
    }
}
