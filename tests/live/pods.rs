//! Containers go by the names that the node's own files give them.

use offtrace_tests::{Cgroup, row, rows, shared_lab};

use crate::hangs::{only, play};

#[test]
fn a_pod_has_its_name_in_findings_tables_and_options() {
    let lab = shared_lab!();
    let (cgroup, pids) = (Cgroup::new(&lab, "cpu"), Cgroup::new(&lab, "perf_event"));
    let [cpu, pids] = [&cgroup, &pids].map(|it| it.folder.display().to_string());
    let script = format!(
        r#"mount -t tmpfs none /var/log; mkdir /var/log/containers
        folders=() tasks=()
        trap 'kill ${{tasks[@]}}; wait; rmdir ${{folders[@]}} || :' EXIT
        # POD DIGIT COMMAND
        pod() {{
            id=$(printf "$2%.0s" {{1..64}}); ln -s nowhere /var/log/containers/$1_shop_web-$id.log
            own=($(printf '%s\n' {{{cpu},{pids}}}/cri-containerd-$id.scope | sort -u)); mkdir ${{own[@]}}; folders+=(${{own[@]}})
            sh -c "for folder in ${{own[*]}}; do echo \$\$ >\$folder/cgroup.procs; done; $3" & tasks+=($!)
        }}
        pod cart-5c4 b 'exec sleep 20'
        pod checkout-7d9 a 'while :; do :; done'
        folder={cpu}/cri-containerd-$id.scope
        echo 10000 >$(ls $folder/cpu.cfs_quota_us $folder/cpu.max 2>/dev/null)
        sleep 0.2
        record -p ${{tasks[0]}},${{tasks[1]}} -d 1s
        record --pod shop/cart-5c4 -d 0.3s -o cart.trace
        ! record --pod shop/nothing -d 1s -o none.trace 2>refusal"#
    );
    play(&lab, &script);
    let found = only(&lab, "throttled", &["container web of pod shop/checkout-7d9"]);
    assert_eq!(found["cause"]["pod"], "shop/checkout-7d9");
    assert!(!lab.analyze("").stdout.contains("aaaaaaaa"));
    row(&lab.json("top --by pod"), "pod", "shop/cart-5c4");
    for selection in ["--pod cart-5c4", "--pod shop/cart-5c4", "cart.trace"] {
        let processes = lab.json(&format!("processes {selection}"));
        assert_eq!(rows(&processes, "pod", "shop/cart-5c4").len(), 1, "{processes}");
        assert_eq!(processes.as_array().unwrap().len(), 1, "{processes}");
    }
    assert!(
        String::from_utf8(lab.read("refusal"))
            .unwrap()
            .contains("shop/cart-5c4, shop/checkout-7d9")
    );
}
