// `crowd BEFORE AFTER` starts threads that stand by, reports that it is ready, and starts more, one
// every millisecond. It ends when its input closes.
#include "truth.h"

FRAME void *stand_by(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    long before = argument(argc, argv, 1, 0), after = argument(argc, argv, 2, 0);
    for (long i = 0; i < before; i++) start(stand_by, 0);
    report("ready", getpid());
    for (long i = 0; i < after; i++) {
        start(stand_by, 0);
        sleep_for(MS);
    }
    while (getchar() != EOF) {}
    report("threads", 1 + before + after);
}
