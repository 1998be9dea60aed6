//! Tells an event loop's own poll from a wait for one descriptor.

use crate::patterns::Patterns;
use crate::text::StackText;

static POLLS: Patterns = Patterns::new(&[
    "ep_poll|do_epoll_p?wait|do_sys_poll|do_select|core_sys_select|io_cqring_wait",
    r"\w+_sys_(epoll_p?wait2?|p?poll|p?select6?|io_uring_enter)|\[kernel\]",
]);

/// Every callback runs below its loop, and may poll too. So each pattern reaches to the leaf, or
/// names a function that runs no callbacks.
#[rustfmt::skip]
static LOOPS: Patterns = Patterns::with_runtimes(|runtime| runtime.event_loops, &[
    // libuv, libevent, libev, systemd
    r"(uv__io_poll|uv_run|event_base_loop|ev_run|sd_event_wait) > (\S+ > )?(_*epoll_p?wait2?|syscall) <leaf>",
    r"(epoll_dispatch|poll_dispatch|select_dispatch|epoll_poll) > _*(epoll_p?wait2?|poll|select) <leaf>",
    // nginx, Redis, HAProxy
    r"(ngx_epoll_process_events|ngx_process_events_and_timers|aeMain|aeProcessEvents|run_poll_loop) > (\S+ > ){0,2}_*epoll_p?wait2? <leaf>",
    // GLib, Qt, Asio
    r"(g_main_context_iterat\w+|g_main_loop_run) > (\S+ > ){0,3}_*p?poll <leaf>",
    r"QEventDispatcherUNIX::processEvents > (qt_safe_poll > )?_*p?poll <leaf>",
    r"(boost::)?asio::detail::epoll_reactor::run > _*epoll_wait <leaf>",
    // Rust
    r"mio::(poll::Poll::poll|sys::\S+::Selector::select)|polling::\S*Poller::wait\w*",
    r"tokio::runtime::(io::driver::Driver::turn|\S+::park\w*) > (\S+ > )?_*epoll_p?wait2? <leaf>",
]);

/// Whether this is where an event loop waits for its next event.
pub fn is_event_loop(stack: &impl StackText) -> bool {
    POLLS.is_match(&stack.kernel()) && LOOPS.is_match(&stack.user())
}
