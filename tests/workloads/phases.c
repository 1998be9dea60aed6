// Waits in three ways and times each. `phases 1` hops between CPUs meanwhile.
// A secret lies on its stack throughout.
#include "truth.h"

static int ticks[2], requests[2];

FRAME void wait_for_timer(void) { sleep_for(20 * MS); NO_TAIL_CALL; }
FRAME void wait_for_poll(void) { poll(NULL, 0, 10); NO_TAIL_CALL; }

FRAME void wait_for_pipe(void) {
    char byte = 0;
    CHECK(write(requests[1], &byte, 1) == 1 && read(ticks[0], &byte, 1) == 1);
}

FRAME void *answer(void *unused) {
    name_thread("answerer");
    for (char byte; read(requests[0], &byte, 1) == 1;) {
        sleep_for(15 * MS);
        CHECK(write(ticks[1], &byte, 1) == 1);
    }
    return unused;
}

FRAME void timed(void (*phase)(void), int64_t *total) {
    int64_t before = off_cpu_clock();
    phase();
    *total += off_cpu_clock() - before;
}

FRAME void run_rounds(int hops) {
    int64_t timer = 0, polled = 0, piped = 0;
    for (int round = 0; round < 20; round++) {
        if (hops) pin(round);
        timed(wait_for_timer, &timer);
        timed(wait_for_poll, &polled);
        timed(wait_for_pipe, &piped);
    }
    report("wait_for_timer", timer);
    report("wait_for_poll", polled);
    report("wait_for_pipe", piped);
}

int main(int argc, char **argv) {
    char secret[512];
    for (size_t at = 0; at < sizeof secret; at += 16) memcpy(secret + at, "s3cr3t-0n-st4ck!", 16);
    __asm__ volatile("" : : "r"(secret) : "memory");
    CHECK(pipe(ticks) == 0 && pipe(requests) == 0);
    pthread_t answerer = start(answer, 0);
    run_rounds(argument(argc, argv, 1, 0));
    close(requests[1]);
    pthread_join(answerer, NULL);
}
