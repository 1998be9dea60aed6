// Threads that always have work, or that work and sleep in turn, for a while.
//
//   busy MILLISECONDS THREADS CPUS [SLEEP_MS]
//
// The threads are spread over so many CPUs. With 0 the scheduler places them.
#include "truth.h"

static int64_t end, pause_ms;
static int cpus;

FRAME void *work(void *nth) {
    if (cpus) pin((intptr_t)nth % cpus);
    while (now() < end) {
        spin_for(2 * MS);
        if (pause_ms) sleep_for(pause_ms * MS);
    }
    return 0;
}

int main(int argc, char **argv) {
    report("pid", getpid());
    cpus = argument(argc, argv, 3, 1), pause_ms = argument(argc, argv, 4, 0);
    // The recorder learns the cgroup meanwhile.
    sleep_for(200 * MS);
    end = now() + argument(argc, argv, 1, 1000) * MS;
    pthread_t threads[64];
    int count = argument(argc, argv, 2, 1);
    for (int nth = 0; nth < count; nth++) threads[nth] = start(work, nth);
    for (int nth = 0; nth < count; nth++) pthread_join(threads[nth], 0);
}
