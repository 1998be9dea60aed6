//! A native stack is whole and true, or it says that it is truncated.

use std::collections::BTreeMap;

use offtrace_tests::{Lab, MS, number, rows, shared_lab};

use crate::CAPTURES;

/// The stack of `rest`, down to it.
fn stack_at_rest(lab: &Lab, command: &str) -> String {
    lab.record(command);
    let stack = lab.folded("-U --reason sleep").heaviest("rest");
    let own = stack[1..].iter().take_while(|frame| *frame != "rest");
    Vec::from_iter(own.map(String::as_str)).join(";")
}

for_each_capture!(callers_beyond_a_hard_frame_are_found);
fn callers_beyond_a_hard_frame_are_found(capture: &str) {
    let lab = shared_lab!();
    lab.compile_as("hard_stacks", "hard", "-fno-stack-clash-protection -Wl,-z,now");
    let stack = |shape: &str| stack_at_rest(&lab, &format!("{capture} -- ./hard {shape}"));
    for shape in ["untouched", "large", "copied"] {
        assert_eq!(stack(shape), format!("first;{shape}"));
    }
    let signalled = stack("other_stack");
    assert!(
        signalled.starts_with("first;other_stack;") && signalled.ends_with(";handler"),
        "{signalled}"
    );
    if cfg!(target_arch = "x86_64") {
        assert_eq!(stack("in_memory"), "first;in_memory");
        assert_eq!(stack("in_register"), "first;in_register;keeps_rbx");
        lab.compile_as("hard_stacks", "hard", "-fno-omit-frame-pointer");
        assert_eq!(stack("computed"), "[truncated];computed");
    }
}

#[test]
fn tables_are_found_in_debug_frame_and_without_section_headers() {
    let lab = shared_lab!();
    // Machine code does not tell the size of a frame that is probed in a loop, so it takes the table.
    let flags = "-g -fno-asynchronous-unwind-tables -fstack-clash-protection";
    lab.compile_as("hard_stacks", "hard", flags);
    assert_eq!(stack_at_rest(&lab, "-- ./hard large"), "first;large");

    lab.compile_as("hard_stacks", "hard", "-rdynamic -s -fstack-clash-protection");
    let mut file = lab.read("hard");
    // e_shoff, e_shnum and e_shstrndx
    file[40..48].fill(0);
    file[60..64].fill(0);
    lab.write("hard", file);
    assert_eq!(stack_at_rest(&lab, "-- ./hard large"), "first;large");
}

#[test]
fn go_callers_show_above_c_also_when_stripped() {
    let lab = shared_lab!("go");
    lab.take("workloads/through_c/main.go");
    for flags in ["", "-ldflags=-s -buildmode=pie"] {
        lab.run(&format!("env CC=gcc CGO_ENABLED=1 go build {flags} -o app main.go")).ok();
        lab.record("-- ./app");
        let folded = lab.folded("-U --focus main.callC");
        assert!(
            folded.time("runtime.main;main.main;main.callC") >= 290 * MS,
            "{flags}: {folded:#?}"
        );
        assert_ne!(folded.heaviest("main.callC")[1], "[truncated]");
    }
}

/// For each thread of the `parked` workloads, its functions from the root.
const CHAINS: [(&str, &str); 10] = [
    ("sleep", "sleep"),
    ("lock", "lock"),
    ("poll", "poll"),
    ("channel", "channel"),
    ("stdio", "stdio"),
    ("alloca", "alloca sleep"),
    ("aligned", "aligned poll"),
    ("sort", "sort compare lock"),
    ("raise", "raise handler sleep"),
    ("descent", "descent recursion recursion recursion condition"),
];

/// Each build of `parked`, with its number of threads, and whether it has tables throughout.
fn builds() -> Vec<(String, usize, bool)> {
    let mut builds = Vec::new();
    for compiler in ["gcc", "clang-14"] {
        for flags in ["-O0", "-O2", "-O3 -fno-omit-frame-pointer -no-pie", "-Os -static"] {
            builds.push((format!("{compiler} {flags} -pthread -o parked parked.c"), 8, true));
        }
    }
    if cfg!(target_arch = "x86_64") {
        let bare = "-O2 -fno-asynchronous-unwind-tables";
        for compiler in ["gcc", "clang-14", "musl-gcc -static"].map(|name| format!("{name} {bare}"))
        {
            builds.push((format!("{compiler} -pthread -o parked parked.c"), 8, false));
        }
        for flags in ["-O0", "-O2", "-O2 -static"] {
            builds.push((format!("musl-gcc {flags} -o parked parked.c"), 8, false));
        }
    }
    for flags in ["", "-O", "-O -C target-feature=+crt-static"] {
        builds.push((format!("rustc --edition 2024 {flags} parked.rs"), 3, true));
    }
    for flags in ["", "-buildmode=pie -ldflags=-s"] {
        builds.push((format!("go build {flags} -o parked main.go"), 2, false));
    }
    builds
}

/// The workload's own functions among the frames.
fn own_functions<'a>(frames: impl Iterator<Item = &'a str>) -> String {
    let own = frames.filter_map(|frame| frame.trim_start_matches("main.").strip_prefix("in_"));
    Vec::from_iter(own.filter_map(|name| name.split('.').next())).join(" ")
}

/// By thread id, from the root.
fn stacks_by_elfutils(lab: &Lab, pid: u32) -> BTreeMap<u64, Vec<String>> {
    let listing = lab.run(&format!("env DEBUGINFOD_URLS= eu-stack --raw -p {pid}")).stdout;
    let thread = |block: &str| {
        let (tid, frames) = block.split_once(":\n")?;
        let name = |line: &str| line.split_whitespace().nth(2).unwrap_or_default().to_owned();
        Some((tid.parse().ok()?, frames.lines().rev().map(name).collect()))
    };
    listing.split("TID ").filter_map(thread).collect()
}

/// Each stack is taken twice: sampled as its wait begins, and read from `/proc` while it lasts.
#[test]
fn stacks_agree_with_elfutils_and_the_source_in_every_build() {
    let lab = shared_lab!("eu-stack", "musl-gcc", "go");
    for file in ["parked.c", "parked.rs", "parked/main.go"] {
        lab.take(&format!("workloads/{file}"));
    }
    let mut whole = [(0, 0); 2];
    for ((build, thread_count, has_tables), capture) in
        builds().into_iter().zip(CAPTURES.iter().cycle())
    {
        lab.run(&build).ok();
        let mut target = lab.start("./parked");
        let pid = target.ready();
        let _ = std::fs::remove_file(lab.path("sampled"));
        let recorder =
            lab.start_recording(&format!("record {capture} -o sampled -p {pid}"), "sampled");
        target.send_line();
        std::thread::sleep(std::time::Duration::from_millis(200));
        recorder.signal("INT");
        recorder.finish().ok();
        lab.record(&format!("{capture} -o read -d 0.05 -p {pid}"));
        let theirs = stacks_by_elfutils(&lab, pid);
        target.finish();

        for (file, (whole, all)) in ["sampled", "read"].into_iter().zip(&mut whole) {
            let threads = lab.json(&format!("threads {file}"));
            let folded = lab.folded(&format!("{file} -U --no-trim --state S"));
            let mut seen = 0;
            for (name, chain) in CHAINS {
                let Some(thread) = rows(&threads, "comm", name).pop() else { continue };
                let of_thread = folded.0.iter().filter(|(frames, _)| frames[0] == name);
                let frames = &of_thread.max_by_key(|(_, time)| time).unwrap().0[1..];
                let (ours, chain) =
                    (own_functions(frames.iter().map(String::as_str)), format!("thread {chain}"));
                let context = format!("{build}, {file}, {name}: {frames:#?}");
                (seen, *all) = (seen + 1, *all + 1);
                if frames[0] == "[truncated]" {
                    println!("truncated: {build}, {file}, {name}");
                    assert!(chain.ends_with(&ours), "{context}");
                    continue;
                }
                *whole += 1;
                assert_eq!(ours, chain, "{context}");
                if has_tables {
                    let theirs = &theirs[&number(thread, "tid")];
                    assert_eq!(own_functions(theirs.iter().map(String::as_str)), ours, "{context}");
                    assert_eq!(frames.len(), theirs.len(), "{context} {theirs:#?}");
                }
            }
            assert_eq!(seen, thread_count, "{build}, {file}");
        }
    }
    println!("whole stacks, sampled and read: {whole:?}");
    // `/proc` does not tell the frame pointer, which a frame of variable size needs.
    let [(sampled, all), (read, _)] = whole;
    assert!(sampled == all && 10 * read >= 9 * all, "{whole:?}");
}
