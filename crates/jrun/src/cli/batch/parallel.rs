//! Parallel maps that keep their items in order, for decoding and encoding beside the model.
//!
//! Each worker thread has a queue of one item.
//! Items are dealt to the workers round-robin, and collected in the same order.
//! So nothing needs sorting, and few items are ever in flight.

use std::sync::mpsc::sync_channel;
use std::thread::{self, available_parallelism};

use report::Result;

/// More threads would cost a small board more memory than they save time.
const MOST_WORKERS: usize = 6;

/// How many worker threads each parallel map gets.
pub fn count() -> usize {
    available_parallelism().map_or(1, usize::from).min(MOST_WORKERS)
}

/// Gives `consume` the results of `decode` for `0..count`, worked out a few ahead of their use.
pub fn with_decoders<T: Send, R>(
    count: usize,
    decode: impl Fn(usize) -> T + Sync,
    consume: impl FnOnce(&mut dyn Iterator<Item = T>) -> R,
) -> R {
    let workers = self::count().min(count);
    let decode = &decode;
    thread::scope(|scope| {
        let spawn_worker = |first| {
            let (sender, results) = sync_channel(1);
            scope.spawn(move || {
                (first..count).step_by(workers).all(|index| sender.send(decode(index)).is_ok())
            });
            results
        };
        let queues: Vec<_> = (0..workers).map(spawn_worker).collect();
        consume(&mut queues.iter().cycle().map_while(|queue| queue.recv().ok()))
    })
}

/// Takes `items` on this thread, passes them through `finish` on others, and to `show` in order.
/// The first error ends the run, once the items before it have been shown.
pub fn run<A: Send, B: Send>(
    items: impl Iterator<Item = Result<A>>,
    finish: impl Fn(A) -> B + Sync,
    show: impl FnMut(B) -> Result<()> + Send,
) -> Result<()> {
    let finish = &finish;
    thread::scope(|scope| {
        let spawn_worker = |_| {
            let (feed, work) = sync_channel(1);
            let (sender, results) = sync_channel(1);
            scope.spawn(move || work.into_iter().all(|item| sender.send(finish(item)).is_ok()));
            (feed, results)
        };
        let (feeds, queues): (Vec<_>, Vec<_>) = (0..count()).map(spawn_worker).unzip();
        let shown = scope
            .spawn(move || queues.iter().cycle().map_while(|queue| queue.recv().ok()).try_for_each(show));
        let mut taken = Ok(());
        for (item, feed) in items.zip(feeds.iter().cycle()) {
            match item {
                Ok(item) => {
                    // A closed queue means that `show` has failed, and its thread has the error.
                    if feed.send(item).is_err() {
                        break;
                    }
                }
                Err(error) => {
                    taken = Err(error);
                    break;
                }
            }
        }
        drop(feeds);
        shown.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(taken)
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn order_is_kept_with_few_items_in_flight() {
        let started = AtomicUsize::new(0);
        let mut shown = Vec::new();
        let decode = |index| (started.fetch_add(1, SeqCst), index).1;
        let show = |item| {
            shown.push(item);
            assert!(started.load(SeqCst) <= shown.len() + 5 * count() + 1);
            Ok(())
        };
        with_decoders(500, decode, |items| run(items.map(Ok), |item| 2 * item, show)).unwrap();
        assert_eq!(shown, (0..500).map(|item| 2 * item).collect::<Vec<_>>());
    }

    #[test]
    fn an_error_at_either_end_stops_an_endless_run() {
        let check = |item: usize| if item < 9 { Ok(item) } else { Err(report::error!(Failed, "at {item}")) };
        assert_eq!(
            run((0..).map(Ok), |item| item, |item| check(item).map(drop)).unwrap_err().message,
            "at 9"
        );
        let mut shown = 0;
        let count = |_| {
            shown += 1;
            Ok(())
        };
        assert_eq!(run((0..).map(check), |item| item, count).unwrap_err().message, "at 9");
        assert_eq!(shown, 9);
    }
}
