//! Names containers and pods from the files that their runtimes keep on the node.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use offtrace_format::{Container, Nanos, Pid, Text};
use regex::Regex;
use rustc_hash::FxHashMap;

use super::{clock, proc};

/// A container that shares the host's pids reaches the node's files through pid 1.
const ROOTS: [&str; 2] = ["/", "/proc/1/root"];
/// Each has a folder for each container, with its settings under this name.
const SETTINGS: [(&str, &str); 4] = [
    ("run/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json"),
    ("run/containerd/io.containerd.runtime.v2.task/default", "config.json"),
    ("run/containers/storage/overlay-containers", "userdata/config.json"),
    ("var/lib/docker/containers", "config.v2.json"),
];
/// A container's files may appear after its first process.
const LIFE: Nanos = Nanos::from_millis(10_000);

#[expect(clippy::unwrap_used, reason = "the patterns are constants, and tests use each")]
static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let setting = r#""(io\.kubernetes\.[a-z.-]+|nerdctl/name|Name)"[ ]*:[ ]*"(/?[A-Za-z0-9_.-]+)""#;
    ["[0-9a-f]{64}", "pod([0-9a-f_-]{32,36})", setting].map(|pattern| Regex::new(pattern).unwrap())
});

#[derive(Default)]
pub struct Containers {
    by_id: FxHashMap<String, Option<Container>>,
    known_until: Nanos,
}

impl Containers {
    pub fn of(&mut self, pid: Pid) -> Option<Container> {
        let (now, [id, pod_uid, _]) = (clock::now(), &*PATTERNS);
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let id = id.find_iter(&cgroups).last()?.as_str();
        if now >= self.known_until {
            (self.by_id, self.known_until) = (FxHashMap::default(), now + LIFE);
        }
        let find = || {
            let names = ROOTS
                .iter()
                .map(Path::new)
                .find_map(|root| by_log_link(root, id).or_else(|| by_settings(root, id)))?;
            let pod_uid =
                pod_uid.captures(&cgroups).map(|found| found[1].into()).unwrap_or_default();
            Some(Container { id: id.into(), pod_uid, ..names })
        };
        self.by_id.entry(id.to_owned()).or_insert_with(find).clone()
    }
}

fn in_pod(namespace: &str, pod: &str, name: &str) -> Container {
    Container {
        pod: Text::new(format!("{namespace}/{pod}")),
        name: name.into(),
        ..Container::default()
    }
}

/// The kubelet links each container's log as `POD_NAMESPACE_NAME-ID.log`.
fn by_log_link(root: &Path, id: &str) -> Option<Container> {
    let ending = format!("-{id}.log");
    fs::read_dir(root.join("var/log/containers")).ok()?.flatten().find_map(|entry| {
        let link = entry.file_name().into_string().ok()?;
        let mut names = link.strip_suffix(&ending)?.splitn(3, '_');
        let (pod, namespace, name) = (names.next()?, names.next()?, names.next()?);
        Some(in_pod(namespace, pod, name))
    })
}

fn by_settings(root: &Path, id: &str) -> Option<Container> {
    let text = SETTINGS.iter().find_map(|(folder, file)| {
        fs::read_to_string(root.join(folder).join(id).join(file)).ok()
    })?;
    in_settings(&text)
}

/// They hold the environment too, of which nothing is taken.
fn in_settings(text: &str) -> Option<Container> {
    let all = Vec::from_iter(PATTERNS[2].captures_iter(text).map(|found| found.extract().1));
    let value = |keys: [&str; 2]| {
        all.iter()
            .find(|[key, _]| keys.contains(&key.trim_start_matches("io.kubernetes.")))
            .map(|[_, value]| *value)
    };
    if let Some((namespace, pod)) = value(["cri.sandbox-namespace", "pod.namespace"])
        .zip(value(["cri.sandbox-name", "pod.name"]))
    {
        return Some(in_pod(
            namespace,
            pod,
            value(["cri.container-name", "container.name"]).unwrap_or_default(),
        ));
    }
    // Docker's has a slash in front, unlike the names of its volumes and policies.
    let name = all.iter().find_map(|&[key, value]| {
        if key == "nerdctl/name" { Some(value) } else { value.strip_prefix('/') }
    })?;
    Some(Container { name: name.into(), ..Container::default() })
}

/// Why a name leads to no cgroup.
#[derive(Debug, thiserror::Error)]
pub enum PodError {
    /// With some of those that there are.
    #[error("no running pod or container has that name; this node has {}", if .0.is_empty() { "none that the recorder can see".into() } else { .0.join(", ") })]
    Unknown(Vec<String>),
    /// With some of those that have it.
    #[error("several have that name; give one of {}", .0.join(", "))]
    Ambiguous(Vec<String>),
}

/// The folder of the cgroup of a pod or a container, for [`Target::Cgroup`](crate::Target::Cgroup).
pub fn pod_cgroup(name: &str) -> Result<PathBuf, PodError> {
    const MAX_LISTED: usize = 8;
    let mut containers = Containers::default();
    let all = Vec::from_iter(
        proc::processes().into_iter().filter_map(|pid| Some((pid, containers.of(pid)?))),
    );
    let groups = |list: &mut dyn Iterator<Item = &(Pid, Container)>| {
        let names = std::collections::BTreeSet::from_iter(
            list.map(|(_, container)| container.group().to_utf8()),
        );
        Vec::from_iter(names.into_iter().take(MAX_LISTED))
    };
    let called = || all.iter().filter(|(_, container)| container.is_called(name));
    let names = groups(&mut called());
    if names.len() > 1 {
        return Err(PodError::Ambiguous(names));
    }
    let folder = |(pid, container): &(Pid, Container)| {
        let is_whole_pod = Container { name: Text::default(), ..container.clone() }.is_called(name);
        let id = if is_whole_pod && !container.pod_uid.as_bytes().is_empty() {
            &container.pod_uid
        } else {
            &container.id
        };
        folder_with(*pid, &id.to_utf8())
    };
    called().find_map(folder).ok_or_else(|| PodError::Unknown(groups(&mut all.iter())))
}

/// The process's outermost cgroup with this id in its name. Perf events can follow the first choices.
fn folder_with(pid: Pid, id: &str) -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    ["perf_event", "", "pids", "cpu", "memory"].into_iter().find_map(|controller| {
        let path = proc::cgroup_for(pid.leader(), controller.as_bytes())?.to_utf8();
        let end = path.find(id)?;
        let end = path[end..].find('/').map_or(path.len(), |length| end + length);
        let mount = mounts.lines().find_map(|line| match Vec::from_iter(line.split(' '))[..] {
            [_, folder, "cgroup2", ..] if controller.is_empty() => Some(folder),
            [_, folder, "cgroup", options, ..]
                if options.split(',').any(|option| option == controller) =>
            {
                Some(folder)
            }
            _ => None,
        })?;
        Some(PathBuf::from(format!("{mount}{}", &path[..end]))).filter(|folder| folder.is_dir())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_settings_give_their_names_and_an_environment_cannot_fake_them() {
        let names = |text| in_settings(text).map(|found| format!("{} {}", found.pod, found.name));
        let containerd = r#"{"env":["A=\"io.kubernetes.cri.sandbox-name\":\"x\""],"annotations":{"io.kubernetes.cri.container-name":"web",
            "io.kubernetes.cri.sandbox-name": "cart-7d","io.kubernetes.cri.sandbox-namespace":"shop"}}"#;
        assert_eq!(names(containerd).unwrap(), "shop/cart-7d web");
        assert_eq!(
            names(r#"{"io.kubernetes.pod.name":"db-0","io.kubernetes.pod.namespace":"shop"}"#)
                .unwrap(),
            "shop/db-0 "
        );
        assert_eq!(
            names(r#"{"MountPoints":{"/data":{"Name":"data"}},"Name":"/cache"}"#).unwrap(),
            " cache"
        );
        assert_eq!(names("{}"), None);
    }
}
