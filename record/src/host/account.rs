//! Looks a user up in `/etc/passwd` and `/etc/group`. A static binary cannot ask a directory service.

use std::fs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The name and the home folder, unless only numbers are known.
    pub login: Option<(String, String)>,
}

impl Account {
    /// `user` is a name, a uid, or `UID:GID`.
    pub fn find(user: &str) -> Option<Self> {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::find_in(user.trim(), &read("/etc/passwd"), &read("/etc/group"))
    }

    fn find_in(user: &str, passwd: &str, group: &str) -> Option<Self> {
        // To the kernel, -1 means "as it is", which would be root.
        let id = |text: &str| text.parse().ok().filter(|&id| id != u32::MAX);
        if let Some((uid, gid)) = user.split_once(':') {
            return Some(Self { uid: id(uid)?, gid: id(gid)?, groups: Vec::new(), login: None });
        }
        let entries = || passwd.lines().map(|line| line.split(':').collect::<Vec<_>>());
        let with = |field: usize| entries().find(|fields| fields.get(field) == Some(&user));
        let [name, _, uid, gid, _, home, ..] = with(0).or_else(|| with(2))?[..] else {
            return None;
        };
        let groups =
            group.lines().filter_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
                [_, _, gid, members] if members.split(',').any(|member| member == name) => id(gid),
                _ => None,
            });
        let groups = id(gid).into_iter().chain(groups).collect();
        Some(Self { uid: id(uid)?, gid: id(gid)?, groups, login: Some((name.into(), home.into())) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_by_name_or_number_with_all_groups() {
        let find = |user| {
            Account::find_in(user, "db:x:70:71::/var/db:/bin/sh\n", "ssl:x:9:web,db\nadm:x:4:dba\n")
        };
        let account = Account {
            uid: 70,
            gid: 71,
            groups: vec![71, 9],
            login: Some(("db".into(), "/var/db".into())),
        };
        assert_eq!((find("db"), find("70")), (Some(account.clone()), Some(account)));
        assert_eq!(find("5:6").map(|found| (found.uid, found.gid)), Some((5, 6)));
        assert_eq!([find("71"), find("x"), find("4294967295:1")], [None, None, None]);
    }
}
