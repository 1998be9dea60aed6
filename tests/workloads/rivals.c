// Two threads on one CPU. `rivals 0` is a sleeper beside a spinner, and `rivals 1` two spinners.
// `rivals 0 1` keeps all other threads off that CPU, so that every timer interrupts the spinner.
#include "truth.h"

static volatile int is_over;
static int is_alone;

HELPER void outrank(int priority) {
    CHECK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){priority}) == 0);
}

FRAME void *spin(void *name) {
    name_thread(name);
    if (is_alone) outrank(1);
    while (!is_over) NO_TAIL_CALL;
    char key[32];
    snprintf(key, sizeof key, "%s_queued", (char *)name);
    report(key, run_queue_time());
    snprintf(key, sizeof key, "%s_ran", (char *)name);
    report(key, cpu_time());
    return NULL;
}

FRAME void *tick(void *unused) {
    name_thread("sleeper");
    struct rusage first, last;
    getrusage(RUSAGE_THREAD, &first);
    int64_t before = off_cpu_clock();
    for (int i = 0; i < 100; i++) sleep_for(5 * MS);
    getrusage(RUSAGE_THREAD, &last);
    report("sleeper_off_cpu", off_cpu_clock() - before);
    report("sleeps", last.ru_nvcsw - first.ru_nvcsw);
    report("sleeper_queued", run_queue_time());
    return unused;
}

int main(int argc, char **argv) {
    pin(0);
    is_alone = argument(argc, argv, 2, 0);
    // The others inherit it, so that the spinner cannot keep this thread from starting the sleeper.
    if (is_alone) outrank(2);
    pthread_t left = start(spin, (intptr_t)"left");
    int both_spin = argument(argc, argv, 1, 0);
    pthread_t right = both_spin ? start(spin, (intptr_t)"right") : start(tick, 0);
    if (both_spin) sleep_for(600 * MS);
    else pthread_join(right, NULL);
    is_over = 1;
    pthread_join(left, NULL);
    if (both_spin) pthread_join(right, NULL);
}
