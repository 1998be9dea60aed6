# A flight recorder on every node. See ../kubernetes.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: offtrace
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: offtrace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: offtrace}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      containers:
        - name: record
          image: localhost/offtrace:0.1.0
          args:
            - record
            - --all
            - --flight-recorder=30s
            - --trigger=span=1s
            - --trigger=cpu=500ms
            - --cooldown=2m
            - --keep=20
            - --max-size=1G
            - --label=node=$(NODE)
            - --metrics=/textfile/offtrace-record.prom
            - --output=/var/lib/offtrace/offcpu.trace
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          # It has no CPU limit, because a throttled recorder loses events.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi, ephemeral-storage: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            runAsUser: 0
            seccompProfile: {type: RuntimeDefault}
            # The default profiles forbid reading the processes of other containers.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - PERFMON
                - SYS_PTRACE # the stacks, maps and descriptors of other processes
                - DAC_READ_SEARCH # their binaries
                - SYSLOG # the names of kernel functions
                - IPC_LOCK # ring buffers of full size
                - SYS_NICE # keeping up on a busy node
          volumeMounts:
            - {name: dumps, mountPath: /var/lib/offtrace}
            - {name: tmp, mountPath: /tmp}
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # Only the names of its links are read, which are those of the pods.
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            - {name: textfile, mountPath: /textfile}
        - name: summarize
          image: localhost/offtrace:0.1.0
          args: [watch, /var/lib/offtrace, --metrics=/textfile/offtrace-findings.prom]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {cpu: 500m, memory: 1Gi, ephemeral-storage: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # Only their owner can read the dumps.
            runAsUser: 0
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: dumps, mountPath: /var/lib/offtrace}
            - {name: tmp, mountPath: /tmp}
            - {name: textfile, mountPath: /textfile}
      volumes:
        - {name: dumps, hostPath: {path: /var/lib/offtrace, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        - {name: tracefs, hostPath: {path: /sys/kernel/tracing, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: container-logs, hostPath: {path: /var/log/containers, type: Directory}}
        # The folder of the node exporter's --collector.textfile.directory.
        - {name: textfile, hostPath: {path: /var/lib/node_exporter/textfile, type: DirectoryOrCreate}}
