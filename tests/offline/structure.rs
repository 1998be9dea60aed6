//! Each program's stages depend on each other in one direction, and its files form no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use offtrace_tests::repository;
use regex::Regex;

/// Each crate, with its folders in order.
const CRATES: [(&str, &[&str]); 2] = [
    (
        "analyze",
        &["base", "query", "source", "ingest", "model", "stacks", "compute", "present", "api"],
    ),
    ("record", &["base", "source", "inspect", "threads", "stacks", "sink", "session"]),
];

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
fn uses(name: &str, stages: &[&str]) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = BTreeMap::new();
    for &stage in stages {
        sources(
            &repository().join(name).join("src").join(stage),
            &vec![stage.into()],
            &mut modules,
        );
    }
    let path = Regex::new(r"\b(crate|super)((?:::\w+)*)(?:::\{([^}]*)\})?").unwrap();
    let used = |(module, source): (&Module, &String)| {
        let source = if module.last().unwrap() == "tests" { "" } else { source };
        let source = source.replace("#[cfg(test)]\nmod tests;", "");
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
                    if target.pop().is_none() {
                        // All that the recorder's root offers its own modules lies in `base`.
                        assert_eq!(name, "record", "{module:?} goes through the crate's root");
                        break;
                    }
                }
                used.extend((!target.is_empty()).then_some(target));
            }
        }
        (module.clone(), used)
    };
    modules.iter().map(used).collect()
}

#[test]
fn a_stage_uses_only_earlier_ones() {
    for (name, stages) in CRATES {
        let rank = |module: &Module| stages.iter().position(|stage| *stage == module[0]);
        let uses = uses(name, stages);
        assert!(uses.values().flatten().count() > 300);
        for (module, used) in &uses {
            assert!(used.iter().all(|used| rank(used) <= rank(module)), "{module:?} uses {used:?}");
        }
    }
}

#[test]
fn the_recorder_has_no_code_beside_its_stages() {
    let (_, stages) = CRATES[1];
    let entries = std::fs::read_dir(repository().join("record/src")).unwrap();
    let names: BTreeSet<String> =
        entries.map(|of| of.unwrap().file_name().into_string().unwrap()).collect();
    let expected =
        stages.iter().chain(&["bin", "lib.rs", "fuzzing.rs"]).map(|name| name.to_string());
    assert_eq!(names, expected.collect());
}

#[test]
fn no_files_form_a_cycle() {
    for (name, stages) in CRATES {
        let mut left = uses(name, stages);
        while let Some((free, _)) =
            left.iter().find(|(_, used)| used.iter().all(|of| !left.contains_key(of)))
        {
            left.remove(&free.clone());
        }
        assert!(left.is_empty(), "these are in a cycle, or use one: {left:?}");
    }
}
