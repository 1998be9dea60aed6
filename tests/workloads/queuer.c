// Five times, a thread is woken and must then wait 20 ms for its CPU, which its waker keeps.
#include "truth.h"

static int ends[2];

static void *queue(void *unused) {
    name_thread("woken");
    for (char byte; read(ends[0], &byte, 1) == 1;) {}
    report("queued", run_queue_time());
    return unused;
}

int main(void) {
    pin(0);
    CHECK(pipe(ends) == 0);
    pthread_t thread = start(queue, 0);
    CHECK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) == 0);
    for (int round = 0; round < 5; round++) {
        sleep_for(20 * MS);
        CHECK(write(ends[1], "", 1) == 1);
        spin_for(20 * MS);
    }
    close(ends[1]);
    pthread_join(thread, 0);
}
