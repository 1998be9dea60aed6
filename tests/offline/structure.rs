//! The analyzer's stages depend on each other in one direction, and its files form no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use offtrace_tests::repository;
use regex::Regex;

const STAGES: [&str; 9] =
    ["base", "query", "source", "ingest", "model", "stacks", "compute", "present", "api"];

type Module = Vec<String>;

fn sources(folder: &Path, module: &Module, found: &mut BTreeMap<Module, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let own = if name == "mod" { module.clone() } else { [&module[..], &[name]].concat() };
        if path.is_dir() {
            sources(&path, &own, found);
        } else if path.extension().is_some_and(|end| end == "rs") {
            found.insert(own, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// For each module, those that its code names.
fn uses() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = BTreeMap::new();
    for stage in STAGES {
        sources(&repository().join("analyze/src").join(stage), &vec![stage.into()], &mut modules);
    }
    let path = Regex::new(r"\b(crate|super)((?:::\w+)*)(?:::\{([^}]*)\})?").unwrap();
    let used = |(module, source): (&Module, &String)| {
        let code = source.split("#[cfg(test)]").next().unwrap().lines();
        let code =
            Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        let mut used = BTreeSet::new();
        for found in path.captures_iter(&code.replace("(crate)", "").replace("(super)", "")) {
            let base = if &found[1] == "super" { &module[..module.len() - 1] } else { &[] };
            for item in found.get(3).map_or("", |items| items.as_str()).split(',') {
                let names =
                    found[2].split("::").skip(1).chain(item.trim().split("::")).map(str::to_owned);
                let mut target: Module = base.iter().cloned().chain(names).collect();
                while !modules.contains_key(&target) {
                    assert!(target.pop().is_some(), "{module:?} goes through the crate's root");
                }
                used.insert(target);
            }
        }
        (module.clone(), used)
    };
    modules.iter().map(used).collect()
}

#[test]
fn a_stage_uses_only_earlier_ones() {
    let rank = |module: &Module| STAGES.iter().position(|stage| *stage == module[0]);
    let uses = uses();
    assert!(uses.values().flatten().count() > 300);
    for (module, used) in &uses {
        assert!(used.iter().all(|used| rank(used) <= rank(module)), "{module:?} uses {used:?}");
    }
}

#[test]
fn no_files_form_a_cycle() {
    let mut left = uses();
    while let Some((free, _)) =
        left.iter().find(|(_, used)| used.iter().all(|of| !left.contains_key(of)))
    {
        left.remove(&free.clone());
    }
    assert!(left.is_empty(), "these are in a cycle, or use one: {:?}", left.keys());
}
