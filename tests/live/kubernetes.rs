//! The image runs under runc with what the manifests grant it, and records another container.

use offtrace_tests::{Lab, live_lab, repository, row};
use serde_json::Value;

use crate::hangs::play;

/// Leaves the image in `image`, and the bundle of a pod with `services.py` in `shop`.
fn prepare(lab: &Lab, manifest: &str) -> String {
    let repository = repository();
    let repository = repository.display();
    lab.take("workloads/services.py");
    format!(
        r#"python3.12 -m kubernetes_validate --strict {repository}/docs/kubernetes/{manifest} | grep passed >/dev/null
        binaries=$(dirname $(command -v record))
        [ -n "$OFFTRACE_IMAGE" ] || {repository}/.ci/image $binaries $(dpkg --print-architecture) image.tar
        mkdir layout && tar -xf ${{OFFTRACE_IMAGE:-image.tar}} -C layout
        umoci unpack --image layout:$(grep -o 'ref.name":"[^"]*' layout/index.json | cut -d'"' -f3) image
        # The programs of a release are static.
        [ -n "$OFFTRACE_IMAGE" ] || cp --parents -t image/rootfs $(ldd $binaries/analyze $binaries/record | grep -o ' /[^ ]*\|\s/lib[^ ]*' | sort -u)
        mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
        id=$(pwd | sha256sum | cut -c-64) && mkdir -p node/var/log/containers shop/rootfs
        ln -s nowhere node/var/log/containers/cart-7d_shop_web-$id.log
        sed 's|my-namespace/my-pod|shop/cart-7d|; s|=10s|=3s|' {repository}/docs/kubernetes/{manifest} >manifest.yaml
        python3.12 {repository}/tests/node/bundles.py manifest.yaml image node
        runc() {{ command runc --root $PWD/state "$@"; }}
        trap 'for name in $(runc list -q); do runc delete -f $name; done' EXIT
        ln -s usr/bin usr/lib usr/lib64 shop/rootfs && cp services.py shop/rootfs
        cat >shop/config.json <<JSON
{{"ociVersion": "1.0.2", "root": {{"path": "rootfs"}},
"process": {{"cwd": "/", "user": {{"uid": 1000, "gid": 1000}}, "args": ["/bin/sh", "-c", "until [ -e recorded ]; do sleep 0.05; done; /usr/bin/python3 services.py threads rare-stall 1 40; sleep 2"], "env": ["PATH=/usr/bin"]}},
"mounts": [{{"destination": "/proc", "type": "proc"}}, {{"destination": "/dev", "type": "tmpfs"}}, {{"destination": "/usr", "source": "/usr", "options": ["rbind", "ro"]}}],
"linux": {{"cgroupsPath": "/offtrace-test-$id", "namespaces": [{{"type": "pid"}}, {{"type": "mount"}}, {{"type": "network"}}]}}}}
JSON
        await() {{ for _ in $(seq 300); do eval "$1" && return; sleep 0.1; done; echo "never: $1" >&2; cat ./*.log >&2; false; }}
        "#
    )
}

#[test]
fn the_daemon_set_dumps_a_stall_of_another_pod_and_an_alert_can_point_at_the_dump() {
    let lab = live_lab!("runc", "kubernetes-validate", "/usr/bin/python3");
    let script = r#"textfile=node/var/lib/node_exporter/textfile
        runc run -b record record-$RANDOM >record.log 2>&1 &
        runc run -b summarize summarize-$RANDOM >summarize.log 2>&1 &
        await "grep -qs '^offtrace_recorder_up 1' $textfile/offtrace-record.prom"
        touch shop/rootfs/recorded
        runc run -b shop shop-$RANDOM >shop.log 2>&1
        await "grep -qs '^offtrace_dump_findings' $textfile/offtrace-findings.prom"
        cp node/var/lib/offtrace/offcpu.trace.000001 offcpu.trace
        unshare --net bash -ec "ip link set lo up
            timeout 20 prometheus-node-exporter --web.listen-address=127.0.0.1:9100 --collector.disable-defaults --collector.textfile --collector.textfile.directory=$textfile 2>exporter.log &
            for _ in {1..100}; do exec 3<>/dev/tcp/127.0.0.1/9100 && break; sleep 0.1; done 2>/dev/null
            printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3 >scraped; kill \$!""#;
    play(&lab, &(prepare(&lab, "daemonset.yaml") + script));
    let text = |name: &str| String::from_utf8(lab.read(name)).unwrap();
    assert!(!text("record.log").contains("warning"), "{}", text("record.log"));

    let summary: Value =
        serde_json::from_str(&text("node/var/lib/offtrace/offcpu.trace.000001.summary.json"))
            .unwrap();
    let finding = &summary["findings"][0];
    assert_eq!(
        (&finding["cause"]["pod"], &summary["labels"]["node"]),
        (&"shop/cart-7d".into(), &"node-1".into())
    );
    assert!(finding["text"].as_str().unwrap().contains("handle"), "{summary:#}");
    assert_eq!(finding["text"], lab.json("summary")["findings"][0]["text"]);
    let kind = &finding["kind"];
    let series = format!(
        r#"offtrace_dump_findings{{cause_pod="shop/cart-7d",dump="offcpu.trace.000001",kind={kind}}} "#
    );
    for line in [
        &*series,
        "node_textfile_scrape_error 0",
        "offtrace_recorder_dumps_total 1",
        "offtrace_recorder_up 1",
    ] {
        assert!(text("scraped").contains(line), "no {line} in {}", text("scraped"));
    }
    let processes = lab.json("processes --pod shop/cart-7d");
    assert_eq!(row(&processes, "comm", "sh")["container_pid"], 1, "{processes:#}");
}

#[test]
fn the_job_records_one_pod_by_its_name_and_prints_the_summary() {
    let lab = live_lab!("runc", "kubernetes-validate", "/usr/bin/python3");
    let script = r#"runc run -b shop shop-$RANDOM >shop.log 2>&1 &
        await "runc list | grep -q running"
        (await "[ -e node/var/lib/offtrace/job.trace ]" && touch shop/rootfs/recorded) &
        runc run -b record job-$RANDOM 2>&1"#;
    let printed = play(&lab, &(prepare(&lab, "job.yaml") + script)).stdout;
    assert!(
        printed.contains("(front) served")
            && printed.contains("handle")
            && !printed.contains("warning"),
        "{printed}"
    );
}
