//! Knows the frames that every stack has, and that so tell nothing.

/// A name that ends in `*` stands for every name that begins so.
type Names = &'static [&'static str];

const STARTUP: Names = &[
    "_start",
    "__libc_start_main*",
    "__libc_start_call_main",
    "libc_start_main_stage2",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "start_thread",
    "thread_start",
];

/// Since 2.41 glibc makes every blocking system call through these, as musl always has.
const CANCELLATION: Names = &[
    "__syscall_cancel*",
    "__internal_syscall_cancel",
    "__GI___syscall_cancel*",
    "__syscall_cp*",
    "__cp_begin",
    "__cp_end",
];

const SYSTEM_CALL_ENTRY: Names = &[
    "entry_SYSCALL*",
    "entry_SYSENTER*",
    "do_syscall_*",
    "x64_sys_call",
    "el0t_64_sync*",
    "el0_sync*",
    "el0_svc*",
    "do_el0_svc*",
    "invoke_syscall",
    "ret_from_fork*",
];

const SCHEDULER: Names = &[
    "perf_trace_*",
    "perf_tp_event",
    "__traceiter_*",
    "__perf_event_task_sched_out",
    "__switch_to*",
    "context_switch",
    "prepare_task_switch",
    "finish_task_switch",
    "__schedule",
    "schedule",
    "schedule_timeout*",
    "schedule_hrtimeout*",
    "schedule_preempt_disabled",
    "preempt_schedule*",
    "__cond_resched*",
    "_cond_resched",
    "dynamic_cond_resched",
    "try_to_wake_up",
    // The way from an interrupt or a system call's end to a preemption.
    "asm_sysvec_*",
    "asm_common_interrupt",
    "irqentry_exit*",
    "raw_irqentry_exit*",
    "syscall_exit_to_user_mode*",
    "exit_to_user_mode*",
    "exit_to_usermode_loop",
    "prepare_exit_to_usermode",
    "do_notify_resume",
    "el0t_64_irq*",
    "el0_interrupt",
    "__el0_irq_handler_common",
];

const INTERRUPT_ENTRY: Names = &[
    "asm_sysvec_*",
    "asm_common_interrupt",
    "apic_timer_interrupt",
    "do_IRQ",
    "el1h_64_irq",
    "el0t_64_irq",
    "el1_irq",
    "handle_softirqs",
    "__do_softirq",
    "__softirqentry_text_start",
];

pub fn is_interrupt_entry(name: &str) -> bool {
    is_among(INTERRUPT_ENTRY, name)
}

pub fn is_startup(name: &str) -> bool {
    is_among(STARTUP, name)
}

pub fn is_cancellation(name: &str) -> bool {
    is_among(CANCELLATION, name)
}

pub fn is_system_call_entry(name: &str) -> bool {
    is_among(SYSTEM_CALL_ENTRY, name)
}

pub fn is_scheduler(name: &str) -> bool {
    is_among(SCHEDULER, name)
}

/// The C library, whose start-up code has no names where it is stripped.
pub fn is_c_library(file_name: &str) -> bool {
    ["libc.so", "libc-2.", "libpthread.so", "libpthread-2.", "ld-musl-"]
        .iter()
        .any(|prefix| file_name.starts_with(prefix))
}

fn is_among(names: Names, name: &str) -> bool {
    let name = name.split('.').next().unwrap_or(name);
    names
        .iter()
        .any(|known| known.strip_suffix('*').map_or(*known == name, |head| name.starts_with(head)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_does_not_hide_boilerplate() {
        assert!(is_scheduler("finish_task_switch.isra.0"));
        assert!(is_scheduler("__schedule.cold"));
        assert!(is_system_call_entry("el0_svc_common.constprop.0"));
        assert!(!is_scheduler("io_schedule"));
        assert!(!is_scheduler("schedule_work"));
    }
}
