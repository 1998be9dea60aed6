//! Debug files are found by build id, and agree with binutils.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use offtrace_format::{Frame, Item, Reader};
use offtrace_tests::{Folded, Lab, Run, row, shared_lab, wait_until};

const INLINED: &str = "main;flush;write_page;wait_for_disk;usleep";

/// Records a stripped `app`, and leaves only `debug/any-name`, its debug file. Returns its build id.
fn record_stripped(lab: &Lab, flags: &str) -> String {
    lab.compile_as("inlined", "app", &format!("-g {flags}"));
    lab.shell("mkdir -p debug; objcopy --only-keep-debug app debug/any-name; strip app").ok();
    lab.record("-- ./app");
    lab.shell("mv app stripped; readelf -n stripped | sed -n 's/.*Build ID: //p'")
        .ok()
        .stdout
        .trim()
        .to_owned()
}

fn is_named(run: Run) -> bool {
    Folded::parse(&run.ok().stdout).time(INLINED) > 0
}

#[test]
fn a_debug_file_is_found_wherever_it_may_lie() {
    let lab = shared_lab!();
    let id = record_stripped(&lab, "-no-pie");
    assert!(!is_named(lab.analyze("folded")));
    let modules = lab.json("info");
    let module = row(&modules["modules"], "build_id", id.as_str());
    assert!(
        module["unnamed_share"].as_f64() > Some(0.5)
            && module["advice"].to_string().contains("--debug-dir"),
        "{module}"
    );

    assert!(is_named(lab.analyze("folded --debug-dir .")));
    let folder = lab.path("").display().to_string();
    for placement in [
        format!(
            "install -D debug/any-name root/usr/lib/debug/.build-id/{}/{}.debug",
            &id[..2],
            &id[2..]
        ),
        format!("install -D debug/any-name root/{folder}/app"),
        format!(
            "install -D debug/any-name root/{folder}/.debug/any-name; objcopy --add-gnu-debuglink=debug/any-name stripped root/{folder}/app"
        ),
    ] {
        lab.shell(&format!("rm -rf root; {placement}")).ok();
        assert!(is_named(lab.run("analyze folded --sysroot root")), "{placement}");
    }
    let system = format!(
        "mount -t tmpfs none /usr/lib/debug; install -D debug/any-name /usr/lib/debug/.build-id/{}/{}.debug",
        &id[..2],
        &id[2..]
    );
    lab.shell("mkdir -p /usr/lib/debug").ok();
    assert!(is_named(lab.run(&format!("unshare --mount sh -ec '{system}; analyze folded'"))));

    // Another build, at the very path of the one that ran.
    lab.compile_as("inlined", "app", "-g -no-pie -Dflush=other_build");
    let run = lab.shell("rm -r debug root; analyze folded --debug-dir .").ok();
    assert!(run.stdout.contains("app+0x") && !run.stdout.contains("other_build"), "{run:?}");
}

#[test]
fn split_compressed_and_shared_dwarf_all_work() {
    let lab = shared_lab!("dwz");
    for (flags, after) in [
        ("-gz", "true"),
        ("", "objcopy --compress-debug-sections=zstd debug/any-name"),
        ("-gsplit-dwarf", "true"),
        ("-gsplit-dwarf -gdwarf-4", "dwp -o debug/any-name.dwp *.dwo; rm *.dwo"),
        ("", "cp debug/any-name twin; dwz -m debug/shared debug/any-name twin"),
    ] {
        lab.shell("rm -rf debug").ok();
        record_stripped(&lab, flags);
        lab.shell(after).ok();
        let frames = lab.folded("--debug-dir debug --lines").heaviest("usleep");
        let expected = [
            "main (inlined.c:12)",
            "flush (inlined.c:8)",
            "write_page (inlined.c:5)",
            "wait_for_disk (inlined.c:4)",
        ];
        assert_eq!(frames[1..5], expected, "{flags} {after}");
    }
}

#[test]
fn the_recorder_takes_names_from_mini_debug_info_and_local_debug_files() {
    let lab = shared_lab!("xz");
    for keep_names in [
        "objcopy -S --keep-symbol flush --keep-symbol main debug/any-name mini; xz mini; objcopy --add-section .gnu_debugdata=mini.xz stripped app",
        "cp debug/any-name app.debug; objcopy --add-gnu-debuglink=app.debug stripped app",
    ] {
        record_stripped(&lab, "");
        lab.shell(keep_names).ok();
        lab.record("-- ./app");
        assert!(lab.folded("").time("app;main;flush;usleep") > 0, "{keep_names}");
    }
}

/// The address of every return into `program`, less one, as binutils wants it.
fn call_sites(lab: &Lab, program: &str) -> Vec<u64> {
    let (trace, mut dictionary) =
        (lab.read("offcpu.trace"), offtrace_format::Dictionary::default());
    let mut reader = Reader::new(trace.as_slice());
    while let Some(Item::Chunk(mut chunk)) = reader.read().unwrap() {
        dictionary.append(&mut chunk.definitions);
    }
    let site = |frame: &Frame| {
        let &Frame::Code { module, offset, is_return, .. } = frame else { return None };
        let module = dictionary
            .module(module)
            .filter(|of| of.path.to_utf8().ends_with(&format!("/{program}")))?;
        module.code.iter().find_map(|range| range.address_of(offset - u64::from(is_return)))
    };
    dictionary.frames.iter().filter_map(site).collect()
}

#[test]
fn names_and_lines_are_those_of_binutils_in_four_languages() {
    let lab = shared_lab!("go 1.25", "addr2line");
    for (source, build) in [
        ("inlined.c", "cc -O2 -g -o app inlined.c"),
        ("inlined.cpp", "c++ -O2 -g -o app inlined.cpp"),
        ("inlined.rs", "rustc -O -g -o app inlined.rs"),
        (
            "inlined.go",
            "env GOEXPERIMENT=nodwarf5 go build -ldflags=-B=gobuildid -o app inlined.go",
        ),
    ] {
        lab.take(&format!("workloads/{source}"));
        lab.run(build).ok();
        lab.record("-- ./app");
        let ours = Folded::parse(&lab.run("analyze folded --lines --no-trim").ok().stdout);
        let mut checked = Vec::new();
        for address in call_sites(&lab, "app") {
            let theirs = lab.run(&format!("addr2line -f -i -C -e app {address:#x}")).ok().stdout;
            let theirs: Vec<&str> = theirs.lines().collect();
            let outermost = theirs[theirs.len() - 2];
            for &[function, place] in
                theirs.as_chunks().0.iter().filter(|[_, place]| place.contains(source))
            {
                // binutils gives an inlined Go function its caller's name, so the source decides.
                let is_misnamed = function == outermost && place.ends_with("inlined.go:6");
                let function = if is_misnamed { "main.wait_for_disk" } else { function };
                let function = function.split('(').next().unwrap();
                let place = place.rsplit('/').next().unwrap().split(' ').next().unwrap();
                // binutils has only the last part of an inlined C++ or Rust function's name.
                let is_it = |frame: &String| frame.ends_with(&format!("{function} ({place})"));
                assert!(
                    ours.0.iter().any(|(frames, _)| frames.iter().any(is_it)),
                    "{function} at {place} is not in {ours:#?}"
                );
                checked.push(function.to_owned());
            }
        }
        for function in ["main", "flush", "wait_for_disk"] {
            assert!(checked.iter().any(|name| name.ends_with(function)), "{source}: {checked:?}");
        }
    }
}

#[test]
fn an_offset_is_where_the_call_returns_to() {
    let lab = shared_lab!();
    lab.compile_as("inlined", "app", "");
    lab.record("-- ./app");
    let listing = lab.run("objdump --disassemble=flush --prefix-addresses app").ok().stdout;
    let after_call = listing
        .lines()
        .skip_while(|line| !line.contains("usleep@plt>") || !line.contains("flush"))
        .nth(1)
        .unwrap();
    let expected = after_call.split(['<', '>']).nth(1).unwrap();
    assert!(lab.folded("--offsets").time(expected) > 0, "{expected}");
}

fn ask(lab: &Lab, url: &str, options: &str) -> Run {
    lab.shell("mkdir -p nothing").ok();
    let settings =
        format!("DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_TIMEOUT=2");
    lab.run(&format!("env {settings} analyze folded --sysroot nothing {options}"))
}

#[test]
fn debuginfod_serves_the_debug_file_into_the_standard_cache() {
    let lab = shared_lab!("debuginfod", "ip");
    let id = record_stripped(&lab, "");
    // debuginfod listens on every address, so it gets a network that has only loopback.
    let server = lab.start(
        "unshare --net sh -c 'ip link set lo up; exec debuginfod -p 8002 -d :memory: -F debug'",
    );
    let url = "http://127.0.0.1:8002";
    let inside = format!("nsenter --net=/proc/{}/ns/net env DEBUGINFOD_URLS={url}", server.pid());
    wait_until("debuginfod has the file", || {
        let has_own_network =
            lab.run(&format!("grep -qx debuginfod /proc/{}/comm", server.pid())).code == Some(0);
        has_own_network && lab.shell(&format!("rm -rf probe; {inside} DEBUGINFOD_CACHE_PATH=probe debuginfod-find debuginfo {id}")).code == Some(0)
    });
    let analyze = format!(
        "{inside} XDG_CACHE_HOME={} HOME=. analyze folded --sysroot debug",
        lab.path("cache").display()
    );
    assert!(!is_named(lab.run(&format!("{analyze} --no-debuginfod"))));
    assert!(!lab.path("cache").exists());
    assert!(is_named(lab.run(&analyze)));
    assert_eq!(
        lab.read(&format!("cache/debuginfod_client/{id}/debuginfo")),
        lab.read("debug/any-name")
    );
}

#[test]
fn a_server_that_is_silent_or_wrong_costs_one_warning() {
    let lab = shared_lab!();
    record_stripped(&lab, "");
    lab.compile_as("inlined", "other", "-g -Dflush=other_build");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    assert!(!is_named(ask(&lab, &url, "").says("timed out")));
    drop(listener.accept());

    let wrong = lab.read("other");
    let answer = move |mut client: TcpStream| {
        let _ = client.read(&mut [0; 4096]);
        let _ = client.write_all(
            &[
                format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", wrong.len()).as_bytes(),
                &wrong,
            ]
            .concat(),
        );
    };
    let server = std::thread::spawn(move || answer(listener.accept().unwrap().0));
    let run = ask(&lab, &url, "").ok().says("not a file with that build id");
    assert!(!run.stdout.contains("other_build") && run.stderr.lines().count() == 1, "{run:?}");
    server.join().unwrap();
}

#[test]
fn a_rebuild_that_replaces_the_debug_file_is_no_regression() {
    let lab = shared_lab!();
    for (trace, id) in [("before", "0x0101"), ("after", "0x0202")] {
        lab.compile_as("inlined", "app", &format!("-g -Wl,--build-id={id}"));
        lab.record(&format!("-o {trace} -- ./app"));
    }
    assert!(is_named(lab.run("analyze folded after")));
    assert!(!is_named(lab.run("analyze folded before")));
    let diff = "analyze diff before after -U --reason sleep";
    let stacks = lab.run(&format!("{diff} --format json")).ok();
    assert_eq!(
        (stacks.stdout.matches("\"stack\"").count(), &*stacks.stderr),
        (1, ""),
        "{stacks:?}"
    );
    lab.run(&format!("{diff} --lines")).ok().says("only the earlier app lacks a debug file");
}

#[test]
fn folded_functions_show_all_their_names_and_aliases_one() {
    let lab = shared_lab!();
    let flags = "-g -static -fuse-ld=gold -ffunction-sections -Wl,--icf=all";
    lab.compile_as("twins", "app", flags);
    let places = lab.shell("nm app | grep -E ' T (un)?lock$' | cut -d' ' -f1 | uniq").ok().stdout;
    assert_eq!(places.lines().count(), 1, "the linker folds them");
    // The names come from the recorder, and then from the debug file alone.
    for prepare in ["mkdir debug; cp app debug", "strip app"] {
        lab.shell(prepare).ok();
        lab.record("-- ./app");
        let folded = lab.folded("-U --debug-dir debug --state S");
        assert_eq!(folded.heaviest("lock | unlock")[1..4], ["main", "lock | unlock", "usleep"]);
        let aliased = folded.heaviest("main;flush;usleep;nanosleep;clock_nanosleep");
        assert!(!aliased.concat().contains('|'), "{aliased:?}");
        assert!(lab.folded("--debug-dir debug --focus ^unlock$").total() > 0);
    }
}

#[test]
fn a_debug_file_that_is_cut_short_gets_a_warning() {
    let lab = shared_lab!();
    let id = record_stripped(&lab, "");
    let by_id = format!("root/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    lab.compile_as("inlined", "other", "-g -Dflush=other_build");
    for (path, size) in [("root/cut", "-100"), ("root/cut", "100"), (&by_id, "-100")] {
        lab.shell(&format!(
            "rm -rf root; install -D debug/any-name {path}; truncate -s {size} {path}"
        ))
        .ok();
        let place = if path == by_id { "--sysroot root" } else { "--debug-dir root" };
        assert!(!is_named(
            lab.run(&format!("analyze folded {place}")).says(&format!("{path} is cut short"))
        ));
    }
    // None is due where a whole copy is at hand, or for another program's file.
    lab.shell("truncate -s -100 other; cp other debug").ok();
    let run = lab.run("analyze folded --sysroot root --debug-dir debug");
    assert!(!run.stderr.contains("cut short") && is_named(run));
}

#[test]
fn a_signature_policy_among_the_urls_is_no_server() {
    let lab = shared_lab!();
    record_stripped(&lab, "");
    // Without a network, a word that is taken for a host fails, and reaches nobody.
    let line = "unshare --net env 'DEBUGINFOD_URLS=ima:enforcing ima:ignore' DEBUGINFOD_CACHE_PATH=cache analyze folded";
    let run = lab.run(line).ok();
    assert!(!run.stderr.contains("debuginfod") && !lab.path("cache").exists(), "{run:?}");
}
