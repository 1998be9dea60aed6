//! The recorder's health as a textfile for Prometheus' node exporter.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use offtrace_record::{Notice, Totals};

const PAUSE: Duration = Duration::from_secs(5);

pub struct Metrics {
    path: PathBuf,
    due: Instant,
    dumps: u64,
    failed_dumps: u64,
    stalls_in_cooldown: u64,
}

impl Metrics {
    /// Fails if the file cannot be written.
    pub fn new(path: &Path) -> io::Result<Self> {
        let (path, due) = (std::path::absolute(path)?, Instant::now());
        let is_own =
            |text: Vec<u8>| text.is_empty() || text.starts_with(b"# HELP offtrace_recorder_");
        if path.exists() && !(path.is_file() && std::fs::read(&path).is_ok_and(is_own)) {
            return Err(io::Error::other("it holds something else; name another file"));
        }
        let metrics = Self { path, due, dumps: 0, failed_dumps: 0, stalls_in_cooldown: 0 };
        metrics.write(Totals::default(), false).map(|()| metrics)
    }

    pub fn count(&mut self, notice: &Notice) {
        *match notice {
            Notice::Dumped(_) | Notice::Triggered { .. } => &mut self.dumps,
            Notice::DumpFailed(_) | Notice::LastDumpFailed(_) => &mut self.failed_dumps,
            Notice::StallInCooldown(_) => &mut self.stalls_in_cooldown,
            _ => return,
        } += 1;
        self.due = Instant::now();
    }

    /// A failure does not end a recording. It shows as a timestamp that grows old.
    pub fn update(&mut self, totals: Option<Totals>, is_running: bool) {
        if !is_running || totals.is_some() && Instant::now() >= self.due {
            self.due = Instant::now() + PAUSE;
            let _ = self.write(totals.unwrap_or_default(), is_running);
        }
    }

    fn write(&self, totals: Totals, is_running: bool) -> io::Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let values = [
            ("up", "Whether it is recording.", is_running.into()),
            ("updated_timestamp_seconds", "When this file was written.", now),
            ("switches_total", "Context switches recorded.", totals.switches),
            ("lost_events_total", "Events dropped because it fell behind.", totals.lost_events),
            ("dumps_total", "Dumps written.", self.dumps),
            ("failed_dumps_total", "Dumps that could not be written.", self.failed_dumps),
            (
                "cooldown_stalls_total",
                "Stalls that got no dump because of the cooldown.",
                self.stalls_in_cooldown,
            ),
        ];
        // The exporter must never read half a file, and runs as another user.
        let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(&self.path))?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        for (name, help, value) in values {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let name = format!("offtrace_recorder_{name}");
            file.write_all(
                format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n").as_bytes(),
            )?;
        }
        Ok(file.persist(&self.path).map(drop)?)
    }
}
