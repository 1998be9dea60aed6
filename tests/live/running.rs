//! Running time and counters.

use offtrace_tests::{CAPTURES, MS, assert_near, assert_parts_add_up, live_lab, number, row, sum};

#[test]
fn cpu_samples_split_running_time_as_the_workload_does() {
    let lab = live_lab!();
    lab.compile("worker");
    let run = lab.record("--on-cpu -- ./worker");
    let on_cpu = lab.folded("--weight on-cpu --comm worker");
    lab.assert_time(on_cpu.total(), run.truth("cpu_time"), 5.0);
    lab.assert_time(on_cpu.time("main;heavy_work"), 300 * MS, 8.0);
    lab.assert_time(on_cpu.time("main;light_work"), 100 * MS, 15.0);
    assert!(
        on_cpu
            .through("heavy_work")
            .any(|(frames, _)| frames.iter().any(|frame| frame.contains("clock_gettime")))
    );
    // Not from folded lines, which are rounded.
    let resting = |weight| {
        let rows = lab.json(&format!("top -n 0 --weight {weight}"));
        let is_resting = |row: &&serde_json::Value| row["stack"].to_string().contains("\"rest\"");
        rows.as_array().unwrap().iter().filter(is_resting).map(|row| number(row, "total_ns")).sum()
    };
    let [off, on, wall]: [u64; 3] = ["off-cpu", "on-cpu", "wall"].map(resting);
    assert!(off > 190 * MS);
    assert_eq!(off + on, wall);

    let observed = number(row(&lab.json("threads"), "comm", "worker"), "observed_ns");
    assert_eq!(sum(&lab.json("top -n 0 --weight wall --comm worker"), "total_ns"), observed);
    let svg = lab.analyze("flamegraph --weight wall").ok().stdout;
    // A function that both ran and waited has a box for each.
    let has_box = |function: &str, is_red: bool| {
        svg.split(&format!("<title>{function} (")).skip(1).any(|rest| {
            let fill = rest.split_once("rgb(").unwrap().1.split([',', ')']).take(3);
            let parts: Vec<u8> = fill.map(|part| part.parse().unwrap()).collect();
            (parts[0] > parts[2]) == is_red
        })
    };
    assert!(has_box("heavy_work", true) && has_box("do_nanosleep", false));
}

#[test]
fn running_code_is_sampled_by_default_with_the_frames_of_its_runtime() {
    let lab = live_lab!("pythons");
    lab.take("workloads/compute.py");
    lab.take("workloads/Compute.java");
    lab.run("javac Compute.java").ok();
    let programs = [
        ("python3.12 compute.py", "", ["price_orders", "render_page"]),
        ("java Compute", "Compute.", ["priceOrders", "renderPage"]),
        ("java21 -Xint Compute", "Compute.", ["priceOrders", "renderPage"]),
    ];
    for ((program, class, callers), capture) in
        programs.into_iter().zip(CAPTURES.into_iter().cycle())
    {
        let run = lab.record(&format!("{capture} -- {program}"));
        let on_cpu = lab.folded("--weight on-cpu");
        // There are about 75 samples of the first, and 25 of the second.
        for (caller, percent) in callers.into_iter().zip([20.0, 35.0]) {
            lab.assert_time(on_cpu.time(&format!("{class}{caller}")), run.truth(caller), percent);
        }
    }
}

#[test]
fn samples_can_be_turned_off_and_leave_the_waits_as_they_are() {
    let lab = live_lab!();
    lab.compile("worker");
    let [sampled, unsampled] = ["", "--on-cpu=0"].map(|option| {
        lab.record(&format!("{option} -- ./worker"));
        assert!(
            lab.folded("")
                .through("heavy_work")
                .all(|(frames, _)| frames.last().unwrap() != "heavy_work")
        );
        assert_parts_add_up(&lab.json("threads"));
        lab.json("info")
    });
    assert!(
        number(&sampled, "cpu_samples") >= 10 && sampled["cpu_samples_missing"].is_null(),
        "{sampled}"
    );
    assert!(
        unsampled["cpu_samples"] == 0 && unsampled["cpu_samples_missing"].is_string(),
        "{unsampled}"
    );
}

#[test]
fn the_vdso_has_names() {
    let lab = live_lab!();
    lab.write(
        "clock.c",
        "#include <time.h>\nint main(void) { struct timespec step;\n\
         for (time_t end = time(0) + 2; time(0) < end;) clock_getres(CLOCK_MONOTONIC, &step); }",
    );
    lab.run("cc -O2 -o clock clock.c").ok();
    lab.record("--on-cpu=4000 -d 0.5 -- ./clock");
    // The C library's function, and then the vDSO's, which every architecture has.
    let on_cpu = lab.folded("--weight on-cpu");
    let calls = |frames: &[String]| frames.iter().filter(|of| of.ends_with("clock_getres")).count();
    assert!(on_cpu.through("clock;main").any(|(frames, _)| calls(frames) == 2), "{on_cpu:#?}");
    assert!(row(&lab.json("info")["modules"], "path", "[vdso]")["build_id"].is_string());
}

#[test]
fn counters_agree_with_getrusage_even_for_a_short_life() {
    let lab = live_lab!();
    lab.compile("worker");
    let run = lab.record(
        "--counters task-clock,page-faults,context-switches,cpu-migrations,cycles -- ./worker",
    );
    let threads = lab.json("threads");
    let (main, toucher) = (row(&threads, "comm", "worker"), row(&threads, "comm", "toucher"));
    assert_near(number(toucher, "page_faults"), run.truth("toucher_faults"), 1.0);
    lab.assert_time(number(main, "task_clock_ns"), run.truth("cpu_time"), 5.0);
    assert!(
        number(main, "context_switches").abs_diff(run.truth("switches")) <= 5,
        "{main} {run:?}"
    );
    assert_eq!(main["task_clock_scaled"], false);
    assert_eq!(number(&lab.json("processes")[0], "page_faults"), sum(&threads, "page_faults"));
    assert_ne!(main["cycles"].is_u64(), run.stderr.contains("cannot count cycles"));

    let part = |window| sum(&lab.json(&format!("threads --comm worker {window}")), "task_clock_ns");
    assert!(part("--until 0.3") > 100 * MS && part("--from 0.3") > 100 * MS);
    assert_eq!(part("--until 0.3") + part("--from 0.3"), part(""));
    assert!(lab.analyze("threads").ok().prose().contains("every 100ms"));
}
