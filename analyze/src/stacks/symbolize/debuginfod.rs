//! Downloads debug files by build id, into the cache that gdb and elfutils use too.

use std::cell::RefCell;
use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use offtrace_format::{Text, printable};
use ureq::tls::{RootCerts, TlsConfig};

use super::debug_file::Candidate;
use crate::base::progress::Progress;

/// The default of `DEBUGINFOD_TIMEOUT`: how long a server may stay silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// An empty file in the cache says that no server had it, and is believed for this long.
const MISS_LIFE: Duration = Duration::from_secs(600);
const BLOCK_BYTES: u64 = 64 << 10;

pub struct Debuginfod {
    /// A server that fails is taken off the list.
    urls: RefCell<Vec<String>>,
    cache: PathBuf,
    timeout: Duration,
    max_bytes: u64,
    progress: Progress,
    problems: RefCell<Vec<String>>,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment(progress: &Progress) -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        // Words such as `ima:enforcing` set a policy for signatures, which are not checked here.
        let servers = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let urls: Vec<String> = servers.map(with_scheme).collect();
        let number = |name| env::var(name).ok()?.trim().parse::<u64>().ok().filter(|&n| n > 0);
        (!urls.is_empty()).then(|| Self {
            urls: urls.into(),
            cache: cache_folder(),
            timeout: number("DEBUGINFOD_TIMEOUT").map_or(SILENCE_TIMEOUT, Duration::from_secs),
            max_bytes: number("DEBUGINFOD_MAXSIZE").unwrap_or(u64::MAX),
            progress: progress.clone(),
            problems: RefCell::default(),
        })
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.borrow().clone()
    }

    /// `check` accepts only a file with the right build id.
    pub fn fetch(
        &self,
        build_id: &str,
        name: &Text,
        check: impl Fn(&Path) -> Option<Candidate>,
    ) -> Option<Candidate> {
        let cached = self.cache.join(build_id).join("debuginfo");
        let is_fresh_miss = |found: fs::Metadata| {
            let age = found.modified().ok().and_then(|time| time.elapsed().ok());
            found.len() == 0 && age.is_some_and(|age| age < MISS_LIFE)
        };
        if let Some(file) = check(&cached) {
            return Some(file);
        } else if fs::metadata(&cached).is_ok_and(is_fresh_miss) {
            return None;
        }
        let urls = self.urls.borrow().clone();
        for url in &urls {
            let result = self.download(url, build_id, name, &cached, &check);
            self.progress.set_activity(None);
            match result {
                Ok(true) => return check(&cached),
                Ok(false) => {}
                Err(cause) => self.give_up_on(url, name, &cause),
            }
        }
        if self.problems.borrow().is_empty() {
            // Without the note, the servers are only asked again.
            let _ =
                fs::create_dir_all(self.cache.join(build_id)).and_then(|()| File::create(&cached));
        }
        None
    }

    /// Returns whether the server has the file, which is then at `cached`.
    fn download(
        &self,
        url: &str,
        build_id: &str,
        name: &Text,
        cached: &Path,
        check: impl Fn(&Path) -> Option<Candidate>,
    ) -> io::Result<bool> {
        let folder = self.cache.join(build_id);
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        // The request runs apart, so that silence at any point of it can be timed.
        let (sender, blocks) = sync_channel(4);
        let address = format!("{url}/buildid/{build_id}/debuginfo");
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = request(&address, &sender) {
                let _ = sender.send(Err(error));
            }
        })?;
        let mut size_bytes = 0;
        loop {
            let activity = format!("downloading debug data for {name}: {} MiB", size_bytes >> 20);
            self.progress.set_activity(Some(activity));
            let block = match blocks.recv_timeout(self.timeout) {
                Ok(Err(ureq::Error::StatusCode(404))) => return Ok(false),
                Ok(block) => block.map_err(ureq::Error::into_io)?,
                Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::TimedOut.into()),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            size_bytes += block.len() as u64;
            if size_bytes > self.max_bytes {
                return Ok(false);
            }
            file.write_all(&block)?;
        }
        if check(file.path()).is_none() {
            return Err(io::Error::other("its answer is not a file with that build id"));
        }
        file.persist(cached)?;
        Ok(true)
    }

    fn give_up_on(&self, url: &str, name: &Text, cause: &io::Error) {
        self.urls.borrow_mut().retain(|other| other != url);
        // What precedes `@` is a password.
        let server = url.rsplit('@').next().unwrap_or(url);
        let problem = format!(
            "debuginfod at {server} failed for {name} ({cause}) and was not asked again; check \
             DEBUGINFOD_URLS, or pass --no-debuginfod"
        );
        self.problems.borrow_mut().push(printable(&problem).into_owned());
    }
}

fn request(
    address: &str,
    blocks: &SyncSender<Result<Vec<u8>, ureq::Error>>,
) -> Result<(), ureq::Error> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange; the build id is checked anyway"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    let config = ureq::Agent::config_builder()
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .user_agent(concat!("offtrace/", env!("CARGO_PKG_VERSION")))
        .tls_config(tls.build());
    let mut body = config.build().new_agent().get(address).call()?.into_body().into_reader();
    loop {
        let mut block = Vec::new();
        body.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)?;
        if block.is_empty() || blocks.send(Ok(block)).is_err() {
            return Ok(());
        }
    }
}

fn with_scheme(url: &str) -> String {
    let url = url.trim_end_matches('/');
    if url.contains("://") { url.to_owned() } else { format!("http://{url}") }
}

fn cache_folder() -> PathBuf {
    let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = env::home_dir().unwrap_or_default();
    path("DEBUGINFOD_CACHE_PATH")
        .or_else(|| Some(home.join(".debuginfod_client_cache")).filter(|old| old.is_dir()))
        .unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or(home.join(".cache")).join("debuginfod_client")
        })
}
