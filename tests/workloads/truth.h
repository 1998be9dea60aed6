// What every workload uses to measure itself. Each figure is printed as "NAME VALUE".
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000LL
// A function that keeps its name, and a statement that keeps the call before it from being a jump.
#define FRAME __attribute__((noipa))
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")
#define HELPER static inline __attribute__((always_inline))
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(99)))

HELPER int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

HELPER int64_t now(void) { return read_clock(CLOCK_MONOTONIC); }
HELPER int64_t cpu_time(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }
// A clock that stands still while the calling thread runs.
HELPER int64_t off_cpu_clock(void) { return now() - cpu_time(); }

HELPER void sleep_for(int64_t nanos) {
    struct timespec left = {nanos / (1000 * MS), nanos % (1000 * MS)};
    while (nanosleep(&left, &left) != 0) {}
}

HELPER void spin_for(int64_t nanos) {
    for (int64_t end = cpu_time() + nanos; cpu_time() < end;)
        for (int i = 0; i < 2000; i++) NO_TAIL_CALL;
}

HELPER void report(const char *name, int64_t value) {
    printf("%s %lld\n", name, (long long)value);
    fflush(stdout);
}

HELPER void name_thread(const char *name) { prctl(PR_SET_NAME, name); }

// Moves the calling thread to the nth of the CPUs that the process was given, counting round.
HELPER void pin(int nth) {
    static cpu_set_t allowed;
    if (CPU_COUNT(&allowed) == 0) CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    nth %= CPU_COUNT(&allowed);
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
}

HELPER pthread_t start(void *(*body)(void *), intptr_t argument) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    CHECK(pthread_create(&thread, &attributes, body, (void *)argument) == 0);
    return thread;
}

HELPER long argument(int argc, char **argv, int position, long otherwise) {
    return argc > position ? atol(argv[position]) : otherwise;
}

// The time that the calling thread has spent on a run queue, as the scheduler itself counts it.
HELPER int64_t run_queue_time(void) {
    long long running = 0, queued = -1;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (file && fscanf(file, "%lld %lld", &running, &queued) != 2) queued = -1;
    if (file) fclose(file);
    return queued;
}
