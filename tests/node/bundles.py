"""Does a kubelet's part for one manifest: makes a bundle for runc of each container.

    bundles.py MANIFEST UNPACKED_IMAGE NODE_ROOT

The pod has the capabilities, mounts and namespaces that the manifest asks for, and no others. Its host
paths lie under NODE_ROOT, except those in /sys. Memory limits and security profiles are not applied.
"""

import copy
import json
import os
import sys
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

NODE_NAME = "node-1"


def source(volume: dict[str, Any], node: Path) -> Path:
    path = volume["hostPath"]["path"] if "hostPath" in volume else f"/empty/{volume['name']}"
    if path.startswith("/sys/"):
        return Path(path)
    folder = node / str(path).lstrip("/")
    if volume.get("hostPath", {}).get("type") != "Directory":
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def configure(config: dict[str, Any], pod: dict[str, Any], container: dict[str, Any], node: Path) -> None:
    security, process = container["securityContext"], config["process"]
    assert security["capabilities"]["drop"] == ["ALL"] and not security.get("privileged")
    granted = [f"CAP_{name}" for name in security["capabilities"].get("add", [])]
    process["capabilities"] = {name: granted for name in ("bounding", "effective", "permitted")}
    process["args"] += [word.replace("$(NODE)", NODE_NAME) for word in container["args"]]
    process["noNewPrivileges"] = not security["allowPrivilegeEscalation"]
    process["terminal"] = False
    process.pop("rlimits", None)
    config["root"]["readonly"] = security["readOnlyRootFilesystem"]
    kinds = ["mount", "network", "ipc", "uts"] + ([] if pod.get("hostPID") else ["pid"])
    # The runtimes give a pod a cgroup namespace only on nodes with version 2 alone.
    if os.path.exists("/sys/fs/cgroup/cgroup.controllers"):
        kinds.append("cgroup")
    config["linux"]["namespaces"] = [{"type": kind} for kind in kinds]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        config["mounts"] = [other for other in config["mounts"] if other["destination"] != mount["mountPath"]]
        options = ["rbind", "ro" if mount.get("readOnly") else "rw"]
        folder = str(source(volumes[mount["name"]], node))
        config["mounts"].append({"destination": mount["mountPath"], "source": folder, "options": options})


def main() -> None:
    manifest, image, node = (Path(word).resolve() for word in sys.argv[1:])
    pod = yaml.safe_load(manifest.read_text())["spec"]["template"]["spec"]
    base = json.loads((image / "config.json").read_text())
    base["root"]["path"] = str(image / "rootfs")
    for container in pod["containers"]:
        config = copy.deepcopy(base)
        configure(config, pod, container, node)
        Path(container["name"]).mkdir(exist_ok=True)
        Path(container["name"], "config.json").write_text(json.dumps(config))


main()
