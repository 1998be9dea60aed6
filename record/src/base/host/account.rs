//! Looks a user up in `/etc/passwd` and `/etc/group`, or else in the host's directory service.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

/// A static binary cannot load the modules for LDAP or SSSD, but this program does.
const GETENT: [&str; 2] = ["/usr/bin/getent", "/bin/getent"];
/// The directory may be part of the incident.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// Absent where only numbers are known.
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub name: String,
    pub home: String,
}

impl Account {
    /// `user` is a name, a uid, or `UID:GID`. The last needs no entry, but uses one that is there.
    pub fn find(user: &str) -> Option<Self> {
        Self::find_with(user.trim(), |user| in_files(user).or_else(|| in_directory(user)))
    }

    fn find_with(user: &str, look_up: impl Fn(&str) -> Option<Self>) -> Option<Self> {
        let Some((number, gid)) = user.split_once(':') else { return look_up(user) };
        let (uid, gid) = (id(number)?, id(gid)?);
        let unknown = Self { uid, gid, groups: Vec::new(), login: None };
        Some(Self { gid, ..look_up(number).filter(|found| found.uid == uid).unwrap_or(unknown) })
    }
}

/// To the kernel, -1 means "as it is", which would be root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn in_files(user: &str) -> Option<Account> {
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    in_passwd(user, &read("/etc/passwd"), |name| groups_of(name, &read("/etc/group")))
}

fn in_directory(user: &str) -> Option<Account> {
    let passwd = getent("passwd", user)?;
    // The directory may spell the name in its own way.
    let uid = passwd.split(':').nth(2)?;
    in_passwd(uid, &passwd, |name| {
        let line = getent("initgroups", name).unwrap_or_default();
        line.strip_prefix(name).unwrap_or_default().split_whitespace().filter_map(id).collect()
    })
}

fn in_passwd(user: &str, passwd: &str, groups_of: impl Fn(&str) -> Vec<u32>) -> Option<Account> {
    let entries = || passwd.lines().map(|line| line.split(':').collect::<Vec<_>>());
    let with = |field: usize| entries().find(|fields| fields.get(field) == Some(&user));
    let [name, _, uid, gid, _, home, ..] = with(0).or_else(|| with(2))?[..] else {
        return None;
    };
    let groups = id(gid).into_iter().chain(groups_of(name)).collect();
    let login = Some(Login { name: name.into(), home: home.into() });
    Some(Account { uid: id(uid)?, gid: id(gid)?, groups, login })
}

fn groups_of(name: &str, group: &str) -> Vec<u32> {
    let gid = |line: &str| match line.split(':').collect::<Vec<_>>()[..] {
        [_, _, gid, members] if members.split(',').any(|member| member == name) => id(gid),
        _ => None,
    };
    group.lines().filter_map(gid).collect()
}

fn getent(database: &str, key: &str) -> Option<String> {
    let program = GETENT.into_iter().find(|path| Path::new(path).exists());
    let mut command = Command::new(program.filter(|_| !key.starts_with('-'))?);
    command.args([database, key]).stdin(Stdio::null()).stderr(Stdio::null());
    let mut child = command.stdout(Stdio::piped()).spawn().ok()?;
    let (mut output, (answer, answered)) = (child.stdout.take()?, channel());
    let _ = std::thread::Builder::new().name("record-getent".into()).spawn(move || {
        let mut text = String::new();
        output.read_to_string(&mut text).map(|_| answer.send(text))
    });
    let text = answered.recv_timeout(DIRECTORY_TIMEOUT).ok();
    let _ = child.kill().and_then(|()| child.wait());
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_by_name_or_number_with_all_groups() {
        let groups = |name: &str| groups_of(name, "ssl:x:9:web,db\nadm:x:4:dba\n");
        let look_up = |user: &str| in_passwd(user, "db:x:70:71::/var/db:/bin/sh\n", groups);
        let find = |user| Account::find_with(user, look_up);
        let login = Some(Login { name: "db".into(), home: "/var/db".into() });
        let account = Account { uid: 70, gid: 71, groups: vec![71, 9], login };
        assert_eq!(find("70:5"), Some(Account { gid: 5, ..account.clone() }));
        assert_eq!((find("db"), find("70")), (Some(account.clone()), Some(account)));
        assert_eq!(find("5:6"), Some(Account { uid: 5, gid: 6, groups: vec![], login: None }));
        assert_eq!([find("71"), find("x"), find("4294967295:1")], [None, None, None]);
    }
}
