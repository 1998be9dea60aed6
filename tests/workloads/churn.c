// `churn COUNT 1` runs threads one after the other, all with one tid; that needs a PID namespace
// of its own. `churn COUNT 0` lets the kernel choose.
#include "truth.h"

static int64_t slept;

FRAME void *live_briefly(void *unused) {
    name_thread("brief");
    int64_t before = off_cpu_clock();
    sleep_for(5 * MS);
    slept += off_cpu_clock() - before;
    return unused;
}

int main(int argc, char **argv) {
    for (long i = argument(argc, argv, 1, 50); i > 0; i--) {
        if (argument(argc, argv, 2, 0)) {
            int last = open("/proc/sys/kernel/ns_last_pid", O_WRONLY);
            CHECK(write(last, "499", 3) == 3 && close(last) == 0);
        }
        pthread_join(start(live_briefly, 0), NULL);
        sleep_for(MS);
    }
    report("live_briefly", slept);
}
