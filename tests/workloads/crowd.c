// `crowd BEFORE AFTER [MILLISECONDS]` starts threads that stand by, reports that it is ready, and starts more, one
// every millisecond. It ends when its input closes. With MILLISECONDS, they wake up that often.
#include "truth.h"

static long millis;

FRAME void *stand_by(void *unused) {
    for (;;) millis ? usleep(1000 * millis) : pause();
    return unused;
}

int main(int argc, char **argv) {
    long before = argument(argc, argv, 1, 0), after = argument(argc, argv, 2, 0);
    millis = argument(argc, argv, 3, 0);
    for (long i = 0; i < before; i++) start(stand_by, 0);
    report("ready", getpid());
    for (long i = 0; i < after; i++) {
        start(stand_by, 0);
        sleep_for(MS);
    }
    while (getchar() != EOF) {}
    report("threads", 1 + before + after);
}
