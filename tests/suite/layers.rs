//! The order of the folders in `src/`.

use crate::support::project;
use std::{collections::BTreeSet, fs, path::Path};

/// From the bottom up. Each may use only those before it.
const LAYERS: [&str; 11] =
    ["base", "contract", "model", "inject", "live", "kinds", "agent", "controllers", "addons", "webhook", "cli"];

/// The first names of the paths after each `crate::` in `code`.
fn layers_named(code: &str) -> BTreeSet<String> {
    let mut named = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        let mut depth = 0;
        let mut starts_a_path = true;
        for token in rest.split_inclusive(|next: char| !next.is_alphanumeric() && next != '_') {
            let word = token.trim_end_matches(|last: char| !last.is_alphanumeric() && last != '_');
            if starts_a_path && !word.is_empty() {
                named.insert(word.to_owned());
                starts_a_path = false;
            }
            depth += i32::from(token.ends_with('{') && word.is_empty()) - i32::from(token.ends_with('}'));
            starts_a_path |= depth == 1 && token.ends_with(',');
            if depth <= 0 {
                break;
            }
        }
    }
    named
}

/// Each Rust file below `folder`, with its text.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let of_entry = |path: std::path::PathBuf| match path.extension() {
        None => sources(&path),
        Some(extension) if extension == "rs" => vec![(path.display().to_string(), fs::read_to_string(&path).unwrap())],
        Some(_) => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| of_entry(entry.unwrap().path())).collect()
}

#[test]
fn a_layer_uses_only_those_below_it() {
    let sample = "use crate::{a::{b, c::D}, e::F};\nfn g() { crate::h::i(j, k) }";
    assert_eq!(Vec::from_iter(layers_named(sample)), ["a", "e", "h"]);

    let entries = fs::read_dir(project("src")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(BTreeSet::from_iter(entries), LAYERS.iter().chain(&["main.rs"]).map(|name| name.to_string()).collect());

    for (height, layer) in LAYERS.iter().enumerate() {
        for (file, code) in sources(&project("src").join(layer)) {
            for used in layers_named(&code) {
                assert!(LAYERS[..=height].contains(&used.as_str()), "{file} uses {used}, which is above {layer}");
            }
        }
    }
}

/// Admission never asks the API server, and needs no cache.
#[test]
fn what_a_pod_gets_depends_on_no_client() {
    for (file, code) in sources(&project("src/inject")) {
        assert!(!code.contains("kube::"), "{file}");
    }
}

/// The agent shares only the contract with admission and the controllers. An MPI launcher also calls the API server.
#[test]
fn the_agent_depends_only_on_the_contract() {
    for (file, code) in sources(&project("src/agent")) {
        let uses_api_server = file.ends_with("token.rs") || file.ends_with("shell/worker.rs");
        let is_allowed = |layer: &String| match layer.as_str() {
            "agent" | "base" | "contract" => true,
            "model" | "live" => uses_api_server,
            _ => false,
        };
        assert!(layers_named(&code).iter().all(is_allowed), "{file}");
    }
}
