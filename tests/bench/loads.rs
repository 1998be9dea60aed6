//! Loads that run until they are dropped, and tell how far they have come.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;

use offtrace_tests::{Background, Lab, repository, wait_until};

use crate::paired::Progress;

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Sums a number over a process's threads.
pub fn sum_over_threads(pid: u32, file: &str, number: impl Fn(&str) -> f64) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let texts = threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok());
    texts.map(|text| number(&text)).sum()
}

pub struct PingPong(Background);

impl PingPong {
    pub fn start(lab: &Lab) -> Self {
        let mut process = lab.start("./pingpong -w -t 3600000");
        process.ready();
        process.send_line();
        Self(process)
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// In switches.
    pub fn progress(&self) -> Progress {
        let switches = |status: &str| {
            let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:"));
            counts.map(|(_, count)| count.trim().parse::<f64>().unwrap()).sum()
        };
        (sum_over_threads(self.pid(), "status", switches), now())
    }
}

/// PostgreSQL under `pgbench`, with scale 1 and 8 clients.
pub struct Pgbench {
    script: Option<Background>,
    pub postmaster: u32,
    log: BufReader<File>,
    line: String,
    progress: Progress,
}

impl Pgbench {
    pub fn start(lab: &Lab, options: &str) -> Self {
        let script = format!(
            "rm -f log*; pgbench {options} --client 8 --time 3600 --no-vacuum --log --log-prefix log >/dev/null & \
             until [ -s log.$! ]; do sleep 0.1; done; ln log.$! log; echo ready $POSTMASTER; read _; kill $!"
        );
        let mut command = lab.command("bash");
        command.arg(repository().join("tests/postgres")).args(["--with", "sh", "-c", &script]);
        let mut script = Background::start(&mut command);
        let postmaster = script.ready();
        let log = BufReader::new(File::open(lab.path("log")).unwrap());
        Self { script: Some(script), postmaster, log, line: String::new(), progress: (0.0, 0.0) }
    }

    /// In transactions. The log is written in blocks, but each line has its own time.
    pub fn progress(&mut self) -> Progress {
        while self.log.read_line(&mut self.line).unwrap() > 0 && self.line.ends_with('\n') {
            let mut time =
                self.line.split_whitespace().skip(4).map(|field| field.parse::<f64>().unwrap());
            self.progress =
                (self.progress.0 + 1.0, time.next().unwrap() + time.next().unwrap() / 1e6);
            self.line.clear();
        }
        self.progress
    }
}

impl Drop for Pgbench {
    fn drop(&mut self) {
        self.script.take().map(Background::finish);
    }
}

/// Redis under `redis-benchmark`, with one client on loopback.
pub struct Redis {
    _client: Background,
    pub server: Background,
    connection: TcpStream,
}

impl Redis {
    pub fn start(lab: &Lab) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let port = address.port();
        let server = lab.start(&format!(
            "redis-server --bind 127.0.0.1 --port {port} --save '' --logfile redis.log"
        ));
        wait_until("Redis listens", || TcpStream::connect(address).is_ok());
        let client = format!(
            "exec redis-benchmark -h 127.0.0.1 -p {port} -c 1 -t get -n 2000000000 -q >/dev/null"
        );
        let _client = lab.start(&format!("sh -c '{client}'"));
        Self { _client, server, connection: TcpStream::connect(address).unwrap() }
    }

    /// In commands.
    pub fn progress(&mut self) -> Progress {
        self.connection.write_all(b"INFO stats\r\n").unwrap();
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\n") {
            let mut block = [0; 4096];
            let length = self.connection.read(&mut block).unwrap();
            assert!(length > 0, "Redis has ended");
            reply.extend(&block[..length]);
        }
        let reply = String::from_utf8(reply).unwrap();
        let count = reply.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
        (count.unwrap().parse().unwrap(), now())
    }
}

/// A server that runs its own clients, and answers each line of input with its count of requests.
pub struct Server {
    process: Background,
    pub pid: u32,
}

impl Server {
    pub fn start(lab: &Lab, runtime: &str, source: &str) -> Self {
        lab.take(&format!("workloads/{source}"));
        let mut process = lab.start(&format!("{runtime} {source}"));
        Self { pid: process.ready(), process }
    }

    /// In requests.
    pub fn progress(&mut self) -> Progress {
        self.process.send_line();
        (self.process.ready().into(), now())
    }
}

/// A server that prints its port, under clients that each send a byte and wait for one.
pub struct TcpServer {
    pub process: Background,
    answers: Arc<AtomicU64>,
}

impl TcpServer {
    const CLIENTS: usize = 16;

    pub fn start(lab: &Lab, command: &str) -> Self {
        let mut process = lab.start(command);
        let (port, answers) = (process.ready() as u16, Arc::<AtomicU64>::default());
        for _ in 0..Self::CLIENTS {
            let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let answers = Arc::downgrade(&answers);
            std::thread::spawn(move || {
                while connection.write_all(b"?").is_ok()
                    && connection.read_exact(&mut [0]).is_ok()
                    && let Some(answers) = answers.upgrade()
                {
                    answers.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        Self { process, answers }
    }

    /// In requests.
    pub fn progress(&self) -> Progress {
        (self.answers.load(Ordering::Relaxed) as f64, now())
    }
}
