//! The session that blocks the others is the one that PostgreSQL itself names.

use offtrace_tests::{Lab, Run, shared_lab};

use crate::hangs::findings;

fn play(lab: &Lab, script: &str) -> Run {
    lab.take("postgres");
    let prelude = "set -e; sql() { psql -qAt -F ' ' \"$@\"; }";
    lab.write("scene", format!("{prelude}\n{script}\n"));
    lab.run("./postgres --with bash scene").ok()
}

fn first_text(lab: &Lab) -> String {
    let all = findings(lab);
    all.first().unwrap_or_else(|| panic!("{}", lab.analyze("").stdout))["text"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn a_queue_of_sessions_is_followed_to_the_one_that_is_idle_in_its_transaction() {
    let lab = shared_lab!("postgres");
    lab.write("load", r#"
        pgbench -S -c 3 -R 200 -T 3 -n >/dev/null &
        sleep 0.4
        { echo 'BEGIN; SELECT count(*) FROM pgbench_accounts WHERE aid = 1;'; sleep 2; echo 'COMMIT;'; } | psql -qo /dev/null -U analyst &
        sleep 0.4
        psql -qU migration -c 'ALTER TABLE pgbench_accounts ADD note text' &
        sleep 0.6
        psql -qAt -F ' ' -c "SELECT 'migration', pid FROM pg_stat_activity WHERE usename = 'migration'" \
            -c "SELECT 'blocker', unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE usename = 'migration'" \
            -c "SELECT format('pid %s (user %s, database %s, %s, wait event %s:%s)', pid, usename, datname, state, wait_event_type, wait_event)
                FROM pg_stat_activity WHERE usename IN ('migration', 'analyst')"
        wait"#);
    let truth = play(
        &lab,
        "sql -c 'CREATE USER analyst SUPERUSER; CREATE USER migration SUPERUSER'
        record --user root -p $POSTMASTER -- bash load",
    );
    let text = first_text(&lab);
    let sessions = Vec::from_iter(truth.stdout.lines().filter(|line| line.starts_with("pid ")));
    assert_eq!(sessions.len(), 2, "{truth:?}");
    assert!(sessions.iter().all(|session| text.contains(session)), "{sessions:?} in {text}");
    assert!(text.contains(&format!("session is pid {}", truth.truth("migration"))), "{text}");
    assert!(
        text.contains(&format!("session with pid {} finish", truth.truth("blocker"))),
        "{text}"
    );
    assert!(!lab.analyze("dump").stdout.contains("pgbench_accounts"));
}

#[test]
fn commits_that_wait_for_a_standby_are_told_from_those_that_do_not() {
    let lab = shared_lab!("postgres");
    let record = |standby| {
        let script = format!(
            r#"sql -c "ALTER SYSTEM SET synchronous_standby_names = '{standby}'" -c 'SELECT pg_reload_conf()' >/dev/null
            sleep 0.3
            record --user root -p $POSTMASTER -- sh -c 'timeout 2 pgbench -N -c 2 -R 50 -T 1 -n >/dev/null; true'
            sql -c "SELECT 'waiting', count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'""#
        );
        play(&lab, &script).truth("waiting")
    };
    assert_eq!(record("standby"), 2);
    let text = first_text(&lab);
    assert!(text.contains("SyncRep") && text.contains("standby"), "{text}");
    assert_eq!(record(""), 0);
    assert!(!lab.analyze("").stdout.contains("standby"));
}
