//! Why a probe is refused.

use offtrace_format::Text;

/// How a probe would harm the host, or give spans that are not true. Each ends with its cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hazard {
    #[error("every process on the host would stop at it; mark a function that calls it")]
    Everywhere,
    #[error(
        "a goroutine can return on another thread than it was called on, and marks pair within a \
         thread; mark the entries of two functions that run under runtime.LockOSThread"
    )]
    Go,
    #[error(
        "it may leave by a tail call, whose return cannot be probed safely; mark the function that \
         it ends with or its caller, or build with -fno-optimize-sibling-calls"
    )]
    TailCall,
    #[error("it never returns; end the span at the entry of another function")]
    NoReturn,
    #[error(
        "it jumps back to an entry of that name, so one call could start several spans; mark its \
         caller, or name one symbol exactly as `nm` prints it"
    )]
    Reentered,
    #[error(
        "it is an indirect function (IFUNC), whose code is chosen when the program starts; mark the \
         implementation that stacks show, or its caller"
    )]
    Indirect,
    #[error(
        "the compiler has split it, and callers enter {0} without passing its entry; mark {0} for \
         the calls that get past its first test, or build it with __attribute__((noinline))"
    )]
    Split(Text),
    #[error(
        "it is inlined into {0}, and those calls would be missed; mark that function, or build it \
         with __attribute__((noinline))"
    )]
    Inlined(Text),
    #[error(
        "it shares its code with {0}, whose calls would count too; mark its caller, or build \
         without folding identical code (-fno-ipa-icf, --icf=none)"
    )]
    Folded(Text),
    #[error(
        "nothing calls its code, so it is unused or inlined everywhere; mark its caller, or build it \
         with __attribute__((noinline))"
    )]
    NeverCalled,
}
