# Records one pod for ten seconds, and prints the summary to the Job's log. Put in its node and its name.
apiVersion: batch/v1
kind: Job
metadata:
  name: offtrace
  namespace: kube-system
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      nodeName: my-node
      hostPID: true
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: record
          image: localhost/offtrace:0.1.0
          args: [run, --pod=my-namespace/my-pod, --duration=10s, --max-size=256M, --output=/var/lib/offtrace/job.trace]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi, ephemeral-storage: 512Mi}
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
      volumes:
        - {name: dumps, hostPath: {path: /var/lib/offtrace, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
        - {name: tracefs, hostPath: {path: /sys/kernel/tracing, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: container-logs, hostPath: {path: /var/log/containers, type: Directory}}
