//! Runs jobs on other threads, and takes their results in order.

use std::collections::VecDeque;
use std::thread::{self, Scope, ScopedJoinHandle};

use super::error::Error;

pub fn core_count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// At most `width` jobs are under way at a time, which bounds their memory too.
pub fn in_order<Job: Send, Output: Send>(
    jobs: impl IntoIterator<Item = Result<Job, Error>>,
    width: impl Fn() -> usize,
    work: impl Fn(Job) -> Result<Output, Error> + Sync,
    mut take: impl FnMut(Output) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut jobs, work) = (jobs.into_iter().fuse(), &work);
    thread::scope(|scope| {
        let mut running = VecDeque::new();
        let mut run = || {
            let mut finished = None;
            loop {
                while running.len() < width().max(1)
                    && let Some(job) = jobs.next().transpose()?
                {
                    running.push_back(spawn(scope, move || work(job))?);
                }
                // Only now, so that the workers do not wait for it.
                finished.take().map_or(Ok(()), &mut take)?;
                let Some(oldest) = running.pop_front() else { return Ok(()) };
                finished = Some(join(oldest)?);
            }
        };
        let result = run();
        // The scope would pass on the panic of a thread that nobody has joined.
        running.into_iter().for_each(|worker| drop(worker.join()));
        result
    })
}

pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>, Error> {
    let builder = thread::Builder::new().name("analyze-read".into());
    builder.spawn_scoped(scope, work).map_err(|error| Error::Crashed(error.to_string()))
}

pub fn join<T>(worker: ScopedJoinHandle<'_, Result<T, Error>>) -> Result<T, Error> {
    worker.join().unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().copied();
        let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::Crashed(message.unwrap_or("a panic").replace('\n', " ")))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn collect(work: impl Fn(u64) -> u64 + Sync) -> (Vec<u64>, Result<(), Error>) {
        let mut taken = Vec::new();
        let take = |output| {
            taken.push(output);
            Ok(())
        };
        let result = in_order((0..6).map(Ok), || 3, |job| Ok(work(job)), take);
        (taken, result)
    }

    #[test]
    fn results_come_in_order_although_later_jobs_end_first() {
        let (taken, result) = collect(|job| {
            thread::sleep(Duration::from_millis(12 - 2 * job));
            job
        });
        assert_eq!((taken, result.is_ok()), (vec![0, 1, 2, 3, 4, 5], true));
    }

    #[test]
    fn a_panic_is_an_error_and_not_the_end_of_the_input() {
        let (taken, result) = collect(|job| if job >= 2 { panic!("job {job}") } else { job });
        assert_eq!(taken, [0, 1]);
        assert!(matches!(result, Err(Error::Crashed(cause)) if cause == "job 2"));
    }
}
