// Hangs for good in several ways, beside a thread that spins. It exits when its input closes.
#include "truth.h"

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold_one;

FRAME void take_second(pthread_mutex_t *mutex) { pthread_mutex_lock(mutex); NO_TAIL_CALL; }

FRAME void *deadlock(void *is_reversed) {
    name_thread("deadlocked");
    pthread_mutex_lock(is_reversed ? &second : &first);
    pthread_barrier_wait(&both_hold_one);
    take_second(is_reversed ? &first : &second);
    return NULL;
}

FRAME void read_nothing(int descriptor) {
    char bytes[300];
    // A tracer that stopped or signalled this thread would make the call return.
    report("interrupted", poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, -1) + read(descriptor, bytes, 0));
}

FRAME void *starve(void *unused) {
    name_thread("starved");
    int ends[2];
    CHECK(pipe(ends) == 0);
    read_nothing(ends[0]);
    return unused;
}

FRAME void *spin(void *unused) {
    name_thread("spinner");
    for (;;) NO_TAIL_CALL;
    return unused;
}

FRAME void wait_for_input(void) {
    for (char byte; read(0, &byte, 1) > 0;) {}
}

int main(int argc, char **argv) {
    pthread_barrier_init(&both_hold_one, NULL, 2);
    start(deadlock, 0);
    start(deadlock, 1);
    start(starve, 0);
    if (argument(argc, argv, 1, 1)) start(spin, 0);
    sleep_for(200 * MS);
    report("ready", getpid());
    wait_for_input();
    NO_TAIL_CALL;
}
