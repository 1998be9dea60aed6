// A process whose last thread to run ends at once, and a parent that waits in vfork.
#include "truth.h"

FRAME void *linger(void *unused) {
    sleep_for(2 * MS);
    return unused;
}

FRAME void spawn(void) {
    static const struct timespec pause = {0, 30 * MS};
    if (vfork() == 0) nanosleep(&pause, NULL), _exit(0);
    NO_TAIL_CALL;
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "vfork") == 0) return spawn(), 0;
    start(linger, 0);
    sleep_for(300 * MS);
}
