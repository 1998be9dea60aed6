//! Names cgroups as people know them: by their pod, their container or their systemd unit.

use offtrace_format::Text;

use crate::model::catalog::{Catalog, Process};

/// Its pod as `NAMESPACE/NAME`, or else its container, or else its systemd service.
pub fn of_process(process: &Process) -> Option<String> {
    let container = process.container.as_ref().map(|container| container.group().to_utf8());
    container.or_else(|| unit(process.cgroup.as_ref()?))
}

fn unit(cgroup: &Text) -> Option<String> {
    cgroup.to_utf8().rsplit('/').find(|name| name.ends_with(".service")).map(str::to_owned)
}

/// Such as `pod shop/cart-7d`, or `cgroup /batch`.
pub fn cgroup_name(catalog: &Catalog, cgroup: &Text) -> String {
    let path = cgroup.to_utf8();
    let is_in_path = |id: &Text| !id.as_bytes().is_empty() && path.contains(&id.to_utf8());
    let own = catalog.containers().find(|container| is_in_path(&container.id));
    match (own, catalog.containers().find(|container| is_in_path(&container.pod_uid))) {
        (Some(own), _) if own.pod.as_bytes().is_empty() => {
            format!("container {}", own.name.to_utf8())
        }
        (Some(own), _) if !own.name.as_bytes().is_empty() => {
            format!("container {} of pod {}", own.name.to_utf8(), own.pod.to_utf8())
        }
        (Some(of_pod), _) | (None, Some(of_pod)) => format!("pod {}", of_pod.pod.to_utf8()),
        (None, None) => {
            unit(cgroup).filter(|unit| path.ends_with(unit)).unwrap_or(format!("cgroup {path}"))
        }
    }
}
